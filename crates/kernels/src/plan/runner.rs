use std::collections::BTreeMap;
use std::ptr;
use std::sync::Arc;
use std::time::Instant;

use keyfold_backend::{Buffer, DType};

use super::branches::Fork;
use super::{Address, Code, Home, Plan, Port, Slot, Step, profile, team};
use crate::SimdLevel;

/// The alignment of every result in the arena: a cache line, and the widest vector.
pub(super) const LINE: usize = 64;

/// What a kernel sees of a running plan.
pub(crate) struct Context<'a> {
    pub level: SimdLevel,
    pub pointers: Pointers<'a>,
    /// A frame for each plan that the kernel calls.
    pub frames: &'a mut [Frame],
    pub(super) plan: &'a Plan,
}

#[derive(Clone, Copy)]
pub(crate) struct Pointers<'a>(pub(super) &'a [*mut u8]);

impl Pointers<'_> {
    #[inline(always)]
    pub fn at<T>(self, address: Address) -> *mut T {
        self.0[address.slot.0].wrapping_add(address.offset).cast()
    }

    /// The same memory but for the scratch, with the pointers kept in `table`.
    pub(super) fn with_scratch(self, scratch: *mut u8, table: &mut Vec<*mut u8>) -> Pointers<'_> {
        self.0.clone_into(table);
        table[Slot::SCRATCH.0] = scratch;
        Pointers(table)
    }
}

/// Zeroed memory that starts on a [`LINE`].
pub(super) struct Arena(Vec<u8>);

impl Arena {
    pub fn new(bytes: usize) -> Self {
        // An allocation that fails ends the process, and with it every other run.
        let fits = bytes < 1 << 24 || Vec::<u8>::new().try_reserve(bytes + LINE).is_ok();
        assert!(
            fits,
            "a compiled function needs {} MiB of memory, which it cannot get; use a smaller batch \
             or network",
            bytes >> 20
        );
        Self(vec![0; bytes + LINE])
    }

    pub fn len(&self) -> usize {
        self.0.len() - LINE
    }

    pub fn start(&mut self) -> *mut u8 {
        let start = self.0.as_mut_ptr();
        start.wrapping_add(start.addr().wrapping_neg() % LINE)
    }
}

#[derive(Clone)]
#[repr(align(64))]
struct Line {
    _bytes: [u8; LINE],
}

/// Memory for some homes, and where each slot is.
pub(super) struct Memory {
    pointers: Vec<*mut u8>,
    _arena: Arena,
    _apart: BTreeMap<(usize, usize), Vec<Line>>,
}

impl Memory {
    pub fn new(homes: &[Home], arena_bytes: usize) -> Self {
        let mut arena = Arena::new(arena_bytes);
        let (start, mut apart) = (arena.start(), BTreeMap::new());
        let pointers = homes.iter().map(|home| match home {
            Home::Arena(offset) => start.wrapping_add(*offset),
            &Home::Apart(offset, bytes) => {
                let lines = || vec![Line { _bytes: [0; LINE] }; bytes / LINE];
                apart.entry((offset, bytes)).or_insert_with(lines).as_mut_ptr().cast()
            }
            Home::Constant(values) => values.bytes().as_ptr().cast_mut(),
            Home::Port(_) => ptr::null_mut(),
        });
        Self { pointers: pointers.collect(), _arena: arena, _apart: apart }
    }

    #[inline]
    pub fn with_ports(
        &mut self,
        plan: &Plan,
        mut locate: impl FnMut(Port) -> *mut u8,
    ) -> Pointers<'_> {
        for &(slot, port) in &plan.ports {
            self.pointers[slot.0] = locate(port);
        }
        Pointers(&self.pointers)
    }
}

/// The memory for running one plan.
pub(crate) struct Frame {
    memory: Memory,
    /// For each step, the frames of its plans.
    inner: Vec<Vec<Frame>>,
    /// Whether it runs machine code where there is any.
    is_emitting: bool,
    fork: Fork,
}

impl Frame {
    fn new(plan: &Plan, is_emitting: bool) -> Self {
        let memory = Memory::new(&plan.homes, plan.arena_bytes);
        let frames = |step: &Step| step.plans().map(|plan| Self::new(plan, is_emitting)).collect();
        let inner = plan.steps.iter().map(frames).collect();
        Self { memory, inner, is_emitting, fork: Fork::default() }
    }

    /// Runs `plan` on the memory that `locate` gives.
    ///
    /// # Safety
    /// The frame must be the plan's own, and each port must have the plan's extent for it. Outputs
    /// and the carries of a loop must be writable.
    #[inline]
    pub unsafe fn run(&mut self, plan: &Plan, mut locate: impl FnMut(Port) -> *mut u8) {
        let (is_timed, has_help) = (profile::is_on(), team::threads() > 1);
        let may_fork = plan.may_branch && self.is_emitting && has_help && !is_timed;
        // SAFETY: the caller vouches for the same.
        if may_fork && unsafe { self.fork.try_run(plan, &mut locate) } {
            return;
        }
        let is_shared = plan.is_large && has_help;
        let code = (self.is_emitting && !is_shared).then(|| plan.code(is_timed)).flatten();
        let (pointers, began) = (self.memory.with_ports(plan, locate), may_fork.then(Instant::now));
        let mut at = 0;
        while let Some(step) = plan.steps.get(at) {
            let start = (is_timed && self.inner[at].is_empty()).then(Instant::now);
            // SAFETY: every slot now points into the arena, at a constant or at a port.
            at = unsafe { plan.run_from(code, [at; 2], pointers, &mut self.inner[at]) };
            if let Some(start) = start {
                profile::add(&step.label, start.elapsed());
            }
        }
        if let Some(began) = began {
            self.fork.ran_alone(began.elapsed());
        }
    }
}

