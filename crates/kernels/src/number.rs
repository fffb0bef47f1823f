//! What each operation means for each element type.

use keyfold_backend::{Binary, Comparison, Element, Reduction, Scalar, Unary, bf16, f16};

use crate::math::{self, doubles};

/// An element's arithmetic. Callers have checked that the type takes the operation.
pub(crate) trait Number: Element + PartialOrd {
    fn unary(op: Unary, x: Self) -> Self;

    fn binary(op: Binary, x: Self, y: Self) -> Self;

    /// Like [`Self::unary`] without branches. It may leave a rare result [unknown](Self::is_unknown).
    #[inline(always)]
    fn unary_common(op: Unary, x: Self) -> Self {
        Self::unary(op, x)
    }

    /// Like [`Self::binary`] without branches. It may leave a rare result [unknown](Self::is_unknown).
    #[inline(always)]
    fn binary_common(op: Binary, x: Self, y: Self) -> Self {
        Self::binary(op, x, y)
    }

    /// Whether this may be the mark of a result that a common form has not computed. A float's mark
    /// is NaN.
    #[inline(always)]
    fn is_unknown(self) -> bool {
        is_nan(self)
    }

    /// `x * y + z`; floats round once.
    #[inline(always)]
    fn fused(x: Self, y: Self, z: Self) -> Self {
        Self::binary(Binary::Add, Self::binary(Binary::Multiply, x, y), z)
    }

    #[inline(always)]
    fn compare(op: Comparison, x: Self, y: Self) -> bool {
        match op {
            Comparison::Equal => x == y,
            Comparison::NotEqual => x != y,
            Comparison::Less => x < y,
            Comparison::LessEqual => x <= y,
        }
    }

    #[inline(always)]
    fn combine(op: Reduction, x: Self, y: Self) -> Self {
        Self::binary(op.into(), x, y)
    }

    /// The identity element of `op`, such as 0 for a sum.
    #[inline(always)]
    fn identity(op: Reduction) -> Self {
        Self::from_scalar(Scalar::Float(op.identity(Self::DTYPE)))
    }
}

/// Only a NaN is unordered with itself.
#[inline(always)]
pub(crate) fn is_nan<T: Number>(value: T) -> bool {
    value.partial_cmp(&value).is_none()
}

/// Each of `Sin`, `Cos`, `Power` and `Arctan2` has a common form and then a form for rare arguments.
macro_rules! floats {
    ($($float:ident {
        $($unary:ident => $function:path),*;
        $($partial:ident => $common:path, $rare:path),*;
        $($binary:ident => $common_binary:path, $rare_binary:path),*;
    })*) => {$(
        impl Number for $float {
            #[inline(always)]
            fn unary(op: Unary, x: Self) -> Self {
                let result = Self::unary_common(op, x);
                match op {
                    $(Unary::$partial if result.is_nan() => $rare(x),)*
                    _ => result,
                }
            }

            #[inline(always)]
            fn binary(op: Binary, x: Self, y: Self) -> Self {
                let result = Self::binary_common(op, x, y);
                match op {
                    $(Binary::$binary if result.is_nan() => $rare_binary(x, y),)*
                    Binary::Remainder if result.is_nan() => libm::Libm::<Self>::fmod(x, y),
                    _ => result,
                }
            }

            #[inline(always)]
            fn unary_common(op: Unary, x: Self) -> Self {
                match op {
                    Unary::Negative => -x,
                    Unary::Abs => x.abs(),
                    Unary::Floor => x.floor(),
                    Unary::Ceil => x.ceil(),
                    Unary::Round => x.round_ties_even(),
                    Unary::Relu => if 0.0 > x { 0.0 } else { x },
                    Unary::Sqrt => x.sqrt(),
                    $(Unary::$unary => $function(x),)*
                    $(Unary::$partial => $common(x),)*
                    Unary::Not => unreachable!(),
                }
            }

            #[inline(always)]
            fn binary_common(op: Binary, x: Self, y: Self) -> Self {
                match op {
                    Binary::Add => x + y,
                    Binary::Subtract => x - y,
                    Binary::Multiply => x * y,
                    Binary::Divide => x / y,
                    // Rounding may make the quotient one too large, and every step is still exact.
                    Binary::Remainder => {
                        let quotient = (x / y).abs().trunc();
                        let rest = (-quotient).mul_add(y.abs(), x.abs());
                        let rest = if rest < 0.0 { rest + y.abs() } else { rest };
                        if quotient < 1.0 / Self::EPSILON { rest.copysign(x) } else { Self::NAN }
                    }
                    $(Binary::$binary => $common_binary(x.into(), y.into()) as Self,)*
                    Binary::Maximum => if (x > y) | x.is_nan() { x } else { y },
                    Binary::Minimum => if (x < y) | x.is_nan() { x } else { y },
                    _ => unreachable!(),
                }
            }

            #[inline(always)]
            fn fused(x: Self, y: Self, z: Self) -> Self {
                x.mul_add(y, z)
            }
        }
    )*};
}

