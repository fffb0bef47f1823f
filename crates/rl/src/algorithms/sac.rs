//! Soft actor-critic, with a learnt or a fixed temperature (Haarnoja et al. 2018,
//! arXiv:1812.05905).
//!
//! Each update fits the critics to a target that counts entropy as reward, moves the actor towards
//! what they value, and then moves the temperature and the target critics.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::array::prelude::*;
use crate::array::tree::{Target, Trained};
use crate::nn::{Network, Role, Shared};
use crate::off_policy::{
    Batch, Critics, Learner, OffPolicy, OffPolicyConfig, Q_VALUE, Sampling, Update, Updated,
};
use crate::optim::{Optimizer, polyak};
use crate::{
    Actor, AlgorithmConfig, Metrics, Networks, Output, Schedule, SettingError, Task, Unused,
};

/// The `sac` section of a config.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct SacConfig {
    /// The keys of every off-policy algorithm.
    #[serde(flatten)]
    pub common: OffPolicyConfig,
    /// How many critics there are.
    pub critics: usize,
    /// The share of the way that the target critics move at each update.
    pub tau: Schedule,
    /// The weight of entropy. If it is learnt, this is its first value and takes no schedule.
    pub temperature: Schedule,
    /// Whether it is adjusted to keep the entropy at its target.
    pub learn_temperature: bool,
    /// The target of the entropy. By default it is minus the number of values in an action.
    pub target_entropy: Option<Schedule>,
    /// What the temperature's loss is proportional to.
    pub temperature_loss: TemperatureLoss,
    /// The least and the greatest logarithm of a standard deviation that the actor outputs.
    pub log_std_range: [f64; 2],
    /// Whether noise is instead a random function of the state (gSDE).
    pub sde: bool,
    /// The steps for which an environment keeps its noise function. With 0, until the next update.
    pub sde_hold: u64,
    /// Whether the noise weights' standard deviations grow only logarithmically above 1.
    pub sde_expln: bool,
    /// The logarithm of the first standard deviation of the noise weights.
    pub log_std_init: f64,
}

/// The two forms of the temperature's loss in use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum TemperatureLoss {
    /// The temperature's logarithm, as in Stable-Baselines3.
    Log,
    /// The temperature itself, as in the paper.
    Linear,
}

impl Default for SacConfig {
    fn default() -> Self {
        Self {
            common: OffPolicyConfig::default(),
            critics: 2,
            tau: 0.005.into(),
            temperature: 1.0.into(),
            learn_temperature: true,
            target_entropy: None,
            temperature_loss: TemperatureLoss::Log,
            log_std_range: [-20.0, 2.0],
            sde: false,
            sde_hold: 0,
            sde_expln: false,
            log_std_init: -3.0,
        }
    }
}

/// What SAC learns.
#[derive(Clone, Debug, Tree)]
#[non_exhaustive]
pub struct Params {
    /// From the critics' shared features to a squashed Gaussian.
    pub actor: Actor,
    /// The soft values of actions.
    pub critics: Critics,
    /// The logarithm of the temperature: a scalar.
    pub log_temperature: Array,
}

impl Params {
    /// The parameters with these parts.
    pub fn new(actor: Actor, critics: Critics, log_temperature: Array) -> Self {
        Self { actor, critics, log_temperature }
    }

    /// New parameters in which `normalized` has given each network a kind of batch normalisation.
    /// `critics` are their number and the outputs of each.
    pub fn with_normalized_networks(
        key: Key,
        task: &Task,
        (output, critics): (Output, [usize; 2]),
        temperature: f64,
        normalized: impl Fn(&Network) -> Network,
    ) -> Self {
        let [actor_key, critic_key, shared_key] = key.split();
        let builder = task.network_builder(shared_key, Shared::Recurrent);
        let width = task.action_width();
        let network = normalized(&builder.network(actor_key, Role::Actor, 2 * width));
        let mut critics = Critics::init(critic_key, &builder, width, critics);
        critics.networks = critics.networks.iter().map(normalized).collect();
        Self::new(
            Actor::new(network, output, &task.action_space),
            critics,
            libm::log(temperature).into(),
        )
    }

    /// The networks, with any batch normalisation [folded](Network::folded) into their layers.
    pub fn folded(&self) -> Networks {
        let Self { mut actor, critics, .. } = self.clone();
        actor.network = actor.network.folded();
        Networks::new(critics.shared, actor, critics.networks.iter().map(Network::folded))
    }

    /// The networks that act, as they are. Folding them at every step would cost more than acting.
    pub fn behaviour(&self) -> Networks {
        Networks::new(self.critics.shared.clone(), self.actor.clone(), [])
    }

    /// Sets the temperature from its schedule, unless that is constant.
    pub fn follow_temperature(&mut self, temperature: &Schedule, progress: &Array) {
        if temperature.as_constant().is_none() {
            self.log_temperature = temperature.trace(progress).log();
        }
    }

