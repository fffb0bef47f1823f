//! Samplers of floats.

use std::f64::consts::SQRT_2;

use keyfold_backend::DType;

use super::{Key, bits_as, draw};
use crate::operand::{inexact, result_type};
use crate::{Array, Operand, device_put};

/// `f32` from 0 up to but not including 1.
///
/// ```
/// # use keyfold_array::prelude::*;
/// assert_eq!(random::uniform(Key::new(42), []), Array::from(0.48870957));
/// ```
#[track_caller]
pub fn uniform(key: Key, shape: impl AsRef<[usize]>) -> Array {
    draw("uniform", key, shape.as_ref(), [], (), |key, [], shape, ()| unit(key, shape, DType::F32))
}

/// `f32` from `low` up to `high`, which broadcast to `shape`.
///
/// ```
/// # use keyfold_array::prelude::*;
/// let x = random::uniform_between(Key::new(0), [100, 2], Array::from([0.0, 5.0]), 6.0);
/// assert!(x.get(s![.., 1]).min().item::<f32>() >= 5.0);
/// ```
#[track_caller]
pub fn uniform_between(
    key: Key,
    shape: impl AsRef<[usize]>,
    low: impl Into<Operand>,
    high: impl Into<Operand>,
) -> Array {
    uniform_as(key, shape, low, high, DType::F32)
}

/// Like [`uniform_between`], of any float type.
#[track_caller]
pub fn uniform_as(
    key: Key,
    shape: impl AsRef<[usize]>,
    low: impl Into<Operand>,
    high: impl Into<Operand>,
    dtype: DType,
) -> Array {
    check_float("uniform", dtype);
    let shape = shape.as_ref();
    let bounds =
        [low.into(), high.into()].map(|bound| bound.into_array("uniform", dtype, key.device()));
    draw("uniform", key, shape, bounds, dtype, |key, [low, high], shape, dtype| {
        unit(key, shape, dtype).mul_add(high - &low, &low).maximum(low)
    })
}

/// Like [`uniform`], in the shape, float type and device of `like`.
#[track_caller]
pub fn uniform_like(key: Key, like: &Array) -> Array {
    uniform_as(device_put(&key, like.device()), like.shape(), 0, 1, like.dtype())
}

/// The number of bits after the leading 1 in a float of this type.
fn mantissa_bits(dtype: DType) -> u32 {
    match dtype {
        DType::BF16 => 7,
        DType::F16 => 10,
        DType::F32 => 23,
        _ => 52,
    }
}

/// Draws each multiple of the type's epsilon below 1 with equal probability.
pub(super) fn unit(key: Key, shape: &[usize], dtype: DType) -> Array {
    let (word, integer) = match dtype {
        DType::BF16 => (DType::U8, DType::U8),
        DType::F16 => (DType::U16, DType::U16),
        DType::F32 => (DType::U32, DType::I32),
        _ => (DType::U64, DType::I64),
    };
    let kept = mantissa_bits(dtype);
    let mantissa = bits_as(key, shape, word) >> (8 * word.size() as u32 - kept);
    // Processors convert signed integers faster, and these are never negative.
    mantissa.astype(integer).astype(dtype) * (1.0 / (1u64 << kept) as f64)
}

/// Standard normal `f32`.
///
/// ```
/// # use keyfold_array::prelude::*;
/// assert_eq!(random::normal(Key::new(42), []), Array::from(-0.028304616));
/// ```
#[track_caller]
pub fn normal(key: Key, shape: impl AsRef<[usize]>) -> Array {
    normal_as(key, shape, DType::F32)
}

/// Like [`normal`], of any float type.
#[track_caller]
pub fn normal_as(key: Key, shape: impl AsRef<[usize]>, dtype: DType) -> Array {
    check_float("normal", dtype);
    draw("normal", key, shape.as_ref(), [], dtype, |key, [], shape, dtype| {
        let above_minus_one = 1.0 / (2u64 << mantissa_bits(dtype)) as f64 - 1.0;
        // The span up to 1 rounds to 2, so the product is exact and needs no fusing.
        (unit(key, shape, dtype) * 2 + above_minus_one).erfinv() * SQRT_2
    })
}

