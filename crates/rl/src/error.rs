use std::fmt::Display;
use std::ops::RangeInclusive;

use keyfold_envs::VecEnvError;

/// A setting that cannot work.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("`{key}` {problem}")]
#[non_exhaustive]
pub struct SettingError {
    /// The setting's path in a config, such as `ppo.gamma`.
    pub key: String,
    /// What was found and what would work, as the rest of a sentence that starts with the key.
    pub problem: String,
}

impl SettingError {
    /// An error for the setting at `key`.
    pub fn new(key: impl Into<String>, problem: impl Into<String>) -> Self {
        Self { key: key.into(), problem: problem.into() }
    }

    /// Refuses a value outside `range`. An end at `f64::MAX` is no limit but that of being finite.
    ///
    /// ```
    /// # use keyfold_rl::SettingError;
    /// let error = SettingError::check("ppo.gamma", 1.5, 0.0..=1.0).unwrap_err();
    /// assert_eq!(error.to_string(), "`ppo.gamma` is 1.5, but must be from 0 to 1");
    /// ```
    pub fn check<T: PartialOrd + Display>(
        key: &str,
        value: T,
        range: RangeInclusive<T>,
    ) -> Result<(), Self> {
        if range.contains(&value) {
            return Ok(());
        }
        let (least, most) = (range.start(), range.end().to_string());
        let allowed = match most == f64::MAX.to_string() {
            true => format!("a finite number, at least {least}"),
            false => format!("from {least} to {most}"),
        };
        Err(Self::new(key, format!("is {value}, but must be {allowed}")))
    }

    /// Refuses a value that is not finite and above 0.
    pub fn check_positive(key: &str, value: f64) -> Result<(), Self> {
        match value > 0.0 && value.is_finite() {
            true => Ok(()),
            false => {
                Err(Self::new(key, format!("is {value}, but must be a finite number above 0")))
            }
        }
    }
}

/// Why training could not start or go on.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum TrainError {
    /// The settings cannot work.
    #[error(transparent)]
    Setting(#[from] SettingError),
    /// An environment failed.
    #[error(transparent)]
    Env(#[from] VecEnvError),
    /// The parameters became infinite or NaN.
    #[error(
        "training diverged by step {step}: the parameters are not finite; lower the learning rate, \
         or scale the rewards and observations"
    )]
    Diverged {
        /// The steps taken, summed over the environments.
        step: u64,
    },
}
