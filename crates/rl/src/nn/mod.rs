//! Networks. A network is a tree of its parameters: a [`Body`], and a linear head on its features.
//!
//! ```
//! # use keyfold_rl::{array::prelude::*, nn::*};
//! let actor = Architecture::default().build(Key::new(0), Role::Actor, 4, 2);
//! assert_eq!(actor.forward(&Array::ones([32, 4])).shape(), [32, 2]);
//! ```

mod architecture;
mod body;
mod encoding;
mod layers;

use keyfold_array::{Array, Tree};

pub use self::architecture::{Architecture, BodySpec, NetworkConfig, Role};
pub use self::body::{AnyBody, Body};
pub use self::encoding::{Encoder, Encoding};
pub use self::layers::{Activation, Init, Linear, Mlp};

/// A body with a head.
#[derive(Clone, Debug, Tree)]
#[non_exhaustive]
pub struct Network {
    /// From the inputs to hidden features.
    pub body: AnyBody,
    /// From those to the outputs.
    pub head: Linear,
}

impl Network {
    /// A network of these parts.
    pub fn new(body: impl Body, head: Linear) -> Self {
        Self { body: AnyBody::new(body), head }
    }

    /// `[..., inputs]` to `[..., outputs]`.
    #[track_caller]
    pub fn forward(&self, x: &Array) -> Array {
        self.head.forward(&self.body.features(x))
    }

    /// `[..., inputs]` to `[...]`, for a network with one output.
    #[track_caller]
    pub fn value(&self, x: &Array) -> Array {
        self.forward(x).squeeze_axis(-1)
    }
}