    /// What the critics should output: equations 3 and 5 in the paper. `noise` is standard normal.
    pub fn critic_targets(&self, target_critics: &Critics, batch: &Batch, noise: &Array) -> Array {
        let next = &batch.next_inputs;
        let policy = self.actor.forward(self.critics.shared.forward(next)).gaussian().squashed();
        let (actions, log_probs) = policy.shift_with_log_prob(noise);
        let values = target_critics.least(&target_critics.shared.forward(next).features, &actions);
        &batch.rewards + &batch.discounts * (values - self.log_temperature.exp() * log_probs)
    }
}

/// Half the sum of the critics' mean squared errors, and each row's error.
pub fn critic_loss(critics: &mut Critics, batch: &Batch, td_targets: &Array) -> (Array, Array) {
    let (loss, errors) = critics.loss(batch, td_targets);
    (0.5 * loss, errors)
}

/// The loss of equation 9, and the log-densities of the actions that standard normal `noise` draws.
pub fn actor_loss(
    actor: &mut Actor,
    critics: &Critics,
    log_temperature: &Array,
    batch: &Batch,
    noise: &Array,
) -> (Array, Array) {
    let features = critics.shared.forward(&batch.inputs).features;
    let (actions, log_probs) =
        actor.train(&features).gaussian().squashed().shift_with_log_prob(noise);
    let soft_values = critics.least(&features, &actions) - log_temperature.exp() * &log_probs;
    (-soft_values.mean(), log_probs)
}

/// The critics' mean value of the actor's actions: its `loss` without the entropy.
pub fn q_value(loss: &Array, log_temperature: &Array, log_probs: &Array) -> Array {
    log_temperature.exp() * log_probs.mean() - loss
}

/// The metrics of an update of the actor and the temperature.
pub fn actor_metrics(
    loss: Array,
    q_value: Array,
    log_probs: &Array,
    log_temperature: &Array,
) -> Metrics {
    Metrics::new()
        .with_loss("train/actor_loss", loss)
        .with(Q_VALUE, q_value)
        .with("train/entropy", -log_probs)
        .with("train/ent_coef", log_temperature.exp())
}

/// The loss of equation 18, from the log-densities of actions of `width` values.
pub fn temperature_loss(
    config: &SacConfig,
    log_temperature: &Array,
    log_probs: &Array,
    width: usize,
    progress: &Array,
) -> Array {
    let target = config.target_entropy.unwrap_or((-(width as f64)).into());
    let entropy_shortfall = log_probs.mean() + target.coefficient(progress);
    match config.temperature_loss {
        TemperatureLoss::Log => -log_temperature * entropy_shortfall,
        TemperatureLoss::Linear => -log_temperature.exp() * entropy_shortfall,
    }
}

/// Refuses a temperature that is not positive, and a schedule for a temperature that is learnt.
pub fn check_temperature(temperature: &Schedule, is_learnt: bool) -> Result<(), SettingError> {
    match temperature.as_constant() {
        Some(value) => SettingError::check_positive("temperature", value),
        None if is_learnt => Err(SettingError::new(
            "temperature",
            "is a schedule, but the temperature is learnt; set `learn_temperature: false`, or give \
             `target_entropy` the schedule",
        )),
        None => temperature.check("temperature", 1e-30..=1e30),
    }
}

/// The optimisers of [`Params`].
#[derive(Clone, Debug, Tree)]
#[non_exhaustive]
pub struct Optimizers {
    /// The actor's.
    #[tree(rename = "actor_optimizer")]
    pub actor: Optimizer<Actor>,
    /// The critics'.
    #[tree(rename = "critic_optimizer")]
    pub critics: Optimizer<Critics>,
    /// The temperature's.
    #[tree(rename = "temperature_optimizer")]
    pub temperature: Optimizer<Array>,
}

impl Optimizers {
    /// The optimisers before their first steps on `params`.
    pub fn new(config: &OffPolicyConfig, params: &Params) -> Self {
        Self {
            actor: config.optimizer_for(&params.actor),
            critics: config.optimizer_for(&params.critics),
            temperature: config.optimizer_for(&params.log_temperature),
        }
    }
}

/// All of SAC that is learnt.
#[derive(Clone, Debug, Tree)]
#[non_exhaustive]
pub struct Agent {
    /// The networks and the temperature.
    pub params: Trained<Params>,
    /// The critics' slow copies.
    pub targets: Target<Critics>,
    #[tree(flatten)]
    optimizers: Optimizers,
}

impl Agent {
    /// A new agent whose critics have `outputs` each, and how it explores.
    pub fn new(config: &SacConfig, key: Key, task: &Task, outputs: usize) -> (Self, Sampling) {
        let [actor_key, critic_key, sde_key, shared_key] = key.split();
        let width = task.action_width();
        let builder = task.network_builder(shared_key, Shared::Recurrent);
        let network =
            builder.network(actor_key, Role::Actor, if config.sde { width } else { 2 * width });
        let mut actor =
            Actor::new(network, Output::Squashed(config.log_std_range), &task.action_space);
        if config.sde {
            actor = actor.with_sde(config.log_std_init);
            actor.sde_expln = config.sde_expln;
        }
        let held_for = match config.sde_hold {
            0 => config.common.train_every,
            steps => steps * task.setup.num_envs as u64,
        };
        let exploration = Sampling::holding_sde(&actor, sde_key, task, held_for);

        let critics = Critics::init(critic_key, &builder, width, [config.critics, outputs]);
        let params = Params::new(actor, critics, libm::log(config.temperature.at(0.0)).into());
        let agent = Self {
            targets: Target(params.critics.clone()),
            optimizers: Optimizers::new(&config.common, &params),
            params: Trained(params),
        };
        (agent, exploration)
    }

