//! Policies, training and episodes in the formats of other programs.

mod file;
mod gif;
mod header;
mod pixels;
mod policy;
mod training;

pub use self::file::{ExportOptions, Format, write};
pub use self::gif::to_gif;
pub use self::pixels::to_pixels;
pub use self::policy::{Greedy, to_c, to_onnx, to_stablehlo};
pub use self::training::write_training;
