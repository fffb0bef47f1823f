//! Proximal policy optimisation (Schulman et al. 2017, arXiv:1707.06347).
//!
//! Each iteration collects a rollout, estimates its advantages, and descends the clipped loss over
//! several shuffled passes.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::array::prelude::*;
use crate::distributions::Distribution;
use crate::on_policy::{
    ActorCritic, Agent, Batch, Iteration, Loss, Minibatches, OnPolicy, OnPolicyConfig,
};
use crate::returns::gae;
use crate::{AlgorithmConfig, Metrics, Schedule, SettingError, Task, Unused};

/// The `ppo` section of a config.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct PpoConfig {
    /// The keys of every on-policy algorithm.
    #[serde(flatten)]
    pub common: OnPolicyConfig,
    /// The passes over each rollout.
    pub epochs: usize,
    /// The updates in each pass. It must divide the rollout's steps, or if recurrent, `num_envs`.
    pub minibatches: usize,
    /// If set, the steps in each update instead. Any steps left over make a smaller update. With
    /// recurrent layers it must be a multiple of `rollout_steps`.
    pub minibatch_size: Option<usize>,
    /// How far advantages look ahead: 0 is one step, and 1 the entire episode.
    pub gae_lambda: Schedule,
    /// How far the ratio of an action's probabilities may move from 1 before the loss clips it.
    pub clip: Schedule,
    /// How far a value may move from the rollout's before the loss stops rewarding it, if limited.
    pub value_clip: Option<Schedule>,
    /// Which error counts when values are clipped.
    pub value_clip_style: ValueClipStyle,
    /// If set, an iteration's updates stop once `approx_kl` passes 1.5 times this.
    pub target_kl: Option<f64>,
}

/// The two forms of value clipping in use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ValueClipStyle {
    /// The larger of the clipped and the plain error, as in CleanRL.
    Max,
    /// The clipped error alone, as in Stable-Baselines3.
    Only,
}

impl Default for PpoConfig {
    fn default() -> Self {
        Self {
            common: OnPolicyConfig::default(),
            epochs: 4,
            minibatches: 4,
            minibatch_size: None,
            gae_lambda: 0.95.into(),
            clip: Schedule::constant(0.2),
            value_clip: None,
            value_clip_style: ValueClipStyle::Max,
            target_kl: None,
        }
    }
}

/// The terms of the loss of equation 9 in the paper. The arrays have a row for each step.
#[derive(Clone, Debug, Tree)]
#[non_exhaustive]
pub struct Terms {
    /// The clipped objective of equation 7, which is to be raised.
    pub surrogate: Array,
    /// The critic's squared errors.
    pub value_errors: Array,
    /// The policy now, whose entropy is to be raised.
    pub policy: Distribution,
    /// The logarithm of each action's probability now, over its probability in the rollout.
    pub log_ratio: Array,
    /// The advantages, standardised if the config says so.
    pub advantages: Array,
    /// The clip at this point of the run: a scalar.
    pub clip: Array,
    /// The share of the run that is done: a scalar.
    pub progress: Array,
}

impl Terms {
    /// The terms for `batch`, when the share `progress` of the run is done.
    pub fn new(
        config: &PpoConfig,
        params: &mut ActorCritic,
        batch: &Batch,
        progress: &Array,
    ) -> Self {
        let (policy, values) = params.train(batch);
        let advantages = config.common.prepare_advantages(&batch.advantages);
        let clip = config.clip.trace(progress);
        let log_ratio = policy.log_prob(&batch.actions) - &batch.old_log_probs;
        let ratio = log_ratio.exp();
        let surrogate =
            (&ratio * &advantages).minimum(ratio.clip(1 - &clip, 1 + &clip) * &advantages);

        let mut value_errors = (&values - &batch.returns).square();
        if let Some(limit) = config.value_clip.map(|limit| limit.trace(progress)) {
            let moved = (values - &batch.old_values).clip(-&limit, limit);
            let clipped = (&batch.old_values + moved - &batch.returns).square();
            value_errors = match config.value_clip_style {
                ValueClipStyle::Max => value_errors.maximum(clipped),
                ValueClipStyle::Only => clipped,
            };
        }
        let progress = progress.clone();
        Self { surrogate, value_errors, policy, log_ratio, advantages, clip, progress }
    }

