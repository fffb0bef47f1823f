//! Replacing primitives by array code.

use std::borrow::Cow;

use crate::Array;
use crate::graph::{Graph, Node};
use crate::primitives::{Constant, bind_all};
use crate::trace::trace;
use crate::types::Type;

/// Replaces each node that a target `lacks` by its
/// [decomposition](crate::primitives::Primitive::decompose), in bodies too.
pub(crate) fn decompose<'a>(
    graph: &'a Graph,
    lacks: &impl Fn(&Graph, &Node) -> bool,
) -> Cow<'a, Graph> {
    if !graph.has_node(lacks) {
        return Cow::Borrowed(graph);
    }
    let simpler = retrace(graph.input_types(), |inputs| {
        let values = graph.interpret(inputs, |node, operands| match lacks(graph, node) {
            true => node.primitive.decompose(&operands),
            false => {
                let bodies = |body: &Graph| decompose(body, lacks).into_owned();
                bind_all(node.primitive.with_graphs(bodies), operands)
            }
        });
        values.get(&graph.outputs)
    });
    Cow::Owned(decompose(&simpler, lacks).into_owned())
}

/// The graph of `function`, with its captures as constants.
pub(crate) fn retrace(types: Vec<Type>, function: impl FnOnce(Vec<Array>) -> Vec<Array>) -> Graph {
    let (mut graph, captures) = trace(types, function);
    let vars = graph.inputs.split_off(graph.inputs.len() - captures.len());
    let constants = vars.into_iter().zip(captures).map(|(var, array)| {
        let constant = Constant { values: array.values("retrace").clone(), ty: array.ty };
        Node { primitive: constant.into(), inputs: Vec::new(), outputs: var..var + 1 }
    });
    graph.nodes.splice(..0, constants);
    graph
}
