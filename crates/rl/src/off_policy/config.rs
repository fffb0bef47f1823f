use keyfold_array::Tree;
use keyfold_envs::Space;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::HindsightConfig;
use crate::optim::{Optimizer, OptimizerConfig};
use crate::replay::{ReplayConfig, SequenceConfig};
use crate::{Dataset, LearningConfig, Schedule, SettingError, Task, Unused};

/// The keys that every off-policy section has. Intervals count environment steps, summed over the
/// environments. The defaults are SAC's.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct OffPolicyConfig {
    /// The optimisers' learning rate.
    pub learning_rate: Schedule,
    /// The kind of optimiser.
    pub optimizer: OptimizerConfig,
    /// The limit on the length of each optimiser's gradient, if any.
    pub max_grad_norm: Option<f64>,
    /// The discount.
    pub gamma: f64,
    /// The steps in each update.
    pub batch_size: usize,
    /// The steps that the replay buffer holds.
    pub buffer_size: usize,
    /// The steps before any learning.
    pub warmup_steps: u64,
    /// Whether those steps have uniformly random actions. By default they do, unless the run starts
    /// from another run.
    pub random_warmup: Option<bool>,
    /// The steps between bursts of updates.
    pub train_every: u64,
    /// The updates in a burst.
    pub gradient_steps: u64,
    /// How many rewards a target sums before it bootstraps.
    pub n_step: usize,
    /// Whether steps are replayed in proportion to a power of their last error.
    pub prioritized: bool,
    /// The power of the error in a priority.
    pub priority_alpha: f64,
    /// How fully importance weights correct for the priorities.
    pub priority_beta: Schedule,
    /// If set, steps are also replayed as if their goal had been one that their episode achieved.
    pub hindsight: Option<HindsightConfig>,
    /// The sequences that a recurrent network learns from. A batch has `batch_size / length` of them.
    pub sequences: SequenceConfig,
}

impl Default for OffPolicyConfig {
    fn default() -> Self {
        Self {
            learning_rate: Schedule::constant(3e-4),
            optimizer: OptimizerConfig::default(),
            max_grad_norm: None,
            gamma: 0.99,
            batch_size: 256,
            buffer_size: 1_000_000,
            warmup_steps: 100,
            random_warmup: None,
            train_every: 1,
            gradient_steps: 1,
            n_step: 1,
            prioritized: false,
            priority_alpha: 0.6,
            priority_beta: Schedule::linear(0.4, 1.0),
            hindsight: None,
            sequences: SequenceConfig::default(),
        }
    }
}

impl OffPolicyConfig {
    /// The settings that every algorithm has.
    pub fn learning(&self) -> LearningConfig {
        let Self { learning_rate, optimizer, max_grad_norm, gamma, .. } = *self;
        LearningConfig { learning_rate, optimizer, max_grad_norm, gamma }
    }

    /// A new optimiser for `params`.
    pub fn optimizer_for<P: Tree>(&self, params: &P) -> Optimizer<P> {
        self.learning().optimizer_for(params)
    }

    /// The keys that have no effect, for
    /// [`AlgorithmConfig::unused`](crate::AlgorithmConfig::unused).
    pub fn unused(&self) -> Vec<Unused> {
        Unused::when(!self.prioritized, "prioritized", &["priority_alpha", "priority_beta"])
    }

    /// As [`Self::unused`], with the keys of other sections that mean nothing to an algorithm whose
    /// critics take its bounded actions.
    pub fn unused_with_critics(&self, task: &Task) -> Vec<Unused> {
        let actions = Unused::when(true, "algorithm", &["normalize.actions"]);
        [self.unused(), self.sequences.unused(task), task.unused_in_network(None), actions].concat()
    }

    pub(super) fn replay(&self, task: &Task) -> ReplayConfig {
        let plain = ReplayConfig::new(self.buffer_size)
            .num_envs(task.setup.num_envs)
            .n_step(self.n_step, self.gamma);
        // Storing each observation once pays only where observations are large. It also keeps each
        // environment's steps in order, which hindsight needs.
        let is_once = task.observation_bytes()[0] > 0 || self.hindsight.is_some();
        let plain = if is_once { plain.observations_once() } else { plain };
        let plain = match task.stacked_frames {
            1 => plain,
            depth => plain.frame_stack(depth, -1),
        };
        let plain =
            if task.setup.network.is_recurrent() { plain.sequences(self.sequences) } else { plain };
        match self.prioritized {
            true => plain.prioritized(self.priority_alpha, self.priority_beta.at(0.0)),
            false => plain,
        }
    }

    /// Refuses intervals with which `steps` would end before the first update.
    pub(super) fn check_updates(&self, steps: u64) -> Result<(), SettingError> {
        let Self { warmup_steps, train_every, .. } = *self;
        let (key, value) = match steps / train_every > warmup_steps / train_every {
            true => return Ok(()),
            false if warmup_steps >= steps => ("warmup_steps", warmup_steps),
            false => ("train_every", train_every),
        };
        let problem = format!(
            "is {value}, so the run's {steps} steps would end before its first update; lower it, \
             or raise `total_steps`"
        );
        Err(SettingError::new(key, problem))
    }

    pub(super) fn check(&self, task: &Task) -> Result<(), SettingError> {
        let num_envs = task.setup.num_envs;
        self.learning().check()?;
        SettingError::check("batch_size", self.batch_size, 1..=1 << 24)?;
        SettingError::check("buffer_size", self.buffer_size, num_envs..=usize::MAX / 2)?;
        SettingError::check("train_every", self.train_every, 1..=u64::MAX / 2)?;
        SettingError::check("gradient_steps", self.gradient_steps, 1..=1 << 20)?;
        SettingError::check("n_step", self.n_step, 1..=self.buffer_size / num_envs)?;
        SettingError::check("priority_alpha", self.priority_alpha, 0.0..=1.0)?;
        self.priority_beta.check("priority_beta", 0.0..=1.0)?;

        self.sequences.check()?;

        if let Space::Dict(_) = task.action_space {
            return task.require_plain_actions("off-policy");
        }
        self.hindsight.map_or(Ok(()), |hindsight| hindsight.check(self, task))?;
        let given = task.setup.dataset.as_ref().map_or(0, Dataset::steps);
        if given > self.buffer_size {
            let problem =
                format!("is {}, but must hold the dataset's {given} steps", self.buffer_size);
            return Err(SettingError::new("buffer_size", problem));
        }

        let [images, others] = task.observation_bytes();
        let depth = task.stacked_frames;
        let [row, frame] = match (images, depth) {
            (0, _) => [2 * others, 0],
            (_, 1) => [images + others, 0],
            _ => [16 * depth + others, images / depth + 32],
        };
        let row = (row + 4 * task.action_space.shape().iter().product::<usize>() + 11) as f64;
        // The system has to grant all rows at once, and provides each as it is written.
        let stored =
            task.setup.total_steps.saturating_add(given as u64).min(self.buffer_size as u64) as f64;
        SettingError::check_memory("buffer_size", self.buffer_size as f64 * row)?;
        SettingError::check_memory("buffer_size", stored * (row + frame as f64))?;
        let [time, count] = self.sequences.shape(self.batch_size, self.n_step);
        match task.setup.network.is_recurrent() {
            true => task.check_networks_blaming(
                (time + 1).saturating_mul(count).max(num_envs),
                "sequences",
            ),
            false => task.check_networks(self.batch_size.max(num_envs)),
        }
    }
}
