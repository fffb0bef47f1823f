//! Matrix products.
//!
//! Every element is one chain of fused multiply-adds, from zero, in order of the shared axis. In
//! `dots` it is a fixed number of these chains. No tile or vector width changes a bit of the
//! result.

mod dots;
mod plain;
mod tiles;

use std::marker::PhantomData;
use std::ops::Range;

use keyfold_backend::{Binary, Buffer, Comparison, DType, Elementwise, Unary, with_element};

pub(super) use self::dots::across_lanes;
use self::plain::Plain;
pub(super) use self::tiles::{Matrix, Product, scratch_bytes};
use crate::plan::{Context, Kernel, Pointers};
use crate::view::{Address, Dim, Slot, is_narrow};
use crate::work::{self, Chain, Kind, Node, Work};
use crate::{Instruction, Keep, Operand, Program, View};

/// An operation on each sum of an `f32` product while the sum is still in a register. It rounds as
/// the separate operations would.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Epilogue {
    /// `sum + bias`, for a `bias` of `[n]`.
    Bias,
    /// `relu(sum + bias)`.
    BiasRelu,
    /// `where(y > 0, sum, 0)`, for a `y` of `[m, n]`.
    ReluGradient,
    /// `sum * (1 - y * y)`.
    TanhGradient,
}

impl Epilogue {
    /// Every epilogue except [`Self::Bias`] needs this many columns, which fill the widest vector.
    pub const LEAST_COLUMNS: usize = 16;

    fn takes_a_row(self) -> bool {
        matches!(self, Self::Bias | Self::BiasRelu)
    }
}

impl View {
    /// Whether each sum of this view's product with `columns` columns is split into
    /// [`DOT_LANES`](work::DOT_LANES) partial sums.
    pub fn multiplies_in_lanes(&self, columns: usize) -> bool {
        self.dims.last().is_some_and(|row| row.stride == 1 && dots::suits(row.len, columns))
    }
}

/// `view` with a batch axis of length 1, if it is a single matrix.
pub(super) fn batched(view: &View) -> View {
    match view.shape()[..] {
        [rows, columns] => view.broadcast(&[1, rows, columns]),
        _ => view.clone(),
    }
}

/// `product` without the batch axis, if `operand` has none.
pub(super) fn shaped_like(product: &View, operand: &View) -> View {
    let shape = &product.shape()[3 - operand.dims.len()..];
    product.reshape(shape).expect("dropping an axis of length 1 needs no copy")
}

impl Program {
    /// Multiplies `[m, k]` by `[k, n]`, or batches of these matrices, and then applies any
    /// epilogue.
    pub fn matmul(&mut self, left: &View, right: &View, then: Option<(Epilogue, &View)>) -> View {
        let columns = right.dims[right.dims.len() - 1].len;
        self.matmul_in(left.multiplies_in_lanes(columns), [left, right], then)
    }

