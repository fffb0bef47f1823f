use keyfold_array::Array;
use keyfold_envs::Space;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::distributions::{Distribution, Mixed};
use crate::optim::OptimizerConfig;
use crate::returns::standardize_advantages;
use crate::{LearningConfig, Metrics, Schedule, SettingError, Task, Unused};

/// The keys that every on-policy section has. The defaults are PPO's.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct OnPolicyConfig {
    /// The optimiser's learning rate.
    pub learning_rate: Schedule,
    /// The optimiser, which trains both networks as one.
    pub optimizer: OptimizerConfig,
    /// The limit on the length of the entire gradient, if any.
    pub max_grad_norm: Option<f64>,
    /// The steps that each environment takes in a rollout.
    pub rollout_steps: usize,
    /// The discount.
    pub gamma: f64,
    /// The weight of the entropy bonus.
    pub entropy_coef: Schedule,
    /// The weight of the critic's mean squared error.
    pub value_coef: Schedule,
    /// Whether each update's advantages are standardised.
    pub normalize_advantages: bool,
    /// The logarithm of the first standard deviation of continuous actions, in halves of their range.
    pub log_std_init: f64,
    /// Whether their means go through `tanh`. By default they do only if the run starts from a policy
    /// whose means do.
    pub squash_means: Option<bool>,
    /// Whether their noise is a random function of the state (gSDE).
    pub sde: bool,
    /// The steps for which an environment keeps its noise function. With 0, for a rollout.
    pub sde_hold: u64,
    /// Whether the noise weights' standard deviations grow only logarithmically above 1.
    pub sde_expln: bool,
}

impl Default for OnPolicyConfig {
    fn default() -> Self {
        Self {
            learning_rate: Schedule::linear(2.5e-4, 0.0),
            optimizer: OptimizerConfig::adam(1e-5),
            max_grad_norm: Some(0.5),
            rollout_steps: 128,
            gamma: 0.99,
            entropy_coef: 0.01.into(),
            value_coef: 0.5.into(),
            normalize_advantages: true,
            log_std_init: 0.0,
            squash_means: None,
            sde: false,
            sde_hold: 0,
            sde_expln: false,
        }
    }
}

impl OnPolicyConfig {
    /// The keys that every algorithm has.
    pub fn learning(&self) -> LearningConfig {
        let Self { learning_rate, optimizer, max_grad_norm, gamma, .. } = *self;
        LearningConfig { learning_rate, optimizer, max_grad_norm, gamma }
    }

    pub(super) fn check(&self, task: &Task) -> Result<(), SettingError> {
        self.entropy_coef.check("entropy_coef", 0.0..=f64::MAX)?;
        self.value_coef.check("value_coef", 0.0..=f64::MAX)?;
        SettingError::check("log_std_init", self.log_std_init, -20.0..=20.0)?;
        if self.sde && task.action_space.floats().is_none() {
            return Err(SettingError::new(
                "sde",
                "is true, but the actions are discrete; set it to false",
            ));
        }
        let is_bounded = |space| matches!(space, Space::Box(bounds) if bounds.is_limited());
        if self.squash_means == Some(true) && !task.action_space.floats().is_none_or(is_bounded) {
            let problem =
                "is true, but the actions have no finite bounds to squash into; leave it out";
            return Err(SettingError::new("squash_means", problem));
        }
        Ok(())
    }

    /// The keys with no effect, for [`AlgorithmConfig::unused`](crate::AlgorithmConfig::unused).
    pub fn unused(&self, task: &Task) -> Vec<Unused> {
        let is_discrete = task.action_space.floats().is_none();
        let without_sde = Unused::when(!self.sde, "sde", &["sde_hold", "sde_expln"]);
        let without_std = Unused::when(is_discrete, "env", &["log_std_init", "squash_means"]);
        [without_sde, without_std, task.unused_in_network(None)].concat()
    }

    /// `advantages`, standardised if the config says so.
    pub fn prepare_advantages(&self, advantages: &Array) -> Array {
        if self.normalize_advantages {
            standardize_advantages(advantages)
        } else {
            advantages.clone()
        }
    }

    /// The mean of `value_coef * value_errors - objective - entropy_coef * entropy`, with its parts
    /// as metrics, when the share `progress` of the run is done. The arrays have a row for each step.
    pub fn loss(
        &self,
        objective: &Array,
        value_errors: &Array,
        policy: &Distribution,
        progress: &Array,
    ) -> (Array, Metrics) {
        let policy_loss = -objective.mean();
        let value_loss = value_errors.mean();
        let entropy_loss = -policy.entropy().mean();
        let total = &policy_loss
            + &value_loss * self.value_coef.coefficient(progress)
            + &entropy_loss * self.entropy_coef.coefficient(progress);
        let metrics = Metrics::new()
            .with_loss("train/policy_loss", policy_loss)
            .with_loss("train/value_loss", value_loss)
            .with_loss("train/entropy_loss", entropy_loss);
        match policy {
            Distribution::Gaussian(gaussian)
            | Distribution::Mixed(Mixed { continuous: Some(gaussian), .. }) => {
                (total, metrics.with("train/std", gaussian.std()))
            }
            _ => (total, metrics),
        }
    }
}
