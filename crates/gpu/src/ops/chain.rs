//! Chains of elementwise operations.

use std::ops::Range;

use keyfold_backend::{DType, Elementwise};

use super::map::each;
use super::matmul::Product;
use crate::code::Value;
use crate::{Program, View, elements};

/// A product's kernel repeats its epilogue for up to 64 sums, so a longer chain would take long to
/// compile.
const LONGEST_EPILOGUE: usize = 12;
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

impl Program {
    /// Records `chain`, and returns the results that it keeps. The chain is one kernel, unless that
    /// would use too many buffers.
    ///
    /// `product` is a product that only this chain reads. If it can, the product's kernel computes
    /// the chain too, and the product is never stored.
    pub fn map(
        &self,
        shape: &[usize],
        chain: &[Instruction],
        product: Option<Product>,
    ) -> Vec<View> {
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
        let mut product = product;
        let mut stored = vec![None::<View>; chain.len()];
        let mut start = 0;
        while start < chain.len() {
            let leaving = |part: Range<usize>| {
                part.clone().filter(|&at| last_reads[at] >= part.end).collect::<Vec<_>>()
            };
            let has_room = |part: Range<usize>, more: usize| {
                let inputs = inputs_of(chain, part.clone(), &stored).into_iter();
                let buffers = inputs.filter_map(View::slot).count() + leaving(part).len();
                buffers + more + GUARDS <= self.most_slots()
            };
            let fits = |&end: &usize| has_room(start..end, 0);
            let part = start..(start + 1..=chain.len()).rev().find(fits).unwrap_or(start + 1);

            let kept = leaving(part.clone());
            let inputs = inputs_of(chain, part.clone(), &stored);
            let outputs = Vec::from_iter(kept.iter().map(|&at| self.empty(dtypes[at].1, shape)));
            let body = body(|words| {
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
            });
            // The factors take two more buffers.
            let is_short = chain.len() <= LONGEST_EPILOGUE && has_room(0..chain.len(), 2);
            let epilogue = (product.as_ref().filter(|_| is_short))
                .and_then(|product| product.epilogue(&inputs, &outputs, &body));
            match (product.take(), epilogue) {
                (Some(product), Some(epilogue)) => product.record_with(&epilogue),
                (product, _) => {
                    product.inspect(Product::record);
                    each(&inputs, &Vec::from_iter(&outputs), body);
                }
            }
            kept.iter().zip(outputs).for_each(|(&at, output)| stored[at] = Some(output));
            start = part.end;
        }
        stored
            .into_iter()
            .zip(chain)
            .filter_map(|(result, instruction)| result.filter(|_| instruction.is_kept))
            .collect()
    }
}

/// Gives a closure the signature that holds for every kernel, which Rust does not infer.
fn body<F: for<'k> Fn(&[Value<'k>]) -> Vec<Value<'k>>>(closure: F) -> F {
    closure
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
