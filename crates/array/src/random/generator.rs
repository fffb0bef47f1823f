//! Conversions between keys and the generators of `rand_core`.

use std::convert::Infallible;

use keyfold_kernels::threefry;
use rand_core::{Rng, SeedableRng, TryRng, utils};

use super::Key;

/// Draws plain Rust numbers from a key, one at a time, and serves any crate built on `rand_core`.
///
/// Draw number `n` of bits or of [`uniform`](Self::uniform) equals element `n` of an array that is
/// drawn from the same key.
///
/// ```
/// # use keyfold_array::prelude::*;
/// let mut rng = Key::new(3).into_rng();
/// let drawn = [rng.uniform(-1.0, 1.0), rng.uniform(-1.0, 1.0)];
/// assert_eq!(Array::from(drawn), random::uniform_between(Key::new(3), [2], -1.0, 1.0));
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KeyRng {
    words: [u32; 2],
    counter: u64,
}

impl Key {
    /// Turns the key into a generator. Panics if it is traced.
    #[inline]
    #[track_caller]
    pub fn into_rng(self) -> KeyRng {
        KeyRng { words: self.to_words(), counter: 0 }
    }

    /// A key from the next 64 bits of any generator.
    ///
    /// ```
    /// # use keyfold_array::prelude::*;
    /// let mut rng = Key::new(0).into_rng();
    /// assert_ne!(Key::from_rng(&mut rng), Key::from_rng(&mut rng));
    /// ```
    pub fn from_rng(rng: &mut (impl Rng + ?Sized)) -> Self {
        Self::new(rng.next_u64())
    }
}

impl KeyRng {
    /// 32 random bits.
    #[inline]
    pub fn next_u32(&mut self) -> u32 {
        let [high, low] = self.next_block();
        high ^ low
    }

    /// 64 random bits.
    #[inline]
    pub fn next_u64(&mut self) -> u64 {
        let [high, low] = self.next_block();
        u64::from(high) << 32 | u64::from(low)
    }

    /// A value from 0 up to 1, of 53 random bits.
    #[inline]
    pub fn unit(&mut self) -> f64 {
        (self.next_u64() >> 11) as f64 / (1u64 << 53) as f64
    }

    /// A uniform integer below `count`. Each value's probability is within 2^-32 of `1 / count`.
    /// Panics unless `count` is from 1 to 2^32.
    ///
    /// ```
    /// # use keyfold_array::Key;
    /// assert!((1..=6).contains(&(1 + Key::new(0).into_rng().below(6))));
    /// ```
    #[inline]
    #[track_caller]
    pub fn below(&mut self, count: usize) -> usize {
        let count = count as u64;
        assert!((1..=1 << 32).contains(&count), "below: {count} is not from 1 to 2^32");
        ((u64::from(self.next_u32()) * count) >> 32) as usize
    }

    /// A value from `low` up to `high`.
    #[inline]
    pub fn uniform(&mut self, low: f32, high: f32) -> f32 {
        let unit = (self.next_u32() >> 9) as f32 / (1 << 23) as f32;
        unit.mul_add(high - low, low).max(low)
    }

    #[inline]
    fn next_block(&mut self) -> [u32; 2] {
        self.counter += 1;
        threefry(self.words, self.counter - 1)
    }
}

impl TryRng for KeyRng {
    type Error = Infallible;

    #[inline]
    fn try_next_u32(&mut self) -> Result<u32, Infallible> {
        Ok(self.next_u32())
    }

    #[inline]
    fn try_next_u64(&mut self) -> Result<u64, Infallible> {
        Ok(self.next_u64())
    }

    fn try_fill_bytes(&mut self, bytes: &mut [u8]) -> Result<(), Infallible> {
        utils::fill_bytes_via_next_word(bytes, || self.try_next_u64())
    }
}

impl SeedableRng for KeyRng {
    type Seed = [u8; 8];

    fn from_seed(seed: [u8; 8]) -> Self {
        Self::seed_from_u64(u64::from_le_bytes(seed))
    }

    fn seed_from_u64(seed: u64) -> Self {
        Key::new(seed).into_rng()
    }
}
