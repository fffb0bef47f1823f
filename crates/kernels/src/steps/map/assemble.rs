//! Turns a chain of instructions into routine calls on registers.

use keyfold_backend::{Buffer, DType};

use super::routines;
use super::walk::{CHUNK, Call, Cursor};
use super::{Action, BLOCK, Instruction, Keep, Map, Operand, Splat};
use crate::strided::paired_axes;
use crate::view::{Address, Slot};
use crate::{Program, View};

/// An operand that has a place in the current block.
struct Placed {
    operand: Operand,
    cursor: Cursor,
    is_register: bool,
}

pub(super) struct Assembler<'a> {
    program: &'a mut Program,
    shape: &'a [usize],
    map: Map,
    placed: Vec<Placed>,
    /// Every view that the kernel reads.
    reads: Vec<View>,
    register_bytes: usize,
    free_registers: Vec<Address>,
    scratch_bytes: usize,
}

impl<'a> Assembler<'a> {
    /// Records `chain`, whose views are in the order of the walk, and returns the kept results.
    pub fn record(
        program: &'a mut Program,
        shape: &'a [usize],
        chain: &[Instruction],
    ) -> Vec<View> {
        let dtypes = result_types(chain);
        let dtype_of = |operand: &Operand| dtype_of(operand, &dtypes);
        let operands = chain.iter().flat_map(|instruction| &instruction.operands);
        let widest = operands.map(dtype_of).chain(dtypes.iter().copied()).map(DType::size).max();
        let mut this = Self {
            program,
            shape,
            map: Map {
                len: shape.iter().product(),
                block: block_for(chain),
                splats: Vec::new(),
                hoisted: 0,
                actions: Vec::new(),
            },
            placed: Vec::new(),
            reads: Vec::new(),
            register_bytes: BLOCK * widest.unwrap_or(1),
            free_registers: Vec::new(),
            scratch_bytes: 0,
        };

        let mut writes: Vec<(usize, View)> = Vec::new();
        for (position, line) in chain.iter().enumerate() {
            let used: Vec<Cursor> =
                line.operands.iter().map(|operand| this.place(operand)).collect();
            let dtype = dtypes[position];
            // A routine may write over an operand, but only element for element.
            let is_dead = |operand: &Operand| {
                !chain[position + 1..].iter().any(|later| later.operands.contains(operand))
            };
            this.release(|operand| dtype_of(operand).size() == dtype.size() && is_dead(operand));
            let is_register = line.keep == Keep::No;
            let target = if is_register {
                Cursor { start: this.take_register(), advance: 0, step: 1 }
            } else {
                writes.push((position, this.program.allocate(dtype, shape)));
                Cursor {
                    start: writes[writes.len() - 1].1.address(),
                    advance: dtype.size(),
                    step: 1,
                }
            };
            this.release(is_dead);
            this.placed.push(Placed {
                operand: Operand::Result(position),
                cursor: target,
                is_register,
            });

            let operand_type = dtype_of(line.operands.last().expect("there is an operand"));
            let routine = routines::select(this.program.level, line.op, operand_type);
            let sources = [0, 1, 2].map(|index| *used.get(index).unwrap_or(&target));
            this.map.actions.push(Action::Compute(routine, Call { op: line.op, sources, target }));
        }
        this.finish(chain, writes)
    }

    fn finish(self, lines: &[Instruction], writes: Vec<(usize, View)>) -> Vec<View> {
        // A result may replace an operand that is read in step with it, and not after it.
        let mut in_place = Vec::new();
        for (position, write) in &writes {
            for read in self.reads.iter().filter(|read| self.program.covers_slot(read)) {
                let operand = Operand::View(read.clone());
                if read.dtype.size() == write.dtype.size()
                    && read.len() == write.len()
                    && self.reads.iter().all(|other| other.slot != read.slot || other == read)
                    && !lines[position + 1..].iter().any(|line| line.operands.contains(&operand))
                {
                    in_place.push((read.slot, write.slot));
                }
            }
        }
        let names: Vec<String> = lines.iter().map(|line| line.op.to_string()).collect();
        let label = format!("map {:?}: {}", self.shape, names.join(", "));
        let writes: Vec<View> = writes.into_iter().map(|(_, view)| view).collect();
        self.program.reserve_scratch(self.scratch_bytes);
        self.program.record(label, &self.reads, &writes, self.map).in_place = in_place;
        writes
    }

