//! One operation's share of a launch.

use crate::code::{Access, Argument, CUBE_THREADS, Code, Kernel, Step, Value};

/// A launch's parameters are two that find its tasks, and then the turn of each open loop.
pub(crate) const FIRST_TURN: usize = 2;

/// Code with its arguments, for some number of cubes.
pub(crate) struct Task {
    pub code: Code,
    /// One for each of the code's buffers.
    pub accesses: Vec<Access>,
    pub arguments: Vec<Argument>,
    pub cubes: usize,
    /// If each thread reads one element of each input, then writes one of each output: how many.
    pub mapped: Option<usize>,
}

impl Task {
    /// What `write` makes of an empty kernel.
    pub fn new(cubes: usize, write: impl FnOnce(&Kernel)) -> Self {
        let kernel = Kernel::default();
        write(&kernel);
        let accesses = kernel.accesses.take();
        let arguments = kernel.arguments.take();
        Self { code: kernel.code.take(), accesses, arguments, cubes, mapped: None }
    }

    /// `body` on `threads` threads, each of which gets its number.
    pub fn on_threads(threads: usize, body: impl for<'k> FnOnce(&'k Kernel, Value<'k>)) -> Self {
        Self::new(threads.div_ceil(CUBE_THREADS), |kernel| {
            let [cube, unit] = kernel.cube_and_unit();
            let position = cube * CUBE_THREADS as u32 + unit;
            kernel.when(position.less(kernel.count(threads)), || body(kernel, position));
        })
    }
}

impl Kernel {
    /// Does all that `task` does, with the value that `substitute` gives for any step.
    pub fn inline<'k>(&'k self, task: &Task, substitute: impl Fn(Step) -> Option<Value<'k>>) {
        let buffers: Vec<usize> = task.accesses.iter().map(|&it| self.buffer(it)).collect();
        self.splice(&task.code, &buffers, |step| match step {
            Step::Argument(index) => Some(self.take_argument(task.arguments[index])),
            _ => substitute(step),
        });
    }
}
