//! Threefry-2x32 with 20 rounds (Salmon et al. 2011, "Parallel random numbers: as easy as 1, 2, 3").

use std::slice;

use keyfold_backend::DType;

use crate::plan::{Address, Context, Kernel};
use crate::{Program, View};

/// What to keep of each block.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Words {
    /// Both words, along a last axis of 2: a new key, or 64 random bits.
    Both,
    /// Their exclusive or: 32 random bits.
    Mixed,
}

/// The block of `key` at `counter`, whose high word comes first.
#[inline(always)]
pub fn threefry(key: [u32; 2], counter: u64) -> [u32; 2] {
    let schedule = [key[0], key[1], key[0] ^ key[1] ^ 0x1BD1_1BDA];
    let mut x =
        [((counter >> 32) as u32).wrapping_add(key[0]), (counter as u32).wrapping_add(key[1])];
    // Written out, so that a loop over counters has a straight body to vectorise.
    macro_rules! groups {
        ($($group:literal: $($rotation:literal)*;)*) => {$(
            $(
                x[0] = x[0].wrapping_add(x[1]);
                x[1] = x[1].rotate_left($rotation) ^ x[0];
            )*
            x[0] = x[0].wrapping_add(schedule[$group % 3]);
            x[1] = x[1].wrapping_add(schedule[($group + 1) % 3]).wrapping_add($group);
        )*};
    }
    groups!(1: 13 15 26 6; 2: 17 29 16 24; 3: 13 15 26 6; 4: 17 29 16 24; 5: 13 15 26 6;);
    x
}

impl Program {
    /// For each of `keys` (`[..., 2]`), the `count` blocks from its counter in `starts` (`[...]`) on.
    pub fn threefry(&mut self, keys: &View, starts: &View, count: u32, words: Words) -> View {
        let (keys, starts) = (self.contiguous(keys), self.contiguous(starts));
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
        for index in 0..self.keys {
            // SAFETY: there are `self.keys` keys and starts, and `count` blocks for each, in a
            // slot that nothing else uses during this step.
            unsafe {
                let (key, start) = (*keys.cast::<[u32; 2]>().add(index), *starts.add(index));
                let first = index * self.count;
                match self.words {
                    Words::Both => {
                        let blocks = blocks.cast::<[u32; 2]>().add(first);
                        let blocks = slice::from_raw_parts_mut(blocks, self.count);
                        context.level.vectorize(
                            #[inline(always)]
                            || fill(key, start, blocks, |block| block),
                        );
                    }
                    Words::Mixed => {
                        let blocks = slice::from_raw_parts_mut(blocks.add(first), self.count);
                        context.level.vectorize(
                            #[inline(always)]
                            || fill(key, start, blocks, |[a, b]| a ^ b),
                        );
                    }
                }
            }
        }
    }
}

#[inline(always)]
fn fill<T>(key: [u32; 2], start: u32, blocks: &mut [T], keep: impl Fn([u32; 2]) -> T) {
    let counter = |index: usize| u64::from(start.wrapping_add(index as u32));
    // A block is one long chain of dependent operations, so four vectors go through side by side.
    let quarter = blocks.len() / 64 * 16;
    let (first, rest) = blocks.split_at_mut(quarter);
    let (second, rest) = rest.split_at_mut(quarter);
    let (third, rest) = rest.split_at_mut(quarter);
    let (fourth, rest) = rest.split_at_mut(quarter);
    for index in 0..quarter {
        first[index] = keep(threefry(key, counter(index)));
        second[index] = keep(threefry(key, counter(index + quarter)));
        third[index] = keep(threefry(key, counter(index + 2 * quarter)));
        fourth[index] = keep(threefry(key, counter(index + 3 * quarter)));
    }
    for (index, target) in rest.iter_mut().enumerate() {
        *target = keep(threefry(key, counter(index + 4 * quarter)));
    }
}