    fn place(&mut self, operand: &Operand) -> Cursor {
        if let Some(placed) = self.placed.iter().find(|placed| placed.operand == *operand) {
            return placed.cursor;
        }
        let Operand::View(view) = operand else { unreachable!("results come before their uses") };
        let source = view.address();
        let dtype = view.dtype;
        self.reads.push(view.clone());
        let is_loaded = !view.is_contiguous() && !view.is_uniform();
        let is_register =
            is_loaded && period(view).is_none_or(|period| !self.map.block.is_multiple_of(period));
        let cursor = if is_loaded {
            let (target, at) = match is_register {
                true => (self.take_register(), self.map.actions.len()),
                false => (self.take_scratch(self.register_bytes), 0),
            };
            let axes = paired_axes(view, &View::row_major(Slot::SCRATCH, dtype, self.shape));
            self.map.actions.insert(at, Action::Load { source, axes, dtype, target });
            self.map.hoisted += usize::from(!is_register);
            Cursor { start: target, advance: 0, step: 1 }
        } else if view.is_contiguous() {
            Cursor { start: source, advance: dtype.size(), step: 1 }
        } else {
            Cursor { start: self.splat(view), advance: 0, step: 0 }
        };
        self.placed.push(Placed { operand: operand.clone(), cursor, is_register });
        cursor
    }

    /// A chunk that repeats the one element of `view`.
    fn splat(&mut self, view: &View) -> Address {
        let source = view.address();
        let dtype = view.dtype;
        if let Some(values) = self.program.constant_of(view) {
            let element = &values.bytes()[source.offset..][..dtype.size()];
            let chunk = Buffer::from_bytes(dtype, &element.repeat(CHUNK));
            self.reads.push(self.program.constant(&chunk, &[CHUNK]));
            return self.reads[self.reads.len() - 1].address();
        }
        let target = self.take_scratch((CHUNK * dtype.size()).next_multiple_of(64));
        self.map.splats.push(Splat { source, dtype, target });
        target
    }

    fn release(&mut self, is_dead: impl Fn(&Operand) -> bool) {
        let dead =
            self.placed.extract_if(.., |placed| placed.is_register && is_dead(&placed.operand));
        self.free_registers.extend(dead.map(|placed| placed.cursor.start));
    }

    fn take_register(&mut self) -> Address {
        self.free_registers.pop().unwrap_or_else(|| self.take_scratch(self.register_bytes))
    }

    fn take_scratch(&mut self, bytes: usize) -> Address {
        self.scratch_bytes += bytes;
        Address { slot: Slot::SCRATCH, offset: self.scratch_bytes - bytes }
    }
}

/// The number of elements after which a view repeats, as a broadcast row does.
pub(super) fn period(view: &View) -> Option<usize> {
    let runs = view.runs();
    (runs.len() > 1 && runs[0].stride == 0)
        .then(|| view.len() / runs[0].len.max(1))
        .filter(|&len| len > 0)
}

/// A block length that is a multiple of some operand's period and, if possible, of [`CHUNK`].
fn block_for(chain: &[Instruction]) -> usize {
    let mut periods =
        chain.iter().flat_map(|instruction| &instruction.operands).filter_map(|operand| {
            match operand {
                Operand::View(view) => period(view),
                Operand::Result(_) => None,
            }
        });
    let Some(period) = periods.find(|&period| period <= BLOCK) else { return BLOCK };
    let lengths = (1..=BLOCK / period).map(|count| count * period);
    lengths
        .max_by_key(|&len| (2 * len > BLOCK, len.trailing_zeros().min(CHUNK.ilog2())))
        .unwrap_or(BLOCK)
}

pub(super) fn dtype_of(operand: &Operand, results: &[DType]) -> DType {
    match operand {
        Operand::View(view) => view.dtype,
        Operand::Result(index) => results[*index],
    }
}

pub(super) fn result_types(chain: &[Instruction]) -> Vec<DType> {
    let mut dtypes = Vec::new();
    for Instruction { op, operands, .. } in chain {
        let operands: Vec<DType> = operands.iter().map(|each| dtype_of(each, &dtypes)).collect();
        dtypes.push(op.result(&operands).expect("the operation takes these types"));
    }
    dtypes
}
