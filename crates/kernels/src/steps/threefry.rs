//! Threefry-2x32 with 20 rounds (Salmon et al. 2011, "Parallel random numbers: as easy as 1, 2,
//! 3").

use std::ops::{BitXor, Range};
use std::slice;

use fearless_simd::prelude::*;
use keyfold_backend::DType;

use crate::plan::{Context, Kernel, Pointers};
use crate::simd::with_token;
use crate::view::Address;
use crate::{Program, SimdLevel, View};

/// What to keep of each block.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Words {
    /// Both words, along a last axis of 2: a new key, or 64 random bits.
    Both,
    /// The exclusive or of the two words: 32 random bits.
    Mixed,
}

/// Runs the rounds on several blocks side by side, since each block is one long chain of
/// operations. The words may be vectors, so the caller says how to add two words and how to
/// broadcast a `u32`. `$keys` has the [`schedule`] of each block.
macro_rules! rounds {
    ($keys:expr, $blocks:expr, $groups:expr, $add:expr, $repeat:expr) => {
        let mut words = [0, 1, 2];
        for group in 0u32..$groups + 1 {
            if group % 2 == 1 {
                rounds!(@ $blocks, $add, 13 15 26 6);
            } else if group > 0 {
                rounds!(@ $blocks, $add, 17 29 16 24);
            }
            for ([a, b], key) in $blocks.iter_mut().zip($keys) {
                *a = $add(*a, key[words[0]]);
                *b = $add(*b, $add(key[words[1]], $repeat(group)));
            }
            words = [words[1], words[2], words[0]];
        }
    };
    (@ $blocks:expr, $add:expr, $($by:literal)*) => {
        $(for [a, b] in &mut $blocks {
            *a = $add(*a, *b);
            *b = (*b << $by | *b >> (32 - $by)) ^ *a;
        })*
    };
}

/// The three words that the rounds add in turn.
#[inline(always)]
fn schedule<W: Copy + BitXor<Output = W> + BitXor<u32, Output = W>>(
    [first, second]: [W; 2],
) -> [W; 3] {
    [first, second, first ^ second ^ 0x1BD1_1BDA]
}

/// The block of `key` at `counter`, whose high word comes first.
#[inline(always)]
#[allow(clippy::manual_rotate, reason = "vectors share the code, and have no `rotate_left`")]
pub fn threefry(key: [u32; 2], counter: u64) -> [u32; 2] {
    let mut blocks = [[(counter >> 32) as u32, counter as u32]];
    rounds!([schedule(key)], blocks, 5, u32::wrapping_add, std::convert::identity);
    blocks[0]
}

/// Each key's block at one `counter`, several at a time.
pub fn threefry_each(keys: &[[u32; 2]], counter: u64, blocks: &mut [[u32; 2]]) {
    SimdLevel::current_or_scalar().vectorize(
        #[inline(always)]
        || {
            for (block, &key) in blocks.iter_mut().zip(keys) {
                *block = threefry(key, counter);
            }
        },
    );
}

impl Program {
    /// For each of `keys` (`[..., 2]`), `count` blocks, beginning at the key's counter in `starts`
    /// (`[...]`).
    pub fn threefry(&mut self, keys: &View, starts: &View, count: u32, words: Words) -> View {
        let keys = self.contiguous(keys);
        let starts = self.contiguous(starts);
        assert!(keys.dtype == DType::U32 && starts.dtype == DType::U32);
        assert_eq!(keys.len(), 2 * starts.len());
        let mut shape = starts.shape();
        shape.push(count as usize);
        shape.extend((words == Words::Both).then_some(2));
        let blocks = self.allocate(DType::U32, &shape);
        let addresses = [&keys, &starts, &blocks].map(View::address);
        let kernel = Threefry { addresses, keys: starts.len(), count: count as usize, words };
        self.record(format!("threefry {shape:?}"), [&keys, &starts], [&blocks], kernel);
        blocks
    }
}

struct Threefry {
    /// The keys, the starts and the blocks.
    addresses: [Address; 3],
    keys: usize,
    count: usize,
    words: Words,
}

impl Kernel for Threefry {
    unsafe fn run(&self, context: &mut Context) {
        let level = context.level;
        let Self { count, words, .. } = *self;
        let task = |pointers: Pointers, range: Range<usize>| {
            // Threads divide the keys, or the blocks of a single key.
            let [keys, blocks] =
                if self.keys > 1 { [range, 0..count] } else { [0..self.keys, range] };
            let [all_keys, starts, out] = self.addresses.map(|at| pointers.at::<u32>(at));
            let len = blocks.len() * words.len();
            // SAFETY: these are parts of the three slots, and nothing else uses this part of the
            // output during this step.
            let (keys, starts, out) = unsafe {
                (
                    slice::from_raw_parts(all_keys.cast::<[u32; 2]>().add(keys.start), keys.len()),
                    slice::from_raw_parts(starts.add(keys.start), keys.len()),
                    slice::from_raw_parts_mut(
                        out.add((keys.start * count + blocks.start) * words.len()),
                        keys.len() * len,
                    ),
                )
            };
            if count < FEW && keys.len() * count >= FEW {
                return with_token!(level, simd => fill_across(simd, keys, starts, words, out));
            }
            for ((&key, start), out) in keys.iter().zip(starts).zip(out.chunks_mut(len.max(1))) {
                let first = start.wrapping_add(blocks.start as u32);
                with_token!(level, simd => fill(simd, key, first, words, out));
            }
        };
        let cut = if self.keys > 1 { [self.keys, 1] } else { [count, 64] };
        // SAFETY: each block is written by one task alone.
        unsafe { context.share(self.cycles(), cut, task) };
    }

