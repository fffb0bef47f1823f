//! Proximal policy optimisation (Schulman et al. 2017, arXiv:1707.06347).
//!
//! Each iteration collects a rollout, estimates its advantages, and descends the clipped loss over
//! several shuffled passes.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::array::prelude::*;
use crate::distributions::Distribution;
use crate::on_policy::{Batch, Learner, OnPolicy, OnPolicyConfig, Params};
use crate::returns::gae;
use crate::{AlgorithmConfig, Metrics, Schedule, SettingError, Task};

/// The `ppo` section of a config.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct PpoConfig {
    /// The keys of every on-policy algorithm.
    #[serde(flatten)]
    pub common: OnPolicyConfig,
    /// The passes over each rollout.
    pub epochs: usize,
    /// The updates in each pass. It must divide the rollout's steps.
    pub minibatches: usize,
    /// How far advantages look ahead: 0 is one step, and 1 the whole episode.
    pub gae_lambda: f64,
    /// How far an action's chance may move, as a ratio from 1, before the loss stops rewarding it.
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
            gae_lambda: 0.95,
            clip: Schedule::constant(0.2),
            value_clip: None,
            value_clip_style: ValueClipStyle::Max,
            target_kl: None,
        }
    }
}

/// The terms of the loss of equation 9 in the paper. The arrays have a row for each step.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Terms {
    /// The clipped objective of equation 7, which is to be raised.
    pub surrogate: Array,
    /// The critic's squared errors.
    pub value_errors: Array,
    /// The policy now, whose entropy is to be raised.
    pub policy: Distribution,
    /// The logarithm of each action's chance now over its chance then.
    pub log_ratio: Array,
    /// The advantages, standardised if the config says so.
    pub advantages: Array,
    /// The clip at this point of the run: a scalar.
    pub clip: Array,
}

impl Terms {
    /// The terms for `batch`, when the share `progress` of the run is done.
    pub fn new(config: &PpoConfig, params: &Params, batch: &Batch, progress: &Array) -> Self {
        let (advantages, clip) =
            (config.common.prepare(&batch.advantages), config.clip.trace(progress));
        let policy = params.actor.distribution(&batch.features);
        let log_ratio = policy.log_prob(&batch.actions) - &batch.old_log_probs;
        let ratio = log_ratio.exp();
        let surrogate =
            (&ratio * &advantages).minimum(ratio.clip(1 - &clip, 1 + &clip) * &advantages);

        let values = params.values(&batch.features);
        let mut value_errors = (&values - &batch.returns).square();
        if let Some(limit) = config.value_clip.map(|limit| limit.trace(progress)) {
            let moved = (values - &batch.old_values).clip(-&limit, limit);
            let clipped = (&batch.old_values + moved - &batch.returns).square();
            value_errors = match config.value_clip_style {
                ValueClipStyle::Max => value_errors.maximum(clipped),
                ValueClipStyle::Only => clipped,
            };
        }
        Self { surrogate, value_errors, policy, log_ratio, advantages, clip }
    }

    /// Their weighted sum, with its parts as metrics.
    pub fn loss(&self, config: &PpoConfig) -> (Array, Metrics) {
        let (loss, metrics) = config.common.loss(&self.surrogate, &self.value_errors, &self.policy);
        let change = self.log_ratio.exp() - 1;
        let metrics = metrics
            .renamed("train/policy_loss", "train/policy_gradient_loss")
            .with("train/approx_kl", &change - &self.log_ratio)
            .with("train/clip_fraction", change.abs().greater(&self.clip));
        (loss, metrics)
    }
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
        let config = *self;
        let ppo = OnPolicy::new(&config.common, task, move |learner, lesson| {
            let batch = lesson
                .batch(&learner.params, |steps| gae(steps, config.common.gamma, config.gae_lambda));
            let update = |learner: Learner, rows: &Array| {
                let minibatch = tree::map(&batch, |leaf| leaf.get(rows));
                learner.descend(&lesson.learning_rate, |params| {
                    loss(Terms::new(&config, params, &minibatch, &lesson.progress))
                })
            };
            let shuffle = |(), key| ((), random::permutation(key, batch.returns.size()));
            let (_, orders) = scan((), lesson.key.clone().split_batch(config.epochs), shuffle);
            let minibatches = orders.reshape([(config.epochs * config.minibatches) as isize, -1]);

            let (learner, metrics) = match config.target_kl {
                None => scan(learner, minibatches, |learner, rows| update(learner, &rows)),
                Some(target) => update_within(1.5 * target, learner, minibatches, update),
            };
            (learner, lesson.report(&batch, metrics.mean()))
        })?;
        self.check(task.setup.num_envs * config.common.rollout_steps).map(|()| ppo)
    }

    fn check(&self, steps: usize) -> Result<(), SettingError> {
        SettingError::check("minibatches", self.minibatches, 0..=1 << 20)?;
        let most_epochs = ((1 << 20) / self.minibatches.max(1)).min((1 << 28) / steps);
        SettingError::check("epochs", self.epochs, 1..=most_epochs)?;
        SettingError::check("gae_lambda", self.gae_lambda, 0.0..=1.0)?;
        self.clip.check("clip", 0.0..=f64::MAX)?;
        self.value_clip.map_or(Ok(()), |clip| clip.check("value_clip", 0.0..=f64::MAX))?;
        SettingError::check_positive("target_kl", self.target_kl.unwrap_or(1.0))?;
        let count = self.minibatches;
        if steps.is_multiple_of(count) {
            return Ok(());
        }
        let divisors = (1..=steps).filter(|&divisor| steps.is_multiple_of(divisor));
        let nearest = divisors.min_by_key(|divisor| divisor.abs_diff(count)).unwrap_or(1);
        let problem = format!(
            "is {count}, which does not divide the {steps} steps of a rollout (`num_envs` x \
             `rollout_steps`); try {nearest}"
        );
        Err(SettingError::new("minibatches", problem))
    }
}

/// Updates on each of `minibatches` up to the first on which the policy is over `limit` from the
/// rollout's. The metrics are means over those that were looked at.
fn update_within(
    limit: f64,
    learner: Learner,
    minibatches: Array,
    update: impl Fn(Learner, &Array) -> (Learner, Metrics),
) -> (Learner, Metrics) {
    let nothing = tree::map(&update(learner.clone(), &minibatches.get(0)).1, Array::zeros_like);
    let attempt = |(learner, is_near): (Learner, Array), rows: Array| {
        let try_update = || {
            let (updated, metrics) = update(learner.clone(), &rows);
            let is_near =
                metrics.array("train/approx_kl").map_or(is_near.clone(), |kl| kl.less_equal(limit));
            (
                (tree::zip_map(&updated, &learner, |new, old| where_(&is_near, new, old)), is_near),
                metrics,
            )
        };
        let (carry, metrics) =
            cond(&is_near, try_update, || ((learner.clone(), is_near.clone()), nothing.clone()));
        (carry, (metrics, is_near))
    };
    let start = (learner, minibatches.get(s![0, 0]).greater_equal(0));
    let ((learner, _), (metrics, were_seen)) = scan(start, minibatches, attempt);
    let seen = were_seen.sum();
    (
        learner,
        tree::map(&metrics, |values| values.sum() / &seen).with("train/minibatches_seen", seen),
    )
}

impl AlgorithmConfig for PpoConfig {
    type Algorithm = OnPolicy;

    fn build(&self, task: &Task) -> Result<OnPolicy, SettingError> {
        let config = *self;
        self.build_with(task, move |terms| terms.loss(&config))
    }
}
