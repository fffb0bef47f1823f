//! From a file, a preset or text to a checked config.

use std::io::{ErrorKind, Read};
use std::path::Path;

use keyfold_array::{Device, Key, with_default_device};
use keyfold_envs::{EnvFactory, Observations, VecEnv};
use keyfold_rl::nn::{Architecture, Encoding};
use keyfold_rl::normalize::NormalizeConfig;
use keyfold_rl::{Algorithm, AnyAlgorithm, SettingError, Task, TrainError, memory};
use serde_json::{Value as Json, json};

use super::environment::{AS_GIVEN, SPACES_OF_DATASET};
use super::network::NetworkChoice;
use super::{
    AUTO, CodeDigests, Config, DatasetFiles, Environment, Idle, Origin, Settings, document_of,
};
use crate::Registry;
use crate::registry::{AnyConfig, Chosen, EnvChoice, Part, to_mapping};
use crate::yaml::{ConfigError, Node, Section, Value, suggestion};

/// Which environments are made to check a config against.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Check {
    All,
    /// Only Rust's environments and only with Rust's networks, so that no other code is loaded.
    Own,
}

impl Registry {
    /// Reads and checks YAML text.
    pub fn parse(&self, yaml: &str) -> Result<Config, ConfigError> {
        self.parse_with(yaml, &[])
    }

    /// As [`Self::parse`], with `overrides` such as `ppo.clip=0.1`.
    pub fn parse_with(&self, yaml: &str, overrides: &[&str]) -> Result<Config, ConfigError> {
        self.read(&Origin::default(), "config", yaml.as_bytes(), overrides, Check::All)
    }

    /// Reads a file or else a preset of that name, applies `overrides` such as `ppo.clip=0.1`, and
    /// checks the result.
    pub fn load(
        &self,
        source: impl AsRef<Path>,
        overrides: &[&str],
    ) -> Result<Config, ConfigError> {
        self.open(&Origin::beside(source.as_ref()), source.as_ref(), overrides)
    }

