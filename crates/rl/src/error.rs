use std::fmt::Display;
use std::ops::RangeInclusive;
use std::path::PathBuf;

use keyfold_envs::VecEnvError;

use crate::memory;
use crate::replay::ReplayError;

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
        let least = range.start();
        let most = range.end().to_string();
        let allowed = match most == f64::MAX.to_string() {
            true => format!("a finite number, at least {least}"),
            false => format!("from {least} to {most}"),
        };
        Err(Self::new(key, format!("is {value}, but must be {allowed}")))
    }

    /// Refuses a `count` that does not divide the `total` of `what`, and names the nearest that
    /// does.
    pub fn check_divides(key: &str, count: usize, total: usize, what: &str) -> Result<(), Self> {
        if total.is_multiple_of(count) {
            return Ok(());
        }
        let divisors = (1..=total).filter(|&divisor| total.is_multiple_of(divisor));
        let nearest = divisors.min_by_key(|divisor| divisor.abs_diff(count)).unwrap_or(1);
        Err(Self::new(
            key,
            format!("is {count}, which does not divide the {total} {what}; try {nearest}"),
        ))
    }

    /// Refuses a setting whose `bytes`, with the bytes of the run's other settings, are more than
    /// the machine has.
    pub fn check_memory(key: &str, bytes: f64) -> Result<(), Self> {
        let bytes = memory::count(key, bytes);
        // Small runs need not spend time asking.
        let total = if bytes < 1e8 { f64::MAX } else { memory::total() as f64 };
        if bytes <= total {
            return Ok(());
        }
        let [needed, total] = [bytes, total].map(|bytes| bytes / 1e9);
        Err(Self::new(
            key,
            format!(
                "needs about {needed:.1} GB, but there are {total:.1} GB of memory; ask for less"
            ),
        ))
    }

    /// The same error for a key inside `section`.
    #[must_use]
    pub fn within(self, section: &str) -> Self {
        Self { key: format!("{section}.{}", self.key), ..self }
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

/// Why training could not start or continue.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum TrainError {
    /// The settings cannot work.
    #[error(transparent)]
    Setting(#[from] SettingError),
    /// An environment failed.
    #[error(transparent)]
    Env(#[from] VecEnvError),
    /// The device cannot be used.
    #[error(transparent)]
    Device(#[from] keyfold_array::DeviceError),
    /// A replay buffer refused.
    #[error(transparent)]
    Replay(#[from] ReplayError),
    /// A loss or the parameters became infinite or NaN.
    #[error(
        "training diverged by step {step}: {what}; lower the learning rate, or normalise the \
         rewards and observations"
    )]
    #[non_exhaustive]
    Diverged {
        /// The steps taken, summed over the environments.
        step: u64,
        /// Which value it was.
        what: String,
    },
}

/// A policy or a checkpoint could not be read or written.
#[derive(Debug, thiserror::Error)]
#[error("{}: {cause}", path.display())]
#[non_exhaustive]
pub struct FileError {
    /// The file.
    pub path: PathBuf,
    /// What is wrong with it.
    pub cause: Fault,
}

/// What is wrong with stored data. Any error or string converts to it with `?` or `into`.
pub type Fault = Box<dyn std::error::Error + Send + Sync>;

impl FileError {
    /// The error for a `cause` in the file at `path`.
    pub fn new(path: impl Into<PathBuf>, cause: impl Into<Fault>) -> Self {
        Self { path: path.into(), cause: cause.into() }
    }
}
