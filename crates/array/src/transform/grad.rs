//! Reverse-mode differentiation.

use std::collections::HashMap;
use std::fmt::Display;
use std::panic::Location;

use super::{Traced, trace_tree, types_of};
use crate::graph::{Graph, Node, Var};
use crate::primitives::{Backward, Primitive, StopGradient, bind, bind_all};
use crate::tree::Kind;
use crate::{Array, Tree, tree, with_default_device};

/// The gradient of `function`, which returns one float, with respect to every leaf of its argument.
///
/// The gradient has the argument's structure and shapes. To hold an array constant, capture it in
/// the closure. As in JAX, it is the conjugate of a complex leaf's gradient that points uphill.
///
/// ```
/// # use keyfold_array::prelude::*;
/// let cube = |x: Array| x.power(3);
/// assert_eq!(grad(cube)(Array::from(2.0)), Array::from(12.0));
/// assert_eq!(grad(grad(cube))(Array::from(1.0)), Array::from(6.0));
/// ```
///
/// # Panics
/// If a leaf is neither a float nor complex, if the result is not a float scalar, or if the result
/// depends on the argument through a [`while_loop`](crate::while_loop).
#[track_caller]
pub fn grad<T: Tree>(function: impl Fn(T) -> Array) -> impl Fn(T) -> T {
    let both = value_and_grad(function);
    move |argument| both(argument).1
}

/// Like [`grad`], with the function's value too.
///
/// ```
/// # use keyfold_array::prelude::*;
/// let (value, slope) = value_and_grad(|x: Array| x.square().sum())(Array::from([1.0, 2.0]));
/// assert_eq!((value, slope), (Array::from(5.0), Array::from([2.0, 4.0])));
/// ```
#[track_caller]
pub fn value_and_grad<T: Tree>(function: impl Fn(T) -> Array) -> impl Fn(T) -> (Array, T) {
    let with_aux = value_and_grad_with_aux(move |argument| (function(argument), ()));
    move |argument| {
        let ((value, ()), gradient) = with_aux(argument);
        (value, gradient)
    }
}

/// Like [`value_and_grad`], for a function that also returns a tree that is not differentiated.
///
/// ```
/// # use keyfold_array::prelude::*;
/// let loss = |errors: Array| (errors.square().mean(), errors.abs().max());
/// let ((_, worst), _) = value_and_grad_with_aux(loss)(Array::from([1.0, -3.0]));
/// assert_eq!(worst, Array::from(3.0));
/// ```
#[track_caller]
pub fn value_and_grad_with_aux<T: Tree, A: Tree>(
    function: impl Fn(T) -> (Array, A),
) -> impl Fn(T) -> ((Array, A), T) {
    // A closure cannot panic at its caller's line, so its messages say where it was made.
    let caller = Location::caller();
    move |argument| {
        let operation = format_args!("grad at {caller}");
        let mut inputs = tree::leaves(&argument);
        let mut wanted = wanted_leaves(&operation, &argument);
        let Traced { graph, captures, result, device } =
            trace_tree("grad", &argument, types_of(&inputs), &function);
        assert!(
            result.0.ndim() == 0 && result.0.dtype().is_float(),
            "{operation}: the function must return a float scalar, not {}; sum or average it",
            result.0.ty
        );
        wanted.resize(graph.inputs.len(), false);
        check_no_while(&operation, &graph, &wanted);
        inputs.extend(captures);
        with_default_device(device, || {
            let seed = Array::ones_as([], result.0.dtype());
            let (outputs, gradients) = pull_back(&graph, &inputs, &wanted, vec![Some(seed)]);
            let mut gradients = gradients.into_iter();
            let of_each = inputs.iter().zip(&wanted).map(|(leaf, wanted)| {
                wanted.then(|| gradients.next()).flatten().unwrap_or_else(|| leaf.zeros_like())
            });
            (tree::with_leaves(&result, outputs), tree::with_leaves(&argument, of_each))
        })
    }
}

/// The same values, which [`grad`] treats as constants.
///
/// ```
/// # use keyfold_array::prelude::*;
/// assert_eq!(grad(|x: Array| &x * stop_gradient(&x))(Array::from(3.0)), Array::from(3.0));
/// ```
pub fn stop_gradient<T: Tree>(tree: &T) -> T {
    tree::map(tree, |leaf| bind(StopGradient, [leaf.clone()]))
}

/// Which leaves of `argument` are differentiated. Panics if any of them is not a float.
pub(super) fn wanted_leaves<T: Tree>(operation: &dyn Display, argument: &T) -> Vec<bool> {
    let is_wanted = |kind| matches!(kind, None | Some(Kind::Trained));
    let wanted: Vec<bool> = tree::kinds(argument).into_iter().map(is_wanted).collect();
    let leaves = tree::leaves(argument);
    assert!(
        leaves.iter().zip(&wanted).all(|(leaf, wanted)| leaf.dtype().is_inexact() || !wanted),
        "{operation}: only floats have gradients, but the argument is {}; capture the rest",
        tree::describe(argument)
    );
    wanted
}

/// Refuses a graph whose first output depends on a wanted input through a `while_loop`.
pub(super) fn check_no_while(operation: &dyn Display, graph: &Graph, wanted: &[bool]) {
    assert!(
        !passes_through_while(graph, wanted, &[true]),
        "{operation}: a `while_loop` has no gradient, since its number of steps is not known; use \
         `scan`, or `stop_gradient` on what the loop takes or returns"
    );
}

