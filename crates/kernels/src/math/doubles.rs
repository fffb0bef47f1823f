//! Elementary functions that are computed in `f64`, by Taylor series after a reduction.
//!
//! A function whose name ends in `_common` has no branches, so that it vectorises. It gives NaN
//! for the rare arguments that it does not cover, and its caller then asks `libm`.

use std::f64::consts::{
    FRAC_1_SQRT_2, FRAC_2_PI, FRAC_2_SQRT_PI, FRAC_PI_2, FRAC_PI_4, LN_2, LOG2_E, PI, SQRT_2,
};
use std::hint::select_unpredictable as select;

/// Adding this number rounds a float to an integer, which is left in the low bits.
pub(crate) const ROUNDER: f64 = (3u64 << 51) as f64;
/// ln 2 in two parts. The first has few enough bits that its product with an exponent is exact.
const LN_2_PARTS: [f64; 2] = [0.693_147_180_559_208_2, 7.371_002_565_167_799e-13];
/// `pi / 2` as a sum of three floats.
const HALF_PI_PARTS: [f64; 3] =
    [FRAC_PI_2, 6.123_233_995_736_766e-17, -1.497_384_904_859_169_8e-33];
/// From this magnitude on, [`HALF_PI_PARTS`] has too few digits to reduce an angle.
const LARGE_ANGLE: f64 = 1e9;

/// `1 / first!`, `sign / (first + step)!` and so on, with each sign the last one times `sign`.
const fn inverse_factorials<const N: usize>(first: usize, step: usize, sign: f64) -> [f64; N] {
    let mut terms = [0.0; N];
    let mut factorial = 1.0;
    let mut numerator = 1.0;
    let mut count = 1;
    while count <= first + step * (N - 1) {
        factorial *= count as f64;
        if count >= first && (count - first).is_multiple_of(step) {
            terms[(count - first) / step] = numerator / factorial;
            numerator *= sign;
        }
        count += 1;
    }
    terms
}

/// `1 / first`, `sign / (first + 2)` and so on, with each sign the last one times `sign`.
const fn inverse_odds<const N: usize>(first: usize, sign: f64) -> [f64; N] {
    let mut terms = [0.0; N];
    let mut at = 0;
    while at < N {
        terms[at] = if at % 2 == 0 { 1.0 } else { sign } / (first + 2 * at) as f64;
        at += 1;
    }
    terms
}

/// The polynomial with an even number of `terms`, the lowest power first. The even and the odd
/// powers are summed apart, which halves the chain of dependent operations.
#[inline(always)]
fn series<const N: usize>(x: f64, terms: [f64; N]) -> f64 {
    let square = x * x;
    let mut even = terms[N - 2];
    let mut odd = terms[N - 1];
    let mut at = N - 2;
    while at > 0 {
        at -= 2;
        even = even.mul_add(square, terms[at]);
        odd = odd.mul_add(square, terms[at + 1]);
    }
    odd.mul_add(x, even)
}

/// Limits `x` to a range, and lets NaN through.
#[inline(always)]
fn clamp(x: f64, low: f64, high: f64) -> f64 {
    let below = select(high < x, high, x);
    select(low > below, low, below)
}

/// 2 to the power of the integer in the low bits of `exponent`.
#[inline(always)]
fn power_of_two(exponent: u64) -> f64 {
    f64::from_bits(exponent.wrapping_add(1023) << 52)
}

/// `(n, q)` with `exp(x + tail) = 2^n (1 + q)`, from `N` terms. `n` is in two's complement.
#[inline(always)]
fn exp_parts<const N: usize>(x: f64, tail: f64) -> (u64, f64) {
    let shifted = x.mul_add(LOG2_E, ROUNDER);
    let n = shifted - ROUNDER;
    let r = n.mul_add(-LN_2_PARTS[0], x) + n.mul_add(-LN_2_PARTS[1], tail);
    let q = (r * r).mul_add(series(r, const { inverse_factorials::<N>(2, 1, 1.0) }), r);
    (shifted.to_bits().wrapping_sub(ROUNDER.to_bits()), q)
}

