//! The position of each line's greatest or least element.

use std::hint::select_unpredictable as select;
use std::ops::Range;
use std::slice;

use keyfold_backend::{DType, Reduction};

use crate::number::{Number, is_nan};
use crate::plan::{Context, Kernel, Pointers};
use crate::strided::{Axes, offsets, paired_axes};
use crate::view::{Address, Dim};
use crate::{Program, SimdLevel, View};

/// The elements that are compared at once.
const LANES: usize = 32;

impl Program {
    /// For each line of the last axis, the `i32` position of its first NaN, or else of its first
    /// greatest or least element.
    pub fn position_of(&mut self, op: Reduction, view: &View) -> View {
        let view = &if view.dtype.size() == 2 || view.dtype == DType::I8 {
            self.widen(view)
        } else {
            view.clone()
        };
        let view = &self.in_searching_order(view);
        let (&line, lines) = view.dims.split_last().expect("there is an axis");
        assert!(line.len > 0);
        let starts = View { dims: lines.into(), ..*view };
        let positions = self.allocate(DType::I32, &starts.shape());
        let ends = [view.address(), positions.address()];
        let axes = paired_axes(&starts, &positions);
        let label = format!("arg{op:?} {}{:?}", view.dtype, view.shape()).to_lowercase();
        self.record(
            label,
            [view],
            [&positions],
            Extreme { op, dtype: view.dtype, ends, axes, line },
        );
        positions
    }

    /// `view`, or a copy of a large one in which vectors can run along its lines or across them.
    fn in_searching_order(&mut self, view: &View) -> View {
        let last = view.dims.len() - 1;
        let line = view.dims[last];
        let is_across =
            last > 0 && view.dims[last - 1].stride == 1 && view.dims[last - 1].len >= LANES;
        if view.len() < 1024 || is_across {
            view.clone()
        } else if line.len >= LANES {
            if line.stride == 1 { view.clone() } else { self.copy(view) }
        } else {
            let order = Vec::from_iter([last].into_iter().chain(0..last));
            self.copy(&view.transpose(&order)).untranspose(&order)
        }
    }
}

struct Extreme {
    op: Reduction,
    dtype: DType,
    ends: [Address; 2],
    /// The axes that pair each line's start with its result.
    axes: Axes,
    line: Dim,
}

impl Kernel for Extreme {
    unsafe fn run(&self, context: &mut Context) {
        let level = context.level;
        // SAFETY: each type is the operand's, or for `bool` has the same order.
        let task = |pointers: Pointers, along: Range<usize>| unsafe {
            match self.dtype {
                DType::F32 => self.search_at::<f32, LANES>(level, pointers, along),
                DType::I32 => self.search_at::<i32, LANES>(level, pointers, along),
                DType::U32 => self.search_at::<u32, LANES>(level, pointers, along),
                DType::F64 => self.search_at::<f64, { LANES / 2 }>(level, pointers, along),
                DType::I64 => self.search_at::<i64, { LANES / 2 }>(level, pointers, along),
                DType::U64 => self.search_at::<u64, { LANES / 2 }>(level, pointers, along),
                _ => self.search_at::<u8, LANES>(level, pointers, along),
            }
        };
        // SAFETY: each line has a result of its own.
        unsafe { context.share(self.cycles(), [self.axes[self.axes.len() - 1].len, LANES], task) };
    }

    fn cycles(&self) -> usize {
        self.axes.iter().map(|axis| axis.len).product::<usize>() * self.line.len / 2
    }
}

impl Extreme {
    unsafe fn search_at<T: Number, const N: usize>(
        &self,
        level: SimdLevel,
        pointers: Pointers,
        along: Range<usize>,
    ) {
        level.vectorize_narrowly(
            #[inline(always)]
            // SAFETY: passed on from the caller.
            || unsafe {
                match self.op {
                    Reduction::Max => self.search::<T, N>(Reduction::Max, pointers, along),
                    _ => self.search::<T, N>(Reduction::Min, pointers, along),
                }
            },
        );
    }

