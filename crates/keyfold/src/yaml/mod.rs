//! YAML that remembers where each value came from, and typed values from that with clear errors.

mod document;
mod parser;
mod problem;
mod reader;
mod section;
mod tags;

pub(crate) use self::document::{Node, Value};
pub(crate) use self::problem::{A_COUNT, suggestion};
pub(crate) use self::section::Section;
pub(crate) use self::tags::to_text;

/// A config cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{place}: {problem}")]
#[non_exhaustive]
pub struct ConfigError {
    /// Where: a file and line, or an override.
    pub place: String,
    /// What was found there, and what would work.
    pub problem: String,
}
