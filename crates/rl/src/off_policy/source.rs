//! Where batches come from.

use std::any::Any;

use keyfold_array::prelude::*;
use keyfold_envs::{Observations, Space};

use super::OffPolicyConfig;
use crate::replay::{Handle, ReplayBuffer, Sample, Sequences, Transition};
use crate::{Fault, Saved, Schedule, SettingError, Snapshot, Task, TrainError};

/// A source keeps steps and gives batches of them. Its actions are [choices](crate::Actor), and its
/// observations and rewards are as the environments gave them.
///
/// [`Replay`] is the usual source. [`OffPolicy::with_source`](super::OffPolicy::with_source) has an
/// example of another.
pub trait Source: Saved + Any {
    /// Takes in one step of each environment, as `[N, ...]`.
    fn add(&mut self, steps: &Transition<Observations>) -> Result<(), TrainError>;

    /// Takes in an episode of the run's [dataset](crate::Dataset), as `[T, ...]`, before any step.
    fn add_episode(&mut self, _steps: &Transition<Observations>) -> Result<(), TrainError> {
        Err(SettingError::new("dataset", "is set, but this algorithm's source takes none").into())
    }

    /// Whether the source has enough steps for a batch.
    fn can_sample(&self, batch_size: usize) -> bool;

    /// A batch, when the share `progress` of the run is done.
    fn sample(
        &mut self,
        key: Key,
        batch_size: usize,
        progress: f64,
    ) -> Result<Transitions, TrainError>;

    /// For a recurrent network, gives the history of the last batch's rows.
    fn take_history(&mut self) -> Option<History> {
        None
    }

    /// Whether a batch depends on the errors of the batch before it. Each update is then a call of
    /// its own.
    fn is_prioritized(&self) -> bool {
        false
    }

    /// For a prioritised source, takes a priority for each row of the last batch.
    fn update_priorities(&mut self, _priorities: &[f32]) -> Result<(), TrainError> {
        Ok(())
    }

    /// As [`Algorithm::abandon_episodes`](crate::Algorithm::abandon_episodes).
    fn abandon_episodes(&mut self) {}
}

/// A batch as a [`Source`] gives it. Every leaf has a row for each step.
#[derive(Clone, Debug, Tree)]
pub struct Transitions {
    /// The steps, whose rewards may be sums of several.
    pub steps: Transition<Observations>,
    /// What the values of their next observations count for: 0 if the episode terminated.
    pub discounts: Array,
    /// The importance weights.
    pub weights: Array,
}

/// The observations that led up to each row of a batch. [`Replay`] gives them if the network is
/// recurrent.
#[derive(Clone, Debug, Tree)]
pub struct History {
    /// `[T, S, ...]`: sequences of observations in time order, each from one episode.
    pub observations: Observations,
    /// `i32[B]`: where each row's observation is among them, as `time * S + sequence`.
    pub positions: Array,
    /// `i32[B]`: where each row's next observation is.
    pub next_positions: Array,
}

impl History {
    fn of(steps: &Transition<Observations>, firsts: Array, lasts: &Array) -> Self {
        let joined = |own: &Array, next: &Array| Array::concatenate(&[&own.get(s![..1]), next], 0);
        Self {
            observations: tree::zip_map(&steps.observation, &steps.next_observation, joined),
            positions: firsts,
            next_positions: lasts + steps.reward.shape()[1],
        }
    }
}

/// A replay buffer as a [`Source`], with the n-step sums and the priorities of a config.
///
/// ```
/// # use keyfold_rl::{*, envs::Space, off_policy::*};
/// # let task = Task::new(&Space::unbounded([4]), &Space::Discrete(2), &Setup::new(1000, 4))?;
/// let replay = Replay::new(&DqnConfig::default().common, &task)?;
/// assert!(!replay.can_sample(32));
/// # Ok::<(), TrainError>(())
/// ```
#[derive(Clone, Debug)]
pub struct Replay {
    /// The steps so far.
    pub buffer: ReplayBuffer<Transition<Observations>>,
    /// The exponent of the importance weights, if the buffer is prioritised.
    beta: Option<Schedule>,
    /// The handles of the last batch.
    pub(super) handles: Vec<Handle>,
    is_for_recurrent_network: bool,
    /// The history of the last batch, until it is taken.
    history: Option<History>,
}

/// A step of zeros. Its action is a choice, so a continuous action is a vector from -1 to 1.
pub(super) fn blank_step(task: &Task) -> Transition<Observations> {
    let choices = match &task.action_space {
        discrete if discrete.choices() > 0 => discrete.clone(),
        _ => Space::symmetric(vec![1.0; task.action_width()]),
    };
    Transition::like(task.blank_observation(), Array::zeros_as(choices.shape(), choices.dtype()))
}

impl Replay {
    /// An empty buffer.
    pub fn new(config: &OffPolicyConfig, task: &Task) -> Result<Self, TrainError> {
        Ok(Self {
            buffer: config.replay(task).build(&blank_step(task))?,
            beta: config.prioritized.then_some(config.priority_beta),
            handles: Vec::new(),
            is_for_recurrent_network: task.setup.network.is_recurrent(),
            history: None,
        })
    }
}

impl Saved for Replay {
    fn save_in(&self, snapshot: &mut Snapshot, name: &str) {
        self.buffer.save_in(snapshot, name);
    }

    fn restore_from(&mut self, snapshot: &Snapshot, name: &str) -> Result<(), Fault> {
        self.buffer.restore_from(snapshot, name)
    }
}

impl Source for Replay {
    fn add(&mut self, steps: &Transition<Observations>) -> Result<(), TrainError> {
        Ok(self.buffer.add_batch(steps)?)
    }

    fn add_episode(&mut self, steps: &Transition<Observations>) -> Result<(), TrainError> {
        let problem =
            "has no room for whole episodes of the dataset in each environment's share; raise it";
        Ok(self
            .buffer
            .add_episode(steps)?
            .then_some(())
            .ok_or(SettingError::new("buffer_size", problem))?)
    }

    fn can_sample(&self, batch_size: usize) -> bool {
        self.buffer.can_sample(batch_size)
    }

    fn sample(
        &mut self,
        key: Key,
        batch_size: usize,
        progress: f64,
    ) -> Result<Transitions, TrainError> {
        if let Some(beta) = self.beta {
            self.buffer.set_beta(beta.at(progress))?;
        }
        let Sample { batch, discounts, weights, handles } = if self.is_for_recurrent_network {
            let Sequences { windows, steps, firsts, lasts } =
                self.buffer.sample_sequences(key, batch_size)?;
            self.history = Some(History::of(&steps, firsts, &lasts));
            windows
        } else {
            self.buffer.sample(key, batch_size)?
        };
        self.handles = handles;
        Ok(Transitions { steps: batch, discounts, weights })
    }

    fn take_history(&mut self) -> Option<History> {
        self.history.take()
    }

    fn is_prioritized(&self) -> bool {
        self.beta.is_some()
    }

    fn update_priorities(&mut self, priorities: &[f32]) -> Result<(), TrainError> {
        Ok(self.buffer.update_priorities(&self.handles, priorities)?)
    }

    fn abandon_episodes(&mut self) {
        self.buffer.abandon_episodes();
    }
}
