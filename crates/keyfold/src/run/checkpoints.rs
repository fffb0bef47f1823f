//! The checkpoint files of a folder.

use std::path::{Path, PathBuf};
use std::{fs, io};

use keyfold_rl::Snapshot;

use super::{RunError, Watcher, unread, unwritten};

/// Their steps and paths, the oldest first.
pub(super) fn list(folder: &Path) -> io::Result<Vec<(u64, PathBuf)>> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder)? {
        let name = entry?.file_name();
        let steps = name
            .to_str()
            .and_then(|name| name.strip_prefix("checkpoint-")?.strip_suffix(".safetensors"));
        found.extend(
            steps
                .and_then(|steps| steps.parse::<u64>().ok())
                .map(|steps| (steps, folder.join(&name))),
        );
    }
    found.sort();
    Ok(found)
}

/// Writes a checkpoint, and only then removes those that are more than `keep` back from it.
pub(super) fn save(
    folder: &Path,
    snapshot: &Snapshot,
    steps: u64,
    keep: usize,
) -> Result<(), RunError> {
    let path = folder.join(format!("checkpoint-{steps}.safetensors"));
    snapshot.save(&path).map_err(RunError::Write)?;
    let all = list(folder).map_err(unread(folder))?;
    // Any later one is damaged, or the run would have gone on from it.
    let end = all.iter().position(|other| other.1 == path).map_or(0, |at| at + 1);
    let mut unwanted = all[..end.saturating_sub(keep)].iter().chain(&all[end..]);
    unwanted.try_for_each(|(_, old)| fs::remove_file(old).map_err(unwritten(old)))
}

/// The latest checkpoint that is whole. It is an error if there are only damaged ones.
pub(super) fn latest(
    folder: &Path,
    watcher: &mut dyn Watcher,
) -> Result<Option<(PathBuf, Snapshot)>, RunError> {
    let mut all = list(folder).map_err(unread(folder))?;
    while let Some((_, path)) = all.pop() {
        match Snapshot::load(&path) {
            Ok(snapshot) => return Ok(Some((path, snapshot))),
            Err(error) if all.is_empty() => {
                return Err(unread(path)(format!(
                    "{}; without this file, the run would start over",
                    error.cause
                )));
            }
            Err(error) => watcher.note(&format!("{error}; trying the checkpoint before it")),
        }
    }
    Ok(None)
}
