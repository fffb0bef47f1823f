use burn_cuda::CudaDevice;
use cubecl::cuda::CudaRuntime;
use cudarc::driver::result::{device, init};

use crate::gpu::Runtime;

/// Looks for each thing that Burn needs, since it panics on a worker thread if one is missing.
#[allow(unsafe_code)]
pub fn connect(index: u8) -> Result<(Box<dyn Runtime>, String), String> {
    // SAFETY: it loads only NVIDIA's own library, as any use of CUDA would.
    if !unsafe { cudarc::driver::sys::is_culib_present() } {
        return Err(
            "there is no NVIDIA driver (libcuda); install one, or use another device".into()
        );
    }
    let count = super::guarded(|| {
        init().and_then(|()| device::get_count()).map_err(|error| format!("{:?}", error.0))
    });
    let count = count.map_err(|cause| {
        format!("the NVIDIA driver finds no GPU that it can use ({cause}); see `nvidia-smi`")
    })?;
    if i32::from(index) >= count {
        return Err(format!("there are {count} CUDA devices, counted from 0"));
    }
    // SAFETY: as above.
    let has_compiler = unsafe { cudarc::nvrtc::sys::is_culib_present() };
    if !has_compiler
        || !cubecl::cuda::install::cuda_path().is_some_and(|path| path.join("include").is_dir())
    {
        return Err("kernels are compiled as they are needed, which takes libnvrtc and CUDA's \
                    headers; install the CUDA toolkit, or set CUDA_PATH and LD_LIBRARY_PATH"
            .into());
    }
    let name = device::get(index.into()).and_then(device::get_name).unwrap_or_default();
    Ok((super::start::<CudaRuntime>(CudaDevice::new(index.into()))?, name))
}
