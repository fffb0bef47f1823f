//! The native part of the Python package. `keyfold/_native.pyi` has its signatures.

mod arrays;
mod buffer;
mod errors;
mod foreign;
mod keys;
mod own_envs;
mod policy;
mod runs;
mod spaces;

use pyo3::prelude::*;

#[pymodule]
mod _native {
    #[pymodule_export]
    use super::buffer::{Handles, ReplayBuffer, Sample};
    #[pymodule_export]
    use super::errors::{ConfigError, KeyReuseError, RunError};
    #[pymodule_export]
    use super::keys::{Key, normal, permutation, randint, uniform};
    #[pymodule_export]
    use super::own_envs::{Envs, list_envs};
    #[pymodule_export]
    use super::policy::Policy;
    #[pymodule_export]
    use super::runs::{Config, Registry, check_device, end_of, next_folder, set_program};

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
