//! One seed in one folder, from its start to its end. `docs/formats.md` describes the files.

mod assignment;
mod checkpoints;
mod code;
mod contest;
mod create;
mod events;
mod extend;
mod files;
mod folders;
mod init_from;
mod job;
mod lock;
mod log;
mod manifest;
mod notes;
mod play;
mod policies;
mod progress;
mod record;
mod reproduce;
mod resume;
mod run_loop;
mod scheduler;
mod stack;
mod state;
mod summary;
mod trainer;
mod training;

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};

use keyfold_array::Key;
use keyfold_backend::{Device, panic_message, write_atomically};
use keyfold_envs::{Observations, VecEnv};
use keyfold_rl::{Fault, FileError, TrainError};

pub use self::assignment::{Assignment, Share, Supervisor};
pub use self::create::RunOptions;
pub use self::files::check_not_a_runs_file;
pub(crate) use self::files::verified_metrics;
pub(crate) use self::folders::claim_folder;
pub use self::job::{Work, WorkResult};
pub(crate) use self::log::METRICS;
use self::manifest::Outcome;
pub use self::manifest::{End, Ending, MOST_STACKED};
pub(crate) use self::manifest::{Manifest, read_stored_config, sha256};
pub use self::play::PlayOptions;
pub use self::policies::PolicyChoice;
pub use self::progress::{Progress, View, Watcher};
pub use self::scheduler::{runs_at_once, schedule};
pub use self::summary::Summary;
use crate::{Config, ConfigError, Registry};

pub(crate) const CONFIG: &str = "config.yaml";
/// What `--init-from` took over, so that the run can be started again without its source.
const INITIAL: &str = "initial.safetensors";

/// Why a run could not be opened, started or finished.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum RunError {
    /// Training failed.
    #[error(transparent)]
    Train(#[from] TrainError),
    /// An environment failed while the policy was evaluated, after this many steps of training.
    #[error("in the evaluation at step {0}, {1}")]
    Evaluation(u64, TrainError),
    /// The run has diverged before, with this error, and would only do so again.
    #[error("{0}. Resuming would end in the same way; start a new run")]
    HasDiverged(String),
    /// The run's config cannot be used.
    #[error(transparent)]
    Config(#[from] ConfigError),
    /// The run's folder is taken.
    #[error(
        "{} exists already, and a run is never overwritten; choose another folder or seed, or \
         `resume` it if it was interrupted",
        .0.display()
    )]
    Exists(PathBuf),
    /// Another process is training the run.
    #[error("{} is being trained by another process; wait for that, or stop it", .0.display())]
    Locked(PathBuf),
    /// A file is missing or damaged.
    #[error(transparent)]
    Read(FileError),
    /// A file or folder could not be written.
    #[error("cannot write {0}")]
    Write(FileError),
    /// Something panicked with this message, as arrays do when memory runs out or a GPU fails. That
    /// is no result of the run, which can be resumed.
    #[error("{0}")]
    Panicked(String),
    /// The call that a stack of runs shares has panicked, as it does when memory runs out. The run
    /// can be resumed in a smaller stack.
    #[error("a stack of {size} runs has failed: {message}")]
    #[non_exhaustive]
    Stack {
        /// The number of rows in the stack.
        size: usize,
        /// The panic's message.
        message: String,
    },
    /// Something else failed, such as rendering or a worker process.
    #[error("{0}")]
    Other(String),
    /// The run's watcher stopped or interrupted it, after this many steps.
    #[error("it was stopped at step {0}")]
    Stopped(u64),
    /// Training the run again gave other parameters.
    #[error("the parameters first differ at step {step}; at step {same_until} they were the same")]
    #[non_exhaustive]
    Mismatch {
        /// The first recorded step at which the parameters differ.
        step: u64,
        /// The last step at which the parameters agree, or 0.
        same_until: u64,
    },
}

impl RunError {
    /// Whether an environment has failed for a reason of its own, and not of the machine's.
    fn is_the_environments(&self) -> bool {
        match self {
            Self::Train(TrainError::Env(error)) | Self::Evaluation(_, TrainError::Env(error)) => {
                !error.is_the_machines()
            }
            _ => false,
        }
    }
}

/// Turns a panic in `work` into an error, so that it ends one run and not all runs.
pub(crate) fn catch_panic<R>(work: impl FnOnce() -> R) -> Result<R, RunError> {
    catch_unwind(AssertUnwindSafe(work))
        .map_err(|panic| RunError::Panicked(panic_message(&*panic).to_owned()))
}

pub(crate) fn write_error(path: impl Into<PathBuf>) -> impl FnOnce(io::Error) -> RunError {
    |cause| RunError::Write(FileError::new(path, cause))
}

pub(crate) fn read_error<E: Into<Fault>>(path: impl Into<PathBuf>) -> impl FnOnce(E) -> RunError {
    |cause| RunError::Read(FileError::new(path, cause))
}

pub(crate) fn write_file(path: &Path, bytes: impl AsRef<[u8]>) -> Result<(), RunError> {
    write_atomically(path, |file| io::Write::write_all(file, bytes.as_ref()))
        .map_err(write_error(path))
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
    /// The config, with the total of the latest extension.
    config: Config,
    /// The total that the run began with.
    first_total: u64,
    manifest: Manifest,
    /// The device to train on, if that is not where the run last trained.
    device: Option<Device>,
    /// The most rows that the run's stack may have, if the user or a lack of memory has set a
    /// limit.
    stack_limit: Option<usize>,
    /// The notes that the run's next watcher has yet to hear.
    notes: Vec<String>,
}

