use keyfold::array::{At, Axes, Index, OutOfBounds, Quantized};
use keyfold::prelude::*;

use super::value::{Value, dtype_named};
use super::{Case, Family, Plan, functions};

pub const FAMILY: Family = Family { plan, evaluate: |call| evaluate(call, &[]) };

fn plan(case: &Case) -> Plan {
    let inputs = format!("{}{}", case.0["args"], case.0["kwargs"]);
    let has_64_bits = |json: &str| json.contains("t64\"") || json.contains("x128\"");
    let has_numbers =
        || case.0["args"].as_array().unwrap().iter().any(|arg| arg["dtype"] != "bool");
    match case.op() {
        _ if case.is("optional") => Plan::SetAside("marked optional"),
        _ if case.is("x64")
            && !has_64_bits(&inputs)
            && has_64_bits(&case.0["expect"].to_string()) =>
        {
            Plan::SetAside("32-bit inputs that give 64 bits only in JAX's other mode")
        }
        op if op.starts_with("logical_") && has_numbers() => {
            Plan::SetAside("logic on numbers, which is refused")
        }
        _ => Plan::Both,
    }
}

/// An expression: a call, a variable or a constant.
pub(super) fn evaluate(expression: &Value, variables: &[Array]) -> Value {
    if let Some(index) = expression["var"].given() {
        return variables[index.integer::<usize>()].clone().into();
    }
    let each =
        |items: &[Value]| items.iter().map(|item| evaluate(item, variables)).collect::<Vec<_>>();
    let Some(op) = expression["op"].given().map(Value::text) else {
        return if let Value::List(items) = expression {
            each(items).into()
        } else {
            expression.clone()
        };
    };
    let args = &each(expression["args"].list())[..];
    let kwargs = &expression["kwargs"];
    if let Some(result) =
        functions::transform(op, args, kwargs).or_else(|| functions::apply(op, args, kwargs))
    {
        return result;
    }
    match op {
        "value_and_grad" => {
            let function = |inputs: Vec<Array>| evaluate(&kwargs["fn"], &inputs).array();
            let (value, grads) = value_and_grad(function)(args.iter().map(Value::array).collect());
            Value::map([("value", Value::from(value)), ("grads", grads.into())])
        }
        "result_type_table" => {
            let is_wide = |kind: &Value| matches!(kind, Value::Text(name) if name.ends_with("64"));
            let is_other_mode = args.iter().any(is_wide);
            let cell = |left: &Value, right: &Value| match promoted(left, right) {
                dtype
                    if is_other_mode
                        && dtype.size() == 4
                        && !is_wide(left)
                        && !is_wide(right)
                        && widens(left, right) =>
                {
                    Value::Null
                }
                dtype => Value::Text(dtype.to_string()),
            };
            args.iter()
                .map(|left| args.iter().map(|right| cell(left, right)).collect::<Vec<_>>())
                .collect::<Vec<_>>()
                .into()
        }
        "split" | "array_split" => {
            let x = args[0].array();
            let axis = kwargs["axis"].axis_or(0);
            match &kwargs["indices_or_sections"] {
                positions @ Value::List(_) => x.split_at(positions.lengths(), axis),
                count if op == "split" => x.split(count.integer(), axis),
                count => x.array_split(count.integer(), axis),
            }
            .into()
        }
        _ => {
            let groups = [create, elementwise, rearrange, reduce, index];
            let result = groups.into_iter().find_map(|group: Group| group(op, args, kwargs));
            result.unwrap_or_else(|| unreachable!("{op} is not known")).into()
        }
    }
}

type Group = fn(&str, &[Value], &Value) -> Option<Array>;

fn promoted(left: &Value, right: &Value) -> DType {
    let [left, right] = [left, right].map(|kind| match kind {
        Value::Text(name) => Array::zeros_as([], dtype_named(name)).into(),
        scalar => scalar.operand(),
    });
    where_(true, left, right).dtype()
}

