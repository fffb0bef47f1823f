//! Rounds lines of `f32` to 16-bit integers, two in each word.
//!
//! A line is divided by its *unit*, which gives it the Euclidean length [`LENGTH`]. By the
//! Cauchy-Schwarz inequality, no sum of products of two such lines can then leave an `i32`.
//!
//! Word `j` holds the elements `j` and `j + half`, so that no layout needs a shuffle. The squares
//! are added in eight partial sums, in the same order for every layout.

use std::ops::{Range, RangeInclusive};
use std::slice;

use fearless_simd::prelude::*;
use fearless_simd::{f32x4, f32x8, u32x8};
use keyfold_backend::DType;

use crate::plan::{Context, Kernel, Pointers};
use crate::simd::with_token;
use crate::steps::matmul::{Matrix, Stack, across_lanes};
use crate::view::{Address, Slot};
use crate::{Program, View};

/// The length of a line of integers. It leaves room below 2^15 for the errors of rounding.
const LENGTH: f32 = 32_000.0;
/// A sum of squares in this range has lost nothing that matters to underflow or overflow.
const USUAL_SQUARES: RangeInclusive<f32> = 1e-24..=1e30;
/// After this is added to a float, the float's lowest bits hold the nearest integer.
const ROUNDER: f32 = 12_582_912.0;

const LANES: usize = 8;
/// The fewest elements in a line, whose halves must each fill a vector.
pub(super) const SHORTEST_LINE: usize = 2 * LANES;
/// How many lines are rounded right after they are measured, while they are still in the cache.
const ROWS_TOGETHER: usize = 32;
const COLUMNS_TOGETHER: usize = 512;

/// `[batch, lines, len]` floats as integers and their units.
#[derive(Clone)]
pub(crate) struct Rounded {
    /// `i32[batch, lines, len.div_ceil(2)]`.
    pub words: View,
    /// `f32[batch, lines, 1]`, or `f32[batch, 1, 1]` for the pixels of images.
    pub units: View,
}

impl Program {
    /// Rounds each line of `[batch, lines, len]`. A view is rounded only once in a program.
    pub(crate) fn round_lines(&mut self, lines: &View) -> Rounded {
        if let Some((_, rounded)) = self.rounded.iter().find(|(view, _)| view == lines) {
            return rounded.clone();
        }
        let [across, along] = [lines.dims[1], lines.dims[2]];
        let is_direct = along.stride == 1 || (across.stride == 1 && across.len >= LANES);
        let direct = if is_direct { lines.clone() } else { self.copy(lines) };
        let rounded = self.record_rounding(&direct, None);
        self.rounded.push((lines.clone(), rounded.clone()));
        rounded
    }

    /// Rounds `[images, pixels, channels]` with one unit for each image. Any `window` pixels together
    /// have at most twice [`LENGTH`], with which the sums still fit an `i32`.
    pub(crate) fn round_pixels(&mut self, images: &View, window: usize) -> Rounded {
        let images = self.contiguous(images);
        self.record_rounding(&images, Some(((window as f32).sqrt() / 2.0).max(1.0)))
    }

    fn record_rounding(&mut self, from: &View, shared_margin: Option<f32>) -> Rounded {
        let [batch, count, len] = from.shape()[..] else { panic!("there are three axes") };
        assert!(from.dtype == DType::F32 && len >= SHORTEST_LINE);
        let half = len.div_ceil(2);
        let words = match from.dims[2].stride {
            1 => self.allocate(DType::I32, &[batch, count, half]),
            _ => {
                // A product reads down the columns, whose words would share a few sets of the cache.
                let gap = if count.is_multiple_of(128) { 16 } else { 0 };
                let padded = self.allocate(DType::I32, &[batch, half, count + gap]);
                padded.part(2, 0..count).transpose(&[0, 2, 1])
            }
        };
        let units = self.allocate(DType::F32, &[batch, shared_margin.map_or(count, |_| 1), 1]);
        let together = match (shared_margin, from.dims[2].stride) {
            (Some(_), _) => count,
            (None, 1) => ROWS_TOGETHER,
            (None, _) => COLUMNS_TOGETHER,
        };
        self.reserve_scratch(Scratch::bytes(count.min(2 * together)));
        let stacks = [from, &words, &units].map(Stack::new);
        let kernel = Round { stacks, sizes: [batch, count, len], together, shared_margin };
        let layout = if from.dims[2].stride == 1 { "rows" } else { "columns" };
        let label = format!("round {} {layout} of {len}", batch * count);
        self.record(label, [from], [&words, &units], kernel);
        Rounded { words, units }
    }
}

