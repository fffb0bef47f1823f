//! From a sweep's YAML to its trials.

use std::path::Path;

use keyfold_array::Key;
use keyfold_rl::SettingError;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use super::folder::FORMAT_VERSION;
use super::objective::Objective;
use super::{Halving, Plan};
use crate::config::{Check, Origin};
use crate::registry::to_mapping;
use crate::yaml::{Node, Section, Value};
use crate::{Config, ConfigError, Registry};

const MOST_TRIALS: usize = 10_000;
const MOST_RUNS: u64 = 100_000;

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
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Search {
    Grid,
    Random,
}

impl Default for Settings {
    fn default() -> Self {
        let (objective, halving) = Default::default();
        Self {
            search: Search::Grid,
            trials: 20,
            seed: 0,
            seeds: 3,
            fresh_seeds: 10,
            objective,
            halving,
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
        self.objective.check()
    }
}

/// The values that one key may take.
enum Axis {
    Choices(Vec<Json>),
    Range { ends: [f64; 2], is_log: bool, is_integer: bool },
}

impl Axis {
    fn read(key: &str, node: &Node, base: &Config) -> Result<Self, ConfigError> {
        let range = ["range", "log_range"]
            .into_iter()
            .find_map(|kind| Some((kind == "log_range", node.child(kind)?)));
        match (&node.value, range) {
            (Value::List(choices), _) if !choices.is_empty() => {
                Ok(Self::Choices(choices.iter().map(Node::to_json).collect()))
            }
            (Value::Map(entries), Some((is_log, ends))) if entries.len() == 1 => {
                let end = |at| ends.with(ends.child(at)?.value.number()?).to_json().as_f64();
                match (end("0"), end("1"), ends.child("2")) {
                    (Some(low), Some(high), None) if low < high && (low > 0.0 || !is_log) => {
                        let is_integer = takes_integers(key, ends, base);
                        Ok(Self::Range { ends: [low, high], is_log, is_integer })
                    }
                    _ => Err(node.error(format!(
                        "the range of `{key}` must be two rising numbers, and above 0 for \
                         `log_range`"
                    ))),
                }
            }
            (value, _) => Err(node.error(format!(
                "`space.{key}` is {value}, but must be a list of choices, `{{ range: [A, B] }}` \
                 or `{{ log_range: [A, B] }}`"
            ))),
        }
    }

