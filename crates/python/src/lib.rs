//! The native part of the Python package. `keyfold/_native.pyi` has its signatures.

mod agents;
mod array;
mod array_envs;
mod arrays;
mod buffer;
mod codec;
mod datasets;
#[cfg(unix)]
mod env_workers;
mod errors;
mod info;
mod key_uses;
mod keys;
mod loss;
mod networks;
mod own_envs;
mod package;
mod policy;
mod python_envs;
mod runs;
mod samplers;
mod scheduling;
mod spaces;
mod watching;

use pyo3::prelude::*;

#[pymodule]
mod _native {
    #[pymodule_export]
    use super::agents::JointCodec;
    #[pymodule_export]
    use super::array::define;
    #[pymodule_export]
    use super::array_envs::TracedEnv;
    #[pymodule_export]
    use super::buffer::{Handles, ReplayBuffer, Sample, Sequences};
    #[cfg(unix)]
    #[pymodule_export]
    use super::env_workers::serve_envs;
    #[pymodule_export]
    use super::errors::{ConfigError, KeyReuseError, RunError};
    #[pymodule_export]
    use super::keys::Key;
    #[pymodule_export]
    use super::loss::{Distribution, Terms};
    #[pymodule_export]
    use super::own_envs::{Envs, list_envs};
    #[pymodule_export]
    use super::policy::Policy;
    #[pymodule_export]
    use super::runs::{
        Config, Registry, check_device, cores, end_of, exit_with_parent, next_folder, report,
        translate_sb3,
    };
    #[pymodule_export]
    use super::samplers::{
        bernoulli, bits, categorical, choice, exponential, gumbel, he_uniform, lecun_normal,
        normal, orthogonal, permutation, randint, shuffle, truncated_normal, uniform,
    };
    #[pymodule_export]
    use super::scheduling::schedule;
    #[pymodule_export]
    use super::watching::{Bar, Lane};

    #[pymodule_export]
    const MOST_STACKED: usize = keyfold::MOST_STACKED;
    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
