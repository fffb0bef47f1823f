//! Makes one launch of the small tasks of a wave. Each cube looks its task up in the plan's table.
//!
//! For a launch, the table has a record for each task: the number of its code, the offset and the
//! step that turn a cube of the launch into a cube of the task, and its arguments. Then comes a
//! directory, with the offset of a record for each cube.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::place::{Placement, TABLE};
use crate::code::{self, Access, Area, Argument, Kernel};
use crate::program::{Control, Recorded, Step};
use crate::ranges::{Range, Setting};
use crate::runtime::{Built, CUBES_IN_A_ROW, grid};
use crate::specialize::specialize;
use crate::task::{FIRST_ITERATION, Task};
use crate::{Gpu, launches};

/// From this many cubes on, a task gets code for its own sizes. Smaller tasks take little time in
/// any case, and share their kernels, so that fewer are compiled.
const SPECIALIZED: usize = 1 << 7;
/// A task with more cubes than this fills a GPU, and takes longer than a launch.
const LARGE: usize = 1 << 10;
/// The most steps of code in a launch, since compilers slow down on longer kernels.
pub(super) const LONGEST: usize = 1 << 13;

pub(super) fn is_large(task: &Task) -> bool {
    task.cubes > LARGE
}

/// The cubes of a launch that has only `task`, with any spare ones.
fn launched_cubes(task: &Task) -> usize {
    grid(task.cubes).iter().product()
}

pub(super) struct Merged {
    pub kernel: Arc<Built>,
    /// For each of the kernel's buffers, its index among the call's buffers.
    pub buffers: Vec<usize>,
    /// The directory's offset in the table, and the stride from one cube's entry to the next.
    pub directory: [u32; FIRST_ITERATION],
    pub cubes: usize,
}

/// Tasks for one launch.
#[derive(Default)]
struct Batch<'a> {
    /// One task for each distinct pair of code and buffers, with these buffers.
    bodies: Vec<(&'a Task, Vec<usize>)>,
    /// Each task, with the index of its body.
    tasks: Vec<(&'a Task, usize)>,
    /// The cubes of all tasks together.
    cubes: usize,
}

impl<'a> Batch<'a> {
    /// Adds `task`, unless the launch would then have over `most` buffers, or too long a kernel.
    fn take(&mut self, task: &'a Task, buffers: &[usize], most: usize) -> bool {
        if self.tasks.first().is_some_and(|first| is_large(first.0) || is_large(task)) {
            return false;
        }
        // A launch of several rows has spare cubes, which would read past the directory's end. A
        // lone task is safe, since all its cubes share one entry and its code checks their number.
        if !self.tasks.is_empty() && self.cubes + task.cubes > CUBES_IN_A_ROW {
            return false;
        }
        let known = self.bodies.iter().position(|it| it.0.code == task.code && it.1 == buffers);
        if known.is_none() {
            let mut all: Vec<_> = self.bodies.iter().flat_map(|it| &it.1).chain(buffers).collect();
            all.push(&TABLE);
            all.sort();
            all.dedup();
            let steps: usize = self.bodies.iter().map(|body| body.0.code.steps.len()).sum();
            if steps > 0 && (all.len() > most || steps + task.code.steps.len() > LONGEST) {
                return false;
            }
            self.bodies.push((task, buffers.to_vec()));
        }
        self.tasks.push((task, known.unwrap_or(self.bodies.len() - 1)));
        self.cubes += task.cubes;
        true
    }

    fn kernel(&self) -> Kernel {
        let kernel = Kernel::default();
        let table = Area::UncheckedBuffer(kernel.buffer(Access::reading(TABLE)));
        let [cube, _] = kernel.cube_and_unit();
        let record = kernel.load(table, kernel.parameter(0) + cube * kernel.parameter(1));
        let field = |at: usize| kernel.load(table, record + at as u32);
        let chosen = field(0);
        let cube = field(1) + cube * field(2);
        for (number, (task, buffers)) in self.bodies.iter().enumerate() {
            let bind = |(&access, &slot)| kernel.buffer(Access { slot, ..access });
            let buffers: Vec<usize> = task.accesses.iter().zip(buffers).map(bind).collect();
            kernel.when(chosen.equal(number as u32), || {
                kernel.splice(&task.code, &buffers, |step| match step {
                    code::Step::Argument(at) => Some(field(3 + at)),
                    code::Step::Cube => Some(cube),
                    _ => None,
                });
            });
        }
        kernel
    }
}

/// A plan's table under construction.
pub(super) struct Table<'a> {
    gpu: &'a Gpu,
    placement: &'a Placement,
    pub words: Vec<u32>,
    /// The kernels that no earlier plan has built.
    pub new_kernels: Vec<Arc<Built>>,
    /// The lengths of the loops around the steps that are being merged.
    loops: Vec<usize>,
    /// The direction of the latest large task.
    went_backwards: bool,
}

