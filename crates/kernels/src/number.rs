//! What each operation means for each element type.

use keyfold_backend::{Binary, Comparison, Element, Reduction, Scalar, Unary, bf16, f16};

use crate::math;

/// An element's arithmetic. Callers have checked that the type takes the operation.
pub(crate) trait Number: Element + PartialOrd {
    fn unary(op: Unary, x: Self) -> Self;

    fn binary(op: Binary, x: Self, y: Self) -> Self;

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

macro_rules! floats {
    ($($float:ident { $($unary:ident => $function:path),* } $pow:path, $rem:path, $arctan2:path;)*) => {$(
        impl Number for $float {
            #[inline(always)]
            fn unary(op: Unary, x: Self) -> Self {
                match op {
                    Unary::Negative => -x,
                    Unary::Abs => x.abs(),
                    Unary::Floor => x.floor(),
                    Unary::Ceil => x.ceil(),
                    Unary::Round => x.round_ties_even(),
                    Unary::Relu => if 0.0 > x { 0.0 } else { x },
                    Unary::Sqrt => x.sqrt(),
                    $(Unary::$unary => $function(x),)*
                    Unary::Not => unreachable!(),
                }
            }

            #[inline(always)]
            fn binary(op: Binary, x: Self, y: Self) -> Self {
                match op {
                    Binary::Add => x + y,
                    Binary::Subtract => x - y,
                    Binary::Multiply => x * y,
                    Binary::Divide => x / y,
                    Binary::Remainder => $rem(x, y),
                    Binary::Power => $pow(x, y),
                    Binary::Arctan2 => $arctan2(x, y),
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
        Erfinv => math::erfinv, Expm1 => math::expm1, Sin => math::sin, Cos => math::cos,
        Erf => math::erf
    } libm::powf, libm::fmodf, libm::atan2f;
    f64 {
        Exp => libm::exp, Log => libm::log, Log1p => libm::log1p, Tanh => libm::tanh,
        Erfinv => math::erfinv_f64, Expm1 => libm::expm1, Sin => libm::sin, Cos => libm::cos,
        Erf => libm::erf
    } libm::pow, libm::fmod, libm::atan2;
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
                match op {
                    Binary::Add => x.wrapping_add(y),
                    Binary::Subtract => x.wrapping_sub(y),
                    Binary::Multiply => x.wrapping_mul(y),
                    Binary::Divide => if y == 0 { !0 } else { x.wrapping_div(y) },
                    Binary::Remainder => if y == 0 { x } else { x.wrapping_rem(y) },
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
