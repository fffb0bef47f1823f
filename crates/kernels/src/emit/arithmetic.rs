//! What each operation means for the lanes of each type, as in [`Number`](crate::number::Number).
//!
//! A lane is an `f32`, an integer widened to 32 bits, or for a `bool` all ones or all zeros.

use keyfold_backend::{Binary, Comparison, DType, Elementwise, Reduction, Unary};

use super::block::{Block, Bundle};
use super::opcodes::*;
use crate::math::{self, Op};

const SIGN: u32 = 1 << 31;

/// The predicates of [`COMPARE`].
const EQUAL: u8 = 0;
const LESS: u8 = 1;
const LESS_EQUAL: u8 = 2;
const UNORDERED: u8 = 3;
const NOT_EQUAL: u8 = 4;

pub(super) fn has_lanes(dtype: DType) -> bool {
    matches!(dtype, DType::F32 | DType::I32 | DType::U32 | DType::U8 | DType::Bool)
}

impl Block {
    /// Applies `op` to `operands`, the last of which is of `dtype`. Returns `None` if the emitter
    /// has no instructions for that.
    pub fn apply(&mut self, op: Elementwise, dtype: DType, operands: &[&Bundle]) -> Option<Bundle> {
        match (op, operands) {
            (Elementwise::Unary(op), [x]) if dtype == DType::F32 => self.float_unary(op, x),
            (Elementwise::Unary(op), [x]) if dtype != DType::U8 => self.integer_unary(op, dtype, x),
            (Elementwise::Binary(op), [x, y]) => self.combine(op, dtype, x, y),
            (Elementwise::Compare(op), [x, y]) => self.compare(op, dtype, x, y),
            (Elementwise::Cast(to), [x]) => self.cast(dtype, to, x),
            (Elementwise::MulAdd, [x, y, z]) => Some(self.fused(x, y, z)),
            (Elementwise::Select, [mask, x, y]) => Some(self.select(mask, x, y)),
            _ => None,
        }
    }

    pub fn reduce(
        &mut self,
        op: Reduction,
        dtype: DType,
        total: &Bundle,
        term: &Bundle,
    ) -> Option<Bundle> {
        if dtype != DType::F32 || !matches!(op, Reduction::Max | Reduction::Min) {
            return self.combine(op.into(), dtype, total, term);
        }
        // A comparison's lane of all ones is a NaN, and is cheaper to merge than to select.
        let best =
            self.binary(if op == Reduction::Max { GREATER_OF } else { LESSER_OF }, total, term);
        let is_nan = self.binary_by(COMPARE, UNORDERED, total, total);
        Some(self.binary(OR, &best, &is_nan))
    }

    fn float_unary(&mut self, op: Unary, x: &Bundle) -> Option<Bundle> {
        Some(match op {
            Unary::Negative => self.with_word(XOR, x, SIGN),
            Unary::Abs => self.with_word(AND, x, !SIGN),
            // The 8 in the immediate keeps the instruction from raising the inexact flag.
            Unary::Round => self.unary_by(ROUND, 8, x),
            Unary::Floor => self.unary_by(ROUND, 8 + 1, x),
            Unary::Ceil => self.unary_by(ROUND, 8 + 2, x),
            Unary::Sqrt => self.unary(SQRT, x),
            Unary::Relu => {
                let zero = self.word(0);
                self.binary(GREATER_OF, &zero, x)
            }
            _ => return self.formula(&math::formula(op)?, x),
        })
    }

    fn formula(&mut self, ops: &[Op<usize>], argument: &Bundle) -> Option<Bundle> {
        let mut values: Vec<Bundle> = Vec::new();
        for &op in ops {
            let at = |index: usize| &values[index];
            values.push(match op {
                Op::Argument => argument.clone(),
                Op::Float(value) => self.float(value),
                Op::Word(word) => self.word(word),
                Op::OfFloats(op, x, y) => self.combine(op, DType::F32, at(x), at(y))?,
                Op::OfWords(op, x, y) => self.combine(op, DType::U32, at(x), at(y))?,
                Op::MulAdd(x, y, z) => self.fused(at(x), at(y), at(z)),
                Op::Negate(x) => self.float_unary(Unary::Negative, at(x))?,
                Op::Abs(x) => self.float_unary(Unary::Abs, at(x))?,
                Op::Sqrt(x) => self.unary(SQRT, at(x)),
                Op::Lesser(x, y) => self.binary(LESSER_OF, at(x), at(y)),
                Op::Greater(x, y) => self.binary(GREATER_OF, at(x), at(y)),
                Op::IsLess(x, y) => self.binary_by(COMPARE, LESS, at(x), at(y)),
                Op::IsEqual(x, y) => self.binary_by(COMPARE, EQUAL, at(x), at(y)),
                Op::Select(mask, x, y) => self.select(at(mask), at(x), at(y)),
                Op::ZeroUnless(mask, x) => self.binary(AND, at(mask), at(x)),
                Op::ToBits(x) | Op::FromBits(x) => at(x).clone(),
                Op::FromSigned(x) => self.unary(TO_FLOAT, at(x)),
            });
        }
        values.pop()
    }

