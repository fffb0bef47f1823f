//! The operations that a formula is written in, which can be computed or recorded.

use std::cell::RefCell;
use std::ops::{Add, Div, Mul, Neg, Sub};

use keyfold_backend::Binary;

/// An operation on operands of type `V`, each of which is an `f32`, a `u32` or a condition.
#[derive(Clone, Copy, Debug)]
pub enum Op<V> {
    /// The formula's argument.
    Argument,
    /// A constant `f32`.
    Float(f32),
    /// A constant `u32`.
    Word(u32),
    /// The sum, difference, product or quotient of two floats.
    OfFloats(Binary, V, V),
    /// A wrapping sum or difference, a shift or a bitwise operation of two `u32`s.
    OfWords(Binary, V, V),
    /// `x * y + z`, rounded once.
    MulAdd(V, V, V),
    /// `-x`.
    Negate(V),
    /// `|x|`.
    Abs(V),
    /// The square root.
    Sqrt(V),
    /// `if x < y { x } else { y }`, which is one instruction on x86.
    Lesser(V, V),
    /// `if x > y { x } else { y }`.
    Greater(V, V),
    /// The condition `x < y`.
    IsLess(V, V),
    /// The condition `x == y`.
    IsEqual(V, V),
    /// `if condition { x } else { y }`.
    Select(V, V, V),
    /// `if condition { x } else { 0.0 }`, which a vector does faster than a `Select`.
    ZeroUnless(V, V),
    /// The bits of a float.
    ToBits(V),
    /// The float with these bits.
    FromBits(V),
    /// The float nearest to a `u32` that is read as signed.
    FromSigned(V),
}

/// A way to carry out operations.
pub(super) trait Arithmetic: Copy {
    type Operand: Copy;

    fn apply(self, op: Op<Self::Operand>) -> Self::Operand;
}

/// Recording appends each operation to a list, and an operand is an index into that list.
impl Arithmetic for &RefCell<Vec<Op<usize>>> {
    type Operand = usize;

    fn apply(self, op: Op<usize>) -> usize {
        self.borrow_mut().push(op);
        self.borrow().len() - 1
    }
}

/// Computes each operation at once. An `f32` carries the bits of a `u32` or of a condition.
#[derive(Clone, Copy)]
pub(super) struct Compute;

impl Arithmetic for Compute {
    type Operand = f32;

    #[inline(always)]
    fn apply(self, op: Op<f32>) -> f32 {
        use std::hint::select_unpredictable as select;
        match op {
            Op::Float(x) | Op::ToBits(x) | Op::FromBits(x) => x,
            Op::Word(word) => f32::from_bits(word),
            Op::OfFloats(Binary::Add, x, y) => x + y,
            Op::OfFloats(Binary::Subtract, x, y) => x - y,
            Op::OfFloats(Binary::Multiply, x, y) => x * y,
            Op::OfFloats(Binary::Divide, x, y) => x / y,
            Op::OfWords(op, x, y) => f32::from_bits(match op {
                Binary::Add => x.to_bits().wrapping_add(y.to_bits()),
                Binary::Subtract => x.to_bits().wrapping_sub(y.to_bits()),
                Binary::And => x.to_bits() & y.to_bits(),
                Binary::Or => x.to_bits() | y.to_bits(),
                Binary::ShiftLeft => x.to_bits() << y.to_bits(),
                Binary::ShiftRight => x.to_bits() >> y.to_bits(),
                _ => unreachable!(),
            }),
            Op::MulAdd(x, y, z) => x.mul_add(y, z),
            Op::Negate(x) => -x,
            Op::Abs(x) => x.abs(),
            Op::Sqrt(x) => x.sqrt(),
            Op::Lesser(x, y) => select(x < y, x, y),
            Op::Greater(x, y) => select(x > y, x, y),
            Op::IsLess(x, y) => f32::from_bits(u32::from(x < y)),
            Op::IsEqual(x, y) => f32::from_bits(u32::from(x == y)),
            Op::Select(condition, x, y) => select(condition.to_bits() != 0, x, y),
            Op::ZeroUnless(condition, x) => select(condition.to_bits() != 0, x, 0.0),
            Op::FromSigned(x) => x.to_bits() as i32 as f32,
            Op::Argument | Op::OfFloats(..) => unreachable!(),
        }
    }
}

/// An operand together with its arithmetic, so that formulas can use operators.
#[derive(Clone, Copy)]
pub(super) struct Value<A: Arithmetic>(pub A, pub A::Operand);

/// A [`Value`], or a constant that becomes one.
pub(super) trait IntoOperand<A: Arithmetic> {
    fn into_operand(self, arithmetic: A) -> A::Operand;
}

impl<A: Arithmetic> IntoOperand<A> for Value<A> {
    #[inline(always)]
    fn into_operand(self, _: A) -> A::Operand {
        self.1
    }
}

impl<A: Arithmetic> IntoOperand<A> for f32 {
    #[inline(always)]
    fn into_operand(self, arithmetic: A) -> A::Operand {
        arithmetic.apply(Op::Float(self))
    }
}

impl<A: Arithmetic> IntoOperand<A> for u32 {
    #[inline(always)]
    fn into_operand(self, arithmetic: A) -> A::Operand {
        arithmetic.apply(Op::Word(self))
    }
}

/// Defines methods of [`Value`] whose first operand is `self`.
macro_rules! methods {
    ($($name:ident($($operand:ident),*) = $op:ident;)*) => {$(
        #[inline(always)]
        pub fn $name(self $(, $operand: impl IntoOperand<A>)*) -> Self {
            Self(self.0, self.0.apply(Op::$op(self.1 $(, $operand.into_operand(self.0))*)))
        }
    )*};
}

impl<A: Arithmetic> Value<A> {
    methods! {
        mul_add(factor, term) = MulAdd;
        abs() = Abs;
        sqrt() = Sqrt;
        lesser(other) = Lesser;
        greater(other) = Greater;
        is_less(other) = IsLess;
        is_equal(other) = IsEqual;
        select(chosen, otherwise) = Select;
        then_or_zero(chosen) = ZeroUnless;
        bits() = ToBits;
        bits_to_float() = FromBits;
        signed_to_float() = FromSigned;
    }

    #[inline(always)]
    pub fn constant(self, value: f32) -> Self {
        Self(self.0, value.into_operand(self.0))
    }

    /// `op` of two `u32`s.
    #[inline(always)]
    pub fn integer(self, op: Binary, other: impl IntoOperand<A>) -> Self {
        Self(self.0, self.0.apply(Op::OfWords(op, self.1, other.into_operand(self.0))))
    }
}

macro_rules! operators {
    ($($name:ident $method:ident $op:ident),*) => {$(
        impl<A: Arithmetic, T: IntoOperand<A>> $name<T> for Value<A> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: T) -> Self {
                let other = other.into_operand(self.0);
                Self(self.0, self.0.apply(Op::OfFloats(Binary::$op, self.1, other)))
            }
        }
    )*};
}

operators!(Add add Add, Sub sub Subtract, Mul mul Multiply, Div div Divide);

impl<A: Arithmetic> Neg for Value<A> {
    type Output = Self;

    #[inline(always)]
    fn neg(self) -> Self {
        Self(self.0, self.0.apply(Op::Negate(self.1)))
    }
}
