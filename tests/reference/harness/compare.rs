//! Whether a result is the expected one.

use keyfold::array::{Array, Complex, DType};
use serde_json::Value as Json;
use sha2::{Digest, Sha256};

use super::value::{Value, dtype_named, elements, float};

pub fn compare(got: &Value, want: &Json, tolerance: &Json) -> Result<(), String> {
    match (got, want) {
        (Value::Array(array), _) if want.get("dtype").is_some() => {
            compare_array(array, want, tolerance)
        }
        (Value::List(items), Json::Array(wanted)) if items.len() == wanted.len() => {
            items.iter().zip(wanted).enumerate().try_for_each(|(at, (item, want))| {
                compare(item, want, tolerance).map_err(|problem| format!("{at}: {problem}"))
            })
        }
        (Value::Map(_), _) if tolerance == "statistical" && want.get("se").is_some() => {
            let mean = got["mean"].number();
            let error = got["se"].number().hypot(float(&want["se"]));
            let agrees = (mean - float(&want["mean"])).abs() <= 4.0 * error;
            agrees.then_some(()).ok_or_else(|| format!("got {got:?}, want {want}"))
        }
        (Value::Bool(flag), _) if want == flag => Ok(()),
        (Value::Map(_), Json::Object(wanted)) => wanted.iter().try_for_each(|(key, want)| {
            compare(&got[key.as_str()], want, tolerance)
                .map_err(|problem| format!("{key}: {problem}"))
        }),
        (Value::Text(text), Json::String(wanted)) if text == wanted => Ok(()),
        (Value::Null, Json::Null) => Ok(()),
        (Value::Float(got), Json::Number(_))
            if tolerance.get("rtol").is_some() && is_close(*got, float(want), tolerance) =>
        {
            Ok(())
        }
        (Value::Text(dtype), Json::String(name)) if *dtype == dtype_named(name).to_string() => {
            Ok(())
        }
        // A cell of the promotion table that only JAX's other mode has.
        (Value::Null, Json::String(name)) if name.ends_with("64") => Ok(()),
        (Value::Integer(_) | Value::Float(_), Json::Number(_)) if got.number() == float(want) => {
            Ok(())
        }
        _ => Err(format!("got {got:?}, want {want}")),
    }
}

fn is_close(got: f64, want: f64, tolerance: &Json) -> bool {
    (got - want).abs() <= float(&tolerance["atol"]) + float(&tolerance["rtol"]) * want.abs()
}

fn compare_array(got: &Array, want: &Json, tolerance: &Json) -> Result<(), String> {
    let dtype = dtype_named(want["dtype"].as_str().unwrap());
    if got.dtype() != dtype || want["shape"] != Json::from(got.shape()) {
        return Err(format!("got {got:?}, want {dtype}{}", want["shape"]));
    }
    let agrees = match want.get("data").map(|data| elements(data, dtype)) {
        None => want["sha256"] == format!("{:x}", Sha256::digest(got.as_bytes())),
        Some(want) if dtype.is_complex() && tolerance.get("rtol").is_some() => {
            let [got, want] = [got, &want].map(|it| it.to_vec::<Complex<f64>>().into_iter());
            let allowed = |size| float(&tolerance["atol"]) + float(&tolerance["rtol"]) * size;
            got.zip(want).all(|(got, want)| (got - want).norm() <= allowed(want.norm()))
        }
        Some(want) if !dtype.is_float() => got.as_bytes() == want.as_bytes(),
        Some(want) => {
            let [got, want] = [got, &want].map(|array| array.astype(DType::F64).to_vec::<f64>());
            got.into_iter().zip(want).all(|(got, want)| match tolerance.get("rtol") {
                _ if want.is_nan() => got.is_nan(),
                Some(_) if want.is_finite() => is_close(got, want, tolerance),
                _ => got.to_bits() == want.to_bits(),
            })
        }
    };
    let shown = want.get("data").unwrap_or(&want["head"]);
    agrees.then_some(()).ok_or_else(|| format!("got {got:?}, want {shown}"))
}
