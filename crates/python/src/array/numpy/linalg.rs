//! `keyfold.array.numpy.linalg`.

use keyfold::array::{Array, DType, Triangle, with_default_device};
use pyo3::prelude::*;

use crate::array::Value;
use crate::array::arguments::{Integers, reduced_axes};
use crate::array::convert::ArrayLike;
use crate::array::errors::made;

/// The length of vectors along `axis`, by the norm of order `ord`, which is 2 by default.
///
/// Over two axes, or over all axes, it is the root of the sum of all squares, and takes no `ord`
/// except "fro".
#[pyfunction]
#[pyo3(signature = (x, ord = None, axis = None, keepdims = false))]
fn norm(
    x: ArrayLike,
    ord: Option<Bound<'_, PyAny>>,
    axis: Option<Integers>,
    keepdims: bool,
) -> PyResult<Value> {
    let rank = axis.as_ref().map_or(x.0.ndim(), |axes| axes.0.len());
    let order: Option<f64> = match ord {
        Some(name) if rank == 2 && name.eq("fro")? => None,
        order => order.map(|order| order.extract()).transpose()?,
    };
    let axes = reduced_axes(&x.0, axis, keepdims);
    made(|| {
        assert!(
            rank == 1 || order.is_none(),
            "norm: an order is for vectors; name one `axis`, or leave `ord` out"
        );
        let x = x.0.to_float();
        match order.unwrap_or(2.0) {
            2.0 => (&x * x.conj()).real().sum_axis(axes).sqrt(),
            0.0 => x.astype(DType::Bool).sum_axis(axes).astype(x.dtype().real()),
            f64::INFINITY => x.abs().max_axis(axes),
            f64::NEG_INFINITY => x.abs().min_axis(axes),
            order => x.abs().power(order).sum_axis(axes).power(1.0 / order),
        }
    })
}

/// The lower triangular `L` with `L @ L.T == a`, for positive definite matrices.
#[pyfunction]
fn cholesky(a: ArrayLike) -> PyResult<Value> {
    made(|| a.0.cholesky())
}

/// The `x` with `a @ x == b`, for square matrices.
#[pyfunction]
fn solve(a: ArrayLike, b: ArrayLike) -> PyResult<Value> {
    made(|| a.0.solve(&b.0))
}

/// Like `solve`, for triangular matrices. It reads only the upper triangle, or only the `lower`
/// one.
#[pyfunction]
#[pyo3(signature = (a, b, *, lower = false))]
fn solve_triangular(a: ArrayLike, b: ArrayLike, lower: bool) -> PyResult<Value> {
    made(|| a.0.solve_triangular(&b.0, if lower { Triangle::Lower } else { Triangle::Upper }))
}

/// The inverses of square matrices.
#[pyfunction]
fn inv(a: ArrayLike) -> PyResult<Value> {
    made(|| {
        let a = a.0.to_float();
        let rows = a.shape().last().copied().unwrap_or(0);
        a.solve(&with_default_device(a.device(), || Array::eye_as(rows, rows, 0, a.dtype())))
    })
}

export!(norm, cholesky, solve, solve_triangular, inv);
