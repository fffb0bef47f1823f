//! Threefry-2x32 with 20 rounds (Salmon et al. 2011, "Parallel random numbers: as easy as 1, 2,
//! 3").

use std::slice;

use fearless_simd::prelude::*;
use keyfold_backend::DType;

use crate::plan::{Context, Kernel};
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
/// broadcast a `u32`.
macro_rules! rounds {
    ($key:expr, $blocks:expr, $groups:expr, $add:expr, $repeat:expr) => {
        let mut schedule = [$key[0], $key[1], $key[0] ^ $key[1] ^ 0x1BD1_1BDA];
        for group in 0u32..$groups + 1 {
            if group % 2 == 1 {
                rounds!(@ $blocks, $add, 13 15 26 6);
            } else if group > 0 {
                rounds!(@ $blocks, $add, 17 29 16 24);
            }
            for [a, b] in &mut $blocks {
                *a = $add(*a, $repeat(schedule[0]));
                *b = $add(*b, $repeat(schedule[1].wrapping_add(group)));
            }
            schedule = [schedule[1], schedule[2], schedule[0]];
        }
    };
    (@ $blocks:expr, $add:expr, $($by:literal)*) => {
        $(for [a, b] in &mut $blocks {
            *a = $add(*a, *b);
            *b = (*b << $by | *b >> (32 - $by)) ^ *a;
        })*
    };
}

/// The block of `key` at `counter`, whose high word comes first.
#[inline(always)]
#[allow(clippy::manual_rotate, reason = "vectors share the code, and have no `rotate_left`")]
pub fn threefry(key: [u32; 2], counter: u64) -> [u32; 2] {
    let mut blocks = [[(counter >> 32) as u32, counter as u32]];
    rounds!(key, blocks, 5, u32::wrapping_add, std::convert::identity);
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
        let [keys, starts, blocks] = self.addresses.map(|at| context.pointers.at::<u32>(at));
        let len = self.count * if self.words == Words::Both { 2 } else { 1 };
        if self.count < FEW && self.keys >= FEW {
            // SAFETY: the three slots have these lengths, and nothing else uses the output's slot
            // during this step.
            let (keys, starts, out) = unsafe {
                (
                    slice::from_raw_parts(keys.cast(), self.keys),
                    slice::from_raw_parts(starts, self.keys),
                    slice::from_raw_parts_mut(blocks, self.keys * len),
                )
            };
            return context.level.vectorize(
                #[inline(always)]
                || fill_across(keys, starts, self.count, self.words, out),
            );
        }
        for index in 0..self.keys {
            // SAFETY: there are `self.keys` keys and starts, and `len` words for each, in a slot
            // that nothing else uses during this step.
            let (key, start, out) = unsafe {
                (
                    *keys.cast::<[u32; 2]>().add(index),
                    *starts.add(index),
                    slice::from_raw_parts_mut(blocks.add(index * len), len),
                )
            };
            with_token!(context.level, simd => fill(simd, key, start, self.words, out));
        }
    }
}

/// Fewer blocks than this may not fill a vector.
const FEW: usize = 16;

/// Computes a few blocks for each of many keys, with a key in each lane.
#[inline(always)]
fn fill_across(keys: &[[u32; 2]], starts: &[u32], count: usize, words: Words, out: &mut [u32]) {
    const AT_ONCE: usize = 64;
    let width = if words == Words::Both { 2 } else { 1 };
    let groups = keys.chunks(AT_ONCE).zip(starts.chunks(AT_ONCE));
    for ((keys, starts), out) in groups.zip(out.chunks_mut((AT_ONCE * count * width).max(1))) {
        for offset in 0..count {
            let mut blocks = [[0; 2]; AT_ONCE];
            for ((block, &key), start) in blocks.iter_mut().zip(keys).zip(starts) {
                *block = threefry(key, start.wrapping_add(offset as u32).into());
            }
            for (&[a, b], own) in blocks.iter().zip(out.chunks_exact_mut(count * width)) {
                match words {
                    Words::Mixed => own[offset] = a ^ b,
                    Words::Both => own[2 * offset..][..2].copy_from_slice(&[a, b]),
                }
            }
        }
    }
}

#[inline(always)]
fn fill<S: Simd>(simd: S, key: [u32; 2], mut counter: u32, words: Words, out: &mut [u32]) {
    let rest = fill_vectors::<S, 4>(simd, key, &mut counter, words, out);
    let rest = fill_vectors::<S, 1>(simd, key, &mut counter, words, rest);
    for block in rest.chunks_mut(if words == Words::Both { 2 } else { 1 }) {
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
    let each = if words == Words::Both { 2 * lanes } else { lanes };
    let offsets = S::u32s::from_fn(simd, |lane| lane as u32);
    let mut chunks = out.chunks_exact_mut(N * each);
    for chunk in &mut chunks {
        let mut blocks = [[repeat(0); 2]; N];
        for [_, low] in &mut blocks {
            *low = offsets + *counter;
            *counter = counter.wrapping_add(lanes as u32);
        }
        // If the loop were unrolled, the optimiser would finish one vector before starting the
        // next.
        rounds!(key, blocks, std::hint::black_box(5), std::ops::Add::add, repeat);
        for (at, [a, b]) in blocks.into_iter().enumerate() {
            let out = &mut chunk[at * each..][..each];
            if words == Words::Mixed {
                (a ^ b).store_slice(out);
            } else {
                let (first, second) = a.interleave(b);
                first.store_slice(&mut out[..lanes]);
                second.store_slice(&mut out[lanes..]);
            }
        }
    }
    chunks.into_remainder()
}
