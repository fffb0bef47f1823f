//! Joining arrays, and cutting an array into pieces.

use keyfold::array::{Array, resolve_axis};
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use super::shape::with_rank;
use crate::array::Value;
use crate::array::arguments::{Count, Shape};
use crate::array::convert::{ArrayLike, Arrays, Term, promoted};
use crate::array::errors::{made, made_all};

/// Joins the arrays along `axis` after `prepare` has changed each of them.
fn joined(arrays: Arrays, axis: i64, prepare: impl Fn(&Array) -> Array) -> PyResult<Value> {
    made(|| Array::concatenate(&Vec::from_iter(promoted(arrays.0).iter().map(prepare)), axis))
}

/// Joins arrays along an existing `axis`. With `None`, they are flattened first.
#[pyfunction]
#[pyo3(signature = (arrays, axis = Some(0)), text_signature = "(arrays, axis=0)")]
fn concatenate(arrays: Arrays, axis: Option<i64>) -> PyResult<Value> {
    joined(arrays, axis.unwrap_or(0), if axis.is_some() { Array::clone } else { Array::ravel })
}

/// Joins arrays of one shape along a new `axis`.
#[pyfunction]
#[pyo3(signature = (arrays, axis = 0))]
fn stack(arrays: Arrays, axis: i64) -> PyResult<Value> {
    made(|| Array::stack(&promoted(arrays.0), axis))
}

/// Joins vectors end to end, and other arrays along their second axis.
#[pyfunction]
fn hstack(tup: Arrays) -> PyResult<Value> {
    let has_rows = tup.0.first().is_some_and(|first| first.shape().len() > 1);
    joined(tup, has_rows.into(), |array| with_rank(array, 1))
}

/// Joins arrays along their first axis. A vector counts as one row.
#[pyfunction]
fn vstack(tup: Arrays) -> PyResult<Value> {
    joined(tup, 0, |array| with_rank(array, 2))
}

/// Joins arrays along their second axis. A vector counts as one column.
#[pyfunction]
fn column_stack(tup: Arrays) -> PyResult<Value> {
    joined(
        tup,
        1,
        |array| if array.ndim() < 2 { array.reshape([array.size(), 1]) } else { array.clone() },
    )
}

/// `values` after `arr` along `axis`. Without an axis, both are flattened.
#[pyfunction]
#[pyo3(signature = (arr, values, axis = None))]
fn append(arr: Term, values: Term, axis: Option<i64>) -> PyResult<Value> {
    concatenate(Arrays(vec![arr, values]), axis)
}

fn pieces(
    array: &Array,
    places: &Bound<'_, PyAny>,
    axis: i64,
    by_count: fn(&Array, usize, i64) -> Vec<Array>,
) -> PyResult<Vec<Value>> {
    if places.len().is_ok() {
        let positions: Shape = places.extract()?;
        return made_all(|| array.split_at(positions, axis));
    }
    let Count(count) = places.extract()?;
    made_all(|| by_count(array, count, axis))
}

/// A number of equal pieces along `axis`, or the pieces between a list of positions.
#[pyfunction]
#[pyo3(signature = (ary, indices_or_sections, axis = 0))]
fn split(
    ary: ArrayLike,
    indices_or_sections: &Bound<'_, PyAny>,
    axis: i64,
) -> PyResult<Vec<Value>> {
    pieces(&ary.0, indices_or_sections, axis, Array::split)
}

/// Like `split`, but the lengths of the pieces may differ by one.
#[pyfunction]
#[pyo3(signature = (ary, indices_or_sections, axis = 0))]
fn array_split(
    ary: ArrayLike,
    indices_or_sections: &Bound<'_, PyAny>,
    axis: i64,
) -> PyResult<Vec<Value>> {
    pieces(&ary.0, indices_or_sections, axis, Array::array_split)
}

/// The entries along `axis`, which is the inverse of `stack`.
#[pyfunction]
#[pyo3(signature = (x, /, *, axis = 0))]
fn unstack(py: Python<'_>, x: ArrayLike, axis: i64) -> PyResult<Bound<'_, PyTuple>> {
    let entries = made_all(|| {
        let rows = x.0.moveaxis(resolve_axis("unstack", axis, x.0.shape()), 0);
        (0..rows.shape()[0]).map(|row| rows.get(row)).collect()
    });
    PyTuple::new(py, entries?)
}

export!(concatenate, stack, hstack, vstack, column_stack, append, split, array_split, unstack);
