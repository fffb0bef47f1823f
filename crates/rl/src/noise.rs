use keyfold_array::{Array, Key, random};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Schedule, SettingError};

/// Noise to explore with, for actions from -1 to 1.
///
/// ```
/// # use keyfold_rl::{ActionNoise, array::prelude::*};
/// let fading = ActionNoise::ornstein_uhlenbeck(0.0, 0.5, 1.0);
/// let next = fading.next(&Array::from([2.0]), &Array::from(0.0), Key::new(0));
/// assert_eq!(next, Array::from([1.0]));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
#[non_exhaustive]
pub enum ActionNoise {
    /// Independent noise at each step.
    #[non_exhaustive]
    Gaussian {
        /// The standard deviation.
        #[serde(default = "default_std")]
        std: Schedule,
    },
    /// A random walk that is pulled back to 0, and so keeps its direction for a while.
    #[non_exhaustive]
    OrnsteinUhlenbeck {
        /// The walk's standard deviation over one unit of time.
        #[serde(default = "default_std")]
        std: Schedule,
        /// The strength of the pull.
        #[serde(default = "hundredths::<15>")]
        theta: f64,
        /// The time that one step takes.
        #[serde(default = "hundredths::<1>")]
        dt: f64,
    },
}

fn default_std() -> Schedule {
    Schedule::constant(0.1)
}

fn hundredths<const N: u8>() -> f64 {
    f64::from(N) / 100.0
}

impl ActionNoise {
    /// [`Self::Gaussian`] noise.
    pub fn gaussian(std: impl Into<Schedule>) -> Self {
        Self::Gaussian { std: std.into() }
    }

    /// [`Self::OrnsteinUhlenbeck`] noise.
    pub fn ornstein_uhlenbeck(std: impl Into<Schedule>, theta: f64, dt: f64) -> Self {
        Self::OrnsteinUhlenbeck { std: std.into(), theta, dt }
    }

    /// The noise that follows `previous`, which is 0 at the start of an episode. `progress` is the
    /// share of the run that is done.
    pub fn next(&self, previous: &Array, progress: &Array, key: Key) -> Array {
        let normal = random::normal_like(key, previous);
        match *self {
            Self::Gaussian { std } => normal * std.coefficient(progress),
            Self::OrnsteinUhlenbeck { std, theta, dt } => {
                (1.0 - theta * dt) * previous + normal * std.coefficient(progress).times(dt.sqrt())
            }
        }
    }

    /// Refuses constants that are negative or would make the noise grow.
    pub fn check(&self) -> Result<(), SettingError> {
        match *self {
            Self::Gaussian { std } => std.check("gaussian.std", 0.0..=f64::MAX),
            Self::OrnsteinUhlenbeck { std, theta, dt } => {
                std.check("ornstein_uhlenbeck.std", 0.0..=f64::MAX)?;
                SettingError::check_positive("ornstein_uhlenbeck.dt", dt)?;
                SettingError::check("ornstein_uhlenbeck.theta", theta, 0.0..=1.0 / dt)
            }
        }
    }
}
