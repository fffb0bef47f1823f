//! The few operations that all other operations are made of.
//!
//! Each primitive implements [`Rules`]: its result's type, its gradient and its batched form. Each
//! of the `targets` decides how to run it. Operands arrive with the exact types that a rule asks
//! for; promotion and NumPy's conveniences belong to the functions in `ops`.

mod branch;
mod complex;
mod convolution;
mod cpu_only;
mod custom;
mod decompose;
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
pub(crate) use complex::{Imaginary, Pair};
pub(crate) use convolution::Convolution;
pub(crate) use cpu_only::CpuOnly;
pub(crate) use custom::CustomGradient;
pub(crate) use decompose::taps;
pub(crate) use indexing::{Gather, Scatter};
use keyfold_backend::Elementwise;
pub(crate) use layout::{Broadcast, Concatenate, Reshape, Slice, Transpose, UpdateSlice};
pub(crate) use looping::{Scan, While};
pub(crate) use matmul::MatMul;
pub(crate) use reduce::{ArgReduce, Argsort, Cumsum, Reduce};
pub(crate) use source::{Constant, Iota, Threefry};
pub(crate) use standardize::{Standardize, StandardizeGradient};
pub(crate) use windows::{Overlay, Patches};

use crate::Array;
use crate::graph::Graph;
use crate::trace::is_tracing;
use crate::types::Type;

pub(crate) trait Rules {
    fn name(&self) -> String;

    /// The parameters, for a printed graph.
    fn details(&self) -> Option<String> {
        None
    }

    /// The results' types, or what is wrong with the operands.
    fn types(&self, inputs: &[&Type]) -> Result<Vec<Type>, String>;

    /// The results, followed by the values that [`Self::gradient`] needs saved. `None` if it needs
    /// none.
    fn forward(&self, _inputs: &[Array]) -> Option<Vec<Array>> {
        None
    }

    /// Each wanted operand's cotangent, or `None` where it is zero.
    fn gradient(&self, _backward: &Backward) -> Vec<Option<Array>> {
        Vec::new()
    }

    /// The results for a batch of `size`, along a new first axis. At least one operand is mapped.
    fn batch(&self, inputs: &[Batched], size: usize) -> Vec<Array>;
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
    Concatenate, Gather, Scatter, Reduce, ArgReduce, Cumsum, Argsort, MatMul, Convolution, Patches,
    Overlay, Standardize, StandardizeGradient, Imaginary, Pair, Scan, While, Switch, StopGradient,
    CustomGradient, DebugPrint, CpuOnly
);

impl Primitive {
    /// The graphs of the primitive's bodies, branches or gradient rule.
    pub fn graphs(&self) -> &[Arc<Graph>] {
        match self {
            Self::Scan(scan) => std::slice::from_ref(&scan.body),
            Self::While(looping) => &looping.graphs,
            Self::Switch(switch) => &switch.branches,
            Self::CustomGradient(custom) => custom.rule.as_slice(),
            _ => &[],
        }
    }

    pub fn graphs_mut(&mut self) -> &mut [Arc<Graph>] {
        match self {
            Self::Scan(scan) => std::slice::from_mut(&mut scan.body),
            Self::While(looping) => &mut looping.graphs,
            Self::Switch(switch) => &mut switch.branches,
            Self::CustomGradient(custom) => custom.rule.as_mut_slice(),
            _ => &mut [],
        }
    }

    /// The primitive with `change` applied to each of its graphs.
    pub fn with_graphs(&self, change: impl Fn(&Graph) -> Graph) -> Self {
        let mut changed = self.clone();
        changed.graphs_mut().iter_mut().for_each(|graph| *graph = change(graph).into());
        changed
    }

    /// The graphs that run when the primitive does. A gradient rule runs only under `grad`.
    pub fn bodies(&self) -> &[Arc<Graph>] {
        if let Self::CustomGradient(_) = self { &[] } else { self.graphs() }
    }

    /// Whether the primitive has to run even if nothing reads its results.
    pub fn has_effect(&self) -> bool {
        let mut nodes = self.bodies().iter().flat_map(|graph| &graph.nodes);
        matches!(self, Self::DebugPrint(_)) || nodes.any(|node| node.primitive.has_effect())
    }
}

impl fmt::Display for Primitive {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.rules().name())
    }
}

/// Whether the CPU splits a sum into several partial sums. With `None` the operand's layout
/// decides, and a batch axis may change that layout.
pub(crate) type Lanes = Option<bool>;

/// Refuses complex numbers, for a primitive that needs to order its elements.
fn check_real(ty: &Type) -> Result<(), String> {
    match ty.dtype.is_complex() {
        true => Err(format!("{} is not a type that it takes; use `abs` or `real`", ty.dtype)),
        false => Ok(()),
    }
}

/// What a gradient rule is given.
pub(crate) struct Backward<'a> {
    pub inputs: &'a [Array],
    /// The results, followed by what [`Rules::forward`] saved.
    pub outputs: &'a [Array],
    /// Each result's cotangent, or `None` for zero. At least one cotangent is not zero.
    pub cotangents: &'a [Option<Array>],
    pub wanted: &'a [bool],
}

impl Backward<'_> {
    /// Calls `rule` with each wanted operand's index and the cotangent, for a primitive with one
    /// result.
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
    /// Whether the first axis is the batch. If not, all members of the batch share the array.
    pub is_mapped: bool,
}

impl Batched {
    /// The shape for one member of the batch.
    pub fn shape(&self) -> &[usize] {
        &self.array.shape()[usize::from(self.is_mapped)..]
    }

    /// The array with a batch axis, which is added by broadcasting if it is missing.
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
    primitive.into().apply(inputs).swap_remove(0)
}

/// Records or runs a primitive, and returns all of its results.
#[track_caller]
pub(crate) fn bind_all(primitive: Primitive, inputs: Vec<Array>) -> Vec<Array> {
    match primitive {
        // A gradient rule matters only in a trace, and there is nothing to compute.
        Primitive::CustomGradient(custom) if !is_tracing() => inputs[..custom.results].to_vec(),
        _ => primitive.apply(inputs).into_vec(),
    }
}

/// Whether the CPU may compute a product or a convolution through 16-bit integers. Other targets
/// never do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) enum Integers {
    /// It may not, unless a transformation asks for it later.
    #[default]
    Unasked,
    Never,
    /// A convolution may, if its images turn out to be bytes.
    OfBytes,
    /// It may if the shapes gain from it. Floats are rounded, and integers must fit 16 bits.
    Allowed,
}
