//! Layer normalisation without its learnt parameters, on the rows of an `f32` matrix.

use super::{Backward, Batched, Primitive, Rules, bind, bind_all};
use crate::types::Type;
use crate::{Array, keepdims};

/// Has two results: `y = (x - mean) * scales`, and the `[rows, 1]` scales, which are
/// `1 / sqrt(variance + epsilon)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Standardize {
    pub epsilon_bits: u32,
}

/// Computes `scales * (g - mean(g) - y * mean(g * y))` from the two results of [`Standardize`] and
/// the cotangent `g` of `y`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct StandardizeGradient;

fn row_means(x: &Array) -> Array {
    x.mean_axis(keepdims(-1))
}

/// Applies `primitive` with the mapped axis merged into the rows.
fn as_one_matrix(primitive: impl Into<Primitive>, inputs: &[Batched], size: usize) -> Vec<Array> {
    let rows = inputs[0].shape()[0];
    let merged =
        inputs.iter().map(|input| input.mapped(size).reshape([size * rows, input.shape()[1]]));
    let results = bind_all(primitive.into(), merged.collect());
    results.iter().map(|result| result.reshape([size, rows, result.shape()[1]])).collect()
}

impl Rules for Standardize {
    fn name(&self) -> String {
        "standardize".into()
    }

    fn types(&self, inputs: &[&Type]) -> Result<Vec<Type>, String> {
        Ok(vec![inputs[0].clone(), Type::new(inputs[0].dtype, &[inputs[0].shape[0], 1])])
    }

    fn gradient(&self, backward: &Backward) -> Vec<Option<Array>> {
        let [y, scales] = backward.outputs else { unreachable!("there are two results") };
        let [of_y, of_scales] = backward.cotangents else { unreachable!("there are two results") };
        let direct =
            of_y.clone().map(|g| bind(StandardizeGradient, [y.clone(), scales.clone(), g]));
        let by_scales = of_scales.as_ref().map(|g| -(g * scales.square() / y.shape()[1]) * y);
        vec![direct.into_iter().chain(by_scales).reduce(|sum, term| sum + term)]
    }

    fn batch(&self, inputs: &[Batched], size: usize) -> Vec<Array> {
        as_one_matrix(*self, inputs, size)
    }
}

impl Rules for StandardizeGradient {
    fn name(&self) -> String {
        "standardize_gradient".into()
    }

    fn types(&self, inputs: &[&Type]) -> Result<Vec<Type>, String> {
        Ok(vec![inputs[0].clone()])
    }

    fn gradient(&self, backward: &Backward) -> Vec<Option<Array>> {
        let [y, scales, g] = backward.inputs else { unreachable!("there are three operands") };
        backward.each(|index, cotangent| match index {
            0 => -scales * (cotangent * row_means(&(g * y)) + g * row_means(&(cotangent * y))),
            1 => (cotangent * &backward.outputs[0]).sum_axis(keepdims(-1)) / scales,
            _ => bind(Self, [y.clone(), scales.clone(), cotangent.clone()]),
        })
    }

    fn batch(&self, inputs: &[Batched], size: usize) -> Vec<Array> {
        as_one_matrix(*self, inputs, size)
    }
}
