//! Taking many steps with no arrays in between. For a few small environments, making the arrays of a
//! step takes longer than the step itself.

use keyfold_array::{Array, tree};

use super::{VecEnv, VecEnvError, VecStep};
use crate::Observations;
use crate::batch::Rows;

/// The steps that a [`VecEnv`] takes, as bytes.
#[doc(hidden)]
#[derive(Debug)]
pub struct StepRecord<'a> {
    envs: &'a mut VecEnv,
    steps: usize,
    observations: Rows,
    next_observations: Rows,
    actions: Vec<u8>,
    rewards: Vec<f32>,
    terminated: Vec<bool>,
    truncated: Vec<bool>,
}

impl VecEnv {
    /// Starts a record of the coming steps.
    #[doc(hidden)]
    pub fn record(&mut self) -> StepRecord<'_> {
        StepRecord {
            envs: self,
            steps: 0,
            observations: Rows::default(),
            next_observations: Rows::default(),
            actions: Vec::new(),
            rewards: Vec::new(),
            terminated: Vec::new(),
            truncated: Vec::new(),
        }
    }
}

impl StepRecord<'_> {
    /// The bytes of the current observations, which must be one array, and those of any masks.
    #[inline]
    pub fn current(&self) -> [&[u8]; 2] {
        let Rows { observations, masks, .. } = &self.envs.results.current;
        [observations, bytemuck::cast_slice(masks)]
    }

    /// As [`VecEnv::step`], for the bytes of the actions.
    #[inline]
    pub fn step(&mut self, actions: &[u8]) -> Result<(), VecEnvError> {
        self.observations.append(&self.envs.results.current);
        self.envs.advance(actions)?;
        let results = &self.envs.results;
        self.next_observations.append(&results.next);
        self.actions.extend_from_slice(actions);
        self.rewards.extend_from_slice(&results.rewards);
        self.terminated.extend_from_slice(&results.terminated);
        self.truncated.extend_from_slice(&results.truncated);
        self.steps += 1;
        Ok(())
    }

    /// The `[T, N, ...]` observations, actions and results of all steps. There must be at least one.
    pub fn finish(self) -> (Observations, Array, VecStep) {
        let envs = &self.envs;
        let leading = [self.steps, envs.num_envs()];
        let unpack = |rows: &Rows| {
            let observations = Observations::unpack(&envs.observation_space, rows);
            tree::map(&observations, |leaf| leaf.reshape([&leading, &leaf.shape()[1..]].concat()))
        };
        let action_shape = [&[self.steps], &envs.action_shape[..]].concat();
        let results = VecStep {
            rewards: Array::from_slice(&self.rewards, leading),
            next_observations: unpack(&self.next_observations),
            terminated: Array::from_slice(&self.terminated, leading),
            truncated: Array::from_slice(&self.truncated, leading),
        };
        (
            unpack(&self.observations),
            Array::from_bytes(&self.actions, action_shape, envs.action_type),
            results,
        )
    }
}

impl Drop for StepRecord<'_> {
    /// Brings the runner's arrays up to date.
    fn drop(&mut self) {
        let envs = &mut *self.envs;
        if self.steps > 0 && envs.failed.is_none() {
            envs.observations =
                Observations::unpack(&envs.observation_space, &envs.results.current);
            envs.starts = envs.results.ended[..].into();
        }
    }
}
