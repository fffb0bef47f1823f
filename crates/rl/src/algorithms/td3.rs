//! Twin delayed deep deterministic policy gradients (Fujimoto et al. 2018, arXiv:1802.09477).
//!
//! Each update fits the critics to the value of a smoothed target action. Every few, the actor
//! climbs the first critic and all the targets move.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::array::prelude::*;
use crate::envs::VecStep;
use crate::nn::{Network, Role};
use crate::off_policy::{
    Batch, Lesson, OffPolicy, OffPolicyConfig, Rules, Sight, Span, TwinCritics, Updated,
};
use crate::optim::{Optimizer, polyak};
use crate::{
    ActionNoise, Actor, AlgorithmConfig, Compiled, Metrics, Output, Schedule, SettingError, Task,
    Unused,
};

/// The `td3` section of a config. Noise is in halves of the actions' range.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Td3Config {
    /// The keys of every off-policy algorithm.
    #[serde(flatten)]
    pub common: OffPolicyConfig,
    /// The share of the way that the targets move at each update of the actor.
    pub tau: f64,
    /// The critics' updates for each of the actor's.
    pub policy_delay: u64,
    /// What is added to actions to explore.
    pub noise: ActionNoise,
    /// The deviation of the noise that smooths the target action.
    pub target_noise: f64,
    /// The limit on that noise.
    pub target_noise_clip: f64,
}

impl Default for Td3Config {
    fn default() -> Self {
        let mut common = OffPolicyConfig::default();
        common.learning_rate = Schedule::constant(1e-3);
        Self {
            common,
            tau: 0.005,
            policy_delay: 2,
            noise: ActionNoise::gaussian(0.1),
            target_noise: 0.2,
            target_noise_clip: 0.5,
        }
    }
}

/// What TD3 learns.
#[derive(Clone, Debug, Tree)]
#[non_exhaustive]
pub struct Params {
    /// From features to an action.
    pub actor: Actor,
    /// The values of actions.
    pub critics: TwinCritics,
}

impl Params {
    /// The parameters with these networks.
    pub fn new(actor: Actor, critics: TwinCritics) -> Self {
        Self { actor, critics }
    }
}

/// What the critics should output: equation 14 in the paper. `noise` is standard normal.
pub fn critic_targets(config: &Td3Config, targets: &Params, batch: &Batch, noise: &Array) -> Array {
    let smoothing =
        (config.target_noise * noise).clip(-config.target_noise_clip, config.target_noise_clip);
    let actions = (targets.actor.greedy(&batch.next_inputs.features) + smoothing).clip(-1, 1);
    &batch.rewards + &batch.discounts * targets.critics.least(&batch.next_inputs.features, &actions)
}

/// Minus the first critic's mean value of the actor's choices.
pub fn actor_loss(actor: &Actor, critics: &TwinCritics, features: &Array) -> Array {
    -critics.values(features, &actor.greedy(features))[0].mean()
}

/// All of TD3 that changes, but for the buffer.
#[derive(Clone, Debug, Tree)]
#[non_exhaustive]
pub struct Agent {
    /// The networks.
    pub params: Params,
    /// Their slow copies.
    pub targets: Params,
    actor_optimizer: Optimizer<Actor>,
    critic_optimizer: Optimizer<TwinCritics>,
    /// `[N, width]`: the latest exploration noise.
    noise: Array,
}

fn update(
    config: &Td3Config,
    mut agent: Agent,
    lesson: Lesson,
    with_actor: bool,
) -> Updated<Agent> {
    let (batch, rate, mut params) = (lesson.batch(), &lesson.learning_rate, agent.params);
    let targets = critic_targets(
        config,
        &agent.targets,
        &batch,
        &random::normal_like(lesson.key, &batch.actions),
    );
    let ((loss, errors), gradients) =
        value_and_grad_with_aux(|critics: TwinCritics| critics.loss(&batch, &targets))(
            params.critics.clone(),
        );
    (params.critics, agent.critic_optimizer) =
        agent.critic_optimizer.update(&params.critics, &gradients, rate);
    let mut metrics = Metrics::new().with("train/critic_loss", loss);

    if with_actor {
        let (loss, gradients) =
            value_and_grad(|actor| actor_loss(&actor, &params.critics, &batch.inputs.features))(
                params.actor.clone(),
            );
        (params.actor, agent.actor_optimizer) =
            agent.actor_optimizer.update(&params.actor, &gradients, rate);
        agent.targets = polyak(&agent.targets, &params, config.tau);
        metrics = metrics.with("train/actor_loss", loss);
    }
    Updated::new(Agent { params, ..agent }, errors, metrics)
}

