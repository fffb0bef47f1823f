//! The steps that a loss is computed on.

use keyfold_array::prelude::*;
use keyfold_envs::Observations;

use super::frames::Frames;
use crate::nn::{Encoder, Inputs, Memory, Network};
use crate::rollout::with_stand_ins;
use crate::{Networks, Output};

/// `[N, length]`: the recurrent states that actions and values come from. The two are equal if the
/// recurrent layers are shared, or if the values are the actor's scores.
#[derive(Clone, Debug, Default, Tree)]
pub(super) struct RecurrentStates {
    pub actor: Option<Array>,
    pub critic: Option<Array>,
}

impl RecurrentStates {
    pub fn first(networks: &Networks, envs: usize) -> Self {
        let first = |network: &Network| network.first_state_after(&networks.shared, &[envs]);
        Self {
            actor: first(&networks.actor.network),
            critic: value_network(networks).and_then(first),
        }
    }
}

/// The critic, or else an actor whose best score is a value.
pub(super) fn value_network(Networks { actor, critics, .. }: &Networks) -> Option<&Network> {
    critics.first().or((actor.output == Output::Scores).then_some(&actor.network))
}

/// All that the networks' inputs are made from.
#[derive(Clone, Debug, Tree)]
pub(super) struct RawInputs {
    /// Each stacked image is stored as indices into `frames`.
    pub observations: Observations,
    pub encoder: Encoder,
    pub frames: Frames,
    /// The recurrent states before the first step.
    pub recurrent_states: RecurrentStates,
    /// `bool[T, N]`: the first steps of episodes, if the networks are recurrent.
    pub starts: Option<Array>,
    /// `bool[T, N]`: the rows that exist, if the networks are recurrent and some rows may be missing.
    /// Each missing row then stands for another row, which the networks pick after their recurrent
    /// layers.
    pub exists: Option<Array>,
}

/// The rows of a tree's `[T, N, ...]` leaves at these flat `positions`.
fn rows_at<T: Tree>(steps: &T, positions: &Array) -> T {
    tree::map(steps, |leaf| {
        leaf.reshape([&[positions.size()], &leaf.shape()[2..]].concat()).get(positions)
    })
}

impl RawInputs {
    pub fn inputs(&self) -> Inputs {
        let inputs = self.encoder.apply(self.frames.shown_by(&self.observations));
        let mut inputs = inputs.with_memory(self.memory(&self.recurrent_states.actor));
        if let Some(positions) = self.exists.as_ref().map(with_stand_ins) {
            inputs.mask = rows_at(&inputs.mask, &positions);
            inputs.positions = Some(positions);
        }
        inputs
    }

    pub fn critic_memory(&self) -> Option<Memory> {
        self.memory(&self.recurrent_states.critic)
    }

    fn memory(&self, state: &Option<Array>) -> Option<Memory> {
        Some(Memory::new(state.clone()?, self.starts.clone()?))
    }
}

/// Steps to learn from. Each public field has a row for each step. For recurrent networks the
/// fields are `[T, N, ...]`, with one sequence from each environment.
#[derive(Clone, Debug, Tree)]
#[non_exhaustive]
pub struct Batch {
    pub(super) raw_inputs: RawInputs,
    /// The choices made.
    pub actions: Array,
    /// The log-probabilities of the choices under the policy that made them, if it is stochastic.
    pub old_log_probs: Array,
    /// The values of the observations at that time.
    pub old_values: Array,
    /// How much better the choices were than the critic expected.
    pub advantages: Array,
    /// The critic's targets.
    pub returns: Array,
}

impl Batch {
    /// A batch of these fields, for networks that are not recurrent.
    pub fn new(
        encoder: Encoder,
        observations: Observations,
        actions: Array,
        old_log_probs: Array,
        old_values: Array,
        advantages: Array,
        returns: Array,
    ) -> Self {
        let raw_inputs = RawInputs {
            observations,
            encoder,
            frames: Frames::default(),
            recurrent_states: RecurrentStates::default(),
            starts: None,
            exists: None,
        };
        Self { raw_inputs, actions, old_log_probs, old_values, advantages, returns }
    }

    /// How many parts [`Self::select`] can choose from: the steps, or else the sequences.
    pub fn parts(&self) -> usize {
        self.actions.shape()[usize::from(self.raw_inputs.starts.is_some())]
    }

    /// The parts at these `i32[n]` positions.
    #[must_use]
    #[track_caller]
    pub fn select(&self, parts: &Array) -> Self {
        let recurrent_states =
            tree::map(&self.raw_inputs.recurrent_states, |state| state.get(parts));
        let mut selected = self.map_steps(|leaf| match self.raw_inputs.starts {
            Some(_) => leaf.get(s![.., parts]),
            None => leaf.get(parts),
        });
        selected.raw_inputs.recurrent_states = recurrent_states;
        let Some(positions) = selected.raw_inputs.exists.as_ref().map(with_stand_ins) else {
            return selected;
        };
        let filled = selected.map_steps(|leaf| rows_at(leaf, &positions));
        Self { raw_inputs: selected.raw_inputs, ..filled }
    }

    /// The batch with `change` applied to each array whose leading axes are the steps.
    pub(super) fn map_steps(&self, change: impl Fn(&Array) -> Array) -> Self {
        Self {
            raw_inputs: RawInputs {
                observations: tree::map(&self.raw_inputs.observations, &change),
                starts: self.raw_inputs.starts.as_ref().map(&change),
                exists: self.raw_inputs.exists.as_ref().map(&change),
                ..self.raw_inputs.clone()
            },
            actions: change(&self.actions),
            old_log_probs: change(&self.old_log_probs),
            old_values: change(&self.old_values),
            advantages: change(&self.advantages),
            returns: change(&self.returns),
        }
    }

    /// The observations as the environments gave them.
    pub fn observations(&self) -> Observations {
        let RawInputs { frames, observations, exists, .. } = &self.raw_inputs;
        let filled = exists.as_ref().map(|exists| rows_at(observations, &with_stand_ins(exists)));
        frames.shown_by(filled.as_ref().unwrap_or(observations))
    }

    /// The encoded observations, with the actor's recurrent state.
    pub fn inputs(&self) -> Inputs {
        self.raw_inputs.inputs()
    }

    /// The recurrent state of a critic that has recurrent layers of its own.
    pub fn critic_memory(&self) -> Option<Memory> {
        self.raw_inputs.critic_memory()
    }
}
