//! A mapping of the Zoo's settings, from which each is taken once, so that the rest can be refused.

use serde_json::{Value as Json, json};

use super::python;
use crate::ConfigError;
use crate::yaml::{Node, Value};

pub(super) struct Entry(Vec<(String, Node)>);

pub(super) fn wrong(key: &str, node: &Node, expected: &str) -> ConfigError {
    node.error(format!("`{key}` is {}, but must be {expected}", node.value))
}

impl Entry {
    /// From a mapping, or from the Python text of one.
    pub fn of(key: &str, node: &Node) -> Result<Self, ConfigError> {
        let value = match &node.value {
            Value::Text(text) => {
                node.of_json(
                    &python::parse(text)
                        .map_err(|problem| node.error(format!("in `{key}`, {problem}")))?,
                )
                .value
            }
            value => value.clone(),
        };
        match value {
            Value::Map(entries) => Ok(Self(entries)),
            Value::Null => Ok(Self(Vec::new())),
            _ => Err(wrong(key, node, "a mapping")),
        }
    }

    /// `None` is as good as leaving a setting out.
    pub fn take(&mut self, key: &str) -> Option<Node> {
        let at = self.0.iter().position(|entry| entry.0 == key)?;
        Some(self.0.remove(at).1).filter(|node| !matches!(node.value, Value::Null))
    }

    pub fn section(&mut self, key: &str) -> Result<Self, ConfigError> {
        self.take(key).map_or(Ok(Self(Vec::new())), |node| Self::of(key, &node))
    }

    pub fn number(&mut self, key: &str, default: f64) -> Result<f64, ConfigError> {
        self.take(key).map_or(Ok(default), |node| number(key, &node))
    }

    /// An integer, with -1 and anything else negative as `None`.
    pub fn optional_count(
        &mut self,
        key: &str,
        default: Option<u64>,
    ) -> Result<Option<u64>, ConfigError> {
        let Some(node) = self.take(key) else { return Ok(default) };
        if number(key, &node)? < 0.0 { Ok(None) } else { count(key, &node).map(Some) }
    }

    pub fn count(&mut self, key: &str, default: u64) -> Result<u64, ConfigError> {
        self.take(key).map_or(Ok(default), |node| count(key, &node))
    }

    pub fn flag(&mut self, key: &str, default: bool) -> Result<bool, ConfigError> {
        let Some(node) = self.take(key) else { return Ok(default) };
        node.to_json().as_bool().ok_or_else(|| wrong(key, &node, "true or false"))
    }

    /// What the last part of a name stands for among `choices`.
    pub fn choice<T: Copy>(
        &mut self,
        key: &str,
        default: T,
        choices: &[(&str, T)],
    ) -> Result<T, ConfigError> {
        let Some(node) = self.take(key) else { return Ok(default) };
        let given = node.to_json();
        let name = given.as_str().and_then(|name| name.trim().rsplit('.').next());
        let names = || choices.iter().map(|choice| choice.0).collect::<Vec<_>>().join(" or ");
        choices
            .iter()
            .find(|choice| Some(choice.0) == name)
            .map(|choice| choice.1)
            .ok_or_else(|| wrong(key, &node, &names()))
    }

    /// A number, or `lin_<number>`, which falls to 0.
    pub fn schedule(&mut self, key: &str, default: impl Into<Json>) -> Result<Json, ConfigError> {
        let Some(node) = self.take(key) else { return Ok(default.into()) };
        match node
            .to_json()
            .as_str()
            .and_then(|text| text.strip_prefix("lin_")?.parse::<f64>().ok())
        {
            Some(from) => Ok(json!({ "from": from, "to": 0 })),
            None => number(key, &node)
                .map(Json::from)
                .map_err(|_| wrong(key, &node, "a number or lin_<number>")),
        }
    }

    /// Refuses whatever has not been taken.
    pub fn finish(self) -> Result<(), ConfigError> {
        let names: Vec<String> =
            self.0.iter().map(|entry| format!("`{}`", entry.0.escape_debug())).collect();
        let Some((_, first)) = self.0.first() else { return Ok(()) };
        Err(first.error(format!(
            "keyfold has nothing that means the same as {}; remove that to import the rest",
            names.join(", ")
        )))
    }
}

pub(super) fn number(key: &str, node: &Node) -> Result<f64, ConfigError> {
    let number = node.value.number().and_then(|number| node.with(number).to_json().as_f64());
    number.ok_or_else(|| wrong(key, node, "a number"))
}

pub(super) fn count(key: &str, node: &Node) -> Result<u64, ConfigError> {
    let whole = number(key, node)
        .ok()
        .filter(|number| number.fract() == 0.0 && (0.0..1e15).contains(number));
    whole.map(|number| number as u64).ok_or_else(|| wrong(key, node, "a whole number"))
}
