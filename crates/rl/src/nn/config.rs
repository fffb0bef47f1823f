//! The built-in networks, from their sizes.

use std::f64::consts::SQRT_2;

use keyfold_array::Key;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Activation, AnyBody, BodySpec, Cnn, Conv, ConvConfig, Init, Mlp, Part, Role, Tower};
use crate::SettingError;

const MOST_LAYERS: usize = 64;
pub(super) const WIDEST_LAYER: usize = 4096;

/// The `network` section of a config: any convolutions, then dense layers, then any memory.
///
/// ```
/// # use keyfold_rl::nn::*;
/// let mut network = NetworkConfig::with_hidden([128]);
/// (network.conv, network.layer_norm, network.gru) = (vec![ConvConfig::default()], true, Some(64));
/// let architecture = Architecture::from(network);
/// ```
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct NetworkConfig {
    /// The layers that each image goes through first.
    pub conv: Vec<ConvConfig>,
    /// The width of each hidden layer.
    pub hidden: Vec<usize>,
    /// The critic's widths, if they differ.
    pub critic_hidden: Option<Vec<usize>>,
    /// The units of a GRU after those, if the agent is to remember.
    pub gru: Option<usize>,
    /// What an algorithm's networks have in common. Without it, that is the convolutions, or
    /// nothing where critics take an action.
    pub shared: Option<Shared>,
    /// What follows each convolution and hidden layer.
    pub activation: Activation,
    /// Whether layer normalisation comes before each activation.
    pub layer_norm: bool,
    /// How the first parameters are drawn.
    pub init: Init,
}

/// How much of their torsos an actor and its critics, or a duelling network's streams, have in
/// common.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Shared {
    /// Nothing.
    None,
    /// Any convolutions.
    Conv,
    /// The convolutions, the `hidden` layers and any GRU.
    All,
}

impl Default for NetworkConfig {
    fn default() -> Self {
        Self::with_hidden([64, 64])
    }
}

/// How large a body is. Floats cannot overflow.
#[derive(Clone, Copy)]
pub(crate) struct Size {
    pub weights: f64,
    /// What it computes for one row.
    pub values: f64,
    pub outputs: f64,
}

impl NetworkConfig {
    /// The default network with other widths.
    pub fn with_hidden(hidden: impl Into<Vec<usize>>) -> Self {
        Self {
            conv: Vec::new(),
            hidden: hidden.into(),
            critic_hidden: None,
            gru: None,
            shared: None,
            activation: Activation::Tanh,
            layer_norm: false,
            init: Init::Orthogonal,
        }
    }

    /// The config that gives a body like this one, if it is built in.
    pub(crate) fn of(body: &AnyBody) -> Option<Self> {
        let cnn = body.downcast_ref::<Cnn>();
        let mlp = cnn.map(|cnn| &cnn.mlp).or(body.downcast_ref())?;
        let convs = cnn.and_then(|cnn| cnn.towers.first()).map_or(&[][..], |tower| &tower.layers);
        Some(Self {
            conv: convs.iter().map(|layer| layer.config).collect(),
            activation: mlp.activation,
            layer_norm: !mlp.norms.is_empty() || convs.iter().any(|layer| layer.norm.is_some()),
            ..Self::with_hidden(
                mlp.layers.iter().map(|layer| layer.bias.size()).collect::<Vec<_>>(),
            )
        })
    }

    /// The widths for `role`, with their key.
    pub(super) fn widths(&self, role: Role) -> (&str, &[usize]) {
        match &self.critic_hidden {
            Some(own) if role == Role::Critic => ("critic_hidden", own),
            _ => ("hidden", &self.hidden),
        }
    }

