//! A sweep's own files: its plan, its later trials, its rankings and its winner.

use std::fs;
use std::path::{Path, PathBuf};

use keyfold_rl::Fault;
use keyfold_rl::normalize::NormalizeConfig;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use super::space::Point;
use super::{Halving, Plan, Standing, Sweep};
use crate::config::{AUTO, Check, Origin};
use crate::registry::{STANDARD, to_mapping};
use crate::run::{read_error, read_stored_config, sha256, write_error, write_file};
use crate::yaml::Node;
use crate::{Config, ConfigError, Registry, RunError};

pub(super) const FORMAT_VERSION: u32 = 3;
const PLAN: &str = "sweep.json";
const WINNER: &str = "winner.yaml";
const MOST_RUNGS: u32 = 10;

/// A rung's file, from version 2 on. Version 1 stored the standings alone.
#[derive(Serialize, Deserialize)]
struct Ranking {
    plan_sha256: String,
    standings: Vec<Standing>,
}

/// Trials that an adaptive search has chosen together.
#[derive(Serialize, Deserialize)]
struct Batch {
    plan_sha256: String,
    points: Vec<Point>,
}

/// The one rung at which all of a sweep's trials have been scored.
pub(crate) struct FirstRung {
    /// What the scores are, in words.
    pub objective: String,
    /// Each trial's overrides, and its score unless a seed has none.
    pub trials: Vec<(Vec<String>, Option<f64>)>,
}

impl FirstRung {
    /// The first rung of the sweep in `folder`, once it has been judged. No config is checked, so
    /// any program's sweep can be read.
    pub fn read(folder: &Path) -> Result<Option<Self>, RunError> {
        let plan = Plan::read(folder)?;
        let mut trials = plan.trials.clone();
        if let Some(search) = &plan.adaptive {
            let later = plan.points_from(folder, trials.len())?;
            trials.extend(later.iter().map(|point| search.space.overrides(point)));
        }
        let Some(mut standings) = plan.standings(folder, 0, trials.len())? else { return Ok(None) };
        standings.sort_by_key(|standing| standing.trial);
        let scored = |it: &Standing| (trials[it.trial].clone(), it.score.map(|score| score[0]));
        let when = if plan.halving.rungs > 1 { ", at the first rung" } else { "" };
        let objective = format!("{}{when}", plan.objective.describe());
        Ok(Some(Self { objective, trials: standings.iter().map(scored).collect() }))
    }
}

/// Users count rungs from 1.
fn rung_file(folder: &Path, rung: u32) -> PathBuf {
    folder.join(format!("rung-{}.json", rung + 1))
}

fn batch_file(folder: &Path, first_trial: usize) -> PathBuf {
    folder.join(format!("batch-{first_trial}.json"))
}

fn foreign(path: PathBuf) -> RunError {
    read_error(path)("it is not this sweep's; move it away, or choose another folder")
}

fn read_json<T: DeserializeOwned>(path: &Path) -> Result<Option<T>, RunError> {
    let damaged =
        |error| format!("it is cut off or damaged ({error}); delete it, and run `sweep` again");
    let read =
        || -> Result<T, Fault> { Ok(serde_json::from_slice(&fs::read(path)?).map_err(damaged)?) };
    path.exists().then(read).transpose().map_err(read_error(path))
}

fn write_json(path: &Path, value: &impl Serialize) -> Result<(), RunError> {
    write_file(path, serde_json::to_string_pretty(value).expect("it is plain data") + "\n")
}

impl Plan {
    fn read(folder: &Path) -> Result<Self, RunError> {
        let path = folder.join(PLAN);
        let plan: Json = read_json(&path)?.unwrap_or_default();
        let found = &plan["format_version"];
        if !(1..=FORMAT_VERSION).any(|version| *found == version) {
            return Err(read_error(path)(format!(
                "its format is version {found}, and this keyfold reads up to {FORMAT_VERSION}"
            )));
        }
        let plan: Self = serde_json::from_value(plan).map_err(read_error(&path))?;
        let is_sound = matches!(plan.halving, Halving { rungs: 1..=MOST_RUNGS, factor: 2..=10 })
            && plan
                .adaptive
                .as_ref()
                .is_none_or(|it| it.batch > 0 && it.space.has(&it.space.random_trial(0, 0)));
        match is_sound && !plan.trials.is_empty() && plan.seeds > 0 && plan.fresh_seeds > 0 {
            true => Ok(plan),
            false => Err(read_error(path)("it is damaged")),
        }
    }

