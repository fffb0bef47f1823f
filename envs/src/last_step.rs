//! Showing an agent its last action and its last reward.

use serde::{Deserialize, Serialize};

use crate::batch::{Rows, WrappedBatch, Wrapper};
use crate::{EnvError, Interface, Space, StepBuffers};

/// Which results of the last step become further parts of each observation. Both are zeros at the
/// start of an episode.
///
/// `last_action` is a vector, in which each integer of the action is one-hot. `last_reward` is
/// `[1]`. An observation that had no parts becomes the part `observation`.
///
/// ```
/// # use keyfold_envs::{*, array::*};
/// let shown = LastStep { action: true, reward: false };
/// let factory = EnvFactory::new(|| Ok(CartPole::v1())).with_last_step(shown);
/// let mut envs = VecEnv::new(&factory, 1, Key::new(0))?;
/// envs.step(&Array::from([1]))?;
/// assert_eq!(envs.observations()["last_action"], Array::from([[0.0, 1.0]]));
/// # Ok::<(), VecEnvError>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LastStep {
    /// Whether there is a part `last_action`.
    pub action: bool,
    /// Whether there is a part `last_reward`.
    pub reward: bool,
}

/// The name that an observation without parts gets.
pub(crate) const OWN_PART: &str = "observation";

fn action_width(actions: &Space) -> usize {
    actions.choices() + actions.floats().map_or(0, |floats| floats.shape().iter().product())
}

impl LastStep {
    /// Whether nothing is added.
    pub fn is_empty(&self) -> bool {
        !self.action && !self.reward
    }

    /// The names and spaces of the added parts.
    pub(crate) fn parts(self, actions: &Space) -> impl Iterator<Item = (&'static str, Space)> {
        let action =
            self.action.then(|| ("last_action", Space::unbounded([action_width(actions)])));
        action.into_iter().chain(self.reward.then(|| ("last_reward", Space::unbounded([1]))))
    }

    /// The space of `observations` with the added parts.
    pub(crate) fn space(self, observations: &Space, actions: &Space) -> Space {
        let own = observations
            .parts()
            .map(|(name, part)| (if name.is_empty() { OWN_PART } else { name }, part.clone()));
        let added = self.parts(actions).map(|(name, part)| (name as &str, part));
        Space::dict(own.chain(added))
    }

    /// Appends the added parts to an `observation`. `step` is the action's bytes and the reward, or
    /// `None` at the start of an episode.
    pub(crate) fn append(
        self,
        actions: &Space,
        step: Option<(&[u8], f32)>,
        observation: &mut Vec<u8>,
    ) {
        let Some((action, reward)) = step else {
            let floats =
                usize::from(self.action) * action_width(actions) + usize::from(self.reward);
            return observation.resize(observation.len() + size_of::<f32>() * floats, 0);
        };
        for (_, part, bytes) in actions.split(action).filter(|_| self.action) {
            match part.choices() {
                0 => observation.extend_from_slice(bytes),
                _ => part.append_one_hot(bytes, observation),
            }
        }
        if self.reward {
            observation.extend(reward.to_ne_bytes());
        }
    }

    pub(crate) fn wrap(self, batch: &mut WrappedBatch) -> Result<(), EnvError> {
        let actions = batch.action_space.clone();
        let plain = || Interface::of(&batch.observation_space, &actions);
        let interface = batch.interface.as_deref().cloned().unwrap_or_else(plain);
        ensure!(
            interface.frame_stack == 1 && interface.last_step.is_empty(),
            "the last step can be added only once, and only before any frame stack"
        );
        for (name, _) in self.parts(&actions) {
            let is_taken = batch.observation_space.parts().any(|own| own.0 == name);
            ensure!(!is_taken, "its observations already have a part `{name}`; leave that key out");
        }
        batch.interface = Some(interface.with_last_step(self, &actions).into());
        batch.observation_space = self.space(&batch.observation_space, &actions);
        batch.wrappers.push(Box::new(Appender { shown: self, actions, observations: Vec::new() }));
        Ok(())
    }
}

struct Appender {
    shown: LastStep,
    actions: Space,
    /// The buffer that the longer observations are written to. It then trades places with the
    /// batch's buffer.
    observations: Vec<u8>,
}

impl Wrapper for Appender {
    fn after_reset(&mut self, _: usize, row: &mut Rows) -> Result<(), EnvError> {
        self.shown.append(&self.actions, None, &mut row.observations);
        Ok(())
    }

    fn after_step(&mut self, actions: &[u8], buffers: &mut StepBuffers) -> Result<(), EnvError> {
        self.observations.clear();
        let steps = actions.chunks(self.actions.bytes()).zip(&buffers.reports);
        for (env, (action, report)) in steps.enumerate() {
            self.observations.extend_from_slice(buffers.rows.observation(env));
            self.shown.append(&self.actions, Some((action, report.reward)), &mut self.observations);
        }
        std::mem::swap(&mut buffers.rows.observations, &mut self.observations);
        Ok(())
    }

    fn save(&self, _: usize) -> Option<Vec<u8>> {
        Some(Vec::new())
    }

    fn restore<'a>(&mut self, _: usize, saved: &'a [u8]) -> Result<&'a [u8], EnvError> {
        Ok(saved)
    }
}
