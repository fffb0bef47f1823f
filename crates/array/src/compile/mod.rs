//! From a graph to a plan: simplify, fuse, and lower to kernel calls.

mod epilogue;
mod fuse;
mod gpu;
mod lower;
mod simplify;

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;

use keyfold_backend::Device;
use keyfold_kernels::{LoopBody, Plan, Program, Runner, SimdLevel, View};

pub(crate) use self::gpu::{GpuPlan, empty_views, record};
use crate::array::Data;
use crate::device::common_device;
use crate::graph::{self, Graph};
use crate::{Array, mirror, with_default_device};

/// How many plans of eager operations a thread keeps.
const CACHED_PLANS: usize = 512;

pub(crate) fn compile(graph: &Graph) -> Plan {
    let (program, outputs) = build(graph);
    program.finish(&outputs)
}

/// Compiles a graph whose first `carries` outputs replace its first inputs.
pub(crate) fn compile_loop(graph: &Graph, carries: usize) -> LoopBody {
    let (program, outputs) = build(graph);
    program.finish_loop(&outputs, carries)
}

fn optimize(graph: &Graph) -> Graph {
    let graph = epilogue::absorb(simplify::simplify(graph), epilogue::bias);
    epilogue::absorb(graph, epilogue::activation)
}

fn build(graph: &Graph) -> (Program, Vec<View>) {
    let graph = optimize(graph);
    let mut program = new_program();
    let outputs = lower::lower(&graph, &fuse::schedule(&graph), &mut program);
    (program, outputs)
}

fn new_program() -> Program {
    Program::new(SimdLevel::current().unwrap_or_else(|error| panic!("{error}")))
}

/// Runs `graph` once on kernels. An input that nothing shares may be updated in place.
pub(crate) fn run(graph: Graph, inputs: Vec<Array>, device: Device) -> Vec<Array> {
    thread_local! {
        static PLANS: RefCell<HashMap<Graph, Arc<Plan>>> = RefCell::default();
    }
    if !device.is_cpu() {
        return GpuPlan::cached(&graph, mirror::gpu(device)).call(inputs);
    }
    let types = graph.output_types();
    let plan = PLANS.with_borrow_mut(|plans| {
        if plans.len() >= CACHED_PLANS {
            plans.clear();
        }
        plans.entry(graph).or_insert_with_key(|graph| compile(graph).into()).clone()
    });
    let mut runner = Runner::new(plan);
    for input in inputs {
        let Data::Values(values) = input.data else { unreachable!("no trace is under way") };
        runner.push(values);
    }
    runner
        .run()
        .zip(types)
        .map(|(values, ty)| Array { ty, device, data: Data::Values(values) })
        .collect()
}

/// Applies `function` as one compiled call even in eager code, for the operations that must be
/// fast, in place or the same on every machine. The caller checks the operands beforehand.
#[track_caller]
pub(crate) fn compiled<const N: usize>(
    operation: &str,
    inputs: [Array; N],
    function: impl FnOnce([Array; N]) -> Array,
) -> Array {
    compiled_list(operation, inputs.into(), |traced| {
        function(traced.try_into().expect("there is one for each input"))
    })
}

#[track_caller]
pub(crate) fn compiled_list(
    operation: &str,
    inputs: Vec<Array>,
    function: impl FnOnce(Vec<Array>) -> Array,
) -> Array {
    graph::check_in_scope(&operation, &inputs);
    if graph::is_tracing() {
        return function(inputs);
    }
    let device = common_device(&operation, inputs.iter().map(Array::device));
    let types = inputs.iter().map(|input| input.ty.clone());
    let (graph, captures) =
        with_default_device(device, || graph::trace(types, |traced| vec![function(traced)]));
    run(graph, inputs.into_iter().chain(captures).collect(), device).swap_remove(0)
}
