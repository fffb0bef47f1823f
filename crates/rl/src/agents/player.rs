//! Acting for all of an environment's agents.

use std::sync::Arc;

use keyfold_array::{Array, Key, Tree, read_back, where_};
use keyfold_envs::{AgentGroup, Agents, Observations, Status};

use super::PolicyGroup;
use crate::nn::Memory;
use crate::{Fault, Policy};

/// The recurrent states of a group's agents. An agent's state advances only when it acts.
#[derive(Clone, Debug, Tree)]
pub(super) struct AgentMemory {
    /// `f32[N * a, length]`.
    pub state: Array,
    /// `bool[N * a]`: whether each agent has acted since it entered its episode.
    has_acted: Array,
}

impl AgentMemory {
    /// The memory of `columns` agents that have not acted, if `policy` is recurrent.
    pub fn first(policy: &Policy, columns: usize) -> Option<Self> {
        Some(Self {
            state: policy.first_state(&[columns])?,
            has_acted: Array::full([columns], false),
        })
    }

    /// Calls `act` with the agents' memory, if they have one, and keeps the states that it returns.
    /// `starts` says which of the `[N]` environments have just begun an episode.
    pub fn advance(
        memory: &mut Option<Self>,
        (group, joint, starts): (&AgentGroup, &Observations, &Array),
        act: impl FnOnce(Option<Memory>) -> (Array, Option<Array>),
    ) -> Array {
        let Some(Self { state, has_acted }) = memory else { return act(None).0 };
        let is_present = group.have_status(joint, &[Status::Acting, Status::Waiting]);
        let continues = &*has_acted & is_present & !group.for_each_agent(starts);
        let (actions, next) = act(Some(Memory::new(state.clone(), !&continues)));
        let acts = group.have_status(joint, &[Status::Acting]);
        *state = where_(acts.expand_dims(1), next.expect("the policy is recurrent"), &*state);
        *has_acted = continues | acts;
        actions
    }
}

/// A [`Team`](super::Team) at play in some environments, or else a player of random legal moves.
/// [`MultiAgentConfig`](super::MultiAgentConfig) has an example.
#[derive(Clone, Debug)]
pub struct TeamPlayer {
    agents: Arc<Agents>,
    groups: Vec<AgentGroup>,
    /// Each group's policy. A random player has none.
    policies: Vec<Policy>,
    /// Each group's memory. It is empty until the first step.
    pub(super) memories: Vec<Option<AgentMemory>>,
    key: Option<Key>,
}

impl TeamPlayer {
    pub(super) fn new(
        agents: &Arc<Agents>,
        groups: &[PolicyGroup],
        policies: Vec<Policy>,
    ) -> Result<Self, Fault> {
        let misfit = || {
            let own =
                Vec::from_iter(groups.iter().flat_map(|group| &group.agents).cloned()).join(", ");
            format!("its policies, for {own}, were not made for these agents: {agents}")
        };
        let own_group = |(group, policy): (&PolicyGroup, &Policy)| {
            let members = group.members(agents).filter(|members| !members.is_empty())?;
            let fits = |&agent: &usize| {
                let spec = &agents.specs()[agent];
                spec.is_like(&agents.specs()[members[0]])
                    && policy.fits_spaces(
                        &spec.observation_space,
                        &spec.action_space,
                        spec.has_masks,
                    )
            };
            members.iter().all(fits).then(|| AgentGroup::new(agents, members))
        };
        let groups: Vec<_> = groups
            .iter()
            .zip(&policies)
            .map(own_group)
            .collect::<Option<_>>()
            .ok_or_else(misfit)?;
        if groups.iter().map(|group| group.members().len()).sum::<usize>() != agents.count() {
            return Err(misfit().into());
        }
        Ok(Self { agents: agents.clone(), groups, policies, memories: Vec::new(), key: None })
    }

    /// A player whose agents act uniformly at random, as their masks allow.
    pub fn random(agents: &Arc<Agents>, key: Key) -> Self {
        Self {
            agents: agents.clone(),
            groups: Vec::new(),
            policies: Vec::new(),
            memories: Vec::new(),
            key: Some(key),
        }
    }

    /// With actions that are drawn, as in [`Policy::sample`].
    #[must_use]
    pub fn sampling(self, key: Key) -> Self {
        Self { key: Some(key), ..self }
    }

    /// A new greedy player for the same groups.
    pub(super) fn with_policies(&self, policies: Vec<Policy>) -> Self {
        Self { policies, memories: Vec::new(), key: None, ..self.clone() }
    }

    /// The agents that it plays.
    pub fn agents(&self) -> &Arc<Agents> {
        &self.agents
    }

    /// The positions of each group's agents.
    pub(super) fn members(&self) -> impl Iterator<Item = &[usize]> {
        self.groups.iter().map(AgentGroup::members)
    }

    /// The joint actions for `[N]` joint observations. `starts` is `bool[N]`, and marks the first
    /// observation of each episode.
    #[track_caller]
    pub fn act(&mut self, joint: &Observations, starts: &Array) -> Array {
        if let Some(key) = self.key.as_mut().filter(|_| self.policies.is_empty()) {
            return self.agents.random_actions(key.fresh(), joint);
        }
        let players = self.groups.iter().zip(&self.policies);
        if self.memories.is_empty() {
            let first = |(group, policy): (&AgentGroup, _)| {
                AgentMemory::first(policy, starts.size() * group.members().len())
            };
            self.memories = players.clone().map(first).collect();
        }
        let actions = players.zip(&mut self.memories).map(|((group, policy), memory)| {
            let key = self.key.as_mut().map(Key::fresh);
            let actions = AgentMemory::advance(memory, (group, joint, starts), |memory| {
                policy.step(group.observations(joint), memory, key)
            });
            read_back(&actions);
            (group, actions)
        });
        self.agents.joint_actions(actions)
    }
}
