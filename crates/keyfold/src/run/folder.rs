//! The files of a run. `docs/runs.md` describes them.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use keyfold_backend::write_atomically;
use keyfold_rl::Policy;
use serde::Serialize;
use serde_json::json;
use sha2::{Digest, Sha256};

use super::{RunError, Summary};
use crate::Config;

/// Covers the folder's layout and its text files.
const FORMAT_VERSION: u32 = 1;

const CONFIG: &str = "config.yaml";
const MANIFEST: &str = "manifest.json";
const METRICS: &str = "metrics.jsonl";
const POLICY: &str = "policy.safetensors";

pub(super) struct RunFolder {
    path: PathBuf,
    metrics: File,
}

#[derive(Serialize)]
struct MetricsLine<'a> {
    step: u64,
    #[serde(flatten)]
    metrics: &'a BTreeMap<String, f64>,
}

fn failed(path: PathBuf) -> impl FnOnce(io::Error) -> RunError {
    |cause| RunError::Write { path, cause }
}

impl RunFolder {
    pub fn create(path: &Path, config: &Config) -> Result<Self, RunError> {
        if let Some(parent) = path.parent() {
            fs::create_dir_all(parent).map_err(failed(parent.to_owned()))?;
        }
        // Only one of several processes can succeed at this.
        fs::create_dir(path).map_err(|cause| match cause.kind() {
            io::ErrorKind::AlreadyExists => RunError::Exists(path.to_owned()),
            _ => failed(path.to_owned())(cause),
        })?;
        let metrics = File::create(path.join(METRICS)).map_err(failed(path.join(METRICS)))?;
        let folder = Self { path: path.to_owned(), metrics };
        folder.write(CONFIG, &config.to_yaml())?;
        folder.write_manifest(None)?;
        Ok(folder)
    }

    pub fn log(&mut self, step: u64, metrics: &BTreeMap<String, f64>) -> Result<(), RunError> {
        let line =
            serde_json::to_string(&MetricsLine { step, metrics }).expect("metrics are plain data");
        self.metrics.write_all((line + "\n").as_bytes()).map_err(failed(self.path.join(METRICS)))
    }

    pub fn save_policy(&self, policy: &Policy) -> Result<(), RunError> {
        Ok(policy.save(self.path.join(POLICY))?)
    }

    pub fn finish(self, summary: &Summary) -> Result<(), RunError> {
        self.metrics.sync_all().map_err(failed(self.path.join(METRICS)))?;
        self.write_manifest(Some(summary))
    }

    fn write_manifest(&self, summary: Option<&Summary>) -> Result<(), RunError> {
        let mut manifest = json!({
            "format_version": FORMAT_VERSION,
            "program": {
                "version": env!("CARGO_PKG_VERSION"),
                "platform": format!("{}-{}", std::env::consts::ARCH, std::env::consts::OS),
            },
            "device": keyfold_array::default_device().to_string(),
            "jit": keyfold_array::is_jit_enabled(),
            "finished": summary.is_some(),
            "digests": { "config": self.digest_of(CONFIG)? },
        });
        if let Some(Summary { steps, seconds, eval_return, digest, .. }) = summary {
            manifest["digests"]["policy"] = self.digest_of(POLICY)?.into();
            manifest["digests"]["parameters"] = digest.as_str().into();
            manifest["result"] =
                json!({ "steps": steps, "seconds": seconds, "eval_return": eval_return });
        }
        self.write(MANIFEST, &format!("{manifest:#}\n"))
    }

    fn digest_of(&self, name: &str) -> Result<String, RunError> {
        let bytes = fs::read(self.path.join(name)).map_err(failed(self.path.join(name)))?;
        Ok(format!("{:x}", Sha256::digest(bytes)))
    }

    fn write(&self, name: &str, text: &str) -> Result<(), RunError> {
        let path = self.path.join(name);
        write_atomically(&path, |file| file.write_all(text.as_bytes())).map_err(failed(path))
    }
}
