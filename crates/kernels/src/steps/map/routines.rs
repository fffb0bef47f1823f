//! The loops behind elementwise operations.
//!
//! Each operation on `f32` has a loop that is vectorised for every level. Most others have one for
//! AVX2, which AVX-512 uses too, or for NEON. The rest share one loop for each type. All compute by
//! [`Number`], so they cannot disagree. Half precision is only converted here, since a chain
//! computes it in `f32`.

use keyfold_backend::{Binary, Comparison, DType, Element, Elementwise, Unary, bf16, with_element};

use super::walk::{CHUNK, Call, Routine, Walk};
use crate::number::{Number, cast, long_common, with_word};
use crate::plan::Pointers;
use crate::simd::{Isa, SimdLevel};

/// The routine for `op`, whose last operand is of `dtype`.
pub(super) fn select(level: SimdLevel, op: Elementwise, dtype: DType) -> Routine {
    let (op, dtype) = without_idle_signs(op, dtype);
    let vectorized = of_halves(level, op, dtype)
        .or_else(|| for_each_level(level, op, dtype))
        .or_else(|| for_vectors(op, dtype).filter(|_| !matches!(level.0, Isa::Scalar)));
    vectorized.unwrap_or_else(|| match op {
        Elementwise::Cast(target) => {
            with_element!(dtype, From => with_element!(target, To => convert::<From, To>))
        }
        _ => with_element!(dtype, T => compute::<T>),
    })
}

/// The same operation on unsigned integers, wherever that gives the same bits. Fewer routines then
/// need to be compiled.
fn without_idle_signs(op: Elementwise, dtype: DType) -> (Elementwise, DType) {
    use Binary::{Add, And, Multiply, Or, ShiftLeft, Subtract, Xor};
    let unsigned = |dtype: DType| match dtype.is_integer() {
        true => with_word!(dtype.size(), T => T::DTYPE),
        false => dtype,
    };
    match op {
        Elementwise::Unary(Unary::Negative | Unary::Not)
        | Elementwise::Binary(Add | Subtract | Multiply | And | Or | Xor | ShiftLeft)
        | Elementwise::Compare(Comparison::Equal | Comparison::NotEqual)
        | Elementwise::Cast(DType::Bool) => (op, unsigned(dtype)),
        Elementwise::Cast(to) if to.is_integer() && !dtype.is_float() => {
            let from = if to.size() <= dtype.size() { unsigned(dtype) } else { dtype };
            (Elementwise::Cast(unsigned(to)), from)
        }
        _ => (op, dtype),
    }
}

