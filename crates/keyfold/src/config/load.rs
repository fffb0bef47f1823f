//! From a file, a preset or text to a checked config.

use std::io::{ErrorKind, Read};
use std::path::Path;

use keyfold_array::Key;
use keyfold_envs::VecEnv;
use keyfold_rl::nn::Architecture;
use keyfold_rl::{Algorithm, AlgorithmConfig, AnyAlgorithm, SettingError, Task, TrainError};
use serde_json::Value as Json;

use super::{Config, Idle, Settings, document_of};
use crate::Registry;
use crate::registry::{AnyConfig, EnvChoice, Part, to_mapping};
use crate::yaml::{ConfigError, Node, Section, suggestion};

impl Registry {
    /// Reads and checks YAML text.
    pub fn parse(&self, yaml: &str) -> Result<Config, ConfigError> {
        self.parse_with(yaml, &[])
    }

    /// As [`Self::parse`], with `overrides` such as `ppo.clip=0.1`.
    pub fn parse_with(&self, yaml: &str, overrides: &[&str]) -> Result<Config, ConfigError> {
        self.read("config", yaml.as_bytes(), overrides)
    }

    /// Reads a file or else a preset of that name, applies `overrides` such as `ppo.clip=0.1`, and
    /// checks the result.
    pub fn load(
        &self,
        source: impl AsRef<Path>,
        overrides: &[&str],
    ) -> Result<Config, ConfigError> {
        let (path, name) = (source.as_ref(), source.as_ref().display().to_string());
        let preset = self.presets.iter().find(|preset| preset.0.eq_ignore_ascii_case(&name));
        if let Some((_, yaml)) = preset.filter(|_| !path.is_file()) {
            return self.read(&name, yaml.as_bytes(), overrides);
        }
        let problem = match std::fs::File::open(path) {
            Ok(_) if path.is_dir() => "this is a folder; a config is a YAML file".to_owned(),
            Ok(file) => return self.read(&name, file, overrides),
            Err(error) if error.kind() == ErrorKind::NotFound => {
                let presets: Vec<&str> = self.presets().collect();
                format!(
                    "there is no such file or preset; {}",
                    suggestion(&name, "presets", &presets)
                )
            }
            Err(error) => error.to_string(),
        };
        Err(ConfigError { place: name, problem })
    }

    pub(super) fn read(
        &self,
        name: &str,
        yaml: impl Read,
        overrides: &[&str],
    ) -> Result<Config, ConfigError> {
        let mut document = Node::read(name, yaml)?;
        // The defaults depend on which parts are chosen, and an override may need the defaults.
        let mut choices = document.clone();
        for assignment in overrides {
            let key = assignment.split('=').next().unwrap_or_default().trim().to_lowercase();
            if ["env", "algorithm", "network", "network.kind"].contains(&key.as_str()) {
                choices.set(assignment, &Json::Null)?;
            }
        }
        let (env, network, algorithm) = self.parts_of(&choices)?;
        // The options of a part that an override has replaced would mean nothing to the new one.
        let before = Section::root(&document, &Json::Null);
        let old_network =
            before.child("network").choose("kind", false, &self.networks, |part| &part.name);
        if old_network.is_ok_and(|old| old.name != network.name) {
            document.remove("network");
        }
        if let Ok(old) = before.choose("algorithm", true, &self.algorithms, |part| &part.name)
            && old.name != algorithm.name
        {
            document.remove(&old.name);
        }
        let (id, options) = (env.id(), env.defaults());
        let parts = [
            (&id, &options),
            (&network.name, &network.defaults),
            (&algorithm.name, &algorithm.defaults),
        ];
        let defaults = document_of(&Settings::default(), parts);
        overrides.iter().try_for_each(|assignment| document.set(assignment, &defaults))?;

        let mut others = self.algorithms.iter().filter(|other| other.name != algorithm.name);
        if let Some((other, section)) =
            others.find_map(|other| Some((&other.name, document.child(&other.name)?)))
        {
            let problem = format!(
                "`{other}` is another algorithm's section, since `algorithm` is `{0}`; remove it, \
                 or move its keys under `{0}`",
                algorithm.name
            );
            return Err(ConfigError { place: section.place.clone(), problem });
        }
        let root = Section::root(&document, &defaults);
        root.check_keys(&defaults)?;
        root.child("network").check_keys(&defaults["network"])?;
        root.child(&algorithm.name).check_keys(&algorithm.defaults)?;
        let config = Config {
            settings: root.read(&to_mapping(&Settings::default()))?,
            env: env.choose(&root.child("env_options"))?,
            network: network.choose(&root.child("network"))?,
            algorithm: algorithm.choose(&root.child(&algorithm.name))?,
            idle: Idle::default(),
            registry: self.clone().into(),
        };
        let checked = config.check(document.child("env_options").is_some());
        let (algorithm, task) = checked.map_err(|error| config.locate(error, &document))?;
        Ok(Config { idle: Idle::of(&config, (&algorithm, &task), &document, &defaults), ..config })
    }

    fn parts_of(
        &self,
        document: &Node,
    ) -> Result<(EnvChoice<'_>, &Part<Architecture>, &Part<AnyConfig>), ConfigError> {
        let root = Section::root(document, &Json::Null);
        Ok((
            self.env_of(document)?,
            root.child("network").choose("kind", false, &self.networks, |part| &part.name)?,
            root.choose("algorithm", true, &self.algorithms, |part| &part.name)?,
        ))
    }
}

impl Config {
    /// Finds what would keep a run from starting, with one environment and no initialisation.
    fn check(&self, has_env_options: bool) -> Result<(AnyAlgorithm, Task), SettingError> {
        self.settings.check()?;
        let envs = VecEnv::new(&self.env_factory(), 1, Key::new(0)).map_err(|error| {
            let (key, verb) =
                if has_env_options { ("env_options", "went to") } else { ("env", "is") };
            let (name, cause) = (&self.env.name, error.cause);
            SettingError::new(key, format!("{verb} `{name}`, which failed to start: {cause}"))
        })?;
        let task = Task::of(&envs, &self.setup())?;
        Ok((self.algorithm.built.build(&task)?, task))
    }

    /// `total_steps` in whole iterations.
    pub(crate) fn planned_steps(&self) -> Result<u64, TrainError> {
        Ok(self.check(false)?.0.planned_steps())
    }

    /// The whole path of a `key` that an algorithm names, in its own section or another.
    pub(super) fn path_of(&self, key: &str) -> String {
        match self.algorithm.options.get(key.split('.').next().unwrap_or_default()) {
            Some(_) => format!("{}.{key}", self.algorithm.name),
            None => key.to_owned(),
        }
    }

    pub(super) fn locate(&self, mut error: SettingError, document: &Node) -> ConfigError {
        error.key = self.path_of(&error.key);
        ConfigError { place: document.place_of(&error.key).to_owned(), problem: error.to_string() }
    }
}
