//! Gives registers to a block's values while it is assembled. When registers run out, the value
//! whose next use is furthest away goes to the stack.

use smallvec::SmallVec;

use super::assembler::{Assembler, SPILLS, Source, Vector};
use super::block::{Block, Op, Value};
use super::opcodes::{FUSED_132, FUSED_213, FUSED_231};

/// Where a value can be found in memory.
#[derive(Clone, Copy, PartialEq)]
enum Memory {
    Nowhere,
    /// At the address of the load or the constant that defines it.
    Origin,
    Spilled(usize),
}

struct Allocator<'a> {
    assembler: &'a mut Assembler,
    ops: &'a [Op],
    /// For each value, the operations that have yet to read it, in reverse order.
    uses: Vec<SmallVec<[usize; 4]>>,
    registers: Vec<Option<Vector>>,
    memory: Vec<Memory>,
    holders: [Option<Value>; 32],
    reserved: &'a [Vector],
    free: Vec<Vector>,
    free_spills: Vec<usize>,
    now: usize,
}

impl Block {
    /// Writes the block's instructions. Only [`Op::Keep`] changes a `reserved` register. Returns
    /// `None` if the stack has no room for the spills.
    pub fn assemble(&self, assembler: &mut Assembler, reserved: &[Vector]) -> Option<()> {
        let ops = &self.ops[..];
        let mut uses = vec![SmallVec::new(); ops.len()];
        let is_live = |uses: &[SmallVec<_>], at: usize| {
            matches!(ops[at], Op::Store(..) | Op::Keep(..)) || !uses[at].is_empty()
        };
        for at in (0..ops.len()).rev() {
            if is_live(&uses, at) {
                ops[at].operands().iter().for_each(|&value| uses[value].push(at));
            }
        }
        let live: Vec<usize> = (0..ops.len()).filter(|&at| is_live(&uses, at)).collect();
        let mut allocator = Allocator {
            free: assembler.width.registers().rev().filter(|it| !reserved.contains(it)).collect(),
            assembler,
            ops,
            uses,
            registers: vec![None; ops.len()],
            memory: vec![Memory::Nowhere; ops.len()],
            holders: [None; 32],
            reserved,
            free_spills: (0..SPILLS).rev().collect(),
            now: 0,
        };
        for &value in &live {
            if let Op::Given(register) = ops[value] {
                allocator.free.retain(|&other| other != register);
                allocator.hold(value, register);
            }
        }
        live.into_iter().try_for_each(|at| allocator.assemble(at))
    }
}

