//! A program with its launches and its memory settled, so that a call only queues them.

pub(crate) mod gather;
mod merge;
mod place;
pub(crate) mod sequence;
mod waves;

use std::sync::Arc;

use keyfold_backend::DType;

use self::gather::{Piece, Source};
use self::merge::{Merged, Table};
use self::place::{Allocation, Placement};
use crate::program::{Control, Step};
use crate::runtime::{Call, Launch, Memory, Part};
use crate::task::FIRST_ITERATION;
use crate::tensor::Elements;
use crate::view::Storage;
use crate::{Gpu, Program, Tensor, View};

/// A program that is ready to run, any number of times and from any thread.
pub struct Plan {
    gpu: &'static Gpu,
    steps: Vec<Step<Vec<Merged>>>,
    placement: Placement,
    /// The constants, and each task's arguments.
    table: Memory,
    outputs: Vec<Output>,
}

struct Output {
    dtype: DType,
    len: usize,
    /// The output's slot, or the word that every element equals.
    slot: Result<usize, u32>,
}

impl Plan {
    /// The plan that gives `outputs`, which are views of `program`.
    pub fn new(program: Program, outputs: &[View]) -> Self {
        let output = |view: &View| {
            let slot = match view.storage {
                Storage::Uniform(word) => Err(word),
                Storage::Slot(_) => view.compact().slot().ok_or(0),
            };
            Output { dtype: view.dtype, len: view.len(), slot }
        };
        let outputs: Vec<Output> = outputs.iter().map(output).collect();
        let kept: Vec<usize> = outputs.iter().filter_map(|output| output.slot.ok()).collect();

        let gpu = program.gpu();
        let steps = waves::arrange(&program, program.0.steps.take());
        let steps = sequence::join(&program, steps, &[]);
        let placement = Placement::new(&program, &steps, &kept);
        let mut table = Table::new(gpu, &placement, program.0.constants.take());
        let steps = table.merge_all(steps);
        // A backend has no empty allocation.
        table.words.push(0);
        gpu.checked(table.words.len());
        gpu.runtime.prepare(&table.new_kernels);
        let table = gpu.runtime.write(bytemuck::cast_slice(&table.words));
        Self { gpu, steps, table, placement, outputs }
    }

    /// The indices of the inputs that the plan reads.
    pub fn inputs(&self) -> impl Iterator<Item = usize> {
        self.placement.inputs.iter().map(|input| input.index)
    }

    /// Queues the work, given the tensors for [`Self::inputs`]. A large input that nothing else
    /// shares is updated in place.
    pub fn call(&self, inputs: Vec<Tensor>) -> Vec<Tensor> {
        let of_inputs = inputs.iter().filter_map(Tensor::health).cloned().collect();
        let call = Arc::new(Call { of_inputs, of_outputs: Default::default() });
        let buffers = self.placement.buffers.iter().map(|it| self.allocate(it, &inputs)).collect();
        let mut run = Run { plan: self, buffers, parameters: vec![0; FIRST_ITERATION], call };
        run.copy_inputs(&inputs);
        run.steps(&self.steps);
        self.outputs.iter().map(|output| run.output_tensor(output, &inputs)).collect()
    }

    fn allocate(&self, allocation: &Allocation, inputs: &[Tensor]) -> Memory {
        match *allocation {
            Allocation::Table => self.table.clone(),
            Allocation::Fresh(words) => self.gpu.runtime.allocate(words),
            Allocation::Input { at, is_written } => match &inputs[at].elements {
                Elements::Stored { memory, .. }
                    if !is_written || Arc::strong_count(memory) == 1 =>
                {
                    memory.clone()
                }
                _ => self.gpu.runtime.allocate(inputs[at].len),
            },
        }
    }
}

/// A call while it is queued.
struct Run<'a> {
    plan: &'a Plan,
    buffers: Vec<Memory>,
    parameters: Vec<u32>,
    call: Arc<Call>,
}

impl Run<'_> {
    fn part(&self, slot: usize) -> Part<'_> {
        let region = &self.plan.placement.regions[slot];
        (&self.buffers[region.buffer], region.offset..region.offset + region.words)
    }

    /// Copies the inputs that are not already where the kernels will look.
    fn copy_inputs(&self, inputs: &[Tensor]) {
        let pieces = self.plan.placement.inputs.iter().zip(inputs).filter_map(|(input, tensor)| {
            let (target, words) = self.part(input.slot);
            let source = match &tensor.elements {
                Elements::Stored { memory, .. } if Arc::ptr_eq(memory, target) => return None,
                Elements::Stored { memory, offset, .. } => Source::Memory(memory, *offset),
                Elements::Uniform(word) => Source::Word(*word),
            };
            Some(Piece { source, target, offset: words.start, len: words.len() })
        });
        gather::copy(self.plan.gpu, pieces.collect(), &self.call);
    }

    fn steps(&mut self, steps: &[Step<Vec<Merged>>]) {
        for step in steps {
            match step {
                Step::Kernels(launches) => launches.iter().for_each(|merged| self.launch(merged)),
                Step::Block(Control::Times(iterations), body) => {
                    for iteration in 0..*iterations {
                        self.parameters.push(iteration as u32);
                        self.steps(body);
                        self.parameters.pop();
                    }
                }
                Step::Block(Control::If(flag), body) => {
                    if self.read(*flag) != [0] {
                        self.steps(body);
                    }
                }
                Step::Block(Control::While(flag), body) => {
                    while self.read(*flag) != [0] {
                        self.steps(body);
                    }
                }
                Step::Inspect(slot, inspect) => inspect(&slot.map_or(vec![], |it| self.read(it))),
                Step::Tf32Product(slots, sizes) => {
                    self.plan.gpu.runtime.tf32_product(slots.map(|slot| self.part(slot)), *sizes);
                }
            }
        }
    }

    fn launch(&mut self, merged: &Merged) {
        self.parameters[..FIRST_ITERATION].copy_from_slice(&merged.directory);
        let memories: Vec<&Memory> = merged.buffers.iter().map(|&it| &self.buffers[it]).collect();
        self.plan.gpu.launch(Launch {
            kernel: &merged.kernel,
            memories: &memories,
            parameters: &self.parameters,
            cubes: merged.cubes,
            call: &self.call,
        });
    }

    fn read(&self, slot: usize) -> Vec<u32> {
        let mut words = Vec::new();
        self.plan.gpu.read(&[self.part(slot)], &mut |_, _, piece| words.extend_from_slice(piece));
        self.call.check().unwrap_or_else(|failure| self.plan.gpu.report_failure(failure));
        words
    }

    fn output_tensor(&self, &Output { dtype, len, slot }: &Output, inputs: &[Tensor]) -> Tensor {
        let placement = &self.plan.placement;
        let elements = match slot.map(|slot| &placement.regions[slot]) {
            Err(word) => Elements::Uniform(word),
            Ok(region) => match placement.buffers[region.buffer] {
                Allocation::Input { at, is_written: false } => inputs[at].elements.clone(),
                _ => Elements::Stored {
                    memory: self.buffers[region.buffer].clone(),
                    offset: region.offset,
                    health: self.call.of_outputs.clone(),
                },
            },
        };
        Tensor { gpu: self.plan.gpu, dtype, len, elements }
    }
}
