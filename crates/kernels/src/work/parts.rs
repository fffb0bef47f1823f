//! Cuts work into parts for threads. Each part has results of its own, so no bit changes.

use std::ops::Range;

use super::convolution::{CHANNEL, COLUMN, FILTER, IMAGE, ROW};
use super::{Chain, Convolution, Convolved, Fold, Product, Work};
use crate::View;

/// The elements in a cache line. Along contiguous memory, parts are multiples of this length.
const LINE: usize = 16;

impl Work {
    /// Up to `most` parts that together do all of the work.
    pub fn parts(&self, most: usize) -> Vec<Self> {
        // The axis that is cut most evenly wins, unless an earlier axis is nearly as good.
        let cost = |&(_, len, unit): &(usize, usize, usize)| {
            let units = (len / unit).max(1);
            (8 * most * units.div_ceil(most) + units / 2) / units
        };
        let axes = self.axes();
        let least = axes.iter().map(cost).min().unwrap_or(0);
        let Some(&(axis, len, unit)) = axes.iter().find(|axis| cost(axis) <= least + 1) else {
            return vec![self.clone()];
        };
        let count = most.min(len / unit).max(1);
        let start = |part| if part == count { len } else { len / unit * part / count * unit };
        (0..count).map(|part| self.part(axis, start(part)..start(part + 1))).collect()
    }

    /// Each axis that the work can be cut along, with its length and the unit in which it is cut.
    /// Rows come first, so that a thread keeps the same rows from one step to the next.
    fn axes(&self) -> Vec<(usize, usize, usize)> {
        let of = |lens: &[usize], axes: &[(usize, usize)]| {
            axes.iter().map(|&(axis, unit)| (axis, lens[axis], unit)).collect()
        };
        match self {
            Self::Chain(Chain { shape, .. }) => {
                let unit =
                    |axis: usize| LINE.div_ceil(shape[axis + 1..].iter().product::<usize>().max(1));
                (0..shape.len()).map(|axis| (axis, shape[axis], unit(axis))).collect()
            }
            Self::Fold(fold) => of(&fold.chain.shape, &[(0, 1), (2, LINE)]),
            Self::Product(product) => {
                let shape = &product.epilogue.shape;
                match product.column_sums.is_none() && shape[1] >= shape[2].min(64) {
                    true => of(shape, &[(0, 1), (1, 2), (2, LINE)]),
                    false => of(shape, &[(0, 1), (2, LINE)]),
                }
            }
            Self::Convolution(work) if work.result == Convolved::Filters => {
                of(&work.lens, &[(ROW, 1), (COLUMN, 1), (CHANNEL, 1), (FILTER, LINE)])
            }
            Self::Convolution(work) => of(&work.lens, &[(IMAGE, 1)]),
        }
    }

    fn part(&self, axis: usize, range: Range<usize>) -> Self {
        let cut = |view: &View| view.part(axis, range.clone());
        let cut_chain = |chain: &Chain| {
            let mut shape = chain.shape.clone();
            shape[axis] = shape[axis].min(range.len());
            chain.with_views(&shape, |view| Some(cut(view))).expect("every view can be cut")
        };
        match self {
            Self::Chain(chain) => Self::Chain(cut_chain(chain)),
            Self::Fold(fold) => Self::Fold(Fold {
                chain: cut_chain(&fold.chain),
                result: cut(&fold.result),
                ..*fold
            }),
            Self::Product(product) => Self::Product(Box::new(Product {
                a: if axis == 2 { product.a.clone() } else { cut(&product.a) },
                b: if axis == 1 { product.b.clone() } else { cut(&product.b) },
                c: cut(&product.c),
                as_dots: product.as_dots,
                epilogue: cut_chain(&product.epilogue),
                column_sums: product.column_sums.as_ref().map(|(node, view)| (*node, cut(view))),
            })),
            Self::Convolution(work) => {
                let mut lens = work.lens;
                lens[axis] = range.len();
                Self::Convolution(Box::new(Convolution {
                    result: work.result,
                    lens,
                    pixels: cut(&work.pixels),
                    filters: cut(&work.filters),
                    features: cut(&work.features),
                    prologue: work.prologue.as_ref().map(cut_chain),
                    epilogue: cut_chain(&work.epilogue),
                }))
            }
        }
    }
}
