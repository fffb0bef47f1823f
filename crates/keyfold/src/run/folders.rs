//! Where runs are, and where the next goes.

use std::path::{Path, PathBuf};
use std::{fs, io};

use super::manifest::MANIFEST;
use super::{METRICS, Run, RunError, unread, unwritten};

const DEEPEST_RUN: usize = 16;

impl Run {
    /// The folders of the runs at or below `path`, in order. None at all is an error.
    pub fn find(path: impl AsRef<Path>) -> Result<Vec<PathBuf>, RunError> {
        fn search(folder: &Path, depth: usize, found: &mut Vec<PathBuf>) -> Result<(), RunError> {
            if [MANIFEST, METRICS].iter().any(|name| folder.join(name).exists()) {
                found.push(folder.to_owned());
                return Ok(());
            }
            let entries = fs::read_dir(folder).and_then(Iterator::collect::<io::Result<Vec<_>>>);
            let mut names: Vec<_> =
                entries.map_err(unread(folder))?.iter().map(fs::DirEntry::file_name).collect();
            // By length first, so that seed-10 follows seed-9. A draft's name starts with a dot.
            names.sort_by_key(|name| (name.len(), name.clone()));
            names.retain(|name| depth < DEEPEST_RUN && !name.as_encoded_bytes().starts_with(b"."));
            let mut inside =
                names.iter().map(|name| folder.join(name)).filter(|inner| inner.is_dir());
            inside.try_for_each(|inner| search(&inner, depth + 1, found))
        }
        let (path, mut found) = (path.as_ref(), Vec::new());
        search(path, 0, &mut found)?;
        if found.is_empty() {
            return Err(unread(path)(
                "there is no run in it; a run is a folder with a manifest.json",
            ));
        }
        Ok(found)
    }

    /// Makes the first `runs/<name>-<n>` that does not exist, for the seeds of a config or a
    /// preset.
    #[doc(hidden)]
    pub fn next_folder(config: impl AsRef<Path>) -> Result<PathBuf, RunError> {
        claim_folder(config.as_ref(), |_| false)
    }
}

/// Makes the first `runs/<name>-<n>` that does not exist, unless one before it `will_do`.
pub(crate) fn claim_folder(
    file: &Path,
    will_do: impl Fn(&Path) -> bool,
) -> Result<PathBuf, RunError> {
    let (runs, name) = (Path::new("runs"), file.file_stem().unwrap_or_default().to_string_lossy());
    fs::create_dir_all(runs).map_err(unwritten(runs))?;
    let mut number = 1;
    loop {
        let path = runs.join(format!("{name}-{number}"));
        match fs::create_dir(&path) {
            Ok(()) => return Ok(path),
            Err(_) if will_do(&path) => return Ok(path),
            Err(cause) if cause.kind() == io::ErrorKind::AlreadyExists => number += 1,
            Err(cause) => return Err(unwritten(path)(cause)),
        }
    }
}
