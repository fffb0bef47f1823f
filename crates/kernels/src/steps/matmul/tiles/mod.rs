//! The `f32` product, cut into tiles whose sums stay in registers.

#[cfg(test)]
mod tests;

use std::hint::black_box;
use std::{array, ptr};

use fearless_simd::Fallback;

use super::Epilogue;
use crate::simd::{Isa, SimdLevel, Token, Vector};
use crate::strided::{Axis, copy_plane};
use crate::work::{BLOCK_HEIGHT, PANEL_DEPTH, PANEL_WIDTH};

const MOST_ROWS: usize = 8;

/// Keeps the rows of a staged block from falling into the same sets of the cache.
const GAP: usize = 16;

/// Room for a panel of the right operand, a panel of the result, a row of the bias and a block of
/// the left operand.
pub(crate) fn scratch_bytes(m: usize, k: usize) -> usize {
    let m = m.min(BLOCK_HEIGHT);
    let k = k.min(PANEL_DEPTH);
    (panels_len(m, k) + (m + GAP) * (k + GAP)) * size_of::<f32>()
}

fn panels_len(m: usize, k: usize) -> usize {
    (k + m + 1) * PANEL_WIDTH
}

/// How many lines this far apart a first-level cache of 8,192 floats has room for.
fn lines_cached(stride: isize) -> usize {
    8192 >> stride.trailing_zeros().clamp(4, 10)
}

#[derive(Clone, Copy)]
pub(crate) struct Matrix<T = f32> {
    pub start: *mut T,
    pub row: isize,
    pub column: isize,
}

impl<T: Copy> Matrix<T> {
    /// A matrix whose rows are contiguous and have this length.
    pub fn of_rows(start: *mut T, columns: usize) -> Self {
        Self { start, row: columns as isize, column: 1 }
    }

    #[inline(always)]
    pub fn at(self, row: usize, column: usize) -> *mut T {
        self.start.wrapping_offset(row as isize * self.row + column as isize * self.column)
    }

    #[inline(always)]
    pub fn from(self, row: usize, column: usize) -> Self {
        Self { start: self.at(row, column), ..self }
    }

    #[inline(always)]
    pub fn transposed(self) -> Self {
        Self { row: self.column, column: self.row, ..self }
    }

    #[inline(always)]
    pub unsafe fn copy_to(self, target: Self, rows: usize, columns: usize) {
        let rows = Axis { len: rows, from: self.row, to: target.row };
        let columns = Axis { len: columns, from: self.column, to: target.column };
        // SAFETY: the caller has that many rows and columns in both matrices.
        unsafe { copy_plane(self.start, target.start, rows, columns) }
    }
}

/// `c = a b`, where `a` is `[m, k]` and `b` is `[k, n]`.
#[derive(Clone, Copy)]
pub(crate) struct Product {
    pub a: Matrix,
    pub b: Matrix,
    pub c: Matrix,
    pub m: usize,
    pub k: usize,
    pub n: usize,
    /// An epilogue and its operand, which is `[m, n]` with contiguous rows.
    pub then: Option<(Epilogue, Matrix)>,
    pub scratch: *mut f32,
}

/// How a block of the product is computed.
#[derive(Clone, Copy, PartialEq)]
enum Pass {
    /// The block is all of the product, and nothing is packed.
    Direct,
    /// Panels are packed, and the sums start from zero.
    First,
    /// Panels are packed, and the sums continue from `c`.
    Later,
}

impl Product {
    /// # Safety
    /// The matrices must be valid for their sizes, and the scratch memory for [`scratch_bytes`].
    /// Neither the scratch memory nor `c` may overlap anything else.
    pub unsafe fn run(&self, level: SimdLevel) {
        // SAFETY: passed on from the caller.
        unsafe { self.run_from(level, Pass::First) }
    }

    /// Like [`Self::run`], but the sums continue from the values in `c`.
    pub unsafe fn run_adding_to_c(&self, level: SimdLevel) {
        // SAFETY: passed on from the caller.
        unsafe { self.run_from(level, Pass::Later) }
    }

    unsafe fn run_from(&self, level: SimdLevel, first: Pass) {
        // SAFETY: passed on from the caller.
        unsafe {
            match level.0 {
                Isa::Scalar => {
                    self.run_with::<_, fearless_simd::f32x4<_>, 16>(Fallback::new(), first)
                }
                #[cfg(target_arch = "x86_64")]
                Isa::Avx2(simd) => self.run_with::<_, fearless_simd::f32x8<_>, 16>(simd, first),
                #[cfg(target_arch = "x86_64")]
                Isa::Avx512(simd) => self.run_with::<_, crate::simd::F32x16, 32>(simd, first),
                #[cfg(target_arch = "aarch64")]
                Isa::Neon(simd) => self.run_with::<_, fearless_simd::f32x4<_>, 32>(simd, first),
            }
        }
    }

