//! Records a scheduled graph's kernel calls.

use std::collections::HashMap;

use keyfold_kernels::{Instruction, Keep, Operand, Program, View};

use super::fuse::{Schedule, squeezed};
use crate::graph::{Graph, Var};
use crate::primitives::Primitive;

/// Returns the views of the graph's outputs.
pub(super) fn lower(graph: &Graph, schedule: &Schedule, program: &mut Program) -> Vec<View> {
    let mut views = vec![None; graph.types.len()];
    for &var in &graph.inputs {
        views[var] = Some(program.input(graph.types[var].dtype, &graph.types[var].shape));
    }
    let mut lowering = Lowering { graph, origins: &schedule.origins, program, views };
    let keeps = keeps(graph, schedule);
    for group in &schedule.groups {
        let node = &graph.nodes[group[0]];
        if let Primitive::Elementwise(_) = node.primitive {
            lowering.chain(group, &keeps);
            continue;
        }
        let inputs: Vec<View> = node.inputs.iter().map(|&var| lowering.view(var)).collect();
        let types = &graph.types[node.outputs.clone()];
        let results = node.primitive.rules().lower(lowering.program, &inputs, types);
        lowering.define(node.outputs.clone(), results);
    }
    graph.outputs.iter().map(|&var| lowering.view(var)).collect()
}

/// For each variable, whether anything outside its own group reads it.
pub(super) fn keeps(graph: &Graph, schedule: &Schedule) -> Vec<Keep> {
    let producers = graph.producers();
    let mut keeps = vec![Keep::No; graph.types.len()];
    for group in &schedule.groups {
        for &var in group.iter().flat_map(|&node| &graph.nodes[node].inputs) {
            let origin = schedule.origins[var];
            if producers[origin].is_some_and(|node| group.binary_search(&node).is_err()) {
                keeps[origin] = Keep::Yes;
            }
        }
    }
    graph.outputs.iter().for_each(|&var| keeps[schedule.origins[var]] = Keep::RowMajor);
    keeps
}

struct Lowering<'a> {
    graph: &'a Graph,
    origins: &'a [Var],
    program: &'a mut Program,
    /// Each may lack axes of length 1.
    views: Vec<Option<View>>,
}

impl Lowering<'_> {
    fn view(&mut self, var: Var) -> View {
        let view = self.views[self.origins[var]].as_ref().expect("groups are in running order");
        self.program.reshape(view, &self.graph.types[var].shape)
    }

    fn define(&mut self, vars: impl Iterator<Item = Var>, views: Vec<View>) {
        vars.zip(views).for_each(|(var, view)| self.views[var] = Some(view));
    }

    fn chain(&mut self, group: &[usize], keeps: &[Keep]) {
        let graph = self.graph;
        let results = group.iter().map(|&node| graph.nodes[node].outputs.start);
        let positions: HashMap<Var, usize> = results.clone().zip(0..).collect();
        let shape = squeezed(&graph.types[graph.nodes[group[0]].outputs.start].shape);
        let mut chain = Vec::new();
        for node in group.iter().map(|&node| &graph.nodes[node]) {
            let Primitive::Elementwise(op) = node.primitive else { unreachable!() };
            let operand = |&var: &Var| match positions.get(&self.origins[var]) {
                Some(&position) => Operand::Result(position),
                None => {
                    let stretched =
                        self.view(var).broadcast(&graph.types[node.outputs.start].shape);
                    Operand::View(self.program.reshape(&stretched, &shape))
                }
            };
            let operands = node.inputs.iter().map(operand).collect();
            chain.push(Instruction { op, operands, keep: keeps[node.outputs.start] });
        }
        let views = self.program.map(&shape, chain);
        self.define(results.filter(|&var| keeps[var] != Keep::No), views);
    }
}
