//! Complete episodes, as a dataset stores them.

use std::sync::Arc;

use keyfold_array::Array;

use crate::batch::{Report, Rows, Wrapper};
use crate::frame_stack::Frames;
use crate::point::{decode, encode};
use crate::{
    AnyPoint, EnvError, Interface, Observations, Outcome, Space, StepBuffers, VecEnvError,
};

/// An episode of `T` steps. Unless the last step terminated, the episode was truncated.
///
/// ```
/// # use keyfold_envs::{*, array::prelude::*};
/// let (sender, episodes) = std::sync::mpsc::channel();
/// let factory = EnvFactory::new(|| Ok(Pendulum::v1())).time_limit(2);
/// let mut envs = VecEnv::new(&factory.recording(move |it| Ok(sender.send(it)?)), 1, Key::new(0))?;
/// (0..2).try_for_each(|_| envs.step(&Array::ones([1, 1])).map(drop))?;
/// assert_eq!(episodes.recv()?.observations.len(), 3);
/// # Ok::<(), EnvError>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Recording {
    /// `T + 1`: the first observation, and then where each step led.
    pub observations: Vec<AnyPoint>,
    /// The action mask of each observation, or empty if there are no masks.
    pub masks: Vec<Vec<bool>>,
    /// `T`.
    pub actions: Vec<AnyPoint>,
    /// `T`.
    pub rewards: Vec<f32>,
    /// `T`.
    pub terminated: Vec<bool>,
}

impl Recording {
    /// The `[T + 1, ...]` observations as an agent sees them through `interface`, and the `[T, ...]`
    /// actions. They are checked as an environment's steps are. If the agent `takes_masks` and the
    /// episode has no masks, every action is allowed.
    pub fn to_arrays(
        &self,
        interface: &Interface,
        actions: &Space,
        takes_masks: bool,
    ) -> Result<(Observations, Array), EnvError> {
        let steps = self.actions.len();
        let masks = self.masks.len();
        let observations = self.observations.len();
        let rewards = self.rewards.len();
        let ends = self.terminated.len();
        ensure!(
            [observations, rewards, ends] == [steps + 1, steps, steps]
                && [0, steps + 1].contains(&masks),
            "it has {observations} observations, {masks} masks, {rewards} rewards and {ends} \
             terminations for {steps} actions; the first two must be one more, and the others as many"
        );
        let mask_at = |at: usize| {
            let Some(mask) = self.masks.get(at).filter(|_| takes_masks) else {
                return Ok(vec![true; usize::from(takes_masks) * actions.choices()]);
            };
            match self.actions.get(at) {
                Some(action) => check_allowed(actions, mask, action).map(|()| mask.clone()),
                None if actions.check_mask(mask).is_ok() => Ok(mask.clone()),
                None => Ok(vec![true; actions.choices()]),
            }
        };
        for (at, (action, reward)) in self.actions.iter().zip(&self.rewards).enumerate() {
            decode::<AnyPoint>(actions, &action.0)
                .map_err(|cause| format!("at step {at}, {cause}"))?;
            ensure!(reward.is_finite(), "at step {at}, the reward is {reward}");
        }
        let own_space = interface.without_last_step().observation_space();
        let mut rows = Rows { count: steps + 1, ..Rows::default() };
        for (at, observation) in self.observations.iter().enumerate() {
            let mask =
                encode(observation, &own_space, &mut rows.observations).and_then(|()| mask_at(at));
            rows.masks.extend(mask.map_err(|cause| format!("at step {at}, {cause}"))?);
            let last =
                at.checked_sub(1).map(|last| (&self.actions[last].0[..], self.rewards[last]));
            interface.last_step.append(actions, last, &mut rows.observations);
        }
        let mut space = interface.observation_space();
        if interface.frame_stack != 1 {
            let mut frames = Frames::new(space, interface.frame_stack);
            let mut stacks = Vec::new();
            (0..rows.count).for_each(|at| frames.push(rows.observation(at), at == 0, &mut stacks));
            rows.observations = stacks;
            space = frames.stacked_space();
        }
        let points: Vec<&[u8]> = self.actions.iter().map(|action| &action.0[..]).collect();
        Ok((Observations::unpack(&space, &rows), actions.to_array(&points.concat())))
    }
}

fn check_allowed(space: &Space, mask: &[bool], action: &AnyPoint) -> Result<(), EnvError> {
    space.check_mask(mask)?;
    let discrete = space.split(&action.0).filter(|(_, part, _)| part.choices() > 0);
    let words = discrete.flat_map(|(.., bytes)| bytes.as_chunks().0);
    let mut first = 0;
    for (&word, count) in words.zip(space.integers()) {
        let is_allowed = mask[first + i32::from_ne_bytes(word) as usize];
        ensure!(is_allowed, "its mask forbids its action; set `action_masks: false`");
        first += count;
    }
    Ok(())
}

/// Records the episodes of a batch.
pub(crate) struct Recorder {
    pub keep: Arc<dyn Fn(Recording) -> Result<(), EnvError> + Send + Sync>,
    pub records_masks: bool,
    /// Each environment's current episode.
    pub episodes: Vec<Recording>,
}

impl Recorder {
    fn add_observation(&mut self, env: usize, rows: &Rows, row: usize) {
        self.episodes[env].observations.push(AnyPoint(rows.observation(row).into()));
        if self.records_masks && !rows.masks.is_empty() {
            self.episodes[env].masks.push(rows.mask(row).into());
        }
    }

    fn finish(&mut self, env: usize) -> Result<(), EnvError> {
        let episode = std::mem::take(&mut self.episodes[env]);
        if episode.actions.is_empty() { Ok(()) } else { (self.keep)(episode) }
    }
}

impl Wrapper for Recorder {
    fn after_reset(&mut self, env: usize, row: &mut Rows) -> Result<(), EnvError> {
        self.finish(env).map(|()| self.add_observation(env, row, 0))
    }

    fn after_step(&mut self, actions: &[u8], buffers: &mut StepBuffers) -> Result<(), EnvError> {
        let size = actions.len() / self.episodes.len();
        for (env, &Report { reward, outcome, .. }) in buffers.reports.iter().enumerate() {
            self.add_observation(env, &buffers.rows, env);
            let episode = &mut self.episodes[env];
            episode.actions.push(AnyPoint(actions[env * size..][..size].into()));
            episode.rewards.push(reward);
            episode.terminated.push(outcome == Outcome::Terminated);
            if outcome != Outcome::Running {
                self.finish(env).map_err(|cause| VecEnvError::new(env, 0, cause))?;
            }
        }
        Ok(())
    }
}