    #[inline(never)]
    unsafe fn run_with<S: Token, V: Vector<S>, const REGISTERS: usize>(
        &self,
        simd: S,
        first: Pass,
    ) {
        // Distant rows evict each other from the cache, so a much-used panel is packed.
        let is_direct = self.b.column == 1 && self.c.column == 1 && (self.m <= 24 || self.k <= 8);
        if is_direct && first == Pass::First && self.n >= V::LEN {
            // SAFETY: passed on from the caller.
            return unsafe { self.run_block::<S, V, REGISTERS>(simd, Pass::Direct) };
        }
        // A shallower block costs less than spreading a transposed operand.
        let fits_by_half = self.a.row == 1 && lines_cached(self.a.column) == PANEL_DEPTH / 2;
        let depth = if fits_by_half { PANEL_DEPTH / 2 } else { PANEL_DEPTH };
        for row in (0..self.m).step_by(BLOCK_HEIGHT) {
            // An empty shared axis still has its zeros to write.
            for inner in (0..self.k.max(1)).step_by(depth) {
                let m = BLOCK_HEIGHT.min(self.m - row);
                let k = depth.min(self.k - inner);
                let rows = self.rows(row, m);
                let a = rows.a.from(0, inner);
                let b = rows.b.from(inner, 0);
                let then = rows.then.filter(|_| inner + k == self.k);
                let pass = if inner == 0 { first } else { Pass::Later };
                // SAFETY: the block is a part of the product.
                unsafe {
                    let block = Self { a, b, k, then, ..rows }.spread(simd);
                    block.run_block::<S, V, REGISTERS>(simd, pass);
                }
            }
        }
    }

    /// The same block, with a copy of `a` if its lines are so far apart that they would evict each
    /// other, and if enough panels read it to pay for the copy.
    #[inline(always)]
    unsafe fn spread<S: Token>(self, simd: S) -> Self {
        let start = self.scratch.wrapping_add(panels_len(self.m, self.k));
        let (stride, lines, a) = match (self.a.row, self.a.column) {
            (1, stride) => {
                (stride, self.k, Matrix { start, row: 1, column: (self.m + GAP) as isize })
            }
            (stride, _) => {
                (stride, self.m / 16, Matrix { start, row: (self.k + GAP) as isize, column: 1 })
            }
        };
        if lines <= lines_cached(stride) || self.n < 48 {
            return self;
        }
        // SAFETY: the scratch memory has room for the block after the panels.
        simd.vectorize(
            #[inline(always)]
            || unsafe {
                match a.row {
                    1 => self.a.transposed().copy_to(a.transposed(), self.k, self.m),
                    _ => self.a.copy_to(a, self.m, self.k),
                }
            },
        );
        Self { a, ..self }
    }

    /// Cuts the columns into panels of a few vectors.
    #[inline(always)]
    unsafe fn run_block<S: Token, V: Vector<S>, const REGISTERS: usize>(
        &self,
        simd: S,
        pass: Pass,
    ) {
        let mut column = 0;
        let mut left = self.n.div_ceil(V::LEN);
        macro_rules! panels {
            ($vectors:literal, $count:expr) => {
                let count = $count;
                if count > 0 {
                    let n = (count * $vectors * V::LEN).min(self.n - column);
                    // SAFETY: these columns are a part of the product.
                    unsafe {
                        self.columns(column, n).run_panels::<S, V, REGISTERS, $vectors>(simd, pass)
                    };
                    column += n;
                    left -= count * $vectors;
                }
            };
        }
        // A panel of one vector would be bound by its loads, so the cut avoids leaving one. Wide
        // panels need more registers, or so few rows that narrow panels would stall.
        if REGISTERS >= 32 || self.m <= 2 {
            panels!(4, (left / 4).saturating_sub(usize::from(left % 4 == 1)));
        }
        panels!(3, usize::from(left > 1 && left % 2 == 1));
        panels!(2, left / 2);
        panels!(1, left);
        debug_assert_eq!((column, left), (self.n, 0));
    }

    #[inline(always)]
    pub fn rows(&self, first: usize, m: usize) -> Self {
        let then = self.then.map(|(epilogue, operand)| (epilogue, operand.from(first, 0)));
        Self { a: self.a.from(first, 0), c: self.c.from(first, 0), then, m, ..*self }
    }

