//! The portable kernel for sums of products of words, each of which is two 16-bit integers.
//!
//! Integer sums are the same in any order, so one loop nest serves matrices and convolutions.

use std::array;
use std::ops::Range;

use crate::plan::{Context, Kernel, Pointers};
use crate::view::Address;
use crate::work::PER_CYCLE;
use crate::{SimdLevel, View};

const ROWS: usize = 4;
/// A tile's columns, and so the fewest that a result may have.
pub(super) const COLUMNS: usize = 16;

type Word = [i16; 2];

/// Offsets in the left operand, the right operand, the result, and the units of the two operands.
type Offsets = [isize; 5];

/// What the axes of a sum's views are for. Each list has the outermost axis first.
pub(crate) struct Axes {
    pub lens: Vec<usize>,
    /// The axes that are gone through in order, around all others.
    pub outer: Vec<usize>,
    /// The axes along which only the left operand and the result move.
    pub rows: Vec<usize>,
    /// The shared axes.
    pub depth: Vec<usize>,
    /// The axis along which the right operand and the result are contiguous.
    pub columns: usize,
}

/// `result = left * right`, summed over the shared axes.
pub(crate) struct WordSums {
    pub axes: Axes,
    pub left: View,
    pub right: View,
    pub result: View,
    /// The number of elements in the result's slot, all of which are written.
    pub result_len: usize,
    /// With the operands' units, the result is floats. It starts as zeros, and each sum is scaled and
    /// added to it.
    pub units: Option<[View; 2]>,
    /// If the left operand is bytes: how far the second byte of a word is from the first.
    pub second_byte: Option<usize>,
    /// Whether threads must divide the first outer axis, since rows overlap in the result.
    pub divides_outer: bool,
}

impl WordSums {
    fn views(&self) -> [&View; 5] {
        let [first, second] =
            self.units.as_ref().map_or([&self.left, &self.right], <[_; 2]>::each_ref);
        [&self.left, &self.right, &self.result, first, second]
    }

    fn count(&self, axes: &[usize]) -> usize {
        axes.iter().map(|&axis| self.axes.lens[axis]).product()
    }

    /// The offsets of position `index`, counted in row-major order over `axes`.
    fn offsets(&self, axes: &[usize], mut index: usize) -> Offsets {
        let mut offsets = [0; 5];
        for &axis in axes.iter().rev() {
            let along = (index % self.axes.lens[axis]) as isize;
            index /= self.axes.lens[axis];
            for (offset, view) in offsets.iter_mut().zip(self.views()) {
                *offset += along * view.dims[axis].stride;
            }
        }
        offsets
    }

    /// Computes these `rows` at these positions of the outer axes.
    unsafe fn run_part(
        &self,
        level: SimdLevel,
        pointers: Pointers,
        [outer, rows]: [Range<usize>; 2],
    ) {
        let Axes { lens, depth, columns, .. } = &self.axes;
        let steps = (0..self.count(depth)).map(|index| self.offsets(depth, index));
        let steps = Vec::from_iter(steps.map(|offsets| [offsets[0], offsets[1]]));
        let left = pointers.at::<u8>(self.left.address());
        let right = pointers.at::<Word>(self.right.address());
        for index in outer {
            let base = self.offsets(&self.axes.outer, index);
            for top in rows.clone().step_by(ROWS) {
                // Past the end the last row is repeated, and its sums are dropped.
                let starts: [Offsets; ROWS] = array::from_fn(|row| {
                    let own = self.offsets(&self.axes.rows, (top + row).min(rows.end - 1));
                    array::from_fn(|view| base[view] + own[view])
                });
                for column in (0..lens[*columns]).step_by(COLUMNS) {
                    // The last tile overlaps the tile before it.
                    let first = column.min(lens[*columns] - COLUMNS);
                    let right = right.wrapping_offset(base[1]).wrapping_add(first);
                    let lefts = starts.map(|start| start[0]);
                    // SAFETY: the offsets are positions of the recorded views.
                    unsafe {
                        let sums = match self.second_byte {
                            None => tile(level, lefts, right, &steps, |at| {
                                *left.cast::<Word>().offset(at)
                            }),
                            Some(apart) => tile(level, lefts, right, &steps, |at| {
                                [(*left.offset(at)).into(), (*left.offset(at).add(apart)).into()]
                            }),
                        };
                        for (start, sums) in starts.iter().zip(&sums).take(rows.end - top) {
                            self.finish(level, pointers, start, column, &sums[column - first..]);
                        }
                    }
                }
            }
        }
    }

