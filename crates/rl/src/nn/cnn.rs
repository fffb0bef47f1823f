use keyfold_array::{Array, Padding, Tree};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Body, LayerNorm, Linear, Mlp, Part};
use crate::SettingError;

/// One entry of `network.conv`: a square convolution, the activation, and any pooling.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct ConvConfig {
    /// The channels of its result.
    pub filters: usize,
    /// The side of a filter.
    pub kernel: usize,
    /// The pixels from one of its places to the next.
    pub stride: usize,
    /// The pixels of zeros on each side of its input.
    pub padding: usize,
    /// The side of the squares that are each pooled into one pixel.
    pub pool: usize,
    /// How they are.
    pub pooling: Pooling,
}

/// How several pixels become one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Pooling {
    /// Each channel's maximum.
    Max,
    /// Each channel's mean.
    Average,
}

impl Default for ConvConfig {
    fn default() -> Self {
        Self { filters: 16, kernel: 3, stride: 1, padding: 0, pool: 1, pooling: Pooling::Max }
    }
}

impl ConvConfig {
    /// The shape that it makes of an image, before and after pooling.
    pub(super) fn shapes(&self, image: [usize; 3]) -> Result<[[usize; 3]; 2], SettingError> {
        let Self { filters, kernel, stride, padding, pool, .. } = *self;
        SettingError::check("filters", filters, 1..=2048)?;
        SettingError::check("padding", padding, 0..=64)?;
        let sides = [image[0], image[1]].map(|side| side.saturating_add(2 * padding));
        let within = |key, value, [height, width]: [usize; 2]| {
            SettingError::check(key, value, 1..=height.min(width).min(64)).map_err(|error| {
                SettingError::new(key, format!("{}, for {height} by {width} pixels", error.problem))
            })
        };
        within("kernel", kernel, sides)?;
        SettingError::check("stride", stride, 1..=64)?;
        let sides = sides.map(|side| (side - kernel) / stride + 1);
        within("pool", pool, sides)?;
        Ok([1, pool].map(|by| [sides[0] / by, sides[1] / by, filters]))
    }
}

/// The layer that a [`ConvConfig`] describes.
#[derive(Clone, Debug, Tree)]
#[non_exhaustive]
pub struct Conv {
    /// `[kernel, kernel, channels, filters]`.
    pub weight: Array,
    /// `[filters]`.
    pub bias: Array,
    /// Of each pixel's channels, before the activation.
    pub norm: Option<LayerNorm>,
    /// Its sizes.
    #[tree(static)]
    pub config: ConvConfig,
}

impl Conv {
    /// `layer` is from the values under a filter.
    pub(super) fn new(config: ConvConfig, layer: Linear, has_norm: bool) -> Self {
        let ConvConfig { kernel, filters, .. } = config;
        let channels = layer.weight.shape()[0] / (kernel * kernel);
        let weight = layer.weight.reshape([kernel, kernel, channels, filters]);
        Self { weight, bias: layer.bias, norm: has_norm.then(|| LayerNorm::new(filters)), config }
    }

    fn forward(&self, images: &Array, activation: super::Activation) -> Array {
        let ConvConfig { stride, padding, pool, pooling, .. } = self.config;
        let padding = Padding::Explicit([[padding; 2]; 2]);
        let x = images.conv2d(&self.weight, [stride; 2], padding) + &self.bias;
        let x = activation.apply(&self.norm.iter().fold(x, |x, norm| norm.forward(&x)));
        match pooling {
            _ if pool == 1 => x,
            Pooling::Max => x.max_pool([pool; 2], [pool; 2], Padding::Valid),
            Pooling::Average => x.avg_pool([pool; 2], [pool; 2], Padding::Valid),
        }
    }
}

/// The convolutions of one image.
#[derive(Clone, Debug, Tree)]
#[non_exhaustive]
pub struct Tower {
    /// Where the image is among the features.
    #[tree(static)]
    pub image: Part,
    /// The layers, from the image on.
    pub layers: Vec<Conv>,
}

/// The [`Body`] of a [`NetworkConfig`](super::NetworkConfig) with convolutions. Each image among
/// the features gives way to its flattened result, and an [`Mlp`] takes all of that.
#[derive(Clone, Debug, Tree)]
#[non_exhaustive]
pub struct Cnn {
    /// One for each image, in order.
    pub towers: Vec<Tower>,
    /// Its activation follows each convolution too.
    pub mlp: Mlp,
}

impl Body for Cnn {
    fn features(&self, x: &Array) -> Array {
        let batch = &x.shape()[..x.ndim() - 1];
        let edges = self.towers.iter().flat_map(|tower| [tower.image.start, tower.image.end()]);
        let mut pieces = x.split_at(edges.collect::<Vec<_>>(), -1);
        for (piece, Tower { image, layers }) in
            pieces.iter_mut().skip(1).step_by(2).zip(&self.towers)
        {
            let seen =
                layers.iter().fold(image.of(x), |x, layer| layer.forward(&x, self.mlp.activation));
            *piece =
                seen.reshape([batch, &[seen.shape()[batch.len()..].iter().product()]].concat());
        }
        pieces.retain(|piece| piece.shape()[batch.len()] > 0);
        self.mlp.features(&Array::concatenate(&pieces, -1))
    }
}
