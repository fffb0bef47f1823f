//! Single environments as a batch.

use keyfold_array::{Device, Key, with_default_device};

use super::{BatchEnv, StepBuffers, catch_panic};
use crate::point::decode;
use crate::{Env, EnvError, Frame, GoalRule, Space, VecEnvError};

/// One or more [`Env`]s, which a plain loop steps.
pub(crate) struct EnvList<E> {
    envs: Vec<E>,
    action_space: Space,
}

impl<E: Env> EnvList<E> {
    pub fn new(make: impl Fn() -> Result<E, EnvError>, count: usize) -> Result<Self, EnvError> {
        let spaces = |env: &E| [env.observation_space(), env.action_space()];
        let mut envs = Vec::new();
        for index in 0..count {
            let env = catch_panic(&make).map_err(|cause| VecEnvError::new(index, 0, cause))?;
            if envs.first().is_some_and(|first| spaces(first) != spaces(&env)) {
                return Err(VecEnvError::other_spaces(index).into());
            }
            envs.push(env);
        }
        Ok(Self { action_space: envs[0].action_space(), envs })
    }
}

impl<E: Env> BatchEnv for EnvList<E> {
    fn observation_space(&self) -> Space {
        self.envs[0].observation_space()
    }

    fn action_space(&self) -> Space {
        self.action_space.clone()
    }

    fn reset_into(&mut self, env: usize, key: Key, out: &mut StepBuffers) -> Result<(), EnvError> {
        let observation = self.envs[env].reset(key)?;
        out.write_reset(&observation, self.action_mask(env).as_deref())
    }

    fn step_into(
        &mut self,
        actions: &[u8],
        keys: &[[u32; 2]],
        out: &mut StepBuffers,
    ) -> Result<(), EnvError> {
        let size = actions.len() / self.envs.len();
        // What an environment draws from its key must not depend on the device, or on the thread.
        with_default_device(Device::default(), || {
            for (index, (env, &key)) in self.envs.iter_mut().zip(keys).enumerate() {
                let action = decode(&self.action_space, &actions[index * size..][..size])?;
                let step = env.step(action, Key::from_words(key));
                let step = step.map_err(|cause| VecEnvError::new(index, 0, cause))?;
                out.write_step(step, env.action_mask().as_deref())?;
            }
            Ok(())
        })
    }

    fn action_mask(&self, env: usize) -> Option<Vec<bool>> {
        self.envs[env].action_mask()
    }

    fn max_episode_steps(&self) -> Option<u64> {
        self.envs[0].max_episode_steps()
    }

    fn goal_rule(&self) -> Option<GoalRule> {
        self.envs[0].goal_rule()
    }

    fn stacked_frames(&self) -> usize {
        self.envs[0].stacked_frames()
    }

    fn render(&self, env: usize) -> Option<Frame> {
        self.envs[env].render()
    }

    fn save_env(&self, env: usize) -> Option<Vec<u8>> {
        self.envs[env].save()
    }

    fn restore_env(&mut self, env: usize, saved: &[u8]) -> Result<(), EnvError> {
        self.envs[env].restore(saved)
    }
}
