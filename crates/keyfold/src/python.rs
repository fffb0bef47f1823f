//! What the Python package does for the library.

use std::path::Path;

use keyfold_array::Device;
use keyfold_envs::{EnvFactory, Frame, Interface, Recording, Space};
use keyfold_rl::{Episodes, Fault};
use serde_json::Value as Json;

use crate::{RunError, Summary, Watcher, Work};

/// The families of environments that the package makes.
pub(crate) const PREFIXES: [&str; 3] = ["gymnasium", "python", "envpool"];
pub(crate) const INSTALL: &str = "needs Python; `pip install` keyfold's repository, and use the `keyfold` command that comes with that";

/// A function that writes an episode to a dataset.
type AddEpisode = Box<dyn Fn(Recording) -> Result<(), Fault> + Send + Sync>;

/// The package, as a [`Registry`](crate::Registry) holds it.
pub trait Python: Send + Sync {
    /// A factory of the environments that `settings` describe.
    fn environments(&self, settings: &Json) -> EnvFactory;

    /// Whether the package was given a function for the environments of evaluations.
    fn has_eval_env(&self) -> bool;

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
