//! Single layers and configured networks, with their gradients.

use keyfold::array::Padding;
use keyfold::prelude::*;
use keyfold::rl::nn::{Gru, Init, LayerNorm, Linear, Memory, NetworkConfig, Role};
use keyfold::rl::{Setup, Task};

use super::value::Value;

pub const OPS: [&str; 6] = ["conv2d", "max_pool", "avg_pool", "layer_norm", "gru", "network"];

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
    let array = |name: &str| inputs[name].array();
    let x = array("x");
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
            norm.scale = array("scale");
            norm.bias = array("bias");
            norm.forward(&x)
        }
        "network" => network(inputs, kwargs),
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

/// The features of the torso that a run of the case's config would have, and then any next state.
fn network(inputs: &Value, kwargs: &Value) -> Array {
    let x = inputs["x"].array();
    let starts = kwargs["starts"].given().map(Value::array);
    let batch_axes = starts.as_ref().map_or(1, Array::ndim);
    let space_of = |part: &Array| {
        let size = part.shape()[batch_axes..].iter().product();
        // The generator's codes are from -1 to 3. No other part's bounds matter.
        Space::bounded(vec![-1.0; size], vec![3.0; size]).with_shape(&part.shape()[batch_axes..])
    };
    let other = ["codes", "flags"].into_iter().find(|name| kwargs[name].given().is_some());
    let (space, observations) = match other {
        Some(name) => {
            let parts = [("x", x), (name, kwargs[name].array())];
            (
                Space::dict(parts.iter().map(|(name, part)| (*name, space_of(part)))),
                Observations::dict(parts),
            )
        }
        None => (space_of(&x), x.into()),
    };

    let mut config: NetworkConfig = serde_json::from_str(kwargs["config"].text()).unwrap();
    config.init = Init::Uniform;
    let mut setup = Setup::new(1, 1);
    setup.network = config.into();
    let task = Task::new(&space, &Space::Discrete(2), &setup).unwrap();
    let blank = task.network(Key::new(0), Role::Actor, 1).torso;
    let given = |(name, leaf): (String, Array)| {
        assert_eq!(inputs[&name].array().shape(), leaf.shape(), "{name}");
        inputs[&name].array()
    };
    let torso = tree::with_leaves(&blank, tree::named_leaves(&blank).into_iter().map(given));

    let memory = starts.map(|starts| Memory::new(inputs["state"].array(), starts));
    let outputs = torso.forward(task.encoder().apply(observations).with_memory(memory));
    let state = outputs.memory.map(|memory| memory.state);
    Array::concatenate(&Vec::from_iter([outputs.features].into_iter().chain(state)), -1)
}
