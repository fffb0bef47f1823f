//! A uniform buffer that is a tree of arrays.

use keyfold_array::prelude::*;

use super::Transition;
use crate::returns::NStepReturn;

/// A buffer of the latest records that is array code, so it works inside `jit`, `scan` and `vmap`,
/// and on any device. It is updated in place if nothing else holds it.
///
/// ```
/// # use keyfold_rl::{array::prelude::*, replay::ArrayBuffer};
/// let fill = |buffer: ArrayBuffer<Array>| scan(buffer, Array::arange(5), |it, x| (it.add(&x), ())).0;
/// let buffer = jit(fill)(ArrayBuffer::new(&Array::from(0), 3));
/// assert_eq!(buffer.get(&Array::arange(3)), Array::from([2, 3, 4]));
/// assert_eq!(buffer.sample(Key::new(0), 32).shape(), [32]);
/// ```
#[derive(Clone, Debug, Tree)]
pub struct ArrayBuffer<R> {
    /// `[capacity, ...]`.
    rows: R,
    /// `i32[]`: the row that is written next.
    next: Array,
    len: Array,
    #[tree(static)]
    capacity: usize,
}

impl<R: Tree> ArrayBuffer<R> {
    /// An empty buffer for records like `example`. Panics unless `capacity` is from 1 to 2^30.
    #[track_caller]
    pub fn new(example: &R, capacity: usize) -> Self {
        assert!(
            (1..=1 << 30).contains(&capacity),
            "ArrayBuffer: the capacity must be from 1 to 2^30, not {capacity}"
        );
        let rows = tree::map(example, |leaf| {
            Array::zeros_as([&[capacity], leaf.shape()].concat(), leaf.dtype())
        });
        Self { rows, next: 0.into(), len: 0.into(), capacity }
    }

    /// The most records that it holds.
    pub fn capacity(&self) -> usize {
        self.capacity
    }

    /// `i32[]`: how many records the buffer holds now.
    pub fn stored(&self) -> &Array {
        &self.len
    }

    /// Forgets every record. The rows keep their values until they are written.
    pub(crate) fn emptied(self) -> Self {
        Self { next: 0.into(), len: 0.into(), ..self }
    }

    /// Adds a record, in place of the oldest record if the buffer is full.
    #[must_use]
    #[track_caller]
    #[allow(clippy::should_implement_trait)] // It is named as every buffer's is.
    pub fn add(self, record: &R) -> Self {
        self.add_batch(&tree::map(record, |leaf| leaf.expand_dims(0)))
    }

    /// Adds `[N, ...]` records. Panics unless they are like the example and `N` is at most the
    /// capacity.
    #[must_use]
    #[track_caller]
    pub fn add_batch(self, records: &R) -> Self {
        let Self { rows, next, len, capacity } = self;
        let old = tree::leaves(&rows);
        let new = tree::leaves(records);
        let count = new.first().and_then(|leaf| leaf.shape().first()).map_or(0, |&count| count);
        let fits = |(old, new): (&Array, &Array)| {
            old.dtype() == new.dtype() && new.shape() == [&[count], &old.shape()[1..]].concat()
        };
        if count > capacity || !rows.same_structure(records) || !old.iter().zip(&new).all(fits) {
            let [wanted, found] = [old, new].map(|leaves| {
                Vec::from_iter(leaves.iter().map(|it| format!("{}{:?}", it.dtype(), it.shape())))
                    .join(", ")
            });
            panic!("ArrayBuffer: the records are {found}, but must be some rows of {wanted}");
        }
        drop(rows);
        let places = wrapped(&next + Array::arange(count), capacity);
        let written = old.into_iter().zip(new).map(|(old, new)| old.into_at(&places).set(new));
        let rows = tree::with_leaves(records, written.collect::<Vec<_>>());
        Self {
            rows,
            next: wrapped(next + count, capacity),
            len: (len + count).minimum(capacity),
            capacity,
        }
    }

    /// The records at `positions`, which run from 0 for the oldest to below [`Self::stored`].
    #[track_caller]
    pub fn get(&self, positions: &Array) -> R {
        let oldest = where_(self.len.less(self.capacity), 0, &self.next);
        let places = wrapped(oldest + positions, self.capacity);
        tree::map(&self.rows, |leaf| leaf.get(&places))
    }

    /// `[batch_size, ...]` records, drawn uniformly with replacement. An empty buffer gives zeros.
    pub fn sample(&self, key: Key, batch_size: usize) -> R {
        self.get(&self.draw(key, batch_size))
    }

    fn draw(&self, key: Key, batch_size: usize) -> Array {
        random::randint(key, [batch_size], 0, self.len.maximum(1))
    }
}

impl<O: Tree> ArrayBuffer<Transition<O>> {
    /// Windows of up to `n_step` steps, and their `f32[batch_size]` discounts, as a
    /// [`Sample`](super::Sample) has them. Every batch that was added must have had a step of each of
    /// `num_envs`. A window ends with its episode, or with the newest step.
    ///
    /// ```
    /// # use keyfold_rl::{array::prelude::*, replay::*};
    /// let step = Transition { reward: 1.0.into(), ..Transition::like(Array::from(0.0), 0.into()) };
    /// let last = Transition { reward: 2.0.into(), ..step.clone() };
    /// let buffer = ArrayBuffer::new(&step, 10).add(&step).add(&last);
    /// let (batch, discounts) = buffer.sample_windows(Key::new(0), 64, (2, 0.5), 1);
    /// assert_eq!((batch.reward.min(), discounts.min()), (2.0.into(), 0.25.into()));
    /// ```
    pub fn sample_windows(
        &self,
        key: Key,
        batch_size: usize,
        (n_step, gamma): (usize, f64),
        num_envs: usize,
    ) -> (Transition<O>, Array) {
        let firsts = self.draw(key, batch_size);
        let first = self.get(&firsts);
        let NStepReturn { sum, discount } = NStepReturn::new(first.reward.clone(), gamma);
        let mut window = [firsts, sum, discount];
        let extend = |window: [Array; 3], _: Array| {
            let [last, sum, discount] = window.clone();
            let Transition { terminated, truncated, .. } = self.get(&last);
            let next = last + num_envs;
            let continues = !(terminated | truncated) & next.less(&self.len);
            let NStepReturn { sum, discount } =
                NStepReturn { sum, discount }.extended(self.get(&next).reward, gamma);
            let longer = [next, sum, discount];
            (tree::zip_map(&longer, &window, |new, old| where_(&continues, new, old)), ())
        };
        if n_step > 1 {
            window = scan(window, Array::arange(n_step - 1), extend).0;
        }
        let [last, reward, discount] = window;
        let last = self.get(&last);
        let discounts = where_(&last.terminated, 0, discount);
        (
            Transition { observation: first.observation, action: first.action, reward, ..last },
            discounts,
        )
    }
}

/// `places` modulo `capacity`, if they are below twice the capacity.
fn wrapped(places: Array, capacity: usize) -> Array {
    where_(places.less(capacity), &places, &places - capacity)
}
