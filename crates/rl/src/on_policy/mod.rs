//! What REINFORCE, A2C and PPO share. [`OnPolicy`] collects a rollout and hands it, as a
//! [`Lesson`], to the function that is particular to the algorithm.

mod config;
mod lesson;

use keyfold_array::prelude::*;
use keyfold_envs::{Observations, Space, VecEnv};

pub use self::config::OnPolicyConfig;
pub use self::lesson::{Batch, Lesson};
use self::lesson::{Choice, States};
use crate::distributions::Distribution;
use crate::nn::{Inputs, Memory, Network, Role};
use crate::normalize::Normalizer;
use crate::optim::{Optimizer, global_norm};
use crate::{
    Aborted, Actor, Algorithm, Compiled, Critic, Metrics, Output, Policy, SettingError, Stepped,
    Task, TrainError, collect,
};

/// The two networks, which share no layer.
#[derive(Clone, Debug, Tree)]
#[non_exhaustive]
pub struct Params {
    /// From features to a distribution of actions.
    pub actor: Actor,
    /// From features to a value. Without it, every value is 0.
    pub critic: Option<Network>,
}

impl Params {
    /// The parameters with these networks.
    pub fn new(actor: Actor, critic: Option<Network>) -> Self {
        Self { actor, critic }
    }

    /// The distribution of choices at each step of `batch`.
    pub fn policy(&self, batch: &Batch) -> Distribution {
        self.actor.distribution(batch.actor_inputs())
    }

    /// The value of each step of `batch`.
    pub fn values(&self, batch: &Batch) -> Array {
        self.values_of(&batch.critic_inputs())
    }

    fn values_of(&self, inputs: &Inputs) -> Array {
        match &self.critic {
            Some(critic) => critic.value(inputs),
            None => inputs.features.sum_axis(-1).zeros_like(),
        }
    }
}

/// The parameters with their optimiser.
#[derive(Clone, Debug, Tree)]
#[non_exhaustive]
pub struct Learner {
    /// The networks.
    pub params: Params,
    /// The optimiser.
    pub optimizer: Optimizer<Params>,
}

impl Learner {
    /// One step down the gradient of `loss`, with the metrics from before it.
    pub fn descend(
        self,
        learning_rate: &Array,
        loss: impl Fn(&Params) -> (Array, Metrics),
    ) -> (Self, Metrics) {
        let ((_, metrics), gradients) =
            value_and_grad_with_aux(|params| loss(&params))(self.params.clone());
        let (params, optimizer) = self.optimizer.update(&self.params, &gradients, learning_rate);
        (Self { params, optimizer }, metrics.with("train/grad_norm", global_norm(&gradients)))
    }
}

/// All of an on-policy algorithm that changes.
#[derive(Clone, Debug, Tree)]
#[non_exhaustive]
pub struct State {
    /// What is learnt.
    pub learner: Learner,
    /// The running statistics.
    pub normalizer: Normalizer,
    /// The source of actions and shuffles.
    pub key: Key,
    states: States,
}

/// A policy, what it sees and remembers, a key, and the weights of any state-dependent noise.
type Situation = (Policy, Observations, Option<Memory>, Key, Option<Array>);

/// The actions with their notes, and a recurrent actor's next state.
fn act((policy, observations, memory, key, sde): Situation) -> ((Array, Choice), Option<Array>) {
    let (starts, actor) = (memory.as_ref().map(|memory| memory.starts.clone()), policy.actor);
    let inputs = policy.encoder.apply(observations).with_memory(memory);
    let choices = actor.sample(&inputs, key, sde.as_ref());
    let unclipped = actor.output.is_clipped().then(|| choices.clone());
    let notes = Choice { unclipped, policy: actor.distribution(&inputs), starts };
    ((actor.to_actions(&choices), notes), actor.network.next_state(&inputs))
}

/// An algorithm that learns from each rollout and then discards it. [`a2c`](crate::a2c) is the
/// shortest example.
pub struct OnPolicy {
    config: OnPolicyConfig,
    task: Task,
    has_critic: bool,
    planned_steps: u64,
    act: Compiled<Situation, ((Array, Choice), Option<Array>)>,
    learn: Compiled<(Learner, Lesson), Learnt>,
}

impl std::fmt::Debug for OnPolicy {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("OnPolicy").field("config", &self.config).finish_non_exhaustive()
    }
}

/// With a recurrent critic's state after the rollout.
type Learnt = ((Learner, Metrics), Option<Array>);

