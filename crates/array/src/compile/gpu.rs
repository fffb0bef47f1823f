//! A graph for a GPU: the same passes as for the CPU, and then a record of each group's kernels.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;

use keyfold_backend::Buffer;
use keyfold_gpu::{Gpu, Instruction, Operand, Plan, Program, View, holds};
use keyfold_kernels::Keep;

use super::fuse::{Schedule, squeezed};
use super::{CACHED_PLANS, fuse, lower, optimize};
use crate::array::Type;
use crate::graph::{Graph, Var};
use crate::primitives::Primitive;
use crate::{Array, Device, mirror};

pub(crate) struct GpuPlan {
    gpu: &'static Gpu,
    plan: Plan,
    outputs: Vec<(Source, Type)>,
}

/// Where an output comes from. An input or a constant stays the array that it was, with no transfer.
enum Source {
    Input(usize),
    Constant(Buffer),
    Plan,
}

impl GpuPlan {
    /// Panics if the graph has a type that a GPU does not hold.
    pub fn new(graph: &Graph, gpu: &'static Gpu) -> Self {
        let (graph, program) = (optimize(graph), Program::new(gpu));
        let input = |&var: &Var| program.input(graph.types[var].dtype, &graph.types[var].shape);
        let recording = Recording::of(&graph, &program, graph.inputs.iter().map(input).collect());

        let (producers, mut computed) = (graph.producers(), Vec::new());
        let output = |&var: &Var| {
            let origin = recording.schedule.origins[var];
            let source = match producers[origin].map(|node| &graph.nodes[node].primitive) {
                None => Source::Input(graph.inputs.iter().take_while(|&&it| it != origin).count()),
                Some(Primitive::Constant(constant)) => Source::Constant(constant.values.clone()),
                Some(_) => {
                    computed.push(recording.view(var));
                    Source::Plan
                }
            };
            (source, graph.types[var].clone())
        };
        let outputs = graph.outputs.iter().map(output).collect();
        Self { gpu, plan: Plan::new(program, &computed), outputs }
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

    /// An input that nothing shares may be updated in place.
    pub fn call(&self, inputs: Vec<Array>) -> Vec<Array> {
        let read: Vec<&Array> = self.plan.inputs().map(|index| &inputs[index]).collect();
        let tensors = mirror::tensors(self.gpu, &read);
        let at_hand = |(source, ty): &(Source, Type)| match source {
            Source::Input(index) => Some(Array { ty: ty.clone(), ..inputs[*index].clone() }),
            Source::Constant(values) => {
                Some(Array::placed(values.clone(), &ty.shape, self.gpu.device))
            }
            Source::Plan => None,
        };
        let at_hand: Vec<Option<Array>> = self.outputs.iter().map(at_hand).collect();
        drop(inputs);

        let mut computed = self.plan.call(tensors).into_iter();
        let output = |(array, (_, ty)): (Option<Array>, &(Source, Type))| {
            let mut next = || computed.next().expect("the plan gives all others");
            array.unwrap_or_else(|| Array::from_tensor(next(), ty.clone()))
        };
        at_hand.into_iter().zip(&self.outputs).map(output).collect()
    }
}

/// Adds the body of a loop or a branch to `program`, and returns its outputs.
pub(crate) fn record(graph: &Graph, program: &Program, inputs: Vec<View>) -> Vec<View> {
    let graph = optimize(graph);
    let recording = Recording::of(&graph, program, inputs);
    graph.outputs.iter().map(|&var| recording.view(var)).collect()
}

pub(crate) fn empty_views(program: &Program, types: &[Type]) -> Vec<View> {
    types.iter().map(|ty| program.empty(ty.dtype, &ty.shape)).collect()
}

struct Recording<'a> {
    graph: &'a Graph,
    schedule: Schedule,
    /// Those that are still to be read. An operation may write over one that is here no more.
    views: Vec<Option<View>>,
}

impl<'a> Recording<'a> {
    fn of(graph: &'a Graph, program: &Program, inputs: Vec<View>) -> Self {
        check_types(graph, program.gpu());
        let schedule = fuse::schedule(graph);
        let (keeps, last_reads) = (lower::keeps(graph, &schedule), last_reads(graph, &schedule));
        let mut recording = Self { graph, schedule, views: vec![None; graph.types.len()] };
        recording.define(graph.inputs.iter().copied(), inputs);

        for (at, group) in std::mem::take(&mut recording.schedule.groups).iter().enumerate() {
            let first = &graph.nodes[group[0]];
            let inputs: Vec<View> = match &first.primitive {
                Primitive::Elementwise(_) => {
                    recording.chain(program, group, &keeps);
                    Vec::new()
                }
                _ => first.inputs.iter().map(|&var| recording.view(var)).collect(),
            };
            for &var in group.iter().flat_map(|&node| &graph.nodes[node].inputs) {
                let origin = recording.schedule.origins[var];
                recording.views[origin].take_if(|_| last_reads[origin] == at);
            }
            let results = match &first.primitive {
                Primitive::Elementwise(_) => continue,
                // One of another type can only be an output.
                Primitive::Constant(constant) if !holds(constant.values.dtype()) => continue,
                other => {
                    other.rules().record(program, &inputs, &graph.types[first.outputs.clone()])
                }
            };
            recording.define(first.outputs.clone(), results);
        }
        recording
    }

    fn define(&mut self, vars: impl Iterator<Item = Var>, views: Vec<View>) {
        vars.zip(views).for_each(|(var, view)| self.views[var] = Some(view));
    }

    fn view(&self, var: Var) -> View {
        let view = self.views[self.schedule.origins[var]].as_ref();
        view.expect("groups are in running order").reshape(&self.graph.types[var].shape)
    }

    fn chain(&mut self, program: &Program, group: &[usize], keeps: &[Keep]) {
        let graph = self.graph;
        let results = group.iter().map(|&node| graph.nodes[node].outputs.start);
        let positions: HashMap<Var, usize> = results.clone().zip(0..).collect();
        let shape = squeezed(&graph.types[graph.nodes[group[0]].outputs.start].shape);
        let instructions = group.iter().map(|&node| &graph.nodes[node]).map(|node| {
            let (&Primitive::Elementwise(op), result) = (&node.primitive, node.outputs.start)
            else {
                unreachable!()
            };
            let operand = |&var: &Var| match positions.get(&self.schedule.origins[var]) {
                Some(&position) => Operand::Result(position),
                None => Operand::View(
                    self.view(var).broadcast(&graph.types[result].shape).reshape(&shape),
                ),
            };
            let operands = node.inputs.iter().map(operand).collect();
            Instruction { op, operands, is_kept: keeps[result] != Keep::No }
        });
        let views = program.map(&shape, &instructions.collect::<Vec<_>>());
        self.define(results.filter(|&var| keeps[var] != Keep::No), views);
    }
}

/// For each variable, the last group that reads it, or `usize::MAX` for an output.
fn last_reads(graph: &Graph, schedule: &Schedule) -> Vec<usize> {
    let mut last_reads = vec![0; graph.types.len()];
    for (at, group) in schedule.groups.iter().enumerate() {
        let read = group.iter().flat_map(|&node| &graph.nodes[node].inputs);
        read.for_each(|&var| last_reads[schedule.origins[var]] = at);
    }
    graph.outputs.iter().for_each(|&var| last_reads[schedule.origins[var]] = usize::MAX);
    last_reads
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
