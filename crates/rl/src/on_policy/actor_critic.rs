//! What REINFORCE, A2C and PPO learn.

use keyfold_array::prelude::*;
use keyfold_envs::Space;

use super::{Agent, Batch, Collector, Iteration, Learner, OnPolicy, OnPolicyConfig};
use crate::distributions::Distribution;
use crate::nn::{Network, Role, Shared, Torso};
use crate::{Actor, Metrics, Networks, Output, SettingError, Task};

/// An actor and a critic, with the torso that they share. [`OnPolicy::new`] has an example.
#[derive(Clone, Debug, Tree)]
#[non_exhaustive]
pub struct ActorCritic {
    /// From the inputs to features.
    pub shared: Torso,
    /// From the shared features to a distribution of actions.
    pub actor: Actor,
    /// From the shared features to a value. Without a critic, every value is 0.
    pub critic: Option<Network>,
}

impl ActorCritic {
    /// The actor-critic with these networks.
    pub fn new(shared: Torso, actor: Actor, critic: Option<Network>) -> Self {
        Self { shared, actor, critic }
    }

    /// The distribution of choices at each step of `batch` and its value, in
    /// [training](crate::nn::Body::train).
    pub fn train(&mut self, batch: &Batch) -> (Distribution, Array) {
        let shared = self.shared.train(batch.inputs());
        let policy = self.actor.train(&shared).distribution();
        let values = match &mut self.critic {
            Some(critic) => {
                critic.train(shared.with_memory(batch.critic_memory())).squeeze_axis(-1)
            }
            None => shared.features.sum_axis(-1).zeros_like(),
        };
        (policy, values)
    }
}

/// The learner whose update is a function.
struct WithUpdate<F> {
    config: OnPolicyConfig,
    has_critic: bool,
    update: F,
}

impl<F: Fn(Agent, Iteration) -> (Agent, Metrics) + 'static> WithUpdate<F> {
    fn drive(self, task: &Task, minibatches: usize) -> Result<OnPolicy, SettingError> {
        let config = self.config;
        config.check(task)?;
        let collector = Collector::sampling(config.rollout_steps, config.sde_hold);
        OnPolicy::of_parts(collector, self, config.learning(), task, minibatches)
    }

    fn actor(&self, network: Network, task: &Task) -> Actor {
        let Some(Space::Box(bounds)) = task.action_space.floats() else {
            return Actor::new(network, Output::Logits, &task.action_space);
        };
        let [lows, highs] = bounds.ranges();
        let is_unit = lows.iter().zip(&highs).all(|ends| ends == (&-1.0, &1.0));
        let is_scaled = task.setup.normalize.actions && !is_unit;
        let output = match self.config.squash_means {
            Some(true) => Output::TanhMeans,
            _ if is_scaled => Output::ScaledMeans,
            _ => Output::Means,
        };
        let with_noise = if self.config.sde { Actor::with_sde } else { Actor::with_log_std };
        with_noise(Actor::new(network, output, &task.action_space), self.config.log_std_init)
    }
}

impl<F: Fn(Agent, Iteration) -> (Agent, Metrics) + 'static> Learner for WithUpdate<F> {
    type Params = ActorCritic;

    fn init(&self, key: Key, task: &Task) -> (ActorCritic, Key) {
        let [actor_key, critic_key, key, shared_key] = key.split();
        let usually = if self.has_critic { Shared::Conv } else { Shared::None };
        let builder = task.network_builder(shared_key, usually);
        let mut actor =
            self.actor(builder.network(actor_key, Role::Actor, task.action_width()), task);
        actor.sde_expln = self.config.sde_expln;
        let critic = self.has_critic.then(|| builder.network(critic_key, Role::Critic, 1));
        (ActorCritic::new(builder.shared, actor, critic), key)
    }

    fn networks(&self, params: &ActorCritic, _: &Task) -> Networks {
        let ActorCritic { shared, actor, critic } = params.clone();
        Networks::new(shared, actor, critic)
    }

    fn update(&self, agent: Agent, iteration: Iteration) -> (Agent, Metrics) {
        (self.update)(agent, iteration)
    }
}

impl OnPolicy {
    /// An actor-critic, after checking `config` against `task`. `update` will be compiled, and
    /// gives its networks at most the share `1 / minibatches` of a rollout at once.
    ///
    /// ```
    /// # use keyfold_rl::{*, on_policy::*};
    /// /// The plain policy gradient, on returns with no baseline.
    /// struct Plain(OnPolicyConfig);
    ///
    /// impl AlgorithmConfig for Plain {
    ///     type Algorithm = OnPolicy;
    ///
    ///     fn build(&self, task: &Task) -> Result<OnPolicy, SettingError> {
    ///         OnPolicy::new(&self.0, task, 1, |agent, iteration| {
    ///             let batch = iteration.batch(|steps| returns::gae(steps, 0.99, 1.0));
    ///             agent.descend(&iteration.learning_rate, |params| {
    ///                 let (policy, _values) = params.train(&batch);
    ///                 (-(policy.log_prob(&batch.actions) * &batch.returns).mean(), Metrics::new())
    ///             })
    ///         })
    ///     }
    /// }
    /// # let factory = envs::EnvFactory::new(|| Ok(envs::CartPole::v1()));
    /// Trainer::new(&factory, &Setup::new(512, 4), 0, &Plain(Default::default()))?.step()?;
    /// # Ok::<(), TrainError>(())
    /// ```
    pub fn new(
        config: &OnPolicyConfig,
        task: &Task,
        minibatches: usize,
        update: impl Fn(Agent, Iteration) -> (Agent, Metrics) + 'static,
    ) -> Result<Self, SettingError> {
        WithUpdate { config: *config, has_critic: true, update }.drive(task, minibatches)
    }

    /// As [`Self::new`], with an actor alone.
    pub fn without_critic(
        config: &OnPolicyConfig,
        task: &Task,
        minibatches: usize,
        update: impl Fn(Agent, Iteration) -> (Agent, Metrics) + 'static,
    ) -> Result<Self, SettingError> {
        task.require_no_critic_only("an actor without a baseline")?;
        WithUpdate { config: *config, has_critic: false, update }.drive(task, minibatches)
    }
}
