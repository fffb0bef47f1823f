//! Takes out of a loop's body what can be done for all of its steps at once.

use std::ops::Range;

use super::simplify::drop_unused;
use crate::graph::{Graph, Node, Var};
use crate::primitives::Primitive;

/// Splits `graph` in two. The first graph has the work that needs only the `known` inputs, such as
/// noise from keys. The second graph has the rest, and takes the first's outputs in place of those
/// inputs.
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

/// Whether a node gives the same bits with a batch axis. A sum may not, since layout decides its
/// order.
fn keeps_its_bits(node: &Node) -> bool {
    use Primitive::*;
    match &node.primitive {
        Constant(_) | Threefry(_) | Elementwise(_) => true,
        Reshape(_) | Slice(_) | Broadcast(_) | Concatenate(_) => true,
        Scan(scan) => scan.body.nodes.iter().all(keeps_its_bits),
        _ => false,
    }
}
