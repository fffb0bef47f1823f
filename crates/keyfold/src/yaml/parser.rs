//! From text to a document.

use std::fmt;
use std::fs::File;
use std::io::{ErrorKind, Read};
use std::path::Path;

use serde::de::{MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_saphyr::{NonFiniteFloatPolicy, Spanned, Tagged};

use super::document::{Node, Value};
use super::{ConfigError, tags};

const MOST_BYTES: usize = 16 << 20;
pub(super) const MOST_DEPTH: usize = 32;

impl Node {
    pub fn read(name: &str, yaml: impl Read) -> Result<Self, ConfigError> {
        let mut root = parse(yaml, &|line| format!("{name}:{line}"))?;
        root.place = name.to_owned();
        Ok(root)
    }

    /// Reads the file at `path`.
    pub fn open(path: &Path) -> Result<Self, ConfigError> {
        let name = path.display().to_string();
        match File::open(path) {
            Ok(file) => Self::read(&name, file),
            Err(error) => Err(ConfigError { place: name, problem: error.to_string() }),
        }
    }
}

pub(super) fn parse(yaml: impl Read, place: &dyn Fn(u64) -> String) -> Result<Node, ConfigError> {
    let options = serde_saphyr::options! {
        strict_booleans: true,
        with_snippet: false,
        non_finite_float_policy: NonFiniteFloatPolicy::PassThrough,
        budget: serde_saphyr::budget! { max_reader_input_bytes: Some(MOST_BYTES), max_depth: MOST_DEPTH, max_nodes: 100_000 },
    };
    match serde_saphyr::from_reader_with_options::<_, Written>(yaml, options) {
        Ok(written) => Ok(placed(written, 1, place)),
        Err(serde_saphyr::Error::IOError { cause }) => {
            let problem = match cause.kind() {
                ErrorKind::FileTooLarge => "it is over 16 MiB, which is the most".to_owned(),
                ErrorKind::InvalidData | ErrorKind::UnexpectedEof => {
                    "it is not UTF-8 text; save it as that".to_owned()
                }
                _ => cause.to_string(),
            };
            Err(ConfigError { place: place(1), problem })
        }
        Err(error) => {
            let mut problem = error.render_with_formatter(&serde_saphyr::UserMessageFormatter);
            // The cause of these errors may be invisible, or a line earlier.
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
    List(Vec<Written>),
    Map(Vec<(Spanned<String>, Written)>),
}

type Written = Spanned<Tagged<Parsed>>;

/// Quotes would make what was written longer than `text`.
fn is_bare<T>(text: &str, written: &Spanned<T>) -> bool {
    written.defined.span().len() == text.chars().count() as u64
}

fn placed(written: Written, line: u64, place: &dyn Fn(u64) -> String) -> Node {
    let has_no_quotes = matches!(&written.value, Tagged(Parsed::Scalar(Value::Text(text)), None) if is_bare(text, &written));
    let Tagged(parsed, tag) = written.value;
    let value = match parsed {
        Parsed::Scalar(value) => value,
        Parsed::List(items) => {
            let item = |item: Written| {
                let line = item.referenced.line();
                placed(item, line, place)
            };
            Value::List(items.into_iter().map(item).collect())
        }
        Parsed::Map(entries) => {
            let entry = |(key, value): (Spanned<String>, Written)| {
                let has_bare_key = is_bare(&key.value, &key);
                (key.value, Node { has_bare_key, ..placed(value, key.referenced.line(), place) })
            };
            Value::Map(entries.into_iter().map(entry).collect())
        }
    };
    let node = Node { is_bare: has_no_quotes, ..Node::new(value, place(line)) };
    match tag {
        Some(tag) if tag.ends_with("python/tuple") => tags::tuple(node),
        _ => tags::untagged(node),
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
