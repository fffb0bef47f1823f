use std::ops::Range;

use keyfold_array::device_put;
use keyfold_array::prelude::*;

/// A learnt vector for each integer code, as in PyTorch's `Embedding`.
///
/// ```
/// # use keyfold_rl::{array::prelude::*, nn::*};
/// let embedding = Embedding::new(Key::new(0), -1..2, None, 8);
/// assert_eq!(embedding.forward(&Array::from([1.0, -1.0])).get(0), embedding.table.get(2));
/// ```
#[derive(Clone, Debug, Tree)]
#[non_exhaustive]
pub struct Embedding {
    /// `[codes, width]`, or `[channels, codes, width]` if each channel has its own vectors.
    pub table: Array,
    /// The code of the table's first row.
    #[tree(static)]
    pub first_code: i32,
}

impl Embedding {
    /// Standard normal vectors for `codes`. With `channels`, each position along the input's last
    /// axis has its own vectors.
    pub fn new(key: Key, codes: Range<i32>, channels: Option<usize>, width: usize) -> Self {
        let shape = Vec::from_iter(channels.into_iter().chain([codes.len(), width]));
        Self { table: random::normal(key, shape), first_code: codes.start }
    }

    /// `f32[...]` codes to `[..., width]`, or `[..., channels]` to `[..., channels * width]`. Any
    /// other number counts as the nearest code.
    #[track_caller]
    pub fn forward(&self, codes: &Array) -> Array {
        let count = self.table.shape()[self.table.ndim() - 2];
        let rows = (codes - self.first_code).round().clip(0, count - 1).astype(DType::I32);
        // A NaN has no nearest code, and runtimes differ in the integer that they cast it to.
        let rows = where_(codes.isnan(), 0, rows);
        let &[channels, _, width] = self.table.shape() else { return self.table.get(&rows) };
        let offsets = Array::from(Vec::from_iter((0..channels).map(|at| (at * count) as i32)));
        let rows = rows + device_put(&offsets, codes.device());
        let vectors = self.table.reshape([channels * count, width]).get(&rows);
        vectors.reshape([&codes.shape()[..codes.ndim() - 1], &[channels * width]].concat())
    }
}
