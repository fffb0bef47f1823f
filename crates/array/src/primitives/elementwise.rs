//! Operations on one element from each operand. The operands broadcast.

use std::f64::consts::FRAC_2_SQRT_PI;

use keyfold_backend::{Binary, Elementwise, Unary};
use smallvec::SmallVec;

use super::layout::sum_to;
use super::{Backward, Batched, Rules, bind_all};
use crate::axes::broadcast_shapes;
use crate::types::Type;
use crate::{Array, where_};

impl Rules for Elementwise {
    fn name(&self) -> String {
        self.to_string()
    }

    fn types(&self, inputs: &[&Type]) -> Result<Vec<Type>, String> {
        let dtypes: SmallVec<[_; 3]> = inputs.iter().map(|input| input.dtype).collect();
        let shapes: SmallVec<[_; 3]> = inputs.iter().map(|input| &input.shape[..]).collect();
        let dtype = self.result(&dtypes).ok_or_else(|| {
            format!(
                "{} is not a type that it takes; convert with `astype`",
                dtypes[dtypes.len() - 1]
            )
        })?;
        Ok(vec![Type { dtype, shape: broadcast_shapes(&shapes)? }])
    }

    fn gradient(&self, backward: &Backward) -> Vec<Option<Array>> {
        let inputs = backward.inputs;
        let result = &backward.outputs[0];
        if let Self::Unary(Unary::Floor | Unary::Ceil | Unary::Round) = self {
            return Vec::new();
        }
        backward.each(|index, cotangent| {
            let full = match *self {
                Self::Unary(op) => unary_gradient(op, &inputs[0], result, cotangent),
                Self::Binary(op) => binary_gradient(op, index, inputs, result, cotangent),
                Self::Select if index == 1 => where_(&inputs[0], cotangent, 0),
                Self::Select => where_(&inputs[0], 0, cotangent),
                Self::MulAdd if index == 2 => cotangent.clone(),
                Self::MulAdd => cotangent * &inputs[1 - index],
                Self::Cast(_) => cotangent.astype(inputs[0].dtype()),
                Self::Compare(_) => unreachable!("a bool has no cotangent"),
            };
            sum_to(&full, inputs[index].shape())
        })
    }

    fn batch(&self, inputs: &[Batched], _: usize) -> Vec<Array> {
        let rank = inputs.iter().map(|input| input.shape().len()).max().unwrap_or(0);
        bind_all((*self).into(), inputs.iter().map(|input| input.with_rank(rank)).collect())
    }
}

fn unary_gradient(op: Unary, x: &Array, y: &Array, cotangent: &Array) -> Array {
    match op {
        Unary::Negative => -cotangent,
        Unary::Abs => where_(x.greater_equal(0), cotangent, -cotangent),
        Unary::Sqrt => cotangent * (0.5 / y),
        Unary::Exp => cotangent * y,
        Unary::Expm1 => cotangent * (y + 1),
        Unary::Log => cotangent / x,
        Unary::Log1p => cotangent / (x + 1),
        Unary::Tanh => cotangent * (1 - y * y),
        Unary::Relu => where_(y.greater(0), cotangent, 0),
        Unary::Sin => cotangent * x.cos(),
        Unary::Cos => -(cotangent * x.sin()),
        Unary::Erf => cotangent * ((-(x * x)).exp() * FRAC_2_SQRT_PI),
        Unary::Erfinv => cotangent * ((y * y).exp() / FRAC_2_SQRT_PI),
        Unary::Floor | Unary::Ceil | Unary::Round | Unary::Not => unreachable!("it has no slope"),
    }
}

fn binary_gradient(
    op: Binary,
    index: usize,
    inputs: &[Array],
    z: &Array,
    cotangent: &Array,
) -> Array {
    let x = &inputs[0];
    let y = &inputs[1];
    match (op, index) {
        (Binary::Add, _) | (Binary::Subtract | Binary::Remainder, 0) => cotangent.clone(),
        (Binary::Subtract, _) => -cotangent,
        (Binary::Multiply, _) => cotangent * &inputs[1 - index],
        (Binary::Divide, 0) => cotangent / y,
        (Binary::Divide, _) => -(cotangent / y * z),
        (Binary::Remainder, _) => cotangent * ((z - x) / y).round(),
        (Binary::Power, 0) => cotangent * (y * x.power(where_(y.equal(0), 1, y - 1))),
        (Binary::Power, _) => cotangent * (z * where_(x.equal(0), 1, x).log()),
        (Binary::Arctan2, 0) => cotangent * (y / (x * x + y * y)),
        (Binary::Arctan2, _) => cotangent * (-x / (x * x + y * y)),
        // A tie shares the cotangent equally.
        (Binary::Maximum | Binary::Minimum, _) => {
            let share = where_(x.equal(y), cotangent * 0.5, cotangent);
            where_(inputs[index].equal(z), share, 0)
        }
        _ => unreachable!("an integer has no cotangent"),
    }
}
