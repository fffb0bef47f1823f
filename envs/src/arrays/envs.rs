//! A batch of an array environment, without its type.

use std::sync::Arc;

use keyfold_array::prelude::*;
use keyfold_array::{eval_shape, with_default_device};

use super::single::Compiled;
use super::{ArrayEnv, ArrayStep};
use crate::{EnvError, Frame, Observations, Space, VecStep};

/// Copies of an [`ArrayEnv`], with a time limit. When an episode ends, the next starts within the
/// same step. The methods are pure, so they work inside `jit`, `scan` and `vmap`.
///
/// ```
/// # use keyfold_envs::{*, array::prelude::*};
/// let envs = ArrayEnvs::new(arrays::CartPole::default())?.time_limit(3);
/// let push = |states, key| {
///     let (states, _step, scores) = envs.step(states, &Array::from([0, 1]), key);
///     (states, scores.returns)
/// };
/// let (_, returns) = scan(envs.reset(Key::new(0), 2), Key::new(1).split_batch(3), push);
/// assert_eq!(returns.get(-1), Array::from([3.0, 3.0]));
/// # Ok::<(), EnvError>(())
/// ```
#[derive(Clone)]
pub struct ArrayEnvs {
    pub(super) env: Arc<dyn ArrayEnv<State = Vec<Array>>>,
    pub(super) compiled: Arc<Compiled>,
    pub(super) limit: u64,
    ignores_masks: bool,
}

/// The state of `N` environments.
#[derive(Clone, Debug, Tree)]
#[non_exhaustive]
pub struct EnvStates {
    own: Vec<Array>,
    /// The current episodes.
    pub scores: Scores,
    /// `u32[]`: the steps that each environment has taken in all.
    #[tree(rename = "turns")]
    pub steps: Array,
}

/// The score of one episode in each of `N` environments.
#[derive(Clone, Debug, Tree)]
#[non_exhaustive]
pub struct Scores {
    /// `f32[N]`: each episode's sum of rewards.
    pub returns: Array,
    /// `i32[N]`: each episode's number of steps.
    pub lengths: Array,
}

impl ArrayEnvs {
    /// Copies of `env` with no time limit. It is an error if `env` breaks its spaces, or if a step
    /// changes the shapes or types of the state.
    pub fn new<E: ArrayEnv>(env: E) -> Result<Self, EnvError> {
        let like = with_default_device(Device::default(), || check(&env))?;
        let env: Arc<dyn ArrayEnv<State = _>> = Arc::new(Leaves { env, like });
        Ok(Self { compiled: Compiled::of(&env).into(), env, limit: u64::MAX, ignores_masks: false })
    }

    /// Truncates episodes after `steps` steps. Panics if `steps` is 0.
    #[must_use]
    #[track_caller]
    pub fn time_limit(self, steps: u64) -> Self {
        assert!(steps > 0, "time_limit: an episode has at least 1 step");
        Self { limit: self.limit.min(steps), ..self }
    }

    pub(crate) fn without_masks(self) -> Self {
        Self { ignores_masks: true, ..self }
    }

    /// The states of `count` new episodes.
    pub fn reset(&self, key: Key, count: usize) -> EnvStates {
        let scores = Scores {
            returns: Array::zeros([count]),
            lengths: Array::zeros_as([count], DType::I32),
        };
        let own = jit(vmap(|key| self.env.reset(key)))(key.split_batch(count));
        EnvStates { own, scores, steps: 0u32.into() }
    }

    /// `[N, ...]`: the observations that the next actions respond to.
    pub fn observe(&self, states: &EnvStates) -> Observations {
        self.observations(&states.own, &states.scores)
    }

    fn observations(&self, own: &[Array], scores: &Scores) -> Observations {
        // The scores give the batch its length, even if the state has no leaves.
        let observe = |(own, _): (Vec<Array>, Array)| self.env.observe(&own);
        let mut observed = vmap(observe)((own.into(), scores.lengths.clone()));
        observed.mask.take_if(|_| self.ignores_masks);
        observed
    }

