//! Kernels that work along one axis.

use keyfold_backend::{DType, Reduction};

use super::lanes::Lanes;
use super::map::each;
use crate::View;
use crate::code::Value;
use crate::elements::{combine, identity, rank};

/// One thread reduces an axis of up to this length. A longer axis takes several [`Lanes`].
const SHARE: usize = 32;

impl View {
    /// Reduces along `axis`, which the result lacks.
    pub fn reduce(&self, op: Reduction, axis: usize) -> Self {
        let others = (0..self.shape.len()).filter(|&other| other != axis);
        let rows = self.transpose(&others.chain([axis]).collect::<Vec<_>>());
        if self.shape[axis] <= SHARE {
            rows.reduce_short_rows(op)
        } else {
            rows.reduce_long_rows(op)
        }
    }

    /// Folds each row on one thread: it starts from `first`, and applies `next` to each element and
    /// its position. The result is the first of the folded values.
    fn fold_rows<const N: usize>(
        &self,
        dtype: DType,
        first: [u32; N],
        next: impl for<'k> FnOnce([Value<'k>; N], Value<'k>, Value<'k>) -> [Value<'k>; N],
    ) -> Self {
        let (&len, shape) = self.shape.split_last().expect("it has an axis");
        let result = self.program.empty(dtype, shape);
        self.program.on_threads(result.len(), |kernel, position| {
            let at = kernel.coordinates(position, shape);
            let rows = kernel.open(self);
            let first = first.map(|word| kernel.argument(word));
            let last = kernel.fold(kernel.count(len), first, |so_far, iteration| {
                next(so_far, rows.read(&[&at[..], &[iteration]].concat()), iteration)
            });
            kernel.write(&result, &at, last[0]);
        });
        result
    }

    fn reduce_short_rows(&self, op: Reduction) -> Self {
        let dtype = self.dtype;
        self.fold_rows(dtype, [identity(op, dtype)], |[total], x, _| [combine(op, dtype, total, x)])
    }

    fn reduce_long_rows(&self, op: Reduction) -> Self {
        let (&len, shape) = self.shape.split_last().expect("it has an axis");
        let count = shape.iter().product::<usize>();
        let lanes = Lanes::new(count, len, self.strides[shape.len()].unsigned_abs() == 1);
        let partial = self.program.empty(self.dtype, &[count, lanes.parts]);
        lanes.fold(
            &self.program,
            (op, self.dtype),
            1,
            |kernel, [row, position], totals| {
                let at = [kernel.coordinates(row, shape), vec![position]].concat();
                vec![combine(op, self.dtype, totals[0], kernel.read(self, &at))]
            },
            |kernel, totals| kernel.write(&partial, &[totals.row, totals.part], totals.words[0]),
        );
        if lanes.parts == 1 { partial } else { partial.reduce(op, 1) }.reshape(shape)
    }

    /// The position along the last axis of the first maximum, minimum or NaN.
    pub fn position_of(&self, op: Reduction) -> Self {
        let (&len, rows) = self.shape.split_last().expect("it has an axis");
        if len <= SHARE {
            return self.fold_rows(DType::I32, [0, 0], |[position, best], x, iteration| {
                let score = rank(self.dtype, x);
                let score = match (op, self.dtype) {
                    (Reduction::Max, _) => score,
                    (_, DType::F32) => x.float().is_nan().select(score, score ^ u32::MAX),
                    _ => score ^ u32::MAX,
                };
                let is_better = best.less(score);
                [is_better.select(iteration, position), is_better.select(score, best)]
            });
        }
        let best =
            self.reduce(op, rows.len()).reshape(&[rows, &[1]].concat()).broadcast(&self.shape);
        let positions = self.program.iota(len).broadcast(&self.shape);
        let marked = self.program.empty(DType::I32, &self.shape);
        each(&[self, &best, &positions], &[&marked], |words| {
            vec![
                rank(self.dtype, words[0])
                    .equal(rank(self.dtype, words[1]))
                    .select(words[2], i32::MAX as u32),
            ]
        });
        marked.reduce(Reduction::Min, rows.len())
    }

    /// The running sums along `axis`. Each pass doubles how far back the sums reach.
    pub fn cumsum(&self, axis: usize) -> Self {
        let reaches = (0..).map(|pass| 1 << pass).take_while(|&reach| reach < self.shape[axis]);
        reaches.fold(self.clone(), |sums, reach| {
            let next = self.program.empty(self.dtype, &self.shape);
            self.program.on_threads(self.len(), |kernel, position| {
                let at = kernel.coordinates(position, &self.shape);
                let reach = kernel.count(reach);
                let own = kernel.read(&sums, &at);
                let is_complete = at[axis].less(reach);
                let mut back = at.clone();
                back[axis] = is_complete.select(0, at[axis] - reach);
                let sum = combine(Reduction::Sum, self.dtype, kernel.read(&sums, &back), own);
                kernel.write(&next, &at, is_complete.select(own, sum));
            });
            next
        })
    }
}
