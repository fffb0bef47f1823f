//! The lower and upper triangles of matrices.

use keyfold_backend::Span;

use crate::dispatch::return_from_one_plan;
use crate::{Array, where_};

/// The half of a square matrix that [`Array::solve_triangular`] reads. Each includes the diagonal.
///
/// ```
/// # use keyfold_array::{Triangle, prelude::*};
/// let a = Array::from([[1.0, 1.0], [1.0, 1.0]]);
/// let b = Array::from([1.0, 3.0]);
/// assert_eq!(a.solve_triangular(&b, Triangle::Lower), Array::from([1.0, 2.0]));
/// assert_eq!(a.solve_triangular(&b, Triangle::Upper), Array::from([-2.0, 3.0]));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Triangle {
    /// The diagonal and the elements below it.
    Lower,
    /// The diagonal and the elements above it.
    Upper,
}

impl Triangle {
    /// Where this triangle is in the transposed matrix.
    pub(super) fn transposed(self) -> Self {
        match self {
            Self::Lower => Self::Upper,
            Self::Upper => Self::Lower,
        }
    }
}

impl Array {
    /// The matrices, `[..., m, n]`, with zeros above the diagonal that is `offset` above the main
    /// diagonal.
    ///
    /// ```
    /// # use keyfold_array::prelude::*;
    /// let x = Array::from([[1, 2], [3, 4]]);
    /// assert_eq!(x.tril(0), Array::from([[1, 0], [3, 4]]));
    /// assert_eq!(x.tril(-1), Array::from([[0, 0], [3, 0]]));
    /// ```
    #[track_caller]
    pub fn tril(&self, offset: i32) -> Self {
        return_from_one_plan!(Self::tril, [self], offset);
        check_matrices("tril", self);
        self.triangle(Triangle::Lower, offset)
    }

    /// The matrices, `[..., m, n]`, with zeros below the diagonal that is `offset` above the main
    /// diagonal.
    ///
    /// ```
    /// # use keyfold_array::prelude::*;
    /// let x = Array::from([[1, 2], [3, 4]]);
    /// assert_eq!(x.triu(0), Array::from([[1, 2], [0, 4]]));
    /// assert_eq!(x.triu(1), Array::from([[0, 2], [0, 0]]));
    /// ```
    #[track_caller]
    pub fn triu(&self, offset: i32) -> Self {
        return_from_one_plan!(Self::triu, [self], offset);
        check_matrices("triu", self);
        self.triangle(Triangle::Upper, offset)
    }

    pub(super) fn triangle(&self, triangle: Triangle, offset: i32) -> Self {
        let is_kept = match triangle {
            Triangle::Lower => self.diagonal_offsets().less_equal(offset),
            Triangle::Upper => self.diagonal_offsets().greater_equal(offset),
        };
        where_(is_kept, self, self.scalar_as(0, self.dtype()))
    }

    /// How far each element of a matrix is above the main diagonal.
    pub(super) fn diagonal_offsets(&self) -> Self {
        self.positions(self.ndim() - 1) - self.positions(self.ndim() - 2)
    }

    /// The main diagonals, `[..., n]`, of square matrices, `[..., n, n]`.
    pub(super) fn diagonals(&self) -> Self {
        let (batch, &[n, _]) = self.shape().split_last_chunk().expect("it has two axes");
        let span = Span { start: 0, step: n as isize + 1, len: n };
        self.reshape([batch, &[n * n]].concat()).along(batch.len(), span)
    }
}

#[track_caller]
fn check_matrices(operation: &str, array: &Array) {
    assert!(
        array.ndim() >= 2,
        "{operation}: shape {:?} is no matrix; it needs at least two axes",
        array.shape()
    );
}
