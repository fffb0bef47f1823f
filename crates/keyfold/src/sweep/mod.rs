//! Searching settings. All of a sweep's state is in its folder, so that any process can go on with
//! it.

mod file;
mod objective;
mod search;

use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};

use keyfold_rl::Fault;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use self::objective::Objective;
pub(crate) use self::search::Conclusion;
pub use self::search::sweep;
use crate::report::series;
use crate::run::{unread, unwritten, write_file};
use crate::stats::Scores;
use crate::{Config, ConfigError, Registry, Run, RunError, RunOptions};

const FORMAT_VERSION: u32 = 1;
const PLAN: &str = "sweep.json";
/// In a run's folder: why it diverged, which it would do again.
const FAILURE: &str = "diverged.txt";

/// A sweep with nothing left to look up or draw.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Plan {
    format_version: u32,
    base: Json,
    /// Each trial's overrides.
    pub trials: Vec<Vec<String>>,
    seeds: u64,
    fresh_seeds: u64,
    pub objective: Objective,
    pub halving: Halving,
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
    /// The IQM over its seeds of the objective and of the final value, unless one of them has
    /// none.
    pub score: Option<[f64; 2]>,
}

pub(crate) struct Sweep {
    pub folder: PathBuf,
    pub plan: Plan,
    configs: Vec<Config>,
    registry: Registry,
}

fn read_json<T: DeserializeOwned>(path: &Path) -> Result<Option<T>, RunError> {
    let read = || -> Result<T, Fault> { Ok(serde_json::from_slice(&fs::read(path)?)?) };
    path.exists().then(read).transpose().map_err(unread(path))
}

fn write_json(path: &Path, value: &impl Serialize) -> Result<(), RunError> {
    write_file(path, serde_json::to_string_pretty(value).expect("it is plain data") + "\n")
}

impl Sweep {
    /// Reads a sweep file and checks every trial. It has no folder yet.
    pub fn load(registry: &Registry, path: &Path) -> Result<Self, ConfigError> {
        Self::new(registry, file::read(registry, path)?, path)
    }

    /// The sweep that `folder` holds.
    pub fn open(registry: &Registry, folder: &Path) -> Result<Self, RunError> {
        let path = folder.join(PLAN);
        let plan: Json = read_json(&path)?.unwrap_or_default();
        if plan["format_version"] != FORMAT_VERSION {
            let found = &plan["format_version"];
            return Err(unread(path)(format!(
                "its format is version {found}, and this keyfold reads {FORMAT_VERSION}"
            )));
        }
        let plan: Plan = serde_json::from_value(plan).map_err(unread(&path))?;
        let Halving { rungs: 1..=10, factor: 2..=10 } = plan.halving else {
            return Err(unread(path)("it is damaged"));
        };
        if plan.trials.is_empty() || plan.seeds == 0 || plan.fresh_seeds == 0 {
            return Err(unread(path)("it is damaged"));
        }
        Ok(Self { folder: folder.to_owned(), ..Self::new(registry, plan, &path)? })
    }

    fn new(registry: &Registry, plan: Plan, source: &Path) -> Result<Self, ConfigError> {
        let base = registry.parse(&plan.base.to_string())?;
        let mut sweep =
            Self { folder: PathBuf::new(), plan, configs: Vec::new(), registry: registry.clone() };
        for (trial, overrides) in sweep.plan.trials.iter().enumerate() {
            let place = format!("{}, trial {trial} ({})", source.display(), overrides.join(", "));
            let config = base.with(&overrides.iter().map(String::as_str).collect::<Vec<_>>());
            let config = config.map_err(|error| ConfigError { place: place.clone(), ..error })?;

            let ((key, every), first) = (sweep.interval(&config), sweep.share(&config, 0));
            if sweep.plan.halving.rungs > 1 && !(1..=first).contains(&every) {
                let problem = format!(
                    "`{key}` is {every}, so there is no score at the first rung; `set` it to \
                     {first} or less"
                );
                return Err(ConfigError { place, problem });
            }
            sweep.configs.push(config);
        }
        Ok(sweep)
    }

    /// Whether `folder` holds any sweep.
    pub fn is_kept_in(folder: &Path) -> bool {
        folder.join(PLAN).exists()
    }

    /// Whether `folder` holds this very sweep.
    pub fn is_in(&self, folder: &Path) -> bool {
        read_json(&folder.join(PLAN)).is_ok_and(|plan| plan.as_ref() == Some(&self.plan))
    }

