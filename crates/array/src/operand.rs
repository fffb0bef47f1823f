//! Type promotion. Rust's scalars behave as JAX's weakly typed scalars.

use std::fmt::Display;

use keyfold_backend::{Buffer, Complex, DType, Device, Element, Scalar, bf16, f16, with_element};

use crate::types::Type;
use crate::{Array, default_device};

/// An array, a reference to an array, or a Rust scalar.
///
/// A scalar is *weak*: it takes the type of the other operands, unless it is of a higher kind, such
/// as a float beside integers.
///
/// ```
/// # use keyfold_array::prelude::*;
/// let bytes = Array::from([1u8, 2]);
/// assert_eq!((&bytes + 1).dtype(), DType::U8);
/// assert_eq!((&bytes + 0.5).dtype(), DType::F32);
/// assert_eq!((&bytes + Array::from(1)).dtype(), DType::I32);
/// ```
#[derive(Clone, Debug)]
pub struct Operand(pub(crate) Strength);

#[derive(Clone, Debug)]
pub(crate) enum Strength {
    Strong(Array),
    Weak(Scalar),
}

impl From<Array> for Operand {
    fn from(array: Array) -> Self {
        Self(Strength::Strong(array))
    }
}

impl From<&Array> for Operand {
    fn from(array: &Array) -> Self {
        array.clone().into()
    }
}

macro_rules! weak {
    ($($scalar:ty),*) => {$(
        impl From<$scalar> for Operand {
            fn from(value: $scalar) -> Self {
                Self(Strength::Weak(value.to_scalar()))
            }
        }
    )*};
}

weak!(bool, u8, u16, u32, u64, i8, i16, i32, i64, f16, bf16, f32, f64, Complex<f32>, Complex<f64>);

impl From<usize> for Operand {
    fn from(value: usize) -> Self {
        (value as u64).into()
    }
}

impl From<isize> for Operand {
    fn from(value: isize) -> Self {
        (value as i64).into()
    }
}

impl Operand {
    pub(crate) fn array(&self) -> Option<&Array> {
        match &self.0 {
            Strength::Strong(array) => Some(array),
            Strength::Weak(_) => None,
        }
    }

    /// The value, if this is a weak integer.
    pub(crate) fn integer(&self) -> Option<i128> {
        match self.0 {
            Strength::Weak(value) => integer(value),
            Strength::Strong(_) => None,
        }
    }

    /// The value, if this is a weak float.
    pub(crate) fn float(&self) -> Option<f64> {
        match self.0 {
            Strength::Weak(Scalar::Float(value)) => Some(value),
            _ => None,
        }
    }

    /// Converts the operand to an array of `dtype`. A scalar is put on `device`.
    #[track_caller]
    pub(crate) fn into_array(self, operation: impl Display, dtype: DType, device: Device) -> Array {
        match self.0 {
            Strength::Strong(array) if array.dtype() == dtype => array,
            Strength::Strong(array) => array.astype(dtype),
            Strength::Weak(value) => {
                check_fits(operation, value, dtype);
                Array::placed(Type::new(dtype, &[]), Buffer::from_fn(dtype, 1, |_| value), device)
            }
        }
    }
}

pub(crate) fn integer(value: Scalar) -> Option<i128> {
    match value {
        Scalar::Signed(value) => Some(value.into()),
        Scalar::Unsigned(value) => Some(value.into()),
        Scalar::Bool(_) | Scalar::Float(_) | Scalar::Complex(_) => None,
    }
}

/// The least and greatest value of `bool` or an integer type.
pub(crate) fn integer_range(dtype: DType) -> (i128, i128) {
    let end = |infinity: f64| with_element!(dtype, T => T::from_scalar(Scalar::Float(infinity)).to_scalar());
    (integer(end(f64::NEG_INFINITY)).unwrap_or(0), integer(end(f64::INFINITY)).unwrap_or(1))
}

/// Refuses an integer that would wrap.
#[track_caller]
pub(crate) fn check_fits(operation: impl Display, value: Scalar, dtype: DType) {
    if let Some(number) = integer(value).filter(|_| dtype.is_integer()) {
        let (least, greatest) = integer_range(dtype);
        assert!(
            (least..=greatest).contains(&number),
            "{operation}: {number} does not fit {dtype}, which holds {least} to {greatest}"
        );
    }
}

/// The float type that functions such as `sqrt` give for `dtype`.
pub fn inexact(dtype: DType) -> DType {
    match dtype {
        _ if dtype.is_inexact() => dtype,
        DType::I64 | DType::U64 => DType::F64,
        _ => DType::F32,
    }
}

/// The type in which an operation on `operands` works.
pub fn result_type(operands: &[Operand]) -> DType {
    let strong = operands.iter().filter_map(Operand::array).map(Array::dtype);
    operands.iter().fold(strong.fold(DType::Bool, DType::promote), |dtype, operand| {
        match operand.0 {
            Strength::Weak(Scalar::Float(_)) => inexact(dtype),
            Strength::Weak(Scalar::Complex(_)) => inexact(dtype).promote(DType::Complex64),
            Strength::Weak(Scalar::Signed(_) | Scalar::Unsigned(_)) if dtype == DType::Bool => {
                DType::I32
            }
            _ => dtype,
        }
    })
}

/// The device for the scalars among `operands`.
pub(crate) fn device_of(operands: &[Operand]) -> Device {
    operands.iter().find_map(Operand::array).map_or_else(default_device, Array::device)
}

/// The operands as arrays of `dtype`, with scalars on the device of the arrays.
#[track_caller]
pub(crate) fn convert<const N: usize>(
    operation: &dyn Display,
    operands: [Operand; N],
    dtype: DType,
) -> [Array; N] {
    let device = device_of(&operands);
    // The check is repeated here, since a panic in the closure would not name the caller's line.
    for operand in &operands {
        if let Strength::Weak(value) = operand.0 {
            check_fits(operation, value, dtype);
        }
    }
    operands.map(|operand| operand.into_array(operation, dtype, device))
}

/// The operands as arrays of their common type.
#[track_caller]
pub(crate) fn promote<const N: usize>(
    operation: &dyn Display,
    operands: [Operand; N],
) -> [Array; N] {
    let dtype = result_type(&operands);
    convert(operation, operands, dtype)
}
