//! A kernel as a list of steps. Computing with a [`Value`] appends steps to its kernel.
//!
//! Sizes, strides and offsets are arguments, so one compiled kernel serves all shapes of a rank. A
//! plan [specialises](crate::specialize) the code of a large task for its sizes.

use std::cell::RefCell;
use std::ops;

/// The threads of a cube, which share memory and barriers. CUDA calls it a block.
pub(crate) const CUBE_THREADS: usize = 256;
/// The most iterations that a thread makes of a loop. Mesa's driver stops a thread after 65,535 in
/// all.
pub(crate) const LONGEST_LOOP: usize = 1 << 13;

/// The type of a value. There are no signed integers, since their overflow is undefined in CUDA.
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
    /// Converts the value to the step's kind.
    Convert,
    /// Reads the bits as the step's kind.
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
    /// A constant with these bits. A float must be finite.
    Literal(u32),
    /// A word that is fixed with the plan, but is not part of the code.
    Argument(usize),
    /// A word that is passed at each launch.
    Parameter(usize),
    /// The number of the cube.
    Cube,
    /// The number of the thread in its cube.
    Unit,
    Apply(Function, Id),
    Combine(Operator, Id, Id),
    MulAdd(Id, Id, Id),
    Select(Id, Id, Id),
    /// Loads the word at an index. In a buffer, an index out of range gives 0.
    Load(Area, Id),
    /// Stores a word: the first operand is the index, and the second is the word.
    Store(Area, Id, Id),
    /// Waits for all threads of the cube, whose writes to shared memory can then be read.
    Barrier,
    /// The same for their writes to buffers.
    BufferBarrier,
    /// A variable with this initial value.
    Cell(Id),
    Get(Id),
    Set {
        cell: Id,
        value: Id,
    },
    /// Runs the steps up to its `End` if a flag is set.
    If(Id),
    /// Runs the steps up to its `End` this many times. Its value is the iteration's number.
    Repeat(Id),
    End,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Area {
    /// An index into the kernel's buffers.
    Buffer(usize),
    /// The same, where the plan has proved that every index is in range.
    UncheckedBuffer(usize),
    /// The cube's own memory.
    Shared,
}

impl Step {
    /// The step as it appears in another kernel, where values and buffers have these new numbers.
    pub fn renumbered(self, ids: &[Id], buffers: &[usize]) -> Self {
        let moved = |area| match area {
            Area::Buffer(buffer) => Area::Buffer(buffers[buffer]),
            Area::UncheckedBuffer(buffer) => Area::UncheckedBuffer(buffers[buffer]),
            Area::Shared => Area::Shared,
        };
        match self {
            Self::Apply(function, x) => Self::Apply(function, ids[x]),
            Self::Combine(operator, x, y) => Self::Combine(operator, ids[x], ids[y]),
            Self::MulAdd(x, y, z) => Self::MulAdd(ids[x], ids[y], ids[z]),
            Self::Select(flag, x, y) => Self::Select(ids[flag], ids[x], ids[y]),
            Self::Load(area, index) => Self::Load(moved(area), ids[index]),
            Self::Store(area, index, word) => Self::Store(moved(area), ids[index], ids[word]),
            Self::Cell(first) => Self::Cell(ids[first]),
            Self::Get(cell) => Self::Get(ids[cell]),
            Self::Set { cell, value } => Self::Set { cell: ids[cell], value: ids[value] },
            Self::If(flag) => Self::If(ids[flag]),
            Self::Repeat(count) => Self::Repeat(ids[count]),
            Self::Literal(_) | Self::Argument(_) | Self::Parameter(_) => self,
            Self::Cube | Self::Unit | Self::Barrier | Self::BufferBarrier | Self::End => self,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Code {
    pub steps: Vec<(Step, Kind)>,
    /// Whether each buffer is written.
    pub buffers: Vec<bool>,
    /// The words of shared memory.
    pub shared: usize,
}

impl Code {
    /// How many parameters the code takes.
    pub fn parameters(&self) -> usize {
        let needs = |step| if let Step::Parameter(index) = step { index + 1 } else { 0 };
        self.steps.iter().map(|&(step, _)| needs(step)).max().unwrap_or(0)
    }
}

/// How a kernel uses one of a program's slots.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Access {
    pub slot: usize,
    pub is_read: bool,
    pub is_written: bool,
    /// Whether the threads divide the slot's words among them, and no thread touches another's.
    pub is_own: bool,
}

#[derive(Clone, Copy)]
pub(crate) enum Argument {
    /// An element of an array.
    Data(u32),
    /// A length, a stride or another number that follows from shapes.
    Size(u32),
    /// An offset from the start of `slot`, whose place in its buffer is not known yet.
    Offset { slot: usize, words: u32 },
}

/// A kernel under construction.
#[derive(Default)]
pub(crate) struct Kernel {
    pub code: RefCell<Code>,
    /// How each of the code's buffers is used.
    pub accesses: RefCell<Vec<Access>>,
    pub arguments: RefCell<Vec<Argument>>,
}

#[derive(Clone, Copy)]
pub(crate) struct Value<'k> {
    pub kernel: &'k Kernel,
    pub id: Id,
    kind: Kind,
}

/// A value, or a literal that becomes a value.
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
            // WGSL has no literals for infinity and NaN.
            false => kernel.argument(self.to_bits()).float(),
        }
    }
}

