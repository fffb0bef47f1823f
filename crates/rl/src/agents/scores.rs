//! The recent training returns of parts of a team.

use std::collections::{BTreeMap, VecDeque};

use keyfold_envs::{Agents, VecStep};
use serde::{Deserialize, Serialize};

use crate::Metrics;
use crate::metrics::named_for;
use crate::trainer::{RECENT_EPISODES, RECENT_RETURN};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Scores {
    /// Each agent's return so far, in each environment.
    returns: Vec<Vec<f64>>,
    /// The latest returns under each policy's name. Those under the empty name replace the team's.
    recent: BTreeMap<String, VecDeque<f64>>,
}

impl Scores {
    pub fn new(agents: &Agents, num_envs: usize) -> Self {
        Self { returns: vec![vec![0.0; agents.count()]; num_envs], recent: BTreeMap::new() }
    }

    pub fn abandon_episodes(&mut self) {
        self.returns.iter_mut().for_each(|returns| returns.fill(0.0));
    }

    /// Takes in `[T, N]` joint steps. For each episode that ends, `score` gets the environment's
    /// index and the agents' returns, and gives the named scores to keep.
    pub fn observe<'a>(
        &mut self,
        agents: &Agents,
        results: &VecStep,
        score: impl Fn(usize, &[f64]) -> Vec<(&'a str, f64)>,
    ) {
        let ended = results.ended();
        let joint = results.next_observations.array().as_bytes();
        let rows = joint.chunks(joint.len() / ended.size()).zip(ended.as_slice::<bool>());
        for ((row, &has_ended), env) in rows.zip((0..self.returns.len()).cycle()) {
            let returns = &mut self.returns[env];
            agents.add_rewards(row, returns);
            if has_ended {
                for (name, value) in score(env, returns) {
                    let recent = self.recent.entry(name.into()).or_default();
                    recent.push_back(value);
                    recent.drain(..recent.len().saturating_sub(RECENT_EPISODES));
                }
                returns.fill(0.0);
            }
        }
    }

    /// The mean of the latest returns under each name.
    pub fn metrics(&self) -> Metrics {
        self.recent.iter().fold(Metrics::new(), |metrics, (name, recent)| {
            metrics.with(
                if name.is_empty() { RECENT_RETURN.into() } else { named_for(RECENT_RETURN, name) },
                recent.iter().sum::<f64>() / recent.len() as f64,
            )
        })
    }
}
