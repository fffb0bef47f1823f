//! The primitives that run a graph repeatedly.

use std::sync::Arc;

use super::branch::choose;
use super::{Backward, Batched, Rules, bind_all};
use crate::Array;
use crate::graph::Graph;
use crate::transform::{call_batched, mapped_outputs, pull_back_again, scan_over, while_over};
use crate::types::Type;

/// The operands are the carries, then the arrays of which each step takes a row, then the arrays
/// that all steps share. The results are the last carries, then the steps' other outputs, stacked.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Scan {
    pub body: Arc<Graph>,
    pub carries: usize,
    pub sliced: usize,
    pub length: usize,
    pub reverse: bool,
}

impl Scan {
    /// Splits the operands into the carries, the sliced arrays and the shared arrays.
    pub fn parts<'a, T>(&self, operands: &'a [T]) -> [&'a [T]; 3] {
        let (carries, rest) = operands.split_at(self.carries);
        [carries, &rest[..self.sliced], &rest[self.sliced..]]
    }
}

impl Rules for Scan {
    fn name(&self) -> String {
        "scan".into()
    }

    fn details(&self) -> Option<String> {
        let direction = if self.reverse { ", reverse" } else { "" };
        Some(format!("length {}, carries {}{direction}", self.length, self.carries))
    }

    fn types(&self, _: &[&Type]) -> Result<Vec<Type>, String> {
        let mut types = self.body.output_types();
        types[self.carries..].iter_mut().for_each(|ty| *ty = ty.stacked(self.length));
        Ok(types)
    }

    /// Also stacks the carries that each step started from, so that the gradient can recompute the
    /// step.
    fn forward(&self, inputs: &[Array]) -> Option<Vec<Array>> {
        let mut body = Graph::clone(&self.body);
        body.outputs.extend(&body.inputs[..self.carries]);
        Some(bind_all(Self { body: body.into(), ..*self }.into(), inputs.to_vec()))
    }

    fn gradient(&self, backward: &Backward) -> Vec<Option<Array>> {
        let [carries, sliced, shared] = self.parts(backward.inputs);
        let [_, wanted_sliced, wanted_shared] = self.parts(backward.wanted);
        let (carry_cotangents, row_cotangents) = backward.cotangents.split_at(self.carries);
        let is_float: Vec<bool> = carries.iter().map(|carry| carry.dtype().is_inexact()).collect();
        let wanted = [&is_float, wanted_sliced, wanted_shared].concat();
        let count = |flags: &[bool]| flags.iter().filter(|&&flag| flag).count();
        let floats = count(&is_float);
        let rows = count(wanted_sliced);

        // The backward loop carries the carries' cotangents, and sums the shared operands'
        // cotangents.
        let last =
            carries.iter().zip(carry_cotangents).filter(|(carry, _)| carry.dtype().is_inexact());
        let last = last.map(|(carry, given)| given.clone().unwrap_or_else(|| carry.zeros_like()));
        let sums = shared.iter().zip(wanted_shared).filter(|(_, wanted)| **wanted);
        let initial = last.chain(sums.map(|(operand, _)| operand.zeros_like())).collect();
        let saved = &backward.outputs[backward.cotangents.len()..];
        let stacked =
            saved.iter().chain(sliced).chain(row_cotangents.iter().flatten()).cloned().collect();

        let (totals, row_results) =
            scan_over(initial, stacked, self.length, !self.reverse, |carried, row| {
                let (operands, given) = row.split_at(self.carries + self.sliced);
                let mut given = carried[..floats].iter().chain(given).cloned();
                let has_cotangent =
                    is_float.iter().copied().chain(row_cotangents.iter().map(Option::is_some));
                let cotangents = has_cotangent
                    .map(|has_cotangent| has_cotangent.then(|| given.next())?)
                    .collect();
                let mut found =
                    pull_back_again(&self.body, &[operands, shared].concat(), &wanted, cotangents);
                let row_results = found.drain(floats..floats + rows).collect();
                found[floats..]
                    .iter_mut()
                    .zip(&carried[floats..])
                    .for_each(|(term, sum)| *term += sum);
                (found, row_results)
            });
        let mut found =
            totals[..floats].iter().chain(&row_results).chain(&totals[floats..]).cloned();
        wanted.iter().map(|wanted| wanted.then(|| found.next())?).collect()
    }

