//! `keyfold resume` and `keyfold reproduce`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::pool::{PoolArguments, Shard};
use super::{Failure, tell};
use crate::sweep::Sweep;
use crate::{Registry, Run, Work};

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// A run's folder, or a folder with runs below it
    run: PathBuf,
    #[command(flatten)]
    pool: PoolArguments,
}

#[derive(clap::Args)]
pub(super) struct ResumeArguments {
    #[command(flatten)]
    runs: Arguments,
    /// Train for longer, as total_steps=N; no other setting can change
    #[arg(long = "set", value_name = "total_steps=N")]
    overrides: Vec<String>,
}

/// The runs at or below `path`, with a note of any folder that is passed over.
pub(super) fn find(path: &Path) -> Result<Vec<PathBuf>, Failure> {
    Ok(Run::find_noting(path, |note| tell(format!("note: {note}")))?)
}

/// Does `work` on the runs in `folders`. A run that cannot be opened does not hold up the others.
pub(super) fn with_runs(
    registry: &Registry,
    folders: &[PathBuf],
    work: impl FnOnce(&mut Vec<Run>) -> Result<(), Failure>,
) -> Result<(), Failure> {
    let mut runs = Vec::new();
    for folder in folders {
        match Run::open(registry, folder) {
            Ok(run) => runs.push(run),
            Err(error) if folders.len() == 1 => return Err(error.into()),
            Err(error) => tell(format!("error: {error}")),
        }
    }
    let unopened = folders.len() - runs.len();
    work(&mut runs)?;
    match unopened {
        0 => Ok(()),
        unopened => {
            Err(Failure::run(format!("{unopened} of {} runs could not be opened", folders.len())))
        }
    }
}

pub(super) fn resume(
    registry: &Registry,
    ResumeArguments { runs: Arguments { run, pool }, overrides }: &ResumeArguments,
) -> Result<(), Failure> {
    // A sweep decides for itself how far its runs go.
    let mut sweeps = BTreeSet::new();
    let mut folders = Vec::new();
    if Sweep::is_kept_in(run) {
        sweeps.insert(run.clone());
    } else {
        for folder in find(run)? {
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
    if let Some(sweep) = sweeps.first().filter(|_| !overrides.is_empty()) {
        return Err(Failure::bad_input(format!(
            "{} is a sweep, whose runs' lengths are fixed; name the runs to extend",
            sweep.display()
        )));
    }
    for sweep in sweeps {
        super::sweep::advance(Sweep::open(registry, &sweep)?, pool, Shard::ALL)?;
    }
    with_runs(registry, &folders, |runs| {
        let unmade: Result<Vec<_>, _> = runs.iter().map(Run::create_unmade).collect();
        runs.extend(unmade?.concat());
        let count = runs.len();
        let mut errors = Vec::new();
        runs.retain_mut(|run| {
            // Whether a run that diverged may be extended depends on its device.
            pool.device.device.into_iter().for_each(|device| run.move_to(device));
            let name = run.path().display().to_string();
            run.extend_by(overrides).map_err(|error| errors.push((name, error))).is_ok()
        });
        if count == 1
            && let Some((_, error)) = errors.pop()
        {
            return Err(error.into());
        }
        errors.iter().for_each(|(name, error)| tell(format!("error: {name}: {error}")));
        pool.work_on(runs, |_| Work::Train)?;
        match errors.len() {
            0 => Ok(()),
            failed => Err(Failure::run(format!("{failed} of {count} runs failed"))),
        }
    })
}

pub(super) fn reproduce(
    registry: &Registry,
    Arguments { run, pool }: &Arguments,
) -> Result<(), Failure> {
    with_runs(registry, &find(run)?, |runs| pool.work_on(runs, |_| Work::Reproduce))
}
