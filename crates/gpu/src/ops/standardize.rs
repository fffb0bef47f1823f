//! Standardising each row of an `f32` matrix, and the gradient of that.

use keyfold_backend::{DType, Reduction};

use super::map::each;
use crate::View;
use crate::code::Value;

/// `formula` of the elements of `inputs`, which broadcast to the first.
fn compute(inputs: &[&View], formula: impl for<'k> Fn(&[Value<'k>]) -> Value<'k>) -> View {
    let result = inputs[0].program.empty(DType::F32, &inputs[0].shape);
    let inputs: Vec<View> = inputs.iter().map(|input| input.broadcast(&result.shape)).collect();
    each(&inputs.iter().collect::<Vec<_>>(), &[&result], |words| {
        vec![formula(&words.iter().map(|word| word.float()).collect::<Vec<_>>()).word()]
    });
    result
}

impl View {
    fn row_sums(&self) -> Self {
        self.reduce(Reduction::Sum, 1).reshape(&[self.shape[0], 1])
    }

    fn scalar(&self, value: f32) -> Self {
        self.program.uniform(value.to_bits(), DType::F32)
    }

    /// Returns `(x - mean) * scale` and the `[rows, 1]` scales, which are
    /// `1 / sqrt(variance + epsilon)`.
    pub fn standardize(&self, epsilon: f32) -> [Self; 2] {
        let [width, epsilon, one] = [self.shape[1] as f32, epsilon, 1.0].map(|x| self.scalar(x));
        let centred = compute(&[self, &self.row_sums(), &width], |x| x[0] - x[1] / x[2]);
        let squares = compute(&[&centred], |x| x[0] * x[0]).row_sums();
        let scales =
            compute(&[&squares, &width, &epsilon, &one], |x| x[3] / (x[0] / x[1] + x[2]).sqrt());
        [compute(&[&centred, &scales], |x| x[0] * x[1]), scales]
    }

    /// `scales * (g - mean(g) - y * mean(g * y))`, where `y` is `self`.
    pub fn standardize_gradient(&self, scales: &Self, g: &Self) -> Self {
        let slopes = compute(&[g, self], |x| x[0] * x[1]).row_sums();
        let width = self.scalar(self.shape[1] as f32);
        compute(&[g, &g.row_sums(), self, &slopes, &width, scales], |x| {
            (x[0] - (x[1] + x[2] * x[3]) / x[4]) * x[5]
        })
    }
}
