//! Takes out of a loop's body what can be done for all of its turns at once.

use std::ops::Range;

use super::simplify::drop_unused;
use crate::graph::{Graph, Node, Var};
use crate::primitives::Primitive;

/// The work that needs no inputs but those `known` beforehand, such as noise from keys, and the
/// rest. That takes the first one's outputs in their place.
pub(crate) fn hoist(graph: &Graph, known: Range<usize>) -> [Graph; 2] {
    let mut early = Graph { inputs: graph.inputs[known.clone()].into(), ..graph.clone() };
    let mut is_known = vec![false; graph.types.len()];
    let mut is_constant = vec![false; graph.types.len()];
    early.inputs.iter().for_each(|&var| is_known[var] = true);
    early.nodes.retain(|node| {
        let is_early = keeps_its_bits(node) && node.inputs.iter().all(|&var| is_known[var]);
        is_known[node.outputs.clone()].fill(is_early);
        let has_no_rows = is_early && node.inputs.iter().all(|&var| is_constant[var]);
        is_constant[node.outputs.clone()].fill(has_no_rows);
        is_early
    });
    let is_handed_on = |var: &Var| is_known[*var] && !is_constant[*var];

    let mut late = graph.clone();
    late.nodes.retain(|node| !node.outputs.clone().any(|var| is_handed_on(&var)));
    let read = late.nodes.iter().flat_map(|node| &node.inputs).chain(&late.outputs);
    early.outputs = read.copied().filter(is_handed_on).collect();
    early.outputs.sort_unstable();
    early.outputs.dedup();
    late.inputs.splice(known, early.outputs.iter().copied());
    [drop_unused(early), late]
}

/// Whether it gives the same with a batch axis. The order of a sum depends on its layout.
fn keeps_its_bits(node: &Node) -> bool {
    use Primitive::*;
    matches!(
        node.primitive,
        Constant(_)
            | Threefry(_)
            | Elementwise(_)
            | Reshape(_)
            | Slice(_)
            | Broadcast(_)
            | Concatenate(_)
    )
}
