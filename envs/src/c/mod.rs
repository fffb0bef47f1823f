//! Simulators in shared libraries, through the interface of `include/keyfold_env.h`.

mod batch;
mod library;
mod spec;

use std::path::Path;

use serde_json::{Map, Value as Json};

use self::batch::LibraryBatch;
use crate::{EnvError, EnvFactory};

/// The option that keyfold applies itself.
const TIME_LIMIT: &str = "max_episode_steps";

impl EnvFactory {
    /// The environments of the shared library at `path`, which implements `keyfold_env.h`. The library
    /// is loaded when the first environment is made, and it gets all `options` except
    /// `max_episode_steps`.
    ///
    /// ```
    /// # use keyfold_envs::{*, array::Key};
    /// let factory = EnvFactory::of_library("no/such/libsim.so".as_ref(), &Default::default());
    /// assert!(VecEnv::new(&factory, 4, Key::new(0)).is_err());
    /// ```
    pub fn of_library(path: &Path, options: &Map<String, Json>) -> Self {
        let path = path.to_owned();
        let options = options.clone();
        let open = move |spec: crate::BatchSpec| -> Result<_, EnvError> {
            let mut options = options.clone();
            let time_limit = match options.remove(TIME_LIMIT) {
                None => None,
                Some(Json::Null) => Some(0),
                Some(limit) => Some(limit.as_u64().filter(|&steps| steps > 0).ok_or_else(|| {
                    format!("`{TIME_LIMIT}` is {limit}, but must be a positive integer, or null for no limit")
                })?),
            };
            LibraryBatch::open(&path, spec.num_envs, &options, time_limit)
        };
        Self::batched_on_threads(open).with_own_time_limit()
    }
}
