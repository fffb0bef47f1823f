//! Matrix products, and the choice of a kernel for each product.

use keyfold_backend::{DType, Reduction};

use super::epilogue::{Body, Epilogue, Sum};
use super::lanes::Lanes;
use super::tiles::Tiling;
use crate::View;
use crate::code::{Term, Value};
use crate::elements::{accumulate, combine};
use crate::program::{Role, Step};

/// With a shared axis up to this long, tiles gain only if the product has `MANY_SUMS` elements.
const SHORT: usize = 16;
const MANY_SUMS: usize = 1 << 16;
/// With at most this many rows or columns, most of a tile would be empty.
const NARROW: usize = 8;
/// With this many multiply-adds, and no side under `TF32_SIDE`, tensor cores are worth their copies.
const TF32_WORK: usize = 1 << 24;
const TF32_SIDE: usize = 32;

/// A product whose kernel has yet to be recorded, either by [`Self::record`] or as a part of the
/// [chain](crate::Program::map) that reads it.
pub struct Product {
    /// The factors, as `[batch, m, k]` and `[batch, k, n]`.
    left: View,
    right: View,
    /// The memory for the result.
    pub result: View,
}

impl Product {
    /// `[m, k]` times `[k, n]`, or batches of these matrices.
    pub fn new(left: &View, right: &View) -> Self {
        let (batch, &[m, k]) = left.shape.split_last_chunk().expect("it has two axes");
        let count = batch.iter().product();
        let n = right.shape[batch.len() + 1];
        Self {
            left: left.reshape(&[count, m, k]),
            right: right.reshape(&[count, k, n]),
            result: left.program.empty(left.dtype, &[batch, &[m, n]].concat()),
        }
    }

    /// Records the kernels that fill the result.
    pub fn record(&self) {
        self.record_with(&Epilogue::storing(&self.result.reshape(&self.shape())));
    }

    /// The chain `body` as an epilogue, if its `inputs` can be walked like the product, and one of
    /// them is the product element for element.
    pub(super) fn epilogue<'a>(
        &self,
        inputs: &[&View],
        outputs: &[View],
        body: Body<'a>,
    ) -> Option<Epilogue<'a>> {
        let own = self.result.slot().filter(|_| outputs[0].len() == self.result.len())?;
        let input = |view: &&View| match view.slot() == Some(own) {
            true => view.covered_slot().map(|_| None),
            false => view.reshape_in_place(&self.shape()).map(Some),
        };
        Some(Epilogue {
            inputs: inputs.iter().map(input).collect::<Option<_>>()?,
            outputs: outputs.iter().map(|output| output.reshape(&self.shape())).collect(),
            body,
        })
    }

    /// Records the kernels that fill the outputs of `epilogue`.
    pub(super) fn record_with(&self, epilogue: &Epilogue) {
        let Self { left, right, result } = self;
        let sizes @ [count, m, k, n] =
            [left.shape[0], left.shape[1], left.shape[2], right.shape[2]];
        let is_large = left.dtype == DType::F32
            && m.min(k).min(n) >= TF32_SIDE
            && count * m * k * n >= TF32_WORK;
        let is_narrow = m.min(n) <= NARROW;
        if k == 0 || result.len() == 0 || k <= SHORT && (is_narrow || result.len() < MANY_SUMS) {
            by_elements(k, epilogue, |sum, [batch, row, column], inner| {
                let x = sum.kernel.read(left, &[batch, row, inner]);
                accumulate(left.dtype, sum, x, sum.kernel.read(right, &[batch, inner, column]))
            });
        } else if is_narrow && n <= m {
            by_lanes(left, right, epilogue);
        } else if is_narrow {
            let [left, right] = [left, right].map(|factor| factor.transpose(&[0, 2, 1]));
            by_lanes(&right, &left, &epilogue.transposed());
        } else if is_large && left.program.gpu().runtime.has_tf32_product(sizes) {
            epilogue.apply_to(&by_tensor_cores(left, right, sizes));
        } else {
            let tiling = Tiling::new(sizes);
            in_parts(tiling.splits, left.dtype, epilogue, |it| tiling.multiply(left, right, it));
        }
    }

    fn shape(&self) -> [usize; 3] {
        [self.left.shape[0], self.left.shape[1], self.right.shape[2]]
    }
}

