//! Training one seed into one folder.

mod folder;

use std::io;
use std::path::{Path, PathBuf};
use std::time::Instant;

use keyfold_rl::{PolicyFileError, TrainError};
use serde::Serialize;

use self::folder::RunFolder;
use crate::Config;

/// What a finished run achieved. With `--json`, the command line prints this.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Summary {
    /// The run's folder.
    pub run: String,
    /// Its seed.
    pub seed: u64,
    /// The environment steps taken.
    pub steps: u64,
    /// The time taken, with tracing, compiling and evaluation.
    pub seconds: f64,
    /// `steps` over `seconds`.
    pub steps_per_second: u64,
    /// The final policy's mean return, acting greedily.
    pub eval_return: f64,
    /// The SHA-256 of the final parameters.
    pub digest: String,
}

/// How far a run has come.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Progress {
    /// The environment steps so far.
    pub steps: u64,
    /// The steps that it will end at.
    pub planned_steps: u64,
    /// The mean return of the latest training episodes, once one has ended.
    pub recent_return: Option<f64>,
}

/// Why a run could not start or finish.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum RunError {
    /// Training failed.
    #[error(transparent)]
    Train(#[from] TrainError),
    /// The run's folder is taken.
    #[error("{} exists already, and a run is never overwritten; choose another folder or seed", .0.display())]
    Exists(PathBuf),
    /// A file or folder could not be written.
    #[error("cannot write {}: {cause}", path.display())]
    Write {
        /// The file or folder.
        path: PathBuf,
        /// The system's reason.
        cause: io::Error,
    },
    /// The policy could not be saved.
    #[error("cannot write {0}")]
    Policy(#[from] PolicyFileError),
}

/// Trains `config` into `folder`, which must not exist yet, and tells `observe` of each iteration.
/// The [crate's page](crate) has an example.
pub fn train(
    config: &Config,
    folder: &Path,
    mut observe: impl FnMut(Progress),
) -> Result<Summary, RunError> {
    let start = Instant::now();
    config.check()?;
    let mut trainer = config.trainer()?;
    let mut files = RunFolder::create(folder, config)?;
    let eval_return = loop {
        let before = trainer.steps();
        trainer.step()?;
        let (steps, is_last) = (trainer.steps(), trainer.is_finished());
        let is_due = |every: u64| is_last || steps.checked_div(every) > before.checked_div(every);

        let evaluation = is_due(config.eval.every)
            .then(|| trainer.evaluate(config.eval.episodes))
            .transpose()?;
        if is_due(config.log.every) || evaluation.is_some() {
            let mut metrics = trainer.take_metrics();
            if let Some(evaluation) = &evaluation {
                metrics.insert("eval/mean_reward".into(), evaluation.mean_return());
                metrics.insert("eval/mean_ep_length".into(), evaluation.mean_length());
            }
            metrics
                .insert("time/fps".into(), (steps as f64 / start.elapsed().as_secs_f64()).round());
            files.log(steps, &metrics)?;
        }
        if is_due(config.checkpoint.every) {
            files.save_policy(&trainer.policy())?;
        }
        observe(Progress {
            steps,
            planned_steps: trainer.planned_steps(),
            recent_return: trainer.recent_return(),
        });
        if let Some(evaluation) = evaluation.filter(|_| is_last) {
            break evaluation.mean_return();
        }
    };

    let (steps, seconds) = (trainer.steps(), start.elapsed().as_secs_f64());
    let summary = Summary {
        run: folder.display().to_string(),
        seed: config.seed,
        steps,
        seconds: (seconds * 1e3).round() / 1e3,
        steps_per_second: (steps as f64 / seconds) as u64,
        eval_return,
        digest: trainer.digest(),
    };
    files.finish(&summary)?;
    Ok(summary)
}
