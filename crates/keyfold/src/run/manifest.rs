//! What a run says about itself.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::SystemTime;
use std::{env, fmt, fs};

use keyfold_rl::Fault;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{CONFIG, RunError, RunOptions, unread, write_file};
use crate::Config;
use crate::config::Data;
use crate::registry::Origin;
use crate::yaml::{Node, to_text};

pub(super) const MANIFEST: &str = "manifest.json";
/// Covers the folder's layout and its text files.
pub(crate) const FORMAT_VERSION: u32 = 3;
/// What a config of version 1 meant, where that is not today's default.
pub(crate) const VERSION_1_SETTINGS: &[&str] =
    &["eval.max_steps=100000", "normalize.actions=false"];

/// The most runs in a stack.
pub const MOST_STACKED: usize = 4096;

pub(crate) fn sha256(bytes: &[u8]) -> String {
    format!("{:x}", Sha256::digest(bytes))
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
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
    /// Where the modules of Python's environments may be.
    #[serde(default, skip_serializing_if = "is_default")]
    modules: Option<String>,
    /// What the environments are that functions made, which its config cannot say.
    #[serde(default, skip_serializing_if = "is_default")]
    pub environment: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub dataset: Option<Data>,
    /// About how many bytes it needs.
    #[serde(default)]
    pub memory: u64,
    /// Whether its environments are Python's, so that beside others it needs a process.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_pythons: bool,
    #[serde(default)]
    pub extensions: Vec<Extension>,
    /// The steps at which it was resumed with new episodes, by another build, or on another
    /// device.
    pub inexact_resumes: Vec<u64>,
    pub other_builds: Vec<u64>,
    pub other_devices: Vec<u64>,
    /// The program that last trained the run, if that is not the program that made it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub latest_program: Option<Program>,
    /// The number of rows in the stack that it last trained in.
    #[serde(default, skip_serializing_if = "is_default")]
    pub stack: Option<usize>,
    /// The steps at which it moved to a stack of another size on a GPU.
    #[serde(default, skip_serializing_if = "is_default")]
    pub other_stacks: Vec<u64>,
    #[serde(default)]
    pub end: Option<End>,
    /// If it has finished or was stopped early.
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

/// How a run ended. One that is training, or was interrupted or killed, has no end.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct End {
    /// In which way.
    pub how: Ending,
    /// The environment steps that it had learnt from.
    pub step: u64,
    /// If it diverged or failed, the error.
    pub cause: Option<String>,
}

impl End {
    /// That of the run in `folder`, for a caller that cannot [open](crate::Run::open) it.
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
    /// It took all its steps.
    Finished,
    /// Its watcher stopped it early. It has a score, and can be resumed.
    Stopped,
    /// A loss, the parameters or an action were not finite.
    Diverged,
    /// An environment failed. It can be resumed.
    Failed,
}

impl Ending {
    /// Whether reports and sweeps count it as the worst result.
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

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Program {
    pub version: String,
    pub platform: String,
    /// The linker's id of the executable or shared library, if it gave one. In version 1, its SHA-256.
    pub build: Option<String>,
}

/// The fields that version 1 lacks are left out while they are empty, so its checksums still hold.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Outcome {
    pub steps: u64,
    pub seconds: f64,
    /// Unless `eval.episodes` is 0.
    pub eval_return: Option<f64>,
    pub digest: String,
    pub metrics_sha256: String,
    /// The start of the parameters' digest at steps along the way.
    #[serde(rename = "trail")]
    pub digests: BTreeMap<u64, String>,
    /// The mean return with drawn actions, if that is clearly not the greedy one.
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
        let origin = Some(&config.registry.origin).filter(|_| config.is_pythons());
        Self {
            format_version: FORMAT_VERSION,
            memory: config.memory,
            is_pythons: config.is_pythons(),
            program: Program::current(),
            label: options.label.clone(),
            started: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs(),
            device: keyfold_array::default_device().to_string(),
            hardware: None,
            jit: keyfold_array::is_jit_enabled(),
            init_from: options.init_from.as_ref().map(|path| path.display().to_string()),
            config_sha256: sha256(config.to_yaml().as_bytes()),
            // The trials of an older sweep are all made alike. Their configs spell out what version 1
            // meant, except to Python's environments.
            config_version: origin.map_or(config.registry.origin.version.max(2), |it| it.version),
            modules: origin.and_then(|origin| origin.folder.clone()),
            environment: options.environment.clone(),
            dataset: config.registry.origin.dataset.clone(),
            extensions: Vec::new(),
            inexact_resumes: Vec::new(),
            other_builds: Vec::new(),
            other_devices: Vec::new(),
            latest_program: None,
            stack: None,
            other_stacks: Vec::new(),
            end: None,
            result: None,
            result_sha256: None,
        }
    }

    /// That of a new run with another seed.
    pub(super) fn for_sibling(&self, config: &Config) -> Self {
        let (label, init_from) = (self.label.clone(), self.init_from.clone());
        let (device, jit) = (self.device.clone(), self.jit);
        let environment = self.environment.clone();
        Self {
            label,
            init_from,
            device,
            jit,
            environment,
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
            if let Some(version) = json["format_version"]
                .as_u64()
                .filter(|version| !(1..=FORMAT_VERSION.into()).contains(version))
            {
                return Err(format!(
                    "its format is version {version}, and this keyfold reads up to \
                     {FORMAT_VERSION}; upgrade keyfold"
                )
                .into());
            }
            // Version 2 rounded the memory down to hundreds of megabytes.
            if let Some(hundreds) = json.as_object_mut().and_then(|it| it.remove("memory_100_mb")) {
                json["memory"] = hundreds
                    .as_u64()
                    .map(|it| it.saturating_add(1).saturating_mul(100_000_000))
                    .into();
            }
            let manifest: Self = serde_json::from_value(json).map_err(damaged)?;
            let manifest =
                if manifest.format_version == 1 { manifest.migrated(folder) } else { manifest };
            Ok(Self { format_version: FORMAT_VERSION, ..manifest })
        };
        read().map_err(unread(&path))
    }

    /// Version 1 recorded no end, but for a file that a sweep put in a run that diverged.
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

    /// The overrides with which `config.yaml` means what it did when it was written.
    pub fn settings_then(&self) -> &'static [&'static str] {
        if self.config_version == 1 { VERSION_1_SETTINGS } else { &[] }
    }

    pub fn origin(&self) -> Origin {
        let (folder, dataset) = (self.modules.clone(), self.dataset.clone());
        Origin { folder, version: self.config_version, dataset }
    }

    /// The run's config as plain data, if it is the one that the run began with. It may have been
    /// saved anew, or with comments.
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

    /// With `None` for both, the run is under way again.
    pub(super) fn set_end(&mut self, end: Option<End>, outcome: Option<Outcome>) {
        self.result_sha256 = outcome.as_ref().map(Outcome::checksum);
        (self.end, self.result) = (end, outcome);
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
            false => Err(unread(folder.join(MANIFEST))(
                "it is damaged: its result does not match its checksum",
            )),
        }
    }
}
