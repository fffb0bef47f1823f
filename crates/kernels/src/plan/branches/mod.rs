//! Runs the independent branches of a plan, such as an actor and a critic, on two cores.
//!
//! A step of a small network is too short to split between threads. So each core gets complete
//! steps, the same steps at every call, and their weights stay in its cache. No step's arithmetic
//! changes.

mod credit;
mod schedule;
mod tasks;
#[cfg(all(test, target_os = "linux", target_arch = "x86_64"))]
mod tests;

use std::cell::Cell;
use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::{Duration, Instant};

use self::credit::Credit;
use self::schedule::Schedule;
use self::tasks::{Task, cycles, tasks};
use super::frame::Memory;
use super::place::{Placement, Usage};
use super::{Code, Home, Plan, Pointers, Port, team};
use crate::view::Slot;

/// A plan with fewer cycles than this gains nothing from a second core.
const LEAST_CYCLES: usize = 40_000;
/// Scheduling more steps would take too long.
const MOST_STEPS: usize = 1000;
/// Branches need a second arena. A plan whose arena is larger than this does better by splitting
/// each step between threads.
const LARGEST_ARENA: usize = 16 << 20;
/// A plan first runs this many times without branches. Those calls time it, and show that it runs
/// often enough to be worth scheduling.
const CALLS_ALONE: u32 = 32;
/// A worker that is awake and has a core answers within this time.
const PATIENCE: Duration = Duration::from_micros(10);
/// Hardware prefetching stops at a page boundary, so each core's memory starts at a boundary.
const PAGE: usize = 4096;

thread_local! {
    static CREDIT: Cell<Credit> = const { Cell::new(Credit::NEW) };
}

pub(super) struct Branches {
    /// The first core's steps, and then the second's.
    steps: Vec<usize>,
    stretches: [Vec<Stretch>; 2],
    code: Option<Code>,
    homes: Vec<Home>,
    arena_bytes: usize,
}

/// Steps that a core runs without waiting for the other, or being waited for.
struct Stretch {
    /// A range of [`Branches::steps`].
    steps: Range<usize>,
    /// The position in [`Branches::steps`] that the other core must have reached first.
    after: usize,
}

impl Plan {
    /// Whether branches could speed this plan up. Callbacks, which write nothing, and inner plans
    /// must stay on the caller's thread.
    pub(super) fn suits_branches(&self) -> bool {
        self.arena_bytes <= LARGEST_ARENA
            && self.steps.len() <= MOST_STEPS
            && self.steps.iter().all(|step| step.plans().next().is_none())
            && self.usages.iter().all(|usage| !usage.writes.is_empty())
            && (0..self.steps.len()).map(|step| cycles(self, step)).sum::<usize>() >= LEAST_CYCLES
    }

    fn branches(&self) -> Option<&Branches> {
        let branches = || {
            let tasks = tasks(self);
            let schedule = Schedule::best(&tasks);
            let alone: usize = tasks.iter().map(|task| task.cycles).sum();
            (5 * schedule.cycles < 4 * alone).then(|| Branches::new(self, &tasks, &schedule))
        };
        self.branches.get_or_init(branches).as_ref()
    }
}

impl Branches {
    fn new(plan: &Plan, tasks: &[Task], schedule: &Schedule) -> Self {
        let Schedule { cores, order, .. } = schedule;
        let mut steps = order.clone();
        steps.sort_by_key(|&step| cores[step]);
        let mut position = vec![0; steps.len()];
        steps.iter().enumerate().for_each(|(at, &step)| position[step] = at);

        // A step waits only for what no earlier step of its core has waited for.
        let mut waits = Vec::new();
        let mut known = [0; 2];
        let mut is_last = vec![false; steps.len()];
        for (at, &step) in steps.iter().enumerate() {
            let foreign = tasks[step].after.iter().filter(|it| cores[it.0] != cores[step]);
            let after = foreign.map(|it| position[it.0] + 1).max().unwrap_or(0);
            if after > known[cores[step]] {
                known[cores[step]] = after;
                is_last[after - 1] = true;
                is_last[at.saturating_sub(1)] |= at > 0;
            }
            is_last[at] |= steps.get(at + 1).is_none_or(|&next| cores[next] != cores[step]);
            waits.push(known[cores[step]]);
        }
        let mut stretches = [Vec::new(), Vec::new()];
        let mut start = 0;
        for last in (0..steps.len()).filter(|&at| is_last[at]) {
            let stretch = Stretch { steps: start..last + 1, after: waits[start] };
            stretches[cores[steps[last]]].push(stretch);
            start = last + 1;
        }

        let works = steps.iter().map(|&step| plan.steps[step].work.as_ref());
        let code = Code::new(plan.level, works, |at| is_last[at]);
        let (homes, arena_bytes) = place(plan, schedule);
        Self { steps, stretches, code, homes, arena_bytes }
    }

