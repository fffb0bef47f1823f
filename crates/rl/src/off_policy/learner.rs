//! What an algorithm says of itself, and what it is given.

use keyfold_array::prelude::*;

use super::Exploration;
use crate::nn::Inputs;
use crate::{Metrics, Networks, Task};

/// What is particular to an off-policy algorithm. `docs/extending.md` has an example.
///
/// The driver compiles the functions that change an agent, so they are array code and keep
/// nothing elsewhere.
pub trait Learner: 'static {
    /// The [`Trained`](tree::Trained) networks, their [`Target`](tree::Target)s and optimisers.
    type Agent: Tree;
    /// How it acts while it learns.
    type Exploration: Exploration;

    /// The agent and its exploration before any learning.
    fn init(&self, key: Key, task: &Task) -> (Self::Agent, Self::Exploration);

    /// Which of the agent's networks act and give values.
    fn networks(&self, agent: &Self::Agent, task: &Task) -> Networks;

    /// The networks that it explores with, if they have to be computed from the agent, as noisy
    /// networks do. It is compiled, and called again whenever the agent may have changed.
    fn behaviour(&self, _agent: &Self::Agent, _task: &Task) -> Option<Networks> {
        None
    }

    /// The agent after it has learnt from one batch.
    fn update(&self, agent: Self::Agent, update: Update) -> Updated<Self::Agent>;

    /// How many updates there are for each [delayed](Self::delayed_update) update, if any are delayed.
    fn delay(&self) -> Option<u64> {
        None
    }

    /// A second update after every [`delay`](Self::delay)th update, with the same batch. TD3's actor
    /// learns here.
    fn delayed_update(&self, agent: Self::Agent, _update: Update) -> (Self::Agent, Metrics) {
        (agent, Metrics::new())
    }

    /// The steps of the run between calls of [`Self::sync_targets`], if it has an interval.
    fn target_every(&self) -> Option<u64> {
        None
    }

    /// Makes any targets equal to their networks. It also runs when a run starts from a policy.
    fn sync_targets(&self, _agent: &mut Self::Agent) {}

    /// Whether it can learn with a recurrent network. Its batches then have
    /// [sequences](Inputs::positions), which must reach a torso as [`Inputs`] and not as bare features.
    fn learns_from_sequences(&self) -> bool {
        false
    }

    /// Whether `normalize: auto` scales returns to about 1. Otherwise it scales each reward to
    /// about 1. A temperature, and an actor that follows its critic's slope, are tuned for rewards near 1.
    fn wants_unit_values(&self) -> bool {
        false
    }

    /// The size that values must stay within, if the critics can express no others. Normalised
    /// rewards are then scaled to fit, whatever [`Self::wants_unit_values`] says.
    fn value_limit(&self) -> Option<f64> {
        None
    }
}

/// All that one update is made from.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Update {
    /// The steps, as the networks see them.
    pub batch: Batch,
    /// The share of the run that is done, for [`Schedule::trace`](crate::Schedule::trace).
    pub progress: Array,
    /// The learning rate at that point.
    pub learning_rate: Array,
    /// The key for any random choices in learning.
    pub key: Key,
}

/// Steps to learn from. Every field has a row for each, or with a recurrent network the inputs have
/// a [position](Inputs::positions) for each.
#[derive(Clone, Debug, Tree)]
#[non_exhaustive]
pub struct Batch {
    /// The encoded observations.
    pub inputs: Inputs,
    /// The choices made.
    pub actions: Array,
    /// The discounted sum of up to `n_step` rewards.
    pub rewards: Array,
    /// The encoded observations after the rewards.
    pub next_inputs: Inputs,
    /// What their values count for: 0 if the episode terminated.
    pub discounts: Array,
    /// The importance weights.
    pub weights: Array,
}

impl Batch {
    /// The batch with these fields, and weights of 1.
    pub fn new(
        inputs: Inputs,
        actions: Array,
        rewards: Array,
        next_inputs: Inputs,
        discounts: Array,
    ) -> Self {
        Self { inputs, actions, weights: rewards.ones_like(), rewards, next_inputs, discounts }
    }

    /// The rows of the inputs followed by the rows of the next inputs, without any masks.
    pub fn joint_inputs(&self) -> Inputs {
        let joined = |now: &Array, next: &Array| Array::concatenate(&[now, next], 0);
        let [now, next] = [&self.inputs, &self.next_inputs];
        match now.positions.as_ref().zip(next.positions.as_ref()) {
            // Both are steps of the same sequences.
            Some(both) => {
                Inputs { positions: Some(joined(both.0, both.1)), ..(&now.features).into() }
            }
            None => joined(&now.features, &next.features).into(),
        }
    }
}

/// What an update gives.
#[derive(Clone, Debug, Tree)]
#[non_exhaustive]
pub struct Updated<A> {
    /// The agent after it.
    pub agent: A,
    /// Each row's temporal-difference error, whose size becomes its priority.
    pub errors: Array,
    /// The metrics for the run's log.
    pub metrics: Metrics,
}

impl<A> Updated<A> {
    /// The result with these fields.
    pub fn new(agent: A, errors: Array, metrics: Metrics) -> Self {
        Self { agent, errors, metrics }
    }
}
