//! Signed bytes in the form that TensorRT reads: only `QuantizeLinear` makes them, and only
//! `DequantizeLinear` takes them. Both get a scale of 1, because the graph applies its own scales.

use keyfold_backend::{DType, Span};

use super::model::{Model, Value};
use crate::types::Type;

/// A sum of this many products of two `i8` is at most 2^24, so an `f32` holds it exactly.
const EXACT_TERMS: usize = 1024;

impl Model {
    /// Converts `x`, whose floats must be integers already, to `i8`.
    pub(super) fn quantize(&mut self, x: &Value) -> Value {
        self.with_unit_scale("QuantizeLinear", x, DType::I8)
    }

    /// Converts `x` from `i8` to `f32`.
    pub(super) fn dequantize(&mut self, x: &Value) -> Value {
        self.with_unit_scale("DequantizeLinear", x, DType::F32)
    }

    fn with_unit_scale(&mut self, operator: &str, x: &Value, dtype: DType) -> Value {
        let input = self.shaped(x, x.model_shape());
        let scale = self.shaped(&Value::scalar(1.0, DType::F32), &[]);
        let zero_point = self.shaped(&Value::scalar(0.0, DType::I8), &[]);
        let result = self.node(operator, [input, scale, zero_point], []);
        Value::named(result, &Type::new(dtype, &x.ty.shape), x.model_shape(), x.is_batched())
    }

    /// The exact `i32` product of two matrices of `i8`.
    pub(super) fn int8_product(&mut self, left: &Value, right: &Value, ty: &Type) -> Value {
        let left = self.dequantize(left);
        let right = self.dequantize(right);
        // Rounding changes no value here. It keeps ONNX Runtime from fusing these nodes into its
        // 8-bit kernel, whose sums saturate at 16 bits on x86 processors without VNNI.
        let right = self.map("Round", &[right], [], DType::F32);

        let terms = left.ty.shape[left.ty.shape.len() - 1];
        let floats = Type::new(DType::F32, &ty.shape);
        let mut total: Option<Value> = None;
        for start in (0..terms).step_by(EXACT_TERMS) {
            let len = EXACT_TERMS.min(terms - start);
            let columns = self.along(&left, left.ty.shape.len() - 1, start, len);
            let rows = self.along(&right, right.ty.shape.len() - 2, start, len);
            let sum = self.product("MatMul", &columns, &rows, &floats);
            let sum = self.cast(&sum, ty.dtype);
            total = Some(match total {
                Some(earlier) => self.map("Add", &[earlier, sum], [], ty.dtype),
                None => sum,
            });
        }
        total.expect("an empty operand has been refused")
    }

    /// The `len` positions of `x` that begin at `start` along `axis`.
    fn along(&mut self, x: &Value, axis: usize, start: usize, len: usize) -> Value {
        if len == x.ty.shape[axis] {
            return x.clone();
        }
        let mut spans: Vec<Span> = x.ty.shape.iter().map(|&all| Span::range(0, all)).collect();
        spans[axis] = Span::range(start, len);
        self.slice(x, &spans)
    }
}
