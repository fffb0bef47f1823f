//! Straight-line vector code in single-assignment form.

use smallvec::SmallVec;

use super::assembler::Vector;
use super::lanes::Lanes;
use super::opcodes::Opcode;

/// A value is the index of the operation that computes it.
pub(super) type Value = usize;

/// Values that go through the same operations side by side, so that their latencies overlap. A
/// bundle with a single value is broadcast to any length.
pub(super) type Bundle = SmallVec<[Value; 4]>;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Op {
    /// The value that a register holds when the block starts.
    Given(Vector),
    Constant(u32),
    Load(Lanes),
    Store(Lanes, Value),
    /// Puts a value in a register that is reserved.
    Keep(Vector, Value),
    Unary(Opcode, Value, Option<u8>),
    Binary(Opcode, [Value; 2], Option<u8>),
    /// `x * y + z`, rounded once.
    Fused([Value; 3]),
    /// `[mask, chosen, otherwise]`.
    Select([Value; 3]),
}

impl Op {
    pub fn operands(&self) -> &[Value] {
        match self {
            Self::Given(_) | Self::Constant(_) | Self::Load(_) => &[],
            Self::Store(_, value) | Self::Keep(_, value) | Self::Unary(_, value, _) => {
                std::slice::from_ref(value)
            }
            Self::Binary(_, values, _) => values,
            Self::Fused(values) | Self::Select(values) => values,
        }
    }
}

#[derive(Default)]
pub(super) struct Block {
    pub ops: Vec<Op>,
}

/// The value at index `place` of `bundle`, with broadcasting.
pub(super) fn member(bundle: &Bundle, place: usize) -> Value {
    bundle[if bundle.len() == 1 { 0 } else { place }]
}

impl Block {
    pub fn push(&mut self, op: Op) -> Value {
        self.ops.push(op);
        self.ops.len() - 1
    }

    /// Adds one operation for each place of a new bundle. Equal operations are added only once.
    pub fn bundle(&mut self, ops: impl IntoIterator<Item = Op>) -> Bundle {
        let start = self.ops.len();
        let mut value = |op: Op| match self.ops[start..].iter().position(|made| *made == op) {
            Some(at) => start + at,
            None => self.push(op),
        };
        let mut bundle: Bundle = ops.into_iter().map(&mut value).collect();
        if bundle.iter().all(|&value| value == start) {
            bundle.truncate(1);
        }
        bundle
    }

    fn each<const N: usize>(
        &mut self,
        operands: [&Bundle; N],
        op: impl Fn([Value; N]) -> Op,
    ) -> Bundle {
        let places = operands.iter().map(|bundle| bundle.len()).max().unwrap_or(1);
        self.bundle((0..places).map(|place| op(operands.map(|bundle| member(bundle, place)))))
    }

    pub fn word(&mut self, word: u32) -> Bundle {
        self.bundle([Op::Constant(word)])
    }

    /// The word in all lanes of `bundle`, if it is a constant.
    pub fn constant_of(&self, bundle: &Bundle) -> Option<u32> {
        match (&self.ops[bundle[0]], bundle.len()) {
            (&Op::Constant(word), 1) => Some(word),
            _ => None,
        }
    }

    pub fn float(&mut self, value: f32) -> Bundle {
        self.word(value.to_bits())
    }

    pub fn unary(&mut self, opcode: Opcode, x: &Bundle) -> Bundle {
        self.each([x], |[x]| Op::Unary(opcode, x, None))
    }

    pub fn unary_by(&mut self, opcode: Opcode, immediate: u8, x: &Bundle) -> Bundle {
        self.each([x], |[x]| Op::Unary(opcode, x, Some(immediate)))
    }

    pub fn binary(&mut self, opcode: Opcode, x: &Bundle, y: &Bundle) -> Bundle {
        self.each([x, y], |values| Op::Binary(opcode, values, None))
    }

    pub fn binary_by(&mut self, opcode: Opcode, immediate: u8, x: &Bundle, y: &Bundle) -> Bundle {
        self.each([x, y], |values| Op::Binary(opcode, values, Some(immediate)))
    }

    /// A binary operation whose right operand is a constant.
    pub fn with_word(&mut self, opcode: Opcode, x: &Bundle, word: u32) -> Bundle {
        let y = self.word(word);
        self.binary(opcode, x, &y)
    }

    pub fn with_float(&mut self, opcode: Opcode, x: &Bundle, value: f32) -> Bundle {
        self.with_word(opcode, x, value.to_bits())
    }

    pub fn fused(&mut self, x: &Bundle, y: &Bundle, z: &Bundle) -> Bundle {
        self.each([x, y, z], Op::Fused)
    }

    pub fn select(&mut self, mask: &Bundle, chosen: &Bundle, otherwise: &Bundle) -> Bundle {
        self.each([mask, chosen, otherwise], Op::Select)
    }

    pub fn store(&mut self, places: impl IntoIterator<Item = Lanes>, values: &Bundle) {
        for (place, lanes) in places.into_iter().enumerate() {
            self.push(Op::Store(lanes, member(values, place)));
        }
    }
}
