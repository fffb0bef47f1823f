//! A convolution and its gradients, an image at a time, in tiles that read the pixels where they lie.

use keyfold_backend::DType;

use super::assembler::{Assembler, Width};
use super::block::Block;
use super::chain;
use super::tile::{TILE_REGISTERS, Tiles, cost, heights, room};
use super::walk::{Point, Walk};
use crate::work::convolution::{ACROSS, CHANNEL, COLUMN, DOWN, FILTER, IMAGE, PIXEL, ROW};
use crate::work::{Chain, Convolution, Convolved, Kind};

/// How many features a tile of the filters' gradient reads at once. They fit the first-level cache.
const CACHED: usize = 8192;
/// The most rows in a band of tiles that spans several image lines. Each tile of a band has its own
/// code.
const LONGEST_BAND: usize = 48;
/// The bytes that the second-level cache delivers in the time of one multiply-add.
const STREAMED_BYTES: usize = 12;

pub(super) fn emit(assembler: &mut Assembler, widest: Width, work: &Convolution) -> Option<()> {
    let Convolution { result, lens, pixels, filters, features, prologue, epilogue } = work;
    (!lens.contains(&0)).then_some(())?;
    if *result == Convolved::Filters {
        let mut zeros = Chain::new(&filters.shape());
        let zero = zeros.push(Kind::Constant(0), DType::F32);
        zeros.nodes[zero].target = Some(filters.clone());
        chain::emit(assembler, widest, &zeros)?;
    }
    let (a, b, rows, columns) = match result {
        Convolved::Features => (pixels, filters, [DOWN, ACROSS], FILTER),
        Convolved::Filters => (pixels, features, [COLUMN, CHANNEL], FILTER),
        Convolved::Images => (features, filters, [DOWN, ACROSS], CHANNEL),
    };
    let views = [a, b].into_iter().chain(epilogue.views());
    let views = views.chain(prologue.iter().flat_map(Chain::views));
    let mut walk =
        Walk::new(assembler, widest.for_len(lens[columns]), (lens.len(), views), TILE_REGISTERS)?;
    // Sums of integers have other units in each image, so their epilogue adds them to the result.
    let continues_sums = *result == Convolved::Filters && a.dtype == DType::F32;
    let together = match (continues_sums, prologue) {
        (true, None) => (CACHED / (lens[DOWN] * lens[ACROSS] * lens[FILTER])).max(1),
        _ => 1,
    };
    walk.pieces(IMAGE, [lens[IMAGE], together], &mut |walk, images| {
        prologue.iter().try_for_each(|prologue| run_on_image(walk, prologue, lens[PIXEL]))?;
        let with_len = |axis: usize| (axis, lens[axis]);
        // The axes of the window that are neither shared nor a tile's rows are outer loops.
        let (depth, outer) = match result {
            Convolved::Features => {
                (vec![with_len(ROW), with_len(COLUMN), with_len(CHANNEL)], [1, 1])
            }
            Convolved::Filters => {
                (vec![(IMAGE, images), with_len(DOWN), with_len(ACROSS)], [lens[ROW], 1])
            }
            Convolved::Images => (vec![with_len(FILTER)], [lens[ROW], lens[COLUMN]]),
        };
        let tiles = Tiles {
            a,
            b,
            is_packed: false,
            columns: with_len(columns),
            depth: &depth,
            start: continues_sums.then_some(filters),
            epilogue,
            column_sums: None,
        };
        walk.repeat(ROW, [0, outer[0], 1], &mut |walk| {
            walk.repeat(COLUMN, [0, outer[1], 1], &mut |walk| {
                cover(walk, tiles, rows.map(with_len))
            })
        })
    })
}

fn run_on_image(walk: &mut Walk, chain: &Chain, len: usize) -> Option<()> {
    walk.pieces(PIXEL, [len, 4 * walk.lanes()], &mut |walk, len| {
        let mut block = Block::default();
        block.chain(walk, chain, &walk.line(&walk.point(&[]), PIXEL, len), None)?;
        block.assemble(walk.assembler, &[])
    })
}

/// Covers all columns, and the rows at every position of two axes, with the cheapest tiles.
fn cover(walk: &mut Walk, all: Tiles, [outer, inner]: [(usize, usize); 2]) -> Option<()> {
    let room = room(walk.assembler.width, all.a.dtype);
    let lanes = walk.lanes();
    let (axis, columns) = all.columns;
    let panel: usize = all.depth.iter().map(|axis| axis.1).product();
    let in_pieces = |len: usize, each: usize, of: &dyn Fn(usize) -> usize| {
        len / each * of(each) + if len.is_multiple_of(each) { 0 } else { of(len % each) }
    };
    let cost = |&(vectors, lines): &(usize, usize)| {
        in_pieces(columns.div_ceil(lanes), vectors, &|vectors| {
            let is_cached = panel * vectors * lanes <= CACHED;
            let least = if is_cached { 0 } else { 4 * vectors * lanes / STREAMED_BYTES };
            in_pieces(outer.1, lines, &|lines| cost(room, [lines * inner.1, vectors], least))
        })
    };
    let bands = 1..=(LONGEST_BAND / inner.1).clamp(1, outer.1);
    let cuts = bands.flat_map(|lines| (1..=4).map(move |vectors| (vectors, lines)));
    let (vectors, lines) = cuts.min_by_key(cost)?;

    walk.pieces(axis, [columns, vectors * lanes], &mut |walk, columns| {
        let tiles = Tiles { columns: (axis, columns), ..all };
        walk.pieces(outer.0, [outer.1, lines], &mut |walk, lines| {
            let point =
                |row: usize| walk.point(&[(outer.0, row / inner.1), (inner.0, row % inner.1)]);
            let rows: Vec<Point> = (0..lines * inner.1).map(point).collect();
            let heights = heights(room, rows.len(), columns.div_ceil(lanes));
            heights.into_iter().try_for_each(|these @ [start, count, height]| match lines {
                1 => walk.repeat(inner.0, these, &mut |walk| tiles.emit(walk, &rows[..height])),
                _ => (rows[start..][..count * height].chunks(height))
                    .try_for_each(|rows| tiles.emit(walk, rows)),
            })
        })
    })
}
