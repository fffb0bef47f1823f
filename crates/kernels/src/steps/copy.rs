//! Moving elements without changing them.

use std::array;
use std::ops::Range;

use keyfold_backend::Span;

use crate::number::with_word;
use crate::plan::{Context, Kernel, Pointers};
use crate::strided::{
    Axes, Axis, TILE, copy_long_line, copy_plane, copy_short_rows, interleave, offsets,
    paired_axes, transpose_in_tiles,
};
use crate::view::Address;
use crate::work::{Chain, Work};
use crate::{Program, SimdLevel, View};

/// Machine code copies up to this many elements, even if they turn out to be in place already.
const SHORT_BLOCK: usize = 64;
/// Machine code copies up to this many elements of a window. The kernels' transposes are faster for
/// more.
const SHORT_WINDOW: usize = 4096;
/// From this length on, a few columns are joined in one pass with vectors.
const LONG_COLUMN: usize = 128;

impl Program {
    /// The same elements in the same order under another shape, copied only if necessary.
    pub fn reshape(&mut self, view: &View, shape: &[usize]) -> View {
        let copied = || self.copy(view).reshape(shape).expect("a copy is contiguous");
        view.reshape(shape).unwrap_or_else(copied)
    }

    /// Joins the parts along `axis`.
    pub fn concatenate(&mut self, parts: &[View], axis: usize) -> View {
        let mut shape = parts[0].shape();
        shape[axis] = parts.iter().map(|part| part.dims[axis].len).sum();
        let joined = self.allocate(parts[0].dtype, &shape);
        let is_a_column = |part: &View| part.dims[axis..].iter().all(|dim| dim.len == 1);
        if (2..=4).contains(&parts.len())
            && parts[0].len() >= LONG_COLUMN
            && parts.iter().all(is_a_column)
        {
            let parts = Vec::from_iter(parts.iter().map(|part| self.contiguous(part)));
            let kernel = Interleave {
                columns: parts.iter().map(View::address).collect(),
                target: joined.address(),
                len: parts[0].len(),
                size: joined.dtype.size(),
            };
            self.record(format!("interleave {}{shape:?}", joined.dtype), &parts, [&joined], kernel);
            return joined;
        }
        let mut spans: Vec<Span> = shape.iter().map(|&len| Span::range(0, len)).collect();
        for part in parts {
            spans[axis].len = part.dims[axis].len;
            self.write(part, &joined.slice(&spans));
            spans[axis].start += spans[axis].len;
        }
        joined
    }

    /// A copy of `target` with `values` in the window `spans`.
    pub fn update_slice(&mut self, target: &View, spans: &[Span], values: &View) -> View {
        let updated = self.copy(target);
        self.write(values, &updated.slice(spans));
        updated
    }

    pub(crate) fn contiguous(&mut self, view: &View) -> View {
        if view.is_contiguous() { view.clone() } else { self.copy(view) }
    }

    /// A row-major copy. It costs nothing if the original is all of a slot that is not read again.
    pub(crate) fn copy(&mut self, view: &View) -> View {
        let copy = self.allocate(view.dtype, &view.shape());
        self.write(view, &copy);
        copy
    }

    fn write(&mut self, from: &View, to: &View) {
        assert_eq!((from.dtype, from.shape()), (to.dtype, to.shape()));
        let is_plain = self.covers_slot(from) && self.covers_slot(to);
        let is_partial = !self.covers_slot(to);
        let label = format!("copy {}{:?}", from.dtype, from.shape());
        let ends = [from.address(), to.address()];
        let bytes = from.len() * from.dtype.size();
        let usage = match from.is_contiguous() && to.is_contiguous() {
            true => self.record(label, [from], [to], BlockCopy { ends, bytes }),
            false => self.record(label, [from], [to], StridedCopy::new(from, to)),
        };
        if is_plain {
            usage.in_place.push((from.slot, to.slot));
            usage.is_plain_copy = true;
        }
        usage.is_partial = is_partial;
        if from.len() <= if is_plain { SHORT_BLOCK } else { SHORT_WINDOW } {
            let mut chain = Chain::new(&from.shape());
            let node = chain.read(from);
            chain.nodes[node].target = Some(to.clone());
            self.describe(Work::Chain(chain));
        }
    }
}

struct BlockCopy {
    ends: [Address; 2],
    bytes: usize,
}

impl Kernel for BlockCopy {
    unsafe fn run(&self, context: &mut Context) {
        let [from, to] = self.ends.map(|end| context.pointers.at::<u8>(end));
        if from != to {
            // SAFETY: both views are contiguous and of this size.
            unsafe { std::ptr::copy(from, to, self.bytes) };
        }
    }
}

