//! CrossQ (Bhatt et al. 2024, arXiv:1902.05605).
//!
//! It is [SAC](crate::sac) with [batch renormalisation](crate::nn::BatchRenorm) in place of target
//! networks. A critic takes a batch and its successors in one pass, so that both have the same
//! statistics.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::array::prelude::*;
use crate::array::tree::Trained;
use crate::off_policy::{
    Batch, Critics, Learner, OffPolicy, OffPolicyConfig, Sampling, Update, Updated,
};
use crate::optim::{AdamConfig, Descent, OptimizerConfig};
use crate::sac::{Optimizers, Params, actor_loss, actor_metrics, check_temperature, q_value};
use crate::{
    Actor, AlgorithmConfig, Metrics, Networks, Output, Schedule, SettingError, Task, Unused,
};

/// The `crossq` section of a config.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct CrossqConfig {
    /// The keys of every off-policy algorithm.
    #[serde(flatten)]
    pub common: OffPolicyConfig,
    /// How many critics there are.
    pub critics: usize,
    /// The critics' updates for each of the actor's.
    pub policy_delay: u64,
    /// The weight of entropy. If it is learnt, this is its first value and takes no schedule.
    pub temperature: Schedule,
    /// Whether it is adjusted to keep the entropy at its target.
    pub learn_temperature: bool,
    /// The target of the entropy. By default it is minus the number of values in an action.
    pub target_entropy: Option<Schedule>,
    /// The share of the way that each batch moves the running statistics.
    pub renorm_momentum: f64,
    /// The number of updates in which a network normalises a batch by that batch's statistics alone.
    pub renorm_warmup: u32,
}

impl Default for CrossqConfig {
    fn default() -> Self {
        let mut common = OffPolicyConfig::default();
        let mut adam = AdamConfig::default();
        adam.beta1 = 0.5;
        common.optimizer = OptimizerConfig::Adam(adam);
        common.learning_rate = Schedule::constant(1e-3);
        Self {
            common,
            critics: 2,
            policy_delay: 3,
            temperature: 1.0.into(),
            learn_temperature: true,
            target_entropy: None,
            renorm_momentum: 0.01,
            renorm_warmup: 100_000,
        }
    }
}

/// Half the sum of the critics' mean squared errors, as in figure 2 of the paper, and each row's
/// error. `noise` is standard normal.
pub fn critic_loss(
    critics: &mut Critics,
    actor: &Actor,
    log_temperature: &Array,
    batch: &Batch,
    noise: &Array,
) -> (Array, Array) {
    let features = critics.shared.train(batch.joint_inputs()).features;
    let policy = actor.forward(stop_gradient(&features.split(2, 0)[1])).gaussian().squashed();
    let (next_actions, log_probs) = policy.shift_with_log_prob(noise);

    let outputs =
        critics.train(&features, &Array::concatenate(&[&batch.actions, &next_actions], 0));
    let halves = |which| Vec::from_iter(outputs.iter().map(|it| it.reshape([2, -1]).get(which)));
    let later = stop_gradient(&Array::stack(&halves(1), 0).min_axis(0));
    let targets = &batch.rewards + &batch.discounts * (later - log_temperature.exp() * log_probs);
    let (loss, errors) = Critics::squared_errors(&halves(0), &targets, &batch.weights);
    (0.5 * loss, errors)
}

/// All of CrossQ that is learnt.
#[derive(Clone, Debug, Tree)]
#[non_exhaustive]
pub struct Agent {
    /// The networks, with their statistics, and the temperature.
    pub params: Trained<Params>,
    #[tree(flatten)]
    optimizers: Optimizers,
}

impl Learner for CrossqConfig {
    type Agent = Agent;
    type Exploration = Sampling;

    fn init(&self, key: Key, task: &Task) -> (Agent, Sampling) {
        let outputs = (Output::Squashed([-20.0, 2.0]), [self.critics, 1]);
        let params = Params::with_normalized_networks(
            key,
            task,
            outputs,
            self.temperature.at(0.0),
            |network| network.with_batch_renorm(self.renorm_momentum, self.renorm_warmup),
        );
        let agent =
            Agent { optimizers: Optimizers::new(&self.common, &params), params: Trained(params) };
        (agent, Sampling::default())
    }

    fn networks(&self, agent: &Agent, _: &Task) -> Networks {
        agent.params.folded()
    }

    fn behaviour(&self, agent: &Agent, _: &Task) -> Option<Networks> {
        Some(agent.params.behaviour())
    }

    fn learns_from_sequences(&self) -> bool {
        true
    }

    fn update(&self, mut agent: Agent, update: Update) -> Updated<Agent> {
        let Update { batch, learning_rate, progress, key, .. } = update;
        agent.params.follow_temperature(&self.temperature, &progress);
        let noise = random::normal_like(key, &batch.actions);
        let Params { actor, critics, log_temperature, .. } = &mut *agent.params;
        let Descent { loss, aux: errors, .. } =
            agent.optimizers.critics.descend(critics, &learning_rate, |critics| {
                critic_loss(critics, actor, log_temperature, &batch, &noise)
            });
        Updated::new(agent, errors, Metrics::new().with_loss("train/critic_loss", loss))
    }

    fn delay(&self) -> Option<u64> {
        Some(self.policy_delay)
    }

    fn delayed_update(&self, mut agent: Agent, update: Update) -> (Agent, Metrics) {
        let Update { batch, learning_rate: rate, progress, key, .. } = update;
        let noise = random::normal_like(key, &batch.actions);
        let Params { actor, critics, log_temperature, .. } = &mut *agent.params;
        let Descent { loss, aux: log_probs, .. } =
            agent.optimizers.actor.descend(actor, &rate, |actor| {
                actor_loss(actor, critics, log_temperature, &batch, &noise)
            });
        let q_value = q_value(&loss, log_temperature, &log_probs);
        if self.learn_temperature {
            let target = self.target_entropy.unwrap_or((-(noise.shape()[1] as f64)).into());
            let shortfall = log_probs.mean() + target.coefficient(&progress);
            agent
                .optimizers
                .temperature
                .descend(log_temperature, &rate, |log| (-&*log * &shortfall, ()));
        }
        let metrics = actor_metrics(loss, q_value, &log_probs, log_temperature);
        (agent, metrics)
    }
}

impl AlgorithmConfig for CrossqConfig {
    type Algorithm = OffPolicy<Self>;

    fn build(&self, task: &Task) -> Result<OffPolicy<Self>, SettingError> {
        let batch_size = self.common.batch_size;
        task.require_bounded_actions("crossq")?;
        Critics::check_sharing(task)?;
        Critics::check_count(self.critics)?;
        // One row has no variance.
        SettingError::check("batch_size", batch_size, 2..=1 << 23)?;
        SettingError::check("policy_delay", self.policy_delay, 1..=1 << 20)?;
        check_temperature(&self.temperature, self.learn_temperature)?;
        self.target_entropy.map_or(Ok(()), |it| it.check("target_entropy", -1e6..=1e6))?;
        SettingError::check("renorm_momentum", self.renorm_momentum, 1e-6..=1.0)?;
        SettingError::check("renorm_warmup", self.renorm_warmup, 0..=16_000_000)?;
        // Each takes twice the rows.
        task.check_more_critics(2 * self.critics, batch_size)?;
        OffPolicy::new(&self.common, task, *self)
    }

    fn unused(&self, task: &Task) -> Vec<Unused> {
        [
            self.common.unused_with_critics(task),
            Unused::when(!self.learn_temperature, "learn_temperature", &["target_entropy"]),
        ]
        .concat()
    }
}
