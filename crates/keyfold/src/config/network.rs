//! A config's network, whose code may be Python's, or may not be in this program at all.

use keyfold_rl::SettingError;
use keyfold_rl::nn::{Architecture, NetworkConfig, Precision, Shared};
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

use super::Origin;
use crate::Registry;
use crate::python::{INSTALL, Lazy, lazy};
use crate::registry::{Part, to_mapping};
use crate::yaml::{ConfigError, Node, Section, Value};

const PYTHON: &str = "python:";
const CRITIC_ONLY: &str = "critic_only";

/// What a config's `network.kind` names.
pub(super) enum NetworkChoice<'a> {
    Listed(&'a Part<Architecture>),
    /// The full name of a class in Python.
    Python(String),
    /// A kind that another program added. A run of it can still be scored and exported.
    Missing(String),
}

/// The keys that a network in Python has beside the arguments of its class.
#[derive(Default, Serialize, Deserialize)]
struct CommonKeys {
    shared: Option<Shared>,
    critic_hidden: Option<Vec<usize>>,
    critic_only: Vec<String>,
    precision: Precision,
}

#[derive(Clone)]
pub(super) struct Network {
    pub name: String,
    /// The options, with every default spelt out.
    pub options: Json,
    source: Source,
}

#[derive(Clone)]
enum Source {
    Listed(Box<Architecture>),
    Python(Lazy<Result<Architecture, String>>),
    Missing,
}

impl Registry {
    /// With `allows_missing`, a kind that the registry lacks is no error.
    pub(super) fn network_of(
        &self,
        document: &Node,
        allows_missing: bool,
    ) -> Result<NetworkChoice<'_>, ConfigError> {
        let section = Section::root(document, &Json::Null).child("network");
        let listed = section.choose("kind", false, &self.networks, |part| &part.name);
        let kind = document.child("network").and_then(|network| network.child("kind"));
        let (Err(_), Some(Value::Text(kind))) = (&listed, kind.map(|node| &node.value)) else {
            return listed.map(NetworkChoice::Listed);
        };
        match kind.split_at_checked(PYTHON.len()) {
            Some((prefix, class)) if prefix.eq_ignore_ascii_case(PYTHON) => {
                Ok(NetworkChoice::Python(format!("{PYTHON}{}", class.trim())))
            }
            _ if allows_missing => Ok(NetworkChoice::Missing(kind.clone())),
            _ => listed.map(NetworkChoice::Listed),
        }
    }
}

impl NetworkChoice<'_> {
    pub fn name(&self) -> &String {
        match self {
            Self::Listed(part) => &part.name,
            Self::Python(name) | Self::Missing(name) => name,
        }
    }

    pub fn defaults(&self) -> Json {
        match self {
            Self::Listed(part) => part.defaults.clone(),
            Self::Python(_) => to_mapping(&CommonKeys::default()),
            Self::Missing(_) => json!({}),
        }
    }

    /// Removes the keys of the `document`'s `network` section that were meant for `old` alone.
    pub fn replace(&self, old: &Self, document: &mut Node) {
        let [ours, theirs] = [self, old].map(Self::defaults);
        let class = |choice: &Self| choice.name().rsplit(':').next().map(str::to_owned);
        let stays = |key: &str, node: &Node| match (self, old) {
            _ if key == "kind" => false,
            // Without this key the actor would see those parts, so a network that lacks it must
            // refuse it.
            _ if key == CRITIC_ONLY => names_parts(node),
            (Self::Python(_), _) if ours.get(key).is_some() => true,
            (Self::Python(_), Self::Python(_)) => class(self) == class(old),
            (Self::Python(_), _) => theirs.get(key).is_none(),
            _ => false,
        };
        let section = document.child("network").map(|section| &section.value);
        let Some(Value::Map(entries)) = section else { return document.remove("network") };
        let gone = entries.iter().filter(|(key, node)| !stays(&key.to_lowercase(), node));
        let paths: Vec<String> = gone.map(|(key, _)| format!("network.{key}")).collect();
        paths.iter().for_each(|path| document.remove(path));
    }

    /// Reads the `network` section, which has these `defaults`.
    pub fn choose(
        &self,
        (registry, origin): (&Registry, &Origin),
        section: &Section,
        defaults: &Json,
    ) -> Result<Network, ConfigError> {
        let name = self.name().clone();
        if let Self::Listed(part) = self {
            section.check_keys(defaults)?;
            let chosen = part.choose(section)?;
            return Ok(Network {
                name,
                options: chosen.options,
                source: Source::Listed(chosen.built.into()),
            });
        }
        let mut options = section.as_given()?;
        options.retain(|key, _| defaults.get(key.to_lowercase()).is_none());
        if let Self::Missing(_) = self {
            return Ok(Network { name, options: options.into(), source: Source::Missing });
        }
        let settings = json!({ "name": name, "options": options, "folder": origin.folder });
        let common: CommonKeys = section.read(&self.defaults())?;
        options.extend(to_mapping(&common).as_object().cloned().unwrap_or_default());
        let python = registry.python.clone();
        let architecture = lazy(move || {
            let python = python.ok_or(format!("which {INSTALL}"))?;
            let made = python.network(&settings, common.critic_hidden);
            let made = made.map_err(|error| format!("which failed: {error}"))?;
            Ok(made
                .with_shared(common.shared)
                .with_critic_only(common.critic_only)
                .with_precision(common.precision))
        });
        Ok(Network { name, options: options.into(), source: Source::Python(architecture) })
    }
}

fn names_parts(node: &Node) -> bool {
    match &node.value {
        Value::List(parts) => !parts.is_empty(),
        Value::Null => false,
        _ => true,
    }
}

impl Network {
    /// The architecture, if this program has it without importing anything.
    pub fn listed(&self) -> Option<&Architecture> {
        if let Source::Listed(architecture) = &self.source { Some(architecture) } else { None }
    }

    pub fn is_pythons(&self) -> bool {
        matches!(self.source, Source::Python(_))
    }

    /// The architecture to train. This imports the code of a network in Python.
    pub fn built(&self) -> Result<Architecture, SettingError> {
        let built = match &self.source {
            Source::Listed(architecture) => Ok(Architecture::clone(architecture)),
            Source::Python(architecture) => (***architecture).clone(),
            Source::Missing => {
                Err("which this program lacks; train with the program that added it".into())
            }
        };
        built.map_err(|problem| {
            SettingError::new("network.kind", format!("is `{}`, {problem}", self.name))
        })
    }

    /// The architecture if it is listed, and otherwise networks with no layers. A config's other
    /// settings can be checked with those, and a policy's file brings its own graph.
    pub fn listed_or_empty(&self) -> Architecture {
        self.listed().cloned().unwrap_or_else(|| NetworkConfig::with_hidden([]).into())
    }
}

/// Reads the JSON or YAML of a standard `network` section.
pub fn read_network(name: &str, text: &str) -> Result<Architecture, ConfigError> {
    let node = Node::read(name, text.as_bytes())?;
    let defaults = to_mapping(&NetworkConfig::default());
    let section = Section::root(&node, &defaults);
    section.check_keys(&defaults)?;
    section.read::<NetworkConfig>(&defaults).map(Architecture::from)
}
