//! `keyfold.array.nn`: activations, and functions of logits.

pub mod weights;

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use keyfold::array::{Array, DType, where_};
use keyfold::rl::nn::Activation;
use pyo3::prelude::*;

use super::Value;
use super::arguments::{Count, Integers, reduced_axes};
use super::convert::{ArrayLike, Term};
use super::dtypes::{ElementType, dtype_or};
use super::errors::made;
use super::numpy::reduce::masked;

/// ELU, with `alpha` times its negative part.
fn scaled_elu(x: &Array, alpha: Term) -> Array {
    let unit = Activation::Elu.apply(&x.to_float());
    where_(x.greater(0), &unit, &unit * alpha)
}

/// The constants that make activations normalise themselves (Klambauer et al. 2017,
/// arXiv:1706.02515).
const SELU_ALPHA: f64 = 1.673_263_242_354_377_2;
const SELU_SCALE: f64 = 1.050_700_987_355_480_5;

functions_of_one_array! {
    define_plain:
    /// `max(x, 0)`. Its gradient at 0 is 0.
    relu |x| x.relu();
    /// `relu`, limited to at most 6.
    relu6 |x| where_(x.greater_equal(6), 6, x.relu());
    /// `1 / (1 + exp(-x))`.
    sigmoid |x| x.sigmoid();
    /// `log(1 + exp(x))`.
    softplus |x| x.softplus();
    /// `log(sigmoid(x))`, which stays accurate for a very negative `x`.
    log_sigmoid |x| -(-x.to_float()).softplus();
    /// `x * sigmoid(x)`.
    silu |x| Activation::Silu.apply(&x);
    /// The scaled exponential linear unit.
    selu |x| SELU_SCALE * scaled_elu(&x, Term::number(SELU_ALPHA));
    /// `x * tanh(softplus(x))`.
    mish |x| x.softplus().tanh() * x;
    /// `x / (1 + abs(x))`.
    soft_sign |x| &x / (1 + x.abs());
    /// `x`, limited to the range from -1 to 1.
    hard_tanh |x| where_(x.greater(1), 1, where_(x.less(-1), -1, &x));
    /// The hyperbolic tangent.
    tanh |x| x.tanh();
}

/// `x` above 0, and `alpha * (exp(x) - 1)` below.
#[pyfunction]
#[pyo3(signature = (x, alpha = Term::number(1.0)), text_signature = "(x, alpha=1.0)")]
fn elu(x: ArrayLike, alpha: Term) -> PyResult<Value> {
    made(|| scaled_elu(&x.0, alpha))
}

/// `x` from 0 upwards, and `negative_slope * x` below.
#[pyfunction]
#[pyo3(
    signature = (x, negative_slope = Term::number(0.01)),
    text_signature = "(x, negative_slope=0.01)"
)]
fn leaky_relu(x: ArrayLike, negative_slope: Term) -> PyResult<Value> {
    made(|| where_(x.0.greater_equal(0), &x.0, &x.0 * negative_slope))
}

/// `x` times the standard normal distribution function of `x`, which is approximated with `tanh` by
/// default (Hendrycks and Gimpel 2016, arXiv:1606.08415).
#[pyfunction]
#[pyo3(signature = (x, approximate = true))]
fn gelu(x: ArrayLike, approximate: bool) -> PyResult<Value> {
    made(|| {
        let x = x.0.to_float();
        let centred = match approximate {
            true => (FRAC_2_SQRT_PI * FRAC_1_SQRT_2 * (&x + 0.044_715 * x.power(3))).tanh(),
            false => (&x * FRAC_1_SQRT_2).erf(),
        };
        x * (0.5 * (1 + centred))
    })
}

/// Logits that are minus infinity wherever there is a `mask` and it is false.
fn masked_logits(logits: ArrayLike, mask: Option<&ArrayLike>) -> Array {
    masked(logits.0.to_float(), mask, f64::NEG_INFINITY)
}

/// `exp(x)`, scaled to sum to 1 along `axis`. Elements outside the mask `where` get 0.
#[pyfunction]
#[pyo3(
    signature = (x, axis = Some(Integers::one(-1)), r#where = None),
    text_signature = "(x, axis=-1, where=None)"
)]
fn softmax(x: ArrayLike, axis: Option<Integers>, r#where: Option<ArrayLike>) -> PyResult<Value> {
    let axes = reduced_axes(&x.0, axis, false);
    made(|| masked(masked_logits(x, r#where.as_ref()).softmax(axes), r#where.as_ref(), 0))
}

/// The logarithm of `softmax`, which stays accurate for tiny probabilities.
#[pyfunction]
#[pyo3(
    signature = (x, axis = Some(Integers::one(-1)), r#where = None),
    text_signature = "(x, axis=-1, where=None)"
)]
fn log_softmax(
    x: ArrayLike,
    axis: Option<Integers>,
    r#where: Option<ArrayLike>,
) -> PyResult<Value> {
    let axes = reduced_axes(&x.0, axis, false);
    let mask = r#where.as_ref();
    made(|| masked(masked_logits(x, mask).log_softmax(axes), mask, f64::NEG_INFINITY))
}

/// `log(sum(exp(a)))` along `axis`, with no overflow. Only elements `where` a mask is true count.
#[pyfunction]
#[pyo3(signature = (a, axis = None, *, keepdims = false, r#where = None))]
fn logsumexp(
    a: ArrayLike,
    axis: Option<Integers>,
    keepdims: bool,
    r#where: Option<ArrayLike>,
) -> PyResult<Value> {
    let axes = reduced_axes(&a.0, axis, keepdims);
    made(|| masked_logits(a, r#where.as_ref()).logsumexp_axis(axes))
}

/// One-hot vectors along a new `axis`. An index out of range gives zeros.
#[pyfunction]
#[pyo3(
    signature = (x, num_classes, *, dtype = None, axis = -1),
    text_signature = "(x, num_classes, *, dtype=None, axis=-1)"
)]
fn one_hot(
    x: ArrayLike,
    num_classes: Count,
    dtype: Option<ElementType>,
    axis: i64,
) -> PyResult<Value> {
    made(|| x.0.one_hot(num_classes.0).astype(dtype_or(dtype, DType::F32)).moveaxis(-1, axis))
}

/// `(x - mean) / sqrt(variance + epsilon)` along `axis`: layer normalisation without its weights.
#[pyfunction]
#[pyo3(
    signature = (x, axis = -1, *, epsilon = 1e-5),
    text_signature = "(x, axis=-1, *, epsilon=1e-05)"
)]
fn standardize(x: ArrayLike, axis: i64, epsilon: f64) -> PyResult<Value> {
    made(|| x.0.moveaxis(axis, -1).standardize(epsilon).moveaxis(-1, axis))
}

export!(elu, leaky_relu, gelu, softmax, log_softmax, logsumexp, one_hot, standardize; define_plain);