floats! {
    f32 {
        Exp => math::exp, Log => math::log, Log1p => math::log1p, Tanh => math::tanh,
        Erfinv => math::erfinv, Expm1 => math::expm1, Erf => math::erf;
        Sin => math::sin_common, math::sin_of_large_angle,
        Cos => math::cos_common, math::cos_of_large_angle;
        Power => doubles::short_power_common, libm::powf,
        Arctan2 => doubles::arctan2_common::<10>, libm::atan2f;
    }
    f64 {
        Exp => doubles::exp, Log => doubles::log, Log1p => doubles::log1p, Tanh => doubles::tanh,
        Erfinv => math::erfinv_f64, Expm1 => doubles::expm1, Erf => doubles::erf;
        Sin => doubles::sin_common, libm::sin,
        Cos => doubles::cos_common, libm::cos;
        Power => doubles::power_common, libm::pow,
        Arctan2 => doubles::arctan2_common::<20>, libm::atan2;
    }
}

/// An `f64` divides integers below this magnitude exactly, and converts them with [`truncated`].
const EXACT: u64 = 1 << 51;
/// The mark of an unknown integer, as wide as any. A true result that equals it is only computed
/// twice.
const UNKNOWN: u64 = 0x9bd3_a7c5_e1b9_8dab;

/// `x` rounded towards zero, in two's complement, for a magnitude below [`EXACT`]. Unlike `as`, it
/// vectorises with AVX2.
#[inline(always)]
fn truncated(x: f64) -> u64 {
    (x.trunc() + doubles::ROUNDER).to_bits().wrapping_sub(doubles::ROUNDER.to_bits())
}

/// The inverse of [`truncated`].
#[inline(always)]
fn as_float(x: u64) -> f64 {
    f64::from_bits(x.wrapping_add(doubles::ROUNDER.to_bits())) - doubles::ROUNDER
}

/// `x as i64`, or else [unknown](Number::is_unknown).
#[inline(always)]
pub(crate) fn long_common(x: f64) -> i64 {
    (if x.abs() < EXACT as f64 { truncated(x) } else { UNKNOWN }) as i64
}

/// `x` as another type, by the rules of [`Element::from_scalar`], in a form that vectorises.
#[inline(always)]
pub(crate) fn cast<From: Element, To: Element>(x: From) -> To {
    let end =
        |infinity: f64| f64::from_scalar(To::from_scalar(Scalar::Float(infinity)).to_scalar());
    To::from_scalar(match x.to_scalar() {
        Scalar::Float(x) if const { To::DTYPE.is_integer() && size_of::<To>() <= 4 } => {
            let [least, greatest] = [end(f64::NEG_INFINITY), end(f64::INFINITY)];
            let x = if x.is_nan() { 0.0 } else { x };
            let x = if x > least { x } else { least };
            Scalar::Unsigned(truncated(if x < greatest { x } else { greatest }))
        }
        other => other,
    })
}

macro_rules! halves {
    ($($half:ident),*) => {$(
        impl Number for $half {
            fn unary(op: Unary, x: Self) -> Self {
                Self::from_f32(f32::unary(op, x.to_f32()))
            }

            fn binary(op: Binary, x: Self, y: Self) -> Self {
                Self::from_f32(f32::binary(op, x.to_f32(), y.to_f32()))
            }

            fn fused(x: Self, y: Self, z: Self) -> Self {
                Self::from_f32(x.to_f32().mul_add(y.to_f32(), z.to_f32()))
            }
        }
    )*};
}

halves!(f16, bf16);

/// If this function were inlined, the loop that all rare operations share would compute it
/// speculatively for every element.
#[inline(never)]
fn wrapping_power(base: u64, exponent: u64) -> u64 {
    (0..u64::BITS - exponent.leading_zeros()).rev().fold(1, |power: u64, bit| {
        power.wrapping_mul(power).wrapping_mul(if exponent >> bit & 1 == 1 { base } else { 1 })
    })
}

