//! Whole episodes, as a dataset has them.

use std::sync::Arc;

use keyfold_array::{Array, Key};

use crate::point::{decode, encode};
use crate::{
    AnyEnv, AnyPoint, Env, EnvError, Frame, FrameStack, Interface, Observations, Outcome, Space,
    Step,
};

/// An episode of `T` steps. Unless the last one terminated, it was cut off.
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
    /// The first, and then what each step led to: `T + 1`.
    pub observations: Vec<AnyPoint>,
    /// The action mask of each of those, or else none.
    pub masks: Vec<Vec<bool>>,
    /// `T`.
    pub actions: Vec<AnyPoint>,
    /// `T`.
    pub rewards: Vec<f32>,
    /// `T`.
    pub terminated: Vec<bool>,
}

impl Recording {
    /// Its `[T + 1, ...]` observations as an agent sees them through `interface`, and its `[T, ...]`
    /// `actions`. It is checked as an environment's steps are. If the agent `takes_masks` and it has
    /// none, every action is allowed.
    pub fn to_arrays(
        &self,
        interface: &Interface,
        actions: &Space,
        takes_masks: bool,
    ) -> Result<(Observations, Array), EnvError> {
        let (steps, masks) = (self.actions.len(), self.masks.len());
        let lengths = [self.observations.len(), self.rewards.len(), self.terminated.len()];
        if lengths != [steps + 1, steps, steps] || ![0, steps + 1].contains(&masks) {
            let [observations, rewards, ends] = lengths;
            return Err(format!(
                "it has {observations} observations, {masks} masks, {rewards} rewards and {ends} \
                 terminations for {steps} actions; the first two must be one more, and the others as many"
            )
            .into());
        }
        let playback = Playback { space: interface.observation_space(), recording: self, at: 0 };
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
            if !reward.is_finite() {
                return Err(format!("at step {at}, the reward is {reward}").into());
            }
        }
        let observations = match interface.frame_stack {
            1 => watch(playback, steps, mask_at),
            depth => watch(FrameStack::new(playback, depth), steps, mask_at),
        }?;
        let points: Vec<&[u8]> = self.actions.iter().map(|action| &action.0[..]).collect();
        Ok((observations, actions.to_array(&points.concat())))
    }
}

fn check_allowed(space: &Space, mask: &[bool], action: &AnyPoint) -> Result<(), EnvError> {
    space.check_mask(mask)?;
    let discrete = space.split(&action.0).filter(|(_, part, _)| part.choices() > 0);
    let (words, mut first) = (discrete.flat_map(|(.., bytes)| bytes.as_chunks().0), 0);
    for (&word, count) in words.zip(space.integers()) {
        if !mask[first + i32::from_ne_bytes(word) as usize] {
            return Err("its mask forbids its action; set `action_masks: false`".into());
        }
        first += count;
    }
    Ok(())
}

/// All the observations of `steps` steps of `env`.
fn watch(
    mut env: impl Env<Action = usize>,
    steps: usize,
    mask_at: impl Fn(usize) -> Result<Vec<bool>, EnvError>,
) -> Result<Observations, EnvError> {
    let (space, mut rows, key) = (env.observation_space(), Vec::new(), Key::new(0));
    for at in 0..=steps {
        let mut append = || {
            let seen = if at == 0 {
                env.reset(key.clone())?
            } else {
                env.step(0, key.clone())?.observation
            };
            encode(&seen, &space, &mut rows)?;
            mask_at(at).map(|mask| rows.extend(mask.into_iter().map(u8::from)))
        };
        append().map_err(|cause| format!("at step {at}, {cause}"))?;
    }
    Ok(Observations::unpack(&space, &rows, steps + 1))
}

/// Shows a recording's observations, whatever is done.
struct Playback<'a> {
    space: Space,
    recording: &'a Recording,
    at: usize,
}

impl Env for Playback<'_> {
    type Observation = AnyPoint;
    type Action = usize;

    fn observation_space(&self) -> Space {
        self.space.clone()
    }

    fn action_space(&self) -> Space {
        Space::Discrete(1)
    }

    fn reset(&mut self, _: Key) -> Result<AnyPoint, EnvError> {
        Ok(self.recording.observations[0].clone())
    }

    fn step(&mut self, _: usize, _: Key) -> Result<Step<AnyPoint>, EnvError> {
        self.at += 1;
        Ok(Step::new(self.recording.observations[self.at].clone(), 0.0, Outcome::Running))
    }
}

type Keep = dyn Fn(Recording) -> Result<(), EnvError> + Send + Sync;

pub(crate) struct Recorder {
    env: AnyEnv,
    keep: Arc<Keep>,
    episode: Recording,
}

impl Recorder {
    pub fn new(env: AnyEnv, keep: Arc<Keep>) -> Self {
        Self { env, keep, episode: Recording::default() }
    }

    fn note(&mut self, observation: &AnyPoint) {
        self.episode.observations.push(observation.clone());
        // An episode that has ended may have no mask.
        let all = || self.episode.masks.first().map(|first| vec![true; first.len()]);
        let mask = self.env.action_mask().or_else(all);
        self.episode.masks.extend(mask);
    }

    fn hand_over(&mut self) -> Result<(), EnvError> {
        let episode = std::mem::take(&mut self.episode);
        if episode.actions.is_empty() { Ok(()) } else { (self.keep)(episode) }
    }
}

impl Env for Recorder {
    type Observation = AnyPoint;
    type Action = AnyPoint;

    fn observation_space(&self) -> Space {
        self.env.observation_space()
    }

    fn action_space(&self) -> Space {
        self.env.action_space()
    }

    fn reset(&mut self, key: Key) -> Result<AnyPoint, EnvError> {
        self.hand_over()?;
        self.env.reset(key).inspect(|first| self.note(first))
    }

    fn step(&mut self, action: AnyPoint, key: Key) -> Result<Step<AnyPoint>, EnvError> {
        let step = self.env.step(action.clone(), key)?;
        self.note(&step.observation);
        self.episode.actions.push(action);
        self.episode.rewards.push(step.reward);
        self.episode.terminated.push(step.outcome == Outcome::Terminated);
        if step.outcome != Outcome::Running {
            self.hand_over()?;
        }
        Ok(step)
    }

    fn action_mask(&self) -> Option<Vec<bool>> {
        self.env.action_mask()
    }

    fn max_episode_steps(&self) -> Option<u64> {
        self.env.max_episode_steps()
    }

    fn render(&self) -> Option<Frame> {
        self.env.render()
    }
}
