//! Reinforcement learning on `keyfold-array`: the algorithms, and the parts that they are made of.
//!
//! ```
//! use keyfold_rl::envs::{CartPole, EnvFactory};
//! use keyfold_rl::{PpoConfig, Setup, Trainer};
//!
//! let factory = EnvFactory::new(|| Ok(CartPole::v1()));
//! let mut trainer = Trainer::new(&factory, &Setup::new(5_000, 4), 0, &PpoConfig::default())?;
//! while !trainer.is_finished() {
//!     trainer.step()?;
//! }
//! println!("{}", trainer.evaluate(10)?.mean_return());
//! # Ok::<(), keyfold_rl::TrainError>(())
//! ```
#![warn(missing_debug_implementations)]

#[cfg(target_endian = "big")]
compile_error!("keyfold's digests and files are little-endian");

mod actor;
pub mod agents;
mod algorithm;
mod algorithms;
mod collect;
mod compiled;
mod dataset;
pub mod distributions;
mod error;
mod evaluation;
mod frames;
mod learning;
#[doc(hidden)]
pub mod memory;
mod metrics;
pub mod nn;
mod noise;
pub mod normalize;
pub mod off_policy;
pub mod on_policy;
pub mod optim;
mod phases;
mod policy;
mod real;
pub mod replay;
pub mod returns;
mod rollout;
mod schedule;
mod snapshot;
mod task;
mod trainer;
mod transfer;

pub use actor::{Actor, ActorPass, Output};
pub use algorithm::{
    Aborted, Algorithm, AlgorithmConfig, AnyAlgorithm, AnyState, Compiled, Stepped, Unused,
};
pub use algorithms::a2c::{self, A2cConfig};
pub use algorithms::bc::{self, BcConfig};
pub use algorithms::crossq::{self, CrossqConfig};
pub use algorithms::dqn::{self, DqnConfig};
pub use algorithms::iql::{self, IqlConfig};
pub use algorithms::ppo::{self, PpoConfig};
pub use algorithms::pqn::{self, PqnConfig};
pub use algorithms::reinforce::{self, ReinforceConfig};
pub use algorithms::sac::{self, SacConfig};
pub use algorithms::td3::{self, Td3Config};
pub use algorithms::tqc::{self, TqcConfig};
pub use algorithms::xqc::{self, XqcConfig};
pub use collect::collect;
pub use compiled::{CompiledSteps, PendingStep, TracedIteration};
pub use dataset::{Dataset, Episodes};
pub use error::{Fault, FileError, SettingError, TrainError};
pub use evaluation::{Evaluation, EvaluationPlan, evaluate};
pub use keyfold_array as array;
pub use keyfold_envs as envs;
pub use learning::LearningConfig;
pub use metrics::Metrics;
pub use noise::ActionNoise;
pub use phases::Phases;
pub use policy::{Critic, Networks, Player, Policy};
pub use rollout::Rollout;
pub use schedule::{Coefficient, Schedule};
pub use snapshot::{Saved, Snapshot};
#[doc(hidden)]
pub use snapshot::{Stream, WrittenParts, part_number};
pub use task::{Setup, Task};
pub use trainer::{Trainer, TrainerStack};
