//! Sends an operation to the current trace, or to a target if there is no trace.

use keyfold_backend::Device;

use crate::array::Data;
use crate::device::{common_device, open_gpu};
use crate::graph::Graph;
use crate::primitives::Primitive;
use crate::targets::gpu::GpuPlan;
use crate::targets::{burn, cpu};
use crate::types::{Type, check_size};
use crate::{Array, trace, with_default_device};

impl Primitive {
    /// Checks the operands, then records the operation if a trace is under way and runs it if not.
    #[track_caller]
    pub fn apply(self, inputs: Vec<Array>) -> Vec<Array> {
        let (mut types, device) = check(&self, &inputs);
        if trace::is_tracing() {
            return trace::record(self, &inputs, types);
        }
        let operands =
            || inputs.iter().map(|input| (input.values("run"), input.shape())).collect::<Vec<_>>();
        if let [result] = &types[..]
            && device.is_cpu()
            && !result.dtype.is_complex()
            && !inputs.iter().any(|input| input.dtype().is_complex())
            && let Some(values) = burn::run(&self, &operands(), result)
        {
            return vec![Array { ty: types.swap_remove(0), device, data: Data::Values(values) }];
        }
        let mut graph = Graph::default();
        let vars = inputs.iter().map(|input| graph.add_input(input.ty.clone())).collect();
        graph.outputs = graph.add_node(self, vars, types).collect();
        run(graph, inputs, device)
    }
}

/// The results' types and device. Panics if the operands do not suit the primitive.
#[track_caller]
pub(crate) fn check(primitive: &Primitive, inputs: &[Array]) -> (Vec<Type>, Device) {
    trace::check_in_scope(primitive, inputs);
    let operands: Vec<&Type> = inputs.iter().map(|input| &input.ty).collect();
    let types = match primitive.rules().types(&operands) {
        Ok(types) => types,
        Err(problem) => panic!("{primitive}: {problem}"),
    };
    for ty in &types {
        check_size(primitive, ty);
    }
    // A trace's devices are checked all together, once its captures are known.
    let placed = if trace::is_tracing() { &[] } else { inputs };
    (types, common_device(primitive, placed.iter().map(Array::device)))
}

/// Runs `graph` once on kernels. An input that nothing shares may be updated in place.
fn run(graph: Graph, inputs: Vec<Array>, device: Device) -> Vec<Array> {
    if !device.is_cpu() {
        return GpuPlan::cached(&graph, open_gpu(device)).call(inputs);
    }
    let types = graph.output_types();
    let mut runner = cpu::runner_for(graph);
    for input in inputs {
        runner.push(match input.data {
            Data::Values(values) => values,
            _ => input.values("run").clone(),
        });
    }
    let output = |(values, ty)| Array { ty, device, data: Data::Values(values) };
    runner.run().zip(types).map(output).collect()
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
    trace::check_in_scope(&operation, &inputs);
    if trace::is_tracing() {
        return function(inputs);
    }
    let device = common_device(&operation, inputs.iter().map(Array::device));
    let types = inputs.iter().map(|input| input.ty.clone());
    let (graph, captures) =
        with_default_device(device, || trace::trace(types, |traced| vec![function(traced)]));
    run(graph, inputs.into_iter().chain(captures).collect(), device).swap_remove(0)
}
