use keyfold_array::Key;

use crate::point::encode;
use crate::{Env, EnvError, Frame, Space, Step};

/// Shows an environment's latest observations together, as `[depth, ...]` with the oldest first.
///
/// An episode starts with copies of its first observation. Integers are stacked one-hot.
///
/// ```
/// # use keyfold_envs::*;
/// assert_eq!(FrameStack::new(CartPole::v1(), 3).observation_space().shape(), [3, 4]);
/// ```
#[derive(Clone, Debug)]
pub struct FrameStack<E> {
    env: E,
    /// The space of one observation.
    space: Space,
    depth: usize,
    stack: Vec<f32>,
}

impl<E: Env> FrameStack<E> {
    /// Panics if `depth` is 0.
    #[track_caller]
    pub fn new(env: E, depth: usize) -> Self {
        assert!(depth > 0, "FrameStack::new: the depth must be at least 1");
        let space = env.observation_space();
        let stack = vec![0.0; space.stacked(depth).shape().iter().product()];
        Self { env, space, depth, stack }
    }

    fn floats(&self, observation: &E::Observation) -> Result<Vec<f32>, EnvError> {
        let mut bytes = Vec::new();
        encode(observation, &self.space, &mut bytes)?;
        Ok(match self.space {
            Space::Discrete(count) => {
                let shown: i32 = bytemuck::pod_read_unaligned(&bytes);
                (0..count).map(|class| f32::from(class == shown as usize)).collect()
            }
            Space::Box(_) => bytemuck::pod_collect_to_vec(&bytes),
        })
    }
}

impl<E: Env> Env for FrameStack<E> {
    type Observation = Vec<f32>;
    type Action = E::Action;

    fn observation_space(&self) -> Space {
        self.space.stacked(self.depth)
    }

    fn action_space(&self) -> Space {
        self.env.action_space()
    }

    fn reset(&mut self, key: Key) -> Result<Vec<f32>, EnvError> {
        let first = self.env.reset(key)?;
        self.stack = self.floats(&first)?.repeat(self.depth);
        Ok(self.stack.clone())
    }

    fn step(&mut self, action: E::Action, key: Key) -> Result<Step<Vec<f32>>, EnvError> {
        let (observation, step) = self.env.step(action, key)?.replace(());
        let newest = self.floats(&observation)?;
        self.stack.drain(..newest.len());
        self.stack.extend(newest);
        Ok(step.replace(self.stack.clone()).1)
    }

    fn save(&self) -> Option<Vec<u8>> {
        Some([bytemuck::cast_slice(&self.stack), &self.env.save()?[..]].concat())
    }

    fn restore(&mut self, saved: &[u8]) -> Result<(), EnvError> {
        let parts = saved.split_at_checked(size_of_val(&self.stack[..]));
        let (stack, inner) = parts.ok_or("the saved frames are cut off")?;
        self.stack = bytemuck::pod_collect_to_vec(stack);
        self.env.restore(inner)
    }

    fn render(&self) -> Option<Frame> {
        self.env.render()
    }
}
