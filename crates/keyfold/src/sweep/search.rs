//! Taking a sweep from rung to rung, whoever trains its runs.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use keyfold_array::Key;
use keyfold_rl::Fault;
use serde_json::{Value as Json, json};

use super::objective::By;
use super::{GivenCode, Standing, Sweep, SweepSource, file};
use crate::report::series;
use crate::run::{claim_folder, read_error};
use crate::stats::{Estimate, Scores};
use crate::{Ending, Registry, Run, RunError};

/// How a sweep ended.
pub(crate) struct Conclusion {
    /// Each trial's standing at its last rung, with that rung. The best trial comes first.
    pub ranking: Vec<(Standing, u32)>,
    /// The winner's config.
    pub config: PathBuf,
    /// Whether the objective has a threshold that no trial's score shows to have been reached.
    pub is_out_of_reach: bool,
    pub fresh: Fresh,
}

/// The winner on seeds that played no part in choosing it.
pub(crate) struct Fresh {
    /// The seeds' IQM, unless no seed has a score. A seed without a score counts as the worst score
    /// seen.
    pub iqm: Option<Estimate>,
    pub seeds: usize,
    pub diverged: usize,
    pub failed: usize,
    /// How many never reached the objective's threshold.
    pub unreached: usize,
}

impl Sweep {
    /// The sweep that `source` describes, in `folder`. Without a folder, it continues the same sweep
    /// under `runs`, or takes the next free folder there. `environment` is what any function from
    /// Python has made for the trials' checks.
    pub fn begin<E: From<RunError>>(
        registry: &Registry,
        source: &SweepSource,
        folder: Option<PathBuf>,
        environment: impl FnOnce() -> Result<BTreeMap<String, String>, E>,
    ) -> Result<Self, E> {
        let checked =
            file::read(registry, source).and_then(|plan| Self::new(registry, plan, &source.file));
        let mut sweep = checked.map_err(RunError::from)?;
        let mut digests = sweep.configs[0].code.clone();
        digests.retain(|part, _| part == "loss" || !source.overrides.is_empty());
        sweep.plan.given_code = GivenCode { environment: environment()?, digests };
        // A sweep that an earlier version began continues as it is.
        if !folder.as_ref().is_some_and(|folder| sweep.is_in(folder)) {
            sweep.check_first_rung().map_err(RunError::from)?;
        }
        let folder =
            folder.map_or_else(|| claim_folder(&source.file, |folder| sweep.is_in(folder)), Ok)?;
        sweep.settle(folder)?;
        Ok(sweep)
    }

    /// Trains the trials that are known at the start and in this process's `share`, and then any that
    /// an adaptive search adds. Returns false if the search has to wait for other processes.
    fn climb_first_rung<E: From<RunError>>(
        &mut self,
        share: impl Fn(usize) -> bool,
        climb: &mut impl FnMut(&Self, &mut [Run], u32) -> Result<(), E>,
    ) -> Result<bool, E> {
        let mut own = (0..self.trials.len()).filter(|&trial| share(trial));
        let mut is_in_doubt = self.plan.objective.is_in_doubt();
        while is_in_doubt && let Some(trial) = own.next() {
            let mut runs = self.trial_runs(trial)?;
            climb(self, &mut self.due(&mut runs, 0, true)?, 0)?;
            is_in_doubt = !self.have_the_metric(&mut runs)?;
        }
        climb(self, &mut self.due_of(own, 0)?, 0)?;
        while self.lacks_trials() {
            let known = self.trials.len();
            if !self.add_batch()? {
                return Ok(false);
            }
            climb(self, &mut self.due_of(known..self.trials.len(), 0)?, 0)?;
        }
        Ok(true)
    }

    /// The runs of `trials` that have yet to reach `rung`, or have failed.
    fn due_of(&self, trials: impl Iterator<Item = usize>, rung: u32) -> Result<Vec<Run>, RunError> {
        let runs: Result<Vec<_>, _> = trials.map(|trial| self.trial_runs(trial)).collect();
        self.due(&mut runs?.concat(), rung, true)
    }

