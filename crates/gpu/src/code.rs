//! A kernel as a list of steps, and the values that write one as they are computed with.
//!
//! Sizes, strides and offsets are arguments, so one compiled kernel serves all shapes of a rank.

use std::cell::RefCell;
use std::ops;
use std::sync::Arc;

use crate::Gpu;
use crate::gpu::Memory;
use crate::tensor::{Storage, Tensor};

/// There are no signed integers, since their overflow is undefined in CUDA.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Kind {
    Flag,
    Word,
    Float,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Function {
    Not,
    Floor,
    Round,
    Sqrt,
    Sin,
    Cos,
    /// To the step's kind, by value.
    Convert,
    /// To the step's kind, by bits.
    Reinterpret,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Operator {
    Add,
    Sub,
    Mul,
    Div,
    Rem,
    BitAnd,
    BitOr,
    BitXor,
    Shl,
    Shr,
    Less,
    LessEqual,
    Equal,
}

/// The index of the step that gives a value.
pub(crate) type Id = usize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Step {
    /// These bits. A float is finite.
    Literal(u32),
    Argument(usize),
    /// The number of the thread.
    Position,
    Apply(Function, Id),
    Combine(Operator, Id, Id),
    MulAdd(Id, Id, Id),
    Select(Id, Id, Id),
    Load {
        buffer: usize,
        index: Id,
    },
    Store {
        buffer: usize,
        index: Id,
        word: Id,
    },
    /// A variable with this first value.
    Cell(Id),
    Get(Id),
    Set {
        cell: Id,
        value: Id,
    },
    /// Runs the steps up to its `End` if a flag is set.
    If(Id),
    /// Runs them this many times, and gives the turn. Mesa's driver stops a thread after 65,535.
    Repeat(Id),
    End,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Code {
    pub steps: Vec<(Step, Kind)>,
    /// Whether each buffer is written.
    pub buffers: Vec<bool>,
}

/// A kernel in the making, with its arguments.
#[derive(Default)]
pub(crate) struct Kernel {
    code: RefCell<Code>,
    memories: RefCell<Vec<Memory>>,
    arguments: RefCell<Vec<u32>>,
}

#[derive(Clone, Copy)]
pub(crate) struct Value<'k> {
    pub kernel: &'k Kernel,
    id: Id,
    kind: Kind,
}

/// A value, or a literal to become one.
pub(crate) trait Term<'k>: Copy {
    fn of(self, kernel: &'k Kernel) -> Value<'k>;
}

impl<'k> Term<'k> for Value<'k> {
    fn of(self, _: &'k Kernel) -> Self {
        self
    }
}

impl<'k> Term<'k> for u32 {
    fn of(self, kernel: &'k Kernel) -> Value<'k> {
        kernel.push(Step::Literal(self), Kind::Word)
    }
}

impl<'k> Term<'k> for f32 {
    fn of(self, kernel: &'k Kernel) -> Value<'k> {
        match self.is_finite() {
            true => kernel.push(Step::Literal(self.to_bits()), Kind::Float),
            // WGSL has no way to write these.
            false => kernel.argument(self.to_bits()).float(),
        }
    }
}

impl Kernel {
    /// Runs `body` on `threads` threads, each of which gets its number. It does not wait for them.
    pub fn launch(gpu: &Gpu, threads: usize, body: impl for<'k> FnOnce(&'k Self, Value<'k>)) {
        if threads == 0 {
            return;
        }
        let kernel = Self::default();
        let position = kernel.push(Step::Position, Kind::Word);
        kernel.when(position.less(kernel.count(threads)), || body(&kernel, position));
        gpu.runtime.launch(
            kernel.code.take(),
            &kernel.memories.take(),
            &kernel.arguments.take(),
            threads,
        );
    }

    fn push(&self, step: Step, kind: Kind) -> Value<'_> {
        let steps = &mut self.code.borrow_mut().steps;
        steps.push((step, kind));
        Value { kernel: self, id: steps.len() - 1, kind }
    }

    /// A word that is passed at each launch, and so is no part of the code.
    pub fn argument(&self, word: u32) -> Value<'_> {
        let mut arguments = self.arguments.borrow_mut();
        arguments.push(word);
        self.push(Step::Argument(arguments.len() - 1), Kind::Word)
    }