    /// Like [`Self::matmul`], but `as_dots` and not the layout decides whether sums are split into
    /// lanes. It may be true only for shapes that suit lanes.
    pub fn matmul_in(
        &mut self,
        as_dots: bool,
        [left, right]: [&View; 2],
        then: Option<(Epilogue, &View)>,
    ) -> View {
        let is_scattered = as_dots && left.dims[left.dims.len() - 1].stride != 1;
        let left = &if is_scattered { self.copy(left) } else { left.clone() };
        let mut a = batched(left);
        let mut b = batched(right);
        let [batch, m, k] = a.shape()[..] else { panic!("matmul takes two or three axes") };
        let n = b.dims[2].len;
        assert_eq!((b.dtype, &b.shape()[..]), (a.dtype, &[batch, k, n][..]));
        let then = then.map(|then| self.epilogue_over(then, [batch, m, n]));
        assert!(then.is_none() || a.dtype == DType::F32);

        const SWAP: [usize; 3] = [0, 2, 1];
        let result = match is_narrow(m, n) {
            true => self.allocate(a.dtype, &[batch, n, m]).transpose(&SWAP),
            false => self.allocate(a.dtype, &[batch, m, n]),
        };
        let mut c = result.clone();
        // Vectors run along the result's rows, so a narrow result is better computed transposed.
        if is_narrow(m, n) && a.dims[1].stride == 1 && a.dims[2].stride != 1 && then.is_none() {
            (a, b, c) = (b.transpose(&SWAP), a.transpose(&SWAP), c.transpose(&SWAP));
        }

        let plus = match then {
            None => "",
            Some((Epilogue::Bias, _)) => " + bias",
            Some((Epilogue::BiasRelu, _)) => " + bias, relu",
            Some((Epilogue::ReluGradient, _)) => ", relu's gradient",
            Some((Epilogue::TanhGradient, _)) => ", tanh's gradient",
        };
        let label = format!("matmul {}{:?} x {:?}{plus}", a.dtype, left.shape(), right.shape());
        let stacks = [&a, &b, &c].map(Stack::new);
        let reads = [&a, &b].into_iter().chain(then.as_ref().map(|(_, operand)| operand));
        match a.dtype {
            DType::F32 => {
                self.reserve_scratch(if as_dots {
                    dots::scratch_bytes(k)
                } else {
                    scratch_bytes(c.dims[1].len, k)
                });
                let epilogue = epilogue_chain(then.as_ref(), &c);
                let then =
                    then.as_ref().map(|(epilogue, operand)| (*epilogue, Stack::new(operand)));
                self.record(label, reads, [&c], Vectorized { stacks, then, as_dots });
                let product = work::Product { a, b, c, as_dots, epilogue, column_sums: None };
                self.describe(Work::Product(product.into()));
            }
            dtype => with_element!(dtype, T => {
                self.reserve_scratch(plain::scratch_len(&stacks, as_dots) * size_of::<T>());
                self.record(label, reads, [&c], Plain::<T> { stacks, as_dots, element: PhantomData });
            }),
        };
        shaped_like(&result, left)
    }

    /// The epilogue with its operand in the `shape` of the product.
    fn epilogue_over(
        &mut self,
        (epilogue, operand): (Epilogue, &View),
        shape: [usize; 3],
    ) -> (Epilogue, View) {
        assert!(operand.dtype == DType::F32);
        assert!(epilogue == Epilogue::Bias || shape[2] >= Epilogue::LEAST_COLUMNS);
        let operand = self.contiguous(operand);
        let own = if epilogue.takes_a_row() { &shape[2..] } else { &shape };
        (epilogue, self.reshape(&operand, own).broadcast(&shape))
    }

    /// Applies an epilogue to `[batch, m, n]` sums as a separate call, which can join the call that
    /// made the sums.
    pub(super) fn apply_epilogue(&mut self, sums: &View, then: (Epilogue, &View)) -> View {
        let shape = [0, 1, 2].map(|axis| sums.dims[axis].len);
        let then = self.epilogue_over(then, shape);
        let mut operands: Vec<Operand> = Vec::new();
        let mut instructions = Vec::new();
        for Node { kind, target, .. } in epilogue_chain(Some(&then), sums).nodes {
            operands.push(match kind {
                Kind::Sums => Operand::View(sums.clone()),
                Kind::Read(view) => Operand::View(view),
                Kind::Constant(bits) => {
                    let value = Buffer::from_slice(&[f32::from_bits(bits)]);
                    Operand::View(self.constant(&value, &[]).broadcast(&shape))
                }
                Kind::Apply(op, nodes) => {
                    let keep = if target.is_some() { Keep::RowMajor } else { Keep::No };
                    let operands = nodes.iter().map(|&at| operands[at].clone()).collect();
                    instructions.push(Instruction { op, operands, keep });
                    Operand::Result(instructions.len() - 1)
                }
            });
        }
        self.map(&shape, instructions).swap_remove(0)
    }
}

