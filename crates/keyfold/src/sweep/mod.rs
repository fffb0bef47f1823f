//! Searching settings. A sweep's folder has all of its state, so that any process can continue it.

mod adaptive;
mod file;
mod folder;
mod objective;
mod search;
mod space;

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use self::adaptive::Adaptive;
pub use self::file::SweepSource;
pub(crate) use self::folder::FirstRung;
use self::objective::Objective;
pub(crate) use self::search::{Conclusion, Fresh};
pub use self::search::{sweep, sweep_from};
use self::space::{Point, Space};
use crate::config::CodeDigests;
use crate::report::{Series, series};
use crate::run::read_error;
use crate::stats::Scores;
use crate::{Config, ConfigError, End, Ending, Registry, Run, RunError, RunOptions};

/// A sweep with nothing left to look up.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Plan {
    format_version: u32,
    base: Json,
    /// Each trial's overrides. An adaptive search has only its first, random trials here.
    trials: Vec<Vec<String>>,
    seeds: u64,
    fresh_seeds: u64,
    pub objective: Objective,
    pub halving: Halving,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    adaptive: Option<Adaptive>,
    #[serde(default, skip_serializing_if = "GivenCode::is_empty")]
    given_code: GivenCode,
    /// Where the modules of Python's environments may be. Sweeps that differ only in this are the
    /// same.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    modules: Option<String>,
}

/// What identifies the functions and objects that Python gave a sweep, since their names do not.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct GivenCode {
    /// What the environment's function makes, as far as all trials agree.
    environment: BTreeMap<String, String>,
    digests: CodeDigests,
}

impl GivenCode {
    fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

/// Successive halving (Jamieson and Talwalkar 2016, arXiv:1502.07943).
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Halving {
    pub rungs: u32,
    pub factor: u64,
}

impl Default for Halving {
    fn default() -> Self {
        Self { rungs: 1, factor: 2 }
    }
}

/// How a trial did up to a rung.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Standing {
    pub trial: usize,
    /// The IQM over the trial's seeds of the objective and of the final value, unless a seed has no
    /// score.
    pub score: Option<[f64; 2]>,
    /// How many of its seeds diverged or failed.
    #[serde(default)]
    pub lost: usize,
}

pub(crate) struct Sweep {
    pub folder: PathBuf,
    pub plan: Plan,
    /// The overrides of each trial that has been chosen so far.
    pub trials: Vec<Vec<String>>,
    /// In an adaptive search, where those trials are in its space.
    points: Vec<Point>,
    base: Config,
    configs: Vec<Config>,
    /// The file that errors name.
    source: PathBuf,
    registry: Registry,
}

impl Sweep {
    /// Checks the trials of `plan`. The sweep has no folder yet.
    fn new(registry: &Registry, plan: Plan, source: &Path) -> Result<Self, ConfigError> {
        let mut sweep = Self {
            folder: PathBuf::new(),
            trials: Vec::new(),
            points: plan.first_points(),
            base: plan.base_config(registry)?,
            configs: Vec::new(),
            source: source.to_owned(),
            registry: registry.clone(),
            plan,
        };
        sweep.plan.trials.clone().into_iter().try_for_each(|trial| sweep.add_trial(trial))?;
        Ok(sweep)
    }

    /// How an error names a trial.
    fn place_of(&self, trial: usize, overrides: &[String]) -> String {
        format!("{}, trial {trial} ({})", self.source.display(), overrides.join(", "))
    }

    fn add_point(&mut self, space: &Space, point: Point) -> Result<(), ConfigError> {
        self.add_trial(space.overrides(&point))?;
        self.points.push(point);
        Ok(())
    }