    /// Takes the sweep to its end, unless other processes have some of its runs. `climb` trains
    /// runs up to a rung. At the first rung it gets only the trials in this process's `share`.
    pub fn search<E: From<RunError>>(
        &mut self,
        share: impl Fn(usize) -> bool,
        mut climb: impl FnMut(&Self, &mut [Run], u32) -> Result<(), E>,
        announce: impl Fn(String),
    ) -> Result<Option<Conclusion>, E> {
        let halving = self.plan.halving;
        let mut ranking = Vec::new();
        let count = self.plan.adaptive.as_ref().map_or(self.trials.len(), |search| search.trials);
        let mut trials: Vec<usize> = (0..count).collect();
        for rung in 0..halving.rungs {
            if self.standings(rung)?.is_none() {
                let folder = self.folder.display();
                let count = trials.len();
                announce(format!(
                    "{folder}: rung {} of {}, with {count} trials",
                    rung + 1,
                    halving.rungs
                ));
                if rung > 0 {
                    climb(self, &mut self.due_of(trials.iter().copied(), rung)?, rung)?;
                } else if !self.climb_first_rung(&share, &mut climb)? {
                    return Ok(None);
                }
            }
            self.read_batches()?;
            if self.lacks_trials() {
                let problem = "a `batch-N.json` of the sweep is missing; put it back";
                return Err(read_error(&self.folder)(problem).into());
            }
            let Some(standings) = self.judge(rung, &trials)? else { return Ok(None) };
            let kept = standings.len().div_ceil(halving.factor as usize);
            trials = standings[..kept].iter().map(|standing| standing.trial).collect();
            let out_earlier = ranking.split_off(standings.len().min(ranking.len()));
            ranking =
                standings.into_iter().map(|standing| (standing, rung)).chain(out_earlier).collect();
        }

        let mut fresh = self.fresh_runs(trials[0])?;
        let last = halving.rungs - 1;
        climb(self, &mut self.due(&mut fresh, last, false)?, last)?;
        if !self.due(&mut fresh, last, false)?.is_empty() {
            return Ok(None);
        }
        let is_never = |standing: &Standing| standing.score.is_some_and(|it| self.is_never(it[0]));
        Ok(Some(Conclusion {
            config: self.write_winner(trials[0], announce)?,
            is_out_of_reach: is_never(&ranking[0].0),
            fresh: self.check(&fresh, &ranking)?,
            ranking,
        }))
    }

    /// The `runs` that have yet to reach `rung`. With `retries`, the runs that have failed are due
    /// too.
    fn due(&self, runs: &mut [Run], rung: u32, retries: bool) -> Result<Vec<Run>, RunError> {
        let mut due = Vec::new();
        for run in runs {
            let has_reached = self.has_reached(run, rung)?;
            let has_failed = run.end().is_some_and(|end| end.how == Ending::Failed);
            due.extend((!has_reached || (retries && has_failed)).then(|| run.clone()));
        }
        Ok(due)
    }

    /// Whether any of a trial's `runs` shows the objective's metric at the first rung. It is an
    /// error if they reached the rung without it.
    fn have_the_metric(&self, runs: &mut [Run]) -> Result<bool, RunError> {
        let mut lack = None;
        for run in runs {
            if self.has_reached(run, 0)? && run.end().is_none_or(|end| !end.how.is_lost()) {
                let logged = series(&run.saved_metrics()?, [&self.plan.objective.metric], false);
                let Err(reason) = logged else { return Ok(true) };
                lack = Some(format!("{}: {reason}", run.path().display()));
            }
        }
        let advice = "Correct `objective.metric`, and run the sweep again into the same folder";
        lack.map_or(Ok(false), |lack| Err(read_error(&self.folder)(format!("{lack}\n{advice}"))))
    }

    fn is_never(&self, score: f64) -> bool {
        self.plan.objective.by == By::StepsTo && score >= self.never(self.plan.halving.rungs - 1)
    }

