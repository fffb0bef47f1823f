//! Gives each slot a part of one of a call's few allocations.

use std::cmp::Reverse;
use std::ops::Range;

use crate::Program;
use crate::program::{Recorded, Role, Step};
use crate::tensor::PACKED;

/// Outputs up to this many words are packed separately, so that a loss does not keep a network
/// alive.
const TINY: usize = 1 << 10;
/// The most words that slots share in one allocation.
const ARENA: usize = 1 << 26;
/// Large slots start on a multiple of this many words, as Burn's products need.
const ALIGNMENT: usize = 128;
/// The buffer of the plan's table.
pub(super) const TABLE: usize = 0;

#[derive(Clone, Copy)]
pub(super) enum Allocation {
    Table,
    /// The large input at index `at` of [`Placement::inputs`], or a copy of it.
    Input {
        at: usize,
        is_written: bool,
    },
    /// This many words, from the backend's pool.
    Fresh(usize),
}

#[derive(Clone, Copy, Default)]
pub(super) struct Region {
    pub buffer: usize,
    pub offset: usize,
    pub words: usize,
}

pub(super) struct Input {
    pub index: usize,
    pub slot: usize,
}

pub(super) struct Placement {
    pub buffers: Vec<Allocation>,
    /// The region of each slot.
    pub regions: Vec<Region>,
    /// The inputs that are read, in the order of their memory.
    pub inputs: Vec<Input>,
}

/// The steps during which a slot is in use, and how it is used.
#[derive(Clone, Default)]
struct Life {
    time: Option<Range<usize>>,
    is_written: bool,
    is_aligned: bool,
}

impl Life {
    fn cover(&mut self, time: Range<usize>) {
        let known = self.time.take().unwrap_or(time.clone());
        self.time = Some(known.start.min(time.start)..known.end.max(time.end));
    }
}

fn overlap(a: &Range<usize>, b: &Range<usize>) -> bool {
    a.start < b.end && b.start < a.end
}

/// Records the steps from `now` on in `lives`, and the time of each block in `blocks`, inner blocks
/// first. Returns the time after the steps.
fn trace(
    program: &Program,
    steps: &[Recorded],
    mut now: usize,
    lives: &mut [Life],
    blocks: &mut Vec<Range<usize>>,
) -> usize {
    for step in steps {
        let start = now;
        now += 1;
        if let Step::Block(control, body) = step {
            now = trace(program, body, now, lives, blocks);
            blocks.push(start..now);
            control.flag().inspect(|&flag| lives[program.resolve(flag)].cover(start..now));
            continue;
        }
        for access in program.accesses(step) {
            let life = &mut lives[access.slot];
            life.cover(start..now);
            life.is_written |= access.is_written;
            life.is_aligned |= matches!(step, Step::Tf32Product(..));
        }
    }
    now
}

fn lives(program: &Program, steps: &[Recorded], outputs: &[usize]) -> Vec<Life> {
    let mut lives = vec![Life::default(); program.0.slots.borrow().len()];
    let mut blocks = vec![];
    let end = trace(program, steps, 1, &mut lives, &mut blocks);
    outputs.iter().for_each(|&slot| lives[slot].cover(0..end));
    for (slot, life) in lives.iter_mut().enumerate().filter(|(_, life)| life.time.is_some()) {
        if let Role::Input(_) = program.slot(slot).role {
            life.cover(0..1);
        }
        // A slot that enters or leaves a loop must last through all of its iterations.
        for block in &blocks {
            if life.time.as_ref().is_some_and(|time| {
                overlap(time, block) && (time.start < block.start || block.end < time.end)
            }) {
                life.cover(block.clone());
            }
        }
    }
    lives
}

/// Only slots of the same group share an allocation.
#[derive(Clone, Copy, PartialEq)]
enum Group {
    Scratch,
    TinyOutputs,
    SmallOutputs,
    Alone(usize),
}

