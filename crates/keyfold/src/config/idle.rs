//! Settings that would have no effect. A stored run may have them, but a new run may not.

use keyfold_rl::{Algorithm, AnyAlgorithm, Task, Unused};
use serde_json::Value as Json;

use super::Config;
use crate::yaml::{ConfigError, Node};

#[derive(Clone, Default)]
pub(super) struct Idle {
    /// Why no run can start from the config as it was given.
    refusal: Option<ConfigError>,
    /// Overrides that put each key with no effect back to its default.
    resets: Vec<String>,
}

impl Idle {
    /// The idle settings of a `config` that was read from `document`, over `defaults`.
    pub fn of(
        config: &Config,
        (algorithm, task): (&AnyAlgorithm, &Task),
        document: &Node,
        defaults: &Json,
    ) -> Self {
        let mut idle = Self::default();
        if let Err(error) = algorithm.check_updates() {
            idle.refusal = Some(config.locate(error, document));
        }
        for Unused { key, because_of, .. } in config.algorithm.built.unused(task) {
            let [key, switch] = [key, because_of].map(|key| config.path_of(key));
            let default = key.split('.').fold(defaults, |section, part| &section[part]);
            if config.get(&key).is_none_or(|value| value == *default) {
                continue;
            }
            idle.resets.push(format!("{key}={default}"));
            // An override that turns a feature off also leaves out the file's options for it.
            let is_set = |key: &str| document.place_of(key).starts_with("--set ");
            if is_set(&key) || !is_set(&switch) {
                let value = config.get(&switch).unwrap_or_default().to_string().replace('"', "`");
                let problem = format!(
                    "`{key}` has no effect, since `{switch}` is {value}; change that, or leave it out"
                );
                let place = document.place_of(&key).to_owned();
                idle.refusal.get_or_insert(ConfigError { place, problem });
            }
        }
        idle
    }
}

impl Config {
    /// What a new run of it has for its config. It is an error if the run could make no update, or
    /// if a key was given that has no effect.
    pub fn for_new_run(&self) -> Result<Self, ConfigError> {
        self.idle.refusal.clone().map_or_else(|| self.without_unused(), Err)
    }

    /// With each key that has no effect at its default.
    pub(crate) fn without_unused(&self) -> Result<Self, ConfigError> {
        let resets: Vec<&str> = self.idle.resets.iter().map(String::as_str).collect();
        if resets.is_empty() { Ok(self.clone()) } else { self.with(&resets) }
    }
}
