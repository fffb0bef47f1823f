//! Element types as Python writes them.

use keyfold::array::DType;
use numpy::PyArrayDescr;
use pyo3::prelude::*;
use pyo3::types::{PyComplex, PyFloat, PyInt, PyString};

use super::errors::type_error;
use crate::arrays::dtype_of;

/// A `dtype` argument: whatever `numpy.dtype` takes. Python's own number types mean 32 bits.
#[derive(Clone, Copy)]
pub struct ElementType(pub DType);

impl FromPyObject<'_, '_> for ElementType {
    type Error = PyErr;

    fn extract(value: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let py = value.py();
        let dtype = if value.is(py.get_type::<PyFloat>()) {
            Some(DType::F32)
        } else if value.is(py.get_type::<PyInt>()) {
            Some(DType::I32)
        } else if value.is(py.get_type::<PyComplex>()) {
            Some(DType::Complex64)
        } else if value.cast::<PyString>().is_ok_and(|name| *name == "bfloat16") {
            Some(DType::BF16)
        } else {
            dtype_of(&PyArrayDescr::new(py, value)?)
        };
        let refusal = || type_error(format!("arrays hold bools and numbers, not {:?}", &*value));
        dtype.map(Self).ok_or_else(refusal)
    }
}

/// The type that was asked for, or else `default`.
pub fn dtype_or(asked: Option<ElementType>, default: DType) -> DType {
    asked.map_or(default, |asked| asked.0)
}
