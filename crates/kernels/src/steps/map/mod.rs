//! A chain of elementwise operations, run block by block so that intermediate results stay in the
//! first-level cache. Fusing never changes a bit of the result.

mod assemble;
mod halves;
mod masked_rows;
mod routines;
#[cfg(test)]
mod tests;
mod walk;

use std::ops::Range;

use keyfold_backend::{Binary, DType, Elementwise};

use self::assemble::{Assembler, period};
use self::halves::through_floats;
use self::walk::{CHUNK, Call, Routine};
use crate::number::with_word;
use crate::plan::{Context, Kernel, Pointers};
use crate::strided::{Axes, copy_range};
use crate::view::{Address, is_narrow};
use crate::work::{Chain, Kind, PER_CYCLE, Work, operations_in};
use crate::{Program, SimdLevel, View};

/// The most elements in a block.
const BLOCK: usize = 512;

/// One operation of a chain.
#[derive(Clone, Debug)]
pub struct Instruction {
    /// What to compute.
    pub op: Elementwise,
    /// The operation's operands.
    pub operands: Vec<Operand>,
    /// Whether anything after the chain reads the result.
    pub keep: Keep,
}

/// Where an instruction reads.
#[derive(Clone, Debug, PartialEq)]
pub enum Operand {
    /// Memory, seen in the chain's shape.
    View(View),
    /// The result of the instruction at this index.
    Result(usize),
}

/// Whether and how an instruction's result is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Keep {
    /// Only the chain reads the result.
    No,
    /// The result is stored in whichever order suits the chain.
    Yes,
    /// The result is stored, and a later step will have to copy it unless it is row-major.
    RowMajor,
}

impl Program {
    /// Runs `chain` over `shape`, and returns a view for each instruction that is kept.
    pub fn map(&mut self, shape: &[usize], chain: Vec<Instruction>) -> Vec<View> {
        if let Some(result) = self.fill_masked_rows(&chain) {
            return vec![result];
        }
        let mut chain = through_floats(chain);
        let order = cheapest_order(shape, &chain);
        let mut copies: Vec<(View, View)> = Vec::new();
        for operand in chain.iter_mut().flat_map(|instruction| &mut instruction.operands) {
            let Operand::View(view) = operand else { continue };
            assert_eq!(view.shape()[..], *shape);
            *view = view.transpose(&order);
            if is_read_across_memory(view) {
                let known = copies.iter().position(|(original, _)| original == view);
                let at = known.unwrap_or_else(|| {
                    copies.push((view.clone(), self.copy(view)));
                    copies.len() - 1
                });
                *view = copies[at].1.clone();
            }
        }
        let shape: Vec<usize> = order.iter().map(|&axis| shape[axis]).collect();
        let results = Assembler::record(self, &shape, &chain);
        let work = self.chain_of(&shape, &chain, &results);
        if !is_of_many_bytes(&work) {
            self.describe(Work::Chain(work));
        }
        results.iter().map(|result| result.untranspose(&order)).collect()
    }

    /// `view` as `dtype`, for a kernel that has few types.
    pub(super) fn cast(&mut self, view: &View, dtype: DType) -> View {
        if view.dtype == dtype {
            return view.clone();
        }
        let operands = vec![Operand::View(view.clone())];
        let cast = Instruction { op: Elementwise::Cast(dtype), operands, keep: Keep::RowMajor };
        self.map(&view.shape(), vec![cast]).swap_remove(0)
    }

    /// The same values in a type of at least 32 bits.
    pub(super) fn widen(&mut self, view: &View) -> View {
        match view.dtype {
            dtype if dtype.size() >= 4 => view.clone(),
            dtype => self.cast(view, if dtype.is_float() { DType::F32 } else { DType::I32 }),
        }
    }

    fn chain_of(&self, shape: &[usize], instructions: &[Instruction], results: &[View]) -> Chain {
        let mut chain = Chain::new(shape);
        let mut nodes = Vec::new();
        let mut results = results.iter();
        for Instruction { op, operands, keep } in instructions {
            let node = |operand: &Operand| match operand {
                Operand::Result(at) => nodes[*at],
                Operand::View(view) => match self.word_of(view) {
                    Some(word) => chain.push(Kind::Constant(word), view.dtype),
                    None => chain.read(view),
                },
            };
            let operands: Vec<usize> = operands.iter().map(node).collect();
            let node = chain.apply(*op, &operands);
            chain.nodes[node].target =
                (*keep != Keep::No).then(|| results.next().cloned()).flatten();
            nodes.push(node);
        }
        chain
    }

    /// The bits of `view`, if it repeats a single constant of at most four bytes.
    fn word_of(&self, view: &View) -> Option<u32> {
        let size = view.dtype.size();
        let values = self.constant_of(view).filter(|_| view.is_uniform() && size <= 4)?;
        let mut word = [0; 4];
        word[..size].copy_from_slice(values.bytes().get(view.address().offset..)?.get(..size)?);
        Some(u32::from_le_bytes(word))
    }
}

