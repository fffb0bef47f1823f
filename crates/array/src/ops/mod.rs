//! The methods of [`crate::Array`], as ordinary functions over the primitives.

mod arithmetic;
mod compare;
mod complex;
mod convert;
mod create;
mod division;
mod einsum;
mod factor;
mod join;
mod linalg;
mod math;
mod operators;
mod pad;
mod quantile;
mod reduce;
mod search;
mod shape;
mod sort;
mod top_k;
mod triangle;
mod windows;

pub use compare::where_;
pub use convert::Nested;
pub use pad::PadMode;
pub use search::Side;
pub use triangle::Triangle;
pub use windows::Padding;
