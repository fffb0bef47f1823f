//! When an off-policy agent acts at random, and when it learns. The host's loop and a compiled
//! iteration both follow this schedule.

/// About how many steps make an iteration. It decides only when a run can be looked at.
pub(super) const ITERATION_STEPS: u64 = 100;

/// Steps during which the agent does not change, and the burst of updates that follows them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Segment {
    /// The steps that each environment takes.
    pub steps_each: u64,
    /// Whether the actions are uniformly random.
    pub is_random: bool,
    pub updates: u64,
}

/// A pure function from a run's steps to what is due next.
#[derive(Clone, Copy)]
pub(super) struct UpdateSchedule {
    pub warmup_steps: u64,
    pub is_warmup_random: bool,
    pub train_every: u64,
    pub gradient_steps: u64,
    pub num_envs: u64,
    pub planned_steps: u64,
}

impl UpdateSchedule {
    /// Where the iteration that begins at `steps` ends, if iterations are `length` steps long.
    pub fn iteration_end(&self, steps: u64, length: u64) -> u64 {
        let end = (steps + 1).next_multiple_of(length);
        if steps < self.planned_steps { end.min(self.planned_steps) } else { end }
    }

    /// The segment that begins at `steps`. It lasts until the next burst, the end of the warm-up or
    /// `end`, whichever comes first.
    pub fn segment(&self, steps: u64, end: u64) -> Segment {
        let Self { warmup_steps, train_every, gradient_steps, .. } = *self;
        let bursts_by = |steps: u64| steps.max(warmup_steps) / train_every;
        let is_warmup = steps < warmup_steps;
        let until =
            if is_warmup { warmup_steps } else { (steps + 1).next_multiple_of(train_every) };
        let steps_each = (until.min(end) - steps).div_ceil(self.num_envs);
        let bursts = bursts_by(steps + steps_each * self.num_envs) - bursts_by(steps);
        let is_random = is_warmup && self.is_warmup_random;
        Segment { steps_each, is_random, updates: bursts * gradient_steps }
    }

    /// The segment that begins at `steps`, and how many times in a row it comes before `end`.
    pub fn repeated_segment(&self, steps: u64, end: u64) -> (Segment, u64) {
        let first = self.segment(steps, end);
        let starts = (steps..end).step_by((first.steps_each * self.num_envs) as usize);
        (first, starts.take_while(|&start| self.segment(start, end) == first).count() as u64)
    }
}
