use std::env;

use burn_backend::DType;
use burn_cubecl::kernel::matmul::{MatmulStrategy, matmul};
use burn_cubecl::tensor::CubeTensor;
use burn_cuda::CudaDevice;
use cubecl::cuda::{CudaRuntime, install};
use cubecl::prelude::ComputeClient;
use cubecl::server::Handle;
use cudarc::driver::result::{DriverError, device, init};
use cudarc::driver::sys::CUdevice_attribute::{
    CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
};

use super::{Extras, nvrtc};
use crate::runtime::Runtime;
use crate::toolkit::{check_architecture, check_versions};

/// Checks for everything that Burn needs, since Burn panics on a worker thread if anything is
/// missing.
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
    let count = count.flatten().map_err(|cause| {
        format!("the NVIDIA driver finds no GPU that it can use ({cause}); see `nvidia-smi`")
    })?;
    if i32::from(index) >= count {
        return Err(format!("there are {count} CUDA devices, counted from 0"));
    }

    let uses_tf32 = match env::var("KEYFOLD_TF32").unwrap_or_default().trim() {
        "" | "0" => false,
        "1" => true,
        other => return Err(format!("KEYFOLD_TF32 is {other:?}; write 1, 0 or nothing")),
    };
    check_toolkit(uses_tf32)?;
    let mut driver = 0;
    let mut major = 0;
    let mut minor = 0;
    // SAFETY: both libraries are there, and write only to these integers.
    unsafe {
        cudarc::driver::sys::cuDriverGetVersion(&mut driver);
        cudarc::nvrtc::sys::nvrtcVersion(&mut major, &mut minor);
    }
    check_versions([driver / 1000, driver % 1000 / 10], [major, minor])?;
    let card = architecture_of(index).map_err(|error| {
        format!("the NVIDIA driver cannot describe it ({:?}); see `nvidia-smi`", error.0)
    })?;
    check_architecture(card, &supported_architectures([major, minor]), [major, minor])?;

    let name = device::get(index.into()).and_then(device::get_name).unwrap_or_default();
    let extras = Extras {
        tf32_product: uses_tf32.then_some(tf32_product),
        prepare: Some(Box::new(move |kernels| nvrtc::fill_caches(kernels, index, card))),
    };
    let runtime = super::start(&CudaDevice::new(index.into()), extras)?;
    Ok((runtime, if uses_tf32 { name + ", with TF32" } else { name }))
}

#[allow(unsafe_code)]
pub(super) fn check_toolkit(uses_tf32: bool) -> Result<(), String> {
    let has =
        |header| install::cuda_path().is_some_and(|it| it.join("include").join(header).is_file());
    // SAFETY: it loads only NVIDIA's own library.
    if !(unsafe { cudarc::nvrtc::sys::is_culib_present() } && has("cuda_runtime.h")) {
        return Err("kernels are compiled as they are needed, which takes libnvrtc and CUDA's \
                    headers; install the CUDA toolkit, or set CUDA_PATH and LD_LIBRARY_PATH"
            .into());
    }
    match !uses_tf32 || has("crt/mma.h") {
        true => Ok(()),
        false => Err("TF32 needs the header crt/mma.h; install the full CUDA toolkit or \
                      `nvidia-cuda-crt`, or unset KEYFOLD_TF32"
            .into()),
    }
}

/// The card's architecture as CubeCL derives it, such as 90 for `sm_90`.
#[allow(unsafe_code)]
fn architecture_of(index: u8) -> Result<i32, DriverError> {
    let card = device::get(index.into())?;
    // SAFETY: the driver has just given us `card`.
    let attribute = |which| unsafe { device::get_attribute(card, which) };
    let major = attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
    let minor = attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
    Ok(10 * major + minor)
}

/// The architectures that NVRTC compiles for. A version before 11.2 cannot say, and gives none.
#[allow(unsafe_code)]
fn supported_architectures(nvrtc: [i32; 2]) -> Vec<i32> {
    if nvrtc < [11, 2] {
        return Vec::new();
    }
    let mut count = 0;
    // SAFETY: it writes only to `count`.
    unsafe { cudarc::nvrtc::sys::nvrtcGetNumSupportedArchs(&mut count) };
    let mut supported = vec![0; count as usize];
    if count > 0 {
        // SAFETY: it writes as many integers as it has just counted.
        unsafe { cudarc::nvrtc::sys::nvrtcGetSupportedArchs(supported.as_mut_ptr()) };
    }
    supported
}

fn tf32_product(
    client: &ComputeClient<CudaRuntime>,
    [left, right, result]: [Handle; 3],
    [batch, m, k, n]: [usize; 4],
) -> bool {
    // The tensor's device is ignored, since the client decides where the product runs.
    let tensor = |handle, rows, columns| {
        let shape = [batch, rows, columns].into();
        CubeTensor::new_contiguous(client.clone(), CudaDevice::default(), shape, handle, DType::F32)
    };
    let left = tensor(left, m, k);
    let right = tensor(right, k, n);
    let result = tensor(result, m, n);
    matmul(left, right, Some(result), MatmulStrategy::Cube, DType::F32).is_ok()
}
