//! A run's own files: protecting them, checking its metrics, and making lost files again.

use std::fs;
use std::path::Path;

use keyfold_backend::follow_links;
use keyfold_rl::Fault;

use super::folders::is_run;
use super::log::Log;
use super::manifest::{MANIFEST, Outcome};
use super::policies::{Policies, PolicyChoice, policy_files_in};
use super::state::Restored;
use super::{
    CONFIG, Ending, INITIAL, METRICS, Run, RunError, Watcher, checkpoints, read_error, sha256,
};
use crate::sweep::Sweep;

/// Refuses a `path` that is, or leads to, one of the files that a run or a sweep keeps.
pub fn check_not_a_runs_file(path: &Path) -> Result<(), RunError> {
    let target = follow_links(path);
    let name = target.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let folder = Path::new(".").join(target.parent().unwrap_or(Path::new("")));
    let is_kept = [MANIFEST, CONFIG, METRICS, INITIAL, ".lock"].contains(&&*name)
        || policy_files_in(&folder).iter().any(|file| file.to_lowercase() == name)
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
        let mut policies =
            self.policy_files(PolicyChoice::Latest).into_iter().map(|file| self.path.join(file));
        if !self.path.join(METRICS).exists() {
            Log::open(&self.path, self.manifest.started, &self.saved_metrics()?, true)?.sync()?;
            watcher.note(&format!("its {METRICS} was missing, and has been made again"));
        }
        if let Some(policy) = policies.find(|policy| !policy.exists()) {
            let saved = self.placement()?.enter(|| Restored::of(self, 1, watcher))?.trainer;
            if saved.trainer.digest() != outcome.digest {
                return Err(read_error(policy)(
                    "it is missing, and so is the run's last checkpoint",
                ));
            }
            Policies::of(&saved.trainer).save(&self.path, PolicyChoice::Latest)?;
            watcher.note("its policy was missing, and has been made again");
        }
        Ok(())
    }
}
