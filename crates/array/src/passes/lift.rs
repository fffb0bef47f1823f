//! Turns graphs that differ only in their constants into one graph with more inputs.

use keyfold_backend::Buffer;

use crate::graph::Graph;
use crate::primitives::{Constant, Primitive};

/// The graph without the values of its constants, so that graphs which differ only in them are
/// equal.
pub(crate) fn hollow(graph: &Graph) -> Graph {
    let mut graph = graph.clone();
    for node in &mut graph.nodes {
        match &mut node.primitive {
            Primitive::Constant(constant) => constant.values = Buffer::zeros(constant.ty.dtype, 0),
            other => *other = other.with_graphs(hollow),
        }
    }
    graph
}

/// All constants of the graph in order, including the constants of its bodies.
pub(crate) fn constants(graph: &Graph) -> Vec<Constant> {
    let of_node = |primitive: &Primitive| match primitive {
        Primitive::Constant(constant) => vec![constant.clone()],
        other => other.graphs().iter().flat_map(|body| constants(body)).collect(),
    };
    graph.nodes.iter().flat_map(|node| of_node(&node.primitive)).collect()
}

/// Replaces by a new input each of the graph's [`constants`] for which `is_lifted` gives true.
pub(crate) fn lift(graph: &Graph, is_lifted: &mut impl Iterator<Item = bool>) -> Graph {
    let mut lifted = Graph { nodes: Vec::new(), ..graph.clone() };
    for node in &graph.nodes {
        if matches!(node.primitive, Primitive::Constant(_)) && is_lifted.next() == Some(true) {
            lifted.inputs.push(node.outputs.start);
            continue;
        }
        // A loop or a branch hands its last operands to every one of its bodies.
        let mut node = node.clone();
        let mut bodies = Vec::new();
        let mut added = Vec::new();
        for old in node.primitive.graphs() {
            let mut body = lift(old, is_lifted);
            let own = body.inputs.split_off(old.inputs.len());
            let first = added.len();
            added.extend(own.iter().map(|&var| body.types[var].clone()));
            bodies.push((body, first, own));
        }
        for (target, (mut body, first, own)) in node.primitive.graphs_mut().iter_mut().zip(bodies) {
            added[..first].iter().for_each(|ty| _ = body.add_input(ty.clone()));
            body.inputs.extend(&own);
            added[first + own.len()..].iter().for_each(|ty| _ = body.add_input(ty.clone()));
            *target = body.into();
        }
        node.inputs.extend(added.into_iter().map(|ty| lifted.add_input(ty)));
        lifted.nodes.push(node);
    }
    lifted
}
