//! What a run says about itself.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::SystemTime;
use std::{env, fmt, fs};

use keyfold_rl::Fault;
use keyfold_rl::agents::PolicyGroup;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{CONFIG, RunError, RunOptions, read_error, write_file};
use crate::config::{Check, CodeDigests, DatasetFiles, Legacy, Origin};
use crate::registry::STANDARD;
use crate::yaml::{Node, to_text};
use crate::{Config, ConfigError, Registry};

pub(super) const MANIFEST: &str = "manifest.json";
/// The version of the folder's layout and its text files.
const FORMAT_VERSION: u32 = 3;

/// The most runs in a stack.
pub const MOST_STACKED: usize = 4096;

pub(crate) fn sha256(bytes: &[u8]) -> String {
    format!("{:x}", Sha256::digest(bytes))
}

/// Reads a config that was stored in the format `version`, so that it means what it meant then.
/// Today's keys spell out as much of that as they can, and the [`Legacy`] switches say the rest.
pub(crate) fn read_stored_config(
    registry: &Registry,
    mut origin: Origin,
    mut document: Node,
    version: u32,
    check: Check,
) -> Result<Config, ConfigError> {
    let mut overrides = Vec::new();
    if version < 3 {
        origin.legacy.replaces_nested_options = true;
        origin.legacy.scores_innermost_env = true;
        origin.legacy.skips_checks_after_reset = true;
        if document.to_json()["algorithm"] == "iql" && registry.has_built_in_algorithm("iql") {
            overrides.push("iql.squash_means=false");
        }
    }
    if version < 2 {
        origin.legacy.guesses_channels = true;
        origin.legacy.skips_wrapper_checks = true;
        // Version 1 wrote words such as `None` without quotes.
        document = document.quoted();
        overrides.extend(["eval.max_steps=100000", "normalize.actions=false"]);
        // A custom kind of network may have its own option named `shared`.
        let network = &document.to_json()["network"];
        if network.get("kind").is_none_or(|it| it == STANDARD) && network.get("shared").is_none() {
            overrides.push("network.shared=none");
        }
    }
    registry.read_document(&origin, document, &overrides, check)
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Manifest {
    format_version: u32,
    pub program: Program,
    pub label: Option<String>,
    /// Seconds since 1970.
    pub started: u64,
    pub device: String,
    /// On a GPU, what `keyfold devices` calls it.
    #[serde(default)]
    pub hardware: Option<String>,
    pub jit: bool,
    pub init_from: Option<String>,
    pub config_sha256: String,
    /// The format that `config.yaml` was written in. The file stays as it was.
    #[serde(default = "first_version")]
    config_version: u32,
    /// The old behaviours that a new run has inherited, as a trial of an old sweep does.
    #[serde(default, skip_serializing_if = "is_default")]
    legacy: Legacy,
    /// Where the modules of Python's environments and networks may be.
    #[serde(default, skip_serializing_if = "is_default")]
    modules: Option<String>,
    /// A description of the environments that functions made, which the config cannot hold.
    #[serde(default, skip_serializing_if = "is_default")]
    pub environment: BTreeMap<String, String>,
    /// The digests of the user's own network, loss, array environment and C library.
    #[serde(default, skip_serializing_if = "is_default")]
    pub code: CodeDigests,
    #[serde(default, skip_serializing_if = "is_default")]
    pub dataset: Option<DatasetFiles>,
    /// The agents of each policy, if there are several agents. It is recorded when training starts.
    #[serde(default, skip_serializing_if = "is_default")]
    pub policies: Vec<PolicyGroup>,
    /// About how many bytes the run needs.
    #[serde(default)]
    pub memory: u64,
    /// Whether the environments are Python's, so that the run needs its own process beside others.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_pythons: bool,
    #[serde(default)]
    pub extensions: Vec<Extension>,
    /// The steps at which the run was resumed with new episodes, by another build, or on another
    /// device.
    pub inexact_resumes: Vec<u64>,
    pub other_builds: Vec<u64>,
    pub other_devices: Vec<u64>,
    /// The program that last trained the run, if that is not the program that made it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub latest_program: Option<Program>,
    /// The number of rows in the stack that the run last trained in.
    #[serde(default, skip_serializing_if = "is_default")]
    pub stack: Option<usize>,
    /// The steps at which the run moved to a stack of another size on a GPU.
    #[serde(default, skip_serializing_if = "is_default")]
    pub other_stacks: Vec<u64>,
    #[serde(default)]
    pub end: Option<End>,
    /// The result, if the run has finished or was stopped early.
    result: Option<Outcome>,
    result_sha256: Option<String>,
}

fn first_version() -> u32 {
    1
}

/// From step `at` on, the run's total was `total_steps`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Extension {
    pub at: u64,
    pub total_steps: u64,
}

