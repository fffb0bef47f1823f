//! Elementary functions of an `f32`. They use only IEEE operations and almost no branches, so that
//! they vectorise and round alike everywhere.

mod arithmetic;
pub(crate) mod doubles;
mod formulas;

use std::f32::consts::{FRAC_2_PI, FRAC_PI_2};

pub use self::arithmetic::Op;
use self::arithmetic::{Compute, Value};
pub use self::formulas::{
    ERFINV_CENTRE, ERFINV_TAIL, LN_2, LOG1P, LOG1P_NEAR, ROUNDER, TANH, TANH_SATURATION, formula,
};
use crate::SimdLevel;

/// The Taylor series of `(expm1(x) - x) / x^2`, used up to a magnitude of 1/2.
pub const EXPM1_SERIES: [f32; 7] =
    [1.0 / 40320.0, 1.0 / 5040.0, 1.0 / 720.0, 1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5];

/// `erf(x) / x - 1` as a polynomial in `x^2`, used up to a magnitude of 1.
#[rustfmt::skip]
pub const ERF_NEAR: [f32; 7] = [
    7.889_092_4e-5, -8.020_833e-4, 5.189_534_3e-3, -0.026_854_444, 0.112_836, -0.376_126_26,
    0.128_379_17,
];
/// `log(1 - erf(x))` as a polynomial in `x - 1`, used from 1 to 4.
#[rustfmt::skip]
pub const ERF_FAR: [f32; 8] = [
    -2.168_743_8e-5, 2.895_314_8e-4, -2.011_973_4e-3, 0.010_046_459, -0.041_563_485, -0.843_107_1,
    -2.638_967_5, -1.849_605_6,
];

/// `(sin(x) / x - 1) / x^2` and `(cos(x) - 1) / x^2` as polynomials in `x^2`, for `|x| <= pi / 4`.
pub const CIRCULAR: [[f32; 4]; 2] = [
    [2.718_121e-6, -1.983_931_4e-4, 8.333_329e-3, -0.166_666_67],
    [2.438_835_9e-5, -1.388_674_3e-3, 0.041_666_623, -0.5],
];
/// `pi / 2` as a sum of three floats.
pub const HALF_PI_PARTS: [f32; 3] = [FRAC_PI_2, -4.371_139e-8, -1.715_124_5e-15];
/// From this magnitude on, [`HALF_PI_PARTS`] has too few digits to reduce an angle.
pub const LARGE_ANGLE: f32 = 4096.0;
/// `2 / pi` in binary, after a word of zeros.
pub const TWO_OVER_PI_BITS: [u32; 8] =
    [0, 0xa2f9_836e, 0x4e44_1529, 0xfc27_57d1, 0xf534_ddc0, 0xdb62_9599, 0x3c43_9041, 0xfe51_63ab];

/// Defines each of these formulas as a function of an `f32`.
macro_rules! computed {
    ($($name:ident),*) => {$(
        #[inline(always)]
        pub(crate) fn $name(x: f32) -> f32 {
            Value(Compute, x).$name().1
        }
    )*};
}

computed!(exp, log, log1p, tanh, erfinv);

#[inline(always)]
fn polynomial<const N: usize>(x: f32, coefficients: [f32; N]) -> f32 {
    Value(Compute, x).polynomial(coefficients).1
}

#[inline(always)]
pub(crate) fn expm1(x: f32) -> f32 {
    let near_zero = (x * polynomial(x, EXPM1_SERIES)).mul_add(x, x);
    let result = if x.abs() < 0.5 { near_zero } else { exp(x) - 1.0 };
    if x == 0.0 { x } else { result }
}

#[inline(always)]
pub(crate) fn erf(x: f32) -> f32 {
    let far = 1.0 - exp(polynomial(Value(Compute, x.abs()).clamp(1.0, 4.0).1 - 1.0, ERF_FAR));
    let far = if x < 0.0 { -far } else { far };
    if x.abs() < 1.0 { polynomial(x * x, ERF_NEAR).mul_add(x, x) } else { far }
}

/// The sine, or NaN from [`LARGE_ANGLE`] on.
#[inline(always)]
pub(crate) fn sin_common(x: f32) -> f32 {
    if x == 0.0 { x } else { shifted_sine(reduce_angle(x), 0) }
}

/// The cosine, or NaN from [`LARGE_ANGLE`] on.
#[inline(always)]
pub(crate) fn cos_common(x: f32) -> f32 {
    shifted_sine(reduce_angle(x), 1)
}

