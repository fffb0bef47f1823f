//! Rearranging one array.

use keyfold_backend::Span;

use keyfold_kernels::{FEW_ELEMENTS, read_transposed};

use crate::axes::{resolve_axis, widen};
use crate::dispatch::{device_for_a_plan, return_from_one_plan};
use crate::primitives::{Broadcast, Reshape, Slice, Transpose, UpdateSlice, bind};
use crate::types::{Shape, Type, check_size};
use crate::{Array, Axes, Length};

impl Array {
    /// The same elements in another shape, without a copy. One length may be -1, to be inferred.
    ///
    /// ```
    /// # use keyfold_array::prelude::*;
    /// let x = Array::arange(6).reshape([-1, 2]);
    /// assert_eq!(x.shape(), [3, 2]);
    /// assert_eq!(x.expand_dims(0).squeeze().ravel(), Array::arange(6));
    /// ```
    #[track_caller]
    pub fn reshape<L: Length>(&self, shape: impl AsRef<[L]>) -> Self {
        let given = || shape.as_ref().iter().map(|&len| widen(len));
        let known = given()
            .filter(|&len| len != -1)
            .try_fold(1usize, |size, len| size.checked_mul(len.try_into().ok()?));
        let inferred = match (given().filter(|&len| len == -1).count(), known) {
            (0, Some(known)) if known == self.size() => 0,
            (1, Some(known)) if known > 0 && self.size().is_multiple_of(known) => {
                self.size() / known
            }
            _ => panic!(
                "reshape: shape {:?} does not fit {:?}",
                self.shape(),
                given().collect::<Vec<_>>()
            ),
        };
        let shape: Shape = given().map(|len| usize::try_from(len).unwrap_or(inferred)).collect();
        if !self.is_traced() || shape == self.ty.shape {
            let ty = Type { dtype: self.dtype(), shape };
            check_size(&"reshape", &ty);
            return Self { ty, device: self.device, data: self.data.clone() };
        }
        bind(Reshape(shape), [self.clone()])
    }

    /// All elements along one axis, without a copy.
    #[track_caller]
    pub fn ravel(&self) -> Self {
        self.reshape([self.size()])
    }

    /// Removes all axes of length 1, without a copy.
    #[track_caller]
    pub fn squeeze(&self) -> Self {
        self.reshape(self.shape().iter().copied().filter(|&len| len != 1).collect::<Shape>())
    }

    /// Removes `axes`, which must have length 1, without a copy.
    #[track_caller]
    pub fn squeeze_axis(&self, axes: impl Into<Axes>) -> Self {
        let axes = axes.into().resolve("squeeze", self.ndim(), self.shape());
        let shape = self.shape();
        for &axis in &axes {
            assert!(shape[axis] == 1, "squeeze: axis {axis} of shape {shape:?} is not of length 1");
        }
        self.reshape(
            (0..shape.len())
                .filter(|axis| !axes.contains(axis))
                .map(|axis| shape[axis])
                .collect::<Shape>(),
        )
    }

    /// Inserts axes of length 1 at `axes` of the result, without a copy.
    #[track_caller]
    pub fn expand_dims(&self, axes: impl Into<Axes>) -> Self {
        let axes = axes.into();
        let mut axes = axes.resolve("expand_dims", self.ndim() + axes.len(), self.shape());
        axes.sort_unstable();
        let mut shape = self.ty.shape.clone();
        axes.into_iter().for_each(|axis| shape.insert(axis, 1));
        self.reshape(shape)
    }

    /// Reverses the order of the axes.
    ///
    /// ```
    /// # use keyfold_array::prelude::*;
    /// let x = Array::zeros([2, 3, 4]);
    /// assert_eq!(x.transpose().shape(), [4, 3, 2]);
    /// assert_eq!(x.permute_dims([1, 2, 0]).shape(), x.moveaxis(0, -1).shape());
    /// assert_eq!(x.swapaxes(-1, -2).shape(), [2, 4, 3]);
    /// ```
    #[track_caller]
    pub fn transpose(&self) -> Self {
        let mut axes = self.ty.shape.clone();
        axes.iter_mut().rev().enumerate().for_each(|(at, axis)| *axis = at);
        self.in_order(axes)
    }

    /// Puts the axes in the order `axes`.
    #[track_caller]
    pub fn permute_dims(&self, axes: impl Into<Axes>) -> Self {
        let axes = axes.into().resolve("permute_dims", self.ndim(), self.shape());
        let shape = self.shape();
        assert!(
            axes.len() == shape.len(),
            "permute_dims: {axes:?} are not all the axes of shape {shape:?}"
        );
        self.in_order(axes)
    }

    /// The array with all its axes in the order `axes`.
    #[inline]
    #[track_caller]
    fn in_order(&self, axes: Shape) -> Self {
        let shape = self.shape();
        let mut ty = self.ty.clone();
        ty.shape.iter_mut().zip(&axes).for_each(|(len, &axis)| *len = shape[axis]);
        if axes.iter().filter(|&&axis| shape[axis] != 1).is_sorted() {
            return self.reshape(ty.shape);
        }
        if self.size() <= FEW_ELEMENTS
            && !ty.dtype.is_complex()
            && let Some(device) = device_for_a_plan(&[self])
        {
            return Self::placed(
                ty,
                read_transposed(self.values("transpose"), shape, &axes),
                device,
            );
        }
        bind(Transpose(axes), [self.clone()])
    }

