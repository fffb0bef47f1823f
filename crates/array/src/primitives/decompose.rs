//! Primitives in terms of simpler primitives, for the targets that lack them.

use keyfold_backend::{DType, Elementwise, Reduction, Span, Unary, Windows};
use keyfold_kernels::Words;

use super::{ArgReduce, Primitive, Scan, Scatter, Switch, Threefry, bind};
use crate::transform::replay;
use crate::{Array, keepdims, s, where_};

impl Primitive {
    /// Computes the primitive from simpler ones. The results may round differently. Panics if the
    /// primitive has no decomposition.
    pub fn decompose(&self, operands: &[Array]) -> Vec<Array> {
        let mean = |x: &Array| x.mean_axis(keepdims(-1));
        vec![match (self, operands) {
            (Self::Elementwise(Elementwise::MulAdd), [x, y, z]) => x * y + z,
            (Self::Elementwise(Elementwise::Unary(Unary::Expm1)), [x]) => {
                (0.5 * x).tanh() * (x.exp() + 1)
            }
            // The quotient cancels the rounding error of the sum (Goldberg 1991).
            (Self::Elementwise(Elementwise::Unary(Unary::Log1p)), [x]) => {
                let sum = x + 1;
                where_(sum.equal(1) | sum.equal(f64::INFINITY), x, sum.log() * (x / (sum - 1)))
            }
            (Self::Threefry(blocks), [keys, starts]) => threefry(blocks, keys, starts),
            (Self::UpdateSlice(spans), [target, values]) if !spans.is_strided() => {
                spliced(target, &spans.0, values, 0)
            }
            (Self::UpdateSlice(spans), [target, values]) => {
                let size = target.size();
                let places = target.iota(size).reshape(target.shape()).window(&spans.0);
                let rows = values.reshape([1, values.size(), 1]);
                let operands =
                    [target.reshape([1, size, 1]), places.reshape([1, values.size()]), rows];
                bind(Scatter(None), operands).reshape(target.shape())
            }
            (&Self::ArgReduce(ArgReduce(op)), [x]) => {
                let best = if op == Reduction::Max {
                    x.max_axis(keepdims(-1))
                } else {
                    x.min_axis(keepdims(-1))
                };
                where_(x.equal(best) | x.isnan(), x.positions(x.ndim() - 1), i32::MAX).min_axis(-1)
            }
            (Self::MatMul(_), [x, y]) => {
                x.astype(DType::I32).matmul(&y.astype(DType::I32)).astype(x.dtype())
            }
            (Self::Convolution(convolution), [x, y]) => convolution.by_patches(x, y),
            (Self::Patches(windows), [images]) => {
                let [batch, .., channels] = images.shape() else { unreachable!() };
                let windows = windows.0;
                let seen: Vec<Array> =
                    taps(windows, *batch, *channels).map(|spans| images.window(&spans)).collect();
                Array::stack(&seen, 3).reshape(windows.patches_shape(*batch, *channels))
            }
            (Self::Overlay(windows), [patches]) => {
                let &[batch, down, across, rows, columns, channels] = patches.shape() else {
                    unreachable!()
                };
                let windows = windows.0;
                let terms = patches.reshape([batch, down, across, rows * columns, channels]);
                let zeros = Array::zeros_as(windows.image_shape(batch, channels), patches.dtype());
                let placed = |(spans, at): ([Span; 4], usize)| {
                    zeros.clone().with_window(&spans, &terms.get(s![..., at, ..]))
                };
                taps(windows, batch, channels).zip(0..).map(placed).sum()
            }
            (Self::Standardize(standardize), [x]) => {
                let centred = x - mean(x);
                let scales =
                    1 / (mean(&centred.square()) + f32::from_bits(standardize.epsilon_bits)).sqrt();
                return vec![centred * &scales, scales];
            }
            (Self::StandardizeGradient(_), [y, scales, g]) => {
                scales * (g - mean(g) - y * mean(&(g * y)))
            }
            (Self::CustomGradient(custom), _) => return operands[..custom.results].to_vec(),
            (Self::Scan(scan), _) => return unrolled(scan, operands),
            (Self::Switch(switch), [index, operands @ ..]) => {
                return every_branch(switch, index, operands);
            }
            _ => unreachable!("{self} has no decomposition"),
        }]
    }
}