/// `exp(x + tail)`, for a `tail` that is far below 1.
#[inline(always)]
fn exp_of_sum(x: f64, tail: f64) -> f64 {
    let (n, q) = exp_parts::<12>(clamp(x, -746.0, 710.0), tail);
    // `2^n` is out of range where the result is subnormal or near the largest float, so it is
    // applied in two factors.
    let half = n >> 1;
    (1.0 + q) * power_of_two(half) * power_of_two(n.wrapping_sub(half))
}

#[inline(always)]
pub(crate) fn exp(x: f64) -> f64 {
    exp_of_sum(x, 0.0)
}

#[inline(always)]
pub(crate) fn expm1(x: f64) -> f64 {
    let (n, q) = exp_parts::<12>(clamp(x, -40.0, 710.0), 0.0);
    let half_scale = power_of_two(n.wrapping_sub(1));
    select(n == 0, q.copysign(x), 2.0 * half_scale.mul_add(q, half_scale - 0.5))
}

#[inline(always)]
pub(crate) fn tanh(x: f64) -> f64 {
    let excess = expm1(2.0 * clamp(x.abs(), 0.0, 20.0));
    (excess / (excess + 2.0)).copysign(x)
}

/// `erfc(x) exp(x^2)` from 1 to 6, as a polynomial in `(x - 2.5) / (x + 2.5)` that is exact at
/// Chebyshev's nodes. Its error is below 2e-17.
#[rustfmt::skip]
const SCALED_ERFC: [f64; 16] = [
    0.21080636406114356, -0.3717367339489732, 0.251713193217456, -0.12503305237885554,
    0.0399225390747838, -0.0039937011641469865, -0.002642365927759658, 0.0008759154019168855,
    0.00022837955896605415, -0.00012887649615317198, -3.4172229273553035e-5, 1.8609712314617464e-5,
    7.48480117852628e-6, -2.2842173094341345e-6, -1.5625258507743158e-6, 8.134380709229634e-8,
];

#[inline(always)]
pub(crate) fn erf(x: f64) -> f64 {
    /// The Taylor series of `erf(x) / x - 1` in `x^2`.
    const NEAR: [f64; 18] = {
        let mut terms = inverse_odds::<18>(1, -1.0);
        let factorials = inverse_factorials::<17>(1, 1, 1.0);
        let mut at = 1;
        while at < 18 {
            terms[at] *= FRAC_2_SQRT_PI * factorials[at - 1];
            at += 1;
        }
        terms[0] = FRAC_2_SQRT_PI - 1.0;
        terms
    };
    let size = clamp(x.abs(), 1.0, 6.0);
    let scaled = series((size - 2.5) / (size + 2.5), SCALED_ERFC);
    let far = (-scaled).mul_add(exp(-size * size), 1.0).copysign(x);
    select(x.abs() < 1.0, series(x * x, NEAR).mul_add(x, x), far)
}

/// `(e, f)` with `x = 2^e (1 + f)` and `1 + f` within a factor of the root of 2 from 1, for a
/// positive normal `x`.
#[inline(always)]
fn log_reduce(x: f64) -> (f64, f64) {
    let moved = x.to_bits().wrapping_add(1f64.to_bits() - FRAC_1_SQRT_2.to_bits());
    // AVX2 cannot convert a 64-bit integer, so the exponent is written into a float's low bits.
    let exponent = f64::from_bits(ROUNDER.to_bits() | moved >> 52) - (ROUNDER + 1023.0);
    let mantissa = f64::from_bits((moved & ((1 << 52) - 1)) + FRAC_1_SQRT_2.to_bits());
    (exponent, mantissa - 1.0)
}

#[inline(always)]
fn is_positive_normal(x: f64) -> bool {
    (f64::MIN_POSITIVE..f64::INFINITY).contains(&x)
}

