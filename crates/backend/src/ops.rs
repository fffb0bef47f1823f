//! The vocabulary that the graph, the eager backend and the kernels share.

use std::fmt;

use crate::DType;

/// An operation on one element from each operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Elementwise {
    /// `f(x)`, of the type of `x`.
    Unary(Unary),
    /// `f(x, y)`, all of one type.
    Binary(Binary),
    /// `f(x, y)`, a `bool`.
    Compare(Comparison),
    /// `if mask { x } else { y }`.
    Select,
    /// `x * y + z`, rounded once.
    MulAdd,
    /// `x as T`.
    Cast(DType),
}

impl Elementwise {
    /// The result's type given the operands' types, or `None` if the operation does not take them.
    pub fn result(self, operands: &[DType]) -> Option<DType> {
        match (self, operands) {
            (Self::Unary(op), &[x]) if op.takes(x) => Some(x),
            (Self::Binary(op), &[x, y]) if x == y && op.takes(x) => Some(x),
            (Self::Compare(_), &[x, y]) if x == y => Some(DType::Bool),
            (Self::Select, &[DType::Bool, x, y]) if x == y => Some(x),
            (Self::MulAdd, &[x, y, z]) if x == y && x == z && x.is_inexact() => Some(x),
            (Self::Cast(target), &[_]) => Some(target),
            _ => None,
        }
    }
}

impl fmt::Display for Elementwise {
    /// The operation's name in the array API, such as `not_equal`.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = match self {
            Self::Unary(op) => format!("{op:?}"),
            Self::Binary(op) => format!("{op:?}"),
            Self::Compare(op) => format!("{op:?}"),
            Self::Select => return f.write_str("where"),
            Self::MulAdd => return f.write_str("mul_add"),
            Self::Cast(dtype) => return write!(f, "astype({dtype})"),
        };
        for (position, letter) in name.char_indices() {
            let gap = if position > 0 && letter.is_uppercase() { "_" } else { "" };
            write!(f, "{gap}{}", letter.to_ascii_lowercase())?;
        }
        Ok(())
    }
}

/// A function of one element.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "the variants are the usual mathematical functions")]
pub enum Unary {
    Negative,
    Abs,
    Not,
    Floor,
    Ceil,
    Round,
    Sqrt,
    Exp,
    Expm1,
    Log,
    Log1p,
    Tanh,
    Relu,
    Sin,
    Cos,
    Erf,
    Erfinv,
}

impl Unary {
    fn takes(self, dtype: DType) -> bool {
        match self {
            Self::Negative => dtype != DType::Bool,
            Self::Abs | Self::Relu => dtype.is_float() || dtype.is_integer(),
            Self::Not => !dtype.is_inexact(),
            Self::Floor | Self::Ceil | Self::Erf | Self::Erfinv => dtype.is_float(),
            _ => dtype.is_inexact(),
        }
    }
}

/// A function of two elements. Integers wrap.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Binary {
    /// `x + y`. For `bool` it is a logical or.
    Add,
    /// `x - y`. It does not take `bool`.
    Subtract,
    /// `x * y`. For `bool` it is a logical and.
    Multiply,
    /// `x / y`. Integers round towards zero, and dividing an integer by zero sets every bit.
    Divide,
    /// `x % y`, which has the sign of `x`. For integers, `x % 0` is `x`.
    Remainder,
    /// `x` to the power `y`. An integer to a negative power is rounded towards zero.
    Power,
    /// `atan2(y, x)`, where the first operand is `y`.
    Arctan2,
    /// The larger operand, or NaN if either is NaN. A tie, such as 0 and -0, gives the second
    /// operand.
    Maximum,
    /// The smaller operand, or NaN if either is NaN. A tie gives the second operand.
    Minimum,
    /// `x & y`.
    And,
    /// `x | y`.
    Or,
    /// `x ^ y`.
    Xor,
    /// `x << y`, which is zero if the count is negative or not below the width.
    ShiftLeft,
    /// `x >> y`, which is arithmetic for signed types. A count out of range shifts everything out.
    ShiftRight,
}

impl Binary {
    fn takes(self, dtype: DType) -> bool {
        match self {
            Self::Add | Self::Multiply | Self::Maximum | Self::Minimum => true,
            Self::Subtract | Self::Divide | Self::Power => dtype != DType::Bool,
            Self::Remainder => dtype.is_float() || dtype.is_integer(),
            Self::Arctan2 => dtype.is_float(),
            Self::And | Self::Or | Self::Xor => !dtype.is_inexact(),
            Self::ShiftLeft | Self::ShiftRight => dtype.is_integer(),
        }
    }
}

impl Reduction {
    /// The reduction's identity element, which the caller converts to `dtype`.
    #[inline(always)]
    pub fn identity(self, dtype: DType) -> f64 {
        match self {
            Self::Sum => 0.0,
            Self::Prod => 1.0,
            Self::Max if dtype == DType::Bool => 0.0,
            Self::Max => f64::NEG_INFINITY,
            Self::Min => f64::INFINITY,
        }
    }
}

impl From<Reduction> for Binary {
    #[inline(always)]
    fn from(op: Reduction) -> Self {
        match op {
            Reduction::Sum => Self::Add,
            Reduction::Prod => Self::Multiply,
            Reduction::Max => Self::Maximum,
            Reduction::Min => Self::Minimum,
        }
    }
}

/// A comparison. `>` and `>=` are `<` and `<=` with the operands swapped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Comparison {
    /// `==`.
    Equal,
    /// `!=`.
    NotEqual,
    /// `<`.
    Less,
    /// `<=`.
    LessEqual,
}

/// A way to combine any number of elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Reduction {
    /// By [`Binary::Add`].
    Sum,
    /// By [`Binary::Multiply`].
    Prod,
    /// By [`Binary::Maximum`].
    Max,
    /// By [`Binary::Minimum`].
    Min,
}

/// The positions `start`, `start + step`, ... along one axis, `len` of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Span {
    /// The first position.
    pub start: usize,
    /// The distance from one position to the next.
    pub step: isize,
    /// The number of positions.
    pub len: usize,
}

impl Span {
    /// The positions `start..start + len`.
    pub fn range(start: usize, len: usize) -> Self {
        Self { start, step: 1, len }
    }
}

/// A window that slides over an image and stays inside it. Each pair is rows, then columns.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Windows {
    /// The size of the image.
    pub image: [usize; 2],
    /// The size of the window.
    pub size: [usize; 2],
    /// The distance from one position of the window to the next.
    pub stride: [usize; 2],
}

impl Windows {
    /// The number of positions that the window takes along each axis.
    pub fn places(self) -> [usize; 2] {
        [0, 1].map(|axis| (self.image[axis] - self.size[axis]) / self.stride[axis] + 1)
    }

    /// The shape of `batch` images.
    pub fn image_shape(self, batch: usize, channels: usize) -> [usize; 4] {
        [batch, self.image[0], self.image[1], channels]
    }

    /// The shape of the patches that the window sees in `batch` images.
    pub fn patches_shape(self, batch: usize, channels: usize) -> [usize; 6] {
        let [down, across] = self.places();
        let [rows, columns] = self.size;
        [batch, down, across, rows, columns, channels]
    }
}
