//! The environments of one thread: a batch, with its keys and its current episodes.

use keyfold_array::random::KeyStream;
use keyfold_array::{Device, Key, with_default_device};
use keyfold_kernels::threefry_each;

use super::{Episode, VecEnvError};
use crate::batch::{Metrics, Rows, WrappedBatch, catch_panic};
use crate::{BatchSpec, EnvError, EnvFactory, Outcome};

pub(super) struct Group {
    pub batch: WrappedBatch,
    /// The runner's index of the batch's first environment.
    first: usize,
    /// Each environment's current episode.
    pub episodes: Vec<Episode>,
    reset_keys: Vec<KeyStream>,
    /// The words of each environment's stream of step keys, and of the current step's key. They lie
    /// side by side so that SIMD can derive several keys at a time.
    step_streams: Vec<[u32; 2]>,
    step_keys: Vec<[u32; 2]>,
}

/// One step's results, in the order of the environments.
#[derive(Default)]
pub(super) struct Results {
    /// Where each step led, before any reset.
    pub next: Rows,
    /// The same rows, with a first observation wherever an episode ended.
    pub current: Rows,
    pub rewards: Vec<f32>,
    pub terminated: Vec<bool>,
    pub truncated: Vec<bool>,
    pub ended: Vec<bool>,
    /// The episodes that have ended, which collect here until the caller takes them.
    pub finished: Vec<Episode>,
    pub metrics: Metrics,
}

impl Results {
    pub fn append(&mut self, other: Self) {
        self.next.append(&other.next);
        self.current.append(&other.current);
        self.rewards.extend(other.rewards);
        self.terminated.extend(other.terminated);
        self.truncated.extend(other.truncated);
        self.ended.extend(other.ended);
        self.finished.extend(other.finished);
        self.metrics.extend(other.metrics);
    }
}

impl Group {
    /// Makes an environment for each key, numbered from `first`.
    pub fn new(factory: &EnvFactory, first: usize, keys: Vec<Key>) -> Result<Self, VecEnvError> {
        let batch = factory.make_batch(BatchSpec::new(keys.len(), &keys[0]));
        Ok(Self::of(batch.map_err(|error| error.within(first, 0))?, first, keys))
    }

    pub fn of(mut batch: WrappedBatch, first: usize, keys: Vec<Key>) -> Self {
        batch.buffers.muted.fill(false);
        let episodes = (first..first + keys.len()).map(Episode::new).collect();
        let streams = |[resets, steps]: [Key; 2]| (resets.into_stream(), steps.to_words());
        let (reset_keys, step_streams): (_, Vec<_>) =
            keys.into_iter().map(Key::split).map(streams).unzip();
        Self { batch, first, episodes, reset_keys, step_keys: step_streams.clone(), step_streams }
    }

    /// Runs `job` for the batch's environment `env`, and reports its error or panic at `step`.
    pub fn attempt<R>(
        &mut self,
        env: usize,
        step: u64,
        job: impl FnOnce(&mut Self, usize) -> Result<R, EnvError>,
    ) -> Result<R, VecEnvError> {
        catch_panic(|| job(self, env))
            .map_err(|cause| VecEnvError::new(self.first + env, step, cause))
    }

    /// Starts the episode whose first step is number `step`, and returns its first observation.
    pub fn reset(&mut self, env: usize, step: u64) -> Result<&Rows, EnvError> {
        self.episodes[env] = Episode::new(self.first + env);
        self.batch.reset(env, self.reset_keys[env].get(step))
    }

    /// Takes step number `step`, and resets the environments whose episodes end.
    pub fn step(
        &mut self,
        step: u64,
        actions: &[u8],
        results: &mut Results,
    ) -> Result<(), VecEnvError> {
        threefry_each(&self.step_streams, step, &mut self.step_keys);
        self.batch.step(actions, &self.step_keys).map_err(|it| it.within(self.first, step))?;
        let buffers = &mut self.batch.buffers;
        std::mem::swap(&mut results.next, &mut buffers.rows);
        if !buffers.metrics.is_empty() {
            results.metrics.append(&mut buffers.metrics);
        }
        results.current.clear();
        results.current.append(&results.next);
        results.rewards.clear();
        results.terminated.clear();
        results.truncated.clear();
        results.ended.clear();
        for (episode, report) in self.episodes.iter_mut().zip(&buffers.reports) {
            episode.total_reward += f64::from(report.score);
            episode.shaping += f64::from(report.reward) - f64::from(report.score);
            episode.is_success = report.is_success.or(episode.is_success);
            episode.length += 1;
            results.rewards.push(report.reward);
            results.terminated.push(report.outcome == Outcome::Terminated);
            results.truncated.push(report.outcome == Outcome::Truncated);
            results.ended.push(report.outcome != Outcome::Running);
        }
        if !results.ended.contains(&true) {
            return Ok(());
        }

        let Results { current, ended, finished, .. } = results;
        let mut restart = |group: &mut Self, env: usize| {
            let episode = group.episodes[env];
            current.set(env, group.reset(env, step + 1)?);
            match group.batch.inner.continues_episode(env) {
                true => group.episodes[env] = episode,
                false => finished.push(episode),
            }
            Ok(())
        };
        let mut ended = (0..ended.len()).filter(|&env| ended[env]);
        // What an environment draws from its key must not depend on the device, or on the thread.
        with_default_device(Device::default(), || {
            ended.try_for_each(|env| self.attempt(env, step, &mut restart))
        })
    }
}
