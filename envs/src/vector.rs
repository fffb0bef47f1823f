//! Stepping many environments as one.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use keyfold_array::random::KeyStream;
use keyfold_array::{Array, Key, Tree};

use crate::{Env, EnvError, Outcome, Point, Space, Step};

/// Makes environments of one kind, on whichever thread needs them.
///
/// ```
/// # use keyfold_envs::{*, array::*};
/// let factory = EnvFactory::new(|| Ok(CartPole::v1()));
/// let mut envs = VecEnv::new(&factory, 3, Key::new(0))?;
/// let step = envs.step(&Array::from([0, 1, 1]))?;
/// assert_eq!(step.rewards, Array::ones([3]));
/// assert_eq!(envs.observations().shape(), [3, 4]);
/// # Ok::<(), VecEnvError>(())
/// ```
#[derive(Clone)]
pub struct EnvFactory(Arc<dyn Fn() -> Result<Box<dyn AnyEnv>, EnvError> + Send + Sync>);

impl EnvFactory {
    /// A factory that calls `make` for each environment.
    pub fn new<E: Env + 'static>(
        make: impl Fn() -> Result<E, EnvError> + Send + Sync + 'static,
    ) -> Self {
        Self(Arc::new(move || Ok(Box::new(make()?))))
    }
}

impl fmt::Debug for EnvFactory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("EnvFactory")
    }
}

/// One of the environments failed, or broke its own spaces.
#[derive(Debug, thiserror::Error)]
#[error("environment {env} failed at its step {step}: {cause}")]
#[non_exhaustive]
pub struct VecEnvError {
    /// The environment's index.
    pub env: usize,
    /// How many steps it had taken.
    pub step: u64,
    /// What went wrong.
    pub cause: EnvError,
}

impl VecEnvError {
    /// The failure of environment `env` after `step` steps.
    pub fn new(env: usize, step: u64, cause: impl Into<EnvError>) -> Self {
        Self { env, step, cause: cause.into() }
    }
}

/// What one action in each of `N` environments led to.
#[derive(Clone, Debug, Tree)]
#[non_exhaustive]
pub struct VecStep {
    /// `f32[N]`.
    pub rewards: Array,
    /// `[N, ...]`: where each step really led, before any reset.
    pub next_observations: Array,
    /// `bool[N]`.
    pub terminated: Array,
    /// `bool[N]`, and never set together with `terminated`.
    pub truncated: Array,
}

/// An episode that has ended.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Episode {
    /// The index of its environment.
    pub env: usize,
    /// The sum of its rewards.
    pub total_reward: f64,
    /// Its number of steps.
    pub length: u64,
}

/// Environments that step together. One whose episode ends starts the next within the same step.
///
/// Each key that an environment gets depends only on the runner's key, the environment's index and
/// its number of steps.
pub struct VecEnv {
    members: Vec<Member>,
    observation_space: Space,
    action_space: Space,
    /// `[N, ...]`.
    shape: Vec<usize>,
    observations: Array,
    turns: u64,
    /// The environment that has failed, after which they are out of step.
    failed: Option<usize>,
    batch: Batch,
    finished: Vec<Episode>,
    /// The sum and the number of each metric's values.
    metrics: BTreeMap<Cow<'static, str>, (f64, u64)>,
}

struct Member {
    env: Box<dyn AnyEnv>,
    reset_keys: KeyStream,
    step_keys: KeyStream,
    episode: Episode,
}

/// Room for one step's results.
#[derive(Default)]
struct Batch {
    observations: Vec<u8>,
    next_observations: Vec<u8>,
    rewards: Vec<f32>,
    terminated: Vec<bool>,
    truncated: Vec<bool>,
}

impl VecEnv {
    /// Makes and resets `count` environments. Panics if that is 0.
    #[track_caller]
    pub fn new(factory: &EnvFactory, count: usize, key: Key) -> Result<Self, VecEnvError> {
        assert!(count > 0, "VecEnv::new: there must be at least one environment");
        let (mut members, mut batch) = (Vec::<Member>::new(), Batch::default());
        for (index, key) in key.split_vec(count).into_iter().enumerate() {
            let failure = |cause| VecEnvError { env: index, step: 0, cause };
            let [reset_keys, step_keys] = key.split().map(Key::into_stream);
            let mut env = factory.0().map_err(failure)?;
            let spaces = env.spaces();
            if members.first().is_some_and(|first| first.env.spaces() != spaces) {
                return Err(failure("its spaces differ from those of environment 0".into()));
            }
            env.reset(reset_keys.get(0), &spaces[0], &mut batch.observations).map_err(failure)?;
            members.push(Member {
                env,
                reset_keys,
                step_keys,
                episode: Episode { env: index, ..Episode::default() },
            });
        }
        let [observation_space, action_space] = members[0].env.spaces();
        let shape = [&[count], observation_space.shape()].concat();
        let observations =
            Array::from_bytes(&batch.observations, &shape, observation_space.dtype());
        let (finished, metrics) = Default::default();
        Ok(Self {
            members,
            observation_space,
            action_space,
            shape,
            observations,
            turns: 0,
            failed: None,
            batch,
            finished,
            metrics,
        })
    }

    /// The number of environments, `N`.
    pub fn num_envs(&self) -> usize {
        self.members.len()
    }

    /// One environment's observations.
    pub fn observation_space(&self) -> &Space {
        &self.observation_space
    }

    /// One environment's actions.
    pub fn action_space(&self) -> &Space {
        &self.action_space
    }

    /// `[N, ...]`: what the next actions answer.
    pub fn observations(&self) -> &Array {
        &self.observations
    }

