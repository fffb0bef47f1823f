//! New arrays, and arrays of another type.

use keyfold::array::{Array, DType, Operand, result_type as common_type, where_};
use numpy::PyArrayDescr;
use pyo3::prelude::*;
use pyo3::types::{PyString, PyTuple, PyType};

use crate::array::Value;
use crate::array::arguments::{Count, Shape};
use crate::array::convert::{ArrayLike, Term, to_array, to_array_as};
use crate::array::dtypes::{ElementType, dtype_or};
use crate::array::errors::{made, made_all};
use crate::arrays::descriptor;
use crate::errors::value_error;

type Object<'py> = Bound<'py, PyAny>;

/// `a` as an array. Anything but our own arrays is copied, and 64-bit numbers become 32-bit numbers
/// unless `dtype` says otherwise.
#[pyfunction]
#[pyo3(signature = (a, dtype = None))]
fn asarray(a: &Object<'_>, dtype: Option<ElementType>) -> PyResult<Value> {
    to_array_as(a, dtype.map(|dtype| dtype.0)).map(Value)
}

/// The same as `asarray`, since an immutable array needs no copy.
#[pyfunction]
#[pyo3(signature = (object, dtype = None))]
fn array(object: &Object<'_>, dtype: Option<ElementType>) -> PyResult<Value> {
    asarray(object, dtype)
}

/// The same array, since an immutable array needs no copy.
#[pyfunction]
fn copy(a: ArrayLike) -> Value {
    Value(a.0)
}

/// A copy of an array that supports DLPack and is on the CPU, such as a PyTorch tensor.
#[pyfunction]
#[pyo3(signature = (x, /))]
fn from_dlpack(x: &Object<'_>) -> PyResult<Value> {
    to_array(&x.py().import("numpy")?.call_method1("from_dlpack", (x,))?).map(Value)
}

/// `x` converted to `dtype`. Floats truncate and saturate, and integers wrap.
#[pyfunction]
#[pyo3(signature = (x, /, dtype))]
fn astype(x: &Object<'_>, dtype: ElementType) -> PyResult<Value> {
    asarray(x, Some(dtype))
}

/// The type in which an operation on these arrays, numbers or types works.
#[pyfunction]
#[pyo3(signature = (*args))]
fn result_type<'py>(args: &Bound<'py, PyTuple>) -> PyResult<Bound<'py, PyArrayDescr>> {
    let operand = |item: Object<'py>| {
        let is_type = item.is_instance_of::<PyString>()
            || item.is_instance_of::<PyType>()
            || item.is_instance_of::<PyArrayDescr>()
            || item.is_callable();
        Ok(match is_type {
            true => Array::from_bytes(&[], [0], item.extract::<ElementType>()?.0).into(),
            false => item.extract::<Term>()?.into(),
        })
    };
    if args.is_empty() {
        return Err(value_error("result_type: it needs at least one array, number or type"));
    }
    let operands: Vec<Operand> = args.iter().map(operand).collect::<PyResult<_>>()?;
    descriptor(args.py(), common_type(&operands))
}

/// An array of zeros, which are `float32` by default.
#[pyfunction]
#[pyo3(signature = (shape, dtype = None))]
fn zeros(shape: Shape, dtype: Option<ElementType>) -> PyResult<Value> {
    made(|| Array::zeros_as(shape, dtype_or(dtype, DType::F32)))
}

/// An array of ones, which are `float32` by default.
#[pyfunction]
#[pyo3(signature = (shape, dtype = None))]
fn ones(shape: Shape, dtype: Option<ElementType>) -> PyResult<Value> {
    made(|| Array::ones_as(shape, dtype_or(dtype, DType::F32)))
}

/// `fill_value` broadcast to `shape`.
#[pyfunction]
#[pyo3(signature = (shape, fill_value, dtype = None))]
fn full(shape: Shape, fill_value: &Object<'_>, dtype: Option<ElementType>) -> PyResult<Value> {
    let value = asarray(fill_value, dtype)?.0;
    made(|| value.broadcast_to(shape))
}

/// `fill_value` in the shape and type of `a`, unless another `dtype` or `shape` is given.
#[pyfunction]
#[pyo3(signature = (a, fill_value, dtype = None, shape = None))]
fn full_like(
    a: ArrayLike,
    fill_value: Term,
    dtype: Option<ElementType>,
    shape: Option<Shape>,
) -> PyResult<Value> {
    let shape = shape.as_ref().map_or(a.0.shape(), Shape::as_ref);
    let make = || Array::full_as(shape, fill_value, dtype_or(dtype, a.0.dtype()));
    made(|| keyfold::array::with_default_device(a.0.device(), make))
}

