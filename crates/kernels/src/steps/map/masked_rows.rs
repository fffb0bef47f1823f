//! A `where` that keeps or fills complete rows, as `take` does for positions out of range.
//!
//! The rows that are kept need not be touched, if the result can take over the operand's memory.

use keyfold_backend::Elementwise;

use super::{Instruction, Keep, Operand};
use crate::number::with_word;
use crate::plan::{Context, Kernel};
use crate::strided::{Axes, offsets, paired_axes};
use crate::view::Address;
use crate::{Program, View};

/// A plain chain is as fast for shorter rows, or for fewer elements in all.
const LEAST_WIDTH: usize = 64;
const LEAST_LEN: usize = 1 << 15;

impl Program {
    /// The result of `chain`, if it is only such a `where`.
    pub(super) fn fill_masked_rows(&mut self, chain: &[Instruction]) -> Option<View> {
        let [Instruction { op: Elementwise::Select, operands, keep: Keep::Yes | Keep::RowMajor }] =
            chain
        else {
            return None;
        };
        let [Operand::View(mask), Operand::View(kept), Operand::View(filler)] = &operands[..]
        else {
            return None;
        };
        let (row, _) = mask.dims.split_last()?;
        let has_wide_rows = row.stride == 0 && row.len >= LEAST_WIDTH && mask.len() >= LEAST_LEN;
        if !has_wide_rows || !filler.is_uniform() || !self.covers_slot(kept) {
            return None;
        }
        let result = self.copy(kept);
        let starts = |view: &View| view.part(view.dims.len() - 1, 0..1);
        let kernel = FillRows {
            ends: [mask, filler, &result].map(View::address),
            rows: paired_axes(&starts(mask), &starts(&result)),
            width: row.len,
            size: result.dtype.size(),
        };
        self.record(
            format!("fill masked rows {:?}", result.shape()),
            [mask, filler],
            [&result],
            kernel,
        );
        Some(result)
    }
}

struct FillRows {
    /// The mask, the filler and the result.
    ends: [Address; 3],
    /// The axes that pair each row's flag with the row's start.
    rows: Axes,
    width: usize,
    size: usize,
}

impl Kernel for FillRows {
    unsafe fn run(&self, context: &mut Context) {
        let [mask, filler, result] = self.ends.map(|end| context.pointers.at::<u8>(end));
        for row in 0..self.rows.iter().map(|axis| axis.len).product() {
            let (flag, start) = offsets(&self.rows, row);
            // SAFETY: the axes walk the recorded views, and the result's rows are contiguous.
            with_word!(self.size, T => unsafe {
                if *mask.offset(flag) == 0 {
                    let row = result.cast::<T>().offset(start);
                    std::slice::from_raw_parts_mut(row, self.width).fill(*filler.cast());
                }
            });
        }
    }
}
