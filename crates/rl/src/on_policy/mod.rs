//! What REINFORCE, A2C and PPO share. [`OnPolicy`] collects a rollout and hands it, as a
//! [`Lesson`], to the function that is particular to the algorithm.

mod config;

use keyfold_array::prelude::*;
use keyfold_envs::{Space, VecEnv};

pub use self::config::OnPolicyConfig;
use crate::distributions::Distribution;
use crate::nn::{Network, Role};
use crate::normalize::{Normalizer, Scaling};
use crate::optim::{Optimizer, global_norm};
use crate::returns::{ValuedSteps, explained_variance};
use crate::{
    Actor, Algorithm, Compiled, Metrics, Output, Policy, Rollout, SettingError, Task, TrainError,
    collect,
};

/// The two networks, which share no layer.
#[derive(Clone, Debug, Tree)]
#[non_exhaustive]
pub struct Params {
    /// From features to a distribution of actions.
    pub actor: Actor,
    /// From features to a value. Without it, every value is 0.
    pub critic: Option<Network>,
}

impl Params {
    /// The parameters with these networks.
    pub fn new(actor: Actor, critic: Option<Network>) -> Self {
        Self { actor, critic }
    }

    /// The values, `[...]`, of `[..., width]` features.
    pub fn values(&self, features: &Array) -> Array {
        match &self.critic {
            Some(critic) => critic.value(features),
            None => features.sum_axis(-1).zeros_like(),
        }
    }
}

/// The parameters with their optimiser.
#[derive(Clone, Debug, Tree)]
#[non_exhaustive]
pub struct Learner {
    /// The networks.
    pub params: Params,
    /// The optimiser.
    pub optimizer: Optimizer<Params>,
}

impl Learner {
    /// One step down the gradient of `loss`, with the metrics from before it.
    pub fn descend(
        self,
        learning_rate: &Array,
        loss: impl Fn(&Params) -> (Array, Metrics),
    ) -> (Self, Metrics) {
        let ((_, metrics), gradients) =
            value_and_grad_with_aux(|params| loss(&params))(self.params.clone());
        let (params, optimizer) = self.optimizer.update(&self.params, &gradients, learning_rate);
        (Self { params, optimizer }, metrics.with("train/grad_norm", global_norm(&gradients)))
    }
}

/// All of an on-policy algorithm that changes.
#[derive(Clone, Debug, Tree)]
#[non_exhaustive]
pub struct State {
    /// What is learnt.
    pub learner: Learner,
    /// The running statistics.
    pub normalizer: Normalizer,
    /// The source of actions and shuffles.
    pub key: Key,
}

/// A policy, its observations, a key, and the weights of any state-dependent noise.
type Situation = (Policy, Array, Key, Option<Array>);

/// What an actor noted as it acted.
#[derive(Clone, Debug, Tree)]
struct Choice {
    /// Continuous choices before they were clipped. Discrete ones are the actions themselves.
    unclipped: Option<Array>,
    policy: Distribution,
}

/// A rollout, with all that is needed to learn from it.
#[derive(Clone, Debug, Tree)]
#[non_exhaustive]
pub struct Lesson {
    rollout: Rollout<Choice>,
    scaling: Scaling,
    /// The share of the run that was done when the rollout began, for [`Schedule::trace`](crate::Schedule::trace).
    pub progress: Array,
    /// The step size at that time.
    pub learning_rate: Array,
    /// For any random choices in learning.
    pub key: Key,
}

/// Steps to learn from. Every field has a row for each.
#[derive(Clone, Debug, Tree)]
pub struct Batch {
    /// The encoded observations.
    pub features: Array,
    /// The choices made.
    pub actions: Array,
    /// Their log-probabilities under the policy that made them.
    pub old_log_probs: Array,
    /// The values of the observations at that time.
    pub old_values: Array,
    /// How much better they were than the critic expected.
    pub advantages: Array,
    /// The critic's targets.
    pub returns: Array,
}

