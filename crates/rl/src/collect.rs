//! Acting in environments. [`collect_step`] defines a step for every algorithm, and either a loop on
//! the host or [`scan_steps`] repeats it.

use std::ops::Range;

use keyfold_array::prelude::*;
use keyfold_array::tree::Stack;
use keyfold_array::{read_back, scan_in_bulk};
use keyfold_envs::arrays::{EnvStates, Scores};
use keyfold_envs::{ArrayEnvs, Observations, VecEnv, VecEnvError, VecStep};

use crate::phases::Phase;
use crate::{Rollout, Setup};

/// `N` environments and the run's clock, on the host or inside compiled code.
pub(crate) trait Environments {
    /// The `[N, ...]` observations, and whether each is the first of its episode.
    fn observe(&self) -> (Observations, Array);

    fn step(&mut self, actions: &Array) -> Result<VecStep, VecEnvError>;

    /// `f32[]`: the share of the run that is done.
    fn progress(&self, setup: &Setup) -> Array;

    /// Applies `change` to `value` if the run's steps reach a multiple of `every` within `offsets`.
    /// `every` counts the steps of all environments together. `offsets` count each environment's
    /// steps from now, so `-1..0` is the latest step.
    fn if_due<T: Tree>(
        &self,
        every: u64,
        offsets: Range<i64>,
        value: T,
        change: impl Fn(T) -> T,
    ) -> T;
}

/// Takes one step in each environment, and gives it as a rollout whose leaves are `[N, ...]`.
#[inline]
pub(crate) fn collect_step<X: Tree>(
    envs: &mut impl Environments,
    act: impl FnOnce(&Observations, &Array) -> (Array, X),
) -> Result<Rollout<X>, VecEnvError> {
    let (observations, starts) = envs.observe();
    let decision = Phase::Acting.run(|| act(&observations, &starts));
    read_back(&decision);
    let (actions, extras) = decision;
    let results = Phase::Environment.run(|| envs.step(&actions))?;
    Ok(Rollout::new(observations, actions, extras, results))
}

/// Takes `steps` steps in `envs`. `act` maps observations `[N, ...]`, and whether each
/// [starts](VecEnv::starts) an episode, to actions and any extras.
///
/// ```
/// # use keyfold_rl::{array::prelude::*, collect, envs::*};
/// let mut envs = VecEnv::new(&EnvFactory::new(|| Ok(CartPole::v1())), 2, Key::new(0))?;
/// let rollout = collect(&mut envs, 5, |_, _| (Array::from([0, 1]), ()))?;
/// assert_eq!(rollout.observations.array().shape(), [5, 2, 4]);
/// # Ok::<(), VecEnvError>(())
/// ```
///
/// # Panics
/// If `steps` is 0, or the extras change their shapes.
#[track_caller]
pub fn collect<X: Tree>(
    envs: &mut VecEnv,
    steps: usize,
    mut act: impl FnMut(&Observations, &Array) -> (Array, X),
) -> Result<Rollout<X>, VecEnvError> {
    assert!(steps > 0, "collect: a rollout has at least one step");
    let mut rollout = Stack::new(steps);
    for _ in 0..steps {
        rollout.push(collect_step(envs, &mut act)?);
    }
    Ok(rollout.finish())
}

/// Repeats `step` in array environments, once for each row of `inputs`, which includes a key for
/// the environments. Gives the last `carry`, the stacked results and the `[T, N]` scores.
pub(crate) fn scan_steps<C: Tree, X: Tree, Y: Tree>(
    envs: &mut TracedEnvs,
    carry: C,
    inputs: (Key, X),
    step: impl Fn(&mut TracedEnvs, &mut C, X) -> Result<Y, VecEnvError>,
) -> (C, Y, Scores) {
    let body = |(states, mut carry): (EnvStates, C), (key, input): (Key, X)| {
        let mut envs = TracedEnvs { key: Some(key), ..TracedEnvs::new(envs.envs, states) };
        let result = step(&mut envs, &mut carry, input).expect("array code cannot fail");
        ((envs.states, carry), (result, envs.scores.expect("the environments have stepped")))
    };
    let ((states, carry), (results, scores)) =
        scan_in_bulk((envs.states.clone(), carry), inputs, body);
    envs.states = states;
    (carry, results, scores)
}

/// Whether the run's steps reach a multiple of `every` after `before`, and by `after`.
pub(crate) fn is_due(every: u64, before: u64, after: u64) -> bool {
    after / every > before / every
}

impl Environments for VecEnv {
    #[inline]
    fn observe(&self) -> (Observations, Array) {
        (self.observations().clone(), self.starts().clone())
    }

    #[inline]
    fn step(&mut self, actions: &Array) -> Result<VecStep, VecEnvError> {
        VecEnv::step(self, actions)
    }

    fn progress(&self, setup: &Setup) -> Array {
        setup.progress(self.steps()).into()
    }

    fn if_due<T: Tree>(
        &self,
        every: u64,
        offsets: Range<i64>,
        value: T,
        change: impl Fn(T) -> T,
    ) -> T {
        let at = |offset: i64| self.steps().saturating_add_signed(offset * self.num_envs() as i64);
        if is_due(every, at(offsets.start), at(offsets.end)) { change(value) } else { value }
    }
}

/// Array environments inside compiled code.
pub(crate) struct TracedEnvs<'a> {
    envs: &'a ArrayEnvs,
    pub states: EnvStates,
    /// The key for the next step, which [`scan_steps`] supplies.
    key: Option<Key>,
    /// The episodes that the latest step ended.
    scores: Option<Scores>,
}

impl<'a> TracedEnvs<'a> {
    pub fn new(envs: &'a ArrayEnvs, states: EnvStates) -> Self {
        Self { envs, states, key: None, scores: None }
    }
}

impl Environments for TracedEnvs<'_> {
    fn observe(&self) -> (Observations, Array) {
        (self.envs.observe(&self.states), self.states.starts())
    }

    fn step(&mut self, actions: &Array) -> Result<VecStep, VecEnvError> {
        let key = self.key.take().expect("each step of the scan has one key");
        let (states, results, scores) = self.envs.step(self.states.clone(), actions, key);
        self.states = states;
        self.scores = Some(scores);
        Ok(results)
    }

    fn progress(&self, setup: &Setup) -> Array {
        self.states.steps.astype(DType::F32) * setup.progress(setup.num_envs as u64)
    }

    fn if_due<T: Tree>(
        &self,
        every: u64,
        offsets: Range<i64>,
        value: T,
        change: impl Fn(T) -> T,
    ) -> T {
        if offsets.is_empty() {
            return value;
        }
        let [before, after] = [offsets.start, offsets.end].map(|offset| {
            // The counter is a `u32`, which wraps around to subtract.
            let steps = (&self.states.steps + offset as u32) * self.states.scores.lengths.size();
            steps.floor_divide(u32::try_from(every).unwrap_or(u32::MAX))
        });
        let unchanged = || tree::map(&value, Array::clone);
        cond(&after.greater(before), || change(unchanged()), unchanged)
    }
}
