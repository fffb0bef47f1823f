//! One seed in one folder, from its start to its end. `docs/runs.md` describes the files.

mod checkpoints;
mod events;
mod folders;
mod log;
mod manifest;
mod reproduce;
mod training;

use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::{fs, io};

use keyfold_backend::{Device, write_atomically};
use keyfold_rl::{Fault, FileError, Policy, Snapshot, TrainError};
use serde::Serialize;

pub(crate) use self::folders::claim_folder;
pub(crate) use self::log::METRICS;
pub use self::manifest::set_program;
pub(crate) use self::manifest::{Manifest, sha256};
use crate::yaml::Node;
use crate::{Config, ConfigError, Registry};

pub(crate) const CONFIG: &str = "config.yaml";
/// What `--init-from` took over, so that the run can be started again without its source.
const INITIAL: &str = "initial.safetensors";

/// What a finished run achieved. With `--json`, the command line prints this.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Summary {
    /// The run's folder.
    pub run: String,
    /// Its seed.
    pub seed: u64,
    /// The environment steps taken.
    pub steps: u64,
    /// The time taken, with tracing, compiling and evaluation.
    pub seconds: f64,
    /// `steps` over `seconds`.
    pub steps_per_second: u64,
    /// The final policy's mean return, acting greedily.
    pub eval_return: f64,
    /// The SHA-256 of the final parameters.
    pub digest: String,
}

/// How far a run has come.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Progress {
    /// The environment steps so far.
    pub steps: u64,
    /// The steps that it will end at.
    pub planned_steps: u64,
    /// The mean return of the latest training episodes, once one has ended.
    pub recent_return: Option<f64>,
}

/// Looks on while a run trains. `()` does nothing, and a closure serves as [`Self::progress`].
pub trait Watcher {
    /// Hears of each iteration. `Break` has the run save itself and stop.
    fn progress(&mut self, progress: Progress) -> ControlFlow<()>;

    /// Hears what a user should know, such as that a damaged checkpoint was passed over.
    fn note(&mut self, _text: &str) {}
}

impl Watcher for () {
    fn progress(&mut self, _: Progress) -> ControlFlow<()> {
        ControlFlow::Continue(())
    }
}

impl<F: FnMut(Progress) -> ControlFlow<()>> Watcher for F {
    fn progress(&mut self, progress: Progress) -> ControlFlow<()> {
        self(progress)
    }
}

/// Why a run could not be opened, started or finished.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum RunError {
    /// Training failed.
    #[error(transparent)]
    Train(#[from] TrainError),
    /// Its config cannot be used.
    #[error(transparent)]
    Config(#[from] ConfigError),
    /// Its folder is taken.
    #[error(
        "{} exists already, and a run is never overwritten; choose another folder or seed, or \
         `resume` it if it was interrupted",
        .0.display()
    )]
    Exists(PathBuf),
    /// Another process is training it.
    #[error("{} is being trained by another process; wait for that, or stop it", .0.display())]
    Locked(PathBuf),
    /// A file is missing or damaged.
    #[error(transparent)]
    Read(FileError),
    /// A file or folder could not be written.
    #[error("cannot write {0}")]
    Write(FileError),
    /// Something in it panicked with this message, as arrays do when a GPU fails.
    #[error("{0}")]
    Panicked(String),
    /// Its watcher stopped it, after this many steps.
    #[error("it was stopped at step {0}")]
    Stopped(u64),
    /// Training it again gave other parameters.
    #[error("the parameters first differ at step {step}; at step {same_until} they were the same")]
    #[non_exhaustive]
    Mismatch {
        /// The first recorded step at which they differ.
        step: u64,
        /// The last at which they agree, or 0.
        same_until: u64,
    },
}

pub(crate) fn unwritten(path: impl Into<PathBuf>) -> impl FnOnce(io::Error) -> RunError {
    |cause| RunError::Write(FileError::new(path, cause))
}

pub(crate) fn unread<E: Into<Fault>>(path: impl Into<PathBuf>) -> impl FnOnce(E) -> RunError {
    |cause| RunError::Read(FileError::new(path, cause))
}

