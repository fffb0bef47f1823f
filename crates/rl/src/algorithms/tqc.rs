//! Truncated quantile critics (Kuznetsov et al. 2020, arXiv:2005.04269).
//!
//! It is [SAC](crate::sac) with critics that learn quantiles of the return. The target pools all
//! the quantiles and drops the highest, in place of taking the least critic.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::array::prelude::*;
use crate::dqn::quantile_loss;
use crate::off_policy::{Batch, Critics, Learner, OffPolicy, Sampling, Update, Updated};
use crate::sac::{Agent, Params};
use crate::{Actor, AlgorithmConfig, Networks, SacConfig, SettingError, Task, Unused};

/// The `tqc` section of a config.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct TqcConfig {
    /// SAC's keys.
    #[serde(flatten)]
    pub sac: SacConfig,
    /// How many quantiles each critic learns.
    pub quantiles: usize,
    /// How many of the highest a target leaves out, for each critic.
    pub dropped_quantiles: usize,
}

impl Default for TqcConfig {
    fn default() -> Self {
        Self { sac: SacConfig::default(), quantiles: 25, dropped_quantiles: 2 }
    }
}

/// `[B, kept]`: the atoms of equation 12 in the paper. `noise` is standard normal.
pub fn critic_targets(
    config: &TqcConfig,
    params: &Params,
    targets: &Critics,
    batch: &Batch,
    noise: &Array,
) -> Array {
    let next = &batch.next_inputs;
    let policy = params.actor.forward(params.critics.shared.forward(next)).gaussian().squashed();
    let (actions, log_probs) = policy.shift_with_log_prob(noise);
    let pooled =
        Array::concatenate(&targets.outputs(&targets.shared.forward(next).features, &actions), -1);
    let kept = targets.networks.len() * (config.quantiles - config.dropped_quantiles);
    let [rewards, discounts, costs] =
        [&batch.rewards, &batch.discounts, &(params.log_temperature.exp() * log_probs)]
            .map(|it| it.expand_dims(-1));
    rewards + discounts * (pooled.sort(-1).get(s![.., ..kept]) - costs)
}

/// The mean of equation 13 over the critics and the weighted rows, and each row's share of it.
pub fn critic_loss(critics: &mut Critics, batch: &Batch, targets: &Array) -> (Array, Array) {
    let features = critics.shared.train(&batch.inputs).features;
    let quantiles = Array::stack(&critics.train(&features, &batch.actions), 1);
    let losses = quantile_loss(&quantiles, &targets.expand_dims(1), Some(1.0)).mean_axis(1)
        / quantiles.shape()[2] as f64;
    ((&batch.weights * &losses).mean(), losses)
}

/// The loss of equation 15, in which nothing is dropped, and the log-densities of the actions that
/// standard normal `noise` draws.
pub fn actor_loss(
    actor: &mut Actor,
    critics: &Critics,
    log_temperature: &Array,
    batch: &Batch,
    noise: &Array,
) -> (Array, Array) {
    let features = critics.shared.forward(&batch.inputs).features;
    let (actions, log_probs) =
        actor.train(&features).gaussian().squashed().shift_with_log_prob(noise);
    let values = Array::concatenate(&critics.outputs(&features, &actions), -1).mean_axis(-1);
    ((log_temperature.exp() * &log_probs - values).mean(), log_probs)
}

impl Learner for TqcConfig {
    type Agent = Agent;
    type Exploration = Sampling;

    fn init(&self, key: Key, task: &Task) -> (Agent, Sampling) {
        Agent::new(&self.sac, key, task, self.quantiles)
    }

    /// A head is linear, so the mean of its quantiles is a head too.
    fn networks(&self, agent: &Agent, task: &Task) -> Networks {
        let mut networks = self.sac.networks(agent, task);
        for critic in &mut networks.critics {
            critic.head = tree::map(&critic.head, |leaf| leaf.mean_axis(keepdims(-1)));
        }
        networks
    }

    fn behaviour(&self, agent: &Agent, _: &Task) -> Option<Networks> {
        Some(Networks::new(agent.params.critics.shared.clone(), agent.params.actor.clone(), []))
    }

    fn learns_from_sequences(&self) -> bool {
        true
    }

    fn update(&self, mut agent: Agent, update: Update) -> Updated<Agent> {
        let Update { batch, learning_rate, progress, key, .. } = update;
        agent.params.follow_temperature(&self.sac.temperature, &progress);
        let [noise, next_noise] = key.split().map(|key| random::normal_like(key, &batch.actions));
        let targets = critic_targets(self, &agent.params, &agent.targets, &batch, &next_noise);
        agent.descend(
            &self.sac,
            (&learning_rate, &progress),
            |critics| critic_loss(critics, &batch, &targets),
            |actor, critics, log| actor_loss(actor, critics, log, &batch, &noise),
        )
    }

    fn sync_targets(&self, agent: &mut Agent) {
        self.sac.sync_targets(agent);
    }
}

impl AlgorithmConfig for TqcConfig {
    type Algorithm = OffPolicy<Self>;

    fn build(&self, task: &Task) -> Result<OffPolicy<Self>, SettingError> {
        let SacConfig { common, critics, .. } = self.sac;
        task.require_bounded_actions("tqc")?;
        Critics::check_sharing(task)?;
        self.sac.check()?;
        SettingError::check("quantiles", self.quantiles, 1..=256)?;
        SettingError::check("dropped_quantiles", self.dropped_quantiles, 0..=self.quantiles - 1)?;
        // Each row of a batch pairs every quantile with every other.
        let each = (critics * self.quantiles).pow(2);
        SettingError::check("batch_size", common.batch_size, 1..=((1 << 30) / each).min(1 << 24))?;
        SettingError::check_memory("quantiles", 16.0 * (each * common.batch_size) as f64)?;
        task.check_more_critics(critics, common.batch_size)?;
        OffPolicy::new(&common, task, *self)
    }

    fn unused(&self, task: &Task) -> Vec<Unused> {
        self.sac.unused(task)
    }
}
