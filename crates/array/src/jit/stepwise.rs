//! A `scan` whose steps its caller takes, so that other code can run between them.

use std::cell::Cell;
use std::fmt;

use keyfold_kernels::Runner;

use super::{Compiled, Link, Target, supply};
use crate::array::Data;
use crate::graph::Graph;
use crate::passes::hoist;
use crate::targets::cpu::compile;
use crate::trace::is_tracing;
use crate::transform::{for_all, runs_in_rust};
use crate::tree::Stack;
use crate::{Array, Tree, default_device, read_back, tree};

type Function<P, X, T, U, Y> = Box<dyn Fn((P, X, T)) -> (U, Y)>;
type Unsplit<P, X, T, U, Y> = Link<(P, X, T), (U, Y)>;
type SplitOf<P, X, T, U, Y> = Option<Box<Split<(P, X, T), (U, Y)>>>;

/// A compiled function for the steps of a loop. It takes parameters, the step's row of what is known
/// beforehand, and an input. It gives an answer, and notes that are stacked.
///
/// A step costs nothing for the parameters, and writes its notes straight into their stack. What
/// follows from the rows alone, such as noise from keys, is computed for all steps at once.
///
/// ```
/// # use keyfold_array::{Stepwise, prelude::*};
/// let walk = Stepwise::new(|pace: Array, key: Key, from: Array| {
///     let stride = pace * random::normal(key, []);
///     (from + &stride, stride)
/// });
/// let mut turns = walk.start(Array::from(0.5), Key::new(0).split::<2>().into());
/// let there = turns.take(Array::from(0.0));
/// assert_eq!(turns.take(there), turns.finish().sum());
/// ```
pub struct Stepwise<P, X, T, U, Y> {
    function: Function<P, X, T, U, Y>,
    /// The function in one piece is for a GPU, where a call's cost is its launches.
    unsplit: Unsplit<P, X, T, U, Y>,
    /// The split function of the latest loop on the CPU.
    split: Cell<SplitOf<P, X, T, U, Y>>,
}

/// A function in two parts: `early` runs once for all `steps`, and `late` at each step.
struct Split<T, U> {
    steps: usize,
    /// The position of the input's first leaf.
    first: usize,
    early: Runner,
    compiled: Compiled<T, U>,
    late: Box<Runner>,
}

/// The loop that [`Stepwise::start`] has begun. [`Stepwise`] has an example.
pub struct StepwiseLoop<'a, P, X, T, U, Y> {
    of: &'a Stepwise<P, X, T, U, Y>,
    parameters: P,
    /// The rows that are left, unless `split` has taken them.
    rows: std::vec::IntoIter<X>,
    split: SplitOf<P, X, T, U, Y>,
    notes: Stack<Y>,
    left: usize,
}

impl<P: Tree, X: Tree, T: Tree, U: Tree, Y: Tree> Stepwise<P, X, T, U, Y> {
    /// It is compiled again whenever the structure, shapes or types of its arguments change.
    pub fn new(function: impl Fn(P, X, T) -> (U, Y) + 'static) -> Self {
        let function = Box::new(move |(parameters, row, input)| function(parameters, row, input));
        Self { function, unsplit: Link::new(), split: Cell::new(None) }
    }

    /// A loop with a step for each of `rows`, which are alike.
    pub fn start(&self, parameters: P, rows: Vec<X>) -> StepwiseLoop<'_, P, X, T, U, Y> {
        let left = rows.len();
        let rows = rows.into_iter();
        StepwiseLoop { of: self, parameters, rows, split: None, notes: Stack::new(left), left }
    }
}