    /// Stores the `sums` of one row, from `column` on.
    #[inline(always)]
    unsafe fn finish(
        &self,
        level: SimdLevel,
        pointers: Pointers,
        row: &Offsets,
        column: usize,
        sums: &[i32],
    ) {
        let result =
            pointers.at::<i32>(self.result.address()).wrapping_offset(row[2]).wrapping_add(column);
        let Some([left, right]) = &self.units else {
            // SAFETY: the row of the result is contiguous.
            return unsafe { result.copy_from_nonoverlapping(sums.as_ptr(), sums.len()) };
        };
        level.vectorize_narrowly(
            #[inline(always)]
            // SAFETY: the row of the result and the right operand's units are contiguous.
            || unsafe {
                let own = *pointers.at::<f32>(left.address()).offset(row[3]);
                let others = pointers.at::<f32>(right.address()).offset(row[4]).add(column);
                for (at, &sum) in sums.iter().enumerate() {
                    let total = result.cast::<f32>().add(at);
                    *total = (sum as f32).mul_add(own * *others.add(at), *total);
                }
            },
        );
    }
}

/// The sums of the rows that start at `lefts`, with the columns that start at `right`.
#[inline(never)]
unsafe fn tile(
    level: SimdLevel,
    lefts: [isize; ROWS],
    right: *const Word,
    steps: &[[isize; 2]],
    left: impl Fn(isize) -> Word,
) -> [[i32; COLUMNS]; ROWS] {
    let mut result = [[0; COLUMNS]; ROWS];
    level.vectorize_narrowly(
        #[inline(always)]
        || {
            let mut sums = [[0i32; COLUMNS]; ROWS];
            for step in steps {
                // SAFETY: the caller has these columns at every step.
                let line = unsafe { right.offset(step[1]).cast::<[Word; COLUMNS]>().read() };
                for (sums, start) in sums.iter_mut().zip(lefts) {
                    let [low, high] = left(start + step[0]).map(i32::from);
                    for (sum, word) in sums.iter_mut().zip(line) {
                        let both =
                            (low * i32::from(word[0])).wrapping_add(high * i32::from(word[1]));
                        *sum = sum.wrapping_add(both);
                    }
                }
            }
            result = sums;
        },
    );
    result
}

impl Kernel for WordSums {
    unsafe fn run(&self, context: &mut Context) {
        let level = context.level;
        let Axes { outer, rows, .. } = &self.axes;
        let [positions, rows] = [outer, rows].map(|axes| self.count(axes));
        if self.units.is_some() {
            let result = context.pointers.at::<f32>(Address { slot: self.result.slot, offset: 0 });
            // SAFETY: the slot has this many elements.
            unsafe { result.write_bytes(0, self.result_len) };
        }
        let cut =
            if self.divides_outer { [positions, self.count(&outer[1..])] } else { [rows, ROWS] };
        let task = |pointers: Pointers, range: Range<usize>| {
            let part = if self.divides_outer { [range, 0..rows] } else { [0..positions, range] };
            // SAFETY: the views were recorded.
            unsafe { self.run_part(level, pointers, part) };
        };
        // SAFETY: a task writes only its own part of the result.
        unsafe { context.share(self.cycles(), cut, task) };
    }

    fn cycles(&self) -> usize {
        let Axes { lens, outer, rows, depth, columns } = &self.axes;
        let counts = [outer, rows, depth].map(|axes| self.count(axes));
        counts.into_iter().fold(lens[*columns], usize::saturating_mul) / PER_CYCLE
    }
}