    /// The value at `share`, which is from 0 up to 1.
    fn at(&self, share: f64) -> Json {
        match *self {
            Self::Choices(ref choices) => choices[(share * choices.len() as f64) as usize].clone(),
            Self::Range { ends: [low, high], is_log, is_integer } => {
                let top = high + f64::from(is_integer);
                let value = if is_log {
                    low * libm::pow(top / low, share)
                } else {
                    low + (top - low) * share
                };
                // Short figures make a tidier config, but a narrow range needs more digits.
                let narrowness = libm::log10(low.abs().max(high.abs()) / (high - low)) as usize;
                let digits = if narrowness < 2 { 3 } else { 3 + narrowness };
                let short = format!("{value:.digits$e}").parse().unwrap_or(value);
                if is_integer {
                    (value.floor() as i64).into()
                } else {
                    short.clamp(low, high).into()
                }
            }
        }
    }
}

/// Whether a range of `key` is of integers, which a checked config writes without a fraction.
fn takes_integers(key: &str, ends: &Node, base: &Config) -> bool {
    let lowercase = key.to_lowercase();
    let ends = ends.to_json();
    let ends = ends.as_array().into_iter().flatten();
    let is_as_given = ["env_options.", "wrappers."]
        .iter()
        .any(|it| lowercase.trim_start_matches("eval.").starts_with(it));
    let is_a_networks = lowercase.starts_with("network.");
    // An option of a class in Python has no type, so the way that the ends are written counts too.
    if (is_as_given && base.has_env_in_python()) || (is_a_networks && base.has_network_in_python())
    {
        return ends.clone().all(Json::is_i64) && base.get(key).is_some_and(|it| it.is_i64());
    }
    let number =
        |config: &Config| config.get(key).or(config.get(&lowercase)).filter(Json::is_number);
    // A key that is unset in the base shows its type once it has a value.
    let mut tried = ends.filter_map(|end| number(&base.with(&[&format!("{key}={end}")]).ok()?));
    number(base).or_else(|| tried.next()).is_some_and(|value| !value.is_f64())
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
fn base(registry: &Registry, path: &Path, file: &Node) -> Result<Config, ConfigError> {
    let node = file
        .child("base")
        .ok_or_else(|| file.error("`base` is missing; name a config file or a preset"))?;
    let overrides: Vec<String> = entries(file, "set")?
        .iter()
        .map(|(key, node)| format!("{key}={}", node.to_json()))
        .collect();
    let overrides: Vec<&str> = overrides.iter().map(String::as_str).collect();
    let config = match &node.value {
        Value::Text(name) => {
            let beside = path.with_file_name(name);
            let source = if beside.is_file() { &beside } else { Path::new(name) };
            let origin = Origin::beside(if source.is_file() { source } else { path });
            registry.open(&origin, source, &overrides)
        }
        _ => (registry.read_document(&Origin::beside(path), node.clone(), &[], Check::All))
            .and_then(|config| config.with(&overrides)),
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

pub(super) fn read(registry: &Registry, path: &Path) -> Result<Plan, ConfigError> {
    let file = Node::open(path)?;
    let defaults = to_mapping(&Settings::default());
    let mut keys = defaults.clone();
    ["base", "set", "space"].into_iter().for_each(|key| keys[key] = Json::Null);
    let root = Section::root(&file, &keys);
    root.check_keys(&keys)?;
    let (settings, base): (Settings, _) = (root.read(&defaults)?, base(registry, path, &file)?);
    let space = entries(&file, "space")?;
    if space.is_empty() {
        return Err(
            file.error("`space` is missing; give keys to search, such as `ppo.clip: [0.1, 0.2]`")
        );
    }

    for (key, node) in space.iter().chain(entries(&file, "set")?).filter(|_| base.names_code()) {
        node.check_words(key)?;
    }

    let mut axes = Vec::new();
    let mut grid = 1usize;
    for (key, node) in space {
        if key.eq_ignore_ascii_case("seed") {
            return Err(node.error(
                "a seed is not a setting to search; `seeds` says how many each trial gets",
            ));
        }
        let axis = Axis::read(key, node, &base)?;
        match (&axis, settings.search) {
            (Axis::Choices(choices), Search::Grid) => grid = grid.saturating_mul(choices.len()),
            (_, Search::Grid) => {
                return Err(node.error(format!("`{key}` is a range, which needs `search: random`")));
            }
            _ => {}
        }
        axes.push(axis);
    }
    if let Some(node) = file.child("seed").filter(|_| settings.search == Search::Grid) {
        return Err(node.error(
            "`seed` draws the trials of `search: random`; for the runs' first seed, use `set: { seed: N }`",
        ));
    }
    let factor = file.child("halving").and_then(|halving| halving.child("factor"));
    if let Some(node) = factor.filter(|_| settings.halving.rungs == 1) {
        return Err(
            node.error("`halving.factor` has no effect with one rung; raise `halving.rungs`")
        );
    }
    let count = match (settings.search, file.child("trials")) {
        (Search::Random, _) => settings.trials,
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

    let keys = Key::new(settings.seed).into_stream();
    let trial = |index: usize| {
        let mut rng = keys.get(index as u64).into_rng();
        let mut stride = grid;
        let value = |axis: &Axis| match (axis, settings.search) {
            (Axis::Choices(choices), Search::Grid) => {
                stride /= choices.len();
                choices[index / stride % choices.len()].clone()
            }
            _ => axis.at(f64::from(rng.next_u32()) / 2f64.powi(32)),
        };
        space
            .iter()
            .zip(axes.iter().map(value))
            .map(|((key, _), value)| format!("{key}={value}"))
            .collect()
    };
    let Settings { seeds, fresh_seeds, halving, .. } = settings;
    let trials = (0..count).map(trial).collect();
    Ok(Plan {
        format_version: FORMAT_VERSION,
        base: base.to_json(),
        trials,
        seeds,
        fresh_seeds,
        objective: settings.objective,
        halving,
        modules: base
            .origin
            .folder
            .clone()
            .filter(|_| base.names_code() || base.settings.dataset.is_some()),
    })
}
