//! The steps themselves, in one ring for each environment.

use std::ops::Range;

use keyfold_backend::prefer_huge_pages;
use keyfold_kernels::prefetch;

use super::Fields;
use super::layout::{Column, Layout, NUMBER};
use super::roles::Ending;
use crate::frames::Reel;

/// One step that has been added.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Place {
    pub ring: usize,
    /// How many steps the ring had taken before this step.
    pub step: u64,
    /// The step's row among the rows of all rings.
    pub slot: usize,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Ring {
    /// The steps ever added.
    pub written: u64,
    /// `written` modulo the ring's length.
    pub cursor: usize,
    /// The steps since an episode last ended.
    pub running: u64,
    /// In a buffer of sequences, the steps that followed an abandoned episode, in rising order.
    pub breaks: Vec<u64>,
    pub successors: Successors,
    pub reels: Vec<Reel>,
}

/// The next observations that no row holds: at the ends of episodes, and of the newest step.
#[derive(Clone, Debug, Default)]
pub(super) struct Successors {
    /// The steps that they follow, in rising order. The first few may have been overwritten.
    pub steps: Vec<u64>,
    pub bytes: Vec<u8>,
    /// How many successors have been taken off the front.
    pub dropped: u64,
}

/// A table of zeros for random access, or `None` if memory has run out. Its pages are touched only
/// as it fills.
pub(super) fn table<T: bytemuck::Zeroable>(len: usize) -> Option<Vec<T>> {
    let mut values = bytemuck::try_zeroed_vec(len).ok()?;
    prefer_huge_pages(&mut values);
    Some(values)
}

#[derive(Clone)]
pub(super) struct Storage {
    pub layout: Layout,
    pub ring_len: usize,
    pub rows: Vec<u8>,
    pub rings: Vec<Ring>,
}

impl Storage {
    /// Gives `None` if memory has run out.
    pub fn new(layout: Layout, rings: usize, ring_len: usize) -> Option<Self> {
        let bytes = ring_len.checked_mul(rings)?.checked_mul(layout.row_bytes)?;
        let reels = layout.stackings.iter().copied().map(Reel::new).collect();
        let rings = vec![Ring { reels, ..Ring::default() }; rings];
        Some(Self { layout, ring_len, rows: table(bytes)?, rings })
    }

    pub fn stored(&self, ring: usize) -> usize {
        self.rings[ring].written.min(self.ring_len as u64) as usize
    }

    /// The step that `slot` holds now.
    #[inline]
    pub fn in_slot(&self, slot: usize) -> Place {
        let ring = if self.rings.len() == 1 { 0 } else { slot / self.ring_len };
        let Ring { written, cursor, .. } = &self.rings[ring];
        let position = slot - ring * self.ring_len;
        let age =
            if position < *cursor { cursor - position } else { cursor + self.ring_len - position };
        Place { ring, step: written.wrapping_sub(age as u64), slot }
    }

    /// Where a step is, unless it has been overwritten or has not happened.
    #[inline]
    pub fn find(&self, ring: usize, step: u64) -> Option<Place> {
        let Ring { written, cursor, .. } = self.rings.get(ring)?;
        let age = written
            .checked_sub(step)
            .filter(|age| (1..=self.ring_len as u64).contains(age))? as usize;
        let position = if age <= *cursor { cursor - age } else { cursor + self.ring_len - age };
        Some(Place { ring, step, slot: ring * self.ring_len + position })
    }

    #[inline]
    pub fn after(&self, Place { ring, step, slot }: Place) -> Place {
        let wraps = slot + 1 == (ring + 1) * self.ring_len;
        Place { ring, step: step + 1, slot: if wraps { ring * self.ring_len } else { slot + 1 } }
    }

    #[inline]
    pub fn row(&self, place: Place) -> &[u8] {
        &self.rows[place.slot * self.layout.row_bytes..][..self.layout.row_bytes]
    }

