//! Sorts several lines at once, with a line in each lane of a vector.
//!
//! A sorting network compares the same positions whatever the values are, so it has no branches.
//! This one is Batcher's merge exchange (Knuth, The Art of Computer Programming, 5.2.2 M).

use super::bands::BANDED_FROM;
use super::keys::Key;
use crate::SimdLevel;
use crate::strided::{Axis, copy_plane};

const LANES: usize = 8;
/// For longer lines a radix sort does less work.
const LONGEST: usize = 4096;
// A network has a fixed length, so it could not sort the bands of a line.
const _: () = assert!(LANES * (LONGEST + 1) <= BANDED_FROM);

pub(super) struct Network {
    /// The length of what each lane sorts.
    len: usize,
    /// Whether the lanes sort parts of one line, which are then merged.
    is_one_line: bool,
    /// The positions to put in order, one pair after another.
    pairs: Vec<[u16; 2]>,
}

impl Network {
    /// The network for `count` lines of `len`, if it suits them.
    pub fn for_lines(count: usize, len: usize) -> Option<Self> {
        let is_one_line = count < LANES / 2 || len > LONGEST;
        let len = if is_one_line { len / LANES } else { len };
        if !(if is_one_line { 4 } else { 2 }..=LONGEST).contains(&len) {
            return None;
        }
        let bits = len.next_power_of_two().ilog2();
        let mut pairs = Vec::new();
        for low in (0..bits).rev() {
            let bit = 1 << low;
            let later = (low + 1..bits).rev().map(|high| ((1 << high) - bit, bit));
            for (distance, wanted) in [(bit, 0)].into_iter().chain(later) {
                let firsts = (0..len - distance).filter(|first| first & bit == wanted);
                pairs.extend(firsts.map(|first| [first as u16, (first + distance) as u16]));
            }
        }
        Some(Self { len, is_one_line, pairs })
    }

    /// The most lines that [`Self::sort`] takes at once.
    pub fn lines(&self) -> usize {
        if self.is_one_line { 1 } else { LANES }
    }

    /// Sorts each line of `keys`. `spare` must have room for [`Self::lines`] lines.
    pub fn sort<K: Key>(&self, level: SimdLevel, keys: &mut [K], spare: &mut [K]) {
        if !self.is_one_line {
            return self.sort_lanes(level, keys, spare);
        }
        let in_lanes = LANES * self.len;
        let parts = &mut keys[..in_lanes];
        let spare = &mut spare[..in_lanes];
        self.sort_lanes(level, parts, spare);
        merge_pairs(parts, spare, self.len);
        merge_pairs(spare, parts, 2 * self.len);
        merge_pairs(parts, spare, 4 * self.len);
        parts.copy_from_slice(spare);
        for last in in_lanes..keys.len() {
            let place = keys[..last].partition_point(|key| *key <= keys[last]);
            keys[place..=last].rotate_right(1);
        }
    }

    fn sort_lanes<K: Key>(&self, level: SimdLevel, keys: &mut [K], spare: &mut [K]) {
        let len = self.len;
        let count = keys.len() / len;
        assert!(count <= LANES && spare.len() >= LANES * len);
        let lines = keys.as_mut_ptr();
        let rows = spare.as_mut_ptr();
        let along = Axis { len, from: 1, to: LANES as isize };
        let across = Axis { len: count, from: len as isize, to: 1 };
        let back = |axis: Axis| Axis { from: axis.to, to: axis.from, ..axis };
        level.vectorize(
            #[inline(always)]
            // SAFETY: the sizes were checked, and every position in a pair is below `len`.
            || unsafe {
                copy_plane(lines, rows, along, across);
                for pair in &self.pairs {
                    let [first, second] = pair.map(|at| rows.cast::<[K; LANES]>().add(at.into()));
                    let [mut x, mut y] = [first.read(), second.read()];
                    for lane in 0..LANES {
                        [x[lane], y[lane]] = K::in_order(x[lane], y[lane]);
                    }
                    first.write(x);
                    second.write(y);
                }
                copy_plane(rows, lines, back(across), back(along));
            },
        );
    }
}

/// Merges each two sorted runs of `len` in `from`. The least and the greatest keys are taken side by
/// side, since each choice waits for the last, and neither end can exhaust a run before the middle.
fn merge_pairs<K: Key>(from: &[K], to: &mut [K], len: usize) {
    for (runs, merged) in from.chunks_exact(2 * len).zip(to.chunks_exact_mut(2 * len)) {
        let (low, high) = merged.split_at_mut(len);
        let mut fronts = [0, len];
        let mut backs = [len - 1, 2 * len - 1];
        for (least, greatest) in low.iter_mut().zip(high.iter_mut().rev()) {
            let [first, second] = fronts.map(|at| runs[at]);
            *least = first.min(second);
            fronts =
                [fronts[0] + usize::from(first <= second), fronts[1] + usize::from(first > second)];
            let [first, second] = backs.map(|at| runs[at]);
            *greatest = first.max(second);
            backs = [
                backs[0].wrapping_sub(usize::from(first > second)),
                backs[1] - usize::from(first <= second),
            ];
        }
    }
}
