//! From a rollout to a batch.

use keyfold_array::prelude::*;
use keyfold_envs::Observations;

use super::batch::{Batch, RawInputs, RecurrentStates, value_network};
use super::collector::ActorOutputs;
use super::frames::Frames;
use crate::nn::{Inputs, Memory};
use crate::normalize::Scaling;
use crate::returns::{ValuedSteps, explained_variance};
use crate::rollout::with_stand_ins;
use crate::{Metrics, Networks, Output, Rollout};

/// A rollout, with all that is needed to learn from it.
/// [`OnPolicy::new`](super::OnPolicy::new) has an example.
#[derive(Clone, Debug, Tree)]
#[non_exhaustive]
pub struct Iteration {
    pub(super) rollout: Rollout<ActorOutputs>,
    pub(super) frames: Frames,
    pub(super) scaling: Scaling,
    /// The state of a recurrent critic before the rollout's first step.
    pub(super) critic_state: Option<Array>,
    /// The networks that collected the rollout.
    pub(super) networks: Networks,
    /// The share of the run that was done when the rollout began, for
    /// [`Schedule::trace`](crate::Schedule::trace).
    pub progress: Array,
    /// The learning rate at that time.
    pub learning_rate: Array,
    /// The key for any random choices in learning.
    pub key: Key,
}

impl Iteration {
    /// The steps, with the `[T, N]` advantages that `estimate` gives them.
    pub fn batch(&self, estimate: impl FnOnce(ValuedSteps<'_>) -> Array) -> Batch {
        let Rollout { actions, extras: outputs, results, .. } = &self.rollout;
        let raw_inputs = self.raw_inputs();
        let values_after = |observations: &Observations, state: Option<Array>| {
            let inputs = raw_inputs.encoder.apply(self.frames.shown_by(observations));
            self.values(inputs.with_memory(state.map(continuing)))
        };
        // A recurrent critic takes complete sequences.
        let values = match (&outputs.values, raw_inputs.critic_memory()) {
            (Some(noted), _) => noted.clone(),
            (_, Some(memory)) => self.values(raw_inputs.inputs().with_memory(memory)),
            (_, None) => self.rollout.values(|observations| values_after(observations, None)),
        };
        let advantages = estimate(ValuedSteps {
            rewards: &self.scaling.rewards(&results.rewards),
            values: &values,
            next_values: &self.rollout.next_values(&values, self.critic_states(), values_after),
            terminated: &results.terminated,
            truncated: &results.truncated,
        });
        let actions = outputs.unclipped.as_ref().unwrap_or(actions).clone();
        let old_log_probs = match &outputs.policy {
            Some(policy) => policy.log_prob(&actions),
            None => values.zeros_like(),
        };
        let returns = &advantages + &values;
        let mut batch =
            Batch { raw_inputs, actions, old_log_probs, old_values: values, advantages, returns };
        if outputs.starts.is_some() {
            let Some(exists) = &self.rollout.exists else { return batch };
            batch.raw_inputs.exists = Some(exists.clone());
            // No minibatch may be made only of agents that have no rows.
            return batch.select(&with_stand_ins(&exists.any_axis(0)));
        }
        let batch = batch.map_steps(|leaf| self.rollout.as_rows(leaf));
        self.rollout.existing_rows().map_or_else(|| batch.clone(), |rows| batch.select(&rows))
    }

    /// `metrics`, with the learning rate and how well the values predicted `batch`.
    pub fn report(&self, batch: &Batch, metrics: Metrics) -> Metrics {
        metrics
            .with("train/explained_variance", explained_variance(&batch.old_values, &batch.returns))
            .with("train/learning_rate", self.learning_rate.clone())
    }

    /// `[N, length]`: the recurrent state of the values after each column's last row.
    pub(super) fn last_critic_state(&self) -> Option<Array> {
        let states = self.critic_states()?;
        let Some(exists) = &self.rollout.exists else { return Some(states.get(-1)) };
        let from_the_first =
            Array::concatenate(&[self.critic_state.as_ref()?.expand_dims(0), states], 0);
        let rows = exists.astype(DType::I32).sum_axis(0);
        Some(from_the_first.get(s![&rows, Array::arange(rows.size())]))
    }

    /// `[T, N, length]`: the recurrent state of the values after each step, if they have a state.
    fn critic_states(&self) -> Option<Array> {
        if let Some(noted) = &self.rollout.extras.value_states {
            return Some(noted.clone());
        }
        let raw_inputs = self.raw_inputs();
        let memory = raw_inputs.critic_memory()?;
        let shared = self.networks.shared.forward(raw_inputs.inputs().with_memory(memory));
        Some(value_network(&self.networks)?.torso.forward(shared).memory?.state)
    }

    fn values(&self, inputs: Inputs) -> Array {
        let networks = &self.networks;
        match networks.critics.first() {
            Some(critic) => critic.value(networks.shared.forward(inputs)),
            None if networks.actor.output == Output::Scores => {
                networks.act(inputs).scores().max_axis(-1)
            }
            None => inputs.features.sum_axis(-1).zeros_like(),
        }
    }

    fn raw_inputs(&self) -> RawInputs {
        RawInputs {
            observations: self.rollout.observations.clone(),
            encoder: self.scaling.encoder.clone(),
            frames: self.frames.clone(),
            recurrent_states: RecurrentStates {
                actor: self.rollout.actor_state.clone(),
                critic: self.critic_state.clone(),
            },
            starts: self.rollout.extras.starts.clone(),
            exists: None,
        }
    }
}

/// The recurrent state for one more step of the same episodes.
fn continuing(state: Array) -> Memory {
    let starts = state.sum_axis(-1).zeros_like().astype(DType::Bool);
    Memory::new(state, starts)
}
