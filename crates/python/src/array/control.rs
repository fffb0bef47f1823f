//! The loops and branches of `keyfold.array.lax`.

use std::cell::RefCell;

use keyfold::array::{self, Array, DType, Tree};
use pyo3::prelude::*;
use pyo3::types::{PyFloat, PyInt, PyList, PyTuple};

use super::Value;
use super::arguments::Count;
use super::convert::{ArrayLike, Term, promoted, to_array, to_array_as};
use super::errors::{guarded, type_error};
use super::tree::{PyTree, call_in_trace, on_device_of, with_arrays};
use crate::errors::{KeyReuseError, raise, value_error};
use crate::key_uses::tentatively;

type Object<'py> = Bound<'py, PyAny>;

/// The state of a loop. As in JAX, a Python number in the first state takes the type that the body
/// gives it, so that a sum of floats may start at `0`.
struct State<'py> {
    initial: RefCell<PyTree>,
    /// For each leaf, the Python number that it came from, until its type has changed once.
    numbers: RefCell<Vec<Option<Object<'py>>>>,
}

impl<'py> State<'py> {
    /// Runs a `looping` function of the first state, again if a number has changed its type.
    fn run<R>(initial: &Object<'py>, looping: impl Fn(&Self, PyTree) -> R) -> PyResult<R> {
        let tree = PyTree::new(initial)?;
        let is_number = |it: &Object| {
            it.is_exact_instance_of::<PyInt>() || it.is_exact_instance_of::<PyFloat>()
        };
        let parts = tree.structure().parts_of(initial)?.into_iter();
        let numbers = RefCell::new(parts.map(|part| Some(part).filter(is_number)).collect());
        let state = Self { initial: tree.into(), numbers };
        loop {
            let count = || state.numbers.borrow().iter().flatten().count();
            let before = count();
            let initial = state.initial.borrow().clone();
            match guarded(|| tentatively(|| looping(&state, initial))) {
                Ok((result, marks)) => {
                    marks.apply();
                    return Ok(result);
                }
                Err(_) if count() < before => {}
                Err(error) => return Err(error),
            }
        }
    }

    /// Checks the state that the body has returned. If it gives a number another type, the core
    /// goes on to refuse it, and `run` starts again.
    fn next(&self, next: PyTree) -> PyResult<PyTree> {
        if let Some(path) = next.spent_key() {
            return Err(KeyReuseError::new_err(format!(
                "the loop's body returns a key that it has used, at `{path}` of the state; `split` \
                 the key, and return one of the new keys"
            )));
        }
        let mut initial = self.initial.borrow_mut();
        if initial.same_structure(&next) {
            let mut numbers = self.numbers.borrow_mut();
            for ((leaf, number), next) in
                initial.leaves.iter_mut().zip(&mut *numbers).zip(&next.leaves)
            {
                let can_hold = next.dtype().is_inexact()
                    || (next.dtype().is_integer() && leaf.dtype().is_integer());
                if let Some(number) = number.take_if(|_| next.dtype() != leaf.dtype() && can_hold) {
                    *leaf = to_array_as(&number, Some(next.dtype()))?;
                }
            }
        }
        Ok(next)
    }
}

fn pair<'py>(returned: Object<'py>) -> PyResult<(PyTree, PyTree)> {
    let is_sequence = returned.is_instance_of::<PyTuple>() || returned.is_instance_of::<PyList>();
    match returned.len() {
        Ok(2) if is_sequence => {
            Ok((returned.get_item(0)?.extract()?, returned.get_item(1)?.extract()?))
        }
        _ => Err(type_error(format!(
            "scan: the body must return a pair `(state, output)`, not {returned:.80?}; the output \
             may be None"
        ))),
    }
}

/// Rows that take no memory, for a loop that only counts.
fn empty_rows(length: usize) -> Array {
    Array::from_bytes(&[], [length, 0], DType::I32)
}

/// Carries a state over the rows of `xs`, and returns the last state and the stacked outputs.
///
/// `f(state, row)` returns `(state, output)`, and is traced once. Without `xs`, it runs `length`
/// times.
#[pyfunction]
#[pyo3(signature = (f, init, xs = None, length = None, reverse = false))]
fn scan<'py>(
    f: &Object<'py>,
    init: &Object<'py>,
    xs: Option<Object<'py>>,
    length: Option<Count>,
    reverse: bool,
) -> PyResult<(PyTree, PyTree)> {
    let py = f.py();
    let xs = xs.into_pyobject(py)?;
    on_device_of((init, &xs).into_pyobject(py)?.as_any(), || {
        let rows = PyTree::new(&xs)?;
        if rows.leaves.is_empty() && length.is_none() {
            return Err(value_error("scan: there are no rows; pass arrays as `xs`, or a `length`"));
        }
        scan_rows(init, &rows, length, reverse, |carried, row| pair(f.call1((carried, row))?))
    })
}

fn scan_rows<'py>(
    initial: &Object<'py>,
    rows: &PyTree,
    length: Option<Count>,
    reverse: bool,
    step: impl Fn(Object<'py>, Object<'py>) -> PyResult<(PyTree, PyTree)>,
) -> PyResult<(PyTree, PyTree)> {
    let py = initial.py();
    // Under `disable_jit` the body runs for each row, but the rows' keys are used only once.
    let row_uses = RefCell::new(Vec::new());
    let result = State::run(initial, |state, initial| {
        let body = |carried: PyTree, (row, _): (PyTree, Option<Array>)| {
            let stepped = carried.lend(py, |carried| {
                let ((next, output), uses) = row.lend_untracked(py, |row| step(carried, row))?;
                row_uses.replace(uses);
                Ok((state.next(next)?, output))
            });
            stepped.unwrap_or_else(raise)
        };
        let rows = (rows.clone(), length.map(|Count(length)| empty_rows(length)));
        if reverse {
            array::scan_reverse(initial, rows, body)
        } else {
            array::scan(initial, rows, body)
        }
    })?;
    rows.mark_keys(&row_uses.take())?;
    Ok(result)
}

