//! The few fields of ONNX's protocol buffers that a graph needs.

use keyfold_backend::DType;
use prost::Message;

/// ONNX's number for a real type.
pub(super) fn element(dtype: DType) -> i32 {
    use DType::*;
    match dtype {
        F32 => 1,
        U8 => 2,
        I8 => 3,
        U16 => 4,
        I16 => 5,
        I32 => 6,
        I64 => 7,
        Bool => 9,
        F16 => 10,
        F64 => 11,
        U32 => 12,
        U64 => 13,
        other => unreachable!("{other} has been refused, or become pairs"),
    }
}

#[derive(Message)]
pub(super) struct Model {
    #[prost(int64, tag = 1)]
    pub ir_version: i64,
    #[prost(string, tag = 2)]
    pub producer: String,
    #[prost(message, required, tag = 7)]
    pub graph: Graph,
    #[prost(message, required, tag = 8)]
    pub operators: OperatorSet,
}

#[derive(Message)]
pub(super) struct OperatorSet {
    #[prost(int64, tag = 2)]
    pub version: i64,
}

#[derive(Message)]
pub(super) struct Graph {
    #[prost(message, repeated, tag = 1)]
    pub nodes: Vec<Node>,
    #[prost(string, tag = 2)]
    pub name: String,
    #[prost(message, repeated, tag = 5)]
    pub constants: Vec<Tensor>,
    #[prost(message, repeated, tag = 11)]
    pub inputs: Vec<Port>,
    #[prost(message, repeated, tag = 12)]
    pub outputs: Vec<Port>,
}

#[derive(Message)]
pub(super) struct Node {
    #[prost(string, repeated, tag = 1)]
    pub inputs: Vec<String>,
    #[prost(string, repeated, tag = 2)]
    pub outputs: Vec<String>,
    #[prost(string, tag = 4)]
    pub operator: String,
    #[prost(message, repeated, tag = 5)]
    pub attributes: Vec<Attribute>,
}

#[derive(Message)]
pub(super) struct Attribute {
    #[prost(string, tag = 1)]
    name: String,
    #[prost(int64, optional, tag = 3)]
    value: Option<i64>,
    #[prost(string, optional, tag = 4)]
    string: Option<String>,
    #[prost(int64, repeated, packed = false, tag = 8)]
    values: Vec<i64>,
    #[prost(int32, tag = 20)]
    kind: i32,
}

impl Attribute {
    pub fn integer(name: &str, value: i64) -> Self {
        Self { name: name.into(), value: Some(value), kind: 2, ..Self::default() }
    }

    pub fn text(name: &str, text: &str) -> Self {
        Self { name: name.into(), string: Some(text.into()), kind: 3, ..Self::default() }
    }

    pub fn integers(name: &str, values: &[usize]) -> Self {
        let values = values.iter().map(|&value| value as i64).collect();
        Self { name: name.into(), values, kind: 7, ..Self::default() }
    }
}

#[derive(Message)]
pub(super) struct Tensor {
    #[prost(int64, repeated, packed = false, tag = 1)]
    pub shape: Vec<i64>,
    #[prost(int32, tag = 2)]
    pub element: i32,
    #[prost(string, tag = 8)]
    pub name: String,
    #[prost(bytes = "vec", tag = 9)]
    pub bytes: Vec<u8>,
}

#[derive(Message)]
pub(super) struct Port {
    #[prost(string, tag = 1)]
    name: String,
    #[prost(message, required, tag = 2)]
    of: Type,
}

#[derive(Message)]
struct Type {
    #[prost(message, required, tag = 1)]
    tensor: TensorType,
}

#[derive(Message)]
struct TensorType {
    #[prost(int32, tag = 1)]
    element: i32,
    #[prost(message, required, tag = 2)]
    shape: Shape,
}

#[derive(Message)]
struct Shape {
    #[prost(message, repeated, tag = 1)]
    axes: Vec<Axis>,
}

#[derive(Message)]
struct Axis {
    #[prost(int64, optional, tag = 1)]
    length: Option<i64>,
    #[prost(string, optional, tag = 2)]
    name: Option<String>,
}

impl Port {
    /// An input or output of `[batch, ..shape]`.
    pub fn batch(name: &str, dtype: DType, shape: &[usize]) -> Self {
        let fixed = shape.iter().map(|&length| Axis { length: Some(length as i64), name: None });
        let axes =
            [Axis { length: None, name: Some("batch".into()) }].into_iter().chain(fixed).collect();
        Self {
            name: name.into(),
            of: Type { tensor: TensorType { element: element(dtype), shape: Shape { axes } } },
        }
    }
}
