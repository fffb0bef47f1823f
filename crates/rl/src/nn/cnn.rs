use keyfold_array::{Array, Padding, Tree};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Activation, Body, LayerNorm, Linear, Mlp, Part};
use crate::SettingError;

/// One entry of `network.conv`: a square convolution, the activation, any pooling, and any
/// residual blocks.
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
    /// The pixels from one of those to the next. Without it, they lie side by side.
    pub pool_stride: Option<usize>,
    /// The pixels on each side that they may reach past the edge by.
    pub pool_padding: usize,
    /// How they are pooled.
    pub pooling: Pooling,
    /// How many of IMPALA's residual blocks follow (Espeholt et al. 2018, arXiv:1802.01561). Each
    /// adds two more convolutions of this size to its input, with the activation before each. The
    /// entry then has no activation of its own, but for one at its end if it is the last.
    pub residual: usize,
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
        Self {
            filters: 16,
            kernel: 3,
            stride: 1,
            padding: 0,
            pool: 1,
            pool_stride: None,
            pool_padding: 0,
            pooling: Pooling::Max,
            residual: 0,
        }
    }
}

impl ConvConfig {
    /// The shape that it makes of an image, before and after pooling.
    pub(super) fn shapes(&self, image: [usize; 3]) -> Result<[[usize; 3]; 2], SettingError> {
        let Self { filters, kernel, stride, padding, pool, pool_padding, residual, .. } = *self;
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
        SettingError::check("pool_padding", pool_padding, 0..=pool.min(64) / 2)?;
        let padded = sides.map(|side| side.saturating_add(2 * pool_padding));
        within("pool", pool, padded)?;
        let step = self.pool_stride.unwrap_or(pool);
        SettingError::check("pool_stride", step, 1..=pool)?;
        SettingError::check("residual", residual, 0..=64)?;
        let pooled = padded.map(|side| (side - pool) / step + 1);
        Ok([sides, pooled].map(|[height, width]| [height, width, filters]))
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
    /// The two convolutions of each residual block, which keep an image's size.
    pub blocks: Vec<[Conv; 2]>,
    /// Its sizes.
    #[tree(static)]
    pub config: ConvConfig,
}

impl Conv {
    /// `layer` draws one from the values under a filter to the filters.
    pub(super) fn new(
        config: ConvConfig,
        channels: usize,
        has_norm: bool,
        layer: &mut dyn FnMut(usize, usize) -> Linear,
    ) -> Self {
        let ConvConfig { kernel, filters, residual, .. } = config;
        let Linear { weight, bias } = layer(kernel * kernel * channels, filters);
        let inner = ConvConfig { kernel, filters, ..ConvConfig::default() };
        Self {
            weight: weight.reshape([kernel, kernel, channels, filters]),
            bias,
            norm: has_norm.then(|| LayerNorm::new(filters)),
            blocks: (0..residual)
                .map(|_| [(); 2].map(|()| Self::new(inner, filters, has_norm, layer)))
                .collect(),
            config,
        }
    }

    fn convolve(&self, images: &Array, padding: Padding) -> Array {
        let x = images.conv2d(&self.weight, [self.config.stride; 2], padding) + &self.bias;
        self.norm.iter().fold(x, |x, norm| norm.forward(&x))
    }

    fn forward(&self, images: &Array, activation: Activation) -> Array {
        let ConvConfig { padding, pool, pool_stride, pool_padding, pooling, .. } = self.config;
        let x = self.convolve(images, Padding::Explicit([[padding; 2]; 2]));
        let x = if self.blocks.is_empty() { activation.apply(&x) } else { x };
        let (stride, padding) =
            ([pool_stride.unwrap_or(pool); 2], Padding::Explicit([[pool_padding; 2]; 2]));
        let pooled = match pooling {
            _ if pool == 1 => x,
            Pooling::Max => x.max_pool([pool; 2], stride, padding),
            Pooling::Average => x.avg_pool([pool; 2], stride, padding),
        };
        self.blocks.iter().fold(pooled, |x, block| {
            block
                .iter()
                .fold(x.clone(), |y, layer| layer.convolve(&activation.apply(&y), Padding::Same))
                + x
        })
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
        self.mlp.features(&self.convolved(x))
    }

    fn train(&mut self, x: &Array) -> Array {
        self.mlp.train(&self.convolved(x))
    }
}

impl Cnn {
    /// `x` with what its tower makes of each image in that one's place.
    fn convolved(&self, x: &Array) -> Array {
        let batch = &x.shape()[..x.ndim() - 1];
        let edges = self.towers.iter().flat_map(|tower| [tower.image.start, tower.image.end()]);
        let mut pieces = x.split_at(edges.collect::<Vec<_>>(), -1);
        for (piece, Tower { image, layers }) in
            pieces.iter_mut().skip(1).step_by(2).zip(&self.towers)
        {
            let seen =
                layers.iter().fold(image.of(x), |x, layer| layer.forward(&x, self.mlp.activation));
            let is_activated = layers.last().is_none_or(|last| last.blocks.is_empty());
            let seen = if is_activated { seen } else { self.mlp.activation.apply(&seen) };
            *piece =
                seen.reshape([batch, &[seen.shape()[batch.len()..].iter().product()]].concat());
        }
        pieces.retain(|piece| piece.shape()[batch.len()] > 0);
        Array::concatenate(&pieces, -1)
    }
}
