//! Matrix products.
//!
//! Every element is one chain of fused multiply-adds, from zero, in order of the shared axis, or in
//! `dots` a fixed number of such chains. No tile or vector width changes a bit of it.

mod dots;
mod tiles;

use std::marker::PhantomData;

use keyfold_backend::{DType, with_element};

use self::tiles::{Matrix, Product};
use crate::number::Number;
use crate::plan::{Address, Context, Kernel, Slot};
use crate::view::{Dim, is_narrow};
use crate::{Program, View};

impl Program {
    /// `[m, k]` times `[k, n]`, or a batch of each, plus an `f32` `bias` of `[n]` in every row.
    pub fn matmul(&mut self, left: &View, right: &View, bias: Option<&View>) -> View {
        let batched = |view: &View| match view.shape()[..] {
            [rows, columns] => view.broadcast(&[1, rows, columns]),
            _ => view.clone(),
        };
        let (mut a, mut b) = (batched(left), batched(right));
        let [batch, m, k] = a.shape()[..] else { panic!("matmul takes two or three axes") };
        let n = b.dims[2].len;
        assert_eq!((b.dtype, &b.shape()[..]), (a.dtype, &[batch, k, n][..]));
        let bias = bias.map(|bias| self.contiguous(bias));
        assert!(
            bias.iter().all(|bias| [bias.dtype, a.dtype] == [DType::F32; 2] && bias.len() == n)
        );

        const SWAP: [usize; 3] = [0, 2, 1];
        let result = match is_narrow(m, n) {
            true => self.allocate(a.dtype, &[batch, n, m]).transpose(&SWAP),
            false => self.allocate(a.dtype, &[batch, m, n]),
        };
        let mut c = result.clone();
        // Vectors run along the result's rows, so the transposed product suits a narrow one.
        if is_narrow(m, n) && a.dims[1].stride == 1 && a.dims[2].stride != 1 && bias.is_none() {
            (a, b, c) = (b.transpose(&SWAP), a.transpose(&SWAP), c.transpose(&SWAP));
        }

        let plus = if bias.is_some() { " + bias" } else { "" };
        let label = format!("matmul {}{:?} x {:?}{plus}", a.dtype, left.shape(), right.shape());
        let stack = |view: &View| (view.address(), [0, 1, 2].map(|axis| view.dims[axis]));
        let stacks = Stacks([&a, &b, &c].map(stack));
        let reads = [&a, &b].into_iter().chain(&bias);
        match a.dtype {
            DType::F32 => {
                let as_dots = left.dims[left.dims.len() - 1].stride == 1 && dots::suits(k, n);
                self.reserve_scratch(if as_dots {
                    dots::scratch_bytes(k)
                } else {
                    tiles::scratch_bytes(c.dims[1].len, k)
                });
                let kernel = Vectorized { stacks, bias: bias.as_ref().map(View::address), as_dots };
                self.record(label, reads, [&c], kernel)
            }
            dtype => with_element!(dtype, T => {
                self.record(label, reads, [&c], Plain::<T> { stacks, element: PhantomData })
            }),
        };
        let shape = &[batch, m, n][3 - left.dims.len()..];
        result.reshape(shape).expect("dropping an axis of length 1 needs no copy")
    }
}

/// The two operands and the result, each `[batch, rows, columns]`.
struct Stacks([(Address, [Dim; 3]); 3]);

impl Stacks {
    #[inline(always)]
    fn for_each<T>(&self, context: &Context, mut visit: impl FnMut([Matrix<T>; 3], [usize; 3])) {
        let [left, right, result] = &self.0;
        let ([batch, m, k], n) = (&left.1, &right.1[2]);
        for index in 0..batch.len as isize {
            let matrix = |(address, [batch, rows, columns]): &(Address, [Dim; 3])| Matrix {
                start: context.pointers.at::<T>(*address).wrapping_offset(index * batch.stride),
                row: rows.stride,
                column: columns.stride,
            };
            let matrices = [matrix(left), matrix(right), matrix(result)];
            visit(matrices, [m.len, k.len, n.len]);
        }
    }
}

struct Vectorized {
    stacks: Stacks,
    as_dots: bool,
    bias: Option<Address>,
}

impl Kernel for Vectorized {
    unsafe fn run(&self, context: &mut Context) {
        let bias = self.bias.map(|bias| context.pointers.at::<f32>(bias).cast_const());
        let scratch = context.pointers.at(Address { slot: Slot::SCRATCH, offset: 0 });
        self.stacks.for_each(context, |[a, b, c], [m, k, n]| {
            let product = Product { a, b, c, m, k, n, bias, scratch };
            // SAFETY: the matrices are the recorded views, and the scratch memory was reserved.
            unsafe {
                if self.as_dots {
                    dots::run(&product, context.level)
                } else {
                    product.run(context.level)
                }
            };
        });
    }
}

struct Plain<T> {
    stacks: Stacks,
    element: PhantomData<T>,
}

impl<T: Number> Kernel for Plain<T> {
    unsafe fn run(&self, context: &mut Context) {
        self.stacks.for_each::<T>(context, |[a, b, c], [m, k, n]| {
            // SAFETY: all positions are within the recorded views.
            context.level.vectorize(
                #[inline(always)]
                || unsafe {
                    for row in 0..m {
                        (0..n).for_each(|column| *c.at(row, column) = T::default());
                        for inner in 0..k {
                            let factor = *a.at(row, inner);
                            for column in 0..n {
                                let sum = c.at(row, column);
                                *sum = T::fused(factor, *b.at(inner, column), *sum);
                            }
                        }
                    }
                },
            );
        });
    }
}