/// `log(1 + f) = 2 artanh(s)` for `s = f / (2 + f)`. The first term, `2s`, is taken as `f - sf`,
/// since `f` is exact.
#[inline(always)]
pub(crate) fn log(x: f64) -> f64 {
    let is_subnormal = x < f64::MIN_POSITIVE;
    let (exponent, f) = log_reduce(select(is_subnormal, x * (1u64 << 54) as f64, x));
    let exponent = exponent - select(is_subnormal, 54.0, 0.0);
    let s = f / (2.0 + f);
    let higher = (2.0 * s * s).mul_add(series(s * s, const { inverse_odds::<10>(3, 1.0) }), -f);
    let result = exponent.mul_add(LN_2_PARTS[0], f + s.mul_add(higher, exponent * LN_2_PARTS[1]));
    let result = select(x < f64::INFINITY, result, x);
    select(x < 0.0, f64::NAN, select(x == 0.0, f64::NEG_INFINITY, result))
}

/// The quotient corrects for the rounding error of `1 + x`.
#[inline(always)]
pub(crate) fn log1p(x: f64) -> f64 {
    let sum = 1.0 + x;
    let correction = select(is_positive_normal(sum), (x - (sum - 1.0)) / sum, 0.0);
    select(sum == 1.0, x, log(sum) + correction)
}

/// `sin(x + extra_quadrants * pi / 2)`.
#[inline(always)]
fn shifted_sine(x: f64, extra_quadrants: u64) -> f64 {
    let shifted = x.mul_add(FRAC_2_PI, ROUNDER);
    let back = ROUNDER - shifted;
    let [first, second, third] = HALF_PI_PARTS;
    let rest = back.mul_add(third, back.mul_add(second, back.mul_add(first, x)));
    let square = rest * rest;
    let sine_terms = series(square, const { inverse_factorials::<8>(3, 2, -1.0) });
    let cosine_terms = series(square, const { inverse_factorials::<8>(2, 2, -1.0) });
    let quadrants = shifted.to_bits().wrapping_add(extra_quadrants);
    let is_sine = quadrants & 1 == 0;
    let first_term = select(is_sine, rest, 1.0);
    let size =
        (-square * first_term).mul_add(select(is_sine, sine_terms, cosine_terms), first_term);
    let result = f64::from_bits(size.to_bits() ^ (quadrants & 2) << 62);
    select(x.abs() < LARGE_ANGLE, result, f64::NAN)
}

#[inline(always)]
pub(crate) fn sin_common(x: f64) -> f64 {
    select(x == 0.0, x, shifted_sine(x, 0))
}

#[inline(always)]
pub(crate) fn cos_common(x: f64) -> f64 {
    shifted_sine(x, 1)
}

/// `x` to the power `y`, given `size`, which is `|x|` to that power.
#[inline(always)]
fn with_sign_of_power(size: f64, x: f64, y: f64) -> f64 {
    let is_integer = y.trunc() == y;
    let is_odd = is_integer & ((0.5 * y).trunc() != 0.5 * y);
    select((x < 0.0) & !is_integer, f64::NAN, select(is_odd, size.copysign(x), size))
}

/// The power for operands of `f32`, with about ten bits more than they have.
#[inline(always)]
pub(crate) fn short_power_common(x: f64, y: f64) -> f64 {
    let (exponent, f) = log_reduce(x.abs());
    let s = f / (2.0 + f);
    let higher = (s * s).mul_add(series(s * s, const { inverse_odds::<6>(3, 1.0) }), 1.0);
    let log = select(x == 0.0, f64::NEG_INFINITY, exponent.mul_add(LN_2, 2.0 * s * higher));
    let (n, q) = exp_parts::<8>(clamp(y * log, -120.0, 120.0), 0.0);
    let size = select(x.abs() < f64::INFINITY, (1.0 + q) * power_of_two(n), f64::NAN);
    with_sign_of_power(size, x, y)
}