/// Concatenates `values` with the parts of `target` around their window, on each axis from `axis`
/// on.
fn spliced(target: &Array, spans: &[Span], values: &Array, axis: usize) -> Array {
    let Some(&Span { start, len, .. }) = spans.get(axis) else { return values.clone() };
    let mut parts = target.split_at([start, start + len], axis);
    parts[1] = spliced(&parts[1], spans, values, axis + 1);
    parts.retain(|part| part.shape()[axis] > 0 || target.size() == 0);
    Array::concatenate(&parts, axis)
}

/// For each pixel of the window, the slice of the images that it passes over.
pub(crate) fn taps(
    windows: Windows,
    batch: usize,
    channels: usize,
) -> impl Iterator<Item = [Span; 4]> {
    let span = move |axis: usize, start| Span {
        start,
        step: windows.stride[axis] as isize,
        len: windows.places()[axis],
    };
    let [rows, columns] = windows.size;
    (0..rows * columns).map(move |at| {
        [
            Span::range(0, batch),
            span(0, at / columns),
            span(1, at % columns),
            Span::range(0, channels),
        ]
    })
}

fn threefry(&Threefry { count, words }: &Threefry, keys: &Array, starts: &Array) -> Array {
    const ROTATIONS: [[u32; 4]; 2] = [[13, 15, 26, 6], [17, 29, 16, 24]];
    let [first, second] = [0, 1].map(|word| keys.get(s![..., word]).expand_dims(-1));
    let schedule = [&first ^ &second ^ 0x1BD1_1BDAu32, first, second];
    let mut b = starts.expand_dims(-1) + starts.iota(count).astype(DType::U32) + &schedule[2];
    let mut a = schedule[1].clone();
    for group in 1..=5 {
        for by in ROTATIONS[(group + 1) % 2] {
            a += &b;
            b = (&b << by | &b >> (32 - by)) ^ &a;
        }
        a += &schedule[(group + 1) % 3];
        b = b + &schedule[(group + 2) % 3] + group;
    }
    if words == Words::Both { Array::stack(&[a, b], -1) } else { a ^ b }
}

fn unrolled(scan: &Scan, operands: &[Array]) -> Vec<Array> {
    let [carries, sliced, shared] = scan.parts(operands);
    let stacked = scan.body.output_types().into_iter().skip(scan.carries);
    let mut columns: Vec<Vec<Array>> =
        stacked.map(|ty| vec![Array::zeros_as(ty.stacked(0).shape, ty.dtype)]).collect();
    let mut carries = carries.to_vec();
    for step in 0..scan.length {
        let at = if scan.reverse { scan.length - 1 - step } else { step };
        let row = sliced.iter().map(|rows| rows.get(s![at]));
        carries =
            replay(&scan.body, carries.into_iter().chain(row).chain(shared.to_vec()).collect());
        for (column, row) in columns.iter_mut().zip(carries.split_off(scan.carries)) {
            column.insert(if scan.reverse { 0 } else { column.len() }, row.expand_dims(0));
        }
    }
    carries.into_iter().chain(columns.iter().map(|rows| Array::concatenate(rows, 0))).collect()
}

fn every_branch(switch: &Switch, index: &Array, operands: &[Array]) -> Vec<Array> {
    let mut chosen = replay(&switch.branches[0], operands.to_vec());
    for (at, branch) in (1i32..).zip(&switch.branches[1..]) {
        let results = replay(branch, operands.to_vec());
        let is_reached = index.greater_equal(at);
        for (chosen, result) in chosen.iter_mut().zip(results) {
            *chosen = where_(&is_reached, result, &*chosen);
        }
    }
    chosen
}
