//! The Cholesky factor and its gradient.

use super::substitution::{Diagonal, substitute};
use super::{
    BLOCK, adjoint, from_quarters, from_scanned_rows, middle, quarters, row_at, transposed,
};
use crate::ops::Triangle;
use crate::{Array, scan, where_};

/// The lower factors of Hermitian matrices. A matrix that is not positive definite gets a triangle
/// of NaN.
pub(super) fn factor_or_nan(a: &Array) -> Array {
    let lower = factor(a);
    let is_definite = lower.diagonals().real().greater(0).all_axis(1).expand_dims([1, 2]);
    where_(is_definite, lower, f64::NAN).tril(0)
}

/// The lower factors, with arbitrary values above their diagonals.
fn factor(a: &Array) -> Array {
    let n = a.shape()[1];
    if n <= BLOCK {
        return factor_block(a);
    }
    let [[a11, a12], [_, a22]] = quarters(a, middle(n));
    let l11 = factor(&a11);
    let u12 = substitute(&l11, &a12, Triangle::Lower, Diagonal::Stored);
    let l21 = adjoint(&u12);
    let l22 = factor(&(a22 - l21.matmul(&u12)));
    from_quarters([[l11, u12], [l21, l22]])
}

/// Finds one row of the upper factor in each step, and subtracts its outer product.
fn factor_block(a: &Array) -> Array {
    let step = |left: Array, position: Array| {
        let row = row_at(&left, &position);
        let root = row_at(&transposed(&row), &position).real().sqrt();
        let row = where_(row.positions(2).equal(position), &root, &row / &root);
        (left - adjoint(&row) * &row, row)
    };
    adjoint(&from_scanned_rows(&scan(a.clone(), a.iota(a.shape()[1]), step).1))
}

/// The cotangent of the matrices, given their `lower` factors and the factors' `cotangent`.
///
/// This is the transpose of `dL = L Φ(L⁻¹ dA L⁻ᴴ)`, where `Φ` takes the lower triangle and halves
/// the diagonal.
pub(super) fn gradient(lower: Array, cotangent: Array) -> Array {
    let upper = transposed(&lower);
    let product = upper.matmul(&cotangent.tril(0)).tril(0);
    let halved = where_(product.diagonal_offsets().equal(0), &product * 0.5, &product);
    let left = substitute(&upper, &halved, Triangle::Upper, Diagonal::Stored);
    transposed(&substitute(&upper.conj(), &transposed(&left), Triangle::Upper, Diagonal::Stored))
}
