//! The elements of an array on a GPU.

use std::sync::{Arc, OnceLock};

use keyfold_backend::{Buffer, Device};
use keyfold_gpu::{Gpu, Tensor};

use crate::Array;
use crate::array::{Data, Type};

/// Elements that are on the host, on a GPU or both. They cross when first needed, and only once.
#[derive(Default)]
pub(crate) struct Mirror {
    pub host: OnceLock<Buffer>,
    pub device: OnceLock<Tensor>,
}

impl Mirror {
    pub fn of_host(values: Buffer) -> Data {
        Data::Mirrored(Arc::new(Self { host: values.into(), ..Self::default() }))
    }

    pub fn of_device(tensor: Tensor) -> Data {
        Data::Mirrored(Arc::new(Self { device: tensor.into(), ..Self::default() }))
    }

    pub fn values(&self) -> &Buffer {
        self.host.get_or_init(|| {
            let tensor = self.device.get().expect("the elements are somewhere");
            tensor.gpu().download(&[tensor]).swap_remove(0)
        })
    }
}

#[track_caller]
pub(crate) fn gpu(device: Device) -> &'static Gpu {
    match Gpu::open(device) {
        Ok(gpu) => gpu,
        Err(error) => panic!("{error}"),
    }
}

impl Array {
    pub(crate) fn from_tensor(tensor: Tensor, ty: Type) -> Self {
        let device = tensor.gpu().device;
        Self { ty, device, data: Mirror::of_device(tensor) }
    }

    pub(crate) fn mirror(&self) -> Option<&Mirror> {
        if let Data::Mirrored(mirror) = &self.data { Some(mirror) } else { None }
    }

    /// Whether reading it would wait for a GPU.
    #[inline]
    pub(crate) fn is_remote(&self) -> bool {
        self.mirror().is_some_and(|mirror| mirror.host.get().is_none())
    }
}

/// The tensor of each of `arrays`. Those that are not on `gpu` yet go there together.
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

/// Gives each of `arrays`, which are remote, its values on the host, with one transfer a GPU.
pub(crate) fn fetch(arrays: &[Array]) {
    for together in arrays.chunk_by(|a, b| a.device == b.device) {
        let mirrors = || together.iter().filter_map(Array::mirror);
        let tensors: Vec<&Tensor> = mirrors().filter_map(|mirror| mirror.device.get()).collect();
        mirrors()
            .zip(tensors[0].gpu().download(&tensors))
            .for_each(|(mirror, values)| _ = mirror.host.set(values));
    }
}
