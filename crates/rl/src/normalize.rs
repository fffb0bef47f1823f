//! Rescaling observations and rewards by running statistics.
//!
//! The statistics are kept in `f64` on the host, and compiled code sees a frozen [`Scaling`]. For
//! array environments they are [in `f32`](Normalizer::in_f32), and are compiled too.

use keyfold_array::tree::Running;
use keyfold_array::{Array, DType, Tree, device_get, scan, tree, where_};
use keyfold_envs::{Observations, VecStep};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::nn::Encoder;
use crate::{Critic, Networks, Policy, Task};

/// Added to a variance before its root is taken.
const EPSILON: f64 = 1e-8;
/// The weight of the first guess, of mean 0 and variance 1.
const PRIOR_COUNT: f64 = 1e-4;
/// A policy does not say how many observations its statistics are of. They count as this many.
const ASSUMED_COUNT: f64 = 1e5;

/// The `normalize` section of a config.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct NormalizeConfig {
    /// Whether each float of an observation is shifted and scaled to mean 0 and deviation 1.
    pub observations: bool,
    /// Whether rewards are divided by the deviation of the discounted return.
    pub rewards: bool,
    /// Whether continuous actions are explored in units of their range. Only the on-policy
    /// algorithms can do without.
    pub actions: bool,
}

impl Default for NormalizeConfig {
    fn default() -> Self {
        Self { observations: false, rewards: false, actions: true }
    }
}

/// The mean and variance of all the rows seen so far, merged batch by batch.
///
/// ```
/// # use keyfold_rl::{array::Array, normalize::RunningMoments};
/// let mut moments = RunningMoments::new(1, 0.0);
/// moments.update(&[8.0f32, 12.0]);
/// assert_eq!(moments.standardizer().apply(&Array::from([14.0])), Array::from([2.0]));
/// ```
#[derive(Clone, Debug, Tree)]
#[non_exhaustive]
pub struct RunningMoments {
    /// `f64[width]`.
    pub mean: Array,
    /// `f64[width]`: the population variance.
    pub variance: Array,
    /// `f64[]`: the number of rows.
    pub count: Array,
}

impl RunningMoments {
    /// Mean 0 and variance 1, as if from `count` rows of `width` values.
    pub fn new(width: usize, count: f64) -> Self {
        let [mean, variance] =
            [0.0, 1.0].map(|value: f64| Array::from_slice(&vec![value; width], [width]));
        Self { mean, variance, count: Array::from_slice(&[count], []) }
    }

    /// Takes in `values`, row after row. Panics unless they are whole rows.
    #[track_caller]
    pub fn update<T: Copy + Into<f64>>(&mut self, values: &[T]) {
        let (mut means, mut variances) = (self.mean.to_vec::<f64>(), self.variance.to_vec::<f64>());
        let width = means.len();
        assert!(
            values.len().is_multiple_of(width),
            "update: {} values are no rows of {width}",
            values.len()
        );
        if values.is_empty() {
            return;
        }
        let (old, new) = (self.count.item::<f64>(), (values.len() / width) as f64);
        for (at, (mean, variance)) in means.iter_mut().zip(&mut variances).enumerate() {
            let column = || values[at..].iter().step_by(width).map(|&value| value.into());
            let own_mean = column().sum::<f64>() / new;
            let squares: f64 =
                column().map(|value: f64| (value - own_mean) * (value - own_mean)).sum();
            let gap = own_mean - *mean;
            *variance =
                (*variance * old + squares + gap * gap * old * new / (old + new)) / (old + new);
            *mean += gap * new / (old + new);
        }
        [self.mean, self.variance] =
            [means, variances].map(|values| Array::from_slice(&values, [width]));
        self.count = Array::from_slice(&[old + new], []);
    }

    /// As [`Self::update`] for an array, and as array code if the statistics are `f32`.
    fn observe(&mut self, values: &Array) {
        if self.mean.dtype() == DType::F64 {
            return self.update(values.as_slice::<f32>());
        }
        let rows = values.reshape([values.size() / self.mean.size(), self.mean.size()]);
        let own_mean = rows.mean_axis(0);
        let (own_variance, gap) =
            ((&rows - &own_mean).square().mean_axis(0), own_mean - &self.mean);
        self.count = &self.count + rows.shape()[0];
        let share = rows.shape()[0] as f64 / &self.count;
        self.mean = &self.mean + &gap * &share;
        self.variance =
            (1 - &share) * (&self.variance + &share * gap.square()) + share * own_variance;
    }