/// A routine for a function of three elements, where `()` stands for an unused element. It may have
/// a fallback for the elements that the function leaves unknown.
macro_rules! routine {
    (#[$features:meta] $walk:ident $chunk:expr, $function:expr $(, $fallback:expr)?) => {{
        #[$features]
        unsafe fn routine(call: &Call, pointers: Pointers, start: usize, len: usize) {
            #[allow(unused_mut)]
            let mut walk = Walk::new(call, pointers, start);
            $(walk.fallback = Some($fallback);)?
            // SAFETY: the call's memory is of the types that the routine was selected for.
            unsafe { walk.$walk::<{ $chunk }>(len, #[inline(always)] $function) }
        }
        routine as Routine
    }};
}

fn for_each_level(level: SimdLevel, op: Elementwise, dtype: DType) -> Option<Routine> {
    macro_rules! of_level {
        ($walk:ident, $($functions:tt)*) => {
            match level.0 {
                #[cfg(target_arch = "x86_64")]
                Isa::Avx512(_) => routine!(
                    #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl")] $walk CHUNK, $($functions)*
                ),
                #[cfg(target_arch = "x86_64")]
                Isa::Avx2(_) => routine!(#[target_feature(enable = "avx2,fma")] $walk CHUNK, $($functions)*),
                _ => routine!(#[inline(never)] $walk 16, $($functions)*),
            }
        };
    }
    macro_rules! table {
        ([$($unary:ident)*] [$($long:ident)*] [$($partial:ident)*] [$($binary:ident)*] [$($partial_binary:ident)*] [$($compare:ident)*]) => {
            match op {
                Elementwise::Select => with_word!(dtype.size(), T => {
                    of_level!(in_chunks, |mask: u8, x: T, y: T| if mask != 0 { x } else { y })
                }),
                _ if dtype != DType::F32 => return None,
                $(Elementwise::Unary(Unary::$unary) => {
                    of_level!(in_chunks, |x, (), ()| f32::unary(Unary::$unary, x))
                })*
                $(Elementwise::Unary(Unary::$long) => {
                    of_level!(with_padding, |x, (), ()| f32::unary(Unary::$long, x))
                })*
                $(Elementwise::Unary(Unary::$partial) => of_level!(
                    with_padding,
                    |x, (), ()| f32::unary_common(Unary::$partial, x),
                    |x, (), ()| f32::unary(Unary::$partial, x)
                ),)*
                $(Elementwise::Binary(Binary::$binary) => {
                    of_level!(in_chunks, |x, y, ()| f32::binary(Binary::$binary, x, y))
                })*
                $(Elementwise::Binary(Binary::$partial_binary) => of_level!(
                    in_chunks,
                    |x, y, ()| f32::binary_common(Binary::$partial_binary, x, y),
                    |x, y, ()| f32::binary(Binary::$partial_binary, x, y)
                ),)*
                $(Elementwise::Compare(Comparison::$compare) => {
                    of_level!(in_chunks, |x, y, ()| f32::compare(Comparison::$compare, x, y))
                })*
                Elementwise::Unary(Unary::Erfinv) => {
                    of_level!(in_erfinv_runs, |x, (), ()| f32::unary(Unary::Erfinv, x))
                }
                Elementwise::MulAdd => of_level!(in_chunks, |x, y, z| f32::fused(x, y, z)),
                _ => return None,
            }
        };
    }
    Some(table! {
        [Negative Abs Floor Ceil Round Sqrt Relu] [Exp Expm1 Log Log1p Tanh Erf] [Sin Cos]
        [Add Subtract Multiply Divide Maximum Minimum] [Remainder Power Arctan2]
        [Equal NotEqual Less LessEqual]
    })
}

/// A routine that needs AVX2 on x86-64.
fn for_vectors(op: Elementwise, dtype: DType) -> Option<Routine> {
    macro_rules! of_vectors {
        ($t:ident, $($functions:tt)*) => {
            routine!(
                #[cfg_attr(target_arch = "x86_64", target_feature(enable = "avx2,fma"))]
                in_chunks_and_singly if size_of::<$t>() == 8 { CHUNK / 2 } else { CHUNK }, $($functions)*
            )
        };
    }
    macro_rules! table {
        ($($t:ident: [$($unary:ident)*] [$($binary:ident)*] [$($compare:ident)*] [$($to:ident)*];)*) => {
            match (op, dtype) {
                $(
                    $((Elementwise::Unary(Unary::$unary), $t::DTYPE) => {
                        of_vectors!($t, |x, (), ()| $t::unary(Unary::$unary, x))
                    })*
                    $((Elementwise::Binary(Binary::$binary), $t::DTYPE) => {
                        of_vectors!($t, |x, y, ()| $t::binary(Binary::$binary, x, y))
                    })*
                    $((Elementwise::Compare(Comparison::$compare), $t::DTYPE) => {
                        of_vectors!($t, |x, y, ()| $t::compare(Comparison::$compare, x, y))
                    })*
                    $((Elementwise::Cast($to::DTYPE), $t::DTYPE) => {
                        of_vectors!($t, |x, (), ()| cast::<$t, $to>(x))
                    })*
                )*
                _ => return None,
            }
        };
    }
    macro_rules! with_fallbacks {
        ($($t:ident: [$($unary:ident)*] [$($binary:ident)*];)*) => {
            match (op, dtype) {
                $(
                    $((Elementwise::Unary(Unary::$unary), $t::DTYPE) => Some(of_vectors!(
                        $t,
                        |x, (), ()| $t::unary_common(Unary::$unary, x),
                        |x, (), ()| $t::unary(Unary::$unary, x)
                    )),)*
                    $((Elementwise::Binary(Binary::$binary), $t::DTYPE) => Some(of_vectors!(
                        $t,
                        |x, y, ()| $t::binary_common(Binary::$binary, x, y),
                        |x, y, ()| $t::binary(Binary::$binary, x, y)
                    )),)*
                )*
                (Elementwise::Cast(DType::I64), DType::F32) => Some(of_vectors!(
                    i64, |x: f32, (), ()| long_common(x.into()), |x: f32, (), ()| x as i64
                )),
                (Elementwise::Cast(DType::I64), DType::F64) => Some(of_vectors!(
                    i64, |x, (), ()| long_common(x), |x: f64, (), ()| x as i64
                )),
                (Elementwise::MulAdd, DType::F64) => Some(of_vectors!(f64, |x, y, z| f64::fused(x, y, z))),
                _ => None,
            }
        };
    }
    let partial = with_fallbacks! {
        f64: [Sin Cos] [Remainder Power Arctan2];
        u8: [] [Power];
        u32: [] [Power];
        i32: [] [Power];
        u64: [] [Divide Remainder];
        i64: [] [Divide Remainder Power];
    };
    if partial.is_some() {
        return partial;
    }
    Some(table! {
        f32: [] [] [] [bool u8 u16 u32 i8 i16 i32 bf16 f64];
        bf16: [] [] [] [f32];
        f64: [Negative Abs Floor Ceil Round Sqrt Relu Exp Expm1 Log Log1p Tanh Erf]
            [Add Subtract Multiply Divide Maximum Minimum] [Equal NotEqual Less LessEqual]
            [bool u8 i32 f32];
        bool: [Not] [And Or Xor Add Multiply Maximum Minimum] [Equal NotEqual] [u8 u32 u64 f32 f64];
        u8: [Negative Not] [Add Subtract Multiply Divide Remainder Maximum Minimum And Or Xor ShiftLeft ShiftRight]
            [Equal NotEqual Less LessEqual] [bool u8 u16 u32 u64 f32 f64];
        u16: [Negative Not] [Add Subtract Multiply Divide Remainder Maximum Minimum And Or Xor ShiftLeft ShiftRight]
            [Equal NotEqual Less LessEqual] [bool u8 u16 u32 u64 f32 f64];
        u32: [Negative Not] [Add Subtract Multiply Divide Remainder Maximum Minimum And Or Xor ShiftLeft ShiftRight]
            [Equal NotEqual Less LessEqual] [bool u8 u16 u32 u64 f32 f64];
        u64: [Negative Not] [Add Subtract Multiply Maximum Minimum And Or Xor ShiftLeft ShiftRight]
            [Equal NotEqual Less LessEqual] [bool u8 u16 u32 u64];
        i8: [Abs] [Divide Remainder Maximum Minimum ShiftRight] [Less LessEqual] [u16 u32 f32];
        i16: [Abs] [Divide Remainder Maximum Minimum ShiftRight] [Less LessEqual] [u32 f32];
        i32: [Abs Relu] [Divide Remainder Maximum Minimum ShiftRight] [Less LessEqual] [u64 f32 f64];
        i64: [Abs] [Maximum Minimum ShiftRight] [Less LessEqual] [f32 f64];
    })
}

/// The conversions of `f16`, by the instructions that come with AVX2. `half` has them too, but calls
/// a function for each vector.
#[cfg(target_arch = "x86_64")]
fn of_halves(level: SimdLevel, op: Elementwise, dtype: DType) -> Option<Routine> {
    use std::arch::x86_64::{_MM_FROUND_TO_NEAREST_INT, _mm256_cvtph_ps, _mm256_cvtps_ph};

    use bytemuck::cast as same_bits;
    use keyfold_backend::f16;

    #[target_feature(enable = "avx2,f16c")]
    unsafe fn widen(call: &Call, pointers: Pointers, start: usize, len: usize) {
        let eight = |x: [f16; 8]| -> [f32; 8] { same_bits(_mm256_cvtph_ps(same_bits(x))) };
        // SAFETY: the call's memory is of these types.
        unsafe { Walk::new(call, pointers, start).in_vectors(len, eight) }
    }

    #[target_feature(enable = "avx2,f16c")]
    unsafe fn narrow(call: &Call, pointers: Pointers, start: usize, len: usize) {
        let eight = |x: [f32; 8]| -> [f16; 8] {
            same_bits(_mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(same_bits(x)))
        };
        // SAFETY: the call's memory is of these types.
        unsafe { Walk::new(call, pointers, start).in_vectors(len, eight) }
    }

    match (level.0, dtype, op) {
        (Isa::Scalar, ..) => None,
        (_, DType::F16, Elementwise::Cast(DType::F32)) => Some(widen),
        (_, DType::F32, Elementwise::Cast(DType::F16)) => Some(narrow),
        _ => None,
    }
}

#[cfg(not(target_arch = "x86_64"))]
fn of_halves(_: SimdLevel, _: Elementwise, _: DType) -> Option<Routine> {
    None
}

unsafe fn convert<From: Element, To: Number>(
    call: &Call,
    pointers: Pointers,
    start: usize,
    len: usize,
) {
    // SAFETY: the call's memory is of these types.
    unsafe {
        Walk::new(call, pointers, start)
            .apply::<1>(len, |x: From, (), ()| To::from_scalar(x.to_scalar()))
    }
}

unsafe fn compute<T: Number>(call: &Call, pointers: Pointers, start: usize, len: usize) {
    macro_rules! each {
        ($function:expr) => {
            // SAFETY: the call has a source of `T` for each operand that its operation takes.
            unsafe { Walk::new(call, pointers, start).apply::<1>(len, $function) }
        };
    }
    match call.op {
        Elementwise::Unary(op) => each!(|x, (), ()| T::unary(op, x)),
        Elementwise::Binary(op) => each!(|x, y, ()| T::binary(op, x, y)),
        Elementwise::Compare(op) => each!(|x, y, ()| T::compare(op, x, y)),
        Elementwise::MulAdd => each!(|x, y, z| T::fused(x, y, z)),
        other => unreachable!("{other} has a routine of its own"),
    }
}
