use keyfold_array::{Array, Tree, cond, scan, tree, vmap};
use keyfold_envs::{Observations, VecStep};

/// About how many rows go through a network together without leaving the processor's cache.
const PIECE: usize = 512;

/// `T` consecutive steps of `N` environments. Every leaf is `[T, N, ...]`.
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
}

impl<X> Rollout<X> {
    /// The same steps with other `extras`.
    pub(crate) fn with_extras<Y>(self, extras: Y) -> Rollout<Y> {
        let Self { observations, actions, results, .. } = self;
        Rollout { observations, actions, extras, results }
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
