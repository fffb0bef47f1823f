//! The `f32` product, cut into tiles whose sums stay in registers.

use std::{ptr, slice};

use fearless_simd::{Fallback, Simd, SimdFloat};

use crate::simd::{Isa, SimdLevel};
use crate::strided::{Axis, copy_plane};

/// A panel of the right operand is this deep at most, so that it stays in the first-level cache.
const DEPTH: usize = 256;
/// The rows of the left operand that pass over each panel, from the second-level cache.
const HEIGHT: usize = 256;
/// The widest panel that is ever staged: four vectors of sixteen lanes.
const WIDTH: usize = 64;

/// Room for a panel of the right operand, one of the result and a row of the bias.
pub(super) fn scratch_bytes(m: usize, k: usize) -> usize {
    (k.min(DEPTH) + m.min(HEIGHT) + 1) * WIDTH * size_of::<f32>()
}

#[derive(Clone, Copy)]
pub(super) struct Matrix<T = f32> {
    pub start: *mut T,
    pub row: isize,
    pub column: isize,
}

impl<T: Copy> Matrix<T> {
    #[inline(always)]
    pub fn at(self, row: usize, column: usize) -> *mut T {
        self.start.wrapping_offset(row as isize * self.row + column as isize * self.column)
    }

    #[inline(always)]
    fn from(self, row: usize, column: usize) -> Self {
        Self { start: self.at(row, column), ..self }
    }

    #[inline(always)]
    unsafe fn copy_to(self, target: Self, rows: usize, columns: usize) {
        let rows = Axis { len: rows, from: self.row, to: target.row };
        let columns = Axis { len: columns, from: self.column, to: target.column };
        // SAFETY: the caller has that many rows and columns in both matrices.
        unsafe { copy_plane(self.start, target.start, rows, columns) }
    }
}

/// `c = a b + bias`, where `a` is `[m, k]` and `b` is `[k, n]`.
#[derive(Clone, Copy)]
pub(super) struct Product {
    pub a: Matrix,
    pub b: Matrix,
    pub c: Matrix,
    pub m: usize,
    pub k: usize,
    pub n: usize,
    pub bias: Option<*const f32>,
    pub scratch: *mut f32,
}

impl Product {
    /// # Safety
    /// The matrices and the bias must be valid for their sizes, the scratch memory for
    /// [`scratch_bytes`], and neither it nor `c` may overlap anything else.
    pub unsafe fn run(self, level: SimdLevel) {
        // SAFETY: passed on from the caller.
        unsafe {
            match level.0 {
                Isa::Scalar => self.run_with::<_, fearless_simd::f32x4<_>, 16>(Fallback::new()),
                #[cfg(target_arch = "x86_64")]
                Isa::Avx2(simd) => self.run_with::<_, fearless_simd::f32x8<_>, 16>(simd),
                #[cfg(target_arch = "x86_64")]
                Isa::Avx512(simd) => self.run_with::<_, fearless_simd::f32x16<_>, 32>(simd),
                #[cfg(target_arch = "aarch64")]
                Isa::Neon(simd) => self.run_with::<_, fearless_simd::f32x4<_>, 32>(simd),
            }
        }
    }

    unsafe fn run_with<S: Simd, V: Vector<S>, const REGISTERS: usize>(self, simd: S) {
        for row in (0..self.m).step_by(HEIGHT) {
            let m = HEIGHT.min(self.m - row);
            // An empty shared axis still has its zeros to write.
            for inner in (0..self.k.max(1)).step_by(DEPTH) {
                let k = DEPTH.min(self.k - inner);
                let mut column = 0;
                while column < self.n {
                    let vectors = panel_vectors(REGISTERS, V::LEN, m, self.n - column);
                    let n = (vectors * V::LEN).min(self.n - column);
                    let bias = self.bias.filter(|_| inner + k == self.k);
                    let panel = Self {
                        a: self.a.from(row, inner),
                        b: self.b.from(inner, column),
                        c: self.c.from(row, column),
                        bias: bias.map(|bias| bias.wrapping_add(column)),
                        m,
                        k,
                        n,
                        ..self
                    };
                    // SAFETY: the panel is a part of the product.
                    unsafe {
                        match vectors {
                            1 => panel.run_panel::<S, V, REGISTERS, 1>(simd, inner > 0),
                            2 => panel.run_panel::<S, V, REGISTERS, 2>(simd, inner > 0),
                            _ => panel.run_panel::<S, V, REGISTERS, 4>(simd, inner > 0),
                        }
                    }
                    column += n;
                }
            }
        }
    }

