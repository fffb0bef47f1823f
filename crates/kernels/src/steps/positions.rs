//! Kernels whose results are positions.

use std::marker::PhantomData;
use std::slice;

use keyfold_backend::{DType, Element, Reduction, Scalar, with_element};

use crate::plan::{Context, Kernel};
use crate::strided::{Axis, offsets, paired_axes};
use crate::view::{Address, Dim, Slot};
use crate::{Program, View};

/// Below this length, comparisons beat the fixed cost of a radix pass.
const RADIX_FROM: usize = 128;

impl Program {
    /// The `i32` positions that sort each line of the last axis. The sort is stable, NaN comes
    /// last, and the two zeros are equal.
    pub fn argsort(&mut self, view: &View) -> View {
        let source = self.contiguous(view);
        let order = self.allocate(DType::I32, &view.shape());
        let len = view.dims.last().expect("there is an axis").len;
        let ends = [source.address(), order.address()];
        let lines = view.len() / len.max(1);
        self.reserve_scratch(2 * len * size_of::<u64>());
        let label = format!("argsort {}{:?}", view.dtype, view.shape());
        with_element!(view.dtype, T => {
            let kernel = Argsort::<T> { ends, lines, len, element: PhantomData };
            self.record(label, [&source], [&order], kernel);
        });
        order
    }

    /// For each line of the last axis, the `i32` position of its first NaN, or else of its first
    /// greatest or least element.
    pub fn position_of(&mut self, op: Reduction, view: &View) -> View {
        let (&line, lines) = view.dims.split_last().expect("there is an axis");
        assert!(line.len > 0);
        let starts = View { dims: lines.into(), ..*view };
        let positions = self.allocate(DType::I32, &starts.shape());
        let ends = [view.address(), positions.address()];
        let axes = paired_axes(&starts, &positions);
        let label = format!("arg{op:?} {}{:?}", view.dtype, view.shape()).to_lowercase();
        with_element!(view.dtype, T => {
            let kernel = Extreme::<T> { is_max: op == Reduction::Max, ends, axes, line, element: PhantomData };
            self.record(label, [view], [&positions], kernel);
        });
        positions
    }

    /// `0..len`, as `i32`.
    pub fn iota(&mut self, len: usize) -> View {
        let positions = self.allocate(DType::I32, &[len]);
        let kernel = Iota { target: positions.address(), len };
        self.record(format!("iota [{len}]"), [], [&positions], kernel);
        positions
    }
}

struct Extreme<T> {
    is_max: bool,
    ends: [Address; 2],
    /// The axes that pair each line's start with its result.
    axes: Vec<Axis>,
    line: Dim,
    element: PhantomData<T>,
}

impl<T: Element + PartialOrd> Kernel for Extreme<T> {
    unsafe fn run(&self, context: &mut Context) {
        let source = context.pointers.at::<T>(self.ends[0]);
        let target = context.pointers.at::<i32>(self.ends[1]);
        let is_nan = |value: T| value.partial_cmp(&value).is_none();
        let (inner, outer) = self.axes.split_last().expect("there are two axes");
        for (from, to) in
            (0..outer.iter().map(|axis| axis.len).product()).map(|at| offsets(outer, at))
        {
            for along in 0..inner.len as isize {
                // SAFETY: the axes and the line walk the recorded views.
                unsafe {
                    let line = source.offset(from + along * inner.from);
                    let mut best = (0, *line);
                    for position in 1..self.line.len as isize {
                        let value = *line.offset(position * self.line.stride);
                        let is_beyond = if self.is_max { value > best.1 } else { value < best.1 };
                        let wins = is_beyond | (is_nan(value) & !is_nan(best.1));
                        best = std::hint::select_unpredictable(wins, (position, value), best);
                    }
                    *target.offset(to + along * inner.to) = best.0 as i32;
                }
            }
        }
    }
}

struct Iota {
    target: Address,
    len: usize,
}

