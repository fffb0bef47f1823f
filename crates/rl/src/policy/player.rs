use keyfold_array::{Array, Key};
use keyfold_envs::Observations;

use super::Policy;
use crate::nn::Memory;

/// A policy at play in some environments, with the recurrent state of their episodes.
///
/// ```
/// # use keyfold_rl::{*, array::Key, envs::*, nn::Architecture};
/// let factory = EnvFactory::new(|| Ok(CartPole::v1()));
/// let mut setup = Setup::new(1000, 4);
/// setup.network = Architecture::default().with_gru(16);
/// let mut player = Player::new(Trainer::new(&factory, &setup, 0, &PpoConfig::default())?.policy());
/// let mut envs = VecEnv::new(&factory, 2, Key::new(0))?;
/// for _ in 0..10 {
///     envs.step(&player.act(envs.observations(), envs.starts()))?;
/// }
/// # Ok::<(), TrainError>(())
/// ```
#[derive(Clone, Debug)]
pub struct Player {
    policy: Policy,
    state: Option<Array>,
    key: Option<Key>,
}

impl Player {
    /// A player that acts greedily.
    pub fn new(policy: Policy) -> Self {
        Self { policy, state: None, key: None }
    }

    /// With actions that are drawn, as in [`Policy::sample`].
    #[must_use]
    pub fn sampling(self, key: Key) -> Self {
        Self { key: Some(key), ..self }
    }

    /// The actions for `[...]` observations. `starts` is `bool[...]`, and marks the first observation
    /// of each episode. Panics as [`Policy::step`] does, or if a recurrent policy's `[...]` changes.
    #[track_caller]
    pub fn act(&mut self, observations: impl Into<Observations>, starts: &Array) -> Array {
        let state = self.state.take().or_else(|| self.policy.first_state(starts.shape()));
        let memory = state.map(|state| Memory::new(state, starts.clone()));
        let actions;
        (actions, self.state) =
            self.policy.step(observations, memory, self.key.as_mut().map(Key::fresh));
        actions
    }
}
