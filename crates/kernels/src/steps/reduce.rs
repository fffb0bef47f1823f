//! Combining the elements along one axis.

use std::array;
use std::cmp::Reverse;
use std::marker::PhantomData;
use std::ops::Range;
use std::slice;

use keyfold_backend::{DType, Reduction, with_element};

use crate::number::Number;
use crate::plan::{Context, Kernel, Pointers};
use crate::view::Address;
use crate::work::{Chain, Fold, GROUP, LINE_LANES as LANES, Work, is_reduced_by_rows};
use crate::{Program, View};

impl View {
    /// The axes in the order of memory, so that a narrow array is reduced along its batch.
    fn reducing_order(&self) -> Vec<usize> {
        let mut order: Vec<usize> = (0..self.dims.len()).collect();
        order.sort_by_key(|&axis| Reverse(self.dims[axis].stride));
        if !self.transpose(&order).is_contiguous() {
            order.sort_unstable();
        }
        order
    }

    /// Whether a reduction of floats along `axis` is split into [`LINE_LANES`](LANES) partial
    /// results.
    pub fn reduces_in_lanes(&self, axis: usize) -> bool {
        let inner = self.reducing_order().into_iter().skip_while(|&other| other != axis).skip(1);
        inner.map(|axis| self.dims[axis].len).product::<usize>() == 1
    }
}

impl Program {
    /// Reduces `view` along `axis`, which the result lacks.
    pub fn reduce(&mut self, op: Reduction, view: &View, axis: usize) -> View {
        if view.dtype.is_float() && view.dtype.size() < 4 {
            let widened = self.widen(view);
            let result = self.reduce(op, &widened, axis);
            return self.cast(&result, view.dtype);
        }
        let mut order = view.reducing_order();
        let source = self.contiguous(&view.transpose(&order));
        let position = order.iter().position(|&other| other == axis).expect("the axis exists");
        let mut shape = source.shape();
        shape.remove(position);
        let result = self.allocate(view.dtype, &shape);

        let label = format!("{op:?} {}{:?} along {axis}", view.dtype, view.shape()).to_lowercase();
        let lines = Lines::new(&source, position, &result);
        match view.dtype {
            DType::F32 | DType::F64 | DType::I32 => self.record(
                label,
                [&source],
                [&result],
                Vectorized { op, dtype: view.dtype, lines },
            ),
            // The extremes of bytes vectorise, and those of `bool` do not.
            DType::Bool if matches!(op, Reduction::Max | Reduction::Min) && lines.len > 0 => {
                let kernel = Sequential::<u8> { op, lines, running: false, element: PhantomData };
                self.record(label, [&source], [&result], kernel)
            }
            dtype => with_element!(dtype, T => {
                let kernel = Sequential::<T> { op, lines, running: false, element: PhantomData };
                self.record(label, [&source], [&result], kernel)
            }),
        };
        if matches!(view.dtype, DType::F32 | DType::I32) && source.len() > 0 {
            let shape = [lines.outer, lines.len, lines.inner];
            let seen = |view: &View, len| {
                view.reshape(&[shape[0], len, shape[2]]).expect("it is contiguous")
            };
            let mut chain = Chain::new(&shape);
            let node = chain.read(&seen(&source, lines.len));
            self.describe(Work::Fold(Fold {
                chain,
                node,
                op,
                result: seen(&result, 1).broadcast(&shape),
            }));
        }
        order.remove(position);
        order.iter_mut().filter(|other| **other > axis).for_each(|other| *other -= 1);
        result.untranspose(&order)
    }

    /// Like [`Self::reduce`], but `is_in_lanes` and not the layout decides whether the reduction is
    /// split into lanes. Another axis must be longer than 1.
    pub fn reduce_in(
        &mut self,
        is_in_lanes: bool,
        op: Reduction,
        view: &View,
        axis: usize,
    ) -> View {
        if view.dims[axis].len < LANES || view.reduces_in_lanes(axis) == is_in_lanes {
            return self.reduce(op, view, axis);
        }
        let mut order: Vec<usize> = (0..view.dims.len()).filter(|&other| other != axis).collect();
        let position = if is_in_lanes { order.len() } else { 0 };
        order.insert(position, axis);
        let arranged = self.copy(&view.transpose(&order));
        self.reduce(op, &arranged, position)
    }

    /// The running results along `axis`.
    pub fn accumulate(&mut self, op: Reduction, view: &View, axis: usize) -> View {
        let source = self.contiguous(view);
        let result = self.allocate(view.dtype, &view.shape());
        let lines = Lines::new(&source, axis, &result);
        let label = format!("running {op:?} {}{:?}", view.dtype, view.shape()).to_lowercase();
        with_element!(view.dtype, T => {
            let kernel = Sequential::<T> { op, lines, running: true, element: PhantomData };
            self.record(label, [&source], [&result], kernel);
        });
        result
    }
}

/// A contiguous operand seen as `[outer, len, inner]`.
#[derive(Clone, Copy)]
struct Lines {
    source: Address,
    result: Address,
    outer: usize,
    len: usize,
    inner: usize,
}

