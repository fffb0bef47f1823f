//! Finds lines that are read in their own sorted order, which the CPU sorts without positions.

use super::lookup::Lookup;
use super::simplify::drop_unused;
use crate::graph::{Graph, Node};
use crate::primitives::{CpuOnly, Primitive};

/// Replaces each gather of lines by their own `argsort` with a [`CpuOnly::Sort`].
pub(crate) fn sort_values(old: Graph) -> Graph {
    if !old.nodes.iter().any(|node| matches!(node.primitive, Primitive::Argsort(_))) {
        return old;
    }
    let lookup = Lookup::new(&old);
    let rewrite = |node: &Node| match is_a_sort(&lookup, node) {
        true => {
            Node { primitive: CpuOnly::Sort.into(), inputs: vec![node.inputs[0]], ..node.clone() }
        }
        false => node.clone(),
    };
    drop_unused(Graph { nodes: old.nodes.iter().map(rewrite).collect(), ..old.clone() })
}

fn is_a_sort(lookup: &Lookup, node: &Node) -> bool {
    let (Primitive::Gather(_), &[table, order]) = (&node.primitive, &node.inputs[..]) else {
        return false;
    };
    let types = &lookup.graph.types;
    lookup.node(lookup.unshaped(order)).is_some_and(|sorting| {
        matches!(sorting.primitive, Primitive::Argsort(_))
            && lookup.unshaped(sorting.inputs[0]) == lookup.unshaped(table)
            && types[sorting.inputs[0]].shape.last() == Some(&types[table].shape[1])
            && types[table].shape[2] == 1
    })
}
