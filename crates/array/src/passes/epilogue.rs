//! Moves work into the matrix product before it, while the sums are still in registers.

use keyfold_backend::{Binary, Comparison, DType, Elementwise, Unary};
use keyfold_kernels::Epilogue;

use super::lookup::Lookup;
use super::simplify::drop_unused;
use crate::graph::{Graph, Node, Var};
use crate::primitives::{MatMul, Primitive, Reshape};

/// A product, and the epilogue and operand that make the product give a node's result.
type Fit<'a> = (&'a Node, Epilogue, Var);

/// Replaces each node for which `rule` finds a product.
pub(super) fn absorb(old: Graph, rule: for<'a> fn(&Lookup<'a>, Var) -> Option<Fit<'a>>) -> Graph {
    let lookup = Lookup::new(&old);
    let mut graph = Graph { nodes: Vec::new(), ..old.clone() };
    for node in &old.nodes {
        let is_float = |&var: &Var| old.types[var].dtype == DType::F32;
        let fit = node.outputs.clone().find(is_float).and_then(|var| rule(&lookup, var));
        let replacement = fit.map(|(product, epilogue, operand)| {
            let operands = vec![product.inputs[0], product.inputs[1], operand];
            let Primitive::MatMul(plain) = &product.primitive else {
                unreachable!("it is a product")
            };
            let ty = old.types[product.outputs.start].clone();
            let inputs = graph
                .add_node(MatMul { epilogue: Some(epilogue), ..*plain }.into(), operands, [ty])
                .collect();
            let shape = old.types[node.outputs.start].shape.clone();
            Node { primitive: Reshape(shape).into(), inputs, outputs: node.outputs.clone() }
        });
        graph.nodes.push(replacement.unwrap_or_else(|| node.clone()));
    }
    drop_unused(graph)
}

/// Matches a product plus a row.
pub(super) fn bias<'a>(lookup: &Lookup<'a>, result: Var) -> Option<Fit<'a>> {
    let [x, y] = lookup.operands(result, Elementwise::Binary(Binary::Add))?;
    [[x, y], [y, x]].into_iter().find_map(|[term, bias]| {
        let product = lookup.product(term, result, None)?;
        let row = &lookup.graph.types[bias];
        let columns = lookup.graph.types[result].shape.last();
        (row.shape.last() == columns && Some(&row.size()) == columns).then_some((
            product,
            Epilogue::Bias,
            bias,
        ))
    })
}

/// Matches a `relu` after a product with a bias, or the gradient of `relu` or `tanh` after a plain
/// product. `tanh` itself is bound by arithmetic, and would gain nothing.
pub(super) fn activation<'a>(lookup: &Lookup<'a>, result: Var) -> Option<Fit<'a>> {
    const MULTIPLY: Elementwise = Elementwise::Binary(Binary::Multiply);
    let types = &lookup.graph.types;
    types[result].shape.last().filter(|&&columns| columns >= Epilogue::LEAST_COLUMNS)?;
    if let Some([x]) = lookup.operands(result, Elementwise::Unary(Unary::Relu)) {
        let product = lookup.product(x, result, Some(Epilogue::Bias))?;
        return Some((product, Epilogue::BiasRelu, product.inputs[2]));
    }
    let (x, epilogue, y) =
        if let Some([mask, x, other]) = lookup.operands(result, Elementwise::Select) {
            let [bound, y] = lookup.operands(mask, Elementwise::Compare(Comparison::Less))?;
            (lookup.is(bound, 0.0) && lookup.is(other, 0.0)).then_some((
                x,
                Epilogue::ReluGradient,
                y,
            ))?
        } else {
            let [x, slope] = lookup.operands(result, MULTIPLY)?;
            let [one, square] = lookup.operands(slope, Elementwise::Binary(Binary::Subtract))?;
            let [y, again] = lookup.operands(square, MULTIPLY)?;
            (lookup.is(one, 1.0) && y == again).then_some((x, Epilogue::TanhGradient, y))?
        };
    (types[y] == types[result]).then_some((lookup.product(x, result, None)?, epilogue, y))
}

impl<'a> Lookup<'a> {
    /// The product with `epilogue` that computes `var`, if it has the rows of `result` and no other
    /// reader.
    fn product(&self, var: Var, result: Var, epilogue: Option<Epilogue>) -> Option<&'a Node> {
        let types = &self.graph.types;
        let private = |var: Var| self.node(var).filter(|_| self.readers[var] == 1);
        let mut node = private(var).filter(|_| types[var] == types[result])?;
        // A product with leading axes is a taller product that has been reshaped.
        while let Primitive::Reshape(_) = node.primitive {
            node = private(node.inputs[0])?;
        }
        let has_the_rows = types[node.outputs.start].shape.last() == types[result].shape.last();
        let is_open = |it: &MatMul| it.epilogue == epilogue && it.lanes.is_none();
        (matches!(&node.primitive, Primitive::MatMul(it) if is_open(it)) && has_the_rows)
            .then_some(node)
    }
}
