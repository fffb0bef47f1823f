//! The patches that a sliding window sees. Pooling is a reduction of these patches.

use keyfold_backend::Windows;

use super::{Backward, Batched, Primitive, Rules, bind};
use crate::Array;
use crate::types::Type;

/// `[batch, height, width, channels]` to `[batch, down, across, rows, columns, channels]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Patches(pub Windows);

/// The transpose of [`Patches`]: each pixel is the sum of its copies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Overlay(pub Windows);

fn describe(Windows { size, stride, .. }: Windows) -> Option<String> {
    Some(format!("{size:?} by {stride:?}"))
}

/// Applies `primitive` with the mapped axis merged into the batch of images.
fn as_one_batch(primitive: impl Into<Primitive>, input: &Batched, size: usize) -> Vec<Array> {
    let count = input.shape()[0];
    let each = &input.shape()[1..];
    let result = bind(primitive, [input.array.reshape([&[size * count], each].concat())]);
    vec![result.reshape([&[size, count], &result.shape()[1..]].concat())]
}

impl Rules for Patches {
    fn name(&self) -> String {
        "patches".into()
    }

    fn details(&self) -> Option<String> {
        describe(self.0)
    }

    fn types(&self, inputs: &[&Type]) -> Result<Vec<Type>, String> {
        let Type { dtype, shape } = inputs[0];
        Ok(vec![Type::new(*dtype, &self.0.patches_shape(shape[0], shape[3]))])
    }

    fn gradient(&self, backward: &Backward) -> Vec<Option<Array>> {
        backward.each(|_, cotangent| bind(Overlay(self.0), [cotangent.clone()]))
    }

    fn batch(&self, inputs: &[Batched], size: usize) -> Vec<Array> {
        as_one_batch(*self, &inputs[0], size)
    }
}

impl Rules for Overlay {
    fn name(&self) -> String {
        "overlay".into()
    }

    fn details(&self) -> Option<String> {
        describe(self.0)
    }

    fn types(&self, inputs: &[&Type]) -> Result<Vec<Type>, String> {
        let Type { dtype, shape } = inputs[0];
        Ok(vec![Type::new(*dtype, &self.0.image_shape(shape[0], shape[5]))])
    }

    fn gradient(&self, backward: &Backward) -> Vec<Option<Array>> {
        backward.each(|_, cotangent| bind(Patches(self.0), [cotangent.clone()]))
    }

    fn batch(&self, inputs: &[Batched], size: usize) -> Vec<Array> {
        as_one_batch(*self, &inputs[0], size)
    }
}
