//! Implicit Q-learning (Kostrikov et al. 2022, arXiv:2110.06169).
//!
//! It learns from a dataset, and values no action that is not in it. A state's value is an upper
//! expectile of its actions' values, and the actor clones the actions that are better than that. It
//! can [continue online](OnlineConfig) with the same update.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::array::prelude::*;
use crate::array::tree::{Target, Trained};
use crate::nn::{Encoder, Encoding, Inputs, Network, Role, Shared};
use crate::off_policy::{
    Critics, HindsightConfig, Learner, OffPolicy, OffPolicyConfig, Q_VALUE, Sampling, Update,
    Updated,
};
use crate::optim::{Optimizer, OptimizerConfig, polyak};
use crate::replay::SequenceConfig;
use crate::{
    Actor, AlgorithmConfig, Metrics, Networks, Output, Schedule, SettingError, Task, Unused,
};

/// The `iql` section of a config.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct IqlConfig {
    /// The optimisers' learning rate.
    pub learning_rate: Schedule,
    /// The kind of optimiser.
    pub optimizer: OptimizerConfig,
    /// The limit on the length of each optimiser's gradient, if any.
    pub max_grad_norm: Option<f64>,
    /// The steps in each update.
    pub batch_size: usize,
    /// If set, steps are also learnt from as if they had aimed at a goal that their episode achieved.
    pub hindsight: Option<HindsightConfig>,
    /// The sequences that a recurrent network learns from.
    pub sequences: SequenceConfig,
    /// The discount.
    pub gamma: f64,
    /// How many rewards a target sums before it bootstraps.
    pub n_step: usize,
    /// How many critics there are.
    pub critics: usize,
    /// The share of the way that the target critics move at each update.
    pub tau: Schedule,
    /// Which of its actions' values is a state's: 0.5 is their mean, and 1 their best.
    pub expectile: Schedule,
    /// An action's weight in cloning is `exp(beta * advantage)`.
    pub beta: Schedule,
    /// The limit on that weight.
    pub max_weight: f64,
    /// Whether the means of continuous actions go through `tanh`. By default they do, unless the run
    /// starts from a policy whose means do not.
    pub squash_means: Option<bool>,
    /// If set, it acts in the environment and learns from those steps too.
    pub online: Option<OnlineConfig>,
}

/// The `iql.online` key. Its keys mean what they do for every off-policy algorithm.
///
/// ```
/// # use keyfold_rl::{IqlConfig, iql::OnlineConfig};
/// let mut config = IqlConfig::default();
/// config.online = Some(OnlineConfig::default());
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a mapping such as `{}` or `{ train_every: 1 }`")]
#[non_exhaustive]
pub struct OnlineConfig {
    /// The steps that the replay buffer holds, the dataset's among them.
    pub buffer_size: usize,
    /// The steps before any learning. The policy takes them.
    pub warmup_steps: u64,
    /// The steps between bursts of updates.
    pub train_every: u64,
    /// The updates in a burst.
    pub gradient_steps: u64,
}

impl Default for OnlineConfig {
    fn default() -> Self {
        let OffPolicyConfig { buffer_size, warmup_steps, train_every, gradient_steps, .. } =
            Default::default();
        Self { buffer_size, warmup_steps, train_every, gradient_steps }
    }
}

impl Default for IqlConfig {
    fn default() -> Self {
        let OffPolicyConfig {
            learning_rate,
            optimizer,
            max_grad_norm,
            batch_size,
            hindsight,
            sequences,
            gamma,
            n_step,
            ..
        } = Default::default();
        Self {
            learning_rate,
            optimizer,
            max_grad_norm,
            batch_size,
            hindsight,
            sequences,
            gamma,
            n_step,
            critics: 2,
            tau: 0.005.into(),
            expectile: 0.7.into(),
            beta: 3.0.into(),
            max_weight: 100.0,
            squash_means: None,
            online: None,
        }
    }
}

impl IqlConfig {
    fn common(&self) -> OffPolicyConfig {
        let mut common = OffPolicyConfig::default();
        common.learning_rate = self.learning_rate;
        common.optimizer = self.optimizer;
        common.max_grad_norm = self.max_grad_norm;
        common.batch_size = self.batch_size;
        common.hindsight = self.hindsight;
        common.sequences = self.sequences;
        common.gamma = self.gamma;
        common.n_step = self.n_step;
        if let Some(online) = self.online {
            common.buffer_size = online.buffer_size;
            common.warmup_steps = online.warmup_steps;
            common.random_warmup = Some(false);
            common.train_every = online.train_every;
            common.gradient_steps = online.gradient_steps;
        }
        common
    }
}

/// Equation 5 in the paper, from how far each action's value is above its state's.
pub fn value_loss(config: &IqlConfig, advantages: &Array, progress: &Array) -> Array {
    let expectile = config.expectile.coefficient(progress);
    let weights = where_(advantages.less(0), expectile.complement(), expectile);
    (weights * advantages.square()).mean()
}

/// Minus the objective of equation 7.
pub fn actor_loss(
    config: &IqlConfig,
    actor: &mut Actor,
    inputs: &Inputs,
    actions: &Array,
    advantages: &Array,
    progress: &Array,
) -> Array {
    let weights = (advantages * config.beta.coefficient(progress)).exp().minimum(config.max_weight);
    -(weights * actor.train(inputs).distribution().log_prob(actions)).mean()
}

