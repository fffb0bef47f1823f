use burn_wgpu::graphics::{AutoGraphicsApi, GraphicsApi};
use burn_wgpu::{WgpuDevice, WgpuRuntime};
use cubecl::future::block_on;
use wgpu::{Instance, InstanceDescriptor, PowerPreference, RequestAdapterOptions};

use crate::runtime::Runtime;

/// Looks for the adapter that Burn would take, since Burn panics if there is none.
pub fn connect(index: u8) -> Result<(Box<dyn Runtime>, String), String> {
    if index > 0 {
        return Err("only the system's preferred adapter can be used; leave out the number".into());
    }
    let backends = AutoGraphicsApi::backend().into();
    let instance = Instance::new(InstanceDescriptor {
        backends,
        ..InstanceDescriptor::new_without_display_handle()
    });
    let options = RequestAdapterOptions {
        power_preference: PowerPreference::HighPerformance,
        ..Default::default()
    };
    let adapter = block_on(instance.request_adapter(&options)).map_err(|_| {
        "there is no adapter; install your GPU's driver, or on Debian `mesa-vulkan-drivers` and \
         `libvulkan1`"
    })?;
    let extras = super::Extras { tf32_product: None, prepare: None };
    Ok((super::start::<WgpuRuntime>(&WgpuDevice::DefaultDevice, extras)?, adapter.get_info().name))
}