/// `f` of each row of `xs`, stacked. Unlike `vmap`, it takes one row after another.
#[pyfunction]
fn map(f: &Object<'_>, xs: PyTree) -> PyResult<PyTree> {
    let step = |nothing, row| Ok((PyTree::new(&nothing)?, f.call1((row,))?.extract()?));
    Ok(scan_rows(f.py().None().bind(f.py()), &xs, None, false, step)?.1)
}

/// Applies `body_fun` to a state for as long as `cond_fun` of the state is true. It has no
/// gradient.
#[pyfunction]
fn while_loop<'py>(
    cond_fun: &Object<'py>,
    body_fun: &Object<'py>,
    init_val: &Object<'py>,
) -> PyResult<PyTree> {
    State::run(init_val, |state, initial| {
        let test = |carried: &PyTree| call_in_trace::<ArrayLike>(cond_fun, (carried.clone(),)).0;
        let body = |carried: PyTree| {
            let next = carried.lend(body_fun.py(), |it| state.next(call_in_trace(body_fun, (it,))));
            next.unwrap_or_else(raise)
        };
        array::while_loop(initial, test, body)
    })
}

/// Applies `body_fun(i, state)` for each `i` from `lower` up to `upper`, and returns the last
/// state.
///
/// The loop has a gradient unless a bound is traced.
#[pyfunction]
fn fori_loop<'py>(
    lower: Term,
    upper: Term,
    body_fun: &Object<'py>,
    init_val: &Object<'py>,
) -> PyResult<PyTree> {
    on_device_of(init_val, || {
        count_up(guarded(|| promoted(vec![lower, upper]))?, body_fun, init_val)
    })
}

fn count_up<'py>(
    bounds: Vec<Array>,
    body_fun: &Object<'py>,
    init_val: &Object<'py>,
) -> PyResult<PyTree> {
    let [lower, upper] = [&bounds[0], &bounds[1]];
    if lower.ndim() + upper.ndim() > 0 || !lower.dtype().is_integer() {
        return Err(type_error("fori_loop: `lower` and `upper` must be integer scalars"));
    }
    State::run(init_val, |state, initial| {
        let body = |(index, carried): (Array, PyTree)| {
            let step = |it| state.next(call_in_trace(body_fun, (Value(index.clone()), it)));
            (&index + 1, carried.lend(body_fun.py(), step).unwrap_or_else(raise))
        };
        let start = (lower.clone(), initial);
        if lower.is_traced() || upper.is_traced() {
            return array::while_loop(start, |(index, _)| index.less(upper), body).1;
        }
        let length = upper.item::<i64>().saturating_sub(lower.item()).max(0) as usize;
        array::scan(start, empty_rows(length), |carried, _| (body(carried), ())).0.1
    })
}

/// Lets `choose` pick by the `selector` and trace the `branches`, each of which may use the same
/// keys.
fn branch<'py>(
    selector: &Object<'py>,
    branches: &[Object<'py>],
    operands: &Bound<'py, PyTuple>,
    choose: impl FnOnce(Array, &dyn Fn(usize) -> PyTree) -> PyTree,
) -> PyResult<PyTree> {
    let marks = RefCell::new(Vec::new());
    let run = |index: usize| {
        let operands = with_arrays(operands).and_then(|it| Ok(it.cast_into::<PyTuple>()?));
        let operands = operands.unwrap_or_else(raise);
        let (result, made) = tentatively(|| call_in_trace(&branches[index], &operands));
        marks.borrow_mut().push(made);
        result
    };
    let result = on_device_of((selector, operands).into_pyobject(selector.py())?.as_any(), || {
        let selector = to_array(selector)?;
        guarded(|| choose(selector, &run))
    })?;
    marks.take().into_iter().for_each(|marks| marks.apply());
    Ok(result)
}

/// `true_fun(*operands)` if the scalar `pred` is true, and otherwise `false_fun(*operands)`.
///
/// Both functions are traced, and must return the same structure, shapes and types.
#[pyfunction]
#[pyo3(signature = (pred, true_fun, false_fun, *operands))]
fn cond<'py>(
    pred: &Object<'py>,
    true_fun: Object<'py>,
    false_fun: Object<'py>,
    operands: &Bound<'py, PyTuple>,
) -> PyResult<PyTree> {
    branch(pred, &[true_fun, false_fun], operands, |pred, run| {
        array::cond(&pred.astype(DType::Bool), || run(0), || run(1))
    })
}

/// `branches[index](*operands)`, where the integer scalar `index` is clamped to a valid branch.
#[pyfunction]
#[pyo3(signature = (index, branches, *operands))]
fn switch<'py>(
    index: &Object<'py>,
    branches: Vec<Object<'py>>,
    operands: &Bound<'py, PyTuple>,
) -> PyResult<PyTree> {
    branch(index, &branches, operands, |index, run| {
        let each = Vec::from_iter((0..branches.len()).map(|index| move || run(index)));
        array::switch(&index, &Vec::from_iter(each.iter().map(|it| it as &dyn Fn() -> PyTree)))
    })
}

/// The same values, which `grad` treats as constants. It takes any tree.
#[pyfunction]
fn stop_gradient(x: PyTree) -> PyResult<PyTree> {
    guarded(|| array::stop_gradient(&x))
}

export!(scan, map, while_loop, fori_loop, cond, switch, stop_gradient);