    /// The config that the trials override, in today's terms.
    pub(super) fn base_config(&self, registry: &Registry) -> Result<Config, ConfigError> {
        self.read_config(
            registry,
            Node::read("config", self.base.to_string().as_bytes())?,
            Check::All,
        )
    }

    fn read_config(
        &self,
        registry: &Registry,
        document: Node,
        check: Check,
    ) -> Result<Config, ConfigError> {
        let origin = Origin { folder: self.modules.clone(), ..Origin::default() };
        read_stored_config(registry, origin, document, self.format_version, check)
    }

    /// The config of one trial, in today's terms.
    pub(super) fn trial_config(
        &self,
        base: &Config,
        overrides: &[String],
    ) -> Result<Config, ConfigError> {
        let config = base.with(&Vec::from_iter(overrides.iter().map(String::as_str)))?;
        // Version 1 allowed keys that have no effect. It shared no layers, even in a trial that
        // changes to the standard network.
        let is_standard = config.get("network.kind").is_some_and(|kind| kind == STANDARD);
        match self.format_version {
            1 if is_standard => config.with(&["network.shared=none"]),
            1 => Ok(config),
            _ => config.for_new_run(),
        }
    }

    /// In an adaptive search, the points of the trials that the plan lists.
    pub(super) fn first_points(&self) -> Vec<Point> {
        let Some(search) = &self.adaptive else { return Vec::new() };
        (0..self.trials.len()).map(|trial| search.space.random_trial(search.seed, trial)).collect()
    }

    /// The points that an adaptive search has stored in `folder`, from `first_trial` on.
    fn points_from(&self, folder: &Path, first_trial: usize) -> Result<Vec<Point>, RunError> {
        let mut points = Vec::new();
        while let Some(search) = &self.adaptive
            && let path = batch_file(folder, first_trial + points.len())
            && let Some(batch) = read_json::<Batch>(&path)?
        {
            let fits =
                !batch.points.is_empty() && batch.points.iter().all(|it| search.space.has(it));
            if !fits || batch.plan_sha256 != self.sha256() {
                return Err(foreign(path));
            }
            points.extend(batch.points);
        }
        Ok(points)
    }

    /// The standings at `rung` of a sweep that has this many `trials`, if the rung has been judged.
    fn standings(
        &self,
        folder: &Path,
        rung: u32,
        trials: usize,
    ) -> Result<Option<Vec<Standing>>, RunError> {
        let path = rung_file(folder, rung);
        let Some(json) = read_json::<Json>(&path)? else { return Ok(None) };
        let standings = match Ranking::deserialize(&json) {
            Ok(ranking) => (ranking.plan_sha256 == self.sha256()).then_some(ranking.standings),
            Err(_) => Vec::deserialize(&json).ok().filter(|_| self.format_version == 1),
        };
        let fits =
            |all: &Vec<Standing>| !all.is_empty() && all.iter().all(|one| one.trial < trials);
        standings.filter(fits).map(Some).ok_or_else(|| foreign(path))
    }

    fn sha256(&self) -> String {
        sha256(
            &serde_json::to_vec(&Self { modules: None, ..self.clone() }).expect("it is plain data"),
        )
    }
}

impl Sweep {
    /// The sweep that `folder` holds.
    pub fn open(registry: &Registry, folder: &Path) -> Result<Self, RunError> {
        let sweep = Self::new(registry, Plan::read(folder)?, &folder.join(PLAN))?;
        let mut sweep = Self { folder: folder.to_owned(), ..sweep };
        sweep.read_batches().map(|()| sweep)
    }

    /// Whether `folder` holds any sweep.
    pub fn is_kept_in(folder: &Path) -> bool {
        folder.join(PLAN).exists()
    }

    /// Whether a sweep in `folder` has a file of this `name`, or may come to.
    pub fn keeps(folder: &Path, name: &str) -> bool {
        let is_numbered = ["rung-", "batch-"].iter().any(|start| name.starts_with(start));
        Self::is_kept_in(folder) && ([PLAN, WINNER].contains(&name) || is_numbered)
    }

    /// Whether `folder` holds this very sweep.
    pub fn is_in(&self, folder: &Path) -> bool {
        Plan::read(folder).is_ok_and(|stored| {
            self.has_the_runs_of(&stored) && stored.objective == self.plan.objective
        })
    }

