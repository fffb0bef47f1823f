//! The trait of an environment with several agents, and a batch of such environments.

use std::sync::Arc;

use keyfold_array::{Device, Key, with_default_device};

use super::{Agents, JointRow, Status};
use crate::batch::catch_panic;
use crate::point::decode;
use crate::{AnyPoint, BatchEnv, EnvError, Frame, Point, Space, Step, StepBuffers, VecEnvError};

/// A task in which several agents act, at once or in turn.
///
/// After each reset and step, the runner asks for every agent's [`Status`], and for the observations
/// of those that have one. The episode ends once no agent is acting or waiting.
///
/// ```
/// use keyfold_envs::array::Key;
/// use keyfold_envs::{AgentSpec, Agents, EnvError, MultiAgentEnv, Space, Status};
///
/// /// Two players take one or two stones in turn, and whoever takes the last stone wins.
/// #[derive(Default)]
/// struct Stones {
///     left: usize,
///     turn: usize,
/// }
///
/// impl MultiAgentEnv for Stones {
///     type Observation = usize;
///     type Action = usize;
///
///     fn agents(&self) -> Agents {
///         let player = |name| AgentSpec::new(name, Space::Discrete(11), Space::Discrete(2));
///         Agents::new(["first", "second"].map(player)).taking_turns()
///     }
///
///     fn reset(&mut self, _: Key) -> Result<(), EnvError> {
///         *self = Self { left: 10, turn: 0 };
///         Ok(())
///     }
///
///     fn step(&mut self, actions: &[Option<usize>], _: Key, rewards: &mut [f32]) -> Result<(), EnvError> {
///         self.left = self.left.saturating_sub(1 + actions[self.turn].unwrap());
///         if self.left == 0 {
///             rewards.fill(-1.0);
///             rewards[self.turn] = 1.0;
///         }
///         self.turn = 1 - self.turn;
///         Ok(())
///     }
///
///     fn status(&self, agent: usize) -> Status {
///         match self.left {
///             0 => Status::Terminated,
///             _ if agent == self.turn => Status::Acting,
///             _ => Status::Waiting,
///         }
///     }
///
///     fn observe(&self, _: usize) -> usize {
///         self.left
///     }
/// }
///
/// keyfold_envs::check_env(&keyfold_envs::EnvFactory::of_agents(|| Ok(Stones::default())))?;
/// # Ok::<(), keyfold_envs::CheckError>(())
/// ```
pub trait MultiAgentEnv {
    /// What an agent sees. If the agents' spaces need different types, use [`AnyPoint`].
    type Observation: Point;
    /// What an agent does.
    type Action: Point;

    /// Every agent that can take part. The other methods know an agent by its position here.
    fn agents(&self) -> Agents;

    /// Starts an episode.
    fn reset(&mut self, key: Key) -> Result<(), EnvError>;

    /// Takes the action of each agent that is [acting](Status::Acting). `rewards` starts as zeros,
    /// and any agent may be paid, whether or not it has acted.
    fn step(
        &mut self,
        actions: &[Option<Self::Action>],
        key: Key,
        rewards: &mut [f32],
    ) -> Result<(), EnvError>;

    /// Where an agent stands now.
    fn status(&self, agent: usize) -> Status;

    /// What an agent sees now. It is not asked of an agent that is absent or has terminated.
    fn observe(&self, agent: usize) -> Self::Observation;

    /// As [`Env::action_mask`](crate::Env::action_mask), for an agent that was declared
    /// [with masks](super::AgentSpec::with_masks).
    fn action_mask(&self, _agent: usize) -> Option<Vec<bool>> {
        None
    }

    /// What a central critic sees, if the agents were declared [with a state](Agents::with_state).
    fn state(&self) -> Option<Vec<f32>> {
        None
    }

    /// As [`Env::save`](crate::Env::save).
    fn save(&self) -> Option<Vec<u8>> {
        None
    }

