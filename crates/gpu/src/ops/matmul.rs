//! Matrix products, and the choice of a kernel for each product.

use keyfold_backend::{DType, Reduction};
use keyfold_kernels::Epilogue;

use super::map::each;
use super::sums::{Then, accumulate, finish};
use super::tiles::Tiling;
use crate::View;
use crate::program::{Role, Step};

/// With a shared axis up to this long, tiles would reuse too little to gain anything.
const SHORT: usize = 16;
/// With this many multiply-adds, and no side under `TF32_SIDE`, tensor cores are worth their copies.
const TF32_WORK: usize = 1 << 24;
const TF32_SIDE: usize = 32;

impl View {
    /// Multiplies `[m, k]` by `[k, n]`, or batches of these matrices, and then applies any
    /// epilogue.
    pub fn matmul(&self, other: &Self, then: Option<(Epilogue, &Self)>) -> Self {
        let (batch, &[m, k]) = self.shape.split_last_chunk().expect("it has two axes");
        let count = batch.iter().product();
        let n = other.shape[batch.len() + 1];
        let left = self.reshape(&[count, m, k]);
        let right = other.reshape(&[count, k, n]);
        let then = then.map(|(epilogue, operand)| match epilogue {
            Epilogue::Bias | Epilogue::BiasRelu => {
                (epilogue, operand.reshape(&[n]).broadcast(&[count, m, n]))
            }
            _ => (epilogue, operand.reshape(&[count, m, n])),
        });

        let sizes = [count, m, k, n];
        let is_large = self.dtype == DType::F32
            && m.min(k).min(n) >= TF32_SIDE
            && count * m * k * n >= TF32_WORK;
        let product = if k <= SHORT || count * m * n == 0 {
            left.by_elements(&right, then)
        } else if is_large && self.program.gpu().runtime.has_tf32_product(sizes) {
            left.by_tensor_cores(&right, sizes).finished(then)
        } else {
            match Tiling::new(sizes) {
                tiling @ Tiling { splits: 1, .. } => tiling.multiply(&left, &right, then),
                tiling => {
                    tiling.multiply(&left, &right, None).reduce(Reduction::Sum, 1).finished(then)
                }
            }
        };
        product.reshape(&[batch, &[m, n]].concat())
    }

    /// Multiplies with one thread for each element of the result.
    fn by_elements(&self, right: &Self, then: Then) -> Self {
        let product =
            self.program.empty(self.dtype, &[self.shape[0], self.shape[1], right.shape[2]]);
        self.program.on_threads(product.len(), |kernel, position| {
            let at = kernel.coordinates(position, &product.shape);
            let iterations = kernel.count(self.shape[2]);
            let [x, y] = [self, right].map(|it| kernel.open(it));
            let [sum] = kernel.fold(iterations, [kernel.argument(0)], |[sum], inner| {
                let x = x.read(&[at[0], at[1], inner]);
                let y = y.read(&[at[0], inner, at[2]]);
                [accumulate(self.dtype, sum, x, y)]
            });
            let word =
                then.map_or(sum, |(epilogue, y)| finish(epilogue, sum, kernel.read(&y, &at)));
            kernel.write(&product, &at, word);
        });
        product
    }

    /// Multiplies with Burn's kernel. It does not report a lack of memory, so our own kernels,
    /// which do, run before and after it.
    fn by_tensor_cores(&self, right: &Self, sizes @ [count, m, _, n]: [usize; 4]) -> Self {
        let computed = |view: &Self| match view.covered_slot().map(|it| self.program.slot(it).role)
        {
            Some(Role::Result) => view.clone(),
            _ => view.copy(),
        };
        let product = self.program.empty(self.dtype, &[count, m, n]);
        let slots = [computed(self), computed(right), product.clone()];
        self.program
            .push(Step::Tf32Product(slots.map(|it| it.slot().expect("it is large")), sizes));
        product.copy()
    }

    /// Applies the epilogue to these sums in a kernel of its own.
    fn finished(self, then: Then) -> Self {
        let Some((epilogue, y)) = then else { return self };
        let result = self.program.empty(self.dtype, &self.shape);
        each(&[&self, &y], &[&result], |words| vec![finish(epilogue, words[0], words[1])]);
        result
    }
}
