//! Running a graph on a GPU: the same passes as for the CPU, and a launch for each group.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;

use keyfold_gpu::{Gpu, Instruction, Operand, Tensor, holds};
use keyfold_kernels::Keep;

use super::fuse::{Schedule, squeezed};
use super::{CACHED_PLANS, fuse, lower, optimize};
use crate::graph::{Graph, Var};
use crate::primitives::Primitive;
use crate::{Array, Device, mirror};

pub(crate) struct GpuPlan {
    gpu: &'static Gpu,
    graph: Graph,
    schedule: Schedule,
    keeps: Vec<Keep>,
    /// The graph's constants, which are sent once.
    constants: Vec<Option<Tensor>>,
    /// For each variable, the last group that reads it, or `usize::MAX` for an output.
    last_reads: Vec<Option<usize>>,
}

impl GpuPlan {
    /// Panics if the graph has a type that a GPU does not hold.
    pub fn new(graph: &Graph, gpu: &'static Gpu) -> Self {
        let graph = optimize(graph);
        check_types(&graph, gpu);
        let (schedule, mut constants) = (fuse::schedule(&graph), vec![None; graph.types.len()]);
        let literals = graph.nodes.iter().filter_map(|node| match &node.primitive {
            Primitive::Constant(constant) if holds(constant.values.dtype()) => {
                Some((node.outputs.start, &constant.values))
            }
            _ => None,
        });
        let (vars, values): (Vec<_>, Vec<_>) = literals.unzip();
        vars.into_iter()
            .zip(gpu.upload(&values))
            .for_each(|(var, tensor)| constants[var] = Some(tensor));

        let mut last_reads = vec![None; graph.types.len()];
        for (at, group) in schedule.groups.iter().enumerate() {
            let read = group.iter().flat_map(|&node| &graph.nodes[node].inputs);
            read.for_each(|&var| last_reads[schedule.origins[var]] = Some(at));
        }
        graph.outputs.iter().for_each(|&var| last_reads[schedule.origins[var]] = Some(usize::MAX));
        Self { gpu, keeps: lower::keeps(&graph, &schedule), graph, schedule, constants, last_reads }
    }

    pub fn cached(graph: &Graph, gpu: &'static Gpu) -> Arc<Self> {
        thread_local! {
            static PLANS: RefCell<HashMap<Device, HashMap<Graph, Arc<GpuPlan>>>> = RefCell::default();
        }
        PLANS.with_borrow_mut(|plans| {
            let plans = plans.entry(gpu.device).or_default();
            if let Some(plan) = plans.get(graph) {
                return plan.clone();
            }
            if plans.len() >= CACHED_PLANS {
                plans.clear();
            }
            plans.entry(graph.clone()).or_insert(Self::new(graph, gpu).into()).clone()
        })
    }

    /// An output that is an input or a constant stays the array that it was, with no transfer.
    pub fn call(&self, inputs: &[Array]) -> Vec<Array> {
        let graph = &self.graph;
        let is_read = |&(&var, array): &(&Var, &Array)| {
            self.last_reads[var].is_some() && holds(array.dtype())
        };
        let (vars, arrays): (Vec<Var>, Vec<&Array>) =
            graph.inputs.iter().zip(inputs).filter(is_read).unzip();
        let values = self.evaluate(vars.into_iter().zip(mirror::tensors(self.gpu, &arrays)));
        let output = |&var: &Var| {
            let (origin, ty) = (self.schedule.origins[var], graph.types[var].clone());
            let constant =
                || match &graph.nodes.iter().find(|node| node.outputs.start == origin)?.primitive {
                    Primitive::Constant(constant) => {
                        Some(Array::placed(constant.values.clone(), &ty.shape, self.gpu.device))
                    }
                    _ => None,
                };
            match graph.inputs.iter().position(|&input| input == origin) {
                Some(at) => Array { ty, ..inputs[at].clone() },
                None => constant()
                    .unwrap_or_else(|| Array::from_tensor(self.read(&values, var), ty.clone())),
            }
        };
        graph.outputs.iter().map(output).collect()
    }

