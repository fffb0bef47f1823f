//! `keyfold.array.random`: the core's samplers with JAX's signatures.

use keyfold::array::random::{self, Population};
use keyfold::array::{self, Array, DType};
use pyo3::prelude::*;

use super::Value;
use super::arguments::{Count, Shape};
use super::convert::{ArrayLike, Term, to_array};
use super::dtypes::{ElementType, dtype_or};
use super::errors::{guarded, require_values, type_error};
use crate::errors::value_error;
use crate::key_uses::Use;
use crate::keys::Key;
use crate::samplers::{draw_classes, draw_items};

/// A key argument: a `Key`, or a key's words as an array. Nothing records the use of such an array.
pub struct KeyLike(Key);

impl FromPyObject<'_, '_> for KeyLike {
    type Error = PyErr;

    fn extract(value: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        if let Ok(key) = value.cast_exact::<Key>() {
            let key = key.try_borrow()?;
            return Ok(Self(Key { words: key.words.clone(), uses: key.uses.clone() }));
        }
        let key = to_array(&value).and_then(|words| guarded(|| array::Key::from_array(words)));
        key.map(|key| Self(key.into())).map_err(|_| {
            type_error(format!("{:.80?} is no key; make one with `random.key(seed)`", &*value))
        })
    }
}

impl KeyLike {
    /// Uses the key up, unless `draw` fails. The key may be traced, or a batch.
    pub fn spend<R>(&self, draw: impl FnOnce(array::Key) -> R) -> PyResult<R> {
        self.0.use_as(Use::Spent, |key| guarded(|| draw(key)))
    }

    pub fn draw(&self, sampler: impl FnOnce(array::Key) -> Array) -> PyResult<Value> {
        self.spend(sampler).map(Value)
    }
}

/// The key of an integer `seed`, which may be traced.
#[pyfunction]
fn key(seed: &Bound<'_, PyAny>) -> PyResult<Key> {
    if !seed.is_exact_instance_of::<Value>() {
        // JAX reads a negative seed as a 32-bit integer.
        let seed = match (seed.extract::<i32>(), seed.extract::<i64>()) {
            (Ok(narrow), _) => u64::from(narrow as u32),
            (_, Ok(wide)) => wide as u64,
            _ => seed.extract()?,
        };
        return Ok(array::Key::new(seed).into());
    }
    let seed = to_array(seed)?;
    if seed.ndim() > 0 || !seed.dtype().is_integer() {
        return Err(type_error(format!(
            "key: the seed must be one integer, not {}{:?}; `vmap` makes several keys",
            seed.dtype(),
            seed.shape()
        )));
    }
    guarded(|| {
        let high = if seed.dtype().size() == 8 { &seed >> 32 } else { seed.zeros_like() };
        array::Key::from_array(Array::stack(&[high, seed], 0).astype(DType::U32)).into()
    })
}

/// The words of a key or of a batch of keys, as `uint32[..., 2]`.
#[pyfunction]
fn key_data(keys: KeyLike) -> Value {
    Value(keys.0.words)
}

/// The keys with these words, as `key_data` gives them.
#[pyfunction]
fn wrap_key_data(key_bits_array: KeyLike) -> Key {
    clone(key_bits_array)
}

/// An unused copy of a key, for drawing the same numbers again on purpose.
#[pyfunction]
fn clone(key: KeyLike) -> Key {
    array::Key::from_array(key.0.words).into()
}

/// A batch of `num` new keys in place of `key`. `num` may be a shape.
#[pyfunction]
#[pyo3(signature = (key, num = None), text_signature = "(key, num=2)")]
fn split(key: KeyLike, num: Option<Shape>) -> PyResult<Key> {
    let shape = num.as_ref().map_or(&[2][..], Shape::as_ref);
    let count = shape.iter().fold(1usize, |count, &length| count.saturating_mul(length));
    key.spend(|key| {
        let words = key.split_batch(count).into_array();
        array::Key::from_array(words.reshape([shape, &[2]].concat())).into()
    })
}

/// The key for the integer `data`. `key` may be folded again with other numbers, but can no longer
/// be split or drawn from.
#[pyfunction]
fn fold_in(key: KeyLike, data: Term) -> PyResult<Key> {
    key.0.use_as(Use::Folded, |key| guarded(|| key.fold_in(data).into()))
}

/// Unsigned integers with every bit random, which are `uint32` by default.
#[pyfunction]
#[pyo3(
    signature = (key, shape = Shape::default(), dtype = None),
    text_signature = "(key, shape=(), dtype=None)"
)]
fn bits(key: KeyLike, shape: Shape, dtype: Option<ElementType>) -> PyResult<Value> {
    key.draw(|key| random::bits_as(key, shape, dtype_or(dtype, DType::U32)))
}

/// Floats from `minval` up to `maxval`, which broadcast to `shape`.
#[pyfunction]
#[pyo3(
    signature = (
        key, shape = Shape::default(), dtype = None,
        minval = Term::number(0.0), maxval = Term::number(1.0),
    ),
    text_signature = "(key, shape=(), dtype=None, minval=0.0, maxval=1.0)"
)]
fn uniform(
    key: KeyLike,
    shape: Shape,
    dtype: Option<ElementType>,
    minval: Term,
    maxval: Term,
) -> PyResult<Value> {
    key.draw(|key| random::uniform_as(key, shape, minval, maxval, dtype_or(dtype, DType::F32)))
}

