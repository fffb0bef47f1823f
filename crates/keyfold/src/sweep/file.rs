//! From a sweep's YAML to its trials.

use std::path::{Path, PathBuf};

use keyfold_rl::SettingError;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use super::adaptive::Adaptive;
use super::folder::FORMAT_VERSION;
use super::objective::Objective;
use super::space::{Axis, Space};
use super::{GivenCode, Halving, Plan};
use crate::config::{Check, Origin};
use crate::registry::to_mapping;
use crate::yaml::{Node, Section, Value};
use crate::{Config, ConfigError, Registry};

const MOST_TRIALS: usize = 10_000;
const MOST_RUNS: u64 = 100_000;

/// Where a sweep is described, and what replaces parts of that description.
#[derive(Clone, Debug, Default)]
pub struct SweepSource {
    /// The sweep's file. With `text`, this is only a name for errors and for the sweep's folder.
    pub file: PathBuf,
    /// The YAML, if it is not in a file.
    pub text: Option<String>,
    /// Overrides of the base config, which apply before the sweep's own `set`.
    pub overrides: Vec<String>,
}

impl From<&Path> for SweepSource {
    fn from(file: &Path) -> Self {
        Self { file: file.to_owned(), ..Self::default() }
    }
}

/// The keys besides `base`, `set` and `space`.
#[derive(Serialize, Deserialize)]
struct Settings {
    search: Search,
    trials: usize,
    seed: u64,
    seeds: u64,
    fresh_seeds: u64,
    objective: Objective,
    halving: Halving,
    tpe: Tpe,
}

/// The options of `search: tpe`.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(default)]
struct Tpe {
    random_trials: usize,
    batch: usize,
}

impl Default for Tpe {
    fn default() -> Self {
        Self { random_trials: 10, batch: 4 }
    }
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Search {
    Grid,
    Random,
    Tpe,
}

impl Default for Settings {
    fn default() -> Self {
        let (objective, halving, tpe) = Default::default();
        Self {
            search: Search::Grid,
            trials: 20,
            seed: 0,
            seeds: 3,
            fresh_seeds: 10,
            objective,
            halving,
            tpe,
        }
    }
}

impl Settings {
    fn check(&self, trials: usize) -> Result<(), SettingError> {
        SettingError::check("trials", self.trials, 1..=MOST_TRIALS)?;
        SettingError::check("seeds", self.seeds, 1..=MOST_RUNS / trials.max(1) as u64)?;
        SettingError::check("fresh_seeds", self.fresh_seeds, 1..=MOST_RUNS)?;
        SettingError::check("halving.rungs", self.halving.rungs, 1..=10)?;
        SettingError::check("halving.factor", self.halving.factor, 2..=10)?;
        if self.search == Search::Tpe {
            SettingError::check("tpe.batch", self.tpe.batch, 1..=MOST_TRIALS)?;
            SettingError::check("tpe.random_trials", self.tpe.random_trials, 1..=MOST_TRIALS)?;
            if self.trials <= self.tpe.random_trials {
                let problem = format!(
                    "is {}, but the first {} trials are random; raise it, or lower `tpe.random_trials`",
                    self.trials, self.tpe.random_trials
                );
                return Err(SettingError::new("trials", problem));
            }
        }
        self.objective.check()
    }
}

fn entries<'a>(file: &'a Node, key: &str) -> Result<&'a [(String, Node)], ConfigError> {
    match file.child(key).map(|node| (node, &node.value)) {
        None | Some((_, Value::Null)) => Ok(&[]),
        Some((_, Value::Map(entries))) => Ok(entries),
        Some((node, value)) => Err(node.error(format!(
            "`{key}` is {value}, but must be a mapping from keys such as `ppo.clip`"
        ))),
    }
}

/// A file beside the sweep's, a preset, or a config in place, with `set` applied.
fn base(registry: &Registry, source: &SweepSource, file: &Node) -> Result<Config, ConfigError> {
    let path = &source.file;
    let node = file
        .child("base")
        .ok_or_else(|| file.error("`base` is missing; name a config file or a preset"))?;
    let set = entries(file, "set")?.iter().map(|(key, node)| format!("{key}={}", node.to_json()));
    let overrides: Vec<String> = source.overrides.iter().cloned().chain(set).collect();
    let overrides: Vec<&str> = overrides.iter().map(String::as_str).collect();
    let config = match &node.value {
        Value::Text(name) => {
            let beside = path.with_file_name(name);
            let source = if beside.is_file() { &beside } else { Path::new(name) };
            let origin = Origin::beside(if source.is_file() { source } else { path });
            registry.open(&origin, source, &overrides)
        }
        _ => registry.read_document(&Origin::beside(path), node.clone(), &overrides, Check::All),
    };
    config.map_err(|error| {
        match error
            .place
            .strip_prefix("--set ")
            .and_then(|text| file.child("set")?.child(text.split('=').next()?))
        {
            Some(setting) => setting.error(error.problem),
            None => node.error(format!("in `base`, {error}")),
        }
    })
}

