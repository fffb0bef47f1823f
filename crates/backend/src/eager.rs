//! The primitives, run one at a time on `burn-ndarray`, as they are when nothing is compiled.
//!
//! Each function takes operands whose shapes and types have been checked, and returns `None` where
//! Burn would not give JAX's answer; the caller then runs a kernel. That happens for empty arrays,
//! for half precision (Burn has none on the CPU), for integers (it panics where JAX wraps or
//! saturates), and for `max` and `min` (it skips NaN).

use burn_backend::ops::FloatTensorOps;
use burn_backend::{BoolDType, Slice};
use burn_ndarray::{NdArray, NdArrayTensor};
use ndarray::{ArcArray, ArcArray1, IxDyn};

use crate::buffer::Memory;
use crate::{Binary, Buffer, Comparison, DType, Elementwise, Span, Unary};

type Cpu = NdArray<f32, i32>;

/// Burn's CPU tensors stop at this rank.
const MAX_RANK: usize = 6;

/// Burn adds terms one after another, so a longer sum would have a noticeable error.
const LONGEST_SUM: usize = 4096;

/// A buffer with the shape to read it in.
pub type Operand<'a> = (&'a Buffer, &'a [usize]);

/// `op` over operands that broadcast to `shape`.
pub fn elementwise(op: Elementwise, operands: &[Operand], shape: &[usize]) -> Option<Buffer> {
    let operand = |index: usize| expanded(operands[index], shape);
    let result = match op {
        Elementwise::Unary(op) => unary(op)?(operand(0)?),
        Elementwise::Binary(op) => binary(op)?(operand(0)?, operand(1)?),
        Elementwise::Compare(op) => comparison(op)(operand(0)?, operand(1)?, BoolDType::Native),
        Elementwise::Select => {
            let chosen = operand(1)?;
            let otherwise = operand(2)?;
            let (mask, mask_shape) = operands[0];
            let mask = shaped(ArcArray1::from_vec(mask.as_slice::<bool>().to_vec()), mask_shape);
            let mask = mask.broadcast(at_least_one_axis(shape))?.to_shared();
            Cpu::float_mask_where(otherwise, mask.into(), chosen)
        }
        Elementwise::MulAdd | Elementwise::Cast(_) => return None,
    };
    from_burn(result)
}

fn unary(op: Unary) -> Option<fn(NdArrayTensor) -> NdArrayTensor> {
    Some(match op {
        Unary::Negative => Cpu::float_neg,
        Unary::Abs => Cpu::float_abs,
        Unary::Floor => Cpu::float_floor,
        Unary::Ceil => Cpu::float_ceil,
        Unary::Sqrt => Cpu::float_sqrt,
        Unary::Exp => Cpu::float_exp,
        Unary::Log => Cpu::float_log,
        Unary::Log1p => Cpu::float_log1p,
        Unary::Tanh => Cpu::float_tanh,
        Unary::Sin => Cpu::float_sin,
        Unary::Cos => Cpu::float_cos,
        Unary::Erf => Cpu::float_erf,
        Unary::Round | Unary::Relu | Unary::Not | Unary::Expm1 | Unary::Erfinv => return None,
    })
}

fn binary(op: Binary) -> Option<fn(NdArrayTensor, NdArrayTensor) -> NdArrayTensor> {
    match op {
        Binary::Add => Some(Cpu::float_add),
        Binary::Subtract => Some(Cpu::float_sub),
        Binary::Multiply => Some(Cpu::float_mul),
        Binary::Divide => Some(Cpu::float_div),
        Binary::Power => Some(Cpu::float_powf),
        _ => None,
    }
}

fn comparison(op: Comparison) -> fn(NdArrayTensor, NdArrayTensor, BoolDType) -> NdArrayTensor {
    match op {
        Comparison::Equal => Cpu::float_equal,
        Comparison::NotEqual => Cpu::float_not_equal,
        Comparison::Less => Cpu::float_lower,
        Comparison::LessEqual => Cpu::float_lower_equal,
    }
}

/// `[..., m, k]` times `[..., k, n]`, with equal leading axes.
pub fn matmul(left: Operand, right: Operand) -> Option<Buffer> {
    from_burn(Cpu::float_matmul(to_burn(left)?, to_burn(right)?))
}

