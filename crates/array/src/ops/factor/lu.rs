//! LU decomposition with partial pivoting.

use keyfold_backend::DType;

use super::substitution::{Diagonal, substitute};
use super::{BLOCK, cut, from_quarters, from_scanned_rows, middle, row_at, rows_at, transposed};
use crate::ops::Triangle;
use crate::{Array, Tree, keepdims, scan, where_};

/// The factors of matrices, `[count, m, n]` with `m >= n`, whose rows at `order` are `L` times `U`.
#[derive(Tree)]
pub(super) struct Lu {
    /// `U` on and above the diagonal, and `L` below it. The diagonal of `L` is ones.
    factors: Array,
    /// The positions of the rows, `[count, m]`.
    order: Array,
}

impl Lu {
    /// Factors the left half of the columns, and then what is left of the right half.
    pub fn new(a: &Array) -> Self {
        let n = a.shape()[2];
        if n <= BLOCK {
            return Self::of_block(a);
        }
        let half = middle(n);
        let [left, right] = cut(a, half, 2);
        let first = Self::new(&left);
        let [lu11, l21] = cut(&first.factors, half, 1);
        let [pivots, others] = cut(&first.order, half, 1);
        let u12 = substitute(&lu11, &rows_at(&right, &pivots), Triangle::Lower, Diagonal::Ones);
        let second = Self::new(&(rows_at(&right, &others) - l21.matmul(&u12)));
        Self {
            factors: from_quarters([[lu11, u12], [rows_at(&l21, &second.order), second.factors]]),
            order: Array::concatenate(&[pivots, others.pick_along(&second.order, 1)], 1),
        }
    }

    /// Eliminates one column in each step. The rows stay in place until the end, and the loop works
    /// on the transposes, in which each long column is contiguous.
    fn of_block(a: &Array) -> Self {
        let &[count, m, n] = a.shape() else { unreachable!() };
        // `pivot_steps` has the step in which each row became the pivot, or `n` if it has not.
        let step = |(columns, pivot_steps): (Array, Array), position: Array| {
            let column = row_at(&columns, &position);
            let sizes = where_(pivot_steps.equal(n), column.abs(), -1);
            let pivot_row = sizes.argmax_axis(keepdims(2));
            let pivot_steps = where_(column.positions(2).equal(&pivot_row), position, pivot_steps);
            let is_below = pivot_steps.equal(n);
            // A pivot of zero has only zeros below it, and those stay zeros.
            let pivot = column.pick_along(&pivot_row, 2);
            let multipliers = where_(&is_below, &column / where_(pivot.equal(0), 1, &pivot), 0);
            let finished = where_(is_below, &multipliers, column);
            let columns = &columns - columns.pick_along(&pivot_row, 2) * multipliers;
            ((columns, pivot_steps), finished)
        };
        let no_pivots = a.scalar_as(n, DType::I32).broadcast_to([count, 1, m]);
        let ((_, pivot_steps), columns) = scan((transposed(a), no_pivots), a.iota(n), step);
        let order = pivot_steps.squeeze_axis(1).argsort(1);
        Self { factors: rows_at(&transposed(&from_scanned_rows(&columns)), &order), order }
    }

    /// The `x` for which the square matrices times `x` are `b`.
    pub fn solve(&self, b: &Array) -> Array {
        let b = rows_at(b, &self.order);
        let y = substitute(&self.factors, &b, Triangle::Lower, Diagonal::Ones);
        substitute(&self.factors, &y, Triangle::Upper, Diagonal::Stored)
    }

    /// The `x` for which the transposes of the square matrices times `x` are `b`.
    pub fn solve_transposed(&self, b: &Array) -> Array {
        let factors = transposed(&self.factors);
        let y = substitute(&factors, b, Triangle::Lower, Diagonal::Stored);
        let permuted = substitute(&factors, &y, Triangle::Upper, Diagonal::Ones);
        rows_at(&permuted, &self.order.argsort(1))
    }
}
