//! The kernels. Each kernel fixes its order of operations by shape alone, so a run repeats on one
//! machine.

pub mod chain;
mod control;
mod epilogue;
mod index;
mod lanes;
mod map;
pub mod matmul;
mod reduce;
mod sort;
mod source;
mod standardize;
mod tiles;
mod windows;
