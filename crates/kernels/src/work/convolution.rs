//! A convolution as one sum of products over seven axes.

use super::Chain;
use crate::{Convolved, View};

pub(crate) const IMAGE: usize = 0;
/// The window's place.
pub(crate) const DOWN: usize = 1;
pub(crate) const ACROSS: usize = 2;
/// A position in the window.
pub(crate) const ROW: usize = 3;
pub(crate) const COLUMN: usize = 4;
pub(crate) const CHANNEL: usize = 5;
pub(crate) const FILTER: usize = 6;
/// An eighth, for the prologue: all of an image, in the order of its memory.
pub(crate) const PIXEL: usize = 7;

/// Each view has all eight axes, with a length of 1 for those that it does not move along.
#[derive(Clone, Debug)]
pub(crate) struct Convolution {
    pub result: Convolved,
    pub lens: [usize; 8],
    /// For [`Convolved::Images`], this and `filters` go through the window backwards.
    pub pixels: View,
    pub filters: View,
    pub features: View,
    /// What comes first for each image: its bytes become `pixels`, or its gradient is cleared.
    pub prologue: Option<Chain>,
    /// What becomes of the sums.
    pub epilogue: Chain,
}

impl Convolution {
    /// How many products it sums in all.
    pub fn terms(&self) -> usize {
        self.lens[..PIXEL].iter().copied().fold(1, usize::saturating_mul)
    }
}
