//! The portable convolution. It multiplies one block of patches at a time, which stays in the
//! cache.

use std::ops::Range;

use super::Decoding;
use crate::number::Number;
use crate::plan::{Context, Kernel, Pointers};
use crate::steps::matmul::{Matrix, Product, scratch_bytes};
use crate::view::{Address, Slot};
use crate::work::convolution::{ACROSS, CHANNEL, COLUMN, DOWN, FILTER, IMAGE, PIXEL, ROW};
use crate::work::{Convolution, Convolved};
use crate::{SimdLevel, View};

/// About how many values a block of patches has.
const BLOCK: usize = 1 << 15;

/// A view's start and strides.
#[derive(Clone, Copy)]
struct Strided(Address, [isize; 8]);

impl Strided {
    fn of(view: &View) -> Self {
        Self(view.address(), std::array::from_fn(|axis| view.dims[axis].stride))
    }

    #[inline(always)]
    fn at<T>(&self, pointers: Pointers, steps: &[(usize, usize)]) -> *mut T {
        let offset = steps.iter().map(|&(axis, steps)| self.1[axis] * steps as isize).sum();
        pointers.at::<T>(self.0).wrapping_offset(offset)
    }
}

pub(super) struct Blocks {
    result: Convolved,
    lens: [usize; 8],
    pixels: Strided,
    filters: Strided,
    features: Strided,
    decoding: Option<Decoding>,
}

impl Blocks {
    /// `seen` is the windowed view of the original images, before any decoding.
    pub fn new(work: &Convolution, seen: &View, decoding: Option<Decoding>) -> Self {
        let pixels = if decoding.is_some() { seen } else { &work.pixels };
        let [pixels, filters, features] = [pixels, &work.filters, &work.features].map(Strided::of);
        Self { result: work.result, lens: work.lens, pixels, filters, features, decoding }
    }

    fn count(&self, axes: Range<usize>) -> usize {
        self.lens[axes].iter().product()
    }

    /// The number of window positions in a block, and the number of values for each position.
    fn block(&self) -> [usize; 2] {
        let depth = self.count(ROW..FILTER);
        match self.result {
            Convolved::Images => [self.count(DOWN..ROW), self.lens[CHANNEL]],
            _ => [(BLOCK / depth.max(1)).clamp(32, 256), depth],
        }
    }

    /// Room for a block, followed by the scratch memory of the largest product.
    pub fn scratch_bytes(&self) -> usize {
        let [places, each] = self.block();
        let longest = places.max(each).max(self.lens[FILTER]);
        (places * each).next_multiple_of(16) * size_of::<f32>() + scratch_bytes(longest, longest)
    }

    fn scratch(&self, pointers: Pointers) -> [*mut f32; 2] {
        let start = pointers.at::<f32>(Address { slot: Slot::SCRATCH, offset: 0 });
        [start, start.wrapping_add(self.block().iter().product::<usize>().next_multiple_of(16))]
    }

