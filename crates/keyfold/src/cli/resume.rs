//! `keyfold resume` and `keyfold reproduce`.

use std::collections::BTreeSet;
use std::path::PathBuf;

use super::pool::{PoolArguments, Shard};
use super::{Failure, tell};
use crate::sweep::Sweep;
use crate::{Registry, Run};

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// A run's folder, or a folder with runs below it
    run: PathBuf,
    #[command(flatten)]
    pool: PoolArguments,
}

/// Does `work` on the runs in `folders`. One that cannot be opened does not hold up the others.
pub(super) fn with_runs(
    registry: &Registry,
    folders: &[PathBuf],
    work: impl FnOnce(&mut [Run]) -> Result<(), Failure>,
) -> Result<(), Failure> {
    let mut runs = Vec::new();
    for folder in folders {
        match Run::open(registry, folder) {
            Ok(run) => runs.push(run),
            Err(error) if folders.len() == 1 => return Err(error.into()),
            Err(error) => tell(format!("error: {error}")),
        }
    }
    work(&mut runs)?;
    match folders.len() - runs.len() {
        0 => Ok(()),
        unopened => {
            Err(Failure::run(format!("{unopened} of {} runs could not be opened", folders.len())))
        }
    }
}

pub(super) fn resume(
    registry: &Registry,
    Arguments { run, pool }: &Arguments,
) -> Result<(), Failure> {
    // A sweep decides for itself how far its runs go.
    let (mut sweeps, mut folders) = (BTreeSet::new(), Vec::new());
    if Sweep::is_kept_in(run) {
        sweeps.insert(run.clone());
    } else {
        for folder in Run::find(run)? {
            match folder
                .ancestors()
                .nth(2)
                .filter(|above| above.starts_with(run) && Sweep::is_kept_in(above))
            {
                Some(sweep) => _ = sweeps.insert(sweep.to_owned()),
                None => folders.push(folder),
            }
        }
    }
    for sweep in sweeps {
        super::sweep::advance(&Sweep::open(registry, &sweep)?, pool, Shard::WHOLE)?;
    }
    with_runs(registry, &folders, |runs| {
        pool.summarize(runs, |run, threads, watcher| run.train(threads, watcher))
    })
}

pub(super) fn reproduce(
    registry: &Registry,
    Arguments { run, pool }: &Arguments,
) -> Result<(), Failure> {
    with_runs(registry, &Run::find(run)?, |runs| {
        pool.summarize(runs, |run, threads, watcher| {
            run.reproduce(threads, watcher).inspect(|_| watcher.note("it gives the same bits"))
        })
    })
}
