//! Dense layers.

use keyfold_array::{Array, Key, Tree, random, where_};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{BatchNorm, BatchRenorm, Body, Description, Layer, LayerConfig, NetworkConfig, Torso};

/// The function after a hidden layer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Activation {
    /// The hyperbolic tangent.
    Tanh,
    /// `max(x, 0)`.
    Relu,
    /// `x` above 0, and `exp(x) - 1` below (Clevert et al. 2016, arXiv:1511.07289).
    Elu,
    /// `x sigmoid(x)` (Elfwing et al. 2018, arXiv:1702.03118).
    Silu,
}

impl Activation {
    /// The function of each element.
    pub fn apply(self, x: &Array) -> Array {
        match self {
            Self::Tanh => x.tanh(),
            Self::Relu => x.relu(),
            // The branch that is not taken must stay finite, or its gradient would be NaN.
            Self::Elu => where_(x.greater(0), x, where_(x.greater(0), 0, x).expm1()),
            Self::Silu => x * x.sigmoid(),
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

impl Init {
    /// A new layer. Only orthogonal weights have a `gain`.
    pub fn linear(self, key: Key, inputs: usize, outputs: usize, gain: f64) -> Linear {
        match self {
            Self::Orthogonal => Linear::orthogonal(key, inputs, outputs, gain),
            Self::Uniform => Linear::uniform(key, inputs, outputs),
        }
    }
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
        let [weight_key, bias_key] = key.split();
        let limit = (inputs as f32).sqrt().recip();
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

/// Layer normalisation of the last axis (Ba et al. 2016, arXiv:1607.06450).
///
/// ```
/// # use keyfold_rl::{array::Array, nn::LayerNorm};
/// assert_eq!(LayerNorm::new(2).forward(&Array::from([0.0, 2000.0])), Array::from([-1.0, 1.0]));
/// ```
#[derive(Clone, Debug, Tree)]
#[non_exhaustive]
pub struct LayerNorm {
    /// `[width]`: what the standardised values are multiplied by.
    pub scale: Array,
    /// `[width]`: what is then added.
    pub bias: Array,
}

impl LayerNorm {
    /// Added to a variance before its root is taken, as in PyTorch and ONNX.
    pub const EPSILON: f64 = 1e-5;

    /// With a scale of 1 and no bias.
    pub fn new(width: usize) -> Self {
        Self { scale: Array::ones([width]), bias: Array::zeros([width]) }
    }

    /// Normalises `[..., width]`.
    #[track_caller]
    pub fn forward(&self, x: &Array) -> Array {
        x.standardize(Self::EPSILON) * &self.scale + &self.bias
    }
}

/// Linear layers with an activation after each: the usual [`Body`].
#[derive(Clone, Debug, Tree)]
#[non_exhaustive]
pub struct Mlp {
    /// The layers, from the input on.
    pub layers: Vec<Linear>,
    /// A normalisation before each layer's activation, or else none.
    pub norms: Vec<LayerNorm>,
    /// A normalisation of each layer's inputs, and perhaps of the last layer's outputs; or else none.
    pub renorms: Vec<BatchRenorm>,
    /// A normalisation of the first layer's inputs, if the layers have `batch_norms`.
    pub input_norm: Option<Box<BatchNorm>>,
    /// A normalisation in place of each layer's bias, or else none.
    pub batch_norms: Vec<BatchNorm>,
    /// The function after each layer.
    #[tree(static)]
    pub activation: Activation,
}

impl Mlp {
    /// A body of these layers.
    pub fn new(layers: Vec<Linear>, activation: Activation) -> Self {
        Self {
            layers,
            norms: Vec::new(),
            renorms: Vec::new(),
            input_norm: None,
            batch_norms: Vec::new(),
            activation,
        }
    }

    /// With a new [`LayerNorm`] for each layer.
    #[must_use]
    pub fn with_layer_norm(self) -> Self {
        Self {
            norms: self.layers.iter().map(|layer| LayerNorm::new(layer.bias.size())).collect(),
            ..self
        }
    }

    /// `renorm` gets the input of each layer with its position, and then the output. If the layers have
    /// `batch_norms`, then `batch_norm` gives each layer's normalised product with its input.
    fn pass(
        &self,
        x: &Array,
        mut renorm: impl FnMut(usize, Array) -> Array,
        mut batch_norm: impl FnMut(usize, Array) -> Array,
    ) -> Array {
        let x = self.layers.iter().enumerate().fold(x.clone(), |x, (at, layer)| {
            let x = renorm(at, x);
            let x = match self.batch_norms.is_empty() {
                true => layer.forward(&x),
                false => batch_norm(at, x),
            };
            self.activation
                .apply(&self.norms.get(at).into_iter().fold(x, |x, norm| norm.forward(&x)))
        });
        renorm(self.layers.len(), x)
    }
}

impl Body for Mlp {
    fn features(&self, x: &Array) -> Array {
        self.pass(
            x,
            |at, x| self.renorms.get(at).map_or(x.clone(), |it| it.forward(&x)),
            |at, x| {
                let x =
                    self.input_norm.iter().filter(|_| at == 0).fold(x, |x, norm| norm.forward(&x));
                self.batch_norms[at].forward(&x.matmul(&self.layers[at].weight))
            },
        )
    }

    fn train(&mut self, x: &Array) -> Array {
        let mut renorms = self.renorms.clone();
        let mut input_norm = self.input_norm.clone();
        let mut batch_norms = self.batch_norms.clone();
        let features = self.pass(
            x,
            |at, x| renorms.get_mut(at).map_or(x.clone(), |it| it.train(&x)),
            |at, x| {
                let weight = &self.layers[at].weight;
                batch_norms[at].train(&match input_norm.as_mut().filter(|_| at == 0) {
                    Some(norm) => norm.train_before(&x, weight),
                    None => x.matmul(weight),
                })
            },
        );
        self.renorms = renorms;
        self.input_norm = input_norm;
        self.batch_norms = batch_norms;
        features
    }

    fn into_torso(self) -> Torso {
        let widths = self.layers.iter().map(|layer| LayerConfig::Dense(layer.bias.size()));
        let config = NetworkConfig {
            activation: self.activation,
            layer_norm: !self.norms.is_empty(),
            ..NetworkConfig::with_layers(Vec::from_iter(widths))
        };
        let has_layers = !self.layers.is_empty() || !self.renorms.is_empty();
        Torso::of_layers(has_layers.then_some(Layer::Dense(self)), Description::Standard(config))
    }
}

/// A residual block: `x + output(hidden(x))`. An input of another width is projected first.
///
/// ```
/// # use keyfold_rl::{array::prelude::*, nn::*};
/// let config = NetworkConfig::with_layers([LayerConfig::Residual(8)]);
/// let network = Architecture::from(config).build(Key::new(0), BodySpec::new(Role::Actor, 3), 2);
/// let Layer::Residual(block) = &network.torso.layers()[0] else { panic!() };
/// assert_eq!(block.features(&Array::ones([5, 3])).shape(), [5, 8]);
/// ```
#[derive(Clone, Debug, Tree)]
#[non_exhaustive]
pub struct Residual {
    /// From the input to the block's width, if the two differ.
    pub projection: Option<Linear>,
    /// One dense layer with its activation.
    pub hidden: Mlp,
    /// From the hidden features to what is added to the input.
    pub output: Linear,
}

impl Residual {
    fn projected(&self, x: &Array) -> Array {
        self.projection.as_ref().map_or_else(|| x.clone(), |projection| projection.forward(x))
    }
}

impl Body for Residual {
    fn features(&self, x: &Array) -> Array {
        let x = self.projected(x);
        self.output.forward(&self.hidden.features(&x)) + x
    }

    fn train(&mut self, x: &Array) -> Array {
        let x = self.projected(x);
        self.output.forward(&self.hidden.train(&x)) + x
    }
}