impl Lines {
    fn new(source: &View, axis: usize, result: &View) -> Self {
        let shape = source.shape();
        let outer = shape[..axis].iter().product();
        let inner = shape[axis + 1..].iter().product();
        Self { source: source.address(), result: result.address(), outer, len: shape[axis], inner }
    }

    fn size(self) -> usize {
        self.outer * self.len * self.inner
    }

    /// The length that threads divide, and the unit in which they do.
    fn cut(self) -> [usize; 2] {
        if self.outer > 1 { [self.outer, 1] } else { [self.inner, 32] }
    }

    /// The blocks and the columns in a range of [`Self::cut`].
    fn part(self, range: Range<usize>) -> [Range<usize>; 2] {
        if self.outer > 1 { [range, 0..self.inner] } else { [0..self.outer, range] }
    }
}

struct Sequential<T> {
    op: Reduction,
    lines: Lines,
    /// Whether every partial result is kept, or only the last.
    running: bool,
    element: PhantomData<T>,
}

impl<T: Number> Kernel for Sequential<T> {
    unsafe fn run(&self, context: &mut Context) {
        let level = context.level;
        let task = |pointers: Pointers, range: Range<usize>| {
            let part = self.lines.part(range);
            // SAFETY: the pointers are the plan's. With a constant operation, the loops vectorise.
            level.vectorize_narrowly(
                #[inline(always)]
                || unsafe {
                    match (self.op, self.running) {
                        (Reduction::Sum, true) => {
                            self.combine(Reduction::Sum, true, pointers, part)
                        }
                        (Reduction::Sum, false) => {
                            self.combine(Reduction::Sum, false, pointers, part)
                        }
                        (Reduction::Max, false) => {
                            self.combine(Reduction::Max, false, pointers, part)
                        }
                        (Reduction::Min, false) => {
                            self.combine(Reduction::Min, false, pointers, part)
                        }
                        (op, running) => self.combine(op, running, pointers, part),
                    }
                },
            );
        };
        // SAFETY: each block, and each column, has results of its own.
        unsafe { context.share(self.cycles(), self.lines.cut(), task) };
    }

    fn cycles(&self) -> usize {
        // Only a running result along a line has to wait for each term.
        let waits = self.running && self.lines.inner == 1;
        if waits { 3 * self.lines.size() } else { self.lines.size() * size_of::<T>() / 64 }
    }
}

impl<T: Number> Sequential<T> {
    #[inline(always)]
    unsafe fn combine(
        &self,
        op: Reduction,
        running: bool,
        pointers: Pointers,
        [blocks, columns]: [Range<usize>; 2],
    ) {
        let Lines { source, result, len, inner, .. } = self.lines;
        let result_rows = if running { len } else { 1 };
        for block in blocks {
            // SAFETY: the source is `[outer, len, inner]`, and so is a running result. A final
            // result is `[outer, inner]`. The two are in different slots.
            unsafe {
                let source = pointers.at::<T>(source).add(block * len * inner + columns.start);
                let result =
                    pointers.at::<T>(result).add(block * result_rows * inner + columns.start);
                if inner == 1 {
                    let mut total = T::identity(op);
                    for at in 0..len {
                        total = T::combine(op, total, *source.add(at));
                        if running {
                            *result.add(at) = total;
                        }
                    }
                    if !running {
                        *result = total;
                    }
                } else if result_rows > 0 {
                    let width = columns.len();
                    slice::from_raw_parts_mut(result, width).fill(T::identity(op));
                    for row in 0..len {
                        let totals = if running { result.add(row * inner) } else { result };
                        let terms = slice::from_raw_parts(source.add(row * inner), width);
                        if running && row > 0 {
                            totals.copy_from_nonoverlapping(totals.sub(inner), width);
                        }
                        for (total, &term) in
                            slice::from_raw_parts_mut(totals, width).iter_mut().zip(terms)
                        {
                            *total = T::combine(op, *total, term);
                        }
                    }
                }
            }
        }
    }
}

struct Vectorized {
    op: Reduction,
    dtype: DType,
    lines: Lines,
}

impl Kernel for Vectorized {
    unsafe fn run(&self, context: &mut Context) {
        // SAFETY: the type is the operand's.
        unsafe {
            match self.dtype {
                DType::F32 => self.run_as::<f32>(context),
                DType::F64 => self.run_as::<f64>(context),
                _ => self.run_as::<i32>(context),
            }
        }
    }

    fn cycles(&self) -> usize {
        self.lines.size() / 4
    }
}

impl Vectorized {
    unsafe fn run_as<T: Number>(&self, context: &Context) {
        let level = context.level;
        let lines = self.lines;
        let task = |pointers: Pointers, range: Range<usize>| {
            let source = pointers.at(lines.source);
            let result = pointers.at(lines.result);
            let part = lines.part(range);
            macro_rules! each {
                ($($op:ident),*) => {
                    match self.op {
                        $(Reduction::$op => level.vectorize(
                            #[inline(always)]
                            // SAFETY: the pointers are those of the recorded views.
                            || unsafe { reduce::<T>(Reduction::$op, lines, part, source, result) },
                        ),)*
                    }
                };
            }
            each!(Sum, Prod, Max, Min);
        };
        // SAFETY: each block, and each column, has results of its own.
        unsafe { context.share(self.cycles(), lines.cut(), task) };
    }
}

