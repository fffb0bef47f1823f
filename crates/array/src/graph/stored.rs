//! A graph as it is stored. Files keep opening, so a name here never changes.
//!
//! The bytes are the length of some JSON as eight bytes, that JSON, which is a [`StoredGraph`], and
//! the values of all constants in the order in which the JSON has them.

use keyfold_backend::{Binary, Comparison, DType, Elementwise, Reduction, Unary};
use keyfold_kernels::Convolved;
use serde::{Deserialize, Serialize};

/// The inputs are the first values, and the results of each node are the next values.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct StoredGraph {
    pub inputs: Vec<StoredType>,
    /// Each node is an operation, and the numbers of the values that it reads.
    pub nodes: Vec<(Operation, Vec<usize>)>,
    pub outputs: Vec<usize>,
}

/// The name of an element type, and a shape.
pub(super) type StoredType = (String, Vec<usize>);
/// The start, the step and the length of a span.
pub(super) type StoredSpan = (usize, isize, usize);
/// The sides of the image, the sides of a window, and the strides.
pub(super) type StoredWindows = [[usize; 2]; 3];

/// Each variant is the primitive of that name, with its parameters.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub(super) enum Operation {
    Constant(StoredType),
    Iota(usize),
    Threefry { count: usize, keeps_both_words: bool },
    Elementwise(String),
    Reshape(Vec<usize>),
    Transpose(Vec<usize>),
    Broadcast(Vec<usize>),
    Slice(Vec<StoredSpan>),
    UpdateSlice(Vec<StoredSpan>),
    Concatenate(usize),
    Gather,
    Scatter(Option<String>),
    Reduce(String, usize),
    ArgReduce(String),
    Cumsum(usize),
    Argsort,
    Matmul,
    Convolution(String, StoredWindows),
    Patches(StoredWindows),
    Overlay(StoredWindows),
    Standardize { epsilon_bits: u32 },
    StandardizeGradient,
    Imaginary,
    Pair,
    Scan { body: StoredGraph, carries: usize, sliced: usize, length: usize, reverse: bool },
    Switch(Vec<StoredGraph>),
}

/// A parameter that is stored as one of a few names.
pub(super) trait Named: Copy + PartialEq {
    /// What the parameter is, for an error.
    const KIND: &str;

    fn all() -> Vec<Self>;

    fn name(self) -> String;

    fn named(name: &str) -> Result<Self, String> {
        let found = Self::all().into_iter().find(|it| it.name() == name);
        found.ok_or_else(|| format!("`{name:.40}` is no {} that this keyfold knows", Self::KIND))
    }
}

impl Named for DType {
    const KIND: &str = "element type";

    fn all() -> Vec<Self> {
        Self::ALL.to_vec()
    }

    fn name(self) -> String {
        self.to_string()
    }
}

impl Named for Reduction {
    const KIND: &str = "reduction";

    fn all() -> Vec<Self> {
        vec![Self::Sum, Self::Prod, Self::Max, Self::Min]
    }

    fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

impl Named for Convolved {
    const KIND: &str = "result of a convolution";

    fn all() -> Vec<Self> {
        vec![Self::Features, Self::Filters, Self::Images]
    }

    fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

impl Named for Elementwise {
    const KIND: &str = "elementwise operation";

    fn all() -> Vec<Self> {
        use {Binary::*, Comparison::*, Unary::*};
        #[rustfmt::skip]
        let unary = [
            Negative, Abs, Not, Floor, Ceil, Round, Sqrt, Exp, Expm1, Log, Log1p, Tanh, Relu, Sin,
            Cos, Erf, Erfinv,
        ];
        #[rustfmt::skip]
        let binary = [
            Add, Multiply, Subtract, Divide, Remainder, Power, Arctan2, Maximum, Minimum, And, Or,
            Xor, ShiftLeft, ShiftRight,
        ];
        let mut all = Vec::from(binary.map(Self::Binary));
        all.extend(unary.map(Self::Unary));
        all.extend([Equal, NotEqual, Less, LessEqual].map(Self::Compare));
        all.extend([Self::Select, Self::MulAdd]);
        all.extend(DType::ALL.iter().copied().map(Self::Cast));
        all
    }

    fn name(self) -> String {
        self.to_string()
    }
}