pub(crate) fn write_file(path: &Path, bytes: impl AsRef<[u8]>) -> Result<(), RunError> {
    write_atomically(path, |file| io::Write::write_all(file, bytes.as_ref()))
        .map_err(unwritten(path))
}

/// What a new run has besides its config.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct RunOptions {
    /// Any text to tell it by.
    pub label: Option<String>,
    /// The folder of a run whose latest networks and normalisers it starts with.
    pub init_from: Option<PathBuf>,
}

/// One of a run's two policies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PolicyChoice {
    /// The last that it saved.
    Latest,
    /// The one that scored highest in its evaluations.
    Best,
}

impl PolicyChoice {
    fn file(self) -> &'static str {
        if self == Self::Best { "best_policy.safetensors" } else { "policy.safetensors" }
    }
}

/// A run's folder.
///
/// ```
/// # use keyfold::*;
/// # use std::ops::ControlFlow;
/// # let scratch = tempfile::tempdir()?;
/// # let folder = scratch.path().join("run");
/// let config = Config::load("ppo_cartpole", &["total_steps=2048"])?;
/// let mut run = Run::create(&config, &folder, &RunOptions::default())?;
/// assert!(run.train(1, &mut |_| ControlFlow::Break(())).is_err());
///
/// let summary = Run::open(&Registry::new(), &folder)?.train(1, &mut ())?;
/// assert_eq!(summary.steps, 2048);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Run {
    path: PathBuf,
    config: Config,
    manifest: Manifest,
    /// Where to train it, if not where it was last.
    device: Option<Device>,
}

impl Run {
    /// Makes the folder, which must not exist. It appears whole or not at all. The run will be
    /// compiled unless this is called [`without_jit`](keyfold_array::without_jit).
    pub fn create(
        config: &Config,
        path: impl AsRef<Path>,
        options: &RunOptions,
    ) -> Result<Self, RunError> {
        let (path, yaml) = (path.as_ref(), config.to_yaml());
        let initial =
            options.init_from.as_deref().map(|source| take_over(config, source)).transpose()?;
        let parent =
            path.parent().filter(|parent| parent != &Path::new("")).unwrap_or(Path::new("."));
        fs::create_dir_all(parent).map_err(unwritten(parent))?;
        let draft = tempfile::tempdir_in(parent).map_err(unwritten(parent))?;

        let manifest = Manifest::new(sha256(yaml.as_bytes()), options);
        write_file(&draft.path().join(CONFIG), yaml)?;
        manifest.write(draft.path())?;
        initial
            .map_or(Ok(()), |initial| initial.save(draft.path().join(INITIAL)))
            .map_err(RunError::Write)?;
        // A folder with files in it is not replaced, so only one of several processes succeeds.
        fs::rename(draft.path(), path).map_err(|cause| match path.exists() {
            true => RunError::Exists(path.to_owned()),
            false => unwritten(path)(cause),
        })?;
        _ = draft.keep();
        Ok(Self { path: path.to_owned(), config: config.clone(), manifest, device: None })
    }

    /// Reads the config and the manifest in a folder.
    pub fn open(registry: &Registry, path: impl AsRef<Path>) -> Result<Self, RunError> {
        let path = path.as_ref();
        let manifest = Manifest::read(path)?;
        let config = registry.load(path.join(CONFIG), &[]).map_err(|mut error| {
            if manifest.program != *manifest::Program::current() {
                error.problem += ". Another program made this run; if it added parts, use that one";
            }
            error
        })?;
        Ok(Self { path: path.to_owned(), config, manifest, device: None })
    }

    /// Its folder.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Has it train or be reproduced on `device`. Otherwise that is where it last trained, or at
    /// first the default device when it was made.
    pub fn move_to(&mut self, device: Device) {
        self.device = Some(device);
    }

    /// Its config.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// Whether it was made with these options, and has not been started.
    pub(crate) fn awaits(&self, options: &RunOptions, jit: bool) -> bool {
        let (own, like) = (&self.manifest, Manifest::new(String::new(), options));
        let is_alike = (&own.label, &own.init_from, &own.program, own.jit)
            == (&like.label, &like.init_from, &like.program, jit);
        is_alike && own.result.is_none() && !self.path.join(METRICS).exists()
    }

