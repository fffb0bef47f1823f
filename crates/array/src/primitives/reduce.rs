//! Primitives that work along one axis.

use keyfold_backend::{DType, Reduction};

use super::{Backward, Batched, Lanes, Rules, bind, check_real};
use crate::types::Type;
use crate::{Array, keepdims, where_};

/// For each element, the product of the elements before it along `axis`.
fn product_before(x: &Array, axis: usize) -> Array {
    where_(x.positions(axis).equal(0), 1, x.roll(1, axis)).cumprod(axis)
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Reduce {
    pub op: Reduction,
    pub axis: usize,
    pub lanes: Lanes,
}

impl Rules for Reduce {
    fn name(&self) -> String {
        format!("{:?}", self.op).to_lowercase()
    }

    fn details(&self) -> Option<String> {
        Some(format!("axis {}", self.axis))
    }

    fn types(&self, inputs: &[&Type]) -> Result<Vec<Type>, String> {
        if matches!(self.op, Reduction::Max | Reduction::Min) {
            check_real(inputs[0])?;
        }
        let mut result = inputs[0].clone();
        result.shape.remove(self.axis);
        Ok(vec![result])
    }

    fn gradient(&self, backward: &Backward) -> Vec<Option<Array>> {
        let x = &backward.inputs[0];
        let axis = self.axis;
        let total = |terms: Array| terms.sum_axis(keepdims(axis));
        backward.each(|_, cotangent| {
            let cotangent = cotangent.expand_dims(axis);
            match self.op {
                Reduction::Sum => cotangent.broadcast_to(x.shape()),
                Reduction::Prod => {
                    cotangent
                        * (product_before(x, axis) * product_before(&x.flip(axis), axis).flip(axis))
                }
                // All elements that tie for the result share its cotangent.
                Reduction::Max | Reduction::Min => {
                    let wins = x.equal(backward.outputs[0].expand_dims(axis));
                    where_(&wins, cotangent / total(wins.astype(x.dtype())), 0)
                }
            }
        })
    }

    fn batch(&self, inputs: &[Batched], _: usize) -> Vec<Array> {
        vec![bind(Self { axis: self.axis + 1, ..*self }, [inputs[0].array.clone()])]
    }
}

/// The running sums along this axis.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Cumsum(pub usize);

impl Rules for Cumsum {
    fn name(&self) -> String {
        "cumsum".into()
    }

    fn details(&self) -> Option<String> {
        Some(format!("axis {}", self.0))
    }

    fn types(&self, inputs: &[&Type]) -> Result<Vec<Type>, String> {
        Ok(vec![inputs[0].clone()])
    }

    fn gradient(&self, backward: &Backward) -> Vec<Option<Array>> {
        backward.each(|_, cotangent| cotangent.flip(self.0).cumsum(self.0).flip(self.0))
    }

    fn batch(&self, inputs: &[Batched], _: usize) -> Vec<Array> {
        vec![inputs[0].array.cumsum(self.0 + 1)]
    }
}

/// The position along the last axis of the first maximum, minimum or NaN.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ArgReduce(pub Reduction);

impl Rules for ArgReduce {
    fn name(&self) -> String {
        format!("arg{:?}", self.0).to_lowercase()
    }

    fn types(&self, inputs: &[&Type]) -> Result<Vec<Type>, String> {
        check_real(inputs[0])?;
        Ok(vec![Type::new(DType::I32, &inputs[0].shape[..inputs[0].shape.len() - 1])])
    }

    fn batch(&self, inputs: &[Batched], _: usize) -> Vec<Array> {
        vec![bind(self.clone(), [inputs[0].array.clone()])]
    }
}

/// The positions that sort the last axis, stably.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Argsort;

impl Rules for Argsort {
    fn name(&self) -> String {
        "argsort".into()
    }

    fn types(&self, inputs: &[&Type]) -> Result<Vec<Type>, String> {
        check_real(inputs[0])?;
        Ok(vec![Type::new(DType::I32, &inputs[0].shape)])
    }

    fn batch(&self, inputs: &[Batched], _: usize) -> Vec<Array> {
        vec![bind(Self, [inputs[0].array.clone()])]
    }
}
