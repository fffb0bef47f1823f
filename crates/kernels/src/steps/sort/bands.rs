//! Divides the sorting of one long line among threads.
//!
//! The quantiles of a sample cut the keys into bands. Each thread picks the elements of some bands
//! out of the line and sorts them into their final places, so nothing has to be merged. Equal keys
//! are in one band, so the sort stays stable.

use std::ops::Range;

use super::keys::Sortable;
use crate::SimdLevel;

/// How many bands a line has.
pub(super) const BANDS: usize = 64;
/// A shorter line is sorted by one thread.
pub(super) const BANDED_FROM: usize = 1 << 16;
const SAMPLES_PER_BAND: usize = 16;
const SAMPLES: usize = BANDS * SAMPLES_PER_BAND;

/// Some neighbouring bands of a line.
pub(super) struct Bands<'a, T: Sortable> {
    line: &'a [T],
    /// The least key that is inside, unless the first band is included.
    low: Option<T::Key>,
    /// The least key that is above, unless the last band is included.
    high: Option<T::Key>,
    /// Where the bands' elements lie in the sorted line.
    pub places: Range<usize>,
}

impl<'a, T: Sortable> Bands<'a, T> {
    pub fn new(level: SimdLevel, line: &'a [T], bands: Range<usize>) -> Self {
        // The offsets vary within each stride, so that the sample of a flattened matrix does not
        // come from one column.
        let stride = line.len() / SAMPLES;
        let mut sample: [T::Key; SAMPLES] =
            std::array::from_fn(|at| line[at * stride + at * 40_503 % stride].key());
        sample.sort_unstable();
        let low = (bands.start > 0).then(|| sample[bands.start * SAMPLES_PER_BAND]);
        let high = (bands.end < BANDS).then(|| sample[bands.end * SAMPLES_PER_BAND]);
        let count_below = |bound: T::Key| {
            let mut count = 0;
            level.vectorize(
                #[inline(always)]
                || count = line.iter().filter(|value| value.key() < bound).count(),
            );
            count
        };
        let places = low.map_or(0, count_below)..high.map_or(line.len(), count_below);
        Self { line, low, high, places }
    }

    /// Writes an item for each element of the bands, in the line's order, and returns the items.
    /// `item` gets an element and its position. `room` must be as long as the line.
    pub fn pick<'r, E>(&self, room: &'r mut [E], item: impl Fn(T, usize) -> E) -> &'r mut [E] {
        let mut count = 0;
        for (position, &value) in self.line.iter().enumerate() {
            let key = value.key();
            let is_inside =
                self.low.is_none_or(|low| key >= low) & self.high.is_none_or(|high| key < high);
            // Every item is written, since a branch here could not be predicted.
            room[count] = item(value, position);
            count += usize::from(is_inside);
        }
        &mut room[..count]
    }
}
