//! A graph as a plan of the CPU's kernels.

mod lower;

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;

use keyfold_kernels::{Plan, Runner};

pub(crate) use self::lower::{compile, fold, settled};
use super::CACHED_PLANS;
use crate::graph::Graph;

/// A runner for the plan of an eager operation, which this thread may have compiled before.
pub(crate) fn runner_for(graph: Graph) -> Runner {
    thread_local! {
        static PLANS: RefCell<HashMap<Graph, Arc<Plan>>> = RefCell::default();
    }
    PLANS.with_borrow_mut(|plans| {
        if plans.len() >= CACHED_PLANS {
            plans.clear();
        }
        Runner::new(plans.entry(graph).or_insert_with_key(|graph| compile(graph).into()).clone())
    })
}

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