/// Whether `view` is so large a transpose that a copy in tiles beats reading it element by element.
fn is_read_across_memory(view: &View) -> bool {
    let runs = view.runs();
    let Some((inner, outer)) = runs.split_last() else { return false };
    view.len() >= 4096
        && inner.len >= 16
        && inner.stride.abs() >= 16
        && outer.iter().all(|run| run.stride != 0)
        && outer.iter().any(|run| run.stride == 1 && run.len >= 16)
}

/// Whether the portable routines are faster than machine code, which widens each byte to a word.
fn is_of_many_bytes(chain: &Chain) -> bool {
    let divides = |kind: &Kind| {
        matches!(kind, Kind::Apply(Elementwise::Binary(Binary::Divide | Binary::Remainder), _))
    };
    chain.shape.iter().product::<usize>() >= 1024
        && chain.nodes.iter().all(|node| node.dtype.size() == 1 && !divides(&node.kind))
        && chain.views().all(|view| view.is_contiguous() || view.is_uniform())
}

/// The order of the axes in which to walk `shape`: a narrow array may go column by column.
fn cheapest_order(shape: &[usize], chain: &[Instruction]) -> Vec<usize> {
    let len: usize = shape.iter().product();
    let cost = |order: &[usize]| -> usize {
        let reading = |operand: &Operand| match operand {
            // Wide types run on the portable routines, which load a repeated row only once.
            Operand::View(view)
                if view.dtype.size() > 4 && order[0] == 0 && period(view).is_some() =>
            {
                0
            }
            Operand::View(view) if !view.is_uniform() => match view.transpose(order).runs()[..] {
                [run] if run.stride == 1 => 0,
                // Starting a line costs about as much as moving eight elements one by one.
                [.., run] => 8 * len / run.len + if run.stride.abs() > 1 { len } else { 0 },
                [] => 0,
            },
            _ => 0,
        };
        let writing = |keep| if keep == Keep::RowMajor && order[0] != 0 { len } else { 0 };
        let each =
            |it: &Instruction| it.operands.iter().map(reading).sum::<usize>() + writing(it.keep);
        chain.iter().map(each).sum()
    };
    let row_major: Vec<usize> = (0..shape.len()).collect();
    let Some((&columns, rows)) = shape.split_last().filter(|_| len > 0) else { return row_major };
    let by_columns: Vec<usize> = [rows.len()].into_iter().chain(0..rows.len()).collect();
    let is_by_columns = is_narrow(len / columns, columns) && cost(&by_columns) < cost(&row_major);
    if is_by_columns { by_columns } else { row_major }
}

enum Action {
    /// Copies a block of a strided view to a register.
    Load {
        source: Address,
        axes: Axes,
        dtype: DType,
        target: Address,
    },
    Compute(Routine, Call),
}

/// Fills a chunk with one value before the first block.
struct Splat {
    source: Address,
    dtype: DType,
    target: Address,
}

struct Map {
    len: usize,
    block: usize,
    splats: Vec<Splat>,
    /// The number of leading actions that load the same values for every block, and so run only
    /// once.
    hoisted: usize,
    actions: Vec<Action>,
}

impl Kernel for Map {
    unsafe fn run(&self, context: &mut Context) {
        let level = context.level;
        // SAFETY: a block writes only its own part of each result, and the scratch memory.
        unsafe {
            context.share(self.cycles(), [self.len, self.block], |pointers: Pointers, range| {
                self.run_blocks(level, pointers, range);
            });
        }
    }

    fn cycles(&self) -> usize {
        let operations = self.actions.iter().map(|action| match action {
            Action::Load { .. } => 8,
            Action::Compute(_, call) => 1 + operations_in(call.op),
        });
        // Reading and writing an element in memory costs about four operations.
        self.len * (4 + operations.sum::<usize>()) / PER_CYCLE
    }
}

impl Map {
    unsafe fn run_blocks(&self, level: SimdLevel, pointers: Pointers, range: Range<usize>) {
        for splat in &self.splats {
            // SAFETY: the source is an element of a recorded view, and the target a reserved chunk.
            with_word!(splat.dtype.size(), T => unsafe {
                pointers.at::<[T; CHUNK]>(splat.target).write([*pointers.at::<T>(splat.source); CHUNK]);
            });
        }
        let mut start = range.start;
        let mut actions = &self.actions[..];
        while start < range.end {
            let len = self.block.min(range.end - start);
            for action in actions {
                match *action {
                    Action::Load { source, ref axes, dtype, target } => {
                        with_word!(dtype.size(), T => {
                            let source = pointers.at::<T>(source);
                            let target = pointers.at::<T>(target);
                            // SAFETY: the axes walk a recorded view, and a register holds a block.
                            level.vectorize(#[inline(always)] || unsafe { copy_range(source, target, axes, start, len) });
                        })
                    }
                    // SAFETY: each cursor leads to `len` elements of the routine's types, or to a
                    // chunk if its step is 0; and the routine is one of this processor's.
                    Action::Compute(routine, ref call) => unsafe {
                        routine(call, pointers, start, len)
                    },
                }
            }
            start += len;
            actions = &self.actions[self.hoisted..];
        }
    }
}
