//! A function that is a graph, and so needs none of the code that it was traced from.

use std::sync::Arc;

use super::{Graph, reader, writer};
use crate::passes::{drop_unused, retrace};
use crate::transform::{replay, types_of};
use crate::types::Type;
use crate::{Array, DType, Device, default_device, trace, with_default_device};

/// A function from arrays of fixed shapes and types to arrays, with all that it captured. It works
/// inside [`jit`](crate::jit), [`grad`](crate::grad) and [`vmap`](crate::vmap), and can be stored.
///
/// ```
/// # use keyfold_array::{TracedFunction, prelude::*};
/// let scales = Array::from([1.0, 10.0]);
/// let traced = TracedFunction::new(&[Array::zeros([2])], |x| vec![(&x[0] * &scales).sum()]);
/// let loaded = TracedFunction::from_bytes(&traced.to_bytes()?)?;
/// assert_eq!(loaded.call(vec![Array::from([3.0, 4.0])]), [Array::from(43.0)]);
/// # Ok::<(), keyfold_array::FunctionError>(())
/// ```
#[derive(Clone, Debug)]
pub struct TracedFunction(Arc<Graph>);

/// Why a [`TracedFunction`] cannot be stored, or why bytes are no such function.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct FunctionError(String);

impl TracedFunction {
    /// Traces `function` for arguments with the shapes and types of `examples`. Panics if it
    /// captures an array that a transformation is tracing.
    pub fn new(examples: &[Array], function: impl FnOnce(Vec<Array>) -> Vec<Array>) -> Self {
        let traced =
            || with_default_device(Device::default(), || retrace(types_of(examples), function));
        Self(trace::outside(traced).into())
    }

    /// The results for `arguments`, on their device. Panics if they are not like the examples.
    #[track_caller]
    pub fn call(&self, arguments: Vec<Array>) -> Vec<Array> {
        let listed = |types: &[Type]| Vec::from_iter(types.iter().map(Type::to_string)).join(", ");
        let [wanted, given] = [self.0.input_types(), types_of(&arguments)];
        assert!(
            given == wanted,
            "TracedFunction::call: it takes ({}), but was given ({})",
            listed(&wanted),
            listed(&given)
        );
        let device = arguments.first().map_or_else(default_device, Array::device);
        with_default_device(device, || replay(&self.0, arguments))
    }

    /// The type and the shape of each argument.
    pub fn arguments(&self) -> Vec<(DType, &[usize])> {
        self.describe(&self.0.inputs)
    }

    /// The type and the shape of each result.
    pub fn results(&self) -> Vec<(DType, &[usize])> {
        self.describe(&self.0.outputs)
    }

    fn describe(&self, vars: &[usize]) -> Vec<(DType, &[usize])> {
        vars.iter().map(|&var| (self.0.types[var].dtype, &self.0.types[var].shape[..])).collect()
    }

    /// The function in the format that `docs/formats.md` describes, without its debug prints and
    /// custom gradients. It is an error if the function has a `while_loop`, or passes that format's
    /// limits.
    pub fn to_bytes(&self) -> Result<Vec<u8>, FunctionError> {
        let bytes = writer::write(&self.0).map_err(FunctionError)?;
        // The reader alone knows the limits, and nothing may be stored that it would refuse.
        Self::from_bytes(&bytes).map(|_| bytes)
    }

    /// Reads what [`Self::to_bytes`] wrote. It checks every operation against its operands, so
    /// bytes from anywhere are safe to read and to call.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, FunctionError> {
        reader::read(bytes).map(|graph| Self(graph.into())).map_err(FunctionError)
    }

    /// Bytes that differ for functions with other operations, constants or custom gradients. The
    /// same code may have another fingerprint in another version of keyfold.
    pub fn fingerprint(&self) -> Vec<u8> {
        let graph = renumbered(&drop_unused(self.0.silenced()));
        // The text has the custom gradients and the loops that cannot be stored.
        [writer::write(&graph).unwrap_or_default(), graph.to_string().into_bytes()].concat()
    }
}

/// The graph with no gaps among its variables, which removed nodes would leave in its text.
fn renumbered(graph: &Graph) -> Graph {
    let traced = || retrace(graph.input_types(), |inputs| replay(graph, inputs));
    with_default_device(Device::default(), || trace::outside(traced))
}
