//! Iterations that are one compiled function, their environments included.

use std::rc::Rc;

use keyfold_array::prelude::*;
use keyfold_array::{Graph, default_device, jit_on, make_graph, read_back};
use keyfold_envs::VecEnv;
use keyfold_envs::arrays::Scores;

use crate::{Compiled, Metrics};

/// An iteration of training as a pure function, from [`Trainer::trace`](crate::Trainer::trace).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TracedIteration {
    /// From the state to the next one and the news.
    pub graph: Graph,
    /// The leaves of the state that it starts from, with their names.
    pub state: Vec<(String, Array)>,
    /// The names of the outputs that follow the next state: the metrics, and then the `[T, N]`
    /// `returns` and `lengths` of the episodes that each step ended, which are 0 for the others.
    pub news: Vec<String>,
    /// The environment steps that it takes.
    pub steps: u64,
}

/// What an iteration tells the host.
pub(crate) struct News {
    pub metrics: Metrics,
    /// `[T, N]`.
    pub scores: Scores,
}

/// The news and whether the parameters are finite, as one array, so that they are one transfer.
#[derive(Tree)]
struct Packed {
    values: Array,
    /// Without their values.
    metrics: Metrics,
    #[tree(static)]
    shape: Vec<usize>,
}

impl Packed {
    fn new(News { mut metrics, scores }: News, are_finite: Array) -> Self {
        let shape = scores.lengths.shape().to_vec();
        let parts =
            [scores.returns, scores.lengths, are_finite].into_iter().chain(metrics.take_values());
        let parts: Vec<Array> = parts.map(|part| part.astype(DType::F32).ravel()).collect();
        Self { values: Array::concatenate(&parts, 0), metrics, shape }
    }

    fn open(self) -> (News, bool) {
        read_back(&self.values);
        let steps = self.shape.iter().product();
        let (returns, rest) = self.values.as_slice::<f32>().split_at(steps);
        let (lengths, rest) = rest.split_at(steps);
        let lengths: Vec<i32> = lengths.iter().map(|&length| length as i32).collect();
        let scores = Scores::new(
            Array::from_slice(returns, &self.shape[..]),
            Array::from_slice(&lengths, &self.shape[..]),
        );
        let metrics =
            self.metrics.with_values(rest[1..].iter().map(|&value| value.into()).collect());
        (News { metrics, scores }, rest[0] == 1.0)
    }
}

/// An iteration from one state `S` to the next. It computes on what is the default device when it is
/// made, and states count as the CPU's.
pub(crate) struct Whole<S> {
    function: Rc<dyn Fn(S) -> (S, News)>,
    compiled: Compiled<S, (S, Packed)>,
}

impl<S: Tree + 'static> Whole<S> {
    pub fn new(function: impl Fn(S) -> (S, News) + 'static) -> Self {
        let function = Rc::new(function);
        let own = function.clone();
        let compiled = jit_on(default_device(), move |state| {
            let (state, news) = own(state);
            let are_finite = all_finite(tree::leaves_of(&state, tree::Kind::Trained));
            (state, Packed::new(news, are_finite))
        });
        Self { function, compiled: Box::new(compiled) }
    }

    /// Takes one, whose steps and episodes `envs` count.
    pub fn run(&self, state: S, envs: &mut VecEnv) -> Result<(S, Metrics), crate::TrainError> {
        let (state, packed) = (self.compiled)(state);
        let (News { metrics, scores }, are_finite) = packed.open();
        envs.count(&scores);
        metrics.check(are_finite, envs.steps()).map(|()| (state, metrics))
    }

    pub fn trace(&self, state: S) -> TracedIteration {
        let (leaves, found) = (tree::named_leaves(&state), std::cell::Cell::default());
        let graph = make_graph(|state| {
            let (state, News { metrics, scores }) = (self.function)(state);
            let names = metrics.names().chain(["returns", "lengths"]).map(String::from).collect();
            found.set((names, scores.lengths.size() as u64));
            (state, metrics, scores)
        })(state);
        let (news, steps) = found.take();
        TracedIteration { graph, state: leaves, news, steps }
    }
}

/// `bool[]`.
pub(crate) fn all_finite(arrays: Vec<Array>) -> Array {
    arrays.iter().fold(true.into(), |all: Array, array| all & array.isfinite().all())
}
