//! One file for each algorithm. They use only the public parts of this crate.
#![allow(clippy::field_reassign_with_default, reason = "a copy in another crate has to")]

pub mod a2c;
pub mod bc;
pub mod crossq;
pub mod dqn;
pub mod iql;
pub mod ppo;
pub mod pqn;
pub mod reinforce;
pub mod sac;
pub mod td3;
pub mod tqc;
pub mod xqc;
