//! Environments with several agents.
//!
//! A runner steps such an environment as it does any other. Its *joint observation* is a row of bytes
//! with every agent's status, reward, observation and mask. Its *joint action* is a vector of floats
//! with every agent's action. [`Agents`] knows where these are, and an [`AgentGroup`] reads and
//! writes them for the agents of one policy.

mod env;
mod group;
mod rows;

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

pub(crate) use self::env::AgentEnvList;
pub use self::env::MultiAgentEnv;
pub use self::group::AgentGroup;
pub use self::rows::JointRow;
use crate::{EnvError, Interface, Space};

/// The most agents in one environment.
const MOST_AGENTS: usize = 4096;

/// Where an agent stands between two steps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Status {
    /// The agent is not in the episode, although it may join later.
    Absent,
    /// The agent acts in the next step.
    Acting,
    /// The agent is in the episode, but it is not its turn.
    Waiting,
    /// The agent has reached an end of the task, after which it earns nothing more.
    Terminated,
    /// The agent has been cut off. Its observation still has a value.
    Truncated,
}

impl Status {
    /// The status whose number is `code`, in the order in which the statuses are listed.
    pub fn from_code(code: u8) -> Option<Self> {
        let all = [Self::Absent, Self::Acting, Self::Waiting, Self::Terminated, Self::Truncated];
        all.get(usize::from(code)).copied()
    }

    /// Whether the agent has an observation.
    pub fn observes(self) -> bool {
        !matches!(self, Self::Absent | Self::Terminated)
    }
}

/// One agent's name and spaces. [`MultiAgentEnv`] has an example.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct AgentSpec {
    /// The name by which configs, logs and commands know the agent.
    pub name: String,
    /// The agent's observations.
    pub observation_space: Space,
    /// The agent's actions.
    pub action_space: Space,
    /// Whether its observations come with action masks.
    pub has_masks: bool,
    /// As [`BatchEnv::interface`](crate::BatchEnv::interface).
    pub interface: Option<Arc<Interface>>,
}

impl AgentSpec {
    /// An agent without action masks.
    pub fn new(name: impl Into<String>, observation_space: Space, action_space: Space) -> Self {
        let interface = Interface::if_needed(&observation_space, &action_space).map(Arc::new);
        Self { name: name.into(), observation_space, action_space, has_masks: false, interface }
    }

    /// The same agent with [action masks](MultiAgentEnv::action_mask).
    #[must_use]
    pub fn with_masks(self) -> Self {
        Self { has_masks: true, ..self }
    }

    /// Whether one policy could act for both agents.
    pub fn is_like(&self, other: &Self) -> bool {
        *self == Self { name: self.name.clone(), ..other.clone() }
    }
}

/// Where an agent's values are in a joint observation, in bytes, and in a joint action, in floats.
#[derive(Clone, Debug, PartialEq)]
struct Place {
    observation: Range<usize>,
    mask: Range<usize>,
    action: Range<usize>,
}

/// All the agents that an environment can have. [`MultiAgentEnv`] has an example.
///
/// A joint observation starts with a byte for each agent's [`Status`], and an `f32` for each agent's
/// reward. Each agent's observation and mask follow, and any state comes last.
#[derive(Clone, Debug, PartialEq)]
pub struct Agents {
    specs: Vec<AgentSpec>,
    places: Vec<Place>,
    take_turns: bool,
    state_space: Option<Space>,
}

impl Agents {
    /// Agents of which any number may act in one step.
    pub fn new(specs: impl IntoIterator<Item = AgentSpec>) -> Self {
        let specs = Vec::from_iter(specs);
        let mut bytes = specs.len() * (1 + size_of::<f32>());
        let mut floats = 0;
        let next = |end: &mut usize, len: usize| {
            let start = *end;
            *end = start.saturating_add(len);
            start..*end
        };
        let place = |spec: &AgentSpec| Place {
            observation: next(&mut bytes, spec.observation_space.bytes()),
            mask: next(&mut bytes, if spec.has_masks { spec.action_space.choices() } else { 0 }),
            action: next(&mut floats, spec.action_space.bytes() / size_of::<f32>()),
        };
        let places = specs.iter().map(place).collect();
        Self { specs, places, take_turns: false, state_space: None }
    }

