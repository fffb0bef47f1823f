//! Handing a compiled function its parameters once, for many calls.

use std::fmt;

use keyfold_kernels::Runner;

use super::{Compiled, Link, Target};
use crate::trace::is_tracing;
use crate::transform::runs_in_rust;
use crate::{Array, Tree, tree};

/// As [`jit`](crate::jit), for a function of parameters and an input. Once it is bound to
/// parameters, a call costs nothing for them, and other parameters need no new compilation.
///
/// ```
/// # use keyfold_array::{Bindable, prelude::*};
/// let layer = Bindable::new(|weights: Array, x: Array| x.matmul(&weights));
/// let mut bound = layer.bind(Array::ones([3, 2]));
/// assert_eq!(bound(Array::ones([1, 3])), Array::from([[3.0, 3.0]]));
/// ```
pub struct Bindable<P, T, U> {
    function: Box<dyn Fn((P, T)) -> U + Send + Sync>,
    first: Link<(P, T), U>,
}

impl<P, T, U> fmt::Debug for Bindable<P, T, U> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Bindable").finish_non_exhaustive()
    }
}

impl<P: Tree, T: Tree, U: Tree> Bindable<P, T, U> {
    /// It is compiled once for each structure, shapes and types of both arguments.
    pub fn new(function: impl Fn(P, T) -> U + Send + Sync + 'static) -> Self {
        let function = Box::new(move |(parameters, input)| function(parameters, input));
        Self { function, first: Link::new() }
    }

    /// The function of the input alone. It shares `parameters` until it is dropped.
    pub fn bind(&self, parameters: P) -> impl FnMut(T) -> U {
        let mut binding: Option<Binding<P, T, U>> = None;
        move |input| {
            let is_compiled = !runs_in_rust() && !is_tracing();
            if let Some(Binding { compiled, runner: Some(runner), leaves }) = &mut binding
                && is_compiled
                && compiled.takes_part(&compiled.argument.1, *leaves, &input)
            {
                return compiled.run_on(runner, input);
            }
            let argument = (tree::map(&parameters, Array::clone), input);
            if !is_compiled {
                return (self.function)(argument);
            }
            let compiled = Compiled::find(&self.first, &self.function, &argument);
            let result = compiled.run(argument);
            binding = Binding::new(compiled, &parameters);
            result
        }
    }
}

/// A runner that keeps the parameters' `leaves` as its first inputs.
struct Binding<'a, P: Tree, T: Tree, U: Tree> {
    compiled: &'a Compiled<(P, T), U>,
    /// Until it is put back.
    runner: Option<Box<Runner>>,
    leaves: usize,
}

impl<'a, P: Tree, T: Tree, U: Tree> Binding<'a, P, T, U> {
    /// There is none on a GPU, where a call's cost is its launches.
    fn new(compiled: &'a Compiled<(P, T), U>, parameters: &P) -> Option<Self> {
        let Target::Cpu(plan) = &compiled.plan else { return None };
        let (mut runner, leaves) = (compiled.runner(plan), tree::leaves(parameters));
        runner.keep(leaves.iter().map(|leaf| leaf.values("jit").clone()));
        Some(Self { compiled, runner: Some(runner), leaves: leaves.len() })
    }
}

impl<P: Tree, T: Tree, U: Tree> Drop for Binding<'_, P, T, U> {
    fn drop(&mut self) {
        if let Some(mut runner) = self.runner.take() {
            runner.keep([]);
            self.compiled.put_back(runner);
        }
    }
}
