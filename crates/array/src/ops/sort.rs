//! Stable sorting.

use crate::axes::resolve_axis;
use crate::dispatch::return_from_one_plan;
use crate::primitives::{Argsort, bind};
use crate::{Array, Length};

impl Array {
    /// The `i32` positions that sort `axis`. Ties keep their order, and NaN comes last.
    ///
    /// ```
    /// # use keyfold_array::prelude::*;
    /// let x = Array::from([3, 1, 3, 2]);
    /// assert_eq!(x.argsort(0), Array::from([1, 3, 0, 2]));
    /// assert_eq!(x.argsort_descending(0), Array::from([0, 2, 3, 1]));
    /// assert_eq!(x.sort(0), Array::from([1, 2, 3, 3]));
    /// ```
    #[track_caller]
    pub fn argsort(&self, axis: impl Length) -> Self {
        let axis = resolve_axis("argsort", axis, self.shape());
        return_from_one_plan!(Self::argsort, [self], axis);
        bind(Argsort, [self.swapaxes(axis, -1)]).swapaxes(axis, -1)
    }

    /// Like [`Self::argsort`], greatest first. Ties still keep their order.
    #[track_caller]
    pub fn argsort_descending(&self, axis: impl Length) -> Self {
        let axis = resolve_axis("argsort", axis, self.shape());
        return_from_one_plan!(Self::argsort_descending, [self], axis);
        (self.shape()[axis] as i32 - 1) - self.flip(axis).argsort(axis).flip(axis)
    }

    /// The elements in rising order along `axis`.
    #[track_caller]
    pub fn sort(&self, axis: impl Length) -> Self {
        let axis = resolve_axis("sort", axis, self.shape());
        return_from_one_plan!(Self::sort, [self], axis);
        // In this form, the CPU's compiler sees that it can sort the values without their positions.
        let lines = self.moveaxis(axis, -1);
        let last = self.ndim() - 1;
        lines.pick_along(&lines.argsort(last), last).moveaxis(-1, axis)
    }

    /// The elements in falling order along `axis`.
    #[track_caller]
    pub fn sort_descending(&self, axis: impl Length) -> Self {
        let axis = resolve_axis("sort", axis, self.shape());
        return_from_one_plan!(Self::sort_descending, [self], axis);
        self.sort(axis).flip(axis)
    }
}
