//! What a command does to each of its runs, here or in a worker process.

use std::path::Path;

use keyfold_rl::memory;
use serde::{Deserialize, Serialize};

use super::manifest::{MEMORY_UNIT, Manifest};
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
    /// Whether other runs train beside it.
    pub has_company: bool,
}

/// How many of the runs in `folders` train side by side on `threads`, and a note if it is memory
/// that keeps them fewer.
pub fn runs_at_once(folders: &[impl AsRef<Path>], threads: usize) -> (usize, Option<String>) {
    let wanted = threads.min(folders.len()).max(1);
    let need = |folder: &_| Some(Manifest::read(AsRef::as_ref(folder)).ok()?.memory_100_mb);
    let Some(each @ 1..) = folders.iter().filter(|_| wanted > 1).filter_map(need).max() else {
        return (wanted, None);
    };
    // The manifest's figure is rounded down, and a process needs some for itself.
    let fitting = (memory::total() / MEMORY_UNIT / each.saturating_add(1)).max(1) as usize;
    let note = format!(
        "a run needs about {:.1} GB of memory, so {fitting} of them can train at a time",
        each as f64 / 10.0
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

    /// As [`Self::work`], in a process of its own if it would have to share Python's interpreter.
    pub(crate) fn work_with(
        &mut self,
        work: Work,
        Share { threads, has_company }: Share,
        watcher: &mut dyn Watcher,
    ) -> Result<Option<Summary>, RunError> {
        let python = self.config.registry.python.clone();
        let Some(python) = python.filter(|_| has_company && self.config.is_pythons()) else {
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
