//! Builds a model in which every value that depends on an input has a leading batch axis.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use keyfold_backend::{Buffer, DType, Scalar};
use prost::Message;

use super::messages::{self, Attribute, Node, OperatorSet, Port, Tensor, element};
use crate::primitives::Constant;
use crate::types::{Shape, Type};

/// An array of the graph. It gets a shape in the model only when a node reads it, so most of the
/// graph's reshapes add no node.
#[derive(Clone)]
pub(super) struct Value {
    pub ty: Type,
    source: Source,
    /// The 8-bit integers that this value was widened from, if any.
    pub bytes: Option<Rc<Self>>,
    /// Whether the value is the result of `round`, so that converting it to an integer drops no
    /// fraction.
    pub is_rounded: bool,
}

#[derive(Clone)]
enum Source {
    Constant(Buffer),
    Named { name: String, shape: Shape, is_batched: bool },
}

impl Value {
    /// A result that has `shape` in the model, after any batch axis.
    pub fn named(name: String, ty: &Type, shape: &[usize], is_batched: bool) -> Self {
        Self {
            ty: ty.clone(),
            source: Source::Named { name, shape: shape.into(), is_batched },
            bytes: None,
            is_rounded: false,
        }
    }

    pub fn scalar(value: f64, dtype: DType) -> Self {
        Constant {
            values: Buffer::from_fn(dtype, 1, |_| Scalar::Float(value)),
            ty: Type::new(dtype, &[]),
        }
        .into()
    }

    pub fn is_batched(&self) -> bool {
        matches!(self.source, Source::Named { is_batched: true, .. })
    }

    /// The shape that the value already has in the model.
    pub fn model_shape(&self) -> &[usize] {
        if let Source::Named { shape, .. } = &self.source { shape } else { &self.ty.shape }
    }

    pub fn reshaped(&self, shape: &[usize]) -> Self {
        let bytes = self.bytes.as_ref().map(|bytes| bytes.reshaped(shape).into());
        Self { ty: Type::new(self.ty.dtype, shape), source: self.source.clone(), bytes, ..*self }
    }
}

impl From<Constant> for Value {
    fn from(Constant { values, ty }: Constant) -> Self {
        Self { ty, source: Source::Constant(values), bytes: None, is_rounded: false }
    }
}

#[derive(Default)]
pub(super) struct Model {
    graph: messages::Graph,
    constants: HashMap<(Buffer, Shape), String>,
    /// The name of the batch's length, as a shape.
    batch: Option<String>,
}

impl Model {
    pub fn input(&mut self, name: &str, ty: &Type) -> Value {
        self.graph.inputs.push(Port::batch(name, ty.dtype, &ty.shape));
        if self.batch.is_none() {
            self.batch = Some(self.node("Shape", [name.into()], [Attribute::integer("end", 1)]));
        }
        Value::named(name.into(), ty, &ty.shape, true)
    }

    pub fn output(&mut self, name: &str, x: &Value) {
        let inputs = vec![self.batched(x, &x.ty.shape)];
        self.graph.outputs.push(Port::batch(name, x.ty.dtype, &x.ty.shape));
        let outputs = vec![name.into()];
        let operator = "Identity".into();
        self.graph.nodes.push(Node { inputs, outputs, operator, attributes: Vec::new() });
    }

    /// Adds a node, and returns the name of its last result. Only `TopK` has two results.
    pub fn node(
        &mut self,
        operator: &str,
        inputs: impl Into<Vec<String>>,
        attributes: impl Into<Vec<Attribute>>,
    ) -> String {
        let name = format!("/{operator}_{}", self.graph.nodes.len());
        let outputs = (operator == "TopK")
            .then(|| format!("{name}_values"))
            .into_iter()
            .chain([name.clone()])
            .collect();
        let inputs = inputs.into();
        let operator = operator.into();
        let attributes = attributes.into();
        self.graph.nodes.push(Node { inputs, outputs, operator, attributes });
        name
    }

    fn constant(&mut self, values: &Buffer, shape: &[usize]) -> String {
        let constants = &mut self.graph.constants;
        let add = || {
            let name = format!("/constant_{}", constants.len());
            let shape = shape.iter().map(|&len| len as i64).collect();
            let element = element(values.dtype());
            constants.push(Tensor {
                shape,
                element,
                name: name.clone(),
                bytes: values.bytes().into(),
            });
            name
        };
        self.constants.entry((values.clone(), shape.into())).or_insert_with(add).clone()
    }

    pub fn integers(&mut self, values: impl IntoIterator<Item = i64>) -> String {
        let values: Vec<i64> = values.into_iter().collect();
        self.constant(&Buffer::from_slice(&values), &[values.len()])
    }

    /// Adds a constant shape. A `first` length may be one of ONNX's marks: 0 to keep, or -1 to
    /// infer.
    pub fn shape(&mut self, first: Option<i64>, shape: &[usize]) -> String {
        self.integers(first.into_iter().chain(shape.iter().map(|&len| len as i64)))
    }

    /// The name of `x` in the shape `wanted`, after any batch axis.
    pub fn shaped(&mut self, x: &Value, wanted: &[usize]) -> String {
        match &x.source {
            Source::Constant(values) => self.constant(values, wanted),
            Source::Named { name, shape, .. } if shape[..] == *wanted => name.clone(),
            Source::Named { name, is_batched, .. } => {
                let shape = self.shape(is_batched.then_some(0), wanted);
                self.node("Reshape", [name.clone(), shape], [])
            }
        }
    }

    /// Like [`Self::shaped`], but adds a batch axis if `x` has none.
    pub fn batched(&mut self, x: &Value, wanted: &[usize]) -> String {
        let own = self.shaped(x, wanted);
        if x.is_batched() {
            return own;
        }
        let first = self.batch.clone().unwrap_or_else(|| self.integers([1]));
        let rest = self.integers(wanted.iter().map(|_| 1));
        let shape = self.node("Concat", [first, rest], [Attribute::integer("axis", 0)]);
        self.node("Expand", [own, shape], [])
    }

    /// The names of `values`, and whether they are batched. If any value has a batch axis, all get
    /// one.
    pub fn batched_alike(&mut self, values: &[Value]) -> (Vec<String>, bool) {
        let is_batched = values.iter().any(Value::is_batched);
        let name = |x: &Value| {
            if is_batched { self.batched(x, &x.ty.shape) } else { self.shaped(x, &x.ty.shape) }
        };
        (values.iter().map(name).collect(), is_batched)
    }

    /// Encodes the model, without the nodes and constants that no output needs.
    pub fn into_bytes(self) -> Vec<u8> {
        let mut graph = messages::Graph { name: "keyfold".into(), ..self.graph };
        let mut needed = HashSet::new();
        graph.nodes.reverse();
        graph.nodes.retain(|node| {
            let is_needed =
                node.operator == "Identity" || node.outputs.iter().any(|it| needed.contains(it));
            needed.extend(node.inputs.iter().filter(|_| is_needed).cloned());
            is_needed
        });
        graph.nodes.reverse();
        graph.constants.retain(|constant| needed.contains(&constant.name));
        let operators = OperatorSet { version: 17 };
        messages::Model { ir_version: 8, producer: "keyfold".into(), graph, operators }
            .encode_to_vec()
    }
}
