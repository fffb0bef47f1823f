//! The formulas that the portable kernels compute, and the emitter and the C export translate.
//!
//! Reordering a formula's operations may change its bits, and the emitter's use of registers.

use std::cell::RefCell;
use std::f32::consts::{FRAC_1_SQRT_2, LOG2_E};

use keyfold_backend::Binary::{Add, And, Or, ShiftLeft, ShiftRight, Subtract};
use keyfold_backend::Unary;

use super::arithmetic::{Arithmetic, Op, Value};

/// ln 2 in two parts. The first has few enough bits that its product with an exponent is exact.
pub const LN_2: (f32, f32) = (0.693_359_4, -2.121_944_4e-4);

/// Adding this number rounds a float to an integer, which is left in the low bits.
pub const ROUNDER: f32 = 12_582_912.0;
/// Outside this range, `exp` is 0 or infinite.
const EXP_RANGE: [f32; 2] = [-104.0, 89.0];
/// `exp` near 0. Every polynomial here has its highest power first.
const EXP_SERIES: [f32; 7] =
    [0.001_381_461_3, 0.008_368_71, 0.041_668_39, 0.166_665_21, 0.499_999_94, 1.0, 1.0];

/// The first value at which the ratio of the two polynomials below reaches 1.
pub const TANH_SATURATION: f32 = 8.093_031;
/// The numerator and the denominator of `tanh(x) / x`, as polynomials in `x^2`.
pub const TANH: [[f32; 5]; 2] = [
    [1.471_139_4e-8, 2.155_528_1e-5, 0.003_552_083_4, 0.134_283_53, 1.0],
    [8.321_276e-7, 0.000_337_866_3, 0.026_091_123, 0.467_616_8, 1.0],
];

/// The three parts of the series of `log`.
const LOG_SERIES: [[f32; 3]; 3] = [
    [7.037_683_6e-2, -1.151_461e-1, 1.167_699_84e-1],
    [-1.242_014_1e-1, 1.424_932_3e-1, -1.666_805_7e-1],
    [2.000_071_4e-1, -2.499_999_4e-1, 3.333_333e-1],
];

/// Below this magnitude, `log1p` uses the ratio of the two polynomials in [`LOG1P`].
pub const LOG1P_NEAR: f32 = 0.414_213_57;
/// The numerator and the denominator of `log1p`'s rational approximation.
pub const LOG1P: [[f32; 7]; 2] = [
    [4.527e-5, 0.498_541_03, 6.578_732_5, 29.911_919, 60.949_67, 57.112_965, 20.039_553],
    [1.0, 15.062_909, 83.047_57, 221.762_4, 309.098_72, 216.427_89, 60.118_66],
];

/// Giles's polynomial for the tails of `erfinv`, with the highest power first.
#[rustfmt::skip]
pub const ERFINV_TAIL: [f32; 9] = [
    -2.002_142_6e-4, 1.009_505_6e-4, 1.349_343_2e-3, -3.673_428_4e-3, 5.739_507_7e-3,
    -7.622_461_3e-3, 9.438_870_5e-3, 1.001_674, 2.832_976_8,
];
/// Giles's polynomial for the centre of `erfinv`.
#[rustfmt::skip]
pub const ERFINV_CENTRE: [f32; 9] = [
    2.810_226_4e-8, 3.432_739_4e-7, -3.523_387_7e-6, -4.391_506_5e-6, 2.185_808_7e-4,
    -1.253_725e-3, -4.177_681_6e-3, 0.246_640_73, 1.501_409_4,
];

/// The operations of `function`, if it has a formula. An operand is the index of an earlier
/// operation, and the last operation gives the result.
pub fn formula(function: Unary) -> Option<Vec<Op<usize>>> {
    let ops = RefCell::new(vec![Op::Argument]);
    let x = Value(&ops, 0);
    match function {
        Unary::Exp => x.exp(),
        Unary::Log => x.log(),
        Unary::Log1p => x.log1p(),
        Unary::Tanh => x.tanh(),
        Unary::Erfinv => x.erfinv(),
        _ => return None,
    };
    Some(ops.into_inner())
}

impl<A: Arithmetic> Value<A> {
    /// The polynomial with these coefficients, by Horner's rule.
    #[inline(always)]
    pub fn polynomial<const N: usize>(self, coefficients: [f32; N]) -> Self {
        let mut sum = self.constant(coefficients[0]);
        let mut next = 1;
        while next < N {
            sum = sum.mul_add(self, coefficients[next]);
            next += 1;
        }
        sum
    }

    /// Limits the value to a range, and lets NaN through.
    #[inline(always)]
    pub fn clamp(self, low: f32, high: f32) -> Self {
        self.constant(low).greater(self.constant(high).lesser(self))
    }