/// The rounded sum and its rounding error, for a `large` that is 0 or the larger in magnitude.
#[inline(always)]
fn exact_sum(large: f64, small: f64) -> (f64, f64) {
    let sum = large + small;
    (sum, small - (sum - large))
}

/// The rounded product and its rounding error.
#[inline(always)]
fn exact_product(x: f64, y: f64) -> (f64, f64) {
    (x * y, x.mul_add(y, -(x * y)))
}

/// `exp` multiplies an error in `y log x` by up to 745, so the logarithm is carried as a sum of two
/// floats. That takes the first two terms of its series in double that precision.
#[inline(always)]
pub(crate) fn power_common(x: f64, y: f64) -> f64 {
    const TWO_THIRDS: [f64; 2] = [2.0 / 3.0, 3.700_743_415_417_188e-17];
    let (exponent, f) = log_reduce(x.abs());
    let (divisor, divisor_error) = exact_sum(2.0, f);
    let reciprocal = 1.0 / divisor;
    let s = f * reciprocal;
    let s_error = (-s).mul_add(divisor_error, (-s).mul_add(divisor, f)) * reciprocal;
    let (square, square_error) = exact_product(s, s);
    let (cube, cube_error) = exact_product(square, s);
    let (third, third_error) = exact_product(cube, TWO_THIRDS[0]);
    let cube_error = square_error.mul_add(s, cube_error);
    let third_error = cube_error.mul_add(TWO_THIRDS[0], cube.mul_add(TWO_THIRDS[1], third_error));
    let higher = cube * square * series(square, const { inverse_odds::<12>(5, 1.0) });
    // The slope of `artanh` carries the error of `s` into the sum.
    let moved = s_error.mul_add(square.mul_add(square, square), s_error);
    let (both, both_error) = exact_sum(2.0 * s, third);
    let (rough, rough_error) = exact_sum(exponent * LN_2_PARTS[0], both);
    let errors = exponent.mul_add(LN_2_PARTS[1], third_error + both_error + rough_error);
    let (log, log_error) = exact_sum(rough, (higher + moved).mul_add(2.0, errors));

    let (product, product_error) = exact_product(y, log);
    let tail = select(product.abs() < 1000.0, y.mul_add(log_error, product_error), 0.0);
    let size = select(is_positive_normal(x.abs()), exp_of_sum(product, tail), f64::NAN);
    let size = select((x == 0.0) & (y > 0.0), 0.0, size);
    with_sign_of_power(size, x, y)
}

/// The angle of the point `(x, y)`, from `N` terms of the series of `arctan`. The point is turned
/// to lie within a sixteenth of a circle from the first axis.
#[inline(always)]
pub(crate) fn arctan2_common<const N: usize>(y: f64, x: f64) -> f64 {
    let is_steep = y.abs() > x.abs();
    let larger = select(is_steep, y.abs(), x.abs());
    let smaller = select(is_steep, x.abs(), y.abs());
    let is_diagonal = smaller > (SQRT_2 - 1.0) * larger;
    let slope = select(is_diagonal, smaller - larger, smaller)
        / select(is_diagonal, smaller + larger, larger);
    let square = slope * slope;
    let terms = series(square, const { inverse_odds::<N>(3, -1.0) });
    let angle = (-slope * square).mul_add(terms, slope) + select(is_diagonal, FRAC_PI_4, 0.0);
    let angle = select(is_steep, FRAC_PI_2 - angle, angle);
    let angle = select(x < 0.0, PI - angle, angle);
    select(larger < 1e300, angle.copysign(y), f64::NAN)
}

#[cfg(test)]
mod tests {
    use keyfold_backend::{Binary, Unary};

    use crate::number::Number;
    use crate::threefry;

