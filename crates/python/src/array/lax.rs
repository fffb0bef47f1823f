//! The functions of `keyfold.array.lax`, except for its loops and branches.

use keyfold::array::{Array, Index, Padding, resolve_axis, where_, with_default_device};
use pyo3::prelude::*;

use super::Value;
use super::arguments::{Count, Shape};
use super::convert::{ArrayLike, Arrays, Term, promoted};
use super::errors::{guarded, made};
use crate::errors::value_error;

functions_of_one_array! {
    define_plain:
    /// `1 / sqrt(x)`.
    rsqrt |x| 1 / x.sqrt();
    /// The error function.
    erf |x| x.erf();
    /// The inverse of `erf`.
    erf_inv |x| x.erfinv();
}

/// Complex numbers with the real parts `x` and the imaginary parts `y`.
#[pyfunction]
fn complex(x: Term, y: Term) -> PyResult<Value> {
    made(|| Array::complex(x, y))
}

/// `on_true` where `pred` is true, and `on_false` elsewhere.
#[pyfunction]
fn select(pred: Term, on_true: Term, on_false: Term) -> PyResult<Value> {
    made(|| where_(pred, on_true, on_false))
}

/// `x`, limited to the range from `min` to `max`.
#[pyfunction]
fn clamp(min: Term, x: ArrayLike, max: Term) -> PyResult<Value> {
    made(|| x.0.clip(min, max))
}

/// The `k` greatest elements along the last axis in falling order, and their positions.
#[pyfunction]
fn top_k(operand: ArrayLike, k: Count) -> PyResult<(Value, Value)> {
    let (values, positions) = guarded(|| operand.0.top_k(k.0))?;
    Ok((Value(values), Value(positions)))
}

/// The positions of a window of `size` along `axis`. A negative `start` counts from the end, and
/// the window is moved to lie inside the array.
fn window(operation: &str, array: &Array, axis: usize, start: &Array, size: usize) -> Array {
    let length = array.shape()[axis];
    assert!(
        size <= length,
        "{operation}: a window of {size} does not fit axis {axis} of {:?}",
        array.shape()
    );
    assert!(
        start.ndim() == 0 && start.dtype().is_integer(),
        "{operation}: the starts must be integers, with one scalar for each axis"
    );
    let start =
        keyfold::array::device_put(start, array.device()).saturate_cast(keyfold::array::DType::I32);
    let start = where_(start.less(0), &start + length, &start).clip(0, length - size);
    with_default_device(array.device(), || Array::arange(size)) + start
}

/// The index of a window. An axis that the window covers needs no positions.
fn windows(operation: &str, array: &Array, starts: Arrays, sizes: &[usize]) -> Vec<Index> {
    assert!(
        starts.0.len() == array.ndim() && sizes.len() == array.ndim(),
        "{operation}: shape {:?} needs a start and a size for each axis, not {} starts and \
         sizes {sizes:?}",
        array.shape(),
        starts.0.len()
    );
    let starts = promoted(starts.0);
    let cut = (0..sizes.len())
        .rfind(|&axis| sizes[axis] != array.shape()[axis])
        .map_or(0, |last| last + 1);
    let along = |axis: usize| {
        let positions = window(operation, array, axis, &starts[axis], sizes[axis]);
        positions.expand_dims(Vec::from_iter(1..cut - axis)).into()
    };
    (0..cut).map(along).collect()
}

/// The window of `slice_sizes` at `start_indices`, which may be traced. It is moved to lie inside.
#[pyfunction]
fn dynamic_slice(operand: ArrayLike, start_indices: Arrays, slice_sizes: Shape) -> PyResult<Value> {
    made(|| operand.0.get(windows("dynamic_slice", &operand.0, start_indices, &slice_sizes.0)))
}

/// `operand` with `update` written at `start_indices`, which are as for `dynamic_slice`.
#[pyfunction]
fn dynamic_update_slice(
    operand: ArrayLike,
    update: ArrayLike,
    start_indices: Arrays,
) -> PyResult<Value> {
    made(|| {
        let index = windows("dynamic_update_slice", &operand.0, start_indices, update.0.shape());
        operand.0.into_at(index).set(update.0)
    })
}

fn window_along(
    operation: &str,
    array: &Array,
    axis: i64,
    start: &Array,
    size: usize,
) -> Vec<Index> {
    let axis = resolve_axis(operation, axis, array.shape());
    let mut index = vec![Index::from(..); axis];
    index.push(window(operation, array, axis, start, size).into());
    index
}

/// `dynamic_slice` along one axis.
#[pyfunction]
#[pyo3(signature = (operand, start_index, slice_size, axis = 0))]
fn dynamic_slice_in_dim(
    operand: ArrayLike,
    start_index: ArrayLike,
    slice_size: Count,
    axis: i64,
) -> PyResult<Value> {
    let operand = operand.0;
    made(|| {
        operand.get(window_along("dynamic_slice", &operand, axis, &start_index.0, slice_size.0))
    })
}

/// `dynamic_update_slice` along one axis.
#[pyfunction]
fn dynamic_update_slice_in_dim(
    operand: ArrayLike,
    update: ArrayLike,
    start_index: ArrayLike,
    axis: i64,
) -> PyResult<Value> {
    const NAME: &str = "dynamic_update_slice";
    made(|| {
        let size = update.0.shape()[resolve_axis(NAME, axis, update.0.shape())];
        operand.0.at(window_along(NAME, &operand.0, axis, &start_index.0, size)).set(update.0)
    })
}

/// Where each letter of `wanted` is in `layout`.
fn axes_of(layout: &str, wanted: &str) -> Vec<usize> {
    let axes = Vec::from_iter(wanted.chars().filter_map(|letter| layout.find(letter)));
    assert!(
        axes.len() == 4 && layout.len() == 4,
        "conv_general_dilated: the layout {layout:?} must be an order of the letters {wanted}"
    );
    axes
}

/// Slides the filters `rhs` over the images `lhs`, in two dimensions and without dilation.
///
/// `padding` is "SAME", "VALID" or a pair `(before, after)` for each dimension. `dimension_numbers`
/// is `("NCHW", "OIHW", "NCHW")` by default. `("NHWC", "HWIO", "NHWC")` is the fastest.
#[pyfunction]
#[pyo3(signature = (lhs, rhs, window_strides, padding, *, dimension_numbers = None))]
fn conv_general_dilated(
    lhs: ArrayLike,
    rhs: ArrayLike,
    window_strides: [usize; 2],
    padding: &Bound<'_, PyAny>,
    dimension_numbers: Option<[String; 3]>,
) -> PyResult<Value> {
    let padding = match padding.extract::<String>().map(|name| name.to_uppercase()).as_deref() {
        Ok("SAME") => Padding::Same,
        Ok("VALID") => Padding::Valid,
        Ok(other) => return Err(value_error(format!("`padding` is {other:?}, not SAME or VALID"))),
        Err(_) => Padding::Explicit(padding.extract()?),
    };
    let [images, filters, result] =
        dimension_numbers.unwrap_or(["NCHW", "OIHW", "NCHW"].map(Into::into));
    made(|| {
        let images = lhs.0.permute_dims(axes_of(&images, "NHWC"));
        let features =
            images.conv2d(&rhs.0.permute_dims(axes_of(&filters, "HWIO")), window_strides, padding);
        axes_of(&result, "NHWC");
        features.permute_dims(axes_of("NHWC", &result))
    })
}

export!(
    complex, select, clamp, top_k, dynamic_slice, dynamic_update_slice, dynamic_slice_in_dim,
    dynamic_update_slice_in_dim, conv_general_dilated; define_plain
);
