//! Translates a kernel's steps to CubeCL's instructions.

use cubecl::ir::{
    Arithmetic, BinaryOperator, Bitwise, Branch, Builtin, Comparison, ConstantValue, ElemType,
    FloatKind, FmaOperator, If, IndexAssignOperator, IndexOperator, Instruction, Operation,
    Operator as Cube, RangeLoop, Scope, Select, StorageType, Synchronization, Type, UIntKind,
    UnaryOperator, Variable,
};
use cubecl::prelude::{CubeDim, KernelBuilder, KernelDefinition, KernelSettings};

use crate::code::{Area, CUBE_THREADS, Code, Function, Kind, Operator, Step};

pub(super) const WORD: StorageType = StorageType::Scalar(ElemType::UInt(UIntKind::U32));

pub(super) fn cube_dim() -> CubeDim {
    CubeDim::new_1d(CUBE_THREADS as u32)
}

pub(super) fn settings() -> KernelSettings {
    KernelSettings::default().cube_dim(cube_dim()).kernel_name("keyfold")
}

fn type_of(kind: Kind) -> Type {
    Type::new(match kind {
        Kind::Flag => ElemType::Bool.into(),
        Kind::Word => WORD,
        Kind::Float => ElemType::Float(FloatKind::F32).into(),
    })
}

pub(super) fn translate(code: &Code) -> KernelDefinition {
    let mut builder = KernelBuilder::default();
    settings().address_type.register(&mut builder.scope);
    let buffer = |&is_written: &bool| match is_written {
        true => *builder.output_array(WORD.into()),
        false => *builder.input_array(WORD.into()),
    };
    let buffers = code.buffers.iter().map(buffer).collect();
    // Each parameter is read once, since a software driver would load it again at every use.
    let parameter = |_| {
        let given = *builder.scalar(WORD);
        let held = *builder.scope.create_local(WORD.into());
        builder.scope.register(Instruction::new(Operation::Copy(given), held));
        held
    };
    let parameters = (0..code.parameters()).map(parameter).collect();
    // With this alignment, four neighbouring words can be one load.
    let shared = (code.shared > 0)
        .then(|| *builder.scope.create_shared_array(Type::new(WORD), code.shared, Some(16)));
    Translation { steps: &code.steps, buffers, shared, parameters, values: Vec::new() }
        .block(&mut builder.scope);
    builder.build(settings())
}

struct Translation<'a> {
    steps: &'a [(Step, Kind)],
    buffers: Vec<Variable>,
    shared: Option<Variable>,
    parameters: Vec<Variable>,
    /// The value of each step so far.
    values: Vec<Variable>,
}

