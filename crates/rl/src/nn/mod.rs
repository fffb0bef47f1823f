//! Networks. A network is a tree of its parameters: a [`Body`], any [`Gru`], and a linear head.
//!
//! ```
//! # use keyfold_rl::{array::prelude::*, nn::*};
//! let actor = Architecture::default().build(Key::new(0), BodySpec::new(Role::Actor, 4), 2);
//! assert_eq!(actor.forward(&Array::ones([32, 4])).shape(), [32, 2]);
//! ```

mod architecture;
mod body;
mod cnn;
mod config;
mod encoding;
mod gru;
mod inputs;
mod layers;

use keyfold_array::{Array, Tree, device_put};

pub use self::architecture::{Architecture, BodySpec, Role};
pub use self::body::{AnyBody, Body};
pub use self::cnn::{Cnn, Conv, ConvConfig, Pooling, Tower};
pub use self::config::NetworkConfig;
pub use self::encoding::{Encoder, Encoding, Part};
pub use self::gru::Gru;
pub use self::inputs::{Inputs, Memory};
pub use self::layers::{Activation, Init, LayerNorm, Linear, Mlp};

/// A body with a head, and a memory between them if it is recurrent.
#[derive(Clone, Debug, Tree)]
#[non_exhaustive]
pub struct Network {
    /// From the inputs to hidden features.
    pub body: AnyBody,
    /// From those, and those of the episode so far, to others.
    pub gru: Option<Gru>,
    /// From the hidden features to the outputs.
    pub head: Linear,
}

impl Network {
    /// A network of these parts, with no memory.
    pub fn new(body: impl Body, head: Linear) -> Self {
        Self { body: AnyBody::new(body), gru: None, head }
    }

    /// What the head takes. Panics if it is recurrent and the inputs have no memory.
    #[track_caller]
    pub fn hidden(&self, inputs: impl Into<Inputs>) -> Array {
        let Inputs { features, memory, .. } = inputs.into();
        match (self.body.features(&features), &self.gru, memory) {
            (hidden, None, _) => hidden,
            (hidden, Some(gru), Some(memory)) => gru.forward(&hidden, &memory),
            _ => panic!("Network: it is recurrent, so its inputs need a `memory`"),
        }
    }

    /// `[..., inputs]` to `[..., outputs]`.
    #[track_caller]
    pub fn forward(&self, inputs: impl Into<Inputs>) -> Array {
        self.head.forward(&self.hidden(inputs))
    }

    /// `[..., inputs]` to `[...]`, for a network with one output.
    #[track_caller]
    pub fn value(&self, inputs: impl Into<Inputs>) -> Array {
        self.forward(inputs).squeeze_axis(-1)
    }

    /// `[...batch, units]` of zeros, if it is recurrent.
    pub fn first_state(&self, batch: &[usize]) -> Option<Array> {
        let zeros = |gru: &Gru| Array::zeros([batch, &[gru.units()]].concat());
        self.gru.as_ref().map(|gru| device_put(&zeros(gru), self.head.bias.device()))
    }

    /// Its state after each step of `inputs`, if it is recurrent. Compiled code computes this and
    /// the outputs as one.
    #[track_caller]
    pub fn next_state(&self, inputs: impl Into<Inputs>) -> Option<Array> {
        self.gru.as_ref().map(|_| self.hidden(inputs))
    }
}
