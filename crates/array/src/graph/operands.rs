//! What each primitive requires of its operands.
//!
//! The functions in `ops` give a primitive only operands that fit, so its own rules take most of
//! this for granted. A stored graph may have any operands.

use keyfold_backend::{DType, Reduction, Span};

use super::Graph;
use crate::primitives::{self, Primitive};
use crate::types::Type;

/// Whether `primitive` can take `operands`, apart from what its own type rule checks.
pub(super) fn fits(primitive: &Primitive, operands: &[&Type]) -> bool {
    use Primitive::*;
    let have_one_dtype = || operands.iter().all(|it| it.dtype == operands[0].dtype);
    match (primitive, operands) {
        (Constant(_) | Iota(_), []) | (Elementwise(_), [_, ..]) | (Broadcast(_), [_]) => true,
        (Threefry(_), [keys, counters]) => {
            let shape = [&counters.shape[..], &[2]].concat();
            counters.dtype == DType::U32 && **keys == Type::new(DType::U32, &shape)
        }
        (Reshape(shape), [x]) => {
            shape.0.iter().try_fold(1usize, |size, &len| size.checked_mul(len)) == Some(x.size())
        }
        (Transpose(axes), [x]) => {
            axes.0.len() == x.shape.len() && (0..x.shape.len()).all(|axis| axes.0.contains(&axis))
        }
        (Slice(spans), [x]) => are_inside(&spans.0, x),
        (UpdateSlice(spans), [x, window]) => {
            let lens = spans.0.iter().map(|span| &span.len);
            are_inside(&spans.0, x) && have_one_dtype() && window.shape.iter().eq(lens)
        }
        (Concatenate(axis), [first, ..]) => axis.0 < first.shape.len() && have_one_dtype(),
        (Gather(_), [table, indices]) => {
            rows_at(table, indices).is_some_and(|rows| rows.size() == 0 || table.size() > 0)
        }
        (Scatter(_), [table, indices, rows]) => rows_at(table, indices).as_ref() == Some(*rows),
        (Reduce(reduce), [x]) => reduce.axis < x.shape.len(),
        (ArgReduce(op), [x]) => {
            matches!(op.0, Reduction::Max | Reduction::Min)
                && x.shape.last().is_some_and(|&len| len > 0)
        }
        (Cumsum(axis), [x]) => axis.0 < x.shape.len() && x.dtype != DType::Bool,
        (Argsort(_), [x]) => !x.shape.is_empty(),
        (MatMul(_), [left, right]) => {
            have_one_dtype()
                && match (&left.shape[..], &right.shape[..]) {
                    ([_, k], [other_k, _]) => k == other_k,
                    ([batch, _, k], [other_batch, other_k, _]) => {
                        (batch, k) == (other_batch, other_k)
                    }
                    _ => false,
                }
        }
        (Convolution(convolution), [x, y]) => fits_convolution(*convolution, x, y),
        (Patches(windows), [x]) => {
            x.shape.len() == 4 && x.shape[..] == windows.0.image_shape(x.shape[0], x.shape[3])
        }
        (Overlay(windows), [x]) => {
            x.shape.len() == 6 && x.shape[..] == windows.0.patches_shape(x.shape[0], x.shape[5])
        }
        (Standardize(_), [x]) => is_float_matrix(x),
        (StandardizeGradient(_), [y, scales, cotangent]) => {
            is_float_matrix(y)
                && y == cotangent
                && **scales == Type::new(DType::F32, &[y.shape[0], 1])
        }
        (Imaginary(_), [x]) => x.dtype.is_complex(),
        (Pair(_), [x, y]) => x == y && matches!(x.dtype, DType::F32 | DType::F64),
        (Scan(scan), _) => fits_scan(scan, operands),
        (Switch(switch), [index, rest @ ..]) => {
            let Some(first) = switch.branches.first() else { return false };
            let is_alike =
                |it: &Graph| takes(it, rest) && it.output_types() == first.output_types();
            **index == Type::new(DType::I32, &[]) && switch.branches.iter().all(|it| is_alike(it))
        }
        _ => false,
    }
}

fn are_inside(spans: &[Span], x: &Type) -> bool {
    let is_inside = |(span, &len): (&Span, &usize)| {
        let last = span.start as i64 + span.step as i64 * (span.len as i64 - 1);
        match span.len {
            0 => span.start == 0,
            _ => span.start < len && (0..len as i64).contains(&last),
        }
    };
    spans.len() == x.shape.len() && spans.iter().zip(&x.shape).all(is_inside)
}

/// The type of the rows of `table` at `indices`, if those are a table and its indices.
fn rows_at(table: &Type, indices: &Type) -> Option<Type> {
    let (&[batch, _, width], &[other_batch, count]) = (&table.shape[..], &indices.shape[..]) else {
        return None;
    };
    (batch == other_batch && indices.dtype == DType::I32)
        .then(|| Type::new(table.dtype, &[batch, count, width]))
}

fn is_float_matrix(x: &Type) -> bool {
    x.dtype == DType::F32 && matches!(x.shape[..], [_, (1..)])
}

fn fits_convolution(convolution: primitives::Convolution, x: &Type, y: &Type) -> bool {
    if [x, y].iter().any(|it| it.dtype != DType::F32 || it.shape.len() != 4) {
        return false;
    }
    let result = Type::new(DType::F32, &convolution.shape(&x.shape, &y.shape));
    let [images, filters, features] = convolution.roles([x, y, &result]).map(|it| &it.shape[..]);
    let [down, across] = convolution.windows.places();
    let [rows, columns] = convolution.windows.size;
    images == convolution.windows.image_shape(images[0], images[3])
        && filters == [rows, columns, images[3], features[3]]
        && features == [images[0], down, across, features[3]]
}

fn fits_scan(scan: &primitives::Scan, operands: &[&Type]) -> bool {
    if scan.carries.saturating_add(scan.sliced) > operands.len() {
        return false;
    }
    let [carries, sliced, shared] = scan.parts(operands);
    if sliced.iter().any(|it| it.shape.first() != Some(&scan.length)) {
        return false;
    }
    let rows = Vec::from_iter(sliced.iter().map(|it| it.row()));
    let results = scan.body.output_types();
    takes(&scan.body, &[carries, &Vec::from_iter(&rows), shared].concat())
        && results.iter().take(scan.carries).eq(carries.iter().copied())
}

fn takes(graph: &Graph, operands: &[&Type]) -> bool {
    graph.input_types().iter().eq(operands.iter().copied())
}