    pub(crate) fn open(
        &self,
        origin: &Origin,
        path: &Path,
        overrides: &[&str],
    ) -> Result<Config, ConfigError> {
        let name = path.display().to_string();
        let preset = self.presets.iter().find(|preset| preset.0.eq_ignore_ascii_case(&name));
        if let Some((_, yaml)) = preset.filter(|_| !path.is_file()) {
            return self.read(origin, &name, yaml.as_bytes(), overrides, Check::All);
        }
        let problem = match std::fs::File::open(path) {
            Ok(_) if path.is_dir() => "this is a folder; a config is a YAML file".to_owned(),
            Ok(file) => return self.read(origin, &name, file, overrides, Check::All),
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
        origin: &Origin,
        name: &str,
        yaml: impl Read,
        overrides: &[&str],
        check: Check,
    ) -> Result<Config, ConfigError> {
        self.read_document(origin, Node::read(name, yaml)?, overrides, check)
    }

    pub(crate) fn read_document(
        &self,
        origin: &Origin,
        mut document: Node,
        overrides: &[&str],
        check: Check,
    ) -> Result<Config, ConfigError> {
        // The defaults depend on which parts are chosen, and an override may need the defaults.
        let mut choices = document.clone();
        for assignment in overrides {
            let key = assignment.split('=').next().unwrap_or_default().trim().to_lowercase();
            if ["env", "dataset", "algorithm", "network", "network.kind"].contains(&key.as_str()) {
                choices.set(assignment, &Json::Null, false)?;
            }
        }
        if choices.child("env").is_none() && choices.child("dataset").is_some() {
            for document in [&mut choices, &mut document] {
                document.fill_in("env", &SPACES_OF_DATASET.into());
            }
        }
        let allows_missing = check == Check::Own || origin.is_for_playing;
        let (env, network, algorithm) = self.parts_of(&choices, allows_missing)?;
        // The options of a part that an override has replaced would mean nothing to the new part.
        let before = Section::root(&document, &Json::Null);
        if let Ok(old) = self.network_of(&document, false)
            && old.name() != network.name()
        {
            network.replace(&old, &mut document);
        }
        if let Ok(old) = before.choose("algorithm", true, &self.algorithms, |part| &part.name)
            && old.name != algorithm.name
        {
            document.remove(&old.name);
        }
        let id = env.id();
        let options = env.defaults();
        let parts = [
            (&id, &options),
            (network.name(), &network.defaults()),
            (&algorithm.name, &algorithm.defaults),
        ];
        let defaults = document_of(&Settings::default(), parts);
        for assignment in overrides {
            refuse_part_of_auto(&document, assignment)?;
            document.set(assignment, &defaults, !origin.legacy.replaces_nested_options)?;
        }

        if id == SPACES_OF_DATASET && !self.has_eval_env() {
            document.fill_in("eval", &json!({ "episodes": 0 }));
        }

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
        let network =
            network.choose((self, origin), &root.child("network"), &defaults["network"])?;
        root.child(&algorithm.name).check_keys(&algorithm.defaults)?;
        let mut typed = document.clone();
        AS_GIVEN.into_iter().for_each(|key| typed.remove(key));
        let is_auto = normalizes_automatically(&document)?;
        if is_auto {
            typed.remove("normalize");
        }
        let mut settings: Settings =
            Section::root(&typed, &defaults).read(&to_mapping(&Settings::default()))?;
        if is_auto {
            settings.normalize = NormalizeConfig::auto();
        }
        let has_convolutions = network.listed().is_some_and(Architecture::convolves_images)
            || network.options["conv"].get(0).is_some();
        let dataset = dataset_of(origin, &settings, &document)?;
        let is_new_dataset = dataset != origin.dataset;
        let origin = Origin { dataset, ..origin.clone() };
        let env = Environment::read(
            self,
            &origin,
            &env,
            (&document, &root),
            &mut settings,
            has_convolutions,
        )?;
        let config = Config {
            memory: 0,
            untrained_steps: 0,
            first_observation: None,
            code: CodeDigests::new(),
            has_own_algorithm: !algorithm.is_built_in(),
            settings,
            env,
            network,
            algorithm: algorithm.choose(&root.child(&algorithm.name))?,
            idle: Idle::default(),
            origin,
            registry: self.clone().into(),
        };
        config.settings.check().map_err(|error| config.locate(error, &document))?;
        let python = self.python.as_ref();
        let needs_other_code = config.names_code()
            || config.network.listed().is_none()
            || python.is_some_and(|python| python.has_eval_env() || python.has_loss());
        if check == Check::Own && needs_other_code {
            return Ok(config);
        }
        let (checked, memory) =
            memory::counting(|| config.check(document.child("env_options").is_some()));
        let Built { algorithm, task, first_observation, code } =
            checked.map_err(|error| config.locate(error, &document))?;
        if let Some(dataset) = task.setup.dataset.as_ref().filter(|_| is_new_dataset) {
            // A fault in any episode is found before a run's folder is made.
            let read =
                dataset.episodes(&task).and_then(|mut all| all.try_for_each(|it| it.map(drop)));
            read.map_err(|error| config.locate(error, &document))?;
        }
        let idle = Idle::of(&config, (&algorithm, &task), &document, &defaults);
        let untrained_steps = algorithm.untrained_steps();
        let first_observation = Some(first_observation);
        Ok(Config { idle, memory, untrained_steps, first_observation, code, ..config })
    }

    fn parts_of(
        &self,
        document: &Node,
        allows_missing: bool,
    ) -> Result<(EnvChoice<'_>, NetworkChoice<'_>, &Part<AnyConfig>), ConfigError> {
        let root = Section::root(document, &Json::Null);
        Ok((
            self.env_of(document)?,
            self.network_of(document, allows_missing)?,
            root.choose("algorithm", true, &self.algorithms, |part| &part.name)?,
        ))
    }
}

fn dataset_of(
    origin: &Origin,
    settings: &Settings,
    document: &Node,
) -> Result<Option<DatasetFiles>, ConfigError> {
    let Some(name) = &settings.dataset else { return Ok(None) };
    let known = origin.dataset.clone().filter(|known| known.name == *name);
    let found = known.map_or_else(|| DatasetFiles::find(name, origin.folder.as_deref()), Ok);
    found.map(Some).map_err(|cause| ConfigError {
        place: document.place_of("dataset").into(),
        problem: format!("`dataset` is `{name}`, but {cause}"),
    })
}

/// Whether `normalize` is `auto`, as it is if it is left out.
fn normalizes_automatically(document: &Node) -> Result<bool, ConfigError> {
    let Some(node) = document.child("normalize") else { return Ok(true) };
    match &node.value {
        Value::Map(_) => Ok(false),
        Value::Null => Ok(true),
        Value::Text(text) if text.eq_ignore_ascii_case(AUTO) => Ok(true),
        value => Err(node.error(format!(
            "`normalize` is {value}, but must be `auto`, `{{}}` for none, or a mapping such as \
             `{{ observations: true }}`"
        ))),
    }
}

/// Refuses to turn one key of `normalize: auto` off, since a mapping would turn the others off too.
fn refuse_part_of_auto(document: &Node, assignment: &str) -> Result<(), ConfigError> {
    let lowercase = assignment.trim().to_lowercase();
    let turns_off = lowercase.starts_with("normalize.") && lowercase.ends_with("false");
    if !turns_off || !normalizes_automatically(document).unwrap_or(false) {
        return Ok(());
    }
    let problem = "`normalize` is `auto`, which has no keys to turn off; give a whole mapping, \
                   such as `normalize={ observations: true, rewards: false }`";
    Err(ConfigError { place: format!("--set {assignment}"), problem: problem.into() })
}

/// What was built to check a config.
struct Built {
    algorithm: AnyAlgorithm,
    task: Task,
    first_observation: Observations,
    code: CodeDigests,
}

impl Config {
    /// Finds what would keep a run from starting, with one environment and no initialisation.
    fn check(&self, has_env_options: bool) -> Result<Built, SettingError> {
        if !self.origin.is_for_playing {
            self.network.built()?;
        }
        let name = &self.env.name;
        let options = self.env.options.as_object().filter(|_| has_env_options);
        let task_in = |factory: EnvFactory, is_evaluation: bool| {
            let envs = VecEnv::new(&factory, 1, Key::new(0)).map_err(|error| {
                let cause = error.cause.to_string();
                // Python's environments and C libraries have many other ways to fail.
                let is_built_in = !self.has_env_in_python() && self.env.library.is_none();
                let is_to_blame = |key: &String| {
                    is_built_in
                        || [format!("'{key}'"), format!("`{key}`")]
                            .iter()
                            .any(|quoted| cause.contains(quoted))
                };
                let (key, verb) = match options.is_some_and(|it| it.keys().any(is_to_blame)) {
                    _ if is_evaluation => ("eval", "changes"),
                    true => ("env_options", "went to"),
                    false => ("env", "is"),
                };
                SettingError::new(key, format!("{verb} `{name}`, which failed to start: {cause}"))
            })?;
            Task::of(&envs, &self.setup()).map(|task| (task, envs.observations().clone()))
        };
        let (task, first_observation) = task_in(self.env_factory(), false)?;
        let eval = &self.settings.eval;
        if eval.wrappers.is_some() || !eval.env_options.is_empty() || self.registry.has_eval_env() {
            let (other, _) = task_in(self.evaluation_factory(), true)?;
            let [ours, theirs] = [&task, &other].map(|task| {
                (Encoding::of(&task.observation_space), &task.action_space, task.has_masks)
            });
            if task.agents != other.agents {
                let [ours, theirs] = [&task, &other]
                    .map(|task| task.agents.as_ref().map_or("one".into(), ToString::to_string));
                let problem = format!("has other agents than training: {theirs}, and not {ours}");
                return Err(SettingError::new("eval", problem));
            }
            if ours != theirs {
                let problem = format!(
                    "has environments of {} -> {}, but a policy needs the spaces, bounds and masks \
                     of training's, {} -> {}",
                    other.observation_space,
                    other.action_space,
                    task.observation_space,
                    task.action_space
                );
                return Err(SettingError::new("eval", problem));
            }
        }
        let algorithm = self.algorithm.built.build(&task)?;
        if name == SPACES_OF_DATASET && algorithm.acts() {
            let problem = format!(
                "is needed, since `{}` acts as it learns; only `bc` and offline `iql` can do without",
                self.algorithm.name
            );
            return Err(SettingError::new("env", problem));
        }
        if eval.sampled {
            let state = with_default_device(Device::default(), || algorithm.init(Key::new(0)));
            if state.is_ok_and(|state| !algorithm.policy(&state).actor.is_stochastic()) {
                let name = &self.algorithm.name;
                let problem =
                    format!("is true, but a policy of `{name}` has no distribution to draw from");
                return Err(SettingError::new("eval.sampled", problem));
            }
        }
        let code = match self.origin.is_for_playing {
            true => CodeDigests::new(),
            false => {
                with_default_device(Device::default(), || self.code_digests(&algorithm, &task))?
            }
        };
        Ok(Built { algorithm, task, first_observation, code })
    }