impl Run {
    fn new(path: &Path, config: Config, manifest: Manifest) -> Self {
        let first_total = config.settings.total_steps;
        let total = manifest.extensions.last().map_or(first_total, |last| last.total_steps);
        let path = path.to_owned();
        let config = config.with_total_steps(total);
        Self {
            path,
            config,
            first_total,
            manifest,
            device: None,
            stack_limit: None,
            notes: Vec::new(),
        }
    }

    /// Reads the config and the manifest in a folder. It makes none of Python's environments.
    pub fn open(registry: &Registry, path: impl AsRef<Path>) -> Result<Self, RunError> {
        let path = path.as_ref();
        let manifest = Manifest::read(path)?;
        let config = manifest.read_config(registry, path).map_err(|mut error| {
            if manifest.program != manifest::Program::current() {
                error.problem += ". Another program made this run; if it added parts, use that one";
            }
            error
        })?;
        Ok(Self::new(path, config, manifest))
    }

    /// Reads what another process may have done to the run.
    pub(crate) fn refresh(&mut self) -> Result<(), RunError> {
        let now = Self::new(&self.path, self.first_config(), Manifest::read(&self.path)?);
        self.config = now.config;
        self.manifest = now.manifest;
        Ok(())
    }

    /// Takes the notes that its next watcher would hear, for a caller that will open the run anew.
    #[doc(hidden)]
    pub fn take_notes(&mut self) -> Vec<String> {
        std::mem::take(&mut self.notes)
    }

    /// Its folder.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Makes the run train or be reproduced on `device`. Otherwise a run uses the device that it
    /// last trained on, or at first the default device when it was made.
    pub fn move_to(&mut self, device: Device) {
        self.device = Some(device);
    }

    /// Its config, with the `total_steps` that it was last [extended](Self::extend) to.
    pub fn config(&self) -> &Config {
        &self.config
    }

    pub(crate) fn first_config(&self) -> Config {
        self.config.with_total_steps(self.first_total)
    }

    /// How it ended, if it has.
    pub fn end(&self) -> Option<&End> {
        self.manifest.end.as_ref()
    }

    /// Its result, if it has finished.
    pub fn summary(&self) -> Result<Option<Summary>, RunError> {
        Ok(self.result()?.filter(|_| self.manifest.has_ended(Ending::Finished)))
    }

    /// Its result, if it has finished or was stopped early.
    pub fn result(&self) -> Result<Option<Summary>, RunError> {
        self.check_config()?;
        Ok(self.manifest.outcome(&self.path)?.map(|outcome| self.summarize(outcome)))
    }

    /// The steps of its longest training episode, if it has a result, and otherwise 0.
    pub(crate) fn longest_episode(&self) -> u64 {
        self.manifest.unchecked_outcome().map_or(0, |outcome| outcome.longest_episode)
    }

    fn summarize(&self, outcome: &Outcome) -> Summary {
        let Outcome { steps, seconds, eval_return, sampled_return, cut_episodes, .. } = *outcome;
        Summary {
            run: self.path.display().to_string(),
            seed: self.config.settings.seed,
            steps,
            seconds: (seconds * 1e3).round() / 1e3,
            steps_per_second: (steps as f64 / seconds) as u64,
            eval_return: eval_return.unwrap_or(f64::NAN),
            sampled_return,
            digest: outcome.digest.clone(),
            cut_episodes,
        }
    }

    /// Refuses a run whose environments cannot be made here, before that counts as the run's
    /// failure. A run that has yet to start is also checked for randomness that its seed does not
    /// decide.
    fn check_environment(&self, watcher: &mut dyn Watcher) -> Result<(), RunError> {
        let first = self.check_parts(&self.config, watcher)?;
        let again = || VecEnv::new(&self.config.env_factory(), 1, Key::new(0));
        if !self.path.join(METRICS).exists()
            && again().is_ok_and(|envs| *envs.observations() != first)
        {
            watcher.note(
                "two environments with the same seed gave different first observations, so the run \
                 will not repeat; take all randomness from the key, or in Python from \
                 `self.np_random`, and none from an unseeded source",
            );
        }
        Ok(())
    }

    /// Refuses environments, a network or a loss of `config` that the run cannot continue with. It
    /// gives the first observations.
    fn check_parts(
        &self,
        config: &Config,
        watcher: &mut dyn Watcher,
    ) -> Result<Observations, RunError> {
        self.check_eval_env()?;
        let (first, code) = config.try_parts(&self.path.join(CONFIG))?;
        self.check_code(&code, watcher)?;
        Ok(first)
    }

    fn check_eval_env(&self) -> Result<(), RunError> {
        match self.manifest.environment.contains_key("eval_env")
            && !self.config.registry.has_eval_env()
        {
            true => {
                Err(read_error(&self.path)("it has an `eval_env`; pass that again, from Python"))
            }
            false => Ok(()),
        }
    }

    /// Refuses a config that differs from the config that the run began with. Saving the file anew
    /// is fine.
    pub(crate) fn check_config(&self) -> Result<(), RunError> {
        let is_the_same =
            sha256(self.first_config().to_yaml().as_bytes()) == self.manifest.config_sha256;
        if is_the_same || self.manifest.config(&self.path).is_ok() {
            return Ok(());
        }
        Err(read_error(self.path.join(CONFIG))(
            "it does not match the manifest, so one of them has changed since the run began; to \
             go on for longer, use `resume --set total_steps=N`, and with other settings, `train \
             --init-from`",
        ))
    }
}

/// Trains `config` on one thread into `folder`, which must not exist. [`Run`] can do more, and the
/// [crate's page](crate) has an example.
pub fn train(config: &Config, folder: impl AsRef<Path>) -> Result<Summary, RunError> {
    Run::create(config, folder, &RunOptions::default())?.train(1, &mut ())
}
