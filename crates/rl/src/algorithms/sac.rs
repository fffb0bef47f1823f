//! Soft actor-critic, with a learnt or a fixed temperature (Haarnoja et al. 2018,
//! arXiv:1812.05905).
//!
//! Each update fits the critics to a target that counts entropy as reward, moves the actor towards
//! what they value, and then moves the temperature and the target critics.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::array::prelude::*;
use crate::envs::VecStep;
use crate::nn::{Network, Role};
use crate::off_policy::{
    Batch, Lesson, OffPolicy, OffPolicyConfig, Rules, Sight, Span, TwinCritics, Updated,
};
use crate::optim::{Optimizer, polyak};
use crate::{Actor, AlgorithmConfig, Compiled, Metrics, Output, SettingError, Task, Unused};

/// The `sac` section of a config.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct SacConfig {
    /// The keys of every off-policy algorithm.
    #[serde(flatten)]
    pub common: OffPolicyConfig,
    /// The share of the way that the target critics move at each update.
    pub tau: f64,
    /// The weight of entropy, at least at first.
    pub temperature: f64,
    /// Whether it is adjusted to keep the entropy at its target.
    pub learn_temperature: bool,
    /// That target. Without one, it is minus the number of values in an action.
    pub target_entropy: Option<f64>,
    /// What the temperature's loss is proportional to.
    pub temperature_loss: TemperatureLoss,
    /// The least and the greatest logarithm of a deviation that the actor outputs.
    pub log_std_range: [f64; 2],
    /// Whether noise is instead a random function of the state (gSDE).
    pub sde: bool,
    /// For how many of its steps an environment keeps one such function. With 0, until an update.
    pub sde_hold: u64,
    /// Whether its weights' deviations grow only logarithmically above 1.
    pub sde_expln: bool,
    /// The logarithm of the first deviation of that function's weights.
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
            tau: 0.005,
            temperature: 1.0,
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
    /// From features to a squashed Gaussian.
    pub actor: Actor,
    /// The soft values of actions.
    pub critics: TwinCritics,
    /// The logarithm of the temperature: a scalar.
    pub log_temperature: Array,
}

impl Params {
    /// The parameters with these parts.
    pub fn new(actor: Actor, critics: TwinCritics, log_temperature: Array) -> Self {
        Self { actor, critics, log_temperature }
    }

    /// The soft value, by `critics`, of the actions that standard normal `noise` draws; and those
    /// actions' log-densities.
    pub fn soft_values(
        &self,
        critics: &TwinCritics,
        features: &Array,
        noise: &Array,
    ) -> (Array, Array) {
        let (actions, log_probs) =
            self.actor.gaussian(features).squashed().shift_with_log_prob(noise);
        (critics.least(features, &actions) - self.log_temperature.exp() * &log_probs, log_probs)
    }

    /// What the critics should output: equations 3 and 5 in the paper.
    pub fn critic_targets(&self, targets: &TwinCritics, batch: &Batch, noise: &Array) -> Array {
        &batch.rewards
            + &batch.discounts * self.soft_values(targets, &batch.next_inputs.features, noise).0
    }

    /// The loss of equation 9 for another `actor`, and the log-densities of its actions.
    pub fn actor_loss(&self, actor: Actor, features: &Array, noise: &Array) -> (Array, Array) {
        let (values, log_probs) =
            Self { actor, ..self.clone() }.soft_values(&self.critics, features, noise);
        (-values.mean(), log_probs)
    }
}

/// Half the sum of the critics' mean squared errors, and each row's error.
pub fn critic_loss(critics: &TwinCritics, batch: &Batch, targets: &Array) -> (Array, Array) {
    let (loss, errors) = critics.loss(batch, targets);
    (0.5 * loss, errors)
}

/// The loss of equation 18, from the log-densities of actions of `width` values.
pub fn temperature_loss(
    config: &SacConfig,
    log_temperature: &Array,
    log_probs: &Array,
    width: usize,
) -> Array {
    let shortfall = log_probs.mean() + config.target_entropy.unwrap_or(-(width as f64));
    match config.temperature_loss {
        TemperatureLoss::Log => -log_temperature * shortfall,
        TemperatureLoss::Linear => -log_temperature.exp() * shortfall,
    }
}

/// All of SAC that changes, but for the buffer.
#[derive(Clone, Debug, Tree)]
#[non_exhaustive]
pub struct Agent {
    /// The networks and the temperature.
    pub params: Params,
    /// The critics' slow copies.
    pub targets: TwinCritics,
    actor_optimizer: Optimizer<Actor>,
    critic_optimizer: Optimizer<TwinCritics>,
    temperature_optimizer: Optimizer<Array>,
    /// The weights of state-dependent noise, and the key for the next.
    sde: Option<(Array, Key)>,
}

