use keyfold_array::{Array, Tree};

use super::{Arithmetic, Body, Inputs, Layer, Linear, Mlp, Torso};

/// A torso with a head. [The module](super) has an example.
#[derive(Clone, Debug, Tree)]
#[non_exhaustive]
pub struct Network {
    /// From the inputs to hidden features.
    #[tree(flatten)]
    pub torso: Torso,
    /// From the hidden features to the outputs.
    pub head: Linear,
}

impl Network {
    /// The network that consists of `body` and then `head`.
    pub fn new(body: impl Body, head: Linear) -> Self {
        Self { torso: Torso::new(body), head }
    }

    /// `[..., inputs]` to `[..., outputs]`.
    #[track_caller]
    pub fn forward(&self, inputs: impl Into<Inputs>) -> Array {
        self.apply_head(&self.torso.forward(inputs).features)
    }

    /// As [`Self::forward`], in [training](Body::train).
    #[track_caller]
    pub fn train(&mut self, inputs: impl Into<Inputs>) -> Array {
        let features = self.torso.train(inputs).features;
        self.apply_head(&features)
    }

    /// The torso's `[..., hidden]` features to `[..., outputs]`, in the torso's precision.
    #[track_caller]
    pub fn apply_head(&self, features: &Array) -> Array {
        match self.torso.arithmetic_after() {
            Arithmetic::Fast => Arithmetic::Fast.apply(features, |x| self.head.forward(&x)),
            Arithmetic::Full | Arithmetic::FastAfterInputs => self.head.forward(features),
        }
    }

    /// `[..., inputs]` to `[...]`, for a network with one output.
    #[track_caller]
    pub fn value(&self, inputs: impl Into<Inputs>) -> Array {
        self.forward(inputs).squeeze_axis(-1)
    }

    /// The first recurrent state on the way through `shared` and then this network, for `batch`.
    pub fn first_state_after(&self, shared: &Torso, batch: &[usize]) -> Option<Array> {
        shared.first_state(batch).or_else(|| self.torso.first_state(batch))
    }

    /// This network after `change` has had each [`Mlp`] of the torso, with the linear layer that
    /// takes its output if there is one. An `Mlp` that is left with nothing to do is dropped.
    pub(super) fn with_mlps(&self, change: impl Fn(&mut Mlp, Option<&mut Linear>)) -> Self {
        let mut layers = self.torso.layers().to_vec();
        let mut head = self.head.clone();
        let count = layers.len();
        for (at, layer) in layers.iter_mut().enumerate() {
            match layer {
                Layer::Dense(mlp) => change(mlp, (at + 1 == count).then_some(&mut head)),
                Layer::Residual(block) => change(&mut block.hidden, Some(&mut block.output)),
                _ => {}
            }
        }
        layers.retain(|it| !matches!(it, Layer::Dense(mlp) if mlp.layers.is_empty() && mlp.renorms.is_empty()));
        Self { torso: Torso { layers: layers.into(), ..self.torso.clone() }, head }
    }
}
