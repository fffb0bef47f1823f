//! An experiment's settings, and how they are read from YAML.

mod checkup;
mod code;
mod dataset;
mod environment;
mod idle;
mod load;
mod network;
mod origin;
mod schema;
mod settings;

use std::fmt;
use std::path::Path;

use keyfold_array::{Device, Key, with_default_device};
use keyfold_envs::{EnvFactory, LastStep, Observations, VecEnv};
use keyfold_rl::normalize::NormalizeConfig;
use keyfold_rl::{Algorithm, EvaluationPlan, FileError, Policy, Setup, Task, TrainError, Trainer};
use serde_json::Value as Json;

pub use self::checkup::EnvReport;
pub(crate) use self::code::{CodeDigests, LIBRARY};
pub(crate) use self::dataset::DatasetFiles;
use self::environment::Environment;
pub(crate) use self::environment::SPACES_OF_DATASET;
use self::idle::Idle;
pub(crate) use self::load::Check;
use self::network::Network;
pub use self::network::read_network;
pub(crate) use self::origin::{Legacy, Origin};
pub(crate) use self::settings::AUTO;
use self::settings::Settings;
use crate::registry::{AnyConfig, Chosen, to_mapping};
use crate::yaml::to_text;
use crate::{ConfigError, Registry};

/// Everything that decides a run, checked. `docs/config.md` describes each key.
///
/// ```
/// let config = keyfold::Config::parse("env: CartPole-v1\nalgorithm: ppo\ntotal_steps: 1e6")?;
/// assert_eq!(config.get("total_steps").unwrap(), 1_000_000);
/// assert_eq!(config.with(&["ppo.gamma=0.9"])?.get("ppo.gamma").unwrap(), 0.9);
/// # Ok::<(), keyfold::ConfigError>(())
/// ```
#[derive(Clone)]
pub struct Config {
    pub(crate) settings: Settings,
    env: Environment,
    network: Network,
    algorithm: Chosen<AnyConfig>,
    idle: Idle,
    /// About how many bytes a run needs, if the environment has been made.
    pub(crate) memory: u64,
    /// The steps before the first update, if the environment has been made.
    pub(crate) untrained_steps: u64,
    /// The first observation for the key 0, if the environment has been made.
    first_observation: Option<Observations>,
    /// The digests of the user's code, if the environment has been made.
    pub(crate) code: CodeDigests,
    /// Whether the algorithm is the user's, which `normalize: auto` leaves alone.
    has_own_algorithm: bool,
    pub(crate) origin: Origin,
    pub(crate) registry: std::sync::Arc<Registry>,
}

impl Config {
    /// As [`Registry::parse`], with what is built in.
    pub fn parse(yaml: &str) -> Result<Self, ConfigError> {
        Registry::new().parse(yaml)
    }

    /// As [`Registry::load`], with what is built in.
    ///
    /// ```
    /// let config = keyfold::Config::load("ppo_cartpole", &["network.hidden=[32]"])?;
    /// assert_eq!(config.get("network.hidden.0").unwrap(), 32);
    /// # Ok::<(), keyfold::ConfigError>(())
    /// ```
    pub fn load(source: impl AsRef<Path>, overrides: &[&str]) -> Result<Self, ConfigError> {
        Registry::new().load(source, overrides)
    }

    /// A copy with `overrides` such as `ppo.clip=0.1`.
    pub fn with(&self, overrides: &[&str]) -> Result<Self, ConfigError> {
        self.reread(overrides, Check::All)
    }

    fn reread(&self, overrides: &[&str], check: Check) -> Result<Self, ConfigError> {
        self.registry.read(&self.origin, "config", self.to_yaml().as_bytes(), overrides, check)
    }

    /// A copy with another `total_steps`.
    pub(crate) fn with_total_steps(&self, total_steps: u64) -> Self {
        Self { settings: Settings { total_steps, ..self.settings.clone() }, ..self.clone() }
    }

    /// A copy with another seed.
    #[must_use]
    pub fn with_seed(&self, seed: u64) -> Self {
        Self { settings: Settings { seed, ..self.settings.clone() }, ..self.clone() }
    }

