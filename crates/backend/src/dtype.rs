use std::fmt;

/// The type of an array's elements.
///
/// ```
/// # use keyfold_backend::DType;
/// assert_eq!(DType::I32.promote(DType::F16), DType::F16);
/// assert_eq!(DType::F32.size(), 4);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DType {
    /// `bool`, one byte each.
    Bool,
    /// `u8`.
    U8,
    /// `u16`.
    U16,
    /// `u32`.
    U32,
    /// `u64`.
    U64,
    /// `i8`.
    I8,
    /// `i16`.
    I16,
    /// `i32`, the default integer.
    I32,
    /// `i64`.
    I64,
    /// IEEE half precision.
    F16,
    /// Half precision with the range of `f32`.
    BF16,
    /// `f32`, the default float.
    F32,
    /// `f64`.
    F64,
    /// A complex number of two `f32`.
    Complex64,
    /// A complex number of two `f64`.
    Complex128,
}

use DType::*;

impl DType {
    /// Every type.
    pub const ALL: &[Self] =
        &[Bool, U8, U16, U32, U64, I8, I16, I32, I64, F16, BF16, F32, F64, Complex64, Complex128];

    /// Bytes per element.
    #[inline]
    pub const fn size(self) -> usize {
        match self {
            Bool | U8 | I8 => 1,
            U16 | I16 | F16 | BF16 => 2,
            U32 | I32 | F32 => 4,
            U64 | I64 | F64 | Complex64 => 8,
            Complex128 => 16,
        }
    }

    /// Whether this is `f16`, `bf16`, `f32` or `f64`.
    #[inline]
    pub const fn is_float(self) -> bool {
        matches!(self, F16 | BF16 | F32 | F64)
    }

    /// Whether this is a signed or unsigned integer. `bool` is not.
    #[inline]
    pub const fn is_integer(self) -> bool {
        !self.is_inexact() && !matches!(self, Bool)
    }

    /// Whether this is `complex64` or `complex128`.
    #[inline]
    pub const fn is_complex(self) -> bool {
        matches!(self, Complex64 | Complex128)
    }

    /// Whether this is a float or complex, and so has gradients.
    #[inline]
    pub const fn is_inexact(self) -> bool {
        self.is_float() || self.is_complex()
    }

    /// The type of a complex number's parts. Any other type stays as it is.
    #[inline]
    pub const fn real(self) -> Self {
        match self {
            Complex64 => F32,
            Complex128 => F64,
            real => real,
        }
    }

    /// Whether this is an unsigned integer.
    #[inline]
    pub const fn is_unsigned(self) -> bool {
        matches!(self, U8 | U16 | U32 | U64)
    }

    /// The type in which an operation on arrays of `self` and `other` works, by JAX's rules.
    ///
    /// The result is 64 bits wide only if an operand is, so `u32` with `i32` gives `i32`.
    pub fn promote(self, other: Self) -> Self {
        if self.is_complex() || other.is_complex() {
            return if self.real().promote(other.real()) == F64 { Complex128 } else { Complex64 };
        }
        let (narrow, wide) =
            if self.size() <= other.size() { (self, other) } else { (other, self) };
        match (narrow, wide) {
            (Bool, kept) | (kept, Bool) => kept,
            (F16, BF16) | (BF16, F16) => F32,
            _ if wide.is_float() => wide,
            _ if narrow.is_float() => narrow,
            _ if narrow.is_unsigned() == wide.is_unsigned() => wide,
            (U64, _) | (_, U64) => F64,
            (_, I64) => I64,
            (U8, I8 | I16) | (I8, U8) => I16,
            _ => I32,
        }
    }
}

impl fmt::Display for DType {
    /// The Rust name, such as `f32`.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

/// Evaluates an expression with a type alias bound to the Rust type of a real [`DType`].
#[macro_export]
macro_rules! with_element {
    ($dtype:expr, $alias:ident => $body:expr) => {
        $crate::with_element!(@ $dtype, $alias, $body,
            Bool bool, U8 u8, U16 u16, U32 u32, U64 u64, I8 i8, I16 i16, I32 i32, I64 i64,
            F16 $crate::f16, BF16 $crate::bf16, F32 f32, F64 f64)
    };
    (@ $dtype:expr, $alias:ident, $body:expr, $($variant:ident $element:ty),*) => {
        match $dtype {
            $($crate::DType::$variant => {
                type $alias = $element;
                $body
            })*
            #[allow(unreachable_patterns)]
            other => unreachable!("{other} is not real"),
        }
    };
}
