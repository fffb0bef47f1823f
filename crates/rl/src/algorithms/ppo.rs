//! Proximal policy optimisation (Schulman et al. 2017, arXiv:1707.06347).
//!
//! Each iteration collects a rollout, estimates its advantages, and descends the clipped loss over
//! several shuffled passes.

use serde::{Deserialize, Serialize};

use crate::array::prelude::*;
use crate::distributions::Categorical;
use crate::envs::{Space, VecEnv};
use crate::nn::{Encoding, Mlp, NetworkConfig};
use crate::optim::{Adam, AdamConfig, clip_by_global_norm, global_norm};
use crate::returns::{ValuedSteps, explained_variance, gae, standardize};
use crate::{
    Algorithm, Compiled, Metrics, Policy, Rollout, Schedule, SettingError, Task, TrainError,
    collect,
};

/// The `ppo` section of a config.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct PpoConfig {
    /// Adam's step size.
    pub learning_rate: Schedule,
    /// The steps that each environment takes in a rollout.
    pub rollout_steps: usize,
    /// The passes over each rollout.
    pub epochs: usize,
    /// The updates in each pass. It must divide the rollout's steps.
    pub minibatches: usize,
    /// The discount.
    pub gamma: f64,
    /// How far advantages look ahead: 0 is one step, and 1 the whole episode.
    pub gae_lambda: f64,
    /// How far an action's chance may move, as a ratio from 1, before the loss stops rewarding it.
    pub clip: f64,
    /// How far a value may move from the rollout's before the loss stops rewarding it, if limited.
    pub value_clip: Option<f64>,
    /// Which error counts when values are clipped.
    pub value_clip_style: ValueClipStyle,
    /// The weight of the entropy bonus.
    pub entropy_coef: f64,
    /// The weight of the critic's mean squared error.
    pub value_coef: f64,
    /// The limit on the length of the whole gradient.
    pub max_grad_norm: f64,
    /// Whether each minibatch's advantages are standardised.
    pub normalize_advantages: bool,
}

/// The two forms of value clipping in use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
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
            learning_rate: Schedule::linear(2.5e-4, 0.0),
            rollout_steps: 128,
            epochs: 4,
            minibatches: 4,
            gamma: 0.99,
            gae_lambda: 0.95,
            clip: 0.2,
            value_clip: None,
            value_clip_style: ValueClipStyle::Max,
            entropy_coef: 0.01,
            value_coef: 0.5,
            max_grad_norm: 0.5,
            normalize_advantages: true,
        }
    }
}

impl PpoConfig {
    fn check(&self, num_envs: usize) -> Result<(), SettingError> {
        self.learning_rate.check("ppo.learning_rate", 0.0..=f64::MAX)?;
        SettingError::check("ppo.rollout_steps", self.rollout_steps, 1..=(1 << 24) / num_envs)?;
        SettingError::check("ppo.minibatches", self.minibatches, 0..=1 << 20)?;
        SettingError::check("ppo.epochs", self.epochs, 1..=(1 << 20) / self.minibatches.max(1))?;
        SettingError::check("ppo.gamma", self.gamma, 0.0..=1.0)?;
        SettingError::check("ppo.gae_lambda", self.gae_lambda, 0.0..=1.0)?;
        SettingError::check_positive("ppo.clip", self.clip)?;
        self.value_clip
            .map_or(Ok(()), |clip| SettingError::check_positive("ppo.value_clip", clip))?;
        SettingError::check("ppo.entropy_coef", self.entropy_coef, 0.0..=f64::MAX)?;
        SettingError::check("ppo.value_coef", self.value_coef, 0.0..=f64::MAX)?;
        SettingError::check_positive("ppo.max_grad_norm", self.max_grad_norm)?;
        let (steps, count) = (num_envs * self.rollout_steps, self.minibatches);
        if steps.is_multiple_of(count) {
            return Ok(());
        }
        let divisors = (1..=steps).filter(|&divisor| steps.is_multiple_of(divisor));
        let nearest = divisors.min_by_key(|divisor| divisor.abs_diff(count)).unwrap_or(1);
        let problem = format!(
            "is {count}, which does not divide the {steps} steps of a rollout (`num_envs` x \
             `rollout_steps`); try {nearest}"
        );
        Err(SettingError::new("ppo.minibatches", problem))
    }
}