    /// The value of a key such as `ppo.gamma`, if there is such a key.
    pub fn get(&self, key: &str) -> Option<Json> {
        self.to_json().pointer(&format!("/{}", key.replace('.', "/"))).cloned()
    }

    pub(crate) fn env_name(&self) -> &str {
        &self.env.name
    }

    /// Whether the config has only a dataset's spaces, and no environment to play in.
    pub(crate) fn lacks_env(&self) -> bool {
        self.env.name == SPACES_OF_DATASET && !self.registry.has_eval_env()
    }

    /// Whether Python makes the environments.
    pub(crate) fn is_pythons(&self) -> bool {
        self.env.is_pythons
    }

    /// Whether the config names code in Python or a C library, which checking or training it loads.
    pub(crate) fn names_code(&self) -> bool {
        self.has_env_in_python() || self.has_network_in_python() || self.env.library.is_some()
    }

    /// Whether the environment's code is in Python, as array code or not.
    pub(crate) fn has_env_in_python(&self) -> bool {
        self.env.is_pythons || self.env.is_pythons_arrays
    }

    pub(crate) fn has_network_in_python(&self) -> bool {
        self.network.is_pythons()
    }

    /// Reads a policy of this config's network. It imports nothing.
    pub(crate) fn load_policy(&self, path: &Path) -> Result<Policy, FileError> {
        Policy::load_with(path, &self.network.listed_or_empty())
    }

    /// YAML with every default spelt out, which reads back as the same config.
    pub fn to_yaml(&self) -> String {
        to_text(&self.to_json())
    }

    /// The config as JSON, with every default spelt out.
    pub fn to_json(&self) -> Json {
        let Self { env, network, algorithm, .. } = self;
        let parts = [
            (&env.name, &env.options),
            (&network.name, &network.options),
            (&algorithm.name, &algorithm.options),
        ];
        document_of(&self.settings, parts)
    }

    /// The factory of the training environments, with their time limit and frame stack.
    pub fn env_factory(&self) -> EnvFactory {
        self.as_the_agent_sees(&self.env.training)
    }

    /// The factory of the evaluation environments, with their time limit and frame stack.
    pub fn evaluation_factory(&self) -> EnvFactory {
        self.as_the_agent_sees(self.own_evaluation_factory())
    }

    /// The factory of the evaluation environments, without what only the agent sees.
    pub(crate) fn own_evaluation_factory(&self) -> &EnvFactory {
        self.env.evaluation.as_ref().unwrap_or(&self.env.training)
    }

    pub(crate) fn evaluation_plan(&self) -> EvaluationPlan {
        let Settings { eval, num_envs, .. } = &self.settings;
        let mut plan = EvaluationPlan::new(eval.episodes);
        // Each of Python's environments may hold a port, a licence or a gigabyte.
        let is_costly = self.is_pythons() || self.registry.has_eval_env();
        let usual = if is_costly { 4.min(*num_envs) } else { plan.num_envs };
        plan.num_envs = eval.num_envs.unwrap_or(usual);
        plan.max_steps = eval.max_steps;
        plan.is_sampled = eval.sampled;
        plan
    }

    /// A copy with `overrides` that apply to the evaluation environments.
    pub(crate) fn evaluated_with(&self, overrides: &[&str]) -> Result<Self, ConfigError> {
        let mut flat = self.clone();
        flat.origin.is_for_playing = true;
        if self.registry.has_eval_env() {
            let own = |text: &&str| match text.trim().to_lowercase().starts_with("eval.") {
                true => text.to_string(),
                false => format!("eval.{}", text.trim()),
            };
            let overrides: Vec<String> = overrides.iter().map(own).collect();
            let overrides: Vec<&str> = overrides.iter().map(String::as_str).collect();
            return flat.reread(&overrides, Check::Own);
        }
        let eval = &mut flat.settings.eval;
        flat.settings.wrappers = eval.wrappers.take().unwrap_or(flat.settings.wrappers);
        eval.env_options.clear();
        flat.env.options = self.env.evaluation_options.clone();
        flat.with(overrides)
    }

