//! From a document to typed settings.

use std::fmt::Display;

use serde::de::value::{MapAccessDeserializer, MapDeserializer, SeqDeserializer};
use serde::de::{IntoDeserializer, Visitor};
use serde::{Deserializer, forward_to_deserialize_any};
use serde_json::Value as Json;

use super::ConfigError;
use super::document::{Node, Value};
use super::problem::{A_COUNT, A_FLAG, A_NUMBER, Problem, owned, suggestion};

#[derive(Clone)]
pub(super) struct Reader<'a> {
    pub node: &'a Node,
    pub path: String,
    pub all_defaults: &'a Json,
}

/// `given` as it is spelt among `known`.
fn spelling<'a>(given: &'a str, known: &[&'a str]) -> &'a str {
    known.iter().find(|name| name.eq_ignore_ascii_case(given)).map_or(given, |name| name)
}

impl<'a> Reader<'a> {
    pub fn below(&self, key: impl Display) -> String {
        if self.path.is_empty() { key.to_string() } else { format!("{}.{key}", self.path) }
    }

    fn child(&self, key: impl Display, node: &'a Node) -> Self {
        Self { node, path: self.below(key), all_defaults: self.all_defaults }
    }

    /// The first `wanted` value among this value and its descendants.
    pub fn find(&self, wanted: &dyn Fn(&Node) -> bool) -> Option<Self> {
        match &self.node.value {
            _ if wanted(self.node) => Some(self.clone()),
            Value::List(items) => {
                items.iter().enumerate().find_map(|(at, node)| self.child(at, node).find(wanted))
            }
            Value::Map(entries) => {
                entries.iter().find_map(|(key, node)| self.child(key, node).find(wanted))
            }
            _ => None,
        }
    }

    pub fn check_keys(&self, entries: &[(String, Node)], known: &[&str]) -> Result<(), Problem> {
        for (at, (key, node)) in entries.iter().enumerate() {
            if !known.contains(&spelling(key, known)) {
                return Err(Problem::UnknownKey(key.clone(), owned(known)));
            }
            if entries[..at].iter().any(|earlier| earlier.0.eq_ignore_ascii_case(key)) {
                let again = Reader { node, ..self.clone() };
                return Err(Problem::Located(again.locate(Problem::RepeatedKey(key.clone()))));
            }
        }
        Ok(())
    }

    /// A mapping's reader that leaves its own problems for the caller to place.
    pub fn unlocated(&self) -> impl Deserializer<'a, Error = Problem> + use<'a> {
        let entries = if let Value::Map(entries) = &self.node.value { &entries[..] } else { &[] };
        let readers: Vec<_> =
            entries.iter().map(|(key, node)| (key.as_str(), self.child(key, node))).collect();
        MapOrUnit(MapDeserializer::new(readers.into_iter()))
    }

    /// The error for a `problem` in this value or a descendant.
    pub fn locate(&self, problem: Problem) -> ConfigError {
        let is_about = |node: &Node| match &problem {
            Problem::Expected(_, Some(found)) => node.value.to_string() == *found,
            Problem::UnknownKey(key, _) => node.child(key).is_some(),
            _ => false,
        };
        let at = self.find(&is_about).unwrap_or_else(|| self.clone());
        let name =
            if at.path.is_empty() { "the config".to_owned() } else { format!("`{}`", at.path) };
        let mut place = &at.node.place;
        let problem = match problem {
            Problem::Located(error) => return error,
            Problem::Expected(expected, _) => {
                format!("{name} is {}, but must be {expected}", at.node.value)
            }
            Problem::UnknownKey(key, known) => {
                place = at.node.child(&key).map_or(place, |child| &child.place);
                let name = at.below(key.escape_debug());
                match self.home_of(&key) {
                    Some(home) => format!("`{name}` is not a key here; it belongs {home}"),
                    None => {
                        format!("`{name}` is not a key; {}", suggestion(&key, "keys here", &known))
                    }
                }
            }
            Problem::RepeatedKey(key) => format!("`{}` is given twice; keep one", at.below(key)),
            Problem::UnknownChoice(choice, known) => {
                format!(
                    "{name} cannot be `{}`; {}",
                    choice.escape_debug(),
                    suggestion(&choice, "choices", &known)
                )
            }
            Problem::MissingKey(key) => {
                format!("`{}` is missing, and has no default", at.below(key))
            }
            Problem::Other(message) => format!("{name}: {message}"),
        };
        ConfigError { place: place.clone(), problem }
    }

    /// Where a key that has slipped out of its section, or into one, belongs.
    fn home_of(&self, key: &str) -> Option<String> {
        let home = |(name, section): (&String, &serde_json::Value)| match section.get(key) {
            _ if name == key => Some("at the top level".to_owned()),
            child => child.map(|_| format!("under `{name}`")),
        };
        self.all_defaults
            .as_object()?
            .iter()
            .filter_map(home)
            .reduce(|all, one| format!("{all} or {one}"))
    }

    fn located<T>(&self, result: Result<T, Problem>) -> Result<T, Problem> {
        result.map_err(|problem| Problem::Located(self.locate(problem)))
    }

    fn refuse<T>(&self, expected: &str) -> Result<T, Problem> {
        self.located(Err(Problem::expected(expected)))
    }

    fn entries<'de>(
        &self,
        entries: &'a [(String, Node)],
        known: &'a [&'a str],
    ) -> MapDeserializer<'de, impl Iterator<Item = (&'a str, Self)>, Problem> {
        MapDeserializer::new(
            entries.iter().map(|(key, node)| (spelling(key, known), self.child(key, node))),
        )
    }
}