macro_rules! integers {
    ($($integer:ident $unsigned:ident),*) => {$(
        #[allow(unused_comparisons, reason = "the unsigned types are never negative")]
        impl Number for $integer {
            #[inline(always)]
            fn unary(op: Unary, x: Self) -> Self {
                match op {
                    Unary::Negative => x.wrapping_neg(),
                    Unary::Abs => x.abs_diff(0) as Self,
                    Unary::Relu => x.max(0),
                    Unary::Not => !x,
                    _ => unreachable!(),
                }
            }

            #[inline(always)]
            fn binary(op: Binary, x: Self, y: Self) -> Self {
                let count = (y as $unsigned).min(Self::BITS as $unsigned) as u32;
                // Processors have no vector division of integers, and an `f64` divides narrow ones
                // exactly.
                let quotient = || match Self::BITS <= 32 {
                    true => truncated(x as f64 / y as f64) as Self,
                    false => if y == 0 { 0 } else { x.wrapping_div(y) },
                };
                match op {
                    Binary::Add => x.wrapping_add(y),
                    Binary::Subtract => x.wrapping_sub(y),
                    Binary::Multiply => x.wrapping_mul(y),
                    Binary::Divide => if y == 0 { !0 } else { quotient() },
                    Binary::Remainder => x.wrapping_sub(quotient().wrapping_mul(y)),
                    Binary::Power if y < 0 && x.abs_diff(0) != 1 => 0,
                    Binary::Power => wrapping_power(x as u64, y as u64) as Self,
                    Binary::Maximum => x.max(y),
                    Binary::Minimum => x.min(y),
                    Binary::And => x & y,
                    Binary::Or => x | y,
                    Binary::Xor => x ^ y,
                    Binary::ShiftLeft => x.unbounded_shl(count),
                    Binary::ShiftRight => x.unbounded_shr(count),
                    Binary::Arctan2 => unreachable!(),
                }
            }

            #[inline(always)]
            fn binary_common(op: Binary, x: Self, y: Self) -> Self {
                let is_exact = |value: Self| value.abs_diff(0) as u64 & !(EXACT - 1) == 0;
                let (is_common, result) = match op {
                    Binary::Power => {
                        let step = |(power, square): (Self, Self), bit: u32| {
                            let factor = if y >> bit & 1 == 1 { square } else { 1 };
                            (power.wrapping_mul(factor), square.wrapping_mul(square))
                        };
                        ((y as $unsigned) < 32, (0..5).fold((1, x), step).0)
                    }
                    Binary::Divide | Binary::Remainder => {
                        let quotient = truncated(as_float(x as u64) / as_float(y as u64)) as Self;
                        let rest = x.wrapping_sub(quotient.wrapping_mul(y));
                        (is_exact(x) & is_exact(y) & (y != 0), if op == Binary::Divide { quotient } else { rest })
                    }
                    _ => (true, Self::binary(op, x, y)),
                };
                if is_common { result } else { UNKNOWN as Self }
            }

            #[inline(always)]
            fn is_unknown(self) -> bool {
                self == UNKNOWN as Self
            }
        }
    )*};
}

integers!(u8 u8, u16 u16, u32 u32, u64 u64, i8 u8, i16 u16, i32 u32, i64 u64);

impl Number for bool {
    #[inline(always)]
    fn unary(op: Unary, x: Self) -> Self {
        debug_assert_eq!(op, Unary::Not);
        !x
    }

    #[inline(always)]
    fn binary(op: Binary, x: Self, y: Self) -> Self {
        match op {
            Binary::Add | Binary::Maximum | Binary::Or => x | y,
            Binary::Multiply | Binary::Minimum | Binary::And => x & y,
            Binary::Xor => x ^ y,
            _ => unreachable!(),
        }
    }
}

/// Evaluates an expression with a type alias bound to the unsigned integer of `size` bytes.
macro_rules! with_word {
    ($size:expr, $alias:ident => $body:expr) => {
        match $size {
            1 => {
                type $alias = u8;
                $body
            }
            2 => {
                type $alias = u16;
                $body
            }
            4 => {
                type $alias = u32;
                $body
            }
            _ => {
                type $alias = u64;
                $body
            }
        }
    };
}

pub(crate) use with_word;
