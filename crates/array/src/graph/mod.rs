//! The record of what a function does to its arrays.

mod function;
mod operands;
mod print;
mod reader;
mod stored;
mod writer;

use std::ops::Range;

use keyfold_backend::Buffer;

pub use self::function::{FunctionError, TracedFunction};
use crate::primitives::Primitive;
use crate::types::Type;

/// An index into a graph's types.
pub(crate) type Var = usize;

/// A traced function, as [`make_graph`](crate::make_graph) gives it. It prints as one line for
/// each operation, and can be written as [StableHLO](Self::to_stablehlo), [ONNX](Self::to_onnx) or
/// [C](Self::to_c).
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Graph {
    pub(crate) types: Vec<Type>,
    pub(crate) inputs: Vec<Var>,
    /// Each node comes after the nodes that it reads.
    pub(crate) nodes: Vec<Node>,
    pub(crate) outputs: Vec<Var>,
    /// For a graph from `make_graph`: the values of the last inputs, which the function captured. A
    /// capture that an outer transformation is tracing has no values.
    pub(crate) captured: Vec<Option<Buffer>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Node {
    pub primitive: Primitive,
    pub inputs: Vec<Var>,
    pub outputs: Range<Var>,
}

impl Graph {
    pub(crate) fn add_input(&mut self, ty: Type) -> Var {
        self.types.push(ty);
        self.inputs.push(self.types.len() - 1);
        self.types.len() - 1
    }

    pub(crate) fn add_node(
        &mut self,
        primitive: Primitive,
        inputs: Vec<Var>,
        types: impl IntoIterator<Item = Type>,
    ) -> Range<Var> {
        let start = self.types.len();
        self.types.extend(types);
        self.nodes.push(Node { primitive, inputs, outputs: start..self.types.len() });
        start..self.types.len()
    }

    pub(crate) fn input_types(&self) -> Vec<Type> {
        self.inputs.iter().map(|&var| self.types[var].clone()).collect()
    }

    /// Whether any node passes `test`, including the nodes of bodies and branches.
    pub(crate) fn has_node(&self, test: &impl Fn(&Self, &Node) -> bool) -> bool {
        self.nodes.iter().any(|node| {
            test(self, node) || node.primitive.graphs().iter().any(|body| body.has_node(test))
        })
    }

    pub(crate) fn output_types(&self) -> Vec<Type> {
        self.outputs.iter().map(|&var| self.types[var].clone()).collect()
    }

    /// For each variable, the index of the node that gives it.
    pub(crate) fn producers(&self) -> Vec<Option<usize>> {
        let mut producers = vec![None; self.types.len()];
        for (index, node) in self.nodes.iter().enumerate() {
            producers[node.outputs.clone()].fill(Some(index));
        }
        producers
    }

    /// The same graph without its debug prints, for running it a second time.
    pub(crate) fn silenced(&self) -> Self {
        let mut graph = self.clone();
        graph.nodes.retain(|node| !matches!(node.primitive, Primitive::DebugPrint(_)));
        // A gradient rule keeps its prints, since it did not run the first time.
        let with_bodies = graph.nodes.iter_mut().filter(|node| !node.primitive.bodies().is_empty());
        for inner in with_bodies.flat_map(|node| node.primitive.graphs_mut()) {
            *inner = inner.silenced().into();
        }
        graph
    }

    /// Gives each variable a value of any kind, by calling `apply` on each node's operands.
    pub(crate) fn interpret<V: Clone>(
        &self,
        inputs: Vec<V>,
        mut apply: impl FnMut(&Node, Vec<V>) -> Vec<V>,
    ) -> Values<V> {
        let mut values = Values(vec![None; self.types.len()]);
        values.set(self.inputs.iter().copied(), inputs);
        for node in &self.nodes {
            let results = apply(node, values.get(&node.inputs));
            values.set(node.outputs.clone(), results);
        }
        values
    }
}

/// A value for each variable of a graph.
pub(crate) struct Values<V>(Vec<Option<V>>);

impl<V: Clone> Values<V> {
    pub fn get(&self, vars: &[Var]) -> Vec<V> {
        vars.iter().map(|&var| self.0[var].clone().expect("nodes are in order")).collect()
    }

    fn set(&mut self, vars: impl Iterator<Item = Var>, values: Vec<V>) {
        vars.zip(values).for_each(|(var, value)| self.0[var] = Some(value));
    }
}
