//! The parallelised Q-network (Gallici et al. 2024, arXiv:2407.04811).
//!
//! It is Q-learning with no buffer and no target network: each iteration collects a short rollout
//! from many environments, and fits the values of its actions to their lambda-returns. Layer
//! normalisation is what keeps that stable, so set `network.layer_norm`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::array::prelude::*;
use crate::distributions::epsilon_greedy;
use crate::dqn::pick;
use crate::envs::{Observations, VecEnv};
use crate::nn::{Encoder, Network, Role};
use crate::normalize::{Normalizer, Scaling};
use crate::optim::{Optimizer, OptimizerConfig};
use crate::returns::{ValuedSteps, gae};
use crate::{
    Aborted, Actor, Algorithm, AlgorithmConfig, Compiled, Critic, Metrics, Output, Policy, Rollout,
    Schedule, SettingError, Stepped, Task, TrainError, Unused, collect,
};

/// The `pqn` section of a config.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct PqnConfig {
    /// The optimiser's step size.
    pub learning_rate: Schedule,
    /// The optimiser.
    pub optimizer: OptimizerConfig,
    /// The limit on the length of the gradient, if any.
    pub max_grad_norm: Option<f64>,
    /// The steps that each environment takes in a rollout.
    pub rollout_steps: usize,
    /// The passes over each rollout.
    pub epochs: usize,
    /// The updates in each pass. It must divide the rollout's steps.
    pub minibatches: usize,
    /// The discount.
    pub gamma: f64,
    /// How far returns look ahead: 0 is one step, and 1 the whole rollout.
    pub lambda: f64,
    /// The chance of a random action.
    pub epsilon: Schedule,
}

impl Default for PqnConfig {
    fn default() -> Self {
        Self {
            learning_rate: Schedule::linear(5e-4, 0.0),
            optimizer: OptimizerConfig::default(),
            max_grad_norm: Some(10.0),
            rollout_steps: 32,
            epochs: 2,
            minibatches: 4,
            gamma: 0.99,
            lambda: 0.65,
            epsilon: Schedule::linear(1.0, 0.05).over(0.1),
        }
    }
}

/// The Q-network with its optimiser.
#[derive(Clone, Debug, Tree)]
#[non_exhaustive]
pub struct Learner {
    /// From features to the value of each action.
    pub params: Network,
    /// The optimiser.
    pub optimizer: Optimizer<Network>,
}

/// All of PQN that changes.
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

/// The value of each action, or -inf if it is not allowed.
fn q_values(network: &Network, encoder: &Encoder, observations: &Observations) -> Array {
    let inputs = encoder.apply(observations);
    inputs.masked(&network.forward(&inputs))
}

/// A rollout whose extras are the best values of its observations, and the step size.
type Lesson = (Rollout<Array>, Scaling, Array, Key);

fn learn(config: &PqnConfig, learner: Learner, lesson: Lesson) -> (Learner, Metrics) {
    let (rollout, scaling, learning_rate, key) = lesson;
    let Rollout { observations, actions, extras: values, results, .. } = &rollout;
    let best =
        |next: &Observations, ()| q_values(&learner.params, &scaling.encoder, next).max_axis(-1);
    let steps = ValuedSteps {
        rewards: &scaling.rewards(&results.rewards),
        values,
        next_values: &rollout.next_values(values, (), best),
        terminated: &results.terminated,
        truncated: &results.truncated,
    };
    // With the best action's value for the state's, this is Peng's Q(lambda) return.
    let returns = gae(steps, config.gamma, config.lambda) + values;
    let batch = rollout.as_rows(&(observations.clone(), actions.clone(), returns));

    let update = |Learner { params, optimizer }: Learner, rows: Array| {
        let (observations, actions, returns) = tree::map(&batch, |leaf| leaf.get(&rows));
        let ((loss, chosen), gradients) = value_and_grad_with_aux(|params| {
            let chosen = pick(&q_values(&params, &scaling.encoder, &observations), &actions);
            (0.5 * (&chosen - &returns).square().mean(), chosen)
        })(params.clone());
        let (params, optimizer) = optimizer.update(&params, &gradients, &learning_rate);
        let metrics = Metrics::new().with("train/loss", loss).with("train/q_value", chosen);
        (Learner { params, optimizer }, metrics)
    };
    let epoch = |learner, key: Key| {
        let order = random::permutation(key, values.size());
        scan(learner, order.reshape([config.minibatches as i64, -1]), update)
    };
    let (learner, metrics) = scan(learner, key.split_batch(config.epochs), epoch);
    (learner, metrics.mean().with("train/learning_rate", learning_rate))
}

