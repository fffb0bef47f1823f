use keyfold_array::{Array, Tree};

use super::{Body, Inputs, Linear, Torso};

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
        self.head.forward(&self.torso.forward(inputs).features)
    }

    /// As [`Self::forward`], in [training](Body::train).
    #[track_caller]
    pub fn train(&mut self, inputs: impl Into<Inputs>) -> Array {
        self.head.forward(&self.torso.train(inputs).features)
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
}
