//! Chains of elementwise operations, and copies.

use std::ops::Range;

use keyfold_backend::{DType, Elementwise, Span};

use crate::code::Value;
use crate::program::Recorded;
use crate::task::Task;
use crate::{Program, View, elements};

/// A chain leaves room for the flags of this many branches around it.
const GUARDS: usize = 2;

/// One operation of a chain.
pub struct Instruction {
    /// What to compute.
    pub op: Elementwise,
    /// The operation's operands.
    pub operands: Vec<Operand>,
    /// Whether anything after the chain reads the result.
    pub is_kept: bool,
}

/// Where an instruction reads.
pub enum Operand {
    /// A view of the chain's shape.
    View(View),
    /// The result of the instruction at this index.
    Result(usize),
}

/// Records `body` for each element of `outputs`, on the matching words of `inputs`. All views have
/// one shape.
pub(super) fn each(
    inputs: &[&View],
    outputs: &[&View],
    body: impl for<'k> FnOnce(&[Value<'k>]) -> Vec<Value<'k>>,
) {
    if outputs[0].len() > 0 {
        outputs[0].program.push(Recorded::Kernels(vec![mapping(inputs, outputs, body)]));
    }
}

fn mapping(
    inputs: &[&View],
    outputs: &[&View],
    body: impl for<'k> FnOnce(&[Value<'k>]) -> Vec<Value<'k>>,
) -> Task {
    let all = [inputs, outputs].concat();
    let shape = &outputs[0].shape;
    // Neighbouring axes that every view walks as one need only one coordinate.
    let mut runs: Vec<(usize, usize)> = Vec::new();
    for axis in (0..shape.len()).filter(|&axis| shape[axis] != 1) {
        let continues = |last: usize| {
            all.iter().all(|it| it.strides[last] == it.strides[axis] * shape[axis] as isize)
        };
        match runs.last_mut() {
            Some(run) if continues(run.1) => *run = (run.0 * shape[axis], axis),
            _ => runs.push((shape[axis], axis)),
        }
    }
    let merged =
        |view: &View| view.with_axes(runs.iter().map(|&(len, axis)| (len, view.strides[axis])));
    let threads = outputs[0].len();
    let task = Task::on_threads(threads, |kernel, position| {
        let coordinates = kernel.coordinates(position, &merged(outputs[0]).shape);
        let find = |view: &View| match view.is_contiguous() {
            true => (kernel.open_flat(view), vec![position]),
            false => (kernel.open(&merged(view)), coordinates.clone()),
        };
        let found = inputs.iter().map(|input| find(input));
        let words: Vec<Value> = found.map(|(window, at)| window.read(&at)).collect();
        for (output, word) in outputs.iter().zip(body(&words)) {
            let (window, at) = find(output);
            window.write(&at, word);
        }
    });
    Task { mapped: Some(threads), ..task }
}

impl Program {
    /// Records `chain`, and returns the results that it keeps. The chain is one kernel, unless that
    /// would use too many buffers.
    pub fn map(&self, shape: &[usize], chain: &[Instruction]) -> Vec<View> {
        let mut dtypes = Vec::<(DType, DType)>::new();
        let mut last_reads = vec![0; chain.len()];
        for (at, Instruction { op, operands, is_kept }) in chain.iter().enumerate() {
            let dtype = |operand: &Operand| match *operand {
                Operand::View(ref view) => view.dtype,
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
        let mut stored = vec![None::<View>; chain.len()];
        let mut start = 0;
        while start < chain.len() {
            let leaving = |part: Range<usize>| {
                part.clone().filter(|&at| last_reads[at] >= part.end).collect::<Vec<_>>()
            };
            let buffers = |part: Range<usize>| {
                let inputs = inputs_of(chain, part.clone(), &stored).into_iter();
                inputs.filter_map(View::slot).count() + leaving(part).len()
            };
            let fits = |&end: &usize| buffers(start..end) + GUARDS <= self.most_slots();
            let part = start..(start + 1..=chain.len()).rev().find(fits).unwrap_or(start + 1);

            let kept = leaving(part.clone());
            let outputs: Vec<View> =
                kept.iter().map(|&at| self.empty(dtypes[at].1, shape)).collect();
            each(
                &inputs_of(chain, part.clone(), &stored),
                &outputs.iter().collect::<Vec<_>>(),
                |words| {
                    let mut words = words.iter().copied();
                    let mut results = Vec::new();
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
    stored: &'a [Option<View>],
) -> Vec<&'a View> {
    let outside = |operand: &'a Operand| match operand {
        Operand::View(view) => Some(view),
        Operand::Result(index) => stored[*index].as_ref(),
    };
    chain[part].iter().flat_map(|instruction| &instruction.operands).filter_map(outside).collect()
}

impl View {
    /// Copies the view to `target`, which has its shape and which nothing else may be reading.
    pub(crate) fn write_to(&self, target: &Self) {
        each(&[self], &[target], |words| words.to_vec());
    }

    pub(crate) fn copy(&self) -> Self {
        let copy = self.program.empty(self.dtype, &self.shape);
        self.write_to(&copy);
        copy
    }

    /// The view with `window` written to these spans.
    pub fn update_slice(&self, spans: &[Span], window: &Self) -> Self {
        let result = self.writable();
        window.write_to(&result.slice(spans));
        result
    }

    /// Joins `parts` along `axis`. The result has `shape`.
    pub fn concatenate(parts: &[Self], axis: usize, shape: &[usize]) -> Self {
        let result = parts[0].program.empty(parts[0].dtype, shape);
        let mut start = 0;
        let copy = |part: &Self| {
            let target = result.along(axis, start, part.shape[axis]);
            start += part.shape[axis];
            (part.len() > 0).then(|| mapping(&[part], &[&target], |words| words.to_vec()))
        };
        result.program.push(Recorded::Kernels(parts.iter().filter_map(copy).collect()));
        result
    }
}
