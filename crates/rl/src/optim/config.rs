use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::SettingError;

/// A rule for descending a gradient. In a config it is a name, such as `sgd`, or a name with
/// constants, such as `{ adam: { epsilon: 1e-5 } }`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum OptimizerConfig {
    /// Adam (Kingma and Ba 2015, arXiv:1412.6980, algorithm 1).
    Adam(AdamConfig),
    /// RMSprop (Tieleman and Hinton 2012).
    RmsProp(RmsPropConfig),
    /// Stochastic gradient descent.
    Sgd(SgdConfig),
    /// Muon (Jordan et al. 2024) for matrices and filters, and Adam for the other parameters.
    Muon(MuonConfig),
}

/// The constants of Adam.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct AdamConfig {
    /// The decay of the gradients' mean: 0.9.
    pub beta1: f64,
    /// The decay of their mean square: 0.999.
    pub beta2: f64,
    /// Added to the root of the mean square: 1e-8.
    pub epsilon: f64,
    /// The share of itself that a parameter loses, times the learning rate, as in AdamW: 0.
    pub weight_decay: f64,
}

/// The constants of RMSprop.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct RmsPropConfig {
    /// The decay of the gradients' mean square: 0.99.
    pub decay: f64,
    /// Added to the root of that: 1e-5.
    pub epsilon: f64,
    /// Whether it is added under the root, as in TensorFlow and optax, or after it, as in PyTorch.
    pub epsilon_in_root: bool,
    /// Whether the variance takes the place of the mean square.
    pub centered: bool,
}

/// The constants of stochastic gradient descent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct SgdConfig {
    /// The share of the last step that carries on: 0.
    pub momentum: f64,
    /// Whether the momentum is Nesterov's.
    pub nesterov: bool,
}

/// The constants of Muon.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct MuonConfig {
    /// The decay of the gradients' mean: 0.95.
    pub momentum: f64,
    /// The root mean square of a matrix's change, over the learning rate: 0.2, which is near Adam's.
    pub step_size: f64,
}

impl Default for MuonConfig {
    fn default() -> Self {
        Self { momentum: 0.95, step_size: 0.2 }
    }
}

impl Default for AdamConfig {
    fn default() -> Self {
        Self { beta1: 0.9, beta2: 0.999, epsilon: 1e-8, weight_decay: 0.0 }
    }
}

impl Default for RmsPropConfig {
    fn default() -> Self {
        Self { decay: 0.99, epsilon: 1e-5, epsilon_in_root: false, centered: false }
    }
}

impl Default for OptimizerConfig {
    fn default() -> Self {
        Self::Adam(AdamConfig::default())
    }
}

impl OptimizerConfig {
    /// Adam with this `epsilon`.
    pub fn adam(epsilon: f64) -> Self {
        Self::Adam(AdamConfig { epsilon, ..AdamConfig::default() })
    }

    /// Refuses constants that cannot work.
    pub fn check(&self) -> Result<(), SettingError> {
        let check_decay = |key, decay| SettingError::check(key, decay, 0.0..=0.999_999);
        match *self {
            Self::Adam(AdamConfig { beta1, beta2, epsilon, weight_decay }) => {
                check_decay("adam.beta1", beta1)?;
                check_decay("adam.beta2", beta2)?;
                SettingError::check_positive("adam.epsilon", epsilon)?;
                SettingError::check("adam.weight_decay", weight_decay, 0.0..=f64::MAX)
            }
            Self::RmsProp(RmsPropConfig { decay, epsilon, .. }) => {
                check_decay("rmsprop.decay", decay)?;
                SettingError::check_positive("rmsprop.epsilon", epsilon)
            }
            Self::Sgd(SgdConfig { momentum, .. }) => check_decay("sgd.momentum", momentum),
            Self::Muon(MuonConfig { momentum, step_size }) => {
                check_decay("muon.momentum", momentum)?;
                SettingError::check_positive("muon.step_size", step_size)
            }
        }
    }
}
