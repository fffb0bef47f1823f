use keyfold_array::Key;

use crate::{Env, EnvError, Frame, GoalRule, Space, Step};

/// Shows 0 for some elements of an environment's observations, so that an agent needs a
/// recurrent network or a frame stack.
///
/// ```
/// # use keyfold_envs::{*, array::Key};
/// let mut env = Hide::new(CartPole::v1(), &CartPole::VELOCITIES);
/// assert_eq!(env.reset(Key::new(0))?[1], 0.0);
/// # Ok::<(), EnvError>(())
/// ```
#[derive(Clone, Debug)]
pub struct Hide<E> {
    env: E,
    hidden: Vec<usize>,
}

impl<E: Env<Observation: AsMut<[f32]>>> Hide<E> {
    /// `env` without the elements at the positions `hidden`. Panics if a position is out of range.
    #[track_caller]
    pub fn new(env: E, hidden: &[usize]) -> Self {
        let space = env.observation_space();
        assert!(
            hidden.iter().all(|&at| at < space.shape().iter().product()),
            "Hide::new: {space} does not have all of the elements {hidden:?}"
        );
        Self { env, hidden: hidden.to_vec() }
    }

    fn hide(&self, observation: &mut E::Observation) {
        let values = observation.as_mut().iter_mut().enumerate();
        values.filter(|(at, _)| self.hidden.contains(at)).for_each(|(_, value)| *value = 0.0);
    }
}

impl<E: Env<Observation: AsMut<[f32]>>> Env for Hide<E> {
    type Observation = E::Observation;
    type Action = E::Action;

    delegate! {
        fn observation_space() -> Space;
        fn action_space() -> Space;
        fn action_mask() -> Option<Vec<bool>>;
        fn max_episode_steps() -> Option<u64>;
        fn goal_rule() -> Option<GoalRule>;
        fn stacked_frames() -> usize;
        fn save() -> Option<Vec<u8>>;
        fn render() -> Option<Frame>;
    }

    fn reset(&mut self, key: Key) -> Result<E::Observation, EnvError> {
        let mut first = self.env.reset(key)?;
        self.hide(&mut first);
        Ok(first)
    }

    fn step(&mut self, action: E::Action, key: Key) -> Result<Step<E::Observation>, EnvError> {
        let mut step = self.env.step(action, key)?;
        self.hide(&mut step.observation);
        Ok(step)
    }

    fn restore(&mut self, saved: &[u8]) -> Result<(), EnvError> {
        self.env.restore(saved)
    }
}