fn update(config: &SacConfig, mut agent: Agent, lesson: Lesson) -> Updated<Agent> {
    let (batch, rate, mut params) = (lesson.batch(), &lesson.learning_rate, agent.params);
    let [noise, next_noise] =
        lesson.key.split().map(|key| random::normal_like(key, &batch.actions));

    let targets = params.critic_targets(&agent.targets, &batch, &next_noise);
    let ((critic_loss, errors), gradients) =
        value_and_grad_with_aux(|critics| critic_loss(&critics, &batch, &targets))(
            params.critics.clone(),
        );
    (params.critics, agent.critic_optimizer) =
        agent.critic_optimizer.update(&params.critics, &gradients, rate);

    let ((actor_loss, log_probs), gradients) =
        value_and_grad_with_aux(|actor| params.actor_loss(actor, &batch.inputs.features, &noise))(
            params.actor.clone(),
        );
    (params.actor, agent.actor_optimizer) =
        agent.actor_optimizer.update(&params.actor, &gradients, rate);

    if config.learn_temperature {
        let (old, width) = (params.log_temperature, noise.shape()[1]);
        let gradient = grad(|log| temperature_loss(config, &log, &log_probs, width))(old.clone());
        (params.log_temperature, agent.temperature_optimizer) =
            agent.temperature_optimizer.update(&old, &gradient, rate);
    }
    let metrics = Metrics::new()
        .with("train/critic_loss", critic_loss)
        .with("train/actor_loss", actor_loss)
        .with("train/entropy", -log_probs)
        .with("train/ent_coef", params.log_temperature.exp());
    let targets = polyak(&agent.targets, &params.critics, config.tau);
    Updated::new(Agent { params, targets, ..agent }, errors, metrics)
}

/// SAC's [`Rules`].
pub struct Sac {
    config: SacConfig,
    task: Task,
    explore: Compiled<(Actor, Sight, Option<Array>), Array>,
    update: Compiled<(Agent, Lesson), Updated<Agent>>,
}

impl std::fmt::Debug for Sac {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Sac").field("config", &self.config).finish_non_exhaustive()
    }
}

impl AlgorithmConfig for SacConfig {
    type Algorithm = OffPolicy<Sac>;

    fn build(&self, task: &Task) -> Result<OffPolicy<Sac>, SettingError> {
        task.require_bounded_actions("sac")?;
        SettingError::check("tau", self.tau, 0.0..=1.0)?;
        SettingError::check_positive("temperature", self.temperature)?;
        SettingError::check("target_entropy", self.target_entropy.unwrap_or(0.0), -1e6..=1e6)?;
        SettingError::check("log_std_range.0", self.log_std_range[0], -40.0..=20.0)?;
        SettingError::check(
            "log_std_range.1",
            self.log_std_range[1],
            self.log_std_range[0]..=20.0,
        )?;
        SettingError::check("sde_hold", self.sde_hold, 0..=1 << 40)?;
        SettingError::check("log_std_init", self.log_std_init, -20.0..=20.0)?;

        let config = *self;
        let explore = jit(|(actor, sight, sde): (Actor, Sight, Option<Array>)| {
            actor.sample(sight.inputs(), sight.key, sde.as_ref())
        });
        let update = Box::new(jit(move |(agent, lesson)| update(&config, agent, lesson)));
        OffPolicy::new(
            &config.common,
            task,
            Sac { config, task: task.clone(), explore: Box::new(explore), update },
        )
    }

    fn unused(&self, _: &Task) -> Vec<Unused> {
        [
            self.common.unused(),
            Unused::when(true, "algorithm", &["normalize.actions"]),
            Unused::when(
                !self.learn_temperature,
                "learn_temperature",
                &["target_entropy", "temperature_loss"],
            ),
            Unused::when(!self.sde, "sde", &["sde_hold", "sde_expln", "log_std_init"]),
            Unused::when(self.sde, "sde", &["log_std_range"]),
        ]
        .concat()
    }
}

impl Rules for Sac {
    type Agent = Agent;

    fn init(&self, key: Key) -> Agent {
        let ([actor_key, critic_key, mut sde_key], Self { config, task, .. }) = (key.split(), self);
        let network = task.network(
            actor_key,
            Role::Actor,
            task.action_width() * if config.sde { 1 } else { 2 },
        );
        let mut actor =
            Actor::new(network, Output::Squashed(config.log_std_range), &task.action_space);
        if config.sde {
            actor = actor.with_sde(config.log_std_init);
            actor.sde_expln = config.sde_expln;
        }
        let params = Params::new(
            actor,
            TwinCritics::new(critic_key, task),
            libm::log(config.temperature).into(),
        );
        Agent {
            targets: params.critics.clone(),
            actor_optimizer: config.common.optimizer_for(&params.actor),
            critic_optimizer: config.common.optimizer_for(&params.critics),
            temperature_optimizer: config.common.optimizer_for(&params.log_temperature),
            sde: params
                .actor
                .draw_sde(sde_key.fresh(), task.setup.num_envs)
                .map(|weights| (weights, sde_key)),
            params,
        }
    }

    fn explore(&self, agent: &mut Agent, sight: Sight) -> Array {
        (self.explore)((
            agent.params.actor.clone(),
            sight,
            agent.sde.as_ref().map(|sde| sde.0.clone()),
        ))
    }

    fn update(&self, agent: Agent, lesson: Lesson, _: u64) -> Updated<Agent> {
        (self.update)((agent, lesson))
    }

    fn after_step(&self, agent: &mut Agent, span: Span, _: &VecStep) {
        let interval = match self.config.sde_hold {
            0 => self.config.common.train_every,
            steps => steps * self.task.setup.num_envs as u64,
        };
        if let Some((weights, key)) = agent.sde.as_mut().filter(|_| span.count(interval) > 0) {
            *weights = random::normal_like(key.fresh(), weights);
        }
    }

    fn actor(&self, agent: &Agent) -> Actor {
        agent.params.actor.clone()
    }

    fn critics(&self, agent: &Agent) -> Vec<Network> {
        agent.params.critics.0.to_vec()
    }

    fn parameters(&self, agent: &Agent) -> Vec<Array> {
        tree::leaves(&agent.params)
    }
}
