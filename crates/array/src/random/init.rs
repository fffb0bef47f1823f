//! Initial weights, as in `jax.nn.initializers`. A shape is `[..., outputs]`, with two axes or
//! more.

use keyfold_backend::DType;

use super::{Key, draw, normal, truncated_normal, uniform_between};
use crate::{Array, default_device, keepdims, scan};

/// The number of inputs to each output.
#[track_caller]
pub fn fan_in(operation: &str, shape: &[usize]) -> usize {
    assert!(shape.len() >= 2, "{operation}: weights have at least two axes, not shape {shape:?}");
    shape[..shape.len() - 1].iter().product()
}

/// Uniform weights of variance `2 / inputs`, for layers before a ReLU.
///
/// ```
/// # use keyfold_array::prelude::*;
/// assert!(random::he_uniform(Key::new(0), [6, 32]).abs().max().item::<f32>() <= 1.0);
/// ```
#[track_caller]
pub fn he_uniform(key: Key, shape: impl AsRef<[usize]>) -> Array {
    let variance = 2.0 / fan_in("he_uniform", shape.as_ref()) as f64;
    uniform_weights(key, shape, variance as f32)
}

/// Normal weights of variance `1 / inputs`, truncated at two standard deviations.
///
/// ```
/// # use keyfold_array::prelude::*;
/// assert!((random::lecun_normal(Key::new(0), [100, 100]).var(0).item::<f32>() - 0.01).abs() < 1e-3);
/// ```
#[track_caller]
pub fn lecun_normal(key: Key, shape: impl AsRef<[usize]>) -> Array {
    let variance = 1.0 / fan_in("lecun_normal", shape.as_ref()) as f64;
    truncated_normal_weights(key, shape, variance as f32)
}

/// Uniform weights of mean 0 and this `variance`.
#[track_caller]
pub fn uniform_weights(key: Key, shape: impl AsRef<[usize]>, variance: f32) -> Array {
    uniform_between(key, shape, -1, 1) * (3.0 * variance).sqrt()
}

/// Normal weights that have this `variance` after they are truncated at two standard deviations.
#[track_caller]
pub fn truncated_normal_weights(key: Key, shape: impl AsRef<[usize]>, variance: f32) -> Array {
    /// The standard deviation of a standard normal that is truncated at 2.
    const TRUNCATED_STD_DEV: f32 = 0.879_625_7;
    truncated_normal(key, shape, -2.0, 2.0) * (variance.sqrt() / TRUNCATED_STD_DEV)
}

/// A random `[inputs, outputs]` matrix whose rows or columns, whichever are fewer, are orthogonal
/// and of length `scale`.
///
/// ```
/// # use keyfold_array::prelude::*;
/// let w = random::orthogonal(Key::new(0), [8, 3], 1.0);
/// assert!((w.transpose().matmul(&w) - Array::eye(3)).abs().max().item::<f32>() < 1e-6);
/// ```
#[track_caller]
pub fn orthogonal(key: Key, shape: impl AsRef<[usize]>, scale: f64) -> Array {
    let shape = shape.as_ref();
    let inputs = fan_in("orthogonal", shape);
    let outputs = shape[shape.len() - 1];
    if inputs * outputs == 0 {
        return Array::zeros(shape);
    }
    let settings = (inputs, outputs, scale.to_bits());
    draw("orthogonal", key, shape, [], settings, |key, [], shape, (inputs, outputs, scale)| {
        let vectors = normal(key, [inputs.max(outputs), inputs.min(outputs)]).transpose();
        let basis = match default_device().is_cpu() {
            true => gram_schmidt(vectors.astype(DType::F64)).astype(DType::F32),
            // A GPU has no double precision, so a second pass restores orthogonality.
            false => gram_schmidt(gram_schmidt(vectors)),
        };
        if inputs < outputs { basis } else { basis.transpose() }.reshape(shape)
            * f64::from_bits(scale)
    })
}

/// Makes each row a unit vector orthogonal to the rows before it. The error grows with the matrix's
/// condition number, so the rows should have double precision.
fn gram_schmidt(rows: Array) -> Array {
    /// This many rows stay in a cache while they are processed one by one.
    const BLOCK: usize = 64;
    let count = rows.shape()[0];
    if count <= BLOCK {
        return row_by_row(rows);
    }
    let halves = rows.split_at([(count / 2).next_multiple_of(BLOCK)], 0);
    let basis = gram_schmidt(halves[0].clone());
    let rest = &halves[1];
    let rest = gram_schmidt(rest - rest.matmul(&basis.transpose()).matmul(&basis));
    Array::concatenate(&[basis, rest], 0)
}

fn row_by_row(rows: Array) -> Array {
    let order = Array::arange(rows.shape()[0]);
    let orthogonalize = |rest: Array, index: Array| {
        let row = rest.get(index);
        let unit = &row / row.square().sum().sqrt();
        (&rest - (&rest * &unit).sum_axis(keepdims(1)) * &unit, unit)
    };
    scan(rows, order, orthogonalize).1
}