struct Round {
    /// The floats, the words and the units.
    stacks: [Stack; 3],
    sizes: [usize; 3],
    together: usize,
    /// If all lines of a matrix share a unit: that unit over the greatest of their own.
    shared_margin: Option<f32>,
}

impl Kernel for Round {
    unsafe fn run(&self, context: &mut Context) {
        let level = context.level;
        let [batch, count, len] = self.sizes;
        // A group is the least that a thread takes. The last group has any lines that are left.
        let group = if self.shared_margin.is_some() { count } else { 2 * LANES };
        let groups = (count / group).max(1);
        let task = |pointers: Pointers, range: Range<usize>| {
            let scratch = pointers.at(Address { slot: Slot::SCRATCH, offset: 0 });
            for index in range.start / groups..range.end.div_ceil(groups) {
                let first = range.start.saturating_sub(index * groups) * group;
                let last = range.end - index * groups;
                let end = if last >= groups { count } else { last * group };
                let pieces = ((end - first) / self.together).max(1);
                for piece in 0..pieces {
                    let start = first + piece * self.together;
                    let lines = Lines {
                        from: self.stacks[0].matrix(pointers, index).from(start, 0),
                        words: self.stacks[1].matrix(pointers, index).from(start, 0),
                        units: self.stacks[2].matrix(pointers, index).at(start, 0),
                        count: if piece + 1 == pieces { end - start } else { self.together },
                        len,
                    };
                    // SAFETY: the lines are among the recorded views, and the scratch memory has
                    // room for twice `together` lines.
                    unsafe {
                        with_token!(level, simd => lines.round(simd, scratch, self.shared_margin))
                    };
                }
            }
        };
        // SAFETY: a task writes only its own lines.
        unsafe { context.share(self.cycles(), [batch * groups, 1], task) };
    }

    fn cycles(&self) -> usize {
        self.sizes.iter().product::<usize>() / 4
    }
}

/// Arrays with an element for each line.
struct Scratch<'a> {
    /// The sums of the squares, and later the units.
    squares: &'a mut [f32],
    /// Nonzero if the line has an element that is not zero.
    marks: &'a mut [u32],
    /// What each line is multiplied by.
    factors: &'a mut [f32],
    /// Room for the partial sums and the marks of columns.
    partial: *mut [f32; LANES],
}

impl Scratch<'_> {
    fn bytes(lines: usize) -> usize {
        (3 + LANES + 1) * lines.next_multiple_of(LANES) * size_of::<f32>()
    }

    #[inline(always)]
    unsafe fn at(start: *mut f32, lines: usize) -> Self {
        let padded = lines.next_multiple_of(LANES);
        // SAFETY: the caller has `Self::bytes(lines)` there.
        unsafe {
            Self {
                squares: slice::from_raw_parts_mut(start, lines),
                marks: slice::from_raw_parts_mut(start.add(padded).cast(), lines),
                factors: slice::from_raw_parts_mut(start.add(2 * padded), lines),
                partial: start.add(3 * padded).cast(),
            }
        }
    }
}

/// Some lines, as the rows of matrices. Either each line is contiguous, or at least [`LANES`] lines
/// lie side by side. All methods need valid matrices.
struct Lines {
    from: Matrix<f32>,
    words: Matrix<u32>,
    units: *mut f32,
    count: usize,
    len: usize,
}

