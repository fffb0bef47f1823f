//! Tracing a function without running it.

use super::{Traced, trace_tree, types_of};
use crate::graph::Graph;
use crate::{Array, Tree, tree, with_default_device};

/// A function that returns the [`Graph`] of `function` for an argument, without running it.
///
/// ```
/// # use keyfold_array::{make_graph, prelude::*};
/// let graph = make_graph(|x: Array| x.sin().sum())(Array::ones([3]));
/// assert_eq!(graph.to_string(), "\
/// |v0: f32[3]| {
///   v1: f32[3] = sin(v0)
///   v2: f32[] = sum[axis 0](v1)
///   return v2
/// }
/// ");
/// ```
pub fn make_graph<T: Tree, U: Tree>(function: impl Fn(T) -> U) -> impl Fn(T) -> Graph {
    move |argument| {
        let types = types_of(&tree::leaves(&argument));
        let Traced { graph, captures, .. } = trace_tree("make_graph", &argument, types, &function);
        Graph { captured: captures.iter().map(|it| it.buffer().cloned()).collect(), ..graph }
    }
}

/// A function that returns zeros in the structure, shapes and types of `function`'s result, without
/// running it.
///
/// ```
/// # use keyfold_array::{eval_shape, prelude::*};
/// assert_eq!(eval_shape(|x: Array| x.matmul(&x).sum_axis(0))(Array::ones([3, 3])), Array::zeros([3]));
/// ```
pub fn eval_shape<T: Tree, U: Tree>(function: impl Fn(T) -> U) -> impl Fn(T) -> U {
    move |argument| {
        let types = types_of(&tree::leaves(&argument));
        let Traced { result, device, .. } = trace_tree("eval_shape", &argument, types, &function);
        let zeros = |leaf: &Array| Array::zeros_as(leaf.shape(), leaf.dtype());
        with_default_device(device, || tree::map(&result, zeros))
    }
}
