//! A graph as a plan of the CPU's kernels.

mod cache;
mod lower;

pub(crate) use self::cache::Signature;
pub(crate) use self::lower::{compile, fold, settled};
use crate::graph::Graph;

impl Graph {
    /// The kernel calls that [`jit`](crate::jit) makes of the graph, one on each line. Calls that
    /// become one piece of machine code share a line.
    ///
    /// ```
    /// # use keyfold_array::{make_graph, prelude::*};
    /// let graph = make_graph(|x: Array| (x.tanh() + 1.0).exp())(Array::ones([64]));
    /// assert_eq!(graph.kernels(), "map [64]: tanh, add, exp\n");
    /// ```
    pub fn kernels(&self) -> String {
        compile(self).to_string()
    }
}
