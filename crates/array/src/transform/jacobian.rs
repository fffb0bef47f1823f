//! The derivatives of a function whose result is not a scalar.

use std::panic::Location;

use super::grad::{check_no_while, pull_back, wanted_leaves};
use super::{Traced, trace_tree, types_of, vmap};
use crate::{Array, Tree, tree, with_default_device};

/// The derivative of each element of `function`'s result with respect to every leaf of its
/// argument, by reverse mode.
///
/// The Jacobian has the argument's structure. Each leaf has the result's shape followed by the
/// leaf's own shape. The function runs once, and its gradient runs on a batch with one row for each
/// element of the result.
///
/// ```
/// # use keyfold_array::prelude::*;
/// let x = Array::from([1.0, 2.0]);
/// assert_eq!(jacobian(|x: Array| x.cumprod(0))(x.clone()), Array::from([[1.0, 0.0], [2.0, 1.0]]));
///
/// let hessian = jacobian(grad(|x: Array| x.power(3).sum()));
/// assert_eq!(hessian(x), Array::from([[6.0, 0.0], [0.0, 12.0]]));
/// ```
///
/// # Panics
/// If a leaf is neither a float nor complex, if the result is not of floats, or if the result
/// depends on the argument through a [`while_loop`](crate::while_loop).
#[track_caller]
pub fn jacobian<T: Tree>(function: impl Fn(T) -> Array) -> impl Fn(T) -> T {
    // A closure cannot panic at its caller's line, so its messages say where it was made.
    let caller = Location::caller();
    move |argument| {
        let operation = format_args!("jacobian at {caller}");
        let leaves = tree::leaves(&argument);
        let mut wanted = wanted_leaves(&operation, &argument);
        let Traced { graph, captures, result, device } =
            trace_tree("jacobian", &argument, types_of(&leaves), &function);
        assert!(
            result.dtype().is_float(),
            "{operation}: the function must return floats, not {}; convert with `astype`, or take \
             `real` and `imag` of complex numbers",
            result.ty
        );
        wanted.resize(graph.inputs.len(), false);
        check_no_while(&operation, &graph, &wanted);
        let inputs = [&leaves[..], &captures].concat();

        with_default_device(device, || {
            let size = result.size();
            let seeds = Array::eye_as(size, size, 0, result.dtype());
            let pull = |seed: Array| {
                pull_back(&graph, &inputs, &wanted, vec![Some(seed.reshape(result.shape()))]).1
            };
            let mut gradients = vmap(pull)(seeds).into_iter();
            let of_each = leaves.iter().zip(&wanted).map(|(leaf, wanted)| {
                let shape = [result.shape(), leaf.shape()].concat();
                match wanted.then(|| gradients.next()).flatten() {
                    Some(rows) => rows.reshape(shape),
                    None => Array::zeros_as(shape, leaf.dtype()),
                }
            });
            tree::with_leaves(&argument, of_each)
        })
    }
}
