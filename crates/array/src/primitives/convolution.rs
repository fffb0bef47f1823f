//! A convolution is linear in its images and in its filters, so its gradients are convolutions too.

use keyfold_backend::{DType, Windows};
use keyfold_kernels::{Convolved, Decoding, convolution_gains_from_rounding};

use super::{Backward, Batched, Integers, Overlay, Patches, Rules, bind};
use crate::types::Type;
use crate::{Array, scan, vmap};

/// Computes one of a convolution's three `f32` arrays from the other two, as [`Convolved`] says.
///
/// After all transformations are done, the compiler may make it decode its images from bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Convolution {
    pub result: Convolved,
    pub windows: Windows,
    pub decoding: Option<Decoding>,
    pub integers: Integers,
}

impl Convolution {
    /// The convolution of floats, in their own precision.
    pub fn new(result: Convolved, windows: Windows) -> Self {
        Self { result, windows, decoding: None, integers: Integers::Unasked }
    }

    /// Whether the CPU computes it through 16-bit integers, for operands of these shapes.
    pub fn is_in_integers(self, [x, y]: [&[usize]; 2]) -> bool {
        let is_of_bytes = self.decoding.is_some();
        if !(self.integers == Integers::Allowed
            || (self.integers == Integers::OfBytes && is_of_bytes))
        {
            return false;
        }
        let filters = self.roles([x, y, &self.shape(x, y)])[1].to_vec();
        convolution_gains_from_rounding(
            self.result,
            self.windows,
            [filters[2], filters[3]],
            is_of_bytes,
        )
    }

    fn of(self, result: Convolved, operands: [&Array; 2]) -> Array {
        bind(Self { result, ..self }, operands.map(Array::clone))
    }

    /// Computes the same result as a product with the matrix of all patches, for any type.
    pub fn by_patches(self, x: &Array, y: &Array) -> Array {
        let matrix = |array: &Array, axes: usize| {
            let (rows, columns) = array.shape().split_at(axes);
            array.reshape([rows, columns].map(|lens| lens.iter().product::<usize>()))
        };
        let patches = || matrix(&bind(Patches(self.windows), [x.clone()]), 3);
        match self.result {
            Convolved::Features => {
                patches().matmul(&matrix(y, 3)).reshape(self.shape(x.shape(), y.shape()))
            }
            Convolved::Filters => patches()
                .swapaxes(0, 1)
                .matmul(&matrix(y, 3))
                .reshape(self.shape(x.shape(), y.shape())),
            Convolved::Images => {
                let terms = matrix(x, 3).matmul(&matrix(y, 3).swapaxes(0, 1));
                let shape = self.windows.patches_shape(x.shape()[0], y.shape()[2]);
                bind(Overlay(self.windows), [terms.reshape(shape)])
            }
        }
    }

    /// The images, the filters and the features, from the two operands and the result.
    pub fn roles<T>(self, [x, y, result]: [T; 3]) -> [T; 3] {
        match self.result {
            Convolved::Features => [x, y, result],
            Convolved::Filters => [x, result, y],
            Convolved::Images => [result, y, x],
        }
    }

    /// The shape of the result for operands of the shapes `x` and `y`.
    pub fn shape(self, x: &[usize], y: &[usize]) -> [usize; 4] {
        let [down, across] = self.windows.places();
        let [rows, columns] = self.windows.size;
        match self.result {
            Convolved::Features => [x[0], down, across, y[3]],
            Convolved::Filters => [rows, columns, x[3], y[3]],
            Convolved::Images => self.windows.image_shape(x[0], y[2]),
        }
    }
}

impl Rules for Convolution {
    fn name(&self) -> String {
        match self.result {
            Convolved::Features => "convolution",
            Convolved::Filters => "convolution_filters",
            Convolved::Images => "convolution_images",
        }
        .into()
    }

    fn details(&self) -> Option<String> {
        Patches(self.windows).details()
    }

    fn types(&self, inputs: &[&Type]) -> Result<Vec<Type>, String> {
        Ok(vec![Type::new(DType::F32, &self.shape(&inputs[0].shape, &inputs[1].shape))])
    }

    fn gradient(&self, backward: &Backward) -> Vec<Option<Array>> {
        use Convolved::{Features, Filters, Images};
        let x = &backward.inputs[0];
        let y = &backward.inputs[1];
        backward.each(|index, cotangent| match (self.result, index) {
            (Features, 0) => self.of(Images, [cotangent, y]),
            (Features, _) => self.of(Filters, [x, cotangent]),
            (Filters, 0) => self.of(Images, [y, cotangent]),
            (Filters, _) => self.of(Features, [x, cotangent]),
            (Images, 0) => self.of(Features, [cotangent, y]),
            (Images, _) => self.of(Filters, [cotangent, x]),
        })
    }

    fn batch(&self, inputs: &[Batched], size: usize) -> Vec<Array> {
        let x = &inputs[0];
        let y = &inputs[1];
        if self.result == Convolved::Filters || y.is_mapped {
            let both = (x.mapped(size), y.mapped(size));
            // Patches would be rounded differently from images, and cannot be made from bytes.
            if self.decoding.is_some() || self.is_in_integers([x.shape(), y.shape()]) {
                return vec![scan((), both, |(), (x, y)| ((), bind(*self, [x, y]))).1];
            }
            return vec![vmap(|(x, y): (Array, Array)| self.by_patches(&x, &y))(both)];
        }
        // With one set of filters, a mapped axis only adds images to the batch.
        let count = x.shape()[0];
        let each = &x.shape()[1..];
        let result =
            self.of(self.result, [&x.array.reshape([&[size * count], each].concat()), &y.array]);
        vec![result.reshape([&[size, count], &result.shape()[1..]].concat())]
    }
}
