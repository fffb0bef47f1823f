//! Reading one mapping of a config over its defaults.

use serde::de::DeserializeOwned;
use serde_json::Value as Json;

use super::ConfigError;
use super::document::{Node, Value};
use super::overrides::merge;
use super::problem::Problem;
use super::reader::Reader;

/// A mapping in a config, which may have been left out.
pub(crate) struct Section<'a> {
    node: Node,
    path: String,
    /// The whole config's defaults, to say where a stray key belongs.
    all_defaults: &'a Json,
}

impl<'a> Section<'a> {
    /// A section with no keys, whose errors name `place`.
    pub fn empty(place: &str) -> Self {
        Self::root(&Node::new(Value::Null, place.to_owned()), &Json::Null)
    }

    pub fn root(node: &Node, all_defaults: &'a Json) -> Self {
        Self { node: node.clone(), path: String::new(), all_defaults }
    }

    pub fn child(&self, key: &str) -> Self {
        let node = self.node.child(key).cloned().unwrap_or_else(|| self.node.with(Value::Null));
        Self { node, path: self.reader().below(key), all_defaults: self.all_defaults }
    }

    fn reader(&self) -> Reader<'_> {
        Reader { node: &self.node, path: self.path.clone(), all_defaults: self.all_defaults }
    }

    fn entries(&self) -> Result<&[(String, Node)], ConfigError> {
        match &self.node.value {
            Value::Null => Ok(&[]),
            Value::Map(entries) => Ok(entries),
            _ => Err(self.reader().locate(Problem::expected("a mapping of `key: value`"))),
        }
    }

    /// Refuses keys that `known` lacks, and any key that is given twice.
    pub fn check_keys(&self, known: &Json) -> Result<(), ConfigError> {
        let known: Vec<&str> =
            known.as_object().into_iter().flatten().map(|entry| entry.0.as_str()).collect();
        self.reader()
            .check_keys(self.entries()?, &known)
            .map_err(|problem| self.reader().locate(problem))
    }

    /// The choice that `key` names, or the first choice if an optional key is left out.
    pub fn choose<'c, T>(
        &self,
        key: &'static str,
        is_required: bool,
        choices: &'c [T],
        name: impl Fn(&T) -> &str,
    ) -> Result<&'c T, ConfigError> {
        self.entries()?;
        let names = || choices.iter().map(|choice| name(choice).to_owned()).collect::<Vec<_>>();
        let problem = match self.node.child(key).map(|node| &node.value) {
            None if is_required => return Err(self.reader().locate(Problem::MissingKey(key))),
            None => return Ok(&choices[0]),
            Some(Value::Text(text)) => {
                match choices.iter().find(|choice| name(choice).eq_ignore_ascii_case(text)) {
                    Some(choice) => return Ok(choice),
                    None => Problem::UnknownChoice(text.clone(), names()),
                }
            }
            Some(_) => Problem::expected(format!("one of: {}", names().join(", "))),
        };
        Err(self.child(key).reader().locate(problem))
    }

    /// The section's entries, whatever their keys.
    pub fn as_given(&self) -> Result<serde_json::Map<String, Json>, ConfigError> {
        let entries = self.entries()?;
        self.node.check_words(&self.path)?;
        Ok(entries.iter().map(|(key, node)| (key.clone(), node.to_json())).collect())
    }

    /// This section with the entries of `other` merged over it. Errors name the path of `other`.
    pub fn under(&self, other: &Self, is_deep: bool) -> Result<Self, ConfigError> {
        let mut entries = self.entries()?.to_vec();
        merge(&mut entries, other.entries()?.to_vec(), is_deep);
        Ok(Self { node: other.node.with(Value::Map(entries)), path: other.path.clone(), ..*self })
    }

    /// The keys of a `mapping` of defaults, with the values that the section gives for them.
    pub fn read<T: DeserializeOwned>(&self, mapping: &Json) -> Result<T, ConfigError> {
        let defaults = mapping.as_object().expect("defaults are a mapping");
        let attempt = |is_given: &dyn Fn(&str) -> bool| {
            let entry = |(key, default): (&String, &Json)| match self
                .node
                .child(key)
                .filter(|_| is_given(key))
            {
                Some(given) => (key.clone(), fitted(&given.plain(), default)),
                None => (key.clone(), self.node.of_json(default)),
            };
            let node = self.node.with(Value::Map(defaults.iter().map(entry).collect()));
            let reader = Reader { node: &node, ..self.reader() };
            match reader.find(&is_not_finite) {
                Some(culprit) => {
                    Err(Problem::Located(culprit.locate(Problem::expected("a finite number"))))
                }
                None => T::deserialize(reader.unlocated()),
            }
        };
        attempt(&|_| true).or_else(|problem| {
            // Serde reads a flattened struct from a copy, and then cannot say which key failed.
            let alone = |key| Some((key, attempt(&|given| given == key).err()?));
            let Some((key, problem)) = defaults.keys().find_map(alone) else {
                return Err(self.reader().locate(problem));
            };
            match self.respelt(key, &problem) {
                Some(section) => section.read(mapping),
                None => Err(self.child(key).reader().locate(problem)),
            }
        })
    }

    /// A copy in which `key` has its choice's own letter case, if that was the `problem`. A
    /// flattened struct names its choices only in the error for a wrong choice.
    fn respelt(&self, key: &str, problem: &Problem) -> Option<Self> {
        let Problem::UnknownChoice(given, known) = problem else { return None };
        let right = known.iter().find(|name| *name != given && name.eq_ignore_ascii_case(given))?;
        let mut entries = self.entries().ok()?.to_vec();
        let (_, node) = entries.iter_mut().find(|entry| entry.0.eq_ignore_ascii_case(key))?;
        *text_in(node, given)? = right.clone();
        Some(Self { node: self.node.with(Value::Map(entries)), path: self.path.clone(), ..*self })
    }
}

/// Where `node`, or a value in its mapping, is the text `given`.
fn text_in<'a>(node: &'a mut Node, given: &str) -> Option<&'a mut String> {
    match &mut node.value {
        Value::Text(text) if text == given => Some(text),
        Value::Map(entries) => entries.iter_mut().find_map(|entry| text_in(&mut entry.1, given)),
        _ => None,
    }
}

fn is_not_finite(node: &Node) -> bool {
    matches!(node.value, Value::Float(value) if !value.is_finite())
}

/// `given` in the form that a flattened struct needs, which is read without knowing its types.
fn fitted(given: &Node, default: &Json) -> Node {
    let is_choice = default
        .as_object()
        .is_some_and(|mapping| mapping.len() == 1 && mapping.values().all(Json::is_object));
    let empty = || given.with(Value::Map(Vec::new()));
    given.with(match (&given.value, default) {
        (Value::Text(name), _) if is_choice => Value::Map(vec![(name.to_lowercase(), empty())]),
        (Value::Text(_), Json::Number(_) | Json::Object(_)) => {
            given.value.number().unwrap_or(given.value.clone())
        }
        (Value::Map(entries), _)
            if is_choice || default.is_number() || default.get("from").is_some() =>
        {
            let inner = |(key, node): &(String, Node)| match node.value {
                Value::Null if is_choice => (key.to_lowercase(), empty()),
                _ => (key.to_lowercase(), fitted(node, &Json::from(0))),
            };
            Value::Map(entries.iter().map(inner).collect())
        }
        (Value::List(items), Json::Number(_)) => {
            Value::List(items.iter().map(|item| fitted(item, default)).collect())
        }
        (value, _) => value.clone(),
    })
}
