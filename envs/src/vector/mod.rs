//! Stepping many environments as one.

mod group;
mod record;
mod reuse;
mod saved;
mod symptoms;
mod worker;

use std::borrow::Cow;
use std::collections::{BTreeMap, TryReserveError};
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::Duration;

use keyfold_array::{Array, DType, Key, Tree};
use serde::{Deserialize, Serialize};

use self::group::{Group, Results};
pub use self::record::StepRecord;
pub use self::saved::SavedEnvs;
use self::symptoms::Symptoms;
use self::worker::Worker;
use crate::arrays::Scores;
use crate::batch::Rows;
use crate::{
    Agents, ArrayEnvs, BatchEnv, EnvError, EnvFactory, GoalRule, Interface, Observations, Space,
};

/// The least work in a step that pays for waking a thread.
const WORTH_A_THREAD: Duration = Duration::from_micros(100);

/// One of the environments failed, or broke its own spaces.
#[derive(Debug, thiserror::Error)]
#[error("environment {env} failed at its step {step}: {cause}")]
#[non_exhaustive]
pub struct VecEnvError {
    /// The environment's index.
    pub env: usize,
    /// How many steps the environment had taken.
    pub step: u64,
    /// What went wrong.
    pub cause: EnvError,
}

/// The cause of a [`VecEnvError`] that is the agent's fault.
#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("an action is {0}")]
pub struct NonFiniteAction(f32);

impl VecEnvError {
    /// The failure of environment `env` after `step` steps.
    pub fn new(env: usize, step: u64, cause: impl Into<EnvError>) -> Self {
        Self { env, step, cause: cause.into() }
    }

    /// `cause` itself if it names an environment, or else a failure of `env`.
    pub(crate) fn blaming(env: usize, cause: EnvError) -> Self {
        cause.downcast().map_or_else(|cause| Self::new(env, 0, cause), |error| *error)
    }

    pub(crate) fn other_spaces(env: usize) -> Self {
        Self::new(env, 0, "its spaces differ from those of environment 0")
    }

    /// The error of a batch whose first environment has the index `first`, in the runner's terms.
    fn within(self, first: usize, step: u64) -> Self {
        Self::new(first + self.env, step, self.cause)
    }

    /// Whether the machine is to blame and not the task: the cause is an [`io::Error`] of memory or
    /// storage that has run out, or a failed allocation.
    pub fn is_the_machines(&self) -> bool {
        let kinds = [ErrorKind::OutOfMemory, ErrorKind::StorageFull, ErrorKind::QuotaExceeded];
        let kind = self.cause.downcast_ref::<io::Error>().map(io::Error::kind);
        kind.is_some_and(|kind| kinds.contains(&kind)) || self.cause.is::<TryReserveError>()
    }
}

/// What one action in each of `N` environments led to.
#[derive(Clone, Debug, Tree)]
#[non_exhaustive]
pub struct VecStep {
    /// `f32[N]`.
    pub rewards: Array,
    /// `[N, ...]`: where each step led, before any reset.
    pub next_observations: Observations,
    /// `bool[N]`.
    pub terminated: Array,
    /// `bool[N]`, and never set together with `terminated`.
    pub truncated: Array,
}

impl VecStep {
    /// Steps from your own loop, for a normaliser. A step with both flags counts as terminated.
    #[track_caller]
    pub fn new(
        rewards: Array,
        next_observations: impl Into<Observations>,
        terminated: Array,
        truncated: Array,
    ) -> Self {
        let truncated = truncated & terminated.logical_not();
        Self { rewards, next_observations: next_observations.into(), terminated, truncated }
    }

    /// `bool[N]`: whether each episode ended, for either reason.
    pub fn ended(&self) -> Array {
        &self.terminated | &self.truncated
    }
}

/// An episode that has ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Episode {
    /// The index of its environment.
    pub env: usize,
    /// The sum of the task's own rewards.
    pub total_reward: f64,
    /// How much more than `total_reward` the learner received.
    #[serde(default)]
    pub shaping: f64,
    /// Its number of steps.
    pub length: u64,
    /// The latest [`Step::is_success`](crate::Step::is_success) that the episode reported.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub is_success: Option<bool>,
}

impl Episode {
    fn new(env: usize) -> Self {
        Self { env, ..Self::default() }
    }
}