/// Calls `visit` with the index and the start of each of the vectors that cover `len` elements. The
/// last may overlap the one before it.
#[inline(always)]
fn for_each_vector(len: usize, mut visit: impl FnMut(usize, usize)) {
    for index in 0..len / LANES {
        visit(index, index * LANES);
    }
    if !len.is_multiple_of(LANES) {
        visit(len / LANES, len - LANES);
    }
}

#[inline(always)]
unsafe fn load<S: Simd>(simd: S, from: *const f32) -> f32x8<S> {
    // SAFETY: passed on from the caller.
    f32x8::load_array(simd, unsafe { from.cast::<[f32; LANES]>().read() })
}

/// The words of two vectors of floats, after each is multiplied by `factors`.
#[inline(always)]
fn words_of<S: Simd>(simd: S, halves: [f32x8<S>; 2], factors: f32x8<S>) -> [u32; LANES] {
    let rounder = f32x8::splat(simd, ROUNDER);
    let low: u32x8<S> = halves[0].mul_add_precise(factors, rounder).bitcast();
    let high: u32x8<S> = halves[1].mul_add_precise(factors, rounder).bitcast();
    ((low & u32x8::splat(simd, 0xffff)) | (high << 16)).to_array()
}

impl Lines {
    #[inline(always)]
    unsafe fn round<S: Simd>(&self, simd: S, scratch: *mut f32, shared_margin: Option<f32>) {
        // SAFETY: passed on from the caller.
        unsafe {
            let mut scratch = Scratch::at(scratch, self.count);
            match self.from.column {
                1 => self.measure_rows(simd, &mut scratch),
                _ => self.measure_columns(simd, &mut scratch),
            }
            let has_unusual = self.find_units(&mut scratch);
            let Scratch { squares: units, factors, .. } = scratch;
            if let Some(margin) = shared_margin {
                // Among floats that are not negative, the bits are in order, and NaN's are last.
                let greatest = units.iter().fold(0, |most, unit| unit.to_bits().max(most));
                units.fill(f32::from_bits(greatest) * margin);
            }
            for (unit, factor) in units.iter_mut().zip(&mut *factors) {
                // Zeros get the unit 1, since a tiny unit would slow the scaling of their sums.
                *unit = if *unit == 0.0 { 1.0 } else { *unit };
                *factor = 1.0 / *unit;
            }
            self.units
                .copy_from_nonoverlapping(units.as_ptr(), shared_margin.map_or(self.count, |_| 1));
            match self.from.column {
                1 => self.round_rows(simd, factors),
                _ => self.round_columns(simd, factors),
            }
            if has_unusual {
                self.keep_only_infinities(units);
            }
        }
    }

    #[inline(always)]
    unsafe fn measure_rows<S: Simd>(&self, simd: S, scratch: &mut Scratch) {
        let whole = self.len / LANES * LANES;
        // A last partial vector ends with the line, and its first lanes are cleared.
        let is_new = |lane: usize| if self.len - LANES + lane >= whole { u32::MAX } else { 0 };
        let new_lanes = u32x8::load_array(simd, std::array::from_fn(is_new));
        for first in (0..self.count).step_by(4) {
            // Four rows are measured together. Past the end, the last row is repeated.
            let rows = [0, 1, 2, 3].map(|row| (first + row).min(self.count - 1));
            let starts = rows.map(|row| self.from.at(row, 0));
            let mut sums = [f32x8::splat(simd, 0.0); 4];
            let mut marks = [u32x8::splat(simd, 0); 4];
            for at in (0..whole).step_by(LANES) {
                for row in 0..4 {
                    // SAFETY: the vector is inside the row.
                    let x = unsafe { load(simd, starts[row].add(at)) };
                    sums[row] = x.mul_add_precise(x, sums[row]);
                    marks[row] |= x.bitcast::<u32x8<S>>();
                }
            }
            if whole < self.len {
                for row in 0..4 {
                    // SAFETY: the vector is inside the row.
                    let last = unsafe { load(simd, starts[row].add(self.len - LANES)) };
                    let bits = last.bitcast::<u32x8<S>>() & new_lanes;
                    let x: f32x8<S> = bits.bitcast();
                    sums[row] = x.mul_add_precise(x, sums[row]);
                    marks[row] |= bits;
                }
            }
            let totals: f32x4<S> = across_lanes(simd, sums);
            for row in 0..4 {
                scratch.squares[rows[row]] = totals[row];
                let is_zero = (marks[row] << 1).simd_eq(u32x8::splat(simd, 0)).all_true();
                scratch.marks[rows[row]] = u32::from(!is_zero);
            }
        }
    }

