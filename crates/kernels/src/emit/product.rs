//! The matrix product, cut into panels that stay in the cache. Each panel is cut into tiles.

use keyfold_backend::DType;

use super::assembler::{Assembler, Width};
use super::block::Block;
use super::panel::{BATCH, COLUMNS, DEPTH, ROWS, over, pack};
use super::tile::{LARGE, TILE_REGISTERS, Tiles, cost, heights, room};
use super::walk::{Point, Walk};
use crate::View;
use crate::work::{BLOCK_HEIGHT, Chain, PANEL_DEPTH, PANEL_WIDTH, Product};

/// A panel whose rows are spread over more elements than this is packed, unless the left operand
/// has few rows.
const WIDEST_SPREAD: usize = 4096;
const FEW_ROWS: usize = 24;
/// With up to this many rows, most time goes to fetching a large right operand. So the operand is
/// not packed, but read nearly in order, in panels of `STREAMING_DEPTH`.
const STREAMING_ROWS: usize = 64;
const STREAMING_DEPTH: usize = 32;

/// A product's views, over all four axes of its walk.
pub(super) struct Operands {
    pub a: View,
    pub b: View,
    pub c: View,
    pub epilogue: Chain,
    column_sums: Option<(usize, View)>,
}

impl Operands {
    /// Also returns `[batch, m, k, n]`. Returns `None` if one of these sizes is 0.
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
    /// Whether the pass's panel has been copied to the scratch memory.
    is_packed: bool,
}

pub(super) fn emit(assembler: &mut Assembler, widest: Width, product: &Product) -> Option<()> {
    let (operands, [batch, m, k, n]) = Operands::of(product)?;
    let mut walk = Walk::new(assembler, widest.for_len(n), operands.views(), TILE_REGISTERS)?;
    let stride = operands.b.dims[DEPTH].stride;
    let has_contiguous_rows = operands.b.dims[COLUMNS].stride == 1;
    let is_streamed =
        has_contiguous_rows && m <= STREAMING_ROWS && k * stride.unsigned_abs() > LARGE;
    let deepest = if is_streamed { STREAMING_DEPTH } else { PANEL_DEPTH };
    let is_packed = (!has_contiguous_rows && n > 1)
        || (!is_streamed
            && m > FEW_ROWS
            && k.min(PANEL_DEPTH) * stride.unsigned_abs() > WIDEST_SPREAD);
    let panels = panels(walk.assembler.width, product.a.dtype, [m.min(BLOCK_HEIGHT), n], is_packed);

    // The first and the last pass differ from the passes between, and the last takes what is left.
    let before = (k - 1) / deepest;
    let between = before.saturating_sub(1);
    let passes = [
        (0, before - between, deepest),
        (deepest, between, deepest),
        (before * deepest, 1, k - before * deepest),
    ];
    walk.repeat(BATCH, [0, batch, 1], &mut |walk| {
        walk.pieces(ROWS, [m, BLOCK_HEIGHT], &mut |walk, rows| {
            passes.into_iter().try_for_each(|(start, count, depth)| {
                let pass = Pass {
                    depth,
                    is_first: start == 0,
                    is_last: start == before * deepest,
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

/// The cheapest cut of the columns into panels of at most three widths, as `[start, count, columns]`.
fn panels(width: Width, dtype: DType, [m, n]: [usize; 2], is_packed: bool) -> Vec<[usize; 3]> {
    let lanes = width.lanes();
    let vectors = n.div_ceil(width.lanes());
    let cost = |vectors: usize| cost(room(width, dtype), [m, vectors], 0);
    let widest = if is_packed || m > 1 { PANEL_WIDTH / lanes } else { 12 };
    let cuts = (1..=widest.min(vectors)).flat_map(|usual| {
        // The leftover vectors form a panel, or are split evenly with the last full panel.
        let full = vectors / usual;
        let rest = vectors % usual;
        [
            (full, usual, [rest, 0]),
            (full - 1, usual, [(usual + rest).div_ceil(2), (usual + rest) / 2]),
        ]
    });
    let (full, usual, last) = cuts
        .min_by_key(|&(full, usual, last)| full * cost(usual) + cost(last[0]) + cost(last[1]))
        .expect("there is a column");

    let mut panels = Vec::<[usize; 3]>::new();
    let mut start = 0;
    for vectors in std::iter::repeat_n(usual, full).chain(last).filter(|&vectors| vectors > 0) {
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
        let depth = [(DEPTH, pass.depth)];
        let stored = Chain::storing_sums(&self.c);
        let tiles = Tiles {
            a: &self.a,
            b: &self.b,
            is_packed: pass.is_packed,
            columns: (COLUMNS, columns),
            depth: &depth,
            start: (!pass.is_first).then_some(&self.c),
            epilogue: if pass.is_last { &self.epilogue } else { &stored },
            column_sums: self.column_sums.as_ref().filter(|_| pass.is_last),
        };
        let heights =
            heights(room(walk.assembler.width, self.a.dtype), rows, columns.div_ceil(walk.lanes()));
        heights.into_iter().try_for_each(|these @ [.., rows]| {
            let rows: Vec<Point> = (0..rows).map(|row| walk.point(&[(ROWS, row)])).collect();
            walk.repeat(ROWS, these, &mut |walk| tiles.emit(walk, &rows))
        })
    }
}
