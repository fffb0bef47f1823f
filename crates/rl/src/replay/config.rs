use keyfold_array::Tree;
use keyfold_array::random::Replacement;
use serde::{Deserialize, Serialize};

use super::{ReplayBuffer, ReplayError, SequenceConfig};
use crate::SettingError;

/// The kind of buffer to build. You can combine any options, except `trajectories` with `n_step`
/// or with `sequences`.
///
/// Some options need fields of certain names in the record, all of which
/// [`Transition`](super::Transition) has. The [module's page](super) has an example.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[must_use]
pub struct ReplayConfig {
    pub(super) capacity: usize,
    pub(super) envs: usize,
    pub(super) n_step: Option<NStep>,
    pub(super) trajectories: Option<usize>,
    pub(super) exponents: Option<Exponents>,
    pub(super) weight_scale: WeightScale,
    pub(super) observations_once: bool,
    pub(super) distinct: bool,
    #[serde(default)]
    pub(super) frame_stack: Option<FrameStack>,
    /// The discount, unless `n_step` gives it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) gamma: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) sequences: Option<SequenceConfig>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct FrameStack {
    pub depth: usize,
    pub axis: i32,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct NStep {
    pub steps: usize,
    pub gamma: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Exponents {
    pub alpha: f64,
    pub beta: f64,
}

/// Which importance weight is scaled to 1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum WeightScale {
    /// The largest in each batch.
    #[default]
    Batch,
    /// The largest in the buffer, so that weights compare across batches.
    Buffer,
}

impl ReplayConfig {
    /// A ring of `capacity` steps of one environment, sampled uniformly with replacement.
    pub fn new(capacity: usize) -> Self {
        Self {
            capacity,
            envs: 1,
            n_step: None,
            trajectories: None,
            exponents: None,
            weight_scale: WeightScale::default(),
            observations_once: false,
            distinct: false,
            frame_stack: None,
            gamma: None,
            sequences: None,
        }
    }

    /// Takes steps from `count` environments. Where the order of steps matters, each gets an equal
    /// share of the capacity, rounded up.
    pub fn num_envs(self, count: usize) -> Self {
        Self { envs: count, ..self }
    }

    /// Gives each sample its [`discounts`](super::Sample::discounts): `gamma` for a single step,
    /// `gamma^length` for a trajectory, and 0 after termination. It needs a scalar `terminated`.
    ///
    /// ```
    /// # use keyfold_rl::{array::prelude::*, replay::*};
    /// let step = Transition::like(Array::zeros([4]), Array::from(0));
    /// let mut buffer = ReplayConfig::new(100).gamma(0.5).build(&step)?;
    /// buffer.add(&step)?;
    /// assert_eq!(buffer.sample(Key::new(0), 2)?.discounts, Array::from([0.5, 0.5]));
    /// # Ok::<(), ReplayError>(())
    /// ```
    pub fn gamma(self, gamma: f64) -> Self {
        Self { gamma: Some(gamma), ..self }
    }

    /// Folds up to `steps` steps of an episode into one record. Its `reward` is their discounted
    /// sum. Its `terminated`, `truncated` and each field named `next_...` are the last step's.
    ///
    /// It needs an `f32` scalar `reward` and a scalar `terminated`.
    pub fn n_step(self, steps: usize, gamma: f64) -> Self {
        Self { n_step: Some(NStep { steps, gamma }), ..self }
    }

    /// Samples `length` consecutive steps of one episode, as `[batch, length, ...]`. A shorter
    /// episode is never drawn. It needs a scalar `terminated`.
    pub fn trajectories(self, length: usize) -> Self {
        Self { trajectories: Some(length), ..self }
    }

    /// Lets [`ReplayBuffer::sample_sequences`] give each window with the steps before it. Unlike
    /// [`Self::trajectories`], it draws short episodes too, and goes with [`Self::n_step`]. It
    /// needs a scalar `terminated`.
    pub fn sequences(self, sequences: SequenceConfig) -> Self {
        Self { sequences: Some(sequences), ..self }
    }

    /// Draws in proportion to `priority^alpha`, with importance weights of `probability^-beta`
    /// (Schaul et al. 2016, arXiv:1511.05952). A new window gets the highest priority so far, which
    /// is 1 at first.
    pub fn prioritized(self, alpha: f64, beta: f64) -> Self {
        Self { exponents: Some(Exponents { alpha, beta }), ..self }
    }

    /// Chooses how the importance weights are scaled.
    pub fn weight_scale(self, weight_scale: WeightScale) -> Self {
        Self { weight_scale, ..self }
    }

