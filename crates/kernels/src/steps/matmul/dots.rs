//! The `f32` product with a few columns, as dot products along the shared axis.
//!
//! Tiles would leave most of each vector idle here. Each sum is split into [`LANES`] partial sums
//! that are then added pairwise, at any vector width and for any number of rows.

use fearless_simd::prelude::*;
use fearless_simd::{f32x4, f32x8};

use super::tiles::Product;
use crate::simd::{SimdLevel, with_token};
use crate::work::DOT_LANES as LANES;

/// Whether dot products beat tiles, for a left operand whose rows are contiguous.
pub(super) fn suits(k: usize, n: usize) -> bool {
    n <= 4 && k >= 2 * LANES
}

/// Room for one column of the right operand.
pub(super) fn scratch_bytes(k: usize) -> usize {
    k * size_of::<f32>()
}

/// # Safety
/// As for [`Product::run`], with this module's scratch size, contiguous rows in `a`, and no
/// epilogue but a bias.
pub(super) unsafe fn run(product: &Product, level: SimdLevel) {
    // SAFETY: passed on from the caller.
    unsafe { with_token!(level, simd => run_with(product, simd)) }
}

#[inline(always)]
unsafe fn run_with<S: Simd>(product: &Product, simd: S) {
    // SAFETY: all positions are within the product's sizes.
    unsafe {
        let Product { a, b, c, m, k, n, then, scratch } = *product;
        for column in 0..n {
            let weights = if b.row == 1 { b.at(0, column) } else { scratch };
            if b.row != 1 {
                (0..k).for_each(|inner| *scratch.add(inner) = *b.at(inner, column));
            }
            for first in (0..m).step_by(4) {
                // Four rows are computed together. Past the end, the last row is repeated.
                let rows = [0, 1, 2, 3].map(|row| (first + row).min(m - 1));
                let sums = dots(simd, rows.map(|row| a.at(row, 0).cast_const()), weights, k);
                let sums =
                    if let Some((_, bias)) = then { sums + *bias.at(0, column) } else { sums };
                (0..4).for_each(|lane| *c.at(rows[lane], column) = sums[lane]);
            }
        }
    }
}

#[inline(always)]
unsafe fn dots<S: Simd>(simd: S, rows: [*const f32; 4], weights: *const f32, k: usize) -> f32x4<S> {
    let mut lanes = [f32x8::splat(simd, 0.0); 4];
    // SAFETY: the caller has contiguous rows of `k`, and as many weights.
    unsafe {
        for start in (0..k / LANES).map(|chunk| chunk * LANES) {
            let right = f32x8::load_array(simd, *weights.add(start).cast::<[f32; LANES]>());
            for (lanes, row) in lanes.iter_mut().zip(rows) {
                *lanes = f32x8::load_array(simd, *row.add(start).cast::<[f32; LANES]>())
                    .mul_add_precise(right, *lanes);
            }
        }
        let mut sums = across_lanes(simd, lanes);
        for inner in k / LANES * LANES..k {
            let left = f32x4::load_array(
                simd,
                [
                    *rows[0].add(inner),
                    *rows[1].add(inner),
                    *rows[2].add(inner),
                    *rows[3].add(inner),
                ],
            );
            sums = left.mul_add_precise(*weights.add(inner), sums);
        }
        sums
    }
}

/// The horizontal sum of each of four vectors. It adds lanes that are four apart, then two apart,
/// then neighbours.
#[inline(always)]
pub(crate) fn across_lanes<S: Simd>(simd: S, vectors: [f32x8<S>; 4]) -> f32x4<S> {
    let mut halves = [f32x4::splat(simd, 0.0); 4];
    for (half, lanes) in halves.iter_mut().zip(vectors) {
        let (low, high) = lanes.split();
        *half = low + high;
    }
    let even = halves[0].interleave(halves[2]);
    let odd = halves[1].interleave(halves[3]);
    let (low, high) = (even.0 + even.1).interleave(odd.0 + odd.1);
    low + high
}