impl<P: Tree, X: Tree, T: Tree, U: Tree, Y: Tree> StepwiseLoop<'_, P, X, T, U, Y> {
    /// The next step's answer. Panics if none is left, or if `input` is unlike the first.
    #[inline]
    #[track_caller]
    pub fn take(&mut self, input: T) -> U {
        self.left = self.left.checked_sub(1).expect("Stepwise: no step is left");
        let Some(split) = &mut self.split else { return self.take_unsplit(input) };
        let Split { compiled, late, first, .. } = &mut **split;
        assert!(
            compiled.takes_part(&compiled.argument.2, *first, &input),
            "Stepwise: an input is unlike the first: {}",
            tree::describe(&input)
        );
        compiled.run_on(late, input, &compiled.result.0)
    }

    /// Like [`Self::take`], from the bytes of the input's leaves to those of the answer's first leaf.
    /// It makes no arrays. Panics unless [`Self::take`] has taken a compiled step on a CPU.
    #[doc(hidden)]
    #[inline]
    #[track_caller]
    pub fn take_bytes(&mut self, leaves: &[&[u8]]) -> &[u8] {
        self.left = self.left.checked_sub(1).expect("Stepwise: no step is left");
        let Split { compiled, late, first, .. } =
            &mut **self.split.as_mut().expect("Stepwise: it is not compiled");
        assert_eq!(leaves.len(), compiled.types.len() - *first);
        let captures = compiled.captures.iter().map(Array::as_bytes);
        late.run_on_bytes(leaves.iter().copied().chain(captures))[0].bytes()
    }

    fn take_unsplit(&mut self, input: T) -> U {
        let Stepwise { function, unsplit, .. } = self.of;
        let row = self.rows.next().expect("each step has a row");
        let argument = (tree::map(&self.parameters, Array::clone), row, input);
        let is_compiled = !runs_in_rust() && !is_tracing();
        if is_compiled
            && tree::leaves(&argument).first().map_or_else(default_device, Array::device).is_cpu()
        {
            return self.split_off(argument);
        }
        let result = match is_compiled {
            true => Compiled::find(unsplit, function, &argument).run(argument),
            false => function(argument),
        };
        read_back(&result);
        self.notes.push(result.1);
        result.0
    }

    /// Does the early part of all steps, and the rest of the first.
    fn split_off(&mut self, argument: (P, X, T)) -> U {
        let steps = self.left + 1;
        let mut split = self.of.split.take();
        split.take_if(|split| split.steps != steps || !split.compiled.takes(&argument));
        let kept = tree::leaves(&argument.0).len();
        let known = kept..kept + tree::leaves(&argument.1).len();
        let first = known.end;
        let split = split.unwrap_or_else(|| {
            let mut early = Graph::default();
            let compiled = Compiled::new(&self.of.function, &argument, |graph| {
                let late;
                [early, late] = hoist(&graph, known);
                late
            });
            let Target::Cpu(plan) = &compiled.plan else { unreachable!("its arguments are there") };
            let early = Runner::emitting(compile(&for_all(&early, steps)).into());
            Box::new(Split { steps, first, early, late: compiled.runner(plan), compiled })
        });
        let Split { early, compiled, late, .. } = &mut **self.split.insert(split);

        let (parameters, row, input) = argument;
        let mut rows = Stack::new(steps);
        [row].into_iter().chain(&mut self.rows).for_each(|row| rows.push(row));
        supply(early, &rows.finish());
        supply(late, &parameters);
        let sliced = early.run().map(|rows| late.push(rows)).count();
        late.keep_for(steps, sliced, tree::leaves(&compiled.result.1).len());
        compiled.run_on(late, input, &compiled.result.0)
    }

    /// The notes of all steps, along a new first axis. Panics unless all have been taken.
    #[track_caller]
    pub fn finish(self) -> Y {
        assert!(self.left == 0, "Stepwise: {} steps have not been taken", self.left);
        let Some(mut split) = self.split else { return self.notes.finish() };
        let mut stacked = split.late.release().into_iter();
        let notes = tree::map(&split.compiled.result.1, |leaf| Array {
            ty: leaf.ty.stacked(split.steps),
            device: split.compiled.device,
            data: Data::Values(stacked.next().expect("there is an output for each leaf")),
        });
        self.of.split.set(Some(split));
        notes
    }
}

impl<P, X, T, U, Y> fmt::Debug for Stepwise<P, X, T, U, Y> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stepwise").finish_non_exhaustive()
    }
}

impl<P, X, T, U, Y> fmt::Debug for StepwiseLoop<'_, P, X, T, U, Y> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StepwiseLoop").field("left", &self.left).finish_non_exhaustive()
    }
}
