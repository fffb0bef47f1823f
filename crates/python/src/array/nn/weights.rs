//! The draws behind `keyfold.array.nn.initializers`.

use keyfold::array::random;
use pyo3::prelude::*;

use crate::array::Value;
use crate::array::arguments::Shape;
use crate::array::random::KeyLike;

/// Weights of `[..., inputs, outputs]` whose variance is `scale` over the fan that `mode` names.
#[pyfunction]
fn scaled_weights(
    key: KeyLike,
    shape: Shape,
    scale: f64,
    mode: &str,
    distribution: &str,
) -> PyResult<Value> {
    key.draw(|key| {
        let fan_in = random::fan_in("variance_scaling", &shape.0) as f64;
        let mut swapped = shape.0.clone();
        swapped.swap(shape.0.len() - 1, shape.0.len() - 2);
        let fan_out = random::fan_in("variance_scaling", &swapped) as f64;
        let fan = match mode {
            "fan_in" => fan_in,
            "fan_out" => fan_out,
            "fan_avg" => (fan_in + fan_out) / 2.0,
            _ => panic!("variance_scaling: `mode` is {mode:?}, not fan_in, fan_out or fan_avg"),
        };
        let variance = (scale / fan) as f32;
        match distribution {
            "uniform" => random::uniform_weights(key, shape, variance),
            "truncated_normal" => random::truncated_normal_weights(key, shape, variance),
            "normal" => random::normal(key, shape) * variance.sqrt(),
            _ => panic!(
                "variance_scaling: `distribution` is {distribution:?}, not uniform, normal or \
                 truncated_normal"
            ),
        }
    })
}

/// Weights whose rows or columns, whichever are fewer, are orthogonal and of length `scale`.
#[pyfunction]
fn orthogonal_weights(key: KeyLike, shape: Shape, scale: f64) -> PyResult<Value> {
    key.draw(|key| random::orthogonal(key, shape, scale))
}

export!(scaled_weights, orthogonal_weights);
