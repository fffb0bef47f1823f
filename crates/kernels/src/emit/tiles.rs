//! The product, cut into tiles whose sums stay in registers until its epilogue is done with them.

use super::assembler::{Assembler, SPARE, Source, Vector, Width};
use super::block::{Block, Bundle, Op, member};
use super::chain::vectors_together;
use super::opcodes::{ADD, FUSED_231};
use super::panel::{BATCH, COLUMNS, DEPTH, ROWS, over, pack};
use super::walk::{Points, Walk};
use crate::View;
use crate::plan::Slot;
use crate::work::{Chain, Product};

/// A panel is this deep at most, so that it stays in the first-level cache. The portable kernel
/// has reserved scratch memory for one of this depth and of `WIDEST` columns.
const DEEPEST: usize = 256;
const WIDEST: usize = 64;
/// The rows that pass over each panel, from the second-level cache.
const TALLEST: usize = 256;
/// A panel whose rows are spread over more elements is copied, unless only a few rows pass over it.
const WIDEST_SPREAD: usize = 4096;
const FEW_ROWS: usize = 24;
/// The steps along the shared axis in one turn of its loop.
const UNROLLED: usize = 4;
/// The sums that may wait on the stack, so that an epilogue can work on more vectors at once.
const SPILLED: usize = 3;

/// A product's views, over all four axes of its walk.
pub(super) struct Operands {
    pub a: View,
    pub b: View,
    pub c: View,
    pub epilogue: Chain,
    column_sums: Option<(usize, View)>,
}

impl Operands {
    /// With `[batch, m, k, n]`, unless one of them is 0.
    pub fn of(product: &Product) -> Option<(Self, [usize; 4])> {
        let Product { a, b, c, epilogue, column_sums, .. } = product;
        let sizes = [a.dims[0].len, a.dims[1].len, a.dims[2].len, b.dims[2].len];
        let like_c = |view: &View| over(view, [BATCH, ROWS, COLUMNS]);
        let operands = Self {
            a: over(a, [BATCH, ROWS, DEPTH]),
            b: over(b, [BATCH, DEPTH, COLUMNS]),
            c: like_c(c),
            epilogue: epilogue.with_views(&like_c(c).shape(), |view| Some(like_c(view)))?,
            column_sums: column_sums.as_ref().map(|(node, view)| (*node, like_c(view))),
        };
        (!sizes.contains(&0)).then_some((operands, sizes))
    }

    pub fn views(&self) -> (usize, impl Iterator<Item = &View>) {
        let sums = self.column_sums.iter().map(|sums| &sums.1);
        (4, [&self.a, &self.b, &self.c].into_iter().chain(self.epilogue.views()).chain(sums))
    }
}

/// Which part of the shared axis a tile takes.
#[derive(Clone, Copy)]
struct Pass {
    depth: usize,
    is_first: bool,
    is_last: bool,
    /// Whether its panel has been copied to the scratch memory.
    is_packed: bool,
}

pub(super) fn emit(assembler: &mut Assembler, widest: Width, product: &Product) -> Option<()> {
    let (operands, [batch, m, k, n]) = Operands::of(product)?;
    let mut walk = Walk::new(assembler, widest.for_len(n), operands.views(), 3)?;
    let stride = operands.b.dims[DEPTH].stride;
    let is_packed = (operands.b.dims[COLUMNS].stride != 1 && n > 1)
        || (m > FEW_ROWS && k.min(DEEPEST) * stride.unsigned_abs() > WIDEST_SPREAD);
    let panels = panels(walk.assembler.width, [m.min(TALLEST), n], is_packed);

    // The first and the last pass differ from those between, and the last takes what is left.
    let before = (k - 1) / DEEPEST;
    let between = before.saturating_sub(1);
    let passes = [
        (0, before - between, DEEPEST),
        (DEEPEST, between, DEEPEST),
        (before * DEEPEST, 1, k - before * DEEPEST),
    ];
    walk.repeat(BATCH, [0, batch, 1], &mut |walk| {
        walk.pieces(ROWS, [m, TALLEST], &mut |walk, rows| {
            passes.into_iter().try_for_each(|(start, count, depth)| {
                let pass = Pass {
                    depth,
                    is_first: start == 0,
                    is_last: start == before * DEEPEST,
                    is_packed,
                };
                walk.repeat(DEPTH, [start, count, depth], &mut |walk| {
                    panels.iter().try_for_each(|&[start, count, columns]| {
                        walk.repeat(COLUMNS, [start, count, columns], &mut |walk| {
                            operands.panel(walk, [rows, columns], pass)
                        })
                    })
                })
            })
        })
    })
}