    /// As [`Env::restore`](crate::Env::restore).
    fn restore(&mut self, _saved: &[u8]) -> Result<(), EnvError> {
        Err("it has no `restore` to go with its `save`".into())
    }

    /// As [`Env::render`](crate::Env::render).
    fn render(&self) -> Option<Frame> {
        None
    }
}

/// One or more [`MultiAgentEnv`]s, which a plain loop steps.
pub(crate) struct AgentEnvList<E> {
    envs: Vec<E>,
    agents: Arc<Agents>,
}

impl<E: MultiAgentEnv> AgentEnvList<E> {
    pub fn new(make: impl Fn() -> Result<E, EnvError>, count: usize) -> Result<Self, EnvError> {
        let make = |index| catch_panic(&make).map_err(|cause| VecEnvError::new(index, 0, cause));
        let envs = (0..count).map(make).collect::<Result<Vec<E>, _>>()?;
        let agents = envs[0].agents();
        match envs.iter().position(|env| env.agents() != agents) {
            Some(index) => Err(VecEnvError::other_spaces(index).into()),
            None => Ok(Self { envs, agents: agents.into() }),
        }
    }
}

fn joint_step(
    env: &impl MultiAgentEnv,
    agents: &Agents,
    rewards: &[f32],
) -> Result<Step<AnyPoint>, EnvError> {
    let mut row = JointRow::new(agents);
    for (agent, &reward) in rewards.iter().enumerate() {
        let status = env.status(agent);
        row.set_status(agent, status, reward);
        if status.observes() {
            row.set_observation(agent, &env.observe(agent), env.action_mask(agent).as_deref())?;
        }
    }
    match env.state() {
        Some(state) => row.set_state(&state)?,
        None => ensure!(
            agents.state_space.is_none(),
            "it was declared `with_state`, but has no `state`"
        ),
    }
    Ok(row.into_step())
}

impl<E: MultiAgentEnv> BatchEnv for AgentEnvList<E> {
    fn observation_space(&self) -> Space {
        self.agents.observation_space()
    }

    fn action_space(&self) -> Space {
        self.agents.action_space()
    }

    fn agents(&self) -> Option<Arc<Agents>> {
        Some(self.agents.clone())
    }

    fn reset(&mut self, env: usize, key: Key) -> Result<AnyPoint, EnvError> {
        self.envs[env].reset(key)?;
        Ok(joint_step(&self.envs[env], &self.agents, &vec![0.0; self.agents.count()])?.observation)
    }

    fn step_into(
        &mut self,
        actions: &[u8],
        keys: &[[u32; 2]],
        out: &mut StepBuffers,
    ) -> Result<(), EnvError> {
        let agents = &*self.agents;
        let joint_actions = actions.chunks(actions.len() / self.envs.len());
        let mut own_actions = Vec::new();
        let mut point = Vec::new();
        let mut rewards = vec![0.0; agents.count()];
        // What an environment draws from its key must not depend on the device, or on the thread.
        with_default_device(Device::default(), || {
            for ((env, joint), &key) in self.envs.iter_mut().zip(joint_actions).zip(keys) {
                own_actions.clear();
                for (agent, spec) in agents.specs.iter().enumerate() {
                    point.clear();
                    agents.append_action(joint, agent, &mut point);
                    let acts = env.status(agent) == Status::Acting;
                    own_actions.push(acts.then(|| decode(&spec.action_space, &point)).transpose()?);
                }
                rewards.fill(0.0);
                env.step(&own_actions, Key::from_words(key), &mut rewards)?;
                out.write_step(joint_step(env, agents, &rewards)?, None)?;
            }
            Ok(())
        })
    }

    fn render(&self, env: usize) -> Option<Frame> {
        self.envs[env].render()
    }

    fn save_env(&self, env: usize) -> Option<Vec<u8>> {
        self.envs[env].save()
    }

    fn restore_env(&mut self, env: usize, saved: &[u8]) -> Result<(), EnvError> {
        self.envs[env].restore(saved)
    }
}
