//! Reductions and running totals.

use keyfold::array::{Array, Axes, DType, Index, where_};
use pyo3::prelude::*;

use crate::array::Value;
use crate::array::arguments::{Count, Integers, Out, along, reduced_axes};
use crate::array::convert::{ArrayLike, Term};
use crate::array::dtypes::ElementType;
use crate::array::errors::made;

fn cast(array: Array, dtype: Option<ElementType>) -> Array {
    match dtype {
        Some(dtype) => array.astype(dtype.0),
        None => array,
    }
}

/// `array` with `neutral` wherever there is a `mask` and it is false.
pub fn masked(
    array: Array,
    mask: Option<&ArrayLike>,
    neutral: impl Into<keyfold::array::Operand>,
) -> Array {
    let Some(ArrayLike(mask)) = mask else { return array };
    assert!(mask.dtype() == DType::Bool, "`where` must be of bools, not of {}", mask.dtype());
    where_(mask.broadcast_to(array.shape()), &array, array.full_like(neutral))
}

macro_rules! totals {
    ($($(#[$doc:meta])* $name:ident $method:ident $neutral:literal;)*) => {$(
        $(#[$doc])*
        #[pyfunction]
        #[pyo3(signature = (
            a, axis = None, dtype = None, out = None, keepdims = false, *, r#where = None,
        ))]
        fn $name(
            a: ArrayLike,
            axis: Option<Integers>,
            dtype: Option<ElementType>,
            #[expect(unused_variables)] out: Option<Out>,
            keepdims: bool,
            r#where: Option<ArrayLike>,
        ) -> PyResult<Value> {
            let axes = reduced_axes(&a.0, axis, keepdims);
            made(|| cast(masked(cast(a.0, dtype), r#where.as_ref(), $neutral).$method(axes), dtype))
        }
    )*};
}

totals! {
    /// The sum along `axis`, or of all elements. Only elements `where` a mask is true count.
    sum sum_axis 0;
    /// The product along `axis`, or of all elements. Only elements `where` a mask is true count.
    prod prod_axis 1;
}

macro_rules! plain {
    ($($(#[$doc:meta])* $name:ident $method:ident;)*) => {$(
        $(#[$doc])*
        #[pyfunction]
        #[pyo3(signature = (a, axis = None, out = None, keepdims = false))]
        pub fn $name(
            a: ArrayLike,
            axis: Option<Integers>,
            #[expect(unused_variables)] out: Option<Out>,
            keepdims: bool,
        ) -> PyResult<Value> {
            made(|| a.0.$method(reduced_axes(&a.0, axis, keepdims)))
        }
    )*};
}

plain! {
    /// Whether any element along `axis` is not zero.
    any any_axis;
    /// Whether no element along `axis` is zero.
    all all_axis;
    /// The position of the first greatest element along `axis`, or in the flattened array.
    argmax argmax_axis;
    /// The position of the first least element along `axis`, or in the flattened array.
    argmin argmin_axis;
}

macro_rules! extremes {
    ($($(#[$doc:meta])* $name:ident $method:ident $of_two:ident;)*) => {$(
        $(#[$doc])*
        ///
        /// `initial` counts as one more element. It is needed with a mask, `where`.
        #[pyfunction]
        #[pyo3(signature = (
            a, axis = None, out = None, keepdims = false, initial = None, r#where = None,
        ))]
        fn $name(
            a: ArrayLike,
            axis: Option<Integers>,
            #[expect(unused_variables)] out: Option<Out>,
            keepdims: bool,
            initial: Option<Term>,
            r#where: Option<ArrayLike>,
        ) -> PyResult<Value> {
            let axes = reduced_axes(&a.0, axis, keepdims);
            made(|| {
                let Some(initial) = initial else {
                    assert!(r#where.is_none(), "{}: `where` needs `initial`", stringify!($name));
                    return a.0.$method(axes);
                };
                if a.0.size() == 0 {
                    return a.0.sum_axis(axes).astype(a.0.dtype()).full_like(initial);
                }
                let extreme = masked(a.0, r#where.as_ref(), initial.clone()).$method(axes);
                extreme.$of_two(extreme.full_like(initial))
            })
        }
    )*};
}

extremes! {
    /// The greatest element along `axis`, or NaN if any element is NaN.
    max max_axis maximum;
    /// The least element along `axis`, or NaN if any element is NaN.
    min min_axis minimum;
}

macro_rules! spreads {
    ($($(#[$doc:meta])* $name:ident $python:literal $method:ident;)*) => {$(
        $(#[$doc])*
        #[pyfunction(name = $python)]
        #[pyo3(
            signature = (
                a, axis = None, dtype = None, out = None, ddof = Count(0), keepdims = false,
            ),
            text_signature = "(a, axis=None, dtype=None, out=None, ddof=0, keepdims=False)"
        )]
        fn $name(
            a: ArrayLike,
            axis: Option<Integers>,
            dtype: Option<ElementType>,
            #[expect(unused_variables)] out: Option<Out>,
            ddof: Count,
            keepdims: bool,
        ) -> PyResult<Value> {
            let axes = reduced_axes(&a.0, axis, keepdims);
            made(|| cast(at_least(a.0, dtype).$method(axes, ddof.0), dtype))
        }
    )*};
}

spreads! {
    /// The variance along `axis`: the sum of squared differences from the mean, over `n - ddof`.
    variance "var" var_axis;
    /// The standard deviation along `axis`, which is the square root of `var`.
    standard_deviation "std" std_axis;
}

/// `array` in a type that holds both its own values and those of `dtype`.
fn at_least(array: Array, dtype: Option<ElementType>) -> Array {
    let common = dtype.map(|dtype| ElementType(dtype.0.promote(array.dtype())));
    cast(array, common)
}

fn masked_mean(array: Array, axes: Axes, mask: &ArrayLike) -> Array {
    let array = array.to_float();
    let count = mask.0.broadcast_to(array.shape()).sum_axis(axes.clone());
    let wide = array.astype(array.dtype().promote(DType::F32));
    (masked(wide, Some(mask), 0).sum_axis(axes) / count).astype(array.dtype())
}

/// The mean along `axis`, or of all elements. Only elements `where` a mask is true count.
#[pyfunction]
#[pyo3(signature = (a, axis = None, dtype = None, out = None, keepdims = false, *, r#where = None))]
fn mean(
    a: ArrayLike,
    axis: Option<Integers>,
    dtype: Option<ElementType>,
    #[expect(unused_variables)] out: Option<Out>,
    keepdims: bool,
    r#where: Option<ArrayLike>,
) -> PyResult<Value> {
    let axes = reduced_axes(&a.0, axis, keepdims);
    made(|| {
        let array = at_least(a.0, dtype);
        let mean = match r#where {
            Some(mask) => masked_mean(array, axes, &mask),
            None => array.mean_axis(axes),
        };
        cast(mean, dtype)
    })
}

/// The sum along `axis` of the elements that are not NaN.
#[pyfunction]
#[pyo3(signature = (a, axis = None, *, keepdims = false))]
fn nansum(a: ArrayLike, axis: Option<Integers>, keepdims: bool) -> PyResult<Value> {
    let axes = reduced_axes(&a.0, axis, keepdims);
    made(|| where_(a.0.isnan(), 0, &a.0).sum_axis(axes))
}

/// The mean along `axis` of the elements that are not NaN.
#[pyfunction]
#[pyo3(signature = (a, axis = None, *, keepdims = false))]
fn nanmean(a: ArrayLike, axis: Option<Integers>, keepdims: bool) -> PyResult<Value> {
    let axes = reduced_axes(&a.0, axis, keepdims);
    made(|| masked_mean(a.0.clone(), axes, &ArrayLike(!a.0.isnan())))
}

/// The mean along `axis` under `weights`, which have the shape of `a` or are a vector along `axis`.
#[pyfunction]
#[pyo3(signature = (a, axis = None, weights = None, *, keepdims = false))]
fn average(
    a: ArrayLike,
    axis: Option<i64>,
    weights: Option<ArrayLike>,
    keepdims: bool,
) -> PyResult<Value> {
    let a = a.0;
    let axes = reduced_axes(&a, axis.map(Integers::one), keepdims);
    made(|| {
        let Some(ArrayLike(mut weights)) = weights else { return a.mean_axis(axes) };
        if let Some(axis) = axis.filter(|_| weights.ndim() == 1) {
            let later = a.ndim() - keyfold::array::resolve_axis("average", axis, a.shape());
            weights = weights.expand_dims(Vec::from_iter(1..later)).broadcast_to(a.shape());
        }
        assert!(
            weights.shape() == a.shape(),
            "average: weights of shape {:?} do not fit shape {:?}; give an `axis` for a vector",
            weights.shape(),
            a.shape()
        );
        (a.to_float() * &weights).sum_axis(axes.clone()) / weights.sum_axis(axes)
    })
}

/// The number of elements along `axis` that are not zero.
#[pyfunction]
#[pyo3(signature = (a, axis = None, keepdims = false))]
fn count_nonzero(a: ArrayLike, axis: Option<Integers>, keepdims: bool) -> PyResult<Value> {
    made(|| a.0.astype(DType::Bool).sum_axis(reduced_axes(&a.0, axis, keepdims)))
}

macro_rules! running {
    ($($(#[$doc:meta])* $name:ident;)*) => {$(
        $(#[$doc])*
        #[pyfunction]
        #[pyo3(signature = (a, axis = None, dtype = None))]
        fn $name(a: ArrayLike, axis: Option<i64>, dtype: Option<ElementType>) -> PyResult<Value> {
            made(|| {
                let (array, axis) = along(cast(a.0, dtype), axis);
                cast(array.$name(axis), dtype)
            })
        }
    )*};
}

running! {
    /// The running sums along `axis`, or of the flattened array.
    cumsum;
    /// The running products along `axis`, or of the flattened array.
    cumprod;
}

/// The differences of neighbours along `axis`, taken `n` times.
#[pyfunction]
#[pyo3(signature = (a, n = Count(1), axis = -1), text_signature = "(a, n=1, axis=-1)")]
fn diff(a: ArrayLike, n: Count, axis: i64) -> PyResult<Value> {
    let difference = |lines: Array, _| {
        let [later, earlier] = [Index::from(1..), Index::from(..-1)].map(|part| lines.get(part));
        if lines.dtype() == DType::Bool { later ^ earlier } else { later - earlier }
    };
    made(|| {
        let lines = a.0.moveaxis(axis, 0);
        (0..n.0.min(lines.shape()[0])).fold(lines, difference).moveaxis(0, axis)
    })
}

export!(
    sum,
    prod,
    any,
    all,
    argmax,
    argmin,
    max,
    min,
    variance,
    standard_deviation,
    mean,
    nansum,
    nanmean,
    average,
    count_nonzero,
    cumsum,
    cumprod,
    diff
);