/// Whether JAX's 64-bit mode gives 64 bits for these narrower kinds.
fn widens(left: &Value, right: &Value) -> bool {
    let dtypes = [left, right]
        .map(|kind| if let Value::Text(name) = kind { Some(dtype_named(name)) } else { None });
    let result = promoted(left, right);
    let is_from_scalar = dtypes.contains(&None) && !dtypes.contains(&Some(result));
    is_from_scalar || (dtypes.contains(&Some(DType::U32)) && result == DType::I32)
}

fn create(op: &str, args: &[Value], kwargs: &Value) -> Option<Array> {
    let dtype = kwargs["dtype"].dtype();
    let shape = || kwargs["shape"].lengths();
    let like = || args[0].array().astype(dtype.unwrap_or(args[0].array().dtype()));
    Some(match (op, dtype) {
        ("array", _) => literal(&args[0], dtype),
        ("zeros", None) => Array::zeros(shape()),
        ("ones", None) => Array::ones(shape()),
        ("full", None) => Array::full(shape(), kwargs["fill_value"].operand()),
        ("zeros", Some(dtype)) => Array::zeros_as(shape(), dtype),
        ("ones", Some(dtype)) => Array::ones_as(shape(), dtype),
        ("full", Some(dtype)) => Array::full_as(shape(), kwargs["fill_value"].operand(), dtype),
        ("zeros_like", _) => like().zeros_like(),
        ("ones_like", _) => like().ones_like(),
        ("full_like", _) => like().full_like(kwargs["fill_value"].operand()),
        ("eye", None) if args.len() == 1 => Array::eye(args[0].integer()),
        ("eye", _) => {
            let offset = kwargs["k"].given().map_or(0, Value::integer);
            Array::eye_as(
                args[0].integer(),
                args[args.len() - 1].integer(),
                offset,
                dtype.unwrap_or(DType::F32),
            )
        }
        ("arange", Some(dtype)) => Array::arange_as(0, args[0].operand(), 1, dtype),
        ("arange", None) if args.len() == 1 => Array::arange(args[0].operand()),
        ("arange", None) => Array::arange_by(
            args[0].operand(),
            args[1].operand(),
            args.get(2).map_or(1.into(), Value::operand),
        ),
        ("linspace", _) => Array::linspace_as(
            args[0].number(),
            args[1].number(),
            kwargs["num"].integer(),
            kwargs["endpoint"].flag(),
            DType::F32,
        ),
        ("one_hot", _) => args[0].array().one_hot(kwargs["num_classes"].integer()),
        ("astype", _) => like(),
        _ => return None,
    })
}

/// A Python literal, as the Rust one whose element type is its widest.
fn literal(value: &Value, dtype: Option<DType>) -> Array {
    fn build<T>(value: &Value, dtype: Option<DType>, convert: fn(&Value) -> T) -> Array
    where
        T: keyfold::array::Nested,
    {
        let row = |row: &Value| row.list().iter().map(convert).collect::<Vec<T>>();
        macro_rules! make {
            ($nested:expr) => {
                if let Some(dtype) = dtype {
                    Array::from_nested_as($nested, dtype)
                } else {
                    Array::from($nested)
                }
            };
        }
        match value {
            Value::List(rows) if matches!(rows.first(), Some(Value::List(_))) => {
                make!(rows.iter().map(row).collect::<Vec<_>>())
            }
            Value::List(_) => make!(row(value)),
            _ => make!(convert(value)),
        }
    }
    let number = |value: &Value| {
        if let Value::Bool(flag) = value { f64::from(*flag) } else { value.number() }
    };
    let scalars: Vec<&Value> = value.list().iter().flat_map(Value::list).collect();
    if scalars.is_empty() || scalars.iter().any(|scalar| matches!(scalar, Value::Float(_))) {
        build(value, dtype, number)
    } else if scalars.iter().all(|scalar| matches!(scalar, Value::Bool(_))) {
        build(value, dtype, Value::flag)
    } else {
        build(value, dtype, |value| {
            if let Value::Bool(flag) = value { i32::from(*flag) } else { value.integer() }
        })
    }
}

