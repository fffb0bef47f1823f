//! Products of every type except `f32`, in tiles that the compiler vectorises.
//!
//! Both operands are packed in the order in which the tiles read them (Goto and van de Geijn 2008).

use std::array;
use std::marker::PhantomData;
use std::ops::Range;

use keyfold_backend::Reduction;

use super::tiles::Matrix;
use super::{Stack, cycles, share, sizes};
use crate::SimdLevel;
use crate::number::Number;
use crate::plan::{Context, Kernel, Pointers};
use crate::strided::{Axis, copy_long_line};
use crate::view::{Address, Slot};
use crate::work::DOT_LANES;

/// A tile's rows. With two vectors in each, its sums fill most of AVX2's registers.
const ROWS: usize = 6;
/// The most columns in a tile.
const WIDEST: usize = 16;
/// The sizes of the packed blocks, which suit the three levels of the cache in turn.
const DEPTH: usize = 256;
const HEIGHT: usize = 12 * ROWS;
const WIDTH: usize = 64 * WIDEST;
/// With fewer rows or columns than this, packing costs more than the product.
const THIN: usize = 3;

/// The elements of a packed block of the right operand and then of the left, or of one column for
/// dot products.
pub(super) fn scratch_len(stacks: &[Stack; 3], as_dots: bool) -> usize {
    let [_, m, k, n] = sizes(stacks);
    if as_dots {
        return k;
    }
    k.min(DEPTH) * (n.min(WIDTH).next_multiple_of(WIDEST) + m.min(HEIGHT).next_multiple_of(ROWS))
}

pub(super) struct Plain<T> {
    pub stacks: [Stack; 3],
    /// Whether each sum is split into [`DOT_LANES`] partial sums.
    pub as_dots: bool,
    pub element: PhantomData<T>,
}

impl<T: Number> Kernel for Plain<T> {
    unsafe fn run(&self, context: &mut Context) {
        let level = context.level;
        let k = sizes(&self.stacks)[2];
        let task = |pointers: Pointers, [indices, rows, columns]: [Range<usize>; 3]| {
            for index in indices {
                let [a, b, c] = self.stacks.each_ref().map(|it| it.matrix::<T>(pointers, index));
                let product = Product {
                    a: a.from(rows.start, 0),
                    b: b.from(0, columns.start),
                    c: c.from(rows.start, columns.start),
                    sizes: [rows.len(), k, columns.len()],
                    scratch: pointers.at(Address { slot: Slot::SCRATCH, offset: 0 }),
                };
                // SAFETY: the matrices are parts of the recorded views, and the scratch was reserved.
                unsafe { if self.as_dots { product.by_dots(level) } else { product.run(level) } };
            }
        };
        // SAFETY: a task writes only its own part of the result.
        unsafe { share(context, &self.stacks, self.cycles(), task) };
    }

    fn cycles(&self) -> usize {
        cycles(&self.stacks).saturating_mul(2)
    }
}

/// `c = a b`, for `sizes` of `[m, k, n]`. All methods need valid matrices and [`scratch_len`].
#[derive(Clone, Copy)]
struct Product<T> {
    a: Matrix<T>,
    b: Matrix<T>,
    c: Matrix<T>,
    sizes: [usize; 3],
    scratch: *mut T,
}

impl<T: Number> Product<T> {
    unsafe fn run(self, level: SimdLevel) {
        let [m, k, n] = self.sizes;
        let [a, b, c] = [self.b, self.a, self.c].map(Matrix::transposed);
        let transposed = Self { a, b, c, sizes: [n, k, m], ..self };
        // SAFETY: passed on from the caller. A thin product needs no scratch memory.
        unsafe {
            if n < THIN || k == 0 {
                self.by_columns(level);
            } else if m < THIN {
                transposed.by_columns(level);
            } else if size_of::<T>() == 8 && !level.has_wide_vectors() {
                self.in_tiles::<{ WIDEST / 2 }>(level);
            } else {
                self.in_tiles::<WIDEST>(level);
            }
        }
    }

