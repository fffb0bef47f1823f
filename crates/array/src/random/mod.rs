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

pub use continuous::{
    exponential, gumbel, normal, normal_as, normal_like, normal_with, truncated_normal, uniform,
    uniform_as, uniform_between, uniform_like,
};
pub use discrete::{
    Population, Replacement, bernoulli, bits, bits_as, categorical, categorical_with, choice,
    permutation, randint, randint_as, shuffle, shuffle_independently, weighted_choice,
};
pub use generator::KeyRng;
pub use init::{he_uniform, lecun_normal, orthogonal};
pub use key::{Key, KeyStream};
/// The generator traits that [`KeyRng`] implements.
pub use rand_core;

use crate::Array;
use crate::axes::broadcast_shapes;
use crate::types::{Type, check_size};

/// Applies `sampler` to the key and the parameters as one compiled call, after checking that the
/// parameters broadcast to `shape`.
#[track_caller]
fn draw<const N: usize>(
    operation: &str,
    key: Key,
    shape: &[usize],
    parameters: [Array; N],
    sampler: impl FnOnce(Key, [Array; N]) -> Array,
) -> Array {
    check_size(&operation, &Type::new(crate::DType::U32, shape));
    for parameter in &parameters {
        assert!(
            broadcast_shapes(&[parameter.shape(), shape]).is_ok_and(|common| common[..] == *shape),
            "{operation}: a parameter of shape {:?} does not broadcast to {shape:?}",
            parameter.shape()
        );
    }
    with_key(operation, key, parameters, sampler)
}

#[track_caller]
fn with_key<const N: usize>(
    operation: &str,
    key: Key,
    operands: [Array; N],
    sampler: impl FnOnce(Key, [Array; N]) -> Array,
) -> Array {
    let inputs = [key.single(operation)].into_iter().chain(operands).collect();
    crate::dispatch::compiled_list(operation, inputs, |mut traced| {
        let key = Key::from_array(traced.remove(0));
        sampler(key, traced.try_into().expect("there is one for each operand"))
    })
}
