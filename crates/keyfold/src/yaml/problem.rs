//! What can be wrong with a value, and how to say it.

use std::fmt::{self, Display};

use serde::de::{self, Expected, Unexpected};

use super::ConfigError;
use super::document::Value;

/// How the description of every integer type starts.
pub(crate) const AN_INTEGER: &str = "a whole number from";
pub(super) const A_COUNT: &str = "a whole number from 0 to 2^64 - 1, such as 4, 500_000 or 1e6";
pub(super) const A_NUMBER: &str = "a number, such as 0.5 or 3e-4";
pub(super) const A_FLAG: &str = "true or false";

/// Stable-Baselines3's names, where keyfold's are too different to be suggested for a typo.
const BETTER_KNOWN_AS: [(&str, &str); 5] = [
    ("n_steps", "rollout_steps"),
    ("learning_starts", "warmup_steps"),
    ("train_freq", "train_every"),
    ("vf_coef", "value_coef"),
    ("net_arch", "hidden"),
];

/// What serde reports. The reader of the value in question turns the problem into `Located`.
#[derive(Debug)]
pub(super) enum Problem {
    /// What would work, and how what was found displays, if that is known.
    Expected(String, Option<String>),
    UnknownKey(String, Vec<String>),
    RepeatedKey(String),
    UnknownChoice(String, Vec<String>),
    MissingKey(&'static str),
    Other(String),
    Located(ConfigError),
}

pub(super) fn owned(names: &[&str]) -> Vec<String> {
    names.iter().map(|&name| name.to_owned()).collect()
}

/// The name among `known` that `found` is probably a typo of, or else all the names.
pub(crate) fn suggestion(found: &str, kind: &str, known: &[impl AsRef<str>]) -> String {
    let known: Vec<&str> = known.iter().map(AsRef::as_ref).collect();
    let found: String = found.chars().take(100).collect::<String>().to_lowercase();
    let likeness = |name: &str| {
        let name = name.to_lowercase();
        if BETTER_KNOWN_AS.contains(&(&found, &name)) {
            return 1.0;
        }
        let is_part =
            found.len().min(name.len()) >= 4 && (name.contains(&found) || found.contains(&name));
        strsim::normalized_damerau_levenshtein(&found, &name).max(if is_part { 0.6 } else { 0.0 })
    };
    let nearest = known.iter().rev().max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
    match nearest {
        Some(name) if likeness(name) >= 0.6 => format!("did you mean `{name}`?"),
        Some(_) => format!("the {kind} are: {}", known.join(", ")),
        None => format!("there are no {kind}"),
    }
}

impl Problem {
    pub fn expected(what: impl Into<String>) -> Self {
        Self::Expected(what.into(), None)
    }
}

impl Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self:?}")
    }
}

impl std::error::Error for Problem {}

impl de::Error for Problem {
    fn custom<T: Display>(message: T) -> Self {
        Self::Other(message.to_string())
    }

    fn invalid_type(found: Unexpected, expected: &dyn Expected) -> Self {
        let integer = |least: i64, most: i64| format!("{AN_INTEGER} {least} to {most}");
        let expected = match expected.to_string().as_str() {
            "usize" | "u64" => A_COUNT.to_owned(),
            "u32" => integer(0, u32::MAX.into()),
            "u16" => integer(0, u16::MAX.into()),
            "u8" => integer(0, u8::MAX.into()),
            "isize" | "i64" => integer(i64::MIN, i64::MAX),
            "i32" => integer(i32::MIN.into(), i32::MAX.into()),
            "i16" => integer(i16::MIN.into(), i16::MAX.into()),
            "i8" => integer(i8::MIN.into(), i8::MAX.into()),
            nonzero if nonzero.starts_with("a nonzero u") => format!("{AN_INTEGER} 1 up"),
            "f64" | "f32" => A_NUMBER.to_owned(),
            "a boolean" => A_FLAG.to_owned(),
            "newtype variant" => "that name with its value, as in `{ NAME: VALUE }`".to_owned(),
            other => other.to_owned(),
        };
        let found = match found {
            Unexpected::Bool(value) => Some(Value::Bool(value)),
            Unexpected::Signed(value) => Some(Value::Integer(value.into())),
            Unexpected::Unsigned(value) => Some(Value::Integer(value.into())),
            Unexpected::Float(value) => Some(Value::Float(value)),
            Unexpected::Str(text) => Some(Value::Text(text.to_owned())),
            Unexpected::Unit => Some(Value::Null),
            _ => None,
        };
        Self::Expected(expected, found.map(|value| value.to_string()))
    }

    fn invalid_value(found: Unexpected, expected: &dyn Expected) -> Self {
        match found {
            Unexpected::Unsigned(0) => Self::expected("at least 1"),
            Unexpected::Map => Self::expected("one name, or one name with its constants"),
            _ => Self::invalid_type(found, expected),
        }
    }

    fn unknown_field(key: &str, known: &'static [&'static str]) -> Self {
        Self::UnknownKey(key.to_owned(), owned(known))
    }

    fn unknown_variant(choice: &str, known: &'static [&'static str]) -> Self {
        Self::UnknownChoice(choice.to_owned(), owned(known))
    }

    fn missing_field(key: &'static str) -> Self {
        Self::MissingKey(key)
    }

    fn duplicate_field(key: &'static str) -> Self {
        Self::RepeatedKey(key.to_owned())
    }
}