    #[inline]
    pub fn terminates(&self, place: Place) -> bool {
        let mut flags = self.layout.flags.iter();
        flags.any(|flag| flag.ending == Ending::Terminated && flag.is_set(self.row(place)))
    }

    #[inline]
    pub fn ends_episode(&self, place: Place) -> bool {
        self.layout.flags.iter().any(|flag| flag.is_set(self.row(place)))
    }

    /// The numbers of the frames of a column that has a reel.
    pub fn numbers(&self, column: &Column, reel: usize, place: Place) -> &[[u8; NUMBER]] {
        &self.row(place)[column.offset..].as_chunks().0[..self.layout.stackings[reel].depth]
    }

    /// Fills `value` with the bytes of any column at `place`.
    pub fn read(&self, column: &Column, place: Place, value: &mut [u8]) {
        let Some(reel) = column.reel else {
            return value.copy_from_slice(self.value(column, place));
        };
        let numbers = self.numbers(column, reel, place);
        self.rings[place.ring].reels[reel].read(|at| u64::from_le_bytes(numbers[at]), value);
    }

    /// The bytes at `place` of a column that has no reel.
    #[inline(always)]
    pub fn value(&self, column: &Column, place: Place) -> &[u8] {
        let Some(observation) = column.shared_with else {
            return &self.row(place)[column.offset..][..column.bytes];
        };
        let Successors { steps, bytes, .. } = &self.rings[place.ring].successors;
        match steps.binary_search(&place.step) {
            Ok(at) => &bytes[at * self.layout.successor_bytes + column.offset..][..column.bytes],
            Err(_) => &self.row(self.after(place))[observation..][..column.bytes],
        }
    }

    /// Writes the records `first..first + count` of checked `fields` to a ring that has room for
    /// them before it wraps. With shared columns or reels, `count` is 1.
    #[inline(always)]
    pub fn append<R>(&mut self, ring: usize, fields: &impl Fields<R>, first: usize, count: usize) {
        let Self { layout, ring_len, rows, rings } = self;
        let state = &mut rings[ring];
        let start = (ring * *ring_len + state.cursor) * layout.row_bytes;
        let (rows, ahead) = rows[start..].split_at_mut(count * layout.row_bytes);
        // The next rows are prefetched while a batch is written.
        let mut upcoming = ahead.get(1024..1024 + rows.len().min(2048)).unwrap_or_default();
        while count > 1 && !upcoming.is_empty() {
            prefetch(upcoming);
            upcoming = upcoming.get(512..).unwrap_or_default();
        }
        layout.write(fields, false, first..first + count, rows, layout.row_bytes);
        if layout.successor_bytes > 0 {
            let successor = state.successors.advance(layout, rows, state.written, *ring_len);
            layout.write(fields, true, first..first + 1, successor, layout.successor_bytes);
        }
        state.written += count as u64;
        state.cursor = if state.cursor + count == *ring_len { 0 } else { state.cursor + count };
        if !state.reels.is_empty() {
            self.number_frames(ring, fields, first);
        }
    }

    /// Completes the newest row of a ring with the images of this `record`, and drops old frames.
    #[inline(never)]
    fn number_frames<R>(&mut self, ring: usize, fields: &impl Fields<R>, record: usize) {
        let written = self.rings[ring].written;
        let [oldest, newest] = [self.stored(ring) as u64, 1].map(|age| {
            self.find(ring, written - age).expect("it is stored").slot * self.layout.row_bytes
        });
        let mut columns = self.layout.columns.iter();
        let reels = &mut self.rings[ring].reels;
        fields.visit(|data| {
            let Some(&Column { reel: Some(reel), bytes, offset, .. }) = columns.next() else {
                return;
            };
            let numbers = reels[reel].add(&data.bytes[record * bytes..][..bytes]);
            let places = self.rows[newest + offset..].as_chunks_mut::<NUMBER>().0;
            numbers.zip(places).for_each(|(number, place)| *place = number.to_le_bytes());
        });
        for (at, reel) in reels.iter_mut().enumerate() {
            let own = self.layout.columns.iter().filter(|column| column.reel == Some(at));
            let numbers = own.flat_map(|it| {
                &self.rows[oldest + it.offset..].as_chunks().0[..reel.stacking.depth]
            });
            let least = numbers.map(|&number| u64::from_le_bytes(number)).min();
            reel.drop_before(least.unwrap_or(0));
        }
    }
}

