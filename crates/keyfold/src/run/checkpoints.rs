//! The checkpoint files of a folder.

use std::path::{Path, PathBuf};
use std::{fs, io};

use keyfold_rl::Snapshot;

use super::{RunError, Watcher, unread, unwritten};

/// The steps of the checkpoint at `path`, if that is one's name.
pub(super) fn steps_of(path: &Path) -> Option<u64> {
    let name = path.file_name()?.to_str()?;
    name.strip_prefix("checkpoint-")?.strip_suffix(".safetensors")?.parse().ok()
}

/// Their steps and paths, the oldest first.
fn list(folder: &Path) -> io::Result<Vec<(u64, PathBuf)>> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        found.extend(steps_of(&path).map(|steps| (steps, path)));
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

/// The lines of the metrics in the latest checkpoint, if there is one.
pub(super) fn metrics(folder: &Path) -> Result<Option<String>, RunError> {
    let Some((path, snapshot)) = latest(folder, &mut ())? else { return Ok(None) };
    Ok(Some(String::from_utf8_lossy(snapshot.bytes("metrics").map_err(unread(path))?).into_owned()))
}
