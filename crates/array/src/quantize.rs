//! Integers that stand for floats.

use keyfold_backend::DType;

use crate::axes::resolve_axis;
use crate::dispatch::return_from_one_plan;
use crate::operand::integer_range;
use crate::primitives::Integers;
use crate::{Array, Tree, where_};

/// Integers that stand for `(values - zero_point) * scale`, as in ONNX.
///
/// ```
/// # use keyfold_array::prelude::*;
/// let x = Array::from([-1.0, 0.3, 900.0]);
/// let bytes = x.quantize(&Array::from(0.5), &Array::from(128u8), None);
/// assert_eq!(bytes.values, Array::from([126u8, 129, 255]));
/// assert_eq!(bytes.dequantize(), Array::from([-1.0, 0.5, 63.5]));
/// ```
#[derive(Clone, Debug, Tree)]
#[non_exhaustive]
pub struct Quantized {
    /// The integers, of `i8`, `u8`, `i16`, `u16` or `i32`.
    pub values: Array,
    /// A float scalar, or a vector with a float for each position along `axis`.
    pub scale: Array,
    /// The integers that stand for 0. They have the shape of `scale` and the type of `values`.
    pub zero_point: Array,
    /// The axis along which `scale` and `zero_point` vary, if any.
    #[tree(static)]
    pub axis: Option<usize>,
}

impl Quantized {
    /// Joins the parts. Panics unless their shapes and types are as the fields describe.
    #[track_caller]
    pub fn new(
        values: Array,
        scale: &Array,
        zero_point: &Array,
        axis: impl Into<Option<i32>>,
    ) -> Self {
        use DType::{I8, I16, I32, U8, U16};
        let axis = axis.into().map(|axis| resolve_axis("quantize", axis, values.shape()));
        assert!(
            matches!(values.dtype(), I8 | U8 | I16 | U16 | I32),
            "quantize: {} is not a type that it takes; use i8, u8, i16, u16 or i32",
            values.dtype()
        );
        let shape = Vec::from_iter(axis.map(|axis| values.shape()[axis]));
        assert!(
            [scale.shape(), zero_point.shape()] == [&shape[..]; 2]
                && scale.dtype().is_float()
                && zero_point.dtype() == values.dtype(),
            "quantize: {} takes a scale of floats and a zero point of its own type, both of shape {shape:?}, not {} and {}",
            values.ty,
            scale.ty,
            zero_point.ty
        );
        Self { values, scale: scale.clone(), zero_point: zero_point.clone(), axis }
    }

    /// The scale or the zero point, in a shape that broadcasts to the values'.
    fn spread(&self, own: &Array) -> Array {
        let after = self.axis.map_or(0, |axis| self.values.ndim() - 1 - axis);
        own.reshape([own.shape(), &vec![1; after]].concat())
    }

    fn centred(&self) -> Array {
        self.values.astype(DType::I32) - self.spread(&self.zero_point).astype(DType::I32)
    }

    /// The floats that the integers stand for, in the scale's type.
    pub fn dequantize(&self) -> Array {
        let dtype = self.scale.dtype().promote(DType::F32);
        let zero = self.spread(&self.zero_point);
        let mut centred = self.centred().astype(dtype);
        if self.values.dtype() == DType::I32 {
            // With opposite signs the integer difference could wrap, while floats do not cancel.
            let is_across = self.values.less(0).not_equal(zero.less(0));
            centred = where_(is_across, self.values.astype(dtype) - zero.astype(dtype), centred);
        }
        (centred * self.spread(&self.scale)).astype(self.scale.dtype())
    }

