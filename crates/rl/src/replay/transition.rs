use keyfold_array::{Array, Tree};
use keyfold_envs::Space;

use super::fields::sealed::{Data, Room, Sources, Targets};
use super::{Field, FieldMut};

/// One step, or a batch of them: the usual record.
///
/// With arrays for fields, it is what a buffer samples. With slices and scalars it can be added,
/// and with mutable slices sampled into, neither of which allocates.
#[derive(Clone, Copy, Debug, PartialEq, Tree)]
pub struct Transition<O = Array, A = Array, R = Array, F = Array> {
    /// What the agent saw.
    pub observation: O,
    /// The action that the agent took.
    pub action: A,
    /// What the action earned: an `f32`.
    pub reward: R,
    /// What the action led to, before any reset.
    pub next_observation: O,
    /// Whether the task ended there: a `bool`.
    pub terminated: F,
    /// Whether the episode was cut off there: a `bool`.
    pub truncated: F,
}

impl<O: Clone> Transition<O> {
    /// An example record, with observations and actions of these shapes and types. An observation
    /// may be any tree, such as [`Observations`](keyfold_envs::Observations).
    pub fn like(observation: O, action: Array) -> Self {
        let reward = Array::from(0.0);
        let [terminated, truncated] = [false; 2].map(Array::from);
        Self {
            observation: observation.clone(),
            action,
            reward,
            next_observation: observation,
            terminated,
            truncated,
        }
    }
}

impl Transition {
    /// An example record for an environment's spaces. Panics if either space is a dictionary.
    ///
    /// ```
    /// # use keyfold_rl::{envs::*, replay::Transition};
    /// let env = CartPole::v1();
    /// let example = Transition::for_spaces(&env.observation_space(), &env.action_space());
    /// assert_eq!(example.observation.shape(), [4]);
    /// ```
    pub fn for_spaces(observations: &Space, actions: &Space) -> Self {
        let [observation, action] =
            [observations, actions].map(|space| Array::zeros_as(space.shape(), space.dtype()));
        Self::like(observation, action)
    }
}

impl<O: Field, A: Field, R: Field, F: Field> Sources<Transition> for Transition<O, A, R, F> {
    #[inline]
    fn visit(&self, mut visit: impl FnMut(Data)) {
        visit(self.observation.data());
        visit(self.action.data());
        visit(self.reward.data());
        visit(self.next_observation.data());
        visit(self.terminated.data());
        visit(self.truncated.data());
    }
}

impl<O: FieldMut, A: FieldMut, R: FieldMut, F: FieldMut> Targets<Transition>
    for Transition<O, A, R, F>
{
    fn visit(&mut self, mut visit: impl FnMut(Room)) {
        visit(self.observation.room());
        visit(self.action.room());
        visit(self.reward.room());
        visit(self.next_observation.room());
        visit(self.terminated.room());
        visit(self.truncated.room());
    }
}
