use keyfold_backend::{DType, Span};

use crate::Gpu;
use crate::gpu::Memory;

/// A strided window on a GPU's memory. Changing it moves no data.
#[derive(Clone)]
pub struct Tensor {
    pub(crate) gpu: &'static Gpu,
    pub(crate) storage: Storage,
    pub(crate) dtype: DType,
    pub(crate) shape: Vec<usize>,
    /// In elements, as the strides are. An axis of length 1 has stride 0.
    pub(crate) offset: usize,
    pub(crate) strides: Vec<isize>,
}

#[derive(Clone)]
pub(crate) enum Storage {
    /// Every element is this word, which kernels get as an argument. Empty tensors are so too.
    Uniform(u32),
    /// With its number of words.
    Memory(Memory, usize),
}

fn row_major(shape: &[usize]) -> Vec<isize> {
    let stride = |axis: usize| {
        if shape[axis] == 1 { 0 } else { shape[axis + 1..].iter().product::<usize>() as isize }
    };
    (0..shape.len()).map(stride).collect()
}

impl Tensor {
    pub(crate) fn over(gpu: &'static Gpu, storage: Storage, dtype: DType, shape: &[usize]) -> Self {
        let strides =
            if let Storage::Uniform(_) = storage { vec![0; shape.len()] } else { row_major(shape) };
        Self { gpu, storage, dtype, shape: shape.to_vec(), offset: 0, strides }
    }

    /// Row-major memory, which kernels have yet to fill.
    pub fn empty(gpu: &'static Gpu, dtype: DType, shape: &[usize]) -> Self {
        let storage = match gpu.checked(shape.iter().product()) {
            0 => Storage::Uniform(0),
            words => Storage::Memory(gpu.runtime.allocate(words), words),
        };
        Self::over(gpu, storage, dtype, shape)
    }

    /// The GPU that it is on.
    pub fn gpu(&self) -> &'static Gpu {
        self.gpu
    }

    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    pub(crate) fn len(&self) -> usize {
        self.shape.iter().product()
    }

    pub(crate) fn with_axes(&self, axes: impl Iterator<Item = (usize, isize)>) -> Self {
        let (shape, strides) =
            axes.map(|(len, stride)| (len, if len == 1 { 0 } else { stride })).unzip();
        Self {
            gpu: self.gpu,
            storage: self.storage.clone(),
            dtype: self.dtype,
            shape,
            offset: self.offset,
            strides,
        }
    }

    /// The axes in the order `axes`.
    pub fn transpose(&self, axes: &[usize]) -> Self {
        self.with_axes(axes.iter().map(|&axis| (self.shape[axis], self.strides[axis])))
    }

    /// Repeated to fill `shape`, by NumPy's rule.
    pub fn broadcast(&self, shape: &[usize]) -> Self {
        let added = std::iter::repeat_n(0, shape.len() - self.shape.len());
        self.with_axes(shape.iter().copied().zip(added.chain(self.strides.iter().copied())))
    }

    /// One span of each axis.
    pub fn slice(&self, spans: &[Span]) -> Self {
        let axes = || spans.iter().zip(&self.strides);
        let start: isize = axes().map(|(span, stride)| span.start as isize * stride).sum();
        let window =
            self.with_axes(axes().map(|(span, stride)| (span.len, stride.wrapping_mul(span.step))));
        Self { offset: self.offset.wrapping_add_signed(start), ..window }
    }

    /// `len` positions of `axis`, from `start` on.
    pub(crate) fn along(&self, axis: usize, start: usize, len: usize) -> Self {
        let mut spans: Vec<Span> = self.shape.iter().map(|&len| Span::range(0, len)).collect();
        spans[axis] = Span::range(start, len);
        self.slice(&spans)
    }

    /// What is at `index` of the first axis.
    pub fn row(&self, index: usize) -> Self {
        self.along(0, index, 1).reshape(&self.shape[1..])
    }

    /// The same elements in the same order. It copies them only if strides cannot say that.
    pub fn reshape(&self, shape: &[usize]) -> Self {
        let long =
            |shape: &[usize]| shape.iter().copied().filter(|&len| len != 1).collect::<Vec<_>>();
        let strides = if self.strides.iter().all(|&stride| stride == 0) || self.len() == 0 {
            vec![0; shape.len()]
        } else if self.strides == row_major(&self.shape) {
            row_major(shape)
        } else if long(shape) == long(&self.shape) {
            let mut own = self
                .shape
                .iter()
                .zip(&self.strides)
                .filter(|axis| *axis.0 != 1)
                .map(|axis| *axis.1);
            shape.iter().map(|&len| if len == 1 { 0 } else { own.next().unwrap_or(0) }).collect()
        } else {
            return self.copy().reshape(shape);
        };
        self.with_axes(shape.iter().copied().zip(strides))
    }

    /// Itself if it is all of its memory in row-major order, or has none, and otherwise a copy.
    pub fn compact(self) -> Self {
        match self.storage {
            Storage::Memory(_, words)
                if words != self.len() || self.strides != row_major(&self.shape) =>
            {
                self.copy()
            }
            _ => self,
        }
    }
}

impl Gpu {
    pub(crate) fn checked(&self, words: usize) -> usize {
        let most = self.runtime.most_words();
        if words > most {
            let [needed, most] = [words, most].map(|words| (4 * words).div_ceil(1 << 20));
            self.fail(format!(
                "an array needs {needed} MiB of memory, but one can have {most}; use a smaller \
                 batch or network, or the CPU"
            ));
        }
        words
    }
}
