//! Indexing, and the updates of `x.at[index]`.

use keyfold::array::{self, Array, Index, NewAxis, OutOfBounds};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyEllipsis, PyInt, PySlice, PyTuple};

use super::Value;
use super::convert::{Term, to_array};
use super::errors::{ConcretizationTypeError, made, no_values, type_error};
use crate::errors::value_error;

/// The items of what stands between the square brackets.
#[inline]
pub fn parse_index(index: &Bound<'_, PyAny>) -> PyResult<Vec<Index>> {
    match index.cast::<PyTuple>() {
        Ok(items) => items.iter_borrowed().map(|item| parse_item(&item)).collect(),
        Err(_) => Ok(vec![parse_item(index)?]),
    }
}

fn parse_item(item: &Bound<'_, PyAny>) -> PyResult<Index> {
    let py = item.py();
    Ok(if item.is_instance_of::<PyBool>() {
        return Err(type_error("index: a bool is no index; use an integer or a mask with axes"));
    } else if item.is_instance_of::<PyInt>() {
        item.extract::<i64>()?.into()
    } else if item.is_instance_of::<PySlice>() {
        let [start, stop, step] = [intern!(py, "start"), intern!(py, "stop"), intern!(py, "step")]
            .map(|name| slice_bound(&item.getattr(name)?));
        Index::slice(start?, stop?, step?.unwrap_or(1))
    } else if item.is_none() {
        NewAxis.into()
    } else if item.is_instance_of::<PyEllipsis>() {
        Index::ELLIPSIS
    } else {
        to_array(item)?.into()
    })
}

fn slice_bound(bound: &Bound<'_, PyAny>) -> PyResult<Option<i64>> {
    match bound.cast_exact::<Value>() {
        Ok(array) if array.get().0.is_traced() => Err(ConcretizationTypeError::new_err(no_values(
            &array.get().0,
            "it cannot be a bound of a slice, so use `lax.dynamic_slice`",
        ))),
        _ => bound.extract(),
    }
}

/// JAX's `mode` and `fill_value` for a position out of range.
pub fn out_of_bounds(mode: Option<&str>, fill: Option<Term>) -> PyResult<Option<OutOfBounds>> {
    Ok(match (mode, fill) {
        (None, None) => None,
        (Some("clip"), None) => Some(OutOfBounds::Clip),
        (Some("wrap"), None) => Some(OutOfBounds::Wrap),
        (Some("fill" | "drop"), None) => Some(OutOfBounds::Fill),
        (Some("fill" | "drop"), Some(value)) => Some(OutOfBounds::FillWith(value.into())),
        (None | Some("clip" | "wrap"), Some(_)) => {
            return Err(value_error("`fill_value` has no effect without `mode=\"fill\"`"));
        }
        (Some(other), _) => {
            return Err(value_error(format!(
                "`mode` is {other:?}, but must be clip, wrap, fill or drop"
            )));
        }
    })
}

/// `x.at`. Index it to name a part of `x`.
#[pyclass(frozen, module = "keyfold.array._core")]
pub struct Indexer(pub Array);

#[pymethods]
impl Indexer {
    fn __getitem__(&self, index: &Bound<'_, PyAny>) -> PyResult<At> {
        Ok(At(self.0.at(parse_index(index)?)))
    }

    /// Python would otherwise iterate by indexing, which never ends.
    #[classattr]
    const __iter__: Option<Py<PyAny>> = None;
}

/// `x.at[index]`, a part of an array. Each update returns a new array.
///
/// By default, a read out of range takes the nearest element, and an update there is skipped.
/// `mode` may be "clip", "wrap", "fill" or "drop".
#[pyclass(frozen, module = "keyfold.array._core")]
pub struct At(array::At);

impl At {
    fn with(&self, mode: Option<&str>, fill: Option<Term>) -> PyResult<array::At> {
        Ok(out_of_bounds(mode, fill)?.into_iter().fold(self.0.clone(), array::At::mode))
    }
}

macro_rules! updates {
    ($($(#[$doc:meta])* $name:ident;)*) => {
        #[pymethods]
        impl At {
            /// The part itself.
            #[pyo3(signature = (*, mode = None, fill_value = None))]
            fn get(&self, mode: Option<&str>, fill_value: Option<Term>) -> PyResult<Value> {
                let part = self.with(mode, fill_value)?;
                made(|| part.get())
            }

            $(
                $(#[$doc])*
                #[pyo3(signature = (values, *, mode = None))]
                fn $name(&self, values: Term, mode: Option<&str>) -> PyResult<Value> {
                    let part = self.with(mode, None)?;
                    made(|| part.$name(values))
                }
            )*
        }
    };
}

updates! {
    /// The array with `values` in the part.
    set;
    /// The array with `values` added to the part. Every value at a repeated position is added.
    add;
    /// The array with `values` subtracted from the part.
    subtract;
    /// The array with the part multiplied by `values`.
    multiply;
    /// The array, as floats, with the part divided by `values`.
    divide;
    /// The array with the part raised to the power `values`.
    power;
    /// The array with the part lowered to `values` where they are less.
    min;
    /// The array with the part raised to `values` where they are greater.
    max;
}