struct Arena {
    group: Group,
    buffer: usize,
    /// The words and the time of each slot in the arena, sorted by offset.
    tenants: Vec<(Range<usize>, Range<usize>)>,
}

impl Arena {
    /// The first offset at which `words` are free throughout `time`.
    fn first_fit(&self, words: usize, time: &Range<usize>, alignment: usize) -> usize {
        let taken = self.tenants.iter().filter(|tenant| overlap(&tenant.1, time));
        taken.fold(0, |offset, (theirs, _)| match overlap(theirs, &(offset..offset + words)) {
            true => theirs.end.next_multiple_of(alignment),
            false => offset,
        })
    }
}

impl Placement {
    /// Places the slots of `steps`, which must be in their final order.
    pub fn new(program: &Program, steps: &[Recorded], outputs: &[usize]) -> Self {
        let gpu = program.gpu();
        let slots = program.0.slots.borrow();
        let lives = lives(program, steps, outputs);
        // Outputs and inputs keep their order in memory, so a state goes from call to call in one
        // piece.
        let mut order: Vec<usize> =
            (0..slots.len()).filter(|&it| lives[it].time.is_some()).collect();
        order.sort_by_cached_key(|&slot| match slots[slot].role {
            _ if outputs.contains(&slot) => {
                (0, outputs.iter().position(|&it| it == slot), Reverse(0))
            }
            Role::Input(index) => (1 + u8::from(slots[slot].words > TINY), Some(index), Reverse(0)),
            _ => (3, None, Reverse(slots[slot].words)),
        });

        let mut buffers = vec![Allocation::Table];
        let mut inputs = Vec::new();
        let mut regions = vec![Region::default(); slots.len()];
        let mut arenas = Vec::<Arena>::new();
        let most = gpu.runtime.most_words().min(ARENA);
        for slot in order {
            let words = gpu.checked(slots[slot].words);
            let life = &lives[slot];
            match slots[slot].role {
                Role::Constant(offset) => {
                    regions[slot] = Region { buffer: TABLE, offset, words };
                    continue;
                }
                Role::Input(index) => {
                    inputs.push(Input { index, slot });
                    if words > PACKED {
                        regions[slot] = Region { buffer: buffers.len(), offset: 0, words };
                        let at = inputs.len() - 1;
                        buffers.push(Allocation::Input { at, is_written: life.is_written });
                        continue;
                    }
                }
                Role::Result => {}
            }

            let group = match words {
                _ if !outputs.contains(&slot) => Group::Scratch,
                ..=TINY => Group::TinyOutputs,
                _ if words <= PACKED => Group::SmallOutputs,
                _ => Group::Alone(slot),
            };
            let time = life.time.clone().expect("it is in use");
            let alignment = if life.is_aligned || words > PACKED { ALIGNMENT } else { 1 };
            let fit = arenas.iter().enumerate().filter(|it| it.1.group == group).find_map(
                |(at, arena)| {
                    let Allocation::Fresh(size) = buffers[arena.buffer] else { unreachable!() };
                    let offset = arena.first_fit(words, &time, alignment);
                    (offset + words <= most.max(size)).then_some((at, offset, size))
                },
            );
            let (at, offset, size) = fit.unwrap_or_else(|| {
                arenas.push(Arena { group, buffer: buffers.len(), tenants: Vec::new() });
                buffers.push(Allocation::Fresh(0));
                (arenas.len() - 1, 0, 0)
            });
            let Arena { buffer, tenants, .. } = &mut arenas[at];
            let place = tenants.partition_point(|tenant| tenant.0.start < offset);
            tenants.insert(place, (offset..offset + words, time));
            buffers[*buffer] = Allocation::Fresh(size.max(offset + words));
            regions[slot] = Region { buffer: *buffer, offset, words };
        }
        let regions = (0..slots.len()).map(|slot| regions[program.resolve(slot)]).collect();
        Self { buffers, regions, inputs }
    }
}
