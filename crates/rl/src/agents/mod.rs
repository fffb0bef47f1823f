//! Training several agents in one environment.
//!
//! [`MultiAgent`] gives each group of agents its own copy of an on-policy algorithm. The groups act
//! together, and then each learns from its own agents' transitions. What they learn is a [`Team`].

mod config;
mod contest;
mod driver;
mod member;
mod player;
mod scores;
mod self_play;
mod team;
mod transitions;

pub use self::config::{AgentsConfig, CriticView, Policies, PolicyGroup, SelfPlayConfig};
pub use self::contest::Contest;
pub use self::driver::{MultiAgent, MultiAgentConfig, State};
#[doc(hidden)]
pub use self::member::Teammate;
pub use self::player::TeamPlayer;
pub use self::team::Team;
