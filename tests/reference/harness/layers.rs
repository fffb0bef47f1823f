//! Convolution, pooling, layer normalisation and the GRU, with their gradients.

use keyfold::array::Padding;
use keyfold::prelude::*;
use keyfold::rl::nn::{Gru, Init, LayerNorm, Linear, Memory};

use super::value::Value;

pub const OPS: [&str; 5] = ["conv2d", "max_pool", "avg_pool", "layer_norm", "gru"];

/// The layer's output, and the gradients of its sum with `weights`.
pub fn evaluate(op: &str, kwargs: &Value) -> Value {
    let loss = |inputs: Value| {
        let output = apply(op, &inputs, kwargs);
        ((&output * kwargs["weights"].array()).sum(), output)
    };
    let ((_, output), gradients) = value_and_grad_with_aux(loss)(kwargs["inputs"].clone());
    Value::map([("output", output.into()), ("grads", gradients)])
}

fn apply(op: &str, inputs: &Value, kwargs: &Value) -> Array {
    let (x, array) = (inputs["x"].array(), |name: &str| inputs[name].array());
    let pair = |pair: &Value| [0, 1].map(|axis| pair.lengths()[axis]);
    let padding = || match &kwargs["padding"] {
        Value::Text(name) if name == "VALID" => Padding::Valid,
        Value::Text(_) => Padding::Same,
        amounts => Padding::Explicit([0, 1].map(|axis| pair(&amounts.list()[axis]))),
    };
    match op {
        "conv2d" => x.conv2d(&array("filters"), pair(&kwargs["stride"]), padding()),
        "max_pool" => x.max_pool(pair(&kwargs["size"]), pair(&kwargs["stride"]), padding()),
        "avg_pool" => x.avg_pool(pair(&kwargs["size"]), pair(&kwargs["stride"]), padding()),
        "layer_norm" => {
            let mut norm = LayerNorm::new(1);
            (norm.scale, norm.bias) = (array("scale"), array("bias"));
            norm.forward(&x)
        }
        _ => {
            let linear = |name: &str| Linear {
                weight: inputs[name]["kernel"].array(),
                bias: inputs[name]["bias"].array(),
            };
            let mut gru = Gru::new(Key::new(0), Init::Uniform, 1, 1);
            gru.input = ["ir", "iz", "in"].map(linear);
            gru.recurrent = ["hr", "hz", "hn"].map(|name| inputs[name]["kernel"].array());
            gru.candidate_bias = inputs["hn"]["bias"].array();
            gru.forward(&x, &Memory::new(array("state"), kwargs["starts"].array()))
        }
    }
}
