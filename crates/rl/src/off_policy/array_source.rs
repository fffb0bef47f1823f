//! The source of an iteration that is array code.

use keyfold_array::prelude::*;
use keyfold_array::read_back;
use keyfold_envs::Observations;

use super::source::blank_step;
use super::{OffPolicyConfig, Source, Transitions};
use crate::replay::{ArrayBuffer, Transition};
use crate::{Fault, Saved, Snapshot, Task, TrainError};

pub(super) type Buffer = ArrayBuffer<Transition<Observations>>;

pub(super) struct ArraySource {
    /// It is away only while it is added to.
    buffer: Option<Buffer>,
    windows: Windows,
}

/// How batches are drawn.
#[derive(Clone, Copy)]
pub(super) struct Windows {
    n_step: (usize, f64),
    num_envs: usize,
}

impl Windows {
    pub fn new(config: &OffPolicyConfig, task: &Task) -> Self {
        Self { n_step: (config.n_step, config.gamma), num_envs: task.setup.num_envs }
    }

    pub fn sample(self, buffer: &Buffer, key: Key, batch_size: usize) -> Transitions {
        let (steps, discounts) = buffer.sample_windows(key, batch_size, self.n_step, self.num_envs);
        Transitions { steps, weights: discounts.ones_like(), discounts }
    }
}

impl ArraySource {
    /// All of its rows take memory from the start, so it has no more than the run has steps.
    pub fn capacity(config: &OffPolicyConfig, task: &Task) -> usize {
        (config.buffer_size as u64).min(task.setup.total_steps) as usize
    }

    pub fn new(config: &OffPolicyConfig, task: &Task) -> Self {
        let buffer = Buffer::new(&blank_step(task), Self::capacity(config, task));
        Self { buffer: Some(buffer), windows: Windows::new(config, task) }
    }

    pub fn buffer(&self) -> &Buffer {
        self.buffer.as_ref().expect(AWAY)
    }

    pub fn take(&mut self) -> Buffer {
        self.buffer.take().expect(AWAY)
    }

    pub fn put(&mut self, buffer: Buffer) {
        self.buffer = Some(buffer);
    }
}

const AWAY: &str = "the buffer is back after each iteration";

/// Only the rows that are filled, oldest first, so that a longer run's buffer can take them.
impl Saved for ArraySource {
    fn save_in(&self, snapshot: &mut Snapshot, name: &str) {
        let buffer = self.buffer();
        read_back(buffer);
        buffer.get(&Array::arange(buffer.stored().item::<i32>() as usize)).save_in(snapshot, name);
    }

    fn restore_from(&mut self, snapshot: &Snapshot, name: &str) -> Result<(), Fault> {
        let (found, capacity) =
            (snapshot.shape(&format!("{name}.reward")), self.buffer().capacity());
        let stored = found.and_then(<[usize]>::first).filter(|&&stored| stored <= capacity);
        let stored =
            stored.ok_or_else(|| format!("it has no `{name}` of up to {capacity} steps"))?;
        let mut steps = self.buffer().get(&Array::arange(*stored));
        steps.restore_from(snapshot, name)?;
        let buffer = self.take().emptied().add_batch(&steps);
        self.put(buffer);
        Ok(())
    }
}

impl Source for ArraySource {
    fn add(&mut self, steps: &Transition<Observations>) -> Result<(), TrainError> {
        self.buffer = self.buffer.take().map(|buffer| buffer.add_batch(steps));
        Ok(())
    }

    fn can_sample(&self, _: usize) -> bool {
        self.buffer().stored().item::<i32>() > 0
    }

    fn sample(&mut self, key: Key, batch_size: usize, _: f64) -> Result<Transitions, TrainError> {
        Ok(self.windows.sample(self.buffer(), key, batch_size))
    }
}
