//! From a document to typed settings, with errors that name the place, the key and the remedy.

use std::fmt::{self, Display};

use serde::de::value::{MapDeserializer, SeqDeserializer};
use serde::de::{self, DeserializeOwned, Expected, IntoDeserializer, Unexpected, Visitor};
use serde::{Deserializer, forward_to_deserialize_any};

use super::ConfigError;
use super::document::{Node, Value};

pub(super) fn read<T: DeserializeOwned>(root: &Node) -> Result<T, ConfigError> {
    let reader = Reader { node: root, path: String::new() };
    T::deserialize(reader.clone()).map_err(|problem| reader.locate(problem))
}

/// The name among `known` that `found` is probably a slip for, or else all of them.
pub(super) fn suggestion(found: &str, kind: &str, known: &[&str]) -> String {
    let likeness = |name: &str| {
        let (found, name) = (found.to_lowercase(), name.to_lowercase());
        let is_part =
            found.len().min(name.len()) >= 4 && (name.contains(&found) || found.contains(&name));
        strsim::normalized_damerau_levenshtein(&found, &name).max(if is_part { 0.6 } else { 0.0 })
    };
    let nearest = known.iter().rev().max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
    match nearest.filter(|name| found.len() < 100 && likeness(name) >= 0.6) {
        Some(name) => format!("did you mean `{name}`?"),
        None => format!("the {kind} are: {}", known.join(", ")),
    }
}

/// What serde reports. The reader of the value that it is about turns it into `Located`.
#[derive(Debug)]
enum Problem {
    Expected(String),
    UnknownKey(String, &'static [&'static str]),
    UnknownChoice(String, &'static [&'static str]),
    MissingKey(&'static str),
    Other(String),
    Located(ConfigError),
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

    fn invalid_type(_: Unexpected, expected: &dyn Expected) -> Self {
        Self::Expected(expected.to_string())
    }

    fn invalid_value(found: Unexpected, expected: &dyn Expected) -> Self {
        match found {
            Unexpected::Unsigned(0) => Self::Expected("at least 1".into()),
            _ => Self::Expected(expected.to_string()),
        }
    }

    fn unknown_field(key: &str, known: &'static [&'static str]) -> Self {
        Self::UnknownKey(key.to_owned(), known)
    }

    fn unknown_variant(choice: &str, known: &'static [&'static str]) -> Self {
        Self::UnknownChoice(choice.to_owned(), known)
    }

    fn missing_field(key: &'static str) -> Self {
        Self::MissingKey(key)
    }
}

#[derive(Clone)]
struct Reader<'a> {
    node: &'a Node,
    path: String,
}

impl<'a> Reader<'a> {
    fn below(&self, key: impl Display) -> String {
        if self.path.is_empty() { key.to_string() } else { format!("{}.{key}", self.path) }
    }

    fn locate(&self, problem: Problem) -> ConfigError {
        let name =
            if self.path.is_empty() { "the config".to_owned() } else { format!("`{}`", self.path) };
        let mut place = &self.node.place;
        let problem = match problem {
            Problem::Located(error) => return error,
            Problem::Expected(expected) => {
                format!("{name} is {}, but must be {expected}", self.node.value)
            }
            Problem::UnknownKey(key, known) => {
                if let Value::Map(entries) = &self.node.value {
                    place = entries
                        .iter()
                        .find(|entry| entry.0 == key)
                        .map_or(place, |entry| &entry.1.place);
                }
                let name = self.below(key.escape_debug());
                match super::home_of(&key) {
                    Some(home) => format!("`{name}` is not a key here; it belongs {home}"),
                    None => {
                        format!("`{name}` is not a key; {}", suggestion(&key, "keys here", known))
                    }
                }
            }
            Problem::UnknownChoice(choice, known) => {
                format!(
                    "{name} cannot be `{}`; {}",
                    choice.escape_debug(),
                    suggestion(&choice, "choices", known)
                )
            }
            Problem::MissingKey(key) => {
                format!("`{}` is missing, and has no default", self.below(key))
            }
            Problem::Other(message) => format!("{name}: {message}"),
        };
        ConfigError { place: place.clone(), problem }
    }

