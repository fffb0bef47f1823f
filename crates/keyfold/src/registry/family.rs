//! Environments that are not known until a config names them.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use keyfold_envs::EnvFactory;
use serde_json::{Map, Value as Json, json};

use super::{Chosen, EnvEntry, Registry, failing_factory, put};
use crate::config::{Origin, SPACES_OF_DATASET};
use crate::python::{INSTALL, Lazy, PREFIXES, lazy};
use crate::yaml::{ConfigError, Node, Section, Value};

/// The prefix of a shared library's path.
pub(crate) const C_PREFIX: &str = "c";

type Make = dyn Fn(&str, &Map<String, Json>) -> EnvFactory + Send + Sync;

#[derive(Clone)]
pub(crate) struct Family {
    pub prefix: String,
    make: Arc<Make>,
}

/// What a config's `env` names.
pub(crate) enum EnvChoice<'a> {
    Listed(&'a EnvEntry),
    /// A family, and the name after its prefix.
    Member(&'a Family, String),
    /// The full name of one of Python's environments.
    Python(String),
    /// The full name of an array environment in Python, `array:MODULE:CLASS`.
    PythonArrays(String),
    /// The path of a shared library, as it follows `c:`.
    Library(String),
}

impl Registry {
    /// Adds the environments that `env: PREFIX:NAME` names. `make` gets the name, and whatever
    /// `env_options` holds.
    ///
    /// ```
    /// # use keyfold::{Registry, envs::*};
    /// let registry = Registry::new().env_family("cartpole", |limit, _| {
    ///     let limit = limit.to_owned();
    ///     EnvFactory::new(move || Ok(TimeLimit::new(CartPole::default(), limit.parse()?)))
    /// });
    /// assert!(registry.parse("{ env: 'cartpole:50', algorithm: ppo }").is_ok());
    /// ```
    pub fn env_family(
        mut self,
        prefix: &str,
        make: impl Fn(&str, &Map<String, Json>) -> EnvFactory + Send + Sync + 'static,
    ) -> Self {
        let family = Family { prefix: prefix.to_owned(), make: Arc::new(make) };
        put(&mut self.families, family, |family| &family.prefix);
        self
    }

    pub(crate) fn env_of(&self, document: &Node) -> Result<EnvChoice<'_>, ConfigError> {
        let listed =
            Section::root(document, &Json::Null).choose("env", true, &self.envs, EnvEntry::id);
        let (Err(_), Some(Node { value: Value::Text(id), .. })) = (&listed, document.child("env"))
        else {
            return listed.map(EnvChoice::Listed);
        };
        if id == SPACES_OF_DATASET {
            return Ok(EnvChoice::Python(id.clone()));
        }
        let (prefix, name) = id.split_once(':').unwrap_or_default();
        match self.families.iter().find(|family| family.prefix.eq_ignore_ascii_case(prefix)) {
            Some(family) => Ok(EnvChoice::Member(family, name.trim().to_owned())),
            None if PREFIXES.contains(&&*prefix.to_lowercase()) => {
                Ok(EnvChoice::Python(format!("{}:{}", prefix.to_lowercase(), name.trim())))
            }
            None if prefix.eq_ignore_ascii_case(C_PREFIX) => {
                Ok(EnvChoice::Library(name.trim().to_owned()))
            }
            None if prefix.eq_ignore_ascii_case("array") => match name.contains(':') {
                true => Ok(EnvChoice::PythonArrays(format!("array:{}", name.trim()))),
                false => listed.map(EnvChoice::Listed),
            },
            None if [".so", ".dylib", ".dll"].iter().any(|ending| id.ends_with(ending)) => {
                Err(ConfigError {
                    place: document.place_of("env").into(),
                    problem: format!(
                        "`env` is `{id}`; write a library's path as `{C_PREFIX}:{id}`"
                    ),
                })
            }
            None if !name.is_empty() && self.python.is_some() => Err(ConfigError {
                place: document.place_of("env").into(),
                problem: format!(
                    "`env` is `{id}`; write a class as `python:{id}`, and an id as `gymnasium:{id}`, \
                     or start with another of {}",
                    Vec::from_iter(self.prefixes()).join(", ")
                ),
            }),
            None => listed.map(EnvChoice::Listed),
        }
    }
}

impl EnvChoice<'_> {
    pub fn id(&self) -> String {
        match self {
            Self::Listed(entry) => entry.id().to_owned(),
            Self::Member(family, name) => format!("{}:{name}", family.prefix),
            Self::Library(path) => format!("{C_PREFIX}:{path}"),
            Self::Python(id) | Self::PythonArrays(id) => id.clone(),
        }
    }

    /// The absolute path of a shared library, which may be beside the config or in the current folder.
    pub fn library(&self, origin: &Origin) -> Option<PathBuf> {
        let Self::Library(path) = self else { return None };
        let beside = Path::new(origin.folder.as_deref().unwrap_or_default()).join(path);
        let found = if !beside.exists() && Path::new(path).exists() { path.into() } else { beside };
        Some(std::path::absolute(&found).unwrap_or(found))
    }

    pub fn defaults(&self) -> Json {
        match self {
            Self::Listed(entry) => entry.defaults(),
            _ => Map::new().into(),
        }
    }

    /// The options, and the factory unless Python makes the environments.
    pub fn choose(
        &self,
        (registry, origin): (&Registry, &Origin),
        section: &Section,
    ) -> Result<(Json, Option<Lazy<EnvFactory>>), ConfigError> {
        match self {
            Self::Listed(entry) => {
                let Chosen { options, built, .. } = entry.choose(section)?;
                Ok((options, Some(lazy(|| built))))
            }
            Self::Member(family, name) => {
                let options = section.as_given()?;
                let factory = (family.make)(name, &options);
                Ok((options.into(), Some(lazy(|| factory))))
            }
            Self::Library(_) => {
                let options = section.as_given()?;
                let factory =
                    EnvFactory::of_library(&self.library(origin).unwrap_or_default(), &options);
                Ok((options.into(), Some(lazy(|| factory))))
            }
            Self::Python(_) => Ok((section.as_given()?.into(), None)),
            Self::PythonArrays(name) => {
                let options = Json::from(section.as_given()?);
                let settings = json!({ "name": name, "options": options, "folder": origin.folder });
                let python = registry.python.clone();
                let factory =
                    lazy(move || match python.map(|python| python.array_envs(&settings)) {
                        Some(Ok(envs)) => EnvFactory::of_arrays(envs),
                        Some(Err(error)) => failing_factory(error.to_string()),
                        None => failing_factory(format!("it {INSTALL}")),
                    });
                Ok((options, Some(factory)))
            }
        }
    }
}