    /// The steps taken, summed over the environments. A reset is not a step.
    pub fn steps(&self) -> u64 {
        self.turns * self.members.len() as u64
    }

    /// Takes one action in each environment. Panics unless `actions` are `[N, ...]`, in the shape
    /// and type of the action space. After an error, every further step is one too.
    #[track_caller]
    pub fn step(&mut self, actions: &Array) -> Result<VecStep, VecEnvError> {
        let (count, space) = (self.members.len(), &self.action_space);
        assert!(
            actions.dtype() == space.dtype()
                && actions.shape().split_first() == Some((&count, space.shape())),
            "VecEnv::step: {count} actions of {space} are {}{:?}, not {}{:?}",
            space.dtype(),
            [&[count], space.shape()].concat(),
            actions.dtype(),
            actions.shape()
        );
        if let Some(env) = self.failed {
            return Err(VecEnvError::new(
                env,
                self.turns,
                "an earlier call failed; make a new runner",
            ));
        }
        self.batch.clear();
        let (actions, size) = (actions.as_bytes(), actions.as_bytes().len() / count);
        for env in 0..count {
            let stepped = self.step_member(env, &actions[env * size..][..size]);
            self.failed = stepped.is_err().then_some(env);
            stepped.map_err(|cause| VecEnvError { env, step: self.turns, cause })?;
        }
        self.turns += 1;

        let Batch { observations, next_observations, rewards, terminated, truncated } = &self.batch;
        let as_array =
            |bytes: &[u8]| Array::from_bytes(bytes, &self.shape, self.observation_space.dtype());
        let next = as_array(next_observations);
        self.observations =
            if observations == next_observations { next.clone() } else { as_array(observations) };
        Ok(VecStep {
            rewards: Array::from_slice(rewards, [count]),
            next_observations: next,
            terminated: Array::from_slice(terminated, [count]),
            truncated: Array::from_slice(truncated, [count]),
        })
    }

    fn step_member(&mut self, index: usize, action: &[u8]) -> Result<(), EnvError> {
        let (Member { env, reset_keys, step_keys, episode }, batch) =
            (&mut self.members[index], &mut self.batch);
        let (spaces, start) =
            ([&self.observation_space, &self.action_space], batch.next_observations.len());
        let step =
            env.step(action, step_keys.get(self.turns), spaces, &mut batch.next_observations)?;
        if !step.reward.is_finite() {
            return Err(format!("the reward is {}", step.reward).into());
        }
        batch.rewards.push(step.reward);
        batch.terminated.push(step.outcome == Outcome::Terminated);
        batch.truncated.push(step.outcome == Outcome::Truncated);
        for (name, value) in step.metrics {
            let (sum, count) = self.metrics.entry(name).or_default();
            (*sum, *count) = (*sum + value, *count + 1);
        }

        episode.total_reward += f64::from(step.reward);
        episode.length += 1;
        if step.outcome == Outcome::Running {
            batch.observations.extend_from_slice(&batch.next_observations[start..]);
            return Ok(());
        }
        self.finished
            .push(std::mem::replace(episode, Episode { env: index, ..Episode::default() }));
        env.reset(reset_keys.get(self.turns + 1), spaces[0], &mut batch.observations)
    }

    /// The episodes that have ended since the last call, in order.
    pub fn take_episodes(&mut self) -> Vec<Episode> {
        std::mem::take(&mut self.finished)
    }

    /// The mean of each metric that the environments have reported since the last call.
    pub fn take_metrics(&mut self) -> BTreeMap<String, f64> {
        let metrics = std::mem::take(&mut self.metrics).into_iter();
        metrics.map(|(name, (sum, count))| (name.into_owned(), sum / count as f64)).collect()
    }
}

impl Batch {
    fn clear(&mut self) {
        self.observations.clear();
        self.next_observations.clear();
        self.rewards.clear();
        self.terminated.clear();
        self.truncated.clear();
    }
}

/// An [`Env`] whose points are bytes, so that the runner need not know its type.
trait AnyEnv {
    /// The observations and the actions.
    fn spaces(&self) -> [Space; 2];

    fn reset(
        &mut self,
        key: Key,
        space: &Space,
        observations: &mut Vec<u8>,
    ) -> Result<(), EnvError>;

    fn step(
        &mut self,
        action: &[u8],
        key: Key,
        spaces: [&Space; 2],
        observations: &mut Vec<u8>,
    ) -> Result<Step<()>, EnvError>;
}

impl<E: Env> AnyEnv for E {
    fn spaces(&self) -> [Space; 2] {
        [self.observation_space(), self.action_space()]
    }

    fn reset(
        &mut self,
        key: Key,
        space: &Space,
        observations: &mut Vec<u8>,
    ) -> Result<(), EnvError> {
        observe(&Env::reset(self, key)?, space, observations)
    }

    fn step(
        &mut self,
        action: &[u8],
        key: Key,
        spaces: [&Space; 2],
        observations: &mut Vec<u8>,
    ) -> Result<Step<()>, EnvError> {
        let action =
            decode(spaces[1], action).map_err(|problem| format!("in the action, {problem}"))?;
        let Step { observation, reward, outcome, metrics } = Env::step(self, action, key)?;
        observe(&observation, spaces[0], observations)?;
        Ok(Step { observation: (), reward, outcome, metrics })
    }
}

fn decode<P: Point>(space: &Space, bytes: &[u8]) -> Result<P, String> {
    P::read(space, bytes)
}

fn observe(observation: &impl Point, space: &Space, bytes: &mut Vec<u8>) -> Result<(), EnvError> {
    observation
        .write(space, bytes)
        .map_err(|problem| format!("in the observation, {problem}").into())
}
