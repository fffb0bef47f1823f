//! Chains of elementwise operations, and copies.

use std::ops::Range;

use keyfold_backend::{DType, Elementwise, Span};

use crate::code::{Kernel, Value};
use crate::tensor::{Storage, Tensor};
use crate::{Gpu, elements};

/// One operation of a chain.
pub struct Instruction {
    /// What to compute.
    pub op: Elementwise,
    /// What to compute it from.
    pub operands: Vec<Operand>,
    /// Whether anything after the chain reads the result.
    pub is_kept: bool,
}

/// Where an instruction reads.
pub enum Operand {
    /// A tensor of the chain's shape.
    Tensor(Tensor),
    /// The result of the instruction at this index.
    Result(usize),
}

/// Runs `body` for each element of `outputs`, on the words of `inputs` there. All have one shape.
pub(super) fn each(
    inputs: &[&Tensor],
    outputs: &[&Tensor],
    body: impl for<'k> FnOnce(&[Value<'k>]) -> Vec<Value<'k>>,
) {
    let (all, shape) = ([inputs, outputs].concat(), &outputs[0].shape);
    // Neighbouring axes that every tensor walks as one need only one coordinate.
    let mut runs: Vec<(usize, usize)> = Vec::new();
    for axis in (0..shape.len()).filter(|&axis| shape[axis] != 1) {
        let continues = |last: usize| {
            all.iter().all(|it| it.strides[last] == it.strides[axis] * shape[axis] as isize)
        };
        match runs.last_mut() {
            Some((len, last)) if continues(*last) => (*len, *last) = (*len * shape[axis], axis),
            _ => runs.push((shape[axis], axis)),
        }
    }
    let merged = |tensor: &Tensor| {
        tensor.with_axes(runs.iter().map(|&(len, axis)| (len, tensor.strides[axis])))
    };
    Kernel::launch(outputs[0].gpu, outputs[0].len(), |kernel, position| {
        let at = kernel.coordinates(position, &merged(outputs[0]).shape);
        let words: Vec<Value> =
            inputs.iter().map(|input| kernel.read(&merged(input), &at)).collect();
        outputs
            .iter()
            .zip(body(&words))
            .for_each(|(output, word)| kernel.write(&merged(output), &at, word));
    });
}

impl Gpu {
    /// The results that `chain` keeps. It is one kernel, unless that would use too many buffers.
    pub fn map(&'static self, shape: &[usize], chain: &[Instruction]) -> Vec<Tensor> {
        let (mut dtypes, mut last_reads) = (Vec::<(DType, DType)>::new(), vec![0; chain.len()]);
        for (at, Instruction { op, operands, is_kept }) in chain.iter().enumerate() {
            let dtype = |operand: &Operand| match *operand {
                Operand::Tensor(ref tensor) => tensor.dtype,
                Operand::Result(index) => {
                    last_reads[index] = last_reads[index].max(at);
                    dtypes[index].1
                }
            };
            let given: Vec<DType> = operands.iter().map(dtype).collect();
            dtypes.push((
                given[given.len() - 1],
                op.result(&given).expect("the operands have been checked"),
            ));
            last_reads[at] = if *is_kept { usize::MAX } else { at };
        }
        let (mut stored, mut start) = (vec![None::<Tensor>; chain.len()], 0);
        while start < chain.len() {
            let leaving = |part: Range<usize>| {
                part.clone().filter(|&at| last_reads[at] >= part.end).collect::<Vec<_>>()
            };
            let buffers = |part: Range<usize>| {
                let inputs = inputs_of(chain, part.clone(), &stored).into_iter();
                inputs.filter(|input| matches!(input.storage, Storage::Memory(..))).count()
                    + leaving(part).len()
            };
            let fits = |&end: &usize| buffers(start..end) <= self.runtime.most_buffers();
            let part = start..(start + 1..=chain.len()).rev().find(fits).unwrap_or(start + 1);

            let kept = leaving(part.clone());
            let outputs: Vec<Tensor> =
                kept.iter().map(|&at| Tensor::empty(self, dtypes[at].1, shape)).collect();
            each(
                &inputs_of(chain, part.clone(), &stored),
                &outputs.iter().collect::<Vec<_>>(),
                |words| {
                    let (mut words, mut results) = (words.iter().copied(), Vec::new());
                    for at in part.clone() {
                        let operand = |operand: &Operand| match *operand {
                            Operand::Result(index) if index >= start => results[index - start],
                            _ => words.next().expect("there is a word for each input"),
                        };
                        let operands: Vec<Value> = chain[at].operands.iter().map(operand).collect();
                        results.push(elements::apply(chain[at].op, dtypes[at].0, &operands));
                    }
                    kept.iter().map(|at| results[at - start]).collect()
                },
            );
            kept.into_iter().zip(outputs).for_each(|(at, output)| stored[at] = Some(output));
            start = part.end;
        }
        stored
            .into_iter()
            .zip(chain)
            .filter_map(|(result, instruction)| result.filter(|_| instruction.is_kept))
            .collect()
    }
}

/// What `part` of a chain reads from outside itself, in order.
fn inputs_of<'a>(
    chain: &'a [Instruction],
    part: Range<usize>,
    stored: &'a [Option<Tensor>],
) -> Vec<&'a Tensor> {
    let outside = |operand: &'a Operand| match operand {
        Operand::Tensor(tensor) => Some(tensor),
        Operand::Result(index) => stored[*index].as_ref(),
    };
    chain[part].iter().flat_map(|instruction| &instruction.operands).filter_map(outside).collect()
}

impl Tensor {
    /// Writes it over `target`, which has its shape and which nothing else may be reading.
    pub fn write_to(&self, target: &Self) {
        each(&[self], &[target], |words| words.to_vec());
    }

    pub(crate) fn copy(&self) -> Self {
        let copy = Self::empty(self.gpu, self.dtype, &self.shape);
        self.write_to(&copy);
        copy
    }

    /// A copy with `window` in these spans.
    pub fn update_slice(&self, spans: &[Span], window: &Self) -> Self {
        let copy = self.copy();
        window.write_to(&copy.slice(spans));
        copy
    }

    /// `parts` one after another along `axis`, which makes `shape`.
    pub fn concatenate(parts: &[Self], axis: usize, shape: &[usize]) -> Self {
        let (whole, mut start) = (Self::empty(parts[0].gpu, parts[0].dtype, shape), 0);
        for part in parts {
            part.write_to(&whole.along(axis, start, part.shape[axis]));
            start += part.shape[axis];
        }
        whole
    }
}