impl<'a> Table<'a> {
    pub fn new(gpu: &'a Gpu, placement: &'a Placement, constants: Vec<u32>) -> Self {
        Self {
            gpu,
            placement,
            words: constants,
            new_kernels: Vec::new(),
            loops: Vec::new(),
            went_backwards: false,
        }
    }

    pub fn merge_all(&mut self, steps: Vec<Recorded>) -> Vec<Step<Vec<Merged>>> {
        let merge = |step| match step {
            Recorded::Kernels(wave) => Step::Kernels(self.launches(wave)),
            Step::Block(Control::Times(iterations), body) => {
                self.loops.push(iterations);
                let body = self.merge_all(body);
                self.loops.pop();
                Step::Block(Control::Times(iterations), body)
            }
            Step::Block(control, body) => Step::Block(control, self.merge_all(body)),
            Step::Inspect(slot, inspector) => Step::Inspect(slot, inspector),
            Step::Tf32Product(slots, sizes) => Step::Tf32Product(slots, sizes),
        };
        steps.into_iter().map(merge).collect()
    }

    /// The launches for `wave`, in the order in which they are queued.
    fn launches(&mut self, mut wave: Vec<Task>) -> Vec<Merged> {
        // A sequence whose slots are in too many allocations is launched wave by wave after all.
        if let [task] = &mut wave[..] {
            let buffers = BTreeSet::from_iter(self.buffers_of(task).into_iter().chain([TABLE]));
            if !task.waves.is_empty() && buffers.len() > self.gpu.runtime.most_buffers() {
                return task.waves.drain(..).flat_map(|wave| self.launches(wave)).collect();
            }
        }
        self.merge(&Vec::from_iter(wave.into_iter().map(|task| self.specialized(task))))
    }

    fn buffers_of(&self, task: &Task) -> Vec<usize> {
        task.accesses.iter().map(|access| self.placement.regions[access.slot].buffer).collect()
    }

    fn specialized(&self, task: Task) -> Task {
        if task.cubes < SPECIALIZED && task.waves.is_empty() {
            return task;
        }
        let cubes = Range::below(launched_cubes(&task));
        let setting = Setting { cubes, units: Range::UNITS, loops: &self.loops };
        specialize(&task, setting, |slot| self.placement.regions[slot].words)
    }

    fn merge(&mut self, wave: &[Task]) -> Vec<Merged> {
        let mut batches = Vec::<Batch>::new();
        let most = self.gpu.runtime.most_buffers();
        for task in wave {
            let buffers = self.buffers_of(task);
            while !batches.iter_mut().any(|batch| batch.take(task, &buffers, most)) {
                batches.push(Batch::default());
            }
        }
        batches.iter().map(|batch| self.enter(batch)).collect()
    }

    fn enter(&mut self, batch: &Batch) -> Merged {
        let is_alone = batch.tasks.len() == 1;
        let mut directory = Vec::new();
        let mut cubes = 0;
        for &(task, body) in &batch.tasks {
            let entries = if is_alone { 1 } else { task.cubes };
            directory.extend(std::iter::repeat_n(self.words.len() as u32, entries));
            // Large tasks take turns to go forwards and backwards. Each then starts on the memory
            // that the last one has just used, which is still in the GPU's cache.
            self.went_backwards ^= is_large(task);
            self.words.extend(match is_large(task) && self.went_backwards {
                true => [body as u32, launched_cubes(task) as u32 - 1, 1u32.wrapping_neg()],
                false => [body as u32, (cubes as u32).wrapping_neg(), 1],
            });
            self.words.extend(task.arguments.iter().map(|&argument| match argument {
                Argument::Data(word) | Argument::Size(word) => word,
                Argument::Offset { slot, words } => {
                    words.wrapping_add(self.placement.regions[slot].offset as u32)
                }
            }));
            cubes += task.cubes;
        }
        let start = self.words.len();
        let kernel = batch.kernel();
        self.words.extend(directory);
        let built_before = launches().kernels_built;
        let built = self.gpu.build(kernel.code.take());
        self.new_kernels.extend((launches().kernels_built > built_before).then(|| built.clone()));
        Merged {
            buffers: kernel.accesses.take().iter().map(|access| access.slot).collect(),
            kernel: built,
            directory: [start as u32, u32::from(!is_alone)],
            cubes,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn merged_tasks_fill_at_most_one_row_of_cubes_and_a_lone_task_may_fill_more() {
        let [full, rest, one, huge] =
            [1024, 1023, 1, 100_000].map(|cubes| Task::new(cubes, |_| ()));
        let mut batch = Batch::default();
        let taken = (0..100).take_while(|_| batch.take(&full, &[], 8)).count();
        // 63 * 1,024 + 1,023 = 65,535.
        assert_eq!(taken, 63);
        assert!(batch.take(&rest, &[], 8));
        assert!(!batch.take(&one, &[], 8));
        assert!(Batch::default().take(&huge, &[], 8));
    }
}
