//! Networks. A network is a tree of its parameters.

use std::f64::consts::SQRT_2;

use keyfold_array::{Array, Key, Tree, random};
use keyfold_envs::Space;
use serde::{Deserialize, Serialize};

use crate::SettingError;

/// The `network` section of a config.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct NetworkConfig {
    /// The width of each hidden layer.
    pub hidden: Vec<usize>,
    /// What follows each hidden layer.
    pub activation: Activation,
}

impl Default for NetworkConfig {
    fn default() -> Self {
        Self { hidden: vec![64, 64], activation: Activation::Tanh }
    }
}

impl NetworkConfig {
    /// Refuses more than 64 layers, a width of 0 or above 2,048, and layers that would hold more
    /// than 2^28 values for a batch of `rows`.
    pub fn check(&self, rows: usize) -> Result<(), SettingError> {
        if self.hidden.len() > 64 {
            return Err(SettingError::new(
                "network.hidden",
                format!("has {} layers, but 64 is the most", self.hidden.len()),
            ));
        }
        for (layer, &width) in self.hidden.iter().enumerate() {
            SettingError::check(&format!("network.hidden.{layer}"), width, 1..=2048)?;
        }
        let units: usize = self.hidden.iter().sum();
        match units.saturating_mul(rows) <= 1 << 28 {
            true => Ok(()),
            false => Err(SettingError::new(
                "network.hidden",
                format!(
                    "needs more than 2^28 values for {rows} rows at once; use fewer units or a smaller batch"
                ),
            )),
        }
    }
}

/// The function between two layers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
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

/// `x W + b`.
#[derive(Clone, Debug, Tree)]
pub struct Linear {
    /// `[inputs, outputs]`.
    pub weight: Array,
    /// `[outputs]`.
    pub bias: Array,
}

impl Linear {
    /// Orthogonal weights of length `gain`, and no bias.
    pub fn orthogonal(key: Key, inputs: usize, outputs: usize, gain: f64) -> Self {
        Self {
            weight: random::orthogonal(key, [inputs, outputs], gain),
            bias: Array::zeros([outputs]),
        }
    }

    /// `[..., inputs]` to `[..., outputs]`.
    #[track_caller]
    pub fn forward(&self, x: &Array) -> Array {
        x.matmul(&self.weight) + &self.bias
    }
}

/// Linear layers with an activation between each two.
///
/// ```
/// # use keyfold_rl::{array::prelude::*, nn::*};
/// let actor = Mlp::orthogonal(Key::new(0), &NetworkConfig::default(), 4, 2, 0.01);
/// assert_eq!(actor.forward(&Array::ones([32, 4])).shape(), [32, 2]);
/// ```
#[derive(Clone, Debug, Tree)]
#[non_exhaustive]
pub struct Mlp {
    /// The layers, from the input on.
    pub layers: Vec<Linear>,
    /// What follows each layer but the last.
    #[tree(static)]
    pub activation: Activation,
}

impl Mlp {
    /// A network of these layers.
    pub fn new(layers: Vec<Linear>, activation: Activation) -> Self {
        Self { layers, activation }
    }

    /// Orthogonal layers: of gain √2 up to the last, and of `output_gain` there.
    pub fn orthogonal(
        mut key: Key,
        config: &NetworkConfig,
        inputs: usize,
        outputs: usize,
        output_gain: f64,
    ) -> Self {
        let widths = [&[inputs], &config.hidden[..], &[outputs]].concat();
        let layer = |(index, widths): (usize, &[usize])| {
            let gain = if index == config.hidden.len() { output_gain } else { SQRT_2 };
            Linear::orthogonal(key.fresh(), widths[0], widths[1], gain)
        };
        Self::new(widths.windows(2).enumerate().map(layer).collect(), config.activation)
    }

    /// `[..., inputs]` to `[..., outputs]`.
    #[track_caller]
    pub fn forward(&self, x: &Array) -> Array {
        let mut x = x.clone();
        for (index, layer) in self.layers.iter().enumerate() {
            x = layer.forward(&if index == 0 { x } else { self.activation.apply(&x) });
        }
        x
    }
}

/// How observations become the vectors that a network takes.
///
/// ```
/// # use keyfold_rl::{array::Array, envs::Space, nn::Encoding};
/// let encoding = Encoding::of(&Space::Discrete(3));
/// assert_eq!(encoding.apply(&Array::from([2])), Array::from([[0.0, 0.0, 1.0]]));
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Encoding {
    /// An array of this shape is laid out along one axis.
    Flatten(Vec<usize>),
    /// One of this many integers becomes a vector with a single 1.
    OneHot(usize),
}

impl Encoding {
    /// The encoding for observations of `space`.
    pub fn of(space: &Space) -> Self {
        match space {
            Space::Discrete(count) => Self::OneHot(*count),
            space => Self::Flatten(space.shape().to_vec()),
        }
    }

    /// The length of the vectors.
    pub fn width(&self) -> usize {
        match self {
            Self::Flatten(shape) => shape.iter().fold(1, |size, &len| len.saturating_mul(size)),
            Self::OneHot(count) => *count,
        }
    }

    /// Observations with any leading axes, `[...]`, as `f32[..., width]`.
    #[track_caller]
    pub fn apply(&self, observations: &Array) -> Array {
        match self {
            Self::OneHot(count) => observations.one_hot(*count),
            Self::Flatten(shape) => match observations.shape().strip_suffix(&shape[..]) {
                Some(batch) => observations
                    .reshape([batch, &[self.width()]].concat())
                    .astype(keyfold_array::DType::F32),
                None => panic!(
                    "observations of shape {:?} do not end in {shape:?}",
                    observations.shape()
                ),
            },
        }
    }
}
