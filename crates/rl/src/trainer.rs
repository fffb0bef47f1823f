use std::collections::{BTreeMap, VecDeque};

use keyfold_array::random::KeyStream;
use keyfold_array::{Array, DType, Key};
use keyfold_envs::{EnvFactory, Episode, VecEnv};

use crate::digest::digest;
use crate::{
    Algorithm, Budget, Evaluation, Metrics, Policy, SettingError, Task, TrainError, evaluate,
};

/// The training return is a mean over this many of the latest episodes.
const RECENT_EPISODES: usize = 100;

/// One run of an algorithm, advanced an iteration at a time. The [crate's page](crate) has an
/// example.
///
/// The seed gives the algorithm, the environments and evaluation a key each, so looking at a run
/// never changes it.
pub struct Trainer<A: Algorithm> {
    algorithm: A,
    /// `None` after a step has failed.
    state: Option<A::State>,
    envs: VecEnv,
    factory: EnvFactory,
    evaluation_keys: KeyStream,
    planned_steps: u64,
    recent: VecDeque<Episode>,
    learning: Metrics,
}

impl<A: Algorithm> Trainer<A> {
    /// Makes the environments, has `algorithm` set up for them, and initialises it.
    pub fn new(
        factory: &EnvFactory,
        budget: Budget,
        seed: u64,
        algorithm: impl FnOnce(&Task) -> Result<A, SettingError>,
    ) -> Result<Self, TrainError> {
        budget.check()?;
        let [algorithm_key, env_key, evaluation_key] = Key::new(seed).split();
        let envs = VecEnv::new(factory, budget.num_envs, env_key)?;
        let algorithm = Self::set_up(&envs, budget, algorithm)?;
        let (total, each) = (budget.total_steps, algorithm.steps_per_iteration());
        Ok(Self {
            state: Some(algorithm.init(algorithm_key)),
            algorithm,
            envs,
            factory: factory.clone(),
            evaluation_keys: evaluation_key.into_stream(),
            planned_steps: total - total % each,
            recent: VecDeque::new(),
            learning: Metrics::new(),
        })
    }

    /// Finds the errors that [`Self::new`] would, with one environment and no initialisation.
    pub fn check(
        factory: &EnvFactory,
        budget: Budget,
        algorithm: impl FnOnce(&Task) -> Result<A, SettingError>,
    ) -> Result<(), TrainError> {
        budget.check()?;
        Self::set_up(&VecEnv::new(factory, 1, Key::new(0))?, budget, algorithm)?;
        Ok(())
    }

    fn set_up(
        envs: &VecEnv,
        budget: Budget,
        algorithm: impl FnOnce(&Task) -> Result<A, SettingError>,
    ) -> Result<A, SettingError> {
        let algorithm = algorithm(&Task { budget, ..Task::new(envs, budget.total_steps) })?;
        let (total, each) = (budget.total_steps, algorithm.steps_per_iteration());
        if total < each {
            let problem = format!("is {total}, which is less than one iteration of {each} steps");
            return Err(SettingError::new("total_steps", problem));
        }
        Ok(algorithm)
    }

    /// Runs one iteration. After an error the run is over, and using its state panics.
    pub fn step(&mut self) -> Result<(), TrainError> {
        let (state, learning) =
            self.algorithm.step(self.state.take().expect(FAILED), &mut self.envs)?;
        let parameters = self.algorithm.parameters(&state);
        if !parameters.iter().all(is_finite) {
            return Err(TrainError::Diverged { step: self.steps() });
        }
        (self.state, self.learning) = (Some(state), learning);
        self.recent.extend(self.envs.take_episodes());
        self.recent.drain(..self.recent.len().saturating_sub(RECENT_EPISODES));
        Ok(())
    }

    /// The environment steps so far, summed over the environments.
    pub fn steps(&self) -> u64 {
        self.envs.steps()
    }

    /// The budget's steps, rounded down to whole iterations.
    pub fn planned_steps(&self) -> u64 {
        self.planned_steps
    }

    /// Whether the planned steps have been taken.
    pub fn is_finished(&self) -> bool {
        self.steps() >= self.planned_steps
    }

    /// The algorithm's state.
    pub fn state(&self) -> &A::State {
        self.state.as_ref().expect(FAILED)
    }

    /// The policy as it is now.
    pub fn policy(&self) -> Policy {
        self.algorithm.policy(self.state())
    }

    /// Plays `episodes` episodes greedily, from starts that depend only on the seed and the step.
    pub fn evaluate(&self, episodes: usize) -> Result<Evaluation, TrainError> {
        let (policy, key) = (self.policy(), self.evaluation_keys.get(self.steps()));
        Ok(evaluate(&self.factory, episodes, key, |observations| policy.act(observations))?)
    }

    /// The latest iteration's metrics; the mean return and length of the last 100 episodes, as
    /// `rollout/ep_rew_mean` and `rollout/ep_len_mean`; and under `env/`, the means of the
    /// environments' own metrics since the last call.
    pub fn take_metrics(&mut self) -> BTreeMap<String, f64> {
        let learning = self.learning.iter().map(|(name, value)| (name.to_owned(), value.into()));
        let own =
            self.envs.take_metrics().into_iter().map(|(name, mean)| (format!("env/{name}"), mean));
        let mut metrics: BTreeMap<String, f64> = learning.chain(own).collect();
        if let Some(recent) = self.recent_episodes() {
            metrics.insert("rollout/ep_rew_mean".into(), recent.mean_return());
            metrics.insert("rollout/ep_len_mean".into(), recent.mean_length());
        }
        metrics
    }

    /// The mean return of the last 100 training episodes, once one has ended.
    pub fn recent_return(&self) -> Option<f64> {
        self.recent_episodes().map(|recent| recent.mean_return())
    }

    fn recent_episodes(&self) -> Option<Evaluation> {
        (!self.recent.is_empty())
            .then(|| Evaluation { episodes: self.recent.iter().copied().collect() })
    }

    /// The SHA-256 of the parameters' bytes, in hexadecimal.
    pub fn digest(&self) -> String {
        digest(&self.algorithm.parameters(self.state()))
    }
}

const FAILED: &str = "the run has failed, so it has no state";

fn is_finite(leaf: &Array) -> bool {
    match leaf.dtype() {
        // Without a branch for each element, this vectorises.
        DType::F32 => {
            leaf.as_slice::<f32>().iter().fold(true, |all, value| all & value.is_finite())
        }
        _ => leaf.isfinite().all().item(),
    }
}
