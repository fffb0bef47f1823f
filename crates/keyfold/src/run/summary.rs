use std::fmt;

use indicatif::HumanCount;
use serde::{Deserialize, Serialize};

/// What a run achieved. With `--json`, the command line prints this.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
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
    /// The final policy's mean return, acting greedily unless `eval.sampled` is set. It is NaN if
    /// `eval.episodes` is 0.
    #[serde(deserialize_with = "nan_for_null")]
    pub eval_return: f64,
    /// The mean return with sampled actions, if that clearly differs from the greedy return.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sampled_return: Option<f64>,
    /// The SHA-256 of the final parameters.
    pub digest: String,
    /// How many of the evaluation's episodes were cut off by `eval.max_steps` or its default.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub cut_episodes: usize,
}

fn nan_for_null<'de, D: serde::Deserializer<'de>>(value: D) -> Result<f64, D::Error> {
    Ok(Option::deserialize(value)?.unwrap_or(f64::NAN))
}

fn is_zero(count: &usize) -> bool {
    *count == 0
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { run, steps, seconds, steps_per_second, eval_return, digest, .. } = self;
        let sampled =
            self.sampled_return.map(|mean| format!(" (greedy; {mean:.2} with sampled actions)"));
        let score = match eval_return.is_nan() {
            true => "not evaluated".to_owned(),
            false => format!(
                "return {eval_return:.2}{}{}",
                sampled.unwrap_or_default(),
                cut_episodes(self.cut_episodes)
            ),
        };
        let [steps, speed] = [*steps, *steps_per_second].map(HumanCount);
        write!(
            f,
            "{run}: {score} after {steps} steps in {seconds:.1} s ({speed} steps/s), digest {digest:.12}"
        )
    }
}

/// The remark that follows a score if episodes were cut off.
pub(super) fn cut_episodes(count: usize) -> String {
    if count > 0 { format!(" (with {count} episodes cut off)") } else { String::new() }
}
