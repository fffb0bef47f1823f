//! From a rollout to the steps that a loss is computed on.

use keyfold_array::prelude::*;
use keyfold_envs::Observations;

use super::Params;
use crate::distributions::Distribution;
use crate::nn::{Encoder, Inputs, Memory};
use crate::normalize::Scaling;
use crate::returns::{ValuedSteps, explained_variance};
use crate::{Metrics, Rollout};

/// What an actor noted as it acted.
#[derive(Clone, Debug, Tree)]
pub(super) struct Choice {
    /// Continuous choices before they were clipped. Discrete ones are the actions themselves.
    pub unclipped: Option<Array>,
    pub policy: Distribution,
    /// Whether its episode had just begun, if it is recurrent.
    pub starts: Option<Array>,
}

/// `[N, units]`: the states of recurrent networks.
#[derive(Clone, Debug, Default, Tree)]
pub(super) struct States {
    pub actor: Option<Array>,
    pub critic: Option<Array>,
}

/// A rollout, with all that is needed to learn from it.
#[derive(Clone, Debug, Tree)]
#[non_exhaustive]
pub struct Lesson {
    pub(super) rollout: Rollout<Choice>,
    pub(super) scaling: Scaling,
    /// From before its first step.
    pub(super) states: States,
    /// The share of the run that was done when the rollout began, for
    /// [`Schedule::trace`](crate::Schedule::trace).
    pub progress: Array,
    /// The step size at that time.
    pub learning_rate: Array,
    /// For any random choices in learning.
    pub key: Key,
}

/// Steps to learn from. The public fields have a row for each, or for recurrent networks are
/// `[T, N, ...]`: one sequence from each environment.
#[derive(Clone, Debug, Tree)]
#[non_exhaustive]
pub struct Batch {
    /// As the environments gave them.
    pub observations: Observations,
    /// The choices made.
    pub actions: Array,
    /// Their log-probabilities under the policy that made them.
    pub old_log_probs: Array,
    /// The values of the observations at that time.
    pub old_values: Array,
    /// How much better they were than the critic expected.
    pub advantages: Array,
    /// The critic's targets.
    pub returns: Array,
    encoder: Encoder,
    states: States,
    starts: Option<Array>,
}

impl Batch {
    /// A batch for networks with no memory. Its numbers are scalar zeros until they are set.
    pub fn new(encoder: Encoder, observations: Observations, actions: Array) -> Self {
        let [old_log_probs, old_values, advantages, returns] = [0.0; 4].map(Array::from);
        let (states, starts) = Default::default();
        Self {
            observations,
            actions,
            old_log_probs,
            old_values,
            advantages,
            returns,
            encoder,
            states,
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
        let (encoder, states) =
            (self.encoder.clone(), tree::map(&self.states, |state| state.get(parts)));
        let pick = |leaf: &Array| {
            if self.starts.is_some() { leaf.get(s![.., parts]) } else { leaf.get(parts) }
        };
        Self { encoder, states, ..tree::map(&self.steps(), pick) }
    }

    /// Without what has no leading axes of steps.
    fn steps(&self) -> Self {
        let encoder = Encoder::new(self.encoder.encoding.clone());
        Self { encoder, states: States::default(), ..self.clone() }
    }

    /// What the actor is given.
    pub fn actor_inputs(&self) -> Inputs {
        self.inputs(&self.states.actor)
    }

    /// What the critic is given.
    pub fn critic_inputs(&self) -> Inputs {
        self.inputs(&self.states.critic)
    }

    fn inputs(&self, state: &Option<Array>) -> Inputs {
        let memory = state.clone().zip(self.starts.clone());
        self.encoder
            .apply(&self.observations)
            .with_memory(memory.map(|(state, starts)| Memory { state, starts }))
    }
}

impl Lesson {
    /// The steps, with the `[T, N]` advantages that `estimate` gives them.
    pub fn batch(&self, params: &Params, estimate: impl FnOnce(ValuedSteps<'_>) -> Array) -> Batch {
        let (Rollout { extras, results, .. }, mut batch) = (&self.rollout, self.bare_batch());
        let states = self.critic_states(params);
        let value_after = |observations: &Observations, state: Option<Array>| {
            let goes_on = |state: Array| {
                let starts = state.sum_axis(-1).zeros_like().astype(DType::Bool);
                Memory { state, starts }
            };
            params.values_of(&batch.encoder.apply(observations).with_memory(state.map(goes_on)))
        };
        let values = match states {
            Some(_) => params.values(&batch),
            None => self.rollout.values(|observations| value_after(observations, None)),
        };
        batch.advantages = estimate(ValuedSteps {
            rewards: &self.scaling.rewards(&results.rewards),
            values: &values,
            next_values: &self.rollout.next_values(&values, states, value_after),
            terminated: &results.terminated,
            truncated: &results.truncated,
        });
        batch.old_log_probs = extras.policy.log_prob(&batch.actions);
        (batch.returns, batch.old_values) = (&batch.advantages + &values, values);
        match batch.starts {
            Some(_) => batch,
            None => {
                Batch { encoder: batch.encoder.clone(), ..self.rollout.as_rows(&batch.steps()) }
            }
        }
    }

    fn bare_batch(&self) -> Batch {
        let Rollout { observations, actions, extras, .. } = &self.rollout;
        let choices = extras.unclipped.as_ref().unwrap_or(actions).clone();
        let batch = Batch::new(self.scaling.encoder.clone(), observations.clone(), choices);
        Batch { states: self.states.clone(), starts: extras.starts.clone(), ..batch }
    }

    /// `[T, N, units]`: a recurrent critic's state after each step.
    pub(super) fn critic_states(&self, params: &Params) -> Option<Array> {
        params.critic.as_ref()?.next_state(self.bare_batch().critic_inputs())
    }

    /// `metrics`, with the learning rate and how well the critic predicted `batch`.
    pub fn report(&self, batch: &Batch, metrics: Metrics) -> Metrics {
        metrics
            .with("train/explained_variance", explained_variance(&batch.old_values, &batch.returns))
            .with("train/learning_rate", self.learning_rate.clone())
    }
}
