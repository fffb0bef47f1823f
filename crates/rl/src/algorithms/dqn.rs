//! Deep Q-networks (Mnih et al. 2015), with double Q-learning (van Hasselt et al. 2016,
//! arXiv:1509.06461), duelling networks (Wang et al. 2016, arXiv:1511.06581), quantile regression
//! (Dabney et al. 2018, arXiv:1710.10044) and [noisy layers](Noisy) as options.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::array::prelude::*;
use crate::array::tree::{Target, Trained};
use crate::nn::{Inputs, Network, Noisy, Role, Shared, Torso};
use crate::off_policy::{
    Batch, EpsilonGreedy, Learner, OffPolicy, OffPolicyConfig, Q_VALUE, Update, Updated,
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
    /// The probability of a random action.
    pub epsilon: Schedule,
    /// Whether the online network picks the next action, for the target network to value.
    pub double: bool,
    /// Whether a second stream learns the state's value, and the first only advantages.
    pub dueling: bool,
    /// The error at which the loss turns from a square into a line. Without it, the loss is always
    /// a square, or with `quantiles` always a line.
    pub huber_delta: Option<f64>,
    /// How many quantiles of each action's return are learnt, in place of its mean.
    pub quantiles: Option<usize>,
    /// Whether it explores by learnt noise in its dense layers, in place of `epsilon`.
    pub noisy: bool,
    /// The noise's first standard deviation, times the square root of a layer's inputs.
    pub noisy_std: f64,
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
            quantiles: None,
            noisy: false,
            noisy_std: 0.5,
        }
    }
}

/// The value of each action.
#[derive(Clone, Debug, Tree)]
#[non_exhaustive]
pub struct QNetwork {
    /// From the inputs to the features of both streams.
    pub shared: Torso,
    /// From the shared features to a score for each action: its value, or its advantage if duelling.
    pub scores: Network,
    /// From the shared features to the state's value, if duelling.
    pub state_value: Option<Network>,
    /// The noise of all the dense layers, if they are noisy.
    pub noise: Option<Noisy>,
    /// How many times the heads have each of their outputs, if they give quantiles.
    #[tree(static)]
    pub quantiles: Option<usize>,
}

impl QNetwork {
    /// A network of these parts, with no noise and no quantiles.
    pub fn new(shared: Torso, scores: Network, state_value: Option<Network>) -> Self {
        Self { shared, scores, state_value, noise: None, quantiles: None }
    }

    /// `[..., width]` features to `[..., actions]` values, or `[..., quantiles, actions]`.
    pub fn values(&self, inputs: impl Into<Inputs>) -> Array {
        let shared = &self.shared.forward(inputs);
        let state_value = self.state_value.as_ref().map(|it| self.by_quantile(it.forward(shared)));
        duel(self.by_quantile(self.scores.forward(shared)), state_value)
    }

    /// The same, in training.
    pub fn train(&mut self, inputs: impl Into<Inputs>) -> Array {
        let shared = &self.shared.train(inputs);
        let scores = self.scores.train(shared);
        let state_value = self.state_value.as_mut().map(|it| it.train(shared));
        duel(self.by_quantile(scores), state_value.map(|it| self.by_quantile(it)))
    }

    fn by_quantile(&self, outputs: Array) -> Array {
        let (Some(count), [batch @ .., all]) = (self.quantiles, outputs.shape()) else {
            return outputs;
        };
        outputs.reshape([batch, &[count, all / count]].concat())
    }

    /// The means of what [`Self::by_quantile`] has set apart.
    fn expected(&self, values: Array) -> Array {
        if self.quantiles.is_some() { values.mean_axis(-2) } else { values }
    }

    /// Adds one draw of any noise to its layers.
    fn perturb(&mut self, key: Key) {
        if let Some(noise) = &self.noise {
            (self.shared, self.scores, self.state_value) = noise.perturb(&self.layers(), key);
        }
    }

    fn layers(&self) -> (Torso, Network, Option<Network>) {
        (self.shared.clone(), self.scores.clone(), self.state_value.clone())
    }

