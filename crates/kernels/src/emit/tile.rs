//! A tile of sums of products, which stay in registers until its epilogue is done with them.

use keyfold_backend::DType;

use super::assembler::{Assembler, SPARE, Source, Vector, Width};
use super::block::{Block, Bundle, Op, member};
use super::chain::vectors_together;
use super::opcodes::{ADD, ADD_WORDS, FUSED_231, FUSED_HALVES, MULTIPLY_HALVES, Opcode};
use super::walk::{Point, Points, Walk};
use crate::View;
use crate::view::Slot;
use crate::work::Chain;

/// The number of registers that a walk must reserve for its tiles.
pub(super) const TILE_REGISTERS: usize = 3;
/// The steps along the innermost shared axis in one iteration of its loop.
const UNROLLED: usize = 4;
/// The sums that may wait on the stack, so that an epilogue can work on more vectors at once.
const SPILLED: usize = 3;

/// An array with more elements than this does not fit the second-level cache.
pub(super) const LARGE: usize = 1 << 18;

/// The instruction that multiplies operands of `dtype` and adds to a sum, if there is one.
fn fused_opcode(width: Width, dtype: DType) -> Option<Opcode> {
    if dtype == DType::F32 { Some(FUSED_231) } else { width.has_vnni().then_some(FUSED_HALVES) }
}

/// The registers that a tile has for its sums and for one row of the right operand. Without a fused
/// instruction, one register holds each product until it is added.
pub(super) fn room(width: Width, dtype: DType) -> usize {
    width.registers().count() - usize::from(fused_opcode(width, dtype).is_none())
}

/// Cuts `rows` into tiles of two heights that differ by one, as `[start, count, rows]`. A tile must
/// fit the [`room`].
pub(super) fn heights(room: usize, rows: usize, vectors: usize) -> [[usize; 3]; 2] {
    let most = (room.saturating_sub(vectors) / vectors).clamp(1, 12);
    let count = rows.div_ceil(most);
    let short = rows / count;
    let tall = rows % count;
    [[0, tall, short + 1], [tall * (short + 1), count - tall, short]]
}

/// The cost of one step along the shared axis for the tiles of [`heights`], in eighths of a
/// multiply-add's issue slot. A cycle has two slots and two loads. A tile takes at least `least`
/// slots.
pub(super) fn cost(room: usize, [rows, vectors]: [usize; 2], least: usize) -> usize {
    // A multiply-add has a latency of four cycles, so a tile takes at least eight slots.
    let of_tile = |[_, count, rows]: [usize; 3]| {
        count * (8 * (rows * vectors).max(rows + vectors).max(least).max(8) + rows + vectors)
    };
    if vectors == 0 { 0 } else { heights(room, rows, vectors).into_iter().map(of_tile).sum() }
}

/// What the tiles of a panel have in common. Each axis is a pair of its index and its length.
#[derive(Clone, Copy)]
pub(super) struct Tiles<'a> {
    /// Each element of `a` multiplies a vector of `b`.
    pub a: &'a View,
    pub b: &'a View,
    /// Whether the panel of `b` has been copied to the scratch memory.
    pub is_packed: bool,
    pub columns: (usize, usize),
    /// The shared axes, the outermost first.
    pub depth: &'a [(usize, usize)],
    /// The initial values of the sums, or `None` for zeros.
    pub start: Option<&'a View>,
    pub epilogue: &'a Chain,
    /// A node of the epilogue, and the view to which its columns are added.
    pub column_sums: Option<&'a (usize, View)>,
}

/// A shared axis, with the strides of both operands.
#[derive(Clone, Copy)]
struct Level {
    len: usize,
    strides: [isize; 2],
}

/// Emits one step, at these offsets from the operands' pointers.
type Step<'a> = &'a dyn Fn(&mut Walk, [isize; 2]);

