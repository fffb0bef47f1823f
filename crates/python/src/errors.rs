//! Our errors and panics as Python's exceptions.

use std::cell::Cell;
use std::fmt::Display;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

use keyfold::rl::replay::ReplayError;
use keyfold_backend::panic_message;
use pyo3::create_exception;
use pyo3::exceptions::{PyMemoryError, PyOSError, PyRuntimeError, PyValueError};
use pyo3::prelude::*;

create_exception!(keyfold, ConfigError, PyValueError, "A config cannot be used.");
create_exception!(
    keyfold,
    RunError,
    PyRuntimeError,
    "A run could not be opened, started or finished."
);
create_exception!(keyfold, KeyReuseError, PyRuntimeError, "A key has been used already.");

pub fn value_error(error: impl Display) -> PyErr {
    PyValueError::new_err(error.to_string())
}

pub fn config_error(error: impl Display) -> PyErr {
    ConfigError::new_err(error.to_string())
}

/// Names the place of `error` in Python's terms. A dictionary has no lines, and `overrides` no flag.
pub fn located_error(keyfold::ConfigError { place, problem, .. }: keyfold::ConfigError) -> PyErr {
    let assignment = place.strip_prefix("--set ").and_then(|it| it.split_once('='));
    config_error(match assignment {
        Some(("env", _)) => problem,
        Some((key, value)) => format!("overrides[{key:?}] = {value:.60}: {problem}"),
        None if place.starts_with("config:") => format!("config: {problem}"),
        None if place.starts_with("sweep:") => {
            format!("sweep: {}", problem.replace("sweep:1: ", ""))
        }
        None => format!("{place}: {problem}"),
    })
}

pub fn run_error(error: keyfold::RunError) -> PyErr {
    match error {
        keyfold::RunError::Config(error) => located_error(error),
        error => RunError::new_err(error.to_string()),
    }
}

pub fn replay_error(error: ReplayError) -> PyErr {
    match &error {
        ReplayError::OutOfMemory { .. } => PyMemoryError::new_err(error.to_string()),
        ReplayError::File { cause, .. } => {
            std::io::Error::new(cause.kind(), error.to_string()).into()
        }
        _ => value_error(error),
    }
}

pub fn file_error(error: impl Display) -> PyErr {
    PyOSError::new_err(error.to_string())
}

/// Rust panics on a caller's mistake, such as a wrong shape. Python expects a `ValueError`.
pub fn checked<R>(work: impl FnOnce() -> R) -> PyResult<R> {
    caught(work, |message| value_error(message))
}

/// Unwinds to the nearest [`caught`], which returns `error` as it is. No panic hook runs.
pub fn raise<R>(error: PyErr) -> R {
    panic::resume_unwind(Box::new(error))
}

/// Runs `work`, and turns the message of a panic into an `exception` without printing it.
#[inline]
pub fn caught<R>(work: impl FnOnce() -> R, exception: fn(&str) -> PyErr) -> PyResult<R> {
    thread_local! {
        static IS_EXPECTED: Cell<bool> = const { Cell::new(false) };
    }
    static QUIETENED: Once = Once::new();
    QUIETENED.call_once(|| {
        let usual = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            if !IS_EXPECTED.get() {
                usual(info);
            }
        }));
    });
    let before = IS_EXPECTED.replace(true);
    let result = panic::catch_unwind(AssertUnwindSafe(work));
    IS_EXPECTED.set(before);
    result.map_err(|panic| match panic.downcast::<PyErr>() {
        Ok(error) => *error,
        Err(panic) => exception(panic_message(&*panic)),
    })
}
