//! The functions of [`crate::math`], operation for operation.

use std::f32::consts::{FRAC_1_SQRT_2, LOG2_E};

use super::arithmetic::{EQUAL, LESS, SIGN};
use super::block::{Block, Bundle};
use super::opcodes::*;
use crate::math::*;

impl Block {
    fn polynomial(&mut self, x: &Bundle, coefficients: &[f32]) -> Bundle {
        let first = self.float(coefficients[0]);
        coefficients[1..].iter().fold(first, |sum, &next| {
            let next = self.float(next);
            self.fused(&sum, x, &next)
        })
    }

    /// `factor * x + y`, rounded once.
    fn scaled_plus(&mut self, factor: f32, x: &Bundle, y: &Bundle) -> Bundle {
        let factor = self.float(factor);
        self.fused(x, &factor, y)
    }

    fn clamp(&mut self, x: &Bundle, low: f32, high: f32) -> Bundle {
        let high = self.float(high);
        let x = self.binary(LESSER_OF, &high, x);
        let low = self.float(low);
        self.binary(GREATER_OF, &low, &x)
    }

    fn is(&mut self, x: &Bundle, predicate: u8, value: f32) -> Bundle {
        let value = self.float(value);
        self.binary_by(COMPARE, predicate, x, &value)
    }

    fn unless(&mut self, mask: &Bundle, exception: f32, otherwise: &Bundle) -> Bundle {
        let exception = self.float(exception);
        self.select(mask, &exception, otherwise)
    }

    fn power_of_two(&mut self, exponent: &Bundle) -> Bundle {
        let biased = self.with_word(ADD_WORDS, exponent, 127);
        self.with_word(SHIFT_LEFT, &biased, 23)
    }

    pub(super) fn exp(&mut self, x: &Bundle) -> Bundle {
        let x = self.clamp(x, EXP_RANGE[0], EXP_RANGE[1]);
        let rounder = self.float(ROUNDER);
        let shifted = self.scaled_plus(LOG2_E, &x, &rounder);
        let whole = self.binary(SUBTRACT, &shifted, &rounder);
        let rest = self.scaled_plus(-LN_2.0, &whole, &x);
        let rest = self.scaled_plus(-LN_2.1, &whole, &rest);
        let series = self.polynomial(&rest, &EXP_SERIES);
        let exponent = self.with_float(SUBTRACT_WORDS, &shifted, ROUNDER);
        let half = self.with_word(SHIFT_RIGHT_SIGNED, &exponent, 1);
        let other_half = self.binary(SUBTRACT_WORDS, &exponent, &half);
        [half, other_half].iter().fold(series, |product, exponent| {
            let factor = self.power_of_two(exponent);
            self.binary(MULTIPLY, &product, &factor)
        })
    }

    pub(super) fn tanh(&mut self, x: &Bundle) -> Bundle {
        let x = self.clamp(x, -TANH_SATURATION, TANH_SATURATION);
        let square = self.binary(MULTIPLY, &x, &x);
        let even = self.polynomial(&square, &TANH[0]);
        let above = self.binary(MULTIPLY, &x, &even);
        let below = self.polynomial(&square, &TANH[1]);
        self.binary(DIVIDE, &above, &below)
    }

    pub(super) fn log(&mut self, value: &Bundle) -> Bundle {
        let is_subnormal = self.is(value, LESS, f32::MIN_POSITIVE);
        let scaled = self.with_float(MULTIPLY, value, 8_388_608.0);
        let normal = self.select(&is_subnormal, &scaled, value);
        let (x, exponent) = self.log_reduce(&normal);
        let correction = self.with_float(AND, &is_subnormal, 23.0);
        let exponent = self.binary(SUBTRACT, &exponent, &correction);
        let result = self.log_series(&x, &exponent);

        let is_finite = self.is(value, LESS, f32::INFINITY);
        let result = self.select(&is_finite, &result, value);
        let is_zero = self.is(value, EQUAL, 0.0);
        let result = self.unless(&is_zero, f32::NEG_INFINITY, &result);
        let is_negative = self.is(value, LESS, 0.0);
        self.unless(&is_negative, f32::NAN, &result)
    }

    fn log_reduce(&mut self, value: &Bundle) -> (Bundle, Bundle) {
        let biased = self.with_word(SHIFT_RIGHT, value, 23);
        let exponent = self.with_word(SUBTRACT_WORDS, &biased, 126);
        let exponent = self.unary(TO_FLOAT, &exponent);
        let fraction = self.with_word(AND, value, 0x007f_ffff);
        let mantissa = self.with_word(OR, &fraction, 0x3f00_0000);
        let is_low = self.is(&mantissa, LESS, FRAC_1_SQRT_2);
        let one_if_low = self.with_float(AND, &is_low, 1.0);
        let exponent = self.binary(SUBTRACT, &exponent, &one_if_low);
        let again = self.binary(AND, &is_low, &mantissa);
        let less_one = self.with_float(SUBTRACT, &mantissa, 1.0);
        (self.binary(ADD, &less_one, &again), exponent)
    }

    fn log_series(&mut self, x: &Bundle, exponent: &Bundle) -> Bundle {
        let square = self.binary(MULTIPLY, x, x);
        let cube = self.binary(MULTIPLY, &square, x);
        let mut tail = self.polynomial(x, &LOG_SERIES[0]);
        for coefficients in &LOG_SERIES[1..] {
            let next = self.polynomial(x, coefficients);
            tail = self.fused(&tail, &cube, &next);
        }
        let last = self.with_float(MULTIPLY, exponent, LN_2.1);
        let tail = self.fused(&tail, &cube, &last);
        let head = self.scaled_plus(-0.5, &square, x);
        let sum = self.binary(ADD, &head, &tail);
        self.scaled_plus(LN_2.0, exponent, &sum)
    }

    pub(super) fn log1p(&mut self, x: &Bundle) -> Bundle {
        let [above, below] = LOG1P.map(|coefficients| self.polynomial(x, &coefficients));
        let ratio = self.binary(DIVIDE, &above, &below);
        let square = self.binary(MULTIPLY, x, x);
        let cube = self.binary(MULTIPLY, x, &square);
        let tail = self.binary(MULTIPLY, &cube, &ratio);
        let tail = self.scaled_plus(-0.5, &square, &tail);
        let near_zero = self.binary(ADD, x, &tail);

        let plus_one = self.with_float(ADD, x, 1.0);
        let plain = self.log(&plus_one);
        let magnitude = self.with_word(AND, x, !SIGN);
        let is_near = self.is(&magnitude, LESS, LOG1P_NEAR);
        self.select(&is_near, &near_zero, &plain)
    }

    pub(super) fn erfinv(&mut self, x: &Bundle) -> Bundle {
        let square = self.binary(MULTIPLY, x, x);
        let negated = self.with_word(XOR, &square, SIGN);
        let logarithm = self.log1p(&negated);
        let w = self.with_word(XOR, &logarithm, SIGN);
        let near = self.with_float(SUBTRACT, &w, 2.5);
        let centre = self.polynomial(&near, &ERFINV_CENTRE);
        let root = self.unary(SQRT, &w);
        let far = self.with_float(SUBTRACT, &root, 3.0);
        let tail = self.polynomial(&far, &ERFINV_TAIL);
        let is_central = self.is(&w, LESS, 5.0);
        let scale = self.select(&is_central, &centre, &tail);
        let magnitude = self.with_word(AND, x, !SIGN);
        let is_end = self.is(&magnitude, EQUAL, 1.0);
        let scale = self.unless(&is_end, f32::INFINITY, &scale);
        self.binary(MULTIPLY, x, &scale)
    }
}