/// The chain that applies the epilogue to the sums, and stores them in `c`.
fn epilogue_chain(then: Option<&(Epilogue, View)>, c: &View) -> Chain {
    use Elementwise::{Binary as Of, Compare, Select};
    let mut chain = Chain::new(&c.shape());
    let sums = chain.push(Kind::Sums, DType::F32);
    let result = then.map_or(sums, |(epilogue, operand)| {
        let y = chain.read(operand);
        match epilogue {
            Epilogue::Bias => chain.apply(Of(Binary::Add), &[sums, y]),
            Epilogue::BiasRelu => {
                let biased = chain.apply(Of(Binary::Add), &[sums, y]);
                chain.apply(Elementwise::Unary(Unary::Relu), &[biased])
            }
            Epilogue::ReluGradient => {
                let zero = chain.push(Kind::Constant(0), DType::F32);
                let is_active = chain.apply(Compare(Comparison::Less), &[zero, y]);
                chain.apply(Select, &[is_active, sums, zero])
            }
            Epilogue::TanhGradient => {
                let one = chain.push(Kind::Constant(1f32.to_bits()), DType::F32);
                let square = chain.apply(Of(Binary::Multiply), &[y, y]);
                let slope = chain.apply(Of(Binary::Subtract), &[one, square]);
                chain.apply(Of(Binary::Multiply), &[sums, slope])
            }
        }
    });
    chain.nodes[result].target = Some(c.clone());
    chain
}

/// A view of `[batch, rows, columns]`.
pub(super) struct Stack(Address, [Dim; 3]);

impl Stack {
    pub fn new(view: &View) -> Self {
        Self(view.address(), [0, 1, 2].map(|axis| view.dims[axis]))
    }

    #[inline(always)]
    pub fn matrix<T>(&self, pointers: Pointers, index: usize) -> Matrix<T> {
        let Self(address, [batch, rows, columns]) = *self;
        let start = pointers.at::<T>(address).wrapping_offset(index as isize * batch.stride);
        Matrix { start, row: rows.stride, column: columns.stride }
    }
}

/// `[batch, m, k, n]`, for the two operands and the result.
#[inline(always)]
fn sizes([a, b, _]: &[Stack; 3]) -> [usize; 4] {
    [a.1[0].len, a.1[1].len, a.1[2].len, b.1[2].len]
}

struct Vectorized {
    stacks: [Stack; 3],
    as_dots: bool,
    then: Option<(Epilogue, Stack)>,
}

impl Kernel for Vectorized {
    unsafe fn run(&self, context: &mut Context) {
        let level = context.level;
        let [_, m, k, n] = sizes(&self.stacks);
        let task = |pointers: Pointers, [indices, rows, columns]: [Range<usize>; 3]| {
            let scratch = pointers.at(Address { slot: Slot::SCRATCH, offset: 0 });
            for index in indices {
                let matrix = |stack: &Stack| stack.matrix(pointers, index);
                let [a, b, c] = self.stacks.each_ref().map(matrix);
                let then = self.then.as_ref().map(|(epilogue, stack)| (*epilogue, matrix(stack)));
                let part = Product { a, b, c, m, k, n, then, scratch }
                    .rows(rows.start, rows.len())
                    .columns(columns.start, columns.len());
                // SAFETY: the matrices are the recorded views, and the scratch memory was reserved.
                unsafe { if self.as_dots { dots::run(&part, level) } else { part.run(level) } };
            }
        };
        // SAFETY: a task writes only its own part of the result.
        unsafe { share(context, &self.stacks, self.cycles(), task) };
    }

    fn cycles(&self) -> usize {
        cycles(&self.stacks)
    }
}

/// The cycles of an `f32` product, for its arithmetic and for reading and writing its matrices.
fn cycles(stacks: &[Stack; 3]) -> usize {
    let [batch, m, k, n] = sizes(stacks);
    (batch * m * k).saturating_mul(n) / 16 + batch * (m * k + k * n + m * n) / 4
}

/// Calls `task` with parts that together cover the result, each a range of matrices, of rows and of
/// columns.
///
/// # Safety
/// As for [`Context::share`].
#[inline(always)]
unsafe fn share(
    context: &Context,
    stacks: &[Stack; 3],
    cycles: usize,
    task: impl Fn(Pointers, [Range<usize>; 3]) + Sync,
) {
    let [batch, m, _, n] = sizes(stacks);
    // Threads divide the rows if they can, as they do in the steps before and after.
    let axis = if batch > 1 {
        0
    } else if m >= n.min(64) {
        1
    } else {
        2
    };
    let cut = [[batch, 1], [m, 2], [n, 2 * Epilogue::LEAST_COLUMNS]][axis];
    let on_a_range = |pointers: Pointers, range: Range<usize>| {
        let mut part = [0..batch, 0..m, 0..n];
        part[axis] = range;
        task(pointers, part);
    };
    // SAFETY: passed on from the caller.
    unsafe { context.share(cycles, cut, on_a_range) };
}