    /// Reads the matrix nearly in the order of its memory, and keeps the partial sums in the cache.
    #[inline(always)]
    unsafe fn measure_columns<S: Simd>(&self, simd: S, scratch: &mut Scratch) {
        let vectors = self.count.div_ceil(LANES);
        let partial = |lane: usize| scratch.partial.wrapping_add(lane * vectors);
        let marks = partial(LANES);
        let whole = self.len / LANES * LANES;
        // SAFETY: the scratch memory has the partial sums and the marks, and the positions are inside
        // the lines.
        unsafe {
            scratch.partial.write_bytes(0, (LANES + 1) * vectors);
            let mut done = 0;
            while done + 8 * LANES <= whole {
                for lane in 0..LANES {
                    let positions = [0, 1, 2, 3, 4, 5, 6, 7].map(|at| done + at * LANES + lane);
                    self.add_squares(simd, positions, [partial(lane), marks]);
                }
                done += 8 * LANES;
            }
            while done + 4 * LANES <= whole {
                for lane in 0..LANES {
                    let positions = [0, 1, 2, 3].map(|at| done + at * LANES + lane);
                    self.add_squares(simd, positions, [partial(lane), marks]);
                }
                done += 4 * LANES;
            }
            for position in done..self.len {
                let lane =
                    if position < whole { position % LANES } else { position + LANES - self.len };
                self.add_squares(simd, [position], [partial(lane), marks]);
            }
            for_each_vector(
                self.count,
                #[inline(always)]
                |vector, start| {
                    let mut sums = [f32x8::splat(simd, 0.0); LANES];
                    for (lane, sum) in sums.iter_mut().enumerate() {
                        *sum = load(simd, partial(lane).add(vector).cast());
                    }
                    let even = (sums[0] + sums[4]) + (sums[2] + sums[6]);
                    let odd = (sums[1] + sums[5]) + (sums[3] + sums[7]);
                    (even + odd).store_slice(&mut scratch.squares[start..][..LANES]);
                    let bits: u32x8<S> = load(simd, marks.add(vector).cast()).bitcast();
                    (bits << 1).store_slice(&mut scratch.marks[start..][..LANES]);
                },
            );
        }
    }

    #[inline(always)]
    unsafe fn add_squares<S: Simd, const N: usize>(
        &self,
        simd: S,
        positions: [usize; N],
        [sums, marks]: [*mut [f32; LANES]; 2],
    ) {
        let starts = positions.map(|position| self.from.at(0, position));
        for_each_vector(
            self.count,
            #[inline(always)]
            |vector, line| {
                // SAFETY: passed on from the caller.
                unsafe {
                    let mut sum = load(simd, sums.add(vector).cast());
                    let mut bits: u32x8<S> = load(simd, marks.add(vector).cast()).bitcast();
                    for start in starts {
                        let x = load(simd, start.add(line));
                        sum = x.mul_add_precise(x, sum);
                        bits |= x.bitcast::<u32x8<S>>();
                    }
                    sums.add(vector).write(sum.to_array());
                    marks.add(vector).cast::<[u32; LANES]>().write(bits.to_array());
                }
            },
        );
    }

