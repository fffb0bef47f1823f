use std::fmt;

/// Where an array lives and its operations run.
///
/// ```
/// # use keyfold_backend::Device;
/// assert_eq!(Device::default().to_string(), "cpu:0");
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Device {
    /// The host's processors and memory. Every index means the same hardware but counts as a
    /// device of its own, so that code which places arrays can be tested on any machine.
    Cpu(u8),
}

impl Device {
    /// The devices of this machine, the default first.
    pub fn available() -> Vec<Self> {
        vec![Self::default()]
    }
}

impl Default for Device {
    fn default() -> Self {
        Self::Cpu(0)
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self::Cpu(index) = self;
        write!(f, "cpu:{index}")
    }
}
