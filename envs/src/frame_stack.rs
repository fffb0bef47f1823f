use keyfold_array::Key;
use keyfold_kernels::interleave;

use crate::point::encode;
use crate::{AnyPoint, Env, EnvError, Frame, GoalRule, Space, Step};

/// Shows an environment's latest observations together, the oldest first.
///
/// Images, and boxes of two or three axes, are stacked along their channels. All else gets a new
/// first axis, with integers as one-hot vectors. A dictionary's parts are stacked each on its own.
/// An episode starts with copies of its first observation.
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
    /// The bytes of each observation in turn.
    frames: Vec<u8>,
}

impl<E: Env> FrameStack<E> {
    /// Panics if `depth` is 0.
    #[track_caller]
    pub fn new(env: E, depth: usize) -> Self {
        assert!(depth > 0, "FrameStack::new: the depth must be at least 1");
        let space = env.observation_space();
        Self { env, frames: vec![0; depth * space.bytes()], space, depth }
    }

    fn observe(&self) -> AnyPoint {
        let (size, mut start, mut stack) = (self.space.bytes(), 0, Vec::new());
        for (_, part) in self.space.parts() {
            let len = part.bytes();
            let frame = |index: usize| &self.frames[index * size + start..][..len];
            match part {
                Space::Box(_) | Space::Image { .. } => {
                    let run = channels(part).map_or(len, |count| count * part.dtype().size());
                    let end = stack.len();
                    stack.resize(end + self.depth * len, 0);
                    interleave(frame, [self.depth, run], &mut stack[end..]);
                }
                _ => {
                    let words = (0..self.depth).flat_map(|index| frame(index).as_chunks().0);
                    for (&word, &count) in words.zip(part.classes().iter().cycle()) {
                        let is_shown =
                            |class| f32::from(class == i32::from_ne_bytes(word) as usize);
                        stack.extend((0..count).flat_map(|class| is_shown(class).to_ne_bytes()));
                    }
                }
            }
            start += len;
        }
        AnyPoint(stack)
    }
}

/// Of a space that a convolution could take as a picture.
fn channels(space: &Space) -> Option<usize> {
    match space.shape()[..] {
        [_, _] => Some(1),
        [_, _, channels] => Some(channels),
        _ => None,
    }
}

fn stacked(space: &Space, depth: usize) -> Space {
    match space {
        Space::Box(bounds) => {
            let (own, channels) = (space.shape(), channels(space));
            let run = channels.unwrap_or(bounds.low().len()).max(1);
            let [low, high] = [bounds.low(), bounds.high()]
                .map(|ends| ends.chunks(run).flat_map(|run| run.repeat(depth)).collect::<Vec<_>>());
            Space::bounded(low, high).with_shape(match channels {
                Some(channels) => vec![own[0], own[1], depth * channels],
                None => [vec![depth], own].concat(),
            })
        }
        &Space::Image { shape: [height, width, channels], high } => {
            Space::Image { shape: [height, width, depth * channels], high }
        }
        Space::Dict(parts) => {
            Space::dict(parts.iter().map(|(name, part)| (name, stacked(part, depth))))
        }
        _ => {
            stacked(&Space::bounded(vec![0.0; space.choices()], vec![1.0; space.choices()]), depth)
        }
    }
}

impl<E: Env> Env for FrameStack<E> {
    type Observation = AnyPoint;
    type Action = E::Action;

    fn observation_space(&self) -> Space {
        stacked(&self.space, self.depth)
    }

    fn action_space(&self) -> Space {
        self.env.action_space()
    }

    fn reset(&mut self, key: Key) -> Result<AnyPoint, EnvError> {
        let mut first = Vec::new();
        encode(&self.env.reset(key)?, &self.space, &mut first)?;
        self.frames = first.repeat(self.depth);
        Ok(self.observe())
    }

    fn step(&mut self, action: E::Action, key: Key) -> Result<Step<AnyPoint>, EnvError> {
        let (mut newest, (observation, step)) =
            (Vec::new(), self.env.step(action, key)?.replace(()));
        encode(&observation, &self.space, &mut newest)?;
        self.frames.drain(..newest.len());
        self.frames.extend(newest);
        Ok(step.replace(self.observe()).1)
    }

    fn action_mask(&self) -> Option<Vec<bool>> {
        self.env.action_mask()
    }

    fn max_episode_steps(&self) -> Option<u64> {
        self.env.max_episode_steps()
    }

    fn goal_rule(&self) -> Option<GoalRule> {
        self.env.goal_rule()
    }

    fn stacked_frames(&self) -> usize {
        self.depth
    }

    fn save(&self) -> Option<Vec<u8>> {
        Some([&self.frames[..], &self.env.save()?].concat())
    }

    fn restore(&mut self, saved: &[u8]) -> Result<(), EnvError> {
        let parts = saved.split_at_checked(self.frames.len());
        let (frames, inner) = parts.ok_or("the saved frames are cut off")?;
        self.frames = frames.to_vec();
        self.env.restore(inner)
    }

    fn render(&self) -> Option<Frame> {
        self.env.render()
    }
}
