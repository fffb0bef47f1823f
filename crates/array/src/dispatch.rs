//! Sends an operation to the current trace, or to a target if there is no trace.
//!
//! On the CPU an eager operation takes the first of these routes that suits it:
//!
//! 1. Under `without_jit`, Burn's kernel, if that gives JAX's answer.
//! 2. No plan, if it only shares or copies a window. Windows move from call to call, and each would
//!    need a plan of its own.
//! 3. A cached plan.

use std::borrow::Borrow;
use std::hash::Hash;

use keyfold_backend::{Buffer, Device};
use keyfold_kernels::{read_window, write_window};
use smallvec::SmallVec;

use crate::array::{Data, Results};
use crate::device::{common_device, open_gpu};
use crate::graph::Graph;
use crate::primitives::{Primitive, Slice, UpdateSlice};
use crate::targets::burn;
use crate::targets::cpu::Signature;
use crate::targets::gpu::GpuPlan;
use crate::types::{Type, check_size};
use crate::{Array, default_device, is_jit_enabled, trace, with_default_device};

impl Primitive {
    /// Checks the operands, then records the operation if a trace is under way and runs it if not.
    #[inline]
    #[track_caller]
    pub fn apply(self, inputs: impl AsRef<[Array]> + IntoIterator<Item = Array>) -> Results {
        // A signature that has a plan has passed the checks before.
        if let Some(device) = device_for_a_plan(inputs.as_ref())
            && let Some(plan) = (Signature { operation: &self, operands: inputs.as_ref() }).find()
        {
            return plan.run(inputs.into_iter().map(Array::into_values), device);
        }
        self.check_and_apply(inputs.into_iter().collect())
    }

    #[track_caller]
    fn check_and_apply(self, mut inputs: SmallVec<[Array; 3]>) -> Results {
        let (mut types, device) = check(&self, &inputs);
        if trace::is_tracing() {
            return trace::record(self, &inputs, types);
        }
        if let [result] = &types[..]
            && device.is_cpu()
            && let Some(values) = self.without_a_plan(&mut inputs, result)
        {
            return [Array { ty: types.swap_remove(0), device, data: Data::Values(values) }].into();
        }
        let graph = |inputs: &[Array]| {
            let mut graph = Graph::default();
            let vars = inputs.iter().map(|input| graph.add_input(input.ty.clone())).collect();
            graph.outputs = graph.add_node(self.clone(), vars, types).collect();
            (graph, Vec::new())
        };
        run(&self, inputs, device, graph)
    }

    /// The result, if it takes one of the first two routes.
    fn without_a_plan(&self, inputs: &mut SmallVec<[Array; 3]>, result: &Type) -> Option<Buffer> {
        if result.dtype.is_complex() || inputs.iter().any(|input| input.dtype().is_complex()) {
            return None;
        }
        let operand = |at: usize| (inputs[at].values("run"), inputs[at].shape());
        if !is_jit_enabled()
            && let Some(values) =
                burn::run(self, &Vec::from_iter((0..inputs.len()).map(operand)), result)
        {
            return Some(values);
        }
        match self {
            Self::Constant(constant) => Some(constant.values.clone()),
            Self::Reshape(_) | Self::StopGradient(_) => Some(operand(0).0.clone()),
            Self::Slice(Slice(spans)) => Some(read_window(operand(0).0, operand(0).1, spans)),
            Self::UpdateSlice(UpdateSlice(spans)) => {
                let target = inputs.remove(0).into_values();
                Some(write_window(target, &result.shape, spans, inputs[0].values("run")))
            }
            _ => None,
        }
    }
}

impl Array {
    #[inline]
    pub(crate) fn into_values(self) -> Buffer {
        match self.data {
            Data::Values(values) => values,
            _ => self.values("run").clone(),
        }
    }
}

/// The CPU that holds all of `operands`, if an operation on them is eager and may use a plan.
#[inline]
pub(crate) fn device_for_a_plan(operands: &[impl Borrow<Array>]) -> Option<Device> {
    let device = operands.first().map_or_else(default_device, |first| first.borrow().device);
    let is_there = |operand: &Array| operand.device == device && !operand.is_traced();
    let is_eager = is_jit_enabled() && !trace::is_tracing();
    (is_eager && device.is_cpu() && operands.iter().all(|operand| is_there(operand.borrow())))
        .then_some(device)
}