    /// Adds a trial, if its config is valid and logs the objective in time.
    fn add_trial(&mut self, overrides: Vec<String>) -> Result<(), ConfigError> {
        let place = self.place_of(self.trials.len(), &overrides);
        let config = self.plan.trial_config(&self.base, &overrides);
        let config = config.map_err(|error| ConfigError { place: place.clone(), ..error })?;

        let metric = &self.plan.objective.metric;
        if metric.starts_with("eval/") && config.settings.eval.episodes == 0 {
            let problem = format!(
                "`eval.episodes` is 0, so there is no `{metric}`; change `objective.metric`"
            );
            return Err(ConfigError { place, problem });
        }
        let (key, every) = self.interval(&config);
        let first = self.share(&config, 0);
        if self.plan.halving.rungs > 1 && !(1..=first).contains(&every) {
            let problem = format!(
                "`{key}` is {every}, so there is no score at the first rung; `set` it to \
                 {first} or less"
            );
            return Err(ConfigError { place, problem });
        }
        self.trials.push(overrides);
        self.configs.push(config);
        Ok(())
    }

    /// Refuses a first rung at which a trial has hardly learnt, since luck would then pick the
    /// survivors.
    fn check_first_rung(&self) -> Result<(), ConfigError> {
        for (trial, config) in self.configs.iter().enumerate() {
            let rung = self.target(config, 0);
            let untrained = config.untrained_steps;
            if rung - rung / 10 < untrained {
                let problem = format!(
                    "the first rung ends at step {rung}, but the warm-up or first rollout lasts until \
                     step {untrained}, so halving would judge trials that have not learnt; use fewer \
                     `halving.rungs`, more `total_steps` or a shorter warm-up"
                );
                return Err(ConfigError {
                    place: self.place_of(trial, &self.trials[trial]),
                    problem,
                });
            }
        }
        Ok(())
    }

    /// The key that says how often the objective's metric is written, and its value.
    fn interval(&self, config: &Config) -> (&'static str, u64) {
        match self.plan.objective.metric.starts_with("eval/") {
            true => ("eval.every", config.settings.eval.every),
            false => ("log.every", config.settings.log.every),
        }
    }

    fn share(&self, config: &Config, rung: u32) -> u64 {
        let Halving { rungs, factor } = self.plan.halving;
        config.settings.total_steps / factor.pow(rungs - 1 - rung)
    }

    /// The steps that a run takes before it is judged at `rung`. That is the last step within the
    /// rung's share at which the metric is due, or all steps at the last rung.
    pub fn target(&self, config: &Config, rung: u32) -> u64 {
        let share = self.share(config, rung);
        if rung + 1 == self.plan.halving.rungs {
            u64::MAX
        } else {
            share - share % self.interval(config).1
        }
    }

    /// A trial's runs, which are made if they do not exist.
    pub fn trial_runs(&self, trial: usize) -> Result<Vec<Run>, RunError> {
        self.runs(trial, None, 0..self.plan.seeds)
    }

    /// The runs that check the winner, on seeds that played no part in choosing it.
    pub fn fresh_runs(&self, winner: usize) -> Result<Vec<Run>, RunError> {
        self.runs(
            winner,
            Some("winner"),
            self.plan.seeds..self.plan.seeds.saturating_add(self.plan.fresh_seeds),
        )
    }

    /// The runs of `trial` with these seeds. A `label` keeps them apart from the trial's own runs,
    /// in the folder and in reports.
    fn runs(
        &self,
        trial: usize,
        label: Option<&str>,
        seeds: Range<u64>,
    ) -> Result<Vec<Run>, RunError> {
        let environment = self.plan.given_code.environment.clone();
        let options =
            RunOptions { label: label.map(str::to_owned), environment, ..RunOptions::default() };
        let name = options.label.clone().unwrap_or(format!("trial-{trial}"));
        let run = |offset: u64| {
            let config = self.configs[trial]
                .with_seed(self.configs[trial].settings.seed.wrapping_add(offset));
            let path = self.folder.join(&name).join(format!("seed-{}", config.settings.seed));
            let created = if path.exists() {
                None
            } else {
                Some(Run::create_as_given(&config, &path, &options))
            };
            match created {
                None | Some(Err(RunError::Exists(_))) => {
                    let run = Run::open(&self.registry, &path)?;
                    if run.first_config() == config {
                        Ok(run)
                    } else {
                        Err(read_error(path)("it is not this sweep's run"))
                    }
                }
                Some(created) => created,
            }
        };
        seeds.map(run).collect()
    }

