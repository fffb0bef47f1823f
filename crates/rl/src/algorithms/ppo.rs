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
use crate::{AlgorithmConfig, Metrics, Schedule, SettingError, Task, Unused};

const APPROX_KL: &str = "train/approx_kl";

/// The `ppo` section of a config.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct PpoConfig {
    /// The keys of every on-policy algorithm.
    #[serde(flatten)]
    pub common: OnPolicyConfig,
    /// The passes over each rollout.
    pub epochs: usize,
    /// The updates in each pass. It must divide the rollout's steps, or with a GRU, `num_envs`.
    pub minibatches: usize,
    /// If set, the steps in each update instead. Any that are left over make a smaller one. With
    /// a GRU it must be a multiple of `rollout_steps`.
    pub minibatch_size: Option<usize>,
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
            minibatch_size: None,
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
            (config.common.prepare_advantages(&batch.advantages), config.clip.trace(progress));
        let policy = params.policy(batch);
        let log_ratio = policy.log_prob(&batch.actions) - &batch.old_log_probs;
        let ratio = log_ratio.exp();
        let surrogate =
            (&ratio * &advantages).minimum(ratio.clip(1 - &clip, 1 + &clip) * &advantages);

        let values = params.values(batch);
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

    fn approx_kl(&self) -> Array {
        self.log_ratio.exp() - 1 - &self.log_ratio
    }

    /// Their weighted sum, with its parts as metrics.
    pub fn loss(&self, config: &PpoConfig) -> (Array, Metrics) {
        let (loss, metrics) = config.common.loss(&self.surrogate, &self.value_errors, &self.policy);
        let change = self.log_ratio.exp() - 1;
        let metrics = metrics
            .renamed("train/policy_loss", "train/policy_gradient_loss")
            .with(APPROX_KL, self.approx_kl())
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
        let (parts, size) = self.cut(task)?;
        OnPolicy::new(&config.common, task, parts / size, move |learner, lesson| {
            let batch = lesson
                .batch(&learner.params, |steps| gae(steps, config.common.gamma, config.gae_lambda));
            let update = |learner: Learner, rows: &Array| {
                let minibatch = batch.select(rows);
                learner.descend(&lesson.learning_rate, |params| {
                    let terms = Terms::new(&config, params, &minibatch, &lesson.progress);
                    let approx_kl = terms.approx_kl();
                    // `target_kl` needs it, whatever the loss reports.
                    let (loss, metrics) = loss(terms);
                    (loss, metrics.with(APPROX_KL, approx_kl))
                })
            };
            let (learner, metrics) =
                improve(&config, learner, lesson.key.clone(), [parts, size], update);
            (learner, lesson.report(&batch, metrics))
        })
    }

    /// Checks the settings, and returns the [parts](Batch::parts) of a rollout and of a minibatch.
    fn cut(&self, task: &Task) -> Result<(usize, usize), SettingError> {
        SettingError::check("gae_lambda", self.gae_lambda, 0.0..=1.0)?;
        self.clip.check("clip", 0.0..=f64::MAX)?;
        self.value_clip.map_or(Ok(()), |clip| clip.check("value_clip", 0.0..=f64::MAX))?;
        SettingError::check_positive("target_kl", self.target_kl.unwrap_or(1.0))?;
        let steps = task.check_rollout(self.common.rollout_steps)?;
        let (each, what) = match task.setup.network.is_recurrent() {
            true => (
                self.common.rollout_steps,
                "sequences of a rollout (`num_envs`), which a GRU needs whole",
            ),
            false => (1, "steps of a rollout (`num_envs` x `rollout_steps`)"),
        };
        let parts = steps / each;
        let size = match self.minibatch_size {
            Some(size) if !size.is_multiple_of(each) => {
                let problem = format!(
                    "is {size}, but a GRU needs whole sequences of {each} steps; try {each}"
                );
                return Err(SettingError::new("minibatch_size", problem));
            }
            Some(size) => {
                SettingError::check("minibatch_size", size, 1..=1 << 24)?;
                (size / each).min(parts)
            }
            None => {
                SettingError::check_divides("minibatches", self.minibatches, parts, what)?;
                parts / self.minibatches
            }
        };
        SettingError::check("epochs", self.epochs, 1..=((1 << 20) / parts.div_ceil(size)).max(1))?;
        Ok((parts, size))
    }
}

/// Passes over a batch's `parts`, each time in a new order, with an `update` for each `size` of
/// them.
fn improve(
    config: &PpoConfig,
    learner: Learner,
    key: Key,
    [parts, size]: [usize; 2],
    update: impl Fn(Learner, &Array) -> (Learner, Metrics),
) -> (Learner, Metrics) {
    let step = |(learner, is_near): (Learner, Array), rows: Array| {
        let (carry, metrics) = match config.target_kl {
            Some(target) => {
                update_within(1.5 * target, learner, &is_near, |learner| update(learner, &rows))
            }
            None => {
                let (learner, metrics) = update(learner, &rows);
                ((learner, is_near.clone()), metrics)
            }
        };
        (carry, (metrics, is_near))
    };
    let whole = parts - parts % size;
    let epoch = |carry, key: Key| {
        let order = random::permutation(key, parts);
        let (carry, notes) =
            scan(carry, order.get(s![..whole]).reshape([whole / size, size]), step);
        if whole == parts {
            return (carry, notes);
        }
        let (carry, last) = step(carry, order.get(s![whole..]));
        (carry, tree::zip_map(&notes, &last, |notes, last| notes.append(last)))
    };

    let ((learner, _), (metrics, were_seen)) =
        scan((learner, true.into()), key.split_batch(config.epochs), epoch);
    let seen = were_seen.sum();
    (
        learner,
        tree::map(&metrics, |values| values.sum() / &seen).with("train/minibatches_seen", seen),
    )
}

/// `update`, unless the policy was or now proves to be over `limit` from the rollout's; and whether
/// it is still within that. The metrics are 0 if the minibatch was not even looked at.
fn update_within(
    limit: f64,
    learner: Learner,
    was_near: &Array,
    update: impl Fn(Learner) -> (Learner, Metrics),
) -> ((Learner, Array), Metrics) {
    let attempt = || {
        let (updated, metrics) = update(learner.clone());
        let is_near = metrics.array(APPROX_KL).expect("every update adds it").less_equal(limit);
        (
            (tree::zip_map(&updated, &learner, |new, old| where_(&is_near, new, old)), is_near),
            metrics,
        )
    };
    // Only the structure of this update's metrics is used, so compiled code does not make it.
    let skip = || {
        (
            (learner.clone(), was_near.clone()),
            tree::map(&update(learner.clone()).1, Array::zeros_like),
        )
    };
    cond(was_near, attempt, skip)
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