    #[inline(always)]
    pub fn columns(&self, first: usize, n: usize) -> Self {
        let then = self.then.map(|(epilogue, operand)| (epilogue, operand.from(0, first)));
        Self { b: self.b.from(0, first), c: self.c.from(0, first), then, n, ..*self }
    }

    /// The product in panels of `VECTORS` vectors, the last of which may be ragged.
    #[inline(always)]
    unsafe fn run_panels<S: Token, V: Vector<S>, const REGISTERS: usize, const VECTORS: usize>(
        &self,
        simd: S,
        pass: Pass,
    ) {
        let width = VECTORS * V::LEN;
        let resume = pass == Pass::Later;
        let mut column = 0;
        while column < self.n {
            let count = if pass == Pass::Direct { ((self.n - column) / width).max(1) } else { 1 };
            let panel = self.columns(column, width.min(self.n - column));
            // SAFETY: each call gets a part of the product, of at least one vector in every row.
            unsafe {
                let staged = match pass {
                    Pass::Direct => panel,
                    _ => simd.vectorize(
                        #[inline(always)]
                        || panel.staged(VECTORS * V::LEN, V::LEN, resume),
                    ),
                };
                staged.run_rows::<S, V, REGISTERS, VECTORS>(simd, count, resume);
                if staged.c.start != panel.c.start {
                    simd.vectorize(
                        #[inline(always)]
                        || staged.c.copy_to(panel.c, self.m, panel.n),
                    );
                }
            }
            column += count * width;
        }
    }

    /// The same panel with `b` in scratch memory. `c` is there too, unless its rows hold complete
    /// vectors.
    #[inline(always)]
    unsafe fn staged(&self, width: usize, lanes: usize, resume: bool) -> Self {
        let scratch = Matrix { start: self.scratch, row: width as isize, column: 1 };
        let mut staged = Self { b: scratch, n: self.n.max(lanes), ..*self };
        let is_thin = self.n < lanes;
        // SAFETY: the scratch memory has room for `k`, `m` and one more row of this width.
        unsafe {
            if is_thin {
                // The spare lanes are computed too, and stray subnormals in them would be slow.
                ptr::write_bytes(scratch.start, 0, (self.k + 1) * width);
                if let Some((_, bias)) = &mut staged.then {
                    ptr::copy_nonoverlapping(bias.start, scratch.at(self.k, 0), self.n);
                    bias.start = scratch.at(self.k, 0);
                }
            }
            if self.n < width || self.b.column != 1 {
                self.b.copy_to(scratch, self.k, self.n);
            } else {
                for row in 0..self.k {
                    ptr::copy_nonoverlapping(self.b.at(row, 0), scratch.at(row, 0), width);
                }
            }
            if is_thin || self.c.column != 1 {
                staged.c = scratch.from(self.k + 1, 0);
                if is_thin && resume {
                    ptr::write_bytes(staged.c.start, 0, self.m * width);
                }
                if resume {
                    self.c.copy_to(staged.c, self.m, self.n);
                }
            }
        }
        staged
    }

    /// Computes all rows of the first `panels` panels. With `resume`, the sums continue from `c`.
    #[inline(always)]
    unsafe fn run_rows<S: Token, V: Vector<S>, const REGISTERS: usize, const VECTORS: usize>(
        &self,
        simd: S,
        panels: usize,
        resume: bool,
    ) {
        let most = const { tile_rows(REGISTERS, VECTORS) };
        let mut first = 0;
        while first < self.m {
            // Two medium tiles beat a full tile and a tile too small to hide any latency.
            let (rows, count) = match self.m - first {
                left if left <= most => (left, 1),
                left if left < 2 * most - 1 => (left.div_ceil(2), 1),
                left => (most, (left + 1) / most - 1),
            };
            macro_rules! by_rows {
                ($($rows:literal)*) => {
                    match rows {
                        $($rows if const { $rows <= tile_rows(REGISTERS, VECTORS) } => simd.vectorize(
                            #[inline(always)]
                            // SAFETY: the tiles are among the rows and panels that the caller has.
                            || unsafe { self.run_tiles::<S, V, $rows, VECTORS>(simd, first, count, panels, resume) },
                        ),)*
                        _ => unreachable!(),
                    }
                };
            }
            by_rows!(1 2 3 4 5 6 7 8);
            first += rows * count;
        }
    }

