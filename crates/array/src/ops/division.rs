//! Division that rounds down, made from the primitives, which round towards zero.

use keyfold_backend::Binary;

use super::arithmetic::primitive;
use crate::array::Data;
use crate::dispatch::return_from_one_plan;
use crate::operand::integer;
use crate::{Array, where_};

/// A constant divisor gets a plan of its own, which pays only for an array of this size.
const LEAST_FOR_A_CONSTANT: usize = 4096;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Part {
    Quotient,
    /// It takes the divisor's sign.
    Remainder,
}

/// One part of `x / y`, for operands of one type.
#[track_caller]
pub(super) fn divide(x: &Array, y: &Array, part: Part) -> Array {
    if let Data::Values(values) = &y.data
        && y.ndim() == 0
        && (x.is_traced() || (x.size() >= LEAST_FOR_A_CONSTANT && x.device == y.device))
        && let Some(divisor @ 1..) = integer(values.get(0))
    {
        return divide_by_a_positive_integer(x, divisor as u64, part);
    }
    return_from_one_plan!(divide, [x, y], part);
    let is_float = x.dtype().is_inexact();
    let y = if part == Part::Remainder && !is_float { where_(y.equal(0), 1, y) } else { y.clone() };
    let truncated = || primitive(Binary::Divide, [x.clone(), y.clone()]);
    let remainder = match (part, is_float) {
        (Part::Quotient, false) => x - truncated() * &y,
        _ => primitive(Binary::Remainder, [x.clone(), y.clone()]),
    };
    let was_rounded_up = remainder.not_equal(0) & remainder.less(0).not_equal(y.less(0));
    if part == Part::Remainder {
        return where_(was_rounded_up, &remainder + y, remainder);
    }
    let quotient = if is_float { ((x - &remainder) / &y).round() } else { truncated() };
    where_(was_rounded_up, &quotient - 1, quotient)
}

/// The compiler multiplies by a constant's reciprocal, and a known sign leaves less to correct.
#[track_caller]
fn divide_by_a_positive_integer(x: &Array, divisor: u64, part: Part) -> Array {
    return_from_one_plan!(divide_by_a_positive_integer, [x], divisor, part);
    let y = x.scalar_as(divisor, x.dtype());
    let quotient = match x.dtype().is_unsigned() {
        true if part == Part::Remainder => return primitive(Binary::Remainder, [x.clone(), y]),
        true => primitive(Binary::Divide, [x.clone(), y.clone()]),
        // For a negative `x`, rounding down is one less than rounding `x + 1` towards zero.
        false => {
            let is_negative = x.less(0).astype(x.dtype());
            primitive(Binary::Divide, [x + &is_negative, y.clone()]) - is_negative
        }
    };
    if part == Part::Quotient { quotient } else { x - quotient * y }
}