    pub fn count(&self, count: usize) -> Value<'_> {
        self.argument(count as u32)
    }

    fn buffer(&self, memory: &Memory, is_written: bool) -> usize {
        let (mut memories, buffers) =
            (self.memories.borrow_mut(), &mut self.code.borrow_mut().buffers);
        let at =
            memories.iter().position(|known| Arc::ptr_eq(known, memory)).unwrap_or_else(|| {
                memories.push(memory.clone());
                buffers.push(false);
                memories.len() - 1
            });
        buffers[at] |= is_written;
        at
    }

    /// The word at `coordinates`, which are one for each of the tensor's axes.
    pub fn read<'k>(&'k self, tensor: &Tensor, coordinates: &[Value<'k>]) -> Value<'k> {
        match &tensor.storage {
            Storage::Uniform(word) => self.argument(*word),
            Storage::Memory(memory, _) => {
                let index = self.address(tensor, coordinates).id;
                self.push(Step::Load { buffer: self.buffer(memory, false), index }, Kind::Word)
            }
        }
    }

    pub fn write<'k>(&'k self, tensor: &Tensor, coordinates: &[Value<'k>], word: Value<'k>) {
        let Storage::Memory(memory, _) = &tensor.storage else {
            unreachable!("a result has memory")
        };
        let index = self.address(tensor, coordinates).id;
        self.push(
            Step::Store { buffer: self.buffer(memory, true), index, word: word.id },
            Kind::Word,
        );
    }

    fn address<'k>(&'k self, tensor: &Tensor, coordinates: &[Value<'k>]) -> Value<'k> {
        let terms = tensor.strides.iter().zip(coordinates).filter(|term| *term.0 != 0);
        terms.fold(self.count(tensor.offset), |sum, (&stride, &at)| {
            sum + at * self.argument(stride as u32)
        })
    }

    /// Where `position` is in `shape`, in row-major order.
    pub fn coordinates<'k>(&'k self, mut position: Value<'k>, shape: &[usize]) -> Vec<Value<'k>> {
        let mut coordinates = vec![position; shape.len()];
        for axis in (1..shape.len()).rev() {
            let len = self.count(shape[axis]);
            (coordinates[axis], position) = (position % len, position / len);
            coordinates[0] = position;
        }
        coordinates
    }

    pub fn when(&self, flag: Value<'_>, body: impl FnOnce()) {
        self.push(Step::If(flag.id), Kind::Word);
        body();
        self.push(Step::End, Kind::Word);
    }

    pub fn repeat<'k>(&'k self, count: Value<'k>, body: impl FnOnce(Value<'k>)) {
        body(self.push(Step::Repeat(count.id), Kind::Word));
        self.push(Step::End, Kind::Word);
    }

    /// What `count` turns of `next`, which gets the values and the turn, make of `first`.
    pub fn fold<'k, const N: usize>(
        &'k self,
        count: Value<'k>,
        first: [Value<'k>; N],
        next: impl FnOnce([Value<'k>; N], Value<'k>) -> [Value<'k>; N],
    ) -> [Value<'k>; N] {
        let cells = first.map(|value| self.push(Step::Cell(value.id), value.kind));
        let get = || cells.map(|cell| self.push(Step::Get(cell.id), cell.kind));
        self.repeat(count, |turn| {
            for (cell, value) in cells.into_iter().zip(next(get(), turn)) {
                self.push(Step::Set { cell: cell.id, value: value.id }, cell.kind);
            }
        });
        get()
    }
}

impl<'k> Value<'k> {
    pub fn apply(self, function: Function) -> Self {
        self.kernel.push(Step::Apply(function, self.id), self.kind)
    }

    fn change(self, function: Function, kind: Kind) -> Self {
        self.kernel.push(Step::Apply(function, self.id), kind)
    }

    /// The float that a word's bits are.
    pub fn float(self) -> Self {
        self.change(Function::Reinterpret, Kind::Float)
    }

    /// A float's bits, or a flag as 0 or 1.
    pub fn word(self) -> Self {
        if self.kind == Kind::Flag {
            self.select(1, 0)
        } else {
            self.change(Function::Reinterpret, Kind::Word)
        }
    }

    /// The float nearest a word, or the word that a float in range rounds down to.
    pub fn convert(self) -> Self {
        self.change(
            Function::Convert,
            if self.kind == Kind::Word { Kind::Float } else { Kind::Word },
        )
    }

    fn combine(self, operator: Operator, other: impl Term<'k>, kind: Kind) -> Self {
        let other = other.of(self.kernel);
        debug_assert_eq!(self.kind, other.kind, "{operator:?}");
        self.kernel.push(Step::Combine(operator, self.id, other.id), kind)
    }

    pub fn less(self, other: impl Term<'k>) -> Self {
        self.combine(Operator::Less, other, Kind::Flag)
    }

    pub fn less_equal(self, other: impl Term<'k>) -> Self {
        self.combine(Operator::LessEqual, other, Kind::Flag)
    }

    pub fn equal(self, other: impl Term<'k>) -> Self {
        self.combine(Operator::Equal, other, Kind::Flag)
    }

    pub fn min(self, other: impl Term<'k>) -> Self {
        self.less(other).select(self, other)
    }

    pub fn mul_add(self, factor: impl Term<'k>, term: impl Term<'k>) -> Self {
        let (factor, term) = (factor.of(self.kernel), term.of(self.kernel));
        self.kernel.push(Step::MulAdd(self.id, factor.id, term.id), Kind::Float)
    }

    /// `chosen` if this flag is set.
    pub fn select(self, chosen: impl Term<'k>, otherwise: impl Term<'k>) -> Self {
        let (chosen, otherwise) = (chosen.of(self.kernel), otherwise.of(self.kernel));
        debug_assert_eq!((self.kind, chosen.kind), (Kind::Flag, otherwise.kind));
        self.kernel.push(Step::Select(self.id, chosen.id, otherwise.id), chosen.kind)
    }
}

macro_rules! operators {
    ($($name:ident $method:ident),*) => {$(
        impl<'k, T: Term<'k>> ops::$name<T> for Value<'k> {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                self.combine(Operator::$name, other, self.kind)
            }
        }
    )*};
}

operators!(Add add, Sub sub, Mul mul, Div div, Rem rem, BitAnd bitand, BitOr bitor, BitXor bitxor, Shl shl, Shr shr);

/// Of a flag.
impl ops::Not for Value<'_> {
    type Output = Self;

    fn not(self) -> Self {
        self.apply(Function::Not)
    }
}
