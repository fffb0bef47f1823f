//! Convolutions.

use std::fmt;
use std::ops::RangeInclusive;

use keyfold_array::{Array, Padding, Tree};
use schemars::JsonSchema;
use serde::de::value::SeqAccessDeserializer;
use serde::de::{self, SeqAccess, Unexpected, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

use super::build::Builder;
use super::plan::{Size, count};
use super::{Activation, LayerNorm, Linear};
use crate::SettingError;

/// The limit on a kernel's side, a stride, a padding and a pool's side.
const LONGEST_SIDE: usize = 64;

/// A convolution, the activation, any pooling, and any residual blocks. The lengths are [`Sides`]
/// for `conv`, and plain numbers for `conv1d`.
///
/// ```
/// # use keyfold_rl::nn::*;
/// let mut tall = ConvConfig::default();
/// tall.kernel = Sides::from([3, 1]);
/// let network = NetworkConfig::with_layers([LayerConfig::Conv(tall), LayerConfig::Dense(64)]);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, bound(deserialize = "Length: Deserialize<'de> + From<usize>"))]
#[schemars(bound = "Length: JsonSchema + Serialize + From<usize>")]
#[non_exhaustive]
pub struct ConvConfig<Length = Sides> {
    /// The channels of the output.
    pub filters: usize,
    /// The size of a filter.
    pub kernel: Length,
    /// The distance between a filter's positions.
    pub stride: Length,
    /// The zeros on each side of the input.
    pub padding: Length,
    /// The size of the windows that are each pooled into one pixel.
    pub pool: Length,
    /// The distance between the pooled windows. By default they lie side by side.
    pub pool_stride: Option<Length>,
    /// How far the pooled windows may reach past each edge.
    pub pool_padding: Length,
    /// How a window is pooled.
    pub pooling: Pooling,
    /// How many of IMPALA's residual blocks follow (Espeholt et al. 2018, arXiv:1802.01561). A block
    /// adds two more convolutions to its input, with the activation before each. The entry then has
    /// no activation of its own, except at the end of the last convolution.
    pub residual: usize,
}

/// A length for the height and the width of an image. [`ConvConfig`] has an example.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(untagged)]
pub enum Sides {
    /// The same length for both.
    Square(usize),
    /// `[height, width]`.
    Rectangle([usize; 2]),
}

impl Sides {
    /// `[height, width]`.
    pub fn lengths(self) -> [usize; 2] {
        match self {
            Self::Square(side) => [side; 2],
            Self::Rectangle(sides) => sides,
        }
    }

    /// Refuses a length outside the range that `allowed` gives for the axis's `limits`.
    fn check(
        self,
        key: &str,
        limits: [usize; 2],
        allowed: impl Fn(usize) -> RangeInclusive<usize>,
    ) -> Result<[usize; 2], SettingError> {
        let limits =
            if let Self::Square(_) = self { [limits[0].min(limits[1]); 2] } else { limits };
        for (length, limit) in self.lengths().into_iter().zip(limits) {
            SettingError::check(key, length, allowed(limit.min(LONGEST_SIDE)))?;
        }
        Ok(self.lengths())
    }
}

impl From<usize> for Sides {
    fn from(side: usize) -> Self {
        Self::Square(side)
    }
}

impl From<[usize; 2]> for Sides {
    fn from([height, width]: [usize; 2]) -> Self {
        if height == width { Self::Square(height) } else { Self::Rectangle([height, width]) }
    }
}

/// The derived implementation could not say what was found or what would work.
impl<'de> Deserialize<'de> for Sides {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(SidesVisitor)
    }
}

struct SidesVisitor;