/// The most rows whose sums fit the registers, beside one row of the panel.
fn most_rows(width: Width, vectors: usize) -> usize {
    (width.registers().count().saturating_sub(vectors) / vectors).clamp(1, 12)
}

/// Tiles of two heights that differ by one, as `[start, count, rows]`.
fn tiles(width: Width, rows: usize, vectors: usize) -> [[usize; 3]; 2] {
    let count = rows.div_ceil(most_rows(width, vectors));
    let (short, tall) = (rows / count, rows % count);
    [[0, tall, short + 1], [tall * (short + 1), count - tall, short]]
}

/// The cheapest cut of the columns into panels of at most three widths, as `[start, count, columns]`.
fn panels(width: Width, [m, n]: [usize; 2], is_packed: bool) -> Vec<[usize; 3]> {
    let (lanes, vectors) = (width.lanes(), n.div_ceil(width.lanes()));
    // For one step of the shared axis, in slots for a multiply-add: there are two of those and of
    // loads in each cycle, and a sum has to wait four cycles.
    let cost = |vectors: usize| -> usize {
        let of_tile = |[_, count, rows]: [usize; 3]| {
            count * (8 * (rows * vectors).max(rows + vectors).max(8) + rows + vectors)
        };
        if vectors == 0 { 0 } else { tiles(width, m, vectors).into_iter().map(of_tile).sum() }
    };
    let widest = if is_packed || m > 1 { WIDEST / lanes } else { 12 };
    let cuts = (1..=widest.min(vectors)).flat_map(|usual| {
        // What is left over is a panel of its own, or shares two with the last whole one.
        let (whole, rest) = (vectors / usual, vectors % usual);
        [
            (whole, usual, [rest, 0]),
            (whole - 1, usual, [(usual + rest).div_ceil(2), (usual + rest) / 2]),
        ]
    });
    let (whole, usual, last) = cuts
        .min_by_key(|&(whole, usual, last)| whole * cost(usual) + cost(last[0]) + cost(last[1]))
        .expect("there is a column");

    let (mut panels, mut start) = (Vec::<[usize; 3]>::new(), 0);
    for vectors in std::iter::repeat_n(usual, whole).chain(last).filter(|&vectors| vectors > 0) {
        let columns = (vectors * lanes).min(n - start);
        match panels.last_mut().filter(|panel| panel[2] == columns) {
            Some(panel) => panel[1] += 1,
            None => panels.push([start, 1, columns]),
        }
        start += columns;
    }
    panels
}

impl Operands {
    fn panel(&self, walk: &mut Walk, [rows, columns]: [usize; 2], pass: Pass) -> Option<()> {
        if pass.is_packed {
            pack(walk, &self.b, [pass.depth, columns])?;
        }
        if let Some((_, sums)) = self.column_sums.as_ref().filter(|_| pass.is_last) {
            let mut block = Block::default();
            let zero = block.word(0);
            block.store(
                walk.line(&walk.point(&[]), COLUMNS, columns)
                    .iter()
                    .map(|it| walk.locate(sums, it)),
                &zero,
            );
            block.assemble(walk.assembler, &[])?;
        }
        let tiles = tiles(walk.assembler.width, rows, columns.div_ceil(walk.lanes()));
        tiles.into_iter().try_for_each(|tiles @ [.., rows]| {
            walk.repeat(ROWS, tiles, &mut |walk| self.tile(walk, [rows, columns], pass))
        })
    }

    fn tile(&self, walk: &mut Walk, [rows, columns]: [usize; 2], pass: Pass) -> Option<()> {
        let row = |row| walk.line(&walk.point(&[(ROWS, row)]), COLUMNS, columns);
        let vectors: Vec<Points> = (0..rows).flat_map(row).collect();
        let registers: Vec<Vector> = walk.assembler.width.registers().collect();
        let (sums, others) = registers.split_at(vectors.len());
        for (&sum, points) in sums.iter().zip(&vectors) {
            match pass.is_first {
                true => walk.assembler.clear(sum),
                false => walk.assembler.load(sum, &walk.locate(&self.c, points)),
            }
        }
        self.multiply(walk, [rows, columns], pass, sums, others);

        let mut block = Block::default();
        let sums = block.given(sums);
        match pass.is_last {
            true => self.finish(&mut block, walk, &vectors, &sums, vectors.len() / rows)?,
            false => block.store(vectors.iter().map(|points| walk.locate(&self.c, points)), &sums),
        }
        block.assemble(walk.assembler, &[])
    }

