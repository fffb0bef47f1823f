use std::cell::Cell;
use std::thread::LocalKey;

use keyfold_backend::Device;
use keyfold_gpu::{DeviceError, Gpu, holds};
use keyfold_kernels::SimdLevel;

use crate::mirror::{self, Mirror};
use crate::{Array, Tree, tree};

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

/// What the hardware of `device` is, or why it cannot be used. Arrays would panic with that error.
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
    let is_in_place = |leaf: &Array| leaf.device == device || leaf.is_traced();
    let mut moving = tree::leaves(tree);
    moving.retain(|leaf| !is_in_place(leaf));
    read_back(&moving);
    let mut moved: Vec<Array> = moving
        .iter()
        .map(|leaf| Array::placed(leaf.values("device_put").clone(), leaf.shape(), device))
        .collect();
    if !device.is_cpu() && !moved.is_empty() {
        let mut sent: Vec<&mut Array> = moved
            .iter_mut()
            .filter(|leaf| leaf.mirror().is_some() && holds(leaf.dtype()))
            .collect();
        let tensors = mirror::tensors(
            mirror::gpu(device),
            &sent.iter().map(|leaf| &**leaf).collect::<Vec<_>>(),
        );
        // The host's copy is let go.
        sent.iter_mut()
            .zip(tensors)
            .for_each(|(leaf, tensor)| leaf.data = Mirror::of_device(tensor));
    }
    let mut moved = moved.into_iter();
    tree::map(tree, |leaf| {
        if is_in_place(leaf) {
            Array { device, ..leaf.clone() }
        } else {
            moved.next().expect("each has moved")
        }
    })
}

/// Copies what only a GPU has of `tree` to the host, in one transfer. The arrays stay where they
/// are, and reading them then costs nothing more; otherwise each would make its own transfer.
///
/// ```
/// # use keyfold_array::*;
/// let (loss, errors) = (Array::from(1.0), Array::ones([8]));
/// read_back(&(loss.clone(), errors.clone()));
/// assert_eq!(loss.item::<f32>(), errors.as_slice::<f32>()[0]);
/// ```
#[inline]
pub fn read_back<T: Tree>(tree: &T) {
    let mut remote = Vec::new();
    tree::for_each(tree, |leaf| remote.extend(leaf.is_remote().then(|| leaf.clone())));
    mirror::fetch(&remote);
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
