//! Standardising each row of an `f32` matrix, and the gradient of that, with the row in the cache.
//!
//! A row's sums are split into [`LANES`] partial sums, at any vector width. That many rows are
//! computed together, so that their square roots and quotients fill a vector too.

use std::array;
use std::ops::Range;

use fearless_simd::f32x8;
use fearless_simd::prelude::*;
use keyfold_backend::DType;

use crate::plan::{Context, Kernel, Pointers};
use crate::simd::with_token;
use crate::view::Address;
use crate::{Program, SimdLevel, View};

const LANES: usize = 8;

impl Program {
    /// Returns `(x - mean) * scale` for an `x` of `[rows, width]`, and the `[rows, 1]` scales, each
    /// of which is `1 / sqrt(variance + epsilon)`.
    pub fn standardize(&mut self, x: &View, epsilon: f32) -> [View; 2] {
        let [rows, width] = sizes(x);
        let x = self.contiguous(x);
        let [y, scales] = [width, 1].map(|width| self.allocate(DType::F32, &[rows, width]));
        let views = [&x, &y, &scales].map(View::address);
        let label = format!("standardize f32{:?}", x.shape());
        let covers_slot = self.covers_slot(&x);
        let usage =
            self.record(label, [&x], [&y, &scales], Forward { views, rows, width, epsilon });
        usage.in_place.extend(covers_slot.then_some((x.slot, y.slot)));
        [y, scales]
    }

    /// `scales * (g - mean(g) - y * mean(g * y))`, for the results of [`Self::standardize`].
    pub fn standardize_gradient(&mut self, y: &View, scales: &View, g: &View) -> View {
        let [rows, width] = sizes(y);
        assert_eq!((sizes(g), sizes(scales)), ([rows, width], [rows, 1]));
        let [y, scales, g] = [y, scales, g].map(|view| self.contiguous(view));
        let result = self.allocate(DType::F32, &[rows, width]);
        let views = [&y, &scales, &g, &result].map(View::address);
        let label = format!("standardize gradient f32{:?}", y.shape());
        let is_own = self.covers_slot(&g) && g.slot != y.slot && g.slot != scales.slot;
        let usage =
            self.record(label, [&y, &scales, &g], [&result], Backward { views, rows, width });
        usage.in_place.extend(is_own.then_some((g.slot, result.slot)));
        result
    }
}

fn sizes(view: &View) -> [usize; 2] {
    assert_eq!(view.dtype, DType::F32);
    view.shape()[..].try_into().expect("it is a matrix")
}

/// Up to [`LANES`] rows of the matrices.
#[derive(Clone, Copy)]
struct Block<S> {
    simd: S,
    first: usize,
    rows: usize,
    width: usize,
}

impl<S: Simd> Block<S> {
    #[inline(always)]
    fn for_each(simd: S, rows: Range<usize>, width: usize, mut visit: impl FnMut(Self)) {
        for first in rows.clone().step_by(LANES) {
            visit(Self { simd, first, rows: LANES.min(rows.end - first), width });
        }
    }

    /// Loads `len` values of a row from `column` on, and fills any remaining lanes with zeros.
    #[inline(always)]
    unsafe fn load(self, matrix: *const f32, row: usize, column: usize, len: usize) -> f32x8<S> {
        // SAFETY: the caller's row has `len` values from there.
        unsafe {
            let from = matrix.add((self.first + row) * self.width + column);
            let values = match len {
                LANES => *from.cast::<[f32; LANES]>(),
                _ => array::from_fn(|lane| if lane < len { *from.add(lane) } else { 0.0 }),
            };
            f32x8::load_array(self.simd, values)
        }
    }

    /// Each row's mean of `terms`, which gets a row, a column and a length as `load` does.
    #[inline(always)]
    fn means(self, terms: impl Fn(usize, usize, usize) -> f32x8<S>) -> [f32; LANES] {
        let tail_start = self.width / LANES * LANES;
        let rest = self.width % LANES;
        let mut sums = [f32x8::splat(self.simd, 0.0); LANES];
        // Past the end, the last row is repeated.
        let last = self.rows - 1;
        for column in (0..tail_start).step_by(LANES) {
            for (row, sum) in sums.iter_mut().enumerate() {
                *sum += terms(row.min(last), column, LANES);
            }
        }
        if rest > 0 {
            for (row, sum) in sums.iter_mut().enumerate() {
                let mut tail = terms(row.min(last), tail_start, rest).to_array();
                tail[rest..].fill(0.0);
                *sum += f32x8::load_array(self.simd, tail);
            }
        }
        // Each round adds neighbouring lanes, and packs two vectors' sums into one.
        for count in [4, 2, 1] {
            for at in 0..count {
                let (even, odd) = sums[2 * at].deinterleave(sums[2 * at + 1]);
                sums[at] = even + odd;
            }
        }
        (sums[0] / self.width as f32).to_array()
    }