/// Calls `multiply`, which cuts the shared axis into `parts` and so gives `[batch * parts, m, n]`
/// sums. Several parts are stored and added before `epilogue` is applied.
fn in_parts(parts: usize, dtype: DType, epilogue: &Epilogue, multiply: impl FnOnce(&Epilogue)) {
    if parts == 1 {
        return multiply(epilogue);
    }
    let output = &epilogue.outputs[0];
    let [count, m, n] = output.shape[..] else { unreachable!("it has three axes") };
    let partial = output.program.empty(dtype, &[count * parts, m, n]);
    multiply(&Epilogue::storing(&partial));
    let partial = partial.reshape(&[count, parts, m, n]);
    if parts > SHORT {
        return epilogue.apply_to(&partial.reduce(Reduction::Sum, 1));
    }
    by_elements(parts, epilogue, |sum, [batch, row, column], part| {
        combine(Reduction::Sum, dtype, sum, sum.kernel.read(&partial, &[batch, part, row, column]))
    });
}

/// Gives each sum one thread, which calls `add` with the sum so far, its coordinates and the number
/// of each of the `terms`.
fn by_elements(
    terms: usize,
    epilogue: &Epilogue,
    add: impl for<'k> Fn(Value<'k>, [Value<'k>; 3], Value<'k>) -> Value<'k>,
) {
    let output = &epilogue.outputs[0];
    output.program.on_elements(output.len(), |kernel, elements| {
        let places = Vec::from_iter(elements.iter().map(|element| {
            let at = kernel.coordinates(element.position, &output.shape);
            [at[0], at[1], at[2]]
        }));
        let zeros = vec![kernel.argument(0); elements.len()];
        let words = kernel.fold_all(kernel.count(terms), &zeros, |sums, term| {
            sums.into_iter().zip(&places).map(|(sum, &at)| add(sum, at, term)).collect()
        });
        let sum = |at: usize| Sum { word: words[at], at: places[at], exists: elements[at].exists };
        epilogue.finish(kernel, &Vec::from_iter((0..elements.len()).map(sum)));
    });
}

/// Multiplies by a `right` of few columns. Each row of `left` is read once, by several lanes.
fn by_lanes(left: &View, right: &View, epilogue: &Epilogue) {
    let [count, m, k] = left.shape[..] else { unreachable!("it has three axes") };
    let n = right.shape[2];
    let lanes = Lanes::new(count * m, k, left.strides[2].unsigned_abs() == 1);
    in_parts(lanes.parts, left.dtype, epilogue, |epilogue| {
        lanes.fold(
            &left.program,
            (Reduction::Sum, left.dtype),
            n,
            |kernel, [row, inner], sums| {
                let at = kernel.coordinates(row, &[count, m]);
                let x = kernel.read(left, &[at[0], at[1], inner]);
                let right = kernel.open(right);
                let add = |(&sum, column): (_, u32)| {
                    accumulate(left.dtype, sum, x, right.read(&[at[0], inner, column.of(kernel)]))
                };
                sums.iter().zip(0..).map(add).collect()
            },
            |kernel, totals| {
                let at = kernel.coordinates(totals.row, &[count, m]);
                let batch = at[0] * kernel.count(lanes.parts) + totals.part;
                let sum = |(word, column): (_, u32)| Sum {
                    word,
                    at: [batch, at[1], column.of(kernel)],
                    exists: None,
                };
                epilogue
                    .finish(kernel, &Vec::from_iter(totals.words.into_iter().zip(0..).map(sum)));
            },
        );
    });
}

/// Multiplies with Burn's kernel. It does not report a lack of memory, so our own kernels, which
/// do, must run before and after it.
fn by_tensor_cores(left: &View, right: &View, sizes @ [count, m, _, n]: [usize; 4]) -> View {
    let program = &left.program;
    let computed = |view: &View| match view.covered_slot().map(|slot| program.slot(slot).role) {
        Some(Role::Result) => view.clone(),
        _ => view.copy(),
    };
    let product = program.empty(left.dtype, &[count, m, n]);
    let slots = [computed(left), computed(right), product.clone()];
    program.push(Step::Tf32Product(slots.map(|it| it.slot().expect("it is large")), sizes));
    product
}
