//! The back ends, which run a graph or write it for another program. Each target has one `match`
//! over the primitives.

pub(crate) mod burn;
pub(crate) mod c;
pub(crate) mod cpu;
pub(crate) mod export;
pub(crate) mod gpu;
mod onnx;
mod stablehlo;

/// How many plans of eager operations a thread keeps for each device.
const CACHED_PLANS: usize = 512;
