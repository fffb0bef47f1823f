//! From recorded kernel calls to a plan that runs them.

mod branches;
mod frame;
mod fuse;
mod place;
mod profile;
mod program;
mod runner;
mod shares;
mod team;
#[cfg(all(test, target_os = "linux", target_arch = "x86_64"))]
mod tests;

use std::fmt;
use std::sync::OnceLock;

use keyfold_backend::{Buffer, DType};

pub(crate) use frame::{Context, Pointers};
pub use profile::{KernelTime, Profile, profile};
pub use program::Program;
pub use runner::Runner;
pub use team::with_threads;

use self::branches::Branches;
use self::place::Usage;
use crate::SimdLevel;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
use crate::emit::Code;
use crate::view::Slot;
use crate::work::Work;

/// Other platforms run only the portable kernels.
#[cfg(not(all(target_os = "linux", target_arch = "x86_64")))]
enum Code {}

#[cfg(not(all(target_os = "linux", target_arch = "x86_64")))]
impl Code {
    fn new<'a>(
        _: SimdLevel,
        _: impl Iterator<Item = Option<&'a Work>>,
        _: impl Fn(usize) -> bool,
    ) -> Option<Self> {
        None
    }

    fn has(&self, _: usize) -> bool {
        match *self {}
    }

    unsafe fn run_from(&self, _: usize, _: &[*mut u8]) -> Option<usize> {
        match *self {}
    }
}

/// The type and number of the elements in a slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Extent {
    pub dtype: DType,
    pub len: usize,
}

impl Extent {
    pub fn bytes(self) -> usize {
        self.len * self.dtype.size()
    }
}

/// Memory that a plan's caller provides.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Port {
    Input(usize),
    Output(usize),
}

#[derive(Clone, Debug)]
enum Home {
    /// At this many bytes into the arena.
    Arena(usize),
    /// For memory checkers: the arena's offset and a size in bytes, which get an allocation of
    /// their own so that an overrun is caught.
    Apart(usize, usize),
    Constant(Buffer),
    Port(Port),
}

pub(crate) trait Kernel: Send + Sync {
    /// # Safety
    /// The context must hold a pointer to memory of the recorded extent for every slot, and a
    /// frame for each of [`Self::plans`].
    unsafe fn run(&self, context: &mut Context);

    /// A rough count of the kernel's cycles if threads can share it, and otherwise 0.
    fn cycles(&self) -> usize {
        0
    }

    /// The plans that this kernel calls.
    fn plans(&self) -> &[Plan] {
        &[]
    }
}

struct Step {
    label: String,
    /// The kernels run one after another, unless there is machine code for the step's `work`.
    kernels: Vec<Box<dyn Kernel>>,
    work: Option<Work>,
}

impl Step {
    fn plans(&self) -> impl Iterator<Item = &Plan> {
        self.kernels.iter().flat_map(|kernel| kernel.plans())
    }
}

/// A flat list of kernel calls, with a place for every result. It prints as one line for each call.
pub struct Plan {
    level: SimdLevel,
    steps: Vec<Step>,
    /// Machine code, made on first use. The first version runs straight through its steps. The
    /// second returns after each step, for profiling.
    code: [OnceLock<Option<Code>>; 2],
    homes: Vec<Home>,
    /// The memory that each step touches.
    usages: Vec<Usage>,
    slots: Vec<Extent>,
    /// The slots whose home is a port.
    ports: Vec<(Slot, Port)>,
    arena_bytes: usize,
    scratch_bytes: usize,
    /// Whether the plan's calls are worth sharing among threads.
    is_large: bool,
    branches: OnceLock<Option<Branches>>,
    pub(crate) inputs: Vec<Extent>,
    pub(crate) outputs: Vec<Extent>,
    /// For each output, an input that is dead by the time that the output is written.
    donors: Vec<Option<usize>>,
}

/// A plan that writes its leading outputs over its leading inputs, as an iteration of a loop does.
pub struct LoopBody {
    pub(crate) plan: Plan,
    pub(crate) carries: usize,
}

impl Plan {
    /// The bytes that a [`Runner`] of this plan holds for intermediate results.
    pub fn frame_bytes(&self) -> usize {
        let inner = self.steps.iter().flat_map(Step::plans).map(Self::frame_bytes);
        self.arena_bytes + inner.sum::<usize>()
    }

    #[inline]
    fn code(&self, is_timed: bool) -> Option<&Code> {
        let works = self.steps.iter().map(|step| step.work.as_ref());
        self.code[usize::from(is_timed)]
            .get_or_init(|| Code::new(self.level, works, |_| is_timed))
            .as_ref()
    }

    /// The port whose memory `port` uses, if each output takes over an input where it can.
    fn holder_of(&self, port: Port) -> Port {
        match port {
            Port::Output(index) => self.donors[index].map_or(port, Port::Input),
            input => input,
        }
    }

    fn write_steps(&self, f: &mut fmt::Formatter<'_>, indent: usize) -> fmt::Result {
        for step in &self.steps {
            writeln!(f, "{:indent$}{}", "", step.label)?;
            step.plans().try_for_each(|plan| plan.write_steps(f, indent + 2))?;
        }
        Ok(())
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write_steps(f, 0)
    }
}
