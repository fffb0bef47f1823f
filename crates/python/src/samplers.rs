//! What keys draw.

use keyfold::array::random::{self, Population, Replacement};
use keyfold::array::{self, Array, DType};
use pyo3::prelude::*;

use crate::arrays::{Given, view};
use crate::errors::checked;
use crate::keys::Key;

type Fresh<'py> = PyRef<'py, Key>;
type Value<'py> = Bound<'py, PyAny>;
type Drawn<'py> = PyResult<Value<'py>>;

#[derive(FromPyObject)]
pub enum Shape {
    One(usize),
    Many(Vec<usize>),
}

impl AsRef<[usize]> for Shape {
    fn as_ref(&self) -> &[usize] {
        match self {
            Self::One(length) => std::slice::from_ref(length),
            Self::Many(lengths) => lengths,
        }
    }
}

fn draw(key: Fresh<'_>, sampler: impl FnOnce(array::Key) -> Array) -> Drawn<'_> {
    view(key.py(), key.spend(|key| checked(|| sampler(key)))?)
}

fn floats(name: &str, value: &Value<'_>) -> PyResult<Array> {
    Given::new(name, value, Some(DType::F32))?.copy()
}

fn floats_or(name: &str, value: Option<Value<'_>>, default: f32) -> PyResult<Array> {
    value.map_or(Ok(default.into()), |value| floats(name, &value))
}

macro_rules! of_a_shape {
    ($($(#[$doc:meta])* $name:ident;)*) => {$(
        $(#[$doc])*
        #[pyfunction]
        pub fn $name(key: Fresh<'_>, shape: Shape) -> Drawn<'_> {
            draw(key, |key| random::$name(key, shape))
        }
    )*};
}

of_a_shape! {
    /// Exponential `float32` values with a mean of 1.
    exponential;
    /// Standard Gumbel `float32` values.
    gumbel;
    /// Uniform weights of shape `[..., inputs, outputs]`, with a variance of `2 / fan_in`.
    he_uniform;
    /// Truncated normal weights of shape `[..., inputs, outputs]`, with a variance of `1 / fan_in`.
    lecun_normal;
    /// `uint32` values with every bit random.
    bits;
}

/// Uniform `float32` values from `low` up to `high`. The bounds default to 0 and 1, and broadcast
/// to `shape`.
#[pyfunction]
#[pyo3(signature = (key, shape, low = None, high = None))]
pub fn uniform<'py>(
    key: Fresh<'py>,
    shape: Shape,
    low: Option<Value<'py>>,
    high: Option<Value<'py>>,
) -> Drawn<'py> {
    let low = floats_or("low", low, 0.0)?;
    let high = floats_or("high", high, 1.0)?;
    draw(key, |key| random::uniform_between(key, shape, low, high))
}

/// Normal `float32` values. `mean` and `std` default to 0 and 1, and broadcast to `shape`.
#[pyfunction]
#[pyo3(signature = (key, shape, mean = None, std = None))]
pub fn normal<'py>(
    key: Fresh<'py>,
    shape: Shape,
    mean: Option<Value<'py>>,
    std: Option<Value<'py>>,
) -> Drawn<'py> {
    if mean.is_none() && std.is_none() {
        return draw(key, |key| random::normal(key, shape));
    }
    let mean = floats_or("mean", mean, 0.0)?;
    let std = floats_or("std", std, 1.0)?;
    draw(key, |key| random::normal_with(key, shape, mean, std))
}

