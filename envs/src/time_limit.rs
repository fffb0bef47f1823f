use keyfold_array::Key;

use crate::{Env, EnvError, Frame, GoalRule, Outcome, Space, Step};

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
    /// `env` with episodes of at most `limit` steps. Panics if that is 0.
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
}

impl<E: Env> Env for TimeLimit<E> {
    type Observation = E::Observation;
    type Action = E::Action;

    fn observation_space(&self) -> Space {
        self.env.observation_space()
    }

    fn action_space(&self) -> Space {
        self.env.action_space()
    }

    fn reset(&mut self, key: Key) -> Result<E::Observation, EnvError> {
        self.elapsed = 0;
        self.env.reset(key)
    }

    #[inline]
    fn step(&mut self, action: E::Action, key: Key) -> Result<Step<E::Observation>, EnvError> {
        let mut step = self.env.step(action, key)?;
        self.elapsed += 1;
        if step.outcome == Outcome::Running && self.elapsed >= self.limit {
            step.outcome = Outcome::Truncated;
        }
        Ok(step)
    }

    fn action_mask(&self) -> Option<Vec<bool>> {
        self.env.action_mask()
    }

    fn max_episode_steps(&self) -> Option<u64> {
        let own = (self.limit < u64::MAX).then_some(self.limit);
        own.into_iter().chain(self.env.max_episode_steps()).min()
    }

    fn goal_rule(&self) -> Option<GoalRule> {
        self.env.goal_rule()
    }

    fn stacked_frames(&self) -> usize {
        self.env.stacked_frames()
    }

    fn save(&self) -> Option<Vec<u8>> {
        Some([&self.elapsed.to_le_bytes()[..], &self.env.save()?].concat())
    }

    fn restore(&mut self, saved: &[u8]) -> Result<(), EnvError> {
        let (elapsed, inner) = saved.split_first_chunk().ok_or("the saved time is cut off")?;
        self.elapsed = u64::from_le_bytes(*elapsed);
        self.env.restore(inner)
    }

    fn render(&self) -> Option<Frame> {
        self.env.render()
    }
}
