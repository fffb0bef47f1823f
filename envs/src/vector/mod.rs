//! Stepping many environments as one.

mod group;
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

use self::group::{Batch, Group, Member, guarded};
pub use self::saved::SavedEnvs;
use self::symptoms::Symptoms;
use self::worker::Worker;
use crate::arrays::Scores;
use crate::{ArrayEnvs, Env, EnvError, EnvFactory, GoalRule, Interface, Observations, Space};

/// The least work in a step that pays for waking a thread.
const WORTH_A_THREAD: Duration = Duration::from_micros(100);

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

/// The cause of a [`VecEnvError`] that is the agent's fault.
#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("an action is {0}")]
pub struct NonFiniteAction(f32);

impl VecEnvError {
    /// The failure of environment `env` after `step` steps.
    pub fn new(env: usize, step: u64, cause: impl Into<EnvError>) -> Self {
        Self { env, step, cause: cause.into() }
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
    /// `[N, ...]`: where each step really led, before any reset.
    pub next_observations: Observations,
    /// `bool[N]`.
    pub terminated: Array,
    /// `bool[N]`, and never set together with `terminated`.
    pub truncated: Array,
}

impl VecStep {
    /// Steps from a loop of one's own, for a normaliser. One that did both counts as terminated.
    #[track_caller]
    pub fn new(
        rewards: Array,
        next_observations: impl Into<Observations>,
        terminated: Array,
        truncated: Array,
    ) -> Self {
        let (next_observations, truncated) =
            (next_observations.into(), truncated & terminated.logical_not());
        Self { rewards, next_observations, terminated, truncated }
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
    /// How much more than that the learner was paid.
    #[serde(default)]
    pub shaping: f64,
    /// Its number of steps.
    pub length: u64,
    /// The environment's last word on whether it met its goal, if it said.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub is_success: Option<bool>,
}

impl Episode {
    fn new(env: usize) -> Self {
        Self { env, ..Self::default() }
    }
}

/// Environments that step together. One whose episode ends starts the next within the same step.
///
/// Each key that an environment gets depends only on the runner's key, the environment's index and
/// its number of steps. [`EnvFactory`] has an example.
pub struct VecEnv {
    /// The first environments, which this thread steps. The workers have the rest.
    own: Group,
    workers: Vec<Worker>,
    /// What was saved of them, while they are closed.
    closed: Option<SavedEnvs>,
    key: Key,
    interface: Option<Arc<Interface>>,
    goal_rule: Option<GoalRule>,
    arrays: Option<ArrayEnvs>,
    observation_space: Space,
    action_space: Space,
    /// `[N, ...]`.
    action_shape: Vec<usize>,
    action_type: DType,
    /// The batch's observations, as arrays.
    observations: Observations,
    starts: Array,
    turns: u64,
    /// The environment that has failed, after which they are out of step.
    failed: Option<usize>,
    batch: Batch,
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
    /// Makes and resets `count` environments. Panics if that is 0.
    #[track_caller]
    pub fn new(factory: &EnvFactory, count: usize, key: Key) -> Result<Self, VecEnvError> {
        assert!(count > 0, "VecEnv: there must be at least one environment");
        let mut threads = factory.threads.clamp(1, count);
        if threads > 1 {
            let shares = factory.step_time().as_nanos() * count as u128 / WORTH_A_THREAD.as_nanos();
            threads = shares.clamp(1, threads as u128) as usize;
        }
        let share = |thread: usize| thread * count / threads..(thread + 1) * count / threads;
        let keys = key.clone().into_stream();
        let keys_of = |thread| share(thread).map(|env| keys.get(env as u64)).collect::<Vec<_>>();

        let (mut own, mut workers) = (Group::default(), Vec::new());
        own.fill(factory, 0, keys_of(0))?;
        for thread in 1..threads {
            let (worker, factory, keys) =
                (Worker::spawn(share(thread))?, factory.clone(), keys_of(thread));
            let first = worker.envs.start;
            worker.start(0, move |group| group.fill(&factory, first, keys))()?;
            workers.push(worker);
        }
        let first = &own.members[0].env;
        let spaces = (first.observation_space(), first.action_space());
        let mut envs = Self {
            interface: first.interface.clone(),
            goal_rule: first.goal_rule(),
            arrays: factory.arrays().cloned(),
            own,
            workers,
            closed: None,
            key,
            observation_space: spaces.0.clone(),
            action_space: spaces.1.clone(),
            action_shape: [vec![count], spaces.1.flat().shape()].concat(),
            action_type: spaces.1.flat().dtype(),
            observations: Array::from(0).into(),
            starts: true.into(),
            turns: 0,
            failed: None,
            batch: Batch::default(),
            metrics: BTreeMap::new(),
            symptoms: Symptoms::default(),
        };
        envs.for_each(move |Member { env, .. }| {
            let is_alike = env.observations == spaces.0 && env.actions == spaces.1;
            is_alike
                .then_some(())
                .ok_or_else(|| "its spaces differ from those of environment 0".into())
        })?;
        envs.reset().map(|()| envs)
    }

