//! Kernels that work along one axis.

use keyfold_backend::{DType, Reduction};

use super::map::each;
use crate::Tensor;
use crate::code::{Kernel, Term};
use crate::elements::{combine, identity, rank};

/// The most terms that one thread combines. Longer axes take several passes.
const SHARE: usize = 256;

impl Tensor {
    /// Without `axis`.
    pub fn reduce(&self, op: Reduction, axis: usize) -> Self {
        let (len, mut shape) = (self.shape[axis], self.shape.clone());
        let lanes = len.div_ceil(SHARE).max(1);
        shape[axis] = lanes;
        let partial = Self::empty(self.gpu, self.dtype, &shape);
        Kernel::launch(self.gpu, partial.len(), |kernel, position| {
            let (at, stride) = (kernel.coordinates(position, &shape), kernel.count(lanes));
            let terms = (kernel.count(len + lanes - 1) - at[axis]) / stride;
            let [total] =
                kernel.fold(terms, [kernel.argument(identity(op, self.dtype))], |[total], turn| {
                    let mut from = at.clone();
                    from[axis] = at[axis] + turn * stride;
                    [combine(op, self.dtype, total, kernel.read(self, &from))]
                });
            kernel.write(&partial, &at, total);
        });
        shape.remove(axis);
        if lanes == 1 { partial.reshape(&shape) } else { partial.reduce(op, axis) }
    }

    /// The position along the last axis of the first maximum, minimum or NaN.
    pub fn position_of(&self, op: Reduction) -> Self {
        let (&len, rows) = self.shape.split_last().expect("it has an axis");
        let best =
            self.reduce(op, rows.len()).reshape(&[rows, &[1]].concat()).broadcast(&self.shape);
        let (positions, marked) = (
            self.gpu.iota(len).broadcast(&self.shape),
            Self::empty(self.gpu, DType::I32, &self.shape),
        );
        each(&[self, &best, &positions], &[&marked], |words| {
            vec![
                rank(self.dtype, words[0])
                    .equal(rank(self.dtype, words[1]))
                    .select(words[2], i32::MAX as u32),
            ]
        });
        marked.reduce(Reduction::Min, rows.len())
    }

    /// The running sums along `axis`. Each pass doubles how far back they reach.
    pub fn cumsum(&self, axis: usize) -> Self {
        let reaches = (0..).map(|pass| 1 << pass).take_while(|&reach| reach < self.shape[axis]);
        reaches.fold(self.clone(), |sums, reach| {
            let next = Self::empty(self.gpu, self.dtype, &self.shape);
            Kernel::launch(self.gpu, self.len(), |kernel, position| {
                let (at, reach) = (kernel.coordinates(position, &self.shape), kernel.count(reach));
                let (own, is_whole, mut back) =
                    (kernel.read(&sums, &at), at[axis].less(reach), at.clone());
                back[axis] = is_whole.select(0, at[axis] - reach);
                let sum = combine(Reduction::Sum, self.dtype, kernel.read(&sums, &back), own);
                kernel.write(&next, &at, is_whole.select(own, sum));
            });
            next
        })
    }

    /// The positions that sort the last axis, stably: a merge sort in which each element finds its
    /// own place by bisecting the run beside its own.
    pub fn argsort(&self) -> Self {
        let len = self.shape[self.shape.len() - 1];
        let rows = self.reshape(&[self.len() / len.max(1), len]);
        let passes = (0..).take_while(|pass| 1 << pass < len);
        let sorted =
            passes.fold(self.gpu.iota(len).broadcast(&rows.shape), |order, pass: usize| {
                let merged = Self::empty(self.gpu, DType::I32, &rows.shape);
                Kernel::launch(self.gpu, rows.len(), |kernel, position| {
                    let (len, run) = (kernel.count(len), kernel.count(1 << pass));
                    let (row, at) = (position / len, position % len);
                    let rank_at = |at| {
                        rank(
                            self.dtype,
                            kernel.read(&rows, &[row, kernel.read(&order, &[row, at])]),
                        )
                    };
                    let (own, start) = (rank_at(at), at - at % run);
                    let (other, is_later) = (start ^ run, (start ^ run).less(start));
                    let [passed] =
                        kernel.fold(kernel.count(pass + 1), [0.of(kernel)], |[passed], turn| {
                            let more = passed + (run >> turn);
                            let exists = more.less_equal(run) & (other + more).less_equal(len);
                            let theirs = rank_at(exists.select(other + more - 1, at));
                            [(exists & (theirs.less(own) | (theirs.equal(own) & is_later)))
                                .select(more, passed)]
                        });
                    kernel.write(
                        &merged,
                        &[row, start.min(other) + at % run + passed],
                        kernel.read(&order, &[row, at]),
                    );
                });
                merged
            });
        sorted.reshape(&self.shape)
    }
}