    /// Whether `run` has no more to do for `rung`, since it has reached the rung, diverged or
    /// failed.
    pub fn has_reached(&self, run: &mut Run, rung: u32) -> Result<bool, RunError> {
        run.refresh()?;
        let target = self.target(run.config(), rung);
        Ok(match run.end() {
            Some(end) if end.how != Ending::Stopped => true,
            _ => target < u64::MAX && last_step(&run.saved_metrics()?) >= target,
        })
    }

    /// The steps that stand for a threshold that is never reached by `rung`.
    pub fn never(&self, rung: u32) -> f64 {
        2.0 * self.configs.iter().map(|config| self.share(config, rung)).max().unwrap_or(0) as f64
    }

    /// The score at `rung` of a run that has [reached](Self::has_reached) it, or why the run has no
    /// score. Metrics that cannot be read are an error, and never a bad score.
    pub fn score(&self, run: &Run, rung: u32) -> Result<Result<[f64; 2], String>, RunError> {
        let name = run.path().display();
        if let Some(End { how, cause: Some(cause), .. }) = run.end() {
            return Ok(Err(format!("{name} {how}: {cause}")));
        }
        let target = self.target(run.config(), rung);
        let score = |[mut series]: [Series; 1]| {
            series.truncate(series.partition_point(|point| point.0 < target) + 1);
            let own =
                series.partition_point(|point| point.0 <= run.first_config().settings.total_steps);
            self.plan.objective.score(&series[..own.max(1)], self.never(rung))
        };
        let series = series(&run.saved_metrics()?, [&self.plan.objective.metric], true);
        Ok(series.map(score).map_err(|cause| format!("{name}: {cause}")))
    }

    /// Judges `rung`, once all the runs of `trials` have reached it.
    pub fn judge(&self, rung: u32, trials: &[usize]) -> Result<Option<Vec<Standing>>, RunError> {
        let ranked = self.rank(rung, trials);
        // Another process may have judged the rung and continued, so that the runs changed as they
        // were read.
        if let Some(standings) = self.standings(rung)? {
            return Ok(Some(standings));
        }
        ranked?.map(|standings| self.write_standings(rung, standings)).transpose()
    }

    /// The standings of `trials` at `rung`, the best first, once all their runs have reached it.
    fn rank(&self, rung: u32, trials: &[usize]) -> Result<Option<Vec<Standing>>, RunError> {
        let mut lack = String::new();
        let standing = |&trial: &usize| {
            let mut scores = Vec::new();
            let mut lost = 0;
            let mut runs = self.trial_runs(trial)?;
            for run in &mut runs {
                if !self.has_reached(run, rung)? {
                    return Ok(None);
                }
                lost += usize::from(run.end().is_some_and(|end| end.how.is_lost()));
                scores.extend(self.score(run, rung)?.map_err(|reason| lack = reason).ok());
            }
            let iqm =
                |part: usize| Scores::new([scores.iter().map(|score| score[part]).collect()]).iqm();
            Ok(Some(Standing {
                trial,
                score: (scores.len() == runs.len()).then(|| [0, 1].map(iqm)),
                lost,
            }))
        };
        let judged: Result<Option<Vec<Standing>>, RunError> = trials.iter().map(standing).collect();
        let Some(mut standings) = judged? else { return Ok(None) };
        if standings.iter().all(|standing| standing.score.is_none()) {
            return Err(read_error(&self.folder)(format!("no trial has a score; for one, {lack}")));
        }
        let signed =
            |standing: &Standing| standing.score.map(|score| self.plan.objective.signed(score));
        standings.sort_by(|a, b| {
            signed(b)
                .partial_cmp(&signed(a))
                .unwrap_or(std::cmp::Ordering::Equal)
                .then((a.lost, a.trial).cmp(&(b.lost, b.trial)))
        });
        Ok(Some(standings))
    }
}

/// The step of the last line of `metrics`, or 0.
fn last_step(metrics: &str) -> u64 {
    let line = metrics.lines().last().and_then(|line| serde_json::from_str::<Json>(line).ok());
    line.and_then(|line| line["step"].as_u64()).unwrap_or(0)
}
