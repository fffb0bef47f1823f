//! The names of the metrics that runs log.

use keyfold_rl::SettingError;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::yaml::suggestion;

pub(crate) const FINAL_RETURN: &str = "eval/mean_reward";
pub(crate) const TRAINING_RETURN: &str = "rollout/ep_rew_mean";
pub(crate) const SUCCESS_RATE: &str = "eval/success_rate";
pub(crate) const ELAPSED: &str = "time/time_elapsed";
/// The prefix of the metrics that an evaluation's environments report.
pub(crate) const EVALUATED: &str = "eval/env/";

/// What every run logs, whatever its algorithm and environment.
pub(crate) const ALWAYS_LOGGED: [&str; 6] = [
    FINAL_RETURN,
    "eval/mean_ep_length",
    TRAINING_RETURN,
    "rollout/ep_len_mean",
    "time/fps",
    ELAPSED,
];

/// What a plot's axis calls the metric `name`.
pub(crate) fn title_of(name: &str) -> &str {
    match name {
        FINAL_RETURN => "Evaluation return",
        TRAINING_RETURN => "Training return",
        SUCCESS_RATE => "Success rate",
        "rollout/success_rate" => "Success rate in training",
        "eval/mean_ep_length" => "Episode length",
        "rollout/ep_len_mean" => "Episode length in training",
        "train/loss" => "Loss",
        "train/policy_gradient_loss" | "train/policy_loss" => "Policy loss",
        "train/actor_loss" => "Actor loss",
        "train/value_loss" => "Value loss",
        "train/critic_loss" => "Critic loss",
        "train/q_value" => "Q-value",
        "train/explained_variance" => "Explained variance",
        "train/entropy" => "Entropy",
        "train/approx_kl" => "KL divergence",
        other => other,
    }
}

/// If `name` is a success rate, the return of the same episodes.
pub(crate) fn beside_success(name: &str) -> Option<&'static str> {
    match name {
        SUCCESS_RATE => Some(FINAL_RETURN),
        "rollout/success_rate" => Some(TRAINING_RETURN),
        _ => None,
    }
}

/// Which way a metric is better.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, clap::ValueEnum,
)]
#[serde(rename_all = "snake_case")]
pub enum Goal {
    /// More is better
    Max,
    /// Less is better
    Min,
}

impl Goal {
    /// The goal of a metric whose meaning is known: a return, a success rate or a loss.
    pub(crate) fn usual(name: &str) -> Option<Self> {
        let is_a_score =
            [FINAL_RETURN, TRAINING_RETURN, "rollout/ep_learner_rew_mean"].contains(&name);
        match is_a_score || beside_success(name).is_some() {
            true => Some(Self::Max),
            false => (name.starts_with("train/") && name.ends_with("loss")).then_some(Self::Min),
        }
    }

    /// `value`, with the sign that makes more better.
    pub fn signed(self, value: f64) -> f64 {
        if self == Self::Max { value } else { -value }
    }
}

/// Refuses a `name` for `key` that looks like one of keyfold's own metrics but is misspelt.
pub(crate) fn check_name(key: &str, name: &str) -> Result<(), SettingError> {
    let known = [&ALWAYS_LOGGED[..], &[SUCCESS_RATE]].concat();
    let is_ours = ["eval/", "time/"].iter().any(|start| name.starts_with(start));
    if !is_ours || known.contains(&name) || name.starts_with(EVALUATED) {
        return Ok(());
    }
    let advice = suggestion(name, "metrics of every run", &known);
    Err(SettingError::new(key, format!("cannot be `{name}`; {advice}")))
}