    fn reset(&mut self) -> Result<(), VecEnvError> {
        let turn = self.turns;
        let firsts = self.for_each(move |member| {
            let mut seen = Vec::new();
            member.reset(turn, &mut seen).map(|()| seen)
        })?;
        if let Some(env) = firsts.iter().position(|seen| seen.len() != firsts[0].len()) {
            let cause = "only one of it and environment 0 has an action mask";
            return Err(VecEnvError::new(env, turn, cause));
        }
        self.show(firsts.concat(), &vec![true; firsts.len()]);
        Ok(())
    }

    fn show(&mut self, observations: Vec<u8>, starts: &[bool]) {
        (self.observations, self.starts) = (self.unpack(&observations), starts.into());
        self.batch.observations = observations;
    }

    /// The results of `job` on each environment, in order.
    fn for_each<R: Send + 'static>(
        &mut self,
        job: impl Fn(&mut Member) -> Result<R, EnvError> + Send + Sync + 'static,
    ) -> Result<Vec<R>, VecEnvError> {
        let (job, turn) = (Arc::new(job), self.turns);
        let on_group = move |group: &mut Group| {
            let on_member = |member: &mut Member| {
                guarded(|| job(member))
                    .map_err(|cause| VecEnvError::new(member.episode.env, turn, cause))
            };
            group.members.iter_mut().map(on_member).collect::<Result<Vec<R>, _>>()
        };
        let pending: Vec<_> =
            self.workers.iter().map(|worker| worker.start(turn, on_group.clone())).collect();
        let mut results = on_group(&mut self.own)?;
        for wait in pending {
            results.extend(wait()?);
        }
        Ok(results)
    }

