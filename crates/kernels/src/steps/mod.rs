//! The kernels. Each file adds its methods to [`crate::Program`].

mod control;
mod copy;
mod index;
pub(crate) mod map;
mod matmul;
mod positions;
mod reduce;
pub(crate) mod threefry;
