//! What a checkpoint holds besides the trainer, and how a run is read back from its checkpoint.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Instant;

use keyfold_rl::{Fault, Snapshot, WrittenParts};
use serde::{Deserialize, Serialize};

use super::trainer::RunTrainer;
use super::{Run, RunError, Watcher, checkpoints, read_error};

/// The state of a run's loop: its scores so far, and what is left to do at the current step.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct LoopState {
    pub config_sha256: String,
    pub seconds: f64,
    pub latest_return: Option<f64>,
    pub best_return: Option<f64>,
    /// The standard error of the latest return, unless that is of one episode.
    #[serde(default)]
    pub latest_error: Option<f64>,
    /// The `eval.metric` of the latest evaluation, if that is not the return. Its sign is chosen so
    /// that more is better.
    #[serde(default, rename = "latest_merit")]
    pub latest_metric: Option<f64>,
    #[serde(default, rename = "best_merit")]
    pub best_metric: Option<f64>,
    /// What a watcher has logged since the log's last line. `None` stands for NaN, which JSON lacks.
    #[serde(default)]
    pub logged: BTreeMap<String, Option<f64>>,
    /// The first digits of the parameters' digest, at steps along the way.
    #[serde(rename = "trail")]
    pub digests: BTreeMap<u64, String>,
    /// What has yet to be done at this step. The checkpoint is written first, so that an evaluation
    /// that fails or hangs loses nothing.
    #[serde(default)]
    pub due: Option<Due>,
    /// Whether the watcher has yet to hear of this step. A callback may steer the environments, so
    /// a resumed run must neither skip its call nor repeat it.
    #[serde(default)]
    pub awaits_watcher: bool,
    #[serde(default)]
    pub evaluated: LastEvaluation,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Due {
    Metrics,
    Evaluation,
}

/// Version 2 stored these fields as a list, which serde reads too.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct LastEvaluation {
    pub step: u64,
    pub cut_episodes: usize,
}

impl LoopState {
    pub fn is_latest_the_best(&self) -> bool {
        (self.latest_metric, self.latest_return) > (self.best_metric, self.best_return)
    }
}

/// A run as its latest checkpoint has it, or at its start.
pub(super) struct Restored {
    pub trainer: RunTrainer,
    pub state: LoopState,
    /// The lines of the log, and which of them are in the checkpoints' parts already.
    pub log: (String, WrittenParts),
    /// When restoring began. That time counts towards the run's.
    pub began: Instant,
    is_exact: bool,
}

impl Restored {
    pub fn of(run: &Run, threads: usize, watcher: &mut dyn Watcher) -> Result<Self, RunError> {
        let began = Instant::now();
        let config_sha256 = run.manifest.config_sha256.clone();
        let latest = checkpoints::latest(&run.path, watcher, Snapshot::verify)?;
        let Some((path, snapshot)) = latest else {
            let trainer = RunTrainer::start(Rc::new(run.clone()), threads)?;
            let state = LoopState { config_sha256, ..LoopState::default() };
            return Ok(Self { trainer, state, log: Default::default(), began, is_exact: true });
        };
        let steps = checkpoints::steps_of(&path).unwrap_or(0);
        let mut trainer = RunTrainer::blank(Rc::new(run.clone()), threads, steps)?;
        let restore = || -> Result<Self, Fault> {
            let state: LoopState = snapshot.data("run")?;
            if state.config_sha256 != config_sha256 {
                return Err("it is the checkpoint of another run".into());
            }
            let log = checkpoints::log_of(&snapshot)?;
            Ok(Self { is_exact: trainer.restore(&snapshot)?, trainer, state, log, began })
        };
        restore().map_err(read_error(path))
    }

    /// Why the run does not continue exactly, if it does not.
    pub fn inexactness(&self) -> Option<String> {
        let trainer = &self.trainer.trainer;
        let step = trainer.steps();
        (!self.is_exact).then(|| match &trainer.unrestored()[..] {
            [] => format!(
                "the environments' state was not saved, or did not repeat, so step {step} starts \
                 new episodes and the run is not exact"
            ),
            names => format!(
                "{} could not be restored, so the run is not exact from step {step} on, unless that \
                 plays no part in its episodes",
                names[..names.len().min(5)].join(", ")
            ),
        })
    }
}
