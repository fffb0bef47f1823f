//! Samplers of integers, permutations and choices.

use keyfold_backend::DType;
use keyfold_kernels::Words;

use super::continuous::{gumbel_as, unit};
use super::{Key, draw, gumbel, uniform, with_key};
use crate::axes::{broadcast_shapes, resolve_axis};
use crate::operand::{check_fits, inexact, integer_range, result_type};
use crate::{Array, Length, Operand, Side, where_};

/// Random `u32`.
///
/// ```
/// # use keyfold_array::prelude::*;
/// assert_eq!(random::bits(Key::new(42), [1]), Array::from([2098992034u32]));
/// ```
#[track_caller]
pub fn bits(key: Key, shape: impl AsRef<[usize]>) -> Array {
    bits_as(key, shape, DType::U32)
}

/// Like [`bits`], of any unsigned type.
#[track_caller]
pub fn bits_as(key: Key, shape: impl AsRef<[usize]>, dtype: DType) -> Array {
    assert!(dtype.is_unsigned(), "bits: the type must be unsigned, not {dtype}");
    draw("bits", key, shape.as_ref(), [], dtype, |key, [], shape, dtype| {
        let count = shape.iter().product();
        if dtype != DType::U64 {
            return key.blocks("bits", count, Words::Mixed).reshape(shape).astype(dtype);
        }
        let words = key.blocks("bits", count, Words::Both).astype(dtype).split(2, 1);
        (&words[0] << 32 | &words[1]).reshape(shape)
    })
}

/// `i32` from `low` up to but not including `high`, which broadcast to `shape`. An empty range
/// gives `low`.
///
/// ```
/// # use keyfold_array::prelude::*;
/// assert_eq!(random::randint(Key::new(42), [4], 0, 10), Array::from([4, 4, 1, 9]));
/// ```
#[track_caller]
pub fn randint(
    key: Key,
    shape: impl AsRef<[usize]>,
    low: impl Into<Operand>,
    high: impl Into<Operand>,
) -> Array {
    randint_as(key, shape, low, high, DType::I32)
}

/// Like [`randint`], of any integer type. For a narrow type, the range is cut to what the type
/// holds.
#[track_caller]
pub fn randint_as(
    key: Key,
    shape: impl AsRef<[usize]>,
    low: impl Into<Operand>,
    high: impl Into<Operand>,
    dtype: DType,
) -> Array {
    assert!(dtype.is_integer(), "randint: it draws integers, not {dtype}");
    let shape = shape.as_ref();
    let drawn = if dtype.size() < 4 { DType::I32 } else { dtype };
    let bounds = [integer_bound(low.into(), drawn, &key), integer_bound(high.into(), drawn, &key)];
    draw("randint", key, shape, bounds, dtype, |key, [mut low, mut high], shape, dtype| {
        let drawn = low.dtype();
        if drawn != dtype {
            let (least, greatest) = integer_range(dtype);
            low = low.clip(least as i32, greatest as i32);
            high = high.minimum(greatest as i32 + 1);
        }
        let word = if drawn.size() == 8 { DType::U64 } else { DType::U32 };
        let span = where_(high.greater(&low), (high - &low).astype(word), 1);
        // Two words reduced modulo the span leave a bias too small to see.
        let [upper, lower] =
            key.split().map(|key| bits_as(key, shape, word).truncated_remainder(&span));
        let base = span.scalar_as(1u64 << (4 * word.size()), word).truncated_remainder(&span);
        let offset =
            (upper * base.square().truncated_remainder(&span) + lower).truncated_remainder(&span);
        (low + offset.astype(drawn)).astype(dtype)
    })
}

#[track_caller]
fn integer_bound(bound: Operand, dtype: DType, key: &Key) -> Array {
    match bound.array() {
        Some(array) if array.dtype().is_integer() => array.saturate_cast(dtype),
        None if bound.integer().is_some() => bound.into_array("randint", dtype, key.device()),
        _ => panic!("randint: the bounds must be integers"),
    }
}

