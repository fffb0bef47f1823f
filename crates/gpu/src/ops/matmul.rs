use keyfold_backend::{DType, Reduction};

use super::LONGEST_LOOP;
use super::map::each;
use crate::code::Kernel;
use crate::elements::combine;
use crate::tensor::{Storage, Tensor};

/// With this many multiply-adds, and no side shorter than `TILE`, Burn's tiled kernels are worth
/// their copies and their time to compile.
const LARGE: usize = 1 << 24;
const TILE: usize = 32;

impl Tensor {
    /// `[m, k]` times `[k, n]`, or a batch of each, plus any `bias` of `[n]`.
    pub fn matmul(&self, other: &Self, bias: Option<&Self>) -> Self {
        let (batch, &[m, k]) = self.shape.split_last_chunk().expect("it has two axes");
        let (count, n) = (batch.iter().product(), other.shape[batch.len() + 1]);
        let (left, right) = (self.reshape(&[count, m, k]), other.reshape(&[count, k, n]));
        let product = Self::empty(self.gpu, self.dtype, &[count, m, n]);
        let bias = bias.map(|bias| bias.broadcast(&product.shape));
        let is_large =
            self.dtype == DType::F32 && m.min(k).min(n) >= TILE && product.len() * k >= LARGE;
        if !(is_large && left.by_burn(&right, &product)) {
            left.by_rows(&right, bias, &product);
        } else if let Some(bias) = bias {
            each(&[&product, &bias], &[&product], |words| {
                vec![combine(Reduction::Sum, self.dtype, words[0], words[1])]
            });
        }
        product.reshape(&[batch, &[m, n]].concat())
    }

    fn by_burn(&self, right: &Self, product: &Self) -> bool {
        let sizes = [self.shape[0], self.shape[1], self.shape[2], right.shape[2]];
        match &[self, right, product].map(|tensor| tensor.clone().compact().storage) {
            [Storage::Memory(left, _), Storage::Memory(right, _), Storage::Memory(product, _)] => {
                self.gpu.runtime.matmul([left, right, product], sizes)
            }
            _ => false,
        }
    }

    /// One thread for each element.
    fn by_rows(&self, right: &Self, bias: Option<Self>, product: &Self) {
        let (k, dtype) = (self.shape[2], self.dtype);
        for start in (0..k.max(1)).step_by(LONGEST_LOOP) {
            Kernel::launch(self.gpu, product.len(), |kernel, position| {
                let (at, so_far) = (
                    kernel.coordinates(position, &product.shape),
                    if start == 0 { bias.as_ref() } else { Some(product) },
                );
                let first =
                    so_far.map_or_else(|| kernel.argument(0), |sums| kernel.read(sums, &at));
                let [sum] = kernel.fold(
                    kernel.count(LONGEST_LOOP.min(k - start)),
                    [first],
                    |[sum], turn| {
                        let inner = turn + kernel.count(start);
                        let (x, y) = (
                            kernel.read(self, &[at[0], at[1], inner]),
                            kernel.read(right, &[at[0], inner, at[2]]),
                        );
                        [combine(Reduction::Sum, dtype, sum, combine(Reduction::Prod, dtype, x, y))]
                    },
                );
                kernel.write(product, &at, sum);
            });
        }
    }
}
