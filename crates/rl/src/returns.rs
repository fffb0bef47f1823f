//! Estimates of what a step was worth.

use keyfold_array::{Array, device_put, scan_reverse, where_};

use crate::Coefficient;
use crate::real::Real;

/// Steps in time order with a critic's values. Every field is `[T, ...]`.
#[derive(Clone, Copy, Debug)]
pub struct ValuedSteps<'a> {
    /// What each step earned.
    pub rewards: &'a Array,
    /// The value of the observation that the step started from.
    pub values: &'a Array,
    /// The value of the observation that the step led to, before any reset.
    pub next_values: &'a Array,
    /// Whether the step reached an end of the task.
    pub terminated: &'a Array,
    /// Whether the step's episode was cut off there.
    pub truncated: &'a Array,
}

/// Generalised advantage estimates (Schulman et al. 2016, arXiv:1506.02438, eq. 16), `[T, ...]`.
///
/// A time limit cuts the trace but still bootstraps; only termination has no future.
///
/// ```
/// # use keyfold_rl::{array::Array, returns::*};
/// let (zeros, never) = (&Array::zeros([2]), &Array::from([false, false]));
/// let rewards = &Array::from([1.0, 8.0]);
/// let steps = ValuedSteps { rewards, values: zeros, next_values: zeros, terminated: never, truncated: never };
/// assert_eq!(gae(steps, 0.5, 0.5), Array::from([3.0, 8.0]));
/// ```
#[track_caller]
pub fn gae(steps: ValuedSteps<'_>, gamma: f64, lambda: impl Into<Coefficient>) -> Array {
    let shapes =
        [steps.rewards, steps.values, steps.next_values, steps.terminated, steps.truncated]
            .map(Array::shape);
    assert!(
        !shapes[0].is_empty() && shapes == [shapes[0]; 5],
        "gae: the fields must have one shape, with time first, not {shapes:?}"
    );
    let td_errors =
        steps.rewards + where_(steps.terminated, 0, gamma * steps.next_values) - steps.values;
    let decay = td_errors.full_like(lambda.into().times(gamma));
    let decays = where_(steps.terminated | steps.truncated, 0, decay);
    let beyond_the_end =
        device_put(&Array::zeros_as(&shapes[0][1..], td_errors.dtype()), td_errors.device());
    let (_, advantages) =
        scan_reverse(beyond_the_end, (td_errors, decays), |later, (td_error, decay)| {
            let advantage = td_error + decay * later;
            (advantage.clone(), advantage)
        });
    advantages
}

/// The discounted sum of each step's reward and those after it in its episode, `[T, ...]`.
///
/// Where a time limit or the last row cuts the sum short, `next_values` stand in for the rest.
/// `values` play no part.
///
/// ```
/// # use keyfold_rl::{array::Array, returns::*};
/// let (zeros, never) = (&Array::zeros([2]), &Array::from([false, false]));
/// let (rewards, next_values) = (&Array::from([1.0, 2.0]), &Array::from([9.0, 4.0]));
/// let steps = ValuedSteps { rewards, values: zeros, next_values, terminated: never, truncated: never };
/// assert_eq!(discounted_returns(steps, 0.5), Array::from([3.0, 4.0]));
/// ```
#[track_caller]
pub fn discounted_returns(steps: ValuedSteps<'_>, gamma: f64) -> Array {
    let is_cut = steps.truncated.at(-1).set(true);
    let next_values = &where_(is_cut, steps.next_values, 0);
    gae(ValuedSteps { values: &steps.rewards.zeros_like(), next_values, ..steps }, gamma, 1.0)
}

/// The n-step return of a window of steps, which both kinds of replay buffer compute.
pub(crate) struct NStepReturn<R> {
    /// The discounted sum of the window's rewards.
    pub sum: R,
    /// The discount of whatever follows the window.
    pub discount: R,
}

impl<R: Real> NStepReturn<R> {
    /// The window of one step.
    pub fn new(reward: R, gamma: f64) -> Self {
        Self { discount: reward.constant(gamma), sum: reward }
    }

    /// The window with one more step.
    pub fn extended(self, reward: R, gamma: f64) -> Self {
        let next = Self::new(reward, gamma);
        Self {
            sum: self.sum + self.discount.clone() * next.sum,
            discount: self.discount * next.discount,
        }
    }
}

/// `values` shifted and scaled to mean 0 and sample standard deviation 1. A single value is
/// unchanged.
///
/// ```
/// # use keyfold_rl::{array::Array, returns::standardize_advantages};
/// assert_eq!(standardize_advantages(&Array::from([2.0, 4.0, 6.0])), Array::from([-1.0, 0.0, 1.0]));
/// ```
pub fn standardize_advantages(values: &Array) -> Array {
    if values.size() < 2 {
        values.clone()
    } else {
        (values - values.mean()) / (values.std(1) + 1e-8)
    }
}

/// The share of the variance of `targets` that `predictions` explain. It is NaN if `targets` are
/// constant.
pub fn explained_variance(predictions: &Array, targets: &Array) -> Array {
    let variance = targets.var(0);
    where_(variance.greater(0), 1 - (targets - predictions).var(0) / &variance, f64::NAN)
}