    /// Computes each sum in the order of [`super::dots`], from contiguous rows of `a`.
    unsafe fn by_dots(self, level: SimdLevel) {
        let Self { a, b, c, sizes: [m, k, n], scratch } = self;
        level.vectorize_narrowly(
            #[inline(always)]
            // SAFETY: all positions are within the matrices, and the scratch memory holds a column.
            || unsafe {
                for column in 0..n {
                    let weights = if b.row == 1 { b.at(0, column) } else { scratch };
                    if b.row != 1 {
                        copy_long_line(
                            b.at(0, column),
                            scratch,
                            Axis { len: k, from: b.row, to: 1 },
                        );
                    }
                    let weights = std::slice::from_raw_parts(weights, k);
                    for row in 0..m {
                        *c.at(row, column) =
                            dot(std::slice::from_raw_parts(a.at(row, 0), k), weights);
                    }
                }
            },
        );
    }

    /// Multiplies `a` by one column of `b` after another.
    unsafe fn by_columns(self, level: SimdLevel) {
        const TOGETHER: usize = 8;
        let Self { a, b, c, sizes: [m, k, n], .. } = self;
        level.vectorize_narrowly(
            #[inline(always)]
            // SAFETY: all positions are within the matrices.
            || unsafe {
                for column in 0..n {
                    if a.row == 1 && c.row == 1 {
                        let sums = std::slice::from_raw_parts_mut(c.at(0, column), m);
                        sums.fill(T::default());
                        for inner in 0..k {
                            let factor = *b.at(inner, column);
                            let terms = std::slice::from_raw_parts(a.at(0, inner), m);
                            for (sum, &term) in sums.iter_mut().zip(terms) {
                                *sum = T::fused(term, factor, *sum);
                            }
                        }
                        continue;
                    }
                    for top in (0..m).step_by(TOGETHER) {
                        // Past the end the last row is repeated, and gets the same sum again.
                        let rows: [usize; TOGETHER] = array::from_fn(|at| (top + at).min(m - 1));
                        let mut sums = [T::default(); TOGETHER];
                        for inner in 0..k {
                            let factor = *b.at(inner, column);
                            for at in 0..TOGETHER {
                                sums[at] = T::fused(*a.at(rows[at], inner), factor, sums[at]);
                            }
                        }
                        (0..TOGETHER).for_each(|at| *c.at(rows[at], column) = sums[at]);
                    }
                }
            },
        );
    }

    unsafe fn in_tiles<const COLUMNS: usize>(self, level: SimdLevel) {
        let Self { a, b, c, sizes: [m, k, n], scratch } = self;
        let pieces = |len: usize, most: usize| {
            (0..len).step_by(most).map(move |at| (at, most.min(len - at)))
        };
        for (left, width) in pieces(n, WIDTH) {
            for (start, depth) in pieces(k, DEPTH) {
                // SAFETY: the blocks and tiles are parts of the matrices, and the two packed blocks
                // fit the scratch memory.
                unsafe {
                    let packed_a = scratch.add(depth * width.next_multiple_of(COLUMNS));
                    pack::<T, COLUMNS>(b.from(start, left), [depth, width], scratch);
                    for (top, height) in pieces(m, HEIGHT) {
                        pack::<T, ROWS>(a.from(top, start).transposed(), [depth, height], packed_a);
                        for (column, columns) in pieces(width, COLUMNS) {
                            for (row, rows) in pieces(height, ROWS) {
                                let tile = Tile::<T, COLUMNS> {
                                    a: packed_a.add(row * depth).cast(),
                                    b: scratch.add(column * depth).cast(),
                                    depth,
                                    is_first: start == 0,
                                };
                                tile.add_to(
                                    level,
                                    c.from(top + row, left + column),
                                    [rows, columns],
                                );
                            }
                        }
                    }
                }
            }
        }
    }
}