    /// The exact product of 8-bit `[..., m, k]` and `[k, n]`, in `i32`. Only `other` may have an
    /// `axis`, which must be its last.
    ///
    /// ```
    /// # use keyfold_array::prelude::*;
    /// let x = Array::from([[1.0, 2.0]]).quantize(&Array::from(0.5), &Array::from(9u8), None);
    /// let weights = Array::from([[127.0], [-3.0]]).quantize_symmetric(DType::I8, 1);
    /// assert_eq!(x.matmul(&weights).dequantize(), Array::from([[121.0]]));
    /// ```
    #[track_caller]
    pub fn matmul(&self, other: &Self) -> Self {
        check_bytes("matmul", &self.values, &other.values);
        assert!(
            self.axis.is_none() && other.values.ndim() == 2 && other.axis != Some(0),
            "matmul: only a matrix on the right may have an axis, its last, but {} has {:?} and {} has {:?}",
            self.values.ty,
            self.axis,
            other.values.ty,
            other.axis
        );
        let values = self.centred().matmul(&other.centred());
        let scale = &self.scale * &other.scale;
        Self::new(values, &scale, &scale.zeros_like().astype(DType::I32), other.axis.map(|_| -1))
    }
}

#[track_caller]
fn check_bytes(operation: &str, left: &Array, right: &Array) {
    for ty in [&left.ty, &right.ty] {
        let is_byte = matches!(ty.dtype, DType::I8 | DType::U8);
        assert!(is_byte, "{operation}: {} is not a type that it takes; use i8 or u8", ty.dtype);
    }
}

impl Array {
    /// `round(self / scale) + zero_point`, with ties rounded to even, and saturated to the zero
    /// point's type. [`Quantized`] has the shapes and an example.
    #[track_caller]
    pub fn quantize(
        &self,
        scale: &Self,
        zero_point: &Self,
        axis: impl Into<Option<i32>>,
    ) -> Quantized {
        let dtype = zero_point.dtype();
        let form = Quantized::new(
            self.scalar_as(0, dtype).broadcast_to(self.shape()),
            scale,
            zero_point,
            axis,
        );
        let steps = (self.widened() / form.spread(scale)).round().astype(DType::I32);
        let zero = form.spread(zero_point).astype(DType::I32);
        let sums = match dtype {
            DType::I32 => steps.clip(i32::MIN - zero.minimum(0), i32::MAX - zero.maximum(0)) + zero,
            _ => steps.clip(-(1 << 20), 1 << 20) + zero,
        };
        Quantized { values: sums.saturate_cast(dtype), ..form }
    }

    /// Quantises to a signed `dtype` with a zero point of 0. The scale makes the largest magnitude
    /// just fit: that of the entire array, or that of each position along `axis`.
    ///
    /// ```
    /// # use keyfold_array::prelude::*;
    /// let weights = Array::from([[254.0, 1.0], [-8.0, 0.25]]).quantize_symmetric(DType::I8, 1);
    /// assert_eq!(weights.values, Array::from([[127i8, 127], [-4, 32]]));
    /// ```
    #[track_caller]
    pub fn quantize_symmetric(&self, dtype: DType, axis: impl Into<Option<i32>>) -> Quantized {
        assert!(
            matches!(dtype, DType::I8 | DType::I16 | DType::I32),
            "quantize_symmetric: {dtype} is not a type that it takes; use i8, i16 or i32"
        );
        let axis = axis.into();
        let x = self.widened();
        let mut others: Vec<usize> = (0..x.ndim()).collect();
        if let Some(axis) = axis {
            others.remove(resolve_axis("quantize_symmetric", axis, x.shape()));
        }
        let scale =
            (x.abs().max_axis(others) / integer_range(dtype).1 as f64).maximum(f32::MIN_POSITIVE);
        let zeros = |like: &Self| like.scalar_as(0, dtype).broadcast_to(like.shape());
        let form = Quantized::new(zeros(&x), &scale, &zeros(&scale), axis);
        Quantized { values: (x / form.spread(&scale)).round().astype(dtype), ..form }
    }

    /// Like [`Self::matmul`] for 8-bit integers, computed exactly in `i32`. A sum can wrap only
    /// beyond 33,000 terms.
    ///
    /// ```
    /// # use keyfold_array::prelude::*;
    /// let x = Array::from([-128i8, 127]);
    /// assert_eq!(x.matmul_integer(&x), Array::from(128 * 128 + 127 * 127));
    /// ```
    #[track_caller]
    pub fn matmul_integer(&self, other: &Self) -> Self {
        return_from_one_plan!(Self::matmul_integer, [self, other]);
        check_bytes("matmul_integer", self, other);
        self.astype(DType::I32).matmul_with(&other.astype(DType::I32), Integers::Allowed)
    }
}
