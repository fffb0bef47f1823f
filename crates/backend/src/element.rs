use std::fmt::{self, Display};

use bytemuck::{CheckedBitPattern, NoUninit};
use half::{bf16, f16};
use num_complex::Complex;

use crate::DType;

/// One element of any type, held without loss.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scalar {
    /// A truth value.
    Bool(bool),
    /// Any signed integer.
    Signed(i64),
    /// Any unsigned integer.
    Unsigned(u64),
    /// Any float.
    Float(f64),
    /// A real and an imaginary part.
    Complex([f64; 2]),
}

impl Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bool(value) => value.fmt(f),
            Self::Signed(value) => value.fmt(f),
            Self::Unsigned(value) => value.fmt(f),
            Self::Float(value) => value.fmt(f),
            Self::Complex([real, imaginary]) => write!(f, "{real}{imaginary:+}j"),
        }
    }
}

mod sealed {
    pub trait Sealed {}
}

/// A Rust type that arrays hold: `bool`, the 8- to 64-bit integers, `f16`, `bf16`, `f32`, `f64`,
/// `Complex<f32>` and `Complex<f64>`.
pub trait Element:
    sealed::Sealed + NoUninit + CheckedBitPattern + Default + PartialEq + fmt::Debug + Send + Sync
{
    /// This type as a run-time value.
    const DTYPE: DType;

    #[doc(hidden)]
    fn to_scalar(self) -> Scalar;

    /// Converts as Rust's `as` does: floats truncate and saturate, and integers wrap. A complex
    /// number gives its real part.
    #[doc(hidden)]
    fn from_scalar(value: Scalar) -> Self;
}

macro_rules! numbers {
    ($($element:ident $dtype:ident $kind:ident),*) => {$(
        impl sealed::Sealed for $element {}

        impl Element for $element {
            const DTYPE: DType = DType::$dtype;

            #[inline(always)]
            fn to_scalar(self) -> Scalar {
                Scalar::$kind(self.into())
            }

            #[inline(always)]
            fn from_scalar(value: Scalar) -> Self {
                match value {
                    Scalar::Bool(value) => u8::from(value) as Self,
                    Scalar::Signed(value) => value as Self,
                    Scalar::Unsigned(value) => value as Self,
                    Scalar::Float(value) | Scalar::Complex([value, _]) => value as Self,
                }
            }
        }
    )*};
}

numbers!(
    u8 U8 Unsigned, u16 U16 Unsigned, u32 U32 Unsigned, u64 U64 Unsigned,
    i8 I8 Signed, i16 I16 Signed, i32 I32 Signed, i64 I64 Signed,
    f32 F32 Float, f64 F64 Float
);

macro_rules! halves {
    ($($element:ident $dtype:ident),*) => {$(
        impl sealed::Sealed for $element {}

        impl Element for $element {
            const DTYPE: DType = DType::$dtype;

            #[inline]
            fn to_scalar(self) -> Scalar {
                Scalar::Float(self.to_f32().into())
            }

            // `from_f64` rounds differently from one processor to the next; `from_f32` does not.
            #[inline]
            fn from_scalar(value: Scalar) -> Self {
                Self::from_f32(f32::from_scalar(value))
            }
        }
    )*};
}

halves!(f16 F16, bf16 BF16);

macro_rules! complexes {
    ($($part:ident $dtype:ident),*) => {$(
        impl sealed::Sealed for Complex<$part> {}

        impl Element for Complex<$part> {
            const DTYPE: DType = DType::$dtype;

            fn to_scalar(self) -> Scalar {
                Scalar::Complex([self.re.into(), self.im.into()])
            }

            fn from_scalar(value: Scalar) -> Self {
                let imaginary = if let Scalar::Complex([_, part]) = value { part } else { 0.0 };
                Self::new($part::from_scalar(value), imaginary as $part)
            }
        }
    )*};
}

complexes!(f32 Complex64, f64 Complex128);

impl sealed::Sealed for bool {}

impl Element for bool {
    const DTYPE: DType = DType::Bool;

    #[inline(always)]
    fn to_scalar(self) -> Scalar {
        Scalar::Bool(self)
    }

    #[inline(always)]
    fn from_scalar(value: Scalar) -> Self {
        match value {
            Scalar::Bool(value) => value,
            Scalar::Signed(value) => value != 0,
            Scalar::Unsigned(value) => value != 0,
            Scalar::Float(value) => value != 0.0,
            Scalar::Complex(parts) => parts != [0.0; 2],
        }
    }
}
