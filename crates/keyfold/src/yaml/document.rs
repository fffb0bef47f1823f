//! YAML as a tree that remembers where each value came from, so that overrides can be applied
//! before anything is checked and an error can still name its line.

use std::fmt;
use std::fs::File;
use std::io::{ErrorKind, Read};
use std::path::Path;

use serde::de::{MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value as Json;
use serde_saphyr::{NonFiniteFloatPolicy, Spanned};

use super::ConfigError;

const MOST_BYTES: usize = 1 << 20;
const MOST_DEPTH: usize = 32;

#[derive(Clone, Debug)]
pub(crate) struct Node {
    pub value: Value,
    /// `file:line`, or the override.
    pub place: String,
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
    pub fn read(name: &str, yaml: impl Read) -> Result<Self, ConfigError> {
        let mut root = parse(yaml, &|line| format!("{name}:{line}"))?;
        root.place = name.to_owned();
        Ok(root)
    }

    /// Applies `path.to.key=value`, where the value is YAML and a number in the path is a position
    /// in a list. A list or schedule on the way that was left out starts as in `defaults`. A mapping
    /// for a whole section leaves the keys that it does not name, unless it is empty.
    pub fn set(&mut self, assignment: &str, defaults: &Json) -> Result<(), ConfigError> {
        let place = format!("--set {assignment}");
        let error = |problem: String| ConfigError { place: place.clone(), problem };
        let Some((path, yaml)) = assignment.split_once('=') else {
            return Err(error("an override is KEY=VALUE, such as `ppo.clip=0.1`".into()));
        };
        if path.split('.').count() > MOST_DEPTH {
            return Err(error(format!("a key has at most {MOST_DEPTH} parts")));
        }
        let (mut node, mut default) = (self, Some(defaults));
        for part in path.split('.').map(str::trim) {
            if !matches!(node.value, Value::Map(_) | Value::List(_)) {
                let is_left_out = matches!(node.value, Value::Null);
                *node = Self { value: Value::Map(Vec::new()), place: place.clone() };
                // A struct fills in its own defaults, and a choice's would be another's.
                if let Some(inherited) = default
                    .filter(|json| is_left_out && (json.is_array() || json.get("from").is_some()))
                {
                    *node = node.of_json(inherited);
                }
            }
            default = default.and_then(|default| default.get(part.to_lowercase()));
            node = match &mut node.value {
                Value::List(items) => {
                    let count = items.len();
                    let item = part.parse().ok().and_then(|at: usize| items.get_mut(at));
                    item.ok_or_else(|| {
                        error(format!("`{part}` is no position in a list of {count}"))
                    })?
                }
                Value::Map(entries) => {
                    let at = entries
                        .iter()
                        .position(|(key, _)| key.eq_ignore_ascii_case(part))
                        .unwrap_or_else(|| {
                            entries.push((
                                part.to_owned(),
                                Self { value: Value::Null, place: place.clone() },
                            ));
                            entries.len() - 1
                        });
                    &mut entries[at].1
                }
                _ => unreachable!("it was just made a mapping"),
            };
        }
        let mut given = parse(yaml.as_bytes(), &|_| place.clone())?;
        if let (Value::Map(old), Value::Map(new)) = (&mut node.value, &mut given.value)
            && !path.contains('.')
            && !new.is_empty()
        {
            old.retain(|(key, _)| new.iter().all(|new| !new.0.eq_ignore_ascii_case(key)));
            old.append(new);
        } else {
            *node = given;
        }
        Ok(())
    }

    /// Takes `key` out of a mapping.
    pub fn remove(&mut self, key: &str) {
        if let Value::Map(entries) = &mut self.value {
            entries.retain(|entry| !entry.0.eq_ignore_ascii_case(key));
        }
    }

    /// The value as JSON, in which a number that is not finite is null.
    pub fn to_json(&self) -> Json {
        match &self.value {
            Value::Null => Json::Null,
            Value::Bool(value) => (*value).into(),
            Value::Integer(value) => {
                serde_json::Number::from_i128(*value).map_or((*value as f64).into(), Json::Number)
            }
            Value::Float(value) => (*value).into(),
            Value::Text(text) => text.as_str().into(),
            Value::List(items) => items.iter().map(Self::to_json).collect(),
            Value::Map(entries) => {
                entries.iter().map(|(key, node)| (key.clone(), node.to_json())).collect()
            }
        }
    }

    /// The error for a `problem` here.
    pub fn error(&self, problem: impl Into<String>) -> ConfigError {
        ConfigError { place: self.place.clone(), problem: problem.into() }
    }

    /// Reads the file at `path`.
    pub fn open(path: &Path) -> Result<Self, ConfigError> {
        let name = path.display().to_string();
        match File::open(path) {
            Ok(file) => Self::read(&name, file),
            Err(error) => Err(ConfigError { place: name, problem: error.to_string() }),
        }
    }

    /// Another value in the same place.
    pub fn with(&self, value: Value) -> Self {
        Self { value, place: self.place.clone() }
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
            Value::Map(entries) => {
                entries.iter().find(|(key, _)| key.eq_ignore_ascii_case(part)).map(|(_, node)| node)
            }
            Value::List(items) => part.parse().ok().and_then(|at: usize| items.get(at)),
            _ => None,
        }
    }
}