    /// The same agents, of which at most one acts in each step.
    #[must_use]
    pub fn taking_turns(self) -> Self {
        Self { take_turns: true, ..self }
    }

    /// The same agents, in an environment whose [state](MultiAgentEnv::state) lies in `space`.
    #[must_use]
    pub fn with_state(self, space: Space) -> Self {
        Self { state_space: Some(space), ..self }
    }

    /// The same agents, whose masks are left unread.
    pub(crate) fn without_masks(&self) -> Self {
        let unmasked = |spec: &AgentSpec| AgentSpec { has_masks: false, ..spec.clone() };
        Self { specs: self.specs.iter().map(unmasked).collect(), ..self.clone() }
    }

    /// Each agent's name and spaces. An agent's index is its position here.
    pub fn specs(&self) -> &[AgentSpec] {
        &self.specs
    }

    /// The number of agents, `A`.
    pub fn count(&self) -> usize {
        self.specs.len()
    }

    /// The agents' names.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.specs.iter().map(|spec| &spec.name[..])
    }

    /// Whether at most one agent acts in each step.
    pub fn take_turns(&self) -> bool {
        self.take_turns
    }

    /// The space of the joint observations, each of which is one row of bytes.
    pub fn observation_space(&self) -> Space {
        Space::image([1, self.state_place().end, 1], u8::MAX)
    }

    /// The space of the joint actions. An agent's part holds its integers and then its floats.
    pub fn action_space(&self) -> Space {
        Space::unbounded([self.action_len()])
    }

    fn action_len(&self) -> usize {
        self.places.last().map_or(0, |place| place.action.end)
    }

    fn state_place(&self) -> Range<usize> {
        let start = self.places.last().map_or(0, |place| place.mask.end);
        start..start.saturating_add(self.state_space.as_ref().map_or(0, Space::bytes))
    }

    /// Refuses agents that no run could use.
    pub fn check(&self) -> Result<(), EnvError> {
        let count = self.count();
        ensure!(
            (1..=MOST_AGENTS).contains(&count),
            "it has {count} agents, but may have 1 to {MOST_AGENTS}"
        );
        for (at, AgentSpec { name, observation_space, action_space, has_masks, .. }) in
            self.specs.iter().enumerate()
        {
            ensure!(!name.is_empty(), "agent {at} has an empty name");
            ensure!(
                self.names().take(at).all(|other| other != name),
                "two agents are named `{name}`"
            );
            Space::check(observation_space, action_space)
                .map_err(|problem| format!("for `{name}`, {problem}"))?;
            ensure!(
                action_space.integers().all(|count| count <= 1 << 24),
                "the actions of `{name}` have more than 2^24 choices"
            );
            ensure!(
                !has_masks || action_space.choices() > 0,
                "`{name}` has masks, but its actions {action_space} are continuous"
            );
        }
        let check_state = |state| Space::check(state, &Space::Discrete(1));
        self.state_space
            .iter()
            .try_for_each(check_state)
            .map_err(|problem| format!("for the state, {problem}"))?;
        Ok(Space::check(&self.observation_space(), &Space::Discrete(1))?)
    }
}

impl fmt::Display for Agents {
    /// Each run of agents that are alike, with their spaces.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let describe = |alike: &[AgentSpec]| {
            let AgentSpec { name, observation_space, action_space, has_masks, .. } = &alike[0];
            let last =
                alike[1..].last().map(|last| format!(" to {}", last.name)).unwrap_or_default();
            let masks = if *has_masks { " with masks" } else { "" };
            format!("{name}{last}: {observation_space} -> {action_space}{masks}")
        };
        f.write_str(
            &Vec::from_iter(self.specs.chunk_by(AgentSpec::is_like).map(describe)).join("; "),
        )
    }
}