    fn integer_unary(&mut self, op: Unary, dtype: DType, x: &Bundle) -> Option<Bundle> {
        Some(match (op, dtype) {
            (Unary::Not, _) => self.with_word(XOR, x, !0),
            (Unary::Negative, _) => {
                let zero = self.word(0);
                self.binary(SUBTRACT_WORDS, &zero, x)
            }
            (Unary::Abs, DType::I32) => self.unary(ABS_SIGNED, x),
            (Unary::Relu, DType::I32) => self.with_word(MAX_SIGNED, x, 0),
            _ => return None,
        })
    }

    fn combine(&mut self, op: Binary, dtype: DType, x: &Bundle, y: &Bundle) -> Option<Bundle> {
        use DType::{Bool, F32, I32, U8, U32};
        let opcode = match (op, dtype) {
            (Binary::Add, F32) => ADD,
            (Binary::Subtract, F32) => SUBTRACT,
            (Binary::Multiply, F32) => MULTIPLY,
            (Binary::Divide, F32) => DIVIDE,
            // The instructions give their right operand if either is NaN.
            (Binary::Maximum | Binary::Minimum, F32) => {
                let best =
                    self.binary(if op == Binary::Maximum { GREATER_OF } else { LESSER_OF }, x, y);
                let is_nan = self.binary_by(COMPARE, UNORDERED, x, x);
                return Some(self.select(&is_nan, x, &best));
            }
            (Binary::And, _) | (Binary::Multiply | Binary::Minimum, Bool) => AND,
            (Binary::Or, _) | (Binary::Add | Binary::Maximum, Bool) => OR,
            (Binary::Xor, _) => XOR,
            (Binary::Add, I32 | U32) => ADD_WORDS,
            (Binary::Subtract, I32 | U32) => SUBTRACT_WORDS,
            (Binary::Multiply, I32 | U32) => MULTIPLY_WORDS,
            (Binary::Maximum, I32) => MAX_SIGNED,
            (Binary::Minimum, I32) => MIN_SIGNED,
            (Binary::Maximum, _) => MAX_UNSIGNED,
            (Binary::Minimum, _) => MIN_UNSIGNED,
            (Binary::Divide, I32 | U32 | U8) => return self.divide_by_a_constant(dtype, x, y),
            (Binary::Remainder, I32 | U32 | U8) => {
                let quotient = self.divide_by_a_constant(dtype, x, y)?;
                let multiple = self.binary(MULTIPLY_WORDS, &quotient, y);
                return Some(self.binary(SUBTRACT_WORDS, x, &multiple));
            }
            (Binary::ShiftLeft, I32 | U32) => SHIFT_LEFT,
            (Binary::ShiftRight, I32) => SHIFT_RIGHT_SIGNED,
            (Binary::ShiftRight, _) => SHIFT_RIGHT,
            _ => return None,
        };
        Some(self.binary(opcode, x, y))
    }

    /// Divides integers by multiplying with a reciprocal (Granlund and Montgomery 1994, figure 4.1).
    /// Returns `None` unless `y` is a constant above 1.
    fn divide_by_a_constant(&mut self, dtype: DType, x: &Bundle, y: &Bundle) -> Option<Bundle> {
        let is_signed = dtype == DType::I32;
        let divisor = self.constant_of(y).filter(|&it| it > 1 && (!is_signed || it < SIGN))?;
        let bits = (divisor - 1).ilog2() + 1;
        let reciprocal = (((1 << bits) - u64::from(divisor)) << 32) / u64::from(divisor) + 1;
        let size = if is_signed { self.unary(ABS_SIGNED, x) } else { x.clone() };
        let high = self.high_halves_of_products(&size, reciprocal as u32);
        let rest = self.binary(SUBTRACT_WORDS, &size, &high);
        let half = self.with_word(SHIFT_RIGHT, &rest, 1);
        let sum = self.binary(ADD_WORDS, &high, &half);
        let quotient = self.with_word(SHIFT_RIGHT, &sum, bits - 1);
        if !is_signed {
            return Some(quotient);
        }
        let sign = self.with_word(SHIFT_RIGHT_SIGNED, x, 31);
        let flipped = self.binary(XOR, &quotient, &sign);
        Some(self.binary(SUBTRACT_WORDS, &flipped, &sign))
    }

