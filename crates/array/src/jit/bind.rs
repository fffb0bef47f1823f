//! Handing a compiled function its parameters once, for many calls.

use std::fmt;

use keyfold_kernels::Runner;

use super::{Compiled, Link, Target, supply};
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
    /// The function is compiled once for each structure, shapes and types of both arguments.
    pub fn new(function: impl Fn(P, T) -> U + Send + Sync + 'static) -> Self {
        let function = Box::new(move |(parameters, input)| function(parameters, input));
        Self { function, first: Link::new() }
    }

    /// The function of the input alone. It shares `parameters` until it is dropped.
    pub fn bind(&self, parameters: P) -> impl FnMut(T) -> U {
        let mut binding = Binding::<(P, T), U> { bound: None, leaves: 0 };
        tree::for_each(&parameters, |_| binding.leaves += 1);
        move |input| {
            let argument = |input| (tree::map(&parameters, Array::clone), input);
            if runs_in_rust() || is_tracing() {
                return (self.function)(argument(input));
            }
            if let Some((compiled, runner)) = &mut binding.bound
                && compiled.takes_part(&compiled.argument.1, binding.leaves, &input)
            {
                return compiled.run_on(runner, input, &compiled.result);
            }
            binding.release();
            let argument = argument(input);
            let compiled = Compiled::find(&self.first, &self.function, &argument);
            // On a GPU, a call's cost is its launches.
            let Target::Cpu(plan) = &compiled.plan else { return compiled.run(argument) };
            let (_, runner) = binding.bound.insert((compiled, compiled.runner(plan)));
            supply(runner, &argument.0);
            runner.keep();
            compiled.run_on(runner, argument.1, &compiled.result)
        }
    }
}

/// A runner that keeps the parameters' `leaves` as its first inputs.
struct Binding<'a, T: Tree, U: Tree> {
    bound: Option<(&'a Compiled<T, U>, Box<Runner>)>,
    leaves: usize,
}

impl<T: Tree, U: Tree> Binding<'_, T, U> {
    fn release(&mut self) {
        if let Some((compiled, mut runner)) = self.bound.take() {
            runner.release();
            compiled.put_back(runner);
        }
    }
}

impl<T: Tree, U: Tree> Drop for Binding<'_, T, U> {
    fn drop(&mut self) {
        self.release();
    }
}
