//! Functions with a gradient rule of the caller's own.

use std::cell::Cell;
use std::panic::Location;

use super::{Traced, replay, trace_tree, types_of};
use crate::device::Restore;
use crate::graph::Graph;
use crate::primitives::{CustomGradient, bind_all};
use crate::trace::{is_tracing, trace};
use crate::{Array, Tree, tree, with_default_device};

thread_local! {
    /// How many rules this thread is tracing, each inside the one before.
    static DEPTH: Cell<usize> = const { Cell::new(0) };
}

/// A function that computes `forward`, and that [`grad`](crate::grad) differentiates with
/// `backward`.
///
/// `forward` returns the result and the residuals, which are whatever `backward` needs. `backward`
/// takes the residuals and the result's cotangent, which has the result's shapes and types. It
/// returns the argument's cotangent, which must have the argument's structure, shapes and types.
/// The cotangent of an integer result is zero, and the cotangent of an integer argument is ignored.
///
/// ```
/// # use keyfold_array::prelude::*;
/// let clip_gradient = custom_vjp(|x: Array| (x, ()), |(), cotangent: Array| cotangent.clip(-1, 1));
/// let loss = |x: Array| clip_gradient(x).square().sum();
/// assert_eq!(grad(loss)(Array::from([0.25, 3.0])), Array::from([0.5, 1.0]));
/// ```
///
/// A second derivative differentiates `backward`, and the part of `forward` that computes the
/// residuals. A residual that is also a leaf of the result is differentiated with `backward` again,
/// so `forward` may use a [`while_loop`](crate::while_loop).
///
/// # Panics
/// If `backward` returns other shapes or types than the argument's, or if `forward` captures an
/// array that is being differentiated.
#[track_caller]
pub fn custom_vjp<T: Tree, U: Tree, R: Tree>(
    forward: impl Fn(T) -> (U, R),
    backward: impl Fn(R, U) -> T,
) -> impl Fn(T) -> U {
    // A closure cannot panic at its caller's line, so its messages say where it was made.
    let caller = Location::caller();
    move |argument| {
        // `grad` always traces, so a call outside a trace is never differentiated.
        if !is_tracing() {
            return forward(argument).0;
        }
        let mut arguments = tree::leaves(&argument);
        let Traced { graph, mut captures, result: (result, residuals), device } =
            trace_tree("custom_vjp", &argument, types_of(&arguments), &forward);
        let inputs = [&arguments[..], &captures].concat();
        let mut results = with_default_device(device, || replay(&graph, inputs));
        let saved = results.split_off(tree::leaves(&result).len());

        let trace_rule = || {
            let _restore = Restore::set(&DEPTH, DEPTH.get() + 1);
            trace([types_of(&results), types_of(&results)].concat(), |mut cotangents| {
                let results = cotangents.split_off(results.len());
                let residuals = tree::with_leaves(&residuals, with_results(&graph, saved, results));
                let found = backward(residuals, tree::with_leaves(&result, cotangents));
                float_cotangents(caller, &argument, &found)
            })
        };
        let has_rule = DEPTH.get() < CustomGradient::MAX_ORDER;
        let (rule, read) = has_rule.then(|| with_default_device(device, trace_rule)).unzip();

        arguments.retain(|leaf| leaf.dtype().is_inexact());
        captures.retain(|leaf| leaf.dtype().is_inexact() && leaf.is_traced());
        let primitive = CustomGradient {
            rule: rule.map(Into::into),
            results: results.len(),
            arguments: arguments.len(),
            captures: captures.len(),
            caller,
        };
        let operands = [results, arguments, captures, read.unwrap_or_default()].concat();
        let results = with_default_device(device, || bind_all(primitive.into(), operands));
        tree::with_leaves(&result, results)
    }
}

/// The `residuals`, in which each array that `forward` also computed as a result is taken from
/// `results`. Those arrays then have the custom gradient in a second derivative.
fn with_results(forward: &Graph, mut residuals: Vec<Array>, results: Vec<Array>) -> Vec<Array> {
    let (result_vars, residual_vars) = forward.outputs.split_at(results.len());
    for (residual, var) in residuals.iter_mut().zip(residual_vars) {
        if let Some(at) = result_vars.iter().position(|result| result == var)
            && !forward.inputs.contains(var)
        {
            *residual = results[at].clone();
        }
    }
    residuals
}

/// The leaves of `cotangent` that belong to the floats of `argument`. Panics unless they fit.
fn float_cotangents<T: Tree>(caller: &Location, argument: &T, cotangent: &T) -> Vec<Array> {
    let pairs = tree::leaves(argument).into_iter().zip(tree::leaves(cotangent));
    let (floats, cotangents): (Vec<Array>, Vec<Array>) =
        pairs.filter(|(leaf, _)| leaf.dtype().is_inexact()).unzip();
    assert!(
        argument.same_structure(cotangent) && types_of(&floats) == types_of(&cotangents),
        "custom_vjp at {caller}: `backward` returned {}, but the argument is {}; a cotangent must \
         have the argument's structure, shapes and types",
        tree::describe(cotangent),
        tree::describe(argument)
    );
    cotangents
}
