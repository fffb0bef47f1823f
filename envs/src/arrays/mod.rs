//! Environments that are array code, so that an iteration of training compiles to one function.

mod breakout;
mod classic;
mod envs;
mod single;

use keyfold_array::{Array, DType, Key, Tree};

pub use self::breakout::{Breakout, BreakoutState};
pub use self::classic::{Acrobot, CartPole, MountainCar, MountainCarContinuous, Pendulum};
pub use self::envs::{ArrayEnvs, EnvStates, Scores};
use crate::{Frame, Observations, Space};

/// A task whose steps are pure functions of arrays, for one environment. [`ArrayEnvs`] adds the
/// batch, the time limit and the resets.
///
/// ```
/// use keyfold_envs::array::prelude::*;
/// use keyfold_envs::{ArrayEnv, ArrayStep, Observations, Space};
///
/// /// Pays for saying whether a number is positive.
/// struct Sign;
///
/// impl ArrayEnv for Sign {
///     type State = Array;
///
///     fn observation_space(&self) -> Space {
///         Space::unbounded([1])
///     }
///
///     fn action_space(&self) -> Space {
///         Space::Discrete(2)
///     }
///
///     fn reset(&self, key: Key) -> Array {
///         random::normal(key, [1])
///     }
///
///     fn step(&self, number: Array, action: &Array, _: Key) -> ArrayStep<Array> {
///         let is_right = number.get(0).greater(0).equal(action);
///         ArrayStep::new(number, is_right, true)
///     }
///
///     fn observe(&self, number: &Array) -> Observations {
///         number.clone().into()
///     }
/// }
/// ```
pub trait ArrayEnv: Send + Sync + 'static {
    /// Everything that changes. The state's leaves keep their shapes and types.
    type State: Tree + Send + Sync + 'static;

    /// The observations that can occur.
    fn observation_space(&self) -> Space;

    /// The actions that can be taken.
    fn action_space(&self) -> Space;

    /// The first state of an episode.
    fn reset(&self, key: Key) -> Self::State;

    /// What `action` leads to. `action` has the shape and type of the [flat](Space::flat) action space.
    fn step(&self, state: Self::State, action: &Array, key: Key) -> ArrayStep<Self::State>;

    /// What the agent sees, with a mask if an action can ever be illegal.
    fn observe(&self, state: &Self::State) -> Observations;

    /// A picture, if the environment can render. `state` holds values here, and is never traced.
    fn render(&self, _state: &Self::State) -> Option<Frame> {
        None
    }
}

/// What an action led to. [`ArrayEnv`] has an example.
#[derive(Clone, Debug, Tree)]
#[non_exhaustive]
pub struct ArrayStep<S> {
    /// The next state, which is the final state if the episode has ended.
    pub state: S,
    /// `f32[]`.
    pub reward: Array,
    /// `bool[]`: whether the task itself has ended.
    pub terminated: Array,
}

impl<S> ArrayStep<S> {
    /// A step with these fields, each converted to its type.
    pub fn new(state: S, reward: impl Into<Array>, terminated: impl Into<Array>) -> Self {
        Self {
            state,
            reward: reward.into().astype(DType::F32),
            terminated: terminated.into().astype(DType::Bool),
        }
    }
}
