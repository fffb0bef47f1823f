//! One operation's share of a launch.

use crate::code::{Access, Argument, CUBE_THREADS, Code, Kernel, Step, Value};

/// A launch has two parameters that find its tasks, followed by the iteration of each open loop.
pub(crate) const FIRST_ITERATION: usize = 2;

/// From this many elements on, a thread computes [`UNROLLED`] of them. One load for each thread
/// would leave the memory's bandwidth unused, and starting the cubes would take most of the time.
const MANY_ELEMENTS: usize = 1 << 18;
const UNROLLED: usize = 4;

/// Code with its arguments, for some number of cubes.
pub(crate) struct Task {
    pub code: Code,
    /// How each of the code's buffers is used.
    pub accesses: Vec<Access>,
    pub arguments: Vec<Argument>,
    pub cubes: usize,
    /// The number of elements, if each element of the outputs is computed from the matching
    /// elements of the inputs. Tasks with the same number give a thread the same elements.
    pub mapped: Option<usize>,
    /// The number of threads, if they do not work together. The code then uses its cube and its
    /// unit only to compute the thread's number, as `cube * CUBE_THREADS + unit`.
    pub threads: Option<usize>,
    /// For a [sequence](crate::plan::sequence), the waves that it stands for.
    pub waves: Vec<Vec<Task>>,
}

impl Task {
    /// The task whose code `write` adds to an empty kernel.
    pub fn new(cubes: usize, write: impl FnOnce(&Kernel)) -> Self {
        let kernel = Kernel::default();
        write(&kernel);
        let accesses = kernel.accesses.take();
        let arguments = kernel.arguments.take();
        let code = kernel.code.take();
        Self { code, accesses, arguments, cubes, mapped: None, threads: None, waves: Vec::new() }
    }

    /// The task that runs `body` on `threads` threads, each of which gets its number.
    pub fn on_threads(threads: usize, body: impl for<'k> FnOnce(&'k Kernel, Value<'k>)) -> Self {
        let task = Self::new(threads.div_ceil(CUBE_THREADS), |kernel| {
            let [cube, unit] = kernel.cube_and_unit();
            let position = cube * CUBE_THREADS as u32 + unit;
            kernel.when(position.less(kernel.count(threads)), || body(kernel, position));
        });
        Self { threads: Some(threads), ..task }
    }

    /// The task that computes `count` elements. `body` gets the elements of one thread. It should
    /// read for all of them before it writes, so that the thread waits for its loads only once.
    pub fn on_elements(
        count: usize,
        body: impl for<'k> FnOnce(&'k Kernel, &[Element<'k>]),
    ) -> Self {
        if count < MANY_ELEMENTS {
            return Self::on_threads(count, |kernel, position| {
                body(kernel, &[Element { position, exists: None }]);
            });
        }
        Self::new(count.div_ceil(UNROLLED * CUBE_THREADS), |kernel| {
            let [cube, unit] = kernel.cube_and_unit();
            let count = kernel.count(count);
            let first = cube * (UNROLLED * CUBE_THREADS) as u32 + unit;
            kernel.when(first.less(count), || {
                let later = (1..UNROLLED).map(|at| {
                    let position = first + (at * CUBE_THREADS) as u32;
                    Element {
                        position: position.min(count - 1),
                        exists: Some(position.less(count)),
                    }
                });
                let first = Element { position: first, exists: None };
                body(kernel, &Vec::from_iter([first].into_iter().chain(later)));
            });
        })
    }
}

/// One of the elements that a thread computes.
#[derive(Clone, Copy)]
pub(crate) struct Element<'k> {
    /// The position, which is always in range and so can be read.
    pub position: Value<'k>,
    /// Whether the thread may write the element, unless that is certain.
    pub exists: Option<Value<'k>>,
}

impl Kernel {
    /// Runs `body` unless there is a `flag` that is not set.
    pub fn guard(&self, flag: Option<Value<'_>>, body: impl FnOnce()) {
        match flag {
            Some(flag) => self.when(flag, body),
            None => body(),
        }
    }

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