/// The sum along `axis`.
pub fn sum((buffer, shape): Operand, axis: usize) -> Option<Buffer> {
    let outer = shape[..axis].iter().product();
    let inner = shape[axis + 1..].iter().product();
    let lines = &[outer, shape[axis], inner][..if inner == 1 { 2 } else { 3 }];
    (shape[axis] <= LONGEST_SUM)
        .then(|| from_burn(Cpu::float_sum_dim(to_burn((buffer, lines))?, 1)))?
}

/// The operand with its axes in the order `axes`.
pub fn transpose(operand: Operand, axes: &[usize]) -> Option<Buffer> {
    from_burn(Cpu::float_permute(to_burn(operand)?, axes))
}

/// The operand repeated to fill `shape`.
pub fn broadcast(operand: Operand, shape: &[usize]) -> Option<Buffer> {
    from_burn(expanded(operand, shape)?)
}

/// The part of the operand that has one span of each axis.
pub fn slice(operand: Operand, spans: &[Span]) -> Option<Buffer> {
    let range = |span: &Span| {
        let start = span.start as isize;
        let end = (span.start + span.len) as isize;
        (span.step == 1 && span.len > 0).then(|| Slice::new(start, Some(end), 1))
    };
    let ranges: Vec<Slice> = spans.iter().map(range).collect::<Option<_>>()?;
    let window = from_burn(Cpu::float_slice(to_burn(operand)?, &ranges))?;
    // Burn's slice shares the array's memory, which would keep the array from being updated in
    // place.
    Some(Buffer::from_bytes(window.dtype(), window.bytes()))
}

/// The operands joined along `axis`.
pub fn concatenate(operands: &[Operand], axis: usize) -> Option<Buffer> {
    let tensors = operands.iter().map(|&operand| to_burn(operand)).collect::<Option<_>>()?;
    from_burn(Cpu::float_cat(tensors, axis))
}

fn expanded((buffer, own): Operand, shape: &[usize]) -> Option<NdArrayTensor> {
    let tensor = to_burn((buffer, own))?;
    if own == shape {
        return Some(tensor);
    }
    let fits = !shape.contains(&0) && shape.len() <= MAX_RANK;
    fits.then(|| Cpu::float_expand(tensor, shape.to_vec().into()))
}

fn to_burn((buffer, shape): Operand) -> Option<NdArrayTensor> {
    if buffer.is_empty() || shape.len() > MAX_RANK {
        return None;
    }
    Some(match (buffer.memory(), buffer.dtype()) {
        (Memory::F32(values), _) => shaped(values.clone(), shape).into(),
        (Memory::F64(values), _) => shaped(values.clone(), shape).into(),
        (_, DType::F32) => shaped(buffer.as_slice::<f32>().to_vec().into(), shape).into(),
        (_, DType::F64) => shaped(buffer.as_slice::<f64>().to_vec().into(), shape).into(),
        _ => return None,
    })
}

fn from_burn(tensor: NdArrayTensor) -> Option<Buffer> {
    match tensor {
        NdArrayTensor::F32(storage) => {
            let values = flat(storage.into_shared());
            Some(Buffer::from_memory(DType::F32, values.len(), Memory::F32(values)))
        }
        NdArrayTensor::F64(storage) => {
            let values = flat(storage.into_shared());
            Some(Buffer::from_memory(DType::F64, values.len(), Memory::F64(values)))
        }
        NdArrayTensor::Bool(storage) => {
            flat(storage.into_shared()).as_slice().map(Buffer::from_slice)
        }
        _ => None,
    }
}

fn at_least_one_axis(shape: &[usize]) -> &[usize] {
    if shape.is_empty() { &[1] } else { shape }
}

fn shaped<T>(values: ArcArray1<T>, shape: &[usize]) -> ArcArray<T, IxDyn> {
    values.into_shape_with_order(at_least_one_axis(shape)).expect("the shape fits the buffer")
}

fn flat<T: Clone>(values: ArcArray<T, IxDyn>) -> ArcArray1<T> {
    let len = values.len();
    let row_major = match values.is_standard_layout() {
        true => values,
        false => values.as_standard_layout().into_owned().into_shared(),
    };
    row_major.into_shape_with_order(len).expect("a row-major array can be flattened")
}
