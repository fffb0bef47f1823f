//! Encodes instructions, and sets the conventions that every emitted function follows.
//!
//! `rdi` points to the table of slots, `rsi` to the constants and `rsp` to the frame. `rax` and
//! vector register 15 are scratch registers, which hold nothing from one operation to the next.

use std::collections::HashMap;

use iced_x86::{Code, Encoder, IcedError, Instruction, MemoryOperand, Register};

use super::opcodes::{LOAD, Opcode, STORE, XOR};
use crate::view::Slot;

/// A vector register's number.
pub(super) type Vector = u8;
pub(super) const SPARE: Vector = 15;

/// The frame has room for this many spilled vectors, followed by the loop counters. The frame is
/// smaller than a page, so that it cannot step over the stack's guard page.
pub(super) const SPILLS: usize = 56;
pub(super) const COUNTERS: usize = 8;
const COUNTERS_AT: usize = 64 * SPILLS;
const SAVED_STACK_AT: usize = COUNTERS_AT + 8 * COUNTERS;
const FRAME: usize = SAVED_STACK_AT + 8;

const CALLEE_SAVED: [Register; 6] =
    [Register::RBX, Register::RBP, Register::R12, Register::R13, Register::R14, Register::R15];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Width {
    Ymm,
    Zmm,
}

impl Width {
    pub fn lanes(self) -> usize {
        if self == Self::Ymm { 8 } else { 16 }
    }

    /// All vector registers except [`SPARE`].
    pub fn registers(self) -> impl DoubleEndedIterator<Item = Vector> {
        (0..2 * self.lanes() as Vector).filter(|&register| register != SPARE)
    }

    /// Whether the processor has VNNI at this width. A processor with AVX-512 leaves it out of its
    /// AVX2 level, which stands in for older processors.
    pub fn has_vnni(self) -> bool {
        match self {
            Self::Ymm => {
                is_x86_feature_detected!("avxvnni") && !is_x86_feature_detected!("avx512f")
            }
            Self::Zmm => is_x86_feature_detected!("avx512vnni"),
        }
    }

    /// The width to use for `len` elements, since wider vectors than they need would only be
    /// slower.
    pub fn for_len(self, len: usize) -> Self {
        if len <= Self::Ymm.lanes() { Self::Ymm } else { self }
    }
}

/// One word in every lane of the widest vector.
#[derive(Clone, Copy)]
#[repr(C, align(64))]
pub(super) struct Splat([u32; 16]);

/// An instruction's last operand.
#[derive(Clone, Copy)]
pub(super) enum Source {
    Register(Vector),
    Memory(MemoryOperand),
}

pub(super) struct Assembler {
    encoder: Encoder,
    len: usize,
    constants: Vec<Splat>,
    positions: HashMap<u32, usize>,
    /// The width of the vectors in the current step.
    pub width: Width,
}

pub(super) fn xmm(register: Vector) -> Register {
    Register::XMM0 + u32::from(register)
}

pub(super) fn at(base: Register, offset: i64) -> MemoryOperand {
    MemoryOperand::with_base_displ_size(base, offset, u32::from(offset != 0))
}

