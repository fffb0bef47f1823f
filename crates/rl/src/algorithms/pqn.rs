//! The parallelised Q-network (Gallici et al. 2024, arXiv:2407.04811).
//!
//! It is Q-learning with no buffer and no target network: each iteration collects a short rollout
//! from many environments, and fits the values of its actions to their lambda-returns. Layer
//! normalisation is what keeps that stable, so set `network.layer_norm`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::array::prelude::*;
use crate::dqn::pick;
use crate::nn::{Network, Role, Torso};
use crate::on_policy::{Agent, Batch, Collector, Iteration, Learner, Minibatches, OnPolicy};
use crate::optim::OptimizerConfig;
use crate::returns::gae;
use crate::{
    Actor, AlgorithmConfig, LearningConfig, Metrics, Networks, Output, Schedule, SettingError,
    Task, Unused,
};

/// The `pqn` section of a config.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct PqnConfig {
    /// The optimiser's learning rate.
    pub learning_rate: Schedule,
    /// The optimiser.
    pub optimizer: OptimizerConfig,
    /// The limit on the length of the gradient, if any.
    pub max_grad_norm: Option<f64>,
    /// The steps that each environment takes in a rollout.
    pub rollout_steps: usize,
    /// The passes over each rollout.
    pub epochs: usize,
    /// The updates in each pass. It must divide the rollout's steps, or if recurrent, `num_envs`.
    pub minibatches: usize,
    /// The discount.
    pub gamma: f64,
    /// How far returns look ahead: 0 is one step, and 1 the entire rollout.
    pub lambda: Schedule,
    /// The probability of a random action.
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
            lambda: 0.65.into(),
            epsilon: Schedule::linear(1.0, 0.05).over(0.1),
        }
    }
}

/// Half the mean squared error of the chosen actions' values.
pub fn loss(network: &mut Network, batch: &Batch) -> (Array, Metrics) {
    let chosen = pick(&network.train(batch.inputs()), &batch.actions);
    let loss = 0.5 * (&chosen - &batch.returns).square().mean();
    (loss.clone(), Metrics::new().with_loss("train/loss", loss).with("train/q_value", chosen))
}

struct Pqn {
    config: PqnConfig,
    minibatches: Minibatches,
}

impl Learner for Pqn {
    type Params = Network;

    fn init(&self, key: Key, task: &Task) -> (Network, Key) {
        let [network_key, key] = key.split();
        (task.network(network_key, Role::Actor, task.action_width()), key)
    }

    fn networks(&self, network: &Network, task: &Task) -> Networks {
        let actor = Actor::new(network.clone(), Output::Scores, &task.action_space);
        Networks::new(Torso::default(), actor, [])
    }

    fn update(&self, agent: Agent<Network>, iteration: Iteration) -> (Agent<Network>, Metrics) {
        let lambda = self.config.lambda.coefficient(&iteration.progress);
        // With the best action's value for the state's, the returns are Peng's Q(lambda).
        let batch = iteration.batch(|steps| gae(steps, self.config.gamma, lambda));
        let loss = |network: &mut Network, minibatch: &Batch| loss(network, minibatch).into();
        let (agent, metrics) = self.minibatches.descend(agent, &batch, &iteration, loss);
        (agent, iteration.report(&batch, metrics))
    }
}

impl AlgorithmConfig for PqnConfig {
    type Algorithm = OnPolicy<Network>;

    fn build(&self, task: &Task) -> Result<OnPolicy<Network>, SettingError> {
        task.require_discrete_actions("pqn")?;
        task.require_no_critic_only("pqn")?;
        self.lambda.check("lambda", 0.0..=1.0)?;
        let config @ Self { learning_rate, optimizer, max_grad_norm, gamma, .. } = *self;
        let learning = LearningConfig { learning_rate, optimizer, max_grad_norm, gamma };
        let collector = Collector::epsilon_greedy(self.rollout_steps, self.epsilon)?;
        let minibatches =
            Minibatches::new(task, self.rollout_steps, self.epochs, self.minibatches, None)?;
        OnPolicy::of_parts(collector, Pqn { config, minibatches }, learning, task, self.minibatches)
    }

    fn unused(&self, task: &Task) -> Vec<Unused> {
        task.unused_in_network(Some("algorithm"))
    }
}
