//! The environments, networks, algorithms and presets that a config can name.

mod builtin;
mod env;
mod family;
mod presets;

use std::sync::Arc;

use keyfold_rl::agents::MultiAgent;
use keyfold_rl::array::Key;
use keyfold_rl::nn::{Architecture, Body, BodySpec, Precision, Shared};
use keyfold_rl::on_policy::OnPolicy;
use keyfold_rl::{AlgorithmConfig, AnyAlgorithm, PpoConfig, SettingError, Task, Unused};
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

pub use self::env::EnvEntry;
pub(crate) use self::env::{Limit, failing_factory};
pub(crate) use self::family::{C_PREFIX, EnvChoice, Family};
use crate::Python;
use crate::yaml::{ConfigError, Section};

/// The `network.kind` that is built in.
pub(crate) const STANDARD: &str = "standard";

/// The keys of every config, beside which an algorithm's section stands.
const SHARED_KEYS: [&str; 21] = [
    "env",
    "env_options",
    "wrappers",
    "channels",
    "algorithm",
    "network",
    "seed",
    "total_steps",
    "num_envs",
    "env_workers",
    "frame_stack",
    "last_action",
    "last_reward",
    "action_masks",
    "dataset",
    "agents",
    "self_play",
    "normalize",
    "eval",
    "checkpoint",
    "log",
];

/// The type of a section of a config: a struct whose fields are its keys, or `()` for none.
///
/// Whatever a config leaves out is taken from `Default`, and a key that the struct lacks is an
/// error, so the struct needs no serde attributes.
pub trait Options: Default + Serialize + DeserializeOwned + Send + Sync + 'static {}

impl<O: Default + Serialize + DeserializeOwned + Send + Sync + 'static> Options for O {}

/// Everything that configs can name. [`Registry::new`] has what is built in, and a program adds its
/// own. An entry replaces an earlier entry of the same name.
///
/// ```no_run
/// # use keyfold::{EnvEntry, Registry, envs::CartPole};
/// fn main() -> std::process::ExitCode {
///     let endless = EnvEntry::new("LongCartPole-v0", |options| Ok(CartPole::new(options)));
///     keyfold::cli::main(Registry::new().env(endless.with_max_episode_steps(10_000)))
/// }
/// ```
#[derive(Clone)]
#[must_use]
pub struct Registry {
    pub(crate) envs: Vec<EnvEntry>,
    pub(crate) families: Vec<Family>,
    pub(crate) networks: Vec<Part<Architecture>>,
    pub(crate) algorithms: Vec<Part<AnyConfig>>,
    /// Each preset's name and YAML.
    pub(crate) presets: Vec<(String, String)>,
    pub(crate) python: Option<Arc<dyn Python>>,
}

impl std::fmt::Debug for Registry {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Registry").field("envs", &self.envs).finish_non_exhaustive()
    }
}

/// Something that is built from a section of a config.
#[derive(Clone)]
pub(crate) struct Part<T> {
    pub name: String,
    /// A mapping from every key to its default.
    pub defaults: Json,
    /// The JSON Schema of a built-in part's options.
    pub schema: Option<fn() -> Json>,
    read: Arc<ReadPart<T>>,
}

impl<T> Part<T> {
    pub fn is_built_in(&self) -> bool {
        self.schema.is_some()
    }
}

type ReadPart<T> = dyn Fn(&Section, &Json) -> Result<(Json, T), ConfigError> + Send + Sync;

/// A part with its options.
#[derive(Clone)]
pub(crate) struct Chosen<T> {
    pub name: String,
    /// The options, with every default spelt out.
    pub options: Json,
    pub built: T,
}

/// Panics unless `options` are a struct or `()`.
pub(crate) fn to_mapping(options: &impl Serialize) -> Json {
    match serde_json::to_value(options) {
        Ok(Json::Null) => Json::Object(Default::default()),
        Ok(mapping @ Json::Object(_)) => mapping,
        other => panic!("options must be a struct with named fields, or `()`, not {other:?}"),
    }
}

pub(crate) fn schema_of<T: JsonSchema>() -> Json {
    let settings = SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true);
    settings.into_generator().into_root_schema_for::<T>().to_value()
}

