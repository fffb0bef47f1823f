//! An open device, and the kernels that it has built.

use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use keyfold_backend::Device;

use crate::code::Code;
use crate::counts::{LAUNCHES, Launches, launches};
use crate::runtime::{Built, Failure, Launch, Runtime};

/// A device cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{device}: {problem}")]
#[non_exhaustive]
pub struct DeviceError {
    /// The device.
    pub device: Device,
    /// Why the device cannot be used, and the remedy.
    pub problem: String,
}

/// An open GPU. It stays open until the process ends.
pub struct Gpu {
    pub(crate) runtime: Box<dyn Runtime>,
    pub(crate) kernels: Mutex<HashMap<Code, Arc<Built>>>,
    /// The kernel that gathers small inputs, which starts most calls.
    pub(crate) gather: OnceLock<Arc<Built>>,
    /// The device that this GPU is.
    pub device: Device,
    /// The name that the driver gives the GPU.
    pub name: String,
}

impl Gpu {
    /// Panics, as arrays do, with a message that starts with the device's name.
    pub fn fail(&self, problem: impl Into<String>) -> ! {
        panic!("{}", DeviceError { device: self.device, problem: problem.into() })
    }

    /// Panics with the cause of a failure. Work is queued, so a failure shows only when a result is
    /// read.
    pub(crate) fn report_failure(&self, failure: Failure) -> ! {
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

    /// Returns `words`, or panics if one allocation cannot have that many.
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

    /// The kernel for `code`, which is built only once.
    pub(crate) fn build(&self, code: Code) -> Arc<Built> {
        let mut kernels = self.kernels.lock().unwrap_or_else(PoisonError::into_inner);
        let number = kernels.len();
        let new = |code: &Code| {
            LAUNCHES.set(Launches { kernels_built: launches().kernels_built + 1, ..launches() });
            let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(code);
            let parameters = code.parameters();
            Built {
                code: code.clone(),
                parameters,
                has_been_launched: false.into(),
                id: (number, hash),
            }
            .into()
        };
        kernels.entry(code).or_insert_with_key(new).clone()
    }

    pub(crate) fn launch(&self, launch: Launch) {
        assert!(launch.memories.len() <= self.runtime.most_buffers());
        LAUNCHES.set(Launches { count: launches().count + 1, ..launches() });
        self.runtime.launch(launch);
    }
}

/// The start of a driver's message, on one line.
pub(crate) fn brief(cause: &str) -> String {
    cause.split_whitespace().collect::<Vec<_>>().join(" ").chars().take(400).collect()
}
