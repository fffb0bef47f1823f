//! Arrays and kernels on a GPU, through Burn's CUDA and wgpu backends.
//!
//! A [`Program`] records operations on [`View`]s once, and becomes a [`Plan`], which runs on
//! [`Tensor`]s. Every element is one 32-bit word.
//!
//! Kernels are written once, in the small language of `code.rs`, which is translated to CubeCL's.
//! So wgpu on any adapter tests what CUDA runs. Only the `cube` module needs a feature. This crate
//! is a part of `keyfold-array` and has no stable interface of its own.

mod code;
mod counts;
#[cfg(feature = "cube")]
mod cube;
#[cfg(any(feature = "cube", test))]
mod download;
mod elements;
mod fused;
mod gpu;
mod math;
mod open;
mod ops;
mod plan;
mod program;
mod ranges;
mod runtime;
mod specialize;
mod task;
mod tensor;
#[cfg(any(feature = "cuda", test))]
mod toolkit;
mod view;
mod widen;
mod window;

pub use counts::{Launches, Transfers, launches, transfers};
pub use gpu::{DeviceError, Gpu};
pub use ops::chain::{Instruction, Operand};
pub use ops::matmul::Product;
pub use plan::Plan;
pub use program::Program;
pub use tensor::{Tensor, holds};
pub use view::View;