impl OnPolicy {
    /// Checks `config` against `task`. `learn` will be compiled, and gives its networks at most the
    /// share `1 / minibatches` of a rollout at once.
    ///
    /// ```
    /// # use keyfold_rl::{*, distributions::*, on_policy::*};
    /// /// The plain policy gradient, on returns with no baseline.
    /// struct Plain(OnPolicyConfig);
    ///
    /// impl AlgorithmConfig for Plain {
    ///     type Algorithm = OnPolicy;
    ///
    ///     fn build(&self, task: &Task) -> Result<OnPolicy, SettingError> {
    ///         OnPolicy::new(&self.0, task, 1, |learner, lesson| {
    ///             let batch = lesson.batch(&learner.params, |steps| returns::gae(steps, 0.99, 1.0));
    ///             learner.descend(&lesson.learning_rate, |params| {
    ///                 let log_probs = params.policy(&batch).log_prob(&batch.actions);
    ///                 (-(log_probs * &batch.returns).mean(), Metrics::new())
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
        learn: impl Fn(Learner, Lesson) -> (Learner, Metrics) + 'static,
    ) -> Result<Self, SettingError> {
        config.check(task)?;
        let rows = task.setup.num_envs * config.rollout_steps;
        // A recurrent critic values the whole rollout at once.
        let share = if task.setup.network.is_recurrent() { 1 } else { minibatches.max(1) };
        task.check_networks((rows / share).max(task.setup.num_envs))?;
        let learn = move |(learner, lesson): (Learner, Lesson)| {
            let state = lesson.critic_states(&learner.params).map(|states| states.get(-1));
            (learn(learner, lesson), state)
        };
        Ok(Self {
            config: *config,
            task: task.clone(),
            has_critic: true,
            planned_steps: task.setup.whole_iterations(rows as u64)?,
            act: Box::new(jit(act)),
            learn: Box::new(jit(learn)),
        })
    }

    /// Chooses whether there is a critic. At first there is.
    #[must_use]
    pub fn with_critic(self, has_critic: bool) -> Self {
        Self { has_critic, ..self }
    }
}

impl Algorithm for OnPolicy {
    type State = State;

    fn init(&self, key: Key) -> Result<State, TrainError> {
        let ([actor_key, critic_key, key], Self { config, task, .. }) = (key.split(), self);
        let network = task.network(actor_key, Role::Actor, task.action_width());
        let mut actor = match &task.action_space {
            space @ Space::Box(bounds) => {
                let [lows, highs] = bounds.ranges();
                let is_unit = lows.iter().zip(&highs).all(|ends| ends == (&-1.0, &1.0));
                let is_scaled = task.setup.normalize.actions && !is_unit;
                let output = if is_scaled { Output::ScaledMeans } else { Output::Means };
                let with_noise = if config.sde { Actor::with_sde } else { Actor::with_log_std };
                with_noise(Actor::new(network, output, space), config.log_std_init)
            }
            discrete => Actor::new(network, Output::Logits, discrete),
        };
        actor.sde_expln = config.sde_expln;
        let params =
            Params::new(actor, self.has_critic.then(|| task.network(critic_key, Role::Critic, 1)));
        let optimizer =
            Optimizer::new(config.optimizer, &params).with_max_grad_norm(config.max_grad_norm);
        let first = |network: &Network| network.first_state(&[task.setup.num_envs]);
        Ok(State {
            states: States {
                actor: first(&params.actor.network),
                critic: params.critic.as_ref().and_then(first),
            },
            learner: Learner { params, optimizer },
            normalizer: Normalizer::new(task, config.gamma),
            key,
        })
    }

    fn step(&self, state: State, envs: &mut VecEnv) -> Result<(State, Metrics), TrainError> {
        self.try_step(state, envs).map_err(|aborted| aborted.error)
    }

    fn try_step(&self, mut state: State, envs: &mut VecEnv) -> Stepped<State> {
        let OnPolicyConfig { learning_rate, rollout_steps, sde, sde_hold, .. } = self.config;
        let (before, count) = (envs.steps(), envs.num_envs());
        let progress = self.task.setup.progress(before);
        let Policy { encoder, actor, .. } = self.policy(&state);

        let key = &mut state.key;
        let (mut step, mut held, mut remembered) = (0usize, None, state.states.actor.clone());
        let rollout = collect(envs, rollout_steps, |observations, starts| {
            if sde && (step as u64).is_multiple_of(sde_hold) {
                held = actor.draw_sde(key.fresh(), count);
            }
            step += 1;
            let policy = Policy::new(encoder.clone(), actor.clone());
            let memory = remembered.take().map(|state| Memory::new(state, starts.clone()));
            let decision;
            (decision, remembered) =
                (self.act)((policy, observations.clone(), memory, key.fresh(), held.clone()));
            decision
        });
        let rollout = match rollout {
            Ok(rollout) => rollout,
            Err(error) => return Err(Aborted::keeping(error, state, before)),
        };
        let State { learner, mut normalizer, mut key, states } = state;
        // As their only owner, the learner updates the parameters where they lie.
        drop(actor);

        // The learner gets the actor's own encoder, so that it sees the same features.
        normalizer.observe(&rollout.observations, &rollout.results);
        let (scaling, learning_rate) =
            (normalizer.scaling(encoder), learning_rate.at(progress).into());
        let lesson = Lesson {
            rollout,
            scaling,
            states,
            progress: progress.into(),
            learning_rate,
            key: key.fresh(),
        };
        let ((learner, metrics), critic) = (self.learn)((learner, lesson));
        Ok((
            State { learner, normalizer, key, states: States { actor: remembered, critic } },
            metrics,
        ))
    }

    fn abandon_episodes(&self, state: &mut State) {
        state.normalizer.abandon_episodes();
    }

    fn planned_steps(&self) -> u64 {
        self.planned_steps
    }

    fn policy(&self, state: &State) -> Policy {
        Policy::new(state.normalizer.encoder(), state.learner.params.actor.clone())
    }

    fn critic(&self, state: &State) -> Critic {
        state.normalizer.critic(state.learner.params.critic.clone())
    }

    fn parameters(&self, state: &State) -> Vec<Array> {
        tree::leaves(&state.learner.params)
    }
}
