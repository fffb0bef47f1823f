//! What the Python package does for the library.

use std::path::Path;

use keyfold_array::Device;
use keyfold_envs::{EnvFactory, Frame, Interface, Recording, Space};
use keyfold_rl::{Episodes, Fault};
use serde_json::Value as Json;

use crate::{RunError, Summary, Watcher, Work};

/// The families of environments that it makes.
pub(crate) const PREFIXES: [&str; 3] = ["gymnasium", "python", "envpool"];
pub(crate) const INSTALL: &str = "needs Python; `pip install` keyfold's repository, and use the `keyfold` command that comes with that";

/// What writes a dataset's episodes.
type AddEpisode = Box<dyn Fn(Recording) -> Result<(), Fault> + Send + Sync>;

/// The package, as a [`Registry`](crate::Registry) holds it.
pub trait Python: Send + Sync {
    /// The maker of the environments that `request` describes.
    fn environments(&self, request: &Json) -> EnvFactory;

    /// Whether it was given a function for the environments of evaluations.
    fn has_eval_env(&self) -> bool;

    /// Has another process do `work` on the run in `folder`, since threads share one interpreter.
    fn delegate(
        &self,
        folder: &Path,
        work: Work,
        place: (Option<Device>, usize),
        watcher: &mut dyn Watcher,
    ) -> Result<Option<Summary>, RunError>;

    /// The episodes of the Minari dataset whose files are in `folder`, if it is of these spaces.
    fn read_dataset(
        &self,
        folder: &Path,
        interface: &Interface,
        spaces: [&Space; 2],
    ) -> Result<Episodes, Fault>;

    /// Starts one there, for observations and actions of these `spaces`. `about` is for its metadata.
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
