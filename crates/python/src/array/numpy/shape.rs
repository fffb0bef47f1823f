//! Rearranging one array.

use keyfold::array::{self, Array, PadMode, resolve_axis};
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::array::Value;
use crate::array::arguments::{Integers, Shape, along, reduced_axes};
use crate::array::convert::{ArrayLike, Term};
use crate::array::errors::{guarded, made, made_all, require_values};
use crate::errors::value_error;

/// The length of each axis of `a`.
#[pyfunction]
fn shape(py: Python<'_>, a: ArrayLike) -> PyResult<Bound<'_, PyTuple>> {
    PyTuple::new(py, a.0.shape())
}

/// The number of axes of `a`.
#[pyfunction]
fn ndim(a: ArrayLike) -> usize {
    a.0.ndim()
}

/// The number of elements of `a`.
#[pyfunction]
fn size(a: ArrayLike) -> usize {
    a.0.size()
}

/// The same elements in another shape. One length may be -1, to be inferred.
#[pyfunction]
fn reshape(a: ArrayLike, shape: Integers) -> PyResult<Value> {
    made(|| a.0.reshape(shape.0))
}

/// All elements along one axis.
#[pyfunction]
fn ravel(a: ArrayLike) -> PyResult<Value> {
    made(|| a.0.ravel())
}

/// The array with its axes in the order `axes`, or reversed.
#[pyfunction]
#[pyo3(signature = (a, axes = None))]
fn transpose(a: ArrayLike, axes: Option<Integers>) -> PyResult<Value> {
    made(|| axes.map_or_else(|| a.0.transpose(), |axes| a.0.permute_dims(axes.axes())))
}

/// The array with two axes exchanged.
#[pyfunction]
fn swapaxes(a: ArrayLike, axis1: i64, axis2: i64) -> PyResult<Value> {
    made(|| a.0.swapaxes(axis1, axis2))
}

/// The array with the axes `source` moved to `destination`. The other axes keep their order.
#[pyfunction]
fn moveaxis(a: ArrayLike, source: Integers, destination: Integers) -> PyResult<Value> {
    made(|| {
        let [from, to] = [source.0, destination.0].map(|axes| {
            Vec::from_iter(axes.iter().map(|&it| resolve_axis("moveaxis", it, a.0.shape())))
        });
        assert!(from.len() == to.len(), "moveaxis: axes {from:?} cannot move to {to:?}");
        let mut others = (0..a.0.ndim()).filter(|axis| !from.contains(axis));
        let at = |place| {
            to.iter().position(|&it| it == place).map(|it| from[it]).or_else(|| others.next())
        };
        a.0.permute_dims(Vec::from_iter((0..a.0.ndim()).filter_map(at)))
    })
}

/// The array without `axis`, which must have length 1, or without all axes of length 1.
#[pyfunction]
#[pyo3(signature = (a, axis = None))]
fn squeeze(a: ArrayLike, axis: Option<Integers>) -> PyResult<Value> {
    made(|| axis.map_or_else(|| a.0.squeeze(), |axes| a.0.squeeze_axis(axes.axes())))
}

/// The array with new axes of length 1 at `axis` of the result.
#[pyfunction]
fn expand_dims(a: ArrayLike, axis: Integers) -> PyResult<Value> {
    made(|| a.0.expand_dims(axis.axes()))
}

/// `array` with axes of length 1 in front, until it has at least `rank` axes.
pub fn with_rank(array: &Array, rank: usize) -> Array {
    array.expand_dims(Vec::from_iter(0..rank.saturating_sub(array.ndim())))
}

/// `x`, as a vector if it is a scalar.
#[pyfunction]
#[pyo3(signature = (x, /))]
fn atleast_1d(x: ArrayLike) -> PyResult<Value> {
    made(|| with_rank(&x.0, 1))
}

/// `x`, as a matrix of one row if it has fewer than two axes.
#[pyfunction]
#[pyo3(signature = (x, /))]
fn atleast_2d(x: ArrayLike) -> PyResult<Value> {
    made(|| with_rank(&x.0, 2))
}

/// The array repeated to fill `shape`, by NumPy's rule.
#[pyfunction]
fn broadcast_to(array: ArrayLike, shape: Shape) -> PyResult<Value> {
    made(|| array.0.broadcast_to(shape))
}

/// The shape that arrays of these shapes broadcast to.
#[pyfunction]
#[pyo3(signature = (*shapes))]
fn broadcast_shapes(py: Python<'_>, shapes: Vec<Shape>) -> PyResult<Bound<'_, PyTuple>> {
    let common = array::broadcast_shapes(&Vec::from_iter(shapes.iter().map(Shape::as_ref)));
    PyTuple::new(py, common.map_err(value_error)?)
}

/// The arrays, each repeated to their common shape.
#[pyfunction]
#[pyo3(signature = (*args))]
fn broadcast_arrays(args: Vec<ArrayLike>) -> PyResult<Vec<Value>> {
    let common = array::broadcast_shapes(&Vec::from_iter(args.iter().map(|it| it.0.shape())));
    let common = common.map_err(value_error)?;
    made_all(|| args.iter().map(|it| it.0.broadcast_to(&common)).collect())
}

/// The entire array repeated `reps` times along its last axes.
#[pyfunction]
#[pyo3(signature = (A, reps))]
#[expect(non_snake_case, reason = "it is NumPy's keyword")]
fn tile(A: ArrayLike, reps: Shape) -> PyResult<Value> {
    made(|| A.0.tile(reps))
}

/// Each entry along `axis`, or of the flattened array, repeated. `repeats` is one count, or a count
/// for each entry.
#[pyfunction]
#[pyo3(signature = (a, repeats, axis = None))]
fn repeat(a: ArrayLike, repeats: ArrayLike, axis: Option<i64>) -> PyResult<Value> {
    require_values(&repeats.0, "the shape of the result of `repeat` depends on `repeats`")?;
    made(|| {
        let (array, axis) = along(a.0, axis);
        let counts: Vec<i64> = repeats.0.to_vec();
        assert!(
            counts.iter().all(|&count| count >= 0),
            "repeat: a count in {counts:?} is negative"
        );
        if let [count] = counts[..] {
            return array.repeat(count as usize, axis);
        }
        let length = array.shape()[resolve_axis("repeat", axis, array.shape())];
        assert!(
            counts.len() == length,
            "repeat: {} counts do not fit {length} entries",
            counts.len()
        );
        let positions = array::with_default_device(array.device(), || {
            Array::arange(counts.iter().sum::<i64>())
        });
        let ends = array::device_put(&repeats.0, array.device()).cumsum(0);
        array.take(&ends.searchsorted(positions, array::Side::Right), axis)
    })
}

/// The array with its elements in reverse order along `axis`, or along all axes.
#[pyfunction]
#[pyo3(signature = (m, axis = None))]
fn flip(m: ArrayLike, axis: Option<Integers>) -> PyResult<Value> {
    made(|| m.0.flip(reduced_axes(&m.0, axis, false)))
}

/// The array shifted along `axis`, or as if it were flat. Elements that leave at one end enter at
/// the other.
#[pyfunction]
#[pyo3(signature = (a, shift, axis = None))]
fn roll(a: ArrayLike, shift: &Bound<'_, PyAny>, axis: Option<Integers>) -> PyResult<Value> {
    let shifts = match shift.cast_exact::<Value>() {
        Ok(traced) if traced.get().0.is_traced() => {
            let shifts = guarded(|| traced.get().0.ravel())?;
            guarded(|| Vec::from_iter((0..shifts.size()).map(|at| Shift::Traced(shifts.get(at)))))?
        }
        _ => shift.extract::<Integers>()?.0.into_iter().map(Shift::Known).collect(),
    };
    made(|| {
        let (array, axes) = match axis {
            Some(axes) => (a.0.clone(), axes),
            None => (a.0.ravel(), Integers::one(0)),
        };
        let pairs = array::broadcast_shapes(&[&[shifts.len()], &[axes.0.len()]]);
        let Ok(pairs) = pairs else {
            panic!("roll: {} shifts do not fit axes {:?}", shifts.len(), axes.0)
        };
        let step =
            |array, at: usize| shifts[at % shifts.len()].apply(&array, axes.0[at % axes.0.len()]);
        (0..pairs[0]).fold(array, step).reshape(a.0.shape())
    })
}

enum Shift {
    Known(i64),
    Traced(Array),
}

impl Shift {
    fn apply(&self, array: &Array, axis: i64) -> Array {
        match self {
            Self::Known(shift) => array.roll(*shift, axis),
            Self::Traced(shift) => {
                let length = array.shape()[resolve_axis("roll", axis, array.shape())];
                array.take(&((Array::arange(length) - shift) % length), axis)
            }
        }
    }
}

/// The array with margins. `pad_width` is one width, one pair `(before, after)`, or a pair for each
/// axis. `mode` is "constant", "edge", "reflect", "symmetric" or "wrap".
#[pyfunction]
#[pyo3(signature = (array, pad_width, mode = "constant", *, constant_values = None))]
fn pad(
    array: ArrayLike,
    pad_width: ArrayLike,
    mode: &str,
    constant_values: Option<Term>,
) -> PyResult<Value> {
    require_values(&pad_width.0, "the shape of the result of `pad` depends on `pad_width`")?;
    made(|| {
        let given: Vec<i64> = pad_width.0.to_vec();
        assert!(given.iter().all(|&width| width >= 0), "pad: a width in {given:?} is negative");
        let per_axis = match pad_width.0.shape() {
            [] | [0 | 1] | [_, 1] => 1,
            [2] | [_, 2] => 2,
            other => panic!(
                "pad: widths of shape {other:?} are neither one pair nor a pair for each axis"
            ),
        };
        let widths =
            given.chunks(per_axis).map(|pair| (pair[0] as usize, pair[per_axis - 1] as usize));
        let widths = Vec::from_iter(widths);
        let mode = match mode {
            "constant" => return array.0.pad(widths, constant_values.unwrap_or(Term::number(0))),
            "edge" => PadMode::Edge,
            "reflect" => PadMode::Reflect,
            "symmetric" => PadMode::Symmetric,
            "wrap" => PadMode::Wrap,
            _ => panic!("pad: `mode` is {mode:?}, not constant, edge, reflect, symmetric or wrap"),
        };
        assert!(constant_values.is_none(), "pad: `constant_values` needs `mode=\"constant\"`");
        array.0.pad_with(widths, mode)
    })
}

export!(
    shape,
    ndim,
    size,
    reshape,
    ravel,
    transpose,
    swapaxes,
    moveaxis,
    squeeze,
    expand_dims,
    atleast_1d,
    atleast_2d,
    broadcast_to,
    broadcast_shapes,
    broadcast_arrays,
    tile,
    repeat,
    flip,
    roll,
    pad
);
