//! A config's JSON Schema, for editors.

use serde_json::{Value as Json, json};

use super::settings::{AUTO, Settings};
use crate::Registry;
use crate::registry::{Limit, Part, schema_of, to_mapping};

/// A mapping of the keys in `defaults`, as `schemas` describe them.
fn section(defaults: &Json, schemas: &[Json]) -> Json {
    let mut properties = json!({});
    for (key, default) in defaults.as_object().into_iter().flatten() {
        let described = schemas.iter().find_map(|schema| schema["properties"].get(key));
        let mut property = described.cloned().unwrap_or_else(|| json!({}));
        // A choice with constants may also be given by its name alone.
        let choices = property["oneOf"].as_array().into_iter().flatten();
        let names: Vec<Json> =
            choices.filter_map(|choice| choice["required"].get(0).cloned()).collect();
        if let Some(choices) =
            property.get_mut("oneOf").and_then(Json::as_array_mut).filter(|_| !names.is_empty())
        {
            choices.push(json!({ "enum": names }));
        }
        if let (Some(keys), true) = (property.get("properties"), default.is_object()) {
            let nested = section(default, &[json!({ "properties": keys })]);
            nested
                .as_object()
                .into_iter()
                .flatten()
                .for_each(|(name, value)| property[name] = value.clone());
        }
        property["default"] = default.clone();
        properties[key] = property;
    }
    json!({ "type": ["object", "null"], "properties": properties, "additionalProperties": false })
}

fn described<T>(part: &Part<T>) -> Json {
    part.schema.map_or(Json::Null, |schema| schema())
}

impl Registry {
    /// The JSON Schema of the configs that it can read.
    pub fn schema(&self) -> Json {
        let mut schema = section(&to_mapping(&Settings::default()), &[schema_of::<Settings>()]);
        let keys = &mut schema["properties"];
        let listed = json!({ "enum": self.envs().map(|env| env.id()).collect::<Vec<_>>() });
        // An editor's schema serves Python's configs too, whichever program printed it.
        let prefixes =
            std::collections::BTreeSet::from_iter(self.prefixes().chain(crate::python::PREFIXES));
        let members =
            prefixes.into_iter().map(|prefix| json!({ "pattern": format!("^{prefix}:") }));
        let ids: Vec<Json> = [listed].into_iter().chain(members).collect();
        keys["env"] = json!({ "description": "The task.", "type": "string", "anyOf": ids });
        let mapping = keys["normalize"].take();
        let description = mapping["description"].clone();
        keys["normalize"] = json!({ "description": description, "default": AUTO, "anyOf": [{ "const": AUTO }, mapping] });
        keys["env_options"] = json!({ "description": "The options of its constructor." });
        let names: Vec<&str> = self.algorithms.iter().map(|part| part.name.as_str()).collect();
        keys["algorithm"] = json!({ "description": "The way to learn it.", "enum": names });
        for part in &self.algorithms {
            keys[&part.name] = section(&part.defaults, &[described(part)]);
        }
        let network = |part: &Part<_>| {
            let mut network = section(&part.defaults, &[described(part)]);
            network["properties"]["kind"] = json!({ "const": part.name });
            network
        };
        let in_python = json!({
            "description": "A subclass of `keyfold.Network`, with the arguments of its constructor.",
            "type": "object",
            "properties": { "kind": { "type": "string", "pattern": "^python:" } },
            "required": ["kind"],
        });
        let kinds = self.networks.iter().map(network).chain([in_python]);
        keys["network"] = json!({ "anyOf": kinds.collect::<Vec<_>>() });

        let options = self.envs().map(|env| {
            let options = section(&env.defaults(), &[described(&env.part), schema_of::<Limit>()]);
            let is_chosen = json!({ "properties": { "env": { "const": env.id() } } });
            json!({ "if": is_chosen, "then": { "properties": { "env_options": options } } })
        });
        schema["allOf"] = options.collect();
        schema["required"] = json!(["env", "algorithm"]);
        schema["title"] = "keyfold config".into();
        schema["$schema"] = "http://json-schema.org/draft-07/schema#".into();
        schema
    }
}
