//! The record of what a function does on a GPU, before memory and launches are settled.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use crate::Gpu;
use crate::code::{Access, Kernel, Value};
use crate::task::{Element, Task};

/// Records the operations on its views. [`Plan::new`](crate::Plan::new) makes it ready to run.
#[derive(Clone)]
pub struct Program(pub(crate) Rc<Record>);

pub(crate) struct Record {
    pub gpu: &'static Gpu,
    pub slots: RefCell<Vec<Slot>>,
    /// The words of all constants.
    pub constants: RefCell<Vec<u32>>,
    /// The steps of the innermost block so far.
    pub steps: RefCell<Vec<Recorded>>,
    pub inputs: Cell<usize>,
    /// How many counted loops are open.
    pub depth: Cell<usize>,
}

/// Memory for one array, which has yet to be placed.
#[derive(Clone, Copy)]
pub(crate) struct Slot {
    pub words: usize,
    pub role: Role,
    /// The slot whose memory this slot has taken over, if any.
    pub alias: Option<usize>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Role {
    /// The input with this index.
    Input(usize),
    /// The constant at this offset among the constants.
    Constant(usize),
    /// A result, which kernels fill.
    Result,
}

/// One step of a program. `K` is tasks while it is recorded, and launches in a plan.
pub(crate) enum Step<K> {
    /// Work whose parts do not depend on each other.
    Kernels(K),
    Block(Control, Vec<Self>),
    /// Hands a slot's words to the host. An empty array has no slot.
    Inspect(Option<usize>, Inspector),
    /// The slots of two factors and of their product, and its `[batch, m, k, n]`.
    Tf32Product([usize; 3], [usize; 4]),
}

pub(crate) type Recorded = Step<Vec<Task>>;
pub(crate) type Inspector = Box<dyn Fn(&[u32]) + Send + Sync>;

/// How often the host runs a block. For `If` and `While` it has to read the flag in a slot.
#[derive(Clone, Copy)]
pub(crate) enum Control {
    Times(usize),
    If(usize),
    While(usize),
}

impl Access {
    pub fn reading(slot: usize) -> Self {
        Self { slot, is_read: true, is_written: false, is_own: false }
    }

    pub fn writing(slot: usize) -> Self {
        Self { slot, is_read: false, is_written: true, is_own: false }
    }
}

impl Control {
    pub fn flag(self) -> Option<usize> {
        match self {
            Self::Times(_) => None,
            Self::If(flag) | Self::While(flag) => Some(flag),
        }
    }
}

impl Recorded {
    /// Whether this step, or any step inside it, passes `test`.
    pub fn any(&self, test: &impl Fn(&Self) -> bool) -> bool {
        test(self) || matches!(self, Self::Block(_, body) if body.iter().any(|it| it.any(test)))
    }
}

impl Program {
    /// A program that does nothing yet.
    pub fn new(gpu: &'static Gpu) -> Self {
        Self(Rc::new(Record {
            gpu,
            slots: RefCell::default(),
            constants: RefCell::default(),
            steps: RefCell::default(),
            inputs: Cell::default(),
            depth: Cell::default(),
        }))
    }

    /// The GPU that the program is for.
    pub fn gpu(&self) -> &'static Gpu {
        self.0.gpu
    }

    pub(crate) fn slot(&self, slot: usize) -> Slot {
        self.0.slots.borrow()[slot]
    }

    /// The slot at the end of the chain of aliases from `slot`.
    pub(crate) fn resolve(&self, slot: usize) -> usize {
        self.slot(slot).alias.map_or(slot, |alias| self.resolve(alias))
    }

    /// The most slots that one task may use. Each slot could be a buffer, beside the plan's table.
    pub(crate) fn most_slots(&self) -> usize {
        self.gpu().runtime.most_buffers() - 1
    }

    pub(crate) fn push(&self, step: Recorded) {
        self.0.steps.borrow_mut().push(step);
    }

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

    /// Records `body` for `count` elements, as [`Task::on_elements`] does.
    pub(crate) fn on_elements(
        &self,
        count: usize,
        body: impl for<'k> FnOnce(&'k Kernel, &[Element<'k>]),
    ) {
        if count > 0 {
            self.push(Recorded::Kernels(vec![Task::on_elements(count, body)]));
        }
    }

    /// Records `body` for all threads of `cubes` cubes. Each thread gets its cube's number, and its
    /// own number in the cube.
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

    /// Returns the steps that `record` makes, without adding them to the program.
    pub(crate) fn block(&self, record: impl FnOnce()) -> Vec<Recorded> {
        let outer = self.0.steps.take();
        record();
        self.0.steps.replace(outer)
    }

    /// All that `step` reads and writes, with aliases resolved.
    pub(crate) fn accesses(&self, step: &Recorded) -> Vec<Access> {
        let accesses: Vec<Access> = match step {
            Step::Kernels(tasks) => tasks.iter().flat_map(|task| &task.accesses).copied().collect(),
            Step::Block(control, body) => {
                let inner = body.iter().flat_map(|step| self.accesses(step));
                inner.chain(control.flag().map(Access::reading)).collect()
            }
            Step::Inspect(slot, _) => slot.map(Access::reading).into_iter().collect(),
            &Step::Tf32Product([left, right, product], _) => {
                vec![Access::reading(left), Access::reading(right), Access::writing(product)]
            }
        };
        accesses.into_iter().map(|it| Access { slot: self.resolve(it.slot), ..it }).collect()
    }
}
