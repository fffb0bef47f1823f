//! The flat buffers that a batch writes its results into.

use std::borrow::Cow;

use crate::point::encode;
use crate::{EnvError, Outcome, Point, Space, Step};

pub(crate) type Metrics = Vec<(Cow<'static, str>, f64)>;

/// The observations of `N` environments, with their masks.
#[derive(Clone, Debug, Default)]
pub(crate) struct Rows {
    pub count: usize,
    /// The bytes of `[N, ...]`.
    pub observations: Vec<u8>,
    /// `[N, choices]`, or empty if the environments have no masks.
    pub masks: Vec<bool>,
}

impl Rows {
    pub fn observation(&self, env: usize) -> &[u8] {
        let size = self.observations.len() / self.count;
        &self.observations[env * size..][..size]
    }

    pub fn mask(&self, env: usize) -> &[bool] {
        let size = self.masks.len() / self.count;
        &self.masks[env * size..][..size]
    }

    /// Overwrites one environment's row with the only row of `row`.
    pub fn set(&mut self, env: usize, row: &Self) {
        let Self { observations, masks, .. } = row;
        self.observations[env * observations.len()..][..observations.len()]
            .copy_from_slice(observations);
        self.masks[env * masks.len()..][..masks.len()].copy_from_slice(masks);
    }

    #[inline]
    pub fn append(&mut self, other: &Self) {
        self.count += other.count;
        self.observations.extend_from_slice(&other.observations);
        self.masks.extend_from_slice(&other.masks);
    }

    #[inline]
    pub fn clear(&mut self) {
        self.count = 0;
        self.observations.clear();
        self.masks.clear();
    }
}

/// What a step reports besides its observation and its metrics.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Report {
    pub reward: f32,
    /// The task's own reward, which counts for the score.
    pub score: f32,
    pub outcome: Outcome,
    pub is_success: Option<bool>,
}

/// The runner's buffers, with a row for each environment. Every value is checked as it is written.
///
/// ```
/// # use keyfold_envs::{*, array::*};
/// /// Shows each environment the action that it took.
/// struct Echoes;
///
/// impl BatchEnv for Echoes {
///     fn observation_space(&self) -> Space { Space::Discrete(3) }
///     fn action_space(&self) -> Space { Space::Discrete(3) }
///     fn reset_into(&mut self, _: usize, _: Key, out: &mut StepBuffers) -> Result<(), EnvError> {
///         out.write_reset(&0, None)
///     }
///     fn step_into(&mut self, actions: &[u8], _: &[[u32; 2]], out: &mut StepBuffers) -> Result<(), EnvError> {
///         for &action in actions.as_chunks().0 {
///             out.write_step(Step::new(i32::from_ne_bytes(action) as usize, 0.0, Outcome::Running), None)?;
///         }
///         Ok(())
///     }
/// }
///
/// let mut envs = VecEnv::new(&EnvFactory::batched(|_| Ok(Echoes)), 2, Key::new(0))?;
/// envs.step(&Array::from([2, 1]))?;
/// assert_eq!(envs.observations().array(), &Array::from([2, 1]));
/// # Ok::<(), VecEnvError>(())
/// ```
#[derive(Debug)]
pub struct StepBuffers {
    observation_space: Space,
    action_space: Space,
    /// Whether the first reset gave a mask.
    has_masks: Option<bool>,
    /// The rows with a bad or missing mask. That is an error only if the episode continues, which a
    /// wrapper may yet decide.
    pub(super) mask_errors: Vec<(usize, EnvError)>,
    /// Whether each environment's metrics are dropped.
    pub(crate) muted: Vec<bool>,
    pub(crate) rows: Rows,
    pub(crate) reports: Vec<Report>,
    pub(crate) metrics: Metrics,
}

impl StepBuffers {
    pub(super) fn new(observation_space: Space, action_space: Space, count: usize) -> Self {
        Self {
            observation_space,
            action_space,
            has_masks: None,
            mask_errors: Vec::new(),
            muted: vec![false; count],
            rows: Rows::default(),
            reports: Vec::new(),
            metrics: Vec::new(),
        }
    }

    /// Writes the first observation of an episode, with any [mask](crate::Env::action_mask).
    #[inline(always)]
    pub fn write_reset(
        &mut self,
        observation: &impl Point,
        mask: Option<&[bool]>,
    ) -> Result<(), EnvError> {
        encode(observation, &self.observation_space, &mut self.rows.observations)?;
        if mask.is_some() || self.has_masks != Some(false) {
            self.write_mask(mask);
        }
        self.rows.count += 1;
        Ok(())
    }

    /// Writes the next environment's step, with any [mask](crate::Env::action_mask). If the episode
    /// has ended, the observation is its final one.
    #[inline(always)]
    pub fn write_step(
        &mut self,
        step: Step<impl Point>,
        mask: Option<&[bool]>,
    ) -> Result<(), EnvError> {
        self.write_reset(&step.observation, mask)?;
        let Step { reward, task_reward, outcome, is_success, .. } = step;
        let score = task_reward.unwrap_or(reward);
        ensure!(reward.is_finite(), "the reward is {reward}");
        ensure!(score.is_finite(), "the reward is {score}");
        if !step.metrics.is_empty() && self.muted.get(self.reports.len()) == Some(&false) {
            self.metrics.extend(step.metrics);
        }
        self.reports.push(Report { reward, score, outcome, is_success });
        Ok(())
    }

    /// A bad or missing mask is written as one that allows every action.
    fn write_mask(&mut self, mask: Option<&[bool]>) {
        let has_masks = *self.has_masks.get_or_insert(mask.is_some());
        let masks = &mut self.rows.masks;
        let written = match (has_masks, mask) {
            (false, None) => Ok(()),
            (true, Some(mask)) => self.action_space.check_mask(mask).map(|()| masks.extend(mask)),
            _ => Err("it has an action mask at some steps only; give one always".into()),
        };
        if let Err(error) = written {
            masks.resize(masks.len() + usize::from(has_masks) * self.action_space.choices(), true);
            self.mask_errors.push((self.rows.count, error));
        }
    }

    #[inline]
    pub(super) fn clear(&mut self) {
        self.rows.clear();
        self.mask_errors.clear();
        self.reports.clear();
        self.metrics.clear();
    }
}
