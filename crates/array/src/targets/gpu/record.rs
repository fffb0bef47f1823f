//! Records a graph's kernels.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use keyfold_gpu::{Gpu, Instruction, Operand, Product, Program, View, holds};
use keyfold_kernels::Keep;

use crate::graph::{Graph, Var};
use crate::passes::fuse::{self, Schedule, squeezed};
use crate::passes::simplify;
use crate::primitives::Primitive;
use crate::targets::cpu::fold;
use crate::types::Type;

/// Adds the body of a loop or a branch to `program`, and returns its outputs.
fn record(graph: &Graph, program: &Program, inputs: Vec<View>) -> Vec<View> {
    let graph = simplify(graph, fold);
    let recording = Recording::of(&graph, program, inputs);
    graph.outputs.iter().map(|&var| recording.view(var)).collect()
}

/// Records the kernels that give the results of `primitive`.
fn call(primitive: &Primitive, program: &Program, inputs: &[View], results: &[Type]) -> Vec<View> {
    use Primitive::*;
    let empty = |types: &[Type]| -> Vec<View> {
        types.iter().map(|ty| program.empty(ty.dtype, &ty.shape)).collect()
    };
    let with_shared = |graph: &Graph, mut own: Vec<View>, shared: &[View]| {
        own.extend_from_slice(shared);
        record(graph, program, own)
    };
    vec![match primitive {
        Constant(constant) => program.constant(&constant.values, &constant.ty.shape),
        Iota(iota) => program.iota(iota.len),
        Threefry(it) => inputs[0].threefry(&inputs[1], it.count, it.words, &results[0].shape),
        Elementwise(_) => unreachable!("a plan records complete chains"),
        Reshape(shape) => inputs[0].reshape(&shape.0),
        Transpose(axes) => inputs[0].transpose(&axes.0),
        Broadcast(shape) => inputs[0].broadcast(&shape.0),
        Slice(spans) => inputs[0].slice(&spans.0),
        UpdateSlice(spans) => inputs[0].update_slice(&spans.0, &inputs[1]),
        Concatenate(axis) => View::concatenate(inputs, axis.0, &results[0].shape),
        Gather(_) => inputs[0].gather(&inputs[1]),
        Scatter(op) => inputs[0].scatter(op.0, &inputs[1], &inputs[2]),
        Reduce(reduce) => inputs[0].reduce(reduce.op, reduce.axis),
        ArgReduce(op) => inputs[0].position_of(op.0),
        Cumsum(axis) => inputs[0].cumsum(axis.0),
        CpuOnly(_) => unreachable!("only the CPU's compiler makes it"),
        Argsort(_) => inputs[0].argsort(),
        MatMul(_) => unreachable!("a chain may take it over"),
        Convolution(_) => unreachable!("it has become a product with patches"),
        Imaginary(_) | Pair(_) => unreachable!("complex numbers have become their parts"),
        Patches(windows) => inputs[0].patches(windows.0),
        Overlay(windows) => inputs[0].overlay(windows.0),
        Standardize(it) => return inputs[0].standardize(f32::from_bits(it.epsilon_bits)).into(),
        StandardizeGradient(_) => inputs[0].standardize_gradient(&inputs[1], &inputs[2]),
        Scan(scan) => {
            let [carries, sliced, shared] = scan.parts(inputs);
            let stacked = empty(&results[scan.carries..]);
            let step = |own| with_shared(&scan.body, own, shared);
            let last = program.scan([carries, sliced, &stacked], scan.length, scan.reverse, step);
            return [last, stacked].concat();
        }
        While(looping) => {
            let [test, body] = &looping.graphs;
            let (carries, shared) = inputs.split_at(results.len());
            let test = |own| with_shared(test, own, shared).swap_remove(0);
            return program.while_loop(carries, test, |own| with_shared(body, own, shared));
        }
        Switch(switch) => {
            let results = empty(results);
            program.switch(&inputs[0], switch.branches.len(), &results, |branch| {
                record(&switch.branches[branch], program, inputs[1..].to_vec())
            });
            return results;
        }
        CustomGradient(_) => unreachable!("it has been simplified away"),
        StopGradient(_) => inputs[0].clone(),
        DebugPrint(print) => {
            program.inspect(&inputs[0], print.printer());
            return Vec::new();
        }
    }]
}

pub(super) struct Recording<'a> {
    graph: &'a Graph,
    pub schedule: Schedule,
    /// The views that are still to be read. An operation may overwrite a view that has been
    /// removed.
    views: Vec<Option<View>>,
}