    fn check(&self, fresh: &[Run], ranking: &[(Standing, u32)]) -> Result<Fresh, RunError> {
        let last = self.plan.halving.rungs - 1;
        let objective = &self.plan.objective;
        let mut scores = Vec::new();
        for run in fresh {
            scores.extend(self.score(run, last)?.ok());
        }
        let seen = ranking.iter().filter_map(|(standing, _)| standing.score).chain(scores.clone());
        let worst = match objective.by {
            By::StepsTo => Some(self.never(last)),
            _ => seen
                .min_by(|a, b| objective.signed(*a)[0].total_cmp(&objective.signed(*b)[0]))
                .map(|it| it[0]),
        };
        let mut all: Vec<f64> = scores.iter().map(|score| score[0]).collect();
        let unreached = all.iter().filter(|&&score| self.is_never(score)).count();
        all.resize(fresh.len(), worst.unwrap_or_default());
        let count =
            |how| fresh.iter().filter(|run| run.end().is_some_and(|end| end.how == how)).count();
        Ok(Fresh {
            iqm: (!scores.is_empty())
                .then(|| Scores::new([all]).estimate(Key::new(0), 10_000, Scores::iqm)),
            seeds: fresh.len(),
            diverged: count(Ending::Diverged),
            failed: count(Ending::Failed),
            unreached,
        })
    }

    /// What `--json` prints.
    pub fn describe(&self, Conclusion { ranking, config, fresh, .. }: &Conclusion) -> Json {
        let trial = |&(Standing { trial, score, lost }, rung): &(Standing, u32)| {
            let settings = &self.trials[trial];
            let score = score.map(|score| score[0]);
            json!({
                "trial": trial, "settings": settings, "rungs": rung + 1, "score": score,
                "diverged_or_failed": lost,
            })
        };
        json!({
            "winner": ranking[0].0.trial,
            "config": config.display().to_string(),
            "fresh": fresh.iqm,
            "fresh_diverged": fresh.diverged,
            "fresh_failed": fresh.failed,
            "fresh_unreached": fresh.unreached,
            "trials": ranking.iter().map(trial).collect::<Vec<_>>(),
        })
    }
}

/// Runs the sweep that `file` describes in `folder` or where the command would, and returns what `keyfold sweep --json`
/// prints.
///
/// `train` gets runs' folders, each with a number of steps, and must have [`Run::work`] take
/// them there, on this machine or on others.
///
/// ```no_run
/// # use keyfold::{Registry, Run, Work};
/// let registry = Registry::new();
/// let result = keyfold::sweep(&registry, "rates.yaml", None, |trials| {
///     for (folder, steps) in trials {
///         Run::open(&registry, folder)?.work(Work::Trial(steps), 1, &mut ())?;
///     }
///     Ok(())
/// })?;
/// # Ok::<(), keyfold::rl::Fault>(())
/// ```
pub fn sweep(
    registry: &Registry,
    file: impl AsRef<Path>,
    folder: Option<PathBuf>,
    train: impl FnMut(Vec<(PathBuf, u64)>) -> Result<(), Fault>,
) -> Result<Json, Fault> {
    sweep_from(registry, &file.as_ref().into(), folder, || Ok(BTreeMap::new()), train)
}

/// As [`sweep`], for a sweep that Python describes. `environment` describes what its functions make.
pub fn sweep_from(
    registry: &Registry,
    source: &SweepSource,
    folder: Option<PathBuf>,
    environment: impl FnOnce() -> Result<BTreeMap<String, String>, Fault>,
    mut train: impl FnMut(Vec<(PathBuf, u64)>) -> Result<(), Fault>,
) -> Result<Json, Fault> {
    let mut sweep = Sweep::begin(registry, source, folder, environment)?;
    let climb = |sweep: &Sweep, runs: &mut [Run], rung| {
        train(
            runs.iter()
                .map(|run| (run.path().to_owned(), sweep.target(run.config(), rung)))
                .collect(),
        )
    };
    let conclusion = sweep.search(|_| true, climb, drop)?;
    Ok(sweep.describe(&conclusion.ok_or("some of the sweep's runs were not trained far enough")?))
}
