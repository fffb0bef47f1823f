//! Primitives that only the CPU's compiler makes, after all transformations.

use super::{Batched, Rules};
use crate::Array;
use crate::types::Type;

/// Each has the bits of the primitives that it replaces, and the type of its operands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum CpuOnly {
    /// Sorts each line of `[lines, len, 1]`, as a gather by its own `argsort` would.
    Sort,
    /// Multiplies complex numbers that are pairs of floats, `[..., 2]`.
    MultiplyPairs,
}

impl Rules for CpuOnly {
    fn name(&self) -> String {
        format!("{self:?}")
    }

    fn types(&self, inputs: &[&Type]) -> Result<Vec<Type>, String> {
        Ok(vec![inputs[0].clone()])
    }

    fn batch(&self, _: &[Batched], _: usize) -> Vec<Array> {
        unreachable!("`vmap` comes before the compiler")
    }
}
