use keyfold_array::Tree;

use crate::optim::{Optimizer, OptimizerConfig};
use crate::{Schedule, SettingError};

/// The keys that every algorithm's section has. Both drivers check them.
///
/// ```
/// # use keyfold_rl::*;
/// let learning = LearningConfig { gamma: 1.5, ..PpoConfig::default().common.learning() };
/// assert_eq!(learning.check().unwrap_err().key, "gamma");
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LearningConfig {
    /// The optimisers' learning rate.
    pub learning_rate: Schedule,
    /// The kind of optimiser.
    pub optimizer: OptimizerConfig,
    /// The limit on the length of each optimiser's gradient, if any.
    pub max_grad_norm: Option<f64>,
    /// The discount.
    pub gamma: f64,
}

impl LearningConfig {
    /// Refuses values that cannot work.
    pub fn check(&self) -> Result<(), SettingError> {
        self.learning_rate.check("learning_rate", 0.0..=f64::MAX)?;
        self.optimizer.check().map_err(|error| error.within("optimizer"))?;
        SettingError::check_positive("max_grad_norm", self.max_grad_norm.unwrap_or(1.0))?;
        SettingError::check("gamma", self.gamma, 0.0..=1.0)
    }

    /// A new optimiser for `params`.
    pub fn optimizer_for<P: Tree>(&self, params: &P) -> Optimizer<P> {
        Optimizer::new(self.optimizer, params).with_max_grad_norm(self.max_grad_norm)
    }
}