/// Zeros in the shape and type of `a`, unless another `dtype` or `shape` is given.
#[pyfunction]
#[pyo3(signature = (a, dtype = None, shape = None))]
fn zeros_like(a: ArrayLike, dtype: Option<ElementType>, shape: Option<Shape>) -> PyResult<Value> {
    full_like(a, Term::number(0), dtype, shape)
}

/// Ones in the shape and type of `a`, unless another `dtype` or `shape` is given.
#[pyfunction]
#[pyo3(signature = (a, dtype = None, shape = None))]
fn ones_like(a: ArrayLike, dtype: Option<ElementType>, shape: Option<Shape>) -> PyResult<Value> {
    full_like(a, Term::number(1), dtype, shape)
}

/// Numbers from `start` up to but not including `stop`. With one argument, they start at 0.
#[pyfunction]
#[pyo3(signature = (start, stop = None, step = None, dtype = None))]
fn arange(
    start: Term,
    stop: Option<Term>,
    step: Option<Term>,
    dtype: Option<ElementType>,
) -> PyResult<Value> {
    let (start, stop) = match stop {
        Some(stop) => (start, stop),
        None => (Term::number(0), start),
    };
    let step = step.unwrap_or(Term::number(1));
    made(|| match dtype {
        Some(dtype) => Array::arange_as(start, stop, step, dtype.0),
        None => Array::arange_by(start, stop, step),
    })
}

/// `num` evenly spaced numbers from `start` to `stop`. Bounds that are arrays add their axes last.
#[pyfunction]
#[pyo3(
    signature = (start, stop, num = Count(50), endpoint = true, *, dtype = None),
    text_signature = "(start, stop, num=50, endpoint=True, *, dtype=None)"
)]
fn linspace(
    start: &Object<'_>,
    stop: &Object<'_>,
    num: Count,
    endpoint: bool,
    dtype: Option<ElementType>,
) -> PyResult<Value> {
    if let [Term::Number(_), Term::Number(_)] = [start.extract()?, stop.extract()?] {
        let [start, stop] = [start.extract()?, stop.extract()?];
        return made(|| {
            Array::linspace_as(start, stop, num.0, endpoint, dtype_or(dtype, DType::F32))
        });
    }
    let [start, stop] = [to_array(start)?, to_array(stop)?];
    made(|| {
        let span = stop.to_float() - &start;
        let share = Array::linspace_as(0.0, 1.0, num.0, endpoint, span.dtype());
        let share = share.expand_dims(Vec::from_iter(1..=span.ndim()));
        let values = where_(share.equal(1), stop, start + span * &share);
        match dtype {
            Some(dtype) if !dtype.0.is_inexact() => values.floor().astype(dtype.0),
            _ => values.astype(dtype_or(dtype, values.dtype())),
        }
    })
}

/// `N` rows and `M` columns, with ones on the diagonal that is `k` above the main diagonal.
#[pyfunction]
#[pyo3(signature = (N, M = None, k = 0, dtype = None))]
#[expect(non_snake_case, reason = "they are NumPy's keywords")]
fn eye(N: Count, M: Option<Count>, k: i32, dtype: Option<ElementType>) -> PyResult<Value> {
    made(|| Array::eye_as(N.0, M.unwrap_or(N).0, k, dtype_or(dtype, DType::F32)))
}

/// The identity matrix with `n` rows.
#[pyfunction]
#[pyo3(signature = (n, dtype = None))]
fn identity(n: Count, dtype: Option<ElementType>) -> PyResult<Value> {
    eye(n, None, 0, dtype)
}

/// The coordinates of a grid, from a vector for each axis. With "xy" the first two axes are
/// exchanged, and with "ij" they are not.
#[pyfunction]
#[pyo3(signature = (*xi, indexing = "xy"))]
fn meshgrid(xi: Vec<ArrayLike>, indexing: &str) -> PyResult<Vec<Value>> {
    if !matches!(indexing, "xy" | "ij") {
        return Err(value_error(format!("meshgrid: `indexing` is {indexing:?}, not xy or ij")));
    }
    if let Some(other) = xi.iter().find(|x| x.0.ndim() != 1) {
        return Err(value_error(format!("meshgrid: it takes vectors, not {:?}", other.0.shape())));
    }
    let shape = Vec::from_iter(xi.iter().map(|x| x.0.size()));
    let grid = |(axis, x): (usize, &ArrayLike)| {
        let grid = x.0.expand_dims(Vec::from_iter(1..shape.len() - axis)).broadcast_to(&shape);
        if indexing == "xy" && shape.len() > 1 { grid.swapaxes(0, 1) } else { grid }
    };
    made_all(|| xi.iter().enumerate().map(grid).collect())
}

export!(
    asarray,
    array,
    copy,
    from_dlpack,
    astype,
    result_type,
    zeros,
    ones,
    full,
    full_like,
    zeros_like,
    ones_like,
    arange,
    linspace,
    eye,
    identity,
    meshgrid
);
