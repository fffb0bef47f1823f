//! Matrix products through 16-bit integers. A processor multiplies these at up to twice the rate of
//! `f32`, and their sums are exact in any order.
//!
//! Each row of the left operand and each column of the right is rounded in its own unit. An element
//! of the product is then `sum * (row's unit * column's unit)`. A long shared axis is cut into
//! pieces with units of their own, since a longer line would get smaller integers.

mod round;
mod sums;

use keyfold_backend::{Binary, Buffer, DType, Elementwise};

pub(crate) use self::round::Rounded;
use self::round::SHORTEST_LINE;
use self::sums::COLUMNS;
pub(super) use self::sums::{Axes, WordSums};
use super::matmul::{batched, scratch_bytes, shaped_like};
use crate::view::Dim;
use crate::work::{Chain, Product, Work};
use crate::{Epilogue, Instruction, Keep, Operand, Program, View};

/// A piece of the shared axis has at most this many elements, unless that would take more than
/// [`MOST_PIECES`]. Each piece is a step of the plan.
const LONGEST_PIECE: usize = 512;
const MOST_PIECES: usize = 64;

/// Whether a product of `[m, k]` and `[k, n]` floats saves more time through integers than the
/// rounding of its operands takes.
pub fn gains_from_rounding([m, k, n]: [usize; 3]) -> bool {
    // These are the costs of the two roundings and of the scaling, as percentages of the saving.
    // They were measured on Zen 3, where the saving is smallest.
    let cost = || 2400 / m + 2400 / n + 700 / k;
    m > 0 && k >= SHORTEST_LINE && n >= COLUMNS && cost() <= 85
}

/// Whether a product of `[m, k]` and `[k, n]` small integers is worth packing into words.
pub fn gains_from_packing([m, k, n]: [usize; 3]) -> bool {
    m >= 4 && k >= 8 && n >= COLUMNS
}

/// `[batch, rows, k]` views of the left operand's rows and the right operand's columns.
fn lines_of(left: &View, right: &View) -> [View; 2] {
    [batched(left), batched(right).transpose(&[0, 2, 1])]
}

impl Program {
    /// Like [`Self::matmul`] for `f32`, through integers. [`gains_from_rounding`] must hold.
    pub fn matmul_rounded(
        &mut self,
        left: &View,
        right: &View,
        then: Option<(Epilogue, &View)>,
    ) -> View {
        let lines = lines_of(left, right);
        let k = lines[0].dims[2].len;
        let pieces = k.div_ceil(LONGEST_PIECE).min(MOST_PIECES);
        let mut total = None;
        for piece in 0..pieces {
            let range = k * piece / pieces..k * (piece + 1) / pieces;
            let [rows, columns] =
                lines.each_ref().map(|it| self.round_lines(&it.part(2, range.clone())));
            let sums = self.multiply_words(&rows.words, &columns.words.transpose(&[0, 2, 1]));
            let units = [rows.units, columns.units.transpose(&[0, 2, 1])];
            total = Some(self.scale(&sums, units, total));
        }
        let total = total.expect("there is a piece");
        let result = then.map_or_else(|| total.clone(), |then| self.apply_epilogue(&total, then));
        shaped_like(&result, left)
    }

    /// Like [`Self::matmul`], for `i32` elements that fit 16 bits. [`gains_from_packing`] must hold.
    pub fn matmul_packed(&mut self, left: &View, right: &View) -> View {
        let [rows, columns] = lines_of(left, right);
        let rows = self.pack_halves(&rows, 2);
        let columns = self.pack_halves(&columns.transpose(&[0, 2, 1]), 1);
        shaped_like(&self.multiply_words(&rows, &columns), left)
    }

    /// `view` with zeros after its end along `axis`, if that gives the axis an even length.
    pub(super) fn padded_to_even(&mut self, view: &View, axis: usize) -> View {
        if view.dims[axis].len.is_multiple_of(2) {
            return view.clone();
        }
        let mut shape = view.shape();
        shape[axis] = 1;
        let zeros = self.constant(&Buffer::zeros(view.dtype, 1), &[]).broadcast(&shape);
        self.concatenate(&[view.clone(), zeros], axis)
    }