    /// Searches the lines that lie in this range `along` the last of the axes.
    #[inline(always)]
    unsafe fn search<T: Number, const N: usize>(
        &self,
        op: Reduction,
        pointers: Pointers,
        along: Range<usize>,
    ) {
        let (inner, outer) = self.axes.split_last().expect("there are two axes");
        let line = self.line;
        for plane in 0..outer.iter().map(|axis| axis.len).product() {
            let (from, to) = offsets(outer, plane);
            let mut at = along.start;
            while at < along.end {
                // SAFETY: the axes and the line walk the recorded views, and the results are
                // contiguous.
                at += unsafe {
                    let start =
                        pointers.at::<T>(self.ends[0]).offset(from + at as isize * inner.from);
                    let result = pointers.at::<i32>(self.ends[1]).offset(to).add(at);
                    if line.stride == 1 && line.len >= N {
                        *result =
                            search_contiguous::<T, N>(op, slice::from_raw_parts(start, line.len))
                                as i32;
                        1
                    } else if inner.from == 1 && at + N <= along.end {
                        result.cast::<[i32; N]>().write(search_side_by_side(op, start, line));
                        N
                    } else {
                        result.cast::<[i32; 1]>().write(search_side_by_side(op, start, line));
                        1
                    }
                };
            }
        }
    }
}

#[inline(always)]
fn beats<T: Number>(op: Reduction, value: T, best: T) -> bool {
    let is_no_better = if op == Reduction::Max { value <= best } else { value >= best };
    !is_no_better & !is_nan(best)
}

/// Searches `N` lines whose elements are neighbours in memory.
#[inline(always)]
unsafe fn search_side_by_side<T: Number, const N: usize>(
    op: Reduction,
    start: *const T,
    line: Dim,
) -> [i32; N] {
    // SAFETY: the caller has `N` elements at each position of the line.
    let values_at = |position: usize| unsafe {
        start.offset(position as isize * line.stride).cast::<[T; N]>().read()
    };
    let mut best = values_at(0);
    let mut positions = [0; N];
    for position in 1..line.len {
        let values = values_at(position);
        for lane in 0..N {
            let wins = beats(op, values[lane], best[lane]);
            best[lane] = select(wins, values[lane], best[lane]);
            positions[lane] = select(wins, position as i32, positions[lane]);
        }
    }
    positions
}

/// Searches a line of at least `N` elements, a vector at a time.
#[inline(always)]
fn search_contiguous<T: Number, const N: usize>(op: Reduction, line: &[T]) -> usize {
    let is_beyond =
        |value: T, best: T| if op == Reduction::Max { value > best } else { value < best };
    // Each lane has its best element, the start of the first chunk that had it, and a flag for NaN.
    let mut best = [line[0]; N];
    let mut starts = [-(N as i32); N];
    let mut nans = [0i32; N];
    // The last chunk overlaps the chunk before it, which avoids a scalar tail.
    for start in (0..line.len().div_ceil(N)).map(|at| (at * N).min(line.len() - N)) {
        let values: [T; N] = line[start..start + N].try_into().expect("it has that length");
        for lane in 0..N {
            let wins = is_beyond(values[lane], best[lane]);
            best[lane] = select(wins, values[lane], best[lane]);
            starts[lane] = select(wins, start as i32, starts[lane]);
            nans[lane] |= -i32::from(is_nan(values[lane]));
        }
    }
    if across(nans, |x, y| x | y) != 0 {
        return line.iter().position(|&value| is_nan(value)).unwrap_or(0);
    }
    let extreme = across(best, |x, y| select(is_beyond(x, y), x, y));
    let mut positions = [0; N];
    for lane in 0..N {
        positions[lane] = select(best[lane] == extreme, starts[lane] + lane as i32, i32::MAX);
    }
    // A negative position is that of a lane in which nothing has beaten the first element.
    across(positions, i32::min).max(0) as usize
}

/// Combines all lanes, by halves so that it vectorises.
#[inline(always)]
fn across<T: Copy, const N: usize>(mut lanes: [T; N], combine: impl Fn(T, T) -> T) -> T {
    for half in [N / 2, N / 4, N / 8, N / 16, N / 32] {
        for lane in 0..half {
            lanes[lane] = combine(lanes[lane], lanes[lane + half]);
        }
    }
    lanes[0]
}
