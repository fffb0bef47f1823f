use keyfold_kernels::Epilogue;

use super::{Backward, Batched, Rules};
use crate::Array;
use crate::types::Type;

/// `[m, k]` times `[k, n]`, or `[batch, m, k]` times `[batch, k, n]`.
///
/// The compiler may add an epilogue, with a third operand, after all transformations are done.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct MatMul(pub Option<Epilogue>);

impl Rules for MatMul {
    fn name(&self) -> String {
        "matmul".into()
    }

    fn types(&self, inputs: &[&Type]) -> Result<Vec<Type>, String> {
        let (mut product, last) = (inputs[0].clone(), inputs[0].shape.len() - 1);
        product.shape[last] = inputs[1].shape[last];
        Ok(vec![product])
    }

    fn gradient(&self, backward: &Backward) -> Vec<Option<Array>> {
        backward.each(|index, cotangent| match index {
            0 => cotangent.matmul(&backward.inputs[1].swapaxes(-1, -2)),
            _ => backward.inputs[0].swapaxes(-1, -2).matmul(cotangent),
        })
    }

    fn batch(&self, inputs: &[Batched], _: usize) -> Vec<Array> {
        vec![inputs[0].array.matmul(&inputs[1].array)]
    }
}
