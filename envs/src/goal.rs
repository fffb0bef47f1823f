//! Tasks whose reward depends on a goal.

use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};

use keyfold_array::{Array, DType};

use crate::EnvError;

type Judge = dyn Fn(&Array, &Array) -> Result<(Array, Array), EnvError> + Send + Sync;

/// The reward for having achieved one goal when another was desired, and whether that ends the
/// episode: Gymnasium-Robotics' `compute_reward` and `compute_terminated`.
///
/// ```
/// # use keyfold_envs::{GoalRule, array::Array};
/// let rule = GoalRule::new(|achieved, desired| (f32::from(achieved == desired) - 1.0, false));
/// let (rewards, _terminated) = rule.judge(&Array::from([[1.0], [2.0]]), &Array::ones([2, 1]))?;
/// assert_eq!(rewards, Array::from([0.0, -1.0]));
/// # Ok::<(), keyfold_envs::EnvError>(())
/// ```
#[derive(Clone)]
pub struct GoalRule(Arc<Mutex<Arc<Judge>>>);

impl GoalRule {
    /// The part of an observation that says what has been achieved.
    pub const ACHIEVED: &str = "achieved_goal";
    /// The part that says what is to be achieved.
    pub const DESIRED: &str = "desired_goal";

    /// From a function of the values of one achieved and one desired goal.
    pub fn new(rule: impl Fn(&[f32], &[f32]) -> (f32, bool) + Send + Sync + 'static) -> Self {
        Self::batched(move |achieved, desired| {
            let len = achieved.shape()[1..].iter().product();
            let floats = [achieved, desired].map(|goals| goals.astype(DType::F32));
            let [achieved, desired] = floats.each_ref().map(|goals| goals.as_slice().chunks(len));
            let (rewards, ends): (Vec<_>, Vec<_>) =
                achieved.zip(desired).map(|(achieved, desired)| rule(achieved, desired)).unzip();
            Ok((rewards.into(), ends.into()))
        })
    }

    /// From a function that does what [`Self::judge`] does.
    pub fn batched(
        judge: impl Fn(&Array, &Array) -> Result<(Array, Array), EnvError> + Send + Sync + 'static,
    ) -> Self {
        Self(Arc::new(Mutex::new(Arc::new(judge))))
    }

    /// For goals of `[B, ...]`: the rewards, `f32[B]`, and whether each episode terminates, `bool[B]`.
    pub fn judge(&self, achieved: &Array, desired: &Array) -> Result<(Array, Array), EnvError> {
        let (rewards, ends) = self.current()(achieved, desired)?;
        let rows = &achieved.shape()[..1];
        let found = [&rewards, &ends].map(|it| (it.dtype(), it.shape()));
        ensure!(
            found == [(DType::F32, rows), (DType::Bool, rows)],
            "it gave {found:?} for {rows:?} goals, not an f32 and a bool for each"
        );
        match rewards.as_slice::<f32>().iter().find(|reward| !reward.is_finite()) {
            Some(reward) => Err(format!("a reward is {reward}").into()),
            None => Ok((rewards, ends)),
        }
    }

    /// Makes every clone of this rule call `other`, since the rule's own environment has closed.
    pub(crate) fn follow(&self, other: &Self) {
        let judge = other.current();
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = judge;
    }

    fn current(&self) -> Arc<Judge> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }
}

impl fmt::Debug for GoalRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("GoalRule")
    }
}