    /// Exchanges two axes.
    #[track_caller]
    pub fn swapaxes(&self, first: impl Length, second: impl Length) -> Self {
        let mut axes: Vec<usize> = (0..self.ndim()).collect();
        axes.swap(
            resolve_axis("swapaxes", first, self.shape()),
            resolve_axis("swapaxes", second, self.shape()),
        );
        self.permute_dims(axes)
    }

    /// Moves one axis, and keeps the other axes in their order.
    #[track_caller]
    pub fn moveaxis(&self, from: impl Length, to: impl Length) -> Self {
        let mut axes: Vec<usize> = (0..self.ndim()).collect();
        let moved = axes.remove(resolve_axis("moveaxis", from, self.shape()));
        axes.insert(resolve_axis("moveaxis", to, self.shape()), moved);
        self.permute_dims(axes)
    }

    /// Repeats the array to fill `shape`, by NumPy's rule.
    ///
    /// ```
    /// # use keyfold_array::prelude::*;
    /// assert_eq!(Array::from([1, 2]).broadcast_to([2, 2]), Array::from([[1, 2], [1, 2]]));
    /// ```
    #[track_caller]
    pub fn broadcast_to(&self, shape: impl AsRef<[usize]>) -> Self {
        let shape = shape.as_ref();
        if shape == self.shape() {
            self.clone()
        } else {
            bind(Broadcast(shape.into()), [self.clone()])
        }
    }

    /// The entire array repeated `counts` times along its last axes.
    ///
    /// ```
    /// # use keyfold_array::prelude::*;
    /// let x = Array::from([1, 2]);
    /// assert_eq!(x.tile([2]), Array::from([1, 2, 1, 2]));
    /// assert_eq!(x.repeat(2, 0), Array::from([1, 1, 2, 2]));
    /// ```
    #[track_caller]
    pub fn tile(&self, counts: impl AsRef<[usize]>) -> Self {
        let counts = counts.as_ref();
        let mut tiled =
            self.expand_dims((0..counts.len().saturating_sub(self.ndim())).collect::<Vec<_>>());
        for (axis, &count) in (0..tiled.ndim()).rev().zip(counts.iter().rev()) {
            tiled = tiled.stretched(axis, axis, count);
        }
        tiled
    }

    /// Each element repeated `count` times along `axis`.
    #[track_caller]
    pub fn repeat(&self, count: usize, axis: impl Length) -> Self {
        let axis = resolve_axis("repeat", axis, self.shape());
        return_from_one_plan!(Self::repeat, [self], count, axis);
        self.stretched(axis, axis + 1, count)
    }

    /// Repeats the array along a new axis at `beside`, and merges the new axis into `axis`.
    #[track_caller]
    fn stretched(&self, axis: usize, beside: usize, count: usize) -> Self {
        let mut apart = self.ty.shape.clone();
        let mut merged = self.ty.shape.clone();
        apart.insert(beside, count);
        let repeated = self.expand_dims(beside).broadcast_to(apart);
        merged[axis] *= count;
        repeated.reshape(merged)
    }

    /// Reverses the order of the elements along `axes`.
    ///
    /// ```
    /// # use keyfold_array::prelude::*;
    /// let x = Array::from([1, 2, 3]);
    /// assert_eq!((x.flip(0), x.roll(1, 0)), (Array::from([3, 2, 1]), Array::from([3, 1, 2])));
    /// ```
    #[track_caller]
    pub fn flip(&self, axes: impl Into<Axes>) -> Self {
        let mut spans = self.full_spans();
        for axis in axes.into().resolve("flip", self.ndim(), self.shape()) {
            spans[axis] =
                Span { start: spans[axis].len.saturating_sub(1), step: -1, ..spans[axis] };
        }
        self.window(&spans)
    }

    /// Shifts the elements along `axis`. Elements that leave at one end enter at the other.
    #[track_caller]
    pub fn roll(&self, shift: impl Length, axis: impl Length) -> Self {
        let axis = resolve_axis("roll", axis, self.shape());
        let len = self.shape()[axis];
        let shift = widen(shift).rem_euclid(len.max(1) as i64) as usize;
        // Each shift needs a plan of its own, which costs more than copying a small array twice.
        if self.size() >= 1 << 16 {
            return_from_one_plan!(Self::roll, [self], shift, axis);
        }
        let mut parts = self.split_at([len - shift], axis);
        parts.reverse();
        Self::concatenate(&parts, axis)
    }

    pub(crate) fn full_spans(&self) -> Vec<Span> {
        self.shape().iter().map(|&len| Span::range(0, len)).collect()
    }

    pub(crate) fn is_covered_by(&self, spans: &[Span]) -> bool {
        spans.iter().zip(self.shape()).all(|(span, &len)| *span == Span::range(0, len))
    }

    #[track_caller]
    pub(crate) fn window(&self, spans: &[Span]) -> Self {
        if self.is_covered_by(spans) {
            self.clone()
        } else {
            bind(Slice(spans.into()), [self.clone()])
        }
    }

    #[track_caller]
    pub(crate) fn along(&self, axis: usize, span: Span) -> Self {
        let mut spans = self.full_spans();
        spans[axis] = span;
        self.window(&spans)
    }

    /// The array with `values` in the window `spans`. `values` has the window's shape and the
    /// array's type.
    #[track_caller]
    pub(crate) fn with_window(self, spans: &[Span], values: &Self) -> Self {
        if self.is_covered_by(spans) {
            values.clone()
        } else {
            bind(UpdateSlice(spans.into()), [self, values.clone()])
        }
    }
}
