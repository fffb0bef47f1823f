//! Moves work into the matrix product before it, while the sums are still in registers.

use keyfold_backend::{Binary, DType, Elementwise};

use super::simplify::drop_unused;
use crate::graph::{Graph, Node, Var};
use crate::primitives::{MatMul, Primitive, Reshape};

/// Has a product that nothing else reads add the row vector that follows it.
pub(super) fn absorb_biases(mut graph: Graph) -> Graph {
    let (producers, nodes) = (graph.producers(), std::mem::take(&mut graph.nodes));
    let mut readers = vec![0; graph.types.len()];
    nodes
        .iter()
        .flat_map(|node| &node.inputs)
        .chain(&graph.outputs)
        .for_each(|&var| readers[var] += 1);
    let private =
        |var: Var| producers[var].filter(|_| readers[var] == 1).map(|index| &nodes[index]);
    // A product with leading axes is a taller one, reshaped.
    let product_behind = |var: Var| {
        let node = private(var)?;
        let node = if let Primitive::Reshape(_) = node.primitive {
            private(node.inputs[0])?
        } else {
            node
        };
        matches!(node.primitive, Primitive::MatMul(_)).then_some(node)
    };

    for node in &nodes {
        let absorb = |term: Var, bias: Var| {
            let (product, sum) = (product_behind(term)?, &graph.types[node.outputs.start]);
            let (ty, row) = (&graph.types[product.outputs.start], &graph.types[bias]);
            let columns = [sum.shape.last(), row.shape.last(), Some(&row.size())];
            let fits = sum.dtype == DType::F32
                && graph.types[term] == *sum
                && columns == [ty.shape.last(); 3];
            fits.then(|| ([&product.inputs[..], &[bias]].concat(), ty.clone(), sum.shape.clone()))
        };
        let absorbed = match (&node.primitive, &node.inputs[..]) {
            (Primitive::Elementwise(Elementwise::Binary(Binary::Add)), &[x, y]) => {
                absorb(x, y).or_else(|| absorb(y, x))
            }
            _ => None,
        };
        let replacement = absorbed.map(|(operands, ty, shape)| {
            let inputs = graph.add_node(MatMul.into(), operands, [ty]).collect();
            Node { primitive: Reshape(shape).into(), inputs, outputs: node.outputs.clone() }
        });
        graph.nodes.push(replacement.unwrap_or_else(|| node.clone()));
    }
    drop_unused(graph)
}
