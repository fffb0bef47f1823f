//! What each operation means for the words of each element type, as on the CPU.
//!
//! A word is an `f32`'s bits, a `bool` as 0 or 1, or an integer widened to 32 bits.

use keyfold_backend::{Binary, Comparison, DType, Elementwise, Reduction, Unary};

use crate::code::{Function, Term, Value};
use crate::fused::fused_multiply_add;
use crate::math::SIGN;

fn is_signed(dtype: DType) -> bool {
    matches!(dtype, DType::I8 | DType::I16 | DType::I32)
}

fn bits(dtype: DType) -> u32 {
    if dtype == DType::Bool { 1 } else { 8 * dtype.size() as u32 }
}

/// The greatest value of an integer type or `bool`.
fn max_value(dtype: DType) -> u32 {
    u32::MAX >> (32 - bits(dtype) + u32::from(is_signed(dtype)))
}

/// The identity element of `op`, as a word.
pub(crate) fn identity(op: Reduction, dtype: DType) -> u32 {
    match (op, dtype) {
        (Reduction::Sum, _) => 0,
        (Reduction::Prod, DType::F32) => 1f32.to_bits(),
        (Reduction::Prod, _) => 1,
        (Reduction::Max, DType::F32) => f32::NEG_INFINITY.to_bits(),
        (Reduction::Min, DType::F32) => f32::INFINITY.to_bits(),
        (Reduction::Max, _) => {
            if is_signed(dtype) {
                !max_value(dtype)
            } else {
                0
            }
        }
        (Reduction::Min, _) => max_value(dtype),
    }
}

pub(crate) fn combine<'k>(op: Reduction, dtype: DType, x: Value<'k>, y: Value<'k>) -> Value<'k> {
    binary(op.into(), dtype, x, y)
}

/// `sum + x * y`.
pub(crate) fn accumulate<'k>(
    dtype: DType,
    sum: Value<'k>,
    x: Value<'k>,
    y: Value<'k>,
) -> Value<'k> {
    match dtype {
        DType::F32 => x.float().mul_add(y.float(), sum.float()).word(),
        _ => combine(Reduction::Sum, dtype, sum, combine(Reduction::Prod, dtype, x, y)),
    }
}

/// A word that sorts as the element does, with NaN last and both zeros equal.
pub(crate) fn rank(dtype: DType, x: Value<'_>) -> Value<'_> {
    match dtype {
        DType::F32 => {
            x.float().is_nan().select(u32::MAX, x.less(SIGN).select(x + SIGN, negative(x)))
        }
        _ if is_signed(dtype) => x ^ SIGN,
        _ => x,
    }
}

/// Applies `op` to `operands`, the last of which is of `dtype`.
pub(crate) fn apply<'k>(op: Elementwise, dtype: DType, operands: &[Value<'k>]) -> Value<'k> {
    match (op, operands) {
        (Elementwise::Unary(op), &[x]) if dtype == DType::F32 => float_unary(op, x.float()).word(),
        (Elementwise::Unary(op), &[x]) => integer_unary(op, dtype, x),
        (Elementwise::Binary(op), &[x, y]) => binary(op, dtype, x, y),
        (Elementwise::Compare(op), &[x, y]) => compare(op, dtype, x, y).word(),
        (Elementwise::Select, &[mask, x, y]) => mask.equal(0).select(y, x),
        (Elementwise::MulAdd, &[x, y, z]) => fused_multiply_add(x, y, z),
        (Elementwise::Cast(target), &[x]) => cast(dtype, target, x),
        _ => unreachable!("the operands have been checked"),
    }
}

