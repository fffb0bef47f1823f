//! Decides which neighbouring steps become one piece of machine code.

use keyfold_backend::{DType, Reduction};

use super::{Chain, Convolution, Convolved, Fold, GROUP, Kind, Product, Work};
use crate::View;

/// A longer chain would not find room among a tile's registers.
const LONGEST_EPILOGUE: usize = 32;

/// The ways in which a step can absorb the next step, in the order in which they are tried.
#[derive(Clone, Copy)]
pub(crate) enum Fusion {
    /// A chain ends in a reduction.
    Reduction,
    /// A product or a convolution ends in a chain, or a product in the sums of its columns.
    Epilogue,
}

impl Fusion {
    pub const ALL: [Self; 2] = [Self::Reduction, Self::Epilogue];

    /// Work that does `first` and then `second`, or `None` if no result can pass between them in
    /// registers.
    pub fn of(self, first: &Work, second: &Work) -> Option<Work> {
        match (self, first, second) {
            (Self::Reduction, Work::Chain(chain), Work::Fold(fold)) => {
                let (chain, nodes) = chain.reshaped(&fold.chain.shape)?.followed_by(&fold.chain)?;
                Some(Work::Fold(Fold { chain, node: nodes[fold.node], ..fold.clone() }))
            }
            (Self::Epilogue, Work::Product(product), Work::Chain(chain)) => {
                let (epilogue, _) = product.followed_by(chain)?;
                Some(Work::Product(Product { epilogue, ..Product::clone(product) }.into()))
            }
            (Self::Epilogue, Work::Convolution(work), Work::Chain(chain))
                if work.result == Convolved::Features =>
            {
                let (epilogue, _) = work.epilogue.extended_by(chain)?;
                Some(Work::Convolution(Convolution { epilogue, ..Convolution::clone(work) }.into()))
            }
            (Self::Epilogue, Work::Product(product), Work::Fold(fold)) => {
                let Fold { chain, node, op, result } = fold;
                let [batch, m, n] = product.epilogue.shape[..] else { unreachable!() };
                let is_sum = *op == Reduction::Sum && result.dtype == DType::F32;
                let is_of_columns = chain.shape[..] == [batch, m, n] && n > 1 && m <= GROUP;
                let (epilogue, nodes) = (is_sum && is_of_columns && !product.as_dots)
                    .then(|| product.followed_by(chain))??;
                let column_sums = Some((nodes[*node], result.clone()));
                Some(Work::Product(
                    Product { epilogue, column_sums, ..Product::clone(product) }.into(),
                ))
            }
            _ => None,
        }
    }
}

impl Product {
    fn followed_by(&self, chain: &Chain) -> Option<(Chain, Vec<usize>)> {
        self.column_sums.is_none().then(|| self.epilogue.extended_by(chain))?
    }
}

impl Chain {
    /// Like [`Self::followed_by`], but `None` if the result would be too long for an epilogue.
    fn extended_by(&self, next: &Self) -> Option<(Self, Vec<usize>)> {
        let is_short = self.nodes.len() + next.nodes.len() <= LONGEST_EPILOGUE;
        self.followed_by(&next.reshaped(&self.shape).filter(|_| is_short)?)
    }

    /// Joins two chains, and returns the new index of each node of `next`. It fails unless `next`
    /// reads some of this chain's results, each only at the position where it is written.
    fn followed_by(&self, next: &Self) -> Option<(Self, Vec<usize>)> {
        let writer = |view: &View| {
            let writes =
                |target: &Option<View>| target.as_ref().is_some_and(|it| it.slot == view.slot);
            self.nodes.iter().position(|node| writes(&node.target))
        };
        let mut both = self.clone();
        let mut nodes = Vec::<usize>::new();
        let mut is_joined = false;
        for node in &next.nodes {
            let mut at = match &node.kind {
                Kind::Read(view) => match writer(view) {
                    Some(at) if self.nodes[at].target.as_ref() == Some(view) => {
                        is_joined = true;
                        at
                    }
                    Some(_) => return None,
                    None => both.read(view),
                },
                Kind::Apply(op, operands) => {
                    both.apply(*op, &operands.iter().map(|&at| nodes[at]).collect::<Vec<_>>())
                }
                kind => both.push(kind.clone(), node.dtype),
            };
            if let Some(target) = &node.target {
                // A node has only one target, so a second target needs a copy of the node.
                if both.nodes[at].target.is_some() {
                    at = both.apply(keyfold_backend::Elementwise::Cast(node.dtype), &[at]);
                }
                both.nodes[at].target = Some(target.clone());
            }
            nodes.push(at);
        }
        is_joined.then_some((both, nodes))
    }
}
