use keyfold_array::{Array, Key, Tree};
use keyfold_envs::{Space, VecEnv};

use crate::{Metrics, Policy, SettingError, TrainError};

/// A function from [`jit`](keyfold_array::jit), in a form that a struct can hold.
pub type Compiled<T, U> = Box<dyn Fn(T) -> U>;

/// A way to learn: a first state, and a step from one state to the next.
///
/// The algorithm itself holds only settings and compiled functions. All that changes is in the
/// state.
pub trait Algorithm {
    /// The parameters, the optimiser's memory, the key and whatever else changes.
    type State: Tree;

    /// The state before any learning.
    fn init(&self, key: Key) -> Self::State;

    /// Acts in `envs` for [`Self::steps_per_iteration`] steps, and learns from them.
    fn step(
        &self,
        state: Self::State,
        envs: &mut VecEnv,
    ) -> Result<(Self::State, Metrics), TrainError>;

    /// The environment steps of one [`Self::step`], summed over the environments.
    fn steps_per_iteration(&self) -> u64;

    /// The policy that the state has learnt.
    fn policy(&self, state: &Self::State) -> Policy;

    /// All learnt parameters, in a fixed order. A run's digest covers these.
    fn parameters(&self, state: &Self::State) -> Vec<Array>;
}

/// How much experience a run gets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Budget {
    /// The most environment steps, summed over the environments.
    pub total_steps: u64,
    /// How many environments step together.
    pub num_envs: usize,
}

impl Budget {
    /// At most `total_steps` steps in `num_envs` environments.
    pub fn new(total_steps: u64, num_envs: usize) -> Self {
        Self { total_steps, num_envs }
    }

    /// The share of the budget that `steps` are, for a [`Schedule`](crate::Schedule).
    pub fn progress(&self, steps: u64) -> f64 {
        steps as f64 / self.total_steps as f64
    }

    pub(crate) fn check(&self) -> Result<(), SettingError> {
        SettingError::check("num_envs", self.num_envs, 1..=1 << 20)
    }
}

/// What an algorithm is set up for.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Task {
    /// One environment's observations.
    pub observation_space: Space,
    /// One environment's actions.
    pub action_space: Space,
    /// The experience to come.
    pub budget: Budget,
}

impl Task {
    /// The task of learning in `envs` for at most `total_steps`.
    pub fn new(envs: &VecEnv, total_steps: u64) -> Self {
        Self {
            observation_space: envs.observation_space().clone(),
            action_space: envs.action_space().clone(),
            budget: Budget::new(total_steps, envs.num_envs()),
        }
    }
}