    /// The words that hold the two halves of `axis`.
    fn pack_halves(&mut self, integers: &View, axis: usize) -> View {
        let integers = self.padded_to_even(integers, axis);
        let half = integers.dims[axis].len / 2;
        let [low, high] = [0, half].map(|start| integers.part(axis, start..start + half));
        let shape = low.shape();
        let [mask, shift] = [0xffff, 16]
            .map(|word: i32| self.constant(&Buffer::from_slice(&[word]), &[]).broadcast(&shape));
        let chain = vec![
            binary(Binary::And, [low, mask].map(Operand::View), Keep::No),
            binary(Binary::ShiftLeft, [high, shift].map(Operand::View), Keep::No),
            binary(Binary::Or, [0, 1].map(Operand::Result), Keep::Yes),
        ];
        self.map(&shape, chain).swap_remove(0)
    }

    /// The `i32` product of `[batch, m, k]` and `[batch, k, n]` words.
    fn multiply_words(&mut self, a: &View, b: &View) -> View {
        let b = &if b.dims[2].stride == 1 { b.clone() } else { self.copy(b) };
        let [batch, m, k] = a.shape()[..] else { panic!("there are three axes") };
        let n = b.dims[2].len;
        assert!(b.shape()[..] == [batch, k, n] && n >= COLUMNS);
        let c = self.allocate(DType::I32, &[batch, m, n]);
        // The kernel's axes are the batch, the rows, the shared axis and the columns.
        let without = |view: &View, axis: usize| {
            let mut view = view.clone();
            view.dims.insert(axis, Dim::new(1, 0));
            view
        };
        let axes = Axes {
            lens: vec![batch, m, k, n],
            outer: vec![0],
            rows: vec![1],
            depth: vec![2],
            columns: 3,
        };
        let kernel = WordSums {
            axes,
            left: without(a, 3),
            right: without(b, 1),
            result: without(&c, 2),
            result_len: c.len(),
            units: None,
            second_byte: None,
            divides_outer: false,
        };
        // Machine code packs panels of `b` as it does for floats.
        self.reserve_scratch(scratch_bytes(0, k));
        let lens = |rows: usize, columns: usize| match batch {
            1 => format!("[{rows}, {columns}]"),
            _ => format!("[{batch}, {rows}, {columns}]"),
        };
        self.record(
            format!("matmul i16{} x {}", lens(m, 2 * k), lens(2 * k, n)),
            [a, b],
            [&c],
            kernel,
        );
        let product = Product {
            a: a.clone(),
            b: b.clone(),
            c: c.clone(),
            as_dots: false,
            epilogue: Chain::storing_sums(&c),
            column_sums: None,
        };
        self.describe(Work::Product(product.into()));
        c
    }

    /// Integer `sums` as floats in the product of their operands' `units`, added to any `earlier` sums.
    pub(super) fn scale(&mut self, sums: &View, units: [View; 2], earlier: Option<View>) -> View {
        let shape = sums.shape();
        let operands = vec![Operand::View(sums.clone())];
        let cast = Instruction { op: Elementwise::Cast(DType::F32), operands, keep: Keep::No };
        let units = units.map(|view| Operand::View(view.broadcast(&shape)));
        let mut scaled = binary(Binary::Multiply, [0, 1].map(Operand::Result), Keep::RowMajor);
        if let Some(earlier) = earlier {
            scaled.op = Elementwise::MulAdd;
            scaled.operands.push(Operand::View(earlier));
        }
        self.map(&shape, vec![cast, binary(Binary::Multiply, units, Keep::No), scaled])
            .swap_remove(0)
    }
}

fn binary(op: Binary, operands: [Operand; 2], keep: Keep) -> Instruction {
    Instruction { op: Elementwise::Binary(op), operands: operands.into(), keep }
}