    /// The product for at most `VECTORS` vectors of columns. If `resume`, it goes on from `c`.
    #[inline(never)]
    unsafe fn run_panel<S: Simd, V: Vector<S>, const REGISTERS: usize, const VECTORS: usize>(
        self,
        simd: S,
        resume: bool,
    ) {
        simd.vectorize(
            #[inline(always)]
            // SAFETY: after staging, all three have whole contiguous vectors in every row.
            || unsafe {
                let staged = self.staged(VECTORS * V::LEN, resume);
                let most = const { tile_rows(REGISTERS, VECTORS) };
                let mut row = 0;
                while row < self.m {
                    // Two middling tiles beat a full one and one too small to hide any latency.
                    let left = self.m - row;
                    let rows = if left > most && left < 2 * most {
                        left.div_ceil(2)
                    } else {
                        left.min(most)
                    };
                    let tile =
                        Self { a: staged.a.from(row, 0), c: staged.c.from(row, 0), ..staged };
                    macro_rules! by_rows {
                        ($($rows:literal)*) => {
                            match rows {
                                $($rows if const { $rows <= tile_rows(REGISTERS, VECTORS) } => {
                                    tile.run_tile::<S, V, $rows, VECTORS>(simd, resume)
                                })*
                                _ => unreachable!(),
                            }
                        };
                    }
                    by_rows!(1 2 3 4 5 6 7 8);
                    row += rows;
                }
                if staged.c.start != self.c.start {
                    staged.c.copy_to(self.c, self.m, self.n);
                }
            },
        );
    }

    /// The same panel, with whatever is not `width` contiguous columns moved to scratch memory.
    #[inline(always)]
    unsafe fn staged(self, width: usize, resume: bool) -> Self {
        let scratch = Matrix { start: self.scratch, row: width as isize, column: 1 };
        let (mut staged, ragged) = (self, self.n < width);
        // SAFETY: the scratch memory has room for `k`, `m` and one more row of this width.
        unsafe {
            if ragged {
                // The spare lanes are computed too, and stray subnormals in them would be slow.
                ptr::write_bytes(scratch.start, 0, (self.k + 1) * width);
                if let Some(bias) = self.bias {
                    ptr::copy_nonoverlapping(bias, scratch.at(self.k, 0), self.n);
                    staged.bias = Some(scratch.at(self.k, 0));
                }
            }
            // Rows far apart evict each other from the cache, so a panel in much use is packed too.
            if ragged || self.b.column != 1 || self.m > 24 {
                staged.b = scratch;
                self.b.copy_to(staged.b, self.k, self.n);
            }
            if ragged || self.c.column != 1 {
                staged.c = scratch.from(self.k + 1, 0);
                if resume {
                    self.c.copy_to(staged.c, self.m, self.n);
                }
            }
        }
        staged
    }

