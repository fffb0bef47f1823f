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

mod cartpole;
mod env;
mod space;
mod time_limit;
mod vector;

pub use cartpole::{CartPole, CartPoleOptions};
pub use env::{Env, EnvError, Outcome, Step};
pub use keyfold_array as array;
pub use space::{Bounds, Point, Space};
pub use time_limit::TimeLimit;
pub use vector::{EnvFactory, Episode, VecEnv, VecEnvError, VecStep};
