//! The scale of images, whose bytes may be pixels or small codes.

use keyfold_array::{Array, DType, Tree, where_};

use super::Standardizer;

/// The pixels that are compared at once, so that the loop is over whole vectors of bytes.
const PIXELS_AT_ONCE: usize = 64;

/// The least and the greatest byte that each channel of an image has had.
#[derive(Clone, Debug, Tree)]
pub(super) struct ByteRange {
    /// `f32[channels]`. It is above `high` until an image has been seen.
    low: Array,
    /// `f32[channels]`.
    high: Array,
}

impl ByteRange {
    pub fn new(channels: usize) -> Self {
        let [low, high] = [255f32, 0.0].map(|end| Array::from(vec![end; channels]));
        Self { low, high }
    }

    /// The range that gives `standardizer`.
    pub fn of(standardizer: &Standardizer) -> Self {
        let lows = standardizer.mean.as_slice::<f32>().iter();
        let high = |(low, &scale): (&f32, &f32)| {
            if scale > 0.0 { low + scale.recip().round() } else { *low }
        };
        let highs = Vec::from_iter(lows.zip(standardizer.scale.as_slice()).map(high));
        Self { low: standardizer.mean.clone(), high: highs.into() }
    }

    /// Takes in `u8[..., channels]` images. They may be single frames of the stacks that it is for.
    pub fn observe(&mut self, images: &Array) {
        let channels = images.shape()[images.ndim() - 1];
        if images.is_traced() {
            let pixels = images.reshape([images.size() / channels, channels]).astype(DType::F32);
            self.low = self.low.minimum(pixels.min_axis(0));
            self.high = self.high.maximum(pixels.max_axis(0));
            return;
        }
        let block = channels * PIXELS_AT_ONCE;
        let mut least = vec![u8::MAX; block];
        let mut most = vec![u8::MIN; block];
        for bytes in images.as_slice::<u8>().chunks(block) {
            for ((least, most), &byte) in least.iter_mut().zip(&mut most).zip(bytes) {
                *least = byte.min(*least);
                *most = byte.max(*most);
            }
        }
        let widened = |ends: &Array, seen: &[u8], wider: fn(f32, f32) -> f32| {
            let of_channel = |(at, &end): (usize, &f32)| {
                seen[at % channels..]
                    .iter()
                    .step_by(channels)
                    .map(|&it| f32::from(it))
                    .fold(end, wider)
            };
            Array::from(Vec::from_iter(ends.as_slice().iter().enumerate().map(of_channel)))
        };
        self.low = widened(&self.low, &least, f32::min);
        self.high = widened(&self.high, &most, f32::max);
    }

    /// The map from the range to 0 and 1. A channel that has never varied becomes 0.
    pub fn standardizer(&self) -> Standardizer {
        if self.low.is_traced() {
            let width = &self.high - &self.low;
            return Standardizer::new(self.low.clone(), where_(width.greater(0), 1 / width, 0));
        }
        let ends = self.low.as_slice::<f32>().iter().zip(self.high.as_slice::<f32>());
        let scales = ends.map(|(low, high)| if high > low { (high - low).recip() } else { 0.0 });
        Standardizer::new(self.low.clone(), Vec::from_iter(scales).into())
    }
}
