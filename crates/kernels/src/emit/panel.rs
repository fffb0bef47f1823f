//! Packs some columns of a product's right operand into contiguous rows.

use super::block::{Block, Bundle, Op};
use super::opcodes::{INTERLEAVE_HIGH, INTERLEAVE_LOW, SHUFFLE};
use super::walk::{Point, Walk};
use crate::View;
use crate::view::{Dim, Slot};

/// The axes of a product's walk.
pub(super) const BATCH: usize = 0;
pub(super) const ROWS: usize = 1;
pub(super) const COLUMNS: usize = 2;
pub(super) const DEPTH: usize = 3;

/// Gives a view of three `axes`, in this order, all four axes of the walk.
pub(super) fn over(view: &View, axes: [usize; 3]) -> View {
    let mut dims = [Dim { len: 1, stride: 0 }; 4];
    axes.into_iter().zip(&view.dims).for_each(|(axis, &dim)| dims[axis] = dim);
    View { dims: dims.into(), ..*view }
}

/// Copies `depth` rows of `columns` of `b` to the scratch memory, and pads each row to complete
/// vectors.
pub(super) fn pack(walk: &mut Walk, b: &View, [depth, columns]: [usize; 2]) -> Option<()> {
    let lanes = walk.lanes();
    let target = walk.own[0];
    let width = columns.next_multiple_of(lanes);
    walk.assembler.load_pointer(target, Slot::SCRATCH);
    walk.pieces(DEPTH, [depth, 4], &mut |walk, rows| {
        let mut block = Block::default();
        for first in (0..columns).step_by(lanes) {
            let len = lanes.min(columns - first);
            let vectors = match b.dims[DEPTH].stride == 1
                && b.dims[COLUMNS].stride != 1
                && rows == 4
            {
                true => transposed(&mut block, walk, b, first, len),
                false => {
                    let row = |row| {
                        walk.line(&walk.point(&[(DEPTH, row), (COLUMNS, first)]), COLUMNS, len)
                    };
                    (0..rows).map(|at| block.push(Op::Load(walk.locate(b, &row(at)[0])))).collect()
                }
            };
            block.store(
                (0..rows).map(|row| walk.words_at(target, (row * width + first) as isize, lanes)),
                &vectors,
            );
        }
        block.assemble(walk.assembler, &[])?;
        walk.assembler.add(target, (4 * rows * width) as i64);
        Some(())
    })
}

/// Loads four rows of the `len` columns from `first` on. Each column must be contiguous.
fn transposed(block: &mut Block, walk: &Walk, b: &View, first: usize, len: usize) -> Bundle {
    // Each group of four lanes gets one column. Past the end, the last column is repeated.
    let columns = |offset: usize| {
        let point = |lane: usize| -> Point {
            walk.point(&[
                (DEPTH, lane % 4),
                (COLUMNS, first + (lane / 4 * 4 + offset).min(len - 1)),
            ])
        };
        Op::Load(walk.locate(b, &(0..len.next_multiple_of(4)).map(point).collect::<Vec<_>>()))
    };
    let [first, second, third, fourth] = [0, 1, 2, 3].map(|offset| block.bundle([columns(offset)]));
    let mut rows = Bundle::new();
    for half in [INTERLEAVE_LOW, INTERLEAVE_HIGH] {
        let left = block.binary(half, &first, &second);
        let right = block.binary(half, &third, &fourth);
        for lanes in [0b01_00_01_00, 0b11_10_11_10] {
            rows.extend(block.binary_by(SHUFFLE, lanes, &left, &right));
        }
    }
    rows
}
