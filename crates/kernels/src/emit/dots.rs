//! The product with a few columns, as in [`crate::steps::matmul`]'s `dots`.

use super::assembler::{Assembler, SPARE, Source, Vector, Width};
use super::block::{Block, Bundle, Op};
use super::opcodes::{ADD, FUSED_231, INTERLEAVE_HIGH, INTERLEAVE_LOW, PICK_HALVES, SHUFFLE};
use super::panel::{BATCH, COLUMNS, DEPTH, ROWS};
use super::product::Operands;
use super::walk::Walk;
use crate::view::Slot;
use crate::work::{DOT_LANES, Product};

pub(super) fn emit(assembler: &mut Assembler, product: &Product) -> Option<()> {
    let (operands, [batch, m, k, n]) = Operands::of(product)?;
    let mut walk = Walk::new(assembler, Width::Ymm, operands.views(), 3)?;
    // A strided column is worth packing if many rows are multiplied with it.
    let is_packed = operands.b.dims[DEPTH].stride != 1 && m > DOT_LANES;
    walk.repeat(BATCH, [0, batch, 1], &mut |walk| {
        walk.repeat(COLUMNS, [0, n, 1], &mut |walk| {
            if is_packed {
                pack_column(walk, &operands, k)?;
            }
            walk.pieces(ROWS, [m, DOT_LANES], &mut |walk, rows| {
                dots(walk, &operands, [rows, k], is_packed)
            })
        })
    })
}

/// Copies a column to the scratch memory, except for a last partial vector.
fn pack_column(walk: &mut Walk, Operands { b, .. }: &Operands, k: usize) -> Option<()> {
    let target = walk.own[0];
    walk.assembler.load_pointer(target, Slot::SCRATCH);
    walk.repeat(DEPTH, [0, k / DOT_LANES, DOT_LANES], &mut |walk| {
        let column = walk.line(&walk.point(&[]), DEPTH, DOT_LANES);
        walk.assembler.load(0, &walk.locate(b, &column[0]));
        walk.assembler.store(&walk.words_at(target, 0, DOT_LANES), 0);
        walk.assembler.add(target, 4 * DOT_LANES as i64);
        Some(())
    })
}

/// Computes up to eight rows of one column of the result.
fn dots(
    walk: &mut Walk,
    operands: &Operands,
    [rows, k]: [usize; 2],
    is_packed: bool,
) -> Option<()> {
    let Operands { a, b, epilogue, .. } = operands;
    let [left, right, counter] = walk.own[..] else { unreachable!("it asked for three") };
    let origin = [walk.point(&[])];
    let sums: Vec<Vector> = (0..rows as Vector).collect();
    for (pointer, view) in [(left, a), (right, b)] {
        let start = walk.assembler.address_of(&walk.locate(view, &origin));
        walk.assembler.load_address(pointer, start);
    }
    let b_step = if is_packed { 1 } else { b.dims[DEPTH].stride };
    if is_packed {
        walk.assembler.load_pointer(right, Slot::SCRATCH);
    }
    sums.iter().for_each(|&sum| walk.assembler.clear(sum));
    walk.assembler.set(counter, k / DOT_LANES);
    let top = walk.assembler.len();
    let mut column = walk.words_at(right, 0, DOT_LANES);
    let weights = SPARE - 1;
    column.offsets.iter_mut().for_each(|offset| *offset *= b_step as i32);
    walk.assembler.load(weights, &column);
    for (row, &sum) in (0..).zip(&sums) {
        let terms = walk.words_at(left, row * a.dims[ROWS].stride, DOT_LANES);
        let terms = Source::Memory(walk.assembler.address_of(&terms));
        walk.assembler.binary(FUSED_231, sum, weights, terms, None);
    }
    walk.assembler.add(left, 4 * DOT_LANES as i64);
    walk.assembler.add(right, (4 * DOT_LANES) as i64 * b_step as i64);
    walk.assembler.add(counter, -1);
    walk.assembler.jump_unless_zero(top);

    let mut block = Block::default();
    let sums = block.given(&sums);
    let mut totals = across_lanes(&mut block, &sums);
    for inner in k - k % DOT_LANES..k {
        let start = walk.point(&[(DEPTH, inner)]);
        let left = block.bundle([Op::Load(walk.locate(a, &walk.line(&start, ROWS, rows)[0]))]);
        let right = block.bundle([Op::Load(walk.locate(b, &[start]))]);
        totals = block.fused(&left, &right, &totals);
    }
    block.chain(walk, epilogue, &walk.line(&origin[0], ROWS, rows), Some(&totals))?;
    block.assemble(walk.assembler, &[])
}

/// A vector with the horizontal sum of each of `rows`. It adds lanes that are four apart, then two
/// apart, then neighbours.
fn across_lanes(block: &mut Block, rows: &Bundle) -> Bundle {
    let row = |at: usize| Bundle::from_slice(&[rows[at.min(rows.len() - 1)]]);
    let sum_of = |block: &mut Block, [x, y]: [&Bundle; 2], picks: [(_, Option<u8>); 2]| {
        let [first, second] =
            picks.map(|(opcode, lanes)| block.bundle([Op::Binary(opcode, [x[0], y[0]], lanes)]));
        block.binary(ADD, &first, &second)
    };
    let halves = [(PICK_HALVES, Some(0x20)), (PICK_HALVES, Some(0x31))];
    let quads = [0, 1, 2, 3].map(|at| sum_of(block, [&row(at), &row(at + 4)], halves));
    let interleaved = [(INTERLEAVE_LOW, None), (INTERLEAVE_HIGH, None)];
    let pairs = [0, 2].map(|at| sum_of(block, [&quads[at], &quads[at + 1]], interleaved));
    sum_of(
        block,
        [&pairs[0], &pairs[1]],
        [(SHUFFLE, Some(0b01_00_01_00)), (SHUFFLE, Some(0b11_10_11_10))],
    )
}
