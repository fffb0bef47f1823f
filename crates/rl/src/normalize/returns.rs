//! The scale of rewards.

use keyfold_array::tree::Running;
use keyfold_array::{Array, DType, Tree, scan, tree};
use keyfold_envs::VecStep;

use super::RunningMoments;
use crate::real::{Real, elementwise};

/// Under `auto`, no sum of rewards is scaled to more than this. It takes the place of clipping,
/// which would change the task where rewards are rare.
const MOST_SCALED: f64 = 10.0;
/// Under `auto`, rewards of a smaller size count as none.
const LEAST_SIZE: f64 = 1e-18;

/// With a limit on values, the largest sum so far is scaled to this share of the limit. The rest is
/// room for a better policy's returns.
const SHARE_OF_LIMIT: f64 = 0.8;
/// A reward that may recur is taken to be paid at most this many times.
const LONGEST_HORIZON: f64 = 1000.0;

/// The statistics of the discounted sum of each episode's rewards so far.
#[derive(Clone, Debug, Tree)]
#[non_exhaustive]
pub struct RunningReturns {
    /// The statistics of all the sums.
    pub moments: Running<RunningMoments>,
    /// `f64[N]`: each environment's sum, which is 0 once its episode has ended.
    pub returns: Array,
    /// `f64[1]`: under `auto` or with a limit, the greatest magnitude of any sum.
    largest: Running<Option<Array>>,
    #[tree(static)]
    gamma: f64,
    /// What the values of scaled rewards must stay within, if anything.
    #[tree(static)]
    limit: Option<f64>,
}

/// From values, since a GPU could not compute an `f64`.
fn no_returns(envs: usize) -> Array {
    Array::from_slice(&vec![0f64; envs], [envs])
}

/// The root mean square, unlike the standard deviation, also measures a constant reward.
fn unitless_scale<R: Real>([mean, variance, largest]: [R; 3]) -> [R; 1] {
    let size = (variance + mean.squared()).root().at_least(largest / mean.constant(MOST_SCALED));
    [size.if_above(LEAST_SIZE, size.clone().inverse(), mean.constant(1.0))]
}

/// The scale that takes the `largest` sum to its share of `limit`.
fn scale_within<R: Real>([largest]: [R; 1], limit: f64) -> [R; 1] {
    let scale = largest.constant(SHARE_OF_LIMIT * limit) / largest.clone();
    [largest.if_above(LEAST_SIZE, scale, largest.constant(1.0))]
}

/// The sum that is carried to the next step, and the sum up to a step with this `reward`. `ended` is 1
/// if the step ended its episode, and 0 otherwise.
fn add_reward<R: Real>(sum: R, reward: R, ended: R, gamma: f64) -> (R, R) {
    let total = sum.constant(gamma) * sum + reward;
    (ended.if_above(0.0, total.constant(0.0), total.clone()), total)
}

impl RunningReturns {
    pub(super) fn new(moments: RunningMoments, envs: usize, gamma: f64, is_auto: bool) -> Self {
        let largest = Running(is_auto.then(|| no_returns(1)));
        Self { moments: Running(moments), returns: no_returns(envs), largest, gamma, limit: None }
    }

    /// Makes the scale keep values within `limit`. A value bootstraps through a time limit, so each
    /// sum then continues through truncations too.
    pub(super) fn within(self, limit: f64) -> Self {
        Self { largest: Running(Some(no_returns(1))), limit: Some(limit), ..self }
    }

    /// `f32[1]`: what rewards are multiplied by.
    pub(super) fn scale(&self) -> Array {
        let RunningMoments { mean, variance, .. } = &*self.moments;
        let Some(largest) = &*self.largest else { return self.moments.standardizer().scale };
        let [scale] = match self.limit {
            Some(limit) => {
                elementwise([largest], |it| scale_within(it, limit), |it| scale_within(it, limit))
            }
            None => elementwise([mean, variance, largest], unitless_scale, unitless_scale),
        };
        scale
    }

    /// Keeps the scale from making any of `rewards` too large. A limit on values must also hold if
    /// a reward recurs at every step, with the discount in `discounts`.
    pub(super) fn allow_for_unpaid(&mut self, rewards: &[f32], discounts: &[f32]) {
        let has_limit = self.limit.is_some();
        let horizon = |discount: f32| match has_limit {
            true => (1.0 - f64::from(discount)).recip().min(LONGEST_HORIZON),
            false => 1.0,
        };
        let steps = rewards.iter().zip(discounts);
        self.allow_for(steps.map(|(&reward, &discount)| f64::from(reward) * horizon(discount)));
    }

    /// Under `auto` or with a limit, keeps the scale from making any of `sums` too large.
    fn allow_for(&mut self, sums: impl Iterator<Item = f64>) {
        if let Some(largest) = &mut *self.largest {
            let before = largest.as_slice::<f64>()[0];
            let now = sums.map(f64::abs).fold(before, f64::max);
            if now > before {
                *largest = Array::from_slice(&[now], [1]);
            }
        }
    }

    /// Starts this many sums anew, and returns the previous sums.
    pub(super) fn restart(&mut self, envs: usize) -> Array {
        let zeros = match self.returns.dtype() {
            DType::F32 => Array::zeros([envs]),
            _ => no_returns(envs),
        };
        std::mem::replace(&mut self.returns, zeros)
    }

    /// Takes in `results`, or only their rows that `exist`. Compiled code has every row.
    pub(super) fn update(&mut self, results: &VecStep, exist: Option<&Array>) {
        if self.returns.dtype() == DType::F32 {
            let ended =
                if self.limit.is_some() { results.terminated.clone() } else { results.ended() };
            let steps = (results.rewards.clone(), ended.astype(DType::F32));
            let steps = tree::map(&steps, |leaf| leaf.reshape([-1, self.returns.size() as isize]));
            let (returns, seen) = scan(self.returns.clone(), steps, |sum, (reward, ended)| {
                add_reward(sum, reward, ended, self.gamma)
            });
            self.returns = returns;
            if let Some(largest) = &mut *self.largest {
                *largest = largest.maximum(seen.abs().max());
            }
            return self.moments.observe(&seen, self.largest.is_some());
        }
        let mut returns = self.returns.to_vec::<f64>();
        let mut seen = Vec::new();
        let [terminated, truncated] =
            [&results.terminated, &results.truncated].map(Array::to_vec::<bool>);
        let exist = exist.map(Array::as_slice::<bool>);
        let rewards = results.rewards.as_slice::<f32>().iter().enumerate();
        for (at, &reward) in rewards.filter(|(at, _)| exist.is_none_or(|exist| exist[*at])) {
            let sum = &mut returns[at % self.returns.size()];
            let ended = terminated[at] || (truncated[at] && self.limit.is_none());
            let total;
            (*sum, total) = add_reward(*sum, reward.into(), ended.into(), self.gamma);
            seen.push(total);
        }
        self.moments.update(&seen);
        self.allow_for(seen.into_iter());
        self.returns = Array::from_slice(&returns, [returns.len()]);
    }
}
