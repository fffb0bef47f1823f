//! What a run is given, whatever its algorithm.

use keyfold_array::Key;
use keyfold_envs::Space;

use crate::SettingError;
use crate::nn::{Architecture, Encoding, Network, Role};
use crate::normalize::NormalizeConfig;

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
}

impl Setup {
    /// At most `total_steps` steps in `num_envs` environments, with the default networks.
    pub fn new(total_steps: u64, num_envs: usize) -> Self {
        let (network, normalize) = Default::default();
        Self { total_steps, num_envs, network, normalize }
    }

    pub(crate) fn check(&self) -> Result<(), SettingError> {
        SettingError::check("num_envs", self.num_envs, 1..=1 << 20)
    }

    /// The share of the run that `steps` are, for a [`Schedule`](crate::Schedule).
    pub fn progress(&self, steps: u64) -> f64 {
        steps as f64 / self.total_steps as f64
    }

    /// `total_steps`, rounded down to whole iterations of `each` steps. None at all is an error.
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
    /// The run's settings.
    pub setup: Setup,
}

impl Task {
    /// Refuses empty spaces, and settings that no algorithm could use with them.
    pub fn new(observations: &Space, actions: &Space, setup: &Setup) -> Result<Self, SettingError> {
        setup.check()?;
        if let Some(empty) =
            [observations, actions].into_iter().find(|space| Encoding::of(space).width() == 0)
        {
            return Err(SettingError::new("env", format!("has the space {empty}, which is empty")));
        }
        if setup.normalize.observations && matches!(observations, Space::Discrete(_)) {
            let problem =
                format!("is true, but {observations} has no mean to remove; set it to false");
            return Err(SettingError::new("normalize.observations", problem));
        }
        Ok(Self {
            observation_space: observations.clone(),
            action_space: actions.clone(),
            setup: setup.clone(),
        })
    }

    /// The length of an observation as a vector.
    pub fn features(&self) -> usize {
        Encoding::of(&self.observation_space).width()
    }

    /// The number of discrete actions, or of values in a continuous one.
    pub fn action_width(&self) -> usize {
        Encoding::of(&self.action_space).width()
    }

    /// A new network from the features to `outputs` values.
    pub fn network(&self, key: Key, role: Role, outputs: usize) -> Network {
        self.setup.network.build(key, role, self.features(), outputs)
    }

    /// Refuses networks that would not fit in memory with a batch of `rows`.
    pub fn check_networks(&self, rows: usize) -> Result<(), SettingError> {
        self.setup.network.check(self.features() + self.action_width(), rows)
    }

    /// Refuses continuous actions, on behalf of `algorithm`.
    pub fn require_discrete_actions(&self, algorithm: &str) -> Result<(), SettingError> {
        match self.action_space {
            Space::Discrete(_) => Ok(()),
            _ => Err(self.mismatch(algorithm, "discrete ones", "sac, td3, ppo")),
        }
    }

    /// Refuses all but continuous actions with finite bounds, on behalf of `algorithm`.
    pub fn require_bounded_actions(&self, algorithm: &str) -> Result<(), SettingError> {
        match &self.action_space {
            Space::Box(bounds) if bounds.is_finite() => Ok(()),
            Space::Box(_) => Err(self.mismatch(algorithm, "finite bounds on them", "ppo")),
            _ => Err(self.mismatch(algorithm, "continuous ones", "dqn, ppo")),
        }
    }

    fn mismatch(&self, algorithm: &str, needs: &str, able: &str) -> SettingError {
        let problem = format!(
            "cannot be `{algorithm}` here: the environment's actions are {}, and it needs {needs}; \
             use {able}, a2c or reinforce",
            self.action_space
        );
        SettingError::new("algorithm", problem)
    }
}