pub(crate) fn sin_of_large_angle(x: f32) -> f32 {
    shifted_sine(reduce_large_angle(x), 0)
}

pub(crate) fn cos_of_large_angle(x: f32) -> f32 {
    shifted_sine(reduce_large_angle(x), 1)
}

/// Like [`reduce_large_angle`], but the angle that is left is NaN from [`LARGE_ANGLE`] on.
#[inline(always)]
fn reduce_angle(x: f32) -> (u32, f32) {
    let shifted = x.mul_add(FRAC_2_PI, ROUNDER);
    let back = ROUNDER - shifted;
    let [first, second, third] = HALF_PI_PARTS;
    let rest = back.mul_add(third, back.mul_add(second, back.mul_add(first, x)));
    (shifted.to_bits(), if x.abs() < LARGE_ANGLE { rest } else { f32::NAN })
}

/// The sine of `rest` plus `quadrants + extra_quadrants` right angles.
#[inline(always)]
fn shifted_sine((quadrants, rest): (u32, f32), extra_quadrants: u32) -> f32 {
    let quadrants = quadrants.wrapping_add(extra_quadrants);
    let square = rest * rest;
    let sine = (square * polynomial(square, CIRCULAR[0])).mul_add(rest, rest);
    let cosine = polynomial(square, CIRCULAR[1]).mul_add(square, 1.0);
    let result = if quadrants & 1 == 0 { sine } else { cosine };
    if quadrants & 2 == 0 { result } else { -result }
}

/// The nearest multiple of `pi / 2`, modulo 4, and the angle that is left. Only 96 bits of `2 / pi`
/// affect the result, and the exponent of `x` says which (Payne and Hanek 1983).
#[cold]
fn reduce_large_angle(x: f32) -> (u32, f32) {
    if !x.is_finite() {
        return (0, f32::NAN);
    }
    let first = (x.abs().to_bits() >> 23) as usize - 120;
    let [high, middle, low] = [0, 1, 2].map(|word| {
        let [left, right] = [0, 1].map(|at| TWO_OVER_PI_BITS[first / 32 + word + at]);
        let digits = (u64::from(left) << 32 | u64::from(right)) << (first % 32) >> 32;
        digits * u64::from(x.to_bits() & 0x7f_ffff | 0x80_0000)
    });
    // The angle in quadrants, as a fixed-point number with 62 bits after the point.
    let angle = (high << 32).wrapping_add(middle).wrapping_add(low >> 32);
    let angle = if x < 0.0 { angle.wrapping_neg() } else { angle };
    let rest = (angle << 2) as i64 as f32 * (FRAC_PI_2 / (1u128 << 64) as f32);
    ((angle.wrapping_add(1 << 61) >> 62) as u32, rest)
}

/// [`erfinv`] of each element, about twice as fast. The complete function is too long a chain for
/// the processor to overlap with the next element's, so this version makes short passes over the
/// array, and computes the rare tails afterwards.
#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "the passes index several arrays alike")]
pub(crate) fn erfinv_each<const N: usize>(x: &[f32; N]) -> [f32; N] {
    let value = |x: f32| Value(Compute, x);
    let mut a = [0.0; N];
    let mut b = [0.0; N];
    for at in 0..N {
        (Value(_, a[at]), Value(_, b[at])) = value(1.0 - x[at] * x[at]).log_reduce();
    }
    for at in 0..N {
        a[at] = value(a[at]).log_series(value(b[at])).1;
    }
    for at in 0..N {
        b[at] = value(-x[at] * x[at]).log1p_ratio().1;
    }
    for at in 0..N {
        let x = value(-x[at] * x[at]);
        b[at] = x.is_near_zero().select(x.log1p_series(value(b[at])), a[at]).1;
    }
    for at in 0..N {
        a[at] = x[at] * polynomial(-2.5 - b[at], ERFINV_CENTRE);
    }
    for (x, results) in x.as_chunks::<16>().0.iter().zip(a.as_chunks_mut::<16>().0) {
        // Comparing the magnitudes as integers takes few instructions and ranks NaN highest.
        if x.iter().fold(0, |most, x| x.abs().to_bits().max(most)) > 0.9966f32.to_bits() {
            for at in 0..16 {
                results[at] = erfinv(x[at]);
            }
        }
    }
    a
}