impl Plan {
    /// Runs `step`, which is `at` that place in `code`, with any that the code goes on to. It
    /// returns the next place.
    ///
    /// # Safety
    /// As for [`Kernel::run`](super::Kernel::run).
    #[inline]
    pub(super) unsafe fn run_from(
        &self,
        code: Option<&Code>,
        [at, step]: [usize; 2],
        pointers: Pointers,
        frames: &mut [Frame],
    ) -> usize {
        // SAFETY: the caller vouches for the pointers and the frames.
        unsafe {
            code.and_then(|code| code.run_from(at, pointers.0)).unwrap_or_else(|| {
                let mut context = Context { level: self.level, pointers, frames, plan: self };
                self.steps[step].kernels.iter().for_each(|kernel| kernel.run(&mut context));
                at + 1
            })
        }
    }
}

/// A plan together with the memory to run it.
pub struct Runner {
    plan: Arc<Plan>,
    frame: Frame,
    inputs: Vec<Buffer>,
    /// How many of the first inputs stay from run to run.
    kept: usize,
    outputs: Vec<Buffer>,
    /// Each input that an output has taken over, with that output.
    taken: Vec<(usize, usize)>,
    input_pointers: Vec<*mut u8>,
    output_pointers: Vec<*mut u8>,
}

// SAFETY: the pointers lead to memory that the runner owns or keeps alive through its plan, and
// they are followed only during `run`, which takes `&mut self`.
unsafe impl Send for Runner {}

impl Runner {
    /// Allocates the plan's arena. It runs the portable kernels, which take no time to prepare.
    pub fn new(plan: Arc<Plan>) -> Self {
        Self::with_frame(Frame::new(&plan, false), plan)
    }

    /// As [`Self::new`], for a plan that runs often: where it can, it makes machine code of it.
    pub fn emitting(plan: Arc<Plan>) -> Self {
        Self::with_frame(Frame::new(&plan, true), plan)
    }

    fn with_frame(frame: Frame, plan: Arc<Plan>) -> Self {
        Self {
            frame,
            inputs: Vec::with_capacity(plan.inputs.len()),
            kept: 0,
            outputs: Vec::with_capacity(plan.outputs.len()),
            taken: Vec::with_capacity(plan.outputs.len()),
            input_pointers: vec![ptr::null_mut(); plan.inputs.len()],
            output_pointers: vec![ptr::null_mut(); plan.outputs.len()],
            plan,
        }
    }

    /// Supplies the next input. If nothing else shares its memory, an output may take that over.
    #[inline]
    pub fn push(&mut self, input: Buffer) {
        self.inputs.push(input);
    }

    /// Makes these the first inputs of every run, in place of all supplied so far.
    pub fn keep(&mut self, inputs: impl IntoIterator<Item = Buffer>) {
        self.inputs.clear();
        self.inputs.extend(inputs);
        self.kept = self.inputs.len();
    }

    /// Runs the plan on the inputs supplied. Only an output with no input to replace is allocated.
    pub fn run(&mut self) -> impl Iterator<Item = Buffer> {
        let Self { plan, frame, inputs, kept, outputs, taken, input_pointers, output_pointers } =
            self;
        assert_eq!(inputs.len(), plan.inputs.len());
        for (input, extent) in inputs.iter().zip(&plan.inputs) {
            assert!(input.dtype() == extent.dtype && input.len() == extent.len);
        }
        outputs.clear();
        taken.clear();
        for (index, (extent, &donor)) in plan.outputs.iter().zip(&plan.donors).enumerate() {
            let donor = donor.filter(|&donor| donor >= *kept && inputs[donor].is_unique());
            taken.extend(donor.map(|donor| (donor, index)));
            outputs.push(match donor {
                Some(donor) => std::mem::replace(&mut inputs[donor], Buffer::zeros(DType::U8, 0)),
                None => Buffer::zeros(extent.dtype, extent.len),
            });
        }
        // A small buffer lies inside its vector, so pointers are taken once nothing moves any more.
        for (pointer, input) in input_pointers.iter_mut().zip(&*inputs) {
            *pointer = input.bytes().as_ptr().cast_mut();
        }
        for (pointer, output) in output_pointers.iter_mut().zip(&mut *outputs) {
            *pointer = output.bytes_mut().as_mut_ptr();
        }
        taken.iter().for_each(|&(input, output)| input_pointers[input] = output_pointers[output]);
        let locate = |port| match port {
            Port::Input(index) => input_pointers[index],
            Port::Output(index) => output_pointers[index],
        };
        // SAFETY: the inputs were checked above, the outputs are unshared buffers of the plan's
        // extents, and only a `LoopBody` writes to its inputs.
        unsafe { frame.run(plan, locate) };
        inputs.truncate(*kept);
        outputs.drain(..)
    }
}
