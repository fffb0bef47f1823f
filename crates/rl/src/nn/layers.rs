use keyfold_array::{Array, Key, Tree, random};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Body;

/// The function after a hidden layer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Activation {
    /// The hyperbolic tangent.
    Tanh,
    /// `max(x, 0)`.
    Relu,
}

impl Activation {
    /// The function of each element.
    pub fn apply(self, x: &Array) -> Array {
        match self {
            Self::Tanh => x.tanh(),
            Self::Relu => x.relu(),
        }
    }
}

/// How a layer's first parameters are drawn.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Init {
    /// Orthogonal weights and no bias.
    Orthogonal,
    /// Weights and biases within `1 / sqrt(inputs)` of 0, as in PyTorch.
    Uniform,
}

/// `x W + b`.
#[derive(Clone, Debug, Tree)]
pub struct Linear {
    /// `[inputs, outputs]`.
    pub weight: Array,
    /// `[outputs]`.
    pub bias: Array,
}

impl Linear {
    /// As [`Init::Orthogonal`], with weights of length `gain`.
    pub fn orthogonal(key: Key, inputs: usize, outputs: usize, gain: f64) -> Self {
        Self {
            weight: random::orthogonal(key, [inputs, outputs], gain),
            bias: Array::zeros([outputs]),
        }
    }

    /// As [`Init::Uniform`].
    pub fn uniform(key: Key, inputs: usize, outputs: usize) -> Self {
        let ([weight_key, bias_key], limit) = (key.split(), (inputs as f32).sqrt().recip());
        Self {
            weight: random::uniform_between(weight_key, [inputs, outputs], -limit, limit),
            bias: random::uniform_between(bias_key, [outputs], -limit, limit),
        }
    }

    /// `[..., inputs]` to `[..., outputs]`.
    #[track_caller]
    pub fn forward(&self, x: &Array) -> Array {
        x.matmul(&self.weight) + &self.bias
    }
}

/// Linear layers with an activation after each: the usual [`Body`].
#[derive(Clone, Debug, Tree)]
#[non_exhaustive]
pub struct Mlp {
    /// The layers, from the input on.
    pub layers: Vec<Linear>,
    /// What follows each.
    #[tree(static)]
    pub activation: Activation,
}

impl Mlp {
    /// A body of these layers.
    pub fn new(layers: Vec<Linear>, activation: Activation) -> Self {
        Self { layers, activation }
    }
}

impl Body for Mlp {
    fn features(&self, x: &Array) -> Array {
        self.layers.iter().fold(x.clone(), |x, layer| self.activation.apply(&layer.forward(&x)))
    }
}
