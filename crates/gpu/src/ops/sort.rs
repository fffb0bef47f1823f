//! A merge sort, in which each thread finds by bisection where its stretch of a merge begins.

use keyfold_backend::DType;

use crate::View;
use crate::elements::rank;

/// The outputs that one thread merges in a long row. A short row gets a thread for each output.
const STRETCH: usize = 32;
const LONG_ROW: usize = 4096;

impl View {
    /// The positions that sort the last axis, stably.
    pub fn argsort(&self) -> Self {
        let len = self.shape[self.shape.len() - 1];
        let rows = self.reshape(&[self.len() / len.max(1), len]);
        let ranks = self.program.empty(DType::U32, &rows.shape);
        self.program.on_threads(rows.len(), |kernel, position| {
            let at = kernel.coordinates(position, &rows.shape);
            kernel.write(&ranks, &at, rank(self.dtype, kernel.read(&rows, &at)));
        });
        let first = [ranks, self.program.iota(len).broadcast(&rows.shape)];
        let [_, order] = (0..).take_while(|pass| 1 << pass < len).fold(first, merge);
        order.reshape(&self.shape)
    }
}

/// Merges each pair of sorted runs of `2^pass` ranks, with their positions.
fn merge([ranks, order]: [View; 2], pass: usize) -> [View; 2] {
    let program = &ranks.program;
    let rows = ranks.shape[0];
    let len = ranks.shape[1];
    let stretch = if len > LONG_ROW { STRETCH.min(2 << pass) } else { 1 };
    let merged = [DType::U32, DType::I32].map(|dtype| program.empty(dtype, &ranks.shape));
    program.on_threads(rows * len.div_ceil(stretch), |kernel, thread| {
        let [len, run, per_row, stretch] =
            [len, 1 << pass, len.div_ceil(stretch), stretch].map(|it| kernel.count(it));
        let row = thread / per_row;
        let first = thread % per_row * stretch;
        let start = first - first % (run + run);
        let middle = (start + run).min(len);
        let end = (start + run + run).min(len);
        let rank_at = |at| kernel.read(&ranks, &[row, (len - 1).min(at)]);

        // `taken` counts how many of the outputs before this thread's come from the earlier run.
        let before = first - start;
        let least = before - before.min(end - middle);
        let most = before.min(middle - start);
        let [taken] = kernel.fold(kernel.count(pass + 1), [least], |[taken], iteration| {
            let more = taken + (run >> iteration);
            let is_earlier = rank_at(start + more - 1).less_equal(rank_at(middle + before - more));
            [(more.less_equal(most) & is_earlier).select(more, taken)]
        });

        let a = start + taken;
        let b = middle + before - taken;
        let heads = [a, b, rank_at(a), rank_at(b)];
        kernel.fold(stretch.min(len - first), heads, |[a, b, of_a, of_b], iteration| {
            let is_a = a.less(middle) & (end.less_equal(b) | of_a.less_equal(of_b));
            let from = is_a.select(a, b);
            let to = [row, first + iteration];
            kernel.write(&merged[0], &to, is_a.select(of_a, of_b));
            kernel.write(&merged[1], &to, kernel.read(&order, &[row, from.min(len - 1)]));
            let next = from + 1;
            let of_next = rank_at(from + 1);
            [
                is_a.select(next, a),
                is_a.select(b, next),
                is_a.select(of_next, of_a),
                is_a.select(of_b, of_next),
            ]
        });
    });
    merged
}
