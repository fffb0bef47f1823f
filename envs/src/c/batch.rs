//! A library's batch as a [`BatchEnv`], with the buffers that the library writes into.

use std::path::Path;
use std::sync::Arc;

use keyfold_array::Key;
use serde_json::{Map, Value as Json};

use super::library::{Buffers, Handle};
use crate::point::PointBytes;
use crate::{
    AgentSpec, Agents, AnyPoint, BatchEnv, EnvError, Frame, JointRow, Outcome, Space, Status, Step,
    StepBuffers,
};

/// A buffer with a row of `width` bytes for each environment.
struct Table {
    /// Words make the buffer's start aligned for floats.
    words: Vec<u32>,
    width: usize,
}

impl Table {
    fn new(rows: usize, width: usize) -> Result<Self, EnvError> {
        let len = rows.saturating_mul(width).div_ceil(size_of::<u32>());
        let mut words = Vec::new();
        words.try_reserve_exact(len)?;
        words.resize(len, 0);
        Ok(Self { words, width })
    }

    fn bytes(&mut self) -> &mut [u8] {
        bytemuck::cast_slice_mut(&mut self.words)
    }

    fn row(&self, env: usize) -> &[u8] {
        &bytemuck::cast_slice(&self.words)[env * self.width..][..self.width]
    }

    fn row_mut(&mut self, env: usize) -> &mut [u8] {
        let width = self.width;
        &mut self.bytes()[env * width..][..width]
    }
}

pub(super) struct LibraryBatch {
    /// This comes first, so that the batch is closed before its buffers are freed.
    handle: Handle,
    agents: Arc<Agents>,
    count: usize,
    max_episode_steps: u64,
    actions: Table,
    observations: Table,
    rewards: Table,
    statuses: Table,
    masks: Table,
    states: Table,
}

fn mask_len(spec: &AgentSpec) -> usize {
    if spec.has_masks { spec.action_space.choices() } else { 0 }
}

impl LibraryBatch {
    /// A `time_limit` replaces the library's own, and 0 is none.
    pub fn open(
        path: &Path,
        count: usize,
        options: &Map<String, Json>,
        time_limit: Option<u64>,
    ) -> Result<Self, EnvError> {
        let (handle, description) = Handle::open(path, count, options)?;
        let agents = description.agents;
        let table =
            |len: fn(&AgentSpec) -> usize| Table::new(count, agents.specs().iter().map(len).sum());
        Ok(Self {
            handle,
            count,
            max_episode_steps: time_limit.unwrap_or(description.max_episode_steps),
            actions: table(|spec| spec.action_space.bytes())?,
            observations: table(|spec| spec.observation_space.bytes())?,
            rewards: table(|_| size_of::<f32>())?,
            statuses: table(|_| 1)?,
            masks: table(mask_len)?,
            states: Table::new(count, description.state_size * size_of::<f32>())?,
            agents: agents.into(),
        })
    }

    fn lone_agent(&self) -> Option<&AgentSpec> {
        self.agents.specs().first().filter(|_| self.agents.count() == 1)
    }

    fn buffers(&mut self) -> Buffers {
        Buffers {
            actions: self.actions.bytes().as_ptr(),
            observations: self.observations.bytes().as_mut_ptr(),
            rewards: self.rewards.bytes().as_mut_ptr(),
            statuses: self.statuses.bytes().as_mut_ptr(),
            masks: self.masks.bytes().as_mut_ptr(),
            states: self.states.bytes().as_mut_ptr(),
        }
    }

    fn status(&self, env: usize, agent: usize) -> Result<Status, String> {
        let code = self.statuses.row(env)[agent];
        Status::from_code(code)
            .ok_or_else(|| format!("a status is {code}, which keyfold_env.h does not define"))
    }

    fn reward(&self, env: usize, agent: usize) -> f32 {
        f32::from_bits(self.rewards.words[env * self.agents.count() + agent])
    }

    /// The step of an environment that has one agent, and any mask.
    #[inline]
    fn lone_step(&self, env: usize) -> Result<(Step<PointBytes<'_>>, Option<Vec<bool>>), EnvError> {
        let outcome =
            match self.status(env, 0)? {
                Status::Acting => Outcome::Running,
                Status::Terminated => Outcome::Terminated,
                Status::Truncated => Outcome::Truncated,
                other => return Err(format!(
                    "its status is {other:?}, but a lone agent is acting, terminated or truncated"
                )
                .into()),
            };
        let mask = (self.masks.width > 0).then(|| flags(self.masks.row(env)));
        Ok((Step::new(PointBytes(self.observations.row(env)), self.reward(env, 0), outcome), mask))
    }

