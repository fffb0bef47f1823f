//! The `network` section of a config, and the lists of layers that it stands for.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Activation, AttentionConfig, ConvConfig, Init, Role};

/// The `network` section of a config. Parts of the observation go through their own layers, and the
/// results, flattened and side by side, go through the network's layers.
///
/// ```
/// # use keyfold_rl::nn::*;
/// let mut network = NetworkConfig::with_layers([LayerConfig::Dense(128), LayerConfig::Lstm(64)]);
/// network.parts.insert("room".into(), vec![LayerConfig::Embed(8)]);
/// assert!(Architecture::from(network).is_recurrent());
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct NetworkConfig {
    /// The convolutions of each image that `parts` does not name.
    pub conv: Vec<ConvConfig>,
    /// The width of each dense layer, unless `layers` is given.
    pub hidden: Vec<usize>,
    /// The widths of the critic's dense layers, if the critic differs from the actor. They replace
    /// all of `hidden` or `layers` except the recurrent layers.
    pub critic_hidden: Option<Vec<usize>>,
    /// The units of a GRU after the `hidden` layers, unless `layers` is given.
    pub gru: Option<usize>,
    /// The layers that each named part of the observation goes through first.
    pub parts: BTreeMap<String, Vec<LayerConfig>>,
    /// The network's layers, in place of `hidden` and `gru`.
    pub layers: Option<Vec<LayerConfig>>,
    /// The parts of the observation that only critics see. A policy acts without them.
    pub critic_only: Vec<String>,
    /// What an algorithm's networks have in common. By default that is the layers of the parts.
    /// Critics that take an action share only what they need to have a recurrent state.
    pub shared: Option<Shared>,
    /// The function after each convolution and dense layer.
    pub activation: Activation,
    /// Whether layer normalisation comes before each activation.
    pub layer_norm: bool,
    /// How the first parameters are drawn.
    pub init: Init,
    /// The arithmetic of training's products and convolutions.
    pub precision: Precision,
}

/// The arithmetic of training's products and convolutions. A [`Policy`](crate::Policy) always acts in
/// full precision.
///
/// ```
/// # use keyfold_rl::nn::*;
/// let architecture = Architecture::default().with_precision(Precision::Fast);
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Precision {
    /// 32-bit floats.
    #[default]
    Full,
    /// 16-bit integers where they are faster, except for the first product of a float observation.
    Fast,
}

/// One entry of `network.layers`, or of a list in `network.parts`. [`NetworkConfig`] has an example.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum LayerConfig {
    /// A linear layer of this width, and the activation.
    Dense(usize),
    /// A residual block of this width.
    Residual(usize),
    /// A GRU of this many units.
    Gru(usize),
    /// An LSTM of this many units.
    Lstm(usize),
    /// A convolution of `[height, width, channels]`.
    Conv(ConvConfig),
    /// A convolution of `[length, channels]`.
    Conv1d(ConvConfig<usize>),
    /// A learnt vector of this length for each integer code.
    Embed(usize),
    /// Self-attention over `[entities, features]`, and then the mean over the entities.
    Attention(AttentionConfig),
}

impl LayerConfig {
    /// The layer's key in a config.
    fn name(&self) -> &'static str {
        match self {
            Self::Dense(_) => "dense",
            Self::Residual(_) => "residual",
            Self::Gru(_) => "gru",
            Self::Lstm(_) => "lstm",
            Self::Conv(_) => "conv",
            Self::Conv1d(_) => "conv1d",
            Self::Embed(_) => "embed",
            Self::Attention(_) => "attention",
        }
    }

    /// The width or the units of a layer that has only that option.
    pub(super) fn width(&self) -> Option<usize> {
        match *self {
            Self::Dense(width) | Self::Residual(width) | Self::Embed(width) => Some(width),
            Self::Gru(units) | Self::Lstm(units) => Some(units),
            Self::Conv(_) | Self::Conv1d(_) | Self::Attention(_) => None,
        }
    }

    pub(crate) fn is_recurrent(&self) -> bool {
        matches!(self, Self::Gru(_) | Self::Lstm(_))
    }

    pub(crate) fn is_convolution(&self) -> bool {
        matches!(self, Self::Conv(_) | Self::Conv1d(_))
    }

    pub(crate) fn is_attention(&self) -> bool {
        matches!(self, Self::Attention(_))
    }

    /// Whether the layer needs the axes of a part, which a flat vector has lost.
    pub(super) fn needs_a_part(&self) -> bool {
        self.is_convolution() || self.is_attention() || matches!(self, Self::Embed(_))
    }

    /// The name of the part that says which entities are present, if the layer takes such a part.
    pub(crate) fn present(&self) -> Option<&str> {
        let Self::Attention(attention) = self else { return None };
        attention.present.as_deref()
    }
}

/// How much of their torsos an actor and its critics, or a duelling network's streams, have in
/// common.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Shared {
    /// Nothing.
    None,
    /// The convolutions, and all other layers of the observation's parts.
    Conv,
    /// Every layer up to the last recurrent layer. If no layer follows that, each network gets its
    /// own copy of the dense layers.
    Recurrent,
    /// Every layer except the heads and the critic's `critic_hidden`.
    All,
}

/// A layer, with its place in the `network` section for error messages.
#[derive(Clone, Debug)]
pub(crate) struct Entry {
    pub layer: LayerConfig,
    /// The key of the list that has the layer, such as `hidden` or `parts.grid`.
    pub list: String,
    /// The layer's own key, such as `hidden.1` or `parts.grid.0.embed`.
    pub key: String,
}

