/// A config cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{place}: {problem}")]
#[non_exhaustive]
pub struct ConfigError {
    /// Where the problem is: a file and line, or an override.
    pub place: String,
    /// What was found there, and what would work.
    pub problem: String,
}