    /// Fills the rows of `matrix` with `values`, which may read the same place in it.
    #[inline(always)]
    unsafe fn store(self, matrix: *mut f32, values: impl Fn(usize, usize, usize) -> f32x8<S>) {
        let tail_start = self.width / LANES * LANES;
        let rest = self.width % LANES;
        for row in 0..self.rows {
            // SAFETY: the caller's matrix has these rows.
            unsafe {
                let to = matrix.add((self.first + row) * self.width);
                for column in (0..tail_start).step_by(LANES) {
                    *to.add(column).cast() = values(row, column, LANES).to_array();
                }
                if rest > 0 {
                    to.add(tail_start)
                        .copy_from(values(row, tail_start, rest).to_array().as_ptr(), rest);
                }
            }
        }
    }
}

/// A closure that is always inlined, as every closure that is compiled for a level must be.
macro_rules! inlined {
    ($($closure:tt)*) => {
        std::convert::identity(#[inline(always)] $($closure)*)
    };
}

struct Forward {
    views: [Address; 3],
    rows: usize,
    width: usize,
    epsilon: f32,
}

impl Kernel for Forward {
    unsafe fn run(&self, context: &mut Context) {
        let level = context.level;
        let work = self.rows * self.width;
        // SAFETY: each row has results of its own.
        unsafe {
            context.share(work, [self.rows, LANES], |at: Pointers, rows| {
                self.run_rows(level, at, rows)
            })
        };
    }
}

impl Forward {
    unsafe fn run_rows(&self, level: SimdLevel, pointers: Pointers, rows: Range<usize>) {
        let [x, y, scales] = self.views.map(|view| pointers.at::<f32>(view));
        // SAFETY: the blocks cover the rows of the recorded views.
        with_token!(level, simd => Block::for_each(simd, rows, self.width, #[inline(always)] |block| unsafe {
            let means = block.means(inlined!(|row, at, len| block.load(x, row, at, len)));
            let centred = inlined!(|row: usize, at, len| block.load(x, row, at, len) - means[row]);
            let variances = block.means(inlined!(|row, at, len| centred(row, at, len) * centred(row, at, len)));
            let roots = (f32x8::load_array(simd, variances) + self.epsilon).sqrt();
            let factors = (f32x8::splat(simd, 1.0) / roots).to_array();
            block.store(y, inlined!(|row: usize, at, len| centred(row, at, len) * factors[row]));
            (0..block.rows).for_each(|row| *scales.add(block.first + row) = factors[row]);
        }));
    }
}

struct Backward {
    views: [Address; 4],
    rows: usize,
    width: usize,
}

impl Kernel for Backward {
    unsafe fn run(&self, context: &mut Context) {
        let level = context.level;
        let work = self.rows * self.width;
        // SAFETY: each row has results of its own.
        unsafe {
            context.share(work, [self.rows, LANES], |at: Pointers, rows| {
                self.run_rows(level, at, rows)
            })
        };
    }
}

impl Backward {
    unsafe fn run_rows(&self, level: SimdLevel, pointers: Pointers, rows: Range<usize>) {
        let [y, scales, g, result] = self.views.map(|view| pointers.at::<f32>(view));
        // SAFETY: the blocks cover the rows of the recorded views.
        with_token!(level, simd => Block::for_each(simd, rows, self.width, #[inline(always)] |block| unsafe {
            let y = inlined!(|row, at, len| block.load(y, row, at, len));
            let g = inlined!(|row, at, len| block.load(g, row, at, len));
            let means = block.means(g);
            let slopes = block.means(inlined!(|row, at, len| g(row, at, len) * y(row, at, len)));
            block.store(result, inlined!(|row: usize, at, len| {
                (g(row, at, len) - means[row] - y(row, at, len) * slopes[row]) * *scales.add(block.first + row)
            }));
        }));
    }
}
