//! The kernels. Each file adds its methods to [`crate::Program`].

mod complex;
mod control;
pub(crate) mod convolution;
mod copy;
pub(crate) mod direct;
mod extremes;
mod index;
pub(crate) mod integer;
pub(crate) mod map;
pub(crate) mod matmul;
mod reduce;
mod sort;
mod standardize;
pub(crate) mod threefry;
mod windows;
