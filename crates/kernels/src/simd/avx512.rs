//! The AVX-512 that every server processor since Skylake has. `fearless_simd` asks for Ice Lake's.

use std::arch::x86_64::*;
use std::ops::{Add, Mul, Sub};

use fearless_simd::Avx2;

use super::{Token, Vector};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Avx512(Avx2);

impl Avx512 {
    pub fn detect(avx2: Avx2) -> Option<Self> {
        let is_there = is_x86_feature_detected!("avx512f")
            && is_x86_feature_detected!("avx512bw")
            && is_x86_feature_detected!("avx512dq")
            && is_x86_feature_detected!("avx512vl");
        is_there.then_some(Self(avx2))
    }

    /// The token for vectors of eight lanes, which still gain registers and rotations at this
    /// level.
    #[inline(always)]
    pub fn narrow(self) -> Avx2 {
        self.0
    }
}

impl Token for Avx512 {
    #[inline(always)]
    fn vectorize<R>(self, body: impl FnOnce() -> R) -> R {
        #[inline]
        #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl")]
        // These are the features of `Avx2`, whose operations inline only where all are enabled.
        #[target_feature(enable = "bmi1,bmi2,cmpxchg16b,lzcnt,movbe,popcnt,xsave")]
        fn enabled<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        // SAFETY: a token exists only where all of these have been detected.
        unsafe { enabled(body) }
    }
}

/// A vector can be made only from a token, so having one also proves that the instructions exist.
#[derive(Clone, Copy)]
pub(crate) struct F32x16(__m512);

impl Vector<Avx512> for F32x16 {
    const LEN: usize = 16;

    #[inline(always)]
    fn splat(_: Avx512, value: f32) -> Self {
        // SAFETY: there is a token.
        Self(unsafe { _mm512_set1_ps(value) })
    }

    #[inline(always)]
    unsafe fn load(_: Avx512, from: *const f32) -> Self {
        // SAFETY: there is a token, and the caller vouches for the memory.
        Self(unsafe { _mm512_loadu_ps(from) })
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut f32) {
        // SAFETY: there is a vector, and the caller vouches for the memory.
        unsafe { _mm512_storeu_ps(to, self.0) }
    }

    #[inline(always)]
    fn fused(self, factor: Self, term: Self) -> Self {
        // SAFETY: there is a vector.
        Self(unsafe { _mm512_fmadd_ps(self.0, factor.0, term.0) })
    }

    #[inline(always)]
    fn if_above(self, bound: Self, chosen: Self, otherwise: Self) -> Self {
        // SAFETY: there is a vector.
        unsafe {
            let is_above = _mm512_cmp_ps_mask::<_CMP_GT_OQ>(self.0, bound.0);
            Self(_mm512_mask_blend_ps(is_above, otherwise.0, chosen.0))
        }
    }
}

macro_rules! operators {
    ($($name:ident $method:ident $instruction:ident),*) => {$(
        impl $name for F32x16 {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                // SAFETY: there is a vector.
                Self(unsafe { $instruction(self.0, other.0) })
            }
        }
    )*};
}

operators!(Add add _mm512_add_ps, Sub sub _mm512_sub_ps, Mul mul _mm512_mul_ps);
