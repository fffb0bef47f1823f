//! Rewrites that make a graph cheaper or fit for a target, and that group its nodes into calls.

mod complex;
mod convolutions;
mod epilogue;
pub(crate) mod fuse;
mod hoist;
mod lift;
mod lookup;
mod rewrite;
mod simplify;
mod sorts;

pub(crate) use self::complex::{without_complex, without_complex_for_the_cpu};
pub(crate) use self::convolutions::{
    decode_for_integers, decode_in_convolutions, without_convolutions,
};
pub(crate) use self::hoist::hoist;
pub(crate) use self::lift::{constants, hollow, lift};
pub(crate) use self::rewrite::{decompose, retrace};
pub(crate) use self::simplify::{Fold, drop_unused, simplify};
pub(crate) use self::sorts::sort_values;
use crate::graph::Graph;

/// `graph`, simplified and with epilogues in its products.
pub(crate) fn optimize(graph: &Graph, fold: Fold) -> Graph {
    let graph = epilogue::absorb(simplify(graph, fold), epilogue::bias);
    epilogue::absorb(graph, epilogue::activation)
}
