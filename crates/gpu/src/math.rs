//! Functions of floats. A shader's own functions are too inaccurate near 0 and 1, and may assume
//! that NaN and infinity never occur, so special values are detected by their bits.

use std::f32::consts::{FRAC_2_SQRT_PI, FRAC_PI_2, FRAC_PI_4, LOG2_E, PI, SQRT_2};

use keyfold_kernels::math::{ERFINV_CENTRE, ERFINV_TAIL, LN_2, TANH, TANH_SATURATION};

use crate::code::{Function, Term, Value};

pub(crate) const SIGN: u32 = 1 << 31;
const INFINITY: u32 = f32::INFINITY.to_bits();

impl<'k> Value<'k> {
    fn magnitude(self) -> Self {
        self.word() & !SIGN
    }

    pub fn is_nan(self) -> Self {
        !self.magnitude().less_equal(INFINITY)
    }

    fn is_finite(self) -> Self {
        self.magnitude().less(INFINITY)
    }

    pub fn abs(self) -> Self {
        self.magnitude().float()
    }

    pub fn negated(self) -> Self {
        (self.word() ^ SIGN).float()
    }

    fn signed_as(self, other: Self) -> Self {
        (self.magnitude() | (other.word() & SIGN)).float()
    }

    /// `result`, or `self` if that is NaN.
    fn unless_nan(self, result: Self) -> Self {
        self.is_nan().select(self, result)
    }

    pub fn truncated(self) -> Self {
        self.abs().apply(Function::Floor).signed_as(self)
    }

    /// The polynomial with these coefficients, the highest power first.
    fn polynomial(self, coefficients: impl IntoIterator<Item = f32>) -> Self {
        let mut coefficients = coefficients.into_iter();
        let first = coefficients.next().unwrap_or_default().of(self.kernel);
        coefficients.fold(first, |sum, coefficient| sum.mul_add(self, coefficient))
    }

    /// The Taylor series of `expm1`, for magnitudes up to 1/2.
    fn expm1_series(self) -> Self {
        self * self.polynomial([40320.0, 5040.0, 720.0, 120.0, 24.0, 6.0, 2.0, 1.0].map(f32::recip))
    }

    pub fn exp(self) -> Self {
        let x = self.abs().min(110.0).signed_as(self);
        let twos = (x * LOG2_E).apply(Function::Round);
        let rest = twos.mul_add(-LN_2.1, twos.mul_add(-LN_2.0, x));
        // The power of two is put straight into the exponent's bits.
        let fraction = (rest.expm1_series() + 1.0).word();
        let biased = (twos + 256.0).convert();
        let exponent = (fraction >> 23) + biased;
        let bits = exponent.less(256 + 255).select(fraction + ((biased - 256) << 23), INFINITY);
        self.unless_nan(exponent.less_equal(256).select(0, bits).float())
    }

    pub fn expm1(self) -> Self {
        self.magnitude().less(0.5f32.to_bits()).select(self.expm1_series(), self.exp() - 1.0)
    }

    /// `log1p` as twice an `atanh`, for `1 + self` between the square roots of 1/2 and 2.
    fn log1p_series(self) -> Self {
        let ratio = self / (self + 2.0);
        let tail = (ratio * ratio)
            * (ratio * ratio).polynomial([11.0, 9.0, 7.0, 5.0, 3.0].map(|n| 2.0 / n));
        ratio.mul_add(tail - self, self)
    }

    pub fn log(self) -> Self {
        let shifted = self.word() + (1f32.to_bits() - (SQRT_2 / 2.0).to_bits());
        let fraction = ((shifted & 0x7f_ffff) + (SQRT_2 / 2.0).to_bits()).float();
        let twos = (shifted >> 23).convert() - 127.0;
        let log = twos.mul_add(LN_2.0, twos.mul_add(LN_2.1, (fraction - 1.0).log1p_series()));
        let beyond = self.word().equal(INFINITY).select(self, f32::NAN);
        let is_zero = self.magnitude().less(f32::MIN_POSITIVE.to_bits());
        is_zero.select(f32::NEG_INFINITY, self.word().less(INFINITY).select(log, beyond))
    }

    pub fn log1p(self) -> Self {
        self.magnitude().less(0.29f32.to_bits()).select(self.log1p_series(), (self + 1.0).log())
    }

    /// Uses the CPU's rational function.
    pub fn tanh(self) -> Self {
        let x = self.abs().min(TANH_SATURATION);
        let [numerator, denominator] = TANH.map(|terms| (x * x).polynomial(terms));
        // A shader's division may be off in the last bit, and the result must not pass 1.
        let size = x.less(TANH_SATURATION).select((x * numerator / denominator).min(1.0), 1.0);
        self.unless_nan(size.signed_as(self))
    }

