//! Products of vectors and matrices.

use crate::Array;
use crate::axes::{broadcast_shapes, listed};
use crate::dispatch::return_from_one_plan;
use crate::operand::promote;
use crate::primitives::{Integers, MatMul, bind};

impl Array {
    /// `[..., m, k]` times `[..., k, n]` gives `[..., m, n]`; the leading axes broadcast. A vector
    /// is a row on the left and a column on the right, and its added axis is dropped again.
    ///
    /// ```
    /// # use keyfold_array::prelude::*;
    /// let x = Array::from([[1, 2], [3, 4]]);
    /// assert_eq!(x.matmul(&x), Array::from([[7, 10], [15, 22]]));
    /// assert_eq!(x.matmul(&Array::from([1, -1])), Array::from([-1, -1]));
    /// ```
    #[track_caller]
    pub fn matmul(&self, other: &Self) -> Self {
        return_from_one_plan!(Self::matmul, [self, other]);
        self.matmul_with(other, Integers::Unasked)
    }

    #[track_caller]
    pub(crate) fn matmul_with(&self, other: &Self, integers: Integers) -> Self {
        check_inner("matmul", self, other);
        let [left, right] = promote(&"matmul", [self.into(), other.into()]);
        let dtype = left.dtype();
        if dtype.is_float() && dtype.size() < 4 {
            return left.widened().matmul(&right.widened()).astype(dtype);
        }
        if right.ndim() == 1 {
            return left.matmul_with(&right.expand_dims(1), integers).squeeze_axis(-1);
        }
        if left.ndim() == 1 {
            return left.expand_dims(0).matmul_with(&right, integers).squeeze_axis(-2);
        }
        let (left_batch, &[m, k]) = left.shape().split_last_chunk().expect("it has two axes");
        let (right_batch, &[_, n]) = right.shape().split_last_chunk().expect("it has two axes");
        let Ok(batch) = broadcast_shapes(&[left_batch, right_batch]) else {
            panic!(
                "matmul: the leading axes do not broadcast: {}",
                listed(&[self.shape(), other.shape()])
            )
        };
        let count: usize = batch.iter().product();
        let stack = |matrices: &Self, rows: usize, columns: usize| {
            matrices
                .broadcast_to([&batch[..], &[rows, columns]].concat())
                .reshape([count, rows, columns])
        };
        // With a single matrix on the right, the entire batch becomes one taller product.
        let operands = match right.size() == k * n && count > 0 {
            true => [
                left.broadcast_to([&batch[..], &[m, k]].concat()).reshape([count * m, k]),
                right.reshape([k, n]),
            ],
            false => [stack(&left, m, k), stack(&right, k, n)],
        };
        bind(MatMul { integers, ..MatMul::default() }, operands)
            .reshape([&batch[..], &[m, n]].concat())
    }

    /// NumPy's `dot`: the sum over the last axis of `self` and the second to last of `other`.
    ///
    /// ```
    /// # use keyfold_array::prelude::*;
    /// assert_eq!(Array::from([1, 2]).dot(&Array::from([3, 4])), Array::from(11));
    /// ```
    #[track_caller]
    pub fn dot(&self, other: &Self) -> Self {
        if self.ndim() == 0 || other.ndim() == 0 {
            return self * other;
        }
        check_inner("dot", self, other);
        if other.ndim() <= 2 {
            return self.matmul(other);
        }
        let moved = other.moveaxis(-2, 0);
        let columns = &moved.shape()[1..];
        let product = self.matmul(&moved.reshape([moved.shape()[0], columns.iter().product()]));
        product.reshape([&self.shape()[..self.ndim() - 1], columns].concat())
    }

    /// The product of every pair of elements, `[self.size(), other.size()]`.
    ///
    /// ```
    /// # use keyfold_array::prelude::*;
    /// assert_eq!(Array::from([1, 2]).outer(&Array::from([3, 4])), Array::from([[3, 4], [6, 8]]));
    /// ```
    #[track_caller]
    pub fn outer(&self, other: &Self) -> Self {
        return_from_one_plan!(Self::outer, [self, other]);
        self.ravel().expand_dims(1) * other.ravel()
    }
}

#[track_caller]
fn check_inner(operation: &str, left: &Array, right: &Array) {
    let shapes = || listed(&[left.shape(), right.shape()]);
    assert!(
        left.ndim() > 0 && right.ndim() > 0,
        "{operation}: a scalar is no matrix: {}",
        shapes()
    );
    let inner = (left.shape()[left.ndim() - 1], right.shape()[right.ndim().saturating_sub(2)]);
    assert!(inner.0 == inner.1, "{operation}: inner sizes differ: {}", shapes());
}
