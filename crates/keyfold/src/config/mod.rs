//! An experiment's settings, and how they are read from YAML.

mod document;
mod reader;

use std::io::Read;
use std::path::Path;

use keyfold_envs::{CartPole, CartPoleOptions, EnvFactory};
use keyfold_rl::nn::NetworkConfig;
use keyfold_rl::{Budget, Ppo, PpoConfig, SettingError, Task, TrainError, Trainer};
use serde::{Deserialize, Serialize};

use self::document::{Node, Value};
use self::reader::suggestion;

/// The configs that are built into the binary.
const PRESETS: &[(&str, &str)] =
    &[("ppo_cartpole", include_str!("../../../../configs/ppo_cartpole.yaml"))];

/// Everything that decides a run. `docs/config.md` describes each key.
///
/// ```
/// let config = keyfold::Config::parse("env: CartPole-v1\nalgorithm: ppo\ntotal_steps: 1e6")?;
/// assert_eq!((config.total_steps, config.ppo.gamma), (1_000_000, 0.99));
/// # Ok::<(), keyfold::ConfigError>(())
/// ```
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Config {
    /// The task.
    pub env: EnvName,
    /// The options of its constructor.
    #[serde(default)]
    pub env_options: CartPoleOptions,
    /// The way to learn it.
    pub algorithm: AlgorithmName,
    /// The source of all the run's randomness.
    #[serde(default)]
    pub seed: u64,
    /// The most environment steps, summed over the environments.
    #[serde(default = "Config::default_total_steps")]
    pub total_steps: u64,
    /// How many environments step together.
    #[serde(default = "Config::default_num_envs")]
    pub num_envs: usize,
    /// The shape of the networks.
    #[serde(default)]
    pub network: NetworkConfig,
    /// What is rescaled by running statistics.
    #[serde(default)]
    pub normalize: NormalizeConfig,
    /// When and for how long the greedy policy is scored.
    #[serde(default)]
    pub eval: EvalConfig,
    /// When the policy is saved.
    #[serde(default)]
    pub checkpoint: CheckpointConfig,
    /// When a line of metrics is written.
    #[serde(default)]
    pub log: LogConfig,
    /// PPO's settings.
    #[serde(default)]
    pub ppo: PpoConfig,
}

/// A built-in environment, by its id in Gymnasium.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum EnvName {
    /// `CartPole-v1`.
    #[serde(rename = "CartPole-v1")]
    CartPole,
}

/// A built-in algorithm.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum AlgorithmName {
    /// `ppo`.
    Ppo,
}

/// The `normalize` section. Only `false` is accepted, since there are no normalisers yet.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct NormalizeConfig {
    /// Whether observations are.
    pub observations: bool,
    /// Whether rewards are.
    pub rewards: bool,
}

/// The `eval` section.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct EvalConfig {
    /// The steps between evaluations. With 0, only the final policy is scored.
    pub every: u64,
    /// The episodes of each.
    pub episodes: usize,
}

impl Default for EvalConfig {
    fn default() -> Self {
        Self { every: 50_000, episodes: 20 }
    }
}

/// The `checkpoint` section.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct CheckpointConfig {
    /// The steps between saves. With 0, only the final policy is saved.
    pub every: u64,
}

impl Default for CheckpointConfig {
    fn default() -> Self {
        Self { every: 100_000 }
    }
}

/// The `log` section.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct LogConfig {
    /// The steps between lines. With 0, only evaluations give one.
    pub every: u64,
}

impl Default for LogConfig {
    fn default() -> Self {
        Self { every: 5_000 }
    }
}

/// A config cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{place}: {problem}")]
#[non_exhaustive]
pub struct ConfigError {
    /// Where: a file and line, or an override.
    pub place: String,
    /// What was found there, and what would work.
    pub problem: String,
}

impl Config {
    fn default_total_steps() -> u64 {
        500_000
    }

    fn default_num_envs() -> usize {
        4
    }

    /// Reads and checks YAML text.
    pub fn parse(yaml: &str) -> Result<Self, ConfigError> {
        Self::read("config", yaml.as_bytes(), &[])
    }