/// Environments that step together. When an episode ends, the next starts within the same step.
///
/// Each key that an environment gets depends only on the runner's key, the environment's index and
/// its number of steps. [`EnvFactory`] has an example.
pub struct VecEnv {
    /// The first environments, which this thread steps, or `None` while they are closed.
    own: Option<Group>,
    workers: Vec<Worker>,
    /// The environments' state while they are closed.
    closed: Option<SavedEnvs>,
    key: Key,
    interface: Option<Arc<Interface>>,
    agents: Option<Arc<Agents>>,
    goal_rule: Option<GoalRule>,
    arrays: Option<ArrayEnvs>,
    observation_space: Space,
    action_space: Space,
    /// `[N, ...]`.
    action_shape: Vec<usize>,
    action_type: DType,
    /// `results.current`, as arrays.
    observations: Observations,
    starts: Array,
    /// The steps that each environment has taken.
    step: u64,
    /// The environment that has failed. After a failure, the environments are out of step.
    failed: Option<usize>,
    results: Results,
    /// The sum and the number of each metric's values.
    metrics: BTreeMap<Cow<'static, str>, (f64, u64)>,
    symptoms: Symptoms,
}

impl std::fmt::Debug for VecEnv {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("VecEnv").field("steps", &self.steps()).finish_non_exhaustive()
    }
}

impl VecEnv {
    /// Makes and resets `count` environments. Panics if `count` is 0.
    #[track_caller]
    pub fn new(factory: &EnvFactory, count: usize, key: Key) -> Result<Self, VecEnvError> {
        assert!(count > 0, "VecEnv: there must be at least one environment");
        let mut threads = factory.most_batches().clamp(1, count);
        if threads > 1 {
            let shares = factory.step_time().as_nanos() * count as u128 / WORTH_A_THREAD.as_nanos();
            threads = shares.clamp(1, threads as u128) as usize;
        }
        let share = |thread: usize| thread * count / threads..(thread + 1) * count / threads;
        let keys = key.clone().into_stream();
        let keys_of = |thread| share(thread).map(|env| keys.get(env as u64)).collect::<Vec<_>>();

        let own = Group::new(factory, 0, keys_of(0))?;
        let batch = &own.batch;
        let mut workers = Vec::new();
        for thread in 1..threads {
            let factory = factory.clone();
            let first = share(thread).start;
            let keys = keys_of(thread);
            let worker = Worker::spawn(share(thread), move || Group::new(&factory, first, keys))?;
            if worker.start(0, |group| Ok(group.batch.spaces()))()? != batch.spaces() {
                return Err(VecEnvError::other_spaces(first));
            }
            workers.push(worker);
        }
        let flat_actions = batch.action_space.flat();
        let mut envs = Self {
            interface: batch.interface.clone(),
            agents: batch.agents.clone(),
            goal_rule: batch.inner.goal_rule(),
            arrays: factory.arrays().cloned(),
            observation_space: batch.observation_space.clone(),
            action_space: batch.action_space.clone(),
            action_shape: [vec![count], flat_actions.shape()].concat(),
            action_type: flat_actions.dtype(),
            own: Some(own),
            workers,
            closed: None,
            key,
            observations: Array::from(0).into(),
            starts: true.into(),
            step: 0,
            failed: None,
            results: Results::default(),
            metrics: BTreeMap::new(),
            symptoms: Symptoms::default(),
        };
        envs.reset().map(|()| envs)
    }

    fn reset(&mut self) -> Result<(), VecEnvError> {
        let step = self.step;
        let firsts = self.for_each(move |group, env| group.reset(env, step).cloned())?;
        if let Some(env) = firsts.iter().position(|row| row.masks.len() != firsts[0].masks.len()) {
            let cause = "only one of it and environment 0 has an action mask";
            return Err(VecEnvError::new(env, step, cause));
        }
        let mut rows = Rows::default();
        firsts.iter().for_each(|row| rows.append(row));
        self.set_observations(rows, &vec![true; firsts.len()]);
        Ok(())
    }

    fn set_observations(&mut self, rows: Rows, starts: &[bool]) {
        self.observations = Observations::unpack(&self.observation_space, &rows);
        self.starts = starts.into();
        self.results.current = rows;
    }

