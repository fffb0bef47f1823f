//! Stable sorting along the last axis. NaN comes last, and the two zeros are equal.

mod keys;
mod network;
mod radix;

use std::marker::PhantomData;
use std::ops::Range;
use std::slice;

use keyfold_backend::DType;

use self::keys::{Key, Sortable};
use self::network::Network;
use self::radix::{RADIX_FROM, sort_by_bytes};
use crate::plan::{Context, Kernel, Pointers};
use crate::view::{Address, Slot};
use crate::{Program, SimdLevel, View};

/// Evaluates an expression with a type alias bound to the type of a [`Program::sortable`] view.
macro_rules! with_sortable {
    ($dtype:expr, $alias:ident => $body:expr) => {
        with_sortable!(@ $dtype, $alias, $body, F32 f32, F64 f64, I32 i32, U32 u32, I64 i64, U64 u64)
    };
    (@ $dtype:expr, $alias:ident, $body:expr, $($variant:ident $element:ty),*) => {
        match $dtype {
            $(DType::$variant => {
                type $alias = $element;
                $body
            })*
            other => unreachable!("{other} has been widened"),
        }
    };
}

impl Program {
    /// The `i32` positions that sort each line.
    pub fn argsort(&mut self, view: &View) -> View {
        let source = self.sortable(view);
        let order = self.allocate(DType::I32, &view.shape());
        let lines = Lines::new(&source, &order);
        self.reserve_scratch(2 * lines.len * size_of::<u64>());
        let label = format!("argsort {}{:?}", view.dtype, view.shape());
        with_sortable!(source.dtype, T => {
            self.record(label, [&source], [&order], Argsort::<T>(lines, PhantomData));
        });
        order
    }

    /// The elements of each line in the order of [`Self::argsort`].
    pub fn sort(&mut self, view: &View) -> View {
        let source = self.sortable(view);
        let sorted = self.allocate(source.dtype, &view.shape());
        let lines = Lines::new(&source, &sorted);
        let network = Network::for_lines(lines.count, lines.len);
        let spare_lines = network.as_ref().map_or(1, Network::lines);
        self.reserve_scratch(spare_lines * lines.len * source.dtype.size());
        let label = format!("sort {}{:?}", view.dtype, view.shape());
        with_sortable!(source.dtype, T => {
            let kernel = Sort::<T> { lines, network, element: PhantomData };
            self.record(label, [&source], [&sorted], kernel);
        });
        self.cast(&sorted, view.dtype)
    }

    /// The same values in contiguous memory, in a type of at least 32 bits.
    fn sortable(&mut self, view: &View) -> View {
        let widened = self.widen(view);
        self.contiguous(&widened)
    }
}

/// The contiguous lines of an operand and of its result.
#[derive(Clone, Copy)]
struct Lines {
    ends: [Address; 2],
    count: usize,
    len: usize,
}

impl Lines {
    fn new(source: &View, result: &View) -> Self {
        let len = source.dims.last().expect("there is an axis").len;
        Self { ends: [source.address(), result.address()], count: source.len() / len.max(1), len }
    }

    fn cycles(self) -> usize {
        10 * self.count * self.len
    }

    /// These `lines` of the operand and of the result, and `spare` elements of scratch memory.
    ///
    /// # Safety
    /// The types must have the sizes that were recorded, and that much scratch must be reserved.
    unsafe fn slices<'a, T, R, S>(
        self,
        pointers: Pointers,
        lines: Range<usize>,
        spare: usize,
    ) -> (&'a [T], &'a mut [R], &'a mut [S]) {
        let start = lines.start * self.len;
        let size = lines.len() * self.len;
        let scratch = pointers.at::<S>(Address { slot: Slot::SCRATCH, offset: 0 });
        // SAFETY: these are three different slots.
        unsafe {
            (
                slice::from_raw_parts(pointers.at::<T>(self.ends[0]).add(start), size),
                slice::from_raw_parts_mut(pointers.at::<R>(self.ends[1]).add(start), size),
                slice::from_raw_parts_mut(scratch, spare),
            )
        }
    }
}

struct Argsort<T>(Lines, PhantomData<T>);