/// Standard normal `float32` values between `low` and `high`.
#[pyfunction]
pub fn truncated_normal(key: Fresh<'_>, shape: Shape, low: f32, high: f32) -> Drawn<'_> {
    draw(key, |key| random::truncated_normal(key, shape, low, high))
}

/// Orthogonal weights. The rows or the columns, whichever are fewer, are orthogonal and have the
/// length `scale`.
#[pyfunction]
#[pyo3(signature = (key, shape, scale = 1.0))]
pub fn orthogonal(key: Fresh<'_>, shape: Shape, scale: f64) -> Drawn<'_> {
    draw(key, |key| random::orthogonal(key, shape, scale))
}

/// `int32` values from `low` up to but not including `high`. The bounds broadcast to `shape`.
#[pyfunction]
pub fn randint<'py>(
    key: Fresh<'py>,
    shape: Shape,
    low: Value<'py>,
    high: Value<'py>,
) -> Drawn<'py> {
    let integers = |name, value| Given::new(name, value, Some(DType::I32))?.copy();
    let low = integers("low", &low)?;
    let high = integers("high", &high)?;
    draw(key, |key| random::randint(key, shape, low, high))
}

/// Flags that are true with `probability`, which broadcasts to `shape`.
#[pyfunction]
pub fn bernoulli<'py>(key: Fresh<'py>, shape: Shape, probability: Value<'py>) -> Drawn<'py> {
    let probability = floats("probability", &probability)?;
    draw(key, |key| random::bernoulli(key, shape, probability))
}

/// `int32` classes with probabilities `softmax(logits)` along `axis`. The other axes broadcast to
/// `shape`.
#[pyfunction]
#[pyo3(signature = (key, logits, *, shape = None, axis = -1))]
pub fn categorical<'py>(
    key: Fresh<'py>,
    logits: Value<'py>,
    shape: Option<Shape>,
    axis: isize,
) -> Drawn<'py> {
    let logits = floats("logits", &logits)?;
    draw(key, |key| draw_classes(key, shape.as_ref().map(Shape::as_ref), &logits, axis as i64))
}

/// Classes along `axis`. Without a `shape`, there is one for each row of `logits`.
pub fn draw_classes(key: array::Key, shape: Option<&[usize]>, logits: &Array, axis: i64) -> Array {
    let mut rows = logits.shape().to_vec();
    rows.remove(array::resolve_axis("categorical", axis, logits.shape()));
    random::categorical_with(key, shape.unwrap_or(&rows), logits, axis)
}

/// The `int32` values below `length`, in a random order.
#[pyfunction]
pub fn permutation(key: Fresh<'_>, length: usize) -> Drawn<'_> {
    draw(key, |key| random::permutation(key, length))
}

/// `array` in a random order along `axis`. With `independently`, each line along that axis is
/// shuffled separately.
#[pyfunction]
#[pyo3(signature = (key, array, axis = 0, *, independently = false))]
pub fn shuffle<'py>(
    key: Fresh<'py>,
    array: Value<'py>,
    axis: isize,
    independently: bool,
) -> Drawn<'py> {
    let array = Given::new("array", &array, None)?.copy()?;
    let shuffle = if independently { random::shuffle_independently } else { random::shuffle };
    draw(key, |key| shuffle(key, &array, axis))
}

/// Draws a random row of `population` for each position in `shape`. If `population` is an
/// integer, it draws from the integers below `population`.
#[pyfunction]
#[pyo3(signature = (key, shape, population, *, weights = None, replacement = true))]
pub fn choice<'py>(
    key: Fresh<'py>,
    shape: Shape,
    population: Value<'py>,
    weights: Option<Value<'py>>,
    replacement: bool,
) -> Drawn<'py> {
    let population: Population = match population.len() {
        Ok(_) => {
            let rows = Given::new("population", &population, None)?.copy()?;
            checked(|| (&rows).into())?
        }
        Err(_) => {
            let count: usize = population.extract()?;
            checked(|| count.into())?
        }
    };
    let weights = weights.map(|weights| floats("weights", &weights)).transpose()?;
    draw(key, |key| draw_items(key, shape.as_ref(), population, weights, replacement))
}

/// Items of `population`, which are equally probable unless there are `weights`.
pub fn draw_items(
    key: array::Key,
    shape: &[usize],
    population: Population,
    weights: Option<Array>,
    replacement: bool,
) -> Array {
    let replacement = if replacement { Replacement::With } else { Replacement::Without };
    match weights {
        Some(weights) => random::weighted_choice(key, shape, population, &weights, replacement),
        None => random::choice(key, shape, population, replacement),
    }
}
