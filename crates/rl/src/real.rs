//! Formulas that the host computes in `f64`, and that compiled code computes on `f32` arrays.

use std::ops::{Add, Div, Mul, Sub};

use keyfold_array::{Array, DType, where_};

/// A number on the host, or an array of numbers. A formula over this trait is written once for both.
pub(crate) trait Real:
    Clone + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self> + Div<Output = Self>
{
    /// `value`, with the shape and the device of `self`.
    fn constant(&self, value: f64) -> Self;

    fn root(self) -> Self;

    fn at_least(self, least: Self) -> Self;

    /// `then` where `self` is above `limit`, and `otherwise` elsewhere.
    fn if_above(&self, limit: f64, then: Self, otherwise: Self) -> Self;

    fn squared(&self) -> Self {
        self.clone() * self.clone()
    }

    fn inverse(self) -> Self {
        self.constant(1.0) / self
    }
}

impl Real for f64 {
    fn constant(&self, value: f64) -> Self {
        value
    }

    fn root(self) -> Self {
        self.sqrt()
    }

    fn at_least(self, least: Self) -> Self {
        self.max(least)
    }

    fn if_above(&self, limit: f64, then: Self, otherwise: Self) -> Self {
        if *self > limit { then } else { otherwise }
    }
}

impl Real for Array {
    fn constant(&self, value: f64) -> Self {
        self.full_like(value)
    }

    fn root(self) -> Self {
        self.sqrt()
    }

    fn at_least(self, least: Self) -> Self {
        self.maximum(least)
    }

    fn if_above(&self, limit: f64, then: Self, otherwise: Self) -> Self {
        where_(self.greater(limit), then, otherwise)
    }
}

/// Applies one formula, which is given in both its forms, to vectors of one length. The results are
/// `f32`. Inputs of `f64` are computed on the host, since a GPU may have no `f64`.
pub(crate) fn elementwise<const I: usize, const O: usize>(
    inputs: [&Array; I],
    on_host: impl Fn([f64; I]) -> [f64; O],
    on_arrays: impl Fn([Array; I]) -> [Array; O],
) -> [Array; O] {
    if inputs[0].dtype() != DType::F64 {
        return on_arrays(inputs.map(Array::clone));
    }
    let inputs = inputs.map(Array::as_slice::<f64>);
    std::array::from_fn(|output| {
        let value = |at: usize| on_host(inputs.map(|input| input[at]))[output] as f32;
        Array::from(Vec::from_iter((0..inputs[0].len()).map(value)))
    })
}
