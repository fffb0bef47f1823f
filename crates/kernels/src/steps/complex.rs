//! Multiplies complex numbers where they lie, as pairs of floats.

use std::array;
use std::marker::PhantomData;
use std::ops::{Add, Mul, Range, Sub};

use keyfold_backend::DType;

use crate::plan::{Context, Kernel, Pointers};
use crate::view::Address;
use crate::{Program, View};

/// The floats that are multiplied at once.
const CHUNK: usize = 16;

impl Program {
    /// The products of two views of `[..., 2]`, whose last axis has the real and the imaginary part.
    pub fn multiply_pairs(&mut self, left: &View, right: &View) -> View {
        assert!(left.shape().last() == Some(&2) && left.shape() == right.shape());
        let factors = [left, right].map(|view| self.contiguous(view));
        let product = self.allocate(left.dtype, &left.shape());
        let ends = [&factors[0], &factors[1], &product].map(View::address);
        let len = product.len();
        let label = format!("multiply pairs {}{:?}", left.dtype, left.shape());
        match (left.dtype, right.dtype) {
            (DType::F32, DType::F32) => self.record(
                label,
                &factors,
                [&product],
                Pairs::<f32> { ends, len, float: PhantomData },
            ),
            (DType::F64, DType::F64) => self.record(
                label,
                &factors,
                [&product],
                Pairs::<f64> { ends, len, float: PhantomData },
            ),
            other => panic!("{other:?} are not the parts of one complex type"),
        };
        product
    }
}

trait Float: Copy + Send + Sync + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self> {}

impl Float for f32 {}
impl Float for f64 {}

struct Pairs<T> {
    ends: [Address; 3],
    /// The number of floats, which is even.
    len: usize,
    float: PhantomData<T>,
}

impl<T: Float> Kernel for Pairs<T> {
    unsafe fn run(&self, context: &mut Context) {
        let level = context.level;
        let task = |pointers: Pointers, range: Range<usize>| {
            let ends = self.ends.map(|end| pointers.at::<T>(end));
            let rest = range.end - range.len() % CHUNK;
            level.vectorize(
                #[inline(always)]
                // SAFETY: the three views are contiguous, and the range starts at a pair.
                || unsafe {
                    multiply::<T, CHUNK>(ends, range.start..rest);
                    multiply::<T, 2>(ends, rest..range.end);
                },
            );
        };
        // SAFETY: each range has results of its own.
        unsafe { context.share(self.cycles(), [self.len, CHUNK], task) };
    }

    fn cycles(&self) -> usize {
        self.len / 2
    }
}

#[inline(always)]
unsafe fn multiply<T: Float, const N: usize>(
    [left, right, product]: [*mut T; 3],
    range: Range<usize>,
) {
    for start in range.step_by(N) {
        // SAFETY: the caller has `N` floats from each start on.
        unsafe {
            let [z, w] = [left, right].map(|factor| factor.add(start).cast::<[T; N]>().read());
            product.add(start).cast::<[T; N]>().write(array::from_fn(|lane| {
                let by_real = z[lane] * w[lane & !1];
                let by_imaginary = z[lane ^ 1] * w[lane | 1];
                if lane % 2 == 0 { by_real - by_imaginary } else { by_real + by_imaginary }
            }));
        }
    }
}
