//! Products of every type except `f32`, in small tiles that the compiler vectorises.

use std::array;
use std::marker::PhantomData;

use super::tiles::Matrix;
use super::{Stack, sizes};
use crate::SimdLevel;
use crate::number::Number;
use crate::plan::{Context, Kernel};

const ROWS: usize = 4;
const COLUMNS: usize = 8;
const DEPTH: usize = 128;

pub(super) struct Plain<T> {
    pub stacks: [Stack; 3],
    pub element: PhantomData<T>,
}

impl<T: Number> Kernel for Plain<T> {
    unsafe fn run(&self, context: &mut Context) {
        let [batch, m, k, n] = sizes(&self.stacks);
        for index in 0..batch {
            let matrices = self.stacks.each_ref().map(|it| it.matrix::<T>(context.pointers, index));
            // SAFETY: the matrices are the recorded views.
            unsafe { multiply(context.level, matrices, [m, k, n]) };
        }
    }
}

/// # Safety
/// The matrices must be of `[m, k]`, `[k, n]` and `[m, n]`.
unsafe fn multiply<T: Number>(level: SimdLevel, [a, b, c]: [Matrix<T>; 3], [m, k, n]: [usize; 3]) {
    let mut panel = [[T::default(); COLUMNS]; DEPTH];
    // With nothing to sum, one pass still writes the zeros.
    for start in (0..k.max(1)).step_by(DEPTH) {
        let panel = &mut panel[..DEPTH.min(k - start)];
        for left in (0..n).step_by(COLUMNS) {
            // Past an edge the last row or column is repeated, and gets the same sums again.
            let columns: [usize; COLUMNS] = array::from_fn(|at| (left + at).min(n - 1));
            // SAFETY: all positions are within the matrices.
            unsafe {
                for (inner, line) in (start..).zip(&mut *panel) {
                    *line = array::from_fn(|at| *b.at(inner, columns[at]));
                }
                for top in (0..m).step_by(ROWS) {
                    let rows: [usize; ROWS] = array::from_fn(|at| (top + at).min(m - 1));
                    let mut sums = [[T::default(); COLUMNS]; ROWS];
                    if start > 0 {
                        sums = rows.map(|row| columns.map(|column| *c.at(row, column)));
                    }
                    let starts = rows.map(|row| a.at(row, start));
                    add_tile(level, starts, a.column, panel, &mut sums);
                    for (row, sums) in rows.into_iter().zip(sums) {
                        (0..COLUMNS).for_each(|at| *c.at(row, columns[at]) = sums[at]);
                    }
                }
            }
        }
    }
}

/// Adds a panel's products to a tile. This is a separate function because the compiler vectorises
/// only the values that it sees stored side by side.
///
/// # Safety
/// Each row must have as many elements, `stride` apart, as the panel has lines.
#[inline(never)]
unsafe fn add_tile<T: Number>(
    level: SimdLevel,
    rows: [*mut T; ROWS],
    stride: isize,
    panel: &[[T; COLUMNS]],
    totals: &mut [[T; COLUMNS]; ROWS],
) {
    level.vectorize(
        #[inline(always)]
        || {
            let mut sums = *totals;
            for (inner, line) in (0..).zip(panel) {
                for row in 0..ROWS {
                    // SAFETY: the caller vouches for the row's length.
                    let factor = unsafe { *rows[row].offset(inner * stride) };
                    for column in 0..COLUMNS {
                        sums[row][column] = T::fused(factor, line[column], sums[row][column]);
                    }
                }
            }
            *totals = sums;
        },
    );
}