/// `true` with the given `probability`, which broadcasts to `shape`.
///
/// ```
/// # use keyfold_array::prelude::*;
/// let flips = random::bernoulli(Key::new(0), [2], Array::from([0.0, 1.0]));
/// assert_eq!(flips, Array::from([false, true]));
/// ```
#[track_caller]
pub fn bernoulli(key: Key, shape: impl AsRef<[usize]>, probability: impl Into<Operand>) -> Array {
    let probability = probability.into();
    let dtype = inexact(result_type(std::slice::from_ref(&probability)));
    let probability = probability.into_array("bernoulli", dtype, key.device());
    draw("bernoulli", key, shape.as_ref(), [probability], (), |key, [probability], shape, ()| {
        unit(key, shape, probability.dtype()).less(probability)
    })
}

/// Draws an `i32` class, `[...]`, for each row of logits, `[..., classes]`, with probabilities
/// `softmax(logits)`.
///
/// ```
/// # use keyfold_array::prelude::*;
/// let logits = Array::from([[0.0, f64::NEG_INFINITY], [-99.0, 99.0]]);
/// assert_eq!(random::categorical(Key::new(0), &logits), Array::from([0, 1]));
/// ```
#[track_caller]
pub fn categorical(key: Key, logits: &Array) -> Array {
    let axis = resolve_axis("categorical", -1, logits.shape());
    categorical_with(key, &logits.shape()[..axis], logits, axis)
}

/// Like [`categorical`], with the classes along `axis`. The logits' other axes broadcast to
/// `shape`.
#[track_caller]
pub fn categorical_with(
    key: Key,
    shape: impl AsRef<[usize]>,
    logits: &Array,
    axis: impl Length,
) -> Array {
    let shape = shape.as_ref();
    let axis = resolve_axis("categorical", axis, logits.shape());
    let mut batch = logits.shape().to_vec();
    let classes = batch.remove(axis);
    assert!(
        classes > 0 && broadcast_shapes(&[&batch, shape]).is_ok_and(|common| common[..] == *shape),
        "categorical: logits of shape {:?}, with the classes along axis {axis}, cannot give \
         {shape:?}",
        logits.shape()
    );
    let mut noise_shape = shape.to_vec();
    let axis = axis + shape.len() - batch.len();
    noise_shape.insert(axis, classes);
    with_key(
        "categorical",
        key,
        &noise_shape,
        [logits.to_float()],
        axis,
        |key, [logits], shape, axis| {
            (gumbel_as(key, shape, logits.dtype()) + logits).argmax_axis(axis)
        },
    )
}

/// `0..len` in random order, as `i32`.
///
/// ```
/// # use keyfold_array::prelude::*;
/// assert_eq!(random::permutation(Key::new(0), 5).sort(0), Array::arange(5));
/// ```
#[track_caller]
pub fn permutation(key: Key, len: usize) -> Array {
    draw("permutation", key, &[len], [], (), |key, [], shape, ()| random_orders(key, shape, 0))
}

/// The entries along `axis` in random order.
///
/// ```
/// # use keyfold_array::prelude::*;
/// let rows = random::shuffle(Key::new(0), &Array::from([[1, 1], [2, 2], [3, 3]]), 0);
/// assert_eq!(rows.get(s![.., 0]), rows.get(s![.., 1]));
/// ```
#[track_caller]
pub fn shuffle(key: Key, array: &Array, axis: impl Length) -> Array {
    let axis = resolve_axis("shuffle", axis, array.shape());
    array.take_with(&permutation(key, array.shape()[axis]), axis, crate::OutOfBounds::Clip)
}

/// Like [`shuffle`], with an order of its own for each line along `axis`.
#[track_caller]
pub fn shuffle_independently(key: Key, array: &Array, axis: impl Length) -> Array {
    let axis = resolve_axis("shuffle", axis, array.shape());
    with_key("shuffle", key, array.shape(), [array.clone()], axis, |key, [array], shape, axis| {
        array.pick_along(&random_orders(key, shape, axis), axis)
    })
}

/// Sorts by random words, in enough rounds that ties among the words leave no bias.
fn random_orders(mut key: Key, shape: &[usize], axis: usize) -> Array {
    let size = shape.iter().product::<usize>().max(1);
    let rounds = (3.0 * libm::log(size as f64) / libm::log(u32::MAX.into())).ceil() as usize;
    let orders = (0..rounds).map(|_| bits(key.fresh(), shape).argsort(axis));
    let composed = orders.reduce(|earlier, later| earlier.pick_along(&later, axis));
    composed.unwrap_or_else(|| Array::zeros_as(shape, DType::I32))
}

