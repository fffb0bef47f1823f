//! The keys that do not depend on the environment, the network or the algorithm.

use keyfold_rl::SettingError;
use keyfold_rl::agents::{AgentsConfig, SelfPlayConfig};
use keyfold_rl::normalize::NormalizeConfig;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value as Json};

use crate::metrics::{FINAL_RETURN, Goal, check_name};

/// The default of `normalize` and of `env_workers`.
pub(crate) const AUTO: &str = "auto";

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Settings {
    /// The wrappers around each of Python's environments, the innermost first.
    pub wrappers: Vec<Json>,
    /// Which axis of an image from Python has the channels, if the shape does not tell.
    pub channels: Option<Channels>,
    /// The source of all the run's randomness.
    pub seed: u64,
    /// The most environment steps, summed over the environments.
    pub total_steps: u64,
    /// How many environments step together.
    pub num_envs: usize,
    /// How many processes step Python's training environments. With 0 they step in the run's own.
    /// With `auto`, costly environments that the config names use the run's spare threads.
    pub env_workers: EnvWorkers,
    /// How many of the latest observations the agent sees.
    pub frame_stack: usize,
    /// Whether each observation has the last action as a further part.
    pub last_action: bool,
    /// Whether each observation has the last reward as a further part.
    pub last_reward: bool,
    /// Whether the agent keeps to the environment's action masks, if it has any.
    pub action_masks: bool,
    /// A Minari dataset's folder or id. It fills an off-policy algorithm's buffer at the start, and is
    /// all that `bc` and `iql` learn from.
    pub dataset: Option<String>,
    /// With several agents: which of them share a policy, and what their critics see.
    pub agents: AgentsConfig,
    /// If set, several agents are rivals, and also play against their own past policies.
    pub self_play: Option<SelfPlayConfig>,
    /// What is rescaled: `auto` for everything, whatever its units, or else a mapping.
    pub normalize: NormalizeConfig,
    /// When and for how long the policy is scored.
    pub eval: Eval,
    /// When the run's state is saved.
    pub checkpoint: Checkpoint,
    /// When a line of metrics is written.
    pub log: Log,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Json", into = "Json")]
pub(crate) enum EnvWorkers {
    Auto,
    Count(u64),
}

impl EnvWorkers {
    const MOST: u64 = 1024;

    pub fn is_asked_for(self) -> bool {
        matches!(self, Self::Count(1..))
    }
}

impl TryFrom<Json> for EnvWorkers {
    type Error = String;

    fn try_from(value: Json) -> Result<Self, String> {
        let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        match text.parse() {
            Ok(count @ ..=Self::MOST) => Ok(Self::Count(count)),
            _ if text.eq_ignore_ascii_case(AUTO) => Ok(Self::Auto),
            _ => Err(format!(
                "it is `{text}`, but must be `auto`, or a number of processes from 0 to {}",
                Self::MOST
            )),
        }
    }
}

impl From<EnvWorkers> for Json {
    fn from(workers: EnvWorkers) -> Self {
        if let EnvWorkers::Count(count) = workers { count.into() } else { AUTO.into() }
    }
}

impl JsonSchema for EnvWorkers {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "EnvWorkers".into()
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        schemars::json_schema!({ "anyOf": [{ "const": AUTO }, { "type": "integer", "minimum": 0, "maximum": Self::MOST }] })
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Channels {
    First,
    Last,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct Eval {
    /// The steps between evaluations. With 0, only the final policy is scored.
    pub every: u64,
    /// The episodes of each evaluation. With 0, nothing is evaluated.
    pub episodes: usize,
    /// The most environments that an evaluation opens. The default is 32, or for Python's
    /// environments `num_envs`, up to 4.
    pub num_envs: Option<usize>,
    /// The steps at which an episode is cut off. The default is the environment's time limit.
    /// Without a time limit, it is twice the longest training episode, and at least 100,000.
    pub max_steps: Option<u64>,
    /// Options for the evaluation environments, which override `env_options`.
    pub env_options: Map<String, Json>,
    /// Wrappers for the evaluation environments, in place of `wrappers`.
    pub wrappers: Option<Vec<Json>>,
    /// Whether the training environments are closed during an evaluation.
    pub take_turns: bool,
    /// Whether the policy draws its actions, instead of acting greedily.
    pub sampled: bool,
    /// The metric that chooses the best policy. The return breaks ties.
    pub metric: String,
    /// Whether a higher or a lower `metric` is better.
    pub goal: Goal,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct Checkpoint {
    /// The most steps between checkpoints, or 0 for no limit.
    pub every: u64,
    /// The most minutes between checkpoints, or 0 for no limit.
    pub minutes: f64,
    /// How many of the latest checkpoints are kept.
    pub keep: usize,
    /// Whether Python's environments resume by repeating the actions of their episodes.
    pub replay: bool,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct Log {
    /// The steps between lines. With 0, only evaluations write a line.
    pub every: u64,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            wrappers: Vec::new(),
            channels: None,
            seed: 0,
            total_steps: 500_000,
            num_envs: 4,
            env_workers: EnvWorkers::Auto,
            frame_stack: 1,
            last_action: false,
            last_reward: false,
            action_masks: true,
            dataset: None,
            agents: AgentsConfig::default(),
            self_play: None,
            normalize: NormalizeConfig::default(),
            eval: Eval::default(),
            checkpoint: Checkpoint::default(),
            log: Log::default(),
        }
    }
}

impl Default for Eval {
    fn default() -> Self {
        Self {
            every: 50_000,
            episodes: 20,
            num_envs: None,
            max_steps: None,
            env_options: Map::new(),
            wrappers: None,
            take_turns: false,
            sampled: false,
            metric: FINAL_RETURN.into(),
            goal: Goal::Max,
        }
    }
}

impl Default for Checkpoint {
    fn default() -> Self {
        Self { every: 100_000, minutes: 10.0, keep: 1, replay: true }
    }
}

impl Default for Log {
    fn default() -> Self {
        Self { every: 5_000 }
    }
}

impl Settings {
    pub fn check(&self) -> Result<(), SettingError> {
        SettingError::check("total_steps", self.total_steps, 1..=1 << 62)?;
        SettingError::check("frame_stack", self.frame_stack, 1..=256)?;
        SettingError::check("eval.episodes", self.eval.episodes, 0..=1_000_000)?;
        SettingError::check("eval.num_envs", self.eval.num_envs.unwrap_or(1), 1..=1 << 20)?;
        check_name("eval.metric", &self.eval.metric)?;
        SettingError::check("eval.max_steps", self.eval.max_steps.unwrap_or(1), 1..=1 << 62)?;
        SettingError::check("checkpoint.minutes", self.checkpoint.minutes, 0.0..=f64::MAX)?;
        SettingError::check("checkpoint.keep", self.checkpoint.keep, 1..=1_000_000)
    }
}
