//! `keyfold check`: what random play shows about a config's environment.

use std::fmt;
use std::time::Duration;

use indicatif::HumanCount;
use keyfold_envs::{CheckError, Checkup};
use serde::Serialize;

use super::Config;
use crate::report::{figure, table};

/// The check stops after this long, so a slow environment takes fewer steps than were asked for.
const TIME_BUDGET: Duration = Duration::from_secs(10);

/// What `keyfold check` prints.
#[derive(Debug, Serialize)]
pub struct EnvReport {
    observations: String,
    actions: String,
    has_masks: bool,
    /// Each agent's spaces, if there are several agents. The spaces above are then joint ones.
    #[serde(skip_serializing_if = "Option::is_none")]
    agents: Option<String>,
    steps: u64,
    episodes: usize,
    mean_return: Option<f64>,
    steps_per_second: f64,
    resumes_exactly: bool,
    pub(crate) faults: Vec<String>,
    notes: Vec<String>,
}

impl Config {
    /// As `keyfold check`.
    #[doc(hidden)]
    pub fn check_env(&self, steps: u64) -> Result<EnvReport, CheckError> {
        let found = Checkup::of(&self.env_factory(), steps, TIME_BUDGET)?;
        let episodes = found.episodes.len();
        let total: f64 = found.episodes.iter().map(|episode| episode.total_reward).sum();
        Ok(EnvReport {
            observations: found.observation_space.to_string(),
            actions: found.action_space.to_string(),
            has_masks: found.has_masks,
            agents: found.agents.map(|agents| agents.to_string()),
            steps: found.steps,
            episodes,
            mean_return: (episodes > 0).then(|| total / episodes as f64),
            steps_per_second: found.steps as f64 / found.time.as_secs_f64().max(1e-9),
            resumes_exactly: found.resumes_exactly,
            faults: found.faults.iter().map(CheckError::to_string).collect(),
            notes: found.notes,
        })
    }
}

impl fmt::Display for EnvReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let masks = if self.has_masks { ", with masks" } else { "" };
        let score =
            self.mean_return.map(|mean| format!(", with a mean return of {}", figure(mean)));
        let play = format!(
            "{} steps and {} episodes{}",
            HumanCount(self.steps),
            self.episodes,
            score.unwrap_or_default()
        );
        let resuming = if self.resumes_exactly { "exact" } else { "not exact" };
        let spaces = match &self.agents {
            Some(agents) => vec![("Agents", agents.clone())],
            None => vec![
                ("Observations", self.observations.clone()),
                ("Actions", format!("{}{masks}", self.actions)),
            ],
        };
        let rows = [
            ("Random play", play),
            (
                "Speed",
                format!("{} steps/s in one environment", HumanCount(self.steps_per_second as u64)),
            ),
            ("Resuming", resuming.into()),
        ];
        f.write_str(&table(&Vec::from_iter(
            spaces.into_iter().chain(rows).map(|(name, value)| vec![name.into(), value]),
        )))?;
        self.faults.iter().try_for_each(|fault| write!(f, "\nfault: {fault}"))?;
        self.notes.iter().try_for_each(|note| write!(f, "\nnote: {note}"))
    }
}
