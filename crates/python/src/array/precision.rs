//! Choosing the precision of a function's products.

use keyfold::array;
use pyo3::prelude::*;

use super::errors::guarded;
use super::tree::{PyTree, call_in_trace};

/// `function()`, whose products go through 16-bit integers if `is_fast`, and otherwise never do.
#[pyfunction]
fn call_in_precision(function: &Bound<'_, PyAny>, is_fast: bool) -> PyResult<PyTree> {
    let call = |()| call_in_trace::<PyTree>(function, ());
    guarded(|| {
        if is_fast {
            array::in_fast_precision(call)(())
        } else {
            array::in_full_precision(call)(())
        }
    })
}

export!(call_in_precision);
