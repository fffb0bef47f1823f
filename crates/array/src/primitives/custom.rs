//! The primitive that carries a caller's own gradient rule.

use std::ops::Range;
use std::panic::Location;
use std::sync::Arc;

use super::{Backward, Batched, Rules, bind_all};
use crate::Array;
use crate::graph::Graph;
use crate::trace::{is_tracing, trace};
use crate::transform::{call_batched, replay};
use crate::types::Type;

/// Returns its first operands, which are a function's results, and gives their cotangents to the
/// caller's rule instead of to the operations that computed them.
///
/// The results are followed by the function's float arguments, then by the traced floats that the
/// function captured, and then by the arrays that the rule reads.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct CustomGradient {
    /// The rule takes the results' cotangents, the results and the last operands, and gives the
    /// arguments' cotangents. It is `None` beyond [`Self::MAX_ORDER`].
    pub rule: Option<Arc<Graph>>,
    pub results: usize,
    pub arguments: usize,
    pub captures: usize,
    /// Where the function was made, for messages.
    pub caller: &'static Location<'static>,
}

impl CustomGradient {
    /// How deeply rules are traced inside other rules. A rule may call the function that it belongs
    /// to, and tracing would never end without a limit.
    pub const MAX_ORDER: usize = 4;

    /// The positions of the operands that the results depend on, as `grad` sees it.
    pub fn differentiable(&self) -> Range<usize> {
        self.results..self.results + self.arguments + self.captures
    }

    /// The rule for a batch of `size`. It also returns the arrays that the new rule reads.
    fn batched_rule(&self, rule: &Graph, inputs: &[Batched], size: usize) -> (Graph, Vec<Array>) {
        let arguments = &inputs[self.results..][..self.arguments];
        let saved = &inputs[self.differentiable().end..];
        let types = &rule.input_types()[..2 * self.results];
        trace(types.iter().map(|ty| ty.stacked(size)), |rows| {
            let rows = rows.into_iter().map(|array| Batched { array, is_mapped: true });
            let cotangents = call_batched(rule, rows.chain(saved.to_vec()).collect(), size);
            let for_argument = |(rows, argument): (&Batched, &Batched)| match argument.is_mapped {
                true => rows.mapped(size),
                false => rows.mapped(size).sum_axis(0),
            };
            cotangents.iter().zip(arguments).map(for_argument).collect()
        })
    }
}

impl Rules for CustomGradient {
    fn name(&self) -> String {
        "custom_vjp".into()
    }

    fn types(&self, inputs: &[&Type]) -> Result<Vec<Type>, String> {
        Ok(inputs[..self.results].iter().map(|&ty| ty.clone()).collect())
    }

    fn gradient(&self, backward: &Backward) -> Vec<Option<Array>> {
        let caller = self.caller;
        let first_saved = self.differentiable().end;
        if let Some(at) = (first_saved - self.captures..first_saved).find(|&at| backward.wanted[at])
        {
            panic!(
                "custom_vjp at {caller}: `forward` captures a {} that is being differentiated, and \
                 `backward` cannot give its cotangent; pass it in the argument, or capture its \
                 `stop_gradient`",
                backward.inputs[at].ty
            );
        }
        let Some(rule) = &self.rule else {
            panic!(
                "custom_vjp at {caller}: rules that call other rules give derivatives only up to \
                 order {}; write `backward` in ordinary operations",
                Self::MAX_ORDER
            )
        };
        let or_zeros = |(given, result): (&Option<Array>, &Array)| {
            given.clone().unwrap_or_else(|| result.zeros_like())
        };
        let mut inputs: Vec<Array> =
            backward.cotangents.iter().zip(backward.outputs).map(or_zeros).collect();
        inputs.extend_from_slice(backward.outputs);
        inputs.extend_from_slice(&backward.inputs[first_saved..]);
        let mut cotangents = vec![None; self.results];
        cotangents.extend(replay(rule, inputs).into_iter().map(Some));
        cotangents
    }

    fn batch(&self, inputs: &[Batched], size: usize) -> Vec<Array> {
        let mut operands: Vec<Array> =
            inputs[..self.results].iter().map(|result| result.mapped(size)).collect();
        if !is_tracing() {
            return operands;
        }
        operands.extend(inputs[self.differentiable()].iter().map(|input| input.array.clone()));
        let (rule, saved) =
            self.rule.as_ref().map(|rule| self.batched_rule(rule, inputs, size)).unzip();
        operands.extend(saved.into_iter().flatten());
        bind_all(Self { rule: rule.map(Arc::new), ..*self }.into(), operands)
    }
}
