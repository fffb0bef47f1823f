use keyfold_kernels::Epilogue;

use super::{Backward, Batched, Lanes, Rules, bind};
use crate::types::Type;
use crate::{Array, where_};

/// `[m, k]` times `[k, n]`, or `[batch, m, k]` times `[batch, k, n]`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct MatMul {
    /// The compiler may add an epilogue, which takes a third operand.
    pub epilogue: Option<Epilogue>,
    pub lanes: Lanes,
}

impl Rules for MatMul {
    fn name(&self) -> String {
        "matmul".into()
    }

    fn types(&self, inputs: &[&Type]) -> Result<Vec<Type>, String> {
        let mut product = inputs[0].clone();
        let last = inputs[0].shape.len() - 1;
        product.shape[last] = inputs[1].shape[last];
        Ok(vec![product])
    }

    fn gradient(&self, backward: &Backward) -> Vec<Option<Array>> {
        backward.each(|index, cotangent| match index {
            0 => cotangent.matmul(&backward.inputs[1].swapaxes(-1, -2)),
            _ => backward.inputs[0].swapaxes(-1, -2).matmul(cotangent),
        })
    }

    fn batch(&self, inputs: &[Batched], size: usize) -> Vec<Array> {
        if self.lanes.is_none() {
            return vec![inputs[0].array.matmul(&inputs[1].array)];
        }
        let (outer, own) = inputs[0].shape().split_at(inputs[0].shape().len() - 2);
        let count = size * outer.iter().product::<usize>();
        let [m, n] = [own[0], inputs[1].shape()[outer.len() + 1]];
        let stack =
            |it: &Batched| it.mapped(size).reshape([&[count], &it.shape()[outer.len()..]].concat());
        let shape = [&[size], outer, &[m, n]].concat();
        let sums = bind(Self { epilogue: None, ..*self }, [stack(&inputs[0]), stack(&inputs[1])])
            .reshape(&shape);
        let Some(epilogue) = self.epilogue else { return vec![sums] };
        let y = inputs[2].mapped(size);
        let row = || y.reshape([&[size], &vec![1; outer.len() + 1][..], &[n]].concat());
        vec![match epilogue {
            Epilogue::Bias => sums + row(),
            Epilogue::BiasRelu => (sums + row()).relu(),
            Epilogue::ReluGradient => where_(y.reshape(&shape).greater(0), sums, 0),
            Epilogue::TanhGradient => sums * (1 - y.reshape(&shape).square()),
        }]
    }
}
