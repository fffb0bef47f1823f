//! Taking a sweep from rung to rung, whoever trains its runs.

use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use keyfold_array::Key;
use keyfold_rl::{Fault, TrainError};
use serde_json::{Value as Json, json};

use super::{FAILURE, Standing, Sweep};
use crate::run::write_file;
use crate::stats::{Estimate, Scores};
use crate::{Progress, Registry, Run, RunError, Watcher};

/// Stops a run once it has taken some steps.
struct Until<'a> {
    steps: u64,
    watcher: &'a mut dyn Watcher,
}

impl Watcher for Until<'_> {
    fn progress(&mut self, progress: Progress) -> ControlFlow<()> {
        self.watcher.progress(progress)?;
        if progress.steps >= self.steps {
            ControlFlow::Break(())
        } else {
            ControlFlow::Continue(())
        }
    }

    fn note(&mut self, text: &str) {
        self.watcher.note(text);
    }
}

impl Run {
    /// Trains it as a trial of a [`sweep`]: until it has saved `steps` or has finished. If it
    /// diverges, that is a mark against the trial and no error.
    #[doc(hidden)]
    pub fn train_trial(
        &mut self,
        steps: u64,
        threads: usize,
        watcher: &mut dyn Watcher,
    ) -> Result<(), RunError> {
        match self.train(threads, &mut Until { steps, watcher }) {
            Err(RunError::Stopped(reached)) if reached >= steps => Ok(()),
            Err(error @ RunError::Train(TrainError::Diverged { .. })) => {
                write_file(&self.path().join(FAILURE), format!("{error}\n"))
            }
            other => other.map(drop),
        }
    }
}

/// How a sweep ended.
pub(crate) struct Conclusion {
    /// Each trial's standing at its last rung, with that rung, the best first.
    pub ranking: Vec<(Standing, u32)>,
    /// The winner's config.
    pub config: PathBuf,
    /// The winner's IQM on `fresh` seeds, without those that `diverged`.
    pub check: Option<Estimate>,
    pub fresh: usize,
    pub diverged: usize,
}

impl Sweep {
    /// Takes it as far as this process can, which is to its end unless others have some of its
    /// runs. `climb` trains runs up to a rung. Of the first, it gets only the trials that are
    /// its `share`.
    pub fn search<E: From<RunError>>(
        &self,
        share: impl Fn(usize) -> bool,
        mut climb: impl FnMut(&mut [Run], u32) -> Result<(), E>,
        announce: impl Fn(String),
    ) -> Result<Option<Conclusion>, E> {
        let (halving, mut ranking) = (self.plan.halving, Vec::new());
        let mut trials: Vec<usize> = (0..self.plan.trials.len()).collect();
        for rung in 0..halving.rungs {
            if self.standings(rung)?.is_none() {
                let (folder, count) = (self.folder.display(), trials.len());
                announce(format!(
                    "{folder}: rung {} of {}, with {count} trials",
                    rung + 1,
                    halving.rungs
                ));
                let own = trials.iter().filter(|&&trial| rung > 0 || share(trial));
                let runs: Result<Vec<_>, _> = own.map(|&trial| self.trial_runs(trial)).collect();
                climb(&mut runs?.concat(), rung)?;
            }
            let Some(standings) = self.judge(rung, &trials)? else { return Ok(None) };
            let kept = standings.len().div_ceil(halving.factor as usize);
            trials = standings[..kept].iter().map(|standing| standing.trial).collect();
            let out_earlier = ranking.split_off(standings.len().min(ranking.len()));
            ranking =
                standings.into_iter().map(|standing| (standing, rung)).chain(out_earlier).collect();
        }

        let (mut fresh, last) = (self.fresh_runs(trials[0])?, halving.rungs - 1);
        climb(&mut fresh, last)?;
        for run in &fresh {
            if !self.has_reached(run, last)? {
                return Ok(None);
            }
        }
        let scores: Vec<f64> =
            self.scores(&fresh, last)?.iter().flatten().map(|score| score[0]).collect();
        Ok(Some(Conclusion {
            ranking,
            config: self.write_winner(trials[0])?,
            fresh: fresh.len(),
            diverged: fresh.len() - scores.len(),
            check: (!scores.is_empty())
                .then(|| Scores::new([scores]).estimate(Key::new(0), 10_000, Scores::iqm)),
        }))
    }

    /// What `--json` prints.
    pub fn describe(
        &self,
        Conclusion { ranking, config, check, diverged, .. }: &Conclusion,
    ) -> Json {
        let trial = |&(Standing { trial, score }, rung): &(Standing, u32)| {
            let (settings, score) = (&self.plan.trials[trial], score.map(|score| score[0]));
            json!({ "trial": trial, "settings": settings, "rungs": rung + 1, "score": score })
        };
        json!({
            "winner": ranking[0].0.trial,
            "config": config.display().to_string(),
            "fresh": check,
            "fresh_diverged": diverged,
            "trials": ranking.iter().map(trial).collect::<Vec<_>>(),
        })
    }
}

/// Runs the sweep that `file` describes in `folder`, and returns what `keyfold sweep --json`
/// prints.
///
/// `train` gets runs' folders, each with a number of steps, and must have [`Run::train_trial`] take
/// them there, on this machine or on others.
///
/// ```no_run
/// # use keyfold::{Registry, Run};
/// let registry = Registry::new();
/// let result = keyfold::sweep(&registry, "rates.yaml", "runs/rates", |trials| {
///     for (folder, steps) in trials {
///         Run::open(&registry, folder)?.train_trial(steps, 1, &mut ())?;
///     }
///     Ok(())
/// })?;
/// # Ok::<(), keyfold::rl::Fault>(())
/// ```
pub fn sweep(
    registry: &Registry,
    file: impl AsRef<Path>,
    folder: impl Into<PathBuf>,
    mut train: impl FnMut(Vec<(PathBuf, u64)>) -> Result<(), Fault>,
) -> Result<Json, Fault> {
    let mut sweep = Sweep::load(registry, file.as_ref())?;
    sweep.settle(folder.into())?;
    let climb = |runs: &mut [Run], rung| {
        let mut due = Vec::new();
        for run in runs {
            if !sweep.has_reached(run, rung)? {
                due.push((run.path().to_owned(), sweep.target(run.config(), rung)));
            }
        }
        train(due)
    };
    let conclusion = sweep.search(|_| true, climb, drop)?;
    Ok(sweep.describe(&conclusion.ok_or("some of the sweep's runs were not trained far enough")?))
}
