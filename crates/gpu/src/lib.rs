//! Arrays and kernels on a GPU, through Burn's CUDA and wgpu backends.
//!
//! Every element is one 32-bit word. Kernels are written once, in the small language of `code.rs`,
//! which becomes CubeCL's; so wgpu on any adapter tests what CUDA runs. Only the `cube` module
//! needs a feature. This is a part of `keyfold-array` and has no stable interface of its own.

mod code;
#[cfg(feature = "cube")]
mod cube;
mod elements;
mod fused;
mod gpu;
mod math;
mod ops;
mod tensor;
mod transfer;

pub use gpu::{DeviceError, Gpu};
pub use ops::map::{Instruction, Operand};
pub use tensor::Tensor;
pub use transfer::{Transfers, holds, transfers};