    /// A head is linear, so the mean of its quantiles is a head too.
    fn networks(&self, task: &Task) -> Networks {
        let (shared, mut scores, mut state_value) = self.layers();
        for head in [&mut scores].into_iter().chain(&mut state_value).map(|it| &mut it.head) {
            *head = tree::map(head, |leaf| self.expected(self.by_quantile(leaf.clone())));
        }
        Networks::new(shared, Actor::new(scores, Output::Scores, &task.action_space), state_value)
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
    /// The online network's latest copy.
    pub targets: Target<QNetwork>,
    optimizer: Optimizer<QNetwork>,
    /// The key of the noise that a noisy agent acts with until the next update.
    key: Option<Key>,
}

/// `[...]`: the values of `i32[...]` `actions`, picked from `[..., actions]` `values`.
#[track_caller]
pub fn pick(values: &Array, actions: &Array) -> Array {
    where_(actions.one_hot(values.shape()[values.ndim() - 1]).greater(0), values, 0).sum_axis(-1)
}

fn huber(errors: &Array, delta: f64) -> Array {
    let inner = errors.clip(-delta, delta);
    &inner * (errors - 0.5 * &inner)
}

/// `[...]`: the quantile Huber loss of `[..., n]` `quantiles`, summed over the quantiles and
/// averaged over `[..., m]` `targets`. It is equation 10 of Dabney et al., divided by `delta` so that
/// it tends to their equation 8. Without a `delta` it is equation 8.
///
/// ```
/// # use keyfold_rl::{array::Array, dqn::quantile_loss};
/// // 0.25 of an error of 4, and 0.25 of an error of -2.
/// assert_eq!(quantile_loss(&Array::from([0.0, 6.0]), &Array::from([4.0]), None), Array::from(1.5));
/// ```
#[track_caller]
pub fn quantile_loss(quantiles: &Array, targets: &Array, delta: Option<f64>) -> Array {
    let count = quantiles.shape()[quantiles.ndim() - 1];
    let levels = ((Array::arange(count) + 0.5) / count as f64).expand_dims(-1);
    let errors = targets.expand_dims(-2) - quantiles.expand_dims(-1);
    let sizes = delta.map_or_else(|| errors.abs(), |delta| huber(&errors, delta) / delta);
    (where_(errors.less(0), 1 - &levels, levels) * sizes).mean_axis(-1).sum_axis(-1)
}

/// The weighted mean of the rows' losses, and each row's temporal-difference error, or with
/// quantiles its loss.
pub fn loss(
    config: &DqnConfig,
    params: &mut QNetwork,
    targets: &QNetwork,
    batch: &Batch,
) -> (Array, Array) {
    let (loss, (errors, _)) = loss_and_values(config, params, targets, batch);
    (loss, errors)
}

/// As [`loss`], with the values of the batch's actions too.
fn loss_and_values(
    config: &DqnConfig,
    params: &mut QNetwork,
    targets: &QNetwork,
    batch: &Batch,
) -> (Array, (Array, Array)) {
    let next = &batch.next_inputs;
    let later = targets.values(&batch.next_inputs);
    let scores = match config.double {
        true => params.by_quantile(params.scores.forward(params.shared.forward(next))),
        false => later.clone(),
    };
    let scores = next.masked(&params.expected(scores));
    let values = params.train(&batch.inputs);
    if params.quantiles.is_some() {
        let [actions, best, rewards, discounts] =
            [&batch.actions, &scores.argmax_axis(-1), &batch.rewards, &batch.discounts]
                .map(|it| it.expand_dims(-1));
        let returns = rewards + discounts * pick(&later, &best);
        let taken = pick(&values, &actions);
        let losses = quantile_loss(&taken, &returns, config.huber_delta);
        return ((&batch.weights * &losses).mean(), (losses, taken));
    }
    let best =
        if config.double { pick(&later, &scores.argmax_axis(-1)) } else { scores.max_axis(-1) };
    let returns = &batch.rewards + &batch.discounts * best;
    let taken = pick(&values, &batch.actions);
    let errors = returns - &taken;
    let losses =
        config.huber_delta.map_or_else(|| 0.5 * errors.square(), |delta| huber(&errors, delta));
    ((&batch.weights * losses).mean(), (errors, taken))
}

impl Learner for DqnConfig {
    type Agent = Agent;
    type Exploration = EpsilonGreedy;

