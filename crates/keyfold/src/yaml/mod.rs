//! YAML that remembers where each value came from, and reads typed values with clear errors.

mod document;
mod error;
mod overrides;
mod parser;
mod problem;
mod reader;
mod section;
mod tags;
mod writer;

pub(crate) use self::document::{Node, Value};
pub use self::error::ConfigError;
pub(crate) use self::problem::suggestion;
pub(crate) use self::section::Section;
pub(crate) use self::writer::to_text;