    /// Whether `stored` differs only in its objective, or in defaults that changed with a version.
    fn has_the_runs_of(&self, stored: &Plan) -> bool {
        let base =
            Plan { base: stored.base.clone(), ..self.plan.clone() }.base_config(&self.registry);
        let format_version = self.plan.format_version;
        let objective = self.plan.objective.clone();
        base.is_ok_and(|base| {
            let mut base = base.to_json();
            // Before version 3, a config that left `normalize` out normalised only actions.
            let was_left_out = base["normalize"] == to_mapping(&NormalizeConfig::default());
            if stored.format_version < 3 && was_left_out && self.plan.base["normalize"] == AUTO {
                base["normalize"] = AUTO.into();
            }
            let modules = self.plan.modules.clone();
            Plan { format_version, base, objective, modules, ..stored.clone() } == self.plan
        })
    }

    /// Takes a folder that holds this sweep or no sweep. The objective can change until it has
    /// decided something.
    pub fn settle(&mut self, folder: PathBuf) -> Result<(), RunError> {
        fs::create_dir_all(&folder).map_err(write_error(&folder))?;
        self.folder = folder.clone();
        let rankings = (0..MOST_RUNGS).map(|rung| rung_file(&folder, rung));
        let first_batch = batch_file(&folder, self.plan.trials.len());
        let rankings = rankings.chain([first_batch]).filter(|path| path.exists()).count();
        let winner = folder.join(WINNER);
        let is_taken = winner.exists() && rankings == 0;
        if !Self::is_kept_in(&folder) {
            if is_taken {
                return Err(read_error(winner)(
                    "the sweep would overwrite it; choose another folder",
                ));
            }
            (0..MOST_RUNGS).try_for_each(|rung| self.standings(rung).map(drop))?;
            write_json(&folder.join(PLAN), &self.plan)?;
        }
        let mut stored = Plan::read(&folder)?;
        let has_the_objective = stored.objective == self.plan.objective;
        if !self.has_the_runs_of(&stored) || (!has_the_objective && rankings > 0) {
            return Err(read_error(folder)("it holds another sweep; choose another folder"));
        }
        if !has_the_objective {
            stored.objective = self.plan.objective.clone();
            write_json(&folder.join(PLAN), &stored)?;
        }
        if stored.format_version != FORMAT_VERSION {
            *self = Self::open(&self.registry, &folder)?;
        }
        self.read_batches()
    }

    /// Adds the trials that an adaptive search has stored since the last call.
    pub(super) fn read_batches(&mut self) -> Result<(), RunError> {
        let Some(search) = self.plan.adaptive.clone() else { return Ok(()) };
        let points = self.plan.points_from(&self.folder, self.trials.len())?;
        Ok(points.into_iter().try_for_each(|point| self.add_point(&search.space, point))?)
    }

    /// Stores the trials from `first_trial` on.
    pub(super) fn write_batch(&self, first_trial: usize) -> Result<(), RunError> {
        let points = self.points[first_trial..].to_vec();
        write_json(
            &batch_file(&self.folder, first_trial),
            &Batch { plan_sha256: self.plan.sha256(), points },
        )
    }

    /// The standings at `rung`, the best first, if the rung has been judged.
    pub fn standings(&self, rung: u32) -> Result<Option<Vec<Standing>>, RunError> {
        let trials = self.plan.adaptive.as_ref().map_or(self.trials.len(), |search| search.trials);
        self.plan.standings(&self.folder, rung, trials)
    }

    pub(super) fn write_standings(
        &self,
        rung: u32,
        standings: Vec<Standing>,
    ) -> Result<Vec<Standing>, RunError> {
        let ranking = Ranking { plan_sha256: self.plan.sha256(), standings };
        write_json(&rung_file(&self.folder, rung), &ranking).map(|()| ranking.standings)
    }

    /// Writes a trial's config as the sweep's result, and returns its path. An existing file is left
    /// as it is, with a note if its settings differ.
    pub fn write_winner(&self, trial: usize, note: impl Fn(String)) -> Result<PathBuf, RunError> {
        let path = self.folder.join(WINNER);
        let config = self.configs[trial].without_unused()?;
        if !path.exists() {
            write_file(&path, config.to_yaml())?;
        } else if Node::open(&path)
            .and_then(|document| self.plan.read_config(&self.registry, document, Check::Own))
            .ok()
            .is_none_or(|there| there != self.configs[trial] && there != config)
        {
            note(format!("note: {} has been changed, and is left as it is", path.display()));
        }
        Ok(path)
    }
}
