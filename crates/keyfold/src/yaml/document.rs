//! YAML as a tree that remembers where each value came from, so that overrides can be applied
//! before anything is checked and an error can still name its line.

use std::fmt;

use serde_json::Value as Json;

use super::ConfigError;

#[derive(Clone, Debug)]
pub(crate) struct Node {
    pub value: Value,
    /// `file:line`, or the override.
    pub place: String,
    /// Whether the value is text that was written without quotes.
    pub is_bare: bool,
    /// Whether the value's key was written without quotes, so that `1` is a number.
    pub has_bare_key: bool,
}

#[derive(Clone, Debug)]
pub(crate) enum Value {
    Null,
    Bool(bool),
    Integer(i128),
    Float(f64),
    Text(String),
    List(Vec<Node>),
    Map(Vec<(String, Node)>),
}

impl Node {
    pub fn new(value: Value, place: String) -> Self {
        Self { value, place, is_bare: false, has_bare_key: false }
    }

    /// Becomes `other`, under the same key.
    pub(super) fn replace(&mut self, other: Self) {
        *self = Self { has_bare_key: self.has_bare_key, ..other };
    }

    /// Takes the value at a `path` such as `eval.every` out of its mapping.
    pub fn remove(&mut self, path: &str) {
        let Value::Map(entries) = &mut self.value else { return };
        match path.split_once('.') {
            Some((key, rest)) => {
                position(entries, key).into_iter().for_each(|at| entries[at].1.remove(rest));
            }
            None => entries.retain(|entry| !entry.0.eq_ignore_ascii_case(path)),
        }
    }

    /// Gives this mapping's `key` a `value`, unless it has one. Of a mapping, it gives each entry.
    pub fn fill_in(&mut self, key: &str, value: &Json) {
        let filling = self.of_json(value);
        let Value::Map(entries) = &mut self.value else { return };
        match position(entries, key).map(|at| &mut entries[at].1) {
            None => entries.push((key.to_owned(), filling)),
            Some(given) if matches!(given.value, Value::Null) => given.replace(filling),
            Some(given) => {
                value
                    .as_object()
                    .into_iter()
                    .flatten()
                    .for_each(|(key, value)| given.fill_in(key, value));
            }
        }
    }

    /// The error for a `problem` here.
    pub fn error(&self, problem: impl Into<String>) -> ConfigError {
        ConfigError { place: self.place.clone(), problem: problem.into() }
    }

    /// Another value in the same place.
    pub fn with(&self, value: Value) -> Self {
        Self::new(value, self.place.clone())
    }

    /// `json`, all in the same place.
    pub fn of_json(&self, json: &Json) -> Self {
        self.with(match json {
            Json::Null => Value::Null,
            Json::Bool(value) => Value::Bool(*value),
            Json::Number(number) => number
                .as_i128()
                .map_or(Value::Float(number.as_f64().unwrap_or_default()), Value::Integer),
            Json::String(text) => Value::Text(text.clone()),
            Json::Array(items) => {
                Value::List(items.iter().map(|item| self.of_json(item)).collect())
            }
            Json::Object(entries) => Value::Map(
                entries.iter().map(|(key, value)| (key.clone(), self.of_json(value))).collect(),
            ),
        })
    }

    /// Where the value at `path` was given, or else the nearest section around it.
    pub fn place_of(&self, path: &str) -> &str {
        let (part, rest) = path.split_once('.').unwrap_or((path, ""));
        self.child(part).map_or(&self.place, |child| child.place_of(rest))
    }

    pub fn child(&self, part: &str) -> Option<&Self> {
        match &self.value {
            Value::Map(entries) => position(entries, part).map(|at| &entries[at].1),
            Value::List(items) => part.parse().ok().and_then(|at: usize| items.get(at)),
            _ => None,
        }
    }
}

/// Letter case counts only between keys that differ in nothing else.
pub(super) fn position(entries: &[(String, Node)], key: &str) -> Option<usize> {
    let exact = entries.iter().position(|entry| entry.0 == key);
    exact.or_else(|| entries.iter().position(|entry| entry.0.eq_ignore_ascii_case(key)))
}

impl Value {
    /// The value if it is a number, or the finite number that its text spells, as in a quoted `"3e-4"`.
    pub fn number(&self) -> Option<Self> {
        let Self::Text(text) = self else {
            return matches!(self, Self::Integer(_) | Self::Float(_)).then(|| self.clone());
        };
        let digits = text.trim().replace('_', "");
        let float = || digits.parse().ok().filter(|value: &f64| value.is_finite()).map(Self::Float);
        digits.parse().ok().map(Self::Integer).or_else(float)
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Null => f.write_str("empty"),
            Self::Bool(value) => value.fmt(f),
            Self::Integer(value) => value.fmt(f),
            Self::Float(value) => write!(f, "{value:?}"),
            Self::Text(text) => write!(
                f,
                "the text \"{}\"",
                text.chars().take(60).collect::<String>().escape_debug()
            ),
            Self::List(_) => f.write_str("a list"),
            Self::Map(_) => f.write_str("a mapping"),
        }
    }
}
