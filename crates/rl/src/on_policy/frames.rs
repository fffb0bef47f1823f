//! A rollout of stacked images stores each frame once, and frame indices in place of each stack.

use keyfold_array::prelude::*;
use keyfold_envs::{Observations, VecEnv};

use crate::frames::{Reel, Stacking};
use crate::task::stacked_frames;

/// For each leaf of the observations that is numbered, `u8[frames, height, width, channels]`.
#[derive(Clone, Debug, Default, Tree)]
pub(super) struct Frames(Vec<Option<Array>>);

impl Frames {
    /// What `numbered` observations with any leading axes stand for.
    pub fn shown_by(&self, numbered: &Observations) -> Observations {
        let mut frames = self.0.iter();
        tree::map(numbered, |numbers| {
            let Some(Some(frames)) = frames.next() else { return numbers.clone() };
            let stacks = frames.get(numbers).moveaxis(-4, -2);
            let (pixels, channels) = stacks.shape().split_at(stacks.ndim() - 2);
            stacks.reshape([pixels, &[channels[0] * channels[1]]].concat())
        })
    }
}

/// Gathers [`Frames`]. The environments' frames are interleaved, so an index is known as its frame comes.
pub(super) struct Numbering(Vec<Option<Images>>);

struct Images {
    /// The shape of a frame.
    shape: [usize; 3],
    /// A reel for each environment.
    reels: Vec<Reel>,
}

impl Numbering {
    pub fn new(envs: &VecEnv) -> Self {
        let depth = stacked_frames(envs);
        let images = |leaf: &Array| {
            let (DType::U8, &[count, height, width, channels]) = (leaf.dtype(), leaf.shape())
            else {
                return None;
            };
            let reel = Reel::new(Stacking::new(&[height, width, channels], 1, depth, 2)?);
            Some(Images { shape: [height, width, channels / depth], reels: vec![reel; count] })
        };
        let leaves = if depth > 1 { tree::leaves(envs.observations()) } else { Vec::new() };
        Self(leaves.iter().map(images).collect())
    }

    /// Replaces each `[N, ...]` stack by `i32[N, depth]` frame indices.
    pub fn number(&mut self, observations: &mut Observations) {
        if self.0.is_empty() {
            return;
        }
        let mut parts = self.0.iter_mut();
        *observations = tree::map(observations, |leaf| {
            let Some(Some(Images { reels, .. })) = parts.next() else { return leaf.clone() };
            let envs = reels.len();
            let mut numbers = Vec::new();
            for (env, (reel, stack)) in
                reels.iter_mut().zip(leaf.as_bytes().chunks(leaf.size() / envs)).enumerate()
            {
                numbers.extend(reel.add(stack).map(|number| (number as usize * envs + env) as i32));
            }
            Array::from_slice(&numbers, [envs, numbers.len() / envs])
        });
    }

    /// The frames after this many `steps` of each environment.
    pub fn finish(self, steps: usize) -> Frames {
        let stacked = |Images { shape, reels }| {
            let Stacking { depth, frame_bytes, .. } = reels[0].stacking;
            // Each length compiles the learner anew, so there is room for some episodes to end.
            let usual = steps + steps / 8 + 2 * depth;
            let envs = reels.len();
            let longest = reels.iter().map(|reel| reel.frames.len()).max().unwrap_or(0);
            let each = usual * longest.div_ceil(usual).next_power_of_two();
            Array::from_fill([&[each * envs], &shape[..]].concat(), DType::U8, |bytes| {
                for (env, reel) in reels.into_iter().enumerate() {
                    let places = bytes.chunks_mut(frame_bytes).skip(env).step_by(envs);
                    places
                        .zip(reel.frames)
                        .for_each(|(place, frame)| place.copy_from_slice(&frame));
                }
            })
        };
        Frames(self.0.into_iter().map(|images| images.map(stacked)).collect())
    }
}
