//! A config's environments, for training and for evaluation.

use std::path::PathBuf;

use keyfold_envs::EnvFactory;
use keyfold_rl::agents::CriticView;
use serde_json::{Value as Json, json};

use super::{DatasetFiles, Origin, Settings};
use crate::Registry;
use crate::python::{INSTALL, Lazy, lazy};
use crate::registry::{C_PREFIX, EnvChoice, failing_factory};
use crate::yaml::{ConfigError, Node, Section, Value};

/// The keys whose values go to Python as they are written.
pub(super) const AS_GIVEN: [&str; 3] = ["wrappers", "eval.env_options", "eval.wrappers"];

/// The `env` of a config that has a `dataset` and names no environment. It has the dataset's spaces,
/// and cannot be stepped.
pub(crate) const SPACES_OF_DATASET: &str = "dataset";

#[derive(Clone)]
pub(super) struct Environment {
    pub name: String,
    pub options: Json,
    /// The options with `eval.env_options` applied.
    pub evaluation_options: Json,
    pub is_pythons: bool,
    /// Whether the environment is array code in Python, which needs Python only to be traced.
    pub is_pythons_arrays: bool,
    /// The file of the shared library that has the environment, if there is one.
    pub library: Option<PathBuf>,
    pub training: Lazy<EnvFactory>,
    /// `None` if evaluations use the training factory.
    pub evaluation: Option<Lazy<EnvFactory>>,
}

