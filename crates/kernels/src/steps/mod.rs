//! The kernels. Each file adds its methods to [`crate::Program`].

mod control;
pub(crate) mod convolution;
mod copy;
mod index;
pub(crate) mod map;
pub(crate) mod matmul;
mod positions;
mod reduce;
mod standardize;
pub(crate) mod threefry;
mod windows;
