//! Several updates in one compiled call.

use keyfold_array::eval_shape;
use keyfold_array::prelude::*;
use keyfold_array::tree::Stack;

use super::Q_VALUE;
use super::learner::{Batch, Learner, Update, Updated};
use super::source::Transitions;
use crate::Metrics;
use crate::normalize::Scaling;

/// Keeps a step whose error was 0 in the draw.
const LEAST_PRIORITY: f64 = 1e-6;
/// A burst is cut once its batches take this much memory.
const MOST_BYTES: usize = 1 << 26;

/// What differs from one update of a burst to the next.
#[derive(Tree)]
pub(super) struct Draw {
    pub transitions: Transitions,
    pub key: Key,
    /// Whether a delayed update follows.
    pub is_delayed: Array,
}

/// The draws of a burst: a single one, or several along a first axis.
#[derive(Tree)]
pub(super) struct Draws {
    draws: Draw,
    #[tree(static)]
    pub len: u64,
    /// How many of them a delayed update follows.
    #[tree(static)]
    pub delays: u64,
}

impl Draws {
    /// Up to `most` of what `draw` gives, and at least one.
    pub fn of<E>(most: u64, mut draw: impl FnMut() -> Result<Draw, E>) -> Result<Self, E> {
        let mut draws = draw()?;
        let mut delays = u64::from(draws.is_delayed.item::<bool>());
        let mut bytes = 0;
        tree::for_each(&draws, |leaf| bytes += leaf.size() * leaf.dtype().size());
        let len = most.min((MOST_BYTES / bytes) as u64).max(1);
        if len > 1 {
            let mut stack = Stack::new(len as usize);
            stack.push(draws);
            for _ in 1..len {
                let next = draw()?;
                delays += u64::from(next.is_delayed.item::<bool>());
                stack.push(next);
            }
            draws = stack.finish();
        }
        Ok(Self { draws, len, delays })
    }

    pub fn delays(&self) -> Delays {
        match self.delays {
            0 => Delays::None,
            all if all == self.len => Delays::All,
            _ => Delays::Some,
        }
    }
}

/// All that a learner gets in one call.
#[derive(Tree)]
pub(super) struct Burst {
    pub draws: Draws,
    pub terms: Terms,
}

/// What is the same for all updates of a burst.
#[derive(Tree)]
pub(super) struct Terms {
    pub scaling: Scaling,
    pub progress: Array,
    pub learning_rate: Array,
    #[tree(static)]
    pub wants_priorities: bool,
    #[tree(static)]
    pub delays: Delays,
}

/// Which of them a delayed update follows.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Delays {
    None,
    Some,
    All,
}

/// What one update found, or all of a burst's.
#[derive(Tree)]
pub(super) struct Findings {
    pub metrics: Metrics,
    pub delayed_metrics: Metrics,
    pub priorities: Option<Array>,
}

impl Burst {
    /// The agent after every update, and the means of their metrics.
    pub fn learn<L: Learner>(&self, learner: &L, agent: L::Agent) -> (L::Agent, Findings) {
        let Draws { draws, len, delays } = &self.draws;
        if *len == 1 {
            return self.terms.learn_from(learner, agent, draws);
        }
        let rows = tree::map(draws, Array::clone);
        let (agent, each) =
            scan(agent, rows, |agent, draw| self.terms.learn_from(learner, agent, &draw));
        let delayed_metrics =
            tree::map(&each.delayed_metrics, |values| values.sum() / *delays as f64);
        (agent, Findings { metrics: each.metrics.mean(), delayed_metrics, priorities: None })
    }
}

impl Terms {
    pub fn learn_from<L: Learner>(
        &self,
        learner: &L,
        agent: L::Agent,
        draw: &Draw,
    ) -> (L::Agent, Findings) {
        let Updated { agent, errors, metrics } =
            learner.update(agent, self.update(&draw.transitions, draw.key.clone()));

        let same_agent = || tree::map(&agent, Array::clone);
        let delayed = || {
            let key = draw.key.clone().fold_in(u32::MAX);
            learner.delayed_update(same_agent(), self.update(&draw.transitions, key))
        };
        let skipped = || (same_agent(), eval_shape(|()| delayed().1)(()));
        let (agent, delayed_metrics) = match self.delays {
            Delays::None => (same_agent(), Metrics::new()),
            Delays::All => delayed(),
            Delays::Some => cond(&draw.is_delayed, delayed, skipped),
        };
        let priorities = self.wants_priorities.then(|| errors.abs() + LEAST_PRIORITY);
        let [metrics, delayed_metrics] = [metrics, delayed_metrics].map(|it| self.unscaled(it));
        (agent, Findings { metrics, delayed_metrics, priorities })
    }

    fn unscaled(&self, metrics: Metrics) -> Metrics {
        match metrics.array(Q_VALUE).map(|value| self.scaling.unscaled(value)) {
            Some(value) => metrics.with(Q_VALUE, value),
            None => metrics,
        }
    }

    fn update(&self, Transitions { steps, discounts, weights }: &Transitions, key: Key) -> Update {
        let batch = Batch {
            inputs: self.scaling.encoder.apply(&steps.observation),
            actions: steps.action.clone(),
            rewards: self.scaling.rewards(&steps.reward),
            next_inputs: self.scaling.encoder.apply(&steps.next_observation),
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
