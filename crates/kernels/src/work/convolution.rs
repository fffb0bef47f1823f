//! A convolution as one sum of products over seven axes.

use super::Chain;
use crate::View;

/// Which of a convolution's three arrays is computed from the other two.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Convolved {
    /// `[batch, down, across, filters]`, from the images and the filters.
    Features,
    /// The filters' gradient, `[rows, columns, channels, filters]`, from the images and the
    /// features.
    Filters,
    /// The images' gradient, `[batch, height, width, channels]`, from the features and the filters.
    Images,
}

pub(crate) const IMAGE: usize = 0;
/// `DOWN` and `ACROSS` give the window's position in the image.
pub(crate) const DOWN: usize = 1;
pub(crate) const ACROSS: usize = 2;
/// `ROW` and `COLUMN` give a position in the window.
pub(crate) const ROW: usize = 3;
pub(crate) const COLUMN: usize = 4;
pub(crate) const CHANNEL: usize = 5;
pub(crate) const FILTER: usize = 6;
/// An eighth axis, which only the prologue uses: all of an image, in the order of its memory.
pub(crate) const PIXEL: usize = 7;

/// Each view has all eight axes. An axis that a view does not move along has length 1. Operands of
/// `i32` are words, as in a [`Product`](super::Product).
#[derive(Clone, Debug)]
pub(crate) struct Convolution {
    pub result: Convolved,
    pub lens: [usize; 8],
    /// For [`Convolved::Images`], `pixels` and `filters` go through the window backwards.
    pub pixels: View,
    pub filters: View,
    pub features: View,
    /// Runs first for each image. It decodes the image's bytes to `pixels`, or clears its gradient.
    pub prologue: Option<Chain>,
    /// The operations that are applied to the sums.
    pub epilogue: Chain,
}

impl Convolution {
    /// The number of products that the convolution sums in all.
    pub fn terms(&self) -> usize {
        self.lens[..PIXEL].iter().copied().fold(1, usize::saturating_mul)
    }
}