#[inline(always)]
fn dot<T: Number>(left: &[T], right: &[T]) -> T {
    let (left, left_rest) = left.as_chunks::<DOT_LANES>();
    let (right, right_rest) = right.as_chunks::<DOT_LANES>();
    let mut lanes = [T::default(); DOT_LANES];
    for (left, right) in left.iter().zip(right) {
        (0..DOT_LANES).for_each(|at| lanes[at] = T::fused(left[at], right[at], lanes[at]));
    }
    // Left to itself, the optimiser would vectorise the loop to suit the sum across the lanes.
    lanes = std::hint::black_box(lanes);
    for half in [4, 2, 1] {
        (0..half)
            .for_each(|at| lanes[at] = T::combine(Reduction::Sum, lanes[at], lanes[at + half]));
    }
    left_rest.iter().zip(right_rest).fold(lanes[0], |sum, (&x, &y)| T::fused(x, y, sum))
}

/// Copies `matrix` in panels of `N` columns, the last of which is padded with zeros.
unsafe fn pack<T: Number, const N: usize>(
    matrix: Matrix<T>,
    [depth, width]: [usize; 2],
    target: *mut T,
) {
    for left in (0..width).step_by(N) {
        // SAFETY: the caller has the matrix, and room for its panels.
        unsafe {
            let panel = target.add(left * depth).cast::<[T; N]>();
            for inner in 0..depth {
                panel.add(inner).write(match (width - left >= N, matrix.column) {
                    (true, 1) => matrix.at(inner, left).cast::<[T; N]>().read(),
                    (true, _) => array::from_fn(|at| *matrix.at(inner, left + at)),
                    _ => array::from_fn(|at| match left + at < width {
                        true => *matrix.at(inner, left + at),
                        false => T::default(),
                    }),
                });
            }
        }
    }
}

/// Two packed panels of one depth.
struct Tile<T, const COLUMNS: usize> {
    a: *const [T; ROWS],
    b: *const [T; COLUMNS],
    depth: usize,
    /// Whether the sums start from zero, and not from the result so far.
    is_first: bool,
}

impl<T: Number, const COLUMNS: usize> Tile<T, COLUMNS> {
    /// Adds the panels' product to this many rows and columns of `c`.
    #[inline(always)]
    unsafe fn add_to(&self, level: SimdLevel, c: Matrix<T>, [rows, columns]: [usize; 2]) {
        // SAFETY: `c` has these rows and columns, and the staged tile has all of a tile's.
        unsafe {
            if [rows, columns] == [ROWS, COLUMNS] && c.column == 1 {
                return self.add_to_rows(level, c);
            }
            let mut sums = [[T::default(); COLUMNS]; ROWS];
            let staged = Matrix::of_rows(sums.as_mut_ptr().cast(), COLUMNS);
            if !self.is_first {
                c.copy_to(staged, rows, columns);
            }
            self.add_to_rows(level, staged);
            staged.copy_to(c, rows, columns);
        }
    }

    /// This is a separate function because the compiler vectorises only the values that it sees
    /// stored side by side.
    #[inline(never)]
    unsafe fn add_to_rows(&self, level: SimdLevel, c: Matrix<T>) {
        level.vectorize(
            #[inline(always)]
            // SAFETY: the panels have this depth, and `c` has a complete tile of contiguous rows.
            || unsafe {
                let row_of_c = |row| c.at(row, 0).cast::<[T; COLUMNS]>();
                let mut sums = [[T::default(); COLUMNS]; ROWS];
                if !self.is_first {
                    sums = array::from_fn(|row| row_of_c(row).read());
                }
                for inner in 0..self.depth {
                    let line = self.b.add(inner).read();
                    for (row, sums) in sums.iter_mut().enumerate() {
                        let factor = (*self.a.add(inner))[row];
                        for column in 0..COLUMNS {
                            sums[column] = T::fused(factor, line[column], sums[column]);
                        }
                    }
                }
                (0..ROWS).for_each(|row| row_of_c(row).write(sums[row]));
            },
        );
    }
}
