//! Records a graph's kernel calls.

use std::collections::HashMap;

use keyfold_backend::{Buffer, Reduction};
use keyfold_kernels::{
    Instruction, Keep, LoopBody, Operand, Plan, Program, Runner, SimdLevel, View,
};

use crate::graph::{Graph, Var};
use crate::passes::fuse::{keeps, schedule, squeezed};
use crate::passes::{
    decode_in_convolutions, optimize, sort_values, without_complex, without_complex_for_the_cpu,
};
use crate::primitives::{self, Constant, Primitive};
use crate::types::Type;

pub(crate) fn compile(graph: &Graph) -> Plan {
    let (program, outputs) = lower(graph);
    program.finish(&outputs)
}

/// Compiles a graph whose first `carries` outputs replace its first inputs.
fn compile_loop(graph: &Graph, carries: usize) -> LoopBody {
    let (program, outputs) = lower(graph);
    program.finish_loop(&outputs, carries)
}

/// Computes a node of constants now, on the kernels that would compute it later.
pub(crate) fn fold(primitive: &Primitive, constants: &[&Constant], ty: &Type) -> Buffer {
    let mut program = new_program();
    let inputs: Vec<View> =
        constants.iter().map(|each| program.constant(&each.values, &each.ty.shape)).collect();
    let results = call(primitive, &mut program, &inputs, std::slice::from_ref(ty));
    Runner::new(program.finish(&results).into()).run().next().expect("there is one result")
}

fn new_program() -> Program {
    Program::new(SimdLevel::current().unwrap_or_else(|error| panic!("{error}")))
}

/// The program, and the views of the graph's outputs.
fn lower(graph: &Graph) -> (Program, Vec<View>) {
    let graph = optimize(&without_complex_for_the_cpu(graph), fold);
    lower_watching(&sort_values(decode_in_convolutions(graph)), |_, _| {})
}

/// `graph` as it is compiled, with the [lanes](crate::primitives::Lanes) of each sum fixed as the
/// CPU would choose them. A target that follows these choices gives the CPU's bits.
pub(crate) fn settled(graph: &Graph) -> Graph {
    let graph = optimize(&without_complex(graph), fold);
    let mut settled = graph.clone();
    lower_watching(&graph, |node, inputs| match &mut settled.nodes[node].primitive {
        Primitive::Reduce(it) => it.lanes = Some(inputs[0].reduces_in_lanes(it.axis)),
        Primitive::MatMul(it) => {
            it.lanes = inputs[1].shape().last().map(|&n| inputs[0].multiplies_in_lanes(n))
        }
        other => *other = other.with_graphs(self::settled),
    });
    settled
}

/// Lowers `graph`, and shows `watch` the position and the operands of each node that is in no
/// chain.
fn lower_watching(graph: &Graph, mut watch: impl FnMut(usize, &[View])) -> (Program, Vec<View>) {
    let schedule = &schedule(graph);
    let mut program = new_program();
    let mut views = vec![None; graph.types.len()];
    for &var in &graph.inputs {
        views[var] = Some(program.input(graph.types[var].dtype, &graph.types[var].shape));
    }
    let mut lowering = Lowering { graph, origins: &schedule.origins, program: &mut program, views };
    let keeps = keeps(graph, schedule);
    for group in &schedule.groups {
        let node = &graph.nodes[group[0]];
        if let Primitive::Elementwise(_) = node.primitive {
            lowering.chain(group, &keeps);
            continue;
        }
        let inputs: Vec<View> = node.inputs.iter().map(|&var| lowering.view(var)).collect();
        watch(group[0], &inputs);
        let types = &graph.types[node.outputs.clone()];
        let results = call(&node.primitive, lowering.program, &inputs, types);
        lowering.define(node.outputs.clone(), results);
    }
    let outputs = graph.outputs.iter().map(|&var| lowering.view(var)).collect();
    (program, outputs)
}

