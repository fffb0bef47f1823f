//! What the targets that write a graph have in common.

use keyfold_backend::DType;

use crate::graph::{Graph, Node};
use crate::passes::without_complex;
use crate::primitives::Constant;

/// Why a graph could not be written for another program.
///
/// ```
/// # use keyfold_array::{make_graph, prelude::*};
/// let graph = make_graph(|x: Array| x.erfinv())(Array::zeros([2]));
/// let error = graph.to_onnx(&["x"], &["y"]).unwrap_err();
/// assert_eq!(error.to_string(), "ONNX lacks `erfinv` of f32");
/// ```
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ExportError {
    /// The target lacks an operation for some type.
    #[error("{target} lacks `{operation}` of {dtype}")]
    Lacks {
        /// The target's name, such as `ONNX`.
        target: &'static str,
        /// The operation's name, as in a printed graph.
        operation: String,
        /// The type of the operation's elements.
        dtype: DType,
    },
    /// The function captured an array that has no values yet.
    #[error("the function captures a traced array; pass that as an argument")]
    TracedCapture,
    /// A name for an input, an output or a file is invalid.
    #[error("{0}")]
    Names(String),
}

impl ExportError {
    pub(super) fn lacks(target: &'static str, graph: &Graph, node: &Node) -> Self {
        let mut vars = node.inputs.iter().rev().copied().chain(node.outputs.clone());
        let dtype = vars.next().map_or(DType::F32, |var| graph.types[var].dtype);
        Self::Lacks { target, operation: node.primitive.to_string(), dtype }
    }
}

impl Graph {
    /// The values of the graph's last inputs, which the function captured.
    pub(super) fn captures(&self) -> Result<Vec<Constant>, ExportError> {
        let vars = &self.inputs[self.inputs.len() - self.captured.len()..];
        let constant = |(values, &var): (&Option<_>, &usize)| {
            Some(Constant { values: values.clone()?, ty: self.types[var].clone() })
        };
        self.captured
            .iter()
            .zip(vars)
            .map(constant)
            .collect::<Option<_>>()
            .ok_or(ExportError::TracedCapture)
    }

    /// The graph with complex numbers as pairs of floats, for a target without a complex type.
    pub(super) fn in_real_numbers(&self) -> Self {
        Self { captured: self.captured.clone(), ..without_complex(self).into_owned() }
    }

    pub(super) fn check_names(&self, inputs: &[&str], outputs: &[&str]) -> Result<(), ExportError> {
        let wanted = [self.inputs.len() - self.captured.len(), self.outputs.len()];
        let all = [inputs, outputs].concat();
        if [inputs.len(), outputs.len()] != wanted {
            let [takes, gives] = wanted;
            return Err(ExportError::Names(format!(
                "the function has {takes} inputs and {gives} outputs, but they are named {inputs:?} and {outputs:?}"
            )));
        }
        match (0..all.len()).find(|&at| all[at].is_empty() || all[..at].contains(&all[at])) {
            Some(at) => {
                Err(ExportError::Names(format!("the name {:?} is empty or repeated", all[at])))
            }
            None => Ok(()),
        }
    }
}
