//! Tasks with few enough states to list, whose transition probabilities are all known.
//!
//! ```
//! # use keyfold_envs::tabular::*;
//! let lake = FrozenLake::v1();
//! let ways_down: Vec<usize> = lake.inner().model.branches(0, 1).iter().map(|to| to.state).collect();
//! assert_eq!(ways_down, [0, 4, 1]);
//! ```

mod cliff_walking;
mod frozen_lake;
mod grid;
mod taxi;

use keyfold_array::Key;

pub use self::cliff_walking::{CliffWalking, CliffWalkingOptions};
pub use self::frozen_lake::{FrozenLake, FrozenLakeMap, FrozenLakeOptions};
pub use self::taxi::Taxi;
use crate::env::{from_bytes, to_bytes};
use crate::{Env, EnvError, Frame, Outcome, Space, Step};

/// The rules of a finite Markov decision process. [`Tabular`] plays them.
pub trait Model {
    /// How many states there are.
    fn states(&self) -> usize;

    /// How many actions there are.
    fn actions(&self) -> usize;

    /// The states that an episode starts from, all equally likely. There is at least one.
    fn starts(&self) -> Vec<usize>;

    /// Everything that can follow `action` in `state`. The probabilities sum to 1.
    fn branches(&self, state: usize, action: usize) -> Vec<Branch>;

    /// As [`Env::action_mask`], in `state`.
    fn action_mask(&self, _state: usize) -> Option<Vec<bool>> {
        None
    }

    /// A picture of `state`.
    fn render(&self, _state: usize) -> Option<Frame> {
        None
    }
}

/// One thing that an action can lead to.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Branch {
    /// The branch's probability.
    pub probability: f64,
    /// The next state.
    pub state: usize,
    /// The reward.
    pub reward: f32,
    /// Whether the branch ends the episode.
    pub terminated: bool,
}

/// A [`Model`] as an environment, whose observation is the state.
#[derive(Clone, Debug)]
pub struct Tabular<M> {
    /// The rules.
    pub model: M,
    /// Where the agent is.
    pub state: usize,
    starts: Vec<usize>,
}

impl<M: Model> Tabular<M> {
    /// The environment with these rules and no time limit.
    pub fn new(model: M) -> Self {
        Self { starts: model.starts(), model, state: 0 }
    }
}

impl<M: Model> Env for Tabular<M> {
    type Observation = usize;
    type Action = usize;

    fn observation_space(&self) -> Space {
        Space::Discrete(self.model.states())
    }

    fn action_space(&self) -> Space {
        Space::Discrete(self.model.actions())
    }

    fn reset(&mut self, key: Key) -> Result<usize, EnvError> {
        let start = self.starts.get((key.into_rng().unit() * self.starts.len() as f64) as usize);
        self.state = *start.ok_or("there is no state to start from")?;
        Ok(self.state)
    }

    fn step(&mut self, action: usize, key: Key) -> Result<Step<usize>, EnvError> {
        ensure!(
            action < self.model.actions(),
            "the action {action} is not in {}",
            self.action_space()
        );
        let mut left = key.into_rng().unit();
        let mut taken = None;
        for branch in self.model.branches(self.state, action) {
            if left >= 0.0 && branch.probability > 0.0 {
                left -= branch.probability;
                taken = Some(branch);
            }
        }
        let Branch { state, reward, terminated, .. } = taken.ok_or("the action leads nowhere")?;
        self.state = state;
        Ok(Step::new(state, reward, Outcome::from_flags(terminated, false)))
    }

    fn action_mask(&self) -> Option<Vec<bool>> {
        self.model.action_mask(self.state)
    }

    fn save(&self) -> Option<Vec<u8>> {
        Some(to_bytes(&(self.state as u64)))
    }

    fn restore(&mut self, saved: &[u8]) -> Result<(), EnvError> {
        let state = from_bytes::<u64>(saved)? as usize;
        let is_state = state < self.model.states();
        ensure!(is_state, "the saved state {state} is not in {}", self.observation_space());
        self.state = state;
        Ok(())
    }

    fn render(&self) -> Option<Frame> {
        self.model.render(self.state)
    }
}
