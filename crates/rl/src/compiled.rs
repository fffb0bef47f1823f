//! Iterations that are one compiled function, their environments included.

use std::rc::Rc;

use keyfold_array::prelude::*;
use keyfold_array::{
    Call, CallResult, Graph, Stackable, default_device, jit_on, make_graph, read_back,
};
use keyfold_envs::VecEnv;
use keyfold_envs::arrays::Scores;

use crate::{Compiled, Metrics, TrainError};

/// What an [`Algorithm`](crate::Algorithm) can do if each of its iterations is one compiled function.
pub trait CompiledSteps<S> {
    /// The iteration that follows `state` and the run's `steps`, as a call that a stack can make.
    fn begin(&self, state: S, steps: u64) -> (Call, PendingStep<S>);

    /// That iteration as a graph, once it is like all later iterations.
    fn trace(&self, state: &S, steps: u64) -> Option<TracedIteration>;
}

type Finish<S> = Box<dyn FnOnce(&CallResult, &mut VecEnv) -> Result<(S, Metrics), TrainError>>;

/// The rest of an iteration whose call has yet to be made, from [`CompiledSteps::begin`].
pub struct PendingStep<S>(Finish<S>);

impl<S> PendingStep<S> {
    /// The next state and the metrics. `envs` count the iteration's steps and episodes.
    pub(crate) fn finish(
        self,
        result: &CallResult,
        envs: &mut VecEnv,
    ) -> Result<(S, Metrics), TrainError> {
        self.0(result, envs)
    }

    /// Has `change` applied to the next state and the metrics.
    pub fn map<T>(self, change: impl FnOnce(S, Metrics) -> (T, Metrics) + 'static) -> PendingStep<T>
    where
        S: 'static,
    {
        PendingStep(Box::new(move |result, envs| {
            self.finish(result, envs).map(|(state, metrics)| change(state, metrics))
        }))
    }
}

impl<S> std::fmt::Debug for PendingStep<S> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("PendingStep").finish_non_exhaustive()
    }
}

/// An iteration of training as a pure function, from [`Trainer::trace`](crate::Trainer::trace).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TracedIteration {
    /// The function from the state to the next state and the metrics.
    pub graph: Graph,
    /// The leaves of the state that it starts from, with their names.
    pub state: Vec<(String, Array)>,
    /// The names of the graph's outputs after the next state. The metrics come first. Then come the
    /// `[T, N]` `returns` and `lengths` of the episodes that each step ended, which are 0 elsewhere.
    pub news: Vec<String>,
    /// The environment steps that the iteration takes.
    pub steps: u64,
}

/// An iteration from one state `S` to the next. It computes on the device that is the default when it
/// is made. A state's arrays name the CPU as their device, but stay on a GPU until they are read.
pub(crate) struct CompiledIteration<S> {
    function: Rc<dyn Fn(S) -> (S, Metrics, Scores)>,
    alone: Compiled<S, (S, HostValues)>,
    stacked: Rc<Stackable<S, (S, HostValues)>>,
}

impl<S: Tree + 'static> CompiledIteration<S> {
    /// `function` gives the next state, the metrics and the `[T, N]` scores.
    pub fn new(function: impl Fn(S) -> (S, Metrics, Scores) + 'static) -> Self {
        let function = Rc::new(function);
        let shared = function.clone();
        let with_host_values = move |state| {
            let (state, metrics, scores) = shared(state);
            let are_finite = all_finite(tree::leaves_of(&state, tree::Kind::Trained));
            (state, HostValues::new(metrics, scores, are_finite))
        };
        let alone = Box::new(jit_on(default_device(), with_host_values.clone()));
        Self { function, alone, stacked: Stackable::new(default_device(), with_host_values).into() }
    }

    /// Takes an iteration. `envs` count its steps and episodes.
    pub fn run(&self, state: S, envs: &mut VecEnv) -> Result<(S, Metrics), TrainError> {
        let (state, for_host) = (self.alone)(state);
        Ok((state, for_host.read(envs)?))
    }

    /// As [`Self::run`], in two halves.
    pub fn begin(&self, state: S) -> (Call, PendingStep<S>) {
        let stacked = self.stacked.clone();
        let finish = move |result: &CallResult, envs: &mut VecEnv| {
            let (state, for_host) = stacked.finish(result);
            Ok((state, for_host.read(envs)?))
        };
        (self.stacked.begin(state), PendingStep(Box::new(finish)))
    }

    pub fn trace(&self, state: S) -> TracedIteration {
        let leaves = tree::named_leaves(&state);
        let outputs = std::cell::Cell::default();
        let graph = make_graph(|state| {
            let (state, metrics, scores) = (self.function)(state);
            let names = metrics.names().chain(["returns", "lengths"]).map(String::from).collect();
            outputs.set((names, scores.lengths.size() as u64));
            (state, metrics, scores)
        })(state);
        let (news, steps) = outputs.take();
        TracedIteration { graph, state: leaves, news, steps }
    }
}

/// All that the host reads after an iteration, in one array so that it takes one transfer.
#[derive(Tree)]
struct HostValues {
    /// The metrics without their values.
    metrics: Metrics,
    /// The scores' returns and lengths, whether the parameters are finite, and the metrics' values.
    values: Array,
    #[tree(static)]
    scores_shape: [usize; 2],
}

impl HostValues {
    fn new(mut metrics: Metrics, scores: Scores, are_finite: Array) -> Self {
        let scores_shape = [0, 1].map(|axis| scores.lengths.shape()[axis]);
        let parts =
            [scores.returns, scores.lengths, are_finite].into_iter().chain(metrics.take_values());
        let parts: Vec<Array> = parts.map(|part| part.astype(DType::F32).ravel()).collect();
        Self { metrics, values: Array::concatenate(&parts, 0), scores_shape }
    }

    /// Has `envs` count the episodes, and gives the metrics unless the run has diverged.
    fn read(self, envs: &mut VecEnv) -> Result<Metrics, TrainError> {
        read_back(&self.values);
        let steps = self.scores_shape.iter().product();
        let (returns, rest) = self.values.as_slice::<f32>().split_at(steps);
        let (lengths, rest) = rest.split_at(steps);
        let lengths: Vec<i32> = lengths.iter().map(|&length| length as i32).collect();
        envs.count(&Scores::new(
            Array::from_slice(returns, self.scores_shape),
            Array::from_slice(&lengths, self.scores_shape),
        ));
        let metrics =
            self.metrics.with_values(rest[1..].iter().map(|&value| value.into()).collect());
        metrics.check(rest[0] == 1.0, envs.steps()).map(|()| metrics)
    }
}

/// `bool[]`: whether every element of `arrays` is finite.
pub(crate) fn all_finite(arrays: Vec<Array>) -> Array {
    arrays.iter().fold(true.into(), |all: Array, array| all & array.isfinite().all())
}
