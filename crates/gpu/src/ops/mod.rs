//! The kernels. Each kernel fixes its order of operations by shape alone, so a run repeats on one
//! machine.

mod control;
mod index;
pub mod map;
mod matmul;
mod reduce;
mod sort;
mod source;
mod standardize;
mod sums;
mod tiles;
mod windows;
