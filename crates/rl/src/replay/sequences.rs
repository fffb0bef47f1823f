//! Batches of windows with the steps that led up to them, for recurrent networks.

use std::ops::Range;

use keyfold_array::{Array, Key, Tree};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::storage::Place;
use super::{Draws, ReplayBuffer, ReplayError, Sample};
use crate::{SettingError, Task, Unused};

/// The shape of the sequences that a recurrent network learns from.
///
/// ```
/// # use keyfold_rl::replay::SequenceConfig;
/// assert_eq!(SequenceConfig::default(), SequenceConfig::new(8, 16));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a mapping such as `{ burn_in: 8, length: 16 }`")]
#[non_exhaustive]
pub struct SequenceConfig {
    /// The steps at the start of a sequence that only build up the recurrent state.
    pub burn_in: usize,
    /// The steps after those, which are learnt from.
    pub length: usize,
}

impl Default for SequenceConfig {
    fn default() -> Self {
        Self::new(8, 16)
    }
}

impl SequenceConfig {
    /// Sequences of up to `burn_in + length` steps.
    pub fn new(burn_in: usize, length: usize) -> Self {
        Self { burn_in, length }
    }

    /// The key `sequences`, if it has no effect in `task`.
    pub fn unused(self, task: &Task) -> Vec<Unused> {
        Unused::when(!task.setup.network.is_recurrent(), "network.gru", &["sequences"])
    }

    pub(crate) fn check(self) -> Result<(), SettingError> {
        SettingError::check("sequences.burn_in", self.burn_in, 0..=1 << 16)?;
        SettingError::check("sequences.length", self.length, 1..=1 << 16)
    }

    /// `[T, S]`: the steps and the number of the sequences that hold `batch_size` windows, each of
    /// up to `window` steps.
    pub(crate) fn shape(self, batch_size: usize, window: usize) -> [usize; 2] {
        [self.burn_in + self.length + window - 1, batch_size.div_ceil(self.length)]
    }
}

/// A batch of `B` windows, and the `S` sequences that they are in.
/// [`ReplayBuffer::sample_sequences`] has an example.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Sequences<R> {
    /// The windows to learn from, as [`ReplayBuffer::sample`] would give them.
    pub windows: Sample<R>,
    /// `[T, S, ...]`: the steps of each sequence in time order, all from one episode. A sequence
    /// that has fewer than `T` steps repeats its last step.
    pub steps: R,
    /// `i32[B]`: where each window's first step is in `steps`, as `time * S + sequence`.
    pub firsts: Array,
    /// `i32[B]`: where each window's last step is. Without `n_step` that is its first step.
    pub lasts: Array,
}

impl<R: Tree> ReplayBuffer<R> {
    /// Draws `batch_size` windows in runs of `length`, from a buffer that was built with
    /// [`sequences`](super::ReplayConfig::sequences). Each run comes with up to `burn_in` earlier
    /// steps, and no sequence crosses the end of an episode.
    ///
    /// A run that an episode's start or end cuts short repeats its windows. So every window is as
    /// likely to be in the batch as it is with [`Self::sample`], and no row needs a mask. With
    /// priorities, a run is drawn by the sum of its windows' priorities.
    ///
    /// ```
    /// # use keyfold_rl::{array::prelude::*, replay::*};
    /// let example = Transition::like(Array::zeros([1]), Array::from(0));
    /// let mut buffer = ReplayConfig::new(100).sequences(SequenceConfig::new(2, 3)).build(&example)?;
    /// for step in 0..20 {
    ///     let (observation, next_observation) = ([step as f32], [step as f32 + 1.0]);
    ///     buffer.add(Transition { observation, action: 0, reward: 1.0, next_observation, terminated: step == 9, truncated: false })?;
    /// }
    /// let Sequences { windows, steps, firsts, .. } = buffer.sample_sequences(Key::new(0), 12)?;
    /// assert_eq!(steps.observation.shape(), [5, 4, 1]);
    /// assert_eq!(steps.observation.reshape([20, 1]).get(&firsts), windows.batch.observation);
    /// # Ok::<(), ReplayError>(())
    /// ```
    #[track_caller]
    pub fn sample_sequences(
        &self,
        key: Key,
        batch_size: usize,
    ) -> Result<Sequences<R>, ReplayError> {
        let problem = "was not chosen for this buffer, so it has none to sample";
        let config = self.config.sequences.ok_or(SettingError::new("sequences", problem))?;
        let SequenceConfig { burn_in, length } = config;
        let window = self.config.window() as u64;
        let [time, count] = config.shape(batch_size, window as usize);
        self.check_supply(count)?;
        self.check_size(time.saturating_mul(count).max(batch_size))?;

        // Each run is placed at random around a window that is drawn in the usual way.
        let [anchor_key, offset_key] = key.split();
        let mut anchors = Draws::new(count);
        self.draw(anchor_key.into_rng(), &mut anchors);
        self.weigh(&mut anchors);
        let mut offsets = offset_key.into_rng();

        let mut places = vec![Place::default(); time * count];
        let mut rows = Vec::with_capacity(count * length);
        let mut firsts = Vec::new();
        let mut lasts = Vec::new();
        for (sequence, &Place { ring, step: anchor, .. }) in anchors.firsts.iter().enumerate() {
            let before = offsets.below(length) as u64;
            let run = anchor.saturating_sub(before)..anchor + length as u64 - before;
            let wanted = run.start.saturating_sub(burn_in as u64)..run.end + window - 1;
            let episode = self.episode_within(ring, anchor, wanted);
            let place = |step| self.storage.find(ring, step).expect("the episode is stored");
            for (at, step) in (episode.start..).take(time).enumerate() {
                places[at * count + sequence] = place(step.min(episode.end - 1));
            }
            let start = run.start.max(episode.start);
            let is_complete = |&step: &u64| self.place_of(self.handle(ring, step)).is_some();
            let later = (anchor..run.end.min(episode.end)).take_while(is_complete);
            let position = |step: u64| ((step - episode.start) as usize * count + sequence) as i32;
            for step in later.chain(start..anchor).cycle().take(length) {
                rows.push(place(step));
                firsts.push(position(step));
                lasts.push(position((step + window).min(episode.end) - 1));
            }
        }
        let mut windows =
            self.read_arrays(batch_size, |it| it.firsts.extend(&rows[..batch_size]))?;
        let weights = (0..batch_size).map(|row| anchors.weights[row / length]);
        windows.weights = Vec::from_iter(weights).into();
        let [firsts, lasts] = [firsts, lasts].map(|all| Array::from(&all[..batch_size]));
        Ok(Sequences { windows, steps: self.records_at(&places, &[time, count]), firsts, lasts })
    }

    /// The stored steps among `wanted` that are in the same episode as `step`.
    fn episode_within(&self, ring: usize, step: u64, wanted: Range<u64>) -> Range<u64> {
        let stored = self.span(ring);
        let wanted = wanted.start.max(stored.start)..wanted.end.min(stored.end);
        let begins_episode = |&step: &u64| {
            let previous = self.storage.find(ring, step - 1).expect("it is stored");
            self.storage.ends_episode(previous)
                || self.storage.rings[ring].breaks.binary_search(&step).is_ok()
        };
        let start = (wanted.start + 1..=step).rev().find(begins_episode);
        let end = (step + 1..wanted.end).find(begins_episode);
        start.unwrap_or(wanted.start)..end.unwrap_or(wanted.end)
    }
}
