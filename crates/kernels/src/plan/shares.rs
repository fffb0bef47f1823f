//! Machine code for each thread's share of a large plan's steps.

use super::{Code, Plan, Pointers, team};
use crate::work::Work;

#[derive(Default)]
pub(super) struct Shares {
    threads: usize,
    /// The code of each thread that has a share of any step.
    code: Vec<Code>,
    /// For each step, how many threads have a share. With 0, the step's portable kernels run.
    counts: Vec<usize>,
}

impl Shares {
    /// The shares of `plan` for this many `threads`. Every call must pass the same plan.
    pub fn among(&mut self, plan: &Plan, threads: usize) -> &Self {
        if self.threads != threads {
            let most = |work: &Work| (work.cycles() / team::LEAST_SHARE).clamp(1, threads);
            *self = Self { threads, ..Self::new(plan, most) };
        }
        self
    }

    /// Cuts each step's work into at most `most(work)` shares.
    pub fn new(plan: &Plan, most: impl Fn(&Work) -> usize) -> Self {
        let parts = |work: &Option<Work>| work.as_ref().map(|work| work.parts(most(work)));
        let parts: Vec<Vec<Work>> =
            plan.steps.iter().map(|step| parts(&step.work).unwrap_or_default()).collect();
        let code = |share| Code::new(plan.level, parts.iter().map(|it| it.get(share)), |_| true);
        let code: Vec<Code> =
            (0..parts.iter().map(Vec::len).max().unwrap_or(0)).map_while(code).collect();
        let count = |(step, parts): (usize, &Vec<Work>)| {
            let own = code.get(..parts.len()).filter(|own| own.iter().all(|it| it.has(step)));
            own.map_or(0, <[Code]>::len)
        };
        Self { threads: 0, counts: parts.iter().enumerate().map(count).collect(), code }
    }

    /// Runs `step` if it has shares, and returns whether it ran.
    ///
    /// # Safety
    /// As for that step's kernels.
    pub unsafe fn try_run(&self, plan: &Plan, step: usize, pointers: Pointers) -> bool {
        // SAFETY: the caller vouches for the pointers, and each share has results of its own.
        team::each(pointers, plan.scratch_bytes, self.counts[step], |pointers, share| unsafe {
            self.code[share].run_from(step, pointers.0);
        });
        self.counts[step] > 0
    }
}
