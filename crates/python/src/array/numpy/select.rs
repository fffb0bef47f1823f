//! Choosing elements by masks and by positions.

use std::convert::identity;

use keyfold::array::{Array, DType, Index, OutOfBounds, where_, with_default_device};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use super::binary::{maximum, minimum};
use crate::array::Value;
use crate::array::arguments::{Count, Shape, along};
use crate::array::convert::{ArrayLike, Arrays, Term, promoted};
use crate::array::errors::{made, made_all, require_values, type_error};
use crate::array::index::out_of_bounds;

/// `x` where `condition` is true and `y` elsewhere. With only a condition, it is `nonzero`.
#[pyfunction(name = "where")]
#[pyo3(signature = (condition, x = None, y = None, /))]
fn choose<'py>(
    py: Python<'py>,
    condition: Term,
    x: Option<Term>,
    y: Option<Term>,
) -> PyResult<Bound<'py, PyAny>> {
    match (x, y) {
        (Some(x), Some(y)) => made(|| where_(condition, x, y))?.into_bound_py_any(py),
        (None, None) => {
            let condition = made(|| condition.beside(&Term::number(false), identity))?;
            nonzero(py, ArrayLike(condition.0), None, 0).map(Bound::into_any)
        }
        _ => Err(type_error("where: give both `x` and `y`, or neither")),
    }
}

/// For each element, the choice of the first condition that is true, or else `default`.
#[pyfunction]
#[pyo3(
    signature = (condlist, choicelist, default = Term::number(0)),
    text_signature = "(condlist, choicelist, default=0)"
)]
fn select(condlist: Arrays, mut choicelist: Arrays, default: Term) -> PyResult<Value> {
    made(|| {
        let [conditions, choices] = [&condlist, &choicelist].map(|list| list.0.len());
        assert!(
            conditions == choices,
            "select: there are {conditions} conditions and {choices} choices"
        );
        choicelist.0.push(default);
        let mut choices = promoted(choicelist.0);
        let default = choices.pop().expect("the default has been added");
        let cases = condlist.0.into_iter().zip(choices).rev();
        cases.fold(default, |later, (condition, choice)| where_(condition, choice, later))
    })
}

/// `arr` limited to the range from `min` to `max`, either of which may be left out.
#[pyfunction]
#[pyo3(signature = (arr, /, min = None, max = None))]
fn clip(arr: Term, min: Option<Term>, max: Option<Term>) -> PyResult<Value> {
    made(|| match (min, max) {
        (Some(min), Some(max)) => arr.beside(&min, identity).clip(min, max),
        (Some(min), None) => maximum(arr, min),
        (None, Some(max)) => minimum(arr, max),
        (None, None) => arr.beside(&Term::number(false), identity),
    })
}

/// The entries at `indices` along `axis`, or of the flattened array. By default a position out of
/// range gives a filler, such as NaN. `mode` may also be "clip" or "wrap".
#[pyfunction]
#[pyo3(signature = (a, indices, axis = None, *, mode = None, fill_value = None))]
fn take(
    a: ArrayLike,
    indices: ArrayLike,
    axis: Option<i64>,
    mode: Option<&str>,
    fill_value: Option<Term>,
) -> PyResult<Value> {
    let mode = filling(mode, fill_value)?;
    made(|| match (along(a.0, axis), mode) {
        ((array, axis), Some(mode)) => array.take_with(&indices.0, axis, mode),
        ((array, axis), None) => array.take(&indices.0, axis),
    })
}

/// For each line along `axis`, its entries at that line of `indices`. `mode` is as for `take`.
#[pyfunction]
#[pyo3(
    signature = (arr, indices, axis = Some(-1), mode = None, fill_value = None),
    text_signature = "(arr, indices, axis=-1, mode=None, fill_value=None)"
)]
fn take_along_axis(
    arr: ArrayLike,
    indices: ArrayLike,
    axis: Option<i64>,
    mode: Option<&str>,
    fill_value: Option<Term>,
) -> PyResult<Value> {
    let mode = filling(mode, fill_value)?;
    made(|| match (along(arr.0, axis), mode) {
        ((array, axis), Some(mode)) => array.take_along_axis_with(&indices.0, axis, mode),
        ((array, axis), None) => array.take_along_axis(&indices.0, axis),
    })
}

/// The mode of a function that fills by default.
fn filling(mode: Option<&str>, fill_value: Option<Term>) -> PyResult<Option<OutOfBounds>> {
    out_of_bounds(mode.or(fill_value.as_ref().map(|_| "fill")), fill_value)
}

/// For each axis of `shape`, the coordinates of these row-major `positions`.
fn coordinates(positions: &Array, shape: &[usize]) -> Vec<Array> {
    let of_axis = |axis: usize| {
        positions.floor_divide(shape[axis + 1..].iter().product::<usize>()) % shape[axis]
    };
    (0..shape.len()).map(of_axis).collect()
}

