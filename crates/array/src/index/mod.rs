//! Reading and updating parts of an array, by NumPy's rules for an index.

mod at;
mod planned;
mod rows;
mod selection;
mod take;

use std::ops::{Range, RangeFrom, RangeFull, RangeInclusive, RangeTo, RangeToInclusive};

pub use at::At;

use crate::axes::widen;
use crate::{Array, Length, Operand};

/// One item of an index, usually written with [`s!`](crate::s): an integer, a range, [`NewAxis`],
/// or an array of integers or of `bool`.
#[derive(Clone, Debug)]
pub struct Index(Item);

/// `A` is `()` where only the place of an array matters.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Item<A = Array> {
    Position(i64),
    Slice { start: Option<i64>, end: End, step: i64 },
    NewAxis,
    Ellipsis,
    Array(A),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum End {
    Open,
    Before(i64),
    Through(i64),
}

/// In an index, adds an axis of length 1.
#[derive(Clone, Copy, Debug)]
pub struct NewAxis;

impl Index {
    /// Selects all of each axis that the other items leave over: `...` in [`s!`](crate::s).
    pub const ELLIPSIS: Self = Self(Item::Ellipsis);

    /// A slice as Python writes it, `start:stop:step`.
    ///
    /// ```
    /// # use keyfold_array::{Index, prelude::*};
    /// assert_eq!(Array::arange(5).get(Index::slice(Some(3), None, -2)), Array::from([3, 1]));
    /// ```
    pub fn slice(start: Option<i64>, stop: Option<i64>, step: i64) -> Self {
        Self(Item::Slice { start, end: stop.map_or(End::Open, End::Before), step })
    }

    /// The same range with another step: `range;step` in [`s!`](crate::s).
    #[track_caller]
    pub fn step_by(self, step: impl Length) -> Self {
        let Item::Slice { start, end, .. } = self.0 else {
            panic!("index: only a range has a step")
        };
        Self(Item::Slice { start, end, step: widen(step) })
    }
}

/// An index of several items, as in NumPy: `x[::2, -1, ..., None]` is
/// `x.get(s![..;2, -1, ..., NewAxis])`.
///
/// Negative positions count from the end. With a negative step, a range runs from its start down
/// to its end, as in Python.
///
/// ```
/// # use keyfold_array::prelude::*;
/// let x = Array::arange(12).reshape([3, 4]);
/// assert_eq!(x.get(s![..;2, -1]), Array::from([3, 11]));
/// assert_eq!(x.get(s![0, 3..0;-2]), Array::from([3, 1]));
/// assert_eq!(x.get(s![..., NewAxis]).shape(), [3, 4, 1]);
/// assert_eq!(x.get(s![Array::from([2, 0]), 1..-2]), Array::from([[9], [1]]));
/// ```
#[macro_export]
macro_rules! s {
    (@[$($done:expr,)*]) => {{
        #[allow(clippy::reversed_empty_ranges)]
        let items = [$($done),*];
        items
    }};
    (@[$($done:expr,)*] ... $(, $($rest:tt)*)?) => {
        $crate::s!(@[$($done,)* $crate::Index::ELLIPSIS,] $($($rest)*)?)
    };
    (@[$($done:expr,)*] $item:expr $(; $step:expr)? $(, $($rest:tt)*)?) => {
        $crate::s!(@[$($done,)* $crate::Index::from($item)$(.step_by($step))?,] $($($rest)*)?)
    };
    ($($items:tt)*) => {
        $crate::s!(@[] $($items)*)
    };
}

impl<L: Length> From<L> for Index {
    fn from(position: L) -> Self {
        Self(Item::Position(widen(position)))
    }
}

impl From<NewAxis> for Index {
    fn from(_: NewAxis) -> Self {
        Self(Item::NewAxis)
    }
}

impl From<Array> for Index {
    fn from(array: Array) -> Self {
        Self(Item::Array(array))
    }
}

impl From<&Array> for Index {
    fn from(array: &Array) -> Self {
        array.clone().into()
    }
}

impl From<RangeFull> for Index {
    fn from(_: RangeFull) -> Self {
        Self::slice(None, None, 1)
    }
}

macro_rules! ranges {
    ($($kind:ident: |$range:ident| $start:expr, $end:expr;)*) => {$(
        impl<L: Length> From<$kind<L>> for Index {
            fn from($range: $kind<L>) -> Self {
                Self(Item::Slice { start: $start, end: $end, step: 1 })
            }
        }
    )*};
}

ranges! {
    Range: |range| Some(widen(range.start)), End::Before(widen(range.end));
    RangeFrom: |range| Some(widen(range.start)), End::Open;
    RangeTo: |range| None, End::Before(widen(range.end));
    RangeInclusive: |range| Some(widen(*range.start())), End::Through(widen(*range.end()));
    RangeToInclusive: |range| None, End::Through(widen(range.end));
}

/// A complete index: one [`Index`] item, or several as [`s!`](crate::s) gives them.
pub trait IntoIndices: sealed::Items {}

impl<I: sealed::Items> IntoIndices for I {}

mod sealed {
    pub trait Items {
        fn into_indices(self) -> Vec<super::Index>;
    }
}

impl<I: Into<Index>> sealed::Items for I {
    fn into_indices(self) -> Vec<Index> {
        vec![self.into()]
    }
}

impl<const N: usize> sealed::Items for [Index; N] {
    fn into_indices(self) -> Vec<Index> {
        self.into()
    }
}

impl sealed::Items for Vec<Index> {
    fn into_indices(self) -> Vec<Index> {
        self
    }
}

/// What a position out of range does. It is never an error, since compiled code cannot raise one.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum OutOfBounds {
    /// The nearest valid position is used.
    Clip,
    /// The position wraps around.
    Wrap,
    /// An update skips the position. A read gives NaN, the least signed or greatest unsigned
    /// integer, or `true`.
    Fill,
    /// An update skips the position, and a read gives this value.
    FillWith(Operand),
}