    /// Replaces the sums of squares by units, and returns whether any line is unusual.
    #[inline(always)]
    unsafe fn find_units(&self, Scratch { squares, marks, .. }: &mut Scratch) -> bool {
        let mut any = 0;
        for (sum, mark) in squares.iter_mut().zip(&mut **marks) {
            let is_usual = (*sum >= *USUAL_SQUARES.start()) & (*sum <= *USUAL_SQUARES.end());
            *mark &= u32::from(is_usual).wrapping_sub(1);
            *sum = sum.sqrt() * (1.0 / LENGTH);
            any |= *mark;
        }
        if any != 0 {
            for line in (0..self.count).filter(|&line| marks[line] != 0) {
                // SAFETY: passed on from the caller.
                squares[line] = unsafe { self.unusual_unit(line) };
            }
        }
        any != 0
    }

    /// The unit of a line whose squares do not fit an `f32`. It is infinite or NaN if an element is.
    #[cold]
    unsafe fn unusual_unit(&self, line: usize) -> f32 {
        // SAFETY: the positions are inside the line.
        let element = |at| f64::from(unsafe { *self.from.at(line, at) });
        let squares: f64 = (0..self.len).map(|at| element(at) * element(at)).sum();
        match (squares.sqrt() / f64::from(LENGTH)) as f32 {
            unit if unit.is_nan() => f32::NAN,
            unit => unit.max(f32::MIN_POSITIVE),
        }
    }

    #[inline(always)]
    unsafe fn round_rows<S: Simd>(&self, simd: S, factors: &[f32]) {
        let half = self.len.div_ceil(2);
        for (line, &factor) in factors.iter().enumerate() {
            let from = self.from.at(line, 0);
            let words = self.words.at(line, 0);
            let factors = f32x8::splat(simd, factor);
            // SAFETY: the vectors are inside the two halves of the line.
            unsafe {
                for_each_vector(
                    self.len / 2,
                    #[inline(always)]
                    |_, at| {
                        let halves = [load(simd, from.add(at)), load(simd, from.add(half + at))];
                        words.add(at).cast::<[u32; LANES]>().write(words_of(simd, halves, factors));
                    },
                );
                if self.len % 2 == 1 {
                    let halves = [f32x8::splat(simd, *from.add(half - 1)), f32x8::splat(simd, 0.0)];
                    *words.add(half - 1) = words_of(simd, halves, factors)[0];
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn round_columns<S: Simd>(&self, simd: S, factors: &[f32]) {
        let half = self.len.div_ceil(2);
        for at in 0..half {
            let [low, high] = [at, at + half].map(|position| self.from.at(0, position));
            let has_high = at + half < self.len;
            let words = self.words.at(0, at);
            for_each_vector(
                self.count,
                #[inline(always)]
                |_, line| {
                    // SAFETY: the vectors are inside the lines that lie side by side.
                    unsafe {
                        let high = if has_high {
                            load(simd, high.add(line))
                        } else {
                            f32x8::splat(simd, 0.0)
                        };
                        let halves = [load(simd, low.add(line)), high];
                        let factors = load(simd, factors.as_ptr().add(line));
                        words
                            .add(line)
                            .cast::<[u32; LANES]>()
                            .write(words_of(simd, halves, factors));
                    }
                },
            );
        }
    }

    /// Rewrites each line whose unit is not finite as the signs of its infinities. A sum then scales
    /// to an infinity of the right sign, or to NaN where an infinity meets a zero.
    #[cold]
    unsafe fn keep_only_infinities(&self, units: &[f32]) {
        let half = self.len.div_ceil(2);
        for line in (0..self.count).filter(|&line| !units[line].is_finite()) {
            // SAFETY: the position is inside the line.
            let sign = |at: usize| match (at < self.len).then(|| unsafe { *self.from.at(line, at) })
            {
                Some(f32::INFINITY) => 1,
                Some(f32::NEG_INFINITY) => 0xffff,
                _ => 0,
            };
            for at in 0..half {
                // SAFETY: the line has this word.
                unsafe { *self.words.at(line, at) = sign(at) | sign(at + half) << 16 };
            }
        }
    }
}