/// Joins two to four contiguous columns of `len` elements.
struct Interleave {
    columns: Vec<Address>,
    target: Address,
    len: usize,
    size: usize,
}

impl Kernel for Interleave {
    unsafe fn run(&self, context: &mut Context) {
        with_word!(self.size, T => {
            let start = |at: usize| context.pointers.at::<T>(self.columns[at % self.columns.len()]).cast_const();
            let starts: [*const T; 4] = array::from_fn(start);
            let target = context.pointers.at::<T>(self.target);
            // SAFETY: these are the recorded views.
            context.level.vectorize_narrowly(#[inline(always)] || unsafe {
                interleave(&starts[..self.columns.len()], target, self.len);
            });
        });
    }
}

/// A copy as a series of matrices.
pub(super) struct StridedCopy {
    ends: [Address; 2],
    size: usize,
    outer: Axes,
    rows: Axis,
    columns: Axis,
}

impl StridedCopy {
    pub fn new(from: &View, to: &View) -> Self {
        let mut outer = paired_axes(from, to);
        let columns = outer.pop().expect("there are two axes");
        // The rows are the source's contiguous axis, if the columns are not. Beside few columns they
        // are the longest axis, so that a matrix repays its start.
        let contiguous = outer.iter().position(|axis| axis.from == 1 && axis.len >= 4);
        let is_small = columns.len * outer[outer.len() - 1].len < 64;
        let longest = (0..outer.len()).max_by_key(|&at| outer[at].len).filter(|_| is_small);
        let rows = outer.remove(contiguous.or(longest).unwrap_or(outer.len() - 1));
        Self { ends: [from.address(), to.address()], size: from.dtype.size(), outer, rows, columns }
    }

    /// The number of matrices, and of the rows in each.
    pub fn sizes(&self) -> [usize; 2] {
        [self.outer.iter().map(|axis| axis.len).product(), self.rows.len]
    }

    /// Copies these `rows` of these `planes`.
    ///
    /// # Safety
    /// The pointers must be the starts of the two views, which must not overlap.
    pub unsafe fn copy(
        &self,
        level: SimdLevel,
        [from, to]: [*mut u8; 2],
        [planes, rows]: [Range<usize>; 2],
    ) {
        let first = rows.start as isize;
        let rows = Axis { len: rows.len(), ..self.rows };
        let columns = self.columns;
        let is_transpose = rows.from == 1 && columns.to == 1;
        with_word!(self.size, T => level.vectorize_narrowly(#[inline(always)] || {
            for (source, target) in planes.map(|plane| offsets(&self.outer, plane)) {
                // SAFETY: the axes walk the two views.
                unsafe {
                    let from = from.cast::<T>().offset(source + first * rows.from);
                    let to = to.cast::<T>().offset(target + first * rows.to);
                    if is_transpose && rows.len.min(columns.len) >= TILE {
                        transpose_in_tiles(from, to, rows, columns);
                    } else if columns.from == 1 && columns.to == 1 && columns.len * size_of::<T>() <= 64 {
                        copy_short_rows(from, to, rows, columns.len);
                    } else if is_transpose && rows.to == columns.len as isize && columns.len <= 4 {
                        let starts = [0, 1, 2, 3].map(|at| from.wrapping_offset(at * columns.from).cast_const());
                        interleave(&starts[..columns.len], to, rows.len);
                    } else if (is_transpose && rows.len > 4) || columns.len < 16 {
                        copy_plane(from, to, rows, columns);
                    } else {
                        for row in 0..rows.len as isize {
                            copy_long_line(from.offset(row * rows.from), to.offset(row * rows.to), columns);
                        }
                    }
                }
            }
        }));
    }
}

impl Kernel for StridedCopy {
    unsafe fn run(&self, context: &mut Context) {
        let level = context.level;
        let [planes, rows] = self.sizes();
        let task = |pointers: Pointers, range: Range<usize>| {
            let part = if planes > 1 { [range, 0..rows] } else { [0..planes, range] };
            // SAFETY: these are the recorded views, which are in different slots.
            unsafe { self.copy(level, self.ends.map(|end| pointers.at(end)), part) };
        };
        let cut = if planes > 1 { [planes, 1] } else { [rows, TILE] };
        // SAFETY: each plane, and each row, is written by one task alone.
        unsafe { context.share(self.cycles(), cut, task) };
    }

    fn cycles(&self) -> usize {
        // Memory bounds a copy of contiguous rows, so threads seldom help it.
        let per_cycle = if self.columns.from.abs() <= 1 && self.columns.to == 1 { 64 } else { 2 };
        self.sizes().iter().product::<usize>() * self.columns.len / per_cycle
    }
}
