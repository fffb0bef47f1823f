//! The source of a run whose iterations are compiled.

use keyfold_array::prelude::*;
use keyfold_array::read_back;
use keyfold_envs::Observations;

use super::source::blank_step;
use super::{OffPolicyConfig, Source, Transitions};
use crate::replay::{ArrayBuffer, Transition};
use crate::{Fault, Saved, SettingError, Snapshot, Task, TrainError};

/// How many times the buffer is in memory at once while a checkpoint is saved or restored.
const COPIES: usize = 4;

pub(super) type Buffer = ArrayBuffer<Transition<Observations>>;

/// An [`ArrayBuffer`] with a config's n-step windows. Adding and sampling are array code.
pub(super) struct ArraySource {
    pub buffer: Buffer,
    n_step: usize,
    gamma: f64,
    num_envs: usize,
}

impl ArraySource {
    pub fn new(buffer: Buffer, config: &OffPolicyConfig, task: &Task) -> Self {
        Self { buffer, n_step: config.n_step, gamma: config.gamma, num_envs: task.setup.num_envs }
    }

    pub fn empty(config: &OffPolicyConfig, task: &Task) -> Self {
        Self::new(Buffer::new(&blank_step(task), Self::capacity(config, task)), config, task)
    }

    /// Refuses a buffer that is too large for an array or for the memory.
    pub fn check(config: &OffPolicyConfig, task: &Task) -> Result<(), SettingError> {
        let rows = Self::capacity(config, task);
        let leaves = tree::leaves(&task.blank_observation());
        let widest = leaves.iter().map(Array::size).fold(task.action_width(), usize::max);
        SettingError::check("buffer_size", rows, 1..=(1 << 30) / widest)?;
        let observation_bytes: usize = task.observation_bytes().iter().sum();
        let row_bytes = 2 * observation_bytes + 4 * task.action_width() + 6;
        SettingError::check_memory("buffer_size", (COPIES * rows * row_bytes) as f64)
    }

    /// All rows take memory from the start, so the buffer has no more rows than the run has steps.
    fn capacity(config: &OffPolicyConfig, task: &Task) -> usize {
        (config.buffer_size as u64).min(task.setup.total_steps) as usize
    }

    pub fn sample_windows(&self, key: Key, batch_size: usize) -> Transitions {
        let (steps, discounts) =
            self.buffer.sample_windows(key, batch_size, (self.n_step, self.gamma), self.num_envs);
        Transitions { steps, weights: discounts.ones_like(), discounts }
    }
}

/// A checkpoint has only the filled rows, oldest first, so that a longer run's buffer can take them.
impl Saved for ArraySource {
    fn save_in(&self, snapshot: &mut Snapshot, name: &str) {
        read_back(&self.buffer);
        let stored = self.buffer.stored().item::<i32>() as usize;
        self.buffer.get(&Array::arange(stored)).save_in(snapshot, name);
    }

    fn restore_from(&mut self, snapshot: &Snapshot, name: &str) -> Result<(), Fault> {
        let capacity = self.buffer.capacity();
        let shape = snapshot.shape(&format!("{name}.reward"));
        let stored = shape.and_then(<[usize]>::first).filter(|&&stored| stored <= capacity);
        let stored =
            stored.ok_or_else(|| format!("it has no `{name}` of up to {capacity} steps"))?;
        let mut steps = self.buffer.get(&Array::arange(*stored));
        steps.restore_from(snapshot, name)?;
        self.buffer = self.buffer.clone().emptied().add_batch(&steps);
        Ok(())
    }
}

impl Source for ArraySource {
    fn add(&mut self, steps: &Transition<Observations>) -> Result<(), TrainError> {
        self.buffer = self.buffer.clone().add_batch(steps);
        Ok(())
    }

    fn can_sample(&self, _: usize) -> bool {
        self.buffer.stored().item::<i32>() > 0
    }

    fn sample(&mut self, key: Key, batch_size: usize, _: f64) -> Result<Transitions, TrainError> {
        Ok(self.sample_windows(key, batch_size))
    }
}
