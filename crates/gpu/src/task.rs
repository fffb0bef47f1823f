//! One operation's share of a launch.

use crate::code::{Access, Argument, CUBE_THREADS, Code, Kernel, Step, Value};

/// A launch has two parameters that find its tasks, followed by the iteration of each open loop.
pub(crate) const FIRST_ITERATION: usize = 2;

/// Code with its arguments, for some number of cubes.
pub(crate) struct Task {
    pub code: Code,
    /// How each of the code's buffers is used.
    pub accesses: Vec<Access>,
    pub arguments: Vec<Argument>,
    pub cubes: usize,
    /// The number of threads, if each thread reads one element of each input and then writes one
    /// element of each output.
    pub mapped: Option<usize>,
}

impl Task {
    /// The task whose code `write` adds to an empty kernel.
    pub fn new(cubes: usize, write: impl FnOnce(&Kernel)) -> Self {
        let kernel = Kernel::default();
        write(&kernel);
        let accesses = kernel.accesses.take();
        let arguments = kernel.arguments.take();
        Self { code: kernel.code.take(), accesses, arguments, cubes, mapped: None }
    }

    /// The task that runs `body` on `threads` threads, each of which gets its number.
    pub fn on_threads(threads: usize, body: impl for<'k> FnOnce(&'k Kernel, Value<'k>)) -> Self {
        Self::new(threads.div_ceil(CUBE_THREADS), |kernel| {
            let [cube, unit] = kernel.cube_and_unit();
            let position = cube * CUBE_THREADS as u32 + unit;
            kernel.when(position.less(kernel.count(threads)), || body(kernel, position));
        })
    }
}

impl Kernel {
    /// Appends the code of `task`. A step for which `substitute` gives a value is replaced by that
    /// value.
    pub fn inline<'k>(&'k self, task: &Task, substitute: impl Fn(Step) -> Option<Value<'k>>) {
        let buffers: Vec<usize> = task.accesses.iter().map(|&it| self.buffer(it)).collect();
        self.splice(&task.code, &buffers, |step| match step {
            Step::Argument(index) => Some(self.take_argument(task.arguments[index])),
            _ => substitute(step),
        });
    }
}
