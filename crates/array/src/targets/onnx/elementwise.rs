use keyfold_backend::{Binary, Comparison, DType, Elementwise, Unary};

use super::messages::{Attribute, element};
use super::model::{Model, Value};
use crate::axes::broadcast_shapes;
use crate::operand::integer_range;
use crate::passes::fuse::squeezed;
use crate::types::{Shape, Type};

/// The type to compute `dtype` in, since runtimes have few operators for narrow or unsigned types.
pub(super) fn working(dtype: DType) -> Option<DType> {
    Some(match dtype {
        DType::U64 => return None,
        DType::U32 => DType::I64,
        _ if dtype.is_float() => dtype.promote(DType::F32),
        _ => dtype.promote(DType::I32),
    })
}

impl Model {
    /// Adds the nodes for `op`. Returns `None` if ONNX lacks it.
    pub(super) fn elementwise(&mut self, op: Elementwise, x: &[Value], ty: &Type) -> Option<Value> {
        let dtype = x[x.len() - 1].ty.dtype;
        let operator = match op {
            Elementwise::Cast(target) => return self.convert(&x[0], target),
            Elementwise::Unary(Unary::Not)
            | Elementwise::Binary(Binary::And | Binary::Or | Binary::Xor) => {
                let mut name = op.to_string();
                name[..1].make_ascii_uppercase();
                return (dtype == DType::Bool).then(|| self.map(&name, x, [], dtype));
            }
            Elementwise::Binary(op @ (Binary::Divide | Binary::Remainder))
                if dtype.is_integer() =>
            {
                return self.divide(op, &x[0], &x[1]);
            }
            Elementwise::Unary(op) => unary(op, dtype)?,
            Elementwise::Binary(op) => binary(op)?,
            Elementwise::Compare(Comparison::Equal | Comparison::NotEqual) => "Equal",
            Elementwise::Compare(Comparison::Less) => "Less",
            Elementwise::Compare(Comparison::LessEqual) => "LessOrEqual",
            Elementwise::Select => "Where",
            Elementwise::MulAdd => unreachable!("it has been decomposed"),
        };
        let wide = working(dtype)?;
        let mut x = x.to_vec();
        for operand in &mut x[usize::from(op == Elementwise::Select)..] {
            *operand = self.cast(operand, wide);
        }
        x.extend(
            (op == Elementwise::Unary(Unary::Relu) && !dtype.is_float())
                .then(|| Value::scalar(0.0, wide)),
        );
        let truncates = Vec::from_iter((operator == "Mod").then(|| Attribute::integer("fmod", 1)));
        let result_type = if matches!(op, Elementwise::Compare(_)) { DType::Bool } else { wide };
        let mut result = self.map(operator, &x, truncates, result_type);
        result.is_rounded = op == Elementwise::Unary(Unary::Round);
        Some(match op {
            Elementwise::Compare(Comparison::NotEqual) => {
                self.map("Not", &[result], [], result_type)
            }
            _ => self.cast(&result, ty.dtype),
        })
    }

    /// Adds an operator that broadcasts. It runs without the axes that have length 1 in the result.
    pub(super) fn map(
        &mut self,
        operator: &str,
        x: &[Value],
        attributes: impl Into<Vec<Attribute>>,
        dtype: DType,
    ) -> Value {
        let shapes: Vec<&[usize]> = x.iter().map(|it| &it.ty.shape[..]).collect();
        let shape = broadcast_shapes(&shapes).expect("the operands have been checked");
        let name = |x: &Value| {
            let own = std::iter::repeat_n(1, shape.len() - x.ty.shape.len())
                .chain(x.ty.shape.iter().copied());
            let kept = own.zip(&shape).filter(|pair| *pair.1 != 1).map(|pair| pair.0);
            self.shaped(x, &kept.skip_while(|&len| len == 1 && !x.is_batched()).collect::<Shape>())
        };
        let inputs: Vec<String> = x.iter().map(name).collect();
        let result = self.node(operator, inputs, attributes);
        Value::named(
            result,
            &Type::new(dtype, &shape),
            &squeezed(&shape),
            x.iter().any(Value::is_batched),
        )
    }

    pub(super) fn cast(&mut self, x: &Value, dtype: DType) -> Value {
        if x.ty.dtype == dtype {
            return x.clone();
        }
        if x.ty.dtype == DType::I8 && dtype == DType::F32 {
            return self.dequantize(x);
        }
        let input = self.shaped(x, x.model_shape());
        let result = self.node("Cast", [input], [Attribute::integer("to", element(dtype).into())]);
        Value::named(result, &Type::new(dtype, &x.ty.shape), x.model_shape(), x.is_batched())
    }

