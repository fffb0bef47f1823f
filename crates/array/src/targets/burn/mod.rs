//! Single operations on the CPU through Burn, for code under `without_jit`.

use keyfold_backend::eager::{self, Operand};
use keyfold_backend::{Buffer, Reduction};

use crate::primitives::{Concatenate, Primitive, Reduce, Slice, Transpose};
use crate::types::Type;

/// Runs a primitive on Burn. Returns `None` where Burn would not give JAX's result, so a kernel
/// must run.
pub(crate) fn run(primitive: &Primitive, inputs: &[Operand], result: &Type) -> Option<Buffer> {
    match primitive {
        Primitive::Elementwise(op) => eager::elementwise(*op, inputs, &result.shape),
        Primitive::Transpose(Transpose(axes)) => eager::transpose(inputs[0], axes),
        Primitive::Broadcast(_) => eager::broadcast(inputs[0], &result.shape),
        Primitive::Slice(Slice(spans)) => eager::slice(inputs[0], spans),
        Primitive::Concatenate(Concatenate(axis)) => eager::concatenate(inputs, *axis),
        Primitive::Reduce(Reduce { op: Reduction::Sum, axis, .. }) => eager::sum(inputs[0], *axis),
        Primitive::MatMul(_) => eager::matmul(inputs[0], inputs[1]),
        _ => None,
    }
}
