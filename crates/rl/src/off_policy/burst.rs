//! A burst: all the updates that are due at one step, in one compiled call.

use keyfold_array::eval_shape;
use keyfold_array::prelude::*;
use keyfold_array::tree::Stack;

use super::Q_VALUE;
use super::learner::{Batch, Learner, Update, Updated};
use super::source::{History, Transitions};
use crate::Metrics;
use crate::nn::Inputs;
use crate::normalize::Scaling;

/// This is added to each priority, so that a step whose error was 0 can still be sampled.
const LEAST_PRIORITY: f64 = 1e-6;
/// A burst is cut into several calls if its batches take more memory than this.
const MOST_BYTES: usize = 1 << 26;

/// What differs from one update of a burst to the next.
#[derive(Tree)]
pub(super) struct UpdateInput {
    pub transitions: Transitions,
    pub history: Option<History>,
    pub key: Key,
    /// `bool[]`: whether a delayed update follows this update.
    pub is_delayed: Array,
}

/// What an update gives besides the agent. For a burst, the metrics are means over its updates.
#[derive(Tree)]
pub(super) struct UpdateOutput {
    pub metrics: Metrics,
    pub delayed_metrics: Metrics,
    pub priorities: Option<Array>,
}

/// What is the same for all updates of a burst.
#[derive(Tree)]
pub(super) struct BurstSettings {
    pub scaling: Scaling,
    pub progress: Array,
    pub learning_rate: Array,
    #[tree(static)]
    pub wants_priorities: bool,
    #[tree(static)]
    pub delays: DelayedUpdates,
}

/// Whether the updates of a burst are followed by a delayed update.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum DelayedUpdates {
    Never,
    Sometimes,
    Always,
}

/// The inputs of a burst's updates, which the host has sampled.
#[derive(Tree)]
pub(super) struct Burst {
    /// The input of a single update, or several inputs along a first axis.
    inputs: UpdateInput,
    #[tree(static)]
    pub updates: u64,
    #[tree(static)]
    pub delayed_updates: u64,
}

impl Burst {
    /// Calls `sample` for up to `most` updates, and at least once.
    pub fn sample<E>(
        most: u64,
        mut sample: impl FnMut() -> Result<UpdateInput, E>,
    ) -> Result<Self, E> {
        let mut inputs = sample()?;
        let mut delayed_updates = u64::from(inputs.is_delayed.item::<bool>());
        let mut bytes = 0;
        tree::for_each(&inputs, |leaf| bytes += leaf.size() * leaf.dtype().size());
        let updates = most.min((MOST_BYTES / bytes) as u64).max(1);
        if updates > 1 {
            let mut stack = Stack::new(updates as usize);
            stack.push(inputs);
            for _ in 1..updates {
                let next = sample()?;
                delayed_updates += u64::from(next.is_delayed.item::<bool>());
                stack.push(next);
            }
            inputs = stack.finish();
        }
        Ok(Self { inputs, updates, delayed_updates })
    }

    pub fn delays(&self) -> DelayedUpdates {
        match self.delayed_updates {
            0 => DelayedUpdates::Never,
            all if all == self.updates => DelayedUpdates::Always,
            _ => DelayedUpdates::Sometimes,
        }
    }

    /// Makes every update of the burst.
    pub fn learn<L: Learner>(
        self,
        settings: &BurstSettings,
        learner: &L,
        agent: L::Agent,
    ) -> (L::Agent, UpdateOutput) {
        let update = |agent, input| settings.update(learner, agent, &input);
        if self.updates == 1 {
            return update(agent, self.inputs);
        }
        let (agent, outputs) = scan(agent, self.inputs, update);
        (agent, outputs.mean(&Array::from(self.delayed_updates as f64)))
    }
}

impl UpdateOutput {
    /// The means of stacked outputs, among which `delayed_updates` have delayed metrics.
    pub fn mean(&self, delayed_updates: &Array) -> Self {
        let delayed_metrics =
            tree::map(&self.delayed_metrics, |values| values.sum() / delayed_updates);
        Self { metrics: self.metrics.mean(), delayed_metrics, priorities: None }
    }
}

impl BurstSettings {
    /// Has `learner` make one update, and then its delayed update if that is due.
    pub fn update<L: Learner>(
        &self,
        learner: &L,
        agent: L::Agent,
        input: &UpdateInput,
    ) -> (L::Agent, UpdateOutput) {
        let Updated { agent, errors, metrics } =
            learner.update(agent, self.encode(input, input.key.clone()));

        let same_agent = || tree::map(&agent, Array::clone);
        let delayed = || {
            let key = input.key.clone().fold_in(u32::MAX);
            learner.delayed_update(same_agent(), self.encode(input, key))
        };
        // Both sides of a branch must give the same structure, so a skipped update gives zeros.
        let skipped = || (same_agent(), eval_shape(|()| delayed().1)(()));
        let (agent, delayed_metrics) = match self.delays {
            DelayedUpdates::Never => (same_agent(), Metrics::new()),
            DelayedUpdates::Always => delayed(),
            DelayedUpdates::Sometimes => cond(&input.is_delayed, delayed, skipped),
        };
        let priorities = self.wants_priorities.then(|| errors.abs() + LEAST_PRIORITY);
        let [metrics, delayed_metrics] = [metrics, delayed_metrics].map(|it| self.unscaled(it));
        (agent, UpdateOutput { metrics, delayed_metrics, priorities })
    }

    /// `metrics`, with any Q-value in the environment's units.
    fn unscaled(&self, metrics: Metrics) -> Metrics {
        match metrics.array(Q_VALUE).map(|value| self.scaling.unscaled(value)) {
            Some(value) => metrics.with(Q_VALUE, value),
            None => metrics,
        }
    }

    /// Normalises raw transitions for a learner.
    fn encode(&self, input: &UpdateInput, key: Key) -> Update {
        let Transitions { steps, discounts, weights } = &input.transitions;
        let encoder = &self.scaling.encoder;
        let [inputs, next_inputs] = match &input.history {
            None => [&steps.observation, &steps.next_observation].map(|it| encoder.apply(it)),
            Some(History { observations, positions, next_positions }) => {
                let features = encoder.apply(observations).features;
                [(&steps.observation, positions), (&steps.next_observation, next_positions)].map(
                    |(own, at)| Inputs {
                        mask: own.mask.clone(),
                        positions: Some(at.clone()),
                        ..(&features).into()
                    },
                )
            }
        };
        let batch = Batch {
            inputs,
            actions: steps.action.clone(),
            rewards: self.scaling.rewards(&steps.reward),
            next_inputs,
            discounts: discounts.clone(),
            weights: weights.clone(),
        };
        Update {
            batch,
            progress: self.progress.clone(),
            learning_rate: self.learning_rate.clone(),
            key,
        }
    }
}
