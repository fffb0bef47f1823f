//! Replay buffers, for our agents and for yours.
//!
//! ```
//! use keyfold_rl::array::{Array, Key};
//! use keyfold_rl::replay::{ReplayConfig, Sample, Transition};
//!
//! let example = Transition::like(Array::zeros([2]), Array::from(0));
//! let mut buffer = ReplayConfig::new(100_000).n_step(3, 0.99).prioritized(0.6, 0.4).build(&example)?;
//! let (observation, next_observation) = ([0.0f32, 0.1], [0.2, 0.3]);
//! buffer.add(Transition { observation, action: 1, reward: 1.0, next_observation, terminated: true, truncated: false })?;
//!
//! let Sample { batch, discounts, weights, handles, .. } = buffer.sample(Key::new(0), 32)?;
//! assert_eq!(batch.observation.shape(), [32, 2]);
//! buffer.update_priorities(&handles, &[0.5; 32])?;
//! # Ok::<(), keyfold_rl::replay::ReplayError>(())
//! ```

mod arrays;
mod buffer;
mod checkpoint;
mod config;
mod drawing;
mod error;
mod fields;
mod file;
mod layout;
mod reading;
mod roles;
mod sequences;
mod storage;
mod sum_tree;
mod transition;

use keyfold_array::{Array, Key, Tree, device_put, random, tree};

pub use self::arrays::ArrayBuffer;
pub use self::buffer::{Handle, ReplayBuffer};
pub use self::config::{ReplayConfig, WeightScale};
pub use self::drawing::Draws;
pub use self::error::ReplayError;
pub use self::fields::{Field, FieldMut, Fields, FieldsMut, RawField};
pub use self::reading::Sample;
pub use self::sequences::{SequenceConfig, Sequences};
pub use self::transition::Transition;

/// `batch_size` random rows of `buffer`, with replacement, and the key for later draws.
///
/// These are the rows that JAX draws with `[key, subkey] = key.split()` and then `randint(subkey,
/// [batch_size], 0, rows)`. `buffer` is an array `[rows, ...]` or a tree of such arrays. The
/// function works inside `jit` too.
///
/// ```
/// # use keyfold_rl::{array::prelude::*, replay::sample_experience};
/// let [key, subkey] = Key::new(42).split();
/// let buffer = random::normal(subkey, [100, 8]);
/// let (batch, key) = sample_experience(key, &buffer, 32);
/// assert_eq!(batch.shape(), [32, 8]);
/// ```
///
/// # Panics
/// Unless all leaves have the same number of rows, and at least one.
#[track_caller]
pub fn sample_experience<T: Tree>(key: Key, buffer: &T, batch_size: usize) -> (T, Key) {
    let leaves = tree::leaves(buffer);
    let shapes: Vec<&[usize]> = leaves.iter().map(Array::shape).collect();
    let rows = shapes.first().and_then(|shape| shape.first());
    let Some(&rows @ 1..) = rows.filter(|_| shapes.iter().all(|shape| shape.first() == rows))
    else {
        panic!(
            "sample_experience: the buffer must have the same rows in each array, and at least \
             one, not {shapes:?}"
        )
    };
    let [key, subkey] = key.split();
    let indices = device_put(&random::randint(subkey, [batch_size], 0, rows), leaves[0].device());
    (tree::map(buffer, |leaf| leaf.get(&indices)), key)
}
