//! What the Python package does for the library.

use std::path::Path;
use std::sync::{Arc, LazyLock};

use keyfold_array::{Array, Device};
use keyfold_envs::{ArrayEnvs, EnvFactory, Frame, Interface, Recording, Space};
use keyfold_rl::nn::Architecture;
use keyfold_rl::ppo::Terms;
use keyfold_rl::{Episodes, Fault, Metrics, PpoConfig};
use serde_json::Value as Json;

use crate::{RunError, Summary, Watcher, Work};

/// The families of environments that the package makes.
pub(crate) const PREFIXES: [&str; 4] = ["gymnasium", "python", "envpool", "pettingzoo"];
pub(crate) const INSTALL: &str = "needs Python; `pip install` keyfold's repository, and use the `keyfold` command that comes with that";

/// A part of a config that is made when it is first used. Making one of Python's parts imports the
/// user's code, which reading a config must not do.
pub(crate) type Lazy<T> = Arc<LazyLock<T, Box<dyn FnOnce() -> T + Send>>>;

pub(crate) fn lazy<T>(make: impl FnOnce() -> T + Send + 'static) -> Lazy<T> {
    Arc::new(LazyLock::new(Box::new(make)))
}

/// A function that writes an episode to a dataset.
type AddEpisode = Box<dyn Fn(Recording) -> Result<(), Fault> + Send + Sync>;

/// The package, as a [`Registry`](crate::Registry) holds it.
pub trait Python: Send + Sync {
    /// A factory of the environments that `settings` describe.
    fn environments(&self, settings: &Json) -> EnvFactory;

    /// Whether the package was given a function for the environments of evaluations.
    fn has_eval_env(&self) -> bool;

    /// The array environment that `settings` describe.
    fn array_envs(&self, settings: &Json) -> Result<ArrayEnvs, Fault>;

    /// Whether a run must continue in the array environment that it began in.
    fn checks_array_env(&self) -> bool;

    /// The network that `settings` describe, whose critics have layers of `critic_hidden`.
    fn network(
        &self,
        settings: &Json,
        critic_hidden: Option<Vec<usize>>,
    ) -> Result<Architecture, Fault>;

    /// Whether the package was given a loss for PPO.
    fn has_loss(&self) -> bool;

    /// That loss of `terms`, with its metrics.
    fn loss(&self, terms: Terms, config: &PpoConfig) -> Result<(Array, Metrics), Fault>;

    /// Has another process do `work` on the run in `folder`, since threads share one interpreter.
    fn delegate(
        &self,
        folder: &Path,
        work: Work,
        place: (Option<Device>, usize),
        watcher: &mut dyn Watcher,
    ) -> Result<Option<Summary>, RunError>;

    /// The episodes of the Minari dataset whose files are in `folder`, which must have these spaces.
    fn read_dataset(
        &self,
        folder: &Path,
        interface: &Interface,
        spaces: [&Space; 2],
    ) -> Result<Episodes, Fault>;

    /// Starts a dataset in `folder`, with these `spaces`. `about` goes into its metadata.
    fn write_dataset(
        &self,
        folder: &Path,
        interface: &Interface,
        spaces: [&Space; 2],
        about: &Json,
    ) -> Result<AddEpisode, Fault>;

    /// The bytes of an MP4 file.
    fn to_mp4(&self, frames: &[Frame]) -> Result<Vec<u8>, Fault>;
}