impl Tiles<'_> {
    /// Emits the tile whose rows start at these points.
    pub fn emit(&self, walk: &mut Walk, rows: &[Point]) -> Option<()> {
        let (axis, columns) = self.columns;
        let vectors: Vec<Points> =
            rows.iter().flat_map(|row| walk.line(row, axis, columns)).collect();
        let registers: Vec<Vector> = walk.assembler.width.registers().collect();
        let (sums, others) = registers.split_at(vectors.len());
        for (&sum, points) in sums.iter().zip(&vectors) {
            match self.start {
                None => walk.assembler.clear(sum),
                Some(view) => walk.assembler.load(sum, &walk.locate(view, points)),
            }
        }
        // The epilogue's memory is prefetched while the sums are computed.
        for view in self.epilogue.views().filter(|view| view.reach() > LARGE) {
            for lanes in vectors.iter().map(|points| walk.locate(view, points)).collect::<Vec<_>>()
            {
                walk.assembler.prefetch(&lanes);
            }
        }
        self.multiply(walk, rows, sums, others)?;

        let mut block = Block::default();
        let sums = block.given(sums);
        self.finish(&mut block, walk, &vectors, &sums, vectors.len() / rows.len())?;
        block.assemble(walk.assembler, &[])
    }

    /// Emits the loops over the shared axes. They add to `sums`, which is in row-major order.
    fn multiply(
        &self,
        walk: &mut Walk,
        rows: &[Point],
        sums: &[Vector],
        others: &[Vector],
    ) -> Option<()> {
        let left = walk.own[0];
        let right = walk.own[1];
        let lanes = walk.lanes();
        let vectors = sums.len() / rows.len();
        for (pointer, view) in [(left, self.a), (right, self.b)] {
            if pointer == right && self.is_packed {
                walk.assembler.load_pointer(right, Slot::SCRATCH);
            } else {
                let start = walk.assembler.address_of(&walk.locate(view, &rows[..1]));
                walk.assembler.load_address(pointer, start);
            }
        }
        let starts = walk.locate(self.a, rows).offsets;
        let columns = if self.is_packed { vectors * lanes } else { self.columns.1 };
        let fused = fused_opcode(walk.assembler.width, self.a.dtype);
        let step = |walk: &mut Walk, [a, b]: [isize; 2]| {
            let load = |vector: usize| {
                let len = lanes.min(columns - vector * lanes);
                let lanes = walk.words_at(right, b + (vector * lanes) as isize, len);
                // With one row, each vector is used once and needs no register.
                if rows.len() == 1 && lanes.is_full_vector(walk.assembler.width) {
                    return Source::Memory(walk.assembler.address_of(&lanes));
                }
                let register = others[if rows.len() == 1 { 0 } else { vector }];
                walk.assembler.load(register, &lanes);
                Source::Register(register)
            };
            let panel: Vec<Source> = (0..vectors).map(load).collect();
            for (start, sums) in starts.iter().zip(sums.chunks(vectors)) {
                let element = walk.words_at(left, a + (start - starts[0]) as isize, 1);
                if let (Width::Zmm, Some(fused), &[Source::Register(factor)]) =
                    (walk.assembler.width, fused, &panel[..])
                {
                    let mut element = walk.assembler.address_of(&element);
                    element.is_broadcast = true;
                    walk.assembler.binary(fused, sums[0], factor, Source::Memory(element), None);
                    continue;
                }
                walk.assembler.load(SPARE, &element);
                match fused {
                    Some(fused) => sums.iter().zip(&panel).for_each(|(&sum, &factor)| {
                        walk.assembler.binary(fused, sum, SPARE, factor, None);
                    }),
                    None => add_products(walk.assembler, sums, &panel, others[others.len() - 1]),
                }
            }
        };
        descend(walk, &self.levels(columns), &step).map(drop)
    }

    /// The shared axes, merged as far as possible, for a panel of this many `columns`.
    fn levels(&self, columns: usize) -> Vec<Level> {
        let mut levels: Vec<Level> = Vec::new();
        for &(axis, len) in self.depth.iter().filter(|axis| axis.1 > 1) {
            let right = if self.is_packed { columns as isize } else { self.b.dims[axis].stride };
            let strides = [self.a.dims[axis].stride, right];
            match levels.last_mut() {
                Some(last) if last.strides == strides.map(|stride| stride * len as isize) => {
                    *last = Level { len: last.len * len, strides };
                }
                _ => levels.push(Level { len, strides }),
            }
        }
        levels
    }

    /// Emits the epilogue of a tile with `across` vectors in each row.
    fn finish(
        &self,
        block: &mut Block,
        walk: &Walk,
        vectors: &[Points],
        sums: &Bundle,
        across: usize,
    ) -> Option<()> {
        let places = |view| vectors[..across].iter().map(move |points| walk.locate(view, points));
        let mut totals: Bundle = match self.column_sums {
            Some((_, view)) => places(view).map(|lanes| block.push(Op::Load(lanes))).collect(),
            None => Bundle::new(),
        };
        let mut done = 0;
        while done < vectors.len() {
            // Each finished vector frees a register for the remaining vectors.
            let free = walk.assembler.width.registers().count() + done - vectors.len();
            let together =
                vectors_together(self.epilogue, (free + SPILLED).saturating_sub(totals.len()));
            let these = done..vectors.len().min(done + together);
            let own = Bundle::from(&sums[these.clone()]);
            let values = block.chain(walk, self.epilogue, &vectors[these.clone()], Some(&own))?;
            if let Some(&(node, _)) = self.column_sums {
                for (place, vector) in these.clone().enumerate() {
                    let terms = [totals[vector % across], member(&values[node], place)];
                    totals[vector % across] = block.push(Op::Binary(ADD, terms, None));
                }
            }
            done = these.end;
        }
        if let Some((_, view)) = self.column_sums {
            block.store(places(view), &totals);
        }
        Some(())
    }
}

