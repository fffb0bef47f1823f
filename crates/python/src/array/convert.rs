//! Python's values as arrays, with JAX's default types.

use keyfold::array::{Array, Complex, DType, Operand, result_type, with_default_device};
use numpy::PyUntypedArray;
use numpy::prelude::*;
use pyo3::exceptions::PyOverflowError;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBool, PyBytes, PyComplex, PyFloat, PyInt, PyList, PyString, PyTuple};

use super::Value;
use super::errors::{guarded, type_error};
use crate::arrays::{Given, descriptor, viewed};
use crate::errors::value_error;
use crate::keys::Key;

/// NumPy's limit on the axes of an array, which also stops a list that contains itself.
const MOST_AXES: usize = 64;

/// An argument that becomes an array, by [`to_array`].
pub struct ArrayLike(pub Array);

impl FromPyObject<'_, '_> for ArrayLike {
    type Error = PyErr;

    #[inline]
    fn extract(value: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        to_array(&value).map(Self)
    }
}

/// An argument that is an array, or a Python number that takes the type of the other operands.
#[derive(Clone)]
pub enum Term {
    Array(Array),
    Number(Operand),
}

impl FromPyObject<'_, '_> for Term {
    type Error = PyErr;

    #[inline]
    fn extract(value: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        if let Ok(array) = value.cast_exact::<Value>() {
            return Ok(Self::Array(array.get().0.clone()));
        }
        match number(&value)? {
            Some(number) => Ok(Self::Number(number)),
            None => foreign_array(&value, None).map(Self::Array),
        }
    }
}

impl From<Term> for Operand {
    #[inline]
    fn from(term: Term) -> Self {
        match term {
            Term::Array(array) => array.into(),
            Term::Number(number) => number,
        }
    }
}

impl Term {
    pub fn number(number: impl Into<Operand>) -> Self {
        Self::Number(number.into())
    }

    pub fn shape(&self) -> &[usize] {
        match self {
            Self::Array(array) => array.shape(),
            Self::Number(_) => &[],
        }
    }

    /// The term as the array whose method takes `other`. A number gets the `working` form of the
    /// two operands' common type.
    #[inline]
    pub fn beside(self, other: &Self, working: fn(DType) -> DType) -> Array {
        match self {
            Self::Array(array) => array,
            Self::Number(number) => {
                let dtype = working(result_type(&[number.clone(), other.clone().into()]));
                let make = || Array::full_as([], number, dtype);
                match other {
                    Self::Array(other) => with_default_device(other.device(), make),
                    Self::Number(_) => make(),
                }
            }
        }
    }
}

/// `value` as a weakly typed scalar, if it is one of Python's own numbers.
#[inline]
pub fn number(value: &Bound<'_, PyAny>) -> PyResult<Option<Operand>> {
    // NumPy's `float64` and `complex128` inherit from Python's types, but are not weak.
    Ok(Some(if let Ok(float) = value.cast_exact::<PyFloat>() {
        float.value().into()
    } else if let Ok(flag) = value.cast_exact::<PyBool>() {
        flag.is_true().into()
    } else if value.is_instance_of::<PyInt>() {
        match value.extract::<i64>() {
            Ok(integer) => integer.into(),
            Err(_) => value.extract::<u64>().map_err(|_| too_large(value, "64 bits"))?.into(),
        }
    } else if let Ok(complex) = value.cast_exact::<PyComplex>() {
        Complex::new(complex.real(), complex.imag()).into()
    } else {
        return Ok(None);
    }))
}

const DEFAULT_ROOM: &str = "32 bits; pass `dtype` to `asarray` to keep 64";

fn too_large(integer: impl std::fmt::Display, room: &str) -> PyErr {
    PyOverflowError::new_err(format!("the integer {integer} does not fit {room}"))
}

