//! Copies a call's small inputs into the call's memory. Its kernels then need few buffers, and do
//! not depend on where the inputs were.

use std::sync::Arc;

use crate::Gpu;
use crate::code::{Access, Area, CUBE_THREADS, Code, Kernel, Term};
use crate::runtime::{Call, Launch, Memory};

/// The most pieces that one launch copies, and the most allocations that they come from.
const PIECES: usize = 12;
const SOURCES: usize = 4;

#[derive(Clone, Copy)]
pub(crate) enum Source<'a> {
    /// This word, repeated.
    Word(u32),
    /// The words from this offset on.
    Memory(&'a Memory, usize),
}

#[derive(Clone, Copy)]
pub(crate) struct Piece<'a> {
    pub source: Source<'a>,
    pub target: &'a Memory,
    pub offset: usize,
    pub len: usize,
}

impl Piece<'_> {
    /// Extends the piece by `next`, if `next` follows it in both the source and the target. The
    /// leaves of a state that the last call returned follow each other like this.
    fn absorb(&mut self, next: &Self) -> bool {
        let follows = match (self.source, next.source) {
            (Source::Memory(own, start), Source::Memory(other, at)) => {
                Arc::ptr_eq(own, other) && start + self.len == at
            }
            (Source::Word(own), Source::Word(other)) => own == other,
            _ => false,
        };
        let fits = Arc::ptr_eq(self.target, next.target) && self.offset + self.len == next.offset;
        self.len += if follows && fits { next.len } else { 0 };
        follows && fits
    }
}

/// The kernel that copies pieces. Each piece has four parameters: the thread that it ends before,
/// its source's number, its offset there or its word, and its offset in the target.
fn code() -> Code {
    let kernel = Kernel::default();
    let target = Area::Buffer(kernel.buffer(Access::writing(0)));
    let [cube, unit] = kernel.cube_and_unit();
    let position = cube * CUBE_THREADS as u32 + unit;
    let zero = 0.of(&kernel);
    let mut own = [zero; 4];
    let mut start = zero;
    for piece in 0..PIECES {
        let [end, source, from, to] = [0, 1, 2, 3].map(|field| kernel.parameter(4 * piece + field));
        let has_begun = start.less_equal(position);
        let theirs = [position - start, source, from, to];
        own = std::array::from_fn(|field| has_begun.select(theirs[field], own[field]));
        start = end;
    }
    let [within, source, from, to] = own;
    kernel.when(position.less(start), || {
        kernel.when(source.equal(0), || kernel.store(target, to + within, from));
        for number in 1..=SOURCES {
            let area = Area::Buffer(kernel.buffer(Access::reading(number)));
            let copy = || kernel.store(target, to + within, kernel.load(area, from + within));
            kernel.when(source.equal(number as u32), copy);
        }
    });
    kernel.code.take()
}

/// Queues the copies, in as few launches as possible.
pub(crate) fn copy(gpu: &Gpu, mut pieces: Vec<Piece>, call: &Arc<Call>) {
    pieces.dedup_by(|next, piece| piece.absorb(next));
    let mut rest = &pieces[..];
    while let Some(first) = rest.first() {
        let mut memories = vec![first.target];
        let mut parameters = Vec::new();
        let mut end = 0;
        for piece in rest.iter().take(PIECES).take_while(|it| Arc::ptr_eq(it.target, first.target))
        {
            let (number, from) = match piece.source {
                Source::Word(word) => (0, word),
                Source::Memory(memory, offset) => {
                    let known = memories.iter().position(|known| Arc::ptr_eq(known, memory));
                    let number = known.unwrap_or(memories.len());
                    if number > SOURCES {
                        break;
                    }
                    memories.extend(known.is_none().then_some(memory));
                    (number, offset as u32)
                }
            };
            end += piece.len;
            parameters.extend([end as u32, number as u32, from, piece.offset as u32]);
        }
        rest = &rest[parameters.len() / 4..];
        // The padding is never read.
        parameters.resize(4 * PIECES, end as u32);
        memories.resize(1 + SOURCES, first.target);
        gpu.launch(Launch {
            kernel: gpu.gather.get_or_init(|| gpu.build(code())),
            memories: &memories,
            parameters: &parameters,
            cubes: end.div_ceil(CUBE_THREADS),
            call,
        });
    }
}
