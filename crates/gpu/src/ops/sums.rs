//! The arithmetic that every kernel for a product shares.

use keyfold_backend::{Binary, Comparison, DType, Elementwise, Reduction, Unary};
use keyfold_kernels::Epilogue;

use crate::View;
use crate::code::{Term, Value};
use crate::elements::{apply, combine};

/// An epilogue, with an operand of the product's shape.
pub(super) type Then = Option<(Epilogue, View)>;

/// `sum + x * y`, as words.
pub(super) fn accumulate<'k>(
    dtype: DType,
    sum: Value<'k>,
    x: Value<'k>,
    y: Value<'k>,
) -> Value<'k> {
    match dtype {
        DType::F32 => x.float().mul_add(y.float(), sum.float()).word(),
        _ => combine(Reduction::Sum, dtype, sum, combine(Reduction::Prod, dtype, x, y)),
    }
}

/// What `epilogue` makes of a sum and of its operand's element `y`, as words.
pub(super) fn finish<'k>(epilogue: Epilogue, sum: Value<'k>, y: Value<'k>) -> Value<'k> {
    let of = |op, operands: &[Value<'k>]| apply(op, DType::F32, operands);
    let biased = || of(Elementwise::Binary(Binary::Add), &[sum, y]);
    match epilogue {
        Epilogue::Bias => biased(),
        Epilogue::BiasRelu => of(Elementwise::Unary(Unary::Relu), &[biased()]),
        Epilogue::ReluGradient => {
            let zero = 0.0.of(y.kernel).word();
            of(Elementwise::Compare(Comparison::Less), &[zero, y]).equal(0).select(zero, sum)
        }
        Epilogue::TanhGradient => (sum.float() * (1.0.of(y.kernel) - y.float() * y.float())).word(),
    }
}