    fn located<T>(&self, result: Result<T, Problem>) -> Result<T, Problem> {
        result.map_err(|problem| Problem::Located(self.locate(problem)))
    }

    fn refuse<T>(&self, expected: &str) -> Result<T, Problem> {
        self.located(Err(Problem::Expected(expected.to_owned())))
    }

    fn entries<'de, V: Visitor<'de>>(
        &self,
        entries: &'a [(String, Node)],
        visitor: V,
    ) -> Result<V::Value, Problem> {
        let readers =
            entries.iter().map(|(key, node)| (key.as_str(), Self { node, path: self.below(key) }));
        self.located(visitor.visit_map(MapDeserializer::new(readers)))
    }
}

impl<'de> IntoDeserializer<'de, Problem> for Reader<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

impl<'de> Deserializer<'de> for Reader<'_> {
    type Error = Problem;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        self.located(match &self.node.value {
            Value::Null => visitor.visit_unit(),
            Value::Bool(value) => visitor.visit_bool(*value),
            Value::Integer(value) => match i64::try_from(*value) {
                Ok(value) => visitor.visit_i64(value),
                Err(_) => visitor.visit_f64(*value as f64),
            },
            Value::Float(value) => visitor.visit_f64(*value),
            Value::Text(text) => visitor.visit_str(text),
            Value::List(items) => {
                let readers = items
                    .iter()
                    .enumerate()
                    .map(|(at, node)| Reader { node, path: self.below(at) });
                visitor.visit_seq(SeqDeserializer::new(readers))
            }
            Value::Map(entries) => self.entries(entries, visitor),
        })
    }

    /// A count may be written as a float, such as `1e6`, as long as that is exactly a whole number.
    fn deserialize_u64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        let count = match self.node.value {
            Value::Integer(value) => u64::try_from(value).ok(),
            Value::Float(value)
                if value.fract() == 0.0 && (0.0..=2f64.powi(53)).contains(&value) =>
            {
                Some(value as u64)
            }
            _ => None,
        };
        match count {
            Some(count) => self.located(visitor.visit_u64(count)),
            None => self.refuse("a whole number from 0 to 2^64 - 1, such as 4, 500_000 or 1e6"),
        }
    }

    fn deserialize_f64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        match self.node.value {
            Value::Integer(_) | Value::Float(_) => self.deserialize_any(visitor),
            _ => self.refuse("a number, such as 0.5 or 3e-4"),
        }
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        match self.node.value {
            Value::Bool(_) => self.deserialize_any(visitor),
            _ => self.refuse("true or false"),
        }
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        match self.node.value {
            Value::List(_) => self.deserialize_any(visitor),
            _ => self.refuse("a list, such as [64, 64]"),
        }
    }

    /// A section whose lines are all commented out is empty, and takes its defaults.
    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &str,
        keys: &[&str],
        visitor: V,
    ) -> Result<V::Value, Problem> {
        match &self.node.value {
            Value::Null => self.entries(&[], visitor),
            Value::Map(entries) => self.entries(entries, visitor),
            _ => self.refuse(&format!(
                "a mapping of `key: value`, with keys among: {}",
                keys.join(", ")
            )),
        }
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &str,
        choices: &[&str],
        visitor: V,
    ) -> Result<V::Value, Problem> {
        match &self.node.value {
            Value::Text(text) => {
                self.located(visitor.visit_enum(text.as_str().into_deserializer()))
            }
            _ => self.refuse(&format!("one of: {}", choices.join(", "))),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        match self.node.value {
            Value::Null => visitor.visit_none(),
            _ => visitor.visit_some(self),
        }
    }

    forward_to_deserialize_any! {
        i8 i16 i32 i64 u8 u16 u32 f32 char str string bytes byte_buf unit unit_struct
        newtype_struct tuple tuple_struct map identifier ignored_any
    }
}