    pub(crate) fn as_the_agent_sees(&self, built: &EnvFactory) -> EnvFactory {
        let factory =
            if self.settings.action_masks { built.clone() } else { built.without_masks() };
        let Settings { last_action, last_reward, .. } = self.settings;
        let factory = factory.with_last_step(LastStep { action: last_action, reward: last_reward });
        match self.settings.frame_stack {
            1 => factory,
            depth => factory.frame_stack(depth),
        }
    }

    /// The settings that all algorithms share.
    pub fn setup(&self) -> Setup {
        let mut setup = Setup::new(self.settings.total_steps, self.settings.num_envs);
        let built = (!self.origin.is_for_playing).then(|| self.network.built().ok());
        setup.network = built.flatten().unwrap_or_else(|| self.network.listed_or_empty());
        setup.normalize = self.settings.normalize;
        if setup.normalize.is_auto() && self.has_own_algorithm {
            setup.normalize = NormalizeConfig::default();
        }
        setup.agents = self.settings.agents.clone();
        setup.self_play = self.settings.self_play;
        let python = self.registry.python.clone();
        setup.dataset = self.origin.dataset.clone().map(|data| data.episodes(python));
        setup
    }

    /// Refuses the config for `what`, unless its iterations are [compiled](Trainer::is_compiled).
    #[doc(hidden)]
    pub fn check_compiled(&self, what: &str) -> Result<(), ConfigError> {
        let factory = self.env_factory();
        let is_compiled = || {
            let task =
                Task::of(&VecEnv::new(&factory, 1, Key::new(0)).ok()?, &self.setup()).ok()?;
            self.algorithm.built.build(&task).ok()?.compiled().map(drop)
        };
        let remedy = if self.env.training.arrays().is_none() {
            format!(
                "`env` is `{}`; use one of array code, such as `array:CartPole-v1`",
                self.env.name
            )
        } else if factory.arrays().is_none() {
            "`frame_stack`, `last_action` or `last_reward` is set; leave it out".into()
        } else if with_default_device(Device::default(), is_compiled).is_none() {
            "this algorithm's are not; an off-policy one must have no priorities, hindsight, \
             dataset or recurrent layer, and one of `train_every` and `num_envs` must divide the other"
                .into()
        } else {
            return Ok(());
        };
        Err(ConfigError {
            place: what.into(),
            problem: format!("it needs iterations that are one compiled function, but {remedy}"),
        })
    }

    /// A run that writes no files, with up to `threads` threads for large networks and costly
    /// environments.
    ///
    /// ```
    /// let mut trainer = keyfold::Config::load("ppo_cartpole", &[])?.trainer(1)?;
    /// while trainer.recent_return() < Some(30.0) {
    ///     trainer.step()?;
    /// }
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn trainer(&self, threads: usize) -> Result<Trainer, TrainError> {
        self.network.built()?;
        let [training, evaluation] = [self.env_factory().for_training(), self.evaluation_factory()]
            .map(|it| it.with_threads(threads));
        let Settings { seed, eval, .. } = &self.settings;
        Ok(Trainer::new(&training, &self.setup(), *seed, &*self.algorithm.built)?
            .evaluating_in(&evaluation, self.evaluation_plan(), eval.take_turns)
            .with_threads(threads))
    }
}

/// A complete config, from the names and options of its environment, network and algorithm.
fn document_of(settings: &Settings, [env, network, algorithm]: [(&String, &Json); 3]) -> Json {
    let extended = |mut first: Json, rest: &Json| {
        rest.as_object().into_iter().flatten().for_each(|(key, value)| first[key] = value.clone());
        first
    };
    let head = serde_json::json!({ "env": env.0, "env_options": env.1, "wrappers": [], "channels": null, "algorithm": algorithm.0 });
    let mut all = extended(head, &to_mapping(settings));
    all["network"] = extended(serde_json::json!({ "kind": network.0 }), network.1);
    if settings.normalize.is_auto() {
        all["normalize"] = AUTO.into();
    }
    all[algorithm.0] = algorithm.1.clone();
    all
}

impl PartialEq for Config {
    fn eq(&self, other: &Self) -> bool {
        self.to_json() == other.to_json()
    }
}

impl fmt::Debug for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Config({})", self.to_json())
    }
}