/// Raises each of `values`, which are not negative, to a power from 0 to 1. The relative error is
/// below 1e-5, and the powers 0, 1/2 and 1 are exact.
pub fn raise(values: &mut [f32], exponent: f32) {
    match exponent {
        0.0 => values.fill(1.0),
        0.5 => values.iter_mut().for_each(|value| *value = value.sqrt()),
        1.0 => {}
        _ => SimdLevel::current_or_scalar().vectorize(
            #[inline(always)]
            || {
                for value in &mut *values {
                    *value = exponent * log(*value);
                }
                for value in values {
                    *value = exp(*value).min(f32::MAX);
                }
            },
        ),
    }
}

/// Refines [`erfinv`] to double precision by Newton's method.
pub(crate) fn erfinv_f64(x: f64) -> f64 {
    if x.is_nan() || x.abs() >= 1.0 {
        return if x.abs() == 1.0 { x * f64::INFINITY } else { f64::NAN };
    }
    let slope = |y: f64| std::f64::consts::FRAC_2_SQRT_PI * libm::exp(-y * y);
    let mut y = f64::from(erfinv((x.abs() as f32).min(1f32.next_down())));
    for _ in 0..5 {
        // Near 1 the equation is solved in `log erfc`, which keeps its digits and is nearly linear.
        y += match libm::erfc(y) {
            rest if rest < 0.5 => libm::log(rest / (1.0 - x.abs())) * rest / slope(y),
            _ => (x.abs() - libm::erf(y)) / slope(y),
        };
    }
    y.copysign(x)
}

#[cfg(test)]
mod tests {
    use keyfold_backend::Unary;

    use super::*;
    use crate::number::Number;

    /// The largest error over a sample of all floats, in units of the true value's last place.
    fn worst_error(ours: fn(f32) -> f32, truth: fn(f64) -> f64) -> f64 {
        let specials = [0.0, -0.0, 1.0, -1.0, f32::INFINITY, f32::NEG_INFINITY, f32::MAX];
        let inputs = (0..=u32::MAX).step_by(1021).map(f32::from_bits).chain(specials);
        let error = |x: f32| {
            let got = ours(x);
            let want = truth(x.into());
            let rounded = want as f32;
            if !rounded.is_finite() {
                assert!(got == rounded || got.is_nan() && want.is_nan(), "{x} gives {got}");
                return 0.0;
            }
            assert!(got.is_finite(), "{x} gives {got}");
            (f64::from(got) - want).abs() / f64::from(rounded.abs().next_up() - rounded.abs())
        };
        inputs.map(error).fold(0.0, f64::max)
    }

    #[test]
    fn the_functions_are_within_a_few_units_of_the_last_place() {
        assert!(worst_error(exp, libm::exp) < 1.5);
        assert!(worst_error(log, libm::log) < 1.5);
        assert!(worst_error(log1p, libm::log1p) < 3.0);
        assert!(worst_error(tanh, libm::tanh) < 6.0);
        assert!(worst_error(expm1, libm::expm1) < 4.0);
        assert!(worst_error(erf, libm::erf) < 2.0);
        assert!(worst_error(|x| f32::unary(Unary::Sin, x), libm::sin) < 3.0);
        assert!(worst_error(|x| f32::unary(Unary::Cos, x), libm::cos) < 3.0);
    }

    #[test]
    fn tanh_reaches_one_and_never_passes_it() {
        assert_eq!([tanh(20.0), tanh(f32::NEG_INFINITY)], [1.0, -1.0]);
        assert!((5f32.to_bits()..10f32.to_bits()).all(|bits| tanh(f32::from_bits(bits)) <= 1.0));
    }

    #[test]
    fn erfinv_in_passes_gives_the_same_bits() {
        let near_the_tail = (0.99f32.to_bits()..1.001f32.to_bits()).map(f32::from_bits);
        let inputs: Vec<f32> =
            (0..=u32::MAX).step_by(4099).map(f32::from_bits).chain(near_the_tail).collect();
        for x in inputs.as_chunks::<32>().0 {
            for (got, want) in erfinv_each(x).into_iter().zip(x.map(erfinv)) {
                assert!(got.to_bits() == want.to_bits() || got.is_nan() && want.is_nan(), "{x:?}");
            }
        }
    }

    #[test]
    fn erfinv_inverts_erf_in_double_precision() {
        for x in [1e-300, 0.1, -0.5, 0.9, 0.999_999, 1.0 - f64::EPSILON] {
            let y = erfinv_f64(x);
            assert!((libm::erf(y) / x - 1.0).abs() < 1e-15, "{x}");
            assert!((libm::erfc(y.abs()) / (1.0 - x.abs()) - 1.0).abs() < 1e-13, "{x}");
        }
    }
}
