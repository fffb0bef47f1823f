//! What DQN, SAC and TD3 share. [`OffPolicy`] acts, stores and replays, and the [`Rules`] that are
//! particular to the algorithm choose the actions and make the updates.

mod config;
mod critics;

use keyfold_array::prelude::*;
use keyfold_array::read_back;
use keyfold_envs::{Observations, Space, VecEnv, VecStep};

pub use self::config::OffPolicyConfig;
pub use self::critics::TwinCritics;
use crate::actor::to_actions;
use crate::nn::{Encoder, Inputs, Network};
use crate::normalize::{Normalizer, Scaling};
use crate::replay::{ReplayBuffer, Sample, Transition};
use crate::{
    Aborted, Actor, Algorithm, Compiled, Critic, Fault, Metrics, Output, Policy, Saved,
    SettingError, Snapshot, Stepped, Task, TrainError,
};

/// About how many steps make an iteration. It decides only when a run can be looked at.
const ITERATION: u64 = 100;
/// Keeps a step whose error was 0 in the draw.
const LEAST_PRIORITY: f64 = 1e-6;

/// What is particular to an off-policy algorithm. [`dqn`](crate::dqn) is the shortest example.
pub trait Rules {
    /// The networks, their targets and optimisers, and any exploration noise.
    type Agent: Tree;

    /// The agent before any learning.
    fn init(&self, key: Key) -> Self::Agent;

    /// The [choices](Actor) to make once the warm-up is over.
    fn explore(&self, agent: &mut Self::Agent, sight: Sight) -> Array;

    /// One update, of which there have been `count` before.
    fn update(&self, agent: Self::Agent, lesson: Lesson, count: u64) -> Updated<Self::Agent>;

    /// Runs after each step of the environments and its updates.
    fn after_step(&self, _agent: &mut Self::Agent, _span: Span, _results: &VecStep) {}

    /// Adds to the metrics at the end of an iteration, when the share `progress` of the run is
    /// done.
    fn report(&self, _progress: f64, metrics: Metrics) -> Metrics {
        metrics
    }

    /// The network that acts.
    fn actor(&self, agent: &Self::Agent) -> Actor;

    /// The networks of its [`Critic`].
    fn critics(&self, _agent: &Self::Agent) -> Vec<Network> {
        Vec::new()
    }

    /// As [`Algorithm::parameters`].
    fn parameters(&self, agent: &Self::Agent) -> Vec<Array>;
}

/// What an agent acts on.
#[derive(Clone, Debug, Tree)]
#[non_exhaustive]
pub struct Sight {
    encoder: Encoder,
    observations: Observations,
    /// The share of the run that is done, for [`Schedule::trace`](crate::Schedule::trace).
    pub progress: Array,
    /// For exploring.
    pub key: Key,
}

impl Sight {
    /// The encoded observations of the `N` environments, with any masks.
    pub fn inputs(&self) -> Inputs {
        self.encoder.apply(&self.observations)
    }
}

/// A draw from the buffer, with all that is needed to learn from it.
#[derive(Clone, Debug, Tree)]
#[non_exhaustive]
pub struct Lesson {
    steps: Transition<Observations>,
    discounts: Array,
    weights: Array,
    scaling: Scaling,
    /// The step size at this point of the run.
    pub learning_rate: Array,
    /// For any random choices in learning.
    pub key: Key,
}

/// Steps to learn from. Every field has a row for each.
#[derive(Clone, Debug, Tree)]
#[non_exhaustive]
pub struct Batch {
    /// The encoded observations.
    pub inputs: Inputs,
    /// The choices made.
    pub actions: Array,
    /// The discounted sum of up to `n_step` rewards.
    pub rewards: Array,
    /// The encoded observations after those.
    pub next_inputs: Inputs,
    /// What their values count for: 0 if the episode terminated.
    pub discounts: Array,
    /// The importance weights.
    pub weights: Array,
}

impl Batch {
    /// Steps from elsewhere than a [`Lesson`], with weights of 1.
    pub fn new(
        inputs: Inputs,
        actions: Array,
        rewards: Array,
        next_inputs: Inputs,
        discounts: Array,
    ) -> Self {
        Self { inputs, actions, weights: rewards.ones_like(), rewards, next_inputs, discounts }
    }
}

impl Lesson {
    /// The steps, as the networks see them.
    pub fn batch(&self) -> Batch {
        Batch {
            inputs: self.scaling.encoder.apply(&self.steps.observation),
            actions: self.steps.action.clone(),
            rewards: self.scaling.rewards(&self.steps.reward),
            next_inputs: self.scaling.encoder.apply(&self.steps.next_observation),
            discounts: self.discounts.clone(),
            weights: self.weights.clone(),
        }
    }
}

