//! Training several runs at once.

use std::num::NonZeroUsize;
use std::sync::Mutex;
use std::thread;

use super::device::{DeviceArgument, caught};
use super::progress::Bar;
use super::{Failure, interrupt, print, stack, tell};
use crate::run::Share;
use crate::{Run, RunError, Summary, Watcher};

#[derive(clap::Args)]
pub(super) struct PoolArguments {
    /// Use at most this many threads; results do not depend on it [default: all cores]
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroUsize>,
    /// Train up to N runs in array environments as one vmap [default: 2048 on a GPU, and else 1]
    #[arg(long, value_name = "N", value_parser = stack::parse)]
    pub stack: Option<NonZeroUsize>,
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
        if let Some(device) = self.device.device {
            runs.iter_mut().for_each(|run| run.move_to(device));
        }
        let (count, (stacks, at_once)) = (runs.len(), stack::plan(runs, self.stack, threads));
        let share = Share { threads: threads / at_once, has_company: count > 1 };
        let bar = Bar::new(
            runs.iter().fold(0, |sum, run| run.config().settings.total_steps.saturating_add(sum)),
        );
        let mut results: Vec<_> = (0..count).map(|_| Err(RunError::Stopped(0))).collect();
        let mut jobs = Vec::from_iter(runs.iter_mut().zip(&mut results).map(Some));
        let jobs_of =
            |stack: Vec<usize>| Vec::from_iter(stack.into_iter().filter_map(|at| jobs[at].take()));
        let queue = Mutex::new(Vec::from_iter(stacks.into_iter().map(jobs_of)).into_iter());
        let next = || queue.lock().ok()?.next().filter(|_| !interrupt::has_come());
        let train = |(run, result): (&mut Run, &mut Result<R, RunError>)| {
            let name = run.path().display().to_string();
            *result = caught(|| work(run, share, &mut bar.lane(name.clone()), &bar)).flatten();
            match result {
                Ok(_) | Err(RunError::Stopped(_)) => {}
                Err(error) if count > 1 => bar.around(|| tell(format!("error: {name}: {error}"))),
                Err(_) => {}
            }
        };
        let serve = || {
            while let Some(jobs) = next() {
                stack::together(jobs, train);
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
