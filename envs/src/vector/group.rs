//! Environments that one thread steps in a plain loop.

use std::borrow::Cow;

use keyfold_array::Key;
use keyfold_array::random::KeyStream;

use super::{Episode, VecEnvError};
use crate::erased::StepKey;
use crate::{AnyEnv, EnvError, EnvFactory, Outcome};

#[derive(Default)]
pub(super) struct Group {
    pub members: Vec<Member>,
}

pub(super) struct Member {
    pub env: AnyEnv,
    /// The one under way.
    pub episode: Episode,
    reset_keys: KeyStream,
    step_keys: KeyStream,
}

/// One step's results, in the order of the environments. Each observation is followed by any mask.
#[derive(Default)]
pub(super) struct Batch {
    pub observations: Vec<u8>,
    pub next_observations: Vec<u8>,
    pub rewards: Vec<f32>,
    pub terminated: Vec<bool>,
    pub truncated: Vec<bool>,
    pub ended: Vec<bool>,
    pub finished: Vec<Episode>,
    pub metrics: Vec<(Cow<'static, str>, f64)>,
}

impl Group {
    /// Makes an environment for each key, numbered from `first`.
    pub fn fill(
        &mut self,
        factory: &EnvFactory,
        first: usize,
        keys: Vec<Key>,
    ) -> Result<(), VecEnvError> {
        let (at_once, mut made) = (if factory.is_batched { keys.len() } else { 1 }, Vec::new());
        while made.len() < keys.len() {
            let blame = |cause| VecEnvError::new(first + made.len(), 0, cause);
            made.extend(factory.make_many(at_once).map_err(blame)?);
        }
        for ((index, key), env) in (first..).zip(keys).zip(made) {
            let [reset_keys, step_keys] = key.split().map(Key::into_stream);
            self.members.push(Member { env, episode: Episode::new(index), reset_keys, step_keys });
        }
        Ok(())
    }

    /// Appends the results of step number `turn` to `batch`.
    pub fn step(
        &mut self,
        turn: u64,
        actions: &[u8],
        batch: &mut Batch,
    ) -> Result<(), VecEnvError> {
        if let Some(shared) = &self.members[0].env.batch {
            shared.borrow_mut().step(actions).map_err(|cause| {
                match cause.downcast::<VecEnvError>() {
                    Ok(error) => VecEnvError { step: turn, ..*error },
                    Err(cause) => VecEnvError::new(0, turn, cause),
                }
            })?;
        }
        let size = actions.len() / self.members.len();
        for (at, member) in self.members.iter_mut().enumerate() {
            let stepped = member.step(turn, &actions[at * size..][..size], batch);
            stepped.map_err(|cause| VecEnvError::new(member.episode.env, turn, cause))?;
        }
        Ok(())
    }
}

impl Member {
    /// Starts the episode whose first step is number `turn`.
    pub fn reset(&mut self, turn: u64, seen: &mut Vec<u8>) -> Result<(), EnvError> {
        self.episode = Episode::new(self.episode.env);
        self.env.reset_into(self.reset_keys.get(turn), seen)?;
        self.env.mask_into(Outcome::Running, seen)
    }

    #[inline]
    fn step(&mut self, turn: u64, action: &[u8], batch: &mut Batch) -> Result<(), EnvError> {
        let (key, start) = (StepKey::At(&self.step_keys, turn), batch.next_observations.len());
        let step = self.env.step_into(action, key, &mut batch.next_observations)?;
        self.env.mask_into(step.outcome, &mut batch.next_observations)?;
        batch.rewards.push(step.reward);
        batch.terminated.push(step.outcome == Outcome::Terminated);
        batch.truncated.push(step.outcome == Outcome::Truncated);
        batch.ended.push(step.outcome != Outcome::Running);
        if !step.metrics.is_empty() {
            batch.metrics.extend(step.metrics);
        }

        self.episode.total_reward += f64::from(step.reward);
        self.episode.length += 1;
        if step.outcome == Outcome::Running {
            batch.observations.extend_from_slice(&batch.next_observations[start..]);
            return Ok(());
        }
        batch.finished.push(self.episode);
        self.reset(turn + 1, &mut batch.observations)
    }
}

impl Batch {
    /// Makes room for the next step. Episodes and metrics are the runner's to take.
    pub fn clear(&mut self) {
        self.observations.clear();
        self.next_observations.clear();
        self.rewards.clear();
        self.terminated.clear();
        self.truncated.clear();
        self.ended.clear();
    }

    pub fn append(&mut self, other: Self) {
        self.observations.extend(other.observations);
        self.next_observations.extend(other.next_observations);
        self.rewards.extend(other.rewards);
        self.terminated.extend(other.terminated);
        self.truncated.extend(other.truncated);
        self.ended.extend(other.ended);
        self.finished.extend(other.finished);
        self.metrics.extend(other.metrics);
    }
}
