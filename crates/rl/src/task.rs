//! What a run is given, whatever its algorithm.

use std::sync::Arc;

use keyfold_array::{Array, DType, Key, tree};
use keyfold_envs::{
    AgentGroup, Agents, ArrayEnvs, GoalRule, Interface, Observations, Space, VecEnv,
};

use crate::agents::{AgentsConfig, SelfPlayConfig};
use crate::nn::{
    Architecture, BodySpec, Encoder, Encoding, LayerConfig, Network, NetworkBuilder, Plan, Role,
    Shared,
};
use crate::normalize::NormalizeConfig;
use crate::{Dataset, SettingError, Unused};

/// The settings that all algorithms share.
///
/// ```
/// # use keyfold_rl::{Setup, nn::NetworkConfig};
/// let mut setup = Setup::new(100_000, 4);
/// setup.network = NetworkConfig::with_hidden([32]).into();
/// setup.normalize.observations = true;
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Setup {
    /// The most environment steps, summed over the environments.
    pub total_steps: u64,
    /// How many environments step together.
    pub num_envs: usize,
    /// What the networks are made of.
    pub network: Architecture,
    /// What is rescaled by running statistics.
    pub normalize: NormalizeConfig,
    /// Episodes that an off-policy algorithm starts with, or that an offline algorithm learns from.
    pub dataset: Option<Dataset>,
    /// Which agents share a policy and what their critics see, if there are several agents.
    pub agents: AgentsConfig,
    /// If set, several agents are rivals, and also play against their own past policies.
    pub self_play: Option<SelfPlayConfig>,
}

impl Setup {
    /// At most `total_steps` steps in `num_envs` environments, with the default networks. It
    /// normalises only actions, until it is given [`NormalizeConfig::auto`] or other settings.
    pub fn new(total_steps: u64, num_envs: usize) -> Self {
        Self {
            total_steps,
            num_envs,
            network: Architecture::default(),
            normalize: NormalizeConfig::default(),
            dataset: None,
            agents: AgentsConfig::default(),
            self_play: None,
        }
    }

    pub(crate) fn check(&self) -> Result<(), SettingError> {
        SettingError::check("num_envs", self.num_envs, 1..=1 << 20)
    }

    /// The share of the run that `steps` are, for a [`Schedule`](crate::Schedule).
    pub fn progress(&self, steps: u64) -> f64 {
        steps as f64 / self.total_steps as f64
    }

    /// Refuses more steps than compiled code can count, in units of `each`.
    pub(crate) fn check_countable(&self, each: usize) -> Result<(), SettingError> {
        SettingError::check("total_steps", self.total_steps, 1..=u64::from(u32::MAX) * each as u64)
    }

    /// `total_steps`, rounded down to complete iterations of `each` steps. There must be at least one.
    pub fn whole_iterations(&self, each: u64) -> Result<u64, SettingError> {
        let total = self.total_steps;
        if total < each {
            let problem = format!("is {total}, which is less than one iteration of {each} steps");
            return Err(SettingError::new("total_steps", problem));
        }
        Ok(total - total % each)
    }
}

/// What an algorithm is set up for.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Task {
    /// One environment's observations.
    pub observation_space: Space,
    /// One environment's actions.
    pub action_space: Space,
    /// Whether the observations come with action masks.
    pub has_masks: bool,
    /// As [`Env::stacked_frames`](keyfold_envs::Env::stacked_frames).
    pub stacked_frames: usize,
    /// As [`Env::goal_rule`](keyfold_envs::Env::goal_rule).
    pub goal_rule: Option<GoalRule>,
    /// As [`VecEnv::interface`].
    pub interface: Option<Arc<Interface>>,
    /// As [`VecEnv::arrays`].
    pub arrays: Option<ArrayEnvs>,
    /// The run's settings.
    pub setup: Setup,
    /// As [`VecEnv::agents`]. Each group of agents has a task of its own, in which this is `None`.
    pub agents: Option<Arc<Agents>>,
    /// How many agents of each environment the task's policy acts for.
    agents_per_env: usize,
    /// Whether at most one of them acts in each step.
    take_turns: bool,
}