    /// The results of `job` for each environment, in order. `job` gets the environment's group, and
    /// its index in that group.
    fn for_each<R: Send + 'static>(
        &mut self,
        job: impl Fn(&mut Group, usize) -> Result<R, EnvError> + Send + Sync + 'static,
    ) -> Result<Vec<R>, VecEnvError> {
        let job = Arc::new(job);
        let step = self.step;
        let on_group = move |group: &mut Group| -> Result<Vec<R>, _> {
            (0..group.batch.count).map(|env| group.attempt(env, step, &*job)).collect()
        };
        let pending: Vec<_> =
            self.workers.iter().map(|worker| worker.start(step, on_group.clone())).collect();
        let mut results = self.own.as_mut().map_or(Ok(Vec::new()), on_group)?;
        for wait in pending {
            results.extend(wait()?);
        }
        Ok(results)
    }

    /// The result of `job` on this thread's batch, or the default while the environments are closed.
    /// Only [`EnvFactory::batched`] makes batches with a state of their own, and it makes just one.
    fn with_batch<R: Default>(
        &mut self,
        job: impl FnOnce(&mut dyn BatchEnv) -> Result<R, EnvError>,
    ) -> Result<R, VecEnvError> {
        let Some(own) = &mut self.own else { return Ok(R::default()) };
        own.attempt(0, self.step, |group, _| job(&mut *group.batch.inner))
    }

    /// How many threads step the environments.
    pub fn threads(&self) -> usize {
        1 + self.workers.len()
    }

    /// The number of environments, `N`.
    pub fn num_envs(&self) -> usize {
        self.action_shape[0]
    }

    /// One environment's observations.
    pub fn observation_space(&self) -> &Space {
        &self.observation_space
    }

    /// One environment's actions.
    pub fn action_space(&self) -> &Space {
        &self.action_space
    }

    /// The agents, if each environment has several. Observations and actions are then joint ones,
    /// which an [`AgentGroup`](crate::AgentGroup) reads and writes.
    pub fn agents(&self) -> Option<&Arc<Agents>> {
        self.agents.as_ref()
    }

    /// `[N, ...]`: the observations that the next actions respond to.
    pub fn observations(&self) -> &Observations {
        &self.observations
    }

    /// `bool[N]`: whether each observation is the first of its episode.
    pub fn starts(&self) -> &Array {
        &self.starts
    }

    /// `[N, ...]`: uniformly random actions among those that the masks allow.
    pub(crate) fn random_actions(&self, key: Key) -> Array {
        match (&self.agents, &self.observations.mask) {
            (Some(agents), _) => agents.random_actions(key, &self.observations),
            (None, Some(masks)) => self.action_space.sample_allowed(key, masks),
            (None, None) => self.action_space.sample(key, self.num_envs()),
        }
    }

    /// The time limit of the first environment, if it has one.
    pub fn max_episode_steps(&self) -> Option<u64> {
        self.own.as_ref()?.batch.max_episode_steps()
    }

    /// As [`Env::goal_rule`](crate::Env::goal_rule), of the first environment.
    pub fn goal_rule(&self) -> Option<&GoalRule> {
        self.goal_rule.as_ref()
    }

    /// As [`EnvFactory::arrays`].
    pub fn arrays(&self) -> Option<&ArrayEnvs> {
        self.arrays.as_ref()
    }

    /// Counts the steps that the [array environments](Self::arrays) took, from their `[T, N]` scores.
    pub fn count(&mut self, Scores { returns, lengths }: &Scores) {
        let steps = lengths.as_slice::<i32>().iter().zip(returns.as_slice::<f32>());
        for (at, (&length, &total)) in steps.enumerate().filter(|step| *step.1.0 > 0) {
            let episode = Episode {
                total_reward: total.into(),
                length: length as u64,
                ..Episode::new(at % self.num_envs())
            };
            self.results.finished.push(episode);
        }
        self.symptoms.watch_returns(returns.as_slice(), lengths.as_slice());
        self.step += lengths.shape()[0] as u64;
    }

    /// As [`Env::stacked_frames`](crate::Env::stacked_frames), of the first environment.
    pub fn stacked_frames(&self) -> usize {
        self.own.as_ref().map_or(1, |own| own.batch.stacked_frames.max(1))
    }

    /// How the environments' own observations and actions differ from the spaces, if they do.
    pub fn interface(&self) -> Option<&Arc<Interface>> {
        self.interface.as_ref()
    }

    /// The steps taken, summed over the environments. A reset is not a step.
    pub fn steps(&self) -> u64 {
        self.step * self.action_shape[0] as u64
    }

    /// Takes one action in each environment. Panics unless `actions` are `[N, ...]`, in the shape
    /// and type of the [flat](Space::flat) action space.
    ///
    /// After an environment's error, every further step is an error too.
    #[track_caller]
    pub fn step(&mut self, actions: &Array) -> Result<VecStep, VecEnvError> {
        let count = self.num_envs();
        let space = &self.action_space;
        assert!(
            actions.dtype() == self.action_type && actions.shape() == self.action_shape,
            "VecEnv::step: {count} actions of {space} are {}{:?}, not {}{:?}",
            self.action_type,
            self.action_shape,
            actions.dtype(),
            actions.shape()
        );
        self.advance(actions.as_bytes())?;
        let Results { next, current, rewards, terminated, truncated, ended, .. } = &self.results;
        let next_observations = Observations::unpack(&self.observation_space, next);
        self.observations = match ended.contains(&true) {
            true => Observations::unpack(&self.observation_space, current),
            false => next_observations.clone(),
        };
        self.starts = Array::from_slice(ended, [count]);
        Ok(VecStep {
            rewards: Array::from_slice(rewards, [count]),
            next_observations,
            terminated: Array::from_slice(terminated, [count]),
            truncated: Array::from_slice(truncated, [count]),
        })
    }

    /// Takes the step with the bytes of `actions`, and leaves it in `results`.
    #[inline]
    #[track_caller]
    fn advance(&mut self, actions: &[u8]) -> Result<(), VecEnvError> {
        if let Some(env) = self.failed {
            let cause = "an earlier call failed; make a new runner";
            return Err(VecEnvError::new(env, self.step, cause));
        }
        let floats = if self.action_type == DType::F32 { actions.as_chunks().0 } else { &[] };
        let mut values = floats.iter().map(|&bytes| f32::from_ne_bytes(bytes)).enumerate();
        if let Some((at, value)) = values.find(|(_, value)| !value.is_finite()) {
            let env = at * self.num_envs() / floats.len();
            return Err(VecEnvError::new(env, self.step, NonFiniteAction(value)));
        }
        self.step_all(&self.action_space.to_points(actions))
            .inspect_err(|error| self.failed = Some(error.env))?;
        self.symptoms.watch(
            &self.results,
            self.agents.as_deref(),
            &self.observation_space,
            self.step,
        );
        self.step += 1;
        for (name, value) in self.results.metrics.drain(..) {
            let (sum, count) = self.metrics.entry(name).or_default();
            *sum += value;
            *count += 1;
        }
        Ok(())
    }

    #[track_caller]
    fn step_all(&mut self, actions: &[u8]) -> Result<(), VecEnvError> {
        let step = self.step;
        let size = actions.len() / self.num_envs();
        let start = |worker: &Worker| {
            let actions = actions[worker.envs.start * size..worker.envs.end * size].to_vec();
            worker.start(step, move |group| {
                let mut results = Results::default();
                group.step(step, &actions, &mut results).map(|()| results)
            })
        };
        let pending: Vec<_> = self.workers.iter().map(start).collect();
        let own = self.own.as_mut().expect("VecEnv::step: the environments are closed");
        own.step(step, &actions[..own.batch.count * size], &mut self.results)?;
        pending.into_iter().try_for_each(|wait| wait().map(|results| self.results.append(results)))
    }

    /// Starts a new episode wherever the current one has taken `steps`, and returns the cut episodes.
    ///
    /// ```
    /// # use keyfold_envs::{*, array::*};
    /// let mut envs = VecEnv::new(&EnvFactory::new(|| Ok(CartPole::v1())), 1, Key::new(0))?;
    /// envs.step(&Array::from([1]))?;
    /// assert_eq!((envs.cut_off(2)?.len(), envs.cut_off(1)?[0].total_reward), (0, 1.0));
    /// # Ok::<(), VecEnvError>(())
    /// ```
    pub fn cut_off(&mut self, steps: u64) -> Result<Vec<Episode>, VecEnvError> {
        let step = self.step;
        let restarted = self.for_each(move |group, env| {
            let episode = group.episodes[env];
            let is_due = episode.length >= steps;
            is_due.then(|| Ok((episode, group.reset(env, step)?.clone()))).transpose()
        })?;
        let mut rows = self.results.current.clone();
        let mut starts = self.starts.to_vec::<bool>();
        for (episode, row) in restarted.iter().flatten() {
            rows.set(episode.env, row);
            starts[episode.env] = true;
        }
        self.set_observations(rows, &starts);
        Ok(restarted.into_iter().flatten().map(|(episode, _)| episode).collect())
    }

    /// Drops the metrics of environment `env` from now on.
    pub fn mute(&mut self, env: usize) -> Result<(), VecEnvError> {
        let mute = move |group: &mut Group, index: usize| {
            group.batch.buffers.muted[index] |= group.episodes[index].env == env;
            Ok(())
        };
        self.for_each(mute).map(drop)
    }

    /// The episodes that have ended since the last call, in order.
    pub fn take_episodes(&mut self) -> Vec<Episode> {
        std::mem::take(&mut self.results.finished)
    }

    /// The mean of each metric that the environments have reported since they were last taken.
    pub fn metrics(&self) -> BTreeMap<String, f64> {
        let metrics = self.metrics.iter();
        metrics.map(|(name, (sum, count))| (name.to_string(), sum / *count as f64)).collect()
    }

    /// As [`Self::metrics`], and clears the metrics.
    pub fn take_metrics(&mut self) -> BTreeMap<String, f64> {
        let means = self.metrics();
        self.metrics.clear();
        means
    }
}
