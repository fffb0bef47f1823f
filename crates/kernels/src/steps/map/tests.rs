//! Every operation on every type at every level, against the arithmetic of single elements.

use keyfold_backend::{
    Binary, Buffer, Comparison, DType, Element, Elementwise, Scalar, Unary, with_element,
};

use crate::number::Number;
use crate::{Instruction, Keep, Operand, Program, Runner, SimdLevel, threefry};

/// Enough for every pair of the special values, and no multiple of a vector.
const LEN: usize = 1303;

fn real_types() -> impl Iterator<Item = DType> {
    DType::ALL.iter().copied().filter(|dtype| !dtype.is_complex())
}

fn operand(dtype: DType, which: u32) -> Buffer {
    let [infinity, nan] = [f64::INFINITY, f64::NAN];
    let special = [
        0., -0., 1., -1., 2.5, -3., 255.5, 65520., 1e-40, 5e3, 3e9, 1e19, infinity, -infinity, nan,
    ];
    Buffer::from_fn(dtype, LEN, |at| {
        let [high, low] = threefry([which, 0], at as u64);
        match at % 3 {
            _ if at < special.len().pow(2) => {
                Scalar::Float(special[at / special.len().pow(which.min(1)) % special.len()])
            }
            0 if dtype.is_float() => Scalar::Float(f32::from_bits(high).into()),
            0 => Scalar::Unsigned(u64::from(high) << 32 | u64::from(low)),
            1 if dtype.is_float() => Scalar::Float(f64::from(high as i32) / 1e8),
            _ => Scalar::Signed(i64::from(high % 90) - 20),
        }
    })
}

fn run(level: SimdLevel, op: Elementwise, inputs: &[Buffer], is_emitting: bool) -> Buffer {
    let mut program = Program::new(level);
    let operands =
        inputs.iter().map(|it| Operand::View(program.input(it.dtype(), &[LEN]))).collect();
    let results = program.map(&[LEN], vec![Instruction { op, operands, keep: Keep::Yes }]);
    let plan = program.finish(&results).into();
    let mut runner = if is_emitting { Runner::emitting(plan) } else { Runner::new(plan) };
    inputs.iter().for_each(|input| runner.push(input.clone()));
    runner.run().next().unwrap()
}

/// Checks `op` against the `expected` element at each position.
fn check(op: Elementwise, dtype: DType, count: u32, expected: impl Fn(&[Buffer], usize) -> Scalar) {
    if op.result(&vec![dtype; count as usize]).is_none() {
        return;
    }
    let inputs = Vec::from_iter((0..count).map(|which| operand(dtype, which)));
    // The text tells the two zeros apart, and not two NaNs.
    let expected = Vec::from_iter((0..LEN).map(|at| expected(&inputs, at).to_string()));
    for level in SimdLevel::available() {
        for is_emitting in [false, true] {
            let found = run(level, op, &inputs, is_emitting);
            for (at, expected) in expected.iter().enumerate() {
                let operands = || Vec::from_iter(inputs.iter().map(|input| input.get(at)));
                assert_eq!(
                    found.get(at).to_string(),
                    *expected,
                    "{op} of {dtype} at {level}: {:?}",
                    operands()
                );
            }
        }
    }
}

#[test]
fn every_routine_gives_what_a_single_element_does() {
    use {Binary::*, Comparison::*, Unary::*};
    let unary = [
        Negative, Abs, Not, Floor, Ceil, Round, Sqrt, Exp, Expm1, Log, Log1p, Tanh, Relu, Sin, Cos,
        Erf, Erfinv,
    ];
    let binary = [
        Add, Subtract, Multiply, Divide, Remainder, Power, Arctan2, Maximum, Minimum, And, Or, Xor,
        ShiftLeft, ShiftRight,
    ];
    for dtype in real_types() {
        with_element!(dtype, T => {
            let of = |inputs: &[Buffer], which: usize, at: usize| inputs[which].as_slice::<T>()[at];
            for op in unary {
                check(Elementwise::Unary(op), dtype, 1, |x, at| T::unary(op, of(x, 0, at)).to_scalar());
            }
            for op in binary {
                let expected = |x: &[Buffer], at| T::binary(op, of(x, 0, at), of(x, 1, at)).to_scalar();
                check(Elementwise::Binary(op), dtype, 2, expected);
            }
            for op in [Equal, NotEqual, Less, LessEqual] {
                let expected = |x: &[Buffer], at| T::compare(op, of(x, 0, at), of(x, 1, at)).to_scalar();
                check(Elementwise::Compare(op), dtype, 2, expected);
            }
            let fused = |x: &[Buffer], at| T::fused(of(x, 0, at), of(x, 1, at), of(x, 2, at)).to_scalar();
            check(Elementwise::MulAdd, dtype, 3, fused);
        });
    }
}

#[test]
fn every_cast_gives_what_rust_does() {
    for (from, to) in real_types().flat_map(|from| real_types().map(move |to| (from, to))) {
        let expected =
            |x: &[Buffer], at| with_element!(to, T => T::from_scalar(x[0].get(at)).to_scalar());
        check(Elementwise::Cast(to), from, 1, expected);
    }
}

#[test]
fn integers_divide_as_wider_integers_do() {
    let wide = |value| match value {
        Scalar::Signed(value) => i128::from(value),
        other => u64::from_scalar(other).into(),
    };
    for dtype in real_types().filter(|dtype| dtype.is_integer()) {
        let wrapped = |value: i128| with_element!(dtype, T => T::from_scalar(Scalar::Signed(value as i64)).to_scalar());
        check(Elementwise::Binary(Binary::Divide), dtype, 2, |x, at| {
            wrapped(wide(x[0].get(at)).checked_div(wide(x[1].get(at))).unwrap_or(-1))
        });
        check(Elementwise::Binary(Binary::Remainder), dtype, 2, |x, at| {
            let dividend = wide(x[0].get(at));
            wrapped(dividend.checked_rem(wide(x[1].get(at))).unwrap_or(dividend))
        });
    }
}
