//! The named forms of indexing along one axis.

use keyfold_backend::DType;

use super::OutOfBounds;
use super::rows::{Rows, from_start, positions};
use crate::axes::{around, broadcast_shapes, listed, resolve_axis};
use crate::dispatch::return_from_one_plan;
use crate::types::Shape;
use crate::{Array, Index, Length};

impl Array {
    /// The entries at `indices` along `axis`. The shape of `indices` replaces that axis. A position
    /// out of range gives a filler, as for [`OutOfBounds::Fill`].
    ///
    /// ```
    /// # use keyfold_array::prelude::*;
    /// let x = Array::from([[1, 2, 3], [4, 5, 6]]);
    /// assert_eq!(x.take(&Array::from([-1, 0]), 1), Array::from([[3, 1], [6, 4]]));
    /// ```
    #[track_caller]
    pub fn take(&self, indices: &Self, axis: impl Length) -> Self {
        let axis = resolve_axis("take", axis, self.shape());
        return_from_one_plan!(Self::take, [self, indices], axis);
        self.take_with(indices, axis, OutOfBounds::Fill)
    }

    /// Like [`Self::take`], with another `mode`. As in NumPy, `Clip` turns a negative position into
    /// 0.
    #[track_caller]
    pub fn take_with(&self, indices: &Self, axis: impl Length, mode: OutOfBounds) -> Self {
        let axis = resolve_axis("take", axis, self.shape());
        let indices = positions("take", indices);
        let indices = if matches!(mode, OutOfBounds::Clip) { indices.maximum(0) } else { indices };
        let mut index = vec![Index::from(..); axis];
        index.push(indices.into());
        self.at(index).mode(mode).get()
    }

    /// PyTorch's name for [`Self::take`], with a vector of indices.
    #[track_caller]
    pub fn index_select(&self, axis: impl Length, indices: &Self) -> Self {
        assert!(
            indices.ndim() <= 1,
            "index_select: the indices must be a vector, not {}",
            indices.ty
        );
        self.take(&indices.ravel(), axis)
    }

    /// The elements where `mask` is true, as a vector. The array and the mask broadcast together,
    /// and the mask must not be traced.
    ///
    /// ```
    /// # use keyfold_array::prelude::*;
    /// let x = Array::from([[1, 2], [3, 4]]);
    /// assert_eq!(x.masked_select(&Array::from([false, true])), Array::from([2, 4]));
    /// ```
    #[track_caller]
    pub fn masked_select(&self, mask: &Self) -> Self {
        assert!(
            mask.dtype() == DType::Bool,
            "masked_select: the mask must be bool, not {}",
            mask.ty
        );
        let shape = match broadcast_shapes(&[self.shape(), mask.shape()]) {
            Ok(shape) => shape,
            Err(problem) => panic!("masked_select: {problem}"),
        };
        // The mask is broadcast on the host, since inside a trace the result would have no values.
        let mask = match mask.buffer() {
            Some(_) => {
                Self::from(mask.to_ndarray::<bool>().broadcast(&shape[..]).expect("it was checked"))
            }
            None => mask.broadcast_to(&shape),
        };
        self.broadcast_to(&shape).ravel().get(Self { device: self.device, ..mask.ravel() })
    }

    /// For each line along `axis`, its entries at that line of `indices`. The other axes
    /// broadcast, and a position out of range gives a filler.
    ///
    /// ```
    /// # use keyfold_array::prelude::*;
    /// let q = Array::from([[1.0, 2.0], [3.0, 4.0]]);
    /// assert_eq!(q.take_along_axis(&Array::from([[1], [0]]), 1), Array::from([[2.0], [3.0]]));
    /// ```
    #[track_caller]
    pub fn take_along_axis(&self, indices: &Self, axis: impl Length) -> Self {
        let axis = resolve_axis("take_along_axis", axis, self.shape());
        return_from_one_plan!(Self::take_along_axis, [self, indices], axis);
        self.take_along_axis_with(indices, axis, OutOfBounds::Fill)
    }

    /// Like [`Self::take_along_axis`], with another `mode`.
    #[track_caller]
    pub fn take_along_axis_with(
        &self,
        indices: &Self,
        axis: impl Length,
        mode: OutOfBounds,
    ) -> Self {
        const NAME: &str = "take_along_axis";
        let axis = resolve_axis(NAME, axis, self.shape());
        let indices = from_start(&positions(NAME, indices), self.shape()[axis]);
        Lines::new(NAME, self, &indices, axis, Some(mode)).read(self)
    }

    /// Like [`Self::take_along_axis`], for `i32` positions known to be in range.
    #[track_caller]
    pub(crate) fn pick_along(&self, indices: &Self, axis: usize) -> Self {
        Lines::new("take_along_axis", self, indices, axis, None).read(self)
    }

    /// The array with each of `values` added at its position in `indices` along `axis`, as in
    /// PyTorch. `values` broadcast to `indices`, and a position out of range is skipped.
    ///
    /// ```
    /// # use keyfold_array::prelude::*;
    /// let counts = Array::zeros([3]).scatter_add(0, &Array::from([2, 0, 2]), &Array::ones([3]));
    /// assert_eq!(counts, Array::from([1.0, 0.0, 2.0]));
    /// ```
    #[track_caller]
    pub fn scatter_add(&self, axis: impl Length, indices: &Self, values: &Self) -> Self {
        let axis = resolve_axis("scatter_add", axis, self.shape());
        let fits = |other: usize| other == axis || indices.shape()[other] <= self.shape()[other];
        assert!(
            indices.ndim() == self.ndim() && (0..self.ndim()).all(fits),
            "scatter_add: indices of shape {:?} do not fit shape {:?}",
            indices.shape(),
            self.shape()
        );
        let along =
            |other| if other == axis { indices.into() } else { indices.positions(other).into() };
        self.at((0..self.ndim()).map(along).collect::<Vec<Index>>()).add(values)
    }
}

/// An array and its indices as lines along one axis.
struct Lines {
    axis: usize,
    /// The shape of all other axes.
    others: Shape,
    count: usize,
    rows: Rows,
}

impl Lines {
    #[track_caller]
    fn new(
        operation: &str,
        array: &Array,
        indices: &Array,
        axis: usize,
        mode: Option<OutOfBounds>,
    ) -> Self {
        let without_axis = |shape: &[usize]| [&shape[..axis], &shape[axis + 1..]].concat();
        let others = (array.ndim() == indices.ndim()).then(|| {
            broadcast_shapes(&[&without_axis(array.shape()), &without_axis(indices.shape())]).ok()
        });
        let Some(others) = others.flatten() else {
            panic!(
                "{operation}: shapes {} differ in more than axis {axis}",
                listed(&[array.shape(), indices.shape()])
            )
        };
        let rows = Rows::new(&[(indices.clone(), array.shape()[axis])], mode, |each| {
            as_lines(&each, axis, &others)
        });
        Self { axis, count: indices.shape()[axis], others, rows }
    }

    #[track_caller]
    fn read(&self, array: &Array) -> Array {
        let picked = self
            .rows
            .read("take_along_axis", as_lines(array, self.axis, &self.others).expand_dims(2));
        picked.reshape([&self.others[..], &[self.count]].concat()).moveaxis(-1, self.axis)
    }
}

/// `array` as `[lines, len]`, with each line along `axis`.
fn as_lines(array: &Array, axis: usize, others: &[usize]) -> Array {
    let shape = [others, &[array.shape()[axis]]].concat();
    array
        .moveaxis(axis, -1)
        .broadcast_to(&shape)
        .reshape(&around(&shape, others.len()..shape.len())[..2])
}