    pub fn sqrt(self) -> Self {
        let is_real = self.word().less_equal(INFINITY) | self.word().equal(SIGN);
        is_real.select(self.apply(Function::Sqrt), f32::NAN)
    }

    pub fn circular(self, function: Function) -> Self {
        self.is_finite().select(self.apply(function), f32::NAN)
    }

    /// Uses Taylor's series up to 1, and then Abramowitz and Stegun's 7.1.26.
    pub fn erf(self) -> Self {
        let factorial = |n: u8| (1..=n).map(f32::from).product::<f32>();
        let terms = (0..11).rev().map(|n| FRAC_2_SQRT_PI / (factorial(n) * f32::from(2 * n + 1)));
        let near = self * (self * self).negated().polynomial(terms);
        let x = self.abs().min(5.0);
        let t = 1.0.of(self.kernel) / x.mul_add(0.327_591_1, 1.0);
        let rest =
            t * t.polynomial([1.061_405_4, -1.453_152, 1.421_413_8, -0.284_496_72, 0.254_829_6]);
        let far = rest.negated().mul_add((x * x).negated().exp(), 1.0).signed_as(self);
        self.unless_nan(x.less(1.0).select(near, far))
    }

    /// Uses Giles's polynomials, as the CPU does.
    pub fn erfinv(self) -> Self {
        let w = (self * self).negated().log1p().negated();
        let centre = (w - 2.5).polynomial(ERFINV_CENTRE);
        let tail = (w.apply(Function::Sqrt) - 3.0).polynomial(ERFINV_TAIL);
        let edge =
            self.magnitude().equal(1f32.to_bits()).select(f32::INFINITY, f32::NAN).signed_as(self);
        self.magnitude().less(1f32.to_bits()).select(self * w.less(5.0).select(centre, tail), edge)
    }

    /// Uses Gregory's series, on the angle of at most `pi / 8` from the nearest axis or diagonal.
    pub fn arctan2(self, x: Self) -> Self {
        let is_steep = x.magnitude().less(self.magnitude());
        let low = is_steep.select(x, self).abs();
        let high = is_steep.select(self, x).abs();
        let slope = low.word().equal(high.word()).select(1.0, low / high);
        let slope = high.word().equal(0).select(0.0, slope);
        let is_near = slope.less(SQRT_2 - 1.0);
        let t = is_near.select(slope, (slope - 1.0) / (slope + 1.0));
        let terms = (0..9u8).rev().map(|n| f32::from(2 * n + 1).recip());
        let angle = t * (t * t).negated().polynomial(terms);
        let angle = is_near.select(angle, angle + FRAC_PI_4);
        let angle = is_steep.select(angle.negated() + FRAC_PI_2, angle);
        let angle = x.word().less(SIGN).select(angle, angle.negated() + PI);
        self.unless_nan(x.unless_nan(angle.signed_as(self)))
    }

    /// `self` to the power `exponent`, with the special cases of C's `pow`.
    pub fn power(self, exponent: Self) -> Self {
        let is_integer = exponent.truncated().word().equal(exponent.word());
        let is_odd =
            is_integer & !(exponent * 0.5).truncated().word().equal((exponent * 0.5).word());
        let is_one = self.magnitude().equal(1f32.to_bits());
        let size = is_one.select(1.0, (exponent * self.abs().log()).exp());
        let is_negative = !self.word().less_equal(SIGN) & self.is_finite();
        let signed =
            (is_negative & !is_integer).select(f32::NAN, is_odd.select(size.signed_as(self), size));
        let is_trivial = exponent.magnitude().equal(0) | self.word().equal(1f32.to_bits());
        is_trivial.select(1.0, self.unless_nan(exponent.unless_nan(signed)))
    }

    /// The remainder, which has the sign of `self`. Long division on the digits makes it exact.
    pub fn remainder(self, divisor: Self) -> Self {
        let parts = |x: Self| (x.magnitude() >> 23, (x.word() & 0x7f_ffff) | 0x80_0000);
        let (exponent, digits) = parts(self);
        let (least, by) = parts(divisor);
        let is_smaller = self.magnitude().less(divisor.magnitude());
        let [rest] =
            self.kernel.fold(is_smaller.select(0, exponent - least), [digits % by], |[rest], _| {
                [(rest << 1) % by]
            });
        let rest = (rest.convert() * 2f32.powi(-23) * (least << 23).float()).signed_as(self);
        let is_defined = self.is_finite() & !divisor.is_nan() & !divisor.magnitude().equal(0);
        is_defined.select(is_smaller.select(self, rest), f32::NAN)
    }
}
