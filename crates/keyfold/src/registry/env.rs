use std::num::NonZeroU64;
use std::sync::Arc;

use keyfold_envs::{
    ArrayEnv, ArrayEnvs, CartPole, Env, EnvError, EnvFactory, MultiAgentEnv, TimeLimit,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use super::{Chosen, Options, Part, to_mapping};
use crate::yaml::{ConfigError, Section};

/// An environment as a registry lists it. [`Registry`](super::Registry) has an example.
#[derive(Clone)]
#[must_use]
pub struct EnvEntry {
    pub(crate) part: Part<WithLimit>,
    limit: Limit,
    reward_threshold: Option<f64>,
    has_several_agents: bool,
}

impl std::fmt::Debug for EnvEntry {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("EnvEntry").field("id", &self.id()).finish_non_exhaustive()
    }
}

type WithLimit = Arc<dyn Fn(u64) -> EnvFactory + Send + Sync>;

/// The option that every environment has.
#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Limit {
    /// The steps after which an episode is cut off, if any.
    max_episode_steps: Option<NonZeroU64>,
}

impl EnvEntry {
    /// The environments that `make` gives. `env_options` holds `O`'s keys, and `max_episode_steps`.
    /// Panics if `O` has that key too.
    #[track_caller]
    pub fn new<O: Options, E: Env + 'static>(
        id: &str,
        make: impl Fn(&O) -> Result<E, EnvError> + Send + Sync + 'static,
    ) -> Self {
        let make = Arc::new(make);
        let build = move |options: O| -> WithLimit {
            let shared = (make.clone(), Arc::new(options));
            Arc::new(move |limit| {
                let (make, options) = shared.clone();
                EnvFactory::new(move || Ok(TimeLimit::new(make(&options)?, limit)))
            })
        };
        Self::of(id, build)
    }

    /// As [`Self::new`] for environments with several agents.
    ///
    /// ```
    /// # use keyfold::{*, envs::games::InARow};
    /// let registry = Registry::new().env(EnvEntry::of_agents("Noughts-v0", |()| Ok(InARow::tic_tac_toe())));
    /// assert!(registry.parse("{ env: Noughts-v0, algorithm: ppo, self_play: {} }").is_ok());
    /// ```
    #[track_caller]
    pub fn of_agents<O: Options, E: MultiAgentEnv + 'static>(
        id: &str,
        make: impl Fn(&O) -> Result<E, EnvError> + Send + Sync + 'static,
    ) -> Self {
        let make = Arc::new(make);
        let entry = Self::of(id, move |options: O| -> WithLimit {
            let make = make.clone();
            let factory = EnvFactory::of_agents(move || make(&options));
            Arc::new(move |limit| factory.time_limit(limit))
        });
        Self { has_several_agents: true, ..entry }
    }

    /// As [`Self::new`] for array code, which the built-in algorithms compile into their iterations.
    ///
    /// ```
    /// # use keyfold::{*, envs::arrays::Pendulum};
    /// let entry = EnvEntry::of_arrays("array:Swing-v0", |()| Ok(Pendulum::default()));
    /// assert!(entry.with_max_episode_steps(50).factory()?.arrays().is_some());
    /// # Ok::<(), ConfigError>(())
    /// ```
    #[track_caller]
    pub fn of_arrays<O: Options, E: ArrayEnv>(
        id: &str,
        make: impl Fn(&O) -> Result<E, EnvError> + Send + Sync + 'static,
    ) -> Self {
        Self::of(id, move |options: O| -> WithLimit {
            let made = make(&options).and_then(ArrayEnvs::new).map_err(|error| error.to_string());
            Arc::new(move |limit| match made.clone() {
                Ok(envs) => EnvFactory::of_arrays(envs.time_limit(limit)),
                Err(error) => failing_factory(error),
            })
        })
    }

    #[track_caller]
    fn of<O: Options>(id: &str, build: impl Fn(O) -> WithLimit + Send + Sync + 'static) -> Self {
        let limit = Limit { max_episode_steps: None };
        let part = Part::new(id, &O::default(), build);
        part.refuse_key("max_episode_steps");
        Self { part, limit, reward_threshold: None, has_several_agents: false }
    }

    /// Takes the defaults, the time limit and the threshold of `twin`, which has the same options.
    pub(super) fn like(mut self, twin: &Self) -> Self {
        self.part.defaults = twin.part.defaults.clone();
        self.part.schema = twin.part.schema;
        Self { part: self.part, ..twin.clone() }
    }

    /// Sets the default of `max_episode_steps`. Panics if `steps` is 0.
    #[track_caller]
    pub fn with_max_episode_steps(self, steps: u64) -> Self {
        assert!(steps > 0, "with_max_episode_steps: an episode has at least 1 step");
        Self { limit: Limit { max_episode_steps: NonZeroU64::new(steps) }, ..self }
    }

    /// Sets the mean return at which the task counts as solved.
    pub fn with_reward_threshold(self, reward_threshold: f64) -> Self {
        Self { reward_threshold: Some(reward_threshold), ..self }
    }

    /// The name that `env:` takes.
    pub fn id(&self) -> &str {
        &self.part.name
    }

    /// Whether it was made by [`Self::of_agents`].
    pub fn has_several_agents(&self) -> bool {
        self.has_several_agents
    }

    /// What [`Self::with_max_episode_steps`] set.
    pub fn max_episode_steps(&self) -> Option<u64> {
        self.limit.max_episode_steps.map(u64::from)
    }

    /// What [`Self::with_reward_threshold`] set.
    pub fn reward_threshold(&self) -> Option<f64> {
        self.reward_threshold
    }

    /// The factory of its environments, with the default options.
    pub fn factory(&self) -> Result<EnvFactory, ConfigError> {
        Ok(self.choose(&Section::empty(self.id()))?.built)
    }

    pub(crate) fn defaults(&self) -> Json {
        joined(&self.part.defaults, &self.limit)
    }

    pub(crate) fn choose(&self, section: &Section) -> Result<Chosen<EnvFactory>, ConfigError> {
        section.check_keys(&self.defaults())?;
        let limit: Limit = section.read(&to_mapping(&self.limit))?;
        let Chosen { name, options, built } = self.part.choose(section)?;
        let built = built(limit.max_episode_steps.map_or(u64::MAX, u64::from));
        Ok(Chosen { name, options: joined(&options, &limit), built })
    }
}

/// A factory that reports `error` when an environment is made, as any other factory would.
pub(crate) fn failing_factory(error: String) -> EnvFactory {
    EnvFactory::new(move || Err::<CartPole, _>(error.clone().into()))
}

fn joined(options: &Json, limit: &Limit) -> Json {
    let mut all = options.clone();
    all["max_episode_steps"] = limit.max_episode_steps.map(u64::from).into();
    all
}