fn elementwise(op: &str, args: &[Value], kwargs: &Value) -> Option<Array> {
    let x = || args[0].array();
    let y = || args[1].operand();
    // A scalar on the left stays weak in an operator; a method needs it in the other side's type.
    macro_rules! operator {
        ($symbol:tt) => {
            match (&args[0], &args[1]) {
                (Value::Float(left), Value::Array(right)) => *left $symbol right,
                (left @ Value::Integer(_), Value::Array(right)) => left.integer::<i32>() $symbol right,
                _ => x() $symbol y(),
            }
        };
    }
    macro_rules! methods {
        ($($unary:ident)*; $($binary:ident)*) => {
            match op {
                $(stringify!($unary) => x().$unary(),)*
                $(stringify!($binary) => x().$binary(y()),)*
                _ => return None,
            }
        };
    }
    Some(match op {
        "add" => operator!(+),
        "subtract" => operator!(-),
        "multiply" => operator!(*),
        "divide" => operator!(/),
        "mod" => operator!(%),
        "negative" => -x(),
        "where" => where_(args[0].operand(), y(), args[2].operand()),
        "stop_gradient" => stop_gradient(&x()),
        "round" if kwargs["decimals"].given().is_some() => {
            x().round_to(kwargs["decimals"].integer())
        }
        "clip" => match (kwargs["min"].given(), kwargs["max"].given()) {
            (Some(low), Some(high)) => x().clip(low.operand(), high.operand()),
            (Some(low), None) => x().maximum(low.operand()),
            (None, _) => x().minimum(kwargs["max"].operand()),
        },
        "dot" => x().dot(&args[1].array()),
        "matmul" => x().matmul(&args[1].array()),
        "matmul_integer" => x().matmul_integer(&args[1].array()),
        "quantize" | "dequantize" => {
            let [scale, zero] = [1, 2].map(|at| args[at].array());
            let axis = kwargs["axis"].given().map(Value::integer);
            match op {
                "quantize" => x().quantize(&scale, &zero, axis).values,
                _ => Quantized::new(x(), &scale, &zero, axis).dequantize(),
            }
        }
        "outer" => x().outer(&args[1].array()),
        _ => methods!(
            sin cos tanh exp expm1 sigmoid softplus log log1p sqrt abs square sign round ceil floor
            relu isnan isinf isfinite logical_not ravel real imag conj angle;
            maximum minimum floor_divide power equal not_equal less less_equal greater greater_equal
            logical_and logical_or logical_xor
        ),
    })
}

/// The operand and its axis, where Python's `axis=None` means the flattened array.
fn along(x: Array, kwargs: &Value, default: Option<i64>) -> (Array, i64) {
    let Value::Map(given) = kwargs else { unreachable!() };
    match given.get("axis").map_or(default, |axis| axis.given().map(Value::integer)) {
        Some(axis) => (x, axis),
        None => (x.ravel(), 0),
    }
}

fn rearrange(op: &str, args: &[Value], kwargs: &Value) -> Option<Array> {
    let x = || args[0].array();
    let axis = kwargs["axis"].given();
    let axes = |name: &str| kwargs[name].integers::<i64>();
    Some(match op {
        "reshape" => x().reshape(axes("shape")),
        "transpose" if kwargs["axes"].given().is_none() => x().transpose(),
        "transpose" => x().permute_dims(axes("axes")),
        "swapaxes" => x().swapaxes(axes("axis1")[0], axes("axis2")[0]),
        "moveaxis" => x().moveaxis(axes("source")[0], axes("destination")[0]),
        "squeeze" if axis.is_none() => x().squeeze(),
        "squeeze" => x().squeeze_axis(axes("axis")),
        "expand_dims" => x().expand_dims(axes("axis")),
        "broadcast_to" => x().broadcast_to(kwargs["shape"].lengths()),
        "concatenate" => {
            let parts: Vec<Array> =
                args[0].arrays().into_iter().map(|part| along(part, kwargs, Some(0)).0).collect();
            Array::concatenate(&parts, kwargs["axis"].axis_or(0))
        }
        "stack" => Array::stack(&args[0].arrays(), kwargs["axis"].axis_or(0)),
        "append" if axis.is_none() => x().append(args[1].operand()),
        "append" => Array::concatenate(&[x(), args[1].array()], axes("axis")[0]),
        "tile" => x().tile(kwargs["reps"].lengths()),
        "repeat" => x().repeat(kwargs["repeats"].integer(), axes("axis")[0]),
        "flip" => x().flip(axes("axis")),
        "roll" => x().roll(axes("shift")[0], axes("axis")[0]),
        _ => return None,
    })
}

