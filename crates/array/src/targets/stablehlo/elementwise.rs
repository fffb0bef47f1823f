use keyfold_backend::{Binary, Comparison, DType, Elementwise, Unary};

use super::text::{Text, Value};
use crate::types::Type;

impl Text {
    pub(super) fn elementwise(
        &mut self,
        op: Elementwise,
        operands: Vec<Value>,
        ty: &Type,
    ) -> Value {
        let mut x: Vec<Value> =
            operands.into_iter().map(|it| self.broadcast(it, &ty.shape)).collect();
        let dtype = x[x.len() - 1].ty.dtype;
        let name = match op {
            Elementwise::Unary(Unary::Abs | Unary::Relu) if dtype.is_unsigned() => {
                return x.swap_remove(0);
            }
            Elementwise::Unary(Unary::Relu) => {
                x.push(self.full(0.0, ty));
                "maximum"
            }
            Elementwise::Unary(Unary::Round) if dtype.is_complex() => {
                let real = Type::new(dtype.real(), &ty.shape);
                let parts = ["real", "imag"].map(|part| self.op(part, &x, "", &real));
                x = parts.map(|part| self.like("round_nearest_even", &[part])).into();
                "complex"
            }
            // These names are the ones that JAX writes, and XLA expands them itself.
            Elementwise::Unary(op @ (Unary::Erf | Unary::Erfinv)) => {
                let name = if op == Unary::Erf { "chlo.erf" } else { "chlo.erf_inv" };
                return self.push(name, &x, &[], "", std::slice::from_ref(ty)).swap_remove(0);
            }
            Elementwise::Unary(op) => unary(op),
            Elementwise::Binary(op) => binary(op, dtype),
            Elementwise::Compare(op) => return self.comparison(op, &x[0], &x[1]),
            Elementwise::Select => "select",
            Elementwise::Cast(DType::Bool) => {
                let zero = self.full(0.0, &x[0].ty);
                return self.compare("NE", &x[0], &zero);
            }
            Elementwise::Cast(target) if dtype.is_complex() && !target.is_complex() => {
                x = vec![self.op("real", &x, "", &Type::new(dtype.real(), &ty.shape))];
                "convert"
            }
            Elementwise::Cast(_) => "convert",
            Elementwise::MulAdd => unreachable!("it has been decomposed"),
        };
        self.op(name, &x, "", ty)
    }

    fn comparison(&mut self, op: Comparison, x: &Value, y: &Value) -> Value {
        let direction = match op {
            Comparison::Equal => return self.compare("EQ", x, y),
            Comparison::NotEqual => return self.compare("NE", x, y),
            Comparison::Less => "LT",
            Comparison::LessEqual => "LE",
        };
        if !x.ty.dtype.is_complex() {
            return self.compare(direction, x, y);
        }
        let real = Type::new(x.ty.dtype.real(), &x.ty.shape);
        let [[a, b], [c, d]] = [x, y]
            .map(|z| ["real", "imag"].map(|it| self.op(it, std::slice::from_ref(z), "", &real)));
        let choice = [
            self.compare("EQ", &a, &c),
            self.compare(direction, &b, &d),
            self.compare("LT", &a, &c),
        ];
        self.like("select", &choice)
    }
}

fn unary(op: Unary) -> &'static str {
    match op {
        Unary::Negative => "negate",
        Unary::Abs => "abs",
        Unary::Not => "not",
        Unary::Floor => "floor",
        Unary::Ceil => "ceil",
        Unary::Round => "round_nearest_even",
        Unary::Sqrt => "sqrt",
        Unary::Exp => "exponential",
        Unary::Expm1 => "exponential_minus_one",
        Unary::Log => "log",
        Unary::Log1p => "log_plus_one",
        Unary::Tanh => "tanh",
        Unary::Sin => "sine",
        Unary::Cos => "cosine",
        Unary::Relu | Unary::Erf | Unary::Erfinv => unreachable!("it has no name of its own"),
    }
}

fn binary(op: Binary, dtype: DType) -> &'static str {
    match op {
        Binary::Add | Binary::Maximum if dtype == DType::Bool => "or",
        Binary::Multiply | Binary::Minimum if dtype == DType::Bool => "and",
        Binary::Add => "add",
        Binary::Subtract => "subtract",
        Binary::Multiply => "multiply",
        Binary::Divide => "divide",
        Binary::Remainder => "remainder",
        Binary::Power => "power",
        Binary::Arctan2 => "atan2",
        Binary::Maximum => "maximum",
        Binary::Minimum => "minimum",
        Binary::And => "and",
        Binary::Or => "or",
        Binary::Xor => "xor",
        Binary::ShiftLeft => "shift_left",
        Binary::ShiftRight if dtype.is_unsigned() => "shift_right_logical",
        Binary::ShiftRight => "shift_right_arithmetic",
    }
}
