//! Writing, checking and reading one joint observation or action.

use super::{Agents, Status};
use crate::bounds::Outlier;
use crate::point::{check_bytes, encode};
use crate::{AnyPoint, EnvError, Outcome, Point, Step};

/// A joint observation that is being written, for a [`BatchEnv`](crate::BatchEnv) with several
/// agents. Whatever is not written is zeros, so an agent is absent until it is given a status.
///
/// ```
/// # use keyfold_envs::*;
/// let agents = Agents::new(["a", "b"].map(|name| AgentSpec::new(name, Space::Discrete(3), Space::Discrete(2))));
/// let mut row = JointRow::new(&agents);
/// row.set_status(1, Status::Truncated, 4.0);
/// row.set_observation(1, &2, None)?;
/// let step = row.into_step();
/// assert_eq!((step.reward, step.outcome), (2.0, Outcome::Truncated));
/// # Ok::<(), EnvError>(())
/// ```
#[derive(Debug)]
pub struct JointRow<'a> {
    agents: &'a Agents,
    bytes: Vec<u8>,
}

impl<'a> JointRow<'a> {
    /// A row in which every agent is absent.
    pub fn new(agents: &'a Agents) -> Self {
        Self { agents, bytes: vec![0; agents.state_place().end] }
    }

    /// Sets an agent's status, and what the step has paid it.
    pub fn set_status(&mut self, agent: usize, status: Status, reward: f32) {
        self.bytes[agent] = status as u8;
        self.bytes[self.agents.count()..].as_chunks_mut().0[agent] = reward.to_ne_bytes();
    }

    /// Sets an agent's observation, and its mask if it has masks.
    pub fn set_observation(
        &mut self,
        agent: usize,
        observation: &impl Point,
        mask: Option<&[bool]>,
    ) -> Result<(), EnvError> {
        let spec = &self.agents.specs[agent];
        let place = &self.agents.places[agent];
        let name = &spec.name;
        let mut own = Vec::with_capacity(place.observation.len());
        encode(observation, &spec.observation_space, &mut own)
            .map_err(|cause| format!("for `{name}`, {cause}"))?;
        self.bytes[place.observation.clone()].copy_from_slice(&own);
        let Some(mask) = mask else { return Ok(()) };
        ensure!(spec.has_masks, "`{name}` has an action mask, but was not declared `with_masks`");
        let (given, choices) = (mask.len(), place.mask.len());
        ensure!(
            given == choices,
            "the action mask of `{name}` has {given} flags, but needs {choices}"
        );
        self.bytes[place.mask.clone()].copy_from_slice(bytemuck::cast_slice(mask));
        Ok(())
    }

    /// Sets the environment's state.
    pub fn set_state(&mut self, state: &impl Point) -> Result<(), EnvError> {
        let space = self.agents.state_space.as_ref();
        let space = space.ok_or("it has a state, but was not declared `with_state`")?;
        self.bytes.truncate(self.agents.state_place().start);
        encode(state, space, &mut self.bytes)
            .map_err(|cause| format!("for the state, {cause}").into())
    }

    /// The joint step. Its reward is the mean of the agents' rewards, and the episode ends once no
    /// agent is acting or waiting.
    pub fn into_step(self) -> Step<AnyPoint> {
        let Self { agents, bytes } = self;
        let all = 0..agents.count();
        let is_any = |status| all.clone().any(|agent| agents.status(&bytes, agent) == status);
        let outcome = if agents.have_any_present(&bytes) {
            Outcome::Running
        } else if is_any(Status::Truncated) {
            Outcome::Truncated
        } else {
            Outcome::Terminated
        };
        let total: f64 = all.clone().map(|agent| f64::from(agents.reward(&bytes, agent))).sum();
        Step::new(AnyPoint(bytes), (total / all.len() as f64) as f32, outcome)
    }
}

impl Agents {
    /// An agent's status in the bytes of one joint observation.
    pub fn status(&self, row: &[u8], agent: usize) -> Status {
        Status::from_code(row[agent]).expect("the runner has checked each status")
    }

    /// Whether any agent is acting or waiting, so that the episode continues.
    pub(crate) fn have_any_present(&self, row: &[u8]) -> bool {
        (0..self.count())
            .any(|agent| matches!(self.status(row, agent), Status::Acting | Status::Waiting))
    }

    /// What an agent was paid by the step that led to one joint observation.
    pub fn reward(&self, row: &[u8], agent: usize) -> f32 {
        f32::from_ne_bytes(row[self.count()..].as_chunks().0[agent])
    }

    /// Adds to each agent's return what it was paid by the step that led to one joint observation.
    pub fn add_rewards(&self, row: &[u8], returns: &mut [f64]) {
        for (agent, total) in returns.iter_mut().enumerate() {
            *total += f64::from(self.reward(row, agent));
        }
    }

    /// Appends an agent's own action, from the bytes of one joint action, as the bytes of a point.
    pub fn append_action(&self, joint: &[u8], agent: usize, point: &mut Vec<u8>) {
        let own = &joint.as_chunks().0[self.places[agent].action.clone()];
        self.specs[agent].action_space.append_point(own, point);
    }

    /// Refuses a joint observation that breaks the agents' spaces. An agent that is not about to act
    /// may have a mask that allows nothing, which is replaced by one that allows everything.
    pub(crate) fn check_row(&self, row: &mut [u8], outcome: Outcome) -> Result<(), EnvError> {
        let mut acting = None;
        for (agent, (spec, place)) in self.specs.iter().zip(&self.places).enumerate() {
            let name = &spec.name;
            let code = row[agent];
            let status = Status::from_code(code)
                .ok_or_else(|| format!("the status of `{name}` is {code}, but must be 0 to 4"))?;
            let reward = self.reward(row, agent);
            ensure!(reward.is_finite(), "the reward of `{name}` is {reward}");
            check_bytes(&spec.observation_space, &row[place.observation.clone()])
                .map_err(|problem| format!("in the observation of `{name}`, {problem}"))?;
            let acts = status == Status::Acting && outcome == Outcome::Running;
            if let Some(other) = acts.then(|| acting.replace(name)).flatten() {
                ensure!(
                    !self.take_turns,
                    "the agents take turns, but `{other}` and `{name}` are both acting"
                );
            }
            if spec.has_masks {
                let flags = &mut row[place.mask.clone()];
                let mask = Vec::from_iter(flags.iter().map(|&flag| flag != 0));
                match spec.action_space.check_mask(&mask) {
                    Ok(()) => {}
                    Err(cause) if acts => return Err(format!("for `{name}`, {cause}").into()),
                    Err(_) => flags.fill(1),
                }
            }
        }
        let check_state = |space| check_bytes(space, &row[self.state_place()]);
        Ok(self
            .state_space
            .iter()
            .try_for_each(check_state)
            .map_err(|problem| format!("in the state, {problem}"))?)
    }

    /// As [`Outlier::find`], in the observations of the agents that are acting.
    pub(crate) fn outlier(&self, row: &[u8], margin: f32) -> Option<Outlier> {
        let mut acting =
            (0..self.count()).filter(|&agent| self.status(row, agent) == Status::Acting);
        acting.find_map(|agent| {
            let spec = &self.specs[agent];
            let own = &row[self.places[agent].observation.clone()];
            Some(Outlier::find(&spec.observation_space, own, margin)?.of_agent(&spec.name))
        })
    }
}
