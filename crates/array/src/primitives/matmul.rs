use keyfold_backend::DType;
use keyfold_kernels::{Epilogue, gains_from_packing, gains_from_rounding};

use super::{Backward, Batched, Integers, Lanes, Rules, bind};
use crate::types::Type;
use crate::{Array, where_};

/// `[m, k]` times `[k, n]`, or `[batch, m, k]` times `[batch, k, n]`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct MatMul {
    /// The compiler may add an epilogue, which takes a third operand.
    pub epilogue: Option<Epilogue>,
    pub lanes: Lanes,
    pub integers: Integers,
}

impl MatMul {
    /// Whether the CPU multiplies operands of `dtype` and these shapes through 16-bit integers.
    pub fn is_in_integers(&self, dtype: DType, [left, right]: [&[usize]; 2]) -> bool {
        let sizes = [left[left.len() - 2], left[left.len() - 1], right[right.len() - 1]];
        self.integers == Integers::Allowed
            && if dtype.is_float() { gains_from_rounding(sizes) } else { gains_from_packing(sizes) }
    }

    /// The same kind of product, of any arrays that [`Array::matmul`] takes.
    fn of(&self, left: &Array, right: &Array) -> Array {
        left.matmul_with(right, self.integers)
    }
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
            0 => self.of(cotangent, &backward.inputs[1].swapaxes(-1, -2)),
            _ => self.of(&backward.inputs[0].swapaxes(-1, -2), cotangent),
        })
    }

    fn batch(&self, inputs: &[Batched], size: usize) -> Vec<Array> {
        if self.lanes.is_none() {
            return vec![self.of(&inputs[0].array, &inputs[1].array)];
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