    fn images<'a>(&self, spec: &'a BodySpec) -> impl Iterator<Item = (&'a Part, [usize; 3])> {
        let parts = if self.conv.is_empty() { &[][..] } else { &spec.parts };
        parts.iter().filter_map(|part| Some((part, part.shape[..].try_into().ok()?)))
    }

    /// Refuses layers that are too many or too wide, and returns the key of the widths.
    pub(super) fn check_layers(&self, role: Role) -> Result<&str, SettingError> {
        let (key, widths) = self.widths(role);
        for (key, count) in [("conv", self.conv.len()), (key, widths.len())] {
            if count > MOST_LAYERS {
                let problem = format!("has {count} layers, but {MOST_LAYERS} is the most");
                return Err(SettingError::new(key, problem));
            }
        }
        for (layer, &width) in widths.iter().enumerate() {
            SettingError::check(&format!("{key}.{layer}"), width, 1..=WIDEST_LAYER)?;
        }
        Ok(key)
    }

    /// Refuses convolutions that do not fit the images.
    pub(crate) fn size(&self, spec: &BodySpec) -> Result<Size, SettingError> {
        if !self.conv.is_empty() && self.images(spec).next().is_none() {
            let problem =
                "has layers, but no observation is [height, width, channels]; leave it out";
            return Err(SettingError::new("conv", problem));
        }
        let count = |shape: &[usize]| shape.iter().map(|&len| len as f64).product::<f64>();
        let mut size =
            Size { weights: 0.0, values: spec.inputs as f64, outputs: spec.inputs as f64 };
        for (_, mut shape) in self.images(spec) {
            size.outputs -= count(&shape);
            for (at, conv) in self.conv.iter().enumerate() {
                let [whole, pooled] =
                    conv.shapes(shape).map_err(|error| error.within(&format!("conv.{at}")))?;
                let depth = count(&[conv.kernel, conv.kernel, shape[2]]);
                let inner = 2.0 * conv.residual as f64;
                size.weights += (depth + inner * count(&[conv.kernel, conv.kernel, conv.filters]))
                    * conv.filters as f64;
                let pooling = if conv.pool > 1 { count(&[conv.pool; 2]) } else { 0.0 };
                size.values += count(&whole) + count(&pooled) * (pooling + 2.0 * inner);
                // So few filters are a product with all the patches.
                size.values += if conv.filters > 4 { 0.0 } else { count(&whole[..2]) * depth };
                shape = pooled;
            }
            size.outputs += count(&shape);
        }
        for width in self.widths(spec.role).1.iter().map(|&width| width as f64) {
            let Size { weights, values, outputs } = size;
            size =
                Size { weights: weights + outputs * width, values: values + width, outputs: width };
        }
        Ok(size)
    }

    /// A new body, and the number of its features. Panics if [`Self::size`] refuses.
    #[track_caller]
    pub(super) fn body(&self, key: &mut Key, spec: &BodySpec) -> (AnyBody, usize) {
        if let Err(error) = self.size(spec) {
            panic!("Architecture::build: {error}");
        }
        let mut layer = |inputs, outputs| self.init.linear(key.fresh(), inputs, outputs, SQRT_2);
        let (mut width, mut towers) = (spec.inputs, Vec::new());
        for (image, mut shape) in self.images(spec) {
            let conv = |config: &ConvConfig| {
                let channels = shape[2];
                shape = config.shapes(shape).expect("its size has been checked")[1];
                Conv::new(*config, channels, self.layer_norm, &mut layer)
            };
            towers
                .push(Tower { image: image.clone(), layers: self.conv.iter().map(conv).collect() });
            width = width - (image.end() - image.start) + shape.iter().product::<usize>();
        }
        let dense = |&units: &usize| layer(std::mem::replace(&mut width, units), units);
        let mlp = Mlp::new(self.widths(spec.role).1.iter().map(dense).collect(), self.activation);
        let mlp = if self.layer_norm { mlp.with_layer_norm() } else { mlp };
        (
            if towers.is_empty() { AnyBody::new(mlp) } else { AnyBody::new(Cnn { towers, mlp }) },
            width,
        )
    }
}
