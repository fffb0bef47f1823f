//! Functions that take a function of arrays.

mod branch;
mod custom;
mod dry_run;
mod grad;
mod int8;
mod jacobian;
mod looping;
mod mode;
mod precision;
mod vmap;

pub(crate) use branch::switch_among;
pub use branch::{case, cond, switch};
pub use custom::custom_vjp;
pub use dry_run::{eval_shape, make_graph};
pub(crate) use grad::pull_back_again;
pub use grad::{grad, stop_gradient, value_and_grad, value_and_grad_with_aux};
pub use int8::in_int8;
pub use jacobian::jacobian;
pub use looping::{scan, scan_in_bulk, scan_reverse, while_loop};
pub(crate) use looping::{scan_over, while_over};
pub(crate) use mode::runs_in_rust;
pub use mode::{is_jit_enabled, replace_jit_enabled, without_jit};
pub use precision::{in_fast_precision, in_fast_precision_after_inputs, in_full_precision};
pub use vmap::{MappedAxes, vmap, vmap_axes};
pub(crate) use vmap::{call_batched, call_on_rows, for_all, mapped_outputs};

use crate::device::common_device;
use crate::graph::Graph;
use crate::primitives::bind_all;
use crate::trace;
use crate::types::Type;
use crate::{Array, Device, Tree, default_device, tree, with_default_device};

/// A function of trees, traced.
pub(crate) struct Traced<U> {
    pub graph: Graph,
    pub captures: Vec<Array>,
    /// The result, which is useful only for its structure and types.
    pub result: U,
    /// Where the arguments and captures are.
    pub device: Device,
}

/// Traces `function` on the structure of `argument`, with leaves of `types`.
pub(crate) fn trace_tree<T: Tree, U: Tree>(
    operation: &str,
    argument: &T,
    types: Vec<Type>,
    function: impl FnOnce(T) -> U,
) -> Traced<U> {
    let leaves = tree::leaves(argument);
    trace::check_in_scope(&operation, &leaves);
    let mut result = None;
    let (graph, captures) =
        with_default_device(leaves.first().map_or_else(default_device, Array::device), || {
            trace::trace(types, |traced| {
                tree::leaves(result.insert(function(tree::with_leaves(argument, traced))))
            })
        });
    let device = common_device(&operation, leaves.iter().chain(&captures).map(Array::device));
    Traced { graph, captures, result: result.expect("the function ran"), device }
}

/// Applies the graph's operations to `inputs`.
pub(crate) fn replay(graph: &Graph, inputs: Vec<Array>) -> Vec<Array> {
    let values =
        graph.interpret(inputs, |node, operands| bind_all(node.primitive.clone(), operands));
    values.get(&graph.outputs)
}

pub(crate) fn types_of(arrays: &[Array]) -> Vec<Type> {
    arrays.iter().map(|array| array.ty.clone()).collect()
}

/// Gives graphs with the same arguments the captures of all the graphs, and returns these captures.
fn share_captures(traced: Vec<(Graph, Vec<Array>)>) -> (Vec<std::sync::Arc<Graph>>, Vec<Array>) {
    let all: Vec<Array> = traced.iter().flat_map(|(_, captures)| captures.clone()).collect();
    let mut before = 0;
    let widen = |(mut graph, captures): (Graph, Vec<Array>)| {
        let own = graph.inputs.split_off(graph.inputs.len() - captures.len());
        for (index, capture) in all.iter().enumerate() {
            match index.checked_sub(before).and_then(|index| own.get(index)) {
                Some(&var) => graph.inputs.push(var),
                None => _ = graph.add_input(capture.ty.clone()),
            }
        }
        before += captures.len();
        graph.into()
    };
    (traced.into_iter().map(widen).collect(), all)
}

/// Refuses two trees that differ in structure, shapes or types.
#[track_caller]
fn check_alike<T: Tree>(problem: &str, first: &T, second: &T) {
    assert!(
        first.same_structure(second)
            && types_of(&tree::leaves(first)) == types_of(&tree::leaves(second)),
        "{problem}: {} and {}",
        tree::describe(first),
        tree::describe(second)
    );
}
