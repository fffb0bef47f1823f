//! Policies and episodes in the formats of other programs.

mod gif;
mod onnx;
mod pixels;

pub use self::gif::to_gif;
pub use self::onnx::to_onnx;
pub use self::pixels::to_pixels;