/// What an update gives.
#[derive(Clone, Debug, Tree)]
#[non_exhaustive]
pub struct Updated<A> {
    /// The agent after it.
    pub agent: A,
    /// Each row's temporal-difference error, whose size becomes its priority.
    pub errors: Array,
    /// For the run's log.
    pub metrics: Metrics,
}

impl<A> Updated<A> {
    /// The result with these fields.
    pub fn new(agent: A, errors: Array, metrics: Metrics) -> Self {
        Self { agent, errors, metrics }
    }
}

/// The steps that the environments have just taken, in the run's count of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    before: u64,
    after: u64,
}

impl Span {
    /// How many of them are multiples of `interval`, which is not 0.
    pub fn count(self, interval: u64) -> u64 {
        self.after / interval - self.before / interval
    }
}

/// All of an off-policy algorithm that changes.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct State<A> {
    /// What is learnt.
    pub agent: A,
    /// The steps so far, with choices for actions.
    pub buffer: ReplayBuffer<Transition<Observations>>,
    /// The running statistics.
    pub normalizer: Normalizer,
    /// The source of actions and draws.
    pub key: Key,
    /// The updates so far.
    pub updates: u64,
}

impl<A: Tree> Saved for State<A> {
    fn save_in(&self, snapshot: &mut Snapshot, name: &str) {
        self.agent.save_in(snapshot, &format!("{name}.agent"));
        self.buffer.save_in(snapshot, &format!("{name}.buffer"));
        self.normalizer.save_in(snapshot, &format!("{name}.normalizer"));
        self.key.save_in(snapshot, &format!("{name}.key"));
        snapshot.put_data(&format!("{name}.updates"), &self.updates);
    }

    fn restore_from(&mut self, snapshot: &Snapshot, name: &str) -> Result<(), Fault> {
        self.agent.restore_from(snapshot, &format!("{name}.agent"))?;
        self.buffer.restore_from(snapshot, &format!("{name}.buffer"))?;
        self.normalizer.restore_from(snapshot, &format!("{name}.normalizer"))?;
        self.key.restore_from(snapshot, &format!("{name}.key"))?;
        snapshot.data(&format!("{name}.updates")).map(|updates| self.updates = updates)
    }
}

/// An algorithm that learns from a replay buffer, by these [`Rules`].
pub struct OffPolicy<R> {
    rules: R,
    config: OffPolicyConfig,
    task: Task,
    planned_steps: u64,
    /// Where choices lie: continuous ones are squashed.
    choices: Space,
    /// From choices to actions, if they differ.
    stretch: Option<Compiled<Array, Array>>,
    priorities: Compiled<Array, Array>,
}

impl<R> std::fmt::Debug for OffPolicy<R> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("OffPolicy").field("config", &self.config).finish_non_exhaustive()
    }
}

impl<R: Rules> OffPolicy<R> {
    /// Checks `config` against `task`, whose actions must be discrete or bounded.
    pub fn new(config: &OffPolicyConfig, task: &Task, rules: R) -> Result<Self, SettingError> {
        config.check(task)?;
        let (choices, stretch) = match task.action_space.clone() {
            discrete if discrete.choices() > 0 => (discrete, None),
            actions => {
                let stretch: Compiled<_, _> =
                    Box::new(jit(move |choices| to_actions(&choices, &actions, Output::Tanh)));
                (Space::symmetric(vec![1.0; task.action_width()]), Some(stretch))
            }
        };
        Ok(Self {
            rules,
            config: *config,
            task: task.clone(),
            planned_steps: task.setup.whole_iterations(task.setup.num_envs as u64)?,
            choices,
            stretch,
            priorities: Box::new(jit(|errors: Array| errors.abs() + LEAST_PRIORITY)),
        })
    }

    /// Takes a step in each environment, and stores it.
    fn act(&self, state: &mut State<R::Agent>, envs: &mut VecEnv) -> Result<VecStep, TrainError> {
        let (observation, key) = (envs.observations().clone(), state.key.fresh());
        let action = if envs.steps() < self.config.warmup_steps {
            match &observation.mask {
                Some(masks) => self.choices.sample_allowed(key, masks),
                None => self.choices.sample(key, envs.num_envs()),
            }
        } else {
            let (encoder, progress) =
                (state.normalizer.encoder(), self.task.setup.progress(envs.steps()));
            let sight = Sight {
                encoder,
                observations: observation.clone(),
                progress: progress.into(),
                key,
            };
            self.rules.explore(&mut state.agent, sight)
        };
        let taken = [
            self.stretch.as_ref().map_or(action.clone(), |stretch| stretch(action.clone())),
            action,
        ];
        read_back(&taken);
        let (results, [_, action]) = (envs.step(&taken[0])?, taken);
        state.normalizer.observe(&observation, &results);
        let VecStep {
            rewards: reward,
            next_observations: next_observation,
            terminated,
            truncated,
            ..
        } = results.clone();
        state.buffer.add_batch(&Transition {
            observation,
            action,
            reward,
            next_observation,
            terminated,
            truncated,
        })?;
        Ok(results)
    }