/// How a run ended. A run that is training, or was interrupted or killed, has no end.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct End {
    /// The way in which the run ended.
    pub how: Ending,
    /// The environment steps that the run had learnt from.
    pub step: u64,
    /// The error, if the run diverged or failed.
    pub cause: Option<String>,
}

impl End {
    /// The end of the run in `folder`, for a caller that cannot [open](crate::Run::open) it.
    #[doc(hidden)]
    pub fn of_run(folder: &Path) -> Result<Option<Self>, RunError> {
        Ok(Manifest::read(folder)?.end)
    }
}

/// The ways in which a run ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Ending {
    /// The run took all its steps.
    Finished,
    /// The watcher stopped the run early. The run has a score, and can be resumed.
    Stopped,
    /// A loss, the parameters or an action were not finite.
    Diverged,
    /// An environment failed. The run can be resumed.
    Failed,
}

impl Ending {
    /// Whether reports and sweeps count this ending as the worst result.
    pub(crate) fn is_lost(self) -> bool {
        matches!(self, Self::Diverged | Self::Failed)
    }
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Finished => "finished",
            Self::Stopped => "stopped early",
            Self::Diverged => "diverged",
            Self::Failed => "failed",
        })
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Program {
    pub version: String,
    pub platform: String,
    /// The linker's id of the executable or shared library, if any. Version 1 stored the file's SHA-256.
    pub build: Option<String>,
}

/// The fields that version 1 lacks are left out while they are empty, so its checksums still hold.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Outcome {
    pub steps: u64,
    pub seconds: f64,
    /// The last evaluation's mean return, unless `eval.episodes` is 0.
    pub eval_return: Option<f64>,
    pub digest: String,
    pub metrics_sha256: String,
    /// The start of the parameters' digest at steps along the way.
    #[serde(rename = "trail")]
    pub digests: BTreeMap<u64, String>,
    /// The mean return with drawn actions, if it clearly differs from the greedy return.
    #[serde(default, skip_serializing_if = "is_default")]
    pub sampled_return: Option<f64>,
    /// How many of the last evaluation's episodes were cut off.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cut_episodes: usize,
    #[serde(default, skip_serializing_if = "is_default")]
    pub longest_episode: u64,
    /// Whether no earlier evaluation scored as high.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_best: bool,
    /// The lines of the metrics that came after the last checkpoint.
    #[serde(default, skip_serializing_if = "is_default")]
    pub last_lines: String,
    /// The SHA-256 of each policy's file.
    #[serde(default, skip_serializing_if = "is_default")]
    pub policies: BTreeMap<String, String>,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl Program {
    pub fn current() -> Self {
        let hex = |id: &[u8]| id.iter().map(|byte| format!("{byte:02x}")).collect();
        Self {
            version: env!("CARGO_PKG_VERSION").to_owned(),
            platform: format!("{}-{}", env::consts::ARCH, env::consts::OS),
            build: buildid::build_id().map(hex),
        }
    }

    /// What to tell a user if the running program is not this one.
    pub fn difference(&self) -> Option<String> {
        let name = |Self { version, platform, build }: &Self| {
            format!("{:.12} ({version}, {platform})", build.as_deref().unwrap_or("unknown"))
        };
        let current = &Self::current();
        (self != current).then(|| {
            format!("it was begun by another build, {}; this is {}", name(self), name(current))
        })
    }
}

impl Outcome {
    /// How many digits of each digest along the way are kept.
    pub const DIGEST_DIGITS: usize = 16;

    fn checksum(&self) -> String {
        sha256(&serde_json::to_vec(self).expect("it is plain data"))
    }
}

impl Manifest {
    pub(super) fn new(config: &Config, options: &RunOptions) -> Self {
        Self {
            format_version: FORMAT_VERSION,
            memory: config.memory,
            is_pythons: config.is_pythons(),
            program: Program::current(),
            label: options.label.clone(),
            started: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs(),
            device: keyfold_array::default_device().to_string(),
            jit: keyfold_array::is_jit_enabled(),
            init_from: options.init_from.as_ref().map(|path| path.display().to_string()),
            config_sha256: sha256(config.to_yaml().as_bytes()),
            config_version: FORMAT_VERSION,
            legacy: config.origin.legacy,
            modules: config.origin.folder.clone().filter(|_| config.names_code()),
            code: config.code.clone(),
            environment: options.environment.clone(),
            dataset: config.origin.dataset.clone(),
            ..Self::default()
        }
    }

    /// The manifest of a new run with another seed.
    pub(super) fn for_sibling(&self, config: &Config) -> Self {
        Self {
            label: self.label.clone(),
            init_from: self.init_from.clone(),
            device: self.device.clone(),
            jit: self.jit,
            environment: self.environment.clone(),
            code: self.code.clone(),
            ..Self::new(config, &RunOptions::default())
        }
    }

