//! Takes a function through the elements of one block, a chunk at a time.

use keyfold_backend::Elementwise;

use crate::math::erfinv_each;
use crate::number::Number;
use crate::plan::Pointers;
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

/// Typed pointers that move through a call's memory.
pub(super) struct Walk<A, B, C, R> {
    sources: (*const A, *const B, *const C),
    steps: [usize; 3],
    target: *mut R,
    /// Computes the elements that a chunk's function leaves [unknown](Number::is_unknown).
    pub fallback: Option<fn(A, B, C) -> R>,
}

impl<A: Copy, B: Copy, C: Copy, R: Number> Walk<A, B, C, R> {
    #[inline(always)]
    pub fn new(call: &Call, pointers: Pointers, start: usize) -> Self {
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
            fallback: None,
        }
    }

    #[inline(always)]
    pub unsafe fn in_chunks<const N: usize>(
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

    /// Like [`Self::in_chunks`] with less code, for the types that training seldom uses.
    #[inline(always)]
    pub unsafe fn in_chunks_and_singly<const N: usize>(
        mut self,
        len: usize,
        function: impl Fn(A, B, C) -> R + Copy,
    ) {
        // SAFETY: the two loops take `len` elements between them.
        unsafe {
            self.apply::<N>(len / N, function);
            self.apply::<1>(len % N, function);
        }
    }

    /// For a costly unary function, whose last few elements are cheaper as a padded vector than
    /// singly.
    #[inline(always)]
    pub unsafe fn with_padding<const N: usize>(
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
    pub unsafe fn apply<const N: usize>(&mut self, chunks: usize, function: impl Fn(A, B, C) -> R) {
        for _ in 0..chunks {
            let (a, b, c) = self.sources;
            // SAFETY: the caller has `chunks * N` elements left, and `N` is at most a chunk.
            unsafe {
                let chunk = (*a.cast::<[A; N]>(), *b.cast::<[B; N]>(), *c.cast::<[C; N]>());
                let mut results = [R::default(); N];
                for (lane, result) in results.iter_mut().enumerate() {
                    *result = function(chunk.0[lane], chunk.1[lane], chunk.2[lane]);
                }
                if let Some(fallback) = self.fallback
                    && results.iter().fold(false, |any, result| any | result.is_unknown())
                {
                    for (lane, result) in results.iter_mut().enumerate() {
                        if result.is_unknown() {
                            *result = fallback(*a.add(lane), *b.add(lane), *c.add(lane));
                        }
                    }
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
    pub unsafe fn in_erfinv_runs<const N: usize>(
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

#[cfg(target_arch = "x86_64")]
impl<A: Copy, R: Number> Walk<A, (), (), R> {
    /// For a function of eight elements at once. The last few are padded.
    #[inline(always)]
    pub unsafe fn in_vectors(self, len: usize, function: impl Fn([A; 8]) -> [R; 8]) {
        let source = self.sources.0;
        let step = self.steps[0];
        let rest = len % 8;
        // SAFETY: the target has `len` elements, and the source as many or else a chunk.
        unsafe {
            for at in 0..len / 8 {
                *self.target.cast::<[R; 8]>().add(at) =
                    function(*source.cast::<[A; 8]>().add(at * step));
            }
            if rest > 0 {
                let last = source.add((len - rest) * step);
                let results = function(std::array::from_fn(|lane| *last.add(lane.min(rest - 1))));
                self.target.add(len - rest).copy_from(results.as_ptr(), rest);
            }
        }
    }
}
