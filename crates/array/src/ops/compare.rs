//! Comparisons, logic and choosing by element.

use keyfold_backend::{Binary, Comparison, DType, Elementwise};

use super::arithmetic::primitive;
use crate::dispatch::return_from_one_plan;
use crate::operand::{convert, promote, result_type};
use crate::primitives::bind;
use crate::{Array, Operand};

/// `if_true` where `condition` is not zero and `if_false` elsewhere. All three broadcast.
///
/// ```
/// # use keyfold_array::prelude::*;
/// let x = Array::from([-1.0, 2.0]);
/// assert_eq!(where_(x.greater(0), &x, 0.0), Array::from([0.0, 2.0]));
/// ```
#[track_caller]
pub fn where_(
    condition: impl Into<Operand>,
    if_true: impl Into<Operand>,
    if_false: impl Into<Operand>,
) -> Array {
    let operands = [condition.into(), if_true.into(), if_false.into()];
    let dtype = result_type(&operands[1..]);
    let device = crate::operand::device_of(&operands);
    let [condition, if_true, if_false] = operands;
    let operands = [
        condition.into_array("where", DType::Bool, device),
        if_true.into_array("where", dtype, device),
        if_false.into_array("where", dtype, device),
    ];
    bind(Elementwise::Select, operands)
}

macro_rules! comparisons {
    ($($name:ident $symbol:literal $op:ident $swapped:literal $example:literal;)*) => {$(
        #[doc = concat!("`self ", $symbol, " other` for each pair, as `bool`. The operands broadcast.")]
        ///
        /// ```
        /// # use keyfold_array::prelude::*;
        #[doc = concat!("assert_eq!(Array::from([1, 2]).", stringify!($name), "(1), Array::from(", $example, "));")]
        /// ```
        #[track_caller]
        pub fn $name(&self, other: impl Into<Operand>) -> Self {
            let mut operands = promote(&stringify!($name), [self.into(), other.into()]);
            check_broadcast(stringify!($name), &operands);
            if $swapped {
                operands.reverse();
            }
            bind(Elementwise::Compare(Comparison::$op), operands)
        }
    )*};
}

impl Array {
    comparisons! {
        equal "==" Equal false "[true, false]";
        not_equal "!=" NotEqual false "[false, true]";
        less "<" Less false "[false, false]";
        less_equal "<=" LessEqual false "[true, false]";
        greater ">" Less true "[false, true]";
        greater_equal ">=" LessEqual true "[true, true]";
    }

    /// Whether both elements of each pair are true. Unlike `&`, it takes only `bool`.
    ///
    /// ```
    /// # use keyfold_array::prelude::*;
    /// let x = Array::from([true, false]);
    /// assert_eq!(x.logical_and(true).logical_not(), x.logical_xor(true));
    /// ```
    #[track_caller]
    pub fn logical_and(&self, other: impl Into<Operand>) -> Self {
        primitive(Binary::And, truths("logical_and", [self.into(), other.into()]))
    }

    /// Whether either element of each pair is true. Unlike `|`, it takes only `bool`.
    #[track_caller]
    pub fn logical_or(&self, other: impl Into<Operand>) -> Self {
        primitive(Binary::Or, truths("logical_or", [self.into(), other.into()]))
    }

    /// Whether exactly one element of each pair is true. Unlike `^`, it takes only `bool`.
    #[track_caller]
    pub fn logical_xor(&self, other: impl Into<Operand>) -> Self {
        primitive(Binary::Xor, truths("logical_xor", [self.into(), other.into()]))
    }

    /// Whether each element is false. Unlike `!`, it takes only `bool`.
    #[track_caller]
    pub fn logical_not(&self) -> Self {
        let [truth] = truths("logical_not", [self.into()]);
        !truth
    }

    /// Whether each element is NaN.
    ///
    /// ```
    /// # use keyfold_array::prelude::*;
    /// let x = Array::from([1.0, f64::NAN, f64::INFINITY]);
    /// assert_eq!(x.isnan() | x.isinf(), !x.isfinite());
    /// ```
    #[track_caller]
    pub fn isnan(&self) -> Self {
        self.not_equal(self)
    }

    /// Whether each element is infinite.
    #[track_caller]
    pub fn isinf(&self) -> Self {
        return_from_one_plan!(Self::isinf, [self]);
        self.abs().equal(f64::INFINITY)
    }

    /// Whether each element is neither infinite nor NaN.
    #[track_caller]
    pub fn isfinite(&self) -> Self {
        return_from_one_plan!(Self::isfinite, [self]);
        self.abs().less(f64::INFINITY)
    }
}

/// Checks the shapes before the operands are swapped, so that a panic names the caller's
/// comparison.
#[track_caller]
fn check_broadcast(operation: &str, [left, right]: &[Array; 2]) {
    if let Err(problem) = crate::axes::broadcast_shapes(&[left.shape(), right.shape()]) {
        panic!("{operation}: {problem}");
    }
}

#[track_caller]
fn truths<const N: usize>(operation: &str, operands: [Operand; N]) -> [Array; N] {
    let dtype = result_type(&operands);
    assert!(
        dtype == DType::Bool,
        "{operation}: it takes bool, not {dtype}; compare with `not_equal(0)` first"
    );
    convert(&operation, operands, dtype)
}