impl Environment {
    /// Also fills in the [`AS_GIVEN`] keys of `settings`. Only a network that `has_convolutions`
    /// needs to know where an image's channels are.
    pub fn read(
        registry: &Registry,
        origin: &Origin,
        choice: &EnvChoice,
        (document, root): (&Node, &Section),
        settings: &mut Settings,
        has_convolutions: bool,
    ) -> Result<Self, ConfigError> {
        let library = choice.library(origin);
        // With the absolute path, a run's or a sweep's copy of the config finds the library too.
        let name = library
            .as_ref()
            .map_or_else(|| choice.id(), |path| format!("{C_PREFIX}:{}", path.display()));
        let own_options = root.child("env_options");
        let (options, built) = choice.choose((registry, origin), &own_options)?;
        let eval_options = root.child("eval").child("env_options");
        settings.eval.env_options = eval_options.as_given()?;
        settings.wrappers = wrappers(document.child("wrappers"), "wrappers")?.unwrap_or_default();
        let eval_wrappers = document.child("eval").and_then(|eval| eval.child("wrappers"));
        settings.eval.wrappers = wrappers(eval_wrappers, "eval.wrappers")?;

        let eval = &settings.eval;
        let has_function = registry.has_eval_env();
        if built.is_some() {
            let given = [
                ("wrappers", !settings.wrappers.is_empty()),
                ("eval.wrappers", !has_function && eval.wrappers.iter().flatten().count() > 0),
                ("channels", !has_function && settings.channels.is_some()),
                ("env_workers", settings.env_workers.is_asked_for()),
                ("checkpoint.replay", !settings.checkpoint.replay),
            ];
            if let Some((key, _)) = given.into_iter().find(|key| key.1) {
                let problem = format!(
                    "`{key}` is for Python's environments, and `{name}` is none; use `env: \
                     gymnasium:ID`, or leave it out"
                );
                return Err(ConfigError { place: document.place_of(key).into(), problem });
            }
        }
        let dataset = origin.dataset.as_ref().filter(|_| name == SPACES_OF_DATASET);
        if name == SPACES_OF_DATASET {
            if dataset.is_none() {
                let problem =
                    "a config needs an `env`, or for an offline algorithm a `dataset`".into();
                return Err(ConfigError { place: document.place_of("dataset").into(), problem });
            }
            let needing_one = [
                ("eval.episodes", eval.episodes > 0 && !has_function),
                ("eval.env_options", !eval.env_options.is_empty() && !has_function),
                ("eval.wrappers", eval.wrappers.is_some() && !has_function),
                ("env_options", options != json!({})),
                ("wrappers", !settings.wrappers.is_empty()),
                ("env_workers", settings.env_workers.is_asked_for()),
            ];
            if let Some((key, _)) = needing_one.into_iter().find(|key| key.1) {
                let problem = format!(
                    "`{key}` needs an environment, but the config has only a dataset's spaces; name one in `env`"
                );
                return Err(ConfigError { place: document.place_of(key).into(), problem });
            }
        }
        let obstacles = [
            (!cfg!(unix), "they need Linux or macOS"),
            (name.starts_with("envpool:"), "envpool has threads of its own"),
            (eval.take_turns, "`eval.take_turns` says that the simulator can be open only once"),
        ];
        if let Some((_, reason)) =
            obstacles.iter().find(|it| it.0 && settings.env_workers.is_asked_for())
        {
            let problem =
                format!("`env_workers` asks for worker processes, but {reason}; leave it out");
            return Err(ConfigError { place: document.place_of("env_workers").into(), problem });
        }
        let from_python = |options: &Json, wrappers: &[Json], is_evaluation: bool| {
            let Some(python) = registry.python.clone() else {
                return lazy(|| failing_factory(format!("it {INSTALL}")));
            };
            let settings = json!({
                "env": name, "options": options, "wrappers": wrappers, "is_evaluation": is_evaluation,
                "channels": settings.channels,
                "has_central_critic": settings.agents.critic == CriticView::Central,
                "needs_clear_channels": has_convolutions && !origin.legacy.guesses_channels,
                "replays": settings.checkpoint.replay && !is_evaluation && dataset.is_none(),
                "dataset": dataset.map(DatasetFiles::folder),
                "workers": settings.env_workers, "total_steps": settings.total_steps,
                "folder": origin.folder, "takes_turns": settings.eval.take_turns,
                "scores_innermost_env": origin.legacy.scores_innermost_env,
                "skips_checks_after_reset": origin.legacy.skips_checks_after_reset,
                "skips_wrapper_checks": origin.legacy.skips_wrapper_checks,
            });
            lazy(move || python.environments(&settings))
        };
        let eval_wrappers = eval.wrappers.as_ref().unwrap_or(&settings.wrappers);
        let mut evaluation_options = options.clone();
        let evaluation = if has_function {
            Some(from_python(&eval.env_options.clone().into(), eval_wrappers, true))
        } else if built.is_none() || !eval.env_options.is_empty() {
            let merged =
                own_options.under(&eval_options, !origin.legacy.replaces_nested_options)?;
            let (options, built) = choice.choose((registry, origin), &merged)?;
            evaluation_options = options.clone();
            Some(built.unwrap_or_else(|| from_python(&options, eval_wrappers, true)))
        } else {
            None
        };
        let is_pythons = built.is_none();
        let training = built.unwrap_or_else(|| from_python(&options, &settings.wrappers, false));
        let is_pythons_arrays = matches!(choice, EnvChoice::PythonArrays(_));
        Ok(Self {
            name,
            options,
            evaluation_options,
            is_pythons,
            is_pythons_arrays,
            library,
            training,
            evaluation,
        })
    }
}

/// The list of wrappers at `path`. Each wrapper is a name, or a name with options.
fn wrappers(node: Option<&Node>, path: &str) -> Result<Option<Vec<Json>>, ConfigError> {
    let wrong = |node: &Node, path: &str, expected: &str| {
        node.error(format!("`{path}` is {}, but must be {expected}", node.value))
    };
    let wrapper = |(at, item): (usize, &Node)| {
        let path = format!("{path}.{at}");
        let options = match &item.value {
            Value::Text(_) => return Ok(item.to_json()),
            Value::Map(entries) if entries.len() == 1 => Some(&entries[0].1.value),
            _ => None,
        };
        let expected = "a wrapper's name, or that with its options indented below it, as in \
                        `ClipReward: { max_reward: 1 }`";
        match options {
            Some(Value::Map(_) | Value::Null) => item.check_words(&path).map(|()| item.to_json()),
            _ => Err(wrong(item, &path, expected)),
        }
    };
    match node.map(|node| (node, &node.value)) {
        None | Some((_, Value::Null)) => Ok(None),
        Some((_, Value::List(items))) => {
            items.iter().enumerate().map(wrapper).collect::<Result<_, _>>().map(Some)
        }
        Some((node, _)) => Err(wrong(node, path, "a list, with a `-` before each wrapper")),
    }
}