impl Value {
    /// Itself if it is a number, or the finite one that its text spells, as in a quoted `"3e-4"`.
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

fn parse(yaml: impl Read, place: &dyn Fn(u64) -> String) -> Result<Node, ConfigError> {
    let options = serde_saphyr::options! {
        strict_booleans: true,
        with_snippet: false,
        non_finite_float_policy: NonFiniteFloatPolicy::PassThrough,
        budget: serde_saphyr::budget! { max_reader_input_bytes: Some(MOST_BYTES), max_depth: MOST_DEPTH, max_nodes: 100_000 },
    };
    match serde_saphyr::from_reader_with_options::<_, Parsed>(yaml, options) {
        Ok(parsed) => Ok(parsed.placed(1, place)),
        Err(serde_saphyr::Error::IOError { cause }) => {
            let problem = match cause.kind() {
                ErrorKind::FileTooLarge => "it is over 1 MiB, which is the most".to_owned(),
                ErrorKind::InvalidData | ErrorKind::UnexpectedEof => {
                    "it is not UTF-8 text; save it as that".to_owned()
                }
                _ => cause.to_string(),
            };
            Err(ConfigError { place: place(1), problem })
        }
        Err(error) => {
            let mut problem = error.render_with_formatter(&serde_saphyr::UserMessageFormatter);
            // Their cause may be invisible, or a line earlier.
            let about_colons = ["mapping values are not allowed", "simple key expected"];
            if about_colons.iter().any(|start| problem.starts_with(start)) {
                problem += "; check the indentation, and that a key's `:` here and in the line \
                            above is followed by a plain space, not a no-break one";
            }
            let line = error.location().map_or(1, |location| location.line());
            Err(ConfigError { place: place(line), problem })
        }
    }
}

/// A value as the parser gives it.
enum Parsed {
    Scalar(Value),
    List(Vec<Spanned<Parsed>>),
    Map(Vec<(Spanned<String>, Parsed)>),
}

impl Parsed {
    fn placed(self, line: u64, place: &dyn Fn(u64) -> String) -> Node {
        let value = match self {
            Self::Scalar(value) => value,
            Self::List(items) => Value::List(
                items
                    .into_iter()
                    .map(|item| item.value.placed(item.referenced.line(), place))
                    .collect(),
            ),
            Self::Map(entries) => {
                let entry = |(key, value): (Spanned<String>, Self)| {
                    (key.value, value.placed(key.referenced.line(), place))
                };
                Value::Map(entries.into_iter().map(entry).collect())
            }
        };
        Node { value, place: place(line) }
    }
}

impl<'de> Deserialize<'de> for Parsed {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(AnyValue)
    }
}

struct AnyValue;

macro_rules! scalars {
    ($($method:ident($($type:ty)?) $variant:ident;)*) => {$(
        fn $method<E>(self, $(value: $type)?) -> Result<Parsed, E> {
            Ok(Parsed::Scalar(Value::$variant$((<$type>::into(value)))?))
        }
    )*};
}

impl<'de> Visitor<'de> for AnyValue {
    type Value = Parsed;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a number, text, a list or a mapping")
    }

    scalars! {
        visit_unit() Null;
        visit_bool(bool) Bool;
        visit_i64(i64) Integer;
        visit_u64(u64) Integer;
        visit_i128(i128) Integer;
        visit_f64(f64) Float;
        visit_str(&str) Text;
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Parsed, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose())
            .collect::<Result<_, _>>()
            .map(Parsed::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Parsed, A::Error> {
        std::iter::from_fn(|| entries.next_entry().transpose())
            .collect::<Result<_, _>>()
            .map(Parsed::Map)
    }
}
