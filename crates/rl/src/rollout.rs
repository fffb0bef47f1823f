use keyfold_array::{Array, Tree, cond, read_back, scan, tree, vmap};
use keyfold_envs::{VecEnv, VecEnvError, VecStep};

/// `T` consecutive steps of `N` environments. Every leaf is `[T, N, ...]`.
#[derive(Clone, Debug, Tree)]
#[non_exhaustive]
pub struct Rollout<X> {
    /// What the agent saw.
    pub observations: Array,
    /// What it did.
    pub actions: Array,
    /// What else it noted while acting.
    pub extras: X,
    /// What that led to.
    pub results: VecStep,
}

impl<X> Rollout<X> {
    /// The value of the observation that each step led to, `[T, N]`, for the steps that did not
    /// terminate. `values` are those of [`Self::observations`], and `critic` maps `[N, ...]` to `[N]`.
    ///
    /// It is mostly the next row of `values`, so on a CPU `critic` runs only on the last step and on
    /// those that a time limit cut off. A GPU does them all sooner than it could be asked which.
    pub fn next_values(&self, values: &Array, critic: impl Fn(&Array) -> Array) -> Array {
        if !values.device().is_cpu() {
            return vmap(|next| critic(&next))(self.results.next_observations.clone());
        }
        let is_unknown = self.results.truncated.any_axis(1).into_at(-1).set(true);
        let rows = (is_unknown, self.results.next_observations.clone(), values.roll(-1, 0));
        let pick = |(), (is_unknown, next, known): (Array, Array, Array)| {
            ((), cond(&is_unknown, || critic(&next), || known))
        };
        scan((), rows, pick).1
    }
}

/// Takes `steps` steps in `envs`. `act` maps observations `[N, ...]` to actions and any extras.
///
/// ```
/// # use keyfold_rl::{array::prelude::*, collect, envs::*};
/// let mut envs = VecEnv::new(&EnvFactory::new(|| Ok(CartPole::v1())), 2, Key::new(0))?;
/// let rollout = collect(&mut envs, 5, |_| (Array::from([0, 1]), ()))?;
/// assert_eq!(rollout.observations.shape(), [5, 2, 4]);
/// # Ok::<(), VecEnvError>(())
/// ```
///
/// # Panics
/// If `steps` is 0, or the extras change their shapes.
#[track_caller]
pub fn collect<X: Tree>(
    envs: &mut VecEnv,
    steps: usize,
    mut act: impl FnMut(Array) -> (Array, X),
) -> Result<Rollout<X>, VecEnvError> {
    let (mut columns, mut last) = (Vec::<Vec<u8>>::new(), None);
    for _ in 0..steps {
        let observations = envs.observations().clone();
        let choice = act(observations.clone());
        read_back(&choice);
        let (actions, extras) = choice;
        let results = envs.step(&actions)?;
        let mut column = 0;
        tree::for_each(last.insert(Rollout { observations, actions, extras, results }), |leaf| {
            if column == columns.len() {
                columns.push(Vec::with_capacity(steps * leaf.as_bytes().len()));
            }
            columns[column].extend_from_slice(leaf.as_bytes());
            column += 1;
        });
    }
    let Some(last) = last else { panic!("collect: a rollout has at least one step") };
    let mut columns = columns.iter();
    Ok(tree::map(&last, |leaf| {
        let bytes = columns.next().expect("each leaf has a column");
        Array::from_bytes(bytes, [&[steps], leaf.shape()].concat(), leaf.dtype())
    }))
}
