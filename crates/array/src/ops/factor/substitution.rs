//! Forward and back substitution.

use super::{BLOCK, cut, from_scanned_rows, middle, quarters, row_at};
use crate::ops::Triangle;
use crate::{Array, scan, scan_reverse};

/// What a triangular matrix has on its diagonal.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Diagonal {
    Stored,
    /// The diagonal is not read, and counts as ones.
    Ones,
}

/// The `x` for which `triangle` of `a`, `[count, n, n]`, times `x` is `b`, `[count, n, k]`.
pub(super) fn substitute(a: &Array, b: &Array, triangle: Triangle, diagonal: Diagonal) -> Array {
    let n = a.shape()[1];
    if n <= BLOCK {
        return substitute_block(a, b, triangle, diagonal);
    }
    let [[a11, a12], [a21, a22]] = quarters(a, middle(n));
    let [b1, b2] = cut(b, middle(n), 1);
    let halves = match triangle {
        Triangle::Lower => {
            let x1 = substitute(&a11, &b1, triangle, diagonal);
            let x2 = substitute(&a22, &(b2 - a21.matmul(&x1)), triangle, diagonal);
            [x1, x2]
        }
        Triangle::Upper => {
            let x2 = substitute(&a22, &b2, triangle, diagonal);
            let x1 = substitute(&a11, &(b1 - a12.matmul(&x2)), triangle, diagonal);
            [x1, x2]
        }
    };
    Array::concatenate(&halves, 1)
}

/// Finds one row of `x` in each step, and takes its share out of the other rows of `b`.
fn substitute_block(a: &Array, b: &Array, triangle: Triangle, diagonal: Diagonal) -> Array {
    // The other triangle would only change rows that are finished, but a NaN in it would reach a
    // second derivative.
    let columns = a.triangle(triangle, 0).moveaxis(2, 0).expand_dims(3);
    let step = |left: Array, (position, column): (Array, Array)| {
        let row = match diagonal {
            Diagonal::Stored => row_at(&left, &position) / row_at(&column, &position),
            Diagonal::Ones => row_at(&left, &position),
        };
        (left - column * &row, row)
    };
    let steps = (a.iota(a.shape()[1]), columns);
    let (_, rows) = match triangle {
        Triangle::Lower => scan(b.clone(), steps, step),
        Triangle::Upper => scan_reverse(b.clone(), steps, step),
    };
    from_scanned_rows(&rows)
}
