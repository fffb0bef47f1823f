//! Immutable arrays with key-splitting random numbers, `grad`, `vmap` and `jit`, in the manner of
//! JAX.
//!
//! ```
//! use keyfold_array::prelude::*;
//!
//! let [weight_key, input_key] = Key::new(42).split();
//! let weights = random::normal(weight_key, [8, 2]);
//! let inputs = random::normal(input_key, [100, 8]);
//!
//! let loss = |weights: Array| inputs.matmul(&weights).tanh().square().mean();
//! let descend = jit(|weights: Array| &weights - 0.1 * grad(loss)(weights.clone()));
//! let improved = descend(weights.clone());
//! assert!(loss(improved).item::<f32>() < loss(weights).item::<f32>());
//! ```
//!
//! # Panics
//!
//! A caller's mistake, such as shapes that do not fit, panics at the caller's line with the
//! operation and what it was given. Only files and exports return a `Result`.
#![warn(missing_debug_implementations)]

// Lets `#[derive(Tree)]` name this crate from inside it.
extern crate self as keyfold_array;

mod array;
mod axes;
mod device;
mod dispatch;
mod display;
mod graph;
mod index;
mod jit;
mod mirror;
pub mod npy;
mod operand;
mod ops;
mod passes;
mod primitives;
mod quantize;
pub mod random;
mod targets;
mod trace;
mod transfer;
mod transform;
pub mod tree;
mod types;

pub use array::Array;
pub use axes::{Axes, Length, keepdims};
pub use device::{default_device, device_name, devices, with_default_device};
pub use graph::{FunctionError, Graph, TracedFunction};
pub use index::{At, Index, IntoIndices, NewAxis, OutOfBounds};
pub use jit::{
    Answer, Bindable, Call, CallResult, Stackable, Stacker, Stepwise, StepwiseLoop, jit, jit_on,
};
pub use keyfold_backend::{
    Complex, DType, Device, Element, ParseDeviceError, TensorData, bf16, f16,
};
/// Implements [`Tree`](trait@Tree) for a struct whose fields are trees.
///
/// A field marked `#[tree(static)]` is carried along as it is and must be `Clone + PartialEq`;
/// [`jit`] compiles once for each value of it. In a leaf's path, and so in a checkpoint, a field has
/// its own name, another with `#[tree(rename = "name")]`, or none with `#[tree(flatten)]`.
///
/// ```
/// # use keyfold_array::prelude::*;
/// #[derive(Tree)]
/// struct Layer {
///     weight: Array,
///     #[tree(static)]
///     frozen: bool,
/// }
/// assert_eq!(tree::leaves(&Layer { weight: Array::ones([2]), frozen: true }).len(), 1);
/// ```
pub use keyfold_derive::Tree;
pub use keyfold_gpu::{DeviceError, Launches, Transfers, launches, transfers};
/// ```
/// # use keyfold_array::{prelude::*, profile};
/// let square = jit(|x: Array| x.matmul(&x));
/// let (_, times) = profile(|| square(Array::ones([64, 64])));
/// assert_eq!(times.kernels[0].label, "matmul f32[64, 64] x [64, 64]");
/// println!("{times}");
/// ```
///
pub use keyfold_kernels::profile;
/// ```
/// # use keyfold_array::{prelude::*, with_threads};
/// let (square, x) = (jit(|x: Array| x.matmul(&x)), random::normal(Key::new(0), [200, 200]));
/// assert_eq!(with_threads(2, || square(x.clone())), square(x));
/// ```
///
pub use keyfold_kernels::with_threads;
pub use keyfold_kernels::{KernelTime, Profile, SimdError, SimdLevel};
pub use operand::Operand;
pub use ops::{Nested, PadMode, Padding, Side, Triangle, where_};
pub use quantize::Quantized;
pub use random::Key;
pub use targets::c::CFiles;
pub use targets::export::ExportError;
pub use transfer::{device_get, device_put, read_back};
pub use transform::{
    MappedAxes, case, cond, custom_vjp, eval_shape, grad, in_fast_precision,
    in_fast_precision_after_inputs, in_full_precision, in_int8, is_jit_enabled, jacobian,
    make_graph, scan, scan_in_bulk, scan_reverse, stop_gradient, switch, value_and_grad,
    value_and_grad_with_aux, vmap, vmap_axes, while_loop, without_jit,
};
pub use tree::Tree;
// For the Python package alone.
#[doc(hidden)]
pub use {
    axes::{broadcast_shapes, resolve_axis},
    device::replace_default_device,
    operand::{inexact, result_type},
    trace::is_tracing,
    transform::replace_jit_enabled,
};

/// What most array code needs: `use keyfold_array::prelude::*`.
pub mod prelude {
    pub use crate::{
        Array, DType, Device, Key, NewAxis, Tree, case, cond, custom_vjp, grad, jacobian, jit,
        keepdims, random, s, scan, scan_reverse, stop_gradient, switch, tree, value_and_grad,
        value_and_grad_with_aux, vmap, vmap_axes, where_, while_loop,
    };
}
