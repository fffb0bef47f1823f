//! Where runs are, and where the next goes.

use std::collections::{HashSet, VecDeque};
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::manifest::MANIFEST;
use super::{CONFIG, METRICS, Run, RunError, read_error, write_error};

const DEEPEST_RUN: usize = 16;

pub(super) fn is_run(folder: &Path) -> bool {
    [MANIFEST, CONFIG].iter().all(|name| folder.join(name).is_file())
}

/// A walk that visits each folder once, by its own name and not a link's if possible.
#[derive(Default)]
struct Search {
    found: Vec<PathBuf>,
    seen: HashSet<PathBuf>,
    /// Links to follow last, with their depths.
    links: VecDeque<(PathBuf, usize)>,
    unreadable: Vec<RunError>,
}

impl Search {
    fn visit(&mut self, folder: &Path, depth: usize) {
        if let Err(cause) = self.try_visit(folder, depth) {
            self.unreadable.push(read_error(folder)(cause));
        }
    }

    fn try_visit(&mut self, folder: &Path, depth: usize) -> io::Result<()> {
        let real = folder.canonicalize()?;
        if !self.seen.insert(real.clone()) {
            return Ok(());
        }
        if [MANIFEST, METRICS].iter().any(|name| folder.join(name).exists()) {
            self.found.push(folder.to_owned());
            // A user who names one run means that run, even if its folder holds other runs.
            if depth == 0 {
                return Ok(());
            }
        }
        let mut entries = fs::read_dir(folder)?.collect::<io::Result<Vec<_>>>()?;
        // Names are sorted by length first, so that seed-10 follows seed-9. A draft's name starts
        // with a dot.
        entries.sort_by_cached_key(|entry| (entry.file_name().len(), entry.file_name()));
        entries.retain(|it| {
            depth < DEEPEST_RUN && !it.file_name().as_encoded_bytes().starts_with(b".")
        });
        for inner in entries.iter().map(fs::DirEntry::path).filter(|inner| inner.is_dir()) {
            if !inner.is_symlink() {
                self.visit(&inner, depth + 1);
            } else if inner.canonicalize().is_ok_and(|target| !real.starts_with(target)) {
                self.links.push_back((inner, depth + 1));
            }
        }
        Ok(())
    }
}

impl Run {
    /// The folders of the runs at or below `path`, in order and each once. It is an error if there
    /// are none.
    pub fn find(path: impl AsRef<Path>) -> Result<Vec<PathBuf>, RunError> {
        Self::find_noting(path.as_ref(), drop)
    }

    /// As [`Self::find`], with a `note` of each folder below `path` that cannot be read.
    pub(crate) fn find_noting(
        path: &Path,
        note: impl FnMut(String),
    ) -> Result<Vec<PathBuf>, RunError> {
        if path.is_file() {
            let problem = "it is a file, but must be a run's folder, such as runs/NAME/seed-0";
            return Err(read_error(path)(problem));
        }
        let mut search = Search::default();
        search.try_visit(path, 0).map_err(read_error(path))?;
        while let Some((link, depth)) = search.links.pop_front() {
            search.visit(&link, depth);
        }
        search.unreadable.iter().map(|error| format!("passing over {error}")).for_each(note);
        match search.found.is_empty() {
            true => Err(read_error(path)(
                "there is no run in it; a run is a folder with a manifest.json",
            )),
            false => Ok(search.found),
        }
    }

    /// Makes the first `runs/<name>-<n>` that does not exist, for the seeds of a config or a
    /// preset.
    #[doc(hidden)]
    pub fn next_folder(config: impl AsRef<Path>) -> Result<PathBuf, RunError> {
        claim_folder(config.as_ref(), |_| false)
    }
}

/// Makes the first `runs/<name>-<n>` that does not exist, unless an earlier folder `will_do`.
pub(crate) fn claim_folder(
    file: &Path,
    will_do: impl Fn(&Path) -> bool,
) -> Result<PathBuf, RunError> {
    let runs = Path::new("runs");
    let name = file.file_stem().unwrap_or_default().to_string_lossy();
    fs::create_dir_all(runs).map_err(write_error(runs))?;
    let mut number = 1;
    loop {
        let path = runs.join(format!("{name}-{number}"));
        match fs::create_dir(&path) {
            Ok(()) => return Ok(path),
            Err(_) if will_do(&path) => return Ok(path),
            Err(cause) if cause.kind() == io::ErrorKind::AlreadyExists => number += 1,
            Err(cause) => return Err(write_error(path)(cause)),
        }
    }
}
