//! What a sweep looks for.

use keyfold_rl::SettingError;
use serde::{Deserialize, Serialize};

use crate::metrics::{ALWAYS_LOGGED, FINAL_RETURN, Goal, check_name};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Objective {
    pub metric: String,
    pub by: By,
    /// The value to reach, for `steps_to`.
    pub threshold: Option<f64>,
    /// Which way the metric is better.
    pub goal: Goal,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum By {
    Final,
    Area,
    StepsTo,
}

impl Default for Objective {
    fn default() -> Self {
        Self { metric: FINAL_RETURN.into(), by: By::Final, threshold: None, goal: Goal::Max }
    }
}

impl Objective {
    /// Whether only a run can tell if the metric exists.
    pub fn is_in_doubt(&self) -> bool {
        !ALWAYS_LOGGED.contains(&self.metric.as_str())
    }

    pub fn check(&self) -> Result<(), SettingError> {
        check_name("objective.metric", &self.metric)?;
        match (self.by == By::StepsTo) == self.threshold.is_some() {
            true => Ok(()),
            false => Err(SettingError::new(
                "objective.threshold",
                "and `by: steps_to` go together; give both or neither",
            )),
        }
    }

    /// A run's score, and its final value, which breaks ties. `series` is not empty. A threshold
    /// that is not reached counts as `never` steps.
    pub fn score(&self, series: &[(u64, f64)], never: f64) -> [f64; 2] {
        let (steps, last) = series[series.len() - 1];
        let score = match self.by {
            By::Final => last,
            // Each value stands for the steps since the value before it.
            By::Area => {
                let starts = [0].into_iter().chain(series.iter().map(|point| point.0));
                starts
                    .zip(series)
                    .map(|(start, &(end, value))| (end - start) as f64 * value)
                    .sum::<f64>()
                    / steps as f64
            }
            By::StepsTo => {
                let threshold = self.goal.signed(self.threshold.unwrap_or_default());
                series
                    .iter()
                    .find(|point| self.goal.signed(point.1) >= threshold)
                    .map_or(never, |point| point.0 as f64)
            }
        };
        [score, last]
    }

    /// What [`Self::score`] gave, with signs that make more better.
    pub fn signed(&self, [score, last]: [f64; 2]) -> [f64; 2] {
        [
            if self.by == By::StepsTo { -score } else { self.goal.signed(score) },
            self.goal.signed(last),
        ]
    }

    pub fn describe(&self) -> String {
        match self.by {
            By::Final => format!("final {}", self.metric),
            By::Area => format!("{} averaged over the run", self.metric),
            By::StepsTo => format!(
                "steps until {} reaches {}",
                self.metric,
                self.threshold.unwrap_or_default()
            ),
        }
    }
}
