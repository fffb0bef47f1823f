//! A run's trainer, which is replaced at each extension of the run.

use std::path::Path;
use std::rc::Rc;

use keyfold_rl::{Fault, Snapshot, Trainer};

use super::{INITIAL, Run, RunError, read_error};

/// Schedules depend on `total_steps`, so each step is taken with the total that the run had when it
/// first took that step.
pub(super) struct RunTrainer {
    pub run: Rc<Run>,
    threads: usize,
    /// How many of the run's extensions the trainer's total includes.
    extensions: usize,
    pub trainer: Trainer,
}

impl RunTrainer {
    /// The trainer before the run's first step.
    pub fn start(run: Rc<Run>, threads: usize) -> Result<Self, RunError> {
        let mut started = Self::blank(run, threads, 0)?;
        if started.run.manifest.init_from.is_some() {
            let path = started.run.path.join(INITIAL);
            let initial = Snapshot::load(&path).map_err(RunError::Read)?;
            started.trainer.init_from(&initial).map_err(read_error(path))?;
        }
        Ok(started)
    }

    /// A trainer that has yet to be [restored](Self::restore) to `steps`.
    pub fn blank(run: Rc<Run>, threads: usize, steps: u64) -> Result<Self, RunError> {
        let all = &run.manifest.extensions;
        let extensions = all.iter().take_while(|extension| extension.at <= steps).count();
        let total = all[..extensions].last().map_or(run.first_total, |last| last.total_steps);
        let trainer = run.config.with_total_steps(total).trainer(threads)?;
        Ok(Self { run, threads, extensions, trainer })
    }

    /// Returns whether the run continues exactly.
    pub fn restore(&mut self, snapshot: &Snapshot) -> Result<bool, Fault> {
        Ok(self.trainer.restore(snapshot)? || self.is_finished())
    }

    pub fn is_finished(&self) -> bool {
        self.trainer.is_finished() && self.extensions == self.run.manifest.extensions.len()
    }

    /// Takes up any extension that was made at this step, as the resumed run did. A replay buffer
    /// passes to the new trainer through files in `folder`.
    pub fn follow_extensions(mut self, folder: &Path) -> Result<Self, RunError> {
        let Some(&next) = self.run.manifest.extensions.get(self.extensions) else {
            return Ok(self);
        };
        if next.at > self.trainer.steps() && !self.trainer.is_finished() {
            return Ok(self);
        }
        let snapshot = self.trainer.snapshot_in(folder)?;
        // Some simulators can be open only once at a time.
        drop(self.trainer);
        let mut extended = Self::blank(self.run, self.threads, next.at)?;
        extended.restore(&snapshot).map_err(read_error(folder))?;
        Ok(extended)
    }
}