/// The two networks.
#[derive(Clone, Debug, Tree)]
#[non_exhaustive]
pub struct Params {
    /// From features to a logit for each action.
    pub actor: Mlp,
    /// From features to one value.
    pub critic: Mlp,
}

impl Params {
    /// The parameters with these networks.
    pub fn new(actor: Mlp, critic: Mlp) -> Self {
        Self { actor, critic }
    }

    /// The distribution of actions for `[..., width]` features.
    pub fn policy(&self, features: &Array) -> Categorical {
        Categorical::new(&self.actor.forward(features))
    }

    /// The values, `[...]`, of `[..., width]` features.
    pub fn values(&self, features: &Array) -> Array {
        self.critic.forward(features).squeeze_axis(-1)
    }
}

/// Steps to learn from. Every field has a row for each.
#[derive(Clone, Debug, Tree)]
pub struct Batch {
    /// The encoded observations.
    pub features: Array,
    /// The actions taken.
    pub actions: Array,
    /// Their log-probabilities under the policy that took them.
    pub old_log_probs: Array,
    /// The values of the observations at that time.
    pub old_values: Array,
    /// How much better they were than the critic expected.
    pub advantages: Array,
    /// The critic's targets.
    pub returns: Array,
}

/// The loss of equation 9 in the paper, with its parts as metrics.
pub fn loss(config: &PpoConfig, params: &Params, batch: &Batch) -> (Array, Metrics) {
    let advantages = if config.normalize_advantages {
        standardize(&batch.advantages)
    } else {
        batch.advantages.clone()
    };
    let policy = params.policy(&batch.features);
    let log_ratio = policy.log_prob(&batch.actions) - &batch.old_log_probs;
    let ratio = log_ratio.exp();
    let clipped = ratio.clip(1.0 - config.clip, 1.0 + config.clip);
    let policy_loss = -(&ratio * &advantages).minimum(clipped * &advantages).mean();
    let entropy_loss = -policy.entropy().mean();
    let value_loss = value_errors(config, &params.values(&batch.features), batch).mean();

    let total =
        &policy_loss + config.value_coef * &value_loss + config.entropy_coef * &entropy_loss;
    let metrics = Metrics::new()
        .with("train/policy_gradient_loss", policy_loss)
        .with("train/value_loss", value_loss)
        .with("train/entropy_loss", entropy_loss)
        .with("train/approx_kl", &ratio - 1 - log_ratio)
        .with("train/clip_fraction", (ratio - 1).abs().greater(config.clip));
    (total, metrics)
}

fn value_errors(config: &PpoConfig, values: &Array, batch: &Batch) -> Array {
    let plain = (values - &batch.returns).square();
    let Some(clip) = config.value_clip else { return plain };
    let clipped = (&batch.old_values + (values - &batch.old_values).clip(-clip, clip)
        - &batch.returns)
        .square();
    match config.value_clip_style {
        ValueClipStyle::Max => plain.maximum(clipped),
        ValueClipStyle::Only => clipped,
    }
}

/// All of PPO that changes.
#[derive(Clone, Debug, Tree)]
#[non_exhaustive]
pub struct State {
    /// The networks.
    pub params: Params,
    /// The optimiser.
    pub adam: Adam<Params>,
    /// The source of actions and shuffles.
    pub key: Key,
}

/// The rollout, with the distributions that it was drawn from, as rows with advantages.
fn estimate(
    config: &PpoConfig,
    encoding: &Encoding,
    params: &Params,
    rollout: Rollout<Categorical>,
) -> Batch {
    let features = encoding.apply(&rollout.observations);
    let old_values = params.values(&features);
    let next_values = rollout.next_values(&old_values, |next| params.values(&encoding.apply(next)));
    let Rollout { actions, extras: old_policy, results, .. } = rollout;
    let old_log_probs = old_policy.log_prob(&actions);
    let steps = ValuedSteps {
        rewards: &results.rewards,
        values: &old_values,
        next_values: &next_values,
        terminated: &results.terminated,
        truncated: &results.truncated,
    };
    let advantages = gae(steps, config.gamma, config.gae_lambda);
    let returns = &advantages + &old_values;
    let batch = Batch { features, actions, old_log_probs, old_values, advantages, returns };
    tree::map(&batch, |leaf| leaf.reshape([&[results.rewards.size()], &leaf.shape()[2..]].concat()))
}

