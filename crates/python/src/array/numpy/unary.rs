//! Functions of each element of one array.

use std::f64::consts::{LN_2, LOG10_E, PI};

use keyfold::array::{Array, DType, where_};
use pyo3::prelude::*;

use crate::array::Value;
use crate::array::convert::{ArrayLike, Term};
use crate::array::errors::made;

/// `sqrt(1 - x^2)`, in a form that stays accurate near 1.
fn complement(x: &Array) -> Array {
    ((1 - x) * (1 + x)).sqrt()
}

fn inverse_sinh(x: &Array) -> Array {
    let size = x.abs();
    let result = (&size + &size * (&size / (1 + size.hypot(&size.ones_like())))).log1p();
    where_(x.isinf(), x, where_(x.less(0), -&result, &result))
}

fn inverse_cosh(x: &Array) -> Array {
    let excess = x - 1;
    (excess.sqrt() * (x + 1).sqrt() + excess).log1p()
}

/// The array as real floats, for a formula that does not hold for complex numbers.
fn real_floats(operation: &str, x: &Array) -> Array {
    assert!(!x.dtype().is_complex(), "{operation}: {} is not a type that it takes", x.dtype());
    x.to_float()
}

functions_of_one_array! {
    define_plain:
    /// `-x`.
    negative |x| -x;
    /// `+x`.
    positive |x| x;
    /// The magnitude of each element.
    abs |x| x.abs();
    /// -1, 0 or 1 by each element's sign.
    sign |x| x.sign();
    /// The square root.
    sqrt |x| x.sqrt();
    /// Each element times itself.
    square |x| x.square();
    /// `1 / x`.
    reciprocal |x| 1 / x;
    /// `e` to the power of each element.
    exp |x| x.exp();
    /// 2 to the power of each element.
    exp2 |x| x.to_float().full_like(2).power(x.to_float());
    /// `exp(x) - 1`, accurate near 0.
    expm1 |x| x.expm1();
    /// The natural logarithm.
    log |x| x.log();
    /// The logarithm to base 2.
    log2 |x| x.log() / LN_2;
    /// The logarithm to base 10.
    log10 |x| x.log() * LOG10_E;
    /// `log(1 + x)`, accurate near 0.
    log1p |x| x.log1p();
    /// The sine, of radians.
    sin |x| x.sin();
    /// The cosine, of radians.
    cos |x| x.cos();
    /// The tangent, of radians.
    tan |x| x.sin() / x.cos();
    /// The inverse of `sin`.
    arcsin |x| x.arctan2(complement(&real_floats("arcsin", &x)));
    /// The inverse of `cos`.
    arccos |x| complement(&real_floats("arccos", &x)).arctan2(&x);
    /// The inverse of `tan`.
    arctan |x| real_floats("arctan", &x).arctan2(1);
    /// The hyperbolic sine.
    sinh |x| (x.expm1() - (-x.to_float()).expm1()) * 0.5;
    /// The hyperbolic cosine.
    cosh |x| (x.exp() + (-x.to_float()).exp()) * 0.5;
    /// The hyperbolic tangent.
    tanh |x| x.tanh();
    /// The inverse of `sinh`.
    arcsinh |x| inverse_sinh(&real_floats("arcsinh", &x));
    /// The inverse of `cosh`.
    arccosh |x| inverse_cosh(&real_floats("arccosh", &x));
    /// The inverse of `tanh`.
    arctanh |x| (x.log1p() - (-real_floats("arctanh", &x)).log1p()) * 0.5;
    /// Degrees as radians.
    deg2rad |x| x * (PI / 180.0);
    /// Radians as degrees.
    rad2deg |x| x * (180.0 / PI);
    /// Rounded down.
    floor |x| x.floor();
    /// Rounded up.
    ceil |x| x.ceil();
    /// Rounded towards 0.
    trunc |x| where_(x.less(0), x.ceil(), x.floor());
    /// Rounded to the nearest integer, with ties to even, as floats.
    rint |x| x.to_float().round();
    /// Whether each element is NaN.
    isnan |x| x.isnan();
    /// Whether each element is infinite.
    isinf |x| x.isinf();
    /// Whether each element is neither infinite nor NaN.
    isfinite |x| x.isfinite();
    /// Whether each element is zero.
    logical_not |x| x.astype(DType::Bool).logical_not();
    /// `~x`.
    invert |x| !x;
    /// The real parts.
    real |x| x.real();
    /// The imaginary parts.
    imag |x| x.imag();
    /// The complex conjugates.
    conj |x| x.conj();
    /// The angle from the positive real axis, in radians.
    angle |x| x.angle();
}

/// Rounded to `decimals` places, with ties to even.
#[pyfunction]
#[pyo3(signature = (a, decimals = 0))]
fn round(a: ArrayLike, decimals: i32) -> PyResult<Value> {
    made(|| match u32::try_from(decimals) {
        Ok(0) => a.0.round(),
        Ok(decimals) => a.0.round_to(decimals),
        Err(_) => {
            assert!(a.0.dtype().is_inexact(), "round: integers take no negative `decimals`");
            let unit = 10f64.powi(decimals.saturating_neg());
            (&a.0 / unit).round() * unit
        }
    })
}

/// `x` with these numbers in place of NaN and the infinities, which by default become the type's
/// greatest and least finite values.
#[pyfunction]
#[pyo3(signature = (x, *, nan = 0.0, posinf = None, neginf = None))]
fn nan_to_num(
    x: ArrayLike,
    nan: f64,
    posinf: Option<Term>,
    neginf: Option<Term>,
) -> PyResult<Value> {
    let x = x.0;
    made(|| {
        if !x.dtype().is_inexact() {
            return x;
        }
        let greatest = match real_floats("nan_to_num", &x).dtype() {
            DType::F16 => keyfold::array::f16::MAX.to_f64(),
            DType::BF16 => keyfold::array::bf16::MAX.to_f64(),
            DType::F32 => f32::MAX.into(),
            _ => f64::MAX,
        };
        let high = posinf.unwrap_or(Term::number(greatest));
        let low = neginf.unwrap_or(Term::number(-greatest));
        let replaced = where_(x.equal(f64::INFINITY), high, where_(x.isnan(), nan, &x));
        where_(x.equal(f64::NEG_INFINITY), low, replaced).astype(x.dtype())
    })
}

export!(round, nan_to_num; define_plain);
