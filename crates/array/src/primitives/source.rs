//! Primitives that create values: constants, ranges and random bits.

use keyfold_backend::{Buffer, DType};
use keyfold_kernels::Words;

use super::{Batched, Rules, bind};
use crate::Array;
use crate::types::Type;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Constant {
    pub values: Buffer,
    pub ty: Type,
}

impl Rules for Constant {
    fn name(&self) -> String {
        "constant".into()
    }

    fn details(&self) -> Option<String> {
        let values =
            (0..self.ty.size()).map(|at| self.values.get_as(self.ty.dtype, at).to_string());
        Some(values.collect::<Vec<_>>().join(", "))
    }

    fn types(&self, _: &[&Type]) -> Result<Vec<Type>, String> {
        Ok(vec![self.ty.clone()])
    }

    fn batch(&self, _: &[Batched], _: usize) -> Vec<Array> {
        unreachable!("there is no operand to be batched")
    }
}

/// `0..len`, as `i32`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Iota {
    pub len: usize,
}

impl Rules for Iota {
    fn name(&self) -> String {
        "arange".into()
    }

    fn types(&self, _: &[&Type]) -> Result<Vec<Type>, String> {
        Ok(vec![Type::new(DType::I32, &[self.len])])
    }

    fn batch(&self, _: &[Batched], _: usize) -> Vec<Array> {
        unreachable!("there is no operand to be batched")
    }
}

/// For `u32` keys `[..., 2]` and counters `[...]`, `count` blocks of each key, beginning at its
/// counter.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Threefry {
    pub count: usize,
    pub words: Words,
}

impl Rules for Threefry {
    fn name(&self) -> String {
        "threefry".into()
    }

    fn types(&self, inputs: &[&Type]) -> Result<Vec<Type>, String> {
        let mut blocks = inputs[1].clone();
        blocks.shape.push(self.count);
        blocks.shape.extend((self.words == Words::Both).then_some(2));
        Ok(vec![blocks])
    }

    fn batch(&self, inputs: &[Batched], size: usize) -> Vec<Array> {
        vec![bind(self.clone(), [inputs[0].mapped(size), inputs[1].mapped(size)])]
    }
}