    /// Reads a file or else a preset of that name, applies `overrides` such as `ppo.clip=0.1`, and
    /// checks the result.
    ///
    /// ```
    /// let config = keyfold::Config::load("ppo_cartpole", &["network.hidden=[32]"])?;
    /// assert_eq!(config.network.hidden, [32]);
    /// # Ok::<(), keyfold::ConfigError>(())
    /// ```
    pub fn load(source: impl AsRef<Path>, overrides: &[&str]) -> Result<Self, ConfigError> {
        let (path, name) = (source.as_ref(), source.as_ref().display().to_string());
        if let Some((_, yaml)) =
            PRESETS.iter().find(|(preset, _)| *preset == name && !path.is_file())
        {
            return Self::read(&name, yaml.as_bytes(), overrides);
        }
        let problem = match std::fs::File::open(path) {
            Ok(_) if path.is_dir() => "this is a folder; a config is a YAML file".to_owned(),
            Ok(file) => return Self::read(&name, file, overrides),
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => {
                let presets: Vec<&str> = PRESETS.iter().map(|(preset, _)| *preset).collect();
                format!(
                    "there is no such file or preset; {}",
                    suggestion(&name, "presets", &presets)
                )
            }
            Err(error) => error.to_string(),
        };
        Err(ConfigError { place: name, problem })
    }

    fn read(name: &str, yaml: impl Read, overrides: &[&str]) -> Result<Self, ConfigError> {
        let mut document = Node::read(name, yaml)?;
        if !overrides.is_empty() {
            let defaults = defaults();
            overrides.iter().try_for_each(|assignment| document.set(assignment, &defaults))?;
        }
        let config: Self = reader::read(&document)?;
        match config.check() {
            Ok(()) => Ok(config),
            Err(TrainError::Setting(error)) => Err(ConfigError {
                place: document.place_of(&error.key).to_owned(),
                problem: error.to_string(),
            }),
            Err(error) => Err(ConfigError {
                place: document.place_of("env").to_owned(),
                problem: error.to_string(),
            }),
        }
    }

    /// YAML with every default spelt out, which reads back as the same config.
    pub fn to_yaml(&self) -> String {
        serde_saphyr::to_string(self).expect("a config is plain data")
    }

    pub(crate) fn check(&self) -> Result<(), TrainError> {
        SettingError::check("eval.episodes", self.eval.episodes, 1..=1_000_000)?;
        let NormalizeConfig { observations, rewards } = self.normalize;
        if observations || rewards {
            let key = if observations { "normalize.observations" } else { "normalize.rewards" };
            let problem = "is true, but this version has no normalisers; set it to false";
            return Err(SettingError::new(key, problem).into());
        }
        Trainer::check(&self.factory(), self.budget(), |task| self.algorithm(task))
    }

    pub(crate) fn trainer(&self) -> Result<Trainer<Ppo>, TrainError> {
        Trainer::new(&self.factory(), self.budget(), self.seed, |task| self.algorithm(task))
    }

    fn budget(&self) -> Budget {
        Budget::new(self.total_steps, self.num_envs)
    }

    fn factory(&self) -> EnvFactory {
        let options = self.env_options.clone();
        match self.env {
            EnvName::CartPole => EnvFactory::new(move || Ok(CartPole::with_options(&options))),
        }
    }

    fn algorithm(&self, task: &Task) -> Result<Ppo, SettingError> {
        match self.algorithm {
            AlgorithmName::Ppo => Ppo::new(&self.ppo, &self.network, task),
        }
    }
}

/// Every key that has a default, with it.
fn defaults() -> Node {
    let read = |yaml: &str| Node::read("the defaults", yaml.as_bytes()).expect("the text is YAML");
    let least: Config =
        reader::read(&read("{ env: CartPole-v1, algorithm: ppo }")).expect("the keys are known");
    let mut all = read(&least.to_yaml());
    if let Value::Map(entries) = &mut all.value {
        entries.retain(|(key, _)| key != "env" && key != "algorithm");
    }
    all
}

/// Where a key that has slipped out of its section, or into one, belongs.
fn home_of(key: &str) -> Option<String> {
    let Value::Map(entries) = defaults().value else { return None };
    let home = |(name, section): &(String, Node)| match section.child(key) {
        _ if name == key => Some("at the top level".to_owned()),
        child => child.map(|_| format!("under `{name}`")),
    };
    entries.iter().filter_map(home).reduce(|all, one| format!("{all} or {one}"))
}
