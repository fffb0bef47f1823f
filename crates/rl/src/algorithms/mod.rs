//! One file for each algorithm. They use only the public parts of this crate.

pub mod ppo;
