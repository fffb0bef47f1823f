//! Past policies as opponents.
//!
//! In the first half of the environments the current policies play every agent. In each environment
//! of the second half they play one agent, the *seat*, and a member of the pool plays the others.

use keyfold_array::prelude::*;
use keyfold_envs::{Agents, Observations};

use super::player::AgentMemory;
use super::{SelfPlayConfig, TeamPlayer};
use crate::collect::is_due;
use crate::{Critic, Policy, SettingError};

/// Which agents the current policies play.
#[derive(Clone, Copy, Debug)]
pub(super) struct Seating {
    num_envs: usize,
    agents: usize,
}

impl Seating {
    pub fn new(
        config: &SelfPlayConfig,
        agents: &Agents,
        num_envs: usize,
    ) -> Result<Self, SettingError> {
        SettingError::check("self_play.pool", config.pool, 1..=256)?;
        SettingError::check("self_play.every", config.every, 1..=1 << 62)?;
        let count = agents.count();
        if count < 2 {
            return Err(SettingError::new(
                "self_play",
                "is set, but the environment has one agent; leave it out",
            ));
        }
        if num_envs < 2 * count {
            let problem = format!(
                "is {num_envs}, but self-play needs at least {}, so that each of the {count} agents meets the pool",
                2 * count
            );
            return Err(SettingError::new("num_envs", problem));
        }
        Ok(Self { num_envs, agents: count })
    }

    /// The first environment in which the pool plays.
    fn first_with_pool(self) -> usize {
        self.num_envs.div_ceil(2)
    }

    /// The only agent that the current policies play in `env`, unless they play all.
    pub fn seat(self, env: usize) -> Option<usize> {
        (env >= self.first_with_pool()).then_some(env % self.agents)
    }

    pub fn is_current(self, env: usize, agent: usize) -> bool {
        self.seat(env).is_none_or(|seat| seat == agent)
    }
}

#[derive(Clone, Debug, Tree)]
pub(super) struct Pool {
    /// A policy for each group, in each place. Places that are not filled yet hold the first policies.
    members: Vec<Vec<Policy>>,
    /// `i32[]`: how many members have been added, the first included.
    added: Array,
    /// The recurrent states of the agents that the pool plays, for each group.
    memories: Vec<Option<AgentMemory>>,
}

fn for_acting(policies: Vec<Policy>) -> Vec<Policy> {
    let strip = |policy: Policy| Policy {
        encoder: policy.encoder.for_actor(),
        critic: Critic::default(),
        ..policy
    };
    policies.into_iter().map(strip).collect()
}

impl Pool {
    /// The pool that holds only the `first` policies, whose groups have these `sizes`.
    pub fn new(
        config: &SelfPlayConfig,
        seating: Seating,
        first: Vec<Policy>,
        sizes: impl Iterator<Item = usize>,
    ) -> Self {
        let envs = seating.num_envs - seating.first_with_pool();
        let memories = first
            .iter()
            .zip(sizes)
            .map(|(policy, size)| AgentMemory::first(policy, envs * size))
            .collect();
        Self { members: vec![for_acting(first); config.pool], added: 1.into(), memories }
    }

    pub fn members(&self) -> &[Vec<Policy>] {
        &self.members[..self.members.len().min(self.added.item::<i32>() as usize)]
    }

    /// Makes `policies` the only member, as they are before a run's first step.
    pub fn restart(&mut self, policies: Vec<Policy>) {
        self.members[0] = for_acting(policies);
        self.added = 1.into();
    }

    /// Adds the current `policies`, if that has become due between the steps `before` and `after`.
    pub fn add_if_due(
        &mut self,
        config: &SelfPlayConfig,
        [before, after]: [u64; 2],
        policies: impl FnOnce() -> Vec<Policy>,
    ) {
        if is_due(config.every, before, after) {
            let added = self.added.item::<i32>();
            self.members[added as usize % config.pool] = for_acting(policies());
            self.added = (added + 1).into();
        }
    }

    /// A member that is drawn uniformly, to play for one rollout in the groups of `player`.
    pub fn draw(&self, player: &TeamPlayer, seating: Seating, key: Key) -> Opponent {
        let [member_key, action_key] = key.split();
        let members = self.members();
        let drawn = members[member_key.into_rng().below(members.len())].clone();
        let mut player = player.with_policies(drawn).sampling(action_key);
        player.memories = self.memories.clone();
        let first_env = seating.first_with_pool();
        let is_current = |env, agent| seating.is_current(first_env + env, agent);
        let is_current = player.agents().actions_of(is_current, seating.num_envs - first_env);
        Opponent { player, first_env, is_current }
    }

    /// Keeps the recurrent states that a rollout has left, since its episodes continue.
    pub fn remember(&mut self, opponent: Opponent) {
        self.memories = opponent.player.memories;
    }
}

/// The member of the pool that plays in one rollout.
pub(super) struct Opponent {
    player: TeamPlayer,
    first_env: usize,
    /// Which parts of the joint actions stay the current policies', from `first_env` on.
    is_current: Array,
}

impl Opponent {
    /// The current policies' joint `actions`, with the opponent's own in the places of its agents.
    pub fn take_over(&mut self, actions: &Array, joint: &Observations, starts: &Array) -> Array {
        let (joint, starts) =
            tree::map(&(joint.clone(), starts.clone()), |leaf| leaf.get(s![self.first_env..]));
        let own = self.player.act(&joint, &starts);
        let mixed = where_(&self.is_current, actions.get(s![self.first_env..]), own);
        Array::concatenate(&[actions.get(s![..self.first_env]), mixed], 0)
    }
}
