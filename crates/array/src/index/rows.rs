//! Converts positions along some axes to the rows of a gather or scatter.

use keyfold_backend::{DType, Reduction};

use super::OutOfBounds;
use crate::operand::integer_range;
use crate::primitives::{Gather, Scatter, bind};
use crate::{Array, Operand, stop_gradient, where_};

/// Positions as `i32`. Panics unless they are integers.
#[track_caller]
pub(super) fn positions(operation: &str, array: &Array) -> Array {
    assert!(
        array.dtype().is_integer(),
        "{operation}: positions must be integers, not {}",
        array.ty
    );
    array.saturate_cast(DType::I32)
}

/// Adds `len` to each negative position, so that it counts from the end.
pub(super) fn from_start(positions: &Array, len: usize) -> Array {
    where_(positions.less(0), positions + len, positions)
}

/// Rows of a table `[batch, rows, width]`, and what to do where they are out of range.
pub(super) struct Rows {
    /// The row numbers, `[batch, count]`.
    rows: Array,
    /// Which rows are in range, `[batch, count]`. It is `None` if the primitives already treat the
    /// other rows as `mode` asks.
    in_range: Option<Array>,
    mode: Option<OutOfBounds>,
}

impl Rows {
    /// For each axis that the table's rows stand for, `axes` has the positions and the axis's
    /// length. `spread` brings an array of the positions' common shape to `[batch, count]`.
    pub fn new(
        axes: &[(Array, usize)],
        mode: Option<OutOfBounds>,
        spread: impl Fn(Array) -> Array,
    ) -> Self {
        let is_checked = match mode {
            None => axes.len() > 1,
            Some(OutOfBounds::Clip | OutOfBounds::Wrap) => false,
            Some(OutOfBounds::Fill | OutOfBounds::FillWith(_)) => true,
        };
        let settled = |(positions, len): &(Array, usize)| match mode {
            None if !is_checked => positions.clone(),
            Some(OutOfBounds::Wrap) => positions % *len,
            _ => positions.clip(0, len.saturating_sub(1)),
        };
        let rows =
            axes[1..].iter().fold(settled(&axes[0]), |rows, axis| rows * axis.1 + settled(axis));
        let within =
            |(positions, len): &(Array, usize)| positions.greater_equal(0) & positions.less(*len);
        let in_range = is_checked
            .then(|| axes[1..].iter().fold(within(&axes[0]), |all, axis| all & within(axis)));
        Self { rows: spread(rows), in_range: in_range.map(spread), mode }
    }

    /// The rows of `table`, as `[batch, count, width]`.
    #[track_caller]
    pub fn read(&self, operation: &str, table: Array) -> Array {
        assert!(
            table.shape()[1] > 0 || self.rows.size() * table.shape()[2] == 0,
            "{operation}: an axis of length 0 has no element to read"
        );
        let picked = bind(Gather, [table, self.rows.clone()]);
        let Some(in_range) = &self.in_range else { return picked };
        let otherwise = match &self.mode {
            Some(OutOfBounds::FillWith(value)) => picked.scalar_as(value.clone(), picked.dtype()),
            Some(_) => picked.scalar_as(filler(picked.dtype()), picked.dtype()),
            None => stop_gradient(&picked),
        };
        where_(in_range.expand_dims(2), picked, otherwise)
    }

    /// The table with `updates`, of `[batch, count, width]`, in these rows.
    #[track_caller]
    pub fn write(&self, op: Option<Reduction>, table: Array, updates: Array) -> Array {
        let rows = match &self.in_range {
            Some(in_range) => where_(in_range, &self.rows, -1),
            None => self.rows.clone(),
        };
        bind(Scatter(op), [table, rows, updates])
    }
}

fn filler(dtype: DType) -> Operand {
    match dtype {
        DType::Bool => true.into(),
        _ if dtype.is_inexact() => f64::NAN.into(),
        _ if dtype.is_unsigned() => (integer_range(dtype).1 as u64).into(),
        _ => (integer_range(dtype).0 as i64).into(),
    }
}
