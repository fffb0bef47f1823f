//! The loops behind elementwise operations.
//!
//! The common operations each have a loop that is vectorised for every level. All others share one
//! loop for each type. Both kinds compute by [`Number`], so they cannot disagree.

use std::fmt;

use keyfold_backend::{Binary, Comparison, DType, Element, Elementwise, Unary, with_element};

use crate::SimdLevel;
use crate::number::{Number, with_word};

/// Elements in one turn of a vectorised loop.
pub(super) const CHUNK: usize = 32;

#[derive(Clone, Copy, Debug)]
pub(super) enum Operation {
    Single(Elementwise),
    /// `outer(inner(a, b), c)`, or `outer(c, inner(a, b))` if swapped, each rounded on its own.
    Pair {
        inner: Binary,
        outer: Binary,
        swapped: bool,
    },
}

impl Operation {
    /// The two operations as one, if there is a routine for that.
    pub fn pair(inner: Binary, outer: Binary, swapped: bool, dtype: DType) -> Option<Self> {
        let swapped = swapped && !matches!(outer, Binary::Add | Binary::Multiply);
        let pair = Self::Pair { inner, outer, swapped };
        vectorized(pair, dtype).map(|_| pair)
    }
}

impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Single(op) => op.fmt(f),
            Self::Pair { inner, outer, .. } => {
                write!(f, "{}+{}", Elementwise::Binary(inner), Elementwise::Binary(outer))
            }
        }
    }
}

/// The arguments of a routine. The target may be one of the sources, if their sizes agree.
pub(super) struct Call {
    pub level: SimdLevel,
    pub operation: Operation,
    pub sources: [*mut u8; 3],
    /// 1 for a source of `len` elements, 0 for one [`CHUNK`] of equal ones.
    pub steps: [usize; 3],
    pub target: *mut u8,
    pub len: usize,
}

pub(super) type Routine = unsafe fn(&Call);

/// The routine for `operation`, whose last operand is of `dtype`.
pub(super) fn select(operation: Operation, dtype: DType) -> Routine {
    vectorized(operation, dtype).unwrap_or_else(|| match operation {
        Operation::Single(Elementwise::Cast(target)) => {
            with_element!(dtype, From => with_element!(target, To => convert::<From, To>))
        }
        _ => with_element!(dtype, T => compute::<T>),
    })
}

/// A vectorised routine from a function of three elements; `()` stands for an unused one.
macro_rules! routine {
    ($function:expr) => {
        |call: &Call| {
            call.level.vectorize(
                #[inline(always)]
                // SAFETY: a routine's caller passes memory of the types that it was selected for.
                || unsafe {
                    in_chunks(
                        call,
                        #[inline(always)]
                        $function,
                    )
                },
            )
        }
    };
}

fn vectorized(operation: Operation, dtype: DType) -> Option<Routine> {
    let op = match operation {
        Operation::Single(op) => op,
        Operation::Pair { inner, outer, swapped } if dtype == DType::F32 => {
            return vectorized_pair(inner, outer, swapped);
        }
        Operation::Pair { .. } => return None,
    };
    macro_rules! table {
        ($($t:ident: [$($unary:ident)*] [$($binary:ident)*] [$($compare:ident)*] [$($to:ident)*];)*) => {
            match op {
                $(
                    $(Elementwise::Unary(Unary::$unary) if dtype == $t::DTYPE => {
                        routine!(|x: $t, (), ()| $t::unary(Unary::$unary, x))
                    })*
                    $(Elementwise::Binary(Binary::$binary) if dtype == $t::DTYPE => {
                        routine!(|x: $t, y: $t, ()| $t::binary(Binary::$binary, x, y))
                    })*
                    $(Elementwise::Compare(Comparison::$compare) if dtype == $t::DTYPE => {
                        routine!(|x: $t, y: $t, ()| $t::compare(Comparison::$compare, x, y))
                    })*
                    $(Elementwise::Cast(to) if dtype == $t::DTYPE && to == $to::DTYPE => {
                        routine!(|x: $t, (), ()| $to::from_scalar(x.to_scalar()))
                    })*
                )*
                Elementwise::MulAdd if dtype == DType::F32 => routine!(|x, y, z| f32::fused(x, y, z)),
                Elementwise::Select => with_word!(dtype.size(), T => {
                    routine!(|mask: u8, x: T, y: T| if mask != 0 { x } else { y })
                }),
                _ => return None,
            }
        };
    }
    Some(table! {
        f32: [Negative Abs Floor Ceil Round Sqrt Exp Log Log1p Tanh Relu Erfinv]
            [Add Subtract Multiply Divide Maximum Minimum] [Equal NotEqual Less LessEqual] [f64];
        f64: [] [Add Subtract Multiply Divide] [] [f32];
        i32: [] [Add Subtract Multiply Maximum Minimum] [Equal NotEqual Less LessEqual] [f32 u32];
        u32: [] [Add Multiply And Or Xor ShiftLeft ShiftRight] [] [f32 i32];
        u8: [] [] [] [f32];
        bool: [Not] [And Or] [] [f32 i32];
    })
}

