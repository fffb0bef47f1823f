//! From a graph to a cheaper one with the same bits, and the calls that it falls into.

mod convolutions;
mod epilogue;
pub(crate) mod fuse;
mod hoist;
mod lookup;
mod simplify;

pub(crate) use self::convolutions::{decode_in_convolutions, without_convolutions};
pub(crate) use self::hoist::hoist;
pub(crate) use self::simplify::Fold;
use crate::graph::Graph;

/// `graph`, simplified and with epilogues in its products.
pub(crate) fn optimize(graph: &Graph, fold: Fold) -> Graph {
    let graph = epilogue::absorb(simplify::simplify(graph, fold), epilogue::bias);
    epilogue::absorb(graph, epilogue::activation)
}
