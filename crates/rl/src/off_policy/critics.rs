use keyfold_array::prelude::*;

use super::Batch;
use crate::nn::{Network, NetworkBuilder, Shared, Torso};
use crate::{SettingError, Task};

/// Several estimates of the value of an action, whose least guards against overestimates (Fujimoto
/// et al. 2018, arXiv:1802.09477, section 4.2).
///
/// ```
/// # use keyfold_rl::{*, array::prelude::*, envs::Space, nn::Shared, off_policy::Critics};
/// # let task = Task::new(&Space::unbounded([4]), &Space::symmetric([1.0]), &Setup::new(1000, 4))?;
/// let [shared_key, key] = Key::new(0).split();
/// let critics = Critics::init(key, &task.network_builder(shared_key, Shared::All), 1, [2, 1]);
/// let shared = critics.shared.forward(&Array::ones([5, 4]));
/// assert_eq!(critics.least(&shared.features, &Array::zeros([5, 1])).shape(), [5]);
/// # Ok::<(), SettingError>(())
/// ```
#[derive(Clone, Debug, Tree)]
#[non_exhaustive]
pub struct Critics {
    /// The torso that the critics share with each other and the actor. Only their loss trains it.
    pub shared: Torso,
    /// From the shared features and then an action to a value, or to quantiles of the return.
    #[tree(rename = "0")]
    pub networks: Vec<Network>,
}

const SOME: &str = "Critics: there must be at least one";

impl Critics {
    /// The critics with these parts.
    pub fn new(shared: Torso, networks: impl Into<Vec<Network>>) -> Self {
        Self { shared, networks: networks.into() }
    }

    /// `count` new networks, from actions of `width` values to `outputs` each.
    pub fn init(
        key: Key,
        builder: &NetworkBuilder,
        width: usize,
        [count, outputs]: [usize; 2],
    ) -> Self {
        let networks =
            key.split_vec(count).into_iter().map(|key| builder.action_critic(key, width, outputs));
        Self::new(builder.shared.clone(), networks.collect::<Vec<_>>())
    }

    /// Refuses a recurrent network whose recurrent layers would not be [shared](Self::shared). A
    /// critic is asked about actions that were never taken, so its state must not depend on them.
    pub fn check_sharing(task: &Task) -> Result<(), SettingError> {
        let network = &task.setup.network;
        let reason = "critics that take an action share their recurrent layers with the actor";
        if !network.is_recurrent() {
            Ok(())
        } else if matches!(network.shared(), Some(Shared::None | Shared::Conv)) {
            let problem = format!("must be `recurrent` or `all`, since {reason}");
            Err(SettingError::new("network.shared", problem))
        } else if !task.encoder().critic_only().is_empty() {
            let problem = format!(
                "cannot be hidden from the actor, since {reason}; use ppo, or `frame_stack`"
            );
            Err(SettingError::new("network.critic_only", problem))
        } else {
            Ok(())
        }
    }

    /// Refuses a `critics` setting of none, or of more than 64.
    pub fn check_count(count: usize) -> Result<(), SettingError> {
        SettingError::check("critics", count, 1..=64)
    }

    /// Each critic's `[..., outputs]`, from the `features` that [`Self::shared`] gave.
    pub fn outputs(&self, features: &Array, actions: &Array) -> Vec<Array> {
        let inputs = Array::concatenate(&[features, actions], -1);
        self.networks.iter().map(|critic| critic.forward(&inputs)).collect()
    }

    /// The same in [training](crate::nn::Body::train).
    pub fn train(&mut self, features: &Array, actions: &Array) -> Vec<Array> {
        let inputs = Array::concatenate(&[features, actions], -1);
        self.networks.iter_mut().map(|critic| critic.train(&inputs)).collect()
    }

    /// `[...]`: the least of their single [outputs](Self::outputs).
    pub fn least(&self, features: &Array, actions: &Array) -> Array {
        let values = self.outputs(features, actions).into_iter().map(|it| it.squeeze_axis(-1));
        values.reduce(|least, values| least.minimum(values)).expect(SOME)
    }

    /// As [`Self::squared_errors`], of their values of `batch`, in training.
    pub fn loss(&mut self, batch: &Batch, targets: &Array) -> (Array, Array) {
        let features = self.shared.train(&batch.inputs).features;
        let values =
            self.train(&features, &batch.actions).into_iter().map(|it| it.squeeze_axis(-1));
        Self::squared_errors(&values.collect::<Vec<_>>(), targets, &batch.weights)
    }

    /// The sum of the weighted mean squared errors of each critic's `[B]` values, and each row's mean
    /// distance from its target.
    pub fn squared_errors(values: &[Array], targets: &Array, weights: &Array) -> (Array, Array) {
        let errors: Vec<Array> = values.iter().map(|values| targets - values).collect();
        let sum = |of: fn(&Array) -> Array| {
            errors.iter().map(of).reduce(|sum, term| sum + term).expect(SOME)
        };
        ((weights * sum(Array::square)).mean(), (values.len() as f64).recip() * sum(Array::abs))
    }
}
