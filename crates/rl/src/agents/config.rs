//! Which agents share a policy, what their critics see, and whom they play against.

use std::collections::BTreeMap;

use keyfold_envs::Agents;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use crate::SettingError;

/// The most characters in a policy's name, which is part of a file's name.
const LONGEST_NAME: usize = 64;

/// The `agents` section of a config.
///
/// ```
/// # use keyfold_rl::{Setup, agents::*};
/// let mut setup = Setup::new(100_000, 4);
/// setup.agents.policies = Policies::Separate;
/// setup.agents.critic = CriticView::Central;
/// ```
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct AgentsConfig {
    /// Which agents share a policy: `shared`, `separate`, or a list of agents under each policy's name.
    pub policies: Policies,
    /// What each critic sees.
    pub critic: CriticView,
}

/// Which agents share a policy.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Json", into = "Json")]
pub enum Policies {
    /// Agents with the same spaces share a policy.
    #[default]
    Shared,
    /// Each agent has its own policy.
    Separate,
    /// The names of each policy's agents, under the policy's name.
    Grouped(BTreeMap<String, Vec<String>>),
}

/// What a critic sees.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum CriticView {
    /// Its agent's observation.
    #[default]
    Own,
    /// That observation, and the environment's state or else all agents' observations, as in MAPPO
    /// (Yu et al. 2022, arXiv:2103.01955).
    Central,
}

/// The `self_play` section of a config.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct SelfPlayConfig {
    /// How many past policies are kept as opponents. A new one replaces the oldest.
    pub pool: usize,
    /// The steps between additions to the pool.
    pub every: u64,
}

impl Default for SelfPlayConfig {
    fn default() -> Self {
        Self { pool: 16, every: 50_000 }
    }
}

/// A policy's name, and the names of the agents that it acts for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct PolicyGroup {
    /// The name, of letters, digits, `_` and `-`.
    pub name: String,
    /// The agents, in the environment's order.
    pub agents: Vec<String>,
}

fn suits_a_name(character: char) -> bool {
    character.is_alphanumeric() || ['_', '-'].contains(&character)
}

impl PolicyGroup {
    /// Whether `name` may be a policy's name, and so be part of a file's name.
    pub fn is_valid_name(name: &str) -> bool {
        (1..=LONGEST_NAME).contains(&name.len()) && name.chars().all(suits_a_name)
    }

    /// The group of `agents`, named by what their names have in common. No group in `others` has that name.
    fn named_after(agents: Vec<String>, others: &[Self]) -> Self {
        let stem = |name: &str| {
            name.trim_end_matches(|it: char| it.is_ascii_digit() || !it.is_alphabetic()).to_owned()
        };
        let has_one_stem =
            agents.len() > 1 && agents.iter().all(|name| stem(name) == stem(&agents[0]));
        let own = Some(stem(&agents[0])).filter(|stem| has_one_stem && !stem.is_empty());
        let own = own.as_ref().unwrap_or(&agents[0]).replace(|it| !suits_a_name(it), "_");
        let own = &own[..own.floor_char_boundary(LONGEST_NAME - 8)];
        let is_free = |name: &String| {
            others.iter().all(|other| other.name.to_lowercase() != name.to_lowercase())
        };
        let numbered = (2..).map(|number| format!("{own}-{number}"));
        let name = [own.to_owned()]
            .into_iter()
            .chain(numbered)
            .find(is_free)
            .expect("numbers do not run out");
        Self { name, agents }
    }

    /// Which of a run's `groups` has the agent of this `name`, or else has that name itself. A run
    /// with one policy needs no name, and a run with one agent has no groups.
    pub fn choose(groups: &[Self], name: Option<&str>) -> Result<usize, String> {
        let agents =
            Vec::from_iter(groups.iter().flat_map(|group| &group.agents).cloned()).join(", ");
        match name {
            None if groups.len() > 1 => Err(format!(
                "it has {} policies; choose one by the name of an agent: {agents}",
                groups.len()
            )),
            None => Ok(0),
            Some(name) if groups.is_empty() => {
                Err(format!("it has a single agent, and none named `{name}`; leave the name out"))
            }
            Some(name) => {
                let of_agent =
                    groups.iter().position(|group| group.agents.iter().any(|agent| agent == name));
                let position =
                    of_agent.or_else(|| groups.iter().position(|group| group.name == name));
                position.ok_or_else(|| {
                    format!("it has no agent named `{name}`; its agents are {agents}")
                })
            }
        }
    }

    /// The positions of the group's agents among `agents`, if all of them are there.
    pub fn members(&self, agents: &Agents) -> Option<Vec<usize>> {
        self.agents.iter().map(|own| agents.names().position(|name| name == own)).collect()
    }
}

