//! Primitives that rearrange elements. In compiled code, most only make another view of the same
//! memory.

use keyfold_backend::Span;

use super::{Backward, Batched, Rules, bind, bind_all};
use crate::Array;
use crate::axes::{broadcast_shapes, inverse, listed};
use crate::types::{Shape, Type};

/// Undoes broadcasting from `shape`, by summing.
pub(super) fn sum_to(array: &Array, shape: &[usize]) -> Array {
    if array.shape() == shape {
        return array.clone();
    }
    let added = array.ndim() - shape.len();
    let repeated = |&axis: &usize| axis < added || shape[axis - added] != array.shape()[axis];
    array.sum_axis((0..array.ndim()).filter(repeated).collect::<Vec<_>>()).reshape(shape)
}

fn describe(spans: &[Span]) -> String {
    let span = |span: &Span| match span.step {
        1 => format!("{}..{}", span.start, span.start + span.len),
        step => format!("{} from {} by {step}", span.len, span.start),
    };
    spans.iter().map(span).collect::<Vec<_>>().join(", ")
}

fn with_batch(spans: &[Span], size: usize) -> Vec<Span> {
    [&[Span::range(0, size)], spans].concat()
}

/// Changes to a shape of the same size.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Reshape(pub Shape);

impl Rules for Reshape {
    fn name(&self) -> String {
        "reshape".into()
    }

    fn types(&self, inputs: &[&Type]) -> Result<Vec<Type>, String> {
        Ok(vec![Type::new(inputs[0].dtype, &self.0)])
    }

    fn gradient(&self, backward: &Backward) -> Vec<Option<Array>> {
        backward.each(|_, cotangent| cotangent.reshape(backward.inputs[0].shape()))
    }

    fn batch(&self, inputs: &[Batched], size: usize) -> Vec<Array> {
        vec![inputs[0].array.reshape([&[size], &self.0[..]].concat())]
    }
}

/// Puts the axes in this order.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Transpose(pub Shape);

impl Rules for Transpose {
    fn name(&self) -> String {
        "transpose".into()
    }

    fn details(&self) -> Option<String> {
        Some(self.0.iter().map(usize::to_string).collect::<Vec<_>>().join(", "))
    }

    fn types(&self, inputs: &[&Type]) -> Result<Vec<Type>, String> {
        let shape = self.0.iter().map(|&axis| inputs[0].shape[axis]).collect();
        Ok(vec![Type { dtype: inputs[0].dtype, shape }])
    }

    fn gradient(&self, backward: &Backward) -> Vec<Option<Array>> {
        backward.each(|_, cotangent| cotangent.permute_dims(&inverse(&self.0)[..]))
    }

    fn batch(&self, inputs: &[Batched], _: usize) -> Vec<Array> {
        let axes = [0].into_iter().chain(self.0.iter().map(|axis| axis + 1));
        vec![inputs[0].array.permute_dims(axes.collect::<Vec<_>>())]
    }
}

/// Broadcasts to this shape, by NumPy's rule.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Broadcast(pub Shape);

impl Rules for Broadcast {
    fn name(&self) -> String {
        "broadcast_to".into()
    }

    fn types(&self, inputs: &[&Type]) -> Result<Vec<Type>, String> {
        match broadcast_shapes(&[&inputs[0].shape, &self.0]) {
            Ok(shape) if shape == self.0 => Ok(vec![Type { dtype: inputs[0].dtype, shape }]),
            _ => Err(format!("shape {:?} does not broadcast to {:?}", inputs[0].shape, self.0)),
        }
    }

    fn gradient(&self, backward: &Backward) -> Vec<Option<Array>> {
        backward.each(|_, cotangent| sum_to(cotangent, backward.inputs[0].shape()))
    }

    fn batch(&self, inputs: &[Batched], size: usize) -> Vec<Array> {
        vec![inputs[0].with_rank(self.0.len()).broadcast_to([&[size], &self.0[..]].concat())]
    }
}

/// Selects one span of each axis. The spans lie inside the operand.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Slice(pub Vec<Span>);

impl Rules for Slice {
    fn name(&self) -> String {
        "slice".into()
    }

    fn details(&self) -> Option<String> {
        Some(describe(&self.0))
    }

    fn types(&self, inputs: &[&Type]) -> Result<Vec<Type>, String> {
        Ok(vec![Type {
            dtype: inputs[0].dtype,
            shape: self.0.iter().map(|span| span.len).collect(),
        }])
    }

    fn gradient(&self, backward: &Backward) -> Vec<Option<Array>> {
        backward
            .each(|_, cotangent| backward.inputs[0].zeros_like().with_window(&self.0, cotangent))
    }

    fn batch(&self, inputs: &[Batched], size: usize) -> Vec<Array> {
        vec![inputs[0].array.window(&with_batch(&self.0, size))]
    }
}

/// Writes the second operand, which has the window's shape, to this window of the first operand.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct UpdateSlice(pub Vec<Span>);

impl UpdateSlice {
    /// Whether the window skips elements, or runs backwards.
    pub fn is_strided(&self) -> bool {
        self.0.iter().any(|span| span.step != 1 && span.len > 1)
    }
}

impl Rules for UpdateSlice {
    fn name(&self) -> String {
        "update_slice".into()
    }

    fn details(&self) -> Option<String> {
        Some(describe(&self.0))
    }

    fn types(&self, inputs: &[&Type]) -> Result<Vec<Type>, String> {
        Ok(vec![inputs[0].clone()])
    }

    fn gradient(&self, backward: &Backward) -> Vec<Option<Array>> {
        backward.each(|index, cotangent| match index {
            0 => cotangent.clone().with_window(&self.0, &backward.inputs[1].zeros_like()),
            _ => cotangent.window(&self.0),
        })
    }

    fn batch(&self, inputs: &[Batched], size: usize) -> Vec<Array> {
        let operands = [inputs[0].mapped(size), inputs[1].mapped(size)];
        vec![bind(Self(with_batch(&self.0, size)), operands)]
    }
}

/// Joins the operands along this axis.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Concatenate(pub usize);

impl Rules for Concatenate {
    fn name(&self) -> String {
        "concatenate".into()
    }

    fn details(&self) -> Option<String> {
        Some(format!("axis {}", self.0))
    }

    fn types(&self, inputs: &[&Type]) -> Result<Vec<Type>, String> {
        let axis = self.0;
        let mut joined = inputs[0].clone();
        for Type { shape, .. } in &inputs[1..] {
            let fits = |other: usize| other == axis || shape[other] == joined.shape[other];
            if shape.len() != joined.shape.len() || !(0..shape.len()).all(fits) {
                let shapes = listed(&[&inputs[0].shape, shape]);
                return Err(format!("shapes {shapes} differ in more than axis {axis}"));
            }
            joined.shape[axis] += shape[axis];
        }
        Ok(vec![joined])
    }

    fn gradient(&self, backward: &Backward) -> Vec<Option<Array>> {
        let len = |input: &Array| input.shape()[self.0];
        backward.each(|index, cotangent| {
            let start = backward.inputs[..index].iter().map(len).sum();
            cotangent.along(self.0, Span::range(start, len(&backward.inputs[index])))
        })
    }

    fn batch(&self, inputs: &[Batched], size: usize) -> Vec<Array> {
        bind_all(Self(self.0 + 1).into(), inputs.iter().map(|input| input.mapped(size)).collect())
    }
}
