//! SIMD kernels, and the plans that run them over preallocated memory.
//!
//! A [`Program`] records kernel calls on strided [`View`]s. Finishing it places every intermediate
//! result in one arena and gives a [`Plan`], which a [`Runner`] runs without allocating.
//!
//! Each kernel fixes its order of operations by shapes and strides alone, so a plan gives the same
//! bits at every [`SimdLevel`]. This crate is a part of `keyfold-array` and has no stable
//! interface of its own.
//!
//! The portable kernels in `steps` define every result. On x86-64 Linux, `emit` makes machine code
//! that gives the same bits for a plan's exact shapes.
//!
//! Modules import one way: `view` <- `work` <- `emit` <- `plan` <- `steps`.
//!
//! # Safety
//!
//! Kernels work on raw pointers, since a result may take over an operand's memory. They are sound
//! because a program checks each view against its slot when a call is recorded, every call fills
//! all of each slot that it creates, and a runner checks the buffers that it is given.

#![allow(unsafe_code)]

// Other systems are untested, and macOS's hardened runtime may kill a process for JIT code.
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod emit;
mod hints;
mod interleave;
pub mod math;
mod number;
mod plan;
mod simd;
mod steps;
mod strided;
mod view;
mod work;

pub use hints::prefetch;
pub use interleave::{deinterleave, interleave};
pub use math::raise;
pub use plan::{KernelTime, LoopBody, Plan, Profile, Program, Runner, profile, with_threads};
pub use simd::{SimdError, SimdLevel};
pub use steps::convolution::{Decoding, convolution_gains_from_rounding};
pub use steps::direct::{FEW_ELEMENTS, read_rows, read_transposed, read_window, write_window};
pub use steps::integer::{gains_from_packing, gains_from_rounding};
pub use steps::map::{Instruction, Keep, Operand};
pub use steps::matmul::Epilogue;
pub use steps::threefry::{Words, threefry, threefry_each};
pub use view::View;
pub use work::{Convolved, DOT_LANES, GROUP, LINE_LANES};