impl Task {
    /// The task of learning in `envs`.
    pub fn of(envs: &VecEnv, setup: &Setup) -> Result<Self, SettingError> {
        // Joint observations are bytes, so only the task of a group can tell what to normalise.
        let normalize =
            if envs.agents().is_some() { NormalizeConfig::default() } else { setup.normalize };
        let task = Self::new(
            envs.observation_space(),
            envs.action_space(),
            &Setup { normalize, ..setup.clone() },
        )?;
        Ok(Self {
            setup: setup.clone(),
            agents: envs.agents().cloned(),
            has_masks: envs.observations().mask.is_some(),
            stacked_frames: stacked_frames(envs),
            goal_rule: envs.goal_rule().cloned(),
            interface: envs.interface().cloned(),
            arrays: envs.arrays().cloned(),
            ..task
        })
    }

    /// The task of one group of this task's agents.
    pub(crate) fn of_group(&self, group: &AgentGroup) -> Result<Self, SettingError> {
        let mut setup = self.setup.clone();
        setup.network.hide_from_actor(group.state_parts())?;
        let spec = group.spec();
        Ok(Self {
            has_masks: spec.has_masks,
            interface: spec.interface.clone(),
            agents_per_env: group.members().len(),
            take_turns: group.agents().take_turns(),
            ..Self::new(group.observation_space(), &spec.action_space, &setup)?
        })
    }

    /// The columns of a rollout: one for each agent of each environment.
    pub fn columns(&self) -> usize {
        self.setup.num_envs * self.agents_per_env
    }

    /// A task with no masks. Refuses empty spaces, and settings that no algorithm could use with them.
    pub fn new(observations: &Space, actions: &Space, setup: &Setup) -> Result<Self, SettingError> {
        setup.check()?;
        if let Some(empty) =
            [observations, actions].into_iter().find(|space| Encoding::of(space).width() == 0)
        {
            return Err(SettingError::new("env", format!("has the space {empty}, which is empty")));
        }
        let task = Self {
            observation_space: observations.clone(),
            action_space: actions.clone(),
            has_masks: false,
            stacked_frames: 1,
            goal_rule: None,
            interface: None,
            arrays: None,
            setup: setup.clone(),
            agents: None,
            agents_per_env: 1,
            take_turns: false,
        };
        let is_asked_for = setup.normalize.observations && !setup.normalize.is_auto();
        if is_asked_for && task.encoder().boxes().next().is_none() {
            let problem = format!(
                "is true, but {observations} has no floats to standardise; set it to false, or use `normalize: auto`, which rescales bytes too"
            );
            return Err(SettingError::new("normalize.observations", problem));
        }
        Ok(task)
    }

    /// The map from the task's observations to features, before any normalising.
    pub fn encoder(&self) -> Encoder {
        let space = &self.observation_space;
        Encoder {
            takes_masks: self.has_masks,
            routing: self.setup.network.routing(space, self.interface.as_deref()).into(),
            ..Encoder::new(Encoding::of(space))
        }
    }

    /// One observation of zeros, with a mask if there are masks.
    pub fn blank_observation(&self) -> Observations {
        let mask = self.has_masks.then(|| Array::full([self.action_space.choices()], true));
        Observations::zeros(&self.observation_space).with_mask(mask)
    }

    /// The bytes of an observation's images, and the bytes of its other parts.
    pub(crate) fn observation_bytes(&self) -> [usize; 2] {
        let leaves = tree::leaves(&self.blank_observation());
        [true, false].map(|is_image| {
            let own = leaves.iter().filter(|leaf| (leaf.dtype() == DType::U8) == is_image);
            own.map(|leaf| leaf.size() * leaf.dtype().size()).sum()
        })
    }

    /// The number of discrete [choices](Space::choices), and of continuous values, in an action.
    pub fn action_width(&self) -> usize {
        Encoding::of(&self.action_space).width()
    }

    /// A new network from the features to `outputs` values.
    pub fn network(&self, key: Key, role: Role, outputs: usize) -> Network {
        self.setup.network.build(key, self.body_spec(role), outputs)
    }

    /// A new torso that networks `usually` share, unless `network.shared` says otherwise, and the
    /// recipe for the rest of each.
    pub fn network_builder(&self, key: Key, usually: Shared) -> NetworkBuilder {
        NetworkBuilder::new(&self.setup.network, key, self.body_spec(Role::Actor), usually)
    }

