//! The operations on vectors of `f32` that a product's tiles need.

use std::ops::{Add, Mul, Sub};
use std::slice;

use fearless_simd::prelude::*;

/// Proof that the processor has an instruction set.
pub(crate) trait Token: Copy {
    /// Runs `body` compiled for the instruction set. `body` and all that it calls must be
    /// `#[inline(always)]`.
    fn vectorize<R>(self, body: impl FnOnce() -> R) -> R;
}

pub(crate) trait Vector<S>:
    Copy + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self>
{
    const LEN: usize;

    fn splat(token: S, value: f32) -> Self;

    /// # Safety
    /// `from` must be readable for [`Self::LEN`] values.
    unsafe fn load(token: S, from: *const f32) -> Self;

    /// # Safety
    /// `to` must be writable for [`Self::LEN`] values.
    unsafe fn store(self, to: *mut f32);

    /// `self * factor + term`, rounded once.
    fn fused(self, factor: Self, term: Self) -> Self;

    /// `chosen` in the lanes where `self > bound`, and `otherwise` in the rest.
    fn if_above(self, bound: Self, chosen: Self, otherwise: Self) -> Self;
}

impl<S: Simd> Token for S {
    #[inline(always)]
    fn vectorize<R>(self, body: impl FnOnce() -> R) -> R {
        Simd::vectorize(self, body)
    }
}

impl<S: Simd, V: SimdFloat<S, Element = f32>> Vector<S> for V {
    const LEN: usize = <V as SimdBase<S>>::LEN;

    #[inline(always)]
    fn splat(token: S, value: f32) -> Self {
        SimdBase::splat(token, value)
    }

    #[inline(always)]
    unsafe fn load(token: S, from: *const f32) -> Self {
        // SAFETY: passed on from the caller.
        V::from_slice(token, unsafe { slice::from_raw_parts(from, <V as Vector<S>>::LEN) })
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut f32) {
        // SAFETY: passed on from the caller.
        self.store_slice(unsafe { slice::from_raw_parts_mut(to, <V as Vector<S>>::LEN) });
    }

    #[inline(always)]
    fn fused(self, factor: Self, term: Self) -> Self {
        self.mul_add_precise(factor, term)
    }

    #[inline(always)]
    fn if_above(self, bound: Self, chosen: Self, otherwise: Self) -> Self {
        self.simd_gt(bound).select(chosen, otherwise)
    }
}