    /// Copies these `rows` of the patches at these `places` to the scratch memory. Places are
    /// numbered across all images.
    unsafe fn gather(&self, pointers: Pointers, places: Range<usize>, rows: Range<usize>) {
        // SAFETY: passed on from the caller.
        unsafe {
            match self.decoding {
                None => self.gather_as(pointers, places, rows, |pixel: f32| pixel),
                Some(Decoding { op, bits }) => {
                    self.gather_as(pointers, places, rows, |byte: u8| {
                        f32::binary(op, byte.into(), f32::from_bits(bits))
                    })
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn gather_as<T: Copy>(
        &self,
        pointers: Pointers,
        places: Range<usize>,
        rows: Range<usize>,
        value: impl Fn(T) -> f32,
    ) {
        let [mut patches, _] = self.scratch(pointers);
        let strides = self.pixels.1;
        let [columns, channels] = [COLUMN, CHANNEL].map(|axis| self.lens[axis]);
        let is_one_run = strides[CHANNEL] == 1 && strides[COLUMN] == channels as isize;
        let [runs, len] = if is_one_run { [1, columns * channels] } else { [columns, channels] };
        for place in places {
            let line = place / self.lens[ACROSS];
            let across = place % self.lens[ACROSS];
            let image = line / self.lens[DOWN];
            let down = line % self.lens[DOWN];
            for (row, column) in rows.clone().flat_map(|row| (0..runs).map(move |run| (row, run))) {
                let steps =
                    [(IMAGE, image), (DOWN, down), (ACROSS, across), (ROW, row), (COLUMN, column)];
                let start = self.pixels.at::<T>(pointers, &steps);
                // SAFETY: the window fits in the image, and the block in the scratch memory.
                unsafe {
                    match strides[CHANNEL] {
                        1 => (0..len).for_each(|at| *patches.add(at) = value(*start.add(at))),
                        step => (0..len).for_each(|at| {
                            *patches.add(at) = value(*start.offset(at as isize * step))
                        }),
                    }
                    patches = patches.add(len);
                }
            }
        }
    }

    unsafe fn features(&self, level: SimdLevel, pointers: Pointers, places: Range<usize>) {
        let [most, k] = self.block();
        let n = self.lens[FILTER];
        let [patches, scratch] = self.scratch(pointers);
        let b = Matrix::of_rows(self.filters.at(pointers, &[]), n);
        for first in places.clone().step_by(most) {
            let m = most.min(places.end - first);
            let c =
                Matrix::of_rows(self.features.at::<f32>(pointers, &[]).wrapping_add(first * n), n);
            // SAFETY: the filters and the features are contiguous, and have these rows.
            unsafe {
                self.gather(pointers, first..first + m, 0..self.lens[ROW]);
                Product { a: Matrix::of_rows(patches, k), b, c, m, k, n, then: None, scratch }
                    .run(level);
            }
        }
    }

    unsafe fn filters(&self, level: SimdLevel, pointers: Pointers, rows: Range<usize>) {
        let [most, _] = self.block();
        let n = self.lens[FILTER];
        let [patches, scratch] = self.scratch(pointers);
        let m = rows.len() * self.count(COLUMN..FILTER);
        let places = self.count(IMAGE..ROW);
        let c = Matrix::of_rows(self.filters.at::<f32>(pointers, &[(ROW, rows.start)]), n);
        // SAFETY: the filters and the features are contiguous, and have these rows.
        unsafe {
            c.start.write_bytes(0, m * n);
            for first in (0..places).step_by(most) {
                let a = Matrix::of_rows(patches, m).transposed();
                let k = most.min(places - first);
                let b = Matrix::of_rows(self.features.at::<f32>(pointers, &[]).add(first * n), n);
                self.gather(pointers, first..first + k, rows.clone());
                Product { a, b, c, m, k, n, then: None, scratch }.run_adding_to_c(level);
            }
        }
    }

    unsafe fn image(&self, level: SimdLevel, pointers: Pointers, image: usize) {
        let [m, n] = self.block();
        let k = self.lens[FILTER];
        let [terms, scratch] = self.scratch(pointers);
        let a = Matrix::of_rows(self.features.at(pointers, &[(IMAGE, image)]), k);
        let corner = [(IMAGE, image), (ROW, self.lens[ROW] - 1), (COLUMN, self.lens[COLUMN] - 1)];
        // SAFETY: going backwards, the window's last position is the image's first pixel. The image
        // is contiguous, and so is each position's matrix of the filters.
        unsafe {
            self.pixels.at::<f32>(pointers, &corner).write_bytes(0, self.lens[PIXEL]);
            for position in 0..self.count(ROW..CHANNEL) {
                let [row, column] =
                    [(ROW, position / self.lens[COLUMN]), (COLUMN, position % self.lens[COLUMN])];
                let b = Matrix::of_rows(self.filters.at(pointers, &[row, column]), n);
                Product { a, b, c: Matrix::of_rows(terms, n), m, k, n, then: None, scratch }
                    .run(level);
                for place in 0..m {
                    let [down, across] =
                        [(DOWN, place / self.lens[ACROSS]), (ACROSS, place % self.lens[ACROSS])];
                    let sums = self
                        .pixels
                        .at::<f32>(pointers, &[(IMAGE, image), down, across, row, column]);
                    (0..n)
                        .for_each(|channel| *sums.add(channel) += *terms.add(place * n + channel));
                }
            }
        }
    }
}

impl Kernel for Blocks {
    unsafe fn run(&self, context: &mut Context) {
        let level = context.level;
        let work = self.cycles();
        // SAFETY: the views were recorded, and each place, row or image has results of its own.
        unsafe {
            match self.result {
                Convolved::Features => {
                    context.share(work, [self.count(IMAGE..ROW), 8], |at: Pointers, places| {
                        self.features(level, at, places);
                    })
                }
                Convolved::Filters => {
                    context.share(work, [self.lens[ROW], 1], |at: Pointers, rows| {
                        self.filters(level, at, rows);
                    })
                }
                Convolved::Images => context.share(
                    work,
                    [self.lens[IMAGE], 1],
                    |at: Pointers, images: Range<usize>| {
                        images.for_each(|image| self.image(level, at, image));
                    },
                ),
            }
        }
    }

    fn cycles(&self) -> usize {
        self.lens[..PIXEL].iter().copied().fold(1, usize::saturating_mul) / 16
    }
}