/// Standard normal floats.
#[pyfunction]
#[pyo3(
    signature = (key, shape = Shape::default(), dtype = None),
    text_signature = "(key, shape=(), dtype=None)"
)]
fn normal(key: KeyLike, shape: Shape, dtype: Option<ElementType>) -> PyResult<Value> {
    key.draw(|key| random::normal_as(key, shape, dtype_or(dtype, DType::F32)))
}

/// Refuses a `dtype` other than `float32`.
fn only_f32(operation: &str, dtype: Option<ElementType>) -> PyResult<()> {
    match dtype_or(dtype, DType::F32) {
        DType::F32 => Ok(()),
        other => {
            Err(value_error(format!("{operation}: it draws float32, not {other}; use `astype`")))
        }
    }
}

/// Standard normal `float32` values between the numbers `lower` and `upper`.
#[pyfunction]
#[pyo3(signature = (key, lower, upper, shape = None, dtype = None))]
fn truncated_normal(
    key: KeyLike,
    lower: f32,
    upper: f32,
    shape: Option<Shape>,
    dtype: Option<ElementType>,
) -> PyResult<Value> {
    only_f32("truncated_normal", dtype)?;
    key.draw(|key| random::truncated_normal(key, shape.unwrap_or_default(), lower, upper))
}

/// Exponential `float32` values with a mean of 1.
#[pyfunction]
#[pyo3(
    signature = (key, shape = Shape::default(), dtype = None),
    text_signature = "(key, shape=(), dtype=None)"
)]
fn exponential(key: KeyLike, shape: Shape, dtype: Option<ElementType>) -> PyResult<Value> {
    only_f32("exponential", dtype)?;
    key.draw(|key| random::exponential(key, shape))
}

/// Standard Gumbel `float32` values.
#[pyfunction]
#[pyo3(
    signature = (key, shape = Shape::default(), dtype = None),
    text_signature = "(key, shape=(), dtype=None)"
)]
fn gumbel(key: KeyLike, shape: Shape, dtype: Option<ElementType>) -> PyResult<Value> {
    only_f32("gumbel", dtype)?;
    key.draw(|key| random::gumbel(key, shape))
}

/// Integers from `minval` up to but not including `maxval`, which broadcast to `shape`.
#[pyfunction]
#[pyo3(signature = (key, shape, minval, maxval, dtype = None))]
fn randint(
    key: KeyLike,
    shape: Shape,
    minval: Term,
    maxval: Term,
    dtype: Option<ElementType>,
) -> PyResult<Value> {
    key.draw(|key| random::randint_as(key, shape, minval, maxval, dtype_or(dtype, DType::I32)))
}

/// Flags that are true with probability `p`. By default they have the shape of `p`.
#[pyfunction]
#[pyo3(
    signature = (key, p = Term::number(0.5), shape = None),
    text_signature = "(key, p=0.5, shape=None)"
)]
fn bernoulli(key: KeyLike, p: Term, shape: Option<Shape>) -> PyResult<Value> {
    let shape = shape.unwrap_or_else(|| Shape(p.shape().into()));
    key.draw(|key| random::bernoulli(key, shape, p))
}

/// Classes with the probabilities `softmax(logits)` along `axis`. The other axes broadcast to
/// `shape`.
#[pyfunction]
#[pyo3(
    signature = (key, logits, axis = -1, shape = None),
    text_signature = "(key, logits, axis=-1, shape=None)"
)]
fn categorical(
    key: KeyLike,
    logits: ArrayLike,
    axis: i64,
    shape: Option<Shape>,
) -> PyResult<Value> {
    key.draw(|key| draw_classes(key, shape.as_ref().map(Shape::as_ref), &logits.0, axis))
}

/// The number in `array`, if it is a scalar and so stands for `arange` of that number.
fn count_in(array: &Array) -> PyResult<Option<usize>> {
    if array.ndim() > 0 {
        return Ok(None);
    }
    require_values(array, "the number of items decides the draw, so it must be known")?;
    Python::attach(|py| Ok(Some(Bound::new(py, Value(array.clone()))?.extract::<Count>()?.0)))
}

/// `x` in a random order along `axis`, or the integers below the integer `x`. With `independent`,
/// each line has an order of its own.
#[pyfunction]
#[pyo3(signature = (key, x, axis = 0, independent = false))]
fn permutation(key: KeyLike, x: ArrayLike, axis: i64, independent: bool) -> PyResult<Value> {
    let count = count_in(&x.0)?;
    key.draw(|key| match count {
        Some(count) => {
            array::resolve_axis("permutation", axis, &[count]);
            random::permutation(key, count)
        }
        None if independent => random::shuffle_independently(key, &x.0, axis),
        None => random::shuffle(key, &x.0, axis),
    })
}

/// `shape` draws from the rows of `a`, or from the integers below the integer `a`. `p` holds their
/// weights.
#[pyfunction]
#[pyo3(
    signature = (key, a, shape = Shape::default(), replace = true, p = None),
    text_signature = "(key, a, shape=(), replace=True, p=None)"
)]
fn choice(
    key: KeyLike,
    a: ArrayLike,
    shape: Shape,
    replace: bool,
    p: Option<ArrayLike>,
) -> PyResult<Value> {
    let count = count_in(&a.0)?;
    key.draw(|key| {
        let population = count.map_or_else(|| Population::from(&a.0), Population::from);
        draw_items(key, &shape.0, population, p.map(|weights| weights.0), replace)
    })
}

export!(
    key,
    key_data,
    wrap_key_data,
    clone,
    split,
    fold_in,
    bits,
    uniform,
    normal,
    truncated_normal,
    exponential,
    gumbel,
    randint,
    bernoulli,
    categorical,
    permutation,
    choice
);
