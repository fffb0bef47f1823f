//! Deep Q-networks (Mnih et al. 2015), with double Q-learning (van Hasselt et al. 2016,
//! arXiv:1509.06461) and duelling networks (Wang et al. 2016, arXiv:1511.06581) as options.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::array::prelude::*;
use crate::distributions::epsilon_greedy;
use crate::envs::VecStep;
use crate::nn::{Network, Role};
use crate::off_policy::{Batch, Lesson, OffPolicy, OffPolicyConfig, Rules, Sight, Span, Updated};
use crate::optim::Optimizer;
use crate::{
    Actor, AlgorithmConfig, Compiled, Metrics, Output, Schedule, SettingError, Task, Unused,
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
    /// Whether a second network learns the state's value, and the first only advantages.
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
    /// From features to a score for each action: its value, or its advantage if duelling.
    pub scores: Network,
    /// From features to the state's value, if duelling.
    pub state_value: Option<Network>,
}

impl QNetwork {
    /// A network of these parts.
    pub fn new(scores: Network, state_value: Option<Network>) -> Self {
        Self { scores, state_value }
    }

    /// `[..., width]` features to `[..., actions]` values.
    pub fn values(&self, features: &Array) -> Array {
        let scores = self.scores.forward(features);
        let Some(state_value) = &self.state_value else { return scores };
        state_value.forward(features) + &scores - scores.mean_axis(keepdims(-1))
    }
}

/// All of DQN that is learnt.
#[derive(Clone, Debug, Tree)]
#[non_exhaustive]
pub struct Agent {
    /// The online network.
    pub params: QNetwork,
    /// Its latest copy.
    pub targets: QNetwork,
    /// The optimiser.
    pub optimizer: Optimizer<QNetwork>,
}

/// `values[row, actions[row]]`, for `[rows, actions]` values.
#[track_caller]
pub fn pick(values: &Array, actions: &Array) -> Array {
    where_(actions.one_hot(values.shape()[1]).greater(0), values, 0).sum_axis(-1)
}

/// The weighted mean of the Huber loss, and each row's temporal-difference error.
pub fn loss(
    config: &DqnConfig,
    params: &QNetwork,
    targets: &QNetwork,
    batch: &Batch,
) -> (Array, Array) {
    let (next, later) = (&batch.next_inputs, targets.values(&batch.next_inputs.features));
    let best = match config.double {
        true => pick(&later, &next.masked(&params.scores.forward(next)).argmax_axis(-1)),
        false => next.masked(&later).max_axis(-1),
    };
    let errors = &batch.rewards + &batch.discounts * best
        - pick(&params.values(&batch.inputs.features), &batch.actions);
    let losses = match config.huber_delta {
        Some(delta) => {
            let inner = errors.clip(-delta, delta);
            &inner * (&errors - 0.5 * &inner)
        }
        None => 0.5 * errors.square(),
    };
    ((&batch.weights * losses).mean(), errors)
}

/// DQN's [`Rules`].
pub struct Dqn {
    config: DqnConfig,
    task: Task,
    explore: Compiled<(Network, Sight), Array>,
    update: Compiled<(Agent, Lesson), Updated<Agent>>,
}

impl std::fmt::Debug for Dqn {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Dqn").field("config", &self.config).finish_non_exhaustive()
    }
}

impl AlgorithmConfig for DqnConfig {
    type Algorithm = OffPolicy<Dqn>;

    fn build(&self, task: &Task) -> Result<OffPolicy<Dqn>, SettingError> {
        task.require_discrete_actions("dqn")?;
        SettingError::check("target_every", self.target_every, 1..=u64::MAX / 2)?;
        self.epsilon.check("epsilon", 0.0..=1.0)?;
        SettingError::check_positive("huber_delta", self.huber_delta.unwrap_or(1.0))?;

        let config = *self;
        let explore = jit(move |(scores, sight): (Network, Sight)| {
            let (inputs, epsilon) = (sight.inputs(), config.epsilon.trace(&sight.progress));
            epsilon_greedy(sight.key, &inputs.masked(&scores.forward(&inputs)), &epsilon)
        });
        let update = jit(move |(Agent { params, targets, optimizer }, lesson): (Agent, Lesson)| {
            let batch = lesson.batch();
            let ((loss, errors), gradients) =
                value_and_grad_with_aux(|params| loss(&config, &params, &targets, &batch))(
                    params.clone(),
                );
            let (params, optimizer) = optimizer.update(&params, &gradients, &lesson.learning_rate);
            let metrics = Metrics::new().with("train/loss", loss);
            Updated::new(Agent { params, targets, optimizer }, errors, metrics)
        });
        let rules = Dqn {
            config,
            task: task.clone(),
            explore: Box::new(explore),
            update: Box::new(update),
        };
        OffPolicy::new(&config.common, task, rules)
    }

    fn unused(&self, _: &Task) -> Vec<Unused> {
        [self.common.unused(), Unused::when(!self.dueling, "dueling", &["network.critic_hidden"])]
            .concat()
    }
}

impl Rules for Dqn {
    type Agent = Agent;

    fn init(&self, key: Key) -> Agent {
        let ([scores_key, value_key], Self { config, task, .. }) = (key.split(), self);
        let state_value = config.dueling.then(|| task.network(value_key, Role::Critic, 1));
        let params =
            QNetwork::new(task.network(scores_key, Role::Actor, task.action_width()), state_value);
        Agent { targets: params.clone(), optimizer: config.common.optimizer_for(&params), params }
    }

    fn explore(&self, agent: &mut Agent, sight: Sight) -> Array {
        (self.explore)((agent.params.scores.clone(), sight))
    }

    fn update(&self, agent: Agent, lesson: Lesson, _: u64) -> Updated<Agent> {
        (self.update)((agent, lesson))
    }

    fn after_step(&self, agent: &mut Agent, span: Span, _: &VecStep) {
        if span.count(self.config.target_every) > 0 {
            agent.targets = agent.params.clone();
        }
    }

    fn report(&self, progress: f64, metrics: Metrics) -> Metrics {
        metrics.with("rollout/exploration_rate", self.config.epsilon.at(progress))
    }

    fn actor(&self, agent: &Agent) -> Actor {
        Actor::new(agent.params.scores.clone(), Output::Scores, &self.task.action_space)
    }

    fn critics(&self, agent: &Agent) -> Vec<Network> {
        Vec::from_iter(agent.params.state_value.clone())
    }

    fn parameters(&self, agent: &Agent) -> Vec<Array> {
        tree::leaves(&agent.params)
    }
}
