//! Elements that may be on a GPU.

use std::sync::{Arc, OnceLock};

use keyfold_backend::Buffer;
use keyfold_gpu::Tensor;

use crate::Array;

/// Elements that are on the host, on a GPU or both. They are copied when first needed, and only
/// once.
#[derive(Default)]
pub(crate) struct Mirror {
    pub host: OnceLock<Buffer>,
    pub device: OnceLock<Tensor>,
    /// If the elements are a row of another array: that array, and the row's index.
    pub row: Option<(Arc<Array>, usize)>,
}

impl Mirror {
    pub fn of_host(values: Buffer) -> Arc<Self> {
        Arc::new(Self { host: values.into(), ..Self::default() })
    }

    pub fn of_device(tensor: Tensor) -> Arc<Self> {
        Arc::new(Self { device: tensor.into(), ..Self::default() })
    }

    pub fn of_row(rows: &Arc<Array>, index: usize) -> Arc<Self> {
        Arc::new(Self { row: Some((rows.clone(), index)), ..Self::default() })
    }

    pub fn values(&self) -> &Buffer {
        self.host.get_or_init(|| {
            if let Some((rows, index)) = &self.row {
                let len = rows.as_bytes().len() / rows.shape()[0];
                return Buffer::from_bytes(rows.dtype(), &rows.as_bytes()[index * len..][..len]);
            }
            let tensor = self.device.get().expect("the elements are somewhere");
            tensor.gpu().download(&[tensor]).swap_remove(0)
        })
    }
}
