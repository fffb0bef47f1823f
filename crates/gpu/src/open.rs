//! Opening a device.

use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use keyfold_backend::Device;

use crate::gpu::{DeviceError, Gpu, brief};
use crate::plan::gather::{self, Piece, Source};
use crate::runtime::{Failure, Runtime};

impl Gpu {
    /// Opens a GPU, after checking that the build, the driver and the hardware are all there, and
    /// that it runs a kernel.
    pub fn open(device: Device) -> Result<&'static Self, DeviceError> {
        static OPEN: Mutex<Vec<(Device, Result<&Gpu, String>)>> = Mutex::new(Vec::new());
        let mut open = OPEN.lock().unwrap_or_else(PoisonError::into_inner);
        let at = open.iter().position(|known| known.0 == device).unwrap_or_else(|| {
            open.push((device, Self::start(device).map(|gpu| &*Box::leak(gpu.into()))));
            open.len() - 1
        });
        open[at].1.clone().map_err(|problem| DeviceError { device, problem })
    }

    fn start(device: Device) -> Result<Self, String> {
        let (runtime, name) = connect(device)?;
        let gpu =
            Self { runtime, kernels: Mutex::default(), gather: OnceLock::new(), device, name };
        let memory = gpu.runtime.allocate(1);
        let call = Arc::default();
        let piece = Piece { source: Source::Word(1), target: &memory, offset: 0, len: 1 };
        gather::copy(&gpu, vec![piece], &call);
        match gpu.runtime.read(&[(&memory, 0..1)], &mut |_, _, _| ()).and_then(|()| call.check()) {
            Ok(()) => Ok(gpu),
            Err(Failure::Memory) => Err("it has no memory free; end what is using it".into()),
            Err(Failure::Driver(cause)) => {
                Err(format!("it cannot run a kernel ({})", brief(&cause)))
            }
        }
    }

    /// Compiles with NVRTC every kernel that was built for this GPU, of whatever kind, for an
    /// NVIDIA `architecture` such as `sm_90`. Returns the number of kernels, or the compiler's
    /// error.
    #[cfg(feature = "cuda")]
    pub fn compile_for_cuda(&self, architecture: &str) -> Result<usize, String> {
        let kernels = self.kernels.lock().unwrap_or_else(PoisonError::into_inner).clone();
        kernels.keys().try_for_each(|code| crate::cube::nvrtc::check(code, architecture))?;
        Ok(kernels.len())
    }
}

fn connect(device: Device) -> Result<(Box<dyn Runtime>, String), String> {
    let lacks = |feature| {
        Err(format!("this build has no support for it; build with `--features {feature}`"))
    };
    match device {
        #[cfg(feature = "cuda")]
        Device::Cuda(index) => crate::cube::cuda::connect(index),
        #[cfg(feature = "wgpu")]
        Device::Wgpu(index) => crate::cube::wgpu::connect(index),
        Device::Cpu(_) => Err("it is no GPU".into()),
        other => lacks(other.kind()),
    }
}
