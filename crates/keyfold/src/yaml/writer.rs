//! From a document to JSON, and from JSON to text.

use serde::{Serialize, Serializer};
use serde_json::{Value as Json, json};
use serde_saphyr::DoubleQuoted;

use super::document::{Node, Value};
use super::parser::parse;
use super::tags::{DICT, FLOAT, constant_for, untagged};

impl Node {
    /// The value as JSON, with [tags](super::tags) for what JSON lacks.
    pub fn to_json(&self) -> Json {
        match &self.value {
            Value::Null => Json::Null,
            Value::Bool(value) => (*value).into(),
            Value::Integer(value) => {
                serde_json::Number::from_i128(*value).map_or((*value as f64).into(), Json::Number)
            }
            Value::Float(value) => float(*value),
            Value::Text(text) => text.as_str().into(),
            Value::List(items) => items.iter().map(Self::to_json).collect(),
            Value::Map(entries) => mapping(entries),
        }
    }
}

fn float(value: f64) -> Json {
    if value.is_finite() {
        value.into()
    } else {
        json!({ FLOAT: value.to_string().to_lowercase() })
    }
}

fn mapping(entries: &[(String, Node)]) -> Json {
    let pairs = entries.iter().map(|(key, node)| (key_of(key, node), node.to_json()));
    let pairs: Vec<(Node, Json)> = pairs.collect();
    match pairs.iter().all(|(key, _)| matches!(key.value, Value::Text(_))) {
        true => entries.iter().zip(pairs).map(|(entry, pair)| (entry.0.clone(), pair.1)).collect(),
        false => {
            json!({ DICT: Json::from_iter(pairs.iter().map(|(key, value)| json!([key.to_json(), value]))) })
        }
    }
}

/// The key that `node` is under, as the value that it spells.
fn key_of(key: &str, node: &Node) -> Node {
    let may_be_no_text = !key.starts_with(char::is_alphabetic)
        || ["true", "false"].iter().any(|word| word.eq_ignore_ascii_case(key));
    let spelt =
        (node.has_bare_key && may_be_no_text).then(|| parse(key.as_bytes(), &|_| String::new()));
    let is_scalar =
        |key: &Node| matches!(key.value, Value::Integer(_) | Value::Float(_) | Value::Bool(_));
    spelt.and_then(Result::ok).filter(is_scalar).unwrap_or(node.with(Value::Text(key.into())))
}

impl Serialize for Node {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match &self.value {
            Value::Float(value) => serializer.serialize_f64(*value),
            Value::Text(word) if constant_for(word).is_some() => {
                DoubleQuoted(word).serialize(serializer)
            }
            Value::List(items) => serializer.collect_seq(items),
            Value::Map(entries) => {
                serializer.collect_map(entries.iter().map(|(key, node)| (key_of(key, node), node)))
            }
            _ => self.to_json().serialize(serializer),
        }
    }
}

/// YAML that reads back as `json`.
pub(crate) fn to_text(json: &Json) -> String {
    let node = Node::new(Value::Null, String::new()).of_json(json).rewritten(&untagged);
    serde_saphyr::to_string(&node).expect("it is plain data")
}
