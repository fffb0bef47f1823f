//! A run's trainer, through all of the run's extensions.

use std::path::Path;

use keyfold_rl::{Fault, Snapshot, Trainer};

use super::{INITIAL, Run, RunError, unread};

/// Each step is taken with the total that the run had when it first took it.
pub(super) struct Course<'a> {
    run: &'a Run,
    threads: usize,
    /// How many extensions the trainer has had.
    extended: usize,
    pub trainer: Trainer,
}

impl<'a> Course<'a> {
    /// Before the first step.
    pub fn start(run: &'a Run, threads: usize) -> Result<Self, RunError> {
        let mut course = Self::blank(run, threads, 0)?;
        if run.manifest.init_from.is_some() {
            let path = run.path.join(INITIAL);
            let initial = Snapshot::load(&path).map_err(RunError::Read)?;
            course.trainer.init_from(&initial).map_err(unread(path))?;
        }
        Ok(course)
    }

    /// With a trainer that has yet to be [restored](Self::restore) to `steps`.
    pub fn blank(run: &'a Run, threads: usize, steps: u64) -> Result<Self, RunError> {
        let extensions = &run.manifest.extensions;
        let extended = extensions.iter().take_while(|extension| extension.at <= steps).count();
        let total = extensions[..extended].last().map_or(run.first_total, |last| last.total_steps);
        let trainer = run.config.with_total_steps(total).trainer(threads)?;
        Ok(Self { run, threads, extended, trainer })
    }

    /// Returns whether it goes on exactly.
    pub fn restore(&mut self, snapshot: &Snapshot) -> Result<bool, Fault> {
        Ok(self.trainer.restore(snapshot)? || self.is_finished())
    }

    pub fn is_finished(&self) -> bool {
        self.trainer.is_finished() && self.extended == self.run.manifest.extensions.len()
    }

    /// Takes up any extension that was made at this step, as the resumed run did. A buffer passes to
    /// the new trainer through files in `folder`.
    pub fn follow_extensions(mut self, folder: &Path) -> Result<Self, RunError> {
        let Self { run, threads, .. } = self;
        let Some(next) = run.manifest.extensions.get(self.extended) else { return Ok(self) };
        if next.at > self.trainer.steps() && !self.trainer.is_finished() {
            return Ok(self);
        }
        let snapshot = self.trainer.snapshot_in(folder)?;
        // Some simulators can be open only once.
        drop(self);
        let mut course = Self::blank(run, threads, next.at)?;
        course.restore(&snapshot).map_err(unread(folder))?;
        Ok(course)
    }
}
