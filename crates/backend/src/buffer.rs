use std::hash::{Hash, Hasher};

use bytemuck::{Pod, cast_slice, cast_slice_mut, checked};
use ndarray::{ArcArray1, Axis};

use crate::{Complex, DType, Element, Scalar, prefer_huge_pages, recycle, with_element};

const CACHE_LINE: usize = 64;
const INLINE_WORDS: usize = 4;

/// A flat run of elements. A clone shares the memory, and writing to a shared buffer copies it.
///
/// Two buffers are equal if their types and bits are equal. Complex numbers are held as twice as
/// many floats, the real part first, so no back end needs a complex type.
#[derive(Clone, Debug)]
pub struct Buffer {
    dtype: DType,
    len: usize,
    memory: Memory,
}

/// The float variants are the storage of `burn-ndarray`, so they cross to Burn without a copy.
#[derive(Clone, Debug)]
pub(crate) enum Memory {
    /// Scalars and keys are made at every step of a run, so they stay off the heap.
    Inline([u64; INLINE_WORDS]),
    F32(ArcArray1<f32>),
    F64(ArcArray1<f64>),
    Words(ArcArray1<u64>),
}

/// The element type that a buffer's memory was allocated with.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Storage {
    F32,
    F64,
    Words,
}

impl Memory {
    pub fn storage(&self) -> Storage {
        match self {
            Self::F32(_) => Storage::F32,
            Self::F64(_) => Storage::F64,
            Self::Inline(_) | Self::Words(_) => Storage::Words,
        }
    }

    /// Memory on the heap. If it is recycled, it is cleared only if `must_be_zero`.
    fn allocate(dtype: DType, bytes: usize, must_be_zero: bool) -> Self {
        let storage = match dtype {
            DType::F32 => Storage::F32,
            DType::F64 => Storage::F64,
            _ => Storage::Words,
        };
        if bytes >= recycle::LEAST_BYTES
            && let Some(mut memory) = recycle::take(storage, bytes)
        {
            if must_be_zero {
                memory.bytes_mut().fill(0);
            }
            return memory;
        }
        match storage {
            Storage::F32 => Self::F32(aligned_zeros(bytes / 4)),
            Storage::F64 => Self::F64(aligned_zeros(bytes / 8)),
            Storage::Words => Self::Words(aligned_zeros(bytes.div_ceil(8))),
        }
    }

    #[inline]
    fn bytes_mut(&mut self) -> &mut [u8] {
        match self {
            Self::Inline(words) => cast_slice_mut(words),
            Self::F32(values) => cast_slice_mut(values.as_slice_mut().expect(CONTIGUOUS)),
            Self::F64(values) => cast_slice_mut(values.as_slice_mut().expect(CONTIGUOUS)),
            Self::Words(values) => cast_slice_mut(values.as_slice_mut().expect(CONTIGUOUS)),
        }
    }
}

impl Buffer {
    /// `len` zeros.
    #[inline]
    pub fn zeros(dtype: DType, len: usize) -> Self {
        Self::new(dtype, len, true)
    }

    /// `len` elements with arbitrary bytes, all of which the caller must overwrite.
    #[inline]
    pub fn to_overwrite(dtype: DType, len: usize) -> Self {
        Self::new(dtype, len, false)
    }

    #[inline]
    fn new(dtype: DType, len: usize, must_be_zero: bool) -> Self {
        let bytes = len.checked_mul(dtype.size()).expect("the buffer's size fits a usize");
        let len = if dtype.is_complex() { 2 * len } else { len };
        let dtype = dtype.real();
        let memory = match bytes <= INLINE_WORDS * 8 {
            true => Memory::Inline([0; INLINE_WORDS]),
            false => Memory::allocate(dtype, bytes, must_be_zero),
        };
        Self { dtype, len, memory }
    }

    /// A copy of `values`.
    #[inline]
    pub fn from_slice<T: Element>(values: &[T]) -> Self {
        Self::from_bytes(T::DTYPE, cast_slice(values))
    }

    /// A buffer of a key's two words. It is a fast path, since a run makes several keys at every
    /// step.
    #[inline]
    pub fn from_pair(words: [u32; 2]) -> Self {
        Self { dtype: DType::U32, len: 2, memory: Memory::Inline([bytemuck::cast(words), 0, 0, 0]) }
    }

    /// A copy of elements in native byte order. For `bool`, any byte except 0 is true.
    #[inline]
    pub fn from_bytes(dtype: DType, bytes: &[u8]) -> Self {
        let buffer = Self::to_overwrite(dtype, bytes.len() / dtype.size());
        buffer.filled(|target| target.copy_from_slice(bytes))
    }

    /// `len` elements whose bytes `fill` writes. For `bool`, any byte except 0 is true.
    #[inline]
    pub fn from_fill(dtype: DType, len: usize, fill: impl FnOnce(&mut [u8])) -> Self {
        Self::zeros(dtype, len).filled(fill)
    }

    #[inline]
    fn filled(mut self, fill: impl FnOnce(&mut [u8])) -> Self {
        let is_bool = self.dtype == DType::Bool;
        let target = self.bytes_mut();
        fill(target);
        if is_bool {
            target.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
        }
        self
    }

