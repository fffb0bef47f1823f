//! An environment whose type is chosen at run time.

use std::mem::take;

use keyfold_array::Key;

use crate::batch::{Report, WrappedBatch};
use crate::{AnyPoint, Env, EnvError, Frame, GoalRule, Space, Step};

/// A batch of one as an [`Env`], as [`EnvFactory::make`](crate::EnvFactory::make) returns it. Its
/// observations, actions, masks and rewards are checked.
pub struct AnyEnv(pub(crate) WrappedBatch);

impl std::fmt::Debug for AnyEnv {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("AnyEnv").field("actions", &self.0.action_space).finish_non_exhaustive()
    }
}

impl Env for AnyEnv {
    type Observation = AnyPoint;
    type Action = AnyPoint;

    fn observation_space(&self) -> Space {
        self.0.observation_space.clone()
    }

    fn action_space(&self) -> Space {
        self.0.action_space.clone()
    }

    fn reset(&mut self, key: Key) -> Result<AnyPoint, EnvError> {
        Ok(AnyPoint(self.0.reset(0, key)?.observations.clone()))
    }

    fn step(&mut self, action: AnyPoint, key: Key) -> Result<Step<AnyPoint>, EnvError> {
        self.0.step(&action.0, &[key.to_words()]).map_err(|error| error.cause)?;
        let buffers = &mut self.0.buffers;
        let Report { reward, score, outcome, is_success } = buffers.reports[0];
        let observation = AnyPoint(take(&mut buffers.rows.observations));
        let metrics = take(&mut buffers.metrics);
        let task_reward = (score != reward).then_some(score);
        Ok(Step { observation, reward, outcome, metrics, task_reward, is_success })
    }

    fn action_mask(&self) -> Option<Vec<bool>> {
        // The batch is asked first, since the buffers are stale after a `restore`.
        let mask = &self.0.buffers.rows.masks;
        let written = || (!mask.is_empty()).then(|| mask.clone());
        self.0.inner.action_mask(0).or_else(written).filter(|_| !self.0.ignores_masks)
    }

    fn stacked_frames(&self) -> usize {
        self.0.stacked_frames
    }

    fn max_episode_steps(&self) -> Option<u64> {
        self.0.max_episode_steps()
    }

    fn goal_rule(&self) -> Option<GoalRule> {
        self.0.inner.goal_rule()
    }

    fn save(&self) -> Option<Vec<u8>> {
        self.0.save_env(0, false)
    }

    fn restore(&mut self, saved: &[u8]) -> Result<(), EnvError> {
        self.0.restore_env(0, saved)
    }

    fn render(&self) -> Option<Frame> {
        self.0.inner.render(0)
    }
}
