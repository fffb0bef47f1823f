//! Advantage actor-critic: the synchronous form of A3C (Mnih et al. 2016, arXiv:1602.01783).
//!
//! Each iteration collects a short rollout, and takes one step down the loss of all of it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::array::Array;
use crate::on_policy::{ActorCritic, Batch, OnPolicy, OnPolicyConfig};
use crate::optim::{OptimizerConfig, RmsPropConfig};
use crate::returns::gae;
use crate::{AlgorithmConfig, Metrics, Schedule, SettingError, Task, Unused};

/// The `a2c` section of a config.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct A2cConfig {
    /// The keys of every on-policy algorithm.
    #[serde(flatten)]
    pub common: OnPolicyConfig,
    /// How far advantages look ahead: 0 is one step, and 1 the entire rollout.
    pub gae_lambda: Schedule,
}

impl Default for A2cConfig {
    fn default() -> Self {
        let mut common = OnPolicyConfig::default();
        common.learning_rate = Schedule::constant(7e-4);
        common.optimizer = OptimizerConfig::RmsProp(RmsPropConfig::default());
        common.rollout_steps = 5;
        common.entropy_coef = 0.0.into();
        common.normalize_advantages = false;
        Self { common, gae_lambda: 1.0.into() }
    }
}

/// Raises the log-probability of each action by its advantage, and fits the critic.
pub fn loss(
    config: &A2cConfig,
    params: &mut ActorCritic,
    batch: &Batch,
    progress: &Array,
) -> (Array, Metrics) {
    let (policy, values) = params.train(batch);
    let objective =
        policy.log_prob(&batch.actions) * config.common.prepare_advantages(&batch.advantages);
    let value_errors = (values - &batch.returns).square();
    config.common.loss(&objective, &value_errors, &policy, progress)
}

impl AlgorithmConfig for A2cConfig {
    type Algorithm = OnPolicy;

    fn build(&self, task: &Task) -> Result<OnPolicy, SettingError> {
        let config @ Self { common, gae_lambda } = *self;
        gae_lambda.check("gae_lambda", 0.0..=1.0)?;
        OnPolicy::new(&common, task, 1, move |agent, iteration| {
            let lambda = gae_lambda.coefficient(&iteration.progress);
            let batch = iteration.batch(|steps| gae(steps, common.gamma, lambda));
            let (agent, metrics) = agent.descend(&iteration.learning_rate, |params| {
                loss(&config, params, &batch, &iteration.progress)
            });
            (agent, iteration.report(&batch, metrics))
        })
    }

    fn unused(&self, task: &Task) -> Vec<Unused> {
        self.common.unused(task)
    }
}
