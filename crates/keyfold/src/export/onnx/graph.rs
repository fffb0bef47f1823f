//! Writing a graph. Each method adds nodes, and returns the name of their result.

use std::ops::Range;

use keyfold_array::{Array, DType};

use super::messages::{Attribute, FLOAT, Graph, INT64, Node, Port, Tensor};

impl Graph {
    pub fn input(&mut self, name: &str, element: i32, shape: &[usize]) -> String {
        self.inputs.push(Port::batch(name, element, shape));
        name.to_owned()
    }

    pub fn output(&mut self, name: &str, x: String, element: i32, shape: &[usize]) {
        self.outputs.push(Port::batch(name, element, shape));
        let operator = "Identity".into();
        self.nodes.push(Node {
            inputs: vec![x],
            output: name.into(),
            operator,
            attributes: Vec::new(),
        });
    }

    pub fn apply(
        &mut self,
        operator: &str,
        inputs: impl Into<Vec<String>>,
        attributes: impl Into<Vec<Attribute>>,
    ) -> String {
        let output = format!("{}_{}", operator.to_lowercase(), self.nodes.len());
        let (inputs, operator, attributes) = (inputs.into(), operator.into(), attributes.into());
        self.nodes.push(Node { inputs, output: output.clone(), operator, attributes });
        output
    }

    /// Of `f32` or `i64`.
    pub fn constant(&mut self, values: &Array) -> String {
        let name = format!("constant_{}", self.constants.len());
        self.constants.push(Tensor {
            shape: values.shape().iter().map(|&length| length as i64).collect(),
            element: if values.dtype() == DType::I64 { INT64 } else { FLOAT },
            name: name.clone(),
            bytes: values.as_bytes().to_vec(),
        });
        name
    }

    fn integers(&mut self, values: impl IntoIterator<Item = i64>) -> String {
        let values: Vec<i64> = values.into_iter().collect();
        self.constant(&Array::from_slice(&values, [values.len()]))
    }

    /// `operator` of `x` and a constant.
    pub fn with(&mut self, operator: &str, x: String, constant: &Array) -> String {
        let constant = self.constant(constant);
        self.apply(operator, [x, constant], [])
    }

    pub fn floats(&mut self, x: String) -> String {
        self.apply("Cast", [x], [Attribute::integer("to", FLOAT.into())])
    }

    /// Gives each row of the batch the shape `row`.
    pub fn reshape(&mut self, x: String, row: &[usize]) -> String {
        let shape = self.integers([-1].into_iter().chain(row.iter().map(|&length| length as i64)));
        self.apply("Reshape", [x, shape], [])
    }

    pub fn columns(&mut self, x: String, range: Range<usize>) -> String {
        let [start, end, axis] =
            [range.start, range.end, 1].map(|value| self.integers([value as i64]));
        self.apply("Slice", [x, start, end, axis], [])
    }

    pub fn concatenate(&mut self, columns: Vec<String>) -> String {
        self.apply("Concat", columns, [Attribute::integer("axis", 1)])
    }

    pub fn clip(&mut self, x: String, low: impl Into<Array>, high: impl Into<Array>) -> String {
        let raised = self.with("Max", x, &low.into());
        self.with("Min", raised, &high.into())
    }
}
