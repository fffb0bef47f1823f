use std::fmt;
use std::str::FromStr;

/// Where an array lives and its operations run.
///
/// ```
/// # use keyfold_backend::Device;
/// assert_eq!(Device::default().to_string(), "cpu:0");
/// assert_eq!("cuda:1".parse(), Ok(Device::Cuda(1)));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Device {
    /// The host's processors and memory. Every index means the same hardware but counts as a
    /// device of its own, so that code which places arrays can be tested on any machine.
    Cpu(u8),
    /// An NVIDIA GPU. It needs the `cuda` feature.
    Cuda(u8),
    /// At index 0, the system's preferred adapter for Vulkan or Metal. It needs the `wgpu`
    /// feature.
    Wgpu(u8),
}

impl Device {
    /// Whether the device is the host.
    #[inline]
    pub fn is_cpu(self) -> bool {
        matches!(self, Self::Cpu(_))
    }

    /// `cpu`, `cuda` or `wgpu`.
    pub fn kind(self) -> &'static str {
        match self {
            Self::Cpu(_) => "cpu",
            Self::Cuda(_) => "cuda",
            Self::Wgpu(_) => "wgpu",
        }
    }
}

impl Default for Device {
    fn default() -> Self {
        Self::Cpu(0)
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Cpu(index) | Self::Cuda(index) | Self::Wgpu(index)) = self;
        write!(f, "{}:{index}", self.kind())
    }
}

/// A text does not name a [`Device`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is no device; write cpu, cuda, cuda:1 or wgpu")]
pub struct ParseDeviceError(String);

impl FromStr for Device {
    type Err = ParseDeviceError;

    fn from_str(text: &str) -> Result<Self, ParseDeviceError> {
        let (kind, index) = text.trim().split_once(':').unwrap_or((text.trim(), "0"));
        let mut candidates = index
            .parse()
            .into_iter()
            .flat_map(|index| [Self::Cpu, Self::Cuda, Self::Wgpu].map(|kind| kind(index)));
        let device = candidates.find(|device| device.kind().eq_ignore_ascii_case(kind));
        device.ok_or_else(|| ParseDeviceError(text.to_owned()))
    }
}