/// What IQL learns.
#[derive(Clone, Debug, Tree)]
#[non_exhaustive]
pub struct Params {
    /// From the critics' shared features to a distribution of actions.
    pub actor: Actor,
    /// The values of actions. The critics take discrete actions as one-hot vectors.
    pub critics: Critics,
    /// From the shared features to a state's value.
    pub value: Network,
}

/// All of IQL that is learnt.
#[derive(Clone, Debug, Tree)]
#[non_exhaustive]
pub struct Agent {
    /// The networks.
    pub params: Trained<Params>,
    /// The critics' slow copies.
    pub targets: Target<Critics>,
    actor_optimizer: Optimizer<Actor>,
    critic_optimizer: Optimizer<Critics>,
    value_optimizer: Optimizer<Network>,
}

impl Learner for IqlConfig {
    type Agent = Agent;
    type Exploration = Sampling;

    fn init(&self, key: Key, task: &Task) -> (Agent, Sampling) {
        let [actor_key, critic_key, value_key, shared_key] = key.split();
        let builder = task.network_builder(shared_key, Shared::Recurrent);
        let width = task.action_width();
        let network = builder.network(actor_key, Role::Actor, width);
        let actions = &task.action_space;
        let means =
            if self.squash_means == Some(false) { Output::ScaledMeans } else { Output::TanhMeans };
        let actor = match actions.choices() {
            0 => Actor::new(network, means, actions).with_log_std(0.0),
            _ => Actor::new(network, Output::Logits, actions),
        };
        let critics = Critics::init(critic_key, &builder, width, [self.critics, 1]);
        let value = builder.network(value_key, Role::Critic, 1);
        let common = self.common();
        let agent = Agent {
            targets: Target(critics.clone()),
            actor_optimizer: common.optimizer_for(&actor),
            critic_optimizer: common.optimizer_for(&critics),
            value_optimizer: common.optimizer_for(&value),
            params: Trained(Params { actor, critics, value }),
        };
        (agent, Sampling::default())
    }

    fn networks(&self, agent: &Agent, _: &Task) -> Networks {
        let Params { actor, critics, value } = agent.params.0.clone();
        let mut networks = Networks::new(critics.shared, actor, [value]);
        if networks.actor.output.is_clipped() {
            networks.action_critics = critics.networks;
        }
        networks
    }

    fn learns_from_sequences(&self) -> bool {
        true
    }

    fn update(&self, mut agent: Agent, update: Update) -> Updated<Agent> {
        let Update { mut batch, learning_rate: rate, progress, .. } = update;
        let Params { actor, critics, value } = &mut *agent.params;
        let targets = &agent.targets;
        let actions = batch.actions.clone();
        let space = actor.action_space();
        if space.choices() > 0 {
            batch.actions = Encoder::new(Encoding::of(space)).apply(&actions).features;
        }
        let worth = targets.least(&targets.shared.forward(&batch.inputs).features, &batch.actions);
        let [now, next] = [&batch.inputs, &batch.next_inputs].map(|it| critics.shared.forward(it));

        let of_value = agent.value_optimizer.descend(value, &rate, |value| {
            (value_loss(self, &(&worth - value.train(&now).squeeze_axis(-1)), &progress), ())
        });
        let advantages = &worth - value.value(&now);
        let of_actor = agent.actor_optimizer.descend(actor, &rate, |actor| {
            (actor_loss(self, actor, &now, &actions, &advantages, &progress), ())
        });
        // Equation 6.
        let returns = &batch.rewards + &batch.discounts * value.value(next);
        let of_critics =
            agent.critic_optimizer.descend(critics, &rate, |it| it.loss(&batch, &returns));
        *agent.targets = polyak(targets, critics, self.tau.coefficient(&progress));

        let metrics = Metrics::new()
            .with_loss("train/value_loss", of_value.loss)
            .with_loss("train/actor_loss", of_actor.loss)
            .with_loss("train/critic_loss", of_critics.loss)
            .with(Q_VALUE, worth);
        Updated::new(agent, of_critics.aux, metrics)
    }

    fn sync_targets(&self, agent: &mut Agent) {
        *agent.targets = agent.params.critics.clone();
    }
}

impl AlgorithmConfig for IqlConfig {
    type Algorithm = OffPolicy<Self>;

    fn build(&self, task: &Task) -> Result<OffPolicy<Self>, SettingError> {
        Critics::check_sharing(task)?;
        Critics::check_count(self.critics)?;
        self.tau.check("tau", 0.0..=1.0)?;
        self.expectile.check("expectile", 0.001..=0.999)?;
        self.beta.check("beta", 0.0..=1e6)?;
        SettingError::check("max_weight", self.max_weight, 1.0..=1e6)?;
        task.check_more_critics(self.critics + 1, self.batch_size)?;
        if self.online.is_none() {
            return OffPolicy::on_dataset(&self.common(), task, *self, "iql");
        }
        task.require_plain_actions("iql")?;
        OffPolicy::new(&self.common(), task, *self)
    }

    fn unused(&self, task: &Task) -> Vec<Unused> {
        [
            Unused::when(true, "algorithm", &["normalize.actions"]),
            Unused::when(task.action_space.choices() > 0, "env", &["squash_means"]),
            self.sequences.unused(task),
            task.unused_in_network(None),
        ]
        .concat()
    }
}