    /// One step each for the critics, the actor, the temperature and the targets. The losses are as
    /// [`critic_loss`] and [`actor_loss`], and `rate` and `progress` come from the [`Update`].
    pub fn descend(
        mut self,
        config: &SacConfig,
        (rate, progress): (&Array, &Array),
        critic_loss: impl Fn(&mut Critics) -> (Array, Array),
        actor_loss: impl Fn(&mut Actor, &Critics, &Array) -> (Array, Array),
    ) -> Updated<Self> {
        let Params { actor, critics, log_temperature } = &mut *self.params;
        let of_critics = self.optimizers.critics.descend(critics, rate, critic_loss);
        let of_actor = self
            .optimizers
            .actor
            .descend(actor, rate, |actor| actor_loss(actor, critics, log_temperature));
        let log_probs = of_actor.aux;
        let width = actor.action_space().shape().iter().product();
        let q_value = q_value(&of_actor.loss, log_temperature, &log_probs);
        if config.learn_temperature {
            self.optimizers.temperature.descend(log_temperature, rate, |log_temperature| {
                (temperature_loss(config, log_temperature, &log_probs, width, progress), ())
            });
        }
        *self.targets = polyak(&self.targets, critics, config.tau.coefficient(progress));

        let metrics = actor_metrics(of_actor.loss, q_value, &log_probs, log_temperature)
            .with_loss("train/critic_loss", of_critics.loss);
        Updated::new(self, of_critics.aux, metrics)
    }
}

impl Learner for SacConfig {
    type Agent = Agent;
    type Exploration = Sampling;

    fn init(&self, key: Key, task: &Task) -> (Agent, Sampling) {
        Agent::new(self, key, task, 1)
    }

    fn networks(&self, agent: &Agent, _: &Task) -> Networks {
        let Params { actor, critics, .. } = agent.params.0.clone();
        Networks::new(critics.shared, actor, critics.networks)
    }

    fn learns_from_sequences(&self) -> bool {
        true
    }

    fn update(&self, mut agent: Agent, update: Update) -> Updated<Agent> {
        let Update { batch, learning_rate, progress, key, .. } = update;
        agent.params.follow_temperature(&self.temperature, &progress);
        let [noise, next_noise] = key.split().map(|key| random::normal_like(key, &batch.actions));
        let td_targets = agent.params.critic_targets(&agent.targets, &batch, &next_noise);
        agent.descend(
            self,
            (&learning_rate, &progress),
            |critics| critic_loss(critics, &batch, &td_targets),
            |actor, critics, log_temperature| {
                actor_loss(actor, critics, log_temperature, &batch, &noise)
            },
        )
    }

    fn sync_targets(&self, agent: &mut Agent) {
        *agent.targets = agent.params.critics.clone();
    }
}

impl SacConfig {
    /// Refuses values of SAC's own keys that cannot work.
    pub fn check(&self) -> Result<(), SettingError> {
        Critics::check_count(self.critics)?;
        self.tau.check("tau", 0.0..=1.0)?;
        check_temperature(&self.temperature, self.learn_temperature)?;
        self.target_entropy.map_or(Ok(()), |it| it.check("target_entropy", -1e6..=1e6))?;
        let [least, most] = self.log_std_range;
        SettingError::check("log_std_range.0", least, -40.0..=20.0)?;
        SettingError::check("log_std_range.1", most, least..=20.0)?;
        SettingError::check("sde_hold", self.sde_hold, 0..=1 << 40)?;
        SettingError::check("log_std_init", self.log_std_init, -20.0..=20.0)
    }
}

impl AlgorithmConfig for SacConfig {
    type Algorithm = OffPolicy<Self>;

    fn build(&self, task: &Task) -> Result<OffPolicy<Self>, SettingError> {
        task.require_bounded_actions("sac")?;
        Critics::check_sharing(task)?;
        self.check()?;
        task.check_more_critics(self.critics, self.common.batch_size)?;
        OffPolicy::new(&self.common, task, *self)
    }

    fn unused(&self, task: &Task) -> Vec<Unused> {
        let of_temperature = &["target_entropy", "temperature_loss"];
        [
            self.common.unused_with_critics(task),
            Unused::when(!self.learn_temperature, "learn_temperature", of_temperature),
            Unused::when(!self.sde, "sde", &["sde_hold", "sde_expln", "log_std_init"]),
            Unused::when(self.sde, "sde", &["log_std_range"]),
        ]
        .concat()
    }
}
