//! The few operations that all others are made of.
//!
//! Each implements [`Rules`]: its result's type, its gradient, its batched form, and how it runs
//! eagerly, compiled and on a GPU. Operands arrive with the exact types that a rule asks for;
//! promotion and NumPy's conveniences belong to the functions in `ops`.

mod branch;
mod elementwise;
mod indexing;
mod layout;
mod looping;
mod matmul;
mod reduce;
mod source;
mod standardize;
mod windows;

use std::fmt;
use std::sync::Arc;

pub(crate) use branch::{DebugPrint, StopGradient, Switch};
pub(crate) use indexing::{Gather, Scatter};
use keyfold_backend::{Buffer, Device, Elementwise, eager};
use keyfold_gpu as gpu;
use keyfold_kernels::{Program, View};
pub(crate) use layout::{Broadcast, Concatenate, Reshape, Slice, Transpose, UpdateSlice};
pub(crate) use looping::{Scan, While};
pub(crate) use matmul::MatMul;
pub(crate) use reduce::{ArgReduce, Argsort, Cumsum, Reduce};
pub(crate) use source::{Constant, Iota, Threefry};
pub(crate) use standardize::{Standardize, StandardizeGradient};
pub(crate) use windows::{Overlay, Patches};

use crate::array::{Data, Type};
use crate::device::common_device;
use crate::graph::{self, Graph};
use crate::{Array, compile};

pub(crate) trait Rules {
    fn name(&self) -> String;

    /// The parameters, for a printed graph.
    fn details(&self) -> Option<String> {
        None
    }

    /// The results' types, or what is wrong with the operands.
    fn types(&self, inputs: &[&Type]) -> Result<Vec<Type>, String>;

    /// The results, followed by anything else that [`Self::gradient`] will need, if there is any.
    fn forward(&self, _inputs: &[Array]) -> Option<Vec<Array>> {
        None
    }

    /// Each wanted operand's cotangent, or `None` where it is zero.
    fn gradient(&self, _backward: &Backward) -> Vec<Option<Array>> {
        Vec::new()
    }

    /// The results for a batch of `size`, along a new first axis. At least one operand has one.
    fn batch(&self, inputs: &[Batched], size: usize) -> Vec<Array>;

    /// The result from Burn, unless a kernel has to compute it.
    fn eager(&self, _inputs: &[eager::Operand], _result: &Type) -> Option<Buffer> {
        None
    }

    /// Records the kernel calls that give the results.
    fn lower(&self, program: &mut Program, inputs: &[View], results: &[Type]) -> Vec<View>;

    /// Records the kernels that give the results on a GPU.
    fn record(
        &self,
        program: &gpu::Program,
        inputs: &[gpu::View],
        results: &[Type],
    ) -> Vec<gpu::View>;
}

macro_rules! primitives {
    ($($name:ident),*) => {
        #[derive(Clone, Debug, PartialEq, Eq, Hash)]
        pub(crate) enum Primitive {
            $($name($name),)*
        }

        impl Primitive {
            pub fn rules(&self) -> &dyn Rules {
                match self {
                    $(Self::$name(rules) => rules,)*
                }
            }
        }

        $(impl From<$name> for Primitive {
            fn from(primitive: $name) -> Self {
                Self::$name(primitive)
            }
        })*
    };
}

#[rustfmt::skip]
primitives!(
    Constant, Iota, Threefry, Elementwise, Reshape, Transpose, Broadcast, Slice, UpdateSlice,
    Concatenate, Gather, Scatter, Reduce, ArgReduce, Cumsum, Argsort, MatMul, Patches, Overlay,
    Standardize, StandardizeGradient, Scan, While, Switch, StopGradient, DebugPrint
);

impl Primitive {
    /// The graphs of its bodies or branches.
    pub fn graphs(&self) -> &[Arc<Graph>] {
        match self {
            Self::Scan(scan) => std::slice::from_ref(&scan.body),
            Self::While(looping) => &looping.graphs,
            Self::Switch(switch) => &switch.branches,
            _ => &[],
        }
    }

    pub fn graphs_mut(&mut self) -> &mut [Arc<Graph>] {
        match self {
            Self::Scan(scan) => std::slice::from_mut(&mut scan.body),
            Self::While(looping) => &mut looping.graphs,
            Self::Switch(switch) => &mut switch.branches,
            _ => &mut [],
        }
    }

    /// Whether it has to run even if nothing reads its results.
    pub fn has_effect(&self) -> bool {
        let mut nodes = self.graphs().iter().flat_map(|graph| &graph.nodes);
        matches!(self, Self::DebugPrint(_)) || nodes.any(|node| node.primitive.has_effect())
    }
}