/// For each axis, the positions of the elements that are not zero. Under a transformation, `size`
/// must fix their number, and `fill_value` stands for the missing ones.
#[pyfunction]
#[pyo3(signature = (a, *, size = None, fill_value = 0))]
fn nonzero(
    py: Python<'_>,
    a: ArrayLike,
    size: Option<Count>,
    fill_value: i32,
) -> PyResult<Bound<'_, PyTuple>> {
    let a = a.0;
    if size.is_none() {
        require_values(&a, "pass `size` to `nonzero`")?;
    }
    let find = || {
        assert!(a.ndim() > 0, "nonzero: shape [] has no axis to give positions along");
        let mask = a.astype(DType::Bool).ravel();
        let Some(Count(size)) = size else {
            return coordinates(&Array::arange(a.size()).get(mask), a.shape());
        };
        // The running count first exceeds n at the position of the true element number n.
        let found = mask.cumsum(0).searchsorted(Array::arange(size), keyfold::array::Side::Right);
        let fill = |along| where_(found.less(a.size()), along, fill_value);
        coordinates(&found, a.shape()).into_iter().map(fill).collect()
    };
    PyTuple::new(py, made_all(|| with_default_device(a.device(), find))?)
}

/// For each axis of `shape`, the coordinates of the row-major `indices`, which are clamped.
#[pyfunction]
fn unravel_index(py: Python<'_>, indices: ArrayLike, shape: Shape) -> PyResult<Bound<'_, PyTuple>> {
    let size = shape.0.iter().fold(1usize, |size, &length| size.saturating_mul(length));
    let each = made_all(|| {
        let positions = where_(indices.0.less(0), &indices.0 + size, &indices.0);
        coordinates(&positions.clip(0, size.saturating_sub(1)), &shape.0)
    });
    PyTuple::new(py, each?)
}

fn diagonal_of(a: &Array, offset: i64, first: i64, second: i64) -> Array {
    let [first, second] =
        [first, second].map(|axis| keyfold::array::resolve_axis("diagonal", axis, a.shape()));
    let others = (0..a.ndim()).filter(|axis| ![first, second].contains(axis));
    let matrices = a.permute_dims(Vec::from_iter(others.chain([first, second])));
    let [row, column] = [offset.saturating_neg().max(0), offset.max(0)];
    let length = (a.shape()[first] as i64 - row).min(a.shape()[second] as i64 - column).max(0);
    let steps = with_default_device(a.device(), || Array::arange(length));
    matrices.get([Index::ELLIPSIS, (&steps + row).into(), (&steps + column).into()])
}

/// The diagonal that is `offset` above the main diagonal of two axes, as the last axis.
#[pyfunction]
#[pyo3(signature = (a, offset = 0, axis1 = 0, axis2 = 1))]
fn diagonal(a: ArrayLike, offset: i64, axis1: i64, axis2: i64) -> PyResult<Value> {
    made(|| diagonal_of(&a.0, offset, axis1, axis2))
}

/// The sum of `diagonal`.
#[pyfunction]
#[pyo3(signature = (a, offset = 0, axis1 = 0, axis2 = 1))]
fn trace(a: ArrayLike, offset: i64, axis1: i64, axis2: i64) -> PyResult<Value> {
    made(|| diagonal_of(&a.0, offset, axis1, axis2).sum_axis(-1))
}

/// The diagonal `k` of a matrix, or the matrix that has a vector on that diagonal.
#[pyfunction]
#[pyo3(signature = (v, k = 0))]
fn diag(v: ArrayLike, k: i32) -> PyResult<Value> {
    let v = v.0;
    made(|| match v.ndim() {
        1 => {
            let [before, after] = [k.max(0), k.min(0)].map(|margin| margin.unsigned_abs() as usize);
            let columns = v.pad([(before, after)], 0);
            let length = columns.size();
            let ones =
                with_default_device(v.device(), || Array::eye_as(length, length, k, DType::Bool));
            where_(ones, &columns, columns.zeros_like())
        }
        2 => diagonal_of(&v, k.into(), 0, 1),
        _ => panic!("diag: it takes a vector or a matrix, not shape {:?}", v.shape()),
    })
}

/// The matrices with zeros above the diagonal that is `k` above the main diagonal.
#[pyfunction]
#[pyo3(signature = (m, k = 0))]
fn tril(m: ArrayLike, k: i32) -> PyResult<Value> {
    made(|| m.0.tril(k))
}

/// The matrices with zeros below the diagonal that is `k` above the main diagonal.
#[pyfunction]
#[pyo3(signature = (m, k = 0))]
fn triu(m: ArrayLike, k: i32) -> PyResult<Value> {
    made(|| m.0.triu(k))
}

export!(
    choose,
    select,
    clip,
    take,
    take_along_axis,
    nonzero,
    unravel_index,
    diagonal,
    trace,
    diag,
    tril,
    triu
);
