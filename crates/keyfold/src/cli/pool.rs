//! Training several runs at once.

use std::num::NonZeroUsize;
use std::sync::Mutex;
use std::thread;

use super::device::{DeviceArgument, caught};
use super::progress::Bar;
use super::{Failure, interrupt, print, tell};
use crate::run::Share;
use crate::{Run, RunError, Summary, Watcher, runs_at_once};

#[derive(clap::Args)]
pub(super) struct PoolArguments {
    /// Use at most this many threads; results do not depend on it [default: all cores]
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroUsize>,
    #[command(flatten)]
    pub device: DeviceArgument,
    /// Print each run's result as one line of JSON
    #[arg(long)]
    pub json: bool,
}

/// One of several processes' shares of the work.
#[derive(Clone, Copy)]
pub(super) struct Shard {
    index: usize,
    count: usize,
}

impl Shard {
    pub const WHOLE: Self = Self { index: 0, count: 1 };

    pub fn parse(text: &str) -> Result<Self, String> {
        let numbers = text
            .split_once('/')
            .and_then(|(i, n)| Some((i.trim().parse().ok()?, n.trim().parse().ok()?)));
        match numbers {
            Some((index, count)) if index < count => Ok(Self { index, count }),
            _ => Err("write I/N with I counted from 0, so from 0/8 to 7/8".into()),
        }
    }

    pub fn has(self, position: usize) -> bool {
        position % self.count == self.index
    }
}

impl PoolArguments {
    /// Does `work` on each run, with its share of the threads, and returns the results in order. A
    /// failure is told at once and does not stop the rest. An interrupt does.
    pub fn each<R: Send>(
        &self,
        runs: &mut [Run],
        work: impl Fn(&mut Run, Share, &mut dyn Watcher, &Bar) -> Result<R, RunError> + Sync,
    ) -> Vec<Result<R, RunError>> {
        let threads = self.threads.or(thread::available_parallelism().ok()).map_or(1, usize::from);
        let (count, folders) = (runs.len(), Vec::from_iter(runs.iter().map(Run::path)));
        let (at_once, note) = runs_at_once(&folders, threads);
        note.into_iter().for_each(|note| tell(format!("note: {note}")));
        let share = Share { threads: threads / at_once, has_company: at_once > 1 };
        let bar = Bar::new(
            runs.iter().fold(0, |sum, run| run.config().settings.total_steps.saturating_add(sum)),
        );
        let mut results: Vec<_> = (0..count).map(|_| Err(RunError::Stopped(0))).collect();
        let queue = Mutex::new(runs.iter_mut().zip(&mut results));
        let next = || queue.lock().ok()?.next().filter(|_| !interrupt::has_come());
        let serve = || {
            while let Some((run, result)) = next() {
                let name = run.path().display().to_string();
                self.device.device.into_iter().for_each(|device| run.move_to(device));
                *result = caught(|| work(run, share, &mut bar.lane(name.clone()), &bar)).flatten();
                match result {
                    Ok(_) | Err(RunError::Stopped(_)) => {}
                    Err(error) if count > 1 => {
                        bar.around(|| tell(format!("error: {name}: {error}")))
                    }
                    Err(_) => {}
                }
            }
        };
        thread::scope(|scope| {
            // A thread that cannot start leaves more for the others.
            (1..at_once).for_each(|_| _ = thread::Builder::new().spawn_scoped(scope, serve));
            serve();
        });
        results
    }

    /// As [`Self::each`], printing each summary as it comes.
    pub fn summarize(
        &self,
        runs: &mut [Run],
        work: impl Fn(&mut Run, Share, &mut dyn Watcher) -> Result<Option<Summary>, RunError> + Sync,
    ) -> Result<(), Failure> {
        let unprinted = Mutex::new(Ok(()));
        let results = self.each(runs, |run, share, watcher, bar| {
            let Some(summary) = work(run, share, watcher)? else { return Ok(()) };
            if let (Err(failure), Ok(mut slot)) =
                (bar.around(|| print(self.line(&summary))), unprinted.lock())
            {
                *slot = Err(failure);
            }
            Ok(())
        });
        verdict(results)?;
        unprinted.into_inner().unwrap_or(Ok(()))
    }

    fn line(&self, summary: &Summary) -> String {
        match self.json {
            true => serde_json::to_string(summary).expect("a summary is plain data"),
            false => summary.to_string(),
        }
    }
}

pub(super) fn verdict<R>(results: Vec<Result<R, RunError>>) -> Result<(), Failure> {
    let count = results.len();
    let mut errors: Vec<RunError> = results.into_iter().filter_map(Result::err).collect();
    if errors.iter().any(|error| matches!(error, RunError::Stopped(_))) {
        return Err(Failure::Interrupted(
            "interrupted and saved; `resume` goes on from here".into(),
        ));
    }
    match (errors.len(), count) {
        (0, _) => Ok(()),
        (_, 1) => Err(errors.remove(0).into()),
        (failed, _) => Err(Failure::run(format!("{failed} of {count} runs failed"))),
    }
}