    /// The statistics as they are now.
    pub fn standardizer(&self) -> Standardizer {
        if self.mean.dtype() == DType::F32 {
            return Standardizer::new(self.mean.clone(), 1 / (&self.variance + EPSILON).sqrt());
        }
        let narrowed = |values: &Array, of: fn(f64) -> f64| {
            Array::from(values.as_slice().iter().map(|&value| of(value) as f32).collect::<Vec<_>>())
        };
        let scale = narrowed(&self.variance, |variance| (variance + EPSILON).sqrt().recip());
        Standardizer { mean: narrowed(&self.mean, |mean| mean), scale }
    }
}

/// Frozen statistics.
#[derive(Clone, Debug, Tree)]
#[non_exhaustive]
pub struct Standardizer {
    /// `f32[width]`.
    pub mean: Array,
    /// `f32[width]`: 1 over the deviation.
    pub scale: Array,
}

impl Standardizer {
    /// The bound on a normalised value.
    pub const LIMIT: f64 = 10.0;

    /// With statistics from elsewhere.
    pub fn new(mean: Array, scale: Array) -> Self {
        Self { mean, scale }
    }

    /// `[..., width]` values as deviations from the mean, within the limit.
    #[track_caller]
    pub fn apply(&self, values: &Array) -> Array {
        ((values - &self.mean) * &self.scale).clip(-Self::LIMIT, Self::LIMIT)
    }

    /// Statistics of `count` rows that give it.
    fn moments(&self, count: f64) -> RunningMoments {
        let widened = |values: &Array, of: fn(f64) -> f64| {
            let values: Vec<f64> =
                values.as_slice::<f32>().iter().map(|&it| of(it.into())).collect();
            Array::from_slice(&values, [values.len()])
        };
        RunningMoments {
            mean: widened(&self.mean, |mean| mean),
            variance: widened(&self.scale, |scale| ((scale * scale).recip() - EPSILON).max(0.0)),
            count: Array::from_slice(&[count], []),
        }
    }
}

/// The statistics of the discounted sum of each episode's rewards so far.
#[derive(Clone, Debug, Tree)]
#[non_exhaustive]
pub struct RunningReturns {
    /// Of all the sums.
    pub moments: Running<RunningMoments>,
    /// `f64[N]`: each environment's sum, which is 0 once its episode has ended.
    pub returns: Array,
    #[tree(static)]
    gamma: f64,
}

/// From values, since a GPU could not compute an `f64`.
fn no_returns(envs: usize) -> Array {
    Array::from_slice(&vec![0f64; envs], [envs])
}

impl RunningReturns {
    /// Starts this many sums anew, and returns those that it had.
    fn restart(&mut self, envs: usize) -> Array {
        let zeros = match self.returns.dtype() {
            DType::F32 => Array::zeros([envs]),
            _ => no_returns(envs),
        };
        std::mem::replace(&mut self.returns, zeros)
    }

    fn update(&mut self, results: &VecStep) {
        if self.returns.dtype() == DType::F32 {
            let steps = (results.rewards.clone(), results.ended());
            let steps = tree::map(&steps, |leaf| leaf.reshape([-1, self.returns.size() as isize]));
            let (returns, seen) = scan(self.returns.clone(), steps, |sum, (reward, ended)| {
                let total = self.gamma * sum + reward;
                (where_(ended, 0, &total), total)
            });
            self.returns = returns;
            return self.moments.observe(&seen);
        }
        let (mut returns, mut seen) = (self.returns.to_vec::<f64>(), Vec::new());
        let [terminated, truncated] =
            [&results.terminated, &results.truncated].map(Array::to_vec::<bool>);
        for (at, &reward) in results.rewards.as_slice::<f32>().iter().enumerate() {
            let sum = &mut returns[at % self.returns.size()];
            let total = self.gamma * *sum + f64::from(reward);
            seen.push(total);
            *sum = if terminated[at] || truncated[at] { 0.0 } else { total };
        }
        self.moments.update(&seen);
        self.returns = Array::from_slice(&returns, [returns.len()]);
    }
}