    fn joint_step(&self, env: usize) -> Result<Step<AnyPoint>, EnvError> {
        let mut row = JointRow::new(&self.agents);
        let mut observations = self.observations.row(env);
        let mut masks = self.masks.row(env);
        for (agent, spec) in self.agents.specs().iter().enumerate() {
            let (observation, mask);
            (observation, observations) = observations.split_at(spec.observation_space.bytes());
            (mask, masks) = masks.split_at(mask_len(spec));
            let status = self.status(env, agent)?;
            row.set_status(agent, status, self.reward(env, agent));
            if status.observes() {
                row.set_observation(
                    agent,
                    &PointBytes(observation),
                    spec.has_masks.then(|| flags(mask)).as_deref(),
                )?;
            }
        }
        if self.states.width > 0 {
            row.set_state(&PointBytes(self.states.row(env)))?;
        }
        Ok(row.into_step())
    }

    fn set_actions(&mut self, actions: &[u8]) {
        if self.lone_agent().is_some() {
            return self.actions.bytes().copy_from_slice(actions);
        }
        let mut points = Vec::with_capacity(actions.len());
        for joint in actions.chunks(self.actions.width) {
            (0..self.agents.count())
                .for_each(|agent| self.agents.append_action(joint, agent, &mut points));
        }
        self.actions.bytes().copy_from_slice(&points);
    }
}

fn flags(bytes: &[u8]) -> Vec<bool> {
    bytes.iter().map(|&byte| byte != 0).collect()
}

#[allow(unsafe_code)]
impl BatchEnv for LibraryBatch {
    fn observation_space(&self) -> Space {
        self.lone_agent()
            .map_or_else(|| self.agents.observation_space(), |spec| spec.observation_space.clone())
    }

    fn action_space(&self) -> Space {
        self.lone_agent()
            .map_or_else(|| self.agents.action_space(), |spec| spec.action_space.clone())
    }

    fn agents(&self) -> Option<Arc<Agents>> {
        self.lone_agent().is_none().then(|| self.agents.clone())
    }

    fn reset_into(&mut self, env: usize, key: Key, out: &mut StepBuffers) -> Result<(), EnvError> {
        self.statuses.row_mut(env).fill(Status::Acting as u8);
        self.rewards.row_mut(env).fill(0);
        let [high, low] = key.to_words().map(u64::from);
        let buffers = self.buffers();
        // SAFETY: `open` has sized the buffers by the library's description.
        unsafe { self.handle.reset(env, high << 32 | low, &buffers) }?;
        if self.lone_agent().is_none() {
            return out.write_reset(&self.joint_step(env)?.observation, None);
        }
        let (step, mask) = self.lone_step(env)?;
        ensure!(
            step.outcome == Outcome::Running,
            "a reset has ended its own episode; leave the status as it is"
        );
        out.write_reset(&step.observation, mask.as_deref())
    }

    fn step_into(
        &mut self,
        actions: &[u8],
        _: &[[u32; 2]],
        out: &mut StepBuffers,
    ) -> Result<(), EnvError> {
        self.set_actions(actions);
        self.rewards.words.fill(0);
        let buffers = self.buffers();
        // SAFETY: `open` has sized the buffers by the library's description.
        unsafe { self.handle.step(&buffers) }?;
        if self.lone_agent().is_none() {
            return (0..self.count).try_for_each(|env| out.write_step(self.joint_step(env)?, None));
        }
        (0..self.count).try_for_each(|env| {
            let (step, mask) = self.lone_step(env)?;
            out.write_step(step, mask.as_deref())
        })
    }

    fn max_episode_steps(&self) -> Option<u64> {
        (self.max_episode_steps > 0).then_some(self.max_episode_steps)
    }

    fn render(&self, env: usize) -> Option<Frame> {
        self.handle.render(env)
    }

    /// The rows are saved too, because a library may count on finding them as it left them.
    fn save_env(&self, env: usize) -> Option<Vec<u8>> {
        let rows = [&self.observations, &self.statuses, &self.masks, &self.states]
            .map(|table| table.row(env));
        Some([rows.concat(), self.handle.save(env)?].concat())
    }

    fn restore_env(&mut self, env: usize, mut saved: &[u8]) -> Result<(), EnvError> {
        for table in [&mut self.observations, &mut self.statuses, &mut self.masks, &mut self.states]
        {
            let row = saved
                .split_off(..table.width)
                .ok_or("the saved state is of another environment")?;
            table.row_mut(env).copy_from_slice(row);
        }
        self.handle.restore(env, saved)
    }
}
