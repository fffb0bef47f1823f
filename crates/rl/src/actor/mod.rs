//! Networks that choose actions.

mod conversion;
mod pass;

use std::sync::Arc;

use keyfold_array::prelude::*;
use keyfold_array::{Device, device_put};
use keyfold_envs::Space;
use serde::{Deserialize, Serialize};

pub use self::pass::ActorPass;
use crate::nn::{Inputs, Network};

/// What an actor's outputs mean.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Output {
    /// A logit for each discrete action, or for each value of each integer of a multi-discrete one.
    Logits,
    /// A score for each discrete action, the best of which is taken.
    Scores,
    /// The means of a Gaussian in the environment's units. Actions are clipped to its bounds. If
    /// the actions have discrete parts too, the logits of the discrete parts come first.
    Means,
    /// As `Means`, in units that run from -1 to 1 over each action's
    /// [range](keyfold_envs::Bounds::ranges).
    ScaledMeans,
    /// As `ScaledMeans`, after a `tanh` that keeps the means within the range.
    TanhMeans,
    /// The means of a Gaussian whose draws are squashed. Unless the actor has a `log_std`, the
    /// logarithms of the standard deviations follow the means, and are clipped to this range.
    Squashed([f64; 2]),
    /// Actions that are squashed.
    Tanh,
}

impl Output {
    /// Whether the choices are a Gaussian's own draws, which their actions clip.
    pub fn is_clipped(self) -> bool {
        matches!(self, Self::Means | Self::ScaledMeans | Self::TanhMeans)
    }

    /// Whether a greedy continuous choice is the `tanh` of the outputs.
    pub fn squashes_means(self) -> bool {
        matches!(self, Self::TanhMeans | Self::Squashed(_) | Self::Tanh)
    }
}

/// A network, and how its outputs become actions.
///
/// An actor deals in *choices*: integers for discrete actions, and otherwise vectors, from -1 to 1 if
/// squashed. The choices of mixed actions are [flat](Space::flat). [`Self::to_actions`] converts
/// choices to the environment's units.
///
/// ```
/// # use keyfold_rl::{*, array::prelude::*, envs::Space, nn::*};
/// let network = Architecture::default().build(Key::new(0), BodySpec::new(Role::Actor, 3), 1);
/// let actor = Actor::new(network, Output::Tanh, &Space::bounded([0.0], [10.0]));
/// assert_eq!(actor.to_actions(&Array::from([[-1.0], [0.0], [1.0]])), Array::from([[0.0], [5.0], [10.0]]));
/// ```
#[derive(Clone, Debug, Tree)]
#[non_exhaustive]
pub struct Actor {
    /// From features to outputs.
    pub network: Network,
    /// The logarithms of learnt standard deviations: `[width]`, or `[hidden, width]` for state-dependent
    /// noise (gSDE; Raffin et al. 2021, arXiv:2005.05719).
    pub log_std: Option<Array>,
    /// Whether a noise weight's standard deviation above 1 is `1 + ln(1 + log_std)`, which cannot
    /// explode.
    #[tree(static)]
    pub sde_expln: bool,
    /// What the outputs mean.
    #[tree(static)]
    pub output: Output,
    #[tree(static)]
    actions: Arc<Space>,
}

impl Actor {
    /// The bound on a mean that is squashed after state-dependent noise, which could otherwise
    /// saturate for good.
    pub const SDE_MEAN_LIMIT: f64 = 2.0;

    /// An actor for these `actions`, with no `log_std`.
    pub fn new(network: Network, output: Output, actions: &Space) -> Self {
        Self {
            network,
            log_std: None,
            sde_expln: false,
            output,
            actions: Arc::new(actions.clone()),
        }
    }

    /// With a `log_std` for each continuous value of an action, which is `initial` at first.
    #[must_use]
    pub fn with_log_std(self, initial: f64) -> Self {
        let means = self.network.head.bias.get(s![self.actions.choices()..]);
        Self { log_std: Some(means.full_like(initial)), ..self }
    }

    /// With state-dependent noise, whose `log_std` is `initial` everywhere at first.
    #[must_use]
    pub fn with_sde(self, initial: f64) -> Self {
        let means = self.network.head.weight.get(s![.., self.actions.choices()..]);
        Self { log_std: Some(means.full_like(initial)), ..self }
    }