impl<T> Part<T> {
    fn new<O: Options>(
        name: &str,
        defaults: &O,
        build: impl Fn(O) -> T + Send + Sync + 'static,
    ) -> Self {
        let read = move |section: &Section, defaults: &Json| {
            let options: O = section.read(defaults)?;
            Ok((to_mapping(&options), build(options)))
        };
        Self {
            name: name.to_owned(),
            defaults: to_mapping(defaults),
            schema: None,
            read: Arc::new(read),
        }
    }

    /// Panics if the part has an option named `key`, which keyfold uses in the same section.
    #[track_caller]
    fn refuse_key(&self, key: &str) {
        let name = &self.name;
        assert!(self.defaults.get(key).is_none(), "`{name}` cannot have an option named `{key}`");
    }

    pub fn choose(&self, section: &Section) -> Result<Chosen<T>, ConfigError> {
        let (options, built) = (self.read)(section, &self.defaults)?;
        Ok(Chosen { name: self.name.clone(), options, built })
    }
}

/// The keys that a custom kind of network has beside its own.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct CustomKeys {
    shared: Option<Shared>,
    precision: Precision,
}

impl Part<Architecture> {
    /// With a `key` that every custom network has, unless the part has its own of that name.
    fn with_key(
        self,
        (key, default): (&'static str, Json),
        apply: fn(CustomKeys, Architecture) -> Architecture,
    ) -> Self {
        if self.defaults.get(key).is_some() {
            return self;
        }
        let mut defaults = self.defaults.clone();
        defaults[key] = default.clone();
        let name = self.name.clone();
        let read = move |section: &Section, _: &Json| {
            let Chosen { mut options, built, .. } = self.choose(section)?;
            let keys: CustomKeys = section.read(&serde_json::json!({ key: default }))?;
            options[key] = to_mapping(&keys)[key].clone();
            Ok((options, apply(keys, built)))
        };
        Self { name, defaults, schema: None, read: Arc::new(read) }
    }
}

/// An algorithm's settings, whatever their type.
pub(crate) type AnyConfig = Arc<dyn AlgorithmConfig<Algorithm = AnyAlgorithm> + Send + Sync>;

/// Options that hide the type of their algorithm, and give several agents a copy for each policy.
struct Erased<C> {
    name: String,
    config: C,
}

impl<C: AlgorithmConfig<Algorithm: 'static>> AlgorithmConfig for Erased<C> {
    type Algorithm = AnyAlgorithm;

    fn build(&self, task: &Task) -> Result<AnyAlgorithm, SettingError> {
        match task.agents.is_some() && !self.config.takes_several_agents() {
            true => MultiAgent::new(&self.config, &self.name, task).map(AnyAlgorithm::new),
            false => self.config.build(task).map(AnyAlgorithm::new),
        }
    }

    fn unused(&self, task: &Task) -> Vec<Unused> {
        if task.agents.is_some() && !self.config.takes_several_agents() {
            return MultiAgent::unused(&self.config, task);
        }
        let of_agents = Unused::when(
            task.agents.is_none(),
            "env",
            &["agents.policies", "agents.critic", "self_play"],
        );
        [self.config.unused(task), of_agents].concat()
    }

    fn takes_several_agents(&self) -> bool {
        true
    }
}

/// PPO with the loss that Python was given.
struct PpoWithLoss(PpoConfig, Arc<dyn Python>);

impl AlgorithmConfig for PpoWithLoss {
    type Algorithm = OnPolicy;

    fn build(&self, task: &Task) -> Result<OnPolicy, SettingError> {
        let config = self.0;
        let python = self.1.clone();
        // The check of the config has traced the loss, so it fails here only if it varies by call.
        config.build_with(task, move |terms| {
            python.loss(terms, &config).unwrap_or_else(|error| panic!("`loss` failed: {error}"))
        })
    }

    fn unused(&self, task: &Task) -> Vec<Unused> {
        self.0.unused(task)
    }
}

fn put<T>(entries: &mut Vec<T>, entry: T, name: impl Fn(&T) -> &str) {
    entries.retain(|other| !name(other).eq_ignore_ascii_case(name(&entry)));
    entries.push(entry);
}

