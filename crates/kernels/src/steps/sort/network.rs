//! Sorts several lines at once, with a line in each lane of a vector.
//!
//! A sorting network compares the same positions whatever the values are, so it has no branches.
//! This one is Batcher's merge exchange (Knuth, The Art of Computer Programming, 5.2.2 M).

use super::keys::Key;
use crate::SimdLevel;
use crate::strided::{Axis, copy_plane};

pub(super) const LANES: usize = 8;
/// For longer lines a radix sort does less work.
const LONGEST: usize = 4096;

pub(super) struct Network {
    len: usize,
    /// The positions to put in order, one pair after another.
    pairs: Vec<[u16; 2]>,
}

impl Network {
    /// The network for `count` lines of `len`, if they fill enough of its lanes.
    pub fn for_lines(count: usize, len: usize) -> Option<Self> {
        if count < LANES / 2 || !(2..=LONGEST).contains(&len) {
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
        Some(Self { len, pairs })
    }

    /// Sorts each of up to [`LANES`] lines in `keys`. `spare` must have room for that many lines.
    pub fn sort<K: Key>(&self, level: SimdLevel, keys: &mut [K], spare: &mut [K]) {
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
                    let [x, y] = [first.read(), second.read()];
                    first.write(std::array::from_fn(|lane| x[lane].min(y[lane])));
                    second.write(std::array::from_fn(|lane| x[lane].max(y[lane])));
                }
                copy_plane(rows, lines, back(across), back(along));
            },
        );
    }
}