impl Allocator<'_> {
    fn assemble(&mut self, at: usize) -> Option<()> {
        self.now = at;
        match self.ops[at] {
            Op::Given(_) => {}
            Op::Constant(_) => self.memory[at] = Memory::Origin,
            Op::Load(ref lanes) => {
                // A load cannot be put off past a store, since a result may overwrite its operand.
                let is_store = |op: &Op| matches!(op, Op::Store(..));
                let can_wait = !self.ops[at..self.uses[at][0]].iter().any(is_store);
                self.memory[at] = Memory::Origin;
                if !can_wait {
                    let to = self.take_register()?;
                    self.assembler.load(to, lanes);
                    self.hold(at, to);
                    self.memory[at] = Memory::Nowhere;
                }
            }
            Op::Store(ref lanes, value) => {
                let from = self.in_register(value)?;
                self.assembler.store(lanes, from);
                self.release();
            }
            Op::Keep(register, value) => {
                let from = self.in_register(value)?;
                self.assembler.copy(register, Source::Register(from));
                self.release();
            }
            Op::Unary(opcode, x, immediate) => {
                self.prepare_source(x)?;
                let (to, x) = self.result_and_source(x)?;
                self.assembler.unary(opcode, to, x, immediate);
            }
            Op::Binary(opcode, [mut x, mut y], immediate) => {
                if opcode.commutes() && self.registers[x].is_none() && self.is_operand(x) {
                    (x, y) = (y, x);
                }
                let x = self.in_register(x)?;
                self.prepare_source(y)?;
                let (to, y) = self.result_and_source(y)?;
                self.assembler.binary(opcode, to, x, y, immediate);
            }
            Op::Select([mask, chosen, otherwise]) => {
                let [mask, otherwise] = [self.in_register(mask)?, self.in_register(otherwise)?];
                self.prepare_source(chosen)?;
                let (to, chosen) = self.result_and_source(chosen)?;
                self.assembler.select(to, mask, chosen, otherwise);
            }
            Op::Fused(operands) => self.fused(operands)?,
        }
        Some(())
    }

    /// A multiply-add overwrites one of its operands, and can read one other operand from memory.
    fn fused(&mut self, [mut x, mut y, z]: [Value; 3]) -> Option<()> {
        if !self.frees_register(x) && (self.frees_register(y) || self.registers[y].is_none()) {
            (x, y) = (y, x);
        }
        let (opcode, overwritten, second, third) = match () {
            () if self.frees_register(z) && !self.frees_register(x) => (FUSED_231, z, y, x),
            () if self.registers[z].is_some() => (FUSED_132, x, z, y),
            () => (FUSED_213, x, y, z),
        };
        let second = self.in_register(second)?;
        self.prepare_source(third)?;
        let to = match self.registers[overwritten].filter(|_| self.frees_register(overwritten)) {
            Some(own) => own,
            None => {
                let to = self.take_register()?;
                self.fetch(to, overwritten);
                to
            }
        };
        let third = self.source(third);
        self.assembler.binary(opcode, to, second, third, None);
        self.release();
        self.free.retain(|&other| other != to);
        self.hold(self.now, to);
        Some(())
    }

    /// Whether an instruction could read `value` directly from memory.
    fn is_operand(&self, value: Value) -> bool {
        match (self.memory[value], &self.ops[value]) {
            (Memory::Origin, Op::Load(lanes)) => lanes.is_full_vector(self.assembler.width),
            (memory, _) => memory != Memory::Nowhere,
        }
    }

    /// Loads `value` unless it can be read from memory. A value with further uses is loaded anyway
    /// if registers are plentiful.
    fn prepare_source(&mut self, value: Value) -> Option<()> {
        let is_worth_holding = self.uses[value].len() > 1 && self.free.len() > 1;
        if !self.is_operand(value) || is_worth_holding {
            self.in_register(value)?;
        }
        Some(())
    }

    /// Picks the result's register, which may be that of a dead operand, and locates the operand
    /// `last`.
    fn result_and_source(&mut self, last: Value) -> Option<(Vector, Source)> {
        let frees_any = self.ops[self.now].operands().iter().any(|&it| self.frees_register(it));
        let spare =
            if self.free.is_empty() && !frees_any { Some(self.take_register()?) } else { None };
        let source = self.source(last);
        self.release();
        let to = spare.or_else(|| self.free.pop())?;
        self.hold(self.now, to);
        Some((to, source))
    }

    /// Whether the current operation is the last to read `value`, and so frees its register.
    fn frees_register(&self, value: Value) -> bool {
        self.uses[value][0] == self.now
            && self.registers[value].is_some_and(|it| !self.reserved.contains(&it))
    }

    fn source(&mut self, value: Value) -> Source {
        Source::Memory(match (self.registers[value], self.memory[value], &self.ops[value]) {
            (Some(register), ..) => return Source::Register(register),
            (_, Memory::Spilled(place), _) => Assembler::spill_place(place),
            (_, Memory::Origin, Op::Constant(word)) => self.assembler.constant(*word),
            (_, Memory::Origin, Op::Load(lanes)) => self.assembler.address_of(lanes),
            _ => unreachable!("a value that is still needed is somewhere"),
        })
    }

    fn fetch(&mut self, to: Vector, value: Value) {
        match (self.registers[value], self.memory[value], &self.ops[value]) {
            (None, Memory::Origin, Op::Load(lanes)) => self.assembler.load(to, lanes),
            _ => {
                let from = self.source(value);
                self.assembler.copy(to, from);
            }
        }
    }

    fn in_register(&mut self, value: Value) -> Option<Vector> {
        if self.registers[value].is_none() {
            let to = self.take_register()?;
            self.fetch(to, value);
            self.hold(value, to);
        }
        self.registers[value]
    }

    fn hold(&mut self, value: Value, register: Vector) {
        self.registers[value] = Some(register);
        self.holders[usize::from(register)] = Some(value);
    }

    /// Takes a register out of `free`, or frees one by evicting its value.
    fn take_register(&mut self) -> Option<Vector> {
        if let Some(register) = self.free.pop() {
            return Some(register);
        }
        let next_use = |value: Value| self.uses[value].last().copied().filter(|&at| at > self.now);
        let movable = self.assembler.width.registers().filter(|it| !self.reserved.contains(it));
        let held = movable.filter_map(|register| {
            let value = self.holders[usize::from(register)]?;
            Some((self.memory[value] != Memory::Nowhere, next_use(value)?, register, value))
        });
        let (is_in_memory, _, register, value) = held.max()?;
        if !is_in_memory {
            let place = self.free_spills.pop()?;
            self.assembler.store_vector(Assembler::spill_place(place), register);
            self.memory[value] = Memory::Spilled(place);
        }
        self.registers[value] = None;
        self.holders[usize::from(register)] = None;
        Some(register)
    }

    /// Frees the registers and spill slots of the values that the current operation read last.
    fn release(&mut self) {
        for &value in self.ops[self.now].operands() {
            self.uses[value].pop();
            if !self.uses[value].is_empty() {
                continue;
            }
            if let Memory::Spilled(place) = self.memory[value] {
                self.free_spills.push(place);
            }
            if let Some(register) = self.registers[value].take() {
                self.holders[usize::from(register)] = None;
                self.free.extend((!self.reserved.contains(&register)).then_some(register));
            }
        }
    }
}
