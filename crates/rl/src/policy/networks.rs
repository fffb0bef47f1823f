use keyfold_array::{Array, Tree};

use crate::nn::{Inputs, Network, Torso};
use crate::{Actor, ActorPass};

/// What a driver needs of an algorithm's parameters, to act and to make a [`Policy`](super::Policy).
///
/// ```
/// # use keyfold_rl::{*, array::prelude::*, envs::Space, nn::*};
/// let scores = Architecture::default().build(Key::new(0), BodySpec::new(Role::Actor, 3), 2);
/// let networks = Networks::new(Torso::default(), Actor::new(scores, Output::Scores, &Space::Discrete(2)), []);
/// assert_eq!(networks.act(&Array::ones([5, 3])).greedy().shape(), [5]);
/// ```
#[derive(Clone, Debug, Tree)]
#[non_exhaustive]
pub struct Networks {
    /// The torso that the inputs go through first, from a
    /// [`NetworkBuilder`](crate::nn::NetworkBuilder).
    pub shared: Torso,
    /// From the shared features to choices.
    pub actor: Actor,
    /// From the shared features to values, as in a [`Critic`](super::Critic).
    pub critics: Vec<Network>,
    /// From the shared features and a continuous choice to a value, if `critics` give the values of
    /// states and the algorithm learns both.
    pub action_critics: Vec<Network>,
    /// `[atoms]`: the returns that the critics' outputs are the logits of, if they are categorical.
    pub support: Option<Array>,
}

impl Networks {
    /// The networks with these fields.
    pub fn new(shared: Torso, actor: Actor, critics: impl IntoIterator<Item = Network>) -> Self {
        Self {
            shared,
            actor,
            critics: critics.into_iter().collect(),
            action_critics: Vec::new(),
            support: None,
        }
    }

    /// With critics whose outputs are the logits of the `[atoms]` returns in `support`.
    #[must_use]
    pub fn with_support(self, support: Array) -> Self {
        Self { support: Some(support), ..self }
    }

    /// What the actor makes of `[...]` encoded observations.
    #[track_caller]
    pub fn act(&self, inputs: impl Into<Inputs>) -> ActorPass<'_> {
        self.actor.forward(self.shared.forward(inputs))
    }
}
