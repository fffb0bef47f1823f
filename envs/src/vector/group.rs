//! Environments that one thread steps in a plain loop.

use std::cell::RefMut;
use std::panic::{AssertUnwindSafe, catch_unwind};

use keyfold_array::random::KeyStream;
use keyfold_array::{Device, Key, with_default_device};
use keyfold_backend::panic_message;
use keyfold_kernels::threefry_each;

use super::{Episode, VecEnvError};
use crate::batch::{Seat, Shared};
use crate::erased::{Earned, Metrics};
use crate::{AnyEnv, BatchSpec, EnvError, EnvFactory, Outcome};

#[derive(Default)]
pub(super) struct Group {
    pub members: Vec<Member>,
    /// The words of each one's stream of keys for steps, and of this turn's key from it. Side by
    /// side, they are derived several at a time.
    step_streams: Vec<[u32; 2]>,
    step_keys: Vec<[u32; 2]>,
}

pub(super) struct Member {
    pub env: AnyEnv,
    /// The one under way.
    pub episode: Episode,
    /// Whether its metrics are dropped.
    pub is_muted: bool,
    reset_keys: KeyStream,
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
    pub metrics: Metrics,
}

/// A panic in an environment's code as its error.
#[inline]
pub(super) fn guarded<R>(work: impl FnOnce() -> Result<R, EnvError>) -> Result<R, EnvError> {
    catch_unwind(AssertUnwindSafe(work))
        .unwrap_or_else(|panic| Err(format!("it panicked: {}", panic_message(&*panic)).into()))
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
            let spec = BatchSpec::new(at_once, &keys[0]);
            made.extend(guarded(|| factory.make_many(spec)).map_err(blame)?);
        }
        self.seat(made, first, keys);
        Ok(())
    }

    /// Takes `envs` for its own, each with its key and numbered from `first`.
    pub fn seat(&mut self, envs: Vec<AnyEnv>, first: usize, keys: Vec<Key>) {
        for ((index, key), env) in (first..).zip(keys).zip(envs) {
            let ([resets, steps], episode) = (key.split(), Episode::new(index));
            let reset_keys = resets.into_stream();
            self.members.push(Member { env, episode, is_muted: false, reset_keys });
            self.step_streams.push(steps.to_words());
        }
        self.step_keys = self.step_streams.clone();
    }

    /// The batch that its environments are, if they are one.
    pub fn shared(&self) -> Option<RefMut<'_, Shared>> {
        Some(self.members.first()?.env.seat.as_ref()?.shared.borrow_mut())
    }

    /// Appends the results of step number `turn` to `batch`.
    pub fn step(
        &mut self,
        turn: u64,
        actions: &[u8],
        batch: &mut Batch,
    ) -> Result<(), VecEnvError> {
        if let Some(mut shared) = self.shared() {
            guarded(|| shared.step(actions)).map_err(|cause| {
                match cause.downcast::<VecEnvError>() {
                    Ok(error) => VecEnvError { step: turn, ..*error },
                    Err(cause) => VecEnvError::new(0, turn, cause),
                }
            })?;
        }
        let size = actions.len() / self.members.len();
        threefry_each(&self.step_streams, turn, &mut self.step_keys);
        // What an environment draws from its key must not depend on the device, or on the thread.
        with_default_device(Device::default(), || {
            for (at, (member, &key)) in self.members.iter_mut().zip(&self.step_keys).enumerate() {
                let stepped =
                    guarded(|| member.step(turn, &actions[at * size..][..size], key, batch));
                stepped.map_err(|cause| VecEnvError::new(member.episode.env, turn, cause))?;
            }
            batch.carry_over(batch.next_observations.len());
            Ok(())
        })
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
    fn step(
        &mut self,
        turn: u64,
        action: &[u8],
        key: [u32; 2],
        batch: &mut Batch,
    ) -> Result<(), EnvError> {
        let (start, seen) = (batch.next_observations.len(), &mut batch.next_observations);
        let metrics = if self.is_muted { &mut Vec::new() } else { &mut batch.metrics };
        let Earned { reward, score, outcome, is_success } =
            self.env.step_into(action, key, seen, metrics)?;
        self.env.mask_into(outcome, seen)?;
        batch.rewards.push(reward);
        batch.terminated.push(outcome == Outcome::Terminated);
        batch.truncated.push(outcome == Outcome::Truncated);
        batch.ended.push(outcome != Outcome::Running);

        self.episode.total_reward += f64::from(score);
        self.episode.shaping += f64::from(reward) - f64::from(score);
        self.episode.is_success = is_success.or(self.episode.is_success);
        self.episode.length += 1;
        if outcome == Outcome::Running {
            return Ok(());
        }
        batch.carry_over(start);
        let episode = self.episode;
        self.reset(turn + 1, &mut batch.observations)?;
        match self.continues_episode() {
            true => self.episode = episode,
            false => batch.finished.push(episode),
        }
        Ok(())
    }

    pub fn continues_episode(&self) -> bool {
        self.env.seat.as_ref().is_some_and(Seat::continues_episode)
    }
}

impl Batch {
    /// Shows the episodes that go on what they led to, up to the byte `end`.
    fn carry_over(&mut self, end: usize) {
        self.observations.extend_from_slice(&self.next_observations[self.observations.len()..end]);
    }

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
