//! Where a config came from, and what that means for reading it.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::DatasetFiles;

/// What is known about a config besides its text.
#[derive(Clone, Default)]
pub(crate) struct Origin {
    /// Where the modules and the dataset that the config names may be.
    pub folder: Option<String>,
    /// The files that `dataset` has been resolved to.
    pub dataset: Option<DatasetFiles>,
    pub legacy: Legacy,
    /// Whether the config only serves to play a saved policy, which needs no code of the network.
    pub is_for_playing: bool,
}

impl Origin {
    /// The origin of a new config, whose modules may be beside `file`. If there is no such file,
    /// they may be in the current folder.
    pub fn beside(file: &Path) -> Self {
        let file = file.canonicalize().ok().filter(|file| file.is_file());
        let folder = file.and_then(|file| Some(file.parent()?.to_owned()));
        let folder = folder.or_else(|| std::env::current_dir().ok());
        let folder = folder.and_then(|folder| folder.into_os_string().into_string().ok());
        Self { folder, ..Self::default() }
    }
}

/// The old behaviours that a stored run keeps, and that no key can ask for. A new run has none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Legacy {
    /// A mapping inside `env_options` replaces the mapping that it overrides, instead of merging.
    pub replaces_nested_options: bool,
    /// An image's shortest axis is taken for its channels, even where the shape is ambiguous.
    pub guesses_channels: bool,
    /// The score is the innermost environment's reward as it comes, and so are a dataset's rewards.
    pub scores_innermost_env: bool,
    /// An environment that has run is not examined for changed spaces, for masks under other names,
    /// or for state that it has gathered.
    pub skips_checks_after_reset: bool,
    /// An environment and its wrappers are not searched for `action_masks()` or running statistics.
    pub skips_wrapper_checks: bool,
}
