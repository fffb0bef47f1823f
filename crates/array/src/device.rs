use std::cell::Cell;
use std::thread::LocalKey;

use keyfold_backend::Device;

use crate::{Array, Tree, tree};

thread_local! {
    static DEFAULT: Cell<Device> = const { Cell::new(Device::Cpu(0)) };
}

/// The devices of this machine, the CPU first.
///
/// ```
/// # use keyfold_array::*;
/// assert_eq!(devices()[0], Device::Cpu(0));
/// ```
pub fn devices() -> Vec<Device> {
    Device::available()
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

/// Every array of `tree`, on `device`.
///
/// ```
/// # use keyfold_array::*;
/// let (x, y) = device_put(&(Array::ones([3]), Array::arange(3)), Device::Cpu(1));
/// assert_eq!(device_get(&(x + y)), Array::from([1.0, 2.0, 3.0]));
/// ```
pub fn device_put<T: Tree>(tree: &T, device: Device) -> T {
    tree::map(tree, |leaf| Array { device, ..leaf.clone() })
}

/// Every array of `tree`, on the CPU.
pub fn device_get<T: Tree>(tree: &T) -> T {
    device_put(tree, Device::default())
}

/// The device that all of `devices` are, or the default if there are none.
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
