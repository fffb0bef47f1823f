//! Binary search in a sorted vector.

use keyfold_backend::DType;

use super::quantile::check_ordered;
use crate::dispatch::return_from_one_plan;
use crate::operand::promote;
use crate::{Array, Operand, where_};

/// Which position [`Array::searchsorted`] gives for a value that equals some elements.
///
/// ```
/// # use keyfold_array::{Side, prelude::*};
/// let sorted = Array::from([1, 2, 2, 3]);
/// assert_eq!(sorted.searchsorted(2, Side::Left), Array::from(1));
/// assert_eq!(sorted.searchsorted(2, Side::Right), Array::from(3));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Side {
    /// The position of the first equal element.
    Left,
    /// The position after the last equal element.
    Right,
}

impl Side {
    /// Whether each of `values` belongs after its element, in an order where NaN is greatest.
    fn is_after(self, elements: &Array, values: &Array) -> Array {
        match (self, values.dtype().is_float()) {
            (Self::Left, false) => elements.less(values),
            (Self::Right, false) => elements.less_equal(values),
            (Self::Left, true) => elements.less(values) | (values.isnan() & !elements.isnan()),
            (Self::Right, true) => elements.less_equal(values) | values.isnan(),
        }
    }
}

impl Array {
    /// The `i32` position at which each of `values` would be inserted to keep this vector sorted.
    ///
    /// The vector, `[n]`, must be in the order that [`Self::sort`] gives, with any NaN last. The
    /// result has the shape of `values`, and lies in `0..=n`. Each value takes about `log2(n)` steps.
    ///
    /// ```
    /// # use keyfold_array::{Side, prelude::*};
    /// let edges = Array::from([0.0, 0.5, 1.0]);
    /// let values = Array::from([-1.0, 0.7, f64::NAN]);
    /// assert_eq!(edges.searchsorted(&values, Side::Left), Array::from([0, 2, 3]));
    /// ```
    #[track_caller]
    pub fn searchsorted(&self, values: impl Into<Operand>, side: Side) -> Self {
        assert!(
            self.ndim() == 1,
            "searchsorted: it searches a vector, not shape {:?}; use `vmap` for several vectors",
            self.shape()
        );
        let [sorted, values] = promote(&"searchsorted", [self.into(), values.into()]);
        return_from_one_plan!(Self::searchsorted, [&sorted, &values], side);
        check_ordered("searchsorted", &sorted);
        let queries = values.ravel();
        // Each query's answer lies in `first..first + candidates`.
        let mut first = queries.scalar_as(0, DType::I32).broadcast_to(queries.shape());
        let mut candidates = sorted.size() + 1;
        while candidates > 1 {
            let half = candidates / 2;
            let elements = sorted.pick_along(&(&first + (half - 1)), 0);
            first = where_(side.is_after(&elements, &queries), &first + half, &first);
            candidates -= half;
        }
        first.reshape(values.shape())
    }
}
