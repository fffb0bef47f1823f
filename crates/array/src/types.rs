//! The shape and the element type of an array.

use std::fmt;

use keyfold_backend::DType;
use smallvec::SmallVec;

pub(crate) type Shape = SmallVec<[usize; 4]>;

/// All that is known of an array while it is traced.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Type {
    pub dtype: DType,
    pub shape: Shape,
}

impl Type {
    #[inline]
    pub fn new(dtype: DType, shape: &[usize]) -> Self {
        // Arrays are made and cloned at every step of a run, where a call to `memcpy` costs
        // measurable time.
        let shape = match shape.len() {
            len @ ..=4 => Shape::from_buf_and_len(
                std::array::from_fn(|axis| *shape.get(axis).unwrap_or(&0)),
                len,
            ),
            _ => Shape::from_slice(shape),
        };
        Self { dtype, shape }
    }

    #[inline]
    pub fn size(&self) -> usize {
        self.shape.iter().product()
    }

    /// The type with one more axis, of `len`, in front.
    pub fn stacked(&self, len: usize) -> Self {
        Self::new(self.dtype, &[&[len], &self.shape[..]].concat())
    }

    /// The type without its first axis.
    pub fn row(&self) -> Self {
        Self::new(self.dtype, &self.shape[1..])
    }
}

impl Clone for Type {
    #[inline]
    fn clone(&self) -> Self {
        Self::new(self.dtype, &self.shape)
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?}", self.dtype, self.shape)
    }
}

/// Indices are `i32`, which bounds the elements of an array.
pub(crate) const MAX_SIZE: usize = i32::MAX as usize;

#[inline]
#[track_caller]
pub(crate) fn check_size(operation: &dyn fmt::Display, ty: &Type) {
    let size = ty.shape.iter().try_fold(1usize, |size, &len| size.checked_mul(len.max(1)));
    assert!(
        size.is_some_and(|size| size <= MAX_SIZE),
        "{operation}: {ty} is too large; an array holds at most {MAX_SIZE} elements"
    );
}