/// `value` as an array, as `jnp.asarray` gives it. Our own arrays are shared, traced ones too. Any
/// other value is copied, and gets 32 bits if it has 64. A key gives its words.
#[inline]
pub fn to_array(value: &Bound<'_, PyAny>) -> PyResult<Array> {
    match value.cast_exact::<Value>() {
        Ok(array) => Ok(array.get().0.clone()),
        Err(_) => to_array_as(value, None),
    }
}

/// Like [`to_array`], of `dtype` if there is one.
pub fn to_array_as(value: &Bound<'_, PyAny>, dtype: Option<DType>) -> PyResult<Array> {
    let array = match (value.cast_exact::<Value>(), number(value)?, dtype) {
        (Ok(array), ..) => array.get().0.clone(),
        (_, Some(number), Some(dtype)) => guarded(|| Array::full_as([], number, dtype))?,
        (_, Some(number), None) => {
            guarded(|| Array::full([], number)).map_err(|_| too_large(value, DEFAULT_ROOM))?
        }
        (_, None, _) => foreign_array(value, dtype)?,
    };
    match dtype {
        Some(dtype) => guarded(|| array.astype(dtype)),
        None => Ok(array),
    }
}

/// Whether an operator should try to convert `value`, and not leave the operation to `value`
/// itself.
pub fn is_array_like(value: &Bound<'_, PyAny>) -> PyResult<bool> {
    Ok(value.is_exact_instance_of::<Value>()
        || number(value)?.is_some()
        || value.hasattr(pyo3::intern!(value.py(), "__array__"))?)
}

/// The array of a value that is neither our array nor a Python number. It has `dtype` or can be
/// cast to it.
fn foreign_array(value: &Bound<'_, PyAny>, dtype: Option<DType>) -> PyResult<Array> {
    if let Ok(key) = value.cast_exact::<Key>() {
        return Ok(key.try_borrow()?.words.clone());
    }
    if holds_our_arrays(value, 0)? {
        return stacked(value, dtype);
    }
    let shared = value.cast::<PyUntypedArray>().ok().and_then(viewed);
    let array = match (shared, Given::plain(value)) {
        (Some(array), _) if array.device() == keyfold::array::default_device() => array,
        (_, Some(given)) if dtype.is_none() => given.copy()?,
        _ => through_numpy(value, dtype)?,
    };
    if dtype.is_some() { Ok(array) } else { narrowed(array) }
}

fn is_sequence(value: &Bound<'_, PyAny>) -> bool {
    value.is_instance_of::<PyList>() || value.is_instance_of::<PyTuple>()
}

fn no_array(value: &Bound<'_, PyAny>) -> PyErr {
    let kind = value.get_type().name().map_or_else(|_| "?".into(), |name| name.to_string());
    type_error(format!("a value of type {kind} is no array of bools or numbers: {value:.80?}"))
}

/// Whether nested lists hold any of our arrays or keys. It refuses `None`, which NumPy would read
/// as NaN, and text, which NumPy would parse.
fn holds_our_arrays(value: &Bound<'_, PyAny>, depth: usize) -> PyResult<bool> {
    if value.is_none() || value.is_instance_of::<PyString>() || value.is_instance_of::<PyBytes>() {
        return Err(no_array(value));
    }
    if !is_sequence(value) {
        return Ok(value.is_exact_instance_of::<Value>() || value.is_exact_instance_of::<Key>());
    }
    if depth == MOST_AXES {
        return Err(value_error(format!("array: the lists are more than {MOST_AXES} deep")));
    }
    let mut items = value.try_iter()?;
    items.try_fold(false, |found, item| Ok(holds_our_arrays(&item?, depth + 1)? || found))
}