    pub fn read(folder: &Path) -> Result<Self, RunError> {
        let path = folder.join(MANIFEST);
        let read = || -> Result<Self, Fault> {
            let damaged = |error| format!("it is cut off or damaged ({error})");
            let text = fs::read_to_string(&path)?;
            let mut json: serde_json::Value =
                serde_json::from_str(text.trim_start_matches('\u{feff}')).map_err(damaged)?;
            let version = json["format_version"].as_u64();
            if let Some(version) = version.filter(|it| !(1..=FORMAT_VERSION.into()).contains(it)) {
                let limit = format!("this keyfold reads up to {FORMAT_VERSION}; upgrade keyfold");
                return Err(format!("its format is version {version}, and {limit}").into());
            }
            // Version 2 rounded the memory down to hundreds of megabytes.
            if let Some(hundreds) = json.as_object_mut().and_then(|it| it.remove("memory_100_mb")) {
                json["memory"] = hundreds
                    .as_u64()
                    .map(|it| it.saturating_add(1).saturating_mul(100_000_000))
                    .into();
            }
            let manifest: Self = serde_json::from_value(json).map_err(damaged)?;
            if let Some(group) =
                manifest.policies.iter().find(|it| !PolicyGroup::is_valid_name(&it.name))
            {
                return Err(
                    format!("it is damaged: no policy can be named `{}`", group.name).into()
                );
            }
            let manifest =
                if manifest.format_version == 1 { manifest.migrated(folder) } else { manifest };
            Ok(Self { format_version: FORMAT_VERSION, ..manifest })
        };
        read().map_err(read_error(&path))
    }

    /// Version 1 recorded no end, except for a file that a sweep put in a run that diverged.
    fn migrated(self, folder: &Path) -> Self {
        let finished =
            |outcome: &Outcome| End { how: Ending::Finished, step: outcome.steps, cause: None };
        let diverged = || {
            let cause = fs::read_to_string(folder.join("diverged.txt")).ok()?.trim().to_owned();
            let step = cause.split([' ', ':']).find_map(|word| word.parse().ok()).unwrap_or(0);
            Some(End { how: Ending::Diverged, step, cause: Some(cause) })
        };
        let end = self.result.as_ref().map(finished).or_else(diverged);
        Self { end, ..self }
    }

    /// The config of the run in `folder`, in today's terms. It makes none of Python's environments.
    pub fn read_config(&self, registry: &Registry, folder: &Path) -> Result<Config, ConfigError> {
        let origin = Origin {
            folder: self.modules.clone(),
            dataset: self.dataset.clone(),
            legacy: self.legacy,
            is_for_playing: false,
        };
        let document = Node::open(&folder.join(CONFIG))?;
        read_stored_config(registry, origin, document, self.config_version, Check::Own)
    }

    /// The run's config as plain data, if it has not changed. The file may have been reformatted,
    /// or given comments.
    pub fn config(&self, folder: &Path) -> Result<serde_json::Value, Fault> {
        let path = folder.join(CONFIG);
        let config = Node::open(&path)?.to_json();
        let forms = [fs::read(&path)?, to_text(&config).into_bytes()];
        match forms.iter().any(|form| sha256(form) == self.config_sha256) {
            true => Ok(config),
            false => Err(format!("its {CONFIG} has changed since it was written").into()),
        }
    }

    pub fn has_ended(&self, how: Ending) -> bool {
        self.end.as_ref().is_some_and(|end| end.how == how)
    }

    pub(super) fn write(&self, folder: &Path) -> Result<(), RunError> {
        write_file(
            &folder.join(MANIFEST),
            serde_json::to_string_pretty(self).expect("it is plain data") + "\n",
        )
    }

    /// With `None` for both, the run is training again.
    pub(super) fn set_end(&mut self, end: Option<End>, outcome: Option<Outcome>) {
        self.result_sha256 = outcome.as_ref().map(Outcome::checksum);
        self.end = end;
        self.result = outcome;
    }

    /// The result, if there is one, though it may be damaged.
    pub(super) fn unchecked_outcome(&self) -> Option<&Outcome> {
        self.result.as_ref()
    }

    /// The result, if there is one, after checking it.
    pub fn outcome(&self, folder: &Path) -> Result<Option<&Outcome>, RunError> {
        let has_score = self.end.as_ref().is_some_and(|end| !end.how.is_lost());
        let checksum = self.result.as_ref().map(Outcome::checksum);
        match checksum == self.result_sha256 && has_score == self.result.is_some() {
            true => Ok(self.result.as_ref()),
            false => Err(read_error(folder.join(MANIFEST))(
                "it is damaged: its result does not match its checksum",
            )),
        }
    }
}
