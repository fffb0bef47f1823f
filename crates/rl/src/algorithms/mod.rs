//! One file for each algorithm. They use only the public parts of this crate.

pub mod a2c;
pub mod dqn;
pub mod ppo;
pub mod pqn;
pub mod reinforce;
pub mod sac;
pub mod td3;
