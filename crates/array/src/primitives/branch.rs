//! The choice among graphs, and the two primitives that compute nothing.

use std::sync::Arc;

use keyfold_backend::Buffer;

use super::{Backward, Batched, Rules, bind_all};
use crate::graph::Graph;
use crate::transform::{call_batched, pull_back_again, switch_among};
use crate::types::Type;
use crate::{Array, where_};

/// Runs the branch at an `i32` index, clamped, on the remaining operands.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Switch {
    pub branches: Vec<Arc<Graph>>,
}

impl Rules for Switch {
    fn name(&self) -> String {
        "switch".into()
    }

    fn types(&self, _: &[&Type]) -> Result<Vec<Type>, String> {
        Ok(self.branches[0].output_types())
    }

    fn gradient(&self, backward: &Backward) -> Vec<Option<Array>> {
        let index = &backward.inputs[0];
        let operands = &backward.inputs[1..];
        let wanted = &backward.wanted[1..];
        let mut found = switch_among(index, self.branches.len(), |branch| {
            pull_back_again(&self.branches[branch], operands, wanted, backward.cotangents.to_vec())
        })
        .into_iter();
        backward.wanted.iter().map(|wanted| wanted.then(|| found.next())?).collect()
    }

    fn batch(&self, inputs: &[Batched], size: usize) -> Vec<Array> {
        let index = &inputs[0];
        let operands = &inputs[1..];
        let run = |branch: usize| -> Vec<Array> {
            let results = call_batched(&self.branches[branch], operands.to_vec(), size);
            results.iter().map(|result| result.mapped(size)).collect()
        };
        if !index.is_mapped {
            return switch_among(&index.array, self.branches.len(), run);
        }
        // Members of the batch may disagree, so every branch runs. A branch that a member does not
        // take must not reach that member's gradient, since it could contribute NaN.
        let index = index.array.clip(0, self.branches.len() - 1);
        let run_guarded = |branch: usize| {
            let taken = index.equal(branch);
            let guard = |operand: &Batched| {
                if !operand.array.dtype().is_inexact() {
                    return operand.clone();
                }
                let rows = operand.mapped(size);
                Batched {
                    array: choose(&taken, &rows, &crate::stop_gradient(&rows)),
                    is_mapped: true,
                }
            };
            (
                call_batched(&self.branches[branch], operands.iter().map(guard).collect(), size),
                taken,
            )
        };
        let mut chosen: Vec<Array> =
            run_guarded(0).0.iter().map(|result| result.mapped(size)).collect();
        for (results, taken) in (1..self.branches.len()).map(run_guarded) {
            for (chosen, result) in chosen.iter_mut().zip(results) {
                *chosen = choose(&taken, &result.mapped(size), chosen);
            }
        }
        chosen
    }
}

/// For each member of a batch, its row of `chosen` if its flag is set, and otherwise its row of
/// `otherwise`.
pub(super) fn choose(flags: &Array, chosen: &Array, otherwise: &Array) -> Array {
    let flags = Batched { array: flags.clone(), is_mapped: true };
    where_(flags.with_rank(chosen.ndim() - 1), chosen, otherwise)
}

/// Returns its operand, and has no gradient.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct StopGradient;

impl Rules for StopGradient {
    fn name(&self) -> String {
        "stop_gradient".into()
    }

    fn types(&self, inputs: &[&Type]) -> Result<Vec<Type>, String> {
        Ok(vec![inputs[0].clone()])
    }

    fn batch(&self, inputs: &[Batched], _: usize) -> Vec<Array> {
        bind_all(Self.into(), vec![inputs[0].array.clone()])
    }
}

/// Prints its operand to standard error, between two texts, and has no result.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct DebugPrint {
    pub before: String,
    pub after: String,
    /// The type to print the operand as. A target may hold a complex array as pairs of floats.
    pub ty: Type,
}

impl DebugPrint {
    pub fn printer(&self) -> impl Fn(Buffer) + Send + Sync + use<> {
        let Self { before, after, ty } = self.clone();
        move |values| eprint!("{before}{}{after}", Array::typed(ty.clone(), values))
    }
}

impl Rules for DebugPrint {
    fn name(&self) -> String {
        "debug_print".into()
    }

    fn details(&self) -> Option<String> {
        Some(format!("{:?}", self.before.trim_end_matches(": ")))
    }

    fn types(&self, _: &[&Type]) -> Result<Vec<Type>, String> {
        Ok(Vec::new())
    }

    fn batch(&self, inputs: &[Batched], _: usize) -> Vec<Array> {
        inputs[0].array.debug_print_between(&self.before, &self.after);
        Vec::new()
    }
}