impl Registry {
    /// Adds an environment, which `env:` names.
    pub fn env(mut self, entry: EnvEntry) -> Self {
        put(&mut self.envs, entry, EnvEntry::id);
        self
    }

    /// Adds a kind of network, which `network.kind` names. The section's other keys are `O`'s, and
    /// `shared` and `precision` unless `O` has keys of those names.
    /// [`Architecture::custom`] shows a body. Panics if `O` has a key named `kind`.
    #[track_caller]
    pub fn network<O: Options, B: Body>(
        mut self,
        kind: &str,
        make: impl Fn(&O, Key, BodySpec) -> B + Send + Sync + 'static,
    ) -> Self {
        let name = kind.to_owned();
        let make = Arc::new(make);
        let build = move |options: O| {
            let make = make.clone();
            Architecture::custom(&name, move |key, spec| make(&options, key, spec))
        };
        let part = Part::new(kind, &O::default(), build);
        part.refuse_key("kind");
        let part = part
            .with_key(("shared", Json::Null), |keys, built| built.with_shared(keys.shared))
            .with_key(("precision", "full".into()), |keys, built| {
                built.with_precision(keys.precision)
            });
        put(&mut self.networks, part, |part| &part.name);
        self
    }

    /// Adds an algorithm, which `algorithm:` names. The section of that name is a `C`.
    /// Panics if every config has a key of that name, such as `eval`.
    ///
    /// ```
    /// # use keyfold::{Registry, rl::A2cConfig};
    /// let registry = Registry::new().algorithm::<A2cConfig>("mine");
    /// assert!(registry.parse("{ env: CartPole-v1, algorithm: mine, mine: { gamma: 0.9 } }").is_ok());
    /// ```
    #[track_caller]
    pub fn algorithm<C: Options + AlgorithmConfig>(mut self, name: &str) -> Self {
        let is_taken = SHARED_KEYS.iter().any(|key| key.eq_ignore_ascii_case(name));
        assert!(!is_taken, "`{name}` is a key of every config, so no algorithm can have that name");
        let own_name = name.to_owned();
        let build =
            move |config: C| Arc::new(Erased { name: own_name.clone(), config }) as AnyConfig;
        put(&mut self.algorithms, Part::new(name, &C::default(), build), |part| &part.name);
        self
    }

    /// Adds a config that can be named instead of a file.
    pub fn preset(mut self, name: &str, yaml: &str) -> Self {
        put(&mut self.presets, (name.to_owned(), yaml.to_owned()), |preset| &preset.0);
        self
    }

    /// Adds Python's environments and networks, and any loss for PPO.
    #[doc(hidden)]
    pub fn with_python(mut self, python: Arc<dyn Python>) -> Self {
        for ppo in self.algorithms.iter_mut().filter(|part| part.name == "ppo" && python.has_loss())
        {
            let python = python.clone();
            let build = move |config| {
                Arc::new(Erased { name: "ppo".into(), config: PpoWithLoss(config, python.clone()) })
                    as AnyConfig
            };
            ppo.read = Part::new("ppo", &PpoConfig::default(), build).read;
        }
        Self { python: Some(python), ..self }
    }

    /// Whether Python was given a function for the environments of evaluations.
    pub(crate) fn has_eval_env(&self) -> bool {
        self.python.as_ref().is_some_and(|python| python.has_eval_env())
    }

    /// The prefixes of the environments that are not listed.
    pub(crate) fn prefixes(&self) -> impl Iterator<Item = &str> {
        let pythons = crate::python::PREFIXES.into_iter().filter(|_| self.python.is_some());
        self.families.iter().map(|family| family.prefix.as_str()).chain(pythons).chain([C_PREFIX])
    }

    /// The environments.
    pub fn envs(&self) -> impl Iterator<Item = &EnvEntry> {
        self.envs.iter()
    }

    /// The presets' names.
    pub fn presets(&self) -> impl Iterator<Item = &str> {
        self.presets.iter().map(|preset| preset.0.as_str())
    }
}

impl Default for Registry {
    fn default() -> Self {
        Self::new()
    }
}
