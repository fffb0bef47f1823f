//! Twin delayed deep deterministic policy gradients (Fujimoto et al. 2018, arXiv:1802.09477).
//!
//! Each update fits the critics to the value of a smoothed target action. Every few, the actor
//! climbs the first critic and all the targets move.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::array::prelude::*;
use crate::array::tree::{Target, Trained};
use crate::nn::{Role, Shared};
use crate::off_policy::{
    AddedNoise, Batch, Critics, Learner, OffPolicy, OffPolicyConfig, Q_VALUE, Update, Updated,
};
use crate::optim::{Descent, Optimizer, polyak};
use crate::{
    ActionNoise, Actor, AlgorithmConfig, Metrics, Networks, Output, Schedule, SettingError, Task,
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
    pub tau: Schedule,
    /// The critics' updates for each of the actor's.
    pub policy_delay: u64,
    /// What is added to actions to explore.
    pub noise: ActionNoise,
    /// The standard deviation of the noise that smooths the target action.
    pub target_noise: Schedule,
    /// The limit on that noise.
    pub target_noise_clip: Schedule,
}

impl Default for Td3Config {
    fn default() -> Self {
        let mut common = OffPolicyConfig::default();
        common.learning_rate = Schedule::constant(1e-3);
        Self {
            common,
            tau: 0.005.into(),
            policy_delay: 2,
            noise: ActionNoise::gaussian(0.1),
            target_noise: 0.2.into(),
            target_noise_clip: 0.5.into(),
        }
    }
}

/// What TD3 learns.
#[derive(Clone, Debug, Tree)]
#[non_exhaustive]
pub struct Params {
    /// From the critics' shared features to an action.
    pub actor: Actor,
    /// The values of actions.
    pub critics: Critics,
}

impl Params {
    /// The parameters with these networks.
    pub fn new(actor: Actor, critics: Critics) -> Self {
        Self { actor, critics }
    }
}

/// What the critics should output: equation 14 in the paper. `noise` is standard normal.
pub fn critic_targets(
    config: &Td3Config,
    targets: &Params,
    batch: &Batch,
    noise: &Array,
    progress: &Array,
) -> Array {
    let features = targets.critics.shared.forward(&batch.next_inputs).features;
    let limit = config.target_noise_clip.coefficient(progress);
    let smoothing =
        (noise * config.target_noise.coefficient(progress)).clip(limit.times(-1.0), limit);
    let actions = (targets.actor.forward(&features).greedy() + smoothing).clip(-1, 1);
    &batch.rewards + &batch.discounts * targets.critics.least(&features, &actions)
}

/// Minus the first critic's mean value of the actor's choices.
pub fn actor_loss(actor: &mut Actor, critics: &Critics, batch: &Batch) -> Array {
    let features = critics.shared.forward(&batch.inputs).features;
    -critics.outputs(&features, &actor.train(&features).greedy())[0].squeeze_axis(-1).mean()
}

/// All of TD3 that is learnt.
#[derive(Clone, Debug, Tree)]
#[non_exhaustive]
pub struct Agent {
    /// The networks.
    pub params: Trained<Params>,
    /// Their slow copies.
    pub targets: Target<Params>,
    actor_optimizer: Optimizer<Actor>,
    critic_optimizer: Optimizer<Critics>,
}

impl Learner for Td3Config {
    type Agent = Agent;
    type Exploration = AddedNoise;

    fn init(&self, key: Key, task: &Task) -> (Agent, AddedNoise) {
        let [actor_key, critic_key, shared_key] = key.split();
        let builder = task.network_builder(shared_key, Shared::Recurrent);
        let network = builder.network(actor_key, Role::Actor, task.action_width());
        let actor = Actor::new(network, Output::Tanh, &task.action_space);
        let params =
            Params::new(actor, Critics::init(critic_key, &builder, task.action_width(), [2, 1]));
        let agent = Agent {
            targets: Target(params.clone()),
            actor_optimizer: self.common.optimizer_for(&params.actor),
            critic_optimizer: self.common.optimizer_for(&params.critics),
            params: Trained(params),
        };
        (agent, AddedNoise::new(self.noise, task))
    }

    fn networks(&self, agent: &Agent, _: &Task) -> Networks {
        let Params { actor, critics } = agent.params.0.clone();
        Networks::new(critics.shared, actor, critics.networks)
    }

    fn learns_from_sequences(&self) -> bool {
        true
    }

    fn update(&self, mut agent: Agent, update: Update) -> Updated<Agent> {
        let Update { batch, learning_rate, progress, key, .. } = update;
        let noise = random::normal_like(key, &batch.actions);
        let targets = critic_targets(self, &agent.targets, &batch, &noise, &progress);
        let Descent { loss, aux: errors, .. } =
            agent.critic_optimizer.descend(&mut agent.params.critics, &learning_rate, |critics| {
                critics.loss(&batch, &targets)
            });
        Updated::new(agent, errors, Metrics::new().with_loss("train/critic_loss", loss))
    }

    fn delay(&self) -> Option<u64> {
        Some(self.policy_delay)
    }

    fn delayed_update(&self, mut agent: Agent, update: Update) -> (Agent, Metrics) {
        let Params { actor, critics } = &mut *agent.params;
        let Descent { loss, .. } =
            agent.actor_optimizer.descend(actor, &update.learning_rate, |actor| {
                (actor_loss(actor, critics, &update.batch), ())
            });
        let tau = self.tau.coefficient(&update.progress);
        *agent.targets = polyak(&agent.targets, &agent.params, tau);
        (agent, Metrics::new().with(Q_VALUE, -&loss).with_loss("train/actor_loss", loss))
    }

    fn sync_targets(&self, agent: &mut Agent) {
        *agent.targets = agent.params.0.clone();
    }
}

impl AlgorithmConfig for Td3Config {
    type Algorithm = OffPolicy<Self>;

    fn build(&self, task: &Task) -> Result<OffPolicy<Self>, SettingError> {
        task.require_bounded_actions("td3")?;
        Critics::check_sharing(task)?;
        self.tau.check("tau", 0.0..=1.0)?;
        SettingError::check("policy_delay", self.policy_delay, 1..=1 << 20)?;
        self.noise.check().map_err(|error| error.within("noise"))?;
        self.target_noise.check("target_noise", 0.0..=f64::MAX)?;
        self.target_noise_clip.check("target_noise_clip", 0.0..=f64::MAX)?;
        OffPolicy::new(&self.common, task, *self)
    }

    fn unused(&self, task: &Task) -> Vec<Unused> {
        self.common.unused_with_critics(task)
    }
}
