use keyfold_array::prelude::*;

use super::Batch;
use crate::Task;
use crate::nn::{Network, Role};

/// Two estimates of the value of a continuous action, whose lesser guards against overestimates
/// (Fujimoto et al. 2018, arXiv:1802.09477, section 4.2).
#[derive(Clone, Debug, Tree)]
pub struct TwinCritics(pub [Network; 2]);

impl TwinCritics {
    /// New networks, which take the features and then the action.
    pub fn new(key: Key, task: &Task) -> Self {
        let mut spec = task.body_spec(Role::Critic);
        spec.inputs += task.action_width();
        Self(key.split().map(|key| task.setup.network.build(key, spec.clone(), 1)))
    }

    /// Each critic's values, `[...]`.
    pub fn values(&self, features: &Array, actions: &Array) -> [Array; 2] {
        let inputs = Array::concatenate(&[features, actions], -1);
        self.0.each_ref().map(|critic| critic.value(&inputs))
    }

    /// The lesser of the two values, `[...]`.
    pub fn least(&self, features: &Array, actions: &Array) -> Array {
        let [first, second] = self.values(features, actions);
        first.minimum(second)
    }

    /// The sum of the two weighted mean squared errors from `targets`, and each row's mean
    /// distance.
    pub fn loss(&self, batch: &Batch, targets: &Array) -> (Array, Array) {
        let [first, second] =
            self.values(&batch.inputs.features, &batch.actions).map(|values| targets - values);
        (
            (&batch.weights * (first.square() + second.square())).mean(),
            0.5 * (first.abs() + second.abs()),
        )
    }
}