impl Policies {
    /// The groups of these `agents`, in the order of their first agents.
    pub fn groups(&self, agents: &Agents) -> Result<Vec<PolicyGroup>, SettingError> {
        let refuse = |problem: String| SettingError::new("agents.policies", problem);
        let specs = agents.specs();
        if let Self::Grouped(named) = self {
            check_names(named, agents).map_err(refuse)?;
        }
        let given_name = |agent: usize| match self {
            Self::Grouped(named) => {
                named.iter().find(|(_, own)| own.contains(&specs[agent].name)).map(|(name, _)| name)
            }
            _ => None,
        };
        let share = |first: usize, second: usize| match self {
            Self::Shared => specs[first].is_like(&specs[second]),
            Self::Separate => false,
            Self::Grouped(_) => given_name(first) == given_name(second),
        };
        let mut partition: Vec<Vec<usize>> = Vec::new();
        for agent in 0..specs.len() {
            match partition.iter_mut().find(|members| share(members[0], agent)) {
                Some(members) if !specs[members[0]].is_like(&specs[agent]) => {
                    let [first, second] = [members[0], agent].map(|at| &specs[at].name);
                    return Err(refuse(format!(
                        "gives `{first}` and `{second}` one policy, but their spaces differ: {agents}"
                    )));
                }
                Some(members) => members.push(agent),
                None => partition.push(vec![agent]),
            }
        }
        let mut groups = Vec::new();
        for members in partition {
            let agents = members.iter().map(|&agent| specs[agent].name.clone()).collect();
            groups.push(match given_name(members[0]) {
                Some(name) => PolicyGroup { name: name.clone(), agents },
                None => PolicyGroup::named_after(agents, &groups),
            });
        }
        Ok(groups)
    }
}

/// Refuses groups unless they have usable names, and name each agent exactly once.
fn check_names(named: &BTreeMap<String, Vec<String>>, agents: &Agents) -> Result<(), String> {
    let all = Vec::from_iter(agents.names()).join(", ");
    for (at, (name, own)) in named.iter().enumerate() {
        if !PolicyGroup::is_valid_name(name) {
            return Err(format!(
                "names a policy `{name}`, but a name is up to {LONGEST_NAME} letters, digits, `_` and `-`"
            ));
        }
        if let Some(other) =
            named.keys().take(at).find(|other| other.to_lowercase() == name.to_lowercase())
        {
            return Err(format!(
                "has the policies `{other}` and `{name}`, whose names differ only in letter case"
            ));
        }
        if own.is_empty() {
            return Err(format!("gives `{name}` no agents; the agents are {all}"));
        }
        if let Some(unknown) = own.iter().find(|own| agents.names().all(|name| name != *own)) {
            return Err(format!("names `{unknown}`, which is no agent; the agents are {all}"));
        }
    }
    let mentions = |name: &str| named.values().flatten().filter(|own| *own == name).count();
    match agents.names().find(|name| mentions(name) != 1) {
        Some(name) => {
            Err(format!("names `{name}` {} times, but must name each agent once", mentions(name)))
        }
        None => Ok(()),
    }
}

impl TryFrom<Json> for Policies {
    type Error = String;

    fn try_from(value: Json) -> Result<Self, String> {
        // PettingZoo's agents may be named by numbers.
        let name = |agent: &Json| match agent {
            Json::String(name) => Some(name.clone()),
            Json::Number(number) => Some(number.to_string()),
            _ => None,
        };
        let group = |(policy, agents): (&String, &Json)| {
            Some((policy.clone(), agents.as_array()?.iter().map(name).collect::<Option<_>>()?))
        };
        let read = match &value {
            Json::String(text) if text.eq_ignore_ascii_case("shared") => Some(Self::Shared),
            Json::String(text) if text.eq_ignore_ascii_case("separate") => Some(Self::Separate),
            Json::Object(named) => {
                named.iter().map(group).collect::<Option<_>>().map(Self::Grouped)
            }
            _ => None,
        };
        read.ok_or_else(|| {
            format!("it is {value}, but must be `shared`, `separate`, or a mapping such as `{{ hunters: [agent_0, agent_1] }}`")
        })
    }
}

impl From<Policies> for Json {
    fn from(policies: Policies) -> Self {
        match policies {
            Policies::Shared => "shared".into(),
            Policies::Separate => "separate".into(),
            Policies::Grouped(named) => named.into_iter().collect(),
        }
    }
}

impl JsonSchema for Policies {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "Policies".into()
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        let agents =
            serde_json::json!({ "type": "array", "items": { "type": ["string", "integer"] } });
        schemars::json_schema!({
            "anyOf": [{ "enum": ["shared", "separate"] }, { "type": "object", "additionalProperties": agents }]
        })
    }
}