    /// `value` of each position below `len`, converted to `dtype`.
    pub fn from_fn(dtype: DType, len: usize, value: impl Fn(usize) -> Scalar) -> Self {
        fn fill<T: Element>(buffer: &mut Buffer, value: impl Fn(usize) -> Scalar) {
            let targets = buffer.as_mut_slice::<T>().iter_mut().enumerate();
            targets.for_each(|(at, target)| *target = T::from_scalar(value(at)));
        }
        let mut buffer = Self::zeros(dtype, len);
        match dtype {
            DType::Complex64 => fill::<Complex<f32>>(&mut buffer, value),
            DType::Complex128 => fill::<Complex<f64>>(&mut buffer, value),
            real => with_element!(real, T => fill::<T>(&mut buffer, value)),
        }
        buffer
    }

    pub(crate) fn from_memory(dtype: DType, len: usize, memory: Memory) -> Self {
        Self { dtype, len, memory }
    }

    pub(crate) fn memory(&self) -> &Memory {
        &self.memory
    }

    /// The type of the elements.
    #[inline]
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The number of elements.
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no elements.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Whether every byte is 0.
    pub fn is_zero(&self) -> bool {
        // Comparing blocks is many times as fast as a loop that may stop at any byte.
        self.bytes().chunks(4096).all(|block| *block == [0; 4096][..block.len()])
    }

    /// Whether the memory is unshared, so that [`Self::bytes_mut`] would not copy it.
    #[inline]
    pub fn is_unique(&self) -> bool {
        match &self.memory {
            Memory::Inline(_) => true,
            Memory::F32(values) => values.is_unique(),
            Memory::F64(values) => values.is_unique(),
            Memory::Words(values) => values.is_unique(),
        }
    }

    /// The elements in native byte order, aligned for their type.
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        let bytes: &[u8] = match &self.memory {
            Memory::Inline(words) => cast_slice(words),
            Memory::F32(values) => cast_slice(values.as_slice().expect(CONTIGUOUS)),
            Memory::F64(values) => cast_slice(values.as_slice().expect(CONTIGUOUS)),
            Memory::Words(values) => cast_slice(values.as_slice().expect(CONTIGUOUS)),
        };
        &bytes[..self.len * self.dtype.size()]
    }

    /// Like [`Self::bytes`], but writable. Shared memory is copied first.
    #[inline]
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.memory.bytes_mut()[..self.len * self.dtype.size()]
    }

    /// The elements. Panics unless `T` is their type.
    #[inline]
    pub fn as_slice<T: Element>(&self) -> &[T] {
        assert_eq!(self.dtype, T::DTYPE.real());
        checked::cast_slice(self.bytes())
    }

    /// Like [`Self::as_slice`], but writable. Shared memory is copied first.
    #[inline]
    pub fn as_mut_slice<T: Element>(&mut self) -> &mut [T] {
        assert_eq!(self.dtype, T::DTYPE.real());
        checked::cast_slice_mut(self.bytes_mut())
    }

    /// The element at `index`.
    pub fn get(&self, index: usize) -> Scalar {
        let bytes = &self.bytes()[index * self.dtype.size()..][..self.dtype.size()];
        with_element!(self.dtype, T => checked::from_bytes::<T>(bytes).to_scalar())
    }

    /// The element at `index` of an array of `dtype`, which may be complex.
    pub fn get_as(&self, dtype: DType, index: usize) -> Scalar {
        match dtype.is_complex() {
            true => {
                Scalar::Complex([0, 1].map(|part| f64::from_scalar(self.get(2 * index + part))))
            }
            false => self.get(index),
        }
    }
}

const CONTIGUOUS: &str = "a buffer's memory is contiguous";

/// Zeros that start on a cache line, so that no vector load straddles two lines.
fn aligned_zeros<T: Pod + Default>(len: usize) -> ArcArray1<T> {
    let mut values = vec![T::default(); len + CACHE_LINE / size_of::<T>()];
    prefer_huge_pages(&mut values);
    let start = (values.as_ptr().addr().wrapping_neg() % CACHE_LINE) / size_of::<T>();
    ArcArray1::from_vec(values).slice_axis_move(Axis(0), (start..start + len).into())
}

impl Drop for Buffer {
    #[inline]
    fn drop(&mut self) {
        if self.len * self.dtype.size() >= recycle::LEAST_BYTES {
            self.recycle();
        }
    }
}

impl Buffer {
    #[inline(never)]
    fn recycle(&mut self) {
        let bytes = self.bytes();
        // Memory that Burn has allocated need not start on a cache line.
        if bytes.as_ptr().addr().is_multiple_of(CACHE_LINE) && self.is_unique() {
            let size = bytes.len();
            let empty = Memory::Inline([0; INLINE_WORDS]);
            recycle::keep(std::mem::replace(&mut self.memory, empty), size);
        }
    }
}

impl PartialEq for Buffer {
    fn eq(&self, other: &Self) -> bool {
        self.dtype == other.dtype && self.bytes() == other.bytes()
    }
}

impl Eq for Buffer {}

impl Hash for Buffer {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.dtype, self.bytes()).hash(state);
    }
}
