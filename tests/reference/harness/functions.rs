//! The operations that only the cases in `functions` have.

use keyfold::array::{Axes, PadMode, Side, Triangle};
use keyfold::prelude::*;

use super::array::evaluate;
use super::value::Value;

/// The result of an operation whose `fn` is an expression.
pub fn transform(op: &str, args: &[Value], kwargs: &Value) -> Option<Value> {
    let inputs = || args.iter().map(Value::array).collect::<Vec<_>>();
    let function = |inputs: Vec<Array>| evaluate(&kwargs["fn"], &inputs).array();
    Some(match op {
        "grad" => grad(function)(inputs()).into(),
        "jacobian" => jacobian(function)(inputs()).into(),
        "vmap" => {
            let axes = kwargs["in_axes"].list();
            let axis = |at: usize| axes[at].given().map(Value::integer::<i32>);
            let x = args[0].array();
            let y = args.get(1).map(Value::array);
            let of_row = |(x, y): (Array, Option<Array>)| {
                evaluate(&kwargs["fn"], &[x].into_iter().chain(y).collect::<Vec<_>>())
            };
            vmap_axes(of_row, (axis(0), axis(axes.len() - 1)), 0)((x, y))
        }
        "scan" => {
            let step = |state, row| (function(vec![state, row]), ());
            scan(args[0].array(), args[1].array(), step).0.into()
        }
        "custom_vjp" => {
            let forward = |mut saved: Vec<Array>| {
                let result = function(saved.clone());
                saved.push(result.clone());
                (result, saved)
            };
            let backward = |mut saved: Vec<Array>, cotangent| {
                saved.push(cotangent);
                evaluate(&kwargs["backward"], &saved).arrays()
            };
            custom_vjp(forward, backward)(inputs()).into()
        }
        _ => return None,
    })
}

pub fn apply(op: &str, args: &[Value], kwargs: &Value) -> Option<Value> {
    let x = || args[0].array();
    let is = |name: &str, text: &str| kwargs[name].given().is_some_and(|it| it.text() == text);
    let axes = || {
        let all = || (0..x().ndim() as i64).collect();
        let listed = kwargs["axis"].given().map_or_else(all, Value::integers::<i64>);
        if kwargs["keepdims"].flag() { keepdims(listed) } else { Axes::from(listed) }
    };
    let has_axes = kwargs["axis"].given().is_some();
    let result = match op {
        "item" => return Some(args[0].list()[kwargs["at"].integer::<usize>()].clone()),
        "top_k" => {
            let (values, positions) = x().top_k(kwargs["k"].integer());
            return Some(vec![values, positions].into());
        }
        "einsum" => {
            Array::einsum(args[0].text(), &args[1..].iter().map(Value::array).collect::<Vec<_>>())
        }
        "pad" => pad(&x(), args.get(1), kwargs),
        "tril" => x().tril(kwargs["k"].integer()),
        "triu" => x().triu(kwargs["k"].integer()),
        "searchsorted" => {
            let side = if is("side", "right") { Side::Right } else { Side::Left };
            x().searchsorted(args[1].operand(), side)
        }
        "quantile" if has_axes => x().quantile_axis(args[1].operand(), axes()),
        "quantile" => x().quantile(args[1].operand()),
        "median" if has_axes => x().median_axis(axes()),
        "median" => x().median(),
        "cholesky" => x().cholesky(),
        "solve" => x().solve(&args[1].array()),
        "solve_triangular" => {
            let triangle = if kwargs["lower"].flag() { Triangle::Lower } else { Triangle::Upper };
            x().solve_triangular(&args[1].array(), triangle)
        }
        _ => return None,
    };
    Some(result.into())
}

fn pad(x: &Array, value: Option<&Value>, kwargs: &Value) -> Array {
    let pair = |pair: &Value| (pair.lengths()[0], pair.lengths()[1]);
    let widths: Vec<_> = kwargs["pad_width"].list().iter().map(pair).collect();
    match kwargs["mode"].given().map(Value::text) {
        Some("edge") => x.pad_with(widths, PadMode::Edge),
        Some("reflect") => x.pad_with(widths, PadMode::Reflect),
        Some("symmetric") => x.pad_with(widths, PadMode::Symmetric),
        Some("wrap") => x.pad_with(widths, PadMode::Wrap),
        _ => x.pad(widths, value.map_or(0.into(), Value::operand)),
    }
}