/// The algorithm that a [`PqnConfig`] builds.
pub struct Pqn {
    config: PqnConfig,
    task: Task,
    planned_steps: u64,
    act: Compiled<Situation, (Array, Array)>,
    learn: Compiled<(Learner, Lesson), (Learner, Metrics)>,
}

impl std::fmt::Debug for Pqn {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Pqn").field("config", &self.config).finish_non_exhaustive()
    }
}

/// What is acted on, with epsilon.
type Situation = (Network, Encoder, Observations, Array, Key);

impl AlgorithmConfig for PqnConfig {
    type Algorithm = Pqn;

    fn build(&self, task: &Task) -> Result<Pqn, SettingError> {
        task.require_discrete_actions("pqn")?;
        task.require_no_memory()?;
        self.learning_rate.check("learning_rate", 0.0..=f64::MAX)?;
        self.optimizer.check().map_err(|error| error.within("optimizer"))?;
        SettingError::check_positive("max_grad_norm", self.max_grad_norm.unwrap_or(1.0))?;
        SettingError::check("gamma", self.gamma, 0.0..=1.0)?;
        SettingError::check("lambda", self.lambda, 0.0..=1.0)?;
        self.epsilon.check("epsilon", 0.0..=1.0)?;
        let steps = task.check_rollout(self.rollout_steps)?;
        let what = "steps of a rollout (`num_envs` x `rollout_steps`)";
        SettingError::check_divides("minibatches", self.minibatches, steps, what)?;
        SettingError::check("epochs", self.epochs, 1..=((1 << 20) / self.minibatches).max(1))?;
        task.check_networks((steps / self.minibatches).max(task.setup.num_envs))?;

        let config = *self;
        let act = |(network, encoder, observations, epsilon, key): Situation| {
            let values = q_values(&network, &encoder, &observations);
            (epsilon_greedy(key, &values, &epsilon), values.max_axis(-1))
        };
        Ok(Pqn {
            config,
            task: task.clone(),
            planned_steps: task.setup.whole_iterations(steps as u64)?,
            act: Box::new(jit(act)),
            learn: Box::new(jit(move |(learner, lesson)| learn(&config, learner, lesson))),
        })
    }

    fn unused(&self, _: &Task) -> Vec<Unused> {
        Unused::when(true, "algorithm", &["network.critic_hidden"])
    }
}

impl Algorithm for Pqn {
    type State = State;

    fn init(&self, key: Key) -> Result<State, TrainError> {
        let ([network_key, key], Self { config, task, .. }) = (key.split(), self);
        let params = task.network(network_key, Role::Actor, task.action_width());
        let optimizer =
            Optimizer::new(config.optimizer, &params).with_max_grad_norm(config.max_grad_norm);
        let normalizer = Normalizer::new(task, config.gamma);
        Ok(State { learner: Learner { params, optimizer }, normalizer, key })
    }

    fn step(&self, state: State, envs: &mut VecEnv) -> Result<(State, Metrics), TrainError> {
        self.try_step(state, envs).map_err(|aborted| aborted.error)
    }

    fn try_step(&self, mut state: State, envs: &mut VecEnv) -> Stepped<State> {
        let (State { learner, normalizer, key }, before) = (&mut state, envs.steps());
        let (config, progress) = (&self.config, self.task.setup.progress(before));
        let (encoder, epsilon) = (normalizer.encoder(), Array::from(config.epsilon.at(progress)));
        let rollout = collect(envs, config.rollout_steps, |observations, _| {
            let (network, seen) = (learner.params.clone(), observations.clone());
            (self.act)((network, encoder.clone(), seen, epsilon.clone(), key.fresh()))
        });
        let rollout = match rollout {
            Ok(rollout) => rollout,
            Err(error) => return Err(Aborted::keeping(error, state, before)),
        };
        let State { learner, mut normalizer, mut key } = state;

        normalizer.observe(&rollout.observations, &rollout.results);
        let learning_rate = config.learning_rate.at(progress).into();
        let lesson = (rollout, normalizer.scaling(encoder), learning_rate, key.fresh());
        let (learner, metrics) = (self.learn)((learner, lesson));
        Ok((State { learner, normalizer, key }, metrics.with("rollout/exploration_rate", epsilon)))
    }

    fn abandon_episodes(&self, state: &mut State) {
        state.normalizer.abandon_episodes();
    }

    fn planned_steps(&self) -> u64 {
        self.planned_steps
    }

    fn policy(&self, state: &State) -> Policy {
        let actor =
            Actor::new(state.learner.params.clone(), Output::Scores, &self.task.action_space);
        Policy::new(state.normalizer.encoder(), actor)
    }

    fn critic(&self, state: &State) -> Critic {
        state.normalizer.critic([])
    }

    fn parameters(&self, state: &State) -> Vec<Array> {
        tree::leaves(&state.learner.params)
    }
}