impl Assembler {
    pub fn new() -> Self {
        Self {
            encoder: Encoder::new(64),
            len: 0,
            constants: Vec::new(),
            positions: HashMap::new(),
            width: Width::Ymm,
        }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn truncate(&mut self, len: usize) {
        let mut bytes = self.encoder.take_buffer();
        bytes.truncate(len);
        self.encoder.set_buffer(bytes);
        self.len = len;
    }

    pub fn finish(mut self) -> (Vec<u8>, Vec<Splat>) {
        (self.encoder.take_buffer(), self.constants)
    }

    #[track_caller]
    pub fn put(&mut self, instruction: Result<Instruction, IcedError>) {
        let encoded = instruction.and_then(|it| self.encoder.encode(&it, self.len as u64));
        self.len += encoded.expect("the operands suit the instruction");
    }

    /// Writes an instruction under a mask register. With `clears`, the other lanes become zero.
    pub fn put_masked(
        &mut self,
        instruction: Result<Instruction, IcedError>,
        mask: Register,
        clears: bool,
    ) {
        self.put(instruction.map(|mut instruction| {
            instruction.set_op_mask(mask);
            instruction.set_zeroing_masking(clears);
            instruction
        }));
    }

    /// Writes a function's prologue, and returns its offset.
    pub fn begin_function(&mut self) -> usize {
        let start = self.len;
        CALLEE_SAVED
            .into_iter()
            .for_each(|saved| self.put(Instruction::with1(Code::Push_r64, saved)));
        self.put(Instruction::with2(Code::Mov_r64_rm64, Register::RAX, Register::RSP));
        self.add(Register::RSP, -(FRAME as i64));
        self.put(Instruction::with2(Code::And_rm64_imm8, Register::RSP, -64));
        self.put(Instruction::with2(
            Code::Mov_rm64_r64,
            at(Register::RSP, SAVED_STACK_AT as i64),
            Register::RAX,
        ));
        start
    }

    pub fn end_function(&mut self) {
        self.put(Instruction::with2(
            Code::Mov_r64_rm64,
            Register::RSP,
            at(Register::RSP, SAVED_STACK_AT as i64),
        ));
        CALLEE_SAVED
            .into_iter()
            .rev()
            .for_each(|saved| self.put(Instruction::with1(Code::Pop_r64, saved)));
        self.put(Ok(Instruction::with(Code::VEX_Vzeroupper)));
        self.put(Ok(Instruction::with(Code::Retnq)));
    }

    pub fn constant(&mut self, word: u32) -> MemoryOperand {
        let position = *self.positions.entry(word).or_insert_with(|| {
            self.constants.push(Splat([word; 16]));
            self.constants.len() - 1
        });
        at(Register::RSI, (position * size_of::<Splat>()) as i64)
    }

    pub fn spill_place(index: usize) -> MemoryOperand {
        at(Register::RSP, 64 * index as i64)
    }

    pub fn load_pointer(&mut self, to: Register, slot: Slot) {
        self.put(Instruction::with2(Code::Mov_r64_rm64, to, at(Register::RDI, 8 * slot.0 as i64)));
    }

    pub fn load_address(&mut self, to: Register, of: MemoryOperand) {
        self.put(Instruction::with2(Code::Lea_r64_m, to, of));
    }

    pub fn set(&mut self, register: Register, value: usize) {
        self.put(Instruction::with2(Code::Mov_rm64_imm32, register, value as i32));
    }

    pub fn add(&mut self, register: Register, amount: i64) {
        let code =
            if i8::try_from(amount).is_ok() { Code::Add_rm64_imm8 } else { Code::Add_rm64_imm32 };
        if amount != 0 {
            self.put(Instruction::with2(code, register, amount as i32));
        }
    }

    /// Starts a loop of `count` iterations, at least one, at this nesting `depth`. Returns the
    /// offset of its body.
    pub fn begin_loop(&mut self, depth: usize, count: usize) -> usize {
        self.put(Instruction::with2(Code::Mov_rm64_imm32, Self::counter(depth), count as i32));
        self.len
    }

    pub fn end_loop(&mut self, depth: usize, top: usize) {
        self.put(Instruction::with2(Code::Sub_rm64_imm8, Self::counter(depth), 1));
        self.jump_unless_zero(top);
    }

    pub fn jump_unless_zero(&mut self, to: usize) {
        self.put(Instruction::with_branch(Code::Jne_rel32_64, to as u64));
    }

    fn counter(depth: usize) -> MemoryOperand {
        at(Register::RSP, (COUNTERS_AT + 8 * depth) as i64)
    }

    pub fn code(&self, opcode: Opcode) -> Code {
        opcode.0[self.width as usize]
    }

    pub fn vector(&self, register: Vector) -> Register {
        [Register::YMM0, Register::ZMM0][self.width as usize] + u32::from(register)
    }

    /// `to = opcode(source)`.
    pub fn unary(&mut self, opcode: Opcode, to: Vector, source: Source, immediate: Option<u8>) {
        let code = self.code(opcode);
        let to = self.vector(to);
        self.put(match (source, immediate.map(u32::from)) {
            (Source::Register(from), None) => Instruction::with2(code, to, self.vector(from)),
            (Source::Register(from), Some(it)) => {
                Instruction::with3(code, to, self.vector(from), it)
            }
            (Source::Memory(from), None) => Instruction::with2(code, to, from),
            (Source::Memory(from), Some(it)) => Instruction::with3(code, to, from, it),
        });
    }

    /// `to = opcode(left, right)`. A comparison gives all ones where it holds.
    pub fn binary(
        &mut self,
        opcode: Opcode,
        to: Vector,
        left: Vector,
        right: Source,
        immediate: Option<u8>,
    ) {
        let code = self.code(opcode);
        let to = self.vector(to);
        let left = self.vector(left);
        let gives_a_mask = self.width == Width::Zmm && opcode.compares();
        let first = if gives_a_mask { Register::K1 } else { to };
        self.put(match (right, immediate.map(u32::from)) {
            (Source::Register(right), None) => {
                Instruction::with3(code, first, left, self.vector(right))
            }
            (Source::Register(right), Some(it)) => {
                Instruction::with4(code, first, left, self.vector(right), it)
            }
            (Source::Memory(right), None) => Instruction::with3(code, first, left, right),
            (Source::Memory(right), Some(it)) => Instruction::with4(code, first, left, right, it),
        });
        if gives_a_mask {
            self.put(Instruction::with2(Code::EVEX_Vpmovm2d_zmm_kr, to, Register::K1));
        }
    }

    /// `to = if mask { chosen } else { otherwise }`.
    pub fn select(&mut self, to: Vector, mask: Vector, chosen: Source, otherwise: Vector) {
        let [to, mask, otherwise] = [to, mask, otherwise].map(|it| self.vector(it));
        if self.width == Width::Ymm {
            let code = Code::VEX_Vblendvps_ymm_ymm_ymmm256_ymm;
            return self.put(match chosen {
                Source::Register(chosen) => {
                    Instruction::with4(code, to, otherwise, self.vector(chosen), mask)
                }
                Source::Memory(chosen) => Instruction::with4(code, to, otherwise, chosen, mask),
            });
        }
        let code = Code::EVEX_Vblendmps_zmm_k1z_zmm_zmmm512b32;
        self.put(Instruction::with2(Code::EVEX_Vpmovd2m_kr_zmm, Register::K1, mask));
        let blend = match chosen {
            Source::Register(chosen) => {
                Instruction::with3(code, to, otherwise, self.vector(chosen))
            }
            Source::Memory(chosen) => Instruction::with3(code, to, otherwise, chosen),
        };
        self.put_masked(blend, Register::K1, false);
    }

    pub fn copy(&mut self, to: Vector, from: Source) {
        if !matches!(from, Source::Register(same) if same == to) {
            self.unary(LOAD, to, from, None);
        }
    }

    pub fn store_vector(&mut self, to: MemoryOperand, from: Vector) {
        self.put(Instruction::with2(self.code(STORE), to, self.vector(from)));
    }

    pub fn clear(&mut self, register: Vector) {
        self.binary(XOR, register, register, Source::Register(register), None);
    }
}
