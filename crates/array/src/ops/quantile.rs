//! Quantiles and medians.

use keyfold_backend::DType;

use crate::dispatch::return_from_one_plan;
use crate::operand::inexact;
use crate::types::Shape;
use crate::{Array, Axes, Operand, s, where_};

impl Array {
    /// The quantiles `q` along `axes`, interpolated linearly between the two nearest elements.
    ///
    /// `q` is a scalar or a vector of numbers from 0 to 1, and a number outside that range counts as
    /// the nearer end. The result has the shape of `q` followed by the remaining axes. It is a
    /// float, and is NaN where any element is NaN.
    ///
    /// ```
    /// # use keyfold_array::prelude::*;
    /// let x = Array::from([[0.0, 8.0, 4.0], [1.0, 2.0, 3.0]]);
    /// assert_eq!(x.quantile_axis(0.25, 1), Array::from([2.0, 1.5]));
    /// assert_eq!(x.quantile_axis(Array::from([0.0, 0.5, 1.0]), keepdims(1)).shape(), [3, 2, 1]);
    /// ```
    ///
    /// # Panics
    /// If there are no elements along `axes`.
    #[track_caller]
    pub fn quantile_axis(&self, q: impl Into<Operand>, axes: impl Into<Axes>) -> Self {
        check_ordered("quantile", self);
        let working = inexact(self.dtype()).promote(DType::F32);
        let q = q.into();
        if let Some(q) = q.array() {
            check_ordered("quantile", q);
        }
        let q = q.into_array("quantile", working, self.device);
        assert!(
            q.ndim() <= 1,
            "quantile: q must be a scalar or a vector, not of shape {:?}",
            q.shape()
        );
        let axes = axes.into();
        return_from_one_plan!(Self::quantile_axis, [self, &q], axes);
        let samples = Samples::new("quantile", self, axes);
        let ranks = q.reshape([1, q.size()]) * (samples.len() - 1);
        let below = ranks.floor();
        let weight = &ranks - &below;
        let [low, high] = [below, ranks.ceil()].map(|ranks| {
            let ranks = ranks.saturate_cast(DType::I32).clip(0, samples.len() - 1);
            samples.at_ranks(&ranks).astype(working)
        });
        samples.finish(low * (1 - &weight) + high * weight, q.shape())
    }

    /// [`Self::quantile_axis`] over all elements. The result has the shape of `q`.
    ///
    /// ```
    /// # use keyfold_array::prelude::*;
    /// assert_eq!(Array::arange(5).quantile(Array::from([0.25, 0.875])), Array::from([1.0, 3.5]));
    /// ```
    #[track_caller]
    pub fn quantile(&self, q: impl Into<Operand>) -> Self {
        self.quantile_axis(q, Axes::all(self.ndim()))
    }

    /// The middle element along `axes`, or the mean of the two middle elements. The result has the
    /// remaining axes. It is a float, and is NaN where any element is NaN.
    ///
    /// ```
    /// # use keyfold_array::prelude::*;
    /// assert_eq!(Array::from([[1, 9, 2], [6, 4, 5]]).median_axis(1), Array::from([2.0, 5.0]));
    /// ```
    ///
    /// # Panics
    /// If there are no elements along `axes`.
    #[track_caller]
    pub fn median_axis(&self, axes: impl Into<Axes>) -> Self {
        let axes = axes.into();
        return_from_one_plan!(Self::median_axis, [self], axes);
        let samples = Samples::new("median", self, axes);
        let [low, high] = [(samples.len() - 1) / 2, samples.len() / 2]
            .map(|rank| samples.at_ranks(&self.scalar_as(rank, DType::I32).reshape([1, 1])));
        samples.finish((low + high) * 0.5, &[])
    }

    /// [`Self::median_axis`] over all elements, which gives a scalar.
    ///
    /// ```
    /// # use keyfold_array::prelude::*;
    /// assert_eq!(Array::from([[1, 9], [2, 3]]).median(), Array::from(2.5));
    /// ```
    #[track_caller]
    pub fn median(&self) -> Self {
        self.median_axis(Axes::all(self.ndim()))
    }
}

/// An array as one sorted row of floats for each result of a reduction.
struct Samples {
    rows: Array,
    result_shape: Shape,
}

impl Samples {
    #[track_caller]
    fn new(operation: &str, array: &Array, axes: Axes) -> Self {
        check_ordered(operation, array);
        let shape = array.shape();
        let mut reduced = axes.resolve(operation, shape.len(), shape);
        reduced.sort_unstable();
        let len: usize = reduced.iter().map(|&axis| shape[axis]).product();
        assert!(len > 0, "{operation}: there are no elements along axes {reduced:?} of {shape:?}");
        let kept_len = |axis: usize| match reduced.contains(&axis) {
            true => axes.keepdims.then_some(1),
            false => Some(shape[axis]),
        };
        let others = (0..shape.len()).filter(|axis| !reduced.contains(axis));
        let moved =
            array.to_float().permute_dims(others.chain(reduced.clone()).collect::<Vec<_>>());
        let rows = moved.reshape([array.size() / len, len]);
        let result_shape = (0..shape.len()).filter_map(kept_len).collect();
        Self { rows: rows.sort(1), result_shape }
    }

    fn len(&self) -> usize {
        self.rows.shape()[1]
    }

    /// The elements, `[rows, count]`, that sorting would put at the positions `ranks`, `[1, count]`.
    #[track_caller]
    fn at_ranks(&self, ranks: &Array) -> Array {
        self.rows.pick_along(ranks, 1)
    }

    /// Brings `statistics`, `[rows, count]`, to the result's type and shape, after `leading` axes.
    fn finish(&self, statistics: Array, leading: &[usize]) -> Array {
        let has_nan = self.rows.get(s![.., -1..]).isnan();
        let statistics = where_(has_nan, f64::NAN, statistics).astype(self.rows.dtype());
        statistics.transpose().reshape([leading, &self.result_shape].concat())
    }
}

/// Refuses complex numbers, for an operation that needs to order its elements.
#[track_caller]
pub(super) fn check_ordered(operation: &str, array: &Array) {
    assert!(
        !array.dtype().is_complex(),
        "{operation}: {} is not a type that it takes; use `abs` or `real`",
        array.dtype()
    );
}