    /// The loop over the shared axis, which adds to `sums`, row after row.
    fn multiply(
        &self,
        walk: &mut Walk,
        [rows, columns]: [usize; 2],
        pass: Pass,
        sums: &[Vector],
        others: &[Vector],
    ) {
        let [left, right, counter] = walk.own[..] else { unreachable!("it asked for three") };
        let (lanes, vectors, origin) = (walk.lanes(), sums.len() / rows, [walk.point(&[])]);
        for (pointer, view) in [(left, &self.a), (right, &self.b)] {
            if pointer == right && pass.is_packed {
                walk.assembler.load_pointer(right, Slot::SCRATCH);
            } else {
                let start = walk.assembler.address_of(&walk.locate(view, &origin));
                walk.assembler.load_address(pointer, start);
            }
        }
        let (a_row, a_step) = (self.a.dims[ROWS].stride, self.a.dims[DEPTH].stride);
        let (b_step, columns) = match pass.is_packed {
            true => ((vectors * lanes) as isize, vectors * lanes),
            false => (self.b.dims[DEPTH].stride, columns),
        };
        let step = |walk: &mut Walk, at: isize| {
            let load = |vector: usize| {
                let len = lanes.min(columns - vector * lanes);
                let lanes = walk.words_at(right, at * b_step + (vector * lanes) as isize, len);
                // With one row, each vector is used once and needs no register.
                if rows == 1 && lanes.is_whole(walk.assembler.width) {
                    return Source::Memory(walk.assembler.address_of(&lanes));
                }
                let register = others[if rows == 1 { 0 } else { vector }];
                walk.assembler.load(register, &lanes);
                Source::Register(register)
            };
            let panel: Vec<Source> = (0..vectors).map(load).collect();
            for (row, sums) in sums.chunks(vectors).enumerate() {
                walk.assembler
                    .load(SPARE, &walk.words_at(left, at * a_step + row as isize * a_row, 1));
                for (&sum, &factor) in sums.iter().zip(&panel) {
                    walk.assembler.binary(FUSED_231, sum, SPARE, factor, None);
                }
            }
        };

        let turns = Some(pass.depth / UNROLLED).filter(|&turns| turns > 1).unwrap_or(0);
        if turns > 0 {
            walk.assembler.set(counter, turns);
            let top = walk.assembler.len();
            (0..UNROLLED).for_each(|at| step(walk, at as isize));
            walk.assembler.add(left, (4 * UNROLLED) as i64 * a_step as i64);
            walk.assembler.add(right, (4 * UNROLLED) as i64 * b_step as i64);
            walk.assembler.add(counter, -1);
            walk.assembler.jump_unless_zero(top);
        }
        (0..pass.depth - turns * UNROLLED).for_each(|at| step(walk, at as isize));
    }

    /// The epilogue of a tile with `across` vectors in each row.
    fn finish(
        &self,
        block: &mut Block,
        walk: &Walk,
        vectors: &[Points],
        sums: &Bundle,
        across: usize,
    ) -> Option<()> {
        let places = |view| vectors[..across].iter().map(move |points| walk.locate(view, points));
        let mut totals: Bundle = match &self.column_sums {
            Some((_, view)) => places(view).map(|lanes| block.push(Op::Load(lanes))).collect(),
            None => Bundle::new(),
        };
        let mut done = 0;
        while done < vectors.len() {
            // Each vector that is done with leaves a register for the others.
            let free = walk.assembler.width.registers().count() + done - vectors.len();
            let together =
                vectors_together(&self.epilogue, (free + SPILLED).saturating_sub(totals.len()));
            let these = done..vectors.len().min(done + together);
            let values = block.chain(
                walk,
                &self.epilogue,
                &vectors[these.clone()],
                Some(&sums[these.clone()].into()),
            )?;
            if let Some((node, _)) = self.column_sums {
                for (place, vector) in these.clone().enumerate() {
                    let terms = [totals[vector % across], member(&values[node], place)];
                    totals[vector % across] = block.push(Op::Binary(ADD, terms, None));
                }
            }
            done = these.end;
        }
        if let Some((_, view)) = &self.column_sums {
            block.store(places(view), &totals);
        }
        Some(())
    }
}
