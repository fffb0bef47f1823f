//! The GPU that tests run on.

use keyfold::array::{Device, device_name};

/// The one that `KEYFOLD_TEST_DEVICE` names, or else wgpu if that is built. If it is not there, the
/// test fails.
pub fn gpu() -> Device {
    let usual = if cfg!(feature = "wgpu") { "wgpu" } else { "cuda" };
    let device = std::env::var("KEYFOLD_TEST_DEVICE").as_deref().unwrap_or(usual).parse().unwrap();
    device_name(device).unwrap_or_else(|error| panic!("{error}"));
    device
}
