//! What a run says about itself.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, OnceLock};
use std::time::SystemTime;
use std::{env, fs, io};

use keyfold_rl::Fault;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{RunError, RunOptions, unread, write_file};

pub(super) const MANIFEST: &str = "manifest.json";
/// Covers the folder's layout and its text files.
const FORMAT_VERSION: u32 = 1;

static PROGRAM: OnceLock<PathBuf> = OnceLock::new();

/// Names the file that manifests identify this build by, if that is a shared library and not the
/// executable. Call it before any run is made or trained.
pub fn set_program(path: impl Into<PathBuf>) {
    _ = PROGRAM.set(path.into());
}

pub(crate) fn sha256(bytes: &[u8]) -> String {
    format!("{:x}", Sha256::digest(bytes))
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Manifest {
    format_version: u32,
    pub program: Program,
    pub label: Option<String>,
    /// Seconds since 1970.
    pub started: u64,
    pub device: String,
    pub jit: bool,
    pub init_from: Option<String>,
    pub config_sha256: String,
    /// The steps at which it was resumed with new episodes, by another build, or on another
    /// device.
    pub inexact_resumes: Vec<u64>,
    pub other_builds: Vec<u64>,
    pub other_devices: Vec<u64>,
    pub result: Option<Outcome>,
    result_sha256: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Program {
    pub version: String,
    pub platform: String,
    /// The SHA-256 of the executable, if it can be read.
    pub build: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Outcome {
    pub steps: u64,
    pub seconds: f64,
    pub eval_return: f64,
    pub digest: String,
    pub metrics_sha256: String,
    /// The start of the parameters' digest at steps along the way.
    pub trail: BTreeMap<u64, String>,
}

impl Program {
    pub fn current() -> &'static Self {
        static CURRENT: LazyLock<Program> = LazyLock::new(|| {
            let mut hasher = Sha256::new();
            let file =
                PROGRAM.get().cloned().map_or_else(env::current_exe, Ok).and_then(fs::File::open);
            let hashed = file.and_then(|file| {
                io::copy(&mut io::BufReader::with_capacity(1 << 16, file), &mut hasher)
            });
            Program {
                version: env!("CARGO_PKG_VERSION").to_owned(),
                platform: format!("{}-{}", env::consts::ARCH, env::consts::OS),
                build: hashed.ok().map(|_| format!("{:x}", hasher.finalize())),
            }
        });
        &CURRENT
    }

    /// What to tell a user if the running program is not this one.
    pub fn difference(&self) -> Option<String> {
        let name = |Self { version, platform, build }: &Self| {
            format!("{:.12} ({version}, {platform})", build.as_deref().unwrap_or("unknown"))
        };
        let current = Self::current();
        (self != current).then(|| {
            format!("it was begun by another build, {}; this is {}", name(self), name(current))
        })
    }
}

impl Outcome {
    fn checksum(&self) -> String {
        sha256(&serde_json::to_vec(self).expect("it is plain data"))
    }
}

impl Manifest {
    pub(super) fn new(config_sha256: String, options: &RunOptions) -> Self {
        Self {
            format_version: FORMAT_VERSION,
            program: Program::current().clone(),
            label: options.label.clone(),
            started: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs(),
            device: keyfold_array::default_device().to_string(),
            jit: keyfold_array::is_jit_enabled(),
            init_from: options.init_from.as_ref().map(|path| path.display().to_string()),
            config_sha256,
            inexact_resumes: Vec::new(),
            other_builds: Vec::new(),
            other_devices: Vec::new(),
            result: None,
            result_sha256: None,
        }
    }

    pub fn read(folder: &Path) -> Result<Self, RunError> {
        let path = folder.join(MANIFEST);
        let read = || -> Result<Self, Fault> {
            let damaged = |error| format!("it is cut off or damaged ({error})");
            let text = fs::read_to_string(&path)?;
            let json: serde_json::Value =
                serde_json::from_str(text.trim_start_matches('\u{feff}')).map_err(damaged)?;
            if let Some(version) = json["format_version"]
                .as_u64()
                .filter(|&version| version != u64::from(FORMAT_VERSION))
            {
                return Err(format!(
                    "its format is version {version}, and this keyfold reads {FORMAT_VERSION}; \
                     upgrade keyfold"
                )
                .into());
            }
            Ok(serde_json::from_value(json).map_err(damaged)?)
        };
        read().map_err(unread(&path))
    }

    pub(super) fn write(&self, folder: &Path) -> Result<(), RunError> {
        write_file(
            &folder.join(MANIFEST),
            serde_json::to_string_pretty(self).expect("it is plain data") + "\n",
        )
    }

    pub(super) fn finish(&mut self, outcome: Outcome) {
        (self.result_sha256, self.result) = (Some(outcome.checksum()), Some(outcome));
    }

    /// The result, if there is one, after checking it.
    pub fn outcome(&self, folder: &Path) -> Result<Option<&Outcome>, RunError> {
        match self.result.as_ref().map(Outcome::checksum) == self.result_sha256 {
            true => Ok(self.result.as_ref()),
            false => Err(unread(folder.join(MANIFEST))(
                "it is damaged: its result does not match its checksum",
            )),
        }
    }
}
