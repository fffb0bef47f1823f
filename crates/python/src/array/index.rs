//! Indexing, and the updates of `x.at[index]`.

use keyfold::array::{self, Array, Index, NewAxis, OutOfBounds};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyEllipsis, PyInt, PySlice, PyString, PyTuple};

use super::Value;
use super::convert::{Term, to_array};
use super::errors::{made, require_values, type_error};
use crate::errors::value_error;

/// The items of what stands between the square brackets.
#[inline]
pub fn parse_index(index: &Bound<'_, PyAny>) -> PyResult<Vec<Index>> {
    let Ok(items) = index.cast::<PyTuple>() else { return Ok(vec![parse_item(index)?]) };
    let mut parsed = Vec::with_capacity(items.len());
    for item in items.iter_borrowed() {
        parsed.push(parse_item(&item)?);
    }
    Ok(parsed)
}

#[inline]
fn parse_item(item: &Bound<'_, PyAny>) -> PyResult<Index> {
    Ok(if item.is_instance_of::<PyBool>() {
        return Err(type_error("index: a bool is no index; use an integer or a mask with axes"));
    } else if item.is_instance_of::<PyInt>() {
        item.extract::<i64>()?.into()
    } else if let Ok(slice) = item.cast_exact::<PySlice>() {
        parse_slice(slice)?
    } else if item.is_none() {
        NewAxis.into()
    } else if item.is_instance_of::<PyEllipsis>() {
        Index::ELLIPSIS
    } else if item.is_instance_of::<PyString>() {
        return Err(type_error(format!(
            "index: an array has no named parts, so {item:?} is no index; use integers, slices or arrays"
        )));
    } else {
        to_array(item)?.into()
    })
}

#[expect(unsafe_code, reason = "reading the three attributes takes longer than the indexing")]
fn parse_slice(slice: &Bound<'_, PySlice>) -> PyResult<Index> {
    let [mut start, mut stop, mut step] = [0; 3];
    // SAFETY: the object is a slice, and the thread is attached to Python.
    if unsafe { pyo3::ffi::PySlice_Unpack(slice.as_ptr(), &mut start, &mut stop, &mut step) } == 0 {
        // An open end has become a position beyond that end, which selects the same elements.
        return Ok(Index::slice(Some(start as i64), Some(stop as i64), step as i64));
    }
    let error = PyErr::fetch(slice.py());
    for name in ["start", "stop", "step"] {
        if let Ok(bound) = slice.getattr(name)?.cast_exact::<Value>() {
            let remedy = "it cannot be a bound of a slice, so use `lax.dynamic_slice`";
            require_values(&bound.get().0, remedy)?;
        }
    }
    // The array core refuses a step of 0 in its own words.
    if error.is_instance_of::<PyValueError>(slice.py()) {
        Ok(Index::slice(None, None, 0))
    } else {
        Err(error)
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
