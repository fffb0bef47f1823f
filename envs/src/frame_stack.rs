use keyfold_array::Key;
use keyfold_kernels::interleave;

use crate::batch::{Rows, WrappedBatch, Wrapper};
use crate::point::encode;
use crate::{AnyPoint, Env, EnvError, Frame, GoalRule, Interface, Space, Step, StepBuffers};

/// Shows an environment's latest observations together, the oldest first.
///
/// Images, and boxes of two or three axes, are stacked along their channels. Any other space gets
/// a new first axis, with integers as one-hot vectors. A dictionary's parts are stacked separately.
/// An episode starts with copies of its first observation.
///
/// ```
/// # use keyfold_envs::*;
/// assert_eq!(FrameStack::new(CartPole::v1(), 3).observation_space().shape(), [3, 4]);
/// ```
#[derive(Clone, Debug)]
pub struct FrameStack<E> {
    env: E,
    frames: Frames,
}

impl<E: Env> FrameStack<E> {
    /// Panics if `depth` is 0.
    #[track_caller]
    pub fn new(env: E, depth: usize) -> Self {
        Self { frames: Frames::new(env.observation_space(), depth), env }
    }

    fn observe(&mut self, newest: &E::Observation, is_first: bool) -> Result<AnyPoint, EnvError> {
        let mut frame = Vec::new();
        encode(newest, &self.frames.space, &mut frame)?;
        let mut stack = Vec::new();
        self.frames.push(&frame, is_first, &mut stack);
        Ok(AnyPoint(stack))
    }
}

/// One environment's latest observations.
#[derive(Clone, Debug)]
pub(crate) struct Frames {
    /// The space of one observation.
    space: Space,
    depth: usize,
    /// The bytes of each observation, the oldest first.
    bytes: Vec<u8>,
}

impl Frames {
    #[track_caller]
    pub fn new(space: Space, depth: usize) -> Self {
        assert!(depth > 0, "FrameStack::new: the depth must be at least 1");
        Self { bytes: vec![0; depth * space.bytes()], space, depth }
    }

    /// The space of a stack.
    pub fn stacked_space(&self) -> Space {
        stacked(&self.space, self.depth)
    }

    /// Adds the `newest` observation, and appends the resulting stack to `stack`.
    pub fn push(&mut self, newest: &[u8], is_first: bool, stack: &mut Vec<u8>) {
        let size = newest.len();
        let copies = if is_first { self.depth } else { 1 };
        self.bytes.drain(..copies * size);
        (0..copies).for_each(|_| self.bytes.extend_from_slice(newest));
        let mut start = 0;
        for (_, part) in self.space.parts() {
            let len = part.bytes();
            let frame = |index: usize| &self.bytes[index * size + start..][..len];
            match part {
                Space::Box(_) | Space::Image { .. } => {
                    let run = channels(part).map_or(len, |count| count * part.dtype().size());
                    let end = stack.len();
                    stack.resize(end + self.depth * len, 0);
                    interleave(frame, [self.depth, run], &mut stack[end..]);
                }
                _ => (0..self.depth).for_each(|index| part.append_one_hot(frame(index), stack)),
            }
            start += len;
        }
    }

    /// Restores the frames from the start of `saved`, and returns the rest.
    fn restore<'a>(&mut self, mut saved: &'a [u8]) -> Result<&'a [u8], EnvError> {
        self.bytes =
            saved.split_off(..self.bytes.len()).ok_or("the saved frames are cut off")?.into();
        Ok(saved)
    }
}

/// The number of channels of a space that a convolution could take as an image.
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
            let own = space.shape();
            let channels = channels(space);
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

    delegate! {
        fn action_space() -> Space;
        fn action_mask() -> Option<Vec<bool>>;
        fn max_episode_steps() -> Option<u64>;
        fn goal_rule() -> Option<GoalRule>;
        fn render() -> Option<Frame>;
    }

    fn observation_space(&self) -> Space {
        self.frames.stacked_space()
    }

    fn reset(&mut self, key: Key) -> Result<AnyPoint, EnvError> {
        let first = self.env.reset(key)?;
        self.observe(&first, true)
    }

    fn step(&mut self, action: E::Action, key: Key) -> Result<Step<AnyPoint>, EnvError> {
        let step = self.env.step(action, key)?;
        let stack = self.observe(&step.observation, false)?;
        Ok(step.with_observation(stack))
    }

    fn stacked_frames(&self) -> usize {
        self.frames.depth
    }

    fn save(&self) -> Option<Vec<u8>> {
        Some([&self.frames.bytes[..], &self.env.save()?].concat())
    }

    fn restore(&mut self, saved: &[u8]) -> Result<(), EnvError> {
        self.env.restore(self.frames.restore(saved)?)
    }
}

/// A frame stack for each environment of a batch.
pub(crate) struct FrameStacks {
    frames: Vec<Frames>,
    /// The buffer that the stacks are written to. It then trades places with the batch's buffer.
    stacks: Vec<u8>,
}

impl FrameStacks {
    pub fn wrap(batch: &mut WrappedBatch, depth: usize) -> Result<(), EnvError> {
        let plain = || Interface::of(&batch.observation_space, &batch.action_space);
        let mut interface = batch.interface.as_deref().cloned().unwrap_or_else(plain);
        // An interface cannot describe a stack of stacks, whose layout is not that of one stack.
        let is_first = std::mem::replace(&mut interface.frame_stack, depth) == 1;
        batch.interface = is_first.then(|| interface.into());
        let frames = Frames::new(batch.observation_space.clone(), depth);
        batch.observation_space = frames.stacked_space();
        batch.stacked_frames = depth;
        Space::check(&batch.observation_space, &batch.action_space)?;
        batch
            .wrappers
            .push(Box::new(Self { frames: vec![frames; batch.count], stacks: Vec::new() }));
        Ok(())
    }

    fn stack(&mut self, first_env: usize, is_reset: bool, rows: &mut Rows) {
        self.stacks.clear();
        for (row, frames) in self.frames[first_env..][..rows.count].iter_mut().enumerate() {
            frames.push(rows.observation(row), is_reset, &mut self.stacks);
        }
        std::mem::swap(&mut rows.observations, &mut self.stacks);
    }
}

impl Wrapper for FrameStacks {
    fn after_reset(&mut self, env: usize, row: &mut Rows) -> Result<(), EnvError> {
        self.stack(env, true, row);
        Ok(())
    }

    fn after_step(&mut self, _: &[u8], buffers: &mut StepBuffers) -> Result<(), EnvError> {
        self.stack(0, false, &mut buffers.rows);
        Ok(())
    }

    fn save(&self, env: usize) -> Option<Vec<u8>> {
        Some(self.frames[env].bytes.clone())
    }

    fn restore<'a>(&mut self, env: usize, saved: &'a [u8]) -> Result<&'a [u8], EnvError> {
        self.frames[env].restore(saved)
    }
}