    fn init(&self, key: Key, task: &Task) -> (Agent, EpsilonGreedy) {
        let [scores_key, value_key, shared_key, noise_key] = key.split();
        let usually = if self.dueling { Shared::Conv } else { Shared::None };
        let builder = task.network_builder(shared_key, usually);
        let each = self.quantiles.unwrap_or(1);
        let scores = builder.network(scores_key, Role::Actor, each * task.action_width());
        let state_value = self.dueling.then(|| builder.network(value_key, Role::Critic, each));
        let mut params = QNetwork::new(builder.shared, scores, state_value);
        params.noise = self.noisy.then(|| Noisy::new(&params.layers(), self.noisy_std));
        params.quantiles = self.quantiles;
        let agent = Agent {
            optimizer: self.common.optimizer_for(&params),
            targets: Target(params.clone()),
            params: Trained(params),
            key: self.noisy.then_some(noise_key),
        };
        (agent, EpsilonGreedy(if self.noisy { Schedule::constant(0.0) } else { self.epsilon }))
    }

    fn networks(&self, agent: &Agent, task: &Task) -> Networks {
        agent.params.networks(task)
    }

    fn behaviour(&self, agent: &Agent, task: &Task) -> Option<Networks> {
        let mut params = agent.params.0.clone();
        agent.key.iter().for_each(|key| params.perturb(key.clone()));
        (self.noisy || self.quantiles.is_some()).then(|| params.networks(task))
    }

    fn learns_from_sequences(&self) -> bool {
        true
    }

    fn update(&self, mut agent: Agent, update: Update) -> Updated<Agent> {
        let [online_key, target_key, next_key] = update.key.split();
        let mut targets = agent.targets.0.clone();
        targets.perturb(target_key);
        let Descent { loss, aux: (errors, values), .. } =
            agent.optimizer.descend(&mut agent.params, &update.learning_rate, |params| {
                params.perturb(online_key.clone());
                loss_and_values(self, params, &targets, &update.batch)
            });
        agent.key = self.noisy.then_some(next_key);
        Updated::new(
            agent,
            errors,
            Metrics::new().with_loss("train/loss", loss).with(Q_VALUE, values),
        )
    }

    fn wants_unit_values(&self) -> bool {
        true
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
        task.require_no_critic_only("dqn")?;
        self.epsilon.check("epsilon", 0.0..=1.0)?;
        SettingError::check_positive("huber_delta", self.huber_delta.unwrap_or(1.0))?;
        SettingError::check_positive("noisy_std", self.noisy_std)?;
        let quantiles = self.quantiles.unwrap_or(1);
        SettingError::check("quantiles", quantiles, 1..=1024)?;
        // Each row of a batch pairs every quantile with every other, and has them for each action.
        let each = quantiles * quantiles.max(task.action_width());
        SettingError::check(
            "batch_size",
            self.common.batch_size,
            1..=((1 << 30) / each).min(1 << 24),
        )?;
        if self.quantiles.is_some() {
            SettingError::check_memory("quantiles", 16.0 * (each * self.common.batch_size) as f64)?;
        }
        OffPolicy::new(&self.common, task, *self)
    }

    fn unused(&self, task: &Task) -> Vec<Unused> {
        let network = task.unused_in_network((!self.dueling).then_some("dueling"));
        let idle = if self.noisy { &["epsilon"] } else { &["noisy_std"] };
        [
            self.common.unused(),
            self.common.sequences.unused(task),
            network,
            Unused::when(true, "noisy", idle),
        ]
        .concat()
    }
}