/// The items of a list along a new first axis. NumPy could not do this for traced items.
fn stacked(items: &Bound<'_, PyAny>, dtype: Option<DType>) -> PyResult<Array> {
    fn collect(value: &Bound<'_, PyAny>, operands: &mut Vec<Operand>) -> PyResult<()> {
        if is_sequence(value) {
            return value.try_iter()?.try_for_each(|item| collect(&item?, operands));
        }
        operands.push(value.extract::<Term>()?.into());
        Ok(())
    }
    let mut operands = Vec::new();
    if dtype.is_none() {
        collect(items, &mut operands)?;
    }
    let dtype = dtype.unwrap_or_else(|| result_type(&operands));
    let rows = items.try_iter()?.map(|item| to_array_as(&item?, Some(dtype)));
    let rows: Vec<Array> = rows.collect::<PyResult<_>>()?;
    guarded(|| Array::stack(&rows, 0))
}

/// The terms as arrays of their common type.
pub fn promoted(terms: Vec<Term>) -> Vec<Array> {
    let dtype = result_type(&Vec::from_iter(terms.iter().cloned().map(Operand::from)));
    let first = terms.iter().find(|term| matches!(term, Term::Array(_))).cloned();
    let convert = |term| match (term, &first) {
        (Term::Array(array), _) => array.astype(dtype),
        (Term::Number(number), Some(Term::Array(first))) => {
            with_default_device(first.device(), || Array::full_as([], number, dtype))
        }
        (Term::Number(number), _) => Array::full_as([], number, dtype),
    };
    terms.into_iter().map(convert).collect()
}

fn through_numpy(value: &Bound<'_, PyAny>, dtype: Option<DType>) -> PyResult<Array> {
    static AS_ARRAY: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let py = value.py();
    let as_array = AS_ARRAY.import(py, "numpy", "asarray")?;
    let dtype = dtype.map(|dtype| if dtype == DType::BF16 { DType::F32 } else { dtype });
    let dtype = dtype.map(|dtype| descriptor(py, dtype)).transpose()?;
    let mut array = as_array.call1((value, dtype, "C"))?.cast_into::<PyUntypedArray>()?;
    if array.dtype().is_native_byteorder() == Some(false) {
        let native = array.dtype().call_method1("newbyteorder", ("=",))?;
        array = as_array.call1((array, native))?.cast_into()?;
    }
    Given::plain(&array).ok_or_else(|| no_array(value))?.copy()
}

/// An array of 64-bit numbers with 32 bits. It is converted on the host, since a trace would record
/// the conversion and a GPU has no 64-bit types.
fn narrowed(array: Array) -> PyResult<Array> {
    fn integers<Wide, Narrow>(array: &Array) -> PyResult<Array>
    where
        Wide: keyfold::array::Element + std::fmt::Display,
        Narrow: keyfold::array::Element + TryFrom<Wide>,
    {
        let narrow =
            |&wide: &Wide| Narrow::try_from(wide).map_err(|_| too_large(wide, DEFAULT_ROOM));
        let values: Vec<Narrow> = array.as_slice().iter().map(narrow).collect::<PyResult<_>>()?;
        Ok(Array::from_slice(&values, array.shape()))
    }
    match array.dtype() {
        DType::I64 => integers::<i64, i32>(&array),
        DType::U64 => integers::<u64, u32>(&array),
        wide @ (DType::F64 | DType::Complex128) => {
            let dtype = if wide.is_complex() { DType::Complex64 } else { DType::F32 };
            Ok(Array::from_fill(array.shape(), dtype, |bytes| {
                let pairs = bytes.as_chunks_mut().0.iter_mut().zip(array.as_bytes().as_chunks().0);
                pairs.for_each(|(to, &from)| *to = (f64::from_ne_bytes(from) as f32).to_ne_bytes());
            }))
        }
        _ => Ok(array),
    }
}

/// The arrays of a list, or the rows of an array.
pub struct Arrays(pub Vec<Term>);

impl FromPyObject<'_, '_> for Arrays {
    type Error = PyErr;

    fn extract(value: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        value.try_iter()?.map(|item| item?.extract::<Term>()).collect::<PyResult<_>>().map(Self)
    }
}
