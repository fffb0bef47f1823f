//! Training several runs at once.

use std::num::NonZeroUsize;
use std::thread;

use super::device::DeviceArgument;
use super::progress::{Bar, Lane};
use super::{Failure, print, tell};
use crate::{
    Assignment, MOST_STACKED, Run, RunError, Supervisor, Watcher, Work, WorkResult, schedule,
};

#[derive(clap::Args)]
pub(super) struct PoolArguments {
    /// Use at most this many threads; results do not depend on it [default: all cores]
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroUsize>,
    /// Train up to N runs in array environments as one vmap [default: 2048 on a GPU, and else 1]
    #[arg(long, value_name = "N", value_parser = parse_stack)]
    pub stack: Option<usize>,
    #[command(flatten)]
    pub device: DeviceArgument,
    /// Print each run's result as one line of JSON
    #[arg(long)]
    pub json: bool,
}

pub(super) fn parse_stack(text: &str) -> Result<usize, String> {
    let size = text.parse().ok().filter(|size| (1..=MOST_STACKED).contains(size));
    size.ok_or(format!("it must be from 1 to {MOST_STACKED}"))
}

/// The share of the work that one of several processes does.
#[derive(Clone, Copy)]
pub(super) struct Shard {
    index: usize,
    count: usize,
}

impl Shard {
    pub const ALL: Self = Self { index: 0, count: 1 };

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
    /// Does the work that `work_of` gives for each run, and prints each summary as it comes. A failure
    /// is told at once and does not stop the other runs. An interrupt stops them all.
    pub fn work_on(&self, runs: &mut [Run], work_of: impl Fn(&Run) -> Work) -> Result<(), Failure> {
        let threads = self.threads.or(thread::available_parallelism().ok()).map_or(1, usize::from);
        let count = runs.len();
        let bar = Bar::new(
            runs.iter().fold(0, |sum, run| run.config().settings.total_steps.saturating_add(sum)),
        );
        let assignments = Vec::from_iter(runs.iter_mut().map(|run| {
            self.device.device.into_iter().for_each(|device| run.move_to(device));
            let work = work_of(run);
            let lane = bar.lane_of(run);
            let printer =
                Printer { lane, work, as_json: self.json, has_company: count > 1, printed: Ok(()) };
            Assignment::new(run, work, printer)
        }));
        let note = |note| bar.around(|| tell(format!("note: {note}")));
        let (printers, results): (Vec<_>, Vec<_>) =
            schedule(assignments, threads, self.stack, note).into_iter().unzip();

        let mut errors: Vec<RunError> = results.into_iter().filter_map(Result::err).collect();
        if errors.iter().any(|error| matches!(error, RunError::Stopped(_))) {
            return Err(Failure::Interrupted(
                "interrupted and saved; `resume` goes on from here".into(),
            ));
        }
        match (errors.len(), count) {
            (0, _) => printers.into_iter().try_for_each(|printer| printer.printed),
            (_, 1) => Err(errors.remove(0).into()),
            (failed, _) => Err(Failure::run(format!("{failed} of {count} runs failed"))),
        }
    }
}

/// Shows a run's progress and its result.
struct Printer {
    lane: Lane,
    work: Work,
    as_json: bool,
    has_company: bool,
    printed: Result<(), Failure>,
}

impl Supervisor for Printer {
    fn watcher(&mut self) -> &mut dyn Watcher {
        &mut self.lane
    }

    fn conclude(&mut self, run: &Run, result: &WorkResult) {
        match result {
            Ok(Some(summary)) => {
                if self.work == Work::Reproduce {
                    self.lane.note("it gives the same bits");
                }
                let line = match self.as_json {
                    true => serde_json::to_string(summary).expect("a summary is plain data"),
                    false => summary.to_string(),
                };
                self.printed = self.lane.bar.around(|| print(line));
            }
            Ok(None) | Err(RunError::Stopped(_)) => {}
            // The error of a command's only run is the command's own.
            Err(_) if !self.has_company => {}
            Err(error) => {
                self.lane.bar.around(|| tell(format!("error: {}: {error}", run.path().display())));
            }
        }
    }
}
