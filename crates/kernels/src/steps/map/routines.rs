//! The loops behind elementwise operations.
//!
//! Each common operation has a loop that is vectorised for every level. All other operations share
//! one loop for each type. Both kinds compute by [`Number`], so they cannot disagree.

use keyfold_backend::{Binary, Comparison, DType, Element, Elementwise, Unary, with_element};

use crate::math::erfinv_each;
use crate::number::{Number, with_word};
use crate::plan::Pointers;
#[cfg(target_arch = "x86_64")]
use crate::simd::Isa;
use crate::simd::SimdLevel;
use crate::view::Address;

/// The elements in one iteration of a vectorised loop.
pub(super) const CHUNK: usize = 32;

/// Where an operand or a result is for each block.
#[derive(Clone, Copy, Debug)]
pub(super) struct Cursor {
    pub start: Address,
    /// Bytes per element for an array in memory, or 0 for a register that every block reuses.
    pub advance: usize,
    /// 1, or 0 for a [`CHUNK`] of equal values that stands for all of a block.
    pub step: usize,
}

/// An operation with its memory. The target may be one of the sources, if their sizes agree.
pub(super) struct Call {
    pub op: Elementwise,
    /// A routine ignores the sources beyond its number of operands.
    pub sources: [Cursor; 3],
    pub target: Cursor,
}

/// Computes the block that has a given start and length.
pub(super) type Routine = unsafe fn(&Call, Pointers, usize, usize);

/// The routine for `op`, whose last operand is of `dtype`.
pub(super) fn select(level: SimdLevel, op: Elementwise, dtype: DType) -> Routine {
    vectorized(level, op, dtype).unwrap_or_else(|| match op {
        Elementwise::Cast(target) => {
            with_element!(dtype, From => with_element!(target, To => convert::<From, To>))
        }
        _ => with_element!(dtype, T => compute::<T>),
    })
}

