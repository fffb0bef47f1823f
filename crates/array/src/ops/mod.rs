//! The methods of [`crate::Array`], as ordinary functions over the primitives.

mod arithmetic;
mod compare;
mod complex;
mod convert;
mod create;
mod join;
mod linalg;
mod math;
mod operators;
mod reduce;
mod shape;
mod sort;
mod windows;

pub use compare::where_;
pub use convert::Nested;
pub use windows::Padding;