impl Kernel for Iota {
    unsafe fn run(&self, context: &mut Context) {
        // SAFETY: the target is a slot of `len` elements that nothing else uses during this step.
        let target =
            unsafe { slice::from_raw_parts_mut(context.pointers.at(self.target), self.len) };
        target.iter_mut().enumerate().for_each(|(index, value)| *value = index as i32);
    }
}

struct Argsort<T> {
    ends: [Address; 2],
    lines: usize,
    len: usize,
    element: PhantomData<T>,
}

impl<T: Element> Kernel for Argsort<T> {
    unsafe fn run(&self, context: &mut Context) {
        let pointers = context.pointers;
        let size = self.lines * self.len;
        let scratch = pointers.at::<u64>(Address { slot: Slot::SCRATCH, offset: 0 });
        // SAFETY: these are three different slots, of the sizes recorded and reserved.
        let (source, order, scratch) = unsafe {
            (
                slice::from_raw_parts(pointers.at::<T>(self.ends[0]), size),
                slice::from_raw_parts_mut(pointers.at::<i32>(self.ends[1]), size),
                slice::from_raw_parts_mut(scratch, 2 * self.len),
            )
        };
        let (mut entries, mut spare) = scratch.split_at_mut(self.len);
        let len = self.len.max(1);
        for (source, order) in source.chunks(len).zip(order.chunks_mut(len)) {
            if len < RADIX_FROM {
                order.iter_mut().zip(0..).for_each(|(slot, position)| *slot = position);
                order.sort_unstable_by_key(|&at| (rank(source[at as usize]), at));
                continue;
            }
            // An entry is 32 bits of a rank and then a position. A wide rank takes two rounds.
            for shift in (0..size_of::<T>().div_ceil(4)).map(|word| 32 * word) {
                for (at, entry) in entries.iter_mut().enumerate() {
                    let position = if shift == 0 { at } else { *entry as u32 as usize };
                    *entry = rank(source[position]) >> shift << 32 | position as u64;
                }
                let bytes = if T::DTYPE.is_float() { 4 } else { size_of::<T>().min(4) };
                for (byte, starts) in (4..).zip(&mut digit_starts(entries)[..bytes]) {
                    for &entry in &*entries {
                        let start = &mut starts[usize::from(entry.to_le_bytes()[byte])];
                        spare[*start as usize] = entry;
                        *start += 1;
                    }
                    std::mem::swap(&mut entries, &mut spare);
                }
            }
            order.iter_mut().zip(&*entries).for_each(|(slot, &entry)| *slot = entry as i32);
        }
    }
}

/// An integer that sorts as `value` should, as wide as `T` or, for halves, as `f32`.
#[inline(always)]
fn rank<T: Element>(value: T) -> u64 {
    let by_sign =
        |bits: u64, sign: u64| if bits & sign == 0 { bits | sign } else { !bits & (sign - 1) };
    match value.to_scalar() {
        Scalar::Bool(value) => value.into(),
        Scalar::Unsigned(value) => value,
        Scalar::Signed(value) => (value as u64).wrapping_add(1 << (8 * size_of::<T>() - 1)),
        Scalar::Float(value) if value.is_nan() => u64::MAX,
        // Adding zero turns -0 into 0.
        Scalar::Float(value) if T::DTYPE == DType::F64 => by_sign((value + 0.0).to_bits(), 1 << 63),
        Scalar::Float(value) => by_sign((value as f32 + 0.0).to_bits().into(), 1 << 31),
        Scalar::Complex(_) => unreachable!("kernels get only real numbers"),
    }
}

/// For each of the entries' four upper bytes, the sorted position at which each value of it starts.
fn digit_starts(entries: &[u64]) -> [[u32; 256]; 4] {
    let mut tables = [[0u32; 256]; 4];
    for entry in entries {
        for (counts, &digit) in tables.iter_mut().zip(&entry.to_le_bytes()[4..]) {
            counts[usize::from(digit)] += 1;
        }
    }
    for counts in &mut tables {
        let mut total = 0;
        counts.iter_mut().for_each(|count| total += std::mem::replace(count, total));
    }
    tables
}