    /// Runs the branches if a worker answers within `patience`. Otherwise it runs nothing, and
    /// returns false.
    ///
    /// # Safety
    /// The pointers must lead to memory laid out by `self.homes`, and to the ports.
    unsafe fn run(&self, plan: &Plan, pointers: Pointers, patience: Duration) -> bool {
        #[derive(Default)]
        #[repr(align(128))]
        struct Progress(AtomicUsize);

        let progress: [Progress; 2] = Default::default();
        team::in_pair(pointers, plan.scratch_bytes, patience, |pointers, core| {
            for stretch in &self.stretches[core] {
                team::wait_until(|| progress[1 - core].0.load(Acquire) >= stretch.after);
                // SAFETY: the other core has finished every step that this stretch depends on, and
                // waits for this stretch before it runs a step that depends on it.
                unsafe { self.run_stretch(plan, stretch, pointers) };
                progress[core].0.store(stretch.steps.end, Release);
            }
        })
    }

    unsafe fn run_stretch(&self, plan: &Plan, stretch: &Stretch, pointers: Pointers) {
        let mut at = stretch.steps.start;
        while at < stretch.steps.end {
            // SAFETY: the caller vouches for the pointers, and no step calls a plan.
            at = unsafe {
                plan.run_from(self.code.as_ref(), [at, self.steps[at]], pointers, &mut [])
            };
        }
    }
}

/// Gives each core a part of the arena for the results that it writes first. A result that both
/// cores touch keeps its memory to the end.
fn place(plan: &Plan, Schedule { cores, order, .. }: &Schedule) -> (Vec<Home>, usize) {
    let mut owners = vec![None; plan.homes.len()];
    let mut shared = Vec::<Slot>::new();
    for &step in order {
        let Usage { reads, writes, .. } = &plan.usages[step];
        for &slot in reads.iter().chain(writes) {
            if matches!(plan.homes[slot.0], Home::Arena(_) | Home::Apart(..))
                && *owners[slot.0].get_or_insert(cores[step]) != cores[step]
            {
                shared.push(slot);
            }
        }
    }
    let mut homes = plan.homes.clone();
    let mut size = 0;
    for core in 0..2 {
        let own = order.iter().filter(|&&step| cores[step] == core);
        let usages: Vec<Usage> = own.map(|&step| plan.usages[step].clone()).collect();
        let settled = |(home, &owner)| (owner != Some(core)).then_some(home);
        let settled = homes.into_iter().zip(&owners).map(settled).collect();
        (homes, size) = Placement::new(&plan.slots, settled, &usages, &shared).place_the_rest(size);
        size = size.next_multiple_of(PAGE);
    }
    (homes, size)
}

/// The state that a frame needs to run its plan on two cores whenever that is faster.
#[derive(Default)]
pub(super) struct Fork {
    calls_alone: u32,
    fastest_alone: Option<Duration>,
    memory: Option<Memory>,
}

impl Fork {
    /// Runs the plan on two cores if that is likely to save time, and returns whether it ran.
    ///
    /// # Safety
    /// As for `Frame::run`.
    pub unsafe fn try_run(&mut self, plan: &Plan, locate: impl FnMut(Port) -> *mut u8) -> bool {
        let is_due = self.calls_alone >= CALLS_ALONE && CREDIT.get().allows(Instant::now());
        let Some(branches) = is_due.then(|| plan.branches()).flatten() else { return false };
        let memory =
            self.memory.get_or_insert_with(|| Memory::new(&branches.homes, branches.arena_bytes));
        let start = Instant::now();
        // SAFETY: the memory was made for these homes, and the caller vouches for the ports.
        let has_run = unsafe { branches.run(plan, memory.with_ports(plan, locate), PATIENCE) };
        let alone = self.fastest_alone.filter(|_| has_run).unwrap_or_default();
        CREDIT.set(CREDIT.get().after(start, start.elapsed(), alone));
        has_run
    }

    pub fn ran_alone(&mut self, time: Duration) {
        self.calls_alone = self.calls_alone.saturating_add(1);
        self.fastest_alone = Some(self.fastest_alone.map_or(time, |fastest| fastest.min(time)));
    }
}