    /// The first observation for the key 0, and the digests of the user's code. It makes the
    /// environment, if reading the config did not. An error names `place`, where the config is stored.
    pub(crate) fn try_parts(
        &self,
        place: &Path,
    ) -> Result<(Observations, CodeDigests), ConfigError> {
        let built = || self.check(true).map(|built| (built.first_observation, built.code));
        let known = self.first_observation.clone().map(|first| (first, self.code.clone()));
        known.map_or_else(built, Ok).map_err(|error| ConfigError {
            place: place.display().to_string(),
            problem: error.to_string(),
        })
    }

    /// `total_steps`, rounded to complete iterations.
    pub(crate) fn planned_steps(&self) -> Result<u64, TrainError> {
        Ok(self.check(false)?.algorithm.planned_steps())
    }

    /// The full path of a `key` that an algorithm names, in its own section or another.
    pub(crate) fn path_of(&self, key: &str) -> String {
        let Chosen { name, options, .. } = &self.algorithm;
        let first = key.split('.').next().unwrap_or_default();
        match options.get(first) {
            Some(_) => format!("{name}.{key}"),
            // The driver's keys of an offline algorithm are one level further down.
            None if options["online"].get(first).is_some() => format!("{name}.online.{key}"),
            None => key.to_owned(),
        }
    }

    pub(super) fn locate(&self, mut error: SettingError, document: &Node) -> ConfigError {
        error.key = self.path_of(&error.key);
        ConfigError { place: document.place_of(&error.key).to_owned(), problem: error.to_string() }
    }
}
