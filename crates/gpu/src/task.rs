//! One operation's share of a launch, and how its code reaches views.

use crate::Program;
use crate::code::{Access, Area, Argument, CUBE_THREADS, Code, Kernel, Step, Term, Value};
use crate::program::Recorded;
use crate::view::{Storage, View};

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
        let (accesses, arguments) = (kernel.accesses.take(), kernel.arguments.take());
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

impl Program {
    /// Records `body` for `threads` threads, each of which gets its number.
    pub(crate) fn on_threads(
        &self,
        threads: usize,
        body: impl for<'k> FnOnce(&'k Kernel, Value<'k>),
    ) {
        if threads > 0 {
            self.push(Recorded::Kernels(vec![Task::on_threads(threads, body)]));
        }
    }

    /// Records `body` for all threads of `cubes` cubes. Each gets its cube's number and its unit's.
    pub(crate) fn on_cubes(
        &self,
        cubes: usize,
        body: impl for<'k> FnOnce(&'k Kernel, Value<'k>, Value<'k>),
    ) {
        let write = |kernel: &Kernel| {
            let [cube, unit] = kernel.cube_and_unit();
            // A launch may have a few cubes too many.
            kernel.when(cube.less(kernel.count(cubes)), || body(kernel, cube, unit));
        };
        if cubes > 0 {
            self.push(Recorded::Kernels(vec![Task::new(cubes, write)]));
        }
    }
}

/// A view inside a kernel, for several reads or writes that share its arguments.
pub(crate) struct Window<'k> {
    slot: Option<usize>,
    /// The offset, or with no slot, the word that every element is.
    start: Value<'k>,
    strides: Vec<Option<Value<'k>>>,
    is_own: bool,
}

impl<'k> Window<'k> {
    /// The word at `coordinates`, which are one for each of the view's axes.
    pub fn read(&self, coordinates: &[Value<'k>]) -> Value<'k> {
        let Some(slot) = self.slot else { return self.start };
        let (area, index) = self.locate(Access::reading(slot), coordinates);
        self.start.kernel.load(area, index)
    }

    pub fn write(&self, coordinates: &[Value<'k>], word: Value<'k>) {
        let slot = self.slot.expect("a result has memory");
        let (area, index) = self.locate(Access::writing(slot), coordinates);
        self.start.kernel.store(area, index, word);
    }

    fn locate(&self, access: Access, coordinates: &[Value<'k>]) -> (Area, Value<'k>) {
        let buffer = self.start.kernel.buffer(Access { is_own: self.is_own, ..access });
        let terms = self.strides.iter().zip(coordinates).filter_map(|(by, &at)| Some(at * (*by)?));
        (Area::Buffer(buffer), terms.fold(self.start, |sum, term| sum + term))
    }
}

impl Kernel {
    pub fn open<'k>(&'k self, view: &View) -> Window<'k> {
        let stride = |&stride: &isize| (stride != 0).then(|| self.argument(stride as u32));
        let strides = view.strides.iter().map(stride).collect();
        Window { strides, ..self.open_start(view) }
    }

    /// A contiguous view as a vector, of which each thread takes only the element with its number.
    pub fn open_flat<'k>(&'k self, view: &View) -> Window<'k> {
        let strides = vec![Some(1.of(self))];
        Window { strides, is_own: view.whole_slot().is_some(), ..self.open_start(view) }
    }

    fn open_start<'k>(&'k self, view: &View) -> Window<'k> {
        let slot = view.slot();
        let start = match view.storage {
            Storage::Uniform(word) => self.argument(word),
            Storage::Slot(_) => {
                let first = self.take_argument(Argument { word: view.offset as u32, base: slot });
                view.turns.iter().fold(first, |start, &(depth, stride)| {
                    start + self.parameter(FIRST_TURN + depth) * self.argument(stride as u32)
                })
            }
        };
        Window { slot, start, strides: Vec::new(), is_own: false }
    }

    pub fn read<'k>(&'k self, view: &View, coordinates: &[Value<'k>]) -> Value<'k> {
        self.open(view).read(coordinates)
    }

    pub fn write<'k>(&'k self, view: &View, coordinates: &[Value<'k>], word: Value<'k>) {
        self.open(view).write(coordinates, word);
    }

    /// Does all that `task` does, with the value that `substitute` gives for any step.
    pub fn inline<'k>(&'k self, task: &Task, substitute: impl Fn(Step) -> Option<Value<'k>>) {
        let buffers: Vec<usize> = task.accesses.iter().map(|&it| self.buffer(it)).collect();
        self.splice(&task.code, &buffers, |step| match step {
            Step::Argument(index) => Some(self.take_argument(task.arguments[index])),
            _ => substitute(step),
        });
    }
}