    /// The actions that it takes.
    pub fn action_space(&self) -> &Space {
        &self.actions
    }

    /// What it makes of `[...]` inputs.
    #[track_caller]
    pub fn forward(&self, inputs: impl Into<Inputs>) -> ActorPass<'_> {
        ActorPass::new(self, self.network.torso.forward(inputs))
    }

    /// As [`Self::forward`], in [training](crate::nn::Body::train).
    #[track_caller]
    pub fn train(&mut self, inputs: impl Into<Inputs>) -> ActorPass<'_> {
        let hidden = self.network.torso.train(inputs);
        ActorPass::new(self, hidden)
    }

    /// Whether it has a distribution of its own to draw from.
    pub fn is_stochastic(&self) -> bool {
        !matches!(self.output, Output::Scores | Output::Tanh)
    }

    /// Whether its noise is state-dependent.
    pub fn has_sde(&self) -> bool {
        self.log_std.as_ref().is_some_and(|log_std| log_std.ndim() == 2)
    }

    /// `[envs, hidden, width]`: standard normal weights for each environment to hold for a while,
    /// if the noise is state-dependent.
    pub fn draw_sde(&self, key: Key, envs: usize) -> Option<Array> {
        let log_std = self.log_std.as_ref().filter(|_| self.has_sde())?;
        Some(random::normal(key, [&[envs], log_std.shape()].concat()))
    }

    /// Choices as actions in the shape and the bounds of the action space.
    #[track_caller]
    pub fn to_actions(&self, choices: &Array) -> Array {
        to_actions(choices, &self.actions, self.output)
    }

    /// `[width]` each: the action that a continuous choice of 0 stands for, and the distance from there
    /// to the action of a choice of 1.
    pub fn units(&self) -> Option<[Array; 2]> {
        units(&self.actions, self.output, self.network.head.bias.device())
    }
}

/// A `half` of [`Actor::units`] to divide by: an action with only one value has no units.
pub(crate) fn nonzero(half: &Array) -> Array {
    where_(half.greater(0), half, 1)
}

fn units(space: &Space, output: Output, device: Device) -> Option<[Array; 2]> {
    let Some(Space::Box(bounds)) = space.floats() else { return None };
    let ends = match output {
        Output::Means => [-1.0, 1.0].map(|end| vec![end; bounds.low().len()]),
        Output::ScaledMeans | Output::TanhMeans => bounds.ranges(),
        _ => [bounds.low().into(), bounds.high().into()],
    };
    let [low, high] = ends.map(|ends: Vec<f32>| device_put(&Array::from(ends), device));
    Some([0.5 * &low + 0.5 * &high, 0.5 * &high - 0.5 * &low])
}

#[track_caller]
pub(crate) fn to_actions(choices: &Array, space: &Space, output: Output) -> Array {
    if let (Space::Dict(_), Some(floats)) = (space, space.floats()) {
        return with_floats(choices, space, |choices| to_actions(choices, &floats, output));
    }
    let Space::Box(bounds) = space else { return choices.clone() };
    let [low, high] =
        [bounds.low(), bounds.high()].map(|ends| device_put(&Array::from(ends), choices.device()));
    let actions = match units(space, output, choices.device()) {
        Some([middle, half]) if output != Output::Means => middle + half * choices,
        _ => choices.clone(),
    };
    let batch = &choices.shape()[..choices.ndim() - 1];
    actions.clip(low, high).reshape([batch, &space.shape()].concat())
}

/// The choices that `actions` stand for, apart from any clipping.
#[track_caller]
pub(crate) fn to_choices(actions: &Array, space: &Space, output: Output) -> Array {
    let Some([middle, half]) = units(space, output, actions.device()) else {
        return actions.clone();
    };
    let scaled = |floats: &Array| (floats - &middle) / nonzero(&half);
    if let Space::Dict(_) = space {
        return with_floats(actions, space, scaled);
    }
    let batch = &actions.shape()[..actions.ndim() - space.shape().len()];
    scaled(&actions.reshape([batch, half.shape()].concat()))
}

/// Flat mixed actions, with `change` of their continuous values.
fn with_floats(flat: &Array, space: &Space, change: impl FnOnce(&Array) -> Array) -> Array {
    let halves = flat.split_at([space.integers().count()], -1);
    Array::concatenate(&[&halves[0], &change(&halves[1])], -1)
}
