//! Shapes and axes as Python writes them.

use keyfold::array::{Array, Axes, keepdims};
use pyo3::prelude::*;
use pyo3::types::{PyInt, PyTuple};
use smallvec::SmallVec;

use super::errors::type_error;
use crate::errors::value_error;

/// An integer, or a sequence of integers.
pub struct Integers(pub SmallVec<[i64; 4]>);

impl FromPyObject<'_, '_> for Integers {
    type Error = PyErr;

    #[inline]
    fn extract(value: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let integers = if let Ok(items) = value.cast_exact::<PyTuple>() {
            items.iter_borrowed().map(|item| item.extract::<i64>()).collect()
        } else if value.is_instance_of::<PyInt>() || value.len().is_err() {
            value.extract::<i64>().map(|only| SmallVec::from_slice(&[only]))
        } else {
            value.try_iter()?.map(|item| item?.extract::<i64>()).collect()
        };
        integers.map(Self)
    }
}

impl Integers {
    /// The arguments of a method that takes `(2, 3)` as well as `2, 3`.
    #[inline]
    pub fn variadic(arguments: &Bound<'_, PyTuple>) -> PyResult<Self> {
        match arguments.len() {
            1 => arguments.get_borrowed_item(0)?.extract(),
            _ => arguments.extract(),
        }
    }

    pub fn one(integer: i64) -> Self {
        Self(SmallVec::from_slice(&[integer]))
    }

    pub fn axes(&self) -> Axes {
        self.0[..].into()
    }
}

/// A length, or a sequence of lengths.
#[derive(Default)]
pub struct Shape(pub SmallVec<[usize; 4]>);

impl FromPyObject<'_, '_> for Shape {
    type Error = PyErr;

    fn extract(value: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let Integers(lengths) = value.extract()?;
        let refusal = |_| value_error(format!("a length cannot be negative, as in {lengths:?}"));
        let shape = lengths.iter().map(|&length| usize::try_from(length).map_err(refusal));
        shape.collect::<PyResult<_>>().map(Self)
    }
}

impl AsRef<[usize]> for Shape {
    fn as_ref(&self) -> &[usize] {
        &self.0
    }
}

/// A length or a count. Unlike `usize`, it raises a `ValueError` that shows a negative number.
#[derive(Clone, Copy)]
pub struct Count(pub usize);

impl FromPyObject<'_, '_> for Count {
    type Error = PyErr;

    fn extract(value: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let count: i64 = value.extract()?;
        let refusal = |_| value_error(format!("a count cannot be negative, but it is {count}"));
        usize::try_from(count).map(Self).map_err(refusal)
    }
}

/// The `out` argument, which NumPy's functions pass to an array's methods. It can only be `None`.
pub struct Out;

impl FromPyObject<'_, '_> for Out {
    type Error = PyErr;

    fn extract(value: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let problem = "arrays are immutable, so `out` must be None; use the returned array";
        if value.is_none() { Ok(Self) } else { Err(type_error(problem)) }
    }
}

/// The axes of a reduction, where `None` means all of them.
pub fn reduced_axes(array: &Array, axis: Option<Integers>, keep: bool) -> Axes {
    let axes = axis.unwrap_or_else(|| Integers((0..array.ndim() as i64).collect())).axes();
    if keep { keepdims(axes) } else { axes }
}

/// An array and an axis, where `None` means the only axis of the flattened array.
pub fn along(array: Array, axis: Option<i64>) -> (Array, i64) {
    match axis {
        Some(axis) => (array, axis),
        None => (array.ravel(), 0),
    }
}
