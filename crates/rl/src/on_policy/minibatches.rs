//! Several shuffled passes over a batch.

use keyfold_array::eval_shape;
use keyfold_array::prelude::*;

use super::{Agent, Batch, Iteration};
use crate::optim::Descent;
use crate::{Metrics, SettingError, Task};

/// The loss of a minibatch. A scalar with its metrics converts to it.
#[derive(Clone, Debug)]
pub struct Loss {
    value: Array,
    metrics: Metrics,
    kl: Option<Array>,
}

impl From<(Array, Metrics)> for Loss {
    fn from((value, metrics): (Array, Metrics)) -> Self {
        Self { value, metrics, kl: None }
    }
}

impl Loss {
    /// With how far the policy is from the rollout's: the mean of `kl`, for
    /// [`Minibatches::with_max_kl`] and the log.
    #[must_use]
    pub fn with_kl(self, kl: &Array) -> Self {
        let kl = kl.mean();
        Self { metrics: self.metrics.with("train/approx_kl", kl.clone()), kl: Some(kl), ..self }
    }
}

/// How a rollout is cut up for learning: into steps, or for recurrent networks into sequences.
///
/// ```
/// # use keyfold_rl::{*, array::prelude::*, envs::Space, on_policy::Minibatches};
/// # let task = Task::new(&Space::unbounded([4]), &Space::Discrete(2), &Setup::new(1000, 4))?;
/// // Two passes over 4 x 8 steps, in four minibatches each.
/// let minibatches = Minibatches::new(&task, 8, 2, 4, None)?;
/// let ((), rows) = minibatches.scan((), Key::new(0), |(), rows| ((), rows.clone()));
/// assert_eq!(rows.shape(), [2, 4, 8]);
/// # Ok::<(), SettingError>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Minibatches {
    epochs: usize,
    /// The steps in a rollout and in a minibatch, or for recurrent networks the sequences.
    parts: usize,
    size: usize,
    max_kl: Option<f64>,
}

/// What passes from one minibatch to the next.
#[derive(Tree)]
struct Carry<P> {
    agent: Agent<P>,
    stopped_early: Array,
}

impl Minibatches {
    /// Checks the settings that have these arguments' names. Each pass has `minibatches` of one size, unless a
    /// `minibatch_size` is given; then the steps that are left over make a smaller minibatch.
    pub fn new(
        task: &Task,
        rollout_steps: usize,
        epochs: usize,
        minibatches: usize,
        minibatch_size: Option<usize>,
    ) -> Result<Self, SettingError> {
        let steps = task.check_rollout(rollout_steps)?;
        let (each, what) = match task.setup.network.is_recurrent() {
            true => (
                rollout_steps,
                "sequences of a rollout (`num_envs`), which a recurrent network needs in one piece",
            ),
            false => (1, "steps of a rollout (`num_envs` x `rollout_steps`)"),
        };
        let parts = if task.setup.network.is_recurrent() { task.columns() } else { steps };
        let size = match minibatch_size {
            Some(size) if !size.is_multiple_of(each) => {
                let problem = format!(
                    "is {size}, but a recurrent network needs complete sequences of {each} steps; try {each}"
                );
                return Err(SettingError::new("minibatch_size", problem));
            }
            Some(size) => {
                SettingError::check("minibatch_size", size, 1..=1 << 24)?;
                (size / each).min(parts)
            }
            None => {
                SettingError::check_divides("minibatches", minibatches, parts, what)?;
                parts / minibatches
            }
        };
        SettingError::check("epochs", epochs, 1..=((1 << 20) / parts.div_ceil(size)).max(1))?;
        Ok(Self { epochs, parts, size, max_kl: None })
    }

    /// Has [`Self::descend`] stop at the first minibatch whose [KL](Loss::with_kl) is over a limit.
    #[must_use]
    pub fn with_max_kl(self, max_kl: Option<f64>) -> Self {
        Self { max_kl, ..self }
    }

    /// The number of full minibatches in a pass.
    pub fn count(&self) -> usize {
        self.parts / self.size
    }

    /// Carries `state` over each minibatch's `i32[n]` positions, for [`Batch::select`]. The outputs
    /// are stacked as `[epochs, minibatches, ...]`.
    #[track_caller]
    pub fn scan<S: Tree, Y: Tree>(
        &self,
        state: S,
        key: Key,
        body: impl Fn(S, &Array) -> (S, Y),
    ) -> (S, Y) {
        let in_full = self.count() * self.size;
        let epoch = |state, key: Key| {
            let order = random::permutation(key, self.parts);
            let rows = order.get(s![..in_full]).reshape([self.count(), self.size]);
            let (state, outputs) = scan(state, rows, |state, rows| body(state, &rows));
            if in_full == self.parts {
                return (state, outputs);
            }
            let (state, last) = body(state, &order.get(s![in_full..]));
            let append = |outputs: &Array, last: &Array| {
                Array::concatenate(&[outputs, &last.expand_dims(0)], 0)
            };
            (state, tree::zip_map(&outputs, &last, append))
        };
        scan(state, key.split_batch(self.epochs), epoch)
    }

    /// One step down `loss` for each minibatch of `batch`, and the means of the metrics.
    #[track_caller]
    pub fn descend<P: Tree>(
        &self,
        agent: Agent<P>,
        batch: &Batch,
        iteration: &Iteration,
        loss: impl Fn(&mut P, &Batch) -> Loss,
    ) -> (Agent<P>, Metrics) {
        let step = |before: &Agent<P>, rows: &Array| {
            let minibatch = batch.select(rows);
            let mut agent = tree::map(before, Array::clone);
            let Descent { aux: (metrics, kl), grad_norm, .. } =
                agent.optimizer.descend(&mut agent.params, &iteration.learning_rate, |params| {
                    let Loss { value, metrics, kl } = loss(params, &minibatch);
                    (value, (metrics, kl))
                });
            let mut stopped_early = Array::from(false);
            if let Some((kl, limit)) = kl.zip(self.max_kl) {
                stopped_early = !kl.less_equal(limit);
                agent = tree::zip_map(before, &agent, |old, new| where_(&stopped_early, old, new));
            }
            (Carry { agent, stopped_early }, metrics.with("train/grad_norm", grad_norm))
        };
        let step_unless_stopped = |carry: Carry<P>, rows: &Array| {
            let attempt = || step(&carry.agent, rows);
            let skip = || (tree::map(&carry, Array::clone), eval_shape(|()| attempt().1)(()));
            let (next, metrics) = match self.max_kl {
                Some(_) => cond(&carry.stopped_early, skip, attempt),
                None => attempt(),
            };
            (next, (metrics, !&carry.stopped_early))
        };

        let start = Carry { agent, stopped_early: false.into() };
        let (end, (metrics, were_run)) =
            self.scan(start, iteration.key.clone(), step_unless_stopped);
        let run_count = were_run.sum();
        let means = tree::map(&metrics, |values| values.sum() / &run_count);
        (end.agent, means.with("train/minibatches_seen", run_count))
    }
}
