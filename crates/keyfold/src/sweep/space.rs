//! The settings that a sweep searches.

use keyfold_array::Key;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use crate::yaml::{Node, Value};
use crate::{Config, ConfigError};

/// Each key that is searched, with its values.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Space(pub Vec<(String, Axis)>);

/// A point of a [`Space`]: for each key, how far along its axis the value is, from 0 up to 1.
pub(super) type Point = Vec<f64>;

impl Space {
    /// The overrides that `point` stands for.
    pub fn overrides(&self, point: &[f64]) -> Vec<String> {
        let pairs = self.0.iter().zip(point);
        pairs.map(|((key, axis), &share)| format!("{key}={}", axis.at(share))).collect()
    }

    /// Whether `point` is in the space. A point or a space from a damaged file may not be sound.
    pub fn has(&self, point: &[f64]) -> bool {
        let is_sound = |(_, axis): &(String, Axis)| match axis {
            Axis::Choices(choices) => !choices.is_empty(),
            Axis::Range { ends: [low, high], .. } => low < high,
        };
        let is_inside = point.iter().all(|share| (0.0..1.0).contains(share));
        point.len() == self.0.len() && is_inside && self.0.iter().all(is_sound)
    }

    /// A uniformly random point.
    pub fn random_point(&self, key: Key) -> Point {
        let mut rng = key.into_rng();
        self.0.iter().map(|_| f64::from(rng.next_u32()) / 2f64.powi(32)).collect()
    }

    /// The point of a random search's `trial`.
    pub fn random_trial(&self, seed: u64, trial: usize) -> Point {
        self.random_point(Key::new(seed).into_stream().get(trial as u64))
    }

    /// The number of combinations of the choices.
    pub fn grid_size(&self) -> usize {
        self.0.iter().filter_map(|(_, axis)| axis.choices()).fold(1, usize::saturating_mul)
    }

    /// The point of a grid's `trial`. The last key changes fastest.
    pub fn grid_trial(&self, trial: usize) -> Point {
        let mut stride = self.grid_size();
        let share = |(_, axis): &(String, Axis)| {
            let count = axis.choices().unwrap_or(1);
            stride /= count;
            share_of_choice(trial / stride % count, count)
        };
        self.0.iter().map(share).collect()
    }
}

/// The middle of a choice's stretch of its axis.
pub(super) fn share_of_choice(choice: usize, count: usize) -> f64 {
    (choice as f64 + 0.5) / count as f64
}

/// The values that one key may take.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Axis {
    Choices(Vec<Json>),
    Range { ends: [f64; 2], is_log: bool, is_integer: bool },
}

impl Axis {
    pub fn read(key: &str, node: &Node, base: &Config) -> Result<Self, ConfigError> {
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

    /// The number of choices, unless the axis is a range.
    pub fn choices(&self) -> Option<usize> {
        match self {
            Self::Choices(choices) => Some(choices.len()),
            Self::Range { .. } => None,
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