    /// For the body of a loop or a branch.
    pub fn run(&self, inputs: impl IntoIterator<Item = Tensor>) -> Vec<Tensor> {
        let values = self.evaluate(self.graph.inputs.iter().copied().zip(inputs));
        self.graph.outputs.iter().map(|&var| self.read(&values, var)).collect()
    }

    fn read(&self, values: &[Option<Tensor>], var: Var) -> Tensor {
        values[self.schedule.origins[var]]
            .as_ref()
            .expect("groups are in running order")
            .reshape(&self.graph.types[var].shape)
    }

    fn evaluate(&self, inputs: impl Iterator<Item = (Var, Tensor)>) -> Vec<Option<Tensor>> {
        let (graph, mut values) = (&self.graph, self.constants.clone());
        inputs.for_each(|(var, tensor)| values[var] = Some(tensor));
        for (at, group) in self.schedule.groups.iter().enumerate() {
            let (first, nodes) =
                (&graph.nodes[group[0]], || group.iter().map(|&node| &graph.nodes[node]));
            let (vars, results): (Vec<Var>, _) = match &first.primitive {
                Primitive::Constant(_) => continue,
                Primitive::Elementwise(_) => {
                    let kept = nodes()
                        .map(|node| node.outputs.start)
                        .filter(|&var| self.keeps[var] != Keep::No);
                    (kept.collect(), self.chain(group, &values))
                }
                primitive => {
                    let inputs: Vec<Tensor> =
                        first.inputs.iter().map(|&var| self.read(&values, var)).collect();
                    (
                        first.outputs.clone().collect(),
                        primitive.rules().launch(
                            self.gpu,
                            &inputs,
                            &graph.types[first.outputs.clone()],
                        ),
                    )
                }
            };
            vars.into_iter().zip(results).for_each(|(var, result)| values[var] = Some(result));
            let read = nodes().flat_map(|node| &node.inputs).map(|&var| self.schedule.origins[var]);
            read.filter(|&var| self.last_reads[var] == Some(at)).for_each(|var| values[var] = None);
        }
        values
    }

    fn chain(&self, group: &[usize], values: &[Option<Tensor>]) -> Vec<Tensor> {
        let nodes = || group.iter().map(|&node| &self.graph.nodes[node]);
        let shape = squeezed(&self.graph.types[self.graph.nodes[group[0]].outputs.start].shape);
        let instructions = nodes().map(|node| {
            let (&Primitive::Elementwise(op), result) = (&node.primitive, node.outputs.start)
            else {
                unreachable!()
            };
            let operand = |&var: &Var| match nodes()
                .position(|source| source.outputs.start == self.schedule.origins[var])
            {
                Some(position) => Operand::Result(position),
                None => Operand::Tensor(
                    self.read(values, var)
                        .broadcast(&self.graph.types[result].shape)
                        .reshape(&shape),
                ),
            };
            Instruction {
                op,
                operands: node.inputs.iter().map(operand).collect(),
                is_kept: self.keeps[result] != Keep::No,
            }
        });
        self.gpu.map(&shape, &instructions.collect::<Vec<_>>())
    }
}

fn check_types(graph: &Graph, gpu: &Gpu) {
    for node in graph.nodes.iter().filter(|node| !matches!(node.primitive, Primitive::Constant(_)))
    {
        let mut types =
            node.inputs.iter().copied().chain(node.outputs.clone()).map(|var| &graph.types[var]);
        if let Some(ty) = types.find(|ty| !holds(ty.dtype)) {
            gpu.fail(format!(
                "`{}` has {ty}, but a GPU holds only f32, bool and integers up to 32 bits; \
                 convert it on the CPU, or compute there",
                node.primitive
            ));
        }
    }
}