    fn cycles(&self) -> usize {
        6 * self.keys * self.count
    }
}

impl Words {
    fn len(self) -> usize {
        if self == Self::Both { 2 } else { 1 }
    }
}

/// The vectors that go through the rounds side by side.
const TOGETHER: usize = 4;
/// Fewer blocks than this may not fill those vectors.
const FEW: usize = 32;

/// Computes a few blocks for each of many keys. Each lane has a key and a counter of its own.
#[inline(always)]
fn fill_across<S: Simd>(simd: S, keys: &[[u32; 2]], starts: &[u32], words: Words, out: &mut [u32]) {
    const MOST_BLOCKS: usize = 16 * TOGETHER;
    let lanes = S::u32s::LEN;
    let count = (out.len() / words.len() / keys.len()) as u32;
    let mut key = 0;
    let mut offset = 0;
    // The two words of each block's key, and its counter.
    let mut inputs = [[0; MOST_BLOCKS]; 3];
    let mut results = [0; 2 * MOST_BLOCKS];
    for chunk in out.chunks_mut(TOGETHER * lanes * words.len()) {
        let [highs, lows, counters] = &mut inputs;
        let places = highs.iter_mut().zip(lows).zip(counters);
        for ((high, low), counter) in places.take(chunk.len() / words.len()) {
            [*high, *low] = keys[key];
            *counter = starts[key].wrapping_add(offset);
            offset += 1;
            if offset == count {
                offset = 0;
                key += 1;
            }
        }
        let zero = S::u32s::splat(simd, 0);
        let mut schedules = [[zero; 3]; TOGETHER];
        let mut blocks = [[zero; 2]; TOGETHER];
        for at in 0..TOGETHER {
            let mut vectors = [zero; 3];
            for (vector, input) in vectors.iter_mut().zip(&inputs) {
                *vector = S::u32s::from_slice(simd, &input[at * lanes..][..lanes]);
            }
            schedules[at] = schedule([vectors[0], vectors[1]]);
            blocks[at][1] = vectors[2];
        }
        hash_into(simd, schedules.each_ref(), blocks, words, &mut results);
        chunk.copy_from_slice(&results[..chunk.len()]);
    }
}

/// Runs the rounds on `N` vectors of blocks, and writes their words to the start of `out`.
#[inline(always)]
fn hash_into<S: Simd, const N: usize>(
    simd: S,
    schedules: [&[S::u32s; 3]; N],
    mut blocks: [[S::u32s; 2]; N],
    words: Words,
    out: &mut [u32],
) {
    let lanes = S::u32s::LEN;
    let each = words.len() * lanes;
    let repeat = |word: u32| S::u32s::splat(simd, word);
    // If the loop were unrolled, the optimiser would finish one vector before starting the next.
    rounds!(schedules, blocks, std::hint::black_box(5), std::ops::Add::add, repeat);
    for (at, [a, b]) in blocks.into_iter().enumerate() {
        let out = &mut out[at * each..][..each];
        if words == Words::Mixed {
            (a ^ b).store_slice(out);
        } else {
            let (first, second) = a.interleave(b);
            first.store_slice(&mut out[..lanes]);
            second.store_slice(&mut out[lanes..]);
        }
    }
}

#[inline(always)]
fn fill<S: Simd>(simd: S, key: [u32; 2], mut counter: u32, words: Words, out: &mut [u32]) {
    let rest = fill_vectors::<S, TOGETHER>(simd, key, &mut counter, words, out);
    let rest = fill_vectors::<S, 1>(simd, key, &mut counter, words, rest);
    for block in rest.chunks_mut(words.len()) {
        match (threefry(key, counter.into()), block) {
            ([a, b], [mixed]) => *mixed = a ^ b,
            (pair, both) => both.copy_from_slice(&pair),
        }
        counter = counter.wrapping_add(1);
    }
}

/// Fills `out` by `N` vectors of blocks at a time, and returns what is left of it.
#[inline(always)]
fn fill_vectors<'a, S: Simd, const N: usize>(
    simd: S,
    key: [u32; 2],
    counter: &mut u32,
    words: Words,
    out: &'a mut [u32],
) -> &'a mut [u32] {
    let lanes = S::u32s::LEN;
    let repeat = |word: u32| S::u32s::splat(simd, word);
    let each = words.len() * lanes;
    let schedule = schedule([repeat(key[0]), repeat(key[1])]);
    let offsets = S::u32s::from_fn(simd, |lane| lane as u32);
    let mut chunks = out.chunks_exact_mut(N * each);
    for chunk in &mut chunks {
        let mut blocks = [[repeat(0); 2]; N];
        for [_, low] in &mut blocks {
            *low = offsets + *counter;
            *counter = counter.wrapping_add(lanes as u32);
        }
        hash_into(simd, [&schedule; N], blocks, words, chunk);
    }
    chunks.into_remainder()
}