impl fmt::Display for Primitive {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.rules().name())
    }
}

/// What a gradient rule is given.
pub(crate) struct Backward<'a> {
    pub inputs: &'a [Array],
    /// The results, followed by what [`Rules::forward`] saved.
    pub outputs: &'a [Array],
    /// One for each result, and at least one is not zero.
    pub cotangents: &'a [Option<Array>],
    pub wanted: &'a [bool],
}

impl Backward<'_> {
    /// For a primitive with one result: `rule` of each wanted operand's index and the cotangent.
    pub fn each(&self, rule: impl Fn(usize, &Array) -> Array) -> Vec<Option<Array>> {
        let cotangent = self.cotangents[0].as_ref().expect("the only cotangent is not zero");
        let wanted = self.wanted.iter().enumerate();
        wanted.map(|(index, wanted)| wanted.then(|| rule(index, cotangent))).collect()
    }
}

/// An operand under `vmap`.
#[derive(Clone)]
pub(crate) struct Batched {
    pub array: Array,
    /// Whether the first axis is the batch. If not, all of the batch shares the array.
    pub is_mapped: bool,
}

impl Batched {
    /// The shape for one member of the batch.
    pub fn shape(&self) -> &[usize] {
        &self.array.shape()[usize::from(self.is_mapped)..]
    }

    /// The array with a batch axis, whether or not it had one.
    pub fn mapped(&self, size: usize) -> Array {
        match self.is_mapped {
            true => self.array.clone(),
            false => self.array.broadcast_to(self.array.ty.stacked(size).shape),
        }
    }

    /// The array with axes of length 1 after the batch axis, so that members have `rank` axes.
    pub fn with_rank(&self, rank: usize) -> Array {
        if !self.is_mapped {
            return self.array.clone();
        }
        let ones = vec![1; rank - self.shape().len()];
        self.array.reshape([&self.array.shape()[..1], &ones, self.shape()].concat())
    }
}

/// Applies a primitive with one result.
#[track_caller]
pub(crate) fn bind<const N: usize>(primitive: impl Into<Primitive>, inputs: [Array; N]) -> Array {
    bind_all(primitive.into(), inputs.into()).swap_remove(0)
}

/// Checks the operands, then records the primitive if a trace is under way and runs it if not.
#[track_caller]
pub(crate) fn bind_all(primitive: Primitive, inputs: Vec<Array>) -> Vec<Array> {
    let (mut types, device) = check(&primitive, &inputs);
    if graph::is_tracing() {
        return graph::record(primitive, &inputs, types);
    }
    let operands =
        || inputs.iter().map(|input| (input.values("run"), input.shape())).collect::<Vec<_>>();
    if let [result] = &types[..]
        && device.is_cpu()
        && let Some(values) = primitive.rules().eager(&operands(), result)
    {
        return vec![Array { ty: types.swap_remove(0), device, data: Data::Values(values) }];
    }
    let mut graph = Graph::default();
    let vars = inputs.iter().map(|input| graph.add_input(input.ty.clone())).collect();
    graph.outputs = graph.add_node(primitive, vars, types).collect();
    compile::run(graph, inputs, device)
}

/// The results' types and device. Panics if the operands do not suit the primitive.
#[track_caller]
pub(crate) fn check(primitive: &Primitive, inputs: &[Array]) -> (Vec<Type>, Device) {
    graph::check_in_scope(primitive, inputs);
    let operands: Vec<&Type> = inputs.iter().map(|input| &input.ty).collect();
    let types = match primitive.rules().types(&operands) {
        Ok(types) => types,
        Err(problem) => panic!("{primitive}: {problem}"),
    };
    for ty in &types {
        check_size(primitive, ty);
    }
    // A trace's devices are checked as a whole, once its captures are known.
    let placed = if graph::is_tracing() { &[] } else { inputs };
    (types, common_device(primitive, placed.iter().map(Array::device)))
}

/// Indices are `i32`, which bounds the elements of an array.
pub(crate) const MAX_SIZE: usize = i32::MAX as usize;

#[inline]
#[track_caller]
pub(crate) fn check_size(operation: &dyn fmt::Display, ty: &Type) {
    let size = ty.shape.iter().try_fold(1usize, |size, &len| size.checked_mul(len.max(1)));
    assert!(
        size.is_some_and(|size| size <= MAX_SIZE),
        "{operation}: {ty} is too large; an array holds at most {MAX_SIZE} elements"
    );
}