    const SPECIAL: [f64; 16] = {
        use std::f64::consts::PI;
        let [infinity, nan, tiny] = [f64::INFINITY, f64::NAN, 5e-324];
        [
            0.,
            -0.,
            1.,
            -1.,
            2.,
            -2.,
            3.,
            -3.,
            0.5,
            -0.5,
            PI,
            tiny,
            f64::MAX,
            infinity,
            -infinity,
            nan,
        ]
    };

    /// Floats with random bits, and floats that are spread evenly over ranges of several widths.
    fn samples(stream: u32) -> impl Iterator<Item = f64> {
        (0..200_000u64).map(move |at| {
            let word: u64 = threefry([stream, 0], at)
                .into_iter()
                .fold(0, |word, half| word << 32 | u64::from(half));
            let unit = word as i64 as f64 / i64::MAX as f64;
            match at % 6 {
                0 => f64::from_bits(word),
                1 => (40.0 * unit).round(),
                width => unit * [1e-3, 1.5, 30.0, 800.0][width as usize - 2],
            }
        })
    }

    fn pairs() -> impl Iterator<Item = (f64, f64)> {
        let special = SPECIAL.into_iter().flat_map(|x| SPECIAL.map(|y| (x, y)));
        let shifted = |by: usize| samples(1).zip(samples(2).skip(by)).take(60_000);
        special.chain((0..6).flat_map(shifted))
    }

    /// How many floats lie between two results. Signs and NaN must agree.
    fn distance(ours: f64, theirs: f64, bits: impl Fn(f64) -> u64) -> u64 {
        if ours.is_nan() && theirs.is_nan() { 0 } else { bits(ours).abs_diff(bits(theirs)) }
    }

    #[test]
    fn functions_of_a_double_are_within_a_few_units_of_the_last_place() {
        let check = |op, theirs: fn(f64) -> f64, most| {
            for x in samples(0).chain(SPECIAL) {
                let ours = f64::unary(op, x);
                assert!(distance(ours, theirs(x), f64::to_bits) <= most, "{op:?}({x}) = {ours}");
            }
        };
        check(Unary::Exp, libm::exp, 1);
        check(Unary::Log, libm::log, 1);
        check(Unary::Log1p, libm::log1p, 2);
        check(Unary::Expm1, libm::expm1, 2);
        check(Unary::Sin, libm::sin, 2);
        check(Unary::Cos, libm::cos, 2);
        check(Unary::Erf, libm::erf, 3);
        check(Unary::Tanh, libm::tanh, 4);
    }

    #[test]
    fn functions_of_two_floats_are_within_a_few_units_of_the_last_place() {
        let check = |op, theirs: fn(f64, f64) -> f64, [most_short, most_long]: [u64; 2]| {
            for (x, y) in pairs() {
                let ours = f64::binary(op, x, y);
                let long = distance(ours, theirs(x, y), f64::to_bits);
                assert!(long <= most_long, "{op:?}({x}, {y}) = {ours}");

                let [x, y] = [x as f32, y as f32];
                let ours = f32::binary(op, x, y);
                let bits = |result: f64| (result as f32).to_bits().into();
                let short = distance(ours.into(), theirs(x.into(), y.into()), bits);
                assert!(short <= most_short, "{op:?}({x}, {y}) = {ours} in f32");
            }
        };
        check(Binary::Remainder, libm::fmod, [0, 0]);
        check(Binary::Power, libm::pow, [1, 2]);
        check(Binary::Arctan2, libm::atan2, [1, 3]);
    }

    #[test]
    fn powers_that_a_float_holds_are_exact() {
        for base in 1..=20u64 {
            for exponent in 0..=5 {
                let power = base.pow(exponent);
                assert_eq!(f32::binary(Binary::Power, base as f32, exponent as f32), power as f32);
                assert_eq!(f64::binary(Binary::Power, base as f64, exponent.into()), power as f64);
            }
            assert_eq!(f32::binary(Binary::Power, (base * base) as f32, 0.5), base as f32);
            assert_eq!(f64::binary(Binary::Power, (base * base) as f64, 0.5), base as f64);
        }
    }
}
