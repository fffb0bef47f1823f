//! Opening a device.

use std::any::Any;
use std::sync::{Arc, Mutex, PoisonError};

use keyfold_backend::Device;

use crate::code::Code;

/// An allocation of a [`Runtime`].
pub(crate) type Memory = Arc<dyn Any + Send + Sync>;

/// What the kernels need of a backend. All but `read` and `wait` return before the work is done.
pub(crate) trait Runtime: Send + Sync {
    fn allocate(&self, words: usize) -> Memory;
    fn write(&self, words: &[u32]) -> Memory;
    fn read(&self, memories: &[Memory]) -> Result<Vec<Vec<u32>>, String>;
    fn wait(&self) -> Result<(), String>;
    fn launch(&self, code: Code, memories: &[Memory], arguments: &[u32], threads: usize);
    /// Burn's product of whole, row-major `f32` operands of `[batch, m, k, n]`, unless it has no
    /// kernel for them.
    fn matmul(&self, left_right_result: [&Memory; 3], sizes: [usize; 4]) -> bool;
    /// The most words in one allocation.
    fn most_words(&self) -> usize;
    /// The most allocations that one kernel can use.
    fn most_buffers(&self) -> usize;
}

/// A device cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{device}: {problem}")]
#[non_exhaustive]
pub struct DeviceError {
    /// The device.
    pub device: Device,
    /// Why not, and the remedy.
    pub problem: String,
}

/// A GPU that is open. It stays so until the process ends.
pub struct Gpu {
    pub(crate) runtime: Box<dyn Runtime>,
    /// Which it is.
    pub device: Device,
    /// What its driver calls it.
    pub name: String,
}

impl Gpu {
    /// The GPU, after checking that the build, the driver and the hardware are all there.
    pub fn open(device: Device) -> Result<&'static Self, DeviceError> {
        static OPEN: Mutex<Vec<&Gpu>> = Mutex::new(Vec::new());
        let mut open = OPEN.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(gpu) = open.iter().find(|gpu| gpu.device == device) {
            return Ok(gpu);
        }
        let (runtime, name) = connect(device).map_err(|problem| DeviceError { device, problem })?;
        open.push(Box::leak(Box::new(Self { runtime, device, name })));
        Ok(open[open.len() - 1])
    }

    /// Panics, as arrays do, with a message that starts with the device's name.
    pub fn fail(&self, problem: impl Into<String>) -> ! {
        panic!("{}", DeviceError { device: self.device, problem: problem.into() })
    }

    /// Returns once all that this thread has launched is done.
    pub fn wait(&self) {
        self.runtime.wait().unwrap_or_else(|cause| self.broke(&cause));
    }

    /// Work is queued, so a failure shows only when a result is asked for.
    pub(crate) fn broke(&self, cause: &str) -> ! {
        let cause: String =
            cause.split_whitespace().collect::<Vec<_>>().join(" ").chars().take(300).collect();
        self.fail(format!(
            "it failed, most likely for want of memory; use a smaller batch or network, or the \
             CPU ({cause})"
        ))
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
