//! Moving arrays between the host and a GPU.

use std::sync::Mutex;

use keyfold_backend::Device;
use keyfold_gpu::{Gpu, Tensor, holds};

use crate::array::Data;
use crate::device::open_gpu;
use crate::mirror::Mirror;
use crate::{Array, Tree, tree};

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
        .map(|leaf| Array::placed(leaf.ty.clone(), leaf.values("device_put").clone(), device))
        .collect();
    if !device.is_cpu() && !moved.is_empty() {
        let mut sent: Vec<&mut Array> = moved
            .iter_mut()
            .filter(|leaf| leaf.mirror().is_some() && holds(leaf.dtype()))
            .collect();
        let tensors =
            tensors(open_gpu(device), &sent.iter().map(|leaf| &**leaf).collect::<Vec<_>>());
        // Dropping the host's copy frees its memory.
        sent.iter_mut()
            .zip(tensors)
            .for_each(|(leaf, tensor)| leaf.data = Data::Mirrored(Mirror::of_device(tensor)));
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

/// Copies to the host, in one transfer, the arrays of `tree` that only a GPU has.
///
/// The arrays keep their device, and reading them afterwards costs nothing more. Without this call,
/// each array would make its own transfer when it is read.
///
/// ```
/// # use keyfold_array::*;
/// let loss = Array::from(1.0);
/// let errors = Array::ones([8]);
/// read_back(&(loss.clone(), errors.clone()));
/// assert_eq!(loss.item::<f32>(), errors.as_slice::<f32>()[0]);
/// ```
#[inline]
pub fn read_back<T: Tree>(tree: &T) {
    let mut remote = Vec::new();
    tree::for_each(tree, |leaf| remote.extend(leaf.is_remote().then(|| leaf.clone())));
    if !remote.is_empty() {
        fetch(&without_rows(remote));
    }
}

/// Every array of `tree`, on the CPU.
pub fn device_get<T: Tree>(tree: &T) -> T {
    device_put(tree, Device::default())
}

/// The tensor of each of `arrays`. The arrays that are not on `gpu` yet are uploaded together.
pub(crate) fn tensors(gpu: &'static Gpu, arrays: &[&Array]) -> Vec<Tensor> {
    let present: Vec<Option<&Tensor>> =
        arrays.iter().map(|array| array.mirror()?.device.get()).collect();
    let missing = arrays.iter().zip(&present).filter(|pair| pair.1.is_none());
    let mut sent =
        gpu.upload(&missing.map(|pair| pair.0.values("upload")).collect::<Vec<_>>()).into_iter();
    let tensor = |(array, present): (&&Array, Option<&Tensor>)| {
        let tensor =
            present.cloned().or_else(|| sent.next()).expect("each was there or has been sent");
        array
            .mirror()
            .map_or(&tensor, |mirror| mirror.device.get_or_init(|| tensor.clone()))
            .clone()
    };
    arrays.iter().zip(present).map(tensor).collect()
}

/// Fetches each stack that an array of `remote` is a row of, and returns the arrays that are not
/// rows.
fn without_rows(mut remote: Vec<Array>) -> Vec<Array> {
    // The threads of all rows may ask at once. With the lock, only the first waits for the GPU.
    static LOCK: Mutex<()> = Mutex::new(());
    let stack_of = |array: &Array| Some(Array::clone(&array.mirror()?.row.as_ref()?.0));
    let stacks: Vec<Array> = remote.iter().filter_map(stack_of).collect();
    if !stacks.is_empty() {
        let _guard = LOCK.lock();
        fetch(&stacks.into_iter().filter(Array::is_remote).collect::<Vec<_>>());
        remote.retain(|array| stack_of(array).is_none());
    }
    remote
}

/// Downloads `arrays`, which must be remote, with one transfer for each GPU.
fn fetch(arrays: &[Array]) {
    for together in arrays.chunk_by(|a, b| a.device == b.device) {
        let mirrors = || together.iter().filter_map(Array::mirror);
        let tensors: Vec<&Tensor> = mirrors().filter_map(|mirror| mirror.device.get()).collect();
        mirrors()
            .zip(tensors[0].gpu().download(&tensors))
            .for_each(|(mirror, values)| _ = mirror.host.set(values));
    }
}
