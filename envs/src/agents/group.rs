//! The part of joint observations and actions that belongs to the agents of one policy.

use std::ops::Range;
use std::sync::Arc;

use keyfold_array::{Array, DType, Key, tree};

use super::{AgentSpec, Agents, Status};
use crate::batch::Rows;
use crate::{Observations, Space};

/// The name of the environment's state among the parts of an observation.
const STATE: &str = "global_state";

/// Some agents with the same spaces, `a` in number.
///
/// It reads joint observations of `[..., N]` environments as arrays of `[..., N * a]`, in which the
/// agents of each environment lie side by side.
///
/// ```
/// # use keyfold_envs::{*, array::*};
/// let mut envs = VecEnv::new(&EnvFactory::of_agents(|| Ok(games::Spread::default())), 2, Key::new(0))?;
/// let agents = envs.agents().unwrap().clone();
/// let all = AgentGroup::new(&agents, vec![0, 1, 2]);
/// assert_eq!(all.observations(envs.observations()).array().shape(), [6, 18]);
///
/// let step = envs.step(&agents.joint_actions([(&all, Array::from([1, 2, 3, 4, 0, 0]))]))?;
/// assert_eq!(all.rewards(&step.next_observations).shape(), [6]);
/// # Ok::<(), VecEnvError>(())
/// ```
#[derive(Clone, Debug)]
pub struct AgentGroup {
    agents: Arc<Agents>,
    members: Vec<usize>,
    observation_space: Space,
    /// The bytes of a joint observation that follow each agent's own observation.
    state: Vec<Range<usize>>,
}

impl AgentGroup {
    /// The agents at the positions `members`. Panics unless there are some, and they are
    /// [alike](AgentSpec::is_like).
    #[track_caller]
    pub fn new(agents: &Arc<Agents>, members: Vec<usize>) -> Self {
        let first = &agents.specs[members[0]];
        assert!(
            members.iter().all(|&agent| agents.specs[agent].is_like(first)),
            "AgentGroup: the agents' spaces differ"
        );
        let observation_space = first.observation_space.clone();
        Self { agents: agents.clone(), members, observation_space, state: Vec::new() }
    }

    /// The same agents, whose observations also have the environment's state, or else every agent's
    /// observation. An agent's own observation keeps its name, which is empty if it has no parts.
    #[must_use]
    pub fn with_state(self) -> Self {
        let Agents { specs, places, state_space, .. } = &*self.agents;
        let shown = match state_space {
            Some(space) => vec![(STATE.to_owned(), space, self.agents.state_place())],
            None => {
                Vec::from_iter(specs.iter().zip(places).enumerate().map(|(at, (spec, place))| {
                    (format!("{STATE}.{at}"), &spec.observation_space, place.observation.clone())
                }))
            }
        };
        let own = self
            .spec()
            .observation_space
            .parts()
            .map(|(name, part)| (name.to_owned(), part.clone()));
        let added = shown.iter().flat_map(|(prefix, space, _)| {
            space.parts().map(move |(name, part)| match name {
                "" => (prefix.clone(), part.clone()),
                name => (format!("{prefix}.{name}"), part.clone()),
            })
        });
        let observation_space = Space::dict(own.chain(added));
        let state = shown.into_iter().map(|(_, _, bytes)| bytes).collect();
        Self { observation_space, state, ..self }
    }

    /// All the environment's agents.
    pub fn agents(&self) -> &Arc<Agents> {
        &self.agents
    }

    /// The positions of the group's agents among all agents.
    pub fn members(&self) -> &[usize] {
        &self.members
    }

    /// The first agent, whose spaces the others have too.
    pub fn spec(&self) -> &AgentSpec {
        &self.agents.specs[self.members[0]]
    }

    /// The space of one agent's [observations](Self::observations).
    pub fn observation_space(&self) -> &Space {
        &self.observation_space
    }

    /// The names of the parts that [`Self::with_state`] has added.
    pub fn state_parts(&self) -> impl Iterator<Item = &str> {
        let own = self.spec().observation_space.parts().count();
        self.observation_space.parts().skip(own).map(|(name, _)| name)
    }

