use keyfold_array::{Array, DType, s};
use keyfold_envs::Space;
use keyfold_rl::nn::{Activation, Encoder, Encoding, Linear, Mlp};
use keyfold_rl::normalize::Standardizer;
use keyfold_rl::{Actor, Fault, Output, Policy};
use prost::Message;

use super::onnx_messages::{
    Attribute, FLOAT, Graph, INT64, INTEGER_ATTRIBUTE, Model, Node, OperatorSet, Port, Tensor,
};

const INPUT: &str = "observations";
const OUTPUT: &str = "actions";

/// The bytes of an ONNX model (opset 17) from a batch of raw `f32` observations to the greedy
/// actions: `int64` if discrete, and otherwise `f32` in the environment's units.
///
/// A custom network is refused.
///
/// ```
/// let policy = keyfold::Config::load("sac_pendulum", &[])?.trainer(1)?.policy();
/// let model: Vec<u8> = keyfold::export::to_onnx(&policy)?;
/// # Ok::<(), keyfold::rl::Fault>(())
/// ```
pub fn to_onnx(policy: &Policy) -> Result<Vec<u8>, Fault> {
    let Policy { encoder, actor, .. } = policy;
    let mlp = actor.network.body.downcast_ref::<Mlp>();
    let mlp = mlp.ok_or("a custom network has no ONNX form; export it as safetensors")?;
    let activation = match mlp.activation {
        Activation::Tanh => "Tanh",
        Activation::Relu => "Relu",
        other => return Err(format!("{other:?} has no ONNX form").into()),
    };

    let mut graph = Graph { name: "policy".into(), ..Graph::default() };
    let mut x = graph.features(encoder)?;
    for layer in &mlp.layers {
        x = graph.linear(x, layer);
        x = graph.apply(activation, [x], &[]);
    }
    graph.actions(x, actor)?;
    graph.nodes.last_mut().expect("there is at least a head").output = OUTPUT.into();
    let operators = OperatorSet { version: 17 };
    Ok(Model { ir_version: 8, producer: "keyfold".into(), graph, operators }.encode_to_vec())
}

/// Each method adds nodes, and returns the name of their result.
impl Graph {
    fn apply(
        &mut self,
        operator: &str,
        inputs: impl Into<Vec<String>>,
        attributes: &[(&str, i64)],
    ) -> String {
        let output = format!("{}_{}", operator.to_lowercase(), self.nodes.len());
        let attributes = attributes.iter().map(|&(name, value)| Attribute {
            name: name.into(),
            value,
            kind: INTEGER_ATTRIBUTE,
        });
        let (inputs, operator) = (inputs.into(), operator.into());
        self.nodes.push(Node {
            inputs,
            output: output.clone(),
            operator,
            attributes: attributes.collect(),
        });
        output
    }

    /// `operator` of `x` and a constant, which is `f32` or `i64`.
    fn with(&mut self, operator: &str, x: String, constant: &Array) -> String {
        let name = format!("constant_{}", self.constants.len());
        self.constants.push(Tensor {
            shape: constant.shape().iter().map(|&length| length as i64).collect(),
            element: if constant.dtype() == DType::I64 { INT64 } else { FLOAT },
            name: name.clone(),
            bytes: constant.as_bytes().to_vec(),
        });
        self.apply(operator, [x, name], &[])
    }

    fn reshape(&mut self, x: String, row: &[usize]) -> String {
        let shape: Vec<i64> =
            [-1].into_iter().chain(row.iter().map(|&length| length as i64)).collect();
        self.with("Reshape", x, &Array::from_slice(&shape, [shape.len()]))
    }

    fn clip(&mut self, x: String, low: impl Into<Array>, high: impl Into<Array>) -> String {
        let raised = self.with("Max", x, &low.into());
        self.with("Min", raised, &high.into())
    }

    fn linear(&mut self, x: String, layer: &Linear) -> String {
        let product = self.with("MatMul", x, &layer.weight);
        self.with("Add", product, &layer.bias)
    }

    fn features(&mut self, encoder: &Encoder) -> Result<String, Fault> {
        let x = match &encoder.encoding {
            Encoding::Flatten(shape) => {
                self.inputs.push(Port::batch(INPUT, FLOAT, shape));
                self.reshape(INPUT.into(), &[encoder.encoding.width()])
            }
            &Encoding::OneHot(count) => {
                self.inputs.push(Port::batch(INPUT, FLOAT, &[]));
                let column = self.reshape(INPUT.into(), &[1]);
                let matches = self.with("Equal", column, &Array::arange(count).astype(DType::F32));
                self.apply("Cast", [matches], &[("to", FLOAT.into())])
            }
            other => return Err(format!("{other:?} has no ONNX form").into()),
        };
        let Some(Standardizer { mean, scale }) = &encoder.standardizer else { return Ok(x) };
        let centred = self.with("Sub", x, mean);
        let scaled = self.with("Mul", centred, scale);
        Ok(self.clip(scaled, -Standardizer::LIMIT, Standardizer::LIMIT))
    }

    fn actions(&mut self, hidden: String, actor: &Actor) -> Result<String, Fault> {
        let (head, space) = (&actor.network.head, actor.action_space());
        let Space::Box(bounds) = space else {
            self.outputs.push(Port::batch(OUTPUT, INT64, &[]));
            let scores = self.linear(hidden, head);
            return Ok(self.apply("ArgMax", [scores], &[("axis", 1), ("keepdims", 0)]));
        };
        self.outputs.push(Port::batch(OUTPUT, FLOAT, space.shape()));
        let [low, high] = [bounds.low(), bounds.high()].map(Array::from);
        // Any deviations follow the means, and a greedy action does not need them.
        let means = Linear {
            weight: head.weight.get(s![.., ..low.size()]),
            bias: head.bias.get(s![..low.size()]),
        };
        let mut x = self.linear(hidden, &means);
        if matches!(actor.output, Output::Squashed(_)) && actor.log_std.is_some() {
            x = self.clip(x, -Actor::SDE_MEAN_LIMIT, Actor::SDE_MEAN_LIMIT);
        }
        match actor.output {
            Output::Means => {}
            Output::Squashed(_) | Output::Tanh => {
                x = self.apply("Tanh", [x], &[]);
                x = self.with("Mul", x, &(0.5 * &high - 0.5 * &low));
                x = self.with("Add", x, &(0.5 * &high + 0.5 * &low));
            }
            other => return Err(format!("{other:?} has no ONNX form").into()),
        }
        x = self.clip(x, low, high);
        Ok(self.reshape(x, space.shape()))
    }
}
