//! Finding the Minari dataset that a config names, and recognising it later.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{env, fs, io};

use keyfold_rl::{Dataset, Fault};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use walkdir::WalkDir;

use crate::Python;
use crate::python::INSTALL;

const METADATA: &str = "metadata.json";

/// A dataset, as a run's manifest records it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct DatasetFiles {
    /// The name in the config.
    pub name: String,
    /// The folder of its files.
    path: PathBuf,
    /// The hash of the files' names, sizes and contents.
    pub sha256: String,
    steps: usize,
}

impl DatasetFiles {
    /// Looks in the current folder, `beside` the config, and in Minari's own folder.
    pub fn find(name: &str, beside: Option<&str>) -> Result<Self, Fault> {
        let minaris = env::var_os("MINARI_DATASETS_PATH").map(PathBuf::from);
        let minaris = minaris.or_else(|| Some(env::home_dir()?.join(".minari/datasets")));
        let roots = [Some(PathBuf::new()), beside.map(PathBuf::from), minaris];
        let in_home =
            name.strip_prefix("~/").zip(env::home_dir()).map(|(rest, home)| home.join(rest));
        let given = in_home.unwrap_or_else(|| name.into());
        // A dataset's folder has a folder `data`, which holds the files.
        let folders = roots.iter().flatten().flat_map(|root| {
            let named = root.join(&given);
            [
                named.join("data"),
                named.parent().filter(|_| named.is_file()).unwrap_or(&named).to_owned(),
            ]
        });
        let missing =
            format!("it has no data/{METADATA}; name the folder or the id of a Minari dataset");
        let path =
            folders.into_iter().find(|folder| folder.join(METADATA).is_file()).ok_or(missing)?;

        #[derive(Deserialize)]
        struct Metadata {
            total_steps: usize,
        }
        let text = io::BufReader::new(fs::File::open(path.join(METADATA))?);
        let Metadata { total_steps } = serde_json::from_reader(text)
            .map_err(|error| format!("its {METADATA} is damaged ({error})"))?;
        Ok(Self {
            name: name.into(),
            sha256: hash(&path)?,
            path: path.canonicalize()?,
            steps: total_steps,
        })
    }

    /// The folder of its files, which is found again if the dataset has moved.
    pub fn folder(&self) -> PathBuf {
        let moved = (!self.path.is_dir()).then(|| Self::find(&self.name, None).ok()).flatten();
        moved.map_or_else(|| self.path.clone(), |moved| moved.path)
    }

    /// The dataset's episodes. A dataset that has moved is found again, and a changed one is refused.
    pub fn episodes(self, python: Option<Arc<dyn Python>>) -> Dataset {
        Dataset::new(self.steps, move |interface, spaces| {
            let python = python.as_ref().ok_or(format!("reading it {INSTALL}"))?;
            let (path, now) = match self.path.is_dir() {
                true => (self.path.clone(), hash(&self.path)?),
                false => Self::find(&self.name, None).map(|moved| (moved.path, moved.sha256))?,
            };
            if now != self.sha256 {
                return Err(format!("{} has changed since the run was made", path.display()).into());
            }
            python.read_dataset(&path, interface, spaces)
        })
    }
}

fn hash(folder: &Path) -> Result<String, Fault> {
    let mut hasher = Sha256::new();
    let all = WalkDir::new(folder).follow_links(true).min_depth(1);
    // A file manager leaves hidden files wherever it looks.
    let is_shown =
        |entry: &walkdir::DirEntry| !entry.file_name().as_encoded_bytes().starts_with(b".");
    for entry in all.sort_by_file_name().into_iter().filter_entry(is_shown) {
        let entry = entry?;
        if entry.file_type().is_file() {
            let name = entry.path().strip_prefix(folder)?;
            hasher.update(format!("{} {}\n", name.display(), entry.metadata()?.len()));
            io::copy(&mut fs::File::open(entry.path())?, &mut hasher)?;
        }
    }
    Ok(format!("{:x}", hasher.finalize()))
}
