//! Functions of two operands, which the operators of arrays use too.

use std::convert::identity;

use keyfold::array::{Array, DType, inexact, where_};
use pyo3::prelude::*;

use crate::array::Value;
use crate::array::convert::{Term, promoted};
use crate::array::errors::made;

pub type Binary = fn(Term, Term) -> Array;

/// Makes a Rust and a Python function from each expression of an array `x` and a term `y`. If the
/// left operand is a number, it gets the `$working` form of the operands' common type.
macro_rules! functions {
    ($($(#[$doc:meta])* $name:ident $working:ident |$x:ident, $y:ident| $result:expr;)*) => {
        $(
            #[inline]
            pub fn $name(left: Term, $y: Term) -> Array {
                let $x = left.beside(&$y, $working);
                $result
            }
        )*

        mod python {
            use super::{Term, Value, made};
            use pyo3::prelude::*;

            $(
                $(#[$doc])*
                #[pyfunction]
                #[pyo3(signature = (x, y, /))]
                fn $name(x: Term, y: Term) -> PyResult<Value> {
                    made(|| super::$name(x, y))
                }
            )*

            export!($($name),*);
        }
    };
}

fn boolean(_: DType) -> DType {
    DType::Bool
}

fn truth(term: Term) -> Array {
    term.beside(&Term::number(false), boolean).astype(DType::Bool)
}

/// Both operands as floats of one type.
fn floats(x: Array, y: Term) -> [Array; 2] {
    let both = promoted(vec![Term::Array(x), y]);
    [both[0].to_float(), both[1].to_float()]
}

fn log_of_exponentials([x, y]: [Array; 2]) -> Array {
    // `maximum` and `abs` would not give each operand half of the gradient where they are equal.
    let is_first_larger = x.greater_equal(&y);
    let larger = where_(&is_first_larger, &x, &y);
    let gap = where_(is_first_larger, &y, &x) - &larger;
    where_(gap.isnan(), x + y, larger + gap.exp().log1p())
}

fn length([x, y]: [Array; 2]) -> Array {
    assert!(!x.dtype().is_complex(), "hypot: {} is not a type that it takes", x.dtype());
    x.hypot(&y)
}

functions! {
    /// `x + y`.
    add identity |x, y| x + y;
    /// `x - y`.
    subtract identity |x, y| x - y;
    /// `x * y`.
    multiply identity |x, y| x * y;
    /// `x / y`, as floats.
    divide inexact |x, y| x / y;
    /// `x // y`, the quotient rounded down.
    floor_divide identity |x, y| x.floor_divide(y);
    /// `x % y`, which has the sign of `y`.
    remainder identity |x, y| x % y;
    /// `x ** y`.
    power identity |x, y| x.power(y);
    /// `x @ y`, the product of matrices or vectors. The leading axes broadcast.
    matmul identity |x, y| x.matmul(&y.beside(&Term::number(false), identity));
    /// The larger of each pair, or NaN if either is NaN.
    maximum identity |x, y| x.maximum(y);
    /// The smaller of each pair, or NaN if either is NaN.
    minimum identity |x, y| x.minimum(y);
    /// The angle of each point whose vertical coordinate is `x` and whose horizontal one is `y`.
    arctan2 inexact |x, y| x.arctan2(y);
    /// `sqrt(x**2 + y**2)`, with no overflow.
    hypot inexact |x, y| length(floats(x, y));
    /// `log(exp(x) + exp(y))`, with no overflow.
    logaddexp inexact |x, y| log_of_exponentials(floats(x, y));
    /// `x == y`.
    equal identity |x, y| x.equal(y);
    /// `x != y`.
    not_equal identity |x, y| x.not_equal(y);
    /// `x < y`.
    less identity |x, y| x.less(y);
    /// `x <= y`.
    less_equal identity |x, y| x.less_equal(y);
    /// `x > y`.
    greater identity |x, y| x.greater(y);
    /// `x >= y`.
    greater_equal identity |x, y| x.greater_equal(y);
    /// Whether neither element of each pair is zero.
    logical_and boolean |x, y| x.astype(DType::Bool) & truth(y);
    /// Whether either element of each pair is not zero.
    logical_or boolean |x, y| x.astype(DType::Bool) | truth(y);
    /// Whether exactly one element of each pair is not zero.
    logical_xor boolean |x, y| x.astype(DType::Bool) ^ truth(y);
    /// `x & y`.
    bitwise_and identity |x, y| x & y;
    /// `x | y`.
    bitwise_or identity |x, y| x | y;
    /// `x ^ y`.
    bitwise_xor identity |x, y| x ^ y;
    /// `x << y`.
    left_shift identity |x, y| x << y;
    /// `x >> y`.
    right_shift identity |x, y| x >> y;
}

fn are_close(a: Term, b: Term, rtol: f64, atol: f64, equal_nan: bool) -> Array {
    let [x, y] = floats(a.beside(&b, inexact), b);
    let is_near = (&x - &y).abs().less_equal(atol + rtol * y.abs()) & y.isfinite();
    is_near | x.equal(&y) | (x.isnan() & y.isnan() & equal_nan)
}

/// Whether each pair differs by at most `atol + rtol * abs(b)`.
#[pyfunction]
#[pyo3(signature = (a, b, rtol = 1e-5, atol = 1e-8, equal_nan = false))]
fn isclose(a: Term, b: Term, rtol: f64, atol: f64, equal_nan: bool) -> PyResult<Value> {
    made(|| are_close(a, b, rtol, atol, equal_nan))
}

/// Whether `isclose` holds for all pairs.
#[pyfunction]
#[pyo3(signature = (a, b, rtol = 1e-5, atol = 1e-8, equal_nan = false))]
fn allclose(a: Term, b: Term, rtol: f64, atol: f64, equal_nan: bool) -> PyResult<Value> {
    made(|| are_close(a, b, rtol, atol, equal_nan).all())
}

/// Whether two arrays have the same shape and equal elements.
#[pyfunction]
fn array_equal(a1: Term, a2: Term) -> PyResult<Value> {
    made(|| if a1.shape() == a2.shape() { equal(a1, a2).all() } else { Array::from(false) })
}

use python::define as define_operators;
export!(isclose, allclose, array_equal; define_operators);