impl<'a> Recording<'a> {
    pub fn of(graph: &'a Graph, program: &Program, inputs: Vec<View>) -> Self {
        check_types(graph, program.gpu());
        let schedule = fuse::schedule(graph);
        let keeps = fuse::keeps(graph, &schedule);
        let last_reads = last_reads(graph, &schedule);
        let only_chains = only_chains(graph, &schedule);
        let mut recording = Self { graph, schedule, views: vec![None; graph.types.len()] };
        recording.define(graph.inputs.iter().copied(), inputs);
        // A product that only one chain reads waits here, under the index of the chain's group.
        let mut products = HashMap::new();

        for (at, group) in std::mem::take(&mut recording.schedule.groups).iter().enumerate() {
            let first = &graph.nodes[group[0]];
            let inputs: Vec<View> = match &first.primitive {
                Primitive::Elementwise(_) => {
                    recording.chain(program, group, &keeps, products.remove(&at));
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
                // A constant of a type that a GPU does not hold can only be an output.
                Primitive::Constant(constant) if !holds(constant.values.dtype()) => continue,
                Primitive::MatMul(_) => {
                    let product = Product::new(&inputs[0], &inputs[1]);
                    let result = product.result.clone();
                    match only_chains[first.outputs.start].map(|chain| products.entry(chain)) {
                        Some(Entry::Vacant(place)) => _ = place.insert(product),
                        _ => product.record(),
                    }
                    vec![result]
                }
                other => call(other, program, &inputs, &graph.types[first.outputs.clone()]),
            };
            recording.define(first.outputs.clone(), results);
        }
        recording
    }

    fn define(&mut self, vars: impl Iterator<Item = Var>, views: Vec<View>) {
        vars.zip(views).for_each(|(var, view)| self.views[var] = Some(view));
    }

    pub fn view(&self, var: Var) -> View {
        let view = self.views[self.schedule.origins[var]].as_ref();
        view.expect("groups are in running order").reshape(&self.graph.types[var].shape)
    }

    fn chain(
        &mut self,
        program: &Program,
        group: &[usize],
        keeps: &[Keep],
        product: Option<Product>,
    ) {
        let graph = self.graph;
        let results = group.iter().map(|&node| graph.nodes[node].outputs.start);
        let positions: HashMap<Var, usize> = results.clone().zip(0..).collect();
        let shape = squeezed(&graph.types[graph.nodes[group[0]].outputs.start].shape);
        let instructions = group.iter().map(|&node| &graph.nodes[node]).map(|node| {
            let Primitive::Elementwise(op) = node.primitive else { unreachable!() };
            let result = node.outputs.start;
            let operand = |&var: &Var| match positions.get(&self.schedule.origins[var]) {
                Some(&position) => Operand::Result(position),
                None => Operand::View(
                    self.view(var).broadcast(&graph.types[result].shape).reshape(&shape),
                ),
            };
            let operands = node.inputs.iter().map(operand).collect();
            Instruction { op, operands, is_kept: keeps[result] != Keep::No }
        });
        let views = program.map(&shape, &instructions.collect::<Vec<_>>(), product);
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

/// For each variable, the group of the chain that is its only reader, directly or through reshapes.
/// The chain reads each element once, and does not repeat the variable by broadcasting it.
fn only_chains(graph: &Graph, schedule: &Schedule) -> Vec<Option<usize>> {
    // The outer `None` marks a variable of which no reader has been seen yet.
    let mut chains = vec![None::<Option<usize>>; graph.types.len()];
    graph.outputs.iter().for_each(|&var| chains[schedule.origins[var]] = Some(None));
    for (at, group) in schedule.groups.iter().enumerate().rev() {
        for node in group.iter().map(|&node| &graph.nodes[node]) {
            let result = node.outputs.start;
            for &var in &node.inputs {
                let chain = match node.primitive {
                    Primitive::Elementwise(_) => {
                        Some(at).filter(|_| graph.types[var].size() == graph.types[result].size())
                    }
                    Primitive::Reshape(_) => chains[result].flatten(),
                    _ => None,
                };
                let known = &mut chains[schedule.origins[var]];
                *known = Some(chain.filter(|_| known.is_none_or(|other| other == chain)));
            }
        }
    }
    chains.into_iter().map(Option::flatten).collect()
}

fn check_types(graph: &Graph, gpu: &Gpu) {
    for node in graph.nodes.iter().filter(|node| !matches!(node.primitive, Primitive::Constant(_)))
    {
        let mut types =
            node.inputs.iter().copied().chain(node.outputs.clone()).map(|var| &graph.types[var]);
        if let Some(ty) = types.find(|ty| !holds(ty.dtype)) {
            gpu.fail(format!(
                "`{}` has {ty}, but a GPU holds only f32, complex64, bool and integers up to 32 bits; \
                 convert it on the CPU, or compute there",
                node.primitive
            ));
        }
    }
}
