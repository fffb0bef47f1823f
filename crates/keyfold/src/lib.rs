//! Fast, bit-exact reinforcement learning on a JAX-style array core.
//!
//! This crate reads configs, writes runs and provides the command line. It re-exports the libraries
//! that it is built on: [`array`](mod@array), [`envs`] and [`rl`].
//!
//! ```
//! let config = keyfold::Config::parse("{ env: CartPole-v1, algorithm: ppo, total_steps: 2048 }")?;
//! # let scratch = tempfile::tempdir()?;
//! # let folder = scratch.path().join("run");
//! let summary = keyfold::train(&config, &folder)?;
//! assert_eq!(summary.steps, 2048);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
#![warn(missing_debug_implementations)]

pub mod cli;
mod config;
pub mod export;
mod metrics;
mod python;
mod registry;
mod report;
mod run;
pub mod stats;
mod sweep;
mod yaml;
mod zoo;

pub use config::Config;
pub use keyfold_array as array;
pub use keyfold_envs as envs;
pub use keyfold_rl as rl;
pub use registry::{EnvEntry, Options, Registry};
pub use run::{
    End, Ending, PolicyChoice, Progress, Run, RunError, RunOptions, Summary, View, Watcher, train,
};
pub use yaml::ConfigError;
// For the Python package alone.
#[doc(hidden)]
pub use {
    config::{EnvReport, read_network},
    metrics::Goal,
    python::Python,
    report::{Figure, report},
    run::{
        Assignment, MOST_STACKED, PlayOptions, Share, Supervisor, Work, WorkResult,
        check_not_a_runs_file, runs_at_once, schedule,
    },
    sweep::{SweepSource, sweep, sweep_from},
    zoo::translate_sb3,
};

/// What most programs need: `use keyfold::prelude::*`.
pub mod prelude {
    pub use keyfold_array::prelude::*;
    pub use keyfold_envs::{Env, EnvError, EnvFactory, Observations, Outcome, Space, Step};
    pub use keyfold_rl::replay::{
        ReplayBuffer, ReplayConfig, Sample, Transition, sample_experience,
    };
}

/// Runs the examples of the manual as tests.
#[cfg(doctest)]
#[doc = include_str!("../../../README.md")]
#[doc = include_str!("../../../docs/arrays.md")]
#[doc = include_str!("../../../docs/exports.md")]
#[doc = include_str!("../../../docs/extending.md")]
#[doc = include_str!("../../../docs/gpu.md")]
#[doc = include_str!("../../../docs/networks.md")]
#[doc = include_str!("../../../docs/replay.md")]
#[doc = include_str!("../../../docs/runs.md")]
struct Manual;