/// Like [`pull_back`], for a graph that has run already and must not print again.
pub(crate) fn pull_back_again(
    graph: &Graph,
    inputs: &[Array],
    wanted: &[bool],
    cotangents: Vec<Option<Array>>,
) -> Vec<Array> {
    pull_back(&graph.silenced(), inputs, wanted, cotangents).1
}

/// The graph's outputs, and the cotangents of the wanted inputs, given the first outputs'
/// cotangents.
pub(super) fn pull_back(
    graph: &Graph,
    inputs: &[Array],
    wanted: &[bool],
    output_cotangents: Vec<Option<Array>>,
) -> (Vec<Array>, Vec<Array>) {
    let active = active_vars(graph, wanted);
    let seeded: Vec<bool> = output_cotangents.iter().map(Option::is_some).collect();
    let reached = reached_vars(graph, &active, &seeded);
    let mut results_of = HashMap::new();
    let values = graph.interpret(inputs.to_vec(), |node, operands| {
        if !reached[node.outputs.clone()].contains(&true) {
            return bind_all(node.primitive.clone(), operands);
        }
        let saving = node.primitive.rules().forward(&operands);
        let results = saving.unwrap_or_else(|| bind_all(node.primitive.clone(), operands));
        results_of.insert(node.outputs.start, results.clone());
        results
    });

    let mut cotangents: Vec<Option<Array>> = vec![None; graph.types.len()];
    let add = |cotangents: &mut [Option<Array>], vars: &[usize], terms: Vec<Option<Array>>| {
        for (&var, term) in vars.iter().zip(terms).filter(|(var, _)| active[**var]) {
            cotangents[var] =
                cotangents[var].take().into_iter().chain(term).reduce(|sum, term| sum + term);
        }
    };
    add(&mut cotangents, &graph.outputs, output_cotangents);
    for node in graph.nodes.iter().rev() {
        let given: Vec<_> = node.outputs.clone().map(|var| cotangents[var].take()).collect();
        if given.iter().any(Option::is_some) {
            let terms = node.primitive.rules().gradient(&Backward {
                inputs: &values.get(&node.inputs),
                outputs: &results_of[&node.outputs.start],
                cotangents: &given,
                wanted: &node.inputs.iter().map(|&var| active[var]).collect::<Vec<_>>(),
            });
            add(&mut cotangents, &node.inputs, terms);
        }
    }
    let wanted = graph.inputs.iter().zip(inputs).zip(wanted).filter(|(_, wanted)| **wanted);
    let found = wanted
        .map(|((&var, input), _)| cotangents[var].take().unwrap_or_else(|| input.zeros_like()));
    (values.get(&graph.outputs), found.collect())
}

/// The operands to which a node hands its results' cotangents.
fn differentiable_inputs(node: &Node) -> &[Var] {
    match &node.primitive {
        Primitive::StopGradient(_) => &[],
        Primitive::CustomGradient(custom) => &node.inputs[custom.differentiable()],
        _ => &node.inputs,
    }
}

/// Which variables are floats that depend on a wanted input.
fn active_vars(graph: &Graph, wanted: &[bool]) -> Vec<bool> {
    let mut active = vec![false; graph.types.len()];
    graph.inputs.iter().zip(wanted).for_each(|(&var, &wanted)| active[var] = wanted);
    for node in &graph.nodes {
        if differentiable_inputs(node).iter().any(|&var| active[var]) {
            node.outputs.clone().for_each(|var| active[var] = graph.types[var].dtype.is_inexact());
        }
    }
    active
}

/// Which `active` variables a cotangent of the `seeded` outputs reaches.
fn reached_vars(graph: &Graph, active: &[bool], seeded: &[bool]) -> Vec<bool> {
    let mut reached = vec![false; graph.types.len()];
    graph
        .outputs
        .iter()
        .zip(seeded)
        .for_each(|(&var, &seeded)| reached[var] |= seeded && active[var]);
    for node in graph.nodes.iter().rev() {
        if reached[node.outputs.clone()].contains(&true) {
            differentiable_inputs(node).iter().for_each(|&var| reached[var] = active[var]);
        }
    }
    reached
}

/// Whether a cotangent of the `seeded` outputs would reach a `while_loop`, at any depth.
fn passes_through_while(graph: &Graph, wanted: &[bool], seeded: &[bool]) -> bool {
    let active = active_vars(graph, wanted);
    let reached = reached_vars(graph, &active, seeded);
    graph.nodes.iter().any(|node| {
        let mut seeded = reached[node.outputs.clone()].to_vec();
        if !seeded.contains(&true) {
            return false;
        }
        let mut wanted: Vec<bool> = node.inputs.iter().map(|&var| active[var]).collect();
        match &node.primitive {
            Primitive::While(_) => true,
            Primitive::Switch(switch) => switch
                .branches
                .iter()
                .any(|branch| passes_through_while(branch, &wanted[1..], &seeded)),
            Primitive::Scan(scan) => {
                for carry in 0..scan.carries {
                    wanted[carry] = graph.types[node.inputs[carry]].dtype.is_inexact();
                    seeded[carry] = true;
                }
                passes_through_while(&scan.body, &wanted, &seeded)
            }
            _ => false,
        }
    })
}
