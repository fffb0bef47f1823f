use keyfold::array::random::Replacement;
use keyfold::prelude::*;

use super::value::Value;
use super::{Case, Family, Plan};

pub const FAMILY: Family = Family { plan, evaluate };

fn plan(case: &Case) -> Plan {
    let is_narrow = |seed: &serde_json::Value| seed.as_u64().is_some_and(|seed| seed < 1 << 32);
    match case.op() {
        "key" if case.0.get("error").is_some() => {
            Plan::SetAside("a seed of 2^63 or more, which is valid here")
        }
        "key" if !case.is("x64") && !is_narrow(&case.0["args"][0]) => {
            Plan::SetAside("a seed that JAX's 32-bit mode cuts short")
        }
        _ if case.is("optional") && !keyfold::array::default_device().is_cpu() => {
            Plan::SetAside("marked optional: the last bits of the logarithms of JAX's CPU backend")
        }
        "key" | "threefry2x32" => Plan::Once,
        _ => Plan::Both,
    }
}

fn evaluate(call: &Value) -> Value {
    let op = call["op"].text();
    let args = call["args"].list();
    let kwargs = &call["kwargs"];
    if op == "key" {
        return Key::new(args[0].integer::<i64>() as u64).into_array().into();
    }
    let key = Key::from_array(args[0].array());
    let shape = kwargs["shape"].given().map(Value::lengths);
    let shape_or = |default: &[usize]| shape.clone().unwrap_or(default.to_vec());
    let dtype = kwargs["dtype"].dtype();
    Value::Array(match op {
        "threefry2x32" => {
            let [high, low] = Key::from_array(args[1].array()).to_words().map(u64::from);
            key.into_stream().get(high << 32 | low).into_array()
        }
        "split" => {
            let counts = kwargs["num"].lengths();
            key.split_batch(counts.iter().product())
                .into_array()
                .reshape([&counts[..], &[2]].concat())
        }
        "fold_in" => key.fold_in(kwargs["data"].operand()).into_array(),
        "split_path" => {
            let steps = kwargs["path"].list().iter().map(Value::lengths);
            steps.fold(key, |key, step| key.split_vec(step[0]).swap_remove(step[1])).into_array()
        }
        "bits" => random::bits_as(key, shape_or(&[]), dtype.unwrap()),
        "uniform" => match (kwargs["minval"].given(), dtype) {
            (None, None) => random::uniform(key, shape_or(&[])),
            (None, Some(dtype)) => {
                random::uniform_like(key, &Array::zeros_as(shape_or(&[]), dtype))
            }
            (Some(low), _) => random::uniform_as(
                key,
                shape_or(&[]),
                low.operand(),
                kwargs["maxval"].operand(),
                dtype.unwrap_or(DType::F32),
            ),
        },
        "normal" => random::normal(key, shape_or(&[])),
        "gumbel" => random::gumbel(key, shape_or(&[])),
        "exponential" => random::exponential(key, shape_or(&[])),
        "truncated_normal" => random::truncated_normal(
            key,
            shape_or(&[]),
            kwargs["lower"].number() as f32,
            kwargs["upper"].number() as f32,
        ),
        "randint" => {
            let low = kwargs["minval"].operand();
            let high = kwargs["maxval"].operand();
            random::randint_as(key, shape_or(&[]), low, high, dtype.unwrap_or(DType::I32))
        }
        "bernoulli" => {
            random::bernoulli(key, shape_or(kwargs["p"].array().shape()), kwargs["p"].operand())
        }
        "categorical" if shape.is_none() && kwargs["axis"].given().is_none() => {
            random::categorical(key, &args[1].array())
        }
        "categorical" => {
            let logits = args[1].array();
            let axis = kwargs["axis"].axis_or(-1);
            random::categorical_with(key, shape_or(logits.sum_axis(axis).shape()), &logits, axis)
        }
        "permutation" => match (&args[1], kwargs["axis"].axis_or(0)) {
            (Value::Array(array), axis) if kwargs["independent"].flag() => {
                random::shuffle_independently(key, array, axis)
            }
            (Value::Array(array), axis) => random::shuffle(key, array, axis),
            (len, _) => random::permutation(key, len.integer()),
        },
        "choice" => {
            let population: random::Population = match &args[1] {
                Value::Array(rows) => rows.into(),
                len => len.integer::<usize>().into(),
            };
            let is_without = matches!(kwargs["replace"], Value::Bool(false));
            let replacement = if is_without { Replacement::Without } else { Replacement::With };
            match kwargs["p"].given() {
                Some(weights) => random::weighted_choice(
                    key,
                    shape_or(&[]),
                    population,
                    &weights.array(),
                    replacement,
                ),
                None => random::choice(key, shape_or(&[]), population, replacement),
            }
        }
        "init.orthogonal" => random::orthogonal(
            key,
            shape_or(&[]),
            kwargs["scale"].given().map_or(1.0, Value::number),
        ),
        "init.lecun_normal" => random::lecun_normal(key, shape_or(&[])),
        "init.he_uniform" => random::he_uniform(key, shape_or(&[])),
        other => unreachable!("{other} is not known"),
    })
}
