//! Axes and lengths as callers write them.

use smallvec::SmallVec;

use crate::types::Shape;

mod sealed {
    pub trait Sealed: Copy {
        fn widen(self) -> i64;
    }
}

/// An integer that can be an axis, a length or an index: `i32`, `i64`, `isize`, `u32` or `usize`.
pub trait Length: sealed::Sealed {}

macro_rules! lengths {
    ($($integer:ty),*) => {$(
        impl sealed::Sealed for $integer {
            fn widen(self) -> i64 {
                i64::try_from(self).unwrap_or(i64::MAX)
            }
        }

        impl Length for $integer {}
    )*};
}

lengths!(i32, i64, isize, u32, usize);

pub(crate) fn widen(length: impl Length) -> i64 {
    length.widen()
}

/// One axis or several, as in `1`, `-1` or `[0, 2]`. A negative axis counts from the end.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Axes {
    axes: SmallVec<[i64; 4]>,
    pub(crate) keepdims: bool,
}

/// Makes a reduction keep `axes`, with length 1.
///
/// ```
/// # use keyfold_array::prelude::*;
/// assert_eq!(Array::ones([2, 3]).sum_axis(keepdims(-1)).shape(), [2, 1]);
/// ```
pub fn keepdims(axes: impl Into<Axes>) -> Axes {
    Axes { keepdims: true, ..axes.into() }
}

impl<A: Length> From<A> for Axes {
    fn from(axis: A) -> Self {
        [axis].into()
    }
}

impl<A: Length> From<&[A]> for Axes {
    fn from(axes: &[A]) -> Self {
        Self { axes: axes.iter().map(|axis| axis.widen()).collect(), keepdims: false }
    }
}

impl<A: Length, const N: usize> From<[A; N]> for Axes {
    fn from(axes: [A; N]) -> Self {
        axes[..].into()
    }
}

impl<A: Length> From<Vec<A>> for Axes {
    fn from(axes: Vec<A>) -> Self {
        axes[..].into()
    }
}

impl Axes {
    pub(crate) fn all(rank: usize) -> Self {
        Self { axes: (0..rank as i64).collect(), keepdims: false }
    }

    pub(crate) fn len(&self) -> usize {
        self.axes.len()
    }

    /// The axes as non-negative positions among `rank` axes, in the order given. `shape` appears in
    /// the panic's message.
    #[track_caller]
    pub(crate) fn resolve(&self, operation: &str, rank: usize, shape: &[usize]) -> Shape {
        let mut resolved = Shape::new();
        for &axis in &self.axes {
            let position = resolve_one(operation, axis, rank, shape);
            assert!(
                !resolved.contains(&position),
                "{operation}: axes {:?} name an axis of shape {shape:?} twice",
                self.axes
            );
            resolved.push(position);
        }
        resolved
    }
}

/// The position of `axis` in `shape`. A negative axis counts from the end.
#[track_caller]
pub fn resolve_axis(operation: &str, axis: impl Length, shape: &[usize]) -> usize {
    resolve_one(operation, axis.widen(), shape.len(), shape)
}

#[inline]
#[track_caller]
fn resolve_one(operation: &str, axis: i64, rank: usize, shape: &[usize]) -> usize {
    let position = if axis < 0 { axis + rank as i64 } else { axis };
    assert!(
        (0..rank as i64).contains(&position),
        "{operation}: axis {axis} is out of range for shape {shape:?}"
    );
    position as usize
}

/// The shape that all of `shapes` broadcast to, by NumPy's rule.
pub fn broadcast_shapes(shapes: &[&[usize]]) -> Result<Shape, String> {
    let rank = shapes.iter().map(|shape| shape.len()).max().unwrap_or(0);
    let mut common = Shape::from_elem(1, rank);
    for shape in shapes {
        for (len, &own) in common.iter_mut().rev().zip(shape.iter().rev()) {
            if *len == 1 {
                *len = own;
            } else if own != 1 && own != *len {
                return Err(format!("shapes {} do not broadcast", listed(shapes)));
            }
        }
    }
    Ok(common)
}

/// Formats shapes for a message, as in `[2] and [3]`.
pub(crate) fn listed(shapes: &[&[usize]]) -> String {
    shapes.iter().map(|shape| format!("{shape:?}")).collect::<Vec<_>>().join(" and ")
}

/// `[outer, len, inner]`: the sizes before, within and after a range of axes.
pub(crate) fn around(shape: &[usize], axes: std::ops::Range<usize>) -> [usize; 3] {
    [&shape[..axes.start], &shape[axes.clone()], &shape[axes.end..]]
        .map(|part| part.iter().product())
}

/// The permutation that undoes `axes`.
pub(crate) fn inverse(axes: &[usize]) -> Shape {
    let mut inverse = Shape::from_elem(0, axes.len());
    axes.iter().enumerate().for_each(|(position, &axis)| inverse[axis] = position);
    inverse
}
