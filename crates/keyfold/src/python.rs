//! What the Python package does for the library.

use std::path::Path;

use keyfold_array::Device;
use keyfold_envs::{EnvFactory, Frame};
use keyfold_rl::Fault;
use serde_json::Value as Json;

use crate::{RunError, Summary, Watcher, Work};

/// The families of environments that it makes.
pub(crate) const PREFIXES: [&str; 3] = ["gymnasium", "python", "envpool"];
pub(crate) const INSTALL: &str = "needs Python; `pip install` keyfold's repository, and use the `keyfold` command that comes with that";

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

    /// The bytes of an MP4 file.
    fn to_mp4(&self, frames: &[Frame]) -> Result<Vec<u8>, Fault>;
}
