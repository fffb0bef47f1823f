//! The elements of an array on a GPU.

use std::sync::{Arc, OnceLock};

use keyfold_backend::Buffer;
use keyfold_gpu::Tensor;

/// Elements that are on the host, on a GPU or both. They cross when first needed, and only once.
#[derive(Default)]
pub(crate) struct Mirror {
    pub host: OnceLock<Buffer>,
    pub device: OnceLock<Tensor>,
}

impl Mirror {
    pub fn of_host(values: Buffer) -> Arc<Self> {
        Arc::new(Self { host: values.into(), ..Self::default() })
    }

    pub fn of_device(tensor: Tensor) -> Arc<Self> {
        Arc::new(Self { device: tensor.into(), ..Self::default() })
    }

    pub fn values(&self) -> &Buffer {
        self.host.get_or_init(|| {
            let tensor = self.device.get().expect("the elements are somewhere");
            tensor.gpu().download(&[tensor]).swap_remove(0)
        })
    }
}
