//! Moving elements between the host and a GPU.

use std::cell::Cell;

use keyfold_backend::{Buffer, DType, Scalar};

use crate::Gpu;
use crate::tensor::{Storage, Tensor};

/// Arrays up to this many elements travel together. A larger one would keep the others' memory.
const PACKED: usize = 1 << 16;

/// How often a thread has moved arrays. Small arrays that move together count once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Transfers {
    /// From the host to a GPU.
    pub uploads: u64,
    /// From a GPU to the host, which waits for it.
    pub downloads: u64,
}

thread_local! {
    static COUNTS: Cell<Transfers> = Cell::default();
}

/// This thread's transfers so far.
pub fn transfers() -> Transfers {
    COUNTS.get()
}

/// Whether a GPU can hold elements of this type: `f32`, `bool` and integers up to 32 bits.
pub fn holds(dtype: DType) -> bool {
    dtype == DType::F32 || (!dtype.is_float() && dtype.size() <= 4)
}

fn append_words(buffer: &Buffer, words: &mut Vec<u32>) {
    if buffer.dtype().size() == 4 {
        return words.extend_from_slice(bytemuck::cast_slice(buffer.bytes()));
    }
    words.extend((0..buffer.len()).map(|at| match buffer.get(at) {
        Scalar::Bool(value) => u32::from(value),
        Scalar::Signed(value) => value as u32,
        Scalar::Unsigned(value) => value as u32,
        Scalar::Float(_) => unreachable!("the type has been checked"),
    }));
}

fn from_words(dtype: DType, words: &[u32]) -> Buffer {
    match dtype.size() {
        4 => Buffer::from_bytes(dtype, bytemuck::cast_slice(words)),
        _ => Buffer::from_fn(dtype, words.len(), |at| Scalar::Unsigned(words[at].into())),
    }
}

impl Gpu {
    /// A vector for each of `buffers`, whose types it must [hold](holds).
    pub fn upload(&'static self, buffers: &[&Buffer]) -> Vec<Tensor> {
        let send = |buffers: &mut dyn Iterator<Item = &&Buffer>| {
            let mut words = Vec::new();
            buffers.for_each(|buffer| append_words(buffer, &mut words));
            if self.checked(words.len()) <= 1 {
                return Storage::Uniform(words.pop().unwrap_or(0));
            }
            COUNTS.set(Transfers { uploads: transfers().uploads + 1, ..transfers() });
            Storage::Memory(self.runtime.write(&words), words.len())
        };
        let is_packed = |buffer: &&&Buffer| (2..=PACKED).contains(&buffer.len());
        let (pack, mut end) = (send(&mut buffers.iter().filter(is_packed)), 0);
        let tensor = |buffer: &&Buffer| {
            let over = |storage| Tensor::over(self, storage, buffer.dtype(), &[buffer.len()]);
            if !is_packed(&buffer) {
                return over(send(&mut [buffer].into_iter()));
            }
            end += buffer.len();
            Tensor { offset: end - buffer.len(), ..over(pack.clone()) }
        };
        buffers.iter().map(tensor).collect()
    }

    /// The elements of each of `tensors`, in row-major order, once they have been computed.
    pub fn download(&self, tensors: &[&Tensor]) -> Vec<Buffer> {
        let tensors: Vec<Tensor> = tensors.iter().map(|&tensor| tensor.clone().compact()).collect();
        let memory = |tensor: &Tensor| {
            if let Storage::Memory(memory, _) = &tensor.storage {
                Some(memory.clone())
            } else {
                None
            }
        };
        let memories: Vec<_> = tensors.iter().filter_map(memory).collect();
        let mut read = Vec::new().into_iter();
        if !memories.is_empty() {
            COUNTS.set(Transfers { downloads: transfers().downloads + 1, ..transfers() });
            read =
                self.runtime.read(&memories).unwrap_or_else(|cause| self.broke(&cause)).into_iter();
        }
        let buffer = |tensor: &Tensor| match tensor.storage {
            Storage::Uniform(word) => from_words(tensor.dtype, &vec![word; tensor.len()]),
            Storage::Memory(..) => {
                from_words(tensor.dtype, &read.next().unwrap_or_default()[..tensor.len()])
            }
        };
        tensors.iter().map(buffer).collect()
    }
}