/// A level's routine for a function of three elements, where `()` stands for an unused element.
macro_rules! routine {
    ($level:expr, $function:expr) => {
        routine!($level, in_chunks, $function)
    };
    ($level:expr, $walk:ident, $function:expr) => {
        match $level.0 {
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512(_) => {
                routine!(@ #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl")] $walk CHUNK, $function)
            }
            #[cfg(target_arch = "x86_64")]
            Isa::Avx2(_) => routine!(@ #[target_feature(enable = "avx2,fma")] $walk CHUNK, $function),
            _ => routine!(@ #[inline(never)] $walk 16, $function),
        }
    };
    (@ #[$features:meta] $walk:ident $chunk:expr, $function:expr) => {{
        #[$features]
        unsafe fn routine(call: &Call, pointers: Pointers, start: usize, len: usize) {
            // SAFETY: the call's memory is of the types that the routine was selected for.
            unsafe { Walk::new(call, pointers, start).$walk::<{ $chunk }>(len, #[inline(always)] $function) }
        }
        routine as Routine
    }};
}

fn vectorized(level: SimdLevel, op: Elementwise, dtype: DType) -> Option<Routine> {
    macro_rules! table {
        ($($t:ident: [$($unary:ident)* $(; $($long:ident)*)?] [$($binary:ident)*] [$($compare:ident)*] [$($to:ident)*];)*) => {
            match op {
                $(
                    $(Elementwise::Unary(Unary::$unary) if dtype == $t::DTYPE => {
                        routine!(level, |x: $t, (), ()| $t::unary(Unary::$unary, x))
                    })*
                    $(Elementwise::Binary(Binary::$binary) if dtype == $t::DTYPE => {
                        routine!(level, |x: $t, y: $t, ()| $t::binary(Binary::$binary, x, y))
                    })*
                    $(Elementwise::Compare(Comparison::$compare) if dtype == $t::DTYPE => {
                        routine!(level, |x: $t, y: $t, ()| $t::compare(Comparison::$compare, x, y))
                    })*
                    $(Elementwise::Cast(to) if dtype == $t::DTYPE && to == $to::DTYPE => {
                        routine!(level, |x: $t, (), ()| $to::from_scalar(x.to_scalar()))
                    })*
                )*
                $($($(Elementwise::Unary(Unary::$long) if dtype == $t::DTYPE => {
                    routine!(level, with_padding, |x: $t, (), ()| $t::unary(Unary::$long, x))
                })*)?)*
                Elementwise::Unary(Unary::Erfinv) if dtype == DType::F32 => {
                    routine!(level, in_erfinv_runs, |x, (), ()| f32::unary(Unary::Erfinv, x))
                }
                Elementwise::MulAdd if dtype == DType::F32 => routine!(level, |x, y, z| f32::fused(x, y, z)),
                Elementwise::Select => with_word!(dtype.size(), T => {
                    routine!(level, |mask: u8, x: T, y: T| if mask != 0 { x } else { y })
                }),
                _ => return None,
            }
        };
    }
    Some(table! {
        f32: [Negative Abs Floor Ceil Round Sqrt Relu Sin Cos; Exp Expm1 Log Log1p Tanh Erf]
            [Add Subtract Multiply Divide Maximum Minimum] [Equal NotEqual Less LessEqual] [f64];
        f64: [] [Add Subtract Multiply Divide] [] [f32];
        i32: [] [Add Subtract Multiply Maximum Minimum] [Equal NotEqual Less LessEqual] [f32 u32];
        u32: [] [Add Multiply Remainder And Or Xor ShiftLeft ShiftRight] [] [f32 i32];
        u8: [] [] [] [f32];
        bool: [Not] [And Or] [] [f32 i32];
    })
}

unsafe fn convert<From: Element, To: Element>(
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

/// Typed pointers that move through a call's memory.
struct Walk<A, B, C, R> {
    sources: (*const A, *const B, *const C),
    steps: [usize; 3],
    target: *mut R,
}

impl<A: Copy, B: Copy, C: Copy, R: Copy + Default> Walk<A, B, C, R> {
    #[inline(always)]
    fn new(call: &Call, pointers: Pointers, start: usize) -> Self {
        #[inline(always)]
        fn locate<T>(cursor: &Cursor, pointers: Pointers, start: usize) -> *mut T {
            match size_of::<T>() {
                0 => std::ptr::dangling_mut(),
                _ => pointers.at::<T>(cursor.start).wrapping_byte_add(start * cursor.advance),
            }
        }
        let [a, b, c] = &call.sources;
        Self {
            sources: (
                locate(a, pointers, start),
                locate(b, pointers, start),
                locate(c, pointers, start),
            ),
            steps: [a.step, b.step, c.step],
            target: locate(&call.target, pointers, start),
        }
    }

    #[inline(always)]
    unsafe fn in_chunks<const N: usize>(
        mut self,
        len: usize,
        function: impl Fn(A, B, C) -> R + Copy,
    ) {
        // SAFETY: the three loops take `len` elements between them.
        unsafe {
            self.apply::<N>(len / N, function);
            if !len.is_multiple_of(N) {
                self.apply::<4>(len % N / 4, function);
                self.apply::<1>(len % 4, function);
            }
        }
    }

    /// For a costly unary function, whose last few elements are cheaper as a padded vector than
    /// singly.
    #[inline(always)]
    unsafe fn with_padding<const N: usize>(
        mut self,
        len: usize,
        function: impl Fn(A, B, C) -> R + Copy,
    ) {
        // SAFETY: complete chunks are read from memory, and the rest passes through the stack.
        unsafe {
            self.apply::<N>(len / N, function);
            self.apply::<8>(len % N / 8, function);
            let rest = len % 8;
            let source = self.sources.0;
            let target = self.target;
            if rest > 0 {
                let padded: [A; 8] = std::array::from_fn(|lane| *source.add(lane.min(rest - 1)));
                let mut results = [R::default(); 8];
                self.sources.0 = padded.as_ptr();
                self.target = results.as_mut_ptr();
                self.apply::<8>(1, function);
                (0..8).for_each(|lane| *target.add(lane.min(rest - 1)) = results[lane]);
            }
        }
    }

    /// Each chunk is read before it is written, so the loop vectorises even if the target is a
    /// source.
    #[inline(always)]
    unsafe fn apply<const N: usize>(&mut self, chunks: usize, function: impl Fn(A, B, C) -> R) {
        for _ in 0..chunks {
            let (a, b, c) = self.sources;
            // SAFETY: the caller has `chunks * N` elements left, and `N` is at most a chunk.
            unsafe {
                let chunk = (*a.cast::<[A; N]>(), *b.cast::<[B; N]>(), *c.cast::<[C; N]>());
                let mut results = [R::default(); N];
                for (lane, result) in results.iter_mut().enumerate() {
                    *result = function(chunk.0[lane], chunk.1[lane], chunk.2[lane]);
                }
                self.target.cast::<[R; N]>().write(results);
                let [i, j, k] = self.steps;
                self.sources = (a.add(i * N), b.add(j * N), c.add(k * N));
                self.target = self.target.add(N);
            }
        }
    }
}

impl Walk<f32, (), (), f32> {
    /// Takes long runs through [`erfinv_each`], and leaves the rest to `function`.
    #[inline(always)]
    unsafe fn in_erfinv_runs<const N: usize>(
        mut self,
        mut len: usize,
        function: impl Fn(f32, (), ()) -> f32 + Copy,
    ) {
        const RUN: usize = 256;
        // SAFETY: a source that moves has `len` elements, as the target has.
        unsafe {
            while len >= RUN && self.steps[0] == 1 {
                let results = erfinv_each::<RUN>(&*self.sources.0.cast());
                self.target.cast::<[f32; RUN]>().write(results);
                self.sources.0 = self.sources.0.add(RUN);
                self.target = self.target.add(RUN);
                len -= RUN;
            }
            self.with_padding::<8>(len, function);
        }
    }
}
