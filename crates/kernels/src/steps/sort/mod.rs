//! Stable sorting along the last axis. NaN comes last, and the two zeros are equal.

mod bands;
mod keys;
mod network;
mod radix;

use std::marker::PhantomData;
use std::ops::Range;
use std::slice;

use keyfold_backend::DType;

use self::bands::{BANDED_FROM, BANDS, Bands};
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
        // A long line needs a second spare line for the elements that its bands pick.
        let least = if lines.len < BANDED_FROM { 1 } else { 2 };
        let spare_lines = network.as_ref().map_or(least, Network::lines);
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

    /// Shares the lines among threads, in groups of `together`. `whole` gets a range of lines. If
    /// threads share a long line, `part` gets that line and a range of its bands.
    ///
    /// # Safety
    /// Each call may write only the results of its own lines or bands.
    unsafe fn share(
        self,
        context: &Context,
        together: usize,
        whole: impl Fn(Pointers, Range<usize>) + Sync,
        part: impl Fn(Pointers, usize, Range<usize>) + Sync,
    ) {
        if self.len < BANDED_FROM {
            // SAFETY: passed on from the caller.
            return unsafe { context.share(self.cycles(), [self.count, together], whole) };
        }
        let task = |pointers: Pointers, bands: Range<usize>| {
            for line in bands.start / BANDS..bands.end.div_ceil(BANDS) {
                let first = line * BANDS;
                let own = bands.start.saturating_sub(first)..(bands.end - first).min(BANDS);
                match own.len() == BANDS {
                    true => whole(pointers, line..line + 1),
                    false => part(pointers, line, own),
                }
            }
        };
        // SAFETY: passed on from the caller.
        unsafe { context.share(self.cycles(), [self.count * BANDS, 1], task) };
    }

    /// These `lines` of the operand.
    ///
    /// # Safety
    /// `T` must have the size that was recorded.
    unsafe fn operand<'a, T>(self, pointers: Pointers, lines: Range<usize>) -> &'a [T] {
        // SAFETY: the lines are contiguous.
        unsafe {
            let start = pointers.at::<T>(self.ends[0]).add(lines.start * self.len);
            slice::from_raw_parts(start, lines.len() * self.len)
        }
    }

    /// These `places` of the result, counted from the start of `line`.
    ///
    /// # Safety
    /// `R` must have the size that was recorded, and no other thread may use these places.
    unsafe fn result<'a, R>(
        self,
        pointers: Pointers,
        line: usize,
        places: Range<usize>,
    ) -> &'a mut [R] {
        // SAFETY: the lines are contiguous.
        unsafe {
            let start = pointers.at::<R>(self.ends[1]).add(line * self.len + places.start);
            slice::from_raw_parts_mut(start, places.len())
        }
    }
}

/// The first `len` elements of this thread's scratch memory.
///
/// # Safety
/// That much must have been reserved.
unsafe fn scratch<'a, S>(pointers: Pointers, len: usize) -> &'a mut [S] {
    let start = pointers.at::<S>(Address { slot: Slot::SCRATCH, offset: 0 });
    // SAFETY: passed on from the caller.
    unsafe { slice::from_raw_parts_mut(start, len) }
}

struct Argsort<T>(Lines, PhantomData<T>);

impl<T: Sortable> Kernel for Argsort<T> {
    unsafe fn run(&self, context: &mut Context) {
        let level = context.level;
        let len = self.0.len;
        // SAFETY: these are the recorded types and the reserved size.
        let whole = |pointers: Pointers, lines: Range<usize>| unsafe {
            let (entries, spare) = scratch(pointers, 2 * len).split_at_mut(len);
            for at in lines {
                let line = self.0.operand::<T>(pointers, at..at + 1);
                for (position, (entry, &value)) in entries.iter_mut().zip(line).enumerate() {
                    *entry = first_entry(value, position);
                }
                argsort(line, self.0.result(pointers, at, 0..len), entries, spare);
            }
        };
        // SAFETY: these are the recorded types and the reserved size.
        let part = |pointers: Pointers, at: usize, bands: Range<usize>| unsafe {
            let (room, spare) = scratch(pointers, 2 * len).split_at_mut(len);
            let line = self.0.operand::<T>(pointers, at..at + 1);
            let bands = Bands::new(level, line, bands);
            let entries = bands.pick(room, first_entry);
            argsort(line, self.0.result(pointers, at, bands.places), entries, spare);
        };
        // SAFETY: each line and each band has places of its own in the result.
        unsafe { self.0.share(context, 1, whole, part) };
    }

    fn cycles(&self) -> usize {
        self.0.cycles()
    }
}

/// An entry is 32 bits of a key and then a place in the order so far. The first round sorts by the
/// key's lowest bits.
#[inline(always)]
fn first_entry<T: Sortable>(value: T, position: usize) -> u64 {
    value.key().unsigned() << 32 | position as u64
}

/// Writes the positions that sort those elements of `line` which have a [`first_entry`] in `entries`.
fn argsort<T: Sortable>(line: &[T], order: &mut [i32], entries: &mut [u64], spare: &mut [u64]) {
    let sort = |entries: &mut [u64], spare: &mut [u64]| match entries.len() < RADIX_FROM {
        true => entries.sort_unstable(),
        false => sort_by_bytes(entries, spare, 4, |entry| entry >> 32),
    };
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
        let len = self.lines.len;
        let together = self.network.as_ref().map_or(1, Network::lines);
        // SAFETY: a key has the size of its element, and this much scratch was reserved.
        let whole = |pointers: Pointers, lines: Range<usize>| unsafe {
            let keys = self.lines.result(pointers, lines.start, 0..lines.len() * len);
            let source = self.lines.operand(pointers, lines);
            let spare = scratch(pointers, together * len);
            let size = (together * len).max(1);
            for (source, keys) in source.chunks(size).zip(keys.chunks_mut(size)) {
                self.sort(level, source, keys, spare);
            }
        };
        // SAFETY: a key has the size of its element, and a long line has reserved two spare lines.
        let part = |pointers: Pointers, at: usize, bands: Range<usize>| unsafe {
            let (room, spare) = scratch::<T>(pointers, 2 * len).split_at_mut(len);
            let bands = Bands::new(level, self.lines.operand::<T>(pointers, at..at + 1), bands);
            let source = bands.pick(room, |value, _| value);
            let keys = self.lines.result(pointers, at, bands.places);
            self.sort(level, source, keys, bytemuck::cast_slice_mut(spare));
        };
        // SAFETY: each line and each band has places of its own in the result.
        unsafe { self.lines.share(context, together, whole, part) };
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
