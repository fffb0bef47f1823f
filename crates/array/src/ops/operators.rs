//! Rust's operators, on arrays, references and scalars.
//!
//! A scalar on the left is an `f64` or an `i32`. With only one float type and one integer type to
//! choose from, a literal there needs no suffix and loses no digits.

use std::{iter, ops};

use keyfold_backend::{Binary, DType, Elementwise, Unary};

use super::arithmetic::{apply, operands_of};
use crate::dispatch::{check, compiled};
use crate::primitives::bind;
use crate::{Array, Operand};

macro_rules! binary {
    ($($op:ident: $trait:ident $method:ident, $assign_trait:ident $assign:ident;)*) => {$(
        binary!(@ $op $trait $method, [R: Into<Operand>] Array, R);
        binary!(@ $op $trait $method, [R: Into<Operand>] &Array, R);
        binary!(@ $op $trait $method, [] f64, Array);
        binary!(@ $op $trait $method, [] f64, &Array);
        binary!(@ $op $trait $method, [] i32, Array);
        binary!(@ $op $trait $method, [] i32, &Array);

        impl<R: Into<Operand>> ops::$assign_trait<R> for Array {
            /// Replaces this variable's array. The memory is reused if no other array shares it.
            #[track_caller]
            fn $assign(&mut self, right: R) {
                assign(self, Binary::$op, right.into());
            }
        }
    )*};
    (@ $op:ident $trait:ident $method:ident, [$($generics:tt)*] $left:ty, $right:ty) => {
        impl<$($generics)*> ops::$trait<$right> for $left {
            type Output = Array;

            #[track_caller]
            fn $method(self, right: $right) -> Array {
                apply(Binary::$op, operands_of(Binary::$op, self.into(), right.into()))
            }
        }
    };
}

binary! {
    Add: Add add, AddAssign add_assign;
    Subtract: Sub sub, SubAssign sub_assign;
    Multiply: Mul mul, MulAssign mul_assign;
    Divide: Div div, DivAssign div_assign;
    Remainder: Rem rem, RemAssign rem_assign;
    And: BitAnd bitand, BitAndAssign bitand_assign;
    Or: BitOr bitor, BitOrAssign bitor_assign;
    Xor: BitXor bitxor, BitXorAssign bitxor_assign;
    ShiftLeft: Shl shl, ShlAssign shl_assign;
    ShiftRight: Shr shr, ShrAssign shr_assign;
}

#[track_caller]
fn assign(target: &mut Array, op: Binary, right: Operand) {
    let operands = operands_of(op, (&*target).into(), right);
    // The check comes first, so that a panic leaves the target with its values.
    check(&Elementwise::Binary(op).into(), &operands);
    *target = Array::zeros_as([], DType::Bool);
    *target = compiled("assign", operands, op, |operands, &op| {
        apply(op, operands.try_into().expect("there are two operands"))
    });
}

macro_rules! unary {
    ($($op:ident: $trait:ident $method:ident;)*) => {$(
        impl ops::$trait for Array {
            type Output = Array;

            #[track_caller]
            fn $method(self) -> Array {
                bind(Elementwise::Unary(Unary::$op), [self])
            }
        }

        impl ops::$trait for &Array {
            type Output = Array;

            #[track_caller]
            fn $method(self) -> Array {
                ops::$trait::$method(self.clone())
            }
        }
    )*};
}

unary! {
    Negative: Neg neg;
    Not: Not not;
}

/// Adds arrays in order. An empty iterator gives a scalar 0.0.
///
/// ```
/// # use keyfold_array::prelude::*;
/// let params = (Array::from([1.0, 2.0]), Array::from(3.0));
/// let penalty: Array = tree::leaves(&params).iter().map(|leaf| leaf.square().sum()).sum();
/// assert_eq!(penalty, Array::from(14.0));
/// ```
impl iter::Sum for Array {
    #[track_caller]
    fn sum<I: Iterator<Item = Self>>(mut arrays: I) -> Self {
        let mut total = arrays.next().unwrap_or_else(|| Self::from(0.0));
        for array in arrays {
            total += array;
        }
        total
    }
}