    /// Computes `count` by `panels` tiles, from row `first` down. In a ragged panel, the last
    /// vector overlaps the vector before it, and the shared lanes get the same sums twice.
    #[inline(always)]
    #[allow(clippy::needless_range_loop, reason = "the indices name registers")]
    unsafe fn run_tiles<S: Token, V: Vector<S>, const ROWS: usize, const VECTORS: usize>(
        &self,
        simd: S,
        first: usize,
        count: usize,
        panels: usize,
        resume: bool,
    ) {
        // If the optimiser sees that the offsets are multiples of a stride, it computes them by a
        // chain of dependent additions in the innermost loop.
        let offsets: [isize; ROWS] =
            array::from_fn(|row| if row == 0 { 0 } else { black_box(row as isize * self.a.row) });
        // Copied to locals, the fields are not read again after each store.
        let Self { a, b, c, k, n, then, .. } = *self;
        let last = n - V::LEN;
        let operand = then.map_or(c, |(_, operand)| operand);
        let zero = V::splat(simd, 0.0);
        let one = V::splat(simd, 1.0);
        for top in (0..count).map(|tile| first + tile * ROWS) {
            for column in (0..panels).map(|panel| panel * VECTORS * V::LEN) {
                let mut sums = [[zero; VECTORS]; ROWS];
                let mut lefts = a.at(top, 0);
                let mut rights = b.start.wrapping_add(column);
                let mut results = c.at(top, 0).wrapping_add(column);
                let mut operands = operand.at(top, 0).wrapping_add(column);
                // SAFETY: `a` has `ROWS` rows of `k`; the other matrices have `VECTORS` vectors.
                unsafe {
                    if resume {
                        for row in 0..ROWS {
                            sums[row] = load(simd, results.offset(row as isize * c.row), last);
                        }
                    }
                    // Unrolled, this loop runs out of registers and is slower.
                    for _ in 0..k {
                        let right: [V; VECTORS] = load(simd, rights, last);
                        for row in 0..ROWS {
                            let left = V::splat(simd, *lefts.offset(offsets[row]));
                            for vector in 0..VECTORS {
                                sums[row][vector] = left.fused(right[vector], sums[row][vector]);
                            }
                        }
                        lefts = lefts.wrapping_offset(a.column);
                        rights = rights.wrapping_offset(b.row);
                    }
                    macro_rules! finish {
                        (|$sum:ident, $y:pat_param| $result:expr) => {
                            for row in &mut sums {
                                let others: [V; VECTORS] = load(simd, operands, last);
                                for vector in 0..VECTORS {
                                    let $sum = row[vector];
                                    let $y = others[vector];
                                    row[vector] = $result;
                                }
                                store(*row, results, last);
                                results = results.wrapping_offset(c.row);
                                operands = operands.wrapping_offset(operand.row);
                            }
                        };
                    }
                    match then.map(|(epilogue, _)| epilogue) {
                        None => finish!(|sum, _| sum),
                        Some(Epilogue::Bias) => finish!(|sum, bias| sum + bias),
                        Some(Epilogue::BiasRelu) => {
                            finish!(|sum, bias| zero.if_above(sum + bias, zero, sum + bias))
                        }
                        Some(Epilogue::ReluGradient) => {
                            finish!(|sum, y| y.if_above(zero, sum, zero))
                        }
                        Some(Epilogue::TanhGradient) => finish!(|sum, y| sum * (one - y * y)),
                    }
                }
            }
        }
    }
}

#[inline(always)]
unsafe fn load<S: Token, V: Vector<S>, const VECTORS: usize>(
    simd: S,
    from: *const f32,
    last: usize,
) -> [V; VECTORS] {
    let mut vectors = [V::splat(simd, 0.0); VECTORS];
    for (index, vector) in vectors.iter_mut().enumerate() {
        let start = if index + 1 == VECTORS { last } else { index * V::LEN };
        // SAFETY: the caller has complete vectors there, the last of which starts at `last`.
        *vector = unsafe { V::load(simd, from.add(start)) };
    }
    vectors
}

#[inline(always)]
unsafe fn store<S: Token, V: Vector<S>, const VECTORS: usize>(
    vectors: [V; VECTORS],
    to: *mut f32,
    last: usize,
) {
    for (index, vector) in vectors.iter().enumerate() {
        let start = if index + 1 == VECTORS { last } else { index * V::LEN };
        // SAFETY: as in `load`.
        unsafe { vector.store(to.add(start)) };
    }
}

/// The most rows whose sums fit the registers, beside a row of the panel and two factors.
const fn tile_rows(registers: usize, vectors: usize) -> usize {
    let rows = (registers - vectors - 2) / vectors;
    if rows > MOST_ROWS { MOST_ROWS } else { rows }
}