impl<'de> Visitor<'de> for SidesVisitor {
    type Value = Sides;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a number of pixels such as 3, or [height, width] such as [3, 1]")
    }

    fn visit_u64<E: de::Error>(self, side: u64) -> Result<Sides, E> {
        Ok(usize::try_from(side).unwrap_or(usize::MAX).into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Sides, A::Error> {
        match Vec::<usize>::deserialize(SeqAccessDeserializer::new(items))?[..] {
            [height, width] => Ok([height, width].into()),
            _ => Err(de::Error::invalid_type(Unexpected::Seq, &self)),
        }
    }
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

impl<Length: From<usize>> Default for ConvConfig<Length> {
    fn default() -> Self {
        Self {
            filters: 16,
            kernel: 3.into(),
            stride: 1.into(),
            padding: 0.into(),
            pool: 1.into(),
            pool_stride: None,
            pool_padding: 0.into(),
            pooling: Pooling::Max,
            residual: 0,
        }
    }
}

/// A 1-D convolution is the convolution of an image with one row.
impl From<ConvConfig<usize>> for ConvConfig {
    fn from(line: ConvConfig<usize>) -> Self {
        Self {
            filters: line.filters,
            kernel: [1, line.kernel].into(),
            stride: [1, line.stride].into(),
            padding: [0, line.padding].into(),
            pool: [1, line.pool].into(),
            pool_stride: line.pool_stride.map(|stride| [1, stride].into()),
            pool_padding: [0, line.pool_padding].into(),
            pooling: line.pooling,
            residual: line.residual,
        }
    }
}

impl ConvConfig {
    /// The layer's size and the shape of its output, for an image of `[height, width, channels]`.
    pub(super) fn fit(
        &self,
        [height, width, channels]: [usize; 3],
    ) -> Result<(Size, Vec<usize>), SettingError> {
        let Self { filters, residual, .. } = *self;
        SettingError::check("filters", filters, 1..=2048)?;
        SettingError::check("residual", residual, 0..=64)?;
        let padding = self.padding.check("padding", [LONGEST_SIDE; 2], |most| 0..=most)?;
        let stride = self.stride.check("stride", [LONGEST_SIDE; 2], |most| 1..=most)?;
        let convolved = slide("kernel", self.kernel, [height, width], padding, stride)?;

        let pool = self.pool.check("pool", [LONGEST_SIDE; 2], |most| 1..=most)?;
        let pool_padding = self.pool_padding.check("pool_padding", pool, |pool| 0..=pool / 2)?;
        let pool_stride =
            self.pool_stride.unwrap_or(self.pool).check("pool_stride", pool, |pool| 1..=pool)?;
        let pooled = slide("pool", self.pool, convolved, pool_padding, pool_stride)?;

        let area = count(&self.kernel.lengths());
        let inner_layers = 2.0 * residual as f64;
        let weights = area * (channels as f64 + inner_layers * filters as f64) * filters as f64;
        let pool_area = if pool == [1; 2] { 0.0 } else { count(&pool) };
        let pixels = count(&convolved) + count(&pooled) * (pool_area + 2.0 * inner_layers);
        // A convolution with so few filters is a product with the matrix of all patches.
        let patches = if filters > 4 { 0.0 } else { count(&convolved) * area * channels as f64 };
        let size = Size { weights, values: pixels * filters as f64 + patches };
        Ok((size, vec![pooled[0], pooled[1], filters]))
    }
}

/// The number of positions, down and across, of a `window` that slides over an `image`.
fn slide(
    key: &str,
    window: Sides,
    image: [usize; 2],
    padding: [usize; 2],
    stride: [usize; 2],
) -> Result<[usize; 2], SettingError> {
    let padded = [0, 1].map(|axis| image[axis].saturating_add(2 * padding[axis]));
    let window = window.check(key, padded, |most| 1..=most).map_err(|error| {
        let [height, width] = padded;
        SettingError::new(key, format!("{}, for {height} by {width} pixels", error.problem))
    })?;
    Ok([0, 1].map(|axis| (padded[axis] - window[axis]) / stride[axis] + 1))
}

/// The layer that a [`ConvConfig`] describes.
#[derive(Clone, Debug, Tree)]
#[non_exhaustive]
pub struct Conv {
    /// `[kernel height, kernel width, channels, filters]`.
    pub weight: Array,
    /// `[filters]`.
    pub bias: Array,
    /// Normalises each pixel's channels before the activation.
    pub norm: Option<LayerNorm>,
    /// The two convolutions of each residual block, which keep an image's size.
    pub blocks: Vec<[Conv; 2]>,
    /// The layer's sizes.
    #[tree(static)]
    pub config: ConvConfig,
}

impl Conv {
    pub(super) fn new(config: ConvConfig, channels: usize, builder: &mut Builder) -> Self {
        let ConvConfig { kernel, filters, residual, .. } = config;
        let [height, width] = kernel.lengths();
        let Linear { weight, bias } = builder.hidden(height * width * channels, filters);
        let inner = ConvConfig { kernel, filters, ..ConvConfig::default() };
        Self {
            weight: weight.reshape([height, width, channels, filters]),
            bias,
            norm: builder.config.layer_norm.then(|| LayerNorm::new(filters)),
            blocks: (0..residual)
                .map(|_| [(); 2].map(|()| Self::new(inner, filters, builder)))
                .collect(),
            config,
        }
    }

    fn convolve(&self, images: &Array, padding: Padding) -> Array {
        let x = images.conv2d(&self.weight, self.config.stride.lengths(), padding) + &self.bias;
        self.norm.iter().fold(x, |x, norm| norm.forward(&x))
    }

    fn forward(&self, images: &Array, activation: Activation) -> Array {
        let ConvConfig { padding, pool, pool_stride, pool_padding, pooling, .. } = self.config;
        let on_both_sides = |padding: Sides| Padding::Explicit(padding.lengths().map(|it| [it; 2]));
        let x = self.convolve(images, on_both_sides(padding));
        let x = if self.blocks.is_empty() { activation.apply(&x) } else { x };
        let stride = pool_stride.unwrap_or(pool).lengths();
        let pooled = match pooling {
            _ if pool.lengths() == [1; 2] => x,
            Pooling::Max => x.max_pool(pool.lengths(), stride, on_both_sides(pool_padding)),
            Pooling::Average => x.avg_pool(pool.lengths(), stride, on_both_sides(pool_padding)),
        };
        let inner = |x: Array, layer: &Self| layer.convolve(&activation.apply(&x), Padding::Same);
        self.blocks.iter().fold(pooled, |x, block| block.iter().fold(x.clone(), inner) + x)
    }
}

/// Consecutive convolutions. [`Towers`](super::Towers) has an example.
#[derive(Clone, Debug, Tree)]
#[non_exhaustive]
pub struct Cnn {
    /// The layers, from the image on.
    pub layers: Vec<Conv>,
    /// The function after each convolution.
    #[tree(static)]
    pub activation: Activation,
}

impl Cnn {
    /// `[..., height, width, channels]` to `[..., down, across, filters]`.
    #[track_caller]
    pub fn forward(&self, images: &Array) -> Array {
        let x =
            self.layers.iter().fold(images.clone(), |x, layer| layer.forward(&x, self.activation));
        let is_activated = self.layers.last().is_none_or(|last| last.blocks.is_empty());
        if is_activated { x } else { self.activation.apply(&x) }
    }
}
