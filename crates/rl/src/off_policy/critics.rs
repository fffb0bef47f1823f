use keyfold_array::prelude::*;

use super::Batch;
use crate::nn::{Network, NetworkBuilder, Torso};

/// Two estimates of the value of a continuous action, whose lesser guards against overestimates
/// (Fujimoto et al. 2018, arXiv:1802.09477, section 4.2).
///
/// ```
/// # use keyfold_rl::{*, array::prelude::*, envs::Space, nn::Shared, off_policy::TwinCritics};
/// # let task = Task::new(&Space::unbounded([4]), &Space::symmetric([1.0]), &Setup::new(1000, 4))?;
/// let [shared_key, key] = Key::new(0).split();
/// let critics = TwinCritics::init(key, &task.network_builder(shared_key, Shared::All), 1);
/// let shared = critics.shared.forward(&Array::ones([5, 4]));
/// assert_eq!(critics.least(&shared.features, &Array::zeros([5, 1])).shape(), [5]);
/// # Ok::<(), SettingError>(())
/// ```
#[derive(Clone, Debug, Tree)]
#[non_exhaustive]
pub struct TwinCritics {
    /// What they share with each other and the actor. It is theirs, so only their loss trains it.
    pub shared: Torso,
    /// From its features and then an action to a value.
    #[tree(rename = "0")]
    pub networks: [Network; 2],
}

impl TwinCritics {
    /// Of these parts.
    pub fn new(shared: Torso, networks: [Network; 2]) -> Self {
        Self { shared, networks }
    }

    /// New networks, for actions of `width` values.
    pub fn init(key: Key, builder: &NetworkBuilder, width: usize) -> Self {
        Self::new(builder.shared.clone(), key.split().map(|key| builder.action_critic(key, width)))
    }

    /// Each critic's values, `[...]`, from the `features` that [`Self::shared`] gave.
    pub fn values(&self, features: &Array, actions: &Array) -> [Array; 2] {
        let inputs = Array::concatenate(&[features, actions], -1);
        self.networks.each_ref().map(|critic| critic.value(&inputs))
    }

    /// The lesser of the two [values](Self::values), `[...]`.
    pub fn least(&self, features: &Array, actions: &Array) -> Array {
        let [first, second] = self.values(features, actions);
        first.minimum(second)
    }

    /// The sum of the two weighted mean squared errors from `targets`, and each row's mean
    /// distance, in [training](crate::nn::Body::train).
    pub fn loss(&mut self, batch: &Batch, targets: &Array) -> (Array, Array) {
        let features = self.shared.train(&batch.inputs).features;
        let inputs = Array::concatenate(&[&features, &batch.actions], -1);
        let values = self.networks.each_mut().map(|critic| critic.train(&inputs).squeeze_axis(-1));
        let [first, second] = values.map(|values| targets - values);
        let loss = (&batch.weights * (first.square() + second.square())).mean();
        (loss, 0.5 * (first.abs() + second.abs()))
    }
}