    fn batch(&self, inputs: &[Batched], size: usize) -> Vec<Array> {
        let [carries, sliced, shared] = self.parts(inputs);
        let carry_flags = mapped_carries(&self.body, inputs, self.carries);
        let time_first = |each: &Batched| {
            if each.is_mapped { each.array.swapaxes(0, 1) } else { each.array.clone() }
        };
        let initial = as_flagged(carries, &carry_flags, size);
        let stacked = sliced.iter().map(time_first).collect();
        let (last, rows) =
            scan_over(initial, stacked, self.length, self.reverse, |carried, row| {
                let row = flagged(row, sliced.iter().map(|each| each.is_mapped));
                let operands =
                    [&flagged(carried, carry_flags.iter().copied()), &row, shared].concat();
                let results = call_batched(&self.body, operands, size);
                let (next, rows) = results.split_at(self.carries);
                (
                    as_flagged(next, &carry_flags, size),
                    rows.iter().map(|row| row.mapped(size)).collect(),
                )
            });
        let last = flagged(last, carry_flags).into_iter().map(|carry| carry.mapped(size));
        last.chain(rows.iter().map(|row| row.swapaxes(0, 1))).collect()
    }
}

/// The operands are the carries, then arrays that stay the same. Both graphs take all the operands.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct While {
    /// The test and the body.
    pub graphs: [Arc<Graph>; 2],
}

impl Rules for While {
    fn name(&self) -> String {
        "while_loop".into()
    }

    fn types(&self, _: &[&Type]) -> Result<Vec<Type>, String> {
        Ok(self.graphs[1].output_types())
    }

    fn gradient(&self, _: &Backward) -> Vec<Option<Array>> {
        unreachable!("`grad` refuses a graph whose result depends on a `while_loop`")
    }

    fn batch(&self, inputs: &[Batched], size: usize) -> Vec<Array> {
        let [test, body] = &self.graphs;
        let (carries, shared) = inputs.split_at(body.outputs.len());
        let mut flags = mapped_carries(body, inputs, carries.len());
        let all_flags: Vec<bool> =
            flags.iter().copied().chain(shared.iter().map(|each| each.is_mapped)).collect();
        // If members can finish at different times, the loop runs until the last has finished, and
        // leaves the carries of the finished members unchanged.
        let ends_differ = mapped_outputs(test, &all_flags)[0];
        flags.iter_mut().for_each(|flag| *flag |= ends_differ);
        let run = |graph: &Graph, carried: &[Array]| {
            let carried = flagged(carried.to_vec(), flags.iter().copied());
            call_batched(graph, [&carried, shared].concat(), size)
        };
        let last = while_over(
            as_flagged(carries, &flags, size),
            |carried| run(test, &carried)[0].array.any(),
            |carried| {
                let next = as_flagged(&run(body, &carried), &flags, size);
                if !ends_differ {
                    return next;
                }
                let running = run(&test.silenced(), &carried)[0].mapped(size);
                next.iter().zip(&carried).map(|(next, old)| choose(&running, next, old)).collect()
            },
        );
        flagged(last, flags).iter().map(|carry| carry.mapped(size)).collect()
    }
}

/// Which carries differ between members of a batch, from the start or after some step.
fn mapped_carries(body: &Graph, inputs: &[Batched], carries: usize) -> Vec<bool> {
    let mut flags: Vec<bool> = inputs.iter().map(|input| input.is_mapped).collect();
    loop {
        let after = mapped_outputs(body, &flags);
        if (0..carries).all(|carry| flags[carry] || !after[carry]) {
            return flags[..carries].to_vec();
        }
        (0..carries).for_each(|carry| flags[carry] |= after[carry]);
    }
}

fn flagged(arrays: Vec<Array>, flags: impl IntoIterator<Item = bool>) -> Vec<Batched> {
    arrays.into_iter().zip(flags).map(|(array, is_mapped)| Batched { array, is_mapped }).collect()
}

/// The arrays, each with a batch axis if its flag is set.
fn as_flagged(arrays: &[Batched], flags: &[bool], size: usize) -> Vec<Array> {
    let each =
        |(each, &flag): (&Batched, _)| if flag { each.mapped(size) } else { each.array.clone() };
    arrays.iter().zip(flags).map(each).collect()
}
