//! Environments for reinforcement learning: the [`Env`] trait, its [`Space`]s, a runner that steps
//! many at once, and the built-in tasks.
//!
//! ```
//! use keyfold_envs::array::Key;
//! use keyfold_envs::{CartPole, Env, Outcome};
//!
//! let mut key = Key::new(0);
//! let mut env = CartPole::v1();
//! env.reset(key.fresh())?;
//! while env.step(1, key.fresh())?.outcome == Outcome::Running {}
//! # Ok::<(), keyfold_envs::EnvError>(())
//! ```
#![warn(missing_debug_implementations)]

#[macro_use]
mod macros;

mod agents;
pub mod arrays;
mod batch;
mod bounds;
mod c;
mod check;
mod classic;
mod env;
mod erased;
mod factory;
mod frame;
mod frame_stack;
pub mod games;
mod goal;
pub mod goals;
mod hide;
mod interface;
mod last_step;
pub mod minatar;
mod mixed;
mod observations;
mod point;
mod recording;
mod space;
pub mod tabular;
mod time_limit;
mod vector;

pub use agents::{AgentGroup, AgentSpec, Agents, JointRow, MultiAgentEnv, Status};
pub use arrays::{ArrayEnv, ArrayEnvs, ArrayStep};
pub use batch::{BatchEnv, BatchSpec, SavedBatch, StepBuffers};
pub use check::{CheckError, Checkup, check_env};
pub use classic::acrobot::Acrobot;
pub use classic::cartpole::{CartPole, CartPoleOptions};
pub use classic::mountain_car::{MountainCar, MountainCarContinuous, MountainCarOptions};
pub use classic::pendulum::{Pendulum, PendulumOptions};
pub use env::{Env, EnvError, Outcome, Step};
pub use erased::AnyEnv;
pub use factory::EnvFactory;
pub use frame::{Color, Frame, Shape};
pub use frame_stack::FrameStack;
pub use goal::GoalRule;
pub use hide::Hide;
pub use interface::{Interface, Notation, SpaceKind};
pub use keyfold_array as array;
pub use last_step::LastStep;
pub use observations::Observations;
pub use point::{AnyPoint, Point};
pub use recording::Recording;
pub use space::{Bounds, Space};
pub use time_limit::TimeLimit;
pub use vector::{Episode, NonFiniteAction, SavedEnvs, StepRecord, VecEnv, VecEnvError, VecStep};
