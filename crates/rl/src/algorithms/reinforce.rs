//! REINFORCE (Williams 1992), with or without a learnt baseline.
//!
//! Each iteration collects a long rollout, and takes one step that makes each action likelier in
//! proportion to the return that followed it. Where a time limit or the rollout's end cuts an
//! episode short, the baseline stands in for the rest. Without a baseline, the rest counts as 0.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::array::{Array, stop_gradient};
use crate::on_policy::{ActorCritic, Agent, Batch, Iteration, OnPolicy, OnPolicyConfig};
use crate::returns::discounted_returns;
use crate::{AlgorithmConfig, Metrics, Schedule, SettingError, Task, Unused};

/// The `reinforce` section of a config.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ReinforceConfig {
    /// The keys of every on-policy algorithm.
    #[serde(flatten)]
    pub common: OnPolicyConfig,
    /// Whether a critic's value is taken off each return.
    pub baseline: bool,
}

impl Default for ReinforceConfig {
    fn default() -> Self {
        let mut common = OnPolicyConfig::default();
        common.learning_rate = Schedule::linear(5e-3, 0.0);
        common.rollout_steps = 512;
        common.entropy_coef = 0.0.into();
        Self { common, baseline: true }
    }
}

/// Raises the log-probability of each action by its return less the baseline, and fits that.
pub fn loss(
    config: &ReinforceConfig,
    params: &mut ActorCritic,
    batch: &Batch,
    progress: &Array,
) -> (Array, Metrics) {
    let (policy, values) = params.train(batch);
    let surprises = &batch.returns - values;
    let objective = policy.log_prob(&batch.actions)
        * config.common.prepare_advantages(&stop_gradient(&surprises));
    let value_errors = if config.baseline { surprises.square() } else { surprises.zeros_like() };
    config.common.loss(&objective, &value_errors, &policy, progress)
}

impl AlgorithmConfig for ReinforceConfig {
    type Algorithm = OnPolicy;

    fn build(&self, task: &Task) -> Result<OnPolicy, SettingError> {
        let config @ Self { common, baseline } = *self;
        let new = if baseline { OnPolicy::new } else { OnPolicy::without_critic };
        new(&common, task, 1, move |agent: Agent, iteration: Iteration| {
            let batch =
                iteration.batch(|steps| discounted_returns(steps, common.gamma) - steps.values);
            let (agent, metrics) = agent.descend(&iteration.learning_rate, |params| {
                loss(&config, params, &batch, &iteration.progress)
            });
            (agent, iteration.report(&batch, metrics))
        })
    }

    fn unused(&self, task: &Task) -> Vec<Unused> {
        let network = task.unused_in_network((!self.baseline).then_some("baseline"));
        let value_coef = Unused::when(!self.baseline, "baseline", &["value_coef"]);
        [network, value_coef, self.common.unused(task)].concat()
    }
}