/// Like [`normal`], in the shape, float type and device of `like`.
#[track_caller]
pub fn normal_like(key: Key, like: &Array) -> Array {
    normal_as(device_put(&key, like.device()), like.shape(), like.dtype())
}

/// `mean + std_dev * normal`, where both parameters broadcast to `shape` and have gradients.
///
/// ```
/// # use keyfold_array::prelude::*;
/// let x = random::normal_with(Key::new(0), [1000, 2], Array::from([0.0, 10.0]), 0.1);
/// assert!((x.mean_axis(0).get(1).item::<f32>() - 10.0).abs() < 0.02);
/// ```
#[track_caller]
pub fn normal_with(
    key: Key,
    shape: impl AsRef<[usize]>,
    mean: impl Into<Operand>,
    std_dev: impl Into<Operand>,
) -> Array {
    let shape = shape.as_ref();
    let moments = [mean.into(), std_dev.into()];
    let dtype = inexact(result_type(&moments));
    let moments = moments.map(|moment| moment.into_array("normal", dtype, key.device()));
    draw("normal", key, shape, moments, dtype, |key, [mean, std_dev], shape, dtype| {
        mean + std_dev * normal_as(key, shape, dtype)
    })
}

/// Standard normal `f32`, truncated to lie strictly between `low` and `high`.
///
/// ```
/// # use keyfold_array::prelude::*;
/// let x = random::truncated_normal(Key::new(0), [100], -2.0, 2.0);
/// assert!(x.abs().max().item::<f32>() < 2.0);
/// ```
#[track_caller]
pub fn truncated_normal(key: Key, shape: impl AsRef<[usize]>, low: f32, high: f32) -> Array {
    assert!(low < high, "truncated_normal: nothing lies between {low} and {high}");
    let bits = [low, high].map(f32::to_bits);
    draw("truncated_normal", key, shape.as_ref(), [], bits, |key, [], shape, bits| {
        let [low, high] = bits.map(f32::from_bits);
        let [from, to] = [low, high].map(|bound| libm::erff(bound / SQRT_2 as f32));
        // An open end must stay short of the pole of `erfinv`, or extreme bits would be infinite.
        let edge = 1f32.next_down();
        let within = uniform_between(key, shape, from, to).clip(-edge, edge);
        (within.erfinv() * SQRT_2).clip(low.next_up(), high.next_down())
    })
}

/// Exponential `f32` with mean 1.
///
/// ```
/// # use keyfold_array::prelude::*;
/// assert!(random::exponential(Key::new(0), [100]).min().item::<f32>() >= 0.0);
/// ```
#[track_caller]
pub fn exponential(key: Key, shape: impl AsRef<[usize]>) -> Array {
    draw("exponential", key, shape.as_ref(), [], (), |key, [], shape, ()| {
        -(-uniform(key, shape)).log1p()
    })
}

/// Standard Gumbel `f32`.
///
/// ```
/// # use keyfold_array::prelude::*;
/// assert!(random::gumbel(Key::new(0), [100]).isfinite().all().item::<bool>());
/// ```
#[track_caller]
pub fn gumbel(key: Key, shape: impl AsRef<[usize]>) -> Array {
    draw("gumbel", key, shape.as_ref(), [], (), |key, [], shape, ()| {
        gumbel_as(key, shape, DType::F32)
    })
}

pub(super) fn gumbel_as(key: Key, shape: &[usize], dtype: DType) -> Array {
    let least_normal = match dtype {
        DType::F16 => keyfold_backend::f16::MIN_POSITIVE.to_f64(),
        DType::F64 => f64::MIN_POSITIVE,
        _ => f32::MIN_POSITIVE.into(),
    };
    -(-(unit(key, shape, dtype) + least_normal).log()).log()
}

#[track_caller]
fn check_float(operation: &str, dtype: DType) {
    assert!(
        dtype.is_float(),
        "{operation}: it draws floats, not {dtype}; `randint` draws integers"
    );
}
