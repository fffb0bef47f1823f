//! `grad`, Jacobians and custom gradients. The package's Python code picks the arguments.

use keyfold::array::{self, Array, is_tracing};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use super::Value;
use super::convert::ArrayLike;
use super::errors::guarded;
use super::tree::{PyTree, call_in_trace, call_with};

type Object<'py> = Bound<'py, PyAny>;

/// `((value, aux), gradients)` of a `function` that returns `(value, aux)`.
#[pyfunction]
fn value_and_grad(function: &Object<'_>, arguments: PyTree) -> PyResult<((Value, PyTree), PyTree)> {
    let both = array::value_and_grad_with_aux(|arguments| {
        let (ArrayLike(value), aux): (_, PyTree) = call_with(function, &arguments);
        (value, aux)
    });
    let ((value, aux), gradients) = guarded(|| both(arguments))?;
    Ok(((Value(value), aux), gradients))
}

/// The tree that `function` returns, with each leaf replaced by its derivatives. These are a tree
/// like `arguments`, or like the only argument if `is_single`.
#[pyfunction]
fn jacobian<'py>(
    function: &Object<'py>,
    arguments: PyTree,
    is_single: bool,
) -> PyResult<Object<'py>> {
    let py = function.py();
    let returned = std::cell::OnceCell::new();
    // The core differentiates one array, so the result's leaves are joined into a vector.
    let joined = array::jacobian(|arguments| {
        let result: &PyTree = returned.get_or_init(|| call_with(function, &arguments));
        let is_float = |leaf: &Array| leaf.dtype().is_float();
        assert!(result.leaves.iter().all(is_float), "jacobian: the function must return floats");
        Array::concatenate(&Vec::from_iter(result.leaves.iter().map(Array::ravel)), 0)
    });
    let all = guarded(|| joined(arguments))?;
    let result = returned.get().expect("the function has been traced");
    let mut start = 0;
    result.structure().build(py, |index| {
        let output = &result.leaves[index];
        let rows = start..start + output.size();
        start = rows.end;
        let cut = |all: &Array| {
            all.get(rows.clone()).reshape([output.shape(), &all.shape()[1..]].concat())
        };
        let derivatives = guarded(|| array::tree::map(&all, cut))?.to_python(py)?;
        if is_single { derivatives.get_item(0) } else { Ok(derivatives) }
    })
}

/// The result of `forward(*arguments)`, whose gradient is `backward(residuals, cotangent)`.
#[pyfunction]
fn custom_vjp<'py>(
    forward: &Object<'py>,
    backward: &Object<'py>,
    arguments: &Bound<'py, PyTuple>,
) -> PyResult<Object<'py>> {
    let function = array::custom_vjp(
        |arguments: PyTree| call_with::<(PyTree, PyTree)>(forward, &arguments),
        |residuals, cotangent| call_in_trace(backward, (residuals, cotangent)),
    );
    let tree = PyTree::new(arguments)?;
    guarded(|| function(tree))?.into_bound_py_any(forward.py())
}

/// Whether this thread is inside a transformation.
#[pyfunction(name = "is_tracing")]
fn is_inside_a_trace() -> bool {
    is_tracing()
}

export!(value_and_grad, jacobian, custom_vjp, is_inside_a_trace);
