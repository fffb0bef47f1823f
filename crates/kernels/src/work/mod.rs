//! What a step computes, in a form that machine code can be made from.

pub(crate) mod convolution;
mod fuse;
mod parts;

use keyfold_backend::{Binary, DType, Elementwise, Reduction, Unary};
use smallvec::SmallVec;

pub(crate) use self::convolution::Convolution;
pub use self::convolution::Convolved;
pub(crate) use self::fuse::Fusion;
use crate::View;
use crate::view::Slot;

/// Partial results of a reduction restart after this many terms, which keeps a long sum's error
/// small.
pub const GROUP: usize = 256;
/// The number of partial results in a reduction of a long contiguous line, at any vector width.
pub const LINE_LANES: usize = 32;
/// The number of partial results in each sum of a product with few columns.
pub const DOT_LANES: usize = 8;

// Machine code packs panels into the scratch memory that the portable product reserved, without a
// bounds check, so both must cut a product by these sizes.

/// The most rows in a panel of the right operand, so that it stays in the first-level cache.
pub(crate) const PANEL_DEPTH: usize = 256;
/// The most columns in a packed panel: four vectors of sixteen lanes.
pub(crate) const PANEL_WIDTH: usize = 64;
/// The most rows of the left operand that pass over a panel, from the second-level cache.
pub(crate) const BLOCK_HEIGHT: usize = 256;

// Column sums are fused into a product of up to `GROUP` rows, and restart with each block of rows.
const _: () = assert!(GROUP <= BLOCK_HEIGHT);

#[derive(Clone, Debug)]
pub(crate) enum Work {
    Chain(Chain),
    Fold(Fold),
    Product(Box<Product>),
    Convolution(Box<Convolution>),
}

/// A sequence of elementwise operations. All of the chain's views have its shape.
#[derive(Clone, Debug)]
pub(crate) struct Chain {
    pub shape: SmallVec<[usize; 4]>,
    /// Each node comes after the nodes that it reads.
    pub nodes: Vec<Node>,
}

#[derive(Clone, Debug)]
pub(crate) struct Node {
    pub kind: Kind,
    pub dtype: DType,
    /// Where the value is stored, if anything after the step reads it.
    pub target: Option<View>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Kind {
    Read(View),
    /// An element of at most four bytes, with zeros above them.
    Constant(u32),
    /// The sums of the product that the chain follows.
    Sums,
    Apply(Elementwise, SmallVec<[usize; 3]>),
}

/// The reduction of one node along the middle axis of a chain of `[outer, len, inner]`.
#[derive(Clone, Debug)]
pub(crate) struct Fold {
    pub chain: Chain,
    pub node: usize,
    pub op: Reduction,
    /// `[outer, inner]`, with that axis broadcast.
    pub result: View,
}

/// Whether a block of `[len, inner]` is so large that its columns are better reduced a row at a
/// time than from top to bottom. The order of each column's terms is the same.
pub(crate) fn is_reduced_by_rows(len: usize, inner: usize) -> bool {
    inner >= 256 && len * inner > 1 << 18
}

/// `[batch, m, k]` times `[batch, k, n]`, of `f32`. If the operands are `i32`, each of their words
/// is two 16-bit integers along the shared axis, and the sums are `i32`.
#[derive(Clone, Debug)]
pub(crate) struct Product {
    pub a: View,
    pub b: View,
    /// The result. It holds the partial sums if the shared axis is taken in several passes.
    pub c: View,
    /// Whether each sum is split into [`DOT_LANES`] partial sums.
    pub as_dots: bool,
    /// The operations that are applied to the sums, over `[batch, m, n]`.
    pub epilogue: Chain,
    /// A node of the epilogue whose columns are summed, and the view that receives the sums.
    pub column_sums: Option<(usize, View)>,
}

impl Chain {
    pub fn new(shape: &[usize]) -> Self {
        Self { shape: shape.into(), nodes: Vec::new() }
    }

    /// The epilogue that only writes the sums to `target`.
    pub fn storing_sums(target: &View) -> Self {
        let sums = Node { kind: Kind::Sums, dtype: target.dtype, target: Some(target.clone()) };
        Self { shape: target.shape(), nodes: vec![sums] }
    }

