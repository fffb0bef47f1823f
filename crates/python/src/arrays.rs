//! Arrays to and from NumPy.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::{ptr, slice};

use keyfold::array::{Array, Complex, DType, f16, read_back};
use keyfold::rl::replay::RawField;
use numpy::npyffi::{
    NPY_ARRAY_C_CONTIGUOUS, NPY_ARRAY_WRITEABLE, NpyTypes, PY_ARRAY_API, get_type_object, npy_intp,
};
use numpy::prelude::*;
use numpy::{PyArrayDescr, PyUntypedArray, dtype};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBool, PyFloat, PyInt};

use crate::array::Value;
use crate::array::errors::{guarded, require_values};

pub fn descriptor(py: Python<'_>, of: DType) -> PyResult<Bound<'_, PyArrayDescr>> {
    Ok(match of {
        DType::Bool => dtype::<bool>(py),
        DType::U8 => dtype::<u8>(py),
        DType::U16 => dtype::<u16>(py),
        DType::U32 => dtype::<u32>(py),
        DType::U64 => dtype::<u64>(py),
        DType::I8 => dtype::<i8>(py),
        DType::I16 => dtype::<i16>(py),
        DType::I32 => dtype::<i32>(py),
        DType::I64 => dtype::<i64>(py),
        DType::F16 => dtype::<f16>(py),
        DType::F32 => dtype::<f32>(py),
        DType::F64 => dtype::<f64>(py),
        DType::Complex64 => dtype::<Complex<f32>>(py),
        DType::Complex128 => dtype::<Complex<f64>>(py),
        DType::BF16 => bfloat16(py)?,
        other => return Err(PyTypeError::new_err(format!("NumPy has no {other}"))),
    })
}

fn bfloat16(py: Python<'_>) -> PyResult<Bound<'_, PyArrayDescr>> {
    let problem = "NumPy has no bfloat16 of its own; install the package ml_dtypes";
    let module = py.import("ml_dtypes").map_err(|_| PyTypeError::new_err(problem))?;
    PyArrayDescr::new(py, module.getattr("bfloat16")?)
}

pub fn dtype_of(descriptor: &Bound<'_, PyArrayDescr>) -> Option<DType> {
    let choices = match descriptor.kind() {
        b'b' => &[DType::Bool][..],
        b'u' => &[DType::U8, DType::U16, DType::U32, DType::U64],
        b'i' => &[DType::I8, DType::I16, DType::I32, DType::I64],
        b'f' => &[DType::F32, DType::F64, DType::F16],
        b'c' => &[DType::Complex64, DType::Complex128],
        b'V' if descriptor.typeobj().name().is_ok_and(|name| name == "bfloat16") => &[DType::BF16],
        _ => &[],
    };
    let size = descriptor.itemsize();
    choices.iter().copied().find(|dtype| dtype.size() == size)
}

/// The array's type, if the array is row-major and in this machine's byte order.
#[inline]
fn plain_dtype(array: &Bound<'_, PyUntypedArray>) -> Option<DType> {
    let descriptor = array.dtype();
    let is_plain = array.is_c_contiguous() && descriptor.is_native_byteorder() != Some(false);
    dtype_of(&descriptor).filter(|_| is_plain)
}

/// Keeps the memory of a NumPy view alive. It offers no buffer, so the view cannot be made
/// writable.
#[pyclass(frozen, module = "keyfold._native")]
struct Memory(Array);

/// A read-only view of the same memory.
pub fn view(py: Python<'_>, array: Array) -> PyResult<Bound<'_, PyAny>> {
    view_with(py, array, NPY_ARRAY_C_CONTIGUOUS)
}

/// What `__array__` returns: a view, unless NumPy asks for a copy or for another type.
pub fn export<'py>(
    py: Python<'py>,
    array: &Array,
    dtype: Option<Bound<'py, PyAny>>,
    copy: Option<bool>,
) -> PyResult<Bound<'py, PyAny>> {
    let view = view(py, array.clone())?;
    match (dtype, copy) {
        (dtype, Some(true)) => py.import("numpy")?.call_method1("array", (view, dtype)),
        (Some(dtype), None) => py.import("numpy")?.call_method1("asarray", (view, dtype)),
        // NumPy itself refuses a change of type if it may not copy.
        _ => Ok(view),
    }
}

/// A view for NumPy to export through DLPack before version 1, which cannot mark memory as read-only.
pub fn view_for_old_dlpack(py: Python<'_>, array: Array) -> PyResult<Bound<'_, PyAny>> {
    view_with(py, array, NPY_ARRAY_C_CONTIGUOUS | NPY_ARRAY_WRITEABLE)
}

/// The array that `view` shows, if it is one of our views and still shows all of it.
pub fn viewed(view: &Bound<'_, PyUntypedArray>) -> Option<Array> {
    // SAFETY: `view` is a live NumPy array, whose base is null or an object that it keeps alive.
    let (data, base) = unsafe {
        let fields = &(*view.as_array_ptr()).fields;
        (fields.data, Bound::from_borrowed_ptr_or_opt(view.py(), fields.base)?)
    };
    let array = &base.cast_exact::<Memory>().ok()?.get().0;
    let is_complete = ptr::addr_eq(data, array.as_bytes().as_ptr())
        && view.shape() == array.shape()
        && plain_dtype(view) == Some(array.dtype());
    is_complete.then(|| array.clone())
}

fn view_with(py: Python<'_>, array: Array, flags: c_int) -> PyResult<Bound<'_, PyAny>> {
    require_values(&array, "use the functions of `keyfold.array.numpy` in place of NumPy's")?;
    if !array.device().is_cpu() {
        guarded(|| read_back(&array))?;
    }
    let descriptor = descriptor(py, array.dtype())?;
    let owner = Bound::new(py, Memory(array))?;
    let data = owner.get().0.as_bytes().as_ptr();
    let shape = owner.get().0.shape();
    // SAFETY: the data are row-major elements of this type and shape, and lengths fit an
    // `npy_intp`. They neither move nor change while `owner` lives, which the view sees to.
    unsafe {
        let view = PY_ARRAY_API.PyArray_NewFromDescr(
            py,
            get_type_object(py, NpyTypes::PyArray_Type),
            descriptor.into_dtype_ptr(),
            shape.len() as _,
            shape.as_ptr().cast::<npy_intp>().cast_mut(),
            ptr::null_mut(),
            data.cast_mut().cast(),
            flags,
            ptr::null_mut(),
        );
        let view = Bound::from_owned_ptr_or_err(py, view)?;
        match PY_ARRAY_API.PyArray_SetBaseObject(py, view.as_ptr().cast(), owner.into_ptr()) {
            0 => Ok(view),
            _ => Err(PyErr::fetch(py)),
        }
    }
}

/// One of Python's own numbers as the usual type of its kind, if it fits. An agent adds several of
/// these to its buffer at each step, and converting them through NumPy would take microseconds.
fn plain_number(value: &Bound<'_, PyAny>, wanted: DType) -> Option<Array> {
    let integer = || value.cast_exact::<PyInt>().ok();
    Some(match wanted {
        DType::Bool => Array::from_slice(&[value.cast_exact::<PyBool>().ok()?.is_true()], []),
        DType::I32 => Array::from_slice(&[integer()?.extract::<i32>().ok()?], []),
        DType::I64 => Array::from_slice(&[integer()?.extract::<i64>().ok()?], []),
        DType::F32 => {
            let rounded = value.cast_exact::<PyFloat>().ok()?.value() as f32;
            Array::from_slice(&[Some(rounded).filter(|it| it.is_finite())?], [])
        }
        _ => return None,
    })
}

/// A row-major NumPy array in this machine's byte order.
pub struct Given<'py> {
    array: Bound<'py, PyUntypedArray>,
    dtype: DType,
}

impl<'py> Given<'py> {
    /// `value` as `wanted`, or else as its own type. It is converted only if it has to be, and not
    /// if that would change its kind or an integer's value.
    #[inline]
    pub fn new(name: &str, value: &Bound<'py, PyAny>, wanted: Option<DType>) -> PyResult<Self> {
        static CONVERT: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        let ready = |value: &Bound<'py, PyAny>| {
            Self::plain(value).filter(|given| wanted.is_none_or(|wanted| wanted == given.dtype))
        };
        if let Some(given) = ready(value) {
            return Ok(given);
        }
        if let Ok(array) = value.cast_exact::<Value>() {
            return Self::new(name, &view(value.py(), array.get().0.clone())?, wanted);
        }
        if let Some(number) = wanted.and_then(|wanted| plain_number(value, wanted)) {
            return Self::new(name, &view(value.py(), number)?, wanted);
        }
        let py = value.py();
        let wanted = wanted.map(|wanted| descriptor(value.py(), wanted)).transpose()?;
        let converted =
            CONVERT.import(py, "keyfold._arrays", "convert")?.call1((name, value, wanted))?;
        let refusal =
            || PyTypeError::new_err(format!("`{name}` is of a type that keyfold's arrays lack"));
        ready(&converted).ok_or_else(refusal)
    }

    /// `value`, if it is such an array already.
    #[inline]
    pub fn plain(value: &Bound<'py, PyAny>) -> Option<Self> {
        let array = value.cast::<PyUntypedArray>().ok()?;
        plain_dtype(array).map(|dtype| Self { array: array.clone(), dtype })
    }

    /// Python code may have run since `new`, so this checks the array again.
    ///
    /// # Safety
    /// No Python code may run, on any thread, while the bytes are in use, since it could resize the
    /// array.
    #[inline]
    unsafe fn bytes(&self) -> &[u8] {
        match self.array.len() * self.array.dtype().itemsize() {
            // SAFETY: the array is contiguous and of this size, and it lives as long as `self`.
            len @ 1.. if self.array.is_c_contiguous() => unsafe {
                slice::from_raw_parts((*self.array.as_array_ptr()).fields.data.cast(), len)
            },
            _ => &[],
        }
    }

    /// # Safety
    /// No Python code may run, on any thread, while the field is in use.
    #[inline]
    pub unsafe fn field(&self) -> RawField<'_> {
        // SAFETY: the caller promises that no Python code runs.
        RawField::new(unsafe { self.bytes() }, self.array.shape(), self.dtype)
    }

    /// Its bytes as `dtype`, if that takes no more than rounding 64-bit floats.
    pub fn rounded_to(&self, dtype: DType) -> Option<Vec<u8>> {
        // SAFETY: this thread keeps the GIL, and calls no Python code until they are copied.
        let bytes = unsafe { self.bytes() };
        let round = |&word: &[u8; 8]| (f64::from_ne_bytes(word) as f32).to_ne_bytes();
        match (self.dtype, dtype) {
            (DType::F64, DType::F32) => {
                Some(Vec::from_iter(bytes.as_chunks().0.iter().map(round)).into_flattened())
            }
            (own, _) => (own == dtype).then(|| bytes.to_vec()),
        }
    }

    /// A copy of the values, since keyfold's arrays must stay immutable.
    pub fn copy(&self) -> PyResult<Array> {
        // SAFETY: this thread keeps the GIL, and calls no Python code until they are copied.
        let bytes = unsafe { self.bytes() };
        crate::errors::checked(|| Array::from_bytes(bytes, self.array.shape(), self.dtype))
    }
}
