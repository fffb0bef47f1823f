//! Functions of two or three operands. They broadcast, and promote to a common type.

use keyfold_backend::{Binary, DType, Elementwise};

use super::division::{Part, divide};
use crate::dispatch::return_from_one_plan;
use crate::operand::{convert, inexact, promote, result_type};
use crate::primitives::bind;
use crate::{Array, Operand, where_};

/// The operands of `op`, in the type that it works in.
#[track_caller]
pub(super) fn operands_of(op: Binary, left: Operand, right: Operand) -> [Array; 2] {
    let operands = [left, right];
    let dtype = match (op, result_type(&operands)) {
        (Binary::Divide, dtype) => inexact(dtype),
        (Binary::Remainder | Binary::Power, DType::Bool) => DType::I32,
        (_, dtype) => dtype,
    };
    convert(&Elementwise::Binary(op), operands, dtype)
}

#[track_caller]
pub(super) fn primitive(op: Binary, operands: [Array; 2]) -> Array {
    bind(Elementwise::Binary(op), operands)
}

/// Applies `op` as the operators define it: a remainder takes the divisor's sign.
#[track_caller]
pub(super) fn apply(op: Binary, operands: [Array; 2]) -> Array {
    match op {
        Binary::Remainder => divide(&operands[0], &operands[1], Part::Remainder),
        _ => primitive(op, operands),
    }
}

impl Array {
    /// Rust's `%`, for operands of one type.
    pub(crate) fn truncated_remainder(&self, divisor: &Self) -> Self {
        primitive(Binary::Remainder, [self.clone(), divisor.clone()])
    }

    /// The larger of each pair, or NaN if either is NaN.
    ///
    /// ```
    /// # use keyfold_array::prelude::*;
    /// let x = Array::from([-2, 0, 2]);
    /// assert_eq!(x.maximum(0), Array::from([0, 0, 2]));
    /// assert_eq!(x.clip(-1, 1), Array::from([-1, 0, 1]));
    /// ```
    #[track_caller]
    pub fn maximum(&self, other: impl Into<Operand>) -> Self {
        primitive(Binary::Maximum, operands_of(Binary::Maximum, self.into(), other.into()))
    }

    /// The smaller of each pair, or NaN if either is NaN.
    #[track_caller]
    pub fn minimum(&self, other: impl Into<Operand>) -> Self {
        primitive(Binary::Minimum, operands_of(Binary::Minimum, self.into(), other.into()))
    }

    /// `self.maximum(low).minimum(high)`.
    #[track_caller]
    pub fn clip(&self, low: impl Into<Operand>, high: impl Into<Operand>) -> Self {
        let [x, low, high] = &promote(&"clip", [self.into(), low.into(), high.into()]);
        return_from_one_plan!(Self::clip, [x, low, high]);
        x.maximum(low).minimum(high)
    }

    /// The quotient rounded down. It matches `%`, whose result takes the divisor's sign.
    ///
    /// ```
    /// # use keyfold_array::prelude::*;
    /// let x = Array::from([7, -7]);
    /// assert_eq!((x.floor_divide(2), &x % 2), (Array::from([3, -4]), Array::from([1, 1])));
    /// ```
    #[track_caller]
    pub fn floor_divide(&self, other: impl Into<Operand>) -> Self {
        let [x, y] = operands_of(Binary::Remainder, self.into(), other.into());
        divide(&x, &y, Part::Quotient)
    }

    /// Each element to the power `exponent`. A Rust integer is applied by multiplying, and so is
    /// a Rust float from -1 to 3 without a fraction. A Rust 0.5 takes the square root.
    ///
    /// ```
    /// # use keyfold_array::prelude::*;
    /// assert_eq!(Array::from([2, -3]).power(3), Array::from([8, -27]));
    /// assert_eq!(Array::from([4, 9]).power(0.5), Array::from([2.0, 3.0]));
    /// ```
    #[track_caller]
    pub fn power(&self, exponent: impl Into<Operand>) -> Self {
        let exponent = exponent.into();
        let Some(integer) = exponent.integer() else {
            let float = exponent.float();
            let [base, exponent] = operands_of(Binary::Power, self.into(), exponent);
            return match float {
                Some(small @ (-1.0 | 0.0 | 1.0 | 2.0 | 3.0)) => base.integer_power(small as i128),
                Some(0.5) if base.dtype().is_float() => base.half_power(),
                _ => primitive(Binary::Power, [base, exponent]),
            };
        };
        assert!(
            integer >= 0 || self.dtype().is_inexact(),
            "power: {} cannot take the negative exponent {integer}; convert it to a float",
            self.ty
        );
        self.integer_power(integer)
    }

    /// Unlike the square root, a power is positive for -0 and for negative infinity.
    #[track_caller]
    fn half_power(&self) -> Self {
        return_from_one_plan!(Self::half_power, [self]);
        where_(self.equal(f64::NEG_INFINITY), f64::INFINITY, (self + 0.0).sqrt())
    }

    #[track_caller]
    fn integer_power(&self, integer: i128) -> Self {
        return_from_one_plan!(Self::integer_power, [self], integer);
        let [base, _] = operands_of(Binary::Power, self.into(), 1.into());
        let count = integer.unsigned_abs();
        let Some(top) = count.checked_ilog2() else { return base.ones_like() };
        let power = (0..top).rev().fold(base.clone(), |power, bit| match count >> bit & 1 {
            0 => power.square(),
            _ => power.square() * &base,
        });
        if integer < 0 { 1.0 / power } else { power }
    }

    /// `self * factor + term`, rounded once. Integers become floats.
    ///
    /// ```
    /// # use keyfold_array::prelude::*;
    /// assert_eq!(Array::from([1.0, 2.0]).mul_add(3.0, 1.0), Array::from([4.0, 7.0]));
    /// ```
    #[track_caller]
    pub fn mul_add(&self, factor: impl Into<Operand>, term: impl Into<Operand>) -> Self {
        let base = self.astype(inexact(self.dtype()));
        bind(Elementwise::MulAdd, promote(&"mul_add", [base.into(), factor.into(), term.into()]))
    }
}
