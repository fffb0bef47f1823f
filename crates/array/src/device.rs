//! The available devices, and the default device for new arrays.

use std::cell::Cell;
use std::thread::LocalKey;

use keyfold_backend::Device;
use keyfold_gpu::{DeviceError, Gpu};
use keyfold_kernels::SimdLevel;

thread_local! {
    static DEFAULT: Cell<Device> = const { Cell::new(Device::Cpu(0)) };
}

/// The devices that this build can use on this machine, the CPU first. It opens each GPU.
///
/// ```
/// # use keyfold_array::*;
/// assert_eq!(devices()[0], Device::Cpu(0));
/// ```
pub fn devices() -> Vec<Device> {
    let works = |device: &Device| Gpu::open(*device).is_ok();
    let cuda = (0..=u8::MAX).map(Device::Cuda).take_while(works);
    [Device::default()].into_iter().chain(cuda).chain(Some(Device::Wgpu(0)).filter(works)).collect()
}

/// The name of the hardware of `device`, or why it cannot be used. An array operation on the device
/// would panic with the same error.
///
/// ```
/// # use keyfold_array::*;
/// assert!(device_name(Device::Cpu(0)).is_ok() && device_name(Device::Cuda(200)).is_err());
/// ```
pub fn device_name(device: Device) -> Result<String, DeviceError> {
    match device.is_cpu() {
        true => Ok(format!(
            "{}, {}",
            std::env::consts::ARCH,
            SimdLevel::current().unwrap_or(SimdLevel::available()[0])
        )),
        false => Gpu::open(device).map(|gpu| gpu.name.clone()),
    }
}

#[track_caller]
pub(crate) fn open_gpu(device: Device) -> &'static Gpu {
    match Gpu::open(device) {
        Ok(gpu) => gpu,
        Err(error) => panic!("{error}"),
    }
}

/// The device on which this thread makes new arrays: the CPU, unless [`with_default_device`] says
/// otherwise.
#[inline]
pub fn default_device() -> Device {
    DEFAULT.get()
}

/// Runs `body` with `device` as this thread's default.
///
/// ```
/// # use keyfold_array::*;
/// let x = with_default_device(Device::Cpu(1), || Array::ones([3]));
/// assert_eq!((x * 2.0).device(), Device::Cpu(1));
/// assert_eq!(default_device(), Device::Cpu(0));
/// ```
pub fn with_default_device<R>(device: Device, body: impl FnOnce() -> R) -> R {
    let _restore = Restore::set(&DEFAULT, device);
    body()
}

/// Sets this thread's default device and returns the previous default, for a scope that is no closure.
pub fn replace_default_device(device: Device) -> Device {
    DEFAULT.replace(device)
}

/// The one device in `devices`, or the default if there are none. Panics if they differ.
#[track_caller]
pub(crate) fn common_device(
    operation: &dyn std::fmt::Display,
    devices: impl IntoIterator<Item = Device>,
) -> Device {
    let mut devices = devices.into_iter();
    let first = devices.next().unwrap_or_else(default_device);
    if let Some(other) = devices.find(|&device| device != first) {
        panic!("{operation}: the operands are on {first} and {other}; move one with `device_put`");
    }
    first
}

/// Puts a thread's setting back when dropped, also after a panic.
pub(crate) struct Restore<T: Copy + 'static>(&'static LocalKey<Cell<T>>, T);

impl<T: Copy> Restore<T> {
    pub fn set(setting: &'static LocalKey<Cell<T>>, value: T) -> Self {
        Self(setting, setting.replace(value))
    }
}

impl<T: Copy> Drop for Restore<T> {
    fn drop(&mut self) {
        self.0.set(self.1);
    }
}