impl Kernel {
    pub fn push(&self, step: Step, kind: Kind) -> Value<'_> {
        let steps = &mut self.code.borrow_mut().steps;
        steps.push((step, kind));
        Value { kernel: self, id: steps.len() - 1, kind }
    }

    /// Appends `code`, with `buffers` in place of its own. A step for which `substitute` gives a
    /// value is replaced by that value.
    pub fn splice<'k>(
        &'k self,
        code: &Code,
        buffers: &[usize],
        substitute: impl Fn(Step) -> Option<Value<'k>>,
    ) {
        self.share(code.shared);
        let mut ids = Vec::with_capacity(code.steps.len());
        for &(step, kind) in &code.steps {
            let own = || self.push(step.renumbered(&ids, buffers), kind);
            ids.push(substitute(step).unwrap_or_else(own).id);
        }
    }

    /// The number of the cube, and of the thread in it.
    pub fn cube_and_unit(&self) -> [Value<'_>; 2] {
        [Step::Cube, Step::Unit].map(|step| self.push(step, Kind::Word))
    }

    pub fn parameter(&self, index: usize) -> Value<'_> {
        self.push(Step::Parameter(index), Kind::Word)
    }

    pub fn take_argument(&self, argument: Argument) -> Value<'_> {
        let mut arguments = self.arguments.borrow_mut();
        arguments.push(argument);
        self.push(Step::Argument(arguments.len() - 1), Kind::Word)
    }

    pub fn argument(&self, word: u32) -> Value<'_> {
        self.take_argument(Argument::Data(word))
    }

    pub fn count(&self, count: usize) -> Value<'_> {
        self.take_argument(Argument::Size(count as u32))
    }

    /// The buffer through which to make `access`.
    pub fn buffer(&self, access: Access) -> usize {
        let mut accesses = self.accesses.borrow_mut();
        let mut code = self.code.borrow_mut();
        let at = accesses.iter().position(|known| known.slot == access.slot).unwrap_or_else(|| {
            accesses.push(access);
            code.buffers.push(false);
            accesses.len() - 1
        });
        accesses[at].is_read |= access.is_read;
        accesses[at].is_written |= access.is_written;
        accesses[at].is_own &= access.is_own;
        code.buffers[at] = accesses[at].is_written;
        at
    }

    /// Gives each cube at least this many words of shared memory.
    pub fn share(&self, words: usize) {
        let shared = &mut self.code.borrow_mut().shared;
        *shared = words.max(*shared);
    }

    pub fn load<'k>(&'k self, area: Area, index: Value<'k>) -> Value<'k> {
        self.push(Step::Load(area, index.id), Kind::Word)
    }

    pub fn store(&self, area: Area, index: Value<'_>, word: Value<'_>) {
        self.push(Step::Store(area, index.id, word.id), Kind::Word);
    }

    /// Adds a barrier, which every thread of a cube must reach.
    pub fn barrier(&self) {
        self.push(Step::Barrier, Kind::Word);
    }

    /// Where `position` is in `shape`, in row-major order.
    pub fn coordinates<'k>(&'k self, mut position: Value<'k>, shape: &[usize]) -> Vec<Value<'k>> {
        let mut coordinates = vec![position; shape.len()];
        for axis in (1..shape.len()).rev() {
            let len = self.count(shape[axis]);
            coordinates[axis] = position % len;
            position = position / len;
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

    /// Starts from `first`, and applies `next` to the values and the iteration's number `count`
    /// times.
    pub fn fold<'k, const N: usize>(
        &'k self,
        count: Value<'k>,
        first: [Value<'k>; N],
        next: impl FnOnce([Value<'k>; N], Value<'k>) -> [Value<'k>; N],
    ) -> [Value<'k>; N] {
        let array = |values: Vec<Value<'k>>| std::array::from_fn(|at| values[at]);
        array(
            self.fold_all(count, &first, |values, iteration| next(array(values), iteration).into()),
        )
    }

    /// Like [`Self::fold`], for any number of values.
    pub fn fold_all<'k>(
        &'k self,
        count: Value<'k>,
        first: &[Value<'k>],
        next: impl FnOnce(Vec<Value<'k>>, Value<'k>) -> Vec<Value<'k>>,
    ) -> Vec<Value<'k>> {
        // CubeCL assumes that a cell is the same on all threads until it learns otherwise, and then
        // analyses the kernel again for each value that depends on the cell, which takes seconds.
        // A choice between equal values tells it at once, and a GPU's compiler removes the choice.
        let is_first_unit = self.push(Step::Unit, Kind::Word).equal(0);
        let cell =
            |&it: &Value<'k>| self.push(Step::Cell(is_first_unit.select(it, it).id), it.kind);
        let cells: Vec<_> = first.iter().map(cell).collect();
        let get = || cells.iter().map(|cell| self.push(Step::Get(cell.id), cell.kind)).collect();
        self.repeat(count, |iteration| {
            for (cell, value) in cells.iter().zip(next(get(), iteration)) {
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

    /// The value's bits, if it is a literal.
    pub fn literal(self) -> Option<u32> {
        match self.kernel.code.borrow().steps[self.id].0 {
            Step::Literal(bits) => Some(bits),
            _ => None,
        }
    }

    fn change(self, function: Function, kind: Kind) -> Self {
        match (function, self.literal()) {
            // CubeCL's C++ for the bits of a literal does not compile.
            (Function::Reinterpret, Some(bits)) if kind == Kind::Float => {
                f32::from_bits(bits).of(self.kernel)
            }
            (Function::Reinterpret, Some(bits)) => bits.of(self.kernel),
            _ => self.kernel.push(Step::Apply(function, self.id), kind),
        }
    }

    /// The float that has this word's bits.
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
        let factor = factor.of(self.kernel);
        let term = term.of(self.kernel);
        self.kernel.push(Step::MulAdd(self.id, factor.id, term.id), Kind::Float)
    }

    /// `chosen` if this flag is set, and otherwise `otherwise`.
    pub fn select(self, chosen: impl Term<'k>, otherwise: impl Term<'k>) -> Self {
        let chosen = chosen.of(self.kernel);
        let otherwise = otherwise.of(self.kernel);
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

/// Negates a flag.
impl ops::Not for Value<'_> {
    type Output = Self;

    fn not(self) -> Self {
        self.apply(Function::Not)
    }
}
