use keyfold_array::{Array, DType, Tree, cond, scan, tree, vmap, where_};
use keyfold_envs::{Observations, VecStep};

/// About how many rows go through a network together without leaving the processor's cache.
const PIECE: usize = 512;

/// Of `count` positions that are spread evenly over the set flags of `exists`, those at `indices`.
fn evenly(exists: &Array, indices: &Array, count: &Array) -> Array {
    let existing = exists.astype(DType::I32).sum();
    let ranks =
        indices.astype(DType::F32) * (existing.astype(DType::F32) / count.astype(DType::F32));
    (!exists)
        .astype(DType::I32)
        .argsort(0)
        .get(ranks.astype(DType::I32).clip(0, (existing - 1).maximum(0)))
}

/// For each of the flags `exists`, in their shape: its own flat position if it is set, and otherwise
/// the position of a set flag that stands in for it. The stand-ins are spread evenly.
pub(crate) fn with_stand_ins(exists: &Array) -> Array {
    let flat = exists.ravel();
    let missing = (!&flat).astype(DType::I32);
    let stand_ins = evenly(&flat, &(missing.cumsum(0) - 1), &missing.sum().maximum(1));
    where_(&flat, Array::arange(flat.size()), stand_ins).reshape(exists.shape())
}

/// `T` consecutive steps of `N` agents, which joins collecting to learning. The leaves are
/// `[T, N, ...]`, with the agents of each environment side by side. [`collect`](crate::collect()) has an
/// example, in which each environment has one agent.
#[derive(Clone, Debug, Tree)]
#[non_exhaustive]
pub struct Rollout<X> {
    /// What the agent saw.
    pub observations: Observations,
    /// The actions that the agent took.
    pub actions: Array,
    /// What else the agent noted while acting.
    pub extras: X,
    /// What the actions led to.
    pub results: VecStep,
    /// `bool[T, N]`: the rows that exist, unless all do. An agent has no row at a step where it does
    /// not act.
    pub exists: Option<Array>,
    /// `[N, length]`: a recurrent actor's state before the first step.
    pub actor_state: Option<Array>,
    /// The number of agents in each environment.
    #[tree(static)]
    pub agents: usize,
    /// Whether at most one agent of each environment acts in a step.
    #[tree(static)]
    pub take_turns: bool,
}

impl<X> Rollout<X> {
    /// The steps of environments that have one agent each, which acts at every step.
    pub fn new(observations: Observations, actions: Array, extras: X, results: VecStep) -> Self {
        Self {
            observations,
            actions,
            extras,
            results,
            exists: None,
            actor_state: None,
            agents: 1,
            take_turns: false,
        }
    }

    /// Gives a tree's `[T, N, ...]` leaves their agent axis, as `[T, envs, agents, ...]`.
    #[track_caller]
    pub fn by_agent<T: Tree>(&self, steps: &T) -> T {
        tree::map(steps, |leaf| {
            let (leading, rest) = leaf.shape().split_at(2);
            leaf.reshape([&[leading[0], leading[1] / self.agents, self.agents], rest].concat())
        })
    }

    /// Moves each agent's rows that [exist](Self::exists) to the front, so that the next row is the
    /// agent's next step. The agent's last row counts as truncated, so that a return ends there.
    ///
    /// ```
    /// # use keyfold_rl::{Rollout, array::prelude::*, envs::VecStep};
    /// let steps = Array::from([[1.0], [2.0], [3.0]]);
    /// let never = steps.less(0);
    /// let results = VecStep::new(steps.clone(), steps.clone(), never.clone(), never);
    /// let mut rollout = Rollout::new(steps.clone().into(), steps.clone(), (), results);
    /// rollout.exists = Some(Array::from([[true], [false], [true]]));
    /// let packed = rollout.packed();
    /// assert_eq!(packed.results.rewards.get(s![..2, 0]), Array::from([1.0, 3.0]));
    /// assert_eq!(packed.results.truncated.ravel(), Array::from([false, true, false]));
    /// assert_eq!(packed.existing_rows(), Some(Array::from([0, 0, 1])));
    /// ```
    #[must_use]
    pub fn packed(mut self) -> Self
    where
        X: Tree,
    {
        let Some(exists) = &self.exists else { return self };
        let columns = exists.shape()[1];
        let rows = (!exists).astype(DType::I32).argsort(0) * columns + Array::arange(columns);
        let actor_state = self.actor_state.take();
        let mut packed = tree::map(&self, |leaf| self.as_rows(leaf).get(&rows));
        if let Some(exists) = &packed.exists {
            let is_last = exists & !exists.roll(-1, 0).into_at(-1).set(false);
            packed.results.truncated |= is_last & !&packed.results.terminated;
        }
        Self { actor_state, ..packed }
    }

    /// The positions of the rows that [exist](Self::exists), unless all do. They are `i32[T * N]`, or
    /// one for each step of each environment if the agents take turns. Positions are repeated evenly
    /// to fill the array, so that a batch of them keeps its shape.
    pub fn existing_rows(&self) -> Option<Array> {
        let exists = self.exists.as_ref()?.ravel();
        let count = exists.size() / if self.take_turns { self.agents } else { 1 };
        Some(evenly(&exists, &Array::arange(count), &(count as f64).into()))
    }

    /// Merges the first two axes of a tree's `[T, N, ...]` leaves, so that each step has a row.
    #[track_caller]
    pub fn as_rows<T: Tree>(&self, steps: &T) -> T {
        let rows = self.results.rewards.size();
        tree::map(steps, |leaf| leaf.reshape([&[rows], &leaf.shape()[2..]].concat()))
    }

    /// The `[T, N]` values of [`Self::observations`], by a `critic` that takes any leading axes. On
    /// a CPU the critic gets a few steps at a time, which stay in the cache.
    pub fn values(&self, critic: impl Fn(&Observations) -> Array) -> Array {
        let rewards = &self.results.rewards;
        let [steps, envs] = [0, 1].map(|axis| rewards.shape()[axis]);
        if rewards.size() <= PIECE || !rewards.device().is_cpu() {
            return critic(&self.observations);
        }
        let each = (1..=PIECE / envs).rev().find(|&each| steps.is_multiple_of(each)).unwrap_or(1);
        let pieces = tree::map(&self.observations, |leaf| {
            leaf.reshape([&[steps / each, each], &leaf.shape()[1..]].concat())
        });
        scan((), pieces, |(), piece| ((), critic(&piece))).1.reshape([steps, envs])
    }

    /// The value of the observation that each step led to, `[T, N]`, for the steps that did not
    /// terminate. `values` are those of [`Self::observations`]. `critic` maps `[N, ...]`
    /// observations, and that step's row of any `[T, ...]` `states`, to `[N]`.
    ///
    /// That value is mostly the next row of `values`, so on a CPU `critic` runs only on the last
    /// step and on steps that a time limit cut off. A GPU values every step, which is faster than a
    /// branch.
    pub fn next_values<S: Tree>(
        &self,
        values: &Array,
        states: S,
        critic: impl Fn(&Observations, S) -> Array,
    ) -> Array {
        let steps = (self.results.next_observations.clone(), states);
        if !values.device().is_cpu() {
            return vmap(|(next, state)| critic(&next, state))(steps);
        }
        let is_unknown = self.results.truncated.any_axis(1).into_at(-1).set(true);
        let pick = |(), (is_unknown, (next, state), known): (Array, (Observations, S), Array)| {
            ((), cond(&is_unknown, || critic(&next, state), || known))
        };
        scan((), (is_unknown, steps, values.roll(-1, 0)), pick).1
    }
}