    /// Takes a folder that holds this sweep or none.
    pub fn settle(&mut self, folder: PathBuf) -> Result<(), RunError> {
        fs::create_dir_all(&folder).map_err(unwritten(&folder))?;
        if !Self::is_kept_in(&folder) {
            write_json(&folder.join(PLAN), &self.plan)?;
        }
        if !self.is_in(&folder) {
            return Err(unread(folder)("it holds another sweep; choose another folder"));
        }
        self.folder = folder;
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

    /// The steps that a run takes before it is judged at `rung`: where the metric is last due
    /// within its share, or all of them.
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

    /// A `label` keeps them apart from the trial's own, in the folder and in reports.
    fn runs(
        &self,
        trial: usize,
        label: Option<&str>,
        seeds: Range<u64>,
    ) -> Result<Vec<Run>, RunError> {
        let options = RunOptions { label: label.map(str::to_owned), ..RunOptions::default() };
        let name = options.label.clone().unwrap_or(format!("trial-{trial}"));
        let run = |offset: u64| {
            let config = self.configs[trial]
                .with_seed(self.configs[trial].settings.seed.wrapping_add(offset));
            let path = self.folder.join(&name).join(format!("seed-{}", config.settings.seed));
            let created =
                if path.exists() { None } else { Some(Run::create(&config, &path, &options)) };
            match created {
                None | Some(Err(RunError::Exists(_))) => {
                    let run = Run::open(&self.registry, &path)?;
                    if *run.config() == config {
                        Ok(run)
                    } else {
                        Err(unread(path)("it is not this sweep's run"))
                    }
                }
                Some(created) => created,
            }
        };
        seeds.map(run).collect()
    }

    /// Whether `run` has no more to do for `rung`.
    pub fn has_reached(&self, run: &Run, rung: u32) -> Result<bool, RunError> {
        let has_ended = run.path().join(FAILURE).exists()
            || crate::run::Manifest::read(run.path())?.result.is_some();
        Ok(has_ended || run.saved_steps()? >= self.target(run.config(), rung))
    }

    /// Each run's score at `rung`, however far it has gone since, or why it has none.
    pub fn scores(
        &self,
        runs: &[Run],
        rung: u32,
    ) -> Result<Vec<Result<[f64; 2], String>>, RunError> {
        let longest =
            self.configs.iter().map(|config| self.share(config, rung)).max().unwrap_or_default();
        let score = |run: &Run| {
            if run.path().join(FAILURE).exists() {
                return Ok(Err(format!("{} diverged", run.path().display())));
            }
            let series = series(&run.saved_metrics()?, [&self.plan.objective.metric]);
            Ok(series.map_err(|cause| format!("{}: {cause}", run.path().display())).map(
                |[series]| {
                    let last =
                        series.partition_point(|point| point.0 < self.target(run.config(), rung));
                    self.plan
                        .objective
                        .score(&series[..series.len().min(last + 1)], 2.0 * longest as f64)
                },
            ))
        };
        runs.iter().map(score).collect()
    }

    /// Users count rungs from 1.
    fn rung_file(&self, rung: u32) -> PathBuf {
        self.folder.join(format!("rung-{}.json", rung + 1))
    }

    /// The standings at `rung`, the best first, if that has been judged.
    pub fn standings(&self, rung: u32) -> Result<Option<Vec<Standing>>, RunError> {
        let path = self.rung_file(rung);
        match read_json::<Vec<Standing>>(&path)? {
            Some(all)
                if all.is_empty() || all.iter().any(|one| one.trial >= self.configs.len()) =>
            {
                Err(unread(path)("it is damaged"))
            }
            standings => Ok(standings),
        }
    }

    /// Judges `rung`, once all the runs of `trials` have reached it.
    pub fn judge(&self, rung: u32, trials: &[usize]) -> Result<Option<Vec<Standing>>, RunError> {
        let mut lack = String::new();
        let standing = |&trial: &usize| {
            let runs = self.trial_runs(trial)?;
            for run in &runs {
                if !self.has_reached(run, rung)? {
                    return Ok(None);
                }
            }
            let scores: Result<Vec<_>, _> = self.scores(&runs, rung)?.into_iter().collect();
            let scores = scores.map_err(|reason| lack = reason).ok();
            let iqm = |scores: Vec<[f64; 2]>| {
                [0, 1].map(|part| {
                    Scores::new([scores.iter().map(|score| score[part]).collect()]).iqm()
                })
            };
            Ok(Some(Standing { trial, score: scores.map(iqm) }))
        };
        let judged: Result<Option<Vec<Standing>>, RunError> = trials.iter().map(standing).collect();
        // Another process may have judged it and gone on, so that the runs changed as they were
        // read.
        if let Some(standings) = self.standings(rung)? {
            return Ok(Some(standings));
        }
        let Some(mut standings) = judged? else { return Ok(None) };
        if standings.iter().all(|standing| standing.score.is_none()) {
            return Err(unread(&self.folder)(format!("no trial has a score; for one, {lack}")));
        }
        let merit =
            |standing: &Standing| standing.score.map(|score| self.plan.objective.merit(score));
        standings.sort_by(|a, b| {
            merit(b)
                .partial_cmp(&merit(a))
                .unwrap_or(std::cmp::Ordering::Equal)
                .then(a.trial.cmp(&b.trial))
        });
        write_json(&self.rung_file(rung), &standings).map(|()| Some(standings))
    }

    /// Writes a trial's config as the sweep's result, and returns its path.
    pub fn write_winner(&self, trial: usize) -> Result<PathBuf, RunError> {
        let path = self.folder.join("winner.yaml");
        write_file(&path, self.configs[trial].to_yaml()).map(|()| path)
    }
}
