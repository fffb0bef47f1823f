//! Changing a document as `--set` does.

use serde_json::Value as Json;

use super::ConfigError;
use super::document::{Node, Value, position};
use super::parser::{MOST_DEPTH, parse};

impl Node {
    /// Applies `path.to.key=value`, where the value is YAML and a number in the path is a position
    /// in a list. A list or schedule on the way that was left out starts as in `defaults`. A mapping
    /// for a top-level section leaves the keys that it does not name, unless it is empty.
    /// With `merges_options`, so does a mapping at any depth of `env_options`.
    pub fn set(
        &mut self,
        assignment: &str,
        defaults: &Json,
        merges_options: bool,
    ) -> Result<(), ConfigError> {
        let place = format!("--set {assignment}");
        let error = |problem: String| ConfigError { place: place.clone(), problem };
        let Some((path, yaml)) = assignment.split_once('=') else {
            return Err(error("an override is KEY=VALUE, such as `ppo.clip=0.1`".into()));
        };
        if path.split('.').count() > MOST_DEPTH {
            return Err(error(format!("a key has at most {MOST_DEPTH} parts")));
        }
        let mut node = self;
        let mut default = Some(defaults);
        for part in path.split('.').map(str::trim) {
            if !matches!(node.value, Value::Map(_) | Value::List(_)) {
                let is_left_out = matches!(node.value, Value::Null);
                node.replace(Self::new(Value::Map(Vec::new()), place.clone()));
                // A struct fills in its own defaults, and a choice's would be another's.
                if let Some(inherited) = default
                    .filter(|json| is_left_out && (json.is_array() || json.get("from").is_some()))
                {
                    node.replace(node.of_json(inherited));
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
                    let at = position(entries, part).unwrap_or_else(|| {
                        let new = Self::new(Value::Null, place.clone());
                        entries.push((part.to_owned(), Self { has_bare_key: true, ..new }));
                        entries.len() - 1
                    });
                    &mut entries[at].1
                }
                _ => unreachable!("it was just made a mapping"),
            };
        }
        let mut given = parse(yaml.as_bytes(), &|_| place.clone())?;
        let within = format!("{}.", path.trim().to_lowercase());
        let is_deep =
            merges_options && within.trim_start_matches("eval.").starts_with("env_options.");
        match (&mut node.value, &mut given.value) {
            (Value::Map(old), Value::Map(new))
                if (is_deep || !path.contains('.')) && are_options(old, new) =>
            {
                merge(old, std::mem::take(new), is_deep);
            }
            _ => node.replace(given),
        }
        Ok(())
    }
}

type Entries = Vec<(String, Node)>;

/// Whether `new` adds to `old`. An empty mapping clears `old`, and a `$tuple` or other tag is a value.
fn are_options(old: &Entries, new: &Entries) -> bool {
    !new.is_empty() && old.iter().chain(new).all(|(key, _)| !key.starts_with('$'))
}

/// Puts the entries of `new` after the entries of `old` that `new` lacks. With `is_deep`, mappings
/// under the same key are merged too.
pub(super) fn merge(old: &mut Entries, mut new: Entries, is_deep: bool) {
    for (key, node) in &mut new {
        let Some(at) = position(old, key) else { continue };
        if let (Value::Map(mut inner), Value::Map(over)) = (old.remove(at).1.value, &mut node.value)
            && is_deep
            && are_options(&inner, over)
        {
            merge(&mut inner, std::mem::take(over), true);
            *over = inner;
        }
    }
    old.append(&mut new);
}