    fn unpack(&self, rows: &[u8]) -> Observations {
        Observations::unpack(&self.observation_space, rows, self.num_envs())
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

    /// `[N, ...]`: what the next actions answer.
    pub fn observations(&self) -> &Observations {
        &self.observations
    }

    /// `bool[N]`: whether each of those is the first of its episode.
    pub fn starts(&self) -> &Array {
        &self.starts
    }

    /// The time limit of the first environment, if it has one.
    pub fn max_episode_steps(&self) -> Option<u64> {
        self.own.members.first()?.env.max_episode_steps()
    }

    /// As [`Env::goal_rule`], of the first environment.
    pub fn goal_rule(&self) -> Option<&GoalRule> {
        self.goal_rule.as_ref()
    }

    /// As [`EnvFactory::arrays`].
    pub fn arrays(&self) -> Option<&ArrayEnvs> {
        self.arrays.as_ref()
    }

    /// Counts steps that [those](Self::arrays) took in its stead, from their `[T, N]` scores.
    pub fn count(&mut self, Scores { returns, lengths }: &Scores) {
        let (steps, envs) =
            (lengths.as_slice::<i32>().iter().zip(returns.as_slice::<f32>()), self.num_envs());
        for (at, (&length, &total)) in steps.enumerate().filter(|step| *step.1.0 > 0) {
            let episode = Episode {
                total_reward: total.into(),
                length: length as u64,
                ..Episode::new(at % envs)
            };
            self.batch.finished.push(episode);
        }
        self.symptoms.watch_returns(returns.as_slice(), lengths.as_slice());
        self.turns += lengths.shape()[0] as u64;
    }

    /// As [`Env::stacked_frames`], of the first environment.
    pub fn stacked_frames(&self) -> usize {
        self.own.members.first().map_or(1, |member| member.env.stacked_frames().max(1))
    }

    /// How the environments' own points differ from those of the spaces, if they do.
    pub fn interface(&self) -> Option<&Arc<Interface>> {
        self.interface.as_ref()
    }

    /// The steps taken, summed over the environments. A reset is not a step.
    pub fn steps(&self) -> u64 {
        self.turns * self.action_shape[0] as u64
    }

    /// Takes one action in each environment. Panics unless `actions` are `[N, ...]`, in the shape
    /// and type of the [flat](Space::flat) action space. After an environment's error, every further step is one too.
    #[track_caller]
    pub fn step(&mut self, actions: &Array) -> Result<VecStep, VecEnvError> {
        let (count, space) = (self.action_shape[0], &self.action_space);
        assert!(
            actions.dtype() == self.action_type && actions.shape() == self.action_shape,
            "VecEnv::step: {count} actions of {space} are {}{:?}, not {}{:?}",
            self.action_type,
            self.action_shape,
            actions.dtype(),
            actions.shape()
        );
        assert!(!self.is_closed(), "VecEnv::step: the environments are closed");
        if let Some(env) = self.failed {
            return Err(VecEnvError::new(
                env,
                self.turns,
                "an earlier call failed; make a new runner",
            ));
        }
        let floats = if actions.dtype() == DType::F32 { actions.as_slice::<f32>() } else { &[] };
        if let Some(at) = floats.iter().position(|value| !value.is_finite()) {
            return Err(VecEnvError::new(
                at * count / floats.len(),
                self.turns,
                NonFiniteAction(floats[at]),
            ));
        }
        self.step_all(&self.action_space.to_points(actions))
            .inspect_err(|error| self.failed = Some(error.env))?;
        self.symptoms.watch(&self.batch, &self.observation_space, self.turns);
        self.turns += 1;
        for (name, value) in self.batch.metrics.drain(..) {
            let (sum, count) = self.metrics.entry(name).or_default();
            (*sum, *count) = (*sum + value, *count + 1);
        }

        let Batch {
            observations, next_observations, rewards, terminated, truncated, ended, ..
        } = &self.batch;
        let next = self.unpack(next_observations);
        let is_unchanged = !ended.contains(&true);
        self.observations = if is_unchanged { next.clone() } else { self.unpack(observations) };
        self.starts = Array::from_slice(ended, [count]);
        Ok(VecStep {
            rewards: Array::from_slice(rewards, [count]),
            next_observations: next,
            terminated: Array::from_slice(terminated, [count]),
            truncated: Array::from_slice(truncated, [count]),
        })
    }

    fn step_all(&mut self, actions: &[u8]) -> Result<(), VecEnvError> {
        let (turn, size) = (self.turns, actions.len() / self.num_envs());
        let start = |worker: &Worker| {
            let actions = actions[worker.envs.start * size..worker.envs.end * size].to_vec();
            worker.start(turn, move |group| {
                let mut batch = Batch::default();
                group.step(turn, &actions, &mut batch).map(|()| batch)
            })
        };
        let pending: Vec<_> = self.workers.iter().map(start).collect();
        self.batch.clear();
        self.own.step(turn, &actions[..self.own.members.len() * size], &mut self.batch)?;
        pending.into_iter().try_for_each(|wait| wait().map(|batch| self.batch.append(batch)))
    }

    /// Starts a new episode wherever the one under way has taken `steps`, and returns those.
    ///
    /// ```
    /// # use keyfold_envs::{*, array::*};
    /// let mut envs = VecEnv::new(&EnvFactory::new(|| Ok(CartPole::v1())), 1, Key::new(0))?;
    /// envs.step(&Array::from([1]))?;
    /// assert_eq!((envs.cut_off(2)?.len(), envs.cut_off(1)?[0].total_reward), (0, 1.0));
    /// # Ok::<(), VecEnvError>(())
    /// ```
    pub fn cut_off(&mut self, steps: u64) -> Result<Vec<Episode>, VecEnvError> {
        let turn = self.turns;
        let restarted = self.for_each(move |member| {
            let (episode, mut seen) = (member.episode, Vec::new());
            let is_due = episode.length >= steps;
            is_due.then(|| member.reset(turn, &mut seen).map(|()| (episode, seen))).transpose()
        })?;
        let (mut all, mut starts) = (self.batch.observations.clone(), self.starts.to_vec::<bool>());
        for (episode, seen) in restarted.iter().flatten() {
            all[episode.env * seen.len()..][..seen.len()].copy_from_slice(seen);
            starts[episode.env] = true;
        }
        self.show(all, &starts);
        Ok(restarted.into_iter().flatten().map(|(episode, _)| episode).collect())
    }

    /// Drops the metrics of environment `env` from now on.
    pub fn mute(&mut self, env: usize) -> Result<(), VecEnvError> {
        let mute = move |member: &mut Member| {
            member.is_muted |= member.episode.env == env;
            Ok(())
        };
        self.for_each(mute).map(drop)
    }

    /// The episodes that have ended since the last call, in order.
    pub fn take_episodes(&mut self) -> Vec<Episode> {
        std::mem::take(&mut self.batch.finished)
    }

    /// The mean of each metric that the environments have reported since they were last taken.
    pub fn metrics(&self) -> BTreeMap<String, f64> {
        let metrics = self.metrics.iter();
        metrics.map(|(name, (sum, count))| (name.to_string(), sum / *count as f64)).collect()
    }

    /// As [`Self::metrics`], which then start anew.
    pub fn take_metrics(&mut self) -> BTreeMap<String, f64> {
        let means = self.metrics();
        self.metrics.clear();
        means
    }
}