/// Several passes over `batch`, each in a new order and with one update for each minibatch.
fn improve(
    config: &PpoConfig,
    state: State,
    batch: &Batch,
    learning_rate: &Array,
) -> (State, Metrics) {
    let update = |(params, adam): (Params, Adam<Params>), rows: Array| {
        let minibatch = tree::map(batch, |leaf| leaf.get(&rows));
        let descent = value_and_grad_with_aux(|params| loss(config, &params, &minibatch));
        let ((_, metrics), gradients) = descent(params.clone());
        let clipped = clip_by_global_norm(&gradients, config.max_grad_norm);
        (
            adam.update(&params, &clipped, learning_rate),
            metrics.with("train/grad_norm", global_norm(&gradients)),
        )
    };
    let epoch = |learner, key: Key| {
        let order = random::permutation(key, batch.returns.size());
        scan(learner, order.reshape([config.minibatches as isize, -1]), update)
    };

    let [key, shuffles] = state.key.split();
    let ((params, adam), metrics) =
        scan((state.params, state.adam), shuffles.split_batch(config.epochs), epoch);
    let explained = explained_variance(&batch.old_values, &batch.returns);
    let metrics = metrics
        .mean()
        .with("train/explained_variance", explained)
        .with("train/learning_rate", learning_rate.clone());
    (State { params, adam, key }, metrics)
}

/// PPO for discrete actions, with separate networks for the actor and the critic.
pub struct Ppo {
    config: PpoConfig,
    network: NetworkConfig,
    task: Task,
    actions: usize,
    act: Compiled<(Mlp, Array, Key), (Array, Categorical)>,
    learn: Compiled<(State, Rollout<Categorical>, Array), (State, Metrics)>,
}

impl Ppo {
    /// Checks the settings against each other and against `task`.
    pub fn new(
        config: &PpoConfig,
        network: &NetworkConfig,
        task: &Task,
    ) -> Result<Self, SettingError> {
        config.check(task.budget.num_envs)?;
        network.check(task.budget.num_envs * config.rollout_steps)?;
        let Space::Discrete(actions @ 1..) = task.action_space else {
            let problem =
                format!("has actions of {}, but `ppo` takes discrete ones", task.action_space);
            return Err(SettingError::new("env", problem));
        };

        let encoding = Encoding::of(&task.observation_space);
        let act = jit(move |(actor, observations, key): (Mlp, Array, Key)| {
            let policy = Categorical::new(&actor.forward(&encoding.apply(&observations)));
            (policy.sample(key), policy)
        });
        let (config, encoding) = (*config, Encoding::of(&task.observation_space));
        let learn = jit(move |(state, rollout, learning_rate): (State, _, Array)| {
            let batch = estimate(&config, &encoding, &state.params, rollout);
            improve(&config, state, &batch, &learning_rate)
        });
        Ok(Self {
            config,
            network: network.clone(),
            task: task.clone(),
            actions,
            act: Box::new(act),
            learn: Box::new(learn),
        })
    }
}

impl Algorithm for Ppo {
    type State = State;

    fn init(&self, key: Key) -> State {
        let [actor_key, critic_key, key] = key.split();
        let width = Encoding::of(&self.task.observation_space).width();
        // Small first logits start the policy out nearly uniform.
        let actor = Mlp::orthogonal(actor_key, &self.network, width, self.actions, 0.01);
        let params = Params::new(actor, Mlp::orthogonal(critic_key, &self.network, width, 1, 1.0));
        State { adam: Adam::new(AdamConfig::default().with_epsilon(1e-5), &params), params, key }
    }

    fn step(&self, mut state: State, envs: &mut VecEnv) -> Result<(State, Metrics), TrainError> {
        let learning_rate = self.config.learning_rate.at(self.task.budget.progress(envs.steps()));
        let rollout = collect(envs, self.config.rollout_steps, |observations| {
            (self.act)((state.params.actor.clone(), observations, state.key.fresh()))
        })?;
        Ok((self.learn)((state, rollout, learning_rate.into())))
    }

    fn steps_per_iteration(&self) -> u64 {
        (self.task.budget.num_envs * self.config.rollout_steps) as u64
    }

    fn policy(&self, state: &State) -> Policy {
        Policy::argmax(Encoding::of(&self.task.observation_space), state.params.actor.clone())
    }

    fn parameters(&self, state: &State) -> Vec<Array> {
        tree::leaves(&state.params)
    }
}
