//! The kernels. Each fixes its order of operations by shape alone, so a run repeats on one machine.

mod index;
pub mod map;
mod matmul;
mod reduce;
mod source;
mod standardize;
mod windows;

/// The most turns of one loop in a kernel.
const LONGEST_LOOP: usize = 1 << 13;