    /// Stores `next_observation` only where it differs from the following step's `observation`,
    /// which about halves the memory for images. Samples are the same as without it.
    pub fn observations_once(self) -> Self {
        Self { observations_once: true, ..self }
    }

    /// Stores each frame only once, for images that show the latest `depth` frames along `axis`.
    /// That axis is 0 for Gymnasium's stacks, and -1 for keyfold's. Samples are the same as without
    /// this option.
    ///
    /// An image is any `u8` field with at least three axes in `observation` and `next_observation`.
    ///
    /// ```
    /// # use keyfold_rl::{array::prelude::*, replay::*};
    /// let example = Transition::like(Array::zeros_as([4, 84, 84], DType::U8), Array::from(0));
    /// let buffer = ReplayConfig::new(1_000_000).frame_stack(4, 0).build(&example)?; // 7.2 GB when full
    /// # Ok::<(), ReplayError>(())
    /// ```
    pub fn frame_stack(self, depth: usize, axis: i32) -> Self {
        Self { frame_stack: Some(FrameStack { depth, axis }), ..self }
    }

    /// Chooses whether a batch can hold the same draw twice.
    pub fn replacement(self, replacement: Replacement) -> Self {
        Self { distinct: replacement == Replacement::Without, ..self }
    }

    /// An empty buffer for records with the fields, shapes and types of `example`.
    pub fn build<R: Tree>(self, example: &R) -> Result<ReplayBuffer<R>, ReplayError> {
        if self.weight_scale != WeightScale::default() && self.exponents.is_none() {
            let problem = "has no effect without `prioritized`; choose that too, or leave it out";
            return Err(SettingError::new("weight_scale", problem).into());
        }
        let buffer = ReplayBuffer::new(self, example)?;
        buffer.storage.layout.check_roles(&buffer.config).map(|()| buffer)
    }

    /// The discount that [`Self::gamma`] or [`Self::n_step`] was given.
    pub(super) fn discount(&self) -> Option<f64> {
        self.n_step.map(|n_step| n_step.gamma).or(self.gamma)
    }

    /// The most steps that one draw covers.
    pub(super) fn window(&self) -> usize {
        self.n_step.map(|n_step| n_step.steps).or(self.trajectories).unwrap_or(1)
    }

    /// Whether a step is read together with the steps that follow it.
    pub(super) fn is_ordered(&self) -> bool {
        self.follows_episodes() || self.observations_once || self.frame_stack.is_some()
    }

    /// Whether a sample takes several steps of one episode, and so must know where episodes end.
    pub(super) fn follows_episodes(&self) -> bool {
        self.window() > 1 || self.sequences.is_some()
    }

    pub(super) fn rings(&self) -> usize {
        if self.is_ordered() { self.envs } else { 1 }
    }

    pub(super) fn check(&self) -> Result<(), SettingError> {
        SettingError::check("capacity", self.capacity, 1..=usize::MAX / 2)?;
        SettingError::check("num_envs", self.envs, 1..=1 << 20)?;
        SettingError::check("frame_stack", self.frame_stack.map_or(1, |it| it.depth), 1..=256)?;
        let window = self.window();
        let share = self.capacity.div_ceil(self.rings());
        let key = if self.n_step.is_some() { "n_step" } else { "trajectories" };
        if !(1..=share).contains(&window) {
            let problem = format!(
                "is {window}, but must be from 1 to {share}, which is each environment's share of \
                 the capacity"
            );
            return Err(SettingError::new(key, problem));
        }
        if let Some(sequences) = self.sequences {
            sequences.check()?;
            if self.trajectories.is_some() {
                return Err(SettingError::new(
                    "sequences",
                    "cannot go with `trajectories`; choose one",
                ));
            }
        }
        if let Some(gamma) = self.discount() {
            SettingError::check("gamma", gamma, 0.0..=1.0)?;
        }
        if let Some(NStep { gamma, .. }) = self.n_step {
            if let Some(other) = self.gamma.filter(|&other| other != gamma) {
                let problem = format!("is {other}, but `n_step` was given {gamma}; give it once");
                return Err(SettingError::new("gamma", problem));
            }
            if self.trajectories.is_some() {
                return Err(SettingError::new(
                    "n_step",
                    "cannot go with `trajectories`, whose returns are the learner's to sum",
                ));
            }
        }
        if let Some(Exponents { alpha, beta }) = self.exponents {
            SettingError::check("alpha", alpha, 0.0..=1.0)?;
            SettingError::check("beta", beta, 0.0..=1.0)?;
        }
        Ok(())
    }
}
