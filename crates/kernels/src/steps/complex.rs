//! Multiplies complex numbers where they lie, as pairs of floats.

use std::array;
use std::marker::PhantomData;
use std::ops::{Add, Mul, Range, Sub};

use keyfold_backend::DType;

use crate::plan::{Context, Kernel, Pointers};
use crate::view::{Address, Dim};
use crate::{Program, View};

/// The floats that are multiplied at once.
const CHUNK: usize = 16;

impl Program {
    /// The products of two views of `[..., 2]`, whose last axis has the real and the imaginary part.
    pub fn multiply_pairs(&mut self, left: &View, right: &View) -> View {
        assert!(left.shape().last() == Some(&2) && left.shape() == right.shape());
        // A single pair that is repeated needs only one chunk.
        let is_repeated = |view: &View| {
            view.len() > CHUNK && view.dims.iter().rev().skip(1).all(|dim| dim.stride == 0)
        };
        let steps = [left, right].map(|view| usize::from(!is_repeated(view)));
        let factors = [left, right].map(|view| match is_repeated(view) {
            true => {
                let dims = [Dim::new(CHUNK / 2, 0), view.dims[view.dims.len() - 1]];
                self.copy(&View { dims: dims[..].into(), ..*view })
            }
            false => self.contiguous(view),
        });
        let product = self.allocate(left.dtype, &left.shape());
        let ends = [&factors[0], &factors[1], &product].map(View::address);
        let len = product.len();
        let label = format!("multiply pairs {}{:?}", left.dtype, left.shape());
        match (left.dtype, right.dtype) {
            (DType::F32, DType::F32) => self.record(
                label,
                &factors,
                [&product],
                Pairs::<f32> { ends, steps, len, float: PhantomData },
            ),
            (DType::F64, DType::F64) => self.record(
                label,
                &factors,
                [&product],
                Pairs::<f64> { ends, steps, len, float: PhantomData },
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
    /// For each factor 1, or 0 if a chunk stands for all of it.
    steps: [usize; 2],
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
                    multiply::<T, CHUNK>(ends, self.steps, range.start..rest);
                    multiply::<T, 2>(ends, self.steps, rest..range.end);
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
    steps: [usize; 2],
    range: Range<usize>,
) {
    for start in range.step_by(N) {
        // SAFETY: the caller has `N` floats from each start on.
        unsafe {
            let z = left.add(start * steps[0]).cast::<[T; N]>().read();
            let w = right.add(start * steps[1]).cast::<[T; N]>().read();
            product.add(start).cast::<[T; N]>().write(array::from_fn(|lane| {
                let by_real = z[lane] * w[lane & !1];
                let by_imaginary = z[lane ^ 1] * w[lane | 1];
                if lane % 2 == 0 { by_real - by_imaginary } else { by_real + by_imaginary }
            }));
        }
    }
}
