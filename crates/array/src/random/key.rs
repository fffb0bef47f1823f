use keyfold_backend::{Buffer, DType};
use keyfold_kernels::{Words, threefry};

use crate::array::Data;
use crate::primitives::{Threefry, bind};
use crate::tree::Path;
use crate::types::Type;
use crate::{Array, Device, Operand, Tree};

/// The state for one random draw: threefry2x32, as in JAX.
///
/// Drawing from a key or splitting it consumes it, so using a key twice does not compile:
///
/// ```compile_fail,E0382
/// # use keyfold_array::prelude::*;
/// let key = Key::new(0);
/// let first = random::normal(key, [3]);
/// let same_again = random::normal(key, [3]);
/// ```
///
/// Split it instead, or keep it and take fresh keys from it:
///
/// ```
/// # use keyfold_array::prelude::*;
/// let [mut key, subkey] = Key::new(0).split();
/// let weights = random::normal(subkey, [3]);
/// let noise = random::normal(key.fresh(), [3]);
/// ```
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Key(Array);

impl Key {
    /// The key whose words are the high and low half of `seed`.
    pub fn new(seed: u64) -> Self {
        Self::from_words([(seed >> 32) as u32, seed as u32])
    }

    /// The key with these words, as `jax.random.key_data` gives them.
    ///
    /// ```
    /// # use keyfold_array::prelude::*;
    /// assert_eq!(Key::from_words([0, 42]), Key::new(42));
    /// ```
    #[inline]
    pub fn from_words(words: [u32; 2]) -> Self {
        Self(Array::from_buffer(Buffer::from_pair(words), &[2]))
    }

    /// The two words. Panics if the key is traced or a batch.
    #[inline]
    #[track_caller]
    pub fn to_words(&self) -> [u32; 2] {
        self.check_single("key");
        let words = self.0.values("key").as_slice();
        [words[0], words[1]]
    }

    /// The key, or the batch of keys, in a `u32` array of `[..., 2]`.
    #[track_caller]
    pub fn from_array(words: Array) -> Self {
        assert!(
            words.dtype() == DType::U32 && words.shape().last() == Some(&2),
            "key: the words must be u32[..., 2], not {}",
            words.ty
        );
        Self(words)
    }

    /// The words, as `u32` of `[..., 2]`.
    pub fn into_array(self) -> Array {
        self.0
    }

    /// `N` independent keys. A pattern gives the number: `let [a, b, c] = key.split();`.
    #[track_caller]
    pub fn split<const N: usize>(self) -> [Self; N] {
        if let Some(stream) = self.host_stream("split") {
            return std::array::from_fn(|index| stream.get(index as u64));
        }
        let batch = self.split_batch(N).0;
        std::array::from_fn(|index| Self(batch.get(index)))
    }

    /// The keys of [`Self::split`] as one batch, for [`vmap`](crate::vmap) or [`scan`](crate::scan)
    /// to hand out.
    ///
    /// ```
    /// # use keyfold_array::prelude::*;
    /// let draws = vmap(|key: Key| random::uniform(key, [3]))(Key::new(0).split_batch(5));
    /// assert_eq!(draws.shape(), [5, 3]);
    /// ```
    #[track_caller]
    pub fn split_batch(self, count: usize) -> Self {
        Self(self.blocks("split", count, Words::Both))
    }

    /// The keys of [`Self::split`], for a number known only at run time.
    #[track_caller]
    pub fn split_vec(self, count: usize) -> Vec<Self> {
        if let Some(stream) = self.host_stream("split") {
            return (0..count as u64).map(|index| stream.get(index)).collect();
        }
        let batch = self.split_batch(count).0;
        (0..count).map(|index| Self(batch.get(index))).collect()
    }