/// The entries of a list that names each layer's kind.
fn spelt_out(list: &str, layers: &[LayerConfig]) -> Vec<Entry> {
    let entry = |(at, layer): (usize, &LayerConfig)| Entry {
        layer: layer.clone(),
        list: list.to_owned(),
        key: format!("{list}.{at}.{}", layer.name()),
    };
    layers.iter().enumerate().map(entry).collect()
}

/// The entries of a list whose layers are all of one `kind`.
fn shorthand<T: Copy>(list: &str, items: &[T], kind: fn(T) -> LayerConfig) -> Vec<Entry> {
    let entry = |(at, &item): (usize, &T)| Entry {
        layer: kind(item),
        list: list.to_owned(),
        key: format!("{list}.{at}"),
    };
    items.iter().enumerate().map(entry).collect()
}

impl Default for NetworkConfig {
    fn default() -> Self {
        Self::with_hidden([64, 64])
    }
}

impl NetworkConfig {
    /// The default network with other widths.
    pub fn with_hidden(hidden: impl Into<Vec<usize>>) -> Self {
        Self {
            conv: Vec::new(),
            hidden: hidden.into(),
            critic_hidden: None,
            gru: None,
            parts: BTreeMap::new(),
            layers: None,
            critic_only: Vec::new(),
            shared: None,
            activation: Activation::Tanh,
            layer_norm: false,
            init: Init::Orthogonal,
            precision: Precision::Full,
        }
    }

    /// The default network with these layers.
    pub fn with_layers(layers: impl Into<Vec<LayerConfig>>) -> Self {
        Self { layers: Some(layers.into()), ..Self::with_hidden([]) }
    }

    /// The start of `layers`, up to the last layer that needs a part. Those layers belong to an
    /// observation that is a single array.
    pub(crate) fn leading_layers(&self) -> &[LayerConfig] {
        let layers = self.layers.as_deref().unwrap_or_default();
        &layers[..layers.iter().rposition(LayerConfig::needs_a_part).map_or(0, |last| last + 1)]
    }

    /// The layers of the observation's part of this `name` and `shape`.
    pub(crate) fn layers_of_part(&self, name: &str, shape: &[usize]) -> Vec<Entry> {
        match self.parts.get(name) {
            Some(layers) => spelt_out(&format!("parts.{name}"), layers),
            None if !self.leading_layers().is_empty() => spelt_out("layers", self.leading_layers()),
            None if shape.len() == 3 => shorthand("conv", &self.conv, LayerConfig::Conv),
            None => Vec::new(),
        }
    }

    /// The layers that follow the parts in a network of this `role`.
    pub(crate) fn layers_after_parts(&self, role: Role) -> Vec<Entry> {
        let gru =
            |units| Entry { layer: LayerConfig::Gru(units), list: "gru".into(), key: "gru".into() };
        let mut entries = match &self.layers {
            Some(layers) => spelt_out("layers", layers).split_off(self.leading_layers().len()),
            None => {
                let dense = shorthand("hidden", &self.hidden, LayerConfig::Dense);
                dense.into_iter().chain(self.gru.map(gru)).collect()
            }
        };
        if let (Role::Critic, Some(widths)) = (role, &self.critic_hidden) {
            entries.retain(|entry| entry.layer.is_recurrent());
            entries.splice(..0, shorthand("critic_hidden", widths, LayerConfig::Dense));
        }
        entries
    }

    /// Whether any part of the observation has layers of its own.
    pub(crate) fn has_layers_for_parts(&self) -> bool {
        !self.conv.is_empty()
            || !self.leading_layers().is_empty()
            || self.parts.values().any(|layers| !layers.is_empty())
    }

    /// Whether a network of this `role` is shown the part `name`.
    pub(super) fn shows(&self, role: Role, name: &str) -> bool {
        role == Role::Critic || self.critic_only.iter().all(|hidden| hidden != name)
    }

    /// Two configs: the layers of the parts, and the layers that follow them.
    pub(super) fn split_after_parts(&self) -> (Self, Self) {
        let leading = self.leading_layers();
        let front = Self { layers: Some(leading.to_vec()), critic_hidden: None, ..self.clone() };
        let back = Self {
            conv: Vec::new(),
            parts: BTreeMap::new(),
            layers: self.layers.as_ref().map(|layers| layers[leading.len()..].to_vec()),
            ..self.clone()
        };
        (front, back)
    }

    /// This config with only those of its layers after the parts that are not recurrent.
    pub(super) fn without_recurrent_layers(&self) -> Self {
        let layers = self.layers_after_parts(Role::Actor).into_iter().map(|it| it.layer);
        Self { layers: Some(layers.filter(|it| !it.is_recurrent()).collect()), ..self.clone() }
    }

    /// Two configs: the layers up to the last recurrent layer, and the layers that follow it. It is
    /// `None` unless a layer is recurrent.
    pub(super) fn split_after_recurrent(&self) -> Option<(Self, Self)> {
        let mut layers =
            Vec::from_iter(self.layers_after_parts(Role::Actor).into_iter().map(|it| it.layer));
        let later = layers.split_off(layers.iter().rposition(LayerConfig::is_recurrent)? + 1);
        let (front, back) = self.split_after_parts();
        let front = Self { layers: Some([self.leading_layers(), &layers].concat()), ..front };
        Some((front, Self { layers: Some(later), ..back }))
    }
}