#[inline(always)]
unsafe fn reduce<T: Number>(
    op: Reduction,
    Lines { len, inner, .. }: Lines,
    [blocks, columns]: [Range<usize>; 2],
    source: *const T,
    result: *mut T,
) {
    for block in blocks {
        // SAFETY: the block is `[len, inner]`, and each call keeps to its columns.
        unsafe {
            let source = source.add(block * len * inner);
            let result = result.add(block * inner);
            if inner == 1 {
                *result = reduce_line(op, source, len);
                continue;
            }
            let mut column = columns.start;
            while is_reduced_by_rows(len, inner) && columns.end - column >= LANES {
                let chunks = ((columns.end - column) / LANES).min(STRIP);
                let totals = slice::from_raw_parts_mut(result.add(column).cast(), chunks);
                reduce_rows(op, source.add(column), len, inner, totals);
                column += chunks * LANES;
            }
            macro_rules! by {
                ($($width:expr),*) => {$(
                    for _ in 0..(columns.end - column) / $width {
                        let totals = reduce_columns::<T, $width>(op, source.add(column), len, inner);
                        result.add(column).cast::<[T; $width]>().write(totals);
                        column += $width;
                    }
                )*};
            }
            by!(32, 8, 4, 1);
        }
    }
}

#[inline(always)]
unsafe fn reduce_line<T: Number>(op: Reduction, source: *const T, len: usize) -> T {
    let mut total = T::identity(op);
    // SAFETY: the line is `len / LANES` rows of `LANES` elements, and then the rest.
    unsafe {
        if len >= LANES {
            let lanes = reduce_columns::<T, LANES>(op, source, len / LANES, LANES);
            let eight: [T; 8] = halve(op, halve::<T, LANES, 16>(op, lanes));
            let two: [T; 2] = halve(op, halve::<T, 8, 4>(op, eight));
            total = T::combine(op, two[0], two[1]);
        }
        for index in len / LANES * LANES..len {
            total = T::combine(op, total, *source.add(index));
        }
    }
    total
}

#[inline(always)]
fn halve<T: Number, const N: usize, const HALF: usize>(op: Reduction, lanes: [T; N]) -> [T; HALF] {
    array::from_fn(
        #[inline(always)]
        |lane| T::combine(op, lanes[lane], lanes[lane + HALF]),
    )
}

/// The most chunks of columns that [`reduce_rows`] takes.
const STRIP: usize = 64;

/// Like [`reduce_columns`] for each chunk of `totals`, but it reads a few rows at a time from end to
/// end.
#[inline(always)]
unsafe fn reduce_rows<T: Number>(
    op: Reduction,
    source: *const T,
    rows: usize,
    stride: usize,
    totals: &mut [[T; LANES]],
) {
    const TOGETHER: usize = 4;
    let identity = [T::identity(op); LANES];
    let groups = &mut [identity; STRIP][..totals.len()];
    totals.fill(identity);
    for top in (0..rows).step_by(TOGETHER) {
        let bottom = rows.min(top + TOGETHER);
        for (chunk, group) in groups.iter_mut().enumerate() {
            let mut partial = *group;
            for row in top..bottom {
                // SAFETY: the caller has `rows` rows of these chunks, `stride` apart.
                let terms =
                    unsafe { source.add(row * stride).cast::<[T; LANES]>().add(chunk).read() };
                absorb(op, &mut partial, terms);
            }
            *group = partial;
        }
        if bottom.is_multiple_of(GROUP) || bottom == rows {
            for (total, group) in totals.iter_mut().zip(&mut *groups) {
                absorb(op, total, std::mem::replace(group, identity));
            }
        }
    }
}

/// Reduces `N` neighbouring columns from top to bottom.
#[inline(always)]
unsafe fn reduce_columns<T: Number, const N: usize>(
    op: Reduction,
    source: *const T,
    rows: usize,
    stride: usize,
) -> [T; N] {
    let mut totals = [T::identity(op); N];
    for first in (0..rows).step_by(GROUP) {
        let mut group = [T::identity(op); N];
        for row in first..rows.min(first + GROUP) {
            // SAFETY: the caller has `rows` rows of at least `N` elements, `stride` apart.
            absorb(op, &mut group, unsafe { source.add(row * stride).cast::<[T; N]>().read() });
        }
        absorb(op, &mut totals, group);
    }
    totals
}

#[inline(always)]
fn absorb<T: Number, const N: usize>(op: Reduction, totals: &mut [T; N], terms: [T; N]) {
    for lane in 0..N {
        totals[lane] = T::combine(op, totals[lane], terms[lane]);
    }
}