    /// The steps of its latest checkpoint, or 0.
    pub(crate) fn saved_steps(&self) -> Result<u64, RunError> {
        let latest = checkpoints::list(&self.path).map_err(unread(&self.path))?.pop();
        Ok(latest.map_or(0, |latest| latest.0))
    }

    /// The lines of `metrics.jsonl` as its latest checkpoint has them, which no one is writing.
    pub(crate) fn saved_metrics(&self) -> Result<String, RunError> {
        let Some((path, snapshot)) = checkpoints::latest(&self.path, &mut ())? else {
            return Ok(String::new());
        };
        Ok(String::from_utf8_lossy(snapshot.bytes("metrics").map_err(unread(path))?).into_owned())
    }

    /// Its result, if it has finished.
    pub fn summary(&self) -> Result<Option<Summary>, RunError> {
        self.check_config()?;
        let outcome = self.manifest.outcome(&self.path)?;
        Ok(outcome.map(|outcome| {
            self.summarize(outcome.steps, outcome.seconds, outcome.eval_return, &outcome.digest)
        }))
    }

    /// One of its policies.
    pub fn policy(&self, which: PolicyChoice) -> Result<Policy, RunError> {
        let path = self.path.join(which.file());
        if !path.exists() && self.manifest.result.is_none() {
            return Err(unread(path)("the run has not got as far as saving it; `resume` the run"));
        }
        Policy::load_with(path, &self.config.setup().network).map_err(RunError::Read)
    }

    fn summarize(&self, steps: u64, seconds: f64, eval_return: f64, digest: &str) -> Summary {
        let (run, seed) = (self.path.display().to_string(), self.config.settings.seed);
        let (steps_per_second, seconds) =
            ((steps as f64 / seconds) as u64, (seconds * 1e3).round() / 1e3);
        Summary {
            run,
            seed,
            steps,
            seconds,
            steps_per_second,
            eval_return,
            digest: digest.to_owned(),
        }
    }

    /// Refuses a config that is not the one that the run began with. It may have been saved anew.
    pub(crate) fn check_config(&self) -> Result<(), RunError> {
        let path = self.path.join(CONFIG);
        let forms = [fs::read(&path).map_err(unread(&path))?, self.config.to_yaml().into_bytes()];
        if forms.iter().any(|form| sha256(form) == self.manifest.config_sha256) {
            return Ok(());
        }
        Err(unread(path)(
            "it does not match the manifest, so one of them has changed since the run began; to \
             go on with other settings, use `train --init-from`",
        ))
    }
}

/// The first state of a run of `config`, with what the run in `source` has learnt.
fn take_over(config: &Config, source: &Path) -> Result<Snapshot, RunError> {
    let latest = checkpoints::list(source).map_err(unread(source))?.pop();
    let (_, latest) =
        latest.ok_or("it has no checkpoint; name the folder of one run").map_err(unread(source))?;
    // Weights of the right shapes could still be for another function.
    let theirs = Node::open(&source.join(CONFIG))?.to_json();
    for key in ["algorithm", "network.kind", "network.activation"] {
        let own = config.get(key).unwrap_or_default();
        let theirs = key.split('.').fold(&theirs, |section, part| &section[part]);
        if own != *theirs {
            return Err(unread(source)(format!(
                "its `{key}` is {theirs}, and this config's is {own}"
            )));
        }
    }
    let mut trainer = config.trainer(1)?;
    let unfit = |cause| {
        format!("this config's algorithm, networks and normalisers must be its own: {cause}")
    };
    trainer
        .init_from(&Snapshot::load(&latest).map_err(RunError::Read)?)
        .map_err(unfit)
        .map_err(unread(latest))?;
    Ok(trainer.snapshot()?)
}

/// Trains `config` on one thread into `folder`, which must not exist. [`Run`] can do more, and the
/// [crate's page](crate) has an example.
pub fn train(config: &Config, folder: impl AsRef<Path>) -> Result<Summary, RunError> {
    Run::create(config, folder, &RunOptions::default())?.train(1, &mut ())
}
