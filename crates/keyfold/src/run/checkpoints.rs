//! The checkpoint files of a folder.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{fs, io};

use keyfold_rl::{Fault, Snapshot, Stream, WrittenParts, part_number};

use super::policies::Policies;
use super::{PolicyChoice, Run, RunError, Watcher, read_error, write_error};

const LOG: &str = "metrics";

/// The steps of the checkpoint at `path`, if `path` names a checkpoint.
pub(super) fn steps_of(path: &Path) -> Option<u64> {
    let name = path.file_name()?.to_str()?;
    name.strip_prefix("checkpoint-")?.strip_suffix(".safetensors")?.parse().ok()
}

/// The files in `folder` that have a `number`, each with its number, in rising order.
fn list(folder: &Path, number: fn(&Path) -> Option<u64>) -> io::Result<Vec<(u64, PathBuf)>> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        found.extend(number(&path).map(|number| (number, path)));
    }
    found.sort();
    Ok(found)
}

/// The steps of the latest checkpoint, or 0.
pub(super) fn latest_steps(folder: &Path) -> Result<u64, RunError> {
    Ok(list(folder, steps_of).map_err(read_error(folder))?.last().map_or(0, |latest| latest.0))
}

/// All that a checkpoint writes.
pub(super) struct Checkpoint {
    pub steps: u64,
    pub policies: Policies,
    pub snapshot: Snapshot,
}

impl Checkpoint {
    /// Writes the checkpoint. Older checkpoints stay until they are [tidied](tidy).
    pub fn write(&self, run: &Run) -> Result<(), RunError> {
        self.policies.save(&run.path, PolicyChoice::Latest)?;
        // After a kill between the two files, the run resumes from the older checkpoint and writes both again.
        let name = format!("checkpoint-{}.safetensors", self.steps);
        self.snapshot.save(run.path.join(name)).map_err(RunError::Write)
    }

    /// Writes a checkpoint that has waited, unless other checkpoints have since removed its parts.
    pub fn write_if_complete(&self, run: &Run) -> Result<(), RunError> {
        self.snapshot.verify().map_err(read_error(&run.path))?;
        self.write(run)?;
        let parts = self.snapshot.part_numbers().map_err(read_error(&run.path))?;
        tidy(&run.path, self.steps, &parts, run.config.settings.checkpoint.keep)
    }
}

/// Keeps the checkpoint at `steps` and the `keep - 1` before it. Removes all other checkpoints, and
/// the parts that only they needed. `own_parts` are the parts of the checkpoint at `steps`.
pub(super) fn tidy(
    folder: &Path,
    steps: u64,
    own_parts: &BTreeSet<u64>,
    keep: usize,
) -> Result<(), RunError> {
    let all = list(folder, steps_of).map_err(read_error(folder))?;
    // Any later checkpoint is damaged, or the run would have continued from it.
    let end = all.iter().position(|other| other.0 == steps).map_or(0, |at| at + 1);
    let oldest = end.saturating_sub(keep);
    let remove = |(_, old): &(u64, PathBuf)| fs::remove_file(old).map_err(write_error(old));
    all[..oldest].iter().chain(&all[end..]).try_for_each(remove)?;

    let parts = list(folder, part_number).map_err(read_error(folder))?;
    let is_alone = oldest + 1 >= end;
    let needed = match is_alone || parts.is_empty() {
        true => Some(own_parts.clone()),
        false => Snapshot::load(&all[oldest].1).ok().and_then(|it| it.part_numbers().ok()),
    };
    let Some(needed) = needed else { return Ok(()) };
    // A later checkpoint needs some of the oldest checkpoint's parts, and any parts after them.
    let is_needed =
        |number: &u64| needed.contains(number) || (!is_alone && Some(number) > needed.last());
    parts.iter().filter(|part| !is_needed(&part.0)).try_for_each(remove)
}

/// The latest checkpoint that is intact and passes `check`. It is an error if all checkpoints are
/// damaged.
pub(super) fn latest(
    folder: &Path,
    watcher: &mut dyn Watcher,
    check: impl Fn(&Snapshot) -> Result<(), Fault>,
) -> Result<Option<(PathBuf, Snapshot)>, RunError> {
    let mut all = list(folder, steps_of).map_err(read_error(folder))?;
    while let Some((_, path)) = all.pop() {
        let loaded = Snapshot::load(&path).map_err(|error| error.cause);
        match loaded.and_then(|snapshot| check(&snapshot).map(|()| snapshot)) {
            Ok(snapshot) => return Ok(Some((path, snapshot))),
            Err(cause) if all.is_empty() => {
                return Err(read_error(path)(format!(
                    "{cause}; without this file, the run would start over. `train --init-from` the \
                     run's folder or its policy.safetensors starts a new run from what it has learnt"
                )));
            }
            Err(cause) => watcher
                .note(&format!("{}: {cause}; trying the checkpoint before it", path.display())),
        }
    }
    Ok(None)
}

/// Adds the lines of a log, some of which may have been `written`.
pub(super) fn put_log(snapshot: &mut Snapshot, text: &str, written: &WrittenParts) {
    if !snapshot.stream(LOG, written, &[Stream { start: 0, pieces: vec![text.as_bytes()] }]) {
        snapshot.put_bytes(LOG, text.into());
    }
}

/// What [`put_log`] was given.
pub(super) fn log_of(snapshot: &Snapshot) -> Result<(String, WrittenParts), Fault> {
    let mut text = Vec::new();
    let written = match snapshot.streams(LOG)? {
        Some(_) => snapshot.read_streams(LOG, |_, _, bytes| text.extend_from_slice(bytes))?,
        None => {
            text.extend_from_slice(snapshot.bytes(LOG)?);
            WrittenParts::default()
        }
    };
    Ok((String::from_utf8(text)?, written))
}

/// The lines of the metrics in the latest checkpoint, if there is a checkpoint.
pub(super) fn metrics(folder: &Path) -> Result<Option<String>, RunError> {
    let has_its_log = |snapshot: &Snapshot| log_of(snapshot).map(drop);
    let Some((path, snapshot)) = latest(folder, &mut (), has_its_log)? else { return Ok(None) };
    Ok(Some(log_of(&snapshot).map_err(read_error(path))?.0))
}