/// The results' types and device. Panics if the operands do not suit the primitive.
#[track_caller]
pub(crate) fn check(primitive: &Primitive, inputs: &[Array]) -> (Vec<Type>, Device) {
    trace::check_in_scope(primitive, inputs);
    let operands: SmallVec<[&Type; 4]> = inputs.iter().map(|input| &input.ty).collect();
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

/// Runs the plan of `operation`. `graph` gives its graph and its captures where they are needed. An
/// input that nothing shares may be updated in place.
fn run(
    operation: &(impl Hash + Eq + Clone + 'static),
    inputs: SmallVec<[Array; 3]>,
    device: Device,
    graph: impl FnOnce(&[Array]) -> (Graph, Vec<Array>),
) -> Results {
    if !device.is_cpu() {
        let (graph, captures) = graph(&inputs);
        let inputs = inputs.into_iter().chain(captures).collect();
        return GpuPlan::cached(&graph, open_gpu(device)).call(inputs).into();
    }
    let signature = Signature { operation, operands: &inputs };
    let plan = signature.find().unwrap_or_else(|| {
        let (graph, captures) = graph(&inputs);
        signature.compile(&graph, &captures)
    });
    plan.run(inputs.into_iter().map(Array::into_values), device)
}

/// Applies `function` as one compiled call even under `without_jit`, for the operations that must
/// be fast, in place or the same on every machine. The caller checks the operands beforehand.
///
/// The function captures nothing, so its address, `settings` and the operands' types decide its
/// plan.
#[track_caller]
pub(crate) fn compiled<S: Hash + Eq + Clone + 'static>(
    operation: &str,
    inputs: impl IntoIterator<Item = Array>,
    settings: S,
    function: fn(Vec<Array>, &S) -> Array,
) -> Array {
    let inputs: SmallVec<[Array; 3]> = inputs.into_iter().collect();
    trace::check_in_scope(&operation, &inputs);
    if trace::is_tracing() {
        return function(inputs.into_vec(), &settings);
    }
    let device = common_device(&operation, inputs.iter().map(Array::device));
    let operation = (function as usize, settings);
    let graph = |inputs: &[Array]| {
        let types = inputs.iter().map(|input| input.ty.clone());
        let traced = |inputs| vec![function(inputs, &operation.1)];
        with_default_device(device, || trace::trace(types, traced))
    };
    run(&operation, inputs, device, graph).swap_remove(0)
}

/// What a function of arrays returns.
pub(crate) trait Returned {
    fn into_results(self) -> Results;

    fn from_results(results: Results) -> Self;
}

impl Returned for Array {
    fn into_results(self) -> Results {
        [self].into()
    }

    #[inline]
    fn from_results(mut results: Results) -> Self {
        results.pop().expect("there is one result")
    }
}

impl Returned for (Array, Array) {
    fn into_results(self) -> Results {
        Results::from_iter([self.0, self.1])
    }

    fn from_results(mut results: Results) -> Self {
        (results.remove(0), results.remove(0))
    }
}

/// Makes an eager call of the enclosing function on the CPU run as one cached plan, and return.
/// Any other call goes on to the function's body.
///
/// It takes the function, its arrays and then its other arguments. The plan is made by tracing the
/// function. This is a macro because a panic inside a closure would not name the caller's line.
///
/// For a slice of arrays, the second form takes the slice, all other arguments, and a call.
macro_rules! return_from_one_plan {
    ($function:path, [$($array:expr),+] $(, $setting:expr)*) => {
        let operands: &[&$crate::Array] = &[$($array),+];
        return_from_one_plan!(operands, ($($setting.clone(),)*), |traced| {
            let mut traced = traced.iter();
            let mut next = |_| traced.next().expect("each array has been traced");
            $function($(next($array)),+ $(, $setting.clone())*)
        });
    };
    ($operands:ident, $settings:expr, |$traced:ident| $call:expr) => {
        if let Some(device) = $crate::dispatch::device_for_a_plan($operands) {
            #[derive(Clone, PartialEq, Eq, Hash)]
            struct ThisFunction;

            let operation = &(ThisFunction, $settings);
            let signature = $crate::targets::cpu::Signature { operation, operands: $operands };
            let plan = match signature.find() {
                Some(plan) => plan,
                None => {
                    let recording = $crate::trace::Recording::begin();
                    let $traced = Vec::from_iter(signature.types().map(|ty| recording.input(ty.clone())));
                    let results = $crate::dispatch::Returned::into_results($call);
                    let (graph, captures) = recording.finish(&results);
                    signature.compile(&graph, &captures)
                }
            };
            return $crate::dispatch::Returned::from_results(plan.run(signature.values(), device));
        }
    };
}

pub(crate) use return_from_one_plan;
