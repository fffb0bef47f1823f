//! Looks back from a variable, for a pass that matches patterns.

use keyfold_backend::{DType, Elementwise};

use crate::graph::{Graph, Node, Var};
use crate::primitives::Primitive;

/// Where each of a graph's variables comes from.
pub(super) struct Lookup<'a> {
    pub graph: &'a Graph,
    producers: Vec<Option<usize>>,
    /// How often each variable is read.
    pub readers: Vec<usize>,
}

impl<'a> Lookup<'a> {
    pub fn new(graph: &'a Graph) -> Self {
        let mut readers = vec![0; graph.types.len()];
        let read = graph.nodes.iter().flat_map(|node| &node.inputs).chain(&graph.outputs);
        read.for_each(|&var| readers[var] += 1);
        Self { graph, producers: graph.producers(), readers }
    }

    pub fn node(&self, var: Var) -> Option<&'a Node> {
        self.producers[var].map(|index| &self.graph.nodes[index])
    }

    /// The operands of the node that computes `var`, if its operation is `op`.
    pub fn operands<const N: usize>(&self, var: Var, op: Elementwise) -> Option<[Var; N]> {
        let node = self.node(var).filter(|node| node.primitive == Primitive::Elementwise(op))?;
        node.inputs[..].try_into().ok()
    }

    /// The bits of `var`, if it is a single constant `f32`.
    pub fn constant(&self, var: Var) -> Option<u32> {
        let Primitive::Constant(constant) = &self.node(var)?.primitive else { return None };
        let bytes = constant.values.bytes().try_into().ok()?;
        (constant.values.dtype() == DType::F32).then(|| u32::from_ne_bytes(bytes))
    }

    /// Whether `var` is a single constant with the bits of `value`.
    pub fn is(&self, var: Var, value: f32) -> bool {
        self.constant(var) == Some(value.to_bits())
    }

    /// What `var` is a reshape of, or else `var` itself.
    pub fn unshaped(&self, var: Var) -> Var {
        match self.node(var) {
            Some(Node { primitive: Primitive::Reshape(_), inputs, .. }) => self.unshaped(inputs[0]),
            _ => var,
        }
    }
}