/// Records the kernel calls that give the results of `primitive`.
fn call(
    primitive: &Primitive,
    program: &mut Program,
    inputs: &[View],
    results: &[Type],
) -> Vec<View> {
    use Primitive::*;
    let shapes = || results.iter().map(|ty| &ty.shape[..]).collect::<Vec<_>>();
    vec![match primitive {
        Constant(constant) => program.constant(&constant.values, &constant.ty.shape),
        Iota(iota) => program.iota(iota.len),
        Threefry(it) => program.threefry(&inputs[0], &inputs[1], it.count as u32, it.words),
        Elementwise(op) => {
            let shape = &results[0].shape;
            let operands = inputs.iter().map(|it| Operand::View(it.broadcast(shape))).collect();
            return program.map(shape, vec![Instruction { op: *op, operands, keep: Keep::Yes }]);
        }
        Reshape(shape) => program.reshape(&inputs[0], &shape.0),
        Transpose(axes) => inputs[0].transpose(&axes.0),
        Broadcast(shape) => inputs[0].broadcast(&shape.0),
        Slice(spans) => inputs[0].slice(&spans.0),
        UpdateSlice(spans) => program.update_slice(&inputs[0], &spans.0, &inputs[1]),
        Concatenate(axis) => program.concatenate(inputs, axis.0),
        Gather(_) => program.gather(&inputs[0], &inputs[1]),
        Scatter(op) => program.scatter(op.0, &inputs[0], &inputs[1], &inputs[2]),
        Reduce(it) => match it.lanes {
            Some(is_in_lanes) => program.reduce_in(is_in_lanes, it.op, &inputs[0], it.axis),
            None => program.reduce(it.op, &inputs[0], it.axis),
        },
        ArgReduce(op) => program.position_of(op.0, &inputs[0]),
        Cumsum(axis) => program.accumulate(Reduction::Sum, &inputs[0], axis.0),
        Argsort(_) => program.argsort(&inputs[0]),
        CpuOnly(primitives::CpuOnly::MultiplyPairs) => {
            program.multiply_pairs(&inputs[0], &inputs[1])
        }
        CpuOnly(primitives::CpuOnly::Sort) => {
            let lines = program.reshape(&inputs[0], &results[0].shape[..2]);
            let sorted = program.sort(&lines);
            program.reshape(&sorted, &results[0].shape)
        }
        MatMul(it)
            if it.is_in_integers(results[0].dtype, [&inputs[0].shape(), &inputs[1].shape()]) =>
        {
            match results[0].dtype.is_float() {
                true => {
                    program.matmul_rounded(&inputs[0], &inputs[1], it.epilogue.zip(inputs.get(2)))
                }
                false => program.matmul_packed(&inputs[0], &inputs[1]),
            }
        }
        MatMul(it) => match (it.lanes, it.epilogue.zip(inputs.get(2))) {
            (Some(is_in_lanes), then) => {
                program.matmul_in(is_in_lanes, [&inputs[0], &inputs[1]], then)
            }
            (None, then) => program.matmul(&inputs[0], &inputs[1], then),
        },
        Convolution(it) if it.is_in_integers([&inputs[0].shape(), &inputs[1].shape()]) => {
            program.convolve_rounded(it.result, it.windows, [&inputs[0], &inputs[1]], it.decoding)
        }
        Convolution(it) => {
            program.convolve(it.result, it.windows, [&inputs[0], &inputs[1]], it.decoding)
        }
        Imaginary(_) | Pair(_) => unreachable!("complex numbers have become their parts"),
        Patches(windows) => program.patches(&inputs[0], windows.0),
        Overlay(windows) => program.overlay(&inputs[0], windows.0),
        Standardize(it) => {
            return program.standardize(&inputs[0], f32::from_bits(it.epsilon_bits)).into();
        }
        StandardizeGradient(_) => program.standardize_gradient(&inputs[0], &inputs[1], &inputs[2]),
        Scan(scan) => {
            let body = compile_loop(&scan.body, scan.carries);
            let stacked = &shapes()[scan.carries..];
            return program.scan(body, inputs, scan.sliced, stacked, scan.length, scan.reverse);
        }
        While(looping) => {
            let [test, body] = &looping.graphs;
            return program.while_loop(compile(test), compile_loop(body, results.len()), inputs);
        }
        Switch(switch) => {
            let branches = switch.branches.iter().map(|branch| compile(branch)).collect();
            return program.switch(&inputs[0], branches, &inputs[1..], &shapes());
        }
        CustomGradient(_) => unreachable!("it has been simplified away"),
        StopGradient(_) => inputs[0].clone(),
        DebugPrint(print) => {
            program.inspect(&inputs[0], print.printer());
            return Vec::new();
        }
    }]
}

struct Lowering<'a> {
    graph: &'a Graph,
    origins: &'a [Var],
    program: &'a mut Program,
    /// The view of each variable. A view may lack axes of length 1.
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
