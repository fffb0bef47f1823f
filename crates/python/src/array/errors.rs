//! The array core's panics as the exceptions that a JAX program expects.

use keyfold::array::Array;
use pyo3::create_exception;
use pyo3::exceptions::{PyIndexError, PyRuntimeError, PyTypeError};
use pyo3::prelude::*;

use super::Value;
use crate::errors::{caught, value_error};

create_exception!(
    keyfold.array.errors,
    ConcretizationTypeError,
    PyTypeError,
    "Code needs the values of a traced array, which has none."
);
create_exception!(
    keyfold.array.errors,
    TracerBoolConversionError,
    ConcretizationTypeError,
    "Python code branches on a traced array."
);
create_exception!(
    keyfold.array.errors,
    UnexpectedTracerError,
    PyRuntimeError,
    "A traced array is used after its transformation has ended."
);

pub fn define(module: &Bound<'_, PyModule>) -> PyResult<()> {
    let py = module.py();
    module.add("ConcretizationTypeError", py.get_type::<ConcretizationTypeError>())?;
    module.add("TracerBoolConversionError", py.get_type::<TracerBoolConversionError>())?;
    module.add("UnexpectedTracerError", py.get_type::<UnexpectedTracerError>())
}

/// Runs array code. A panic becomes an exception, and an exception from [`crate::errors::raise`] is
/// returned as it is.
#[inline]
pub fn guarded<R>(work: impl FnOnce() -> R) -> PyResult<R> {
    caught(work, exception)
}

/// Like [`guarded`], for an array that goes to Python.
#[inline]
pub fn made(work: impl FnOnce() -> Array) -> PyResult<Value> {
    guarded(work).map(Value)
}

/// Like [`made`], for several arrays.
pub fn made_all(work: impl FnOnce() -> Vec<Array>) -> PyResult<Vec<Value>> {
    Ok(guarded(work)?.into_iter().map(Value).collect())
}

pub fn type_error(message: impl Into<String>) -> PyErr {
    PyTypeError::new_err(message.into())
}

/// Refuses a traced array, with a `remedy`.
#[inline]
pub fn require_values(array: &Array, remedy: &str) -> PyResult<()> {
    match array.is_traced() {
        true => Err(ConcretizationTypeError::new_err(no_values(array, remedy))),
        false => Ok(()),
    }
}

pub fn no_values(array: &Array, remedy: &str) -> String {
    format!(
        "this {}{:?} is traced by `jit`, `grad`, `vmap` or a loop, so it has no values; {remedy}",
        array.dtype(),
        array.shape()
    )
}

/// Phrases of the messages about a value of the wrong type or structure.
const TYPE_MISTAKES: [&str; 7] = [
    "is not a type that it takes",
    "must be integers",
    "only floats have gradients",
    "must return a float scalar",
    "must keep its structure",
    "the branches give different results",
    "a cotangent must have",
];

fn exception(message: &str) -> PyErr {
    let message = without_location(message).replace("`where_`", "`where`");
    let message = message.replace("scan `Array::arange(n)`", "pass only `length`");
    if message.contains("has left the function that it was traced in") {
        UnexpectedTracerError::new_err(message)
    } else if message.contains("is traced") {
        ConcretizationTypeError::new_err(message)
    } else if TYPE_MISTAKES.iter().any(|phrase| message.contains(phrase)) {
        type_error(message)
    } else if message.starts_with("index: ") {
        PyIndexError::new_err(message)
    } else {
        value_error(message)
    }
}

/// Turns `grad at src/file.rs:1:2: problem` into `grad: problem`. Python's traceback has the line.
fn without_location(message: &str) -> String {
    let Some((head, problem)) = message.split_once(": ") else { return message.into() };
    match head.split_once(" at ") {
        Some((operation, place)) if place.contains(".rs:") => format!("{operation}: {problem}"),
        _ => message.into(),
    }
}