impl Translation<'_> {
    /// Translates steps up to the end of the block or of the kernel.
    fn block(&mut self, scope: &mut Scope) {
        let zero = Variable::constant(ConstantValue::UInt(0), WORD);
        while let Some(&(step, kind)) = self.steps.get(self.values.len()) {
            match step {
                Step::End => return self.values.push(zero),
                Step::Barrier => {
                    scope.register(Synchronization::SyncCube);
                    self.values.push(zero);
                }
                Step::BufferBarrier => {
                    scope.register(Synchronization::SyncStorage);
                    self.values.push(zero);
                }
                Step::If(flag) => {
                    let mut inner = scope.child();
                    self.values.push(zero);
                    self.block(&mut inner);
                    scope.register(Branch::If(Box::new(If {
                        cond: self.values[flag],
                        scope: inner,
                    })));
                }
                Step::Repeat(count) => {
                    let mut inner = scope.child();
                    let i = *inner.create_local_restricted(WORD.into());
                    self.values.push(i);
                    self.block(&mut inner);
                    let looping = RangeLoop {
                        i,
                        start: zero,
                        end: self.values[count],
                        step: None,
                        inclusive: false,
                        scope: inner,
                    };
                    scope.register(Branch::RangeLoop(Box::new(looping)));
                }
                _ => {
                    let value = self.value(scope, step, kind);
                    self.values.push(value);
                }
            }
        }
    }

    fn list(&self, area: Area) -> Variable {
        match area {
            Area::Buffer(buffer) | Area::UncheckedBuffer(buffer) => self.buffers[buffer],
            Area::Shared => self.shared.expect("the kernel has asked for it"),
        }
    }

    fn value(&self, scope: &mut Scope, step: Step, kind: Kind) -> Variable {
        let values = &self.values;
        let ty = type_of(kind);
        let (operation, target): (Operation, _) = match step {
            Step::Literal(bits) if kind == Kind::Float => {
                return Variable::constant(ConstantValue::Float(f32::from_bits(bits).into()), ty);
            }
            Step::Literal(word) => return Variable::constant(ConstantValue::UInt(word.into()), ty),
            Step::Argument(_) => unreachable!("a launch reads them from its plan's table"),
            Step::Parameter(index) => return self.parameters[index],
            Step::Cube => return Variable::builtin(Builtin::CubePos, WORD),
            Step::Unit => return Variable::builtin(Builtin::UnitPosX, WORD),
            Step::Apply(function, x) => (apply(function, UnaryOperator { input: values[x] }), None),
            Step::Combine(operator, x, y) => {
                (combine(operator, kind, BinaryOperator { lhs: values[x], rhs: values[y] }), None)
            }
            Step::MulAdd(a, b, c) => (
                Arithmetic::Fma(FmaOperator { a: values[a], b: values[b], c: values[c] }).into(),
                None,
            ),
            Step::Select(flag, x, y) => (
                Cube::Select(Select { cond: values[flag], then: values[x], or_else: values[y] })
                    .into(),
                None,
            ),
            Step::Load(area, index) => {
                let load = IndexOperator {
                    list: self.list(area),
                    index: values[index],
                    vector_size: 0,
                    unroll_factor: 1,
                };
                let is_checked = !matches!(area, Area::UncheckedBuffer(_));
                let load = if is_checked { Cube::Index(load) } else { Cube::UncheckedIndex(load) };
                (load.into(), None)
            }
            Step::Store(area, index, word) => {
                let store = IndexAssignOperator {
                    index: values[index],
                    value: values[word],
                    vector_size: 0,
                    unroll_factor: 1,
                };
                let store = match area {
                    Area::UncheckedBuffer(_) => Cube::UncheckedIndexAssign(store),
                    _ => Cube::IndexAssign(store),
                };
                (store.into(), Some(self.list(area)))
            }
            // A cell is restricted, since CubeCL would reuse a plain local as soon as it is
            // dropped.
            Step::Cell(first) => {
                let cell = *scope.create_local_restricted(ty);
                scope.add_local_mut(cell);
                (Operation::Copy(values[first]), Some(cell))
            }
            Step::Get(cell) => (Operation::Copy(values[cell]), None),
            Step::Set { cell, value } => (Operation::Copy(values[value]), Some(values[cell])),
            Step::If(_) | Step::Repeat(_) | Step::End | Step::Barrier | Step::BufferBarrier => {
                unreachable!("it has no value")
            }
        };
        let target = target.unwrap_or_else(|| *scope.create_local(ty));
        scope.register(Instruction::new(operation, target));
        target
    }
}

fn apply(function: Function, x: UnaryOperator) -> Operation {
    match function {
        Function::Not => Cube::Not(x).into(),
        Function::Floor => Arithmetic::Floor(x).into(),
        Function::Round => Arithmetic::Round(x).into(),
        Function::Sqrt => Arithmetic::Sqrt(x).into(),
        Function::Sin => Arithmetic::Sin(x).into(),
        Function::Cos => Arithmetic::Cos(x).into(),
        Function::Convert => Cube::Cast(x).into(),
        Function::Reinterpret => Cube::Reinterpret(x).into(),
    }
}

fn combine(operator: Operator, kind: Kind, pair: BinaryOperator) -> Operation {
    match operator {
        Operator::Add => Arithmetic::Add(pair).into(),
        Operator::Sub => Arithmetic::Sub(pair).into(),
        Operator::Mul => Arithmetic::Mul(pair).into(),
        Operator::Div => Arithmetic::Div(pair).into(),
        Operator::Rem => Arithmetic::Modulo(pair).into(),
        Operator::BitAnd if kind == Kind::Flag => Cube::And(pair).into(),
        Operator::BitOr if kind == Kind::Flag => Cube::Or(pair).into(),
        Operator::BitAnd => Bitwise::BitwiseAnd(pair).into(),
        Operator::BitOr => Bitwise::BitwiseOr(pair).into(),
        Operator::BitXor => Bitwise::BitwiseXor(pair).into(),
        Operator::Shl => Bitwise::ShiftLeft(pair).into(),
        Operator::Shr => Bitwise::ShiftRight(pair).into(),
        Operator::Less => Comparison::Lower(pair).into(),
        Operator::LessEqual => Comparison::LowerEqual(pair).into(),
        Operator::Equal => Comparison::Equal(pair).into(),
    }
}