fn negative(x: Value<'_>) -> Value<'_> {
    0.of(x.kernel) - x
}

/// Whether an integer is below 0, and its magnitude.
fn split_sign(dtype: DType, x: Value<'_>) -> (Value<'_>, Value<'_>) {
    let is_negative = !x.less_equal(if is_signed(dtype) { SIGN - 1 } else { u32::MAX });
    (is_negative, is_negative.select(negative(x), x))
}

/// Wraps a word into an integer type.
pub(crate) fn narrow(dtype: DType, x: Value<'_>) -> Value<'_> {
    let sign = if is_signed(dtype) { max_value(dtype) + 1 } else { 0 };
    if bits(dtype) == 32 { x } else { ((x & ((1 << bits(dtype)) - 1)) ^ sign) - sign }
}

fn compare<'k>(op: Comparison, dtype: DType, x: Value<'k>, y: Value<'k>) -> Value<'k> {
    let left = rank(dtype, x);
    let right = rank(dtype, y);
    let holds = match op {
        Comparison::Equal | Comparison::NotEqual => left.equal(right),
        Comparison::Less => left.less(right),
        Comparison::LessEqual => left.less_equal(right),
    };
    // A NaN on the left already ranks above any number on the right, so only `y` needs a check.
    let holds = if dtype == DType::F32 { holds & !y.float().is_nan() } else { holds };
    if op == Comparison::NotEqual { !holds } else { holds }
}

fn float_unary(op: Unary, x: Value<'_>) -> Value<'_> {
    match op {
        Unary::Negative => x.negated(),
        Unary::Abs => x.abs(),
        Unary::Floor => x.apply(Function::Floor),
        Unary::Ceil => x.negated().apply(Function::Floor).negated(),
        Unary::Round => x.apply(Function::Round),
        Unary::Sqrt => x.sqrt(),
        Unary::Exp => x.exp(),
        Unary::Expm1 => x.expm1(),
        Unary::Log => x.log(),
        Unary::Log1p => x.log1p(),
        Unary::Tanh => x.tanh(),
        Unary::Relu => (x.word().less_equal(SIGN) | x.is_nan()).select(x, 0.0),
        Unary::Sin => x.circular(Function::Sin),
        Unary::Cos => x.circular(Function::Cos),
        Unary::Erf => x.erf(),
        Unary::Erfinv => x.erfinv(),
        Unary::Not => unreachable!("it takes no float"),
    }
}

fn integer_unary(op: Unary, dtype: DType, x: Value<'_>) -> Value<'_> {
    let result = match op {
        Unary::Negative => negative(x),
        Unary::Abs => split_sign(dtype, x).1,
        Unary::Relu => split_sign(dtype, x).0.select(0, x),
        Unary::Not => x ^ u32::MAX,
        _ => unreachable!("it takes only floats"),
    };
    narrow(dtype, result)
}

fn binary<'k>(op: Binary, dtype: DType, x: Value<'k>, y: Value<'k>) -> Value<'k> {
    let pick = |is_chosen: Value<'k>| {
        if dtype == DType::F32 { is_chosen | x.float().is_nan() } else { is_chosen }.select(x, y)
    };
    match (op, dtype) {
        (Binary::Maximum, _) => pick(compare(Comparison::Less, dtype, y, x)),
        (Binary::Minimum, _) => pick(compare(Comparison::Less, dtype, x, y)),
        (Binary::Add, DType::Bool) => x | y,
        (_, DType::F32) => float_binary(op, x.float(), y.float()).word(),
        _ => narrow(dtype, integer_binary(op, dtype, x, y)),
    }
}

fn float_binary<'k>(op: Binary, x: Value<'k>, y: Value<'k>) -> Value<'k> {
    match op {
        Binary::Add => x + y,
        Binary::Subtract => x - y,
        Binary::Multiply => x * y,
        Binary::Divide => x / y,
        Binary::Remainder => x.remainder(y),
        Binary::Power => x.power(y),
        Binary::Arctan2 => x.arctan2(y),
        _ => unreachable!("it takes no floats"),
    }
}

fn integer_binary<'k>(op: Binary, dtype: DType, x: Value<'k>, y: Value<'k>) -> Value<'k> {
    let signed = |is_negative: Value<'k>, size: Value<'k>| is_negative.select(negative(size), size);
    match op {
        Binary::Add => x + y,
        Binary::Subtract => x - y,
        Binary::Multiply => x * y,
        Binary::Divide | Binary::Remainder => {
            let (x_below, x_size) = split_sign(dtype, x);
            let (y_below, y_size) = split_sign(dtype, y);
            let by_zero = y.equal(0);
            let divisor = by_zero.select(1, y_size);
            match op {
                Binary::Divide => {
                    by_zero.select(u32::MAX, signed(y_below, signed(x_below, x_size / divisor)))
                }
                _ => by_zero.select(x, signed(x_below, x_size % divisor)),
            }
        }
        Binary::Power => {
            let kernel = x.kernel;
            let [power, _] =
                kernel.fold(32.of(kernel), [1.of(kernel), x], |[power, square], bit| {
                    [((y >> bit) & 1).equal(1).select(power * square, power), square * square]
                });
            (split_sign(dtype, y).0 & !split_sign(dtype, x).1.equal(1)).select(0, power)
        }
        Binary::And => x & y,
        Binary::Or => x | y,
        Binary::Xor => x ^ y,
        Binary::ShiftLeft => y.less(bits(dtype)).select(x << (y & 31), 0),
        Binary::ShiftRight => {
            let fill = split_sign(dtype, x).0.select(u32::MAX, 0);
            y.less(bits(dtype)).select((x ^ fill) >> (y & 31), 0) ^ fill
        }
        Binary::Arctan2 => unreachable!("it takes only floats"),
        Binary::Maximum | Binary::Minimum => unreachable!("all types share these"),
    }
}

fn cast(from: DType, to: DType, x: Value<'_>) -> Value<'_> {
    match (from, to) {
        _ if from == to => x,
        (DType::F32, DType::Bool) => (!(x << 1).equal(0)).word(),
        (_, DType::Bool) => (!x.equal(0)).word(),
        (_, DType::F32) => {
            let (is_negative, size) = split_sign(from, x);
            size.convert().word() | is_negative.select(SIGN, 0)
        }
        // The cast saturates, and NaN gives 0.
        (DType::F32, _) => {
            let size = x & !SIGN;
            let is_negative = !x.less(SIGN);
            let fits = size.less(2f32.powi(32).to_bits());
            let truncated = fits.select(fits.select(size, 0).float().convert(), u32::MAX);
            let below = negative(truncated.min(if is_signed(to) { max_value(to) + 1 } else { 0 }));
            x.float().is_nan().select(0, is_negative.select(below, truncated.min(max_value(to))))
        }
        _ => narrow(to, x),
    }
}
