//! Making runs' folders.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use keyfold_array::is_jit_enabled;
use keyfold_backend::rename_with_retries;

use super::folders::is_run;
use super::init_from::{suited_to, take_over};
use super::{
    CONFIG, INITIAL, METRICS, Manifest, Run, RunError, read_error, write_error, write_file,
};
use crate::Config;

/// While a group's folders are being made, a file beside them lists the group's seeds. Its name is
/// this prefix and the first seed.
const UNMADE: &str = ".seeds-from-";

/// What a new run has besides its config.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct RunOptions {
    /// Any text to tell the run by.
    pub label: Option<String>,
    /// A run's folder or a policy's file, whose networks and normalisers the new run starts with.
    pub init_from: Option<PathBuf>,
    /// A description of the environments that Python's functions make.
    #[doc(hidden)]
    pub environment: BTreeMap<String, String>,
}

impl Run {
    /// Makes the folder, which must not exist. It appears complete or not at all. The run will be
    /// compiled unless this is called [`without_jit`](keyfold_array::without_jit).
    pub fn create(
        config: &Config,
        path: impl AsRef<Path>,
        options: &RunOptions,
    ) -> Result<Self, RunError> {
        let config = suited_to(config.for_new_run()?, options.init_from.as_deref());
        Self::create_as_given(&config, path.as_ref(), options)
    }

    /// As [`Self::create`], for a config that has been checked or that an earlier version accepted.
    pub(crate) fn create_as_given(
        config: &Config,
        path: &Path,
        options: &RunOptions,
    ) -> Result<Self, RunError> {
        Self::make(config, path, Manifest::new(config, options))
    }

    fn make(config: &Config, path: &Path, manifest: Manifest) -> Result<Self, RunError> {
        let parent = parent_of(path)?;
        let mut notes = Vec::new();
        let source = manifest.init_from.as_deref().map(Path::new);
        let initial = source.map(|source| take_over(config, source, &mut notes)).transpose()?;
        fs::create_dir_all(parent).map_err(write_error(parent))?;
        let draft = tempfile::tempdir_in(parent).map_err(write_error(parent))?;

        write_file(&draft.path().join(CONFIG), config.to_yaml())?;
        manifest.write(draft.path())?;
        initial
            .map_or(Ok(()), |initial| initial.save(draft.path().join(INITIAL)))
            .map_err(RunError::Write)?;
        // A folder with files in it is not replaced, so only one of several processes succeeds.
        rename_with_retries(draft.path(), path).map_err(|cause| match path.exists() {
            true => RunError::Exists(path.to_owned()),
            false => write_error(path)(cause),
        })?;
        _ = draft.keep();
        Ok(Self { notes, ..Self::new(path, config.clone(), manifest) })
    }

    /// Makes `out/seed-N` for each of `seeds`. It reuses a folder that the same call made and never
    /// started. If a kill interrupts this, `resume` makes the remaining folders.
    #[doc(hidden)]
    pub fn create_seeds(
        config: &Config,
        out: &Path,
        seeds: &[u64],
        options: &RunOptions,
    ) -> Result<Vec<Self>, RunError> {
        let config = suited_to(config.for_new_run()?, options.init_from.as_deref());
        let existing = |&seed: &u64| {
            let path = seed_folder(out, seed);
            let config = config.with_seed(seed);
            let manifest = Manifest::read(&path).ok();
            let run = manifest.map(|manifest| Self::new(&path, config, manifest));
            match run.filter(|run| run.awaits(options)) {
                None if path.exists() => Err(RunError::Exists(path)),
                run => Ok(run),
            }
        };
        let existing: Vec<Option<Self>> = seeds.iter().map(existing).collect::<Result<_, _>>()?;
        let mut runs = Vec::new();
        for (&seed, run) in seeds.iter().zip(existing) {
            let create =
                || Self::create_as_given(&config.with_seed(seed), &seed_folder(out, seed), options);
            if let ([], [_, _, ..]) = (&runs[..], seeds) {
                fs::create_dir_all(parent_of(&seed_folder(out, seed))?)
                    .map_err(write_error(out))?;
                write_file(&seed_list(out, seed), serde_json::json!(seeds).to_string())?;
            }
            let made = run.map_or_else(create, Ok);
            runs.push(made.inspect_err(|_| _ = fs::remove_file(seed_list(out, seeds[0])))?);
        }
        seeds.first().inspect(|&&first| _ = fs::remove_file(seed_list(out, first)));
        Ok(runs)
    }

    /// Makes the runs that were to follow this run, if a kill prevented that.
    #[doc(hidden)]
    pub fn create_unmade(&self) -> Result<Vec<Self>, RunError> {
        let out = self.path.parent().unwrap_or(&self.path);
        let seed = self.config.settings.seed;
        let list = seed_list(out, seed);
        let mut runs = Vec::new();
        let Ok(seeds) = fs::read(&list) else { return Ok(runs) };
        for seed in serde_json::from_slice::<Vec<u64>>(&seeds).map_err(read_error(&list))? {
            let config = self.first_config().with_seed(seed);
            let path = seed_folder(out, seed);
            if !path.exists() {
                let manifest = self.manifest.for_sibling(&config);
                runs.push(Self::make(&config, &path, manifest)?);
            }
        }
        fs::remove_file(&list).map_err(write_error(&list)).map(|()| runs)
    }

    /// Whether the run was made with its config and these options, and has not been started.
    fn awaits(&self, options: &RunOptions) -> bool {
        let own = &self.manifest;
        let like = Manifest::new(&self.config, options);
        let is_alike = (&own.label, &own.init_from, &own.program, own.jit)
            == (&like.label, &like.init_from, &like.program, is_jit_enabled());
        let has_config = (&own.config_sha256, &own.environment, &own.code, &own.dataset)
            == (&like.config_sha256, &like.environment, &like.code, &like.dataset);
        is_alike && has_config && own.end.is_none() && !self.path.join(METRICS).exists()
    }
}

fn seed_folder(out: &Path, seed: u64) -> PathBuf {
    out.join(format!("seed-{seed}"))
}

fn seed_list(out: &Path, first: u64) -> PathBuf {
    out.join(format!("{UNMADE}{first}"))
}

/// The folder that a new run at `path` goes in. That must not be another run's folder.
fn parent_of(path: &Path) -> Result<&Path, RunError> {
    let parent = path.parent().filter(|parent| parent != &Path::new("")).unwrap_or(Path::new("."));
    match parent.ancestors().find(|above| *above != Path::new("") && is_run(above)) {
        Some(run) => Err(read_error(run)(
            "it is a run's own folder, so no other run goes in it; choose another",
        )),
        None => Ok(parent),
    }
}