/// TD3's [`Rules`].
pub struct Td3 {
    config: Td3Config,
    task: Task,
    explore: Compiled<(Actor, Sight, Array), (Array, Array)>,
    /// Without and with the actor.
    updates: [Compiled<(Agent, Lesson), Updated<Agent>>; 2],
    restart_noise: Compiled<(Array, VecStep), Array>,
}

impl std::fmt::Debug for Td3 {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Td3").field("config", &self.config).finish_non_exhaustive()
    }
}

impl AlgorithmConfig for Td3Config {
    type Algorithm = OffPolicy<Td3>;

    fn build(&self, task: &Task) -> Result<OffPolicy<Td3>, SettingError> {
        task.require_bounded_actions("td3")?;
        SettingError::check("tau", self.tau, 0.0..=1.0)?;
        SettingError::check("policy_delay", self.policy_delay, 1..=1 << 20)?;
        self.noise.check().map_err(|error| error.within("noise"))?;
        SettingError::check("target_noise", self.target_noise, 0.0..=f64::MAX)?;
        SettingError::check("target_noise_clip", self.target_noise_clip, 0.0..=f64::MAX)?;

        let config = *self;
        let explore = Box::new(jit(move |(actor, sight, noise): (Actor, Sight, Array)| {
            let (intended, noise) =
                (actor.greedy(sight.inputs()), config.noise.next(&noise, sight.key));
            ((intended + &noise).clip(-1, 1), noise)
        }));
        let updates = [false, true].map(|with_actor| -> Compiled<_, _> {
            Box::new(jit(move |(agent, lesson)| update(&config, agent, lesson, with_actor)))
        });
        let restart_noise = Box::new(jit(|(noise, step): (Array, VecStep)| {
            where_(step.ended().expand_dims(1), 0, noise)
        }));
        OffPolicy::new(
            &config.common,
            task,
            Td3 { config, task: task.clone(), explore, updates, restart_noise },
        )
    }

    fn unused(&self, _: &Task) -> Vec<Unused> {
        [self.common.unused(), Unused::when(true, "algorithm", &["normalize.actions"])].concat()
    }
}

impl Rules for Td3 {
    type Agent = Agent;

    fn init(&self, key: Key) -> Agent {
        let ([actor_key, critic_key], Self { config, task, .. }) = (key.split(), self);
        let network = task.network(actor_key, Role::Actor, task.action_width());
        let params = Params::new(
            Actor::new(network, Output::Tanh, &task.action_space),
            TwinCritics::new(critic_key, task),
        );
        Agent {
            targets: params.clone(),
            actor_optimizer: config.common.optimizer_for(&params.actor),
            critic_optimizer: config.common.optimizer_for(&params.critics),
            noise: Array::zeros([task.setup.num_envs, task.action_width()]),
            params,
        }
    }

    fn explore(&self, agent: &mut Agent, sight: Sight) -> Array {
        let choices;
        (choices, agent.noise) =
            (self.explore)((agent.params.actor.clone(), sight, agent.noise.clone()));
        choices
    }

    fn update(&self, agent: Agent, lesson: Lesson, count: u64) -> Updated<Agent> {
        self.updates[usize::from((count + 1).is_multiple_of(self.config.policy_delay))]((
            agent, lesson,
        ))
    }

    fn after_step(&self, agent: &mut Agent, _: Span, results: &VecStep) {
        if [&results.terminated, &results.truncated]
            .iter()
            .any(|flags| flags.as_slice().contains(&true))
        {
            agent.noise = (self.restart_noise)((agent.noise.clone(), results.clone()));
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