impl Layout {
    /// Fills `records`, each of `stride` bytes, with the columns that are or are not `shared`.
    #[inline(always)]
    fn write<R>(
        &self,
        fields: &impl Fields<R>,
        shared: bool,
        which: Range<usize>,
        records: &mut [u8],
        stride: usize,
    ) {
        let mut columns = self.columns.iter();
        fields.visit(
            #[inline(always)]
            |data| {
                let Some(column) = columns
                    .next()
                    .filter(|it| it.shared_with.is_some() == shared && it.reel.is_none())
                else {
                    return;
                };
                if data.dtype != column.dtype {
                    return records[column.offset..][..4]
                        .copy_from_slice(&column.narrowed(data).unwrap_or_default());
                }
                let bytes = column.bytes;
                let offset = column.offset;
                with_copy!(bytes, copy => for row in 0..which.len() {
                    let from = (which.start + row) * bytes;
                    let to = row * stride + offset;
                    copy(&mut records[to..to + bytes], &data.bytes[from..from + bytes]);
                });
            },
        );
    }
}

impl Successors {
    /// Makes room for the successor of `step`, whose `row` may make the one before it redundant.
    fn advance(&mut self, layout: &Layout, row: &[u8], step: u64, ring_len: usize) -> &mut [u8] {
        let size = layout.successor_bytes;
        let repeats = |last: &[u8]| {
            let is_same = |column: &Column| {
                column.shared_with.is_none_or(|at| {
                    last[column.offset..][..column.bytes] == row[at..][..column.bytes]
                })
            };
            layout.columns.iter().all(is_same)
        };
        if self.bytes.rchunks(size).next().is_some_and(repeats) {
            self.steps.pop();
        }
        // Dropping overwritten successors only when they are an eighth of all keeps the cost
        // constant.
        let dead = self.steps.partition_point(|&old| old + ring_len as u64 <= step);
        if 8 * dead > self.steps.len() {
            self.steps.drain(..dead);
            self.bytes.drain(..dead * size);
            self.dropped += dead as u64;
        }
        self.steps.push(step);
        self.bytes.resize(self.steps.len() * size, 0);
        &mut self.bytes[(self.steps.len() - 1) * size..]
    }
}

/// Evaluates an expression with a function that copies slices of `len` bytes. A call to `memcpy`
/// would cost a short field more than its bytes do.
macro_rules! with_copy {
    ($len:expr, $copy:ident => $body:expr) => {
        with_copy!(@ $len, $copy, $body, 1..=2 1 1, 4..=8 4 4, 9..=16 8 8, 17..=32 16 16, 33..=64 32 32, 65..=80 64 16)
    };
    (@ $len:expr, $copy:ident, $body:expr, $($lengths:literal ..= $most:literal $head:literal $tail:literal),*) => {
        match $len {
            $($lengths..=$most => {
                let $copy = $crate::replay::storage::copy_ends::<$head, $tail>;
                $body
            })*
            _ => {
                let $copy = <[u8]>::copy_from_slice;
                $body
            }
        }
    };
}

pub(super) use with_copy;

/// Copies both ends, which between them cover the slice.
#[inline(always)]
pub(super) fn copy_ends<const HEAD: usize, const TAIL: usize>(to: &mut [u8], from: &[u8]) {
    let last = from.len() - TAIL;
    to[..HEAD].copy_from_slice(&from[..HEAD]);
    to[last..from.len()].copy_from_slice(&from[last..]);
}
