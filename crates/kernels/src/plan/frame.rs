//! The memory that a plan runs in, and the loop over its steps.

use std::collections::BTreeMap;
use std::ptr;
use std::time::Instant;

use keyfold_backend::prefer_huge_pages;

use super::branches::Fork;
use super::shares::Shares;
use super::{Code, Home, Plan, Port, Step, profile, team};
use crate::SimdLevel;
use crate::view::{Address, Slot};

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

    /// The same pointers with other scratch memory. The result borrows `table`.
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
        // A failed allocation would abort the process and every other run in it, so a large size is
        // tried first.
        let fits = bytes < 1 << 24 || Vec::<u8>::new().try_reserve(bytes + LINE).is_ok();
        assert!(
            fits,
            "a compiled function needs {} MiB of memory, which it cannot get; use a smaller batch \
             or network",
            bytes >> 20
        );
        let mut memory = vec![0; bytes + LINE];
        prefer_huge_pages(&mut memory);
        Self(memory)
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

/// The memory for a list of homes, and the address of each slot in it.
pub(super) struct Memory {
    pointers: Vec<*mut u8>,
    _arena: Arena,
    _apart: BTreeMap<(usize, usize), Vec<Line>>,
}

impl Memory {
    pub fn new(homes: &[Home], arena_bytes: usize) -> Self {
        let mut arena = Arena::new(arena_bytes);
        let start = arena.start();
        let mut apart = BTreeMap::new();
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
    /// Whether steps run as machine code where the emitter can make it.
    is_emitting: bool,
    /// `None` unless the plan is worth searching for branches.
    fork: Option<Fork>,
    shares: Shares,
}

impl Frame {
    pub(super) fn new(plan: &Plan, is_emitting: bool) -> Self {
        let memory = Memory::new(&plan.homes, plan.arena_bytes);
        let frames = |step: &Step| step.plans().map(|plan| Self::new(plan, is_emitting)).collect();
        let inner = plan.steps.iter().map(frames).collect();
        let fork = (is_emitting && plan.suits_branches()).then(Fork::default);
        Self { memory, inner, is_emitting, fork, shares: Shares::default() }
    }

    /// Runs `plan` on the memory that `locate` gives.
    ///
    /// # Safety
    /// The frame must have been made for `plan`, and each port must have the extent that the plan
    /// expects. Outputs and the carries of a loop must be writable.
    #[inline]
    pub unsafe fn run(&mut self, plan: &Plan, mut locate: impl FnMut(Port) -> *mut u8) {
        let is_timed = profile::is_on();
        let threads = team::threads();
        let mut fork = self.fork.as_mut().filter(|_| threads > 1 && !is_timed);
        // SAFETY: passed on from the caller.
        if fork.as_mut().is_some_and(|fork| unsafe { fork.try_run(plan, &mut locate) }) {
            return;
        }
        let is_shared = self.is_emitting && plan.is_large && threads > 1;
        let shares = is_shared.then(|| self.shares.among(plan, threads));
        let code = (self.is_emitting && !is_shared).then(|| plan.code(is_timed)).flatten();
        let pointers = self.memory.with_ports(plan, locate);
        let began = fork.is_some().then(Instant::now);
        let mut at = 0;
        while let Some(step) = plan.steps.get(at) {
            let start = (is_timed && self.inner[at].is_empty()).then(Instant::now);
            // SAFETY: every slot now points into the arena, at a constant or at a port.
            at = unsafe {
                match shares.is_some_and(|shares| shares.try_run(plan, at, pointers)) {
                    true => at + 1,
                    false => plan.run_from(code, [at; 2], pointers, &mut self.inner[at]),
                }
            };
            if let Some(start) = start {
                profile::add(&step.label, start.elapsed());
            }
        }
        if let Some((fork, began)) = fork.zip(began) {
            fork.ran_alone(began.elapsed());
        }
    }
}

impl Plan {
    /// Runs `step`, which has position `at` in `code`, and any later steps in the same function of
    /// machine code. Returns the next position.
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