/// The statistics that a [`NormalizeConfig`] asks for.
#[derive(Clone, Debug, Tree)]
#[non_exhaustive]
pub struct Normalizer {
    /// Of each part of the observations that is a box, or else none.
    pub moments: Running<Vec<RunningMoments>>,
    /// Of the rewards.
    pub rewards: Option<RunningReturns>,
    /// Without the statistics.
    encoder: Encoder,
}

impl Normalizer {
    /// Before any step of `task`, whose discount is `gamma`.
    pub fn new(task: &Task, gamma: f64) -> Self {
        let NormalizeConfig { observations, rewards, .. } = task.setup.normalize;
        let rewards = rewards.then(|| RunningReturns {
            moments: Running(RunningMoments::new(1, PRIOR_COUNT)),
            returns: no_returns(task.setup.num_envs),
            gamma,
        });
        let encoder = task.encoder();
        let boxes = encoder.encoding.boxes().filter(|_| observations);
        let moments = boxes.map(|(_, width)| RunningMoments::new(width, PRIOR_COUNT)).collect();
        Self { moments: Running(moments), rewards, encoder }
    }

    /// With its statistics in `f32`, so that it works inside `jit` and on any device.
    #[must_use]
    pub fn in_f32(&self) -> Self {
        tree::map(self, |leaf| leaf.astype(DType::F32))
    }

    /// Takes in the observations that were acted on and what followed, as `[N, ...]` or `[T, N,
    /// ...]`.
    pub fn observe(&mut self, observations: &Observations, results: &VecStep) {
        if !self.moments.is_empty() {
            for (moments, (name, _)) in self.moments.iter_mut().zip(self.encoder.encoding.boxes()) {
                moments.observe(&observations[name]);
            }
        }
        if let Some(rewards) = &mut self.rewards {
            rewards.update(results);
        }
    }

    /// As [`Self::observe`], for the `[T, ...]` steps of one whole episode from elsewhere.
    pub fn observe_episode(&mut self, observations: &Observations, results: &VecStep) {
        let under_way = self.rewards.as_mut().map(|it| it.restart(1));
        self.observe(observations, results);
        if let Some((rewards, returns)) = self.rewards.as_mut().zip(under_way) {
            rewards.returns = returns;
        }
    }

    /// Starts every episode's return again.
    pub fn abandon_episodes(&mut self) {
        if let Some(rewards) = &mut self.rewards {
            _ = rewards.restart(rewards.returns.size());
        }
    }

    /// The map from observations to features, as it is now.
    pub fn encoder(&self) -> Encoder {
        let standardizers = self.moments.iter().map(RunningMoments::standardizer).collect();
        Encoder { standardizers, ..self.encoder.clone() }
    }

    /// The policy of `networks` that have learnt through it as it is now.
    pub fn policy(&self, Networks { shared, actor, critics }: Networks) -> Policy {
        let Scaling { encoder, reward_scale } = self.scaling(self.encoder());
        let critic = Critic { networks: critics, reward_scale };
        Policy { encoder, shared, actor, critic, interface: None }
    }

    /// Takes over the statistics of observations in `encoder`.
    pub fn adopt(&mut self, encoder: &Encoder) {
        let standardizers = device_get(&encoder.standardizers);
        let is_f32 = self.moments.iter().any(|own| own.mean.dtype() == DType::F32);
        *self.moments = standardizers.iter().map(|it| it.moments(ASSUMED_COUNT)).collect();
        if is_f32 {
            *self = self.in_f32();
        }
    }

    /// `encoder`, with the rewards' scale as it is now.
    pub fn scaling(&self, encoder: Encoder) -> Scaling {
        let reward_scale =
            self.rewards.as_ref().map(|rewards| rewards.moments.standardizer().scale);
        Scaling { encoder, reward_scale }
    }
}

/// What a learner sees observations and rewards through.
#[derive(Clone, Debug, Tree)]
pub struct Scaling {
    /// For the observations.
    pub encoder: Encoder,
    reward_scale: Option<Array>,
}

impl Scaling {
    /// `rewards`, scaled and limited if they are normalised.
    pub fn rewards(&self, rewards: &Array) -> Array {
        match &self.reward_scale {
            Some(scale) => (rewards * scale).clip(-Standardizer::LIMIT, Standardizer::LIMIT),
            None => rewards.clone(),
        }
    }
}
