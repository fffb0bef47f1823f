//! Reinforcement learning on `keyfold-array`: the algorithms, and the parts that they are made of.
//!
//! ```
//! use keyfold_rl::envs::{CartPole, EnvFactory};
//! use keyfold_rl::nn::NetworkConfig;
//! use keyfold_rl::{Budget, Ppo, PpoConfig, Trainer};
//!
//! let factory = EnvFactory::new(|| Ok(CartPole::v1()));
//! let mut trainer = Trainer::new(&factory, Budget::new(5_000, 4), 0, |task| {
//!     Ppo::new(&PpoConfig::default(), &NetworkConfig::default(), task)
//! })?;
//! while !trainer.is_finished() {
//!     trainer.step()?;
//! }
//! println!("{}", trainer.evaluate(10)?.mean_return());
//! # Ok::<(), keyfold_rl::TrainError>(())
//! ```

#[cfg(target_endian = "big")]
compile_error!("keyfold's digests and files are little-endian");

mod algorithm;
mod algorithms;
mod digest;
pub mod distributions;
mod error;
mod evaluation;
mod metrics;
pub mod nn;
pub mod optim;
mod policy;
pub mod replay;
pub mod returns;
mod rollout;
mod schedule;
mod trainer;

pub use algorithm::{Algorithm, Budget, Compiled, Task};
pub use algorithms::ppo::{self, Ppo, PpoConfig};
pub use error::{SettingError, TrainError};
pub use evaluation::{Evaluation, evaluate};
pub use keyfold_array as array;
pub use keyfold_envs as envs;
pub use metrics::Metrics;
pub use policy::{Policy, PolicyFileError};
pub use rollout::{Rollout, collect};
pub use schedule::Schedule;
pub use trainer::Trainer;
