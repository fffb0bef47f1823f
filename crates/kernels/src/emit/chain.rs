//! Elementwise operations, which stay in registers from their operands to their results.

use keyfold_backend::{DType, Elementwise, Unary};

use super::arithmetic::has_lanes;
use super::assembler::{Assembler, Width};
use super::block::{Block, Bundle, Op};
use super::lanes::Lanes;
use super::opcodes::{AND, SHUFFLE, SUBTRACT_WORDS};
use super::walk::{Point, Points, Walk};
use crate::work::{Chain, Kind};

pub(super) fn emit(assembler: &mut Assembler, widest: Width, chain: &Chain) -> Option<()> {
    let len: usize = chain.shape.iter().product();
    if len == 0 {
        return Some(());
    }
    let chain = &with_fewest_axes(chain);
    let shape = &chain.shape[..];
    let width = widest.for_len(len);
    let together = vectors_together(chain, width.registers().count());

    // Rows that are shorter than a vector are taken several at a time.
    let mut axis = shape.len() - 1;
    let mut inner = 1;
    while axis > 0 && inner * shape[axis] < Width::Ymm.lanes() {
        inner *= shape[axis];
        axis -= 1;
    }
    let width = if axis > 0 { width.for_len(inner * shape[axis]) } else { width };
    let step = width.lanes() * (together / inner).max(1);
    let mut walk = Walk::new(assembler, width, (shape.len(), chain.views()), 0)?;
    nest(&mut walk, &shape[..axis], 0, &mut |walk| {
        walk.pieces(axis, [shape[axis], step], &mut |walk, steps| {
            let points: Vec<Point> =
                (0..steps * inner).map(|index| point_at(index, shape, axis)).collect();
            let vectors: Vec<Points> = points.chunks(walk.lanes()).map(<[_]>::to_vec).collect();
            let mut block = Block::default();
            for vectors in vectors.chunks(together) {
                block.chain(walk, chain, vectors, None)?;
            }
            block.assemble(walk.assembler, &[])
        })
    })
}

/// Emits nested loops that run `body` at each position of the axes from `axis` on.
fn nest(
    walk: &mut Walk,
    shape: &[usize],
    axis: usize,
    body: &mut dyn FnMut(&mut Walk) -> Option<()>,
) -> Option<()> {
    match shape.get(axis) {
        Some(&len) => walk.repeat(axis, [0, len, 1], &mut |walk| nest(walk, shape, axis + 1, body)),
        None => body(walk),
    }
}

/// Point number `index`, in row-major order, of the axes from `first` on.
fn point_at(mut index: usize, shape: &[usize], first: usize) -> Point {
    let mut point = Point::from_elem(0, shape.len());
    for axis in (first + 1..shape.len()).rev() {
        point[axis] = index % shape[axis];
        index /= shape[axis];
    }
    point[first] = index;
    point
}

/// The same chain with its axes merged wherever all of its views allow. At least one axis is left.
fn with_fewest_axes(chain: &Chain) -> Chain {
    let mut shape = vec![1];
    let mut previous = None;
    for (axis, &len) in chain.shape.iter().enumerate().filter(|axis| *axis.1 > 1) {
        let is_mergeable = previous.replace(axis).is_none_or(|previous: usize| {
            chain
                .views()
                .all(|view| view.dims[previous].stride == view.dims[axis].stride * len as isize)
        });
        match shape.last_mut().filter(|_| is_mergeable) {
            Some(last) => *last *= len,
            None => shape.push(len),
        }
    }
    chain.reshaped(&shape).expect("the strides allow it")
}

/// How many vectors can go through `chain` side by side, given this many `registers`.
pub(super) fn vectors_together(chain: &Chain, registers: usize) -> usize {
    let mut last_uses: Vec<usize> = (0..chain.nodes.len()).collect();
    for (at, node) in chain.nodes.iter().enumerate() {
        if let Kind::Apply(_, operands) = &node.kind {
            operands.iter().for_each(|&operand| last_uses[operand] = at);
        }
    }
    let needs = |at: usize| {
        let is_held = |earlier: &usize| match &chain.nodes[*earlier].kind {
            Kind::Constant(_) => false,
            Kind::Read(view) if view.is_uniform() => false,
            _ => last_uses[*earlier] > at,
        };
        let own = match chain.nodes[at].kind {
            Kind::Apply(Elementwise::Unary(Unary::Tanh | Unary::Exp), _) => 3,
            Kind::Apply(Elementwise::Unary(Unary::Log), _) => 6,
            Kind::Apply(Elementwise::Unary(Unary::Log1p | Unary::Erfinv), _) => 8,
            _ => 1,
        };
        own + (0..at).filter(is_held).count()
    };
    let most = (0..chain.nodes.len()).map(needs).max().unwrap_or(1);
    (registers.saturating_sub(2) / most).clamp(1, 4)
}

impl Block {
    fn read(&mut self, mut vectors: Vec<Lanes>) -> Bundle {
        // Words two or three apart, as in complex numbers or the columns of a narrow array, are
        // picked from two loads of four. Both stay between the first and the last word that is
        // wanted.
        for stride in [2, 3] {
            if vectors.iter().all(|lanes| lanes.has_quads_with_stride(stride)) {
                let [early, late] = [0, 3 * stride - 3].map(|skipped| {
                    self.bundle(vectors.iter().map(|it| Op::Load(it.quads_after(skipped))))
                });
                let picks = stride << 2 | (3 - stride) << 4 | 3 << 6;
                return self.binary_by(SHUFFLE, picks as u8, &early, &late);
            }
        }
        // With a single offset, vectors of any length share one load.
        vectors.iter_mut().filter(|it| it.is_uniform()).for_each(|it| it.offsets.truncate(1));
        self.bundle(vectors.into_iter().map(Op::Load))
    }

    /// Computes and stores `chain` at these `vectors`, and returns the values of its nodes.
    pub fn chain(
        &mut self,
        walk: &Walk,
        chain: &Chain,
        vectors: &[Points],
        sums: Option<&Bundle>,
    ) -> Option<Vec<Bundle>> {
        let mut values: Vec<Bundle> = Vec::with_capacity(chain.nodes.len());
        for node in &chain.nodes {
            let is_flag = has_lanes(node.dtype).then_some(node.dtype == DType::Bool)?;
            let value = match &node.kind {
                Kind::Constant(word) => {
                    self.word(if is_flag { word.wrapping_neg() } else { *word })
                }
                Kind::Sums => sums?.clone(),
                Kind::Read(view) => {
                    let loaded =
                        self.read(vectors.iter().map(|it| walk.locate(view, it)).collect());
                    let zero = self.word(0);
                    if is_flag { self.binary(SUBTRACT_WORDS, &zero, &loaded) } else { loaded }
                }
                Kind::Apply(op, operands) => {
                    let dtype = chain.nodes[*operands.last()?].dtype;
                    self.apply(
                        *op,
                        dtype,
                        &operands.iter().map(|&at| &values[at]).collect::<Vec<_>>(),
                    )?
                }
            };
            if let Some(view) = &node.target {
                let stored = if is_flag { self.with_word(AND, &value, 1) } else { value.clone() };
                self.store(vectors.iter().map(|points| walk.locate(view, points)), &stored);
            }
            values.push(value);
        }
        Some(values)
    }
}
