//! Slots of memory, and strided views of them.

use std::ops::Range;

use keyfold_backend::{DType, Span};
use smallvec::SmallVec;

/// A run of memory whose address is settled when a plan runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Slot(pub usize);

impl Slot {
    /// Memory that each step may use as it likes while it runs.
    pub const SCRATCH: Self = Self(0);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Address {
    pub slot: Slot,
    /// In bytes.
    pub offset: usize,
}

/// An array as a strided window on a program's memory. Changing a view moves no data.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct View {
    pub(crate) slot: Slot,
    pub(crate) dtype: DType,
    /// The offset and the strides count elements, not bytes.
    pub(crate) offset: usize,
    pub(crate) dims: SmallVec<[Dim; 4]>,
}

/// One axis of a view. An axis of length 1 always has stride 0, so that equal windows compare
/// equal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Dim {
    pub len: usize,
    pub stride: isize,
}

impl Dim {
    pub fn new(len: usize, stride: isize) -> Self {
        Self { len, stride: if len == 1 { 0 } else { stride } }
    }
}

/// Whether `[rows, columns]` is better kept column by column, to vectorise along its rows.
pub(crate) fn is_narrow(rows: usize, columns: usize) -> bool {
    columns < 16 && rows >= 16
}

impl View {
    pub(crate) fn row_major(slot: Slot, dtype: DType, shape: &[usize]) -> Self {
        let stride = |axis: usize| shape[axis + 1..].iter().product::<usize>() as isize;
        let dims = shape.iter().enumerate().map(|(axis, &len)| Dim::new(len, stride(axis)));
        Self { slot, dtype, offset: 0, dims: dims.collect() }
    }

    /// The length of each axis.
    pub fn shape(&self) -> SmallVec<[usize; 4]> {
        self.dims.iter().map(|dim| dim.len).collect()
    }

    pub(crate) fn len(&self) -> usize {
        self.dims.iter().map(|dim| dim.len).product()
    }

    pub(crate) fn address(&self) -> Address {
        Address { slot: self.slot, offset: self.offset * self.dtype.size() }
    }

    /// The view with its axes in the order `axes`.
    pub fn transpose(&self, axes: &[usize]) -> Self {
        Self { dims: axes.iter().map(|&axis| self.dims[axis]).collect(), ..*self }
    }

    /// The inverse of [`Self::transpose`].
    pub(crate) fn untranspose(&self, axes: &[usize]) -> Self {
        let mut restored = self.clone();
        axes.iter().zip(&self.dims).for_each(|(&axis, &dim)| restored.dims[axis] = dim);
        restored
    }

    /// The view repeated to fill `shape`, by NumPy's rule.
    pub fn broadcast(&self, shape: &[usize]) -> Self {
        let added = shape.len() - self.dims.len();
        let dims = shape.iter().enumerate().map(|(axis, &len)| {
            let own = axis.checked_sub(added).map_or(Dim::new(1, 0), |axis| self.dims[axis]);
            assert!(own.len == len || own.len == 1);
            Dim::new(len, own.stride)
        });
        Self { dims: dims.collect(), ..*self }
    }

    /// The part of the view that has one span of each axis.
    pub fn slice(&self, spans: &[Span]) -> Self {
        assert_eq!(spans.len(), self.dims.len());
        let mut sliced = self.clone();
        for (dim, span) in sliced.dims.iter_mut().zip(spans) {
            sliced.offset = sliced.offset.wrapping_add_signed(span.start as isize * dim.stride);
            *dim = Dim::new(span.len, dim.stride.wrapping_mul(span.step));
        }
        if sliced.len() == 0 { Self { offset: 0, ..sliced } } else { sliced }
    }

    /// The part of the view in a `range` of one axis. An axis of length 1 stays as it is.
    pub(crate) fn part(&self, axis: usize, range: Range<usize>) -> Self {
        let mut spans: Vec<Span> = self.dims.iter().map(|dim| Span::range(0, dim.len)).collect();
        if self.dims[axis].len > 1 {
            spans[axis] = Span::range(range.start, range.len());
        }
        self.slice(&spans)
    }

    /// The same elements in the same order under another shape, if strides can express that.
    pub(crate) fn reshape(&self, shape: &[usize]) -> Option<Self> {
        assert_eq!(self.len(), shape.iter().product::<usize>());
        if self.len() == 0 {
            return Some(Self::row_major(self.slot, self.dtype, shape));
        }
        let mut runs = self.runs().into_iter();
        let mut left = Dim::new(1, 0);
        let mut dims = SmallVec::new();
        for &len in shape {
            if left.len == 1 && len > 1 {
                left = runs.next()?;
            }
            if !left.len.is_multiple_of(len) {
                return None;
            }
            left.len /= len;
            dims.push(Dim::new(len, left.stride * left.len as isize));
        }
        Some(Self { dims, ..*self })
    }

    /// The view's axes, merged wherever that leaves the same elements in the same order.
    pub(crate) fn runs(&self) -> SmallVec<[Dim; 4]> {
        let mut runs: SmallVec<[Dim; 4]> = SmallVec::new();
        for &dim in self.dims.iter().filter(|dim| dim.len != 1) {
            match runs.last_mut() {
                Some(last) if last.stride == dim.stride * dim.len as isize => {
                    *last = Dim::new(last.len * dim.len, dim.stride);
                }
                _ => runs.push(dim),
            }
        }
        runs
    }

    pub(crate) fn is_contiguous(&self) -> bool {
        self.len() == 0 || matches!(self.runs()[..], [] | [Dim { stride: 1, .. }])
    }

    /// The distance in elements between the view's lowest and highest addresses.
    #[cfg(all(target_os = "linux", target_arch = "x86_64"))]
    pub(crate) fn reach(&self) -> usize {
        self.dims.iter().map(|dim| dim.stride.unsigned_abs() * dim.len.saturating_sub(1)).sum()
    }

    /// Whether every position is the same element.
    pub(crate) fn is_uniform(&self) -> bool {
        self.dims.iter().all(|dim| dim.stride == 0)
    }

    /// Whether every position lies in a slot of `len` elements.
    pub(crate) fn fits(&self, len: usize) -> bool {
        let reach = |dim: &Dim| (dim.len as i128 - 1) * dim.stride as i128;
        let first = self.offset as i128 + self.dims.iter().map(|d| reach(d).min(0)).sum::<i128>();
        let last = self.offset as i128 + self.dims.iter().map(|d| reach(d).max(0)).sum::<i128>();
        self.len() == 0 || (first >= 0 && last < len as i128)
    }
}
