//! A batch with its buffers, and with the wrappers that its factory adds.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use keyfold_array::Key;
use keyfold_backend::panic_message;

use super::{BatchEnv, Rows, StepBuffers};
use crate::{Agents, EnvError, Interface, Outcome, Space, TimeLimit, VecEnvError};

/// Reads or changes a batch's results in the buffers. Each wrapper keeps every environment's state.
pub(crate) trait Wrapper {
    /// `row` holds the first observation of `env` alone.
    fn after_reset(&mut self, env: usize, row: &mut Rows) -> Result<(), EnvError>;

    fn after_step(&mut self, actions: &[u8], buffers: &mut StepBuffers) -> Result<(), EnvError>;

    fn save(&self, _env: usize) -> Option<Vec<u8>> {
        None
    }

    /// Restores from the start of `saved`, and returns the rest.
    fn restore<'a>(&mut self, _env: usize, _saved: &'a [u8]) -> Result<&'a [u8], EnvError> {
        Err("a wrapper cannot restore its state".into())
    }
}

/// Turns a panic in an environment's code into an error.
#[inline]
pub(crate) fn catch_panic<R>(work: impl FnOnce() -> Result<R, EnvError>) -> Result<R, EnvError> {
    catch_unwind(AssertUnwindSafe(work))
        .unwrap_or_else(|panic| Err(format!("it panicked: {}", panic_message(&*panic)).into()))
}

/// A batch as a runner sees it. The spaces and the interface are those of the outermost wrapper.
pub(crate) struct WrappedBatch {
    pub inner: Box<dyn BatchEnv>,
    /// The innermost comes first.
    pub wrappers: Vec<Box<dyn Wrapper>>,
    pub buffers: StepBuffers,
    pub count: usize,
    pub observation_space: Space,
    pub action_space: Space,
    pub interface: Option<Arc<Interface>>,
    pub agents: Option<Arc<Agents>>,
    pub stacked_frames: usize,
    /// The shortest time limit among the wrappers, or `u64::MAX`.
    pub time_limit: u64,
    pub ignores_masks: bool,
}

impl WrappedBatch {
    pub fn new(inner: impl BatchEnv + 'static, count: usize) -> Result<Self, EnvError> {
        let agents = inner.agents();
        agents.as_deref().map_or(Ok(()), Agents::check)?;
        let observation_space = inner.observation_space();
        let action_space = inner.action_space();
        Space::check(&observation_space, &action_space)?;
        let own_interface = || Interface::if_needed(&observation_space, &action_space);
        Ok(Self {
            interface: inner.interface().or_else(own_interface).map(Arc::new),
            agents,
            stacked_frames: inner.stacked_frames(),
            inner: Box::new(inner),
            wrappers: Vec::new(),
            buffers: StepBuffers::new(observation_space.clone(), action_space.clone(), count),
            count,
            observation_space,
            action_space,
            time_limit: u64::MAX,
            ignores_masks: false,
        })
    }

    /// Starts an episode in `env`, and returns its row.
    pub fn reset(&mut self, env: usize, key: Key) -> Result<&Rows, EnvError> {
        self.buffers.clear();
        self.inner.reset_into(env, key, &mut self.buffers)?;
        let rows = &mut self.buffers.rows;
        ensure!(rows.count == 1, "a reset gave {} observations", rows.count);
        self.wrappers.iter_mut().try_for_each(|wrapper| wrapper.after_reset(env, rows))?;
        if let Some(agents) = &self.agents {
            agents.check_row(&mut rows.observations, Outcome::Running)?;
            ensure!(
                agents.have_any_present(&rows.observations),
                "after a reset, no agent is acting or waiting"
            );
        }
        if self.ignores_masks {
            rows.masks.clear();
        } else if let Some((_, error)) = self.buffers.mask_errors.pop() {
            return Err(error);
        }
        Ok(rows)
    }

    /// Steps every environment, and leaves the results in the buffers.
    pub fn step(&mut self, actions: &[u8], keys: &[[u32; 2]]) -> Result<(), VecEnvError> {
        let Self { inner, wrappers, buffers, count, .. } = self;
        buffers.clear();
        let stepped = catch_panic(|| {
            inner.step_into(actions, keys, buffers)?;
            let steps = buffers.reports.len();
            let is_complete = steps == *count && buffers.rows.count == *count;
            ensure!(is_complete, "a batch of {count} gave {steps} steps");
            wrappers.iter_mut().try_for_each(|wrapper| wrapper.after_step(actions, buffers))
        });
        stepped.map_err(|cause| VecEnvError::blaming(buffers.reports.len() % *count, cause))?;
        if let Some(agents) = &self.agents {
            let rows = buffers.rows.observations.chunks_mut(self.observation_space.bytes());
            for (env, (row, report)) in rows.zip(&buffers.reports).enumerate() {
                agents
                    .check_row(row, report.outcome)
                    .map_err(|cause| VecEnvError::new(env, 0, cause))?;
            }
        }
        if self.ignores_masks {
            buffers.rows.masks.clear();
            return Ok(());
        }
        let continues = |(env, _): &(usize, _)| buffers.reports[*env].outcome == Outcome::Running;
        let Some(at) = buffers.mask_errors.iter().position(continues) else { return Ok(()) };
        let (env, cause) = buffers.mask_errors.swap_remove(at);
        Err(VecEnvError::new(env, 0, cause))
    }

    pub fn limit_time(&mut self, steps: u64) {
        self.time_limit = self.time_limit.min(steps);
        self.wrappers.push(Box::new(vec![TimeLimit::new((), steps); self.count]));
    }

    /// Refuses `what`, which treats an observation as one agent's, if there are several agents.
    pub fn require_one_agent(&self, what: &str) -> Result<(), EnvError> {
        ensure!(
            self.agents.is_none(),
            "it has several agents, and {what} is only for environments with one"
        );
        Ok(())
    }

    pub fn spaces(&self) -> [Space; 2] {
        [self.observation_space.clone(), self.action_space.clone()]
    }

    pub fn max_episode_steps(&self) -> Option<u64> {
        let own = (self.time_limit < u64::MAX).then_some(self.time_limit);
        own.into_iter().chain(self.inner.max_episode_steps()).min()
    }

    /// One environment's state, with the outermost wrapper's first. If `is_in_saved_batch`, a
    /// [`SavedBatch`](super::SavedBatch) holds the episode, and only the wrappers need to save.
    pub fn save_env(&self, env: usize, is_in_saved_batch: bool) -> Option<Vec<u8>> {
        let inner = self.inner.save_env(env).or(is_in_saved_batch.then(Vec::new))?;
        let mut wrappers = self.wrappers.iter();
        wrappers.try_fold(inner, |inner, wrapper| Some([wrapper.save(env)?, inner].concat()))
    }

    pub fn restore_env(&mut self, env: usize, mut saved: &[u8]) -> Result<(), EnvError> {
        for wrapper in self.wrappers.iter_mut().rev() {
            saved = wrapper.restore(env, saved)?;
        }
        self.inner.restore_env(env, saved)
    }
}