    /// The keys of `network` that have no effect, for [`AlgorithmConfig::unused`]. An algorithm
    /// with a single network gives the key that is the reason for that.
    ///
    /// [`AlgorithmConfig::unused`]: crate::AlgorithmConfig::unused
    pub fn unused_in_network(&self, single_because_of: Option<&'static str>) -> Vec<Unused> {
        const SHARED: &[&str] = &["network.shared"];
        let shared = self.setup.network.shared().unwrap_or(Shared::None);
        let config = self.setup.network.config();
        let of_sharing = match (single_because_of, config) {
            (Some(key), _) => {
                let critic =
                    Unused::when(true, key, &["network.critic_hidden", "network.critic_only"]);
                [critic, Unused::when(shared != Shared::None, key, SHARED)].concat()
            }
            (None, _) if shared == Shared::Recurrent => {
                Unused::when(!self.setup.network.is_recurrent(), "network.gru", SHARED)
            }
            (None, None) => Unused::when(shared == Shared::Conv, "network.kind", SHARED),
            (None, Some(config)) if config.has_layers_for_parts() => Vec::new(),
            (None, Some(_)) if shared == Shared::Conv => Unused::when(true, "network.conv", SHARED),
            (None, Some(config)) => {
                let key = if config.layers.is_some() { "network.layers" } else { "network.hidden" };
                let is_bare = config.layers_after_parts(Role::Actor).is_empty();
                Unused::when(shared == Shared::All && is_bare, key, SHARED)
            }
        };
        let has_layers = config.is_some_and(|config| config.layers.is_some());
        let replaces_conv = config.is_some_and(|config| !config.leading_layers().is_empty());
        [
            of_sharing,
            Unused::when(has_layers, "network.layers", &["network.hidden", "network.gru"]),
            Unused::when(replaces_conv, "network.layers", &["network.conv"]),
        ]
        .concat()
    }

    /// The inputs that a network of this `role` gets.
    pub fn body_spec(&self, role: Role) -> BodySpec {
        BodySpec::after(role, &self.encoder())
    }

    /// Refuses networks that do not suit the observations, or would not fit in memory with a batch
    /// of `rows`.
    pub fn check_networks(&self, rows: usize) -> Result<(), SettingError> {
        let rows_key = if rows > self.setup.num_envs { "batch_size" } else { "num_envs" };
        self.check_networks_blaming(rows, rows_key)
    }

    /// As [`Self::check_networks`], where the setting `rows_key` decides the number of rows.
    pub(crate) fn check_networks_blaming(
        &self,
        rows: usize,
        rows_key: &str,
    ) -> Result<(), SettingError> {
        self.check_first_axes()?;
        [Role::Actor, Role::Critic].into_iter().try_for_each(|role| {
            let spec = self.body_spec(role);
            self.setup.network.check(
                &BodySpec { inputs: spec.inputs + self.action_width(), ..spec },
                rows,
                rows_key,
            )
        })
    }

    /// Refuses a part whose first axis was moved for being its channels, if a layer needs that axis.
    fn check_first_axes(&self) -> Result<(), SettingError> {
        let (Some(config), Some(interface)) = (self.setup.network.config(), &self.interface) else {
            return Ok(());
        };
        for ((name, part), notation) in self.observation_space.parts().zip(&interface.observations)
        {
            let entries = config.layers_of_part(name, &part.shape());
            let first =
                entries.iter().find(|it| it.layer.is_convolution() || it.layer.is_attention());
            if let Some(entry) = first.filter(|it| !matches!(it.layer, LayerConfig::Conv(_)))
                && !notation.axes.is_sorted()
            {
                let problem = format!(
                    "takes the first axis of {:?} for an image's channels, but `network.{}` needs \
                     that axis to stay first; set it to `last`",
                    notation.shape, entry.key
                );
                return Err(SettingError::new("channels", problem));
            }
        }
        Ok(())
    }

    /// Counts the memory of `count` critics with batches of `rows`, beyond the two that
    /// [`Self::check_networks`] allows for.
    pub fn check_more_critics(&self, count: usize, rows: usize) -> Result<(), SettingError> {
        let spec = self.body_spec(Role::Critic);
        let plan = self.setup.network.config().and_then(|config| Plan::new(config, &spec).ok());
        let each = plan.map(|plan| plan.size()).map_or(0.0, |size| {
            4.0 * (5.0 * size.weights + 2.0 * (spec.inputs as f64 + size.values) * rows as f64)
        });
        SettingError::check_memory("critics", count.saturating_sub(2) as f64 * each)
    }

