//! Deep Q-networks (Mnih et al. 2015), with double Q-learning (van Hasselt et al. 2016,
//! arXiv:1509.06461) and duelling networks (Wang et al. 2016, arXiv:1511.06581) as options.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::array::prelude::*;
use crate::array::tree::{Target, Trained};
use crate::nn::{Inputs, Network, Role, Shared, Torso};
use crate::off_policy::{
    Batch, EpsilonGreedy, Learner, OffPolicy, OffPolicyConfig, Update, Updated,
};
use crate::optim::{Descent, Optimizer};
use crate::{
    Actor, AlgorithmConfig, Metrics, Networks, Output, Schedule, SettingError, Task, Unused,
};

/// The `dqn` section of a config.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct DqnConfig {
    /// The keys of every off-policy algorithm.
    #[serde(flatten)]
    pub common: OffPolicyConfig,
    /// The steps between copies into the target network.
    pub target_every: u64,
    /// The chance of a random action.
    pub epsilon: Schedule,
    /// Whether the online network picks the next action, for the target network to value.
    pub double: bool,
    /// Whether a second stream learns the state's value, and the first only advantages.
    pub dueling: bool,
    /// The error at which the loss turns from a square into a line. Without one, it never does.
    pub huber_delta: Option<f64>,
}

impl Default for DqnConfig {
    fn default() -> Self {
        let mut common = OffPolicyConfig::default();
        common.learning_rate = Schedule::constant(5e-4);
        common.max_grad_norm = Some(10.0);
        common.batch_size = 128;
        common.buffer_size = 100_000;
        common.warmup_steps = 1_000;
        common.train_every = 4;
        let epsilon = Schedule::linear(1.0, 0.05).over(0.1);
        Self {
            common,
            target_every: 500,
            epsilon,
            double: false,
            dueling: false,
            huber_delta: Some(1.0),
        }
    }
}

/// The value of each action.
#[derive(Clone, Debug, Tree)]
#[non_exhaustive]
pub struct QNetwork {
    /// From the inputs to the features of both streams.
    pub shared: Torso,
    /// From those to a score for each action: its value, or its advantage if duelling.
    pub scores: Network,
    /// From those to the state's value, if duelling.
    pub state_value: Option<Network>,
}

impl QNetwork {
    /// A network of these parts.
    pub fn new(shared: Torso, scores: Network, state_value: Option<Network>) -> Self {
        Self { shared, scores, state_value }
    }

    /// `[..., width]` features to `[..., actions]` values.
    pub fn values(&self, inputs: impl Into<Inputs>) -> Array {
        let shared = &self.shared.forward(inputs);
        duel(self.scores.forward(shared), self.state_value.as_ref().map(|it| it.forward(shared)))
    }

    /// The same, in training.
    pub fn train(&mut self, inputs: impl Into<Inputs>) -> Array {
        let shared = &self.shared.train(inputs);
        duel(self.scores.train(shared), self.state_value.as_mut().map(|it| it.train(shared)))
    }
}

/// Equation 9 of Wang et al.
fn duel(scores: Array, state_value: Option<Array>) -> Array {
    let Some(state_value) = state_value else { return scores };
    state_value + &scores - scores.mean_axis(keepdims(-1))
}

/// All of DQN that is learnt.
#[derive(Clone, Debug, Tree)]
#[non_exhaustive]
pub struct Agent {
    /// The online network.
    pub params: Trained<QNetwork>,
    /// Its latest copy.
    pub targets: Target<QNetwork>,
    optimizer: Optimizer<QNetwork>,
}

/// `[...]`: of `[..., actions]` values, those of `i32[...]` actions.
#[track_caller]
pub fn pick(values: &Array, actions: &Array) -> Array {
    where_(actions.one_hot(values.shape()[values.ndim() - 1]).greater(0), values, 0).sum_axis(-1)
}

/// The weighted mean of the Huber loss, and each row's temporal-difference error.
pub fn loss(
    config: &DqnConfig,
    params: &mut QNetwork,
    targets: &QNetwork,
    batch: &Batch,
) -> (Array, Array) {
    let next = &batch.next_inputs;
    let later = targets.values(next);
    let best = if config.double {
        let scores = params.scores.forward(params.shared.forward(next));
        pick(&later, &next.masked(&scores).argmax_axis(-1))
    } else {
        next.masked(&later).max_axis(-1)
    };
    let chosen = pick(&params.train(&batch.inputs), &batch.actions);
    let errors = &batch.rewards + &batch.discounts * best - chosen;
    let losses = match config.huber_delta {
        Some(delta) => {
            let inner = errors.clip(-delta, delta);
            &inner * (&errors - 0.5 * &inner)
        }
        None => 0.5 * errors.square(),
    };
    ((&batch.weights * losses).mean(), errors)
}

impl Learner for DqnConfig {
    type Agent = Agent;
    type Exploration = EpsilonGreedy;

    fn init(&self, key: Key, task: &Task) -> (Agent, EpsilonGreedy) {
        let [scores_key, value_key, shared_key] = key.split();
        let usually = if self.dueling { Shared::Conv } else { Shared::None };
        let builder = task.network_builder(shared_key, usually);
        let scores = builder.network(scores_key, Role::Actor, task.action_width());
        let state_value = self.dueling.then(|| builder.network(value_key, Role::Critic, 1));
        let params = QNetwork::new(builder.shared, scores, state_value);
        let optimizer = self.common.optimizer_for(&params);
        let agent = Agent { targets: Target(params.clone()), params: Trained(params), optimizer };
        (agent, EpsilonGreedy(self.epsilon))
    }

    fn networks(&self, agent: &Agent, task: &Task) -> Networks {
        let QNetwork { shared, scores, state_value } = agent.params.0.clone();
        Networks::new(shared, Actor::new(scores, Output::Scores, &task.action_space), state_value)
    }

    fn update(&self, mut agent: Agent, update: Update) -> Updated<Agent> {
        let Descent { loss, aux: errors, .. } =
            agent.optimizer.descend(&mut agent.params, &update.learning_rate, |params| {
                loss(self, params, &agent.targets, &update.batch)
            });
        Updated::new(agent, errors, Metrics::new().with_loss("train/loss", loss))
    }

    fn target_every(&self) -> Option<u64> {
        Some(self.target_every)
    }

    fn sync_targets(&self, agent: &mut Agent) {
        *agent.targets = agent.params.0.clone();
    }
}

impl AlgorithmConfig for DqnConfig {
    type Algorithm = OffPolicy<Self>;

    fn build(&self, task: &Task) -> Result<OffPolicy<Self>, SettingError> {
        task.require_discrete_actions("dqn")?;
        self.epsilon.check("epsilon", 0.0..=1.0)?;
        SettingError::check_positive("huber_delta", self.huber_delta.unwrap_or(1.0))?;
        OffPolicy::new(&self.common, task, *self)
    }

    fn unused(&self, task: &Task) -> Vec<Unused> {
        let network = task.unused_in_network((!self.dueling).then_some("dueling"));
        [self.common.unused(), network].concat()
    }
}