pub(super) fn read(registry: &Registry, source: &SweepSource) -> Result<Plan, ConfigError> {
    let file = match &source.text {
        Some(text) => Node::read(&source.file.display().to_string(), text.as_bytes())?,
        None => Node::open(&source.file)?,
    };
    let defaults = to_mapping(&Settings::default());
    let mut keys = defaults.clone();
    ["base", "set", "space"].into_iter().for_each(|key| keys[key] = Json::Null);
    let root = Section::root(&file, &keys);
    root.check_keys(&keys)?;
    let (settings, base): (Settings, _) = (root.read(&defaults)?, base(registry, source, &file)?);
    let space = entries(&file, "space")?;
    if space.is_empty() {
        return Err(
            file.error("`space` is missing; give keys to search, such as `ppo.clip: [0.1, 0.2]`")
        );
    }

    for (key, node) in space.iter().chain(entries(&file, "set")?).filter(|_| base.names_code()) {
        node.check_words(key)?;
    }

    for (key, node) in space.iter().chain(entries(&file, "set")?) {
        let is_given =
            |given: &String| given.split('=').next().is_some_and(|it| it.eq_ignore_ascii_case(key));
        if source.overrides.iter().any(is_given) {
            return Err(
                node.error(format!("`{key}` is also given from Python; leave one of the two out"))
            );
        }
    }

    let mut axes = Vec::new();
    for (key, node) in space {
        if key.eq_ignore_ascii_case("seed") {
            return Err(node.error(
                "a seed is not a setting to search; `seeds` says how many each trial gets",
            ));
        }
        let axis = Axis::read(key, node, &base)?;
        if settings.search == Search::Grid && axis.choices().is_none() {
            return Err(node.error(format!(
                "`{key}` is a range, which needs `search: random` or `search: tpe`"
            )));
        }
        axes.push((key.clone(), axis));
    }
    let space = Space(axes);
    let grid = space.grid_size();
    if let Some(node) = file.child("seed").filter(|_| settings.search == Search::Grid) {
        return Err(node.error(
            "`seed` draws the trials of `search: random`; for the runs' first seed, use `set: { seed: N }`",
        ));
    }
    if let Some(node) = file.child("tpe").filter(|_| settings.search != Search::Tpe) {
        return Err(node.error("`tpe` has no effect without `search: tpe`"));
    }
    let factor = file.child("halving").and_then(|halving| halving.child("factor"));
    if let Some(node) = factor.filter(|_| settings.halving.rungs == 1) {
        return Err(
            node.error("`halving.factor` has no effect with one rung; raise `halving.rungs`")
        );
    }
    let count = match (settings.search, file.child("trials")) {
        (Search::Random | Search::Tpe, _) => settings.trials,
        (Search::Grid, Some(node)) => {
            return Err(node.error("`trials` needs `search: random`; a grid tries everything"));
        }
        _ if grid > MOST_TRIALS => {
            return Err(
                file.error(format!("the grid has over {MOST_TRIALS} trials; use `search: random`"))
            );
        }
        _ => grid,
    };
    settings.check(count).map_err(|error| ConfigError {
        place: file.place_of(&error.key).into(),
        problem: error.to_string(),
    })?;

    let Settings { search, seed, seeds, fresh_seeds, halving, tpe, .. } = settings;
    let trial = |trial: usize| match search {
        Search::Grid => space.overrides(&space.grid_trial(trial)),
        _ => space.overrides(&space.random_trial(seed, trial)),
    };
    let is_adaptive = search == Search::Tpe;
    let trials = (0..if is_adaptive { tpe.random_trials } else { count }).map(trial).collect();
    Ok(Plan {
        format_version: FORMAT_VERSION,
        base: base.to_json(),
        trials,
        seeds,
        fresh_seeds,
        objective: settings.objective,
        halving,
        adaptive: is_adaptive.then_some(Adaptive { space, seed, trials: count, batch: tpe.batch }),
        given_code: GivenCode::default(),
        modules: base
            .origin
            .folder
            .clone()
            .filter(|_| base.names_code() || base.settings.dataset.is_some()),
    })
}
