//! Elements on a GPU, and moving them there and back.

use std::sync::Arc;

use bytemuck::{cast_slice, cast_slice_mut};
use keyfold_backend::{Buffer, DType};

use crate::Gpu;
use crate::counts::{TRANSFERS, Transfers, transfers};
use crate::runtime::{Health, Memory, Part, Receive};
use crate::widen::widen;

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
    let mut buffer = Buffer::to_overwrite(dtype, words.len());
    write_words(&mut buffer, 0, words);
    buffer
}

/// Overwrites the elements of `buffer` from `start` on.
fn write_words(buffer: &mut Buffer, start: usize, words: &[u32]) {
    let dtype = buffer.dtype();
    let bytes = &mut buffer.bytes_mut()[start * dtype.size()..][..words.len() * dtype.size()];
    match dtype.size() {
        _ if words.is_empty() => {}
        _ if dtype == DType::Bool => {
            bytes.iter_mut().zip(words).for_each(|(to, &word)| *to = (word != 0).into())
        }
        1 => bytes.iter_mut().zip(words).for_each(|(to, &word)| *to = word as u8),
        2 => cast_slice_mut(bytes).iter_mut().zip(words).for_each(|(to, &word)| *to = word as u16),
        _ => bytes.copy_from_slice(cast_slice(words)),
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
        let is_packed = |buffer: &Buffer| (2..=PACKED).contains(&buffer.len());
        let mut words = Vec::new();
        buffers.iter().filter(|it| is_packed(it)).for_each(|it| append_words(it, &mut words));
        let pack = (!words.is_empty()).then(|| self.send(cast_slice(&words)));
        let mut end_of_packed = 0;
        let tensor = |buffer: &&Buffer| {
            let stored =
                |memory, offset| Elements::Stored { memory, offset, health: Health::default() };
            let len = self.checked(buffer.len());
            let elements = if len <= 1 {
                let mut word = Vec::new();
                append_words(buffer, &mut word);
                Elements::Uniform(word.pop().unwrap_or(0))
            } else if let Some(pack) = pack.as_ref().filter(|_| is_packed(buffer)) {
                end_of_packed += len;
                stored(pack.clone(), end_of_packed - len)
            } else if buffer.is_zero() {
                // An empty replay buffer can have gigabytes, which need not travel.
                Elements::Uniform(0)
            } else if buffer.dtype().size() == 4 {
                stored(self.send(buffer.bytes()), 0)
            } else {
                widen(self, &self.send(buffer.bytes()), buffer.dtype(), len)
            };
            Tensor { gpu: self, dtype: buffer.dtype(), len, elements }
        };
        buffers.iter().map(tensor).collect()
    }

    /// A new allocation with `bytes`, and with zeros up to the end of the last word.
    fn send(&self, bytes: &[u8]) -> Memory {
        self.checked(bytes.len().div_ceil(4));
        TRANSFERS.set(Transfers { uploads: transfers().uploads + 1, ..transfers() });
        match bytes.len() % 4 {
            0 => self.runtime.write(bytes),
            rest => self.runtime.write(&[bytes, &[0; 4][rest..]].concat()),
        }
    }

    /// The elements of each of `tensors`, once they have been computed.
    pub fn download(&self, tensors: &[&Tensor]) -> Vec<Buffer> {
        // Tensors that share an allocation are read as one span of it.
        let mut spans: Vec<Part> = Vec::new();
        // For each span, the index and the offset of each tensor in it.
        let mut members: Vec<Vec<(usize, usize)>> = Vec::new();
        let mut buffers = Vec::with_capacity(tensors.len());
        for (index, tensor) in tensors.iter().enumerate() {
            buffers.push(match &tensor.elements {
                Elements::Uniform(word) => from_words(tensor.dtype, &vec![*word; tensor.len]),
                Elements::Stored { memory, offset, .. } => {
                    let own = *offset..offset + tensor.len;
                    let known = spans.iter().position(|span| Arc::ptr_eq(span.0, memory));
                    let at = known.unwrap_or_else(|| {
                        spans.push((memory, own.clone()));
                        members.push(Vec::new());
                        spans.len() - 1
                    });
                    let span = &mut spans[at].1;
                    *span = span.start.min(own.start)..span.end.max(own.end);
                    members[at].push((index, *offset));
                    Buffer::to_overwrite(tensor.dtype, tensor.len)
                }
            });
        }
        self.read(&spans, &mut |span, first, words| {
            for &(index, offset) in &members[span] {
                let start = offset.max(first);
                let end = (offset + tensors[index].len).min(first + words.len());
                if start < end {
                    write_words(
                        &mut buffers[index],
                        start - offset,
                        &words[start - first..end - first],
                    );
                }
            }
        });
        tensors.iter().for_each(|tensor| tensor.check());
        buffers
    }

    /// Reads `parts` in one download, unless there is nothing to read.
    pub(crate) fn read(&self, parts: &[Part], receive: Receive) {
        if !parts.is_empty() {
            TRANSFERS.set(Transfers { downloads: transfers().downloads + 1, ..transfers() });
            self.runtime.read(parts, receive).unwrap_or_else(|it| self.report_failure(it));
        }
    }
}
