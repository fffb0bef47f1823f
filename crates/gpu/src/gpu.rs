//! Opening a device.

use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use keyfold_backend::Device;

use crate::code::Code;
use crate::counts::{LAUNCHES, Launches, launches};
use crate::plan::gather::{self, Piece, Source};
use crate::runtime::{Built, Failure, Launch, Runtime};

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
    kernels: Mutex<HashMap<Code, Arc<Built>>>,
    /// The kernel that starts most calls.
    pub(crate) gather: OnceLock<Arc<Built>>,
    /// Which it is.
    pub device: Device,
    /// What its driver calls it.
    pub name: String,
}

impl Gpu {
    /// The GPU, after checking that the build, the driver and the hardware are all there, and that
    /// it runs a kernel.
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
        let (memory, call) = (gpu.runtime.allocate(1), Arc::default());
        let piece = Piece { source: Source::Word(1), target: &memory, offset: 0, len: 1 };
        gather::copy(&gpu, vec![piece], &call);
        match gpu.runtime.read(&[(&memory, 0..1)]).and_then(|_| call.check()) {
            Ok(()) => Ok(gpu),
            Err(Failure::Memory) => Err("it has no memory free; end what is using it".into()),
            Err(Failure::Driver(cause)) => {
                Err(format!("it cannot run a kernel ({})", brief(&cause)))
            }
        }
    }

    /// Panics, as arrays do, with a message that starts with the device's name.
    pub fn fail(&self, problem: impl Into<String>) -> ! {
        panic!("{}", DeviceError { device: self.device, problem: problem.into() })
    }

    /// Work is queued, so a failure shows only when a result is asked for.
    pub(crate) fn broke(&self, failure: Failure) -> ! {
        self.fail(match failure {
            Failure::Memory => {
                "its memory ran out; use a smaller batch or network, or the CPU".to_owned()
            }
            Failure::Driver(cause) => format!(
                "its driver failed, and this process can use it no more ({})",
                brief(&cause)
            ),
        })
    }

    /// `words`, if one allocation can have that many.
    pub(crate) fn checked(&self, words: usize) -> usize {
        let most = self.runtime.most_words();
        if words > most {
            let [needed, most] = [words, most].map(|words| (4 * words).div_ceil(1 << 20));
            self.fail(format!(
                "an array needs {needed} MiB of memory, but one can have {most}; use a smaller \
                 batch or network, or the CPU"
            ));
        }
        words
    }

    /// The one kernel that there is for `code`.
    pub(crate) fn build(&self, code: Code) -> Arc<Built> {
        let mut kernels = self.kernels.lock().unwrap_or_else(PoisonError::into_inner);
        let number = kernels.len();
        let new = |code: &Code| {
            LAUNCHES.set(Launches { kernels_built: launches().kernels_built + 1, ..launches() });
            let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(code);
            Built { code: code.clone(), parameters: code.parameters(), id: (number, hash) }.into()
        };
        kernels.entry(code).or_insert_with_key(new).clone()
    }

    pub(crate) fn launch(&self, launch: Launch) {
        assert!(launch.memories.len() <= self.runtime.most_buffers());
        LAUNCHES.set(Launches { count: launches().count + 1, ..launches() });
        self.runtime.launch(launch);
    }

    /// Has NVRTC compile every kernel that was built for this GPU, of whatever kind, for an NVIDIA
    /// `architecture` such as `sm_90`. Returns how many there are, or the compiler's complaint.
    #[cfg(feature = "cuda")]
    pub fn compile_for_cuda(&self, architecture: &str) -> Result<usize, String> {
        let kernels = self.kernels.lock().unwrap_or_else(PoisonError::into_inner).clone();
        kernels.keys().try_for_each(|code| crate::cube::cuda::compile(code, architecture))?;
        Ok(kernels.len())
    }
}

/// The start of a driver's message, on one line.
fn brief(cause: &str) -> String {
    cause.split_whitespace().collect::<Vec<_>>().join(" ").chars().take(400).collect()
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