    #[inline(always)]
    fn power_of_two(self) -> Self {
        self.integer(Add, 127).integer(ShiftLeft, 23).bits_to_float()
    }

    /// `2^n e^r` with `|r| <= ln 2 / 2`, by a minimax polynomial in `r`.
    #[inline(always)]
    pub fn exp(self) -> Self {
        let x = self.clamp(EXP_RANGE[0], EXP_RANGE[1]);
        let rounder = x.constant(ROUNDER);
        let shifted = x.mul_add(LOG2_E, rounder);
        let n = shifted - rounder;
        let series = n.mul_add(-LN_2.1, n.mul_add(-LN_2.0, x)).polynomial(EXP_SERIES);
        // `2^n` is out of range where the result is subnormal or near the largest float, so it is
        // applied in two factors.
        let exponent = shifted.bits().integer(Subtract, ROUNDER.to_bits());
        let half = exponent.integer(ShiftRight, 1);
        let other_half = exponent.integer(Subtract, half);
        series * half.power_of_two() * other_half.power_of_two()
    }

    /// A minimax rational function, `x P(x^2) / Q(x^2)`.
    #[inline(always)]
    pub fn tanh(self) -> Self {
        let x = self.clamp(-TANH_SATURATION, TANH_SATURATION);
        let square = x * x;
        x * square.polynomial(TANH[0]) / square.polynomial(TANH[1])
    }

    /// Cephes' approximation, in the order of operations of JAX's CPU backend, which makes the
    /// samplers equal to JAX's to the last bit.
    #[inline(always)]
    pub fn log(self) -> Self {
        let is_subnormal = self.is_less(f32::MIN_POSITIVE);
        let (x, exponent) = is_subnormal.select(self * 8_388_608.0, self).log_reduce();
        let result = x.log_series(exponent - is_subnormal.then_or_zero(23.0));
        let result = self.is_less(f32::INFINITY).select(result, self);
        let result = self.is_equal(0.0).select(f32::NEG_INFINITY, result);
        self.is_less(0.0).select(f32::NAN, result)
    }

    /// `(x, e)` with `self = (1 + x) 2^e` and `x` near 0, for a positive normal value.
    #[inline(always)]
    pub fn log_reduce(self) -> (Self, Self) {
        let bits = self.bits();
        let exponent = bits.integer(ShiftRight, 23).integer(Subtract, 126).signed_to_float();
        let mantissa = bits.integer(And, 0x007f_ffff).integer(Or, 0x3f00_0000).bits_to_float();
        let is_low = mantissa.is_less(FRAC_1_SQRT_2);
        let exponent = exponent - is_low.then_or_zero(1.0);
        let doubling = is_low.then_or_zero(mantissa);
        (mantissa - 1.0 + doubling, exponent)
    }

    /// `log((1 + self) 2^exponent)`, for the results of [`Self::log_reduce`].
    #[inline(always)]
    pub fn log_series(self, exponent: Self) -> Self {
        let square = self * self;
        let cube = square * self;
        let tail = self.polynomial(LOG_SERIES[0]);
        let tail = tail.mul_add(cube, self.polynomial(LOG_SERIES[1]));
        let tail = tail.mul_add(cube, self.polynomial(LOG_SERIES[2]));
        let tail = tail.mul_add(cube, exponent * LN_2.1);
        exponent.mul_add(LN_2.0, square.mul_add(-0.5, self) + tail)
    }

    /// `log(1 + self)`, from the same source as [`Self::log`].
    #[inline(always)]
    pub fn log1p(self) -> Self {
        let near_zero = self.log1p_series(self.log1p_ratio());
        let elsewhere = (self + 1.0).log();
        self.is_near_zero().select(near_zero, elsewhere)
    }

    #[inline(always)]
    pub fn is_near_zero(self) -> Self {
        self.abs().is_less(LOG1P_NEAR)
    }

    #[inline(always)]
    pub fn log1p_ratio(self) -> Self {
        self.polynomial(LOG1P[0]) / self.polynomial(LOG1P[1])
    }

    #[inline(always)]
    pub fn log1p_series(self, ratio: Self) -> Self {
        let square = self * self;
        self + square.mul_add(-0.5, self * square * ratio)
    }

    /// The single-precision form of Giles, "Approximating the erfinv function" (2010).
    #[inline(always)]
    pub fn erfinv(self) -> Self {
        let w = -(-(self * self)).log1p();
        let centre = (w - 2.5).polynomial(ERFINV_CENTRE);
        let tail = (w.sqrt() - 3.0).polynomial(ERFINV_TAIL);
        let scale = w.is_less(5.0).select(centre, tail);
        self * self.abs().is_equal(1.0).select(f32::INFINITY, scale)
    }
}