    /// The steps that are learnt from if each environment takes `rollout_steps`, unless there are
    /// too many. Agents that act at once each have a step of their own.
    pub fn check_rollout(&self, rollout_steps: usize) -> Result<usize, SettingError> {
        let leaves = tree::leaves(&self.blank_observation());
        let largest = leaves.iter().map(Array::size).max().unwrap_or(1);
        let most = (1 << 24).min(i32::MAX as usize / largest) / self.columns();
        SettingError::check("rollout_steps", rollout_steps, 1..=most)?;
        let steps = rollout_steps * self.columns();
        // A step keeps an observation and its successor, or else a frame before and after stacking.
        let [images, others] = self.observation_bytes();
        let bytes = 2 * (images / self.stacked_frames + others);
        SettingError::check_memory("rollout_steps", steps as f64 * bytes as f64)?;
        Ok(if self.take_turns { steps / self.agents_per_env } else { steps })
    }

    /// Refuses recurrent networks.
    pub fn require_no_memory(&self) -> Result<(), SettingError> {
        let Some(key) = self.setup.network.recurrent_key() else { return Ok(()) };
        let problem = "makes the network recurrent, but this algorithm has no memory of earlier steps; use \
                       a built-in algorithm, or `frame_stack`";
        Err(SettingError::new(key, problem).within("network"))
    }

    /// Refuses `network.critic_only`, on behalf of an `algorithm` that has no separate critic.
    pub fn require_no_critic_only(&self, algorithm: &str) -> Result<(), SettingError> {
        if self.encoder().critic_only().is_empty() {
            return Ok(());
        }
        let problem = format!(
            "names parts for a critic, but {algorithm} has no critic apart from its policy; leave \
             it out, or use an actor-critic such as ppo or sac"
        );
        Err(SettingError::new("network.critic_only", problem))
    }

    /// Refuses all but plain discrete actions, on behalf of `algorithm`.
    pub fn require_discrete_actions(&self, algorithm: &str) -> Result<(), SettingError> {
        match self.action_space {
            Space::Discrete(_) => Ok(()),
            Space::Box(_) => Err(self.mismatch(algorithm, "discrete ones", "sac, td3, ppo")),
            _ => Err(self.mismatch(algorithm, "a single integer", "ppo")),
        }
    }

    /// Refuses all but continuous actions with finite bounds, on behalf of `algorithm`.
    pub fn require_bounded_actions(&self, algorithm: &str) -> Result<(), SettingError> {
        match &self.action_space {
            Space::Box(bounds) if bounds.is_limited() => Ok(()),
            Space::Box(bounds) if bounds.is_finite() && !self.setup.normalize.actions => Ok(()),
            Space::Box(_) => {
                Err(self.mismatch(algorithm, "finite bounds on them, within 2^24", "ppo"))
            }
            Space::Discrete(_) => Err(self.mismatch(algorithm, "continuous ones", "dqn, pqn, ppo")),
            _ => Err(self.mismatch(algorithm, "continuous ones", "ppo")),
        }
    }

    /// Refuses mixed actions, and continuous actions without finite bounds, for `algorithm`.
    pub fn require_plain_actions(&self, algorithm: &str) -> Result<(), SettingError> {
        match self.action_space {
            Space::Box(_) => self.require_bounded_actions(algorithm),
            Space::Dict(_) => Err(self.mismatch(algorithm, "ones of a single kind", "ppo")),
            _ => Ok(()),
        }
    }

    fn mismatch(&self, algorithm: &str, needs: &str, able: &str) -> SettingError {
        let problem = format!(
            "cannot be `{algorithm}` here: the environment's actions are {}, and it needs \
             {needs}; use {able}, a2c or reinforce",
            self.action_space
        );
        SettingError::new("algorithm", problem)
    }
}

/// The frames in each of the environments' images, if every image has the channels for that many.
pub(crate) fn stacked_frames(envs: &VecEnv) -> usize {
    let depth = envs.stacked_frames();
    let fits = envs.observation_space().parts().filter_map(|(_, part)| match part {
        Space::Image { shape, .. } => Some(shape[2].is_multiple_of(depth)),
        _ => None,
    });
    if fits.min() == Some(true) { depth } else { 1 }
}