    /// The next states, what the `[N, ...]` actions led to before any reset, and the scores of the
    /// episodes that ended. The score of an episode that continues is 0.
    #[track_caller]
    pub fn step(
        &self,
        states: EnvStates,
        actions: &Array,
        key: Key,
    ) -> (EnvStates, VecStep, Scores) {
        let EnvStates { own, scores, steps } = states;
        let keys = vmap(Key::split)(key.split_batch(scores.lengths.size()));
        let advance = |(own, action, [for_step, for_reset]): (_, Array, [Key; 2])| {
            (self.env.step(own, &action, for_step), self.env.reset(for_reset))
        };
        let (ArrayStep { state, reward, terminated }, fresh) =
            vmap(advance)((own, actions.clone(), keys));

        let so_far = Scores { returns: scores.returns + &reward, lengths: scores.lengths + 1 };
        let is_late = so_far.lengths.greater_equal(self.limit.min(i32::MAX as u64));
        let mut seen = self.observations(&state, &so_far);
        // A terminal state may allow no action, but the learner may still compute its value.
        seen.mask = seen.mask.map(|mask| &mask | !mask.any_axis(keepdims(1)));
        let step = VecStep::new(reward, seen, terminated, is_late);
        let ended = step.ended();
        let restarted = |fresh: &Array, old: &Array| {
            where_(ended.reshape([ended.shape(), &vec![1; old.ndim() - 1]].concat()), fresh, old)
        };
        let scores = tree::map(&so_far, |total| where_(&ended, 0, total));
        let next =
            EnvStates { own: tree::zip_map(&fresh, &state, restarted), scores, steps: steps + 1 };
        (next, step, tree::map(&so_far, |total| where_(&ended, total, 0)))
    }
}

impl Scores {
    /// Scores with these fields.
    pub fn new(returns: Array, lengths: Array) -> Self {
        Self { returns, lengths }
    }
}

impl EnvStates {
    /// `bool[N]`: whether each environment has just begun an episode.
    pub fn starts(&self) -> Array {
        self.scores.lengths.equal(0)
    }
}

impl std::fmt::Debug for ArrayEnvs {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("ArrayEnvs").field("limit", &self.limit).finish_non_exhaustive()
    }
}

fn form(tree: &impl Tree) -> String {
    let leaf = |(path, leaf): (String, Array)| {
        format!("{path} {}{:?}", leaf.dtype(), leaf.shape()).trim().to_owned()
    };
    tree::named_leaves(tree).into_iter().map(leaf).collect::<Vec<_>>().join(", ")
}

/// A state of zeros, if everything that `env` returns has the right shape and type.
fn check<E: ArrayEnv>(env: &E) -> Result<E::State, EnvError> {
    let observations = env.observation_space();
    let actions = env.action_space();
    Space::check(&observations, &actions)?;
    let first = eval_shape(|key| env.reset(key))(Key::new(0));
    let state = || tree::map(&first, Array::clone);
    let action = Array::zeros_as(actions.flat().shape(), actions.flat().dtype());
    let step = eval_shape(|(state, action, key)| env.step(state, &action, key))((
        state(),
        action,
        Key::new(0),
    ));
    let seen = eval_shape(|state| env.observe(&state))(state());
    let mask = seen.mask.as_ref().map(|_| Array::full([actions.choices()], true));
    for (what, found, wanted) in [
        ("the state after a step", form(&step.state), form(&first)),
        ("the reward", form(&step.reward), "f32[]".into()),
        ("`terminated`", form(&step.terminated), "bool[]".into()),
        ("the observation", form(&seen), form(&Observations::zeros(&observations).with_mask(mask))),
    ] {
        ensure!(found == wanted, "{what} is {found}, but must be {wanted}");
    }
    Ok(first)
}

/// An environment whose state is the list of its leaves.
struct Leaves<E: ArrayEnv> {
    env: E,
    like: E::State,
}

impl<E: ArrayEnv> ArrayEnv for Leaves<E> {
    type State = Vec<Array>;

    fn observation_space(&self) -> Space {
        self.env.observation_space()
    }

    fn action_space(&self) -> Space {
        self.env.action_space()
    }

    fn reset(&self, key: Key) -> Vec<Array> {
        tree::leaves(&self.env.reset(key))
    }

    fn step(&self, state: Vec<Array>, action: &Array, key: Key) -> ArrayStep<Vec<Array>> {
        let ArrayStep { state, reward, terminated } =
            self.env.step(tree::with_leaves(&self.like, state), action, key);
        ArrayStep { state: tree::leaves(&state), reward, terminated }
    }

    fn observe(&self, state: &Vec<Array>) -> Observations {
        self.env.observe(&tree::with_leaves(&self.like, state.clone()))
    }

    fn render(&self, state: &Vec<Array>) -> Option<Frame> {
        self.env.render(&tree::with_leaves(&self.like, state.clone()))
    }
}