    /// Makes one update, when the run has taken `steps`.
    fn learn(
        &self,
        mut state: State<R::Agent>,
        steps: u64,
    ) -> Result<(State<R::Agent>, Metrics), TrainError> {
        let (config, progress) = (&self.config, self.task.setup.progress(steps));
        if config.prioritized {
            state.buffer.set_beta(config.priority_beta.at(progress))?;
        }
        let Sample { batch, discounts, weights, handles } =
            state.buffer.sample(state.key.fresh(), config.batch_size)?;
        let scaling = state.normalizer.scaling(state.normalizer.encoder());
        let (learning_rate, key) = (config.learning_rate.at(progress).into(), state.key.fresh());
        let lesson = Lesson { steps: batch, discounts, weights, scaling, learning_rate, key };

        let Updated { agent, errors, metrics } =
            self.rules.update(state.agent, lesson, state.updates);
        let news = (metrics, config.prioritized.then(|| (self.priorities)(errors)));
        read_back(&news);
        let (metrics, priorities) = news;
        metrics.check_losses(steps)?;
        if let Some(priorities) = priorities {
            state.buffer.update_priorities(&handles, priorities.as_slice())?;
        }
        Ok((State { agent, updates: state.updates + 1, ..state }, metrics))
    }
}

impl<R: Rules> Algorithm for OffPolicy<R> {
    type State = State<R::Agent>;

    fn init(&self, key: Key) -> Result<Self::State, TrainError> {
        let ([agent_key, key], Self { config, task, .. }) = (key.split(), self);
        let choice = Array::zeros_as(self.choices.shape(), self.choices.dtype());
        Ok(State {
            agent: self.rules.init(agent_key),
            buffer: config
                .replay(task)
                .build(&Transition::like(task.blank_observation(), choice))?,
            normalizer: Normalizer::new(task, config.gamma),
            key,
            updates: 0,
        })
    }

    fn step(
        &self,
        state: Self::State,
        envs: &mut VecEnv,
    ) -> Result<(Self::State, Metrics), TrainError> {
        self.try_step(state, envs).map_err(|aborted| aborted.error)
    }

    fn try_step(&self, mut state: Self::State, envs: &mut VecEnv) -> Stepped<Self::State> {
        let (config, mut metrics) = (&self.config, Metrics::new());
        let end = (envs.steps() + 1).next_multiple_of(ITERATION);
        loop {
            let before = envs.steps();
            let results = match self.act(&mut state, envs) {
                Ok(results) => results,
                Err(error) => return Err(Aborted::keeping(error, state, before)),
            };
            let after = envs.steps();

            let past_warmup = Span {
                before: before.max(config.warmup_steps),
                after: after.max(config.warmup_steps),
            };
            if state.buffer.can_sample(config.batch_size) {
                for _ in 0..past_warmup.count(config.train_every) * config.gradient_steps {
                    let latest;
                    (state, latest) = self.learn(state, after)?;
                    metrics.merge(latest);
                }
            }
            self.rules.after_step(&mut state.agent, Span { before, after }, &results);
            if after >= end || after == self.planned_steps {
                break;
            }
        }
        let progress = self.task.setup.progress(envs.steps());
        let metrics = metrics
            .with("train/learning_rate", config.learning_rate.at(progress))
            .with("train/n_updates", state.updates as f64);
        let metrics = self.rules.report(progress, metrics);
        Ok((state, metrics))
    }

    fn check_updates(&self) -> Result<(), SettingError> {
        let (OffPolicyConfig { warmup_steps, train_every, .. }, steps) =
            (self.config, self.planned_steps);
        let (key, value) = match steps / train_every > warmup_steps / train_every {
            true => return Ok(()),
            false if warmup_steps >= steps => ("warmup_steps", warmup_steps),
            false => ("train_every", train_every),
        };
        let problem = format!(
            "is {value}, so the run's {steps} steps would end before its first update; lower it, \
             or raise `total_steps`"
        );
        Err(SettingError::new(key, problem))
    }

    fn abandon_episodes(&self, state: &mut Self::State) {
        state.buffer.abandon_episodes();
        state.normalizer.abandon_episodes();
    }

    fn planned_steps(&self) -> u64 {
        self.planned_steps
    }

    fn policy(&self, state: &Self::State) -> Policy {
        Policy::new(state.normalizer.encoder(), self.rules.actor(&state.agent))
    }

    fn critic(&self, state: &Self::State) -> Critic {
        state.normalizer.critic(self.rules.critics(&state.agent))
    }

    fn parameters(&self, state: &Self::State) -> Vec<Array> {
        self.rules.parameters(&state.agent)
    }
}
