//! Rewrites that save work and change no result.

use std::collections::HashMap;

use keyfold_backend::{Binary, Buffer, Elementwise, Scalar};

use crate::graph::{Graph, Node, Var};
use crate::primitives::{Broadcast, Constant, Primitive};
use crate::types::Type;

/// A result with more elements than this is computed at each call instead of being kept with the
/// plan.
const FOLDED_SIZE: usize = 1024;

/// Computes a primitive's one result from constants.
pub(crate) type Fold = fn(&Primitive, &[&Constant], &Type) -> Buffer;

/// Folds constants, shares equal nodes, absorbs broadcasts and drops what nothing reads. It also
/// drops what only `grad` needs, so the result must not be differentiated.
pub(crate) fn simplify(graph: &Graph, fold: Fold) -> Graph {
    let graph = drop_unused(graph.clone());
    let mut rewriter =
        Rewriter { graph: Graph::default(), fold, producers: HashMap::new(), seen: HashMap::new() };
    let inputs = graph.inputs.iter().map(|&var| rewriter.graph.add_input(graph.types[var].clone()));
    let inputs = inputs.collect();
    let renamed = graph.interpret(inputs, |node, operands| {
        rewriter.add(node.primitive.clone(), operands, &graph.types[node.outputs.clone()])
    });
    rewriter.graph.outputs = renamed.get(&graph.outputs);
    drop_unused(rewriter.graph)
}

pub(crate) fn drop_unused(mut graph: Graph) -> Graph {
    let mut is_read = vec![false; graph.types.len()];
    graph.outputs.iter().for_each(|&var| is_read[var] = true);
    graph.nodes.reverse();
    graph.nodes.retain(|node| {
        let needed = node.outputs.clone().any(|var| is_read[var]) || node.primitive.has_effect();
        node.inputs.iter().for_each(|&var| is_read[var] |= needed);
        needed
    });
    graph.nodes.reverse();
    graph
}

struct Rewriter {
    graph: Graph,
    fold: Fold,
    /// The index of the node that gives each variable.
    producers: HashMap<Var, usize>,
    seen: HashMap<(Primitive, Vec<Var>), Vec<Var>>,
}

impl Rewriter {
    fn add(&mut self, primitive: Primitive, inputs: Vec<Var>, types: &[Type]) -> Vec<Var> {
        if let Primitive::CustomGradient(custom) = &primitive {
            return inputs[..custom.results].to_vec();
        }
        if let [ty] = types
            && let Some(simpler) = self.rewrite(&primitive, &inputs, ty)
        {
            return vec![simpler];
        }
        let key = (primitive, inputs);
        if let Some(outputs) = self.seen.get(&key).filter(|_| !key.0.has_effect()) {
            return outputs.clone();
        }
        let outputs = self.graph.add_node(key.0.clone(), key.1.clone(), types.iter().cloned());
        self.producers.extend(outputs.clone().map(|var| (var, self.graph.nodes.len() - 1)));
        self.seen.insert(key, outputs.clone().collect());
        outputs.collect()
    }

    fn add_one(&mut self, primitive: impl Into<Primitive>, inputs: Vec<Var>, ty: &Type) -> Var {
        self.add(primitive.into(), inputs, std::slice::from_ref(ty))[0]
    }

    fn rewrite(&mut self, primitive: &Primitive, inputs: &[Var], ty: &Type) -> Option<Var> {
        let broadcast = Broadcast(ty.shape.clone());
        match (primitive, inputs) {
            (Primitive::StopGradient(_), &[x]) => Some(x),
            (Primitive::Reshape(_) | Primitive::Broadcast(_), &[x])
                if self.graph.types[x] == *ty =>
            {
                Some(x)
            }
            (Primitive::Reshape(_) | Primitive::Transpose(_) | Primitive::Slice(_), &[x])
                if self.unbroadcast(x) != x
                    && self.graph.types[self.unbroadcast(x)].shape.is_empty() =>
            {
                Some(self.add_one(broadcast, vec![self.unbroadcast(x)], ty))
            }
            (Primitive::Reshape(_), &[x]) if self.reshaped(x).is_some() => {
                Some(self.add_one(primitive.clone(), vec![self.reshaped(x)?], ty))
            }
            // The operation broadcasts anyway, and may now have fewer elements to compute.
            (Primitive::Elementwise(op), _) if inputs.iter().any(|&x| self.unbroadcast(x) != x) => {
                let inputs: Vec<Var> = inputs.iter().map(|&x| self.unbroadcast(x)).collect();
                let types: Vec<&Type> = inputs.iter().map(|&x| &self.graph.types[x]).collect();
                let smaller = primitive.rules().types(&types).ok()?.swap_remove(0);
                let result = self.add_one(*op, inputs, &smaller);
                Some(self.add_one(broadcast, vec![result], ty))
            }
            (
                Primitive::Elementwise(Elementwise::Binary(Binary::Multiply | Binary::Divide)),
                &[x, y],
            ) if self.is_one(y) => Some(self.add_one(broadcast, vec![x], ty)),
            (Primitive::Elementwise(Elementwise::Binary(Binary::Multiply)), &[x, y])
                if self.is_one(x) =>
            {
                Some(self.add_one(broadcast, vec![y], ty))
            }
            (Primitive::Elementwise(Elementwise::Select), &[_, x, y]) if x == y => {
                Some(self.add_one(broadcast, vec![x], ty))
            }
            (Primitive::Constant(_) | Primitive::Broadcast(_), _) => None,
            _ => self.fold(primitive, inputs, ty),
        }
    }

    fn fold(&mut self, primitive: &Primitive, inputs: &[Var], ty: &Type) -> Option<Var> {
        if ty.size() > FOLDED_SIZE || !primitive.graphs().is_empty() {
            return None;
        }
        let constants: Vec<&Constant> =
            inputs.iter().map(|&x| self.constant(x)).collect::<Option<_>>()?;
        let values = (self.fold)(primitive, &constants, ty);
        Some(self.add_one(Constant { values, ty: ty.clone() }, Vec::new(), ty))
    }

    fn producer(&self, var: Var) -> Option<&Node> {
        self.producers.get(&var).map(|&index| &self.graph.nodes[index])
    }

    fn constant(&self, var: Var) -> Option<&Constant> {
        match &self.producer(var)?.primitive {
            Primitive::Constant(constant) => Some(constant),
            _ => None,
        }
    }

    fn is_one(&self, var: Var) -> bool {
        let ones = [Scalar::Float(1.0), Scalar::Signed(1), Scalar::Unsigned(1)];
        self.constant(var)
            .is_some_and(|it| it.values.len() == 1 && ones.contains(&it.values.get(0)))
    }

    /// What `var` is a reshape of.
    fn reshaped(&self, var: Var) -> Option<Var> {
        let node = self.producer(var)?;
        matches!(node.primitive, Primitive::Reshape(_)).then(|| node.inputs[0])
    }

    /// What `var` is a broadcast of, or `var` itself.
    fn unbroadcast(&self, var: Var) -> Var {
        match self.producer(var) {
            Some(Node { primitive: Primitive::Broadcast(_), inputs, .. }) => {
                self.unbroadcast(inputs[0])
            }
            _ => var,
        }
    }
}
