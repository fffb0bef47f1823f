//! Element types, devices, storage and the eager primitives of keyfold.
//!
//! Only this crate and `keyfold-gpu` import Burn, and their primitives are not generic, so Burn is
//! compiled once. This crate is a part of `keyfold-array` and has no stable interface of its own.

mod buffer;
mod device;
mod dtype;
pub mod eager;
mod element;
mod exchange;
mod file;
mod ops;
mod pages;
mod panic;
mod recycle;

pub use buffer::Buffer;
pub use burn_backend::TensorData;
pub use device::{Device, ParseDeviceError};
pub use dtype::DType;
pub use element::{Element, Scalar};
pub use exchange::{from_tensor_data, to_tensor_data};
pub use file::{
    DRAFT, follow_links, is_standard_output, rename_with_retries, sync_to_disk, write_atomically,
};
pub use half::{bf16, f16};
pub use num_complex::Complex;
pub use ops::{Binary, Comparison, Elementwise, Reduction, Span, Unary, Windows};
pub use pages::prefer_huge_pages;
pub use panic::panic_message;
