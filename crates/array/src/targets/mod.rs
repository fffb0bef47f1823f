//! What reads a graph and runs it. Each target has one `match` over the primitives.

pub(crate) mod burn;
pub(crate) mod cpu;
pub(crate) mod gpu;

/// How many plans of eager operations a thread keeps for each device.
const CACHED_PLANS: usize = 512;
