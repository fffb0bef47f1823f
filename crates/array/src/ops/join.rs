//! Joining arrays, and cutting an array into pieces.

use std::borrow::Borrow;

use keyfold_backend::{DType, Span};

use crate::axes::{listed, resolve_axis};
use crate::operand::promote;
use crate::primitives::{Concatenate, bind_all};
use crate::{Array, Axes, Length, Operand};

impl Array {
    /// Joins the arrays along an existing `axis`, in their common type.
    ///
    /// ```
    /// # use keyfold_array::prelude::*;
    /// let x = Array::from([1, 2]);
    /// let y = Array::from([3, 4]);
    /// assert_eq!(Array::concatenate(&[&x, &y], 0), Array::from([1, 2, 3, 4]));
    /// assert_eq!(Array::stack(&[&x, &y], 1), Array::from([[1, 3], [2, 4]]));
    /// assert_eq!(x.append(5), Array::from([1, 2, 5]));
    /// ```
    #[track_caller]
    pub fn concatenate(arrays: &[impl Borrow<Self>], axis: impl Length) -> Self {
        let Some(first) = arrays.first() else { panic!("concatenate: there are no arrays") };
        assert!(
            !first.borrow().shape().is_empty(),
            "concatenate: shape [] has no axis to join along; `stack` makes one"
        );
        let axis = resolve_axis("concatenate", axis, first.borrow().shape());
        if let [only] = arrays {
            return only.borrow().clone();
        }
        let dtype =
            arrays.iter().map(|array| array.borrow().dtype()).fold(DType::Bool, DType::promote);
        let parts = arrays.iter().map(|array| array.borrow().astype(dtype)).collect();
        bind_all(Concatenate(axis).into(), parts).swap_remove(0)
    }

    /// Joins arrays of one shape along a new axis, which is `axis` of the result.
    #[track_caller]
    pub fn stack(arrays: &[impl Borrow<Self>], axis: impl Length) -> Self {
        let Some(first) = arrays.first() else { panic!("stack: there are no arrays") };
        let shape = first.borrow().shape();
        let axis = Axes::from(axis).resolve("stack", shape.len() + 1, shape)[0];
        if let Some(other) =
            arrays.iter().map(|array| array.borrow().shape()).find(|&other| other != shape)
        {
            panic!("stack: shapes {} differ", listed(&[shape, other]));
        }
        let parts: Vec<Self> =
            arrays.iter().map(|array| array.borrow().expand_dims(axis)).collect();
        Self::concatenate(&parts, axis)
    }

    /// All elements of `self` and then of `values`, along one axis.
    #[track_caller]
    pub fn append(&self, values: impl Into<Operand>) -> Self {
        Self::concatenate(
            &promote(&"append", [self.into(), values.into()]).map(|part| part.ravel()),
            0,
        )
    }

    /// `count` equal pieces along `axis`. Panics unless `count` divides the axis's length.
    ///
    /// ```
    /// # use keyfold_array::prelude::*;
    /// let sizes = |pieces: Vec<Array>| pieces.iter().map(Array::size).collect::<Vec<_>>();
    /// let x = Array::arange(10);
    /// assert_eq!(sizes(x.split(2, 0)), [5, 5]);
    /// assert_eq!(sizes(x.split_at([1, 4], 0)), [1, 3, 6]);
    /// assert_eq!(sizes(x.split_size(4, 0)), [4, 4, 2]);
    /// assert_eq!(sizes(x.array_split(4, 0)), [3, 3, 2, 2]);
    /// assert_eq!(sizes(x.chunk(4, 0)), [3, 3, 3, 1]);
    /// ```
    #[track_caller]
    pub fn split(&self, count: usize, axis: impl Length) -> Vec<Self> {
        let len = self.len_to_cut("split", count, axis);
        assert!(
            len.is_multiple_of(count),
            "split: a length of {len} in shape {:?} has no {count} equal pieces; `array_split` \
             allows unequal ones",
            self.shape()
        );
        self.array_split(count, axis)
    }

    /// The pieces before, between and after `positions` along `axis`.
    #[track_caller]
    pub fn split_at(&self, positions: impl AsRef<[usize]>, axis: impl Length) -> Vec<Self> {
        let axis = resolve_axis("split_at", axis, self.shape());
        let positions = positions.as_ref();
        let len = self.shape()[axis];
        let bounds = [&[0], positions, &[len]].concat();
        assert!(
            bounds.is_sorted(),
            "split_at: positions {positions:?} do not rise from 0 to {len}"
        );
        bounds
            .windows(2)
            .map(|ends| self.along(axis, Span::range(ends[0], ends[1] - ends[0])))
            .collect()
    }

    /// Pieces of length `size` along `axis`, the last of them perhaps shorter.
    #[track_caller]
    pub fn split_size(&self, size: usize, axis: impl Length) -> Vec<Self> {
        let len = self.len_to_cut("split_size", size, axis);
        self.split_at((size..len).step_by(size).collect::<Vec<_>>(), axis)
    }

    /// `count` pieces along `axis` whose lengths differ by at most one, the longer first.
    #[track_caller]
    pub fn array_split(&self, count: usize, axis: impl Length) -> Vec<Self> {
        let len = self.len_to_cut("array_split", count, axis);
        let start = |piece: usize| piece * (len / count) + piece.min(len % count);
        self.split_at((1..count).map(start).collect::<Vec<_>>(), axis)
    }

    /// At most `count` pieces along `axis`, as in PyTorch. Only the last piece may be shorter.
    #[track_caller]
    pub fn chunk(&self, count: usize, axis: impl Length) -> Vec<Self> {
        self.split_size(self.len_to_cut("chunk", count, axis).div_ceil(count).max(1), axis)
    }

    #[track_caller]
    fn len_to_cut(&self, operation: &str, by: usize, axis: impl Length) -> usize {
        assert!(by > 0, "{operation}: shape {:?} cannot be cut by 0", self.shape());
        self.shape()[resolve_axis(operation, axis, self.shape())]
    }
}