/// Whether an item can be drawn twice.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Replacement {
    /// An item can be drawn again, so the draws are independent.
    #[default]
    With,
    /// Each item is drawn at most once.
    Without,
}

/// What [`choice`] draws from: the integers `0..n` for a `usize`, or the rows of an array.
#[derive(Clone, Debug)]
pub struct Population {
    len: usize,
    rows: Option<Array>,
}

impl From<usize> for Population {
    fn from(len: usize) -> Self {
        Self { len, rows: None }
    }
}

impl From<&Array> for Population {
    #[track_caller]
    fn from(rows: &Array) -> Self {
        Self {
            len: rows.shape()[resolve_axis("choice", 0, rows.shape())],
            rows: Some(rows.clone()),
        }
    }
}

impl Population {
    #[track_caller]
    fn count_draws(&self, shape: &[usize], replacement: Replacement) -> usize {
        let count = shape.iter().product();
        assert!(self.len > 0 || count == 0, "choice: there is nothing to choose from");
        assert!(
            replacement == Replacement::With || count <= self.len,
            "choice: {count} draws without replacement need as many things, not {}",
            self.len
        );
        check_fits("choice", keyfold_backend::Scalar::Unsigned(self.len as u64), DType::I32);
        count
    }

    #[track_caller]
    fn at(self, positions: Array) -> Array {
        match self.rows {
            Some(rows) => rows.get(positions),
            None => positions,
        }
    }
}

/// An array of `shape` draws from `population`, whose items are equally probable.
///
/// ```
/// # use keyfold_array::{prelude::*, random::Replacement};
/// let hand = random::choice(Key::new(0), [3], &Array::from([7, 8, 9]), Replacement::Without);
/// assert_eq!(hand.sort(0), Array::from([7, 8, 9]));
/// ```
#[track_caller]
pub fn choice(
    key: Key,
    shape: impl AsRef<[usize]>,
    population: impl Into<Population>,
    replacement: Replacement,
) -> Array {
    let shape = shape.as_ref();
    let population = population.into();
    let count = population.count_draws(shape, replacement);
    let positions = match replacement {
        Replacement::With => randint(key, shape, 0, population.len),
        Replacement::Without => permutation(key, population.len).get(..count).reshape(shape),
    };
    population.at(positions)
}

/// Like [`choice`], with probabilities in proportion to a vector of `weights`.
///
/// ```
/// # use keyfold_array::{prelude::*, random::Replacement};
/// let weights = Array::from([0.0, 3.0, 0.0]);
/// let drawn = random::weighted_choice(Key::new(0), [2], 3, &weights, Replacement::With);
/// assert_eq!(drawn, Array::from([1, 1]));
/// ```
#[track_caller]
pub fn weighted_choice(
    key: Key,
    shape: impl AsRef<[usize]>,
    population: impl Into<Population>,
    weights: &Array,
    replacement: Replacement,
) -> Array {
    let shape = shape.as_ref();
    let population = population.into();
    population.count_draws(shape, replacement);
    let len = population.len;
    assert!(
        weights.shape() == [len],
        "choice: {len} things need as many weights, not {}",
        weights.ty
    );
    let weights = [weights.astype(DType::F32)];
    let positions = with_key("choice", key, shape, weights, replacement, weighted_positions);
    population.at(positions)
}

fn weighted_positions(
    key: Key,
    [weights]: [Array; 1],
    shape: &[usize],
    replacement: Replacement,
) -> Array {
    let count: usize = shape.iter().product();
    match replacement {
        _ if count == 0 => Array::zeros_as(shape, DType::I32),
        Replacement::With => {
            let totals = weights.cumsum(0);
            totals.searchsorted(totals.get(-1) * (1 - uniform(key, shape)), Side::Left)
        }
        Replacement::Without => {
            let scores = gumbel(key, weights.shape()) + weights.log();
            scores.argsort_descending(0).get(..count).reshape(shape)
        }
    }
}