impl Lesson {
    /// The steps as rows, with the `[T, N]` advantages that `estimate` gives them.
    pub fn batch(&self, params: &Params, estimate: impl FnOnce(ValuedSteps<'_>) -> Array) -> Batch {
        let (Rollout { observations, actions, extras, results }, scaling) =
            (&self.rollout, &self.scaling);
        let features = scaling.features(observations);
        let old_values = params.values(&features);
        let advantages = estimate(ValuedSteps {
            rewards: &scaling.rewards(&results.rewards),
            values: &old_values,
            next_values: &self
                .rollout
                .next_values(&old_values, |next| params.values(&scaling.features(next))),
            terminated: &results.terminated,
            truncated: &results.truncated,
        });
        let actions = extras.unclipped.as_ref().unwrap_or(actions).clone();
        let (old_log_probs, returns) =
            (extras.policy.log_prob(&actions), &advantages + &old_values);
        let batch = Batch { features, actions, old_log_probs, old_values, advantages, returns };
        tree::map(&batch, |leaf| {
            leaf.reshape([&[results.rewards.size()], &leaf.shape()[2..]].concat())
        })
    }

    /// `metrics`, with the learning rate and how well the critic predicted `batch`.
    pub fn report(&self, batch: &Batch, metrics: Metrics) -> Metrics {
        metrics
            .with("train/explained_variance", explained_variance(&batch.old_values, &batch.returns))
            .with("train/learning_rate", self.learning_rate.clone())
    }
}

/// An algorithm that learns from each rollout and then discards it. [`a2c`](crate::a2c) is the
/// shortest example.
pub struct OnPolicy {
    config: OnPolicyConfig,
    task: Task,
    has_critic: bool,
    planned_steps: u64,
    act: Compiled<Situation, (Array, Choice)>,
    learn: Compiled<(Learner, Lesson), (Learner, Metrics)>,
}

impl OnPolicy {
    /// Checks `config` against `task`. `learn` will be compiled.
    pub fn new(
        config: &OnPolicyConfig,
        task: &Task,
        learn: impl Fn(Learner, Lesson) -> (Learner, Metrics) + 'static,
    ) -> Result<Self, SettingError> {
        config.check(task)?;
        let rows = task.setup.num_envs * config.rollout_steps;
        task.check_networks(rows)?;
        let act = |(policy, observations, key, sde): Situation| {
            let (features, actor) = (policy.encoder.apply(&observations), policy.actor);
            let choices = actor.sample(&features, key, sde.as_ref());
            let unclipped = (actor.output == Output::Means).then(|| choices.clone());
            (
                actor.to_actions(&choices),
                Choice { unclipped, policy: actor.distribution(&features) },
            )
        };
        Ok(Self {
            config: *config,
            task: task.clone(),
            has_critic: true,
            planned_steps: task.setup.whole_iterations(rows as u64)?,
            act: Box::new(jit(act)),
            learn: Box::new(jit(move |(learner, lesson)| learn(learner, lesson))),
        })
    }

    /// Chooses whether there is a critic. At first there is.
    #[must_use]
    pub fn with_critic(self, has_critic: bool) -> Self {
        Self { has_critic, ..self }
    }
}

impl Algorithm for OnPolicy {
    type State = State;

    fn init(&self, key: Key) -> Result<State, TrainError> {
        let ([actor_key, critic_key, key], Self { config, task, .. }) = (key.split(), self);
        let network = task.network(actor_key, Role::Actor, task.action_width());
        let mut actor = match &task.action_space {
            discrete @ Space::Discrete(_) => Actor::new(network, Output::Logits, discrete),
            space => Actor::new(network, Output::Means, space)
                .with_log_std(config.log_std_init, config.sde),
        };
        actor.expln = config.sde_expln;
        let params =
            Params::new(actor, self.has_critic.then(|| task.network(critic_key, Role::Critic, 1)));
        let optimizer = Optimizer::new(config.optimizer, &params).clipping(config.max_grad_norm);
        Ok(State {
            learner: Learner { params, optimizer },
            normalizer: Normalizer::new(task, config.gamma),
            key,
        })
    }

    fn step(&self, state: State, envs: &mut VecEnv) -> Result<(State, Metrics), TrainError> {
        let OnPolicyConfig { learning_rate, rollout_steps, sde, sde_hold, .. } = self.config;
        let (progress, count) = (self.task.setup.progress(envs.steps()), envs.num_envs());
        let Policy { encoder, actor } = self.policy(&state);
        let State { learner, mut normalizer, mut key } = state;

        let (mut step, mut held) = (0usize, None);
        let rollout = collect(envs, rollout_steps, |observations| {
            if sde && step.is_multiple_of(sde_hold) {
                held = actor.draw_sde(key.fresh(), count);
            }
            step += 1;
            (self.act)((
                Policy::new(encoder.clone(), actor.clone()),
                observations,
                key.fresh(),
                held.clone(),
            ))
        })?;
        // As their only owner, the learner updates the parameters where they lie.
        drop(actor);

        // The learner gets the actor's own encoder, so that it sees the same features.
        normalizer.observe(&rollout.observations, &rollout.results);
        let (scaling, learning_rate) =
            (normalizer.scaling(encoder), learning_rate.at(progress).into());
        let lesson =
            Lesson { rollout, scaling, progress: progress.into(), learning_rate, key: key.fresh() };
        let (learner, metrics) = (self.learn)((learner, lesson));
        Ok((State { learner, normalizer, key }, metrics))
    }

    fn abandon_episodes(&self, state: &mut State) {
        state.normalizer.abandon_episodes();
    }

    fn planned_steps(&self) -> u64 {
        self.planned_steps
    }

    fn policy(&self, state: &State) -> Policy {
        Policy::new(state.normalizer.encoder(), state.learner.params.actor.clone())
    }

    fn parameters(&self, state: &State) -> Vec<Array> {
        tree::leaves(&state.learner.params)
    }
}
