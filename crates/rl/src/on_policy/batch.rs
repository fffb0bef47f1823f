//! The steps that a loss is computed on.

use keyfold_array::prelude::*;
use keyfold_envs::Observations;

use super::frames::Frames;
use crate::nn::{Encoder, Inputs, Memory, Network};
use crate::{Networks, Output};

/// `[N, units]`: the states of the GRUs that actions and values come through. Those are one and
/// the same if it is shared, or if the values are the actor's scores.
#[derive(Clone, Debug, Default, Tree)]
pub(super) struct Memories {
    pub actor: Option<Array>,
    pub critic: Option<Array>,
}

impl Memories {
    pub fn first(networks: &Networks, envs: usize) -> Self {
        let first =
            |network: &Network| Some(network.gru_after(&networks.shared)?.first_state(&[envs]));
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

/// Steps to learn from. The public fields have a row for each, or for recurrent networks are
/// `[T, N, ...]`: one sequence from each environment.
#[derive(Clone, Debug, Tree)]
#[non_exhaustive]
pub struct Batch {
    /// Which may number `frames`.
    pub(super) observations: Observations,
    /// The choices made.
    pub actions: Array,
    /// Their log-probabilities under the policy that made them, if that is stochastic.
    pub old_log_probs: Array,
    /// The values of the observations at that time.
    pub old_values: Array,
    /// How much better they were than the critic expected.
    pub advantages: Array,
    /// The critic's targets.
    pub returns: Array,
    pub(super) encoder: Encoder,
    pub(super) frames: Frames,
    pub(super) memories: Memories,
    pub(super) starts: Option<Array>,
}

impl Batch {
    /// A batch for networks with no memory. Its numbers are scalar zeros until they are set.
    pub fn new(encoder: Encoder, observations: Observations, actions: Array) -> Self {
        let [old_log_probs, old_values, advantages, returns] = [0.0; 4].map(Array::from);
        let (frames, memories, starts) = Default::default();
        Self {
            observations,
            actions,
            old_log_probs,
            old_values,
            advantages,
            returns,
            encoder,
            frames,
            memories,
            starts,
        }
    }

    /// How many parts [`Self::select`] can choose from: the steps, or else the sequences.
    pub fn parts(&self) -> usize {
        self.actions.shape()[usize::from(self.starts.is_some())]
    }

    /// The parts at these `i32[n]` positions.
    #[must_use]
    #[track_caller]
    pub fn select(&self, parts: &Array) -> Self {
        let memories = tree::map(&self.memories, |state| state.get(parts));
        let pick = |leaf: &Array| {
            if self.starts.is_some() { leaf.get(s![.., parts]) } else { leaf.get(parts) }
        };
        Self { memories, ..self.with_steps(tree::map(&self.steps(), pick)) }
    }

    /// Without what has no leading axes of steps.
    pub(super) fn steps(&self) -> Self {
        let encoder = Encoder::new(self.encoder.encoding.clone());
        Self { encoder, frames: Frames::default(), memories: Memories::default(), ..self.clone() }
    }

    /// Other [`Self::steps`], with its own encoder and frames.
    pub(super) fn with_steps(&self, steps: Self) -> Self {
        Self { encoder: self.encoder.clone(), frames: self.frames.clone(), ..steps }
    }

    /// As the environments gave them.
    pub fn observations(&self) -> Observations {
        self.frames.shown_by(&self.observations)
    }

    /// The encoded observations, with the actor's memory.
    pub fn inputs(&self) -> Inputs {
        self.encoder.apply(self.observations()).with_memory(self.memory(&self.memories.actor))
    }

    /// What a critic with a GRU of its own remembers instead.
    pub fn critic_memory(&self) -> Option<Memory> {
        self.memory(&self.memories.critic)
    }

    fn memory(&self, state: &Option<Array>) -> Option<Memory> {
        Some(Memory::new(state.clone()?, self.starts.clone()?))
    }
}
