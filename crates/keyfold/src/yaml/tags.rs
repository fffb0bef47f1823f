//! The values that Python's environments take and JSON lacks. Each is a mapping with one key that
//! starts with `$`. YAML's own syntax is used wherever it has one.

use super::ConfigError;
use super::document::{Node, Value};

pub(super) const FLOAT: &str = "$float";
pub(super) const DICT: &str = "$dict";
const TUPLE: &str = "$tuple";
const ARRAY: &str = "$array";

pub(super) fn tuple(list: Node) -> Node {
    list.with(Value::Map(vec![(TUPLE.into(), list.clone())]))
}

/// `node` in YAML's own form, if it is a tag that YAML has syntax for.
pub(super) fn untagged(node: Node) -> Node {
    let own = match node.only_entry() {
        Some((FLOAT, Value::Text(text))) => text.parse().ok().map(Value::Float),
        Some((DICT, Value::List(pairs))) => {
            let entry = |pair: &Node| {
                let Value::List(pair) = &pair.value else { return None };
                let [key, value] = &pair[..] else { return None };
                let (key, has_bare_key) = match &key.value {
                    Value::Text(text) => (text.clone(), false),
                    Value::Float(value) if !value.is_finite() => return None,
                    key @ (Value::Integer(_) | Value::Float(_) | Value::Bool(_)) => {
                        (key.to_string(), true)
                    }
                    _ => return None,
                };
                Some((key, Node { has_bare_key, ..value.clone() }))
            };
            let entries: Option<Vec<_>> = pairs.iter().map(entry).collect();
            entries.filter(|all| all.iter().any(|entry| entry.1.has_bare_key)).map(Value::Map)
        }
        _ => None,
    };
    match own {
        Some(own) => node.with(own),
        None => node,
    }
}

/// How YAML writes the constant that a bare `word` looks like.
pub(super) fn constant_for(word: &str) -> Option<&'static str> {
    match word.to_lowercase().as_str() {
        "yes" | "on" => Some("true"),
        "no" | "off" => Some("false"),
        "inf" | "+inf" => Some(".inf"),
        "-inf" => Some("-.inf"),
        "nan" => Some(".nan"),
        _ if word == "None" => Some("null"),
        _ => word.starts_with('(').then_some("!!python/tuple [A, B]"),
    }
}

impl Node {
    /// The same document, with every bare word taken as quoted text.
    pub fn quoted(&self) -> Self {
        self.rewritten(&|node| Self { is_bare: false, ..node })
    }

    fn only_entry(&self) -> Option<(&str, &Value)> {
        match &self.value {
            Value::Map(entries) if entries.len() == 1 => Some((&entries[0].0, &entries[0].1.value)),
            _ => None,
        }
    }

    /// A copy with `change` applied to each value, the innermost first.
    pub(super) fn rewritten(&self, change: &dyn Fn(Self) -> Self) -> Self {
        let mut node = self.clone();
        match &mut node.value {
            Value::List(items) => items.iter_mut().for_each(|it| *it = it.rewritten(change)),
            Value::Map(entries) => {
                entries.iter_mut().for_each(|(_, it)| it.replace(it.rewritten(change)))
            }
            _ => {}
        }
        change(node)
    }

    /// A copy with tuples and arrays as lists, for a reader that knows its types.
    pub(super) fn plain(&self) -> Self {
        self.rewritten(&|node| match node.only_entry() {
            Some((TUPLE, items)) => node.with(items.clone()),
            Some((ARRAY, Value::List(parts))) if parts.len() == 3 => parts[2].clone(),
            _ => node,
        })
    }

    /// Refuses a word that is text here, but whose writer may have meant a constant. The error
    /// names `path`.
    pub fn check_words(&self, path: &str) -> Result<(), ConfigError> {
        match &self.value {
            Value::Text(word) if self.is_bare => {
                let Some(meant) = constant_for(word) else { return Ok(()) };
                Err(self.error(format!(
                    "`{path}` is `{word}`, which would arrive as text; write `{meant}`, or put it \
                     in quotes"
                )))
            }
            Value::List(items) => {
                (0..).zip(items).try_for_each(|(at, it)| it.check_words(&format!("{path}.{at}")))
            }
            Value::Map(entries) => {
                entries.iter().try_for_each(|(key, it)| it.check_words(&format!("{path}.{key}")))
            }
            _ => Ok(()),
        }
    }
}