    /// Each environment's row of `joint` with each member, and the shape `[..., N * a]`.
    fn rows<'a>(
        &'a self,
        joint: &'a Observations,
    ) -> (impl Iterator<Item = (&'a [u8], usize)>, Vec<usize>) {
        let joint = joint.array();
        let mut shape = joint.shape()[..joint.ndim() - 3].to_vec();
        *shape.last_mut().expect("there is an axis of environments") *= self.members.len();
        let rows = joint.as_bytes().chunks(self.agents.state_place().end);
        (rows.flat_map(|row| self.members.iter().map(move |&agent| (row, agent))), shape)
    }

    /// `[..., N * a, ...]`: the agents' observations, which are zeros where an agent has none.
    pub fn observations(&self, joint: &Observations) -> Observations {
        let (rows, shape) = self.rows(joint);
        let count = shape.iter().product();
        let observations = Vec::with_capacity(count * self.observation_space.bytes());
        let mut own = Rows { count, observations, masks: Vec::new() };
        for (row, agent) in rows {
            let place = &self.agents.places[agent];
            for bytes in [&place.observation].into_iter().chain(&self.state) {
                own.observations.extend_from_slice(&row[bytes.clone()]);
            }
            if self.spec().has_masks {
                own.masks.extend(row[place.mask.clone()].iter().map(|&flag| flag != 0));
            }
        }
        let flat = Observations::unpack(&self.observation_space, &own);
        match shape.len() {
            1 => flat,
            _ => tree::map(&flat, |leaf| leaf.reshape([&shape, &leaf.shape()[1..]].concat())),
        }
    }

    /// `bool[..., N * a]`: whether each agent has one of these `statuses`.
    pub fn have_status(&self, joint: &Observations, statuses: &[Status]) -> Array {
        let (rows, shape) = self.rows(joint);
        let flags = rows.map(|(row, agent)| statuses.contains(&self.agents.status(row, agent)));
        Array::from_slice(&Vec::from_iter(flags), shape)
    }

    /// `f32[..., N * a]`: what each agent was paid by the step that led to `joint`.
    pub fn rewards(&self, joint: &Observations) -> Array {
        let (rows, shape) = self.rows(joint);
        Array::from_slice(
            &Vec::from_iter(rows.map(|(row, agent)| self.agents.reward(row, agent))),
            shape,
        )
    }

    /// The `[..., N]` flags of the environments as `[..., N * a]`, with one for each agent.
    pub fn for_each_agent(&self, flags: &Array) -> Array {
        let each = self.members.len();
        let repeated =
            flags.as_slice::<bool>().iter().flat_map(|&flag| std::iter::repeat_n(flag, each));
        let mut shape = flags.shape().to_vec();
        *shape.last_mut().expect("there is an axis of environments") *= each;
        Array::from_slice(&Vec::from_iter(repeated), shape)
    }

    /// `[N * a, ...]`: uniformly random actions among those that the masks allow.
    pub fn random_actions(&self, key: Key, joint: &Observations) -> Array {
        let space = &self.spec().action_space;
        match self.spec().has_masks.then(|| self.observations(joint).mask).flatten() {
            Some(masks) => space.sample_allowed(key, &masks),
            None => space.sample(key, self.rows(joint).1[0]),
        }
    }
}

impl Agents {
    /// `f32[N, ...]`: the joint actions in which each group takes its `[N * a, ...]` actions. An
    /// agent that is in several groups takes its action from the last. [`AgentGroup`] has an example.
    ///
    /// # Panics
    /// If there are no groups, or the actions do not have their group's shape.
    #[track_caller]
    pub fn joint_actions<'a>(
        &self,
        actions: impl IntoIterator<Item = (&'a AgentGroup, Array)>,
    ) -> Array {
        let width = self.action_len();
        let mut joint = Vec::new();
        for (group, actions) in actions {
            let each = self.places[group.members[0]].action.len();
            let envs = actions.shape()[0] / group.members.len();
            assert!(
                actions.size() == envs * group.members.len() * each
                    && [0, envs * width].contains(&joint.len()),
                "joint_actions: {:?} is not the shape of the group's actions",
                actions.shape()
            );
            joint.resize(envs * width, 0.0);
            let floats: Vec<f32> = match actions.dtype() {
                DType::I32 => actions.as_slice::<i32>().iter().map(|&index| index as f32).collect(),
                _ => actions.to_vec(),
            };
            let mut own = floats.chunks(each);
            for row in joint.chunks_mut(width) {
                for (&agent, action) in group.members.iter().zip(&mut own) {
                    row[self.places[agent].action.clone()].copy_from_slice(action);
                }
            }
        }
        assert!(!joint.is_empty(), "joint_actions: there are no actions");
        Array::from_slice(&joint, [joint.len() / width, width])
    }

    /// `bool[N, ...]`: the parts of `envs` joint actions that belong to the agents for which
    /// `is_chosen(env, agent)` holds.
    pub fn actions_of(&self, is_chosen: impl Fn(usize, usize) -> bool, envs: usize) -> Array {
        let mut flags = Vec::new();
        for env in 0..envs {
            for (agent, place) in self.places.iter().enumerate() {
                flags.resize(flags.len() + place.action.len(), is_chosen(env, agent));
            }
        }
        Array::from_slice(&flags, [envs, self.action_len()])
    }

    /// `f32[N, ...]`: joint actions in which every agent acts uniformly at random, as its mask allows.
    pub fn random_actions(self: &Arc<Self>, mut key: Key, joint: &Observations) -> Array {
        let groups =
            Vec::from_iter((0..self.count()).map(|agent| AgentGroup::new(self, vec![agent])));
        self.joint_actions(
            groups.iter().map(|group| (group, group.random_actions(key.fresh(), joint))),
        )
    }
}
