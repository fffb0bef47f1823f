//! Elements on a GPU, and moving them there and back.

use std::ops::Range;
use std::sync::Arc;

use bytemuck::cast_slice;
use keyfold_backend::{Buffer, DType, Scalar};

use crate::Gpu;
use crate::counts::{TRANSFERS, Transfers, transfers};
use crate::runtime::{Health, Memory, Part};

/// Arrays up to this many elements share allocations. A larger array has its own.
pub(crate) const PACKED: usize = 1 << 16;

/// The elements of an array on a GPU, in row-major order. They may not have been computed yet.
#[derive(Clone)]
pub struct Tensor {
    pub(crate) gpu: &'static Gpu,
    pub(crate) dtype: DType,
    pub(crate) len: usize,
    pub(crate) elements: Elements,
}

#[derive(Clone)]
pub(crate) enum Elements {
    /// Every element is this word.
    Uniform(u32),
    Stored {
        memory: Memory,
        offset: usize,
        health: Health,
    },
}

/// Whether a GPU can hold elements of this type: `f32`, `complex64`, `bool` and integers up to 32 bits.
pub fn holds(dtype: DType) -> bool {
    dtype.real() == DType::F32 || (!dtype.is_float() && dtype.size() <= 4)
}

pub(crate) fn append_words(buffer: &Buffer, words: &mut Vec<u32>) {
    let bytes = buffer.bytes();
    match buffer.dtype() {
        _ if bytes.is_empty() => {}
        DType::Bool | DType::U8 => words.extend(bytes.iter().map(|&x| u32::from(x))),
        DType::I8 => words.extend(bytes.iter().map(|&x| x as i8 as u32)),
        DType::U16 => words.extend(cast_slice(bytes).iter().map(|&x: &u16| u32::from(x))),
        DType::I16 => words.extend(cast_slice(bytes).iter().map(|&x: &i16| x as u32)),
        _ => words.extend_from_slice(cast_slice(bytes)),
    }
}

pub(crate) fn from_words(dtype: DType, words: &[u32]) -> Buffer {
    match dtype.size() {
        4 => Buffer::from_bytes(dtype, cast_slice(words)),
        _ => Buffer::from_fn(dtype, words.len(), |at| Scalar::Unsigned(words[at].into())),
    }
}

impl Tensor {
    /// The GPU that holds the tensor.
    pub fn gpu(&self) -> &'static Gpu {
        self.gpu
    }

    /// Returns once the tensor has been computed.
    pub fn wait(&self) {
        self.gpu.runtime.wait().unwrap_or_else(|failure| self.gpu.report_failure(failure));
        self.check();
    }

    pub(crate) fn health(&self) -> Option<&Health> {
        if let Elements::Stored { health, .. } = &self.elements { Some(health) } else { None }
    }

    /// Panics if the tensor's computation failed. That is known only after a wait.
    fn check(&self) {
        self.health()
            .map_or(Ok(()), Health::check)
            .unwrap_or_else(|it| self.gpu.report_failure(it));
    }
}

impl Gpu {
    /// A tensor for each of `buffers`, whose types it must [hold](holds).
    pub fn upload(&'static self, buffers: &[&Buffer]) -> Vec<Tensor> {
        let send = |buffers: &mut dyn Iterator<Item = &&Buffer>| {
            let mut words = Vec::new();
            buffers.for_each(|buffer| append_words(buffer, &mut words));
            if self.checked(words.len()) <= 1 {
                return Elements::Uniform(words.pop().unwrap_or(0));
            }
            TRANSFERS.set(Transfers { uploads: transfers().uploads + 1, ..transfers() });
            let memory = self.runtime.write(&words);
            Elements::Stored { memory, offset: 0, health: Health::default() }
        };
        let is_packed = |buffer: &&&Buffer| (2..=PACKED).contains(&buffer.len());
        let mut pack = send(&mut buffers.iter().filter(is_packed));
        let tensor = |buffer: &&Buffer| {
            let mut elements = pack.clone();
            match &mut pack {
                Elements::Stored { offset, .. } if is_packed(&buffer) => *offset += buffer.len(),
                _ => elements = send(&mut [buffer].into_iter()),
            }
            Tensor { gpu: self, dtype: buffer.dtype(), len: buffer.len(), elements }
        };
        buffers.iter().map(tensor).collect()
    }

    /// The elements of each of `tensors`, once they have been computed.
    pub fn download(&self, tensors: &[&Tensor]) -> Vec<Buffer> {
        // Tensors that share an allocation are read as one span of it.
        let mut spans: Vec<Part> = Vec::new();
        let find = |spans: &[Part], memory| spans.iter().position(|it| Arc::ptr_eq(it.0, memory));
        for tensor in tensors {
            if let Elements::Stored { memory, offset, .. } = &tensor.elements {
                let own = *offset..offset + tensor.len;
                match find(&spans, memory).map(|at| &mut spans[at].1) {
                    Some(span) => *span = span.start.min(own.start)..span.end.max(own.end),
                    None => spans.push((memory, own)),
                }
            }
        }
        let words = self.read(&spans);
        let mut buffers = Vec::with_capacity(tensors.len());
        for tensor in tensors {
            tensor.check();
            buffers.push(match &tensor.elements {
                Elements::Uniform(word) => from_words(tensor.dtype, &vec![*word; tensor.len]),
                Elements::Stored { memory, offset, .. } => {
                    let at = find(&spans, memory).expect("it has been read");
                    let Range { start, .. } = spans[at].1;
                    from_words(tensor.dtype, &words[at][offset - start..][..tensor.len])
                }
            });
        }
        buffers
    }

    /// Reads `parts` in one download, unless there is nothing to read.
    pub(crate) fn read(&self, parts: &[Part]) -> Vec<Vec<u32>> {
        if parts.is_empty() {
            return Vec::new();
        }
        TRANSFERS.set(Transfers { downloads: transfers().downloads + 1, ..transfers() });
        self.runtime.read(parts).unwrap_or_else(|failure| self.report_failure(failure))
    }
}