    /// Terms of zeros for the steps of `policy`, to try a loss on.
    pub fn zeros(policy: Distribution) -> Self {
        let zeros = policy.entropy().zeros_like();
        let [surrogate, value_errors, log_ratio, advantages] = [(); 4].map(|()| zeros.clone());
        let [clip, progress] = [0.0; 2].map(Array::from);
        Self { surrogate, value_errors, policy, log_ratio, advantages, clip, progress }
    }

    /// Each step's estimate of the KL divergence from the old policy.
    pub fn approx_kl(&self) -> Array {
        self.log_ratio.exp() - 1 - &self.log_ratio
    }

    /// Their weighted sum, with its parts as metrics.
    pub fn loss(&self, config: &PpoConfig) -> (Array, Metrics) {
        let (loss, metrics) =
            config.common.loss(&self.surrogate, &self.value_errors, &self.policy, &self.progress);
        let change = self.log_ratio.exp() - 1;
        let metrics = metrics
            .renamed("train/policy_loss", "train/policy_gradient_loss")
            .with("train/clip_fraction", change.abs().greater(&self.clip));
        (loss, metrics)
    }
}

/// One iteration of the paper's Algorithm 1, once the actors have run the old policy for `T` steps.
fn update(
    config: &PpoConfig,
    minibatches: &Minibatches,
    loss: impl Fn(Terms) -> (Array, Metrics),
    agent: Agent,
    iteration: Iteration,
) -> (Agent, Metrics) {
    // Compute the advantage estimates.
    let lambda = config.gae_lambda.coefficient(&iteration.progress);
    let batch = iteration.batch(|steps| gae(steps, config.common.gamma, lambda));

    // Optimise the surrogate, with `K` epochs and minibatches of `M` steps.
    let (agent, metrics) = minibatches.descend(agent, &batch, &iteration, |params, minibatch| {
        let terms = Terms::new(config, params, minibatch, &iteration.progress);
        let approx_kl = terms.approx_kl();
        Loss::from(loss(terms)).with_kl(&approx_kl)
    });

    // The new policy is the next iteration's old policy.
    (agent, iteration.report(&batch, metrics))
}

impl PpoConfig {
    /// PPO with another loss: `loss` gets the usual terms, to change and sum.
    ///
    /// ```
    /// # use keyfold_rl::{*, envs::Space};
    /// # let task = Task::new(&Space::unbounded([4]), &Space::Discrete(2), &Setup::new(1000, 4))?;
    /// let config = PpoConfig::default();
    /// let unclipped = config.build_with(&task, move |mut terms| {
    ///     terms.surrogate = terms.log_ratio.exp() * &terms.advantages;
    ///     terms.loss(&config)
    /// })?;
    /// # Ok::<(), SettingError>(())
    /// ```
    pub fn build_with(
        &self,
        task: &Task,
        loss: impl Fn(Terms) -> (Array, Metrics) + 'static,
    ) -> Result<OnPolicy, SettingError> {
        let config @ Self { common, epochs, minibatches, minibatch_size, target_kl, .. } = *self;
        self.gae_lambda.check("gae_lambda", 0.0..=1.0)?;
        self.clip.check("clip", 0.0..=f64::MAX)?;
        self.value_clip.map_or(Ok(()), |clip| clip.check("value_clip", 0.0..=f64::MAX))?;
        SettingError::check_positive("target_kl", target_kl.unwrap_or(1.0))?;
        let minibatches =
            Minibatches::new(task, common.rollout_steps, epochs, minibatches, minibatch_size)?
                .with_max_kl(target_kl.map(|target| 1.5 * target));
        OnPolicy::new(&common, task, minibatches.count(), move |agent, iteration| {
            update(&config, &minibatches, &loss, agent, iteration)
        })
    }
}

impl AlgorithmConfig for PpoConfig {
    type Algorithm = OnPolicy;

    fn build(&self, task: &Task) -> Result<OnPolicy, SettingError> {
        let config = *self;
        self.build_with(task, move |terms| terms.loss(&config))
    }

    fn unused(&self, task: &Task) -> Vec<Unused> {
        let by_size =
            Unused::when(self.minibatch_size.is_some(), "minibatch_size", &["minibatches"]);
        [self.common.unused(task), by_size].concat()
    }
}
