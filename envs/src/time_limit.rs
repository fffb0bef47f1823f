use keyfold_array::Key;

use crate::batch::{Rows, Wrapper};
use crate::{Env, EnvError, Frame, GoalRule, Outcome, Space, Step, StepBuffers};

/// Truncates an environment's episodes after a number of steps.
///
/// ```
/// # use keyfold_envs::{*, array::Key};
/// let mut env = TimeLimit::new(CartPole::default(), 1);
/// env.reset(Key::new(0))?;
/// assert_eq!(env.step(0, Key::new(1))?.outcome, Outcome::Truncated);
/// # Ok::<(), EnvError>(())
/// ```
#[derive(Clone, Debug)]
pub struct TimeLimit<E> {
    env: E,
    limit: u64,
    elapsed: u64,
}

impl<E> TimeLimit<E> {
    /// `env` with episodes of at most `limit` steps. Panics if `limit` is 0.
    #[track_caller]
    pub fn new(env: E, limit: u64) -> Self {
        assert!(limit > 0, "TimeLimit: an episode has at least 1 step");
        Self { env, limit, elapsed: 0 }
    }

    /// The environment inside.
    pub fn inner(&self) -> &E {
        &self.env
    }

    /// The environment inside, to change.
    pub fn inner_mut(&mut self) -> &mut E {
        &mut self.env
    }

    /// Counts a step, and truncates its episode at the limit.
    #[inline]
    fn count_step(&mut self, outcome: &mut Outcome) {
        self.elapsed += 1;
        if *outcome == Outcome::Running && self.elapsed >= self.limit {
            *outcome = Outcome::Truncated;
        }
    }

    /// Restores the step count from the start of `saved`, and returns the rest.
    fn restore_elapsed<'a>(&mut self, saved: &'a [u8]) -> Result<&'a [u8], EnvError> {
        let (elapsed, rest) = saved.split_first_chunk().ok_or("the saved time is cut off")?;
        self.elapsed = u64::from_le_bytes(*elapsed);
        Ok(rest)
    }
}

impl<E: Env> Env for TimeLimit<E> {
    type Observation = E::Observation;
    type Action = E::Action;

    delegate! {
        fn observation_space() -> Space;
        fn action_space() -> Space;
        fn action_mask() -> Option<Vec<bool>>;
        fn goal_rule() -> Option<GoalRule>;
        fn stacked_frames() -> usize;
        fn render() -> Option<Frame>;
    }

    fn reset(&mut self, key: Key) -> Result<E::Observation, EnvError> {
        self.elapsed = 0;
        self.env.reset(key)
    }

    #[inline]
    fn step(&mut self, action: E::Action, key: Key) -> Result<Step<E::Observation>, EnvError> {
        let mut step = self.env.step(action, key)?;
        self.count_step(&mut step.outcome);
        Ok(step)
    }

    fn max_episode_steps(&self) -> Option<u64> {
        let own = (self.limit < u64::MAX).then_some(self.limit);
        own.into_iter().chain(self.env.max_episode_steps()).min()
    }

    fn save(&self) -> Option<Vec<u8>> {
        Some([&self.elapsed.to_le_bytes()[..], &self.env.save()?].concat())
    }

    fn restore(&mut self, saved: &[u8]) -> Result<(), EnvError> {
        let inner = self.restore_elapsed(saved)?;
        self.env.restore(inner)
    }
}

/// A time limit for each environment of a batch.
impl Wrapper for Vec<TimeLimit<()>> {
    fn after_reset(&mut self, env: usize, _: &mut Rows) -> Result<(), EnvError> {
        self[env].elapsed = 0;
        Ok(())
    }

    fn after_step(&mut self, _: &[u8], buffers: &mut StepBuffers) -> Result<(), EnvError> {
        for (limit, report) in self.iter_mut().zip(&mut buffers.reports) {
            limit.count_step(&mut report.outcome);
        }
        Ok(())
    }

    fn save(&self, env: usize) -> Option<Vec<u8>> {
        Some(self[env].elapsed.to_le_bytes().into())
    }

    fn restore<'a>(&mut self, env: usize, saved: &'a [u8]) -> Result<&'a [u8], EnvError> {
        self[env].restore_elapsed(saved)
    }
}
