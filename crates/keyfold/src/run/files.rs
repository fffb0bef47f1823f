//! A run's policies and metrics: reading them, checking them, and making them again.

use std::fs;
use std::path::{Path, PathBuf};

use keyfold_backend::follow_links;
use keyfold_rl::{Fault, Policy};

use super::folders::is_run;
use super::log::Log;
use super::manifest::{MANIFEST, Outcome};
use super::state::Restored;
use super::{
    CONFIG, Ending, INITIAL, METRICS, Run, RunError, Watcher, checkpoints, read_error, sha256,
};
use crate::sweep::Sweep;

/// One of a run's two policies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PolicyChoice {
    /// The last policy that the run saved.
    Latest,
    /// The policy that scored highest in the run's evaluations.
    Best,
}

impl PolicyChoice {
    pub(super) const ALL: [Self; 2] = [Self::Latest, Self::Best];

    pub(super) fn file(self) -> &'static str {
        if self == Self::Best { "best_policy.safetensors" } else { "policy.safetensors" }
    }
}

/// Refuses a `path` that is, or leads to, one of the files that a run or a sweep keeps.
pub fn check_not_a_runs_file(path: &Path) -> Result<(), RunError> {
    let target = follow_links(path);
    let name = target.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let folder = Path::new(".").join(target.parent().unwrap_or(Path::new("")));
    let [latest, best] = PolicyChoice::ALL.map(PolicyChoice::file);
    let is_kept = [MANIFEST, CONFIG, METRICS, INITIAL, latest, best, ".lock"].contains(&&*name)
        || ["checkpoint-", "events.out.tfevents."].iter().any(|start| name.starts_with(start));
    match (is_kept && is_run(&folder)) || Sweep::keeps(&folder, &name) {
        true => {
            Err(read_error(path)("a run or a sweep keeps its own file there; choose another name"))
        }
        false => Ok(()),
    }
}

/// The metrics of the run in `folder`, which has this `outcome`.
pub(crate) fn verified_metrics(folder: &Path, outcome: &Outcome) -> Result<String, Fault> {
    let is_own = |text: &String| sha256(text.as_bytes()) == outcome.metrics_sha256;
    let problem = match fs::read_to_string(folder.join(METRICS)).map(|it| it.replace("\r\n", "\n"))
    {
        Ok(text) if is_own(&text) => return Ok(text),
        Ok(_) => format!("its {METRICS} has changed since it was written"),
        Err(error) => format!("its {METRICS}: {error}"),
    };
    let saved = checkpoints::metrics(folder).ok().flatten().map(|text| text + &outcome.last_lines);
    Ok(saved.filter(is_own).ok_or(problem)?)
}

impl Run {
    /// The lines of the run's metrics that are final: all lines if it has a result, and otherwise
    /// the lines in its latest checkpoint.
    pub(crate) fn saved_metrics(&self) -> Result<String, RunError> {
        match self.manifest.outcome(&self.path)? {
            Some(outcome) => verified_metrics(&self.path, outcome).map_err(read_error(&self.path)),
            None => Ok(checkpoints::metrics(&self.path)?.unwrap_or_default()),
        }
    }

    /// The run's latest or best policy.
    pub fn policy(&self, which: PolicyChoice) -> Result<Policy, RunError> {
        self.config.load_policy(&self.policy_file(which)?).map_err(RunError::Read)
    }

    /// The path of a policy's file, after checking that the file exists and is the run's own.
    #[doc(hidden)]
    pub fn policy_file(&self, which: PolicyChoice) -> Result<PathBuf, RunError> {
        if which == PolicyChoice::Best && self.config.settings.eval.episodes == 0 {
            return Err(read_error(&self.path)(
                "its `eval.episodes` is 0, so no policy is the best",
            ));
        }
        let outcome = self.manifest.outcome(&self.path)?;
        // A run that stops early does not update the best policy's file, since resuming needs that
        // file as it was.
        let which = if outcome.is_some_and(|it| it.is_best) { PolicyChoice::Latest } else { which };
        let path = self.path.join(which.file());
        let remedy = if which == PolicyChoice::Latest {
            "`resume` makes it again"
        } else {
            "the latest policy may do"
        };
        let recorded = outcome.and_then(|outcome| outcome.policies.get(which.file()));
        match fs::read(&path) {
            Err(_) if outcome.is_none() && !path.exists() => {
                Err(read_error(path)("the run has not got as far as saving it; `resume` the run"))
            }
            Err(cause) => Err(read_error(path)(format!("{cause}; {remedy}"))),
            Ok(bytes) if recorded.is_some_and(|own| *own != sha256(&bytes)) => {
                Err(read_error(path)(format!(
                    "it is damaged, or is another run's; if you move it away, {remedy}"
                )))
            }
            Ok(_) => Ok(path),
        }
    }

    /// What to tell the user of a policy, unless the run has finished.
    #[doc(hidden)]
    pub fn caveat(&self) -> Option<String> {
        match self.end() {
            Some(end) if end.how == Ending::Finished => None,
            Some(end) => Some(format!("the run {} at step {}", end.how, end.step)),
            None => Some("the run is unfinished".to_owned()),
        }
    }

    /// Makes a finished run's policy and metrics again from its checkpoint, if they are missing.
    pub(super) fn repair(&self, watcher: &mut dyn Watcher) -> Result<(), RunError> {
        let Some(outcome) = self.manifest.outcome(&self.path)? else { return Ok(()) };
        let policy = self.path.join(PolicyChoice::Latest.file());
        if !self.path.join(METRICS).exists() {
            Log::open(&self.path, self.manifest.started, &self.saved_metrics()?, true)?.sync()?;
            watcher.note(&format!("its {METRICS} was missing, and has been made again"));
        }
        if !policy.exists() {
            let saved = self.placement()?.enter(|| Restored::of(self, 1, watcher))?.trainer;
            if saved.trainer.digest() != outcome.digest {
                return Err(read_error(policy)(
                    "it is missing, and so is the run's last checkpoint",
                ));
            }
            saved.trainer.policy().save(policy).map_err(RunError::Write)?;
            watcher.note("its policy was missing, and has been made again");
        }
        Ok(())
    }
}