    /// The upper 32 bits of each unsigned lane times `factor`.
    fn high_halves_of_products(&mut self, x: &Bundle, factor: u32) -> Bundle {
        let odd_lanes = self.binary_by(SHUFFLE, 0b11_11_01_01, x, x);
        let even = self.with_word(MULTIPLY_EVEN_WORDS, x, factor);
        let odd = self.with_word(MULTIPLY_EVEN_WORDS, &odd_lanes, factor);
        let high = self.binary_by(SHUFFLE, 0b11_01_11_01, &even, &odd);
        self.binary_by(SHUFFLE, 0b11_01_10_00, &high, &high)
    }

    fn compare(&mut self, op: Comparison, dtype: DType, x: &Bundle, y: &Bundle) -> Option<Bundle> {
        if dtype == DType::F32 {
            let predicate = match op {
                Comparison::Equal => EQUAL,
                Comparison::NotEqual => NOT_EQUAL,
                Comparison::Less => LESS,
                Comparison::LessEqual => LESS_EQUAL,
            };
            return Some(self.binary_by(COMPARE, predicate, x, y));
        }
        // The instruction compares signed integers, so unsigned integers are shifted into their
        // range.
        let is_ordering = matches!(op, Comparison::Less | Comparison::LessEqual);
        let [x, y] = [x, y].map(|it| match is_ordering && dtype != DType::I32 {
            true => self.with_word(XOR, it, SIGN),
            false => it.clone(),
        });
        let holds = match op {
            Comparison::Equal | Comparison::NotEqual => self.binary(EQUAL_WORDS, &x, &y),
            Comparison::Less => self.binary(GREATER_SIGNED, &y, &x),
            Comparison::LessEqual => self.binary(GREATER_SIGNED, &x, &y),
        };
        let is_opposite = matches!(op, Comparison::NotEqual | Comparison::LessEqual);
        Some(if is_opposite { self.with_word(XOR, &holds, !0) } else { holds })
    }

    fn cast(&mut self, from: DType, to: DType, x: &Bundle) -> Option<Bundle> {
        use DType::{Bool, F32, I32, U8, U32};
        Some(match (from, to) {
            _ if from == to => x.clone(),
            (_, Bool) => {
                let zero = self.word(0);
                return self.compare(Comparison::NotEqual, from, x, &zero);
            }
            (Bool, F32) => self.with_float(AND, x, 1.0),
            (Bool, _) => self.with_word(AND, x, 1),
            (I32 | U32 | U8, I32 | U32) => x.clone(),
            (I32 | U32, U8) => self.with_word(AND, x, 0xff),
            (I32 | U8, F32) => self.unary(TO_FLOAT, x),
            // Each half is exact, so their sum rounds once.
            (U32, F32) => {
                let halves = [self.with_word(SHIFT_RIGHT, x, 16), self.with_word(AND, x, 0xffff)];
                let [high, low] = halves.map(|half| self.unary(TO_FLOAT, &half));
                let scale = self.float(65_536.0);
                self.fused(&high, &scale, &low)
            }
            // The instruction gives `i32::MIN` for NaN and for every value that is out of range.
            (F32, I32) => {
                let truncated = self.unary(TO_SIGNED, x);
                let limit = self.float(2_147_483_648.0);
                let is_above = self.binary_by(COMPARE, LESS_EQUAL, &limit, x);
                let is_number = self.binary_by(COMPARE, EQUAL, x, x);
                let saturated = self.binary(XOR, &truncated, &is_above);
                self.binary(AND, &saturated, &is_number)
            }
            // The instruction gives its right operand for NaN.
            (F32, U8) => {
                let positive = self.with_float(GREATER_OF, x, 0.0);
                let limited = self.with_float(LESSER_OF, &positive, 255.0);
                self.unary(TO_SIGNED, &limited)
            }
            _ => return None,
        })
    }
}
