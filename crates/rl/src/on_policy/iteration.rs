//! From a rollout to a batch.

use keyfold_array::prelude::*;
use keyfold_envs::Observations;

use super::batch::{Batch, Memories, value_network};
use super::collector::Notes;
use super::frames::Frames;
use crate::nn::{Inputs, Memory};
use crate::normalize::Scaling;
use crate::returns::{ValuedSteps, explained_variance};
use crate::{Metrics, Networks, Output, Rollout};

/// A rollout, with all that is needed to learn from it.
/// [`OnPolicy::new`](super::OnPolicy::new) has an example.
#[derive(Clone, Debug, Tree)]
#[non_exhaustive]
pub struct Iteration {
    pub(super) rollout: Rollout<Notes>,
    pub(super) frames: Frames,
    pub(super) scaling: Scaling,
    /// From before its first step.
    pub(super) memories: Memories,
    /// Those that collected it. They come from the agent inside compiled code, so that the call
    /// gets each parameter once and can update it in place.
    pub(super) networks: Option<Networks>,
    /// The share of the run that was done when the rollout began, for
    /// [`Schedule::trace`](crate::Schedule::trace).
    pub progress: Array,
    /// The step size at that time.
    pub learning_rate: Array,
    /// For any random choices in learning.
    pub key: Key,
}

impl Iteration {
    /// The steps, with the `[T, N]` advantages that `estimate` gives them.
    pub fn batch(&self, estimate: impl FnOnce(ValuedSteps<'_>) -> Array) -> Batch {
        let Rollout { extras: notes, results, .. } = &self.rollout;
        let mut batch = self.bare_batch();
        let values_after = |observations: &Observations, state: Option<Array>| {
            let inputs = batch.encoder.apply(self.frames.shown_by(observations));
            self.values(inputs.with_memory(state.map(going_on)))
        };
        // A critic takes whole sequences if it is recurrent.
        let values = match (&notes.values, batch.critic_memory()) {
            (Some(noted), _) => noted.clone(),
            (_, Some(memory)) => self.values(batch.inputs().with_memory(memory)),
            (_, None) => self.rollout.values(|observations| values_after(observations, None)),
        };
        batch.advantages = estimate(ValuedSteps {
            rewards: &self.scaling.rewards(&results.rewards),
            values: &values,
            next_values: &self.rollout.next_values(&values, self.critic_states(), values_after),
            terminated: &results.terminated,
            truncated: &results.truncated,
        });
        batch.old_log_probs = match &notes.policy {
            Some(policy) => policy.log_prob(&batch.actions),
            None => values.zeros_like(),
        };
        batch.returns = &batch.advantages + &values;
        batch.old_values = values;
        match batch.starts {
            Some(_) => batch,
            None => batch.with_steps(self.rollout.as_rows(&batch.steps())),
        }
    }

    /// `metrics`, with the learning rate and how well the values predicted `batch`.
    pub fn report(&self, batch: &Batch, metrics: Metrics) -> Metrics {
        metrics
            .with("train/explained_variance", explained_variance(&batch.old_values, &batch.returns))
            .with("train/learning_rate", self.learning_rate.clone())
    }

    /// `[T, N, units]`: the state that values come through after each step, if they are recurrent.
    pub(super) fn critic_states(&self) -> Option<Array> {
        let batch = self.bare_batch();
        let memory = batch.critic_memory()?;
        let shared = self.networks().shared.forward(batch.inputs().with_memory(memory));
        Some(value_network(self.networks())?.torso.forward(shared).memory?.state)
    }

    fn values(&self, inputs: Inputs) -> Array {
        let networks = self.networks();
        match networks.critics.first() {
            Some(critic) => critic.value(networks.shared.forward(inputs)),
            None if networks.actor.output == Output::Scores => {
                networks.act(inputs).scores().max_axis(-1)
            }
            None => inputs.features.sum_axis(-1).zeros_like(),
        }
    }

    fn networks(&self) -> &Networks {
        self.networks.as_ref().expect("the driver has supplied them")
    }

    fn bare_batch(&self) -> Batch {
        let Rollout { observations, actions, extras: notes, .. } = &self.rollout;
        let choices = notes.unclipped.as_ref().unwrap_or(actions).clone();
        let batch = Batch::new(self.scaling.encoder.clone(), observations.clone(), choices);
        let (frames, memories) = (self.frames.clone(), self.memories.clone());
        Batch { frames, memories, starts: notes.starts.clone(), ..batch }
    }
}

/// The memory for one more step of the same episodes.
fn going_on(state: Array) -> Memory {
    let starts = state.sum_axis(-1).zeros_like().astype(DType::Bool);
    Memory::new(state, starts)
}