/// Adds the products of [`SPARE`]'s words with each vector of `panel` to `sums`, without VNNI.
fn add_products(assembler: &mut Assembler, sums: &[Vector], panel: &[Source], free: Vector) {
    // The last product may replace its operand. Two products in a row keep the multipliers busier.
    let alone = sums.len().saturating_sub(2);
    let groups = (0..alone).map(|at| at..at + 1).chain(std::iter::once(alone..sums.len()));
    for group in groups {
        for (&factor, product) in panel[group.clone()].iter().zip([free, SPARE]) {
            assembler.binary(MULTIPLY_HALVES, product, SPARE, factor, None);
        }
        for (&sum, product) in sums[group].iter().zip([free, SPARE]) {
            assembler.binary(ADD_WORDS, sum, sum, Source::Register(product), None);
        }
    }
}

/// Emits every step of `levels`, and returns how many elements the two pointers have moved.
fn descend(walk: &mut Walk, levels: &[Level], step: Step) -> Option<[isize; 2]> {
    let advance = |walk: &mut Walk, by: [isize; 2]| {
        (0..2).for_each(|side| walk.assembler.add(walk.own[side], 4 * by[side] as i64));
    };
    let (&Level { len, strides }, inner) =
        levels.split_first().unwrap_or((&Level { len: 1, strides: [0; 2] }, &[]));
    let after = |steps: usize| strides.map(|stride| stride * steps as isize);
    if !inner.is_empty() {
        walk.times(len, &mut |walk| {
            let moved = descend(walk, inner, step)?;
            advance(walk, [0, 1].map(|side| strides[side] - moved[side]));
            Some(())
        })?;
        return Some(after(len));
    }
    let iterations = Some(len / UNROLLED).filter(|&iterations| iterations > 1).unwrap_or(0);
    if iterations > 0 {
        let counter = walk.own[2];
        walk.assembler.set(counter, iterations);
        let top = walk.assembler.len();
        (0..UNROLLED).for_each(|at| step(walk, after(at)));
        advance(walk, after(UNROLLED));
        walk.assembler.add(counter, -1);
        walk.assembler.jump_unless_zero(top);
    }
    (0..len - iterations * UNROLLED).for_each(|at| step(walk, after(at)));
    Some(after(iterations * UNROLLED))
}