    pub(super) fn clip(&mut self, x: &Value, [low, high]: [f64; 2]) -> Value {
        let dtype = x.ty.dtype;
        let raised = self.map("Max", &[x.clone(), Value::scalar(low, dtype)], [], dtype);
        self.map("Min", &[raised, Value::scalar(high, dtype)], [], dtype)
    }

    /// Divides integers. A runtime would crash on a divisor of 0, and may crash on -1.
    fn divide(&mut self, op: Binary, x: &Value, y: &Value) -> Option<Value> {
        let dtype = x.ty.dtype;
        let wide = working(x.ty.dtype)?;
        let [x, y] = [x, y].map(|it| self.cast(it, wide));
        let [zero, one, minus_one] = [0.0, 1.0, -1.0].map(|it| Value::scalar(it, wide));
        let [is_zero, is_minus_one] = [&zero, &minus_one]
            .map(|it| self.map("Equal", &[y.clone(), it.clone()], [], DType::Bool));
        let is_special = self.map("Or", &[is_zero.clone(), is_minus_one], [], DType::Bool);
        let safe = self.map("Where", &[is_special.clone(), one, y.clone()], [], wide);
        let choices = [
            is_special,
            self.map("Mul", &[x.clone(), y.clone()], [], wide),
            self.map("Div", &[x.clone(), safe], [], wide),
        ];
        let quotient = self.map("Where", &choices, [], wide);
        let result = match op {
            Binary::Divide => self.map("Where", &[is_zero, minus_one, quotient], [], wide),
            _ => {
                let multiple = self.map("Mul", &[quotient, y], [], wide);
                self.map("Sub", &[x, multiple], [], wide)
            }
        };
        Some(self.cast(&result, dtype))
    }

    /// Converts as `astype` does. ONNX leaves undefined what NaN and a float out of range become.
    fn convert(&mut self, x: &Value, dtype: DType) -> Option<Value> {
        if x.ty.dtype.is_float() && dtype.is_integer() {
            let float = working(x.ty.dtype)?;
            let integer = working(dtype)?;
            let (low, high) = integer_range(dtype);
            let can_quantize = x.is_rounded && float == DType::F32 && dtype == DType::I8;
            let x = self.cast(x, float);
            let choices = [
                self.map("IsNaN", std::slice::from_ref(&x), [], DType::Bool),
                Value::scalar(0.0, float),
                x,
            ];
            let x = self.map("Where", &choices, [], float);
            let inside = self.clip(&x, [low as f64, high as f64]);
            if can_quantize {
                return Some(self.quantize(&inside));
            }
            if dtype.size() < 4 {
                return Some(self.cast(&inside, dtype));
            }
            // As a float, the greatest integer may round up and out of range.
            let is_full =
                self.map("LessOrEqual", &[Value::scalar(high as f64, float), x], [], DType::Bool);
            let choices =
                [is_full, Value::scalar(high as f64, integer), self.cast(&inside, integer)];
            let result = self.map("Where", &choices, [], integer);
            return Some(self.cast(&result, dtype));
        }
        let mut result = self.cast(x, dtype);
        let is_widened = matches!(x.ty.dtype, DType::I8 | DType::U8) && dtype == DType::I32;
        result.bytes = is_widened.then(|| x.clone().into());
        Some(result)
    }
}

fn unary(op: Unary, dtype: DType) -> Option<&'static str> {
    Some(match op {
        Unary::Negative => "Neg",
        Unary::Abs => "Abs",
        Unary::Floor => "Floor",
        Unary::Ceil => "Ceil",
        Unary::Round => "Round",
        Unary::Sqrt => "Sqrt",
        Unary::Exp => "Exp",
        Unary::Log => "Log",
        Unary::Tanh => "Tanh",
        Unary::Relu if dtype.is_float() => "Relu",
        Unary::Relu => "Max",
        Unary::Sin => "Sin",
        Unary::Cos => "Cos",
        Unary::Erf => "Erf",
        Unary::Not | Unary::Expm1 | Unary::Log1p | Unary::Erfinv => return None,
    })
}

fn binary(op: Binary) -> Option<&'static str> {
    Some(match op {
        Binary::Add => "Add",
        Binary::Subtract => "Sub",
        Binary::Multiply => "Mul",
        Binary::Divide => "Div",
        Binary::Remainder => "Mod",
        Binary::Power => "Pow",
        Binary::Maximum => "Max",
        Binary::Minimum => "Min",
        _ => return None,
    })
}
