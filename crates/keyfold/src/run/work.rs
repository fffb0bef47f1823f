//! What a command does to each of its runs, here or in a worker process.

use std::path::Path;

use keyfold_rl::memory;
use serde::{Deserialize, Serialize};

use super::manifest::Manifest;
use super::progress::Until;
use super::{Run, RunError, Summary, Watcher};

/// What is to be done to a run.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Work {
    /// [`Run::train`].
    Train,
    /// Training as a sweep's trial, until it has saved these steps or has finished. If it diverges
    /// or fails, that is a mark against the trial and no error.
    Trial(u64),
    /// [`Run::reproduce`].
    Reproduce,
}

/// One run's share of a machine.
#[derive(Clone, Copy)]
pub(crate) struct Share {
    pub threads: usize,
    /// Whether the command has other runs to work on, beside it or in turn.
    pub has_company: bool,
}

/// How many of the runs in `folders` train side by side on `threads`, and a note if it is memory
/// that keeps them fewer.
pub fn runs_at_once(folders: &[impl AsRef<Path>], threads: usize) -> (usize, Option<String>) {
    let wanted = threads.min(folders.len()).max(1);
    let need = |folder: &_| {
        let manifest = Manifest::read(AsRef::as_ref(folder)).ok()?;
        Some(manifest.memory.saturating_add(memory::overhead(manifest.is_pythons)))
    };
    let Some(each) = folders.iter().filter(|_| wanted > 1).filter_map(need).max() else {
        return (wanted, None);
    };
    let fitting = (memory::total().saturating_sub(memory::overhead(true)) / each).max(1) as usize;
    let note = format!(
        "a run needs about {:.1} GB of memory, so {fitting} of them can train at a time",
        each as f64 / 1e9
    );
    (wanted.min(fitting), (fitting < wanted).then_some(note))
}

impl Run {
    /// Does `work`, which gives a summary unless it is a trial.
    #[doc(hidden)]
    pub fn work(
        &mut self,
        work: Work,
        threads: usize,
        watcher: &mut dyn Watcher,
    ) -> Result<Option<Summary>, RunError> {
        match work {
            Work::Train => self.train(threads, watcher).map(Some),
            Work::Trial(steps) => self.train_trial(steps, threads, watcher).map(|()| None),
            Work::Reproduce => self.reproduce(threads, watcher).map(Some),
        }
    }

    /// As [`Self::work`]. A run in Python's environments gets a process of its own if it would share
    /// the interpreter's state with another, or if it is a trial, whose crash must not end its sweep.
    pub(crate) fn work_with(
        &mut self,
        work: Work,
        Share { threads, has_company }: Share,
        watcher: &mut dyn Watcher,
    ) -> Result<Option<Summary>, RunError> {
        let python = self.config.registry.python.clone();
        let needs_a_process = has_company || matches!(work, Work::Trial(_));
        let Some(python) = python.filter(|_| needs_a_process && self.config.is_pythons()) else {
            return self.work(work, threads, watcher);
        };
        self.notes.drain(..).for_each(|note| watcher.note(&note));
        let done = python.delegate(&self.path, work, (self.device, threads), watcher);
        self.refresh().and(done)
    }

    fn train_trial(
        &mut self,
        steps: u64,
        threads: usize,
        watcher: &mut dyn Watcher,
    ) -> Result<(), RunError> {
        match self.train(threads, &mut Until::new(steps, watcher)) {
            Err(RunError::Stopped(reached)) if reached >= steps && !watcher.is_interrupted() => {
                Ok(())
            }
            // Another process has it in hand.
            Ok(_) | Err(RunError::Locked(_)) => Ok(()),
            Err(error) => match self.end().filter(|end| end.how.is_lost()) {
                Some(end) if end.cause == Some(error.to_string()) => {
                    watcher.note(&format!("it counts as the worst result, since {error}"));
                    Ok(())
                }
                _ => Err(error),
            },
        }
    }
}
