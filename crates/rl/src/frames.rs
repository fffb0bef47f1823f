//! Storing each frame once, though several stacks show it.
//!
//! A frame is known by its bytes alone. So nothing here knows of episodes or of how a stack is
//! padded, and whatever goes in comes out.

use std::collections::VecDeque;
use std::ops::Range;

use keyfold_kernels::{deinterleave, interleave};

const MOST_SPARES: usize = 256;

/// How frames lie in a stack: `run` bytes of each of the `depth` frames, then the next `run` bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Stacking {
    pub depth: usize,
    pub run: usize,
    pub frame_bytes: usize,
}

impl Stacking {
    /// The layout of `depth` frames along an `axis` of `shape`, if they fill that axis evenly.
    pub fn new(shape: &[usize], element_bytes: usize, depth: usize, axis: usize) -> Option<Self> {
        let bytes = |axes: &[usize]| axes.iter().product::<usize>() * element_bytes / depth;
        (shape.get(axis)?.is_multiple_of(depth) && !shape.contains(&0)).then(|| Self {
            depth,
            run: bytes(&shape[axis..]),
            frame_bytes: bytes(shape),
        })
    }
}

/// The frames of one environment, numbered as they come.
#[derive(Clone, Debug)]
pub(crate) struct Reel {
    pub stacking: Stacking,
    /// The number of the oldest frame that is kept.
    pub first: u64,
    pub frames: VecDeque<Box<[u8]>>,
    /// Memory for the next frames, which is taken from the end.
    spares: Vec<Box<[u8]>>,
}

impl Reel {
    pub fn new(stacking: Stacking) -> Self {
        Self { stacking, first: 0, frames: VecDeque::new(), spares: Vec::new() }
    }

    pub fn numbers(&self) -> Range<u64> {
        self.first..self.first + self.frames.len() as u64
    }

    /// How far back a frame is looked for: an observation and its successor.
    fn reach(&self) -> usize {
        2 * self.stacking.depth
    }

    /// Gives the number of each frame of `stack`. Only frames that have not been seen lately are
    /// stored.
    pub fn add(&mut self, stack: &[u8]) -> impl Iterator<Item = u64> {
        let Stacking { depth, run, frame_bytes } = self.stacking;
        (0..depth).map(move |index| {
            let mut frame = self.spare(frame_bytes);
            deinterleave(stack, [depth, run], index, &mut frame);
            let age = self.frames.iter().rev().take(self.reach()).position(|it| *it == frame);
            match age {
                Some(_) => self.spares.push(frame),
                None => self.frames.push_back(frame),
            }
            self.numbers().end - 1 - age.unwrap_or(0) as u64
        })
    }

    /// Frames are allocated many at a time. Single frames would split the holes that stacks leave
    /// in the heap, and the remainders would waste a tenth of a large buffer.
    fn spare(&mut self, bytes: usize) -> Box<[u8]> {
        let count = (1 + self.frames.len() / 64).min(MOST_SPARES);
        if self.spares.is_empty() {
            self.spares.resize_with(count, || vec![0; bytes].into());
        }
        self.spares.pop().expect("there is at least one")
    }

    /// Fills `stack` with the frame that has the `number` of each position.
    pub fn read(&self, number: impl Fn(usize) -> u64, stack: &mut [u8]) {
        let frame = |index| &*self.frames[(number(index) - self.first) as usize];
        interleave(frame, [self.stacking.depth, self.stacking.run], stack);
    }

    /// The oldest frame that a stack can show once a stack has shown the frame with this `number`.
    pub fn oldest_after(&self, number: u64) -> u64 {
        number.saturating_sub(self.reach() as u64)
    }

    /// Drops the frames before [`Self::oldest_after`] this `number`.
    pub fn drop_before(&mut self, number: u64) {
        let unseen = self.oldest_after(number).saturating_sub(self.first);
        let room = MOST_SPARES.saturating_sub(self.spares.len());
        self.spares.extend(self.frames.drain(..unseen as usize).take(room));
        self.first += unseen;
    }
}