fn vectorized_pair(inner: Binary, outer: Binary, swapped: bool) -> Option<Routine> {
    macro_rules! table {
        ($($inner:ident: $($outer:ident $swapped:literal)*;)*) => {
            match (inner, outer, swapped) {
                $($((Binary::$inner, Binary::$outer, $swapped) => routine!(|a: f32, b: f32, c: f32| {
                    let first = f32::binary(Binary::$inner, a, b);
                    let (x, y) = if $swapped { (c, first) } else { (first, c) };
                    f32::binary(Binary::$outer, x, y)
                }),)*)*
                _ => return None,
            }
        };
    }
    Some(table! {
        Add: Add false Subtract false Multiply false Divide true;
        Subtract: Add false Subtract false Multiply false Divide false;
        Multiply: Add false Subtract false Subtract true Multiply false Divide false;
        Divide: Add false Subtract true Multiply false;
    })
}

#[inline(always)]
unsafe fn in_chunks<A: Copy, B: Copy, C: Copy, R: Copy + Default>(
    call: &Call,
    function: impl Fn(A, B, C) -> R + Copy,
) {
    let mut walk = Walk::new(call);
    // SAFETY: the three loops take `len` elements between them.
    unsafe {
        walk.apply::<CHUNK>(call.len / CHUNK, function);
        if !call.len.is_multiple_of(CHUNK) {
            walk.apply::<4>(call.len % CHUNK / 4, function);
            walk.apply::<1>(call.len % 4, function);
        }
    }
}

unsafe fn convert<From: Element, To: Element>(call: &Call) {
    // SAFETY: the caller passes `len` elements of each type.
    unsafe {
        Walk::new(call).apply::<1>(call.len, |x: From, (), ()| To::from_scalar(x.to_scalar()))
    }
}

unsafe fn compute<T: Number>(call: &Call) {
    // SAFETY: the caller passes `len` elements of `T` for each operand that the operation takes.
    unsafe {
        match call.operation {
            Operation::Single(Elementwise::Unary(op)) => {
                Walk::new(call).apply::<1>(call.len, |x, (), ()| T::unary(op, x));
            }
            Operation::Single(Elementwise::Binary(op)) => {
                Walk::new(call).apply::<1>(call.len, |x, y, ()| T::binary(op, x, y));
            }
            Operation::Single(Elementwise::Compare(op)) => {
                Walk::new(call).apply::<1>(call.len, |x, y, ()| T::compare(op, x, y));
            }
            Operation::Single(Elementwise::MulAdd) => {
                Walk::new(call).apply::<1>(call.len, T::fused)
            }
            other => unreachable!("{other} has a routine of its own"),
        }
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
    fn new(call: &Call) -> Self {
        let [a, b, c] = call.sources;
        Self {
            sources: (a.cast(), b.cast(), c.cast()),
            steps: call.steps,
            target: call.target.cast(),
        }
    }

    /// Reading a whole chunk before writing one lets it vectorise even where the two overlap.
    #[inline(always)]
    unsafe fn apply<const N: usize>(&mut self, chunks: usize, function: impl Fn(A, B, C) -> R) {
        for _ in 0..chunks {
            let (a, b, c) = self.sources;
            // SAFETY: the caller has `chunks * N` elements left, and `N` is at most a chunk.
            unsafe {
                let (x, y, z) = (*a.cast::<[A; N]>(), *b.cast::<[B; N]>(), *c.cast::<[C; N]>());
                let mut results = [R::default(); N];
                for lane in 0..N {
                    results[lane] = function(x[lane], y[lane], z[lane]);
                }
                self.target.cast::<[R; N]>().write(results);
                let [i, j, k] = self.steps;
                self.sources = (a.add(i * N), b.add(j * N), c.add(k * N));
                self.target = self.target.add(N);
            }
        }
    }
}
