//! An entry's `env_wrapper` as a config's `wrappers`.

use serde_json::{Value as Json, json};

use super::atari;
use super::entry::wrong;
use crate::ConfigError;
use crate::yaml::{Node, Value};

/// One wrapper or a list of them. Each is a dotted name, or that with its keywords.
pub(super) fn translate(node: &Node) -> Result<Vec<Json>, ConfigError> {
    match &node.value {
        Value::List(items) => Ok(items.iter().map(one).collect::<Result<Vec<_>, _>>()?.concat()),
        _ => one(node),
    }
}

fn one(node: &Node) -> Result<Vec<Json>, ConfigError> {
    let (path, options) = match &node.value {
        Value::Text(path) => (path, None),
        Value::Map(entries) if entries.len() == 1 => (&entries[0].0, Some(&entries[0].1)),
        _ => return Err(wrong("env_wrapper", node, "a wrapper's name, or that with its keywords")),
    };
    if path.trim() == atari::WRAPPER {
        return atari::wrappers(options, node);
    }
    let (module, class) = path.trim().rsplit_once('.').unwrap_or_default();
    let name = match (module.split('.').next().unwrap_or_default(), class) {
        ("gymnasium" | "gym", _) => class.to_owned(),
        ("rl_zoo3", "YAMLCompatResizeObservation") => "ResizeObservation".to_owned(),
        ("minigrid", _) => format!("{module}:{class}"),
        _ => {
            return Err(node.error(format!(
                "keyfold has nothing that means the same as `env_wrapper`'s `{}`; remove that to \
                 import the rest, and name it under `wrappers` as MODULE:CLASS",
                path.escape_debug()
            )));
        }
    };
    Ok(vec![options.map_or(name.clone().into(), |options| json!({ name: options.to_json() }))])
}
