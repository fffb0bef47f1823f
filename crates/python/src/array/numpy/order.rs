//! Sorting, searching and order statistics.

use keyfold::array::{Array, DType, Side, where_};
use pyo3::prelude::*;

use crate::array::Value;
use crate::array::arguments::{Count, Integers, along, reduced_axes};
use crate::array::convert::{ArrayLike, Term};
use crate::array::errors::{made, require_values};
use crate::errors::value_error;

macro_rules! sorts {
    ($($(#[$doc:meta])* $name:ident $descending:ident;)*) => {$(
        $(#[$doc])*
        #[pyfunction]
        #[pyo3(
            signature = (a, axis = Some(-1), *, descending = false),
            text_signature = "(a, axis=-1, *, descending=False)"
        )]
        fn $name(a: ArrayLike, axis: Option<i64>, descending: bool) -> PyResult<Value> {
            made(|| {
                let (array, axis) = along(a.0, axis);
                if descending { array.$descending(axis) } else { array.$name(axis) }
            })
        }
    )*};
}

sorts! {
    /// The elements in order along `axis`. NaN counts as greatest.
    sort sort_descending;
    /// The positions that sort `axis`. Equal elements keep their order.
    argsort argsort_descending;
}

/// The position at which each of `v` would be inserted to keep the vector `a` sorted.
#[pyfunction]
#[pyo3(signature = (a, v, side = "left"))]
fn searchsorted(a: ArrayLike, v: Term, side: &str) -> PyResult<Value> {
    let side = match side {
        "left" => Side::Left,
        "right" => Side::Right,
        _ => return Err(value_error(format!("`side` is {side:?}, but must be left or right"))),
    };
    made(|| a.0.searchsorted(v, side))
}

/// The quantiles `q`, from 0 to 1, along `axis`. They are interpolated linearly.
#[pyfunction]
#[pyo3(signature = (a, q, axis = None, *, keepdims = false))]
fn quantile(a: ArrayLike, q: Term, axis: Option<Integers>, keepdims: bool) -> PyResult<Value> {
    made(|| a.0.quantile_axis(q, reduced_axes(&a.0, axis, keepdims)))
}

/// Like `quantile`, with `q` from 0 to 100.
#[pyfunction]
#[pyo3(signature = (a, q, axis = None, *, keepdims = false))]
fn percentile(
    a: ArrayLike,
    q: ArrayLike,
    axis: Option<Integers>,
    keepdims: bool,
) -> PyResult<Value> {
    made(|| a.0.quantile_axis(q.0 / 100, reduced_axes(&a.0, axis, keepdims)))
}

/// The middle element along `axis`, or the mean of the two middle elements.
#[pyfunction]
#[pyo3(signature = (a, axis = None, *, keepdims = false))]
fn median(a: ArrayLike, axis: Option<Integers>, keepdims: bool) -> PyResult<Value> {
    made(|| a.0.median_axis(reduced_axes(&a.0, axis, keepdims)))
}

/// How often each integer occurs in the vector `x`, or the sum of its `weights`. A negative integer
/// counts as 0. Under a transformation, `length` must fix the result's length.
#[pyfunction]
#[pyo3(
    signature = (x, weights = None, minlength = Count(0), *, length = None),
    text_signature = "(x, weights=None, minlength=0, *, length=None)"
)]
fn bincount(
    x: ArrayLike,
    weights: Option<ArrayLike>,
    minlength: Count,
    length: Option<Count>,
) -> PyResult<Value> {
    let x = x.0;
    if length.is_none() {
        require_values(&x, "pass `length` to `bincount`")?;
    }
    made(|| {
        assert!(x.ndim() == 1, "bincount: it takes a vector, not shape {:?}", x.shape());
        assert!(x.dtype().is_integer(), "bincount: the elements must be integers");
        let needed = || x.to_vec::<i64>().into_iter().max().map_or(0, |most| most.max(0) + 1);
        let length = length.map_or_else(|| minlength.0.max(needed() as usize), |length| length.0);
        let weights = weights.map_or_else(|| Array::ones_as([], DType::I32), |weights| weights.0);
        Array::zeros_as([length], weights.dtype()).into_at(x.maximum(0)).add(weights)
    })
}

/// The piecewise linear function through the points `(xp, fp)`, at `x`. `xp` must rise. Outside its
/// range, the result is the nearer end of `fp`.
#[pyfunction]
fn interp(x: ArrayLike, xp: ArrayLike, fp: ArrayLike) -> PyResult<Value> {
    made(|| {
        let [x, xp, fp] = [x, xp, fp].map(|array| array.0.to_float());
        assert!(
            xp.ndim() == 1 && xp.size() > 0 && xp.shape() == fp.shape(),
            "interp: `xp` and `fp` must be vectors of one length, not of shapes {:?} and {:?}",
            xp.shape(),
            fp.shape()
        );
        let right = xp.searchsorted(&x, Side::Right).clip(1, xp.size() - 1);
        let left = (&right - 1).maximum(0);
        let width = xp.get(&right) - xp.get(&left);
        let share = (&x - xp.get(&left)) / where_(width.equal(0), 1, &width);
        let between = fp.get(&left) + share * (fp.get(&right) - fp.get(&left));
        where_(
            x.less(xp.get(0)),
            fp.get(0),
            where_(x.greater_equal(xp.get(-1)), fp.get(-1), between),
        )
    })
}

export!(sort, argsort, searchsorted, quantile, percentile, median, bincount, interp);
