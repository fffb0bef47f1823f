//! Random numbers from keys, bit for bit as in `jax.random`.
//!
//! Each function consumes a [`Key`], and gives the same result eagerly and compiled, on any CPU.
//!
//! ```
//! # use keyfold_array::prelude::*;
//! let [first, second] = Key::new(42).split();
//! assert_ne!(random::normal(first, [3]), random::normal(second, [3]));
//! ```

mod continuous;
mod discrete;
mod generator;
mod init;
mod key;

use std::hash::Hash;

pub use continuous::{
    exponential, gumbel, normal, normal_as, normal_like, normal_with, truncated_normal, uniform,
    uniform_as, uniform_between, uniform_like,
};
pub use discrete::{
    Population, Replacement, bernoulli, bits, bits_as, categorical, categorical_with, choice,
    permutation, randint, randint_as, shuffle, shuffle_independently, weighted_choice,
};
pub use generator::KeyRng;
// For the Python package alone.
#[doc(hidden)]
pub use init::{fan_in, truncated_normal_weights, uniform_weights};
pub use init::{he_uniform, lecun_normal, orthogonal};
pub use key::{Key, KeyStream};
/// The generator traits that [`KeyRng`] implements.
pub use rand_core;

use crate::Array;
use crate::axes::broadcast_shapes;
use crate::dispatch::compiled;
use crate::types::{Shape, Type, check_size};

/// A function of a key, some arrays, the shape to draw and any other settings.
type Sampler<const N: usize, S> = fn(Key, [Array; N], &[usize], S) -> Array;

/// Like [`with_key`], after checking that the parameters broadcast to `shape`.
#[track_caller]
fn draw<const N: usize, S: Copy + Hash + Eq + 'static>(
    operation: &str,
    key: Key,
    shape: &[usize],
    parameters: [Array; N],
    settings: S,
    sampler: Sampler<N, S>,
) -> Array {
    check_size(&operation, &Type::new(crate::DType::U32, shape));
    for parameter in &parameters {
        assert!(
            broadcast_shapes(&[parameter.shape(), shape]).is_ok_and(|common| common[..] == *shape),
            "{operation}: a parameter of shape {:?} does not broadcast to {shape:?}",
            parameter.shape()
        );
    }
    with_key(operation, key, shape, parameters, settings, sampler)
}

/// Applies `sampler` as one compiled call.
#[track_caller]
fn with_key<const N: usize, S: Copy + Hash + Eq + 'static>(
    operation: &str,
    key: Key,
    shape: &[usize],
    operands: [Array; N],
    settings: S,
    sampler: Sampler<N, S>,
) -> Array {
    let inputs = [key.single(operation)].into_iter().chain(operands);
    let settings = (sampler, Shape::from_slice(shape), settings);
    compiled(operation, inputs, settings, |mut inputs, (sampler, shape, settings)| {
        let key = Key::from_array(inputs.remove(0));
        sampler(key, inputs.try_into().expect("there is one for each operand"), shape, *settings)
    })
}