    #[inline(always)]
    #[allow(clippy::needless_range_loop, reason = "the indices name registers")]
    unsafe fn run_tile<S: Simd, V: Vector<S>, const ROWS: usize, const VECTORS: usize>(
        self,
        simd: S,
        resume: bool,
    ) {
        let mut sums = [[V::splat(simd, 0.0); VECTORS]; ROWS];
        // SAFETY: `a` has `ROWS` rows of `k`; `b`, `c` and the bias have `VECTORS` vectors a row.
        unsafe {
            if resume {
                for row in 0..ROWS {
                    sums[row] = load(simd, self.c.at(row, 0));
                }
            }
            let (mut a, mut b) = (self.a.start, self.b.start);
            for _ in 0..self.k {
                let right: [V; VECTORS] = load(simd, b);
                for row in 0..ROWS {
                    let left = V::splat(simd, *a.offset(row as isize * self.a.row));
                    for vector in 0..VECTORS {
                        sums[row][vector] = left.mul_add_precise(right[vector], sums[row][vector]);
                    }
                }
                (a, b) = (a.wrapping_offset(self.a.column), b.wrapping_offset(self.b.row));
            }
            if let Some(bias) = self.bias {
                let bias: [V; VECTORS] = load(simd, bias);
                for row in 0..ROWS {
                    for vector in 0..VECTORS {
                        sums[row][vector] += bias[vector];
                    }
                }
            }
            for row in 0..ROWS {
                for vector in 0..VECTORS {
                    let target = self.c.at(row, 0).add(vector * V::LEN);
                    sums[row][vector].store_slice(slice::from_raw_parts_mut(target, V::LEN));
                }
            }
        }
    }
}

trait Vector<S: Simd>: SimdFloat<S, Element = f32> {}

impl<S: Simd, V: SimdFloat<S, Element = f32>> Vector<S> for V {}

#[inline(always)]
unsafe fn load<S: Simd, V: Vector<S>, const VECTORS: usize>(
    simd: S,
    from: *const f32,
) -> [V; VECTORS] {
    let mut vectors = [V::splat(simd, 0.0); VECTORS];
    for (index, vector) in vectors.iter_mut().enumerate() {
        // SAFETY: the caller has `VECTORS` whole vectors there.
        *vector =
            V::from_slice(simd, unsafe { slice::from_raw_parts(from.add(index * V::LEN), V::LEN) });
    }
    vectors
}

/// The most rows whose sums fit the registers, beside a row of the panel and one factor.
const fn tile_rows(registers: usize, vectors: usize) -> usize {
    let rows = (registers - vectors - 1) / vectors;
    if rows > 8 { 8 } else { rows }
}

/// How many vectors wide the next panel is, with `columns` still to do.
fn panel_vectors(registers: usize, lanes: usize, rows: usize, columns: usize) -> usize {
    match columns.div_ceil(lanes) {
        4.. if registers >= 32 || rows <= 2 => 4,
        2.. => 2,
        _ => 1,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The tiles of every instruction set, on emulated vectors, whichever this machine has.
    #[test]
    fn every_tiling_gives_the_bits_of_a_plain_loop() {
        for (m, k, n) in
            [(1, 1, 1), (2, 5, 70), (13, 300, 17), (300, 9, 130), (7, 0, 3), (31, 33, 64)]
        {
            let values = |len: usize| (0..len).map(|i| libm::sinf(i as f32)).collect::<Vec<_>>();
            let (mut a, mut b, bias) = (values(m * k), values(k * n), values(n));
            let element = |at: usize| {
                let terms = (0..k).map(|inner| (a[at / n * k + inner], b[at % n * k + inner]));
                terms.fold(0.0, |sum, (x, y)| x.mul_add(y, sum)) + bias[at % n]
            };
            let expected: Vec<f32> = (0..m * n).map(element).collect();
            for run in [
                Product::run_with::<_, fearless_simd::f32x4<_>, 32>,
                Product::run_with::<_, fearless_simd::f32x8<_>, 16>,
                Product::run_with::<_, fearless_simd::f32x16<_>, 32>,
            ] {
                let mut c = vec![f32::NAN; m * n];
                let mut scratch = vec![0.0; scratch_bytes(m, k) / 4];
                let product = Product {
                    a: Matrix { start: a.as_mut_ptr(), row: k as isize, column: 1 },
                    b: Matrix { start: b.as_mut_ptr(), row: 1, column: k as isize },
                    c: Matrix { start: c.as_mut_ptr(), row: n as isize, column: 1 },
                    bias: Some(bias.as_ptr()),
                    scratch: scratch.as_mut_ptr(),
                    m,
                    k,
                    n,
                };
                // SAFETY: each vector has the size that the product is told.
                unsafe { run(product, Fallback::new()) };
                assert_eq!(c, expected, "[{m}, {k}] x [{k}, {n}]");
            }
        }
    }
}
