//! Linear systems and Cholesky factors.
//!
//! Each algorithm halves its matrices while it is traced, so that most of the arithmetic is in
//! `matmul`. Only blocks of at most [`BLOCK`] columns are worked through by a `scan`. Below the
//! public functions, every array is a stack of matrices, `[count, rows, columns]`.
//!
//! The gradients are custom rules that reuse the factors, which costs much less than
//! differentiating the elimination.

mod cholesky;
mod lu;
mod substitution;

use self::lu::Lu;
use self::substitution::{Diagonal, substitute};
use super::Triangle;
use crate::axes::{broadcast_shapes, inverse, listed};
use crate::dispatch::return_from_one_plan;
use crate::operand::inexact;
use crate::primitives::{Gather, bind};
use crate::types::{Type, check_size};
use crate::{Array, custom_vjp};

/// The most columns that are eliminated one at a time.
const BLOCK: usize = 16;

impl Array {
    /// The lower triangular `l` for which `l` times its conjugate transpose is this matrix. Both
    /// are `[..., n, n]`, and the result is a float or complex.
    ///
    /// The matrix is first averaged with its conjugate transpose. If it is then not positive
    /// definite, its factor's lower triangle is NaN.
    ///
    /// ```
    /// # use keyfold_array::prelude::*;
    /// let covariance = Array::from([[4.0, 2.0], [2.0, 10.0]]);
    /// assert_eq!(covariance.cholesky(), Array::from([[2.0, 0.0], [1.0, 3.0]]));
    /// ```
    #[track_caller]
    pub fn cholesky(&self) -> Self {
        return_from_one_plan!(Self::cholesky, [self]);
        let n = check_square("cholesky", self);
        if self.size() == 0 {
            return self.to_float();
        }
        let stack = self.widened().reshape([self.size() / (n * n), n, n]);
        let symmetric = (&stack + adjoint(&stack)) * 0.5;
        let forward = |matrices: Self| {
            let lower = cholesky::factor_or_nan(&matrices);
            (lower.clone(), lower)
        };
        let lower = custom_vjp(forward, cholesky::gradient)(symmetric);
        lower.reshape(self.shape()).astype(inexact(self.dtype()))
    }

    /// The `x` for which `self.matmul(&x)` is `b`, by LU decomposition with partial pivoting.
    ///
    /// The matrices are `[..., n, n]`. A vector `b`, `[n]`, gives `[..., n]`. Any other `b` is
    /// `[..., n, k]` and gives `[..., n, k]`, where the leading axes broadcast. The result is a
    /// float or complex. A singular matrix gives infinities or NaN.
    ///
    /// ```
    /// # use keyfold_array::prelude::*;
    /// let a = Array::from([[0.0, 2.0], [4.0, 1.0]]);
    /// assert_eq!(a.solve(&Array::from([6.0, 7.0])), Array::from([1.0, 3.0]));
    /// assert_eq!(a.solve(&Array::eye(2)).matmul(&a), Array::eye(2));
    /// ```
    #[track_caller]
    pub fn solve(&self, b: &Self) -> Self {
        return_from_one_plan!(Self::solve, [self, b]);
        let forward = |(a, b): (Self, Self)| {
            let lu = Lu::new(&a);
            let x = lu.solve(&b);
            (x.clone(), (lu, x))
        };
        let backward = |(lu, x): (Lu, Self), cotangent: Self| {
            let of_b = lu.solve_transposed(&cotangent);
            ((-&of_b).matmul(&transposed(&x)), of_b)
        };
        solve_stacked("solve", self, b, custom_vjp(forward, backward))
    }

    /// Like [`Self::solve`] and with the same shapes, for triangular matrices. The elements outside
    /// `triangle` are not read.
    ///
    /// ```
    /// # use keyfold_array::{Triangle, prelude::*};
    /// let lower = Array::from([[4.0, 2.0], [2.0, 10.0]]).cholesky();
    /// let whitened = lower.solve_triangular(&Array::from([2.0, 7.0]), Triangle::Lower);
    /// assert_eq!(whitened, Array::from([1.0, 2.0]));
    /// ```
    #[track_caller]
    pub fn solve_triangular(&self, b: &Self, triangle: Triangle) -> Self {
        return_from_one_plan!(Self::solve_triangular, [self, b], triangle);
        let forward = |(a, b): (Self, Self)| {
            let x = substitute(&a, &b, triangle, Diagonal::Stored);
            (x.clone(), (a, x))
        };
        let backward = |(a, x): (Self, Self), cotangent: Self| {
            let of_b =
                substitute(&transposed(&a), &cotangent, triangle.transposed(), Diagonal::Stored);
            ((-&of_b).matmul(&transposed(&x)).triangle(triangle, 0), of_b)
        };
        solve_stacked("solve_triangular", self, b, custom_vjp(forward, backward))
    }
}