impl<T: Sortable> Kernel for Argsort<T> {
    unsafe fn run(&self, context: &mut Context) {
        let Lines { count, len, .. } = self.0;
        let task = |pointers: Pointers, lines: Range<usize>| {
            // SAFETY: these are the recorded types, and the reserved size.
            let (source, order, scratch) = unsafe { self.0.slices(pointers, lines, 2 * len) };
            let (entries, spare) = scratch.split_at_mut(len);
            for (line, order) in source.chunks(len.max(1)).zip(order.chunks_mut(len.max(1))) {
                argsort::<T>(line, order, entries, spare);
            }
        };
        // SAFETY: each line has a result of its own.
        unsafe { context.share(self.cycles(), [count, 1], task) };
    }

    fn cycles(&self) -> usize {
        self.0.cycles()
    }
}

fn argsort<T: Sortable>(line: &[T], order: &mut [i32], entries: &mut [u64], spare: &mut [u64]) {
    // An entry is 32 bits of a key and then a place in the order so far.
    let sort = |entries: &mut [u64], spare: &mut [u64]| match entries.len() < RADIX_FROM {
        true => entries.sort_unstable(),
        false => sort_by_bytes(entries, spare, 4, |entry| entry >> 32),
    };
    for ((entry, value), position) in entries.iter_mut().zip(line).zip(0u64..) {
        *entry = value.key().unsigned() << 32 | position;
    }
    sort(entries, spare);
    order.iter_mut().zip(&*entries).for_each(|(slot, &entry)| *slot = entry as i32);
    // The upper half of a wide key takes a second round.
    if size_of::<T>() > 4 {
        for ((entry, &position), place) in entries.iter_mut().zip(&*order).zip(0u64..) {
            *entry = line[position as usize].key().unsigned() >> 32 << 32 | place;
        }
        sort(entries, spare);
        entries.iter_mut().for_each(|entry| *entry = order[*entry as u32 as usize] as u64);
        order.iter_mut().zip(&*entries).for_each(|(slot, &position)| *slot = position as i32);
    }
}

struct Sort<T> {
    lines: Lines,
    network: Option<Network>,
    element: PhantomData<T>,
}

impl<T: Sortable> Kernel for Sort<T> {
    unsafe fn run(&self, context: &mut Context) {
        let level = context.level;
        let Lines { count, len, .. } = self.lines;
        let together = self.network.as_ref().map_or(1, Network::lines);
        let task = |pointers: Pointers, lines: Range<usize>| {
            // SAFETY: a key has the size of its element, and this much scratch was reserved.
            let (source, keys, spare) =
                unsafe { self.lines.slices(pointers, lines, together * len) };
            let size = (together * len).max(1);
            for (source, keys) in source.chunks(size).zip(keys.chunks_mut(size)) {
                self.sort(level, source, keys, spare);
            }
        };
        // SAFETY: each line has a result of its own.
        unsafe { context.share(self.cycles(), [count, together], task) };
    }

    fn cycles(&self) -> usize {
        self.lines.cycles()
    }
}

impl<T: Sortable> Sort<T> {
    /// Sorts a few lines. The result's memory holds their keys until it gets their values.
    fn sort(&self, level: SimdLevel, source: &[T], keys: &mut [T::Key], spare: &mut [T::Key]) {
        let mut has_ties = false;
        level.vectorize(
            #[inline(always)]
            || {
                let mut any = false;
                for (key, &value) in keys.iter_mut().zip(source) {
                    *key = value.key();
                    any |= value.loses_bits_as_a_key();
                }
                has_ties = any;
            },
        );
        match &self.network {
            Some(network) => network.sort(level, keys, spare),
            None if keys.len() < RADIX_FROM => keys.sort_unstable(),
            None => sort_by_bytes(keys, spare, size_of::<T>(), Key::unsigned),
        }
        level.vectorize(
            #[inline(always)]
            || keys.iter_mut().for_each(|key| *key = T::bits_of(*key)),
        );
        if has_ties {
            let len = self.lines.len;
            let sorted = bytemuck::cast_slice_mut(keys).chunks_mut(len);
            source.chunks(len).zip(sorted).for_each(|(line, sorted)| restore_ties(line, sorted));
        }
    }
}

/// Gives the zeros and the NaNs of `sorted` the bits that they have in `line`, in its order.
fn restore_ties<T: Sortable>(line: &[T], sorted: &mut [T]) {
    for key in T::TIED_KEYS {
        let start = sorted.partition_point(|value| value.key() < *key);
        let originals = line.iter().filter(|value| value.key() == *key);
        sorted[start..].iter_mut().zip(originals).for_each(|(slot, &value)| *slot = value);
    }
}