fn reduce(op: &str, args: &[Value], kwargs: &Value) -> Option<Array> {
    let x = args[0].array();
    let listed = kwargs["axis"]
        .given()
        .map_or_else(|| (0..x.ndim() as i64).collect(), Value::integers::<i64>);
    let axes = if kwargs["keepdims"].flag() { keepdims(listed) } else { Axes::from(listed) };
    let ddof = kwargs["ddof"].given().map_or(0, Value::integer);
    let (line, axis) = match op {
        "cumsum" | "cumprod" => along(x.clone(), kwargs, None),
        "sort" | "argsort" | "softmax" | "log_softmax" => along(x.clone(), kwargs, Some(-1)),
        _ => (x.clone(), 0),
    };
    Some(match (op, kwargs["descending"].flag()) {
        ("sum", _) => x.sum_axis(axes),
        ("prod", _) => x.prod_axis(axes),
        ("mean", _) => x.mean_axis(axes),
        ("var", _) => x.var_axis(axes, ddof),
        ("std", _) => x.std_axis(axes, ddof),
        ("min", _) => x.min_axis(axes),
        ("max", _) => x.max_axis(axes),
        ("argmin", _) => x.argmin_axis(axes),
        ("argmax", _) => x.argmax_axis(axes),
        ("any", _) => x.any_axis(axes),
        ("all", _) => x.all_axis(axes),
        ("logsumexp", _) => x.logsumexp_axis(axes),
        ("cumsum", _) => line.cumsum(axis),
        ("cumprod", _) => line.cumprod(axis),
        ("softmax", _) => line.softmax(axis),
        ("log_softmax", _) => line.log_softmax(axis),
        ("sort", false) => line.sort(axis),
        ("sort", true) => line.sort_descending(axis),
        ("argsort", false) => line.argsort(axis),
        ("argsort", true) => line.argsort_descending(axis),
        _ => return None,
    })
}

fn index(op: &str, args: &[Value], kwargs: &Value) -> Option<Array> {
    let mode =
        kwargs["mode"].given().map(|mode| match (mode.text(), kwargs["fill_value"].given()) {
            ("clip", _) => OutOfBounds::Clip,
            ("wrap", _) => OutOfBounds::Wrap,
            (_, None) => OutOfBounds::Fill,
            (_, Some(value)) => OutOfBounds::FillWith(value.operand()),
        });
    if op.starts_with("take") {
        let (x, axis) = along(args[0].array(), kwargs, None);
        let indices = &args[1].array();
        return Some(match (op, mode) {
            ("take", None) => x.take(indices, axis),
            ("take", Some(mode)) => x.take_with(indices, axis, mode),
            (_, None) => x.take_along_axis(indices, axis),
            (_, Some(mode)) => x.take_along_axis_with(indices, axis, mode),
        });
    }
    let item = |item: &Value| match item {
        Value::Null => Index::from(NewAxis),
        Value::Text(_) => Index::ELLIPSIS,
        Value::Array(array) | Value::Mask(array) => array.into(),
        Value::Map(_) => {
            let part = |at: usize| item["slice"].list()[at].given().map(Value::integer);
            Index::slice(part(0), part(1), part(2).unwrap_or(1))
        }
        position => position.integer::<i64>().into(),
    };
    let part = args[0].array().at(kwargs["index"].list().iter().map(item).collect::<Vec<_>>());
    let part = mode.into_iter().fold(part, At::mode);
    let values = || args[1].operand();
    Some(match op {
        "getitem" | "at.get" => part.get(),
        "at.set" => part.set(values()),
        "at.add" => part.add(values()),
        "at.subtract" => part.subtract(values()),
        "at.multiply" => part.multiply(values()),
        "at.divide" => part.divide(values()),
        "at.power" => part.power(values()),
        "at.min" => part.min(values()),
        "at.max" => part.max(values()),
        _ => return None,
    })
}