/// The size of the matrices. Panics unless they are square.
#[track_caller]
fn check_square(operation: &str, matrices: &Array) -> usize {
    match *matrices.shape() {
        [.., rows, columns] if rows == columns => rows,
        _ => panic!(
            "{operation}: shape {:?} is not square; it takes matrices of [..., n, n]",
            matrices.shape()
        ),
    }
}

/// Checks and broadcasts a system, and gives it to `solver` as `[count, n, n]` and `[count, n, k]`.
#[track_caller]
fn solve_stacked(
    operation: &str,
    a: &Array,
    b: &Array,
    solver: impl Fn((Array, Array)) -> Array,
) -> Array {
    let n = check_square(operation, a);
    let shapes = || listed(&[a.shape(), b.shape()]);
    let (b_batch, k) = match *b.shape() {
        [rows] if rows == n => (&[][..], 1),
        [ref batch @ .., rows, columns] if rows == n => (batch, columns),
        _ => panic!(
            "{operation}: shapes {} do not fit; the right side must be [{n}] or [..., {n}, k]",
            shapes()
        ),
    };
    let a_batch = &a.shape()[..a.ndim() - 2];
    let Ok(batch) = broadcast_shapes(&[a_batch, b_batch]) else {
        panic!("{operation}: the leading axes do not broadcast: {}", shapes())
    };
    let dtype = inexact(a.dtype().promote(b.dtype()));
    let full = [&batch[..], &[n, k]].concat();
    check_size(&operation, &Type::new(dtype, &full));
    let result_shape = &full[..full.len() - usize::from(b.ndim() == 1)];
    if full.contains(&0) {
        return b.scalar_as(0, dtype).broadcast_to(result_shape);
    }

    // The right sides that share a matrix become its columns, so each matrix is factored once.
    let rank = batch.len();
    let is_own =
        |axis: &usize| (axis + a_batch.len()).checked_sub(rank).is_some_and(|at| a_batch[at] > 1);
    let (own, shared): (Vec<usize>, Vec<usize>) = (0..rank).partition(is_own);
    let order = [own, vec![rank], shared, vec![rank + 1]].concat();
    let [a, b] = [a, b].map(|operand| operand.astype(dtype).widened());
    let count = a.size() / (n * n);
    let sides = b.reshape([b_batch, &[n, k]].concat()).broadcast_to(&full).permute_dims(&order[..]);
    let columns = sides.size() / (count * n);
    let x = solver((a.reshape([count, n, n]), sides.reshape([count, n, columns])));
    x.reshape(sides.shape()).permute_dims(&inverse(&order)[..]).reshape(result_shape).astype(dtype)
}

/// Where to cut `len` columns, which are more than a block, so that all blocks except the last are
/// full.
fn middle(len: usize) -> usize {
    len.div_ceil(BLOCK) / 2 * BLOCK
}

/// The parts of `stack` before and after `position` along `axis`.
fn cut(stack: &Array, position: usize, axis: usize) -> [Array; 2] {
    stack.split_at([position], axis).try_into().expect("one cut gives two parts")
}

/// The four blocks of each matrix around the diagonal element at `position`, row by row.
fn quarters(stack: &Array, position: usize) -> [[Array; 2]; 2] {
    cut(stack, position, 1).map(|rows| cut(&rows, position, 2))
}

/// The matrices that have these four blocks.
fn from_quarters(blocks: [[Array; 2]; 2]) -> Array {
    Array::concatenate(&blocks.map(|row| Array::concatenate(&row, 2)), 1)
}

/// The rows at `positions`, `[count, len]`, of each matrix.
fn rows_at(stack: &Array, positions: &Array) -> Array {
    bind(Gather, [stack.clone(), positions.clone()])
}

/// The row, `[count, 1, columns]`, at the scalar `position` of every matrix.
fn row_at(stack: &Array, position: &Array) -> Array {
    rows_at(stack, &position.broadcast_to([stack.shape()[0], 1]))
}

/// The matrices whose rows a `scan` has stacked as `[rows, count, 1, columns]`.
fn from_scanned_rows(rows: &Array) -> Array {
    rows.squeeze_axis(2).swapaxes(0, 1)
}

fn transposed(stack: &Array) -> Array {
    stack.swapaxes(1, 2)
}

fn adjoint(stack: &Array) -> Array {
    transposed(stack).conj()
}