    /// Adds a node and returns its index. A leaf that the chain already has is reused.
    pub fn push(&mut self, kind: Kind, dtype: DType) -> usize {
        let is_leaf = !matches!(kind, Kind::Apply(..));
        let is_same = |node: &Node| node.dtype == dtype && node.kind == kind;
        is_leaf.then(|| self.nodes.iter().position(is_same)).flatten().unwrap_or_else(|| {
            self.nodes.push(Node { kind, dtype, target: None });
            self.nodes.len() - 1
        })
    }

    pub fn read(&mut self, view: &View) -> usize {
        self.push(Kind::Read(view.clone()), view.dtype)
    }

    pub fn apply(&mut self, op: Elementwise, operands: &[usize]) -> usize {
        let dtypes: SmallVec<[DType; 3]> =
            operands.iter().map(|&at| self.nodes[at].dtype).collect();
        let dtype = op.result(&dtypes).expect("the operation takes these types");
        self.push(Kind::Apply(op, operands.into()), dtype)
    }

    /// Every view that the chain reads or writes.
    pub fn views(&self) -> impl Iterator<Item = &View> {
        self.nodes.iter().flat_map(|node| {
            let read = if let Kind::Read(view) = &node.kind { Some(view) } else { None };
            read.into_iter().chain(&node.target)
        })
    }

    /// The same operations over `shape`, or `None` if `change` cannot give some view that shape.
    pub fn with_views(
        &self,
        shape: &[usize],
        change: impl Fn(&View) -> Option<View>,
    ) -> Option<Self> {
        let mut nodes = self.nodes.clone();
        for node in &mut nodes {
            let read = if let Kind::Read(view) = &mut node.kind { Some(view) } else { None };
            for view in read.into_iter().chain(&mut node.target) {
                *view = change(view)?;
            }
        }
        Some(Self { shape: shape.into(), nodes })
    }

    pub fn reshaped(&self, shape: &[usize]) -> Option<Self> {
        let has_size = self.shape.iter().product::<usize>() == shape.iter().product::<usize>();
        has_size.then(|| self.with_views(shape, |view| view.reshape(shape)))?
    }
}

/// The multiply-adds or other cheap operations that a core does in a cycle.
pub(crate) const PER_CYCLE: usize = 16;

/// Roughly how many cheap operations cost as much as `op`.
pub(crate) fn operations_in(op: Elementwise) -> usize {
    use Unary::{Cos, Erf, Erfinv, Exp, Expm1, Log, Log1p, Sin, Sqrt, Tanh};
    match op {
        Elementwise::Unary(Cos | Erf | Erfinv | Exp | Expm1 | Log | Log1p | Sin | Sqrt | Tanh)
        | Elementwise::Binary(Binary::Remainder) => 14,
        Elementwise::Binary(Binary::Power | Binary::Arctan2) => 60,
        _ => 1,
    }
}

impl Work {
    /// A rough estimate of the processor cycles that the work takes.
    pub fn cycles(&self) -> usize {
        let (chain, terms) = match self {
            Self::Chain(chain) | Self::Fold(Fold { chain, .. }) => (chain, 0),
            Self::Product(product) => (&product.epilogue, product.a.dims[2].len),
            Self::Convolution(convolution) => return convolution.terms() / PER_CYCLE,
        };
        let operations = chain.nodes.iter().map(|node| match node.kind {
            Kind::Apply(op, _) => operations_in(op),
            Kind::Sums => terms,
            _ => 1,
        });
        chain.shape.iter().product::<usize>().saturating_mul(operations.sum()) / PER_CYCLE
    }

    /// Stops storing the results in slots that are not `needed`.
    pub fn keep_only(&mut self, needed: impl Fn(Slot) -> bool) {
        let chain = match self {
            Self::Chain(chain) | Self::Fold(Fold { chain, .. }) => chain,
            Self::Product(product) => &mut product.epilogue,
            Self::Convolution(convolution) => &mut convolution.epilogue,
        };
        for node in &mut chain.nodes {
            node.target.take_if(|view| !needed(view.slot));
        }
    }
}