    /// Returns a new key and advances this key, as `[*self, new] = self.split()` would.
    ///
    /// ```
    /// # use keyfold_array::prelude::*;
    /// struct Agent { key: Key }
    /// let mut agent = Agent { key: Key::new(0) };
    /// assert_ne!(agent.key.fresh(), agent.key.fresh());
    /// ```
    #[track_caller]
    pub fn fresh(&mut self) -> Self {
        let [next, fresh] = match self.host_stream("fresh") {
            Some(stream) => [stream.get(0), stream.get(1)],
            None => self.clone().split(),
        };
        *self = next;
        fresh
    }

    /// Derives a key from `data`, an integer scalar that fits a `u32`.
    ///
    /// The result equals the key at position `data` of a split, so this method consumes the key as
    /// a split does. To derive many keys, use [`Self::into_stream`].
    ///
    /// ```
    /// # use keyfold_array::prelude::*;
    /// let [_, second] = Key::new(7).split();
    /// assert_eq!(Key::new(7).fold_in(1), second);
    /// ```
    #[track_caller]
    pub fn fold_in(self, data: impl Into<Operand>) -> Self {
        let words = self.single("fold_in");
        let data = data.into();
        let is_index = |array: &Array| array.ndim() == 0 && array.dtype().is_integer();
        assert!(
            data.integer().is_some() || data.array().is_some_and(is_index),
            "fold_in: the data must be one integer"
        );
        let data = data.into_array("fold_in", DType::U32, words.device);
        Self(bind(Threefry { count: 1, words: Words::Both }, [words, data]).reshape([2]))
    }

    /// Turns the key into a source of one key for each index. Panics if it is traced.
    ///
    /// ```
    /// # use keyfold_array::prelude::*;
    /// let by_step = Key::new(7).into_stream();
    /// assert_eq!(by_step.get(1000), Key::new(7).fold_in(1000));
    /// ```
    #[track_caller]
    pub fn into_stream(self) -> KeyStream {
        KeyStream { words: self.to_words(), device: self.0.device }
    }

    /// The key as a stream, unless it is traced or only a GPU has it.
    #[track_caller]
    fn host_stream(&self, operation: &str) -> Option<KeyStream> {
        self.check_single(operation);
        let is_on_host = !self.0.is_traced() && !self.0.is_remote();
        is_on_host.then(|| KeyStream { words: self.to_words(), device: self.0.device })
    }

    /// The key's first `count` blocks: `u32` of `[count]`, or of `[count, 2]` for both words.
    #[track_caller]
    pub(super) fn blocks(self, operation: &str, count: usize, words: Words) -> Array {
        let key = self.single(operation);
        let start = key.scalar_as(0, DType::U32);
        bind(Threefry { count, words }, [key, start])
    }

    #[track_caller]
    pub(super) fn single(self, operation: &str) -> Array {
        self.check_single(operation);
        self.0
    }

    #[inline]
    #[track_caller]
    fn check_single(&self, operation: &str) {
        assert!(
            self.0.shape() == [2],
            "{operation}: this is a batch of keys, {}; take one at a time with `vmap` or `scan`",
            self.0.ty
        );
    }

    pub(super) fn device(&self) -> Device {
        self.0.device
    }
}

impl Tree for Key {
    fn visit_leaves(&self, path: &Path<'_>, visit: &mut dyn FnMut(&Path<'_>, &Array)) {
        visit(path, &self.0);
    }

    fn map_leaves(&self, map: &mut dyn FnMut(&Array) -> Array) -> Self {
        Self(map(&self.0))
    }

    fn same_structure(&self, _: &Self) -> bool {
        true
    }
}

/// One key for each index, from [`Key::into_stream`]. Use it for a draw that must depend on a step
/// or an environment, and not on what else was drawn before.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KeyStream {
    words: [u32; 2],
    device: Device,
}

impl KeyStream {
    /// The key for `index`. Below 2^32 it is the key that `fold_in` and `split` give.
    #[inline]
    pub fn get(&self, index: u64) -> Key {
        let data = Data::Values(Buffer::from_pair(threefry(self.words, index)));
        Key(Array { ty: Type::new(DType::U32, &[2]), device: self.device, data })
    }
}