/// A mapping that can also be read as `()`.
struct MapOrUnit<M>(M);

impl<'de, M: Deserializer<'de>> Deserializer<'de> for MapOrUnit<M> {
    type Error = M::Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, M::Error> {
        self.0.deserialize_any(visitor)
    }

    fn deserialize_unit<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, M::Error> {
        visitor.visit_unit()
    }

    fn deserialize_unit_struct<V: Visitor<'de>>(
        self,
        _: &str,
        visitor: V,
    ) -> Result<V::Value, M::Error> {
        visitor.visit_unit()
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option
        newtype_struct seq tuple tuple_struct map struct enum identifier ignored_any
    }
}

impl<'de> IntoDeserializer<'de, Problem> for Reader<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

/// Visits a number as a count if it is exactly an integer, so that `1e6` serves as either.
fn visit_number<'de, V: Visitor<'de>>(number: &Value, visitor: V) -> Result<V::Value, Problem> {
    match *number {
        Value::Integer(value) => match (u64::try_from(value), i64::try_from(value)) {
            (Ok(count), _) => visitor.visit_u64(count),
            (_, Ok(value)) => visitor.visit_i64(value),
            _ => visitor.visit_f64(value as f64),
        },
        Value::Float(value) if value.fract() == 0.0 && (0.0..=2f64.powi(53)).contains(&value) => {
            visitor.visit_u64(value as u64)
        }
        Value::Float(value) => visitor.visit_f64(value),
        _ => unreachable!("it is a number"),
    }
}

macro_rules! numbers {
    ($($expected:ident: $($method:ident)*;)*) => {$($(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
            match self.node.value.number() {
                Some(number) => self.located(visit_number(&number, visitor)),
                None => self.refuse($expected),
            }
        }
    )*)*};
}

impl<'de> Deserializer<'de> for Reader<'_> {
    type Error = Problem;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        self.located(match &self.node.value {
            Value::Null => visitor.visit_unit(),
            Value::Bool(value) => visitor.visit_bool(*value),
            number @ (Value::Integer(_) | Value::Float(_)) => visit_number(number, visitor),
            Value::Text(text) => visitor.visit_str(text),
            Value::List(items) => {
                let readers = items.iter().enumerate().map(|(at, node)| self.child(at, node));
                SeqDeserializer::new(readers).deserialize_any(visitor)
            }
            Value::Map(entries) => visitor.visit_map(self.entries(entries, &[])),
        })
    }

    numbers! {
        A_COUNT: deserialize_u64 deserialize_u32 deserialize_u16 deserialize_u8;
        A_NUMBER: deserialize_f64 deserialize_f32;
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        match self.node.value {
            Value::Bool(_) => self.deserialize_any(visitor),
            _ => self.refuse(A_FLAG),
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
        keys: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Problem> {
        let entries = match &self.node.value {
            Value::Null => &[][..],
            Value::Map(entries) => entries,
            _ => {
                return self.refuse(&format!(
                    "a mapping of `key: value`, with keys among: {}",
                    keys.join(", ")
                ));
            }
        };
        self.located(
            self.check_keys(entries, keys)
                .and_then(|()| visitor.visit_map(self.entries(entries, keys))),
        )
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &str,
        choices: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Problem> {
        self.located(match &self.node.value {
            Value::Text(text) => visitor.visit_enum(spelling(text, choices).into_deserializer()),
            Value::Map(entries) if entries.len() == 1 => {
                visitor.visit_enum(MapAccessDeserializer::new(self.entries(entries, choices)))
            }
            _ => self.refuse(&format!("one of: {}", choices.join(", "))),
        })
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        match self.node.value {
            Value::Null => visitor.visit_none(),
            _ => visitor.visit_some(self),
        }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &str,
        visitor: V,
    ) -> Result<V::Value, Problem> {
        visitor.visit_newtype_struct(self)
    }

    /// A choice that has no constants arrives with an empty mapping.
    fn deserialize_unit<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        match &self.node.value {
            Value::Map(entries) if entries.is_empty() => visitor.visit_unit(),
            _ => self.deserialize_any(visitor),
        }
    }

    forward_to_deserialize_any! {
        i8 i16 i32 i64 char str string bytes byte_buf unit_struct tuple tuple_struct map identifier ignored_any
    }
}
