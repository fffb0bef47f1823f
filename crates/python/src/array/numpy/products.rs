//! Products of vectors, matrices and tensors. `matmul` is among the operators.

use keyfold::array::{Array, resolve_axis};
use pyo3::prelude::*;

use crate::array::Value;
use crate::array::arguments::{Count, Integers};
use crate::array::convert::{ArrayLike, Term, promoted};
use crate::array::errors::made;

/// The sum of products over the last axis of `a` and the second to last axis of `b`.
#[pyfunction]
fn dot(a: Term, b: Term) -> PyResult<Value> {
    made(|| match (a, b) {
        (Term::Array(a), Term::Array(b)) => a.dot(&b),
        (a, b) => promoted(vec![a, b]).into_iter().reduce(|a, b| a * b).expect("there are two"),
    })
}

/// The sum of the products of all elements, with those of `a` conjugated.
#[pyfunction]
fn vdot(a: ArrayLike, b: ArrayLike) -> PyResult<Value> {
    made(|| a.0.conj().ravel().dot(&b.0.ravel()))
}

/// The product of every pair of elements, as a matrix.
#[pyfunction]
fn outer(a: ArrayLike, b: ArrayLike) -> PyResult<Value> {
    made(|| a.0.outer(&b.0))
}

/// The sum of products over the last axis of both arrays.
#[pyfunction]
fn inner(a: ArrayLike, b: ArrayLike) -> PyResult<Value> {
    made(|| {
        if b.0.ndim() < 2 || a.0.ndim() == 0 {
            a.0.dot(&b.0)
        } else {
            a.0.dot(&b.0.swapaxes(-1, -2))
        }
    })
}

/// The sum of products over the last `axes` axes of `a` and the first of `b`, or over a pair of
/// lists of axes.
#[pyfunction]
#[pyo3(signature = (a, b, axes = None), text_signature = "(a, b, axes=2)")]
fn tensordot(a: ArrayLike, b: ArrayLike, axes: Option<Bound<'_, PyAny>>) -> PyResult<Value> {
    let by_count = |count: i64| [Integers((-count..0).collect()), Integers((0..count).collect())];
    let [left, right] = match axes {
        None => by_count(2),
        Some(pair) if pair.len().is_ok() => pair.extract()?,
        Some(count) => by_count(count.extract::<Count>()?.0.min(a.0.ndim() + 1) as i64),
    };
    // Each array becomes a matrix whose rows run over the summed axes.
    let as_matrix = |array: &Array, summed: Integers| {
        let summed = summed.0.iter().map(|&axis| resolve_axis("tensordot", axis, array.shape()));
        let summed = Vec::from_iter(summed);
        let kept = (0..array.ndim()).filter(|axis| !summed.contains(axis));
        let moved = array.permute_dims(Vec::from_iter(summed.iter().copied().chain(kept)));
        let (inner, outer) = moved.shape().split_at(summed.len());
        let matrix = moved.reshape([inner.iter().product::<usize>(), outer.iter().product()]);
        (matrix, inner.to_vec(), outer.to_vec())
    };
    made(|| {
        let (left, left_inner, rows) = as_matrix(&a.0, left);
        let (right, right_inner, columns) = as_matrix(&b.0, right);
        assert!(
            left_inner == right_inner,
            "tensordot: the summed axes have lengths {left_inner:?} and {right_inner:?}"
        );
        left.transpose().matmul(&right).reshape([rows, columns].concat())
    })
}

/// Sums of products that `subscripts` describes, as in `einsum("bij,bjk->bik", x, y)`.
#[pyfunction]
#[pyo3(signature = (subscripts, /, *operands))]
fn einsum(subscripts: &str, operands: Vec<ArrayLike>) -> PyResult<Value> {
    made(|| Array::einsum(subscripts, &Vec::from_iter(operands.into_iter().map(|it| it.0))))
}

export!(dot, vdot, outer, inner, tensordot, einsum);
