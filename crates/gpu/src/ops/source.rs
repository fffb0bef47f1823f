//! Kernels that create values: ranges and random bits.

use keyfold_backend::DType;
use keyfold_kernels::Words;

use crate::code::Value;
use crate::{Program, View};

impl Program {
    /// `0..len`, as `i32`.
    pub fn iota(&self, len: usize) -> View {
        let result = self.empty(DType::I32, &[len]);
        self.on_threads(len, |kernel, at| kernel.write(&result, &[at], at));
        result
    }
}

/// Threefry-2x32 with 20 rounds, of the block whose high word is 0.
fn threefry<'k>([k0, k1]: [Value<'k>; 2], counter: Value<'k>) -> [Value<'k>; 2] {
    let schedule = [k0, k1, k0 ^ k1 ^ 0x1BD1_1BDA];
    let mut a = k0;
    let mut b = counter + k1;
    for group in 1..=5 {
        for by in if group % 2 == 1 { [13, 15, 26, 6] } else { [17, 29, 16, 24] } {
            a = a + b;
            b = ((b << by) | (b >> (32 - by))) ^ a;
        }
        a = a + schedule[group % 3];
        b = b + schedule[(group + 1) % 3] + group as u32;
    }
    [a, b]
}

impl View {
    /// For keys of `[..., 2]`, `count` blocks of each key, beginning at its counter in `starts`.
    /// The result has `shape`.
    pub fn threefry(&self, starts: &Self, count: usize, words: Words, shape: &[usize]) -> Self {
        let keys = self.reshape(&[starts.len(), 2]);
        let starts = starts.reshape(&[starts.len()]);
        let width = if words == Words::Both { 2 } else { 1 };
        let blocks = self.program.empty(DType::U32, &[starts.len() * count, width]);
        self.program.on_threads(blocks.shape[0], |kernel, block| {
            let [first, second] = [0, 1].map(|word| kernel.count(word));
            let count = kernel.count(count);
            let key = [first, second].map(|word| kernel.read(&keys, &[block / count, word]));
            let [a, b] = threefry(key, kernel.read(&starts, &[block / count]) + block % count);
            kernel.write(&blocks, &[block, first], if words == Words::Both { a } else { a ^ b });
            if words == Words::Both {
                kernel.write(&blocks, &[block, second], b);
            }
        });
        blocks.reshape(shape)
    }
}
