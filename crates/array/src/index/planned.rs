//! Runs an eager read or update whose index holds arrays as one cached plan, or as one copy.

use std::mem::discriminant;

use keyfold_backend::{Buffer, DType, Reduction};
use keyfold_kernels::read_rows;
use smallvec::SmallVec;

use super::selection::marked;
use super::{At, Index, Item, OutOfBounds};
use crate::Array;
use crate::dispatch::device_for_a_plan;
use crate::targets::cpu::Signature;
use crate::trace::Recording;
use crate::types::Type;

/// An update's name, how it combines old and new values, and the new values.
pub(super) type Update = (&'static str, Option<Reduction>, Array);

impl At {
    /// Reads the part, or applies `update` to it.
    #[track_caller]
    pub(super) fn apply(mut self, update: Option<Update>) -> Array {
        if update.is_none()
            && let Some(rows) = self.block_at_positions().or_else(|| self.rows_under_a_mask())
        {
            return rows;
        }
        if !self.suits_a_plan() {
            return self.apply_directly(update);
        }
        let mut operands: SmallVec<[Array; 4]> = self.arrays_mut().map(|it| it.clone()).collect();
        operands.extend(update.as_ref().map(|(.., values)| values.clone()));
        let Some(device) = device_for_a_plan(&operands) else {
            // The array must have no other owner, or an update would copy it.
            drop(operands);
            return self.apply_directly(update);
        };
        let items: SmallVec<[Item<()>; 4]> = self.index.iter().map(Index::without_array).collect();
        let op = update.as_ref().map(|&(_, op, _)| op);
        let operation = &(items, self.mode.as_ref().map(discriminant), op);
        let signature = Signature { operation, operands: &operands };
        let plan = match signature.find() {
            Some(plan) => {
                drop(self);
                plan
            }
            None => {
                let recording = Recording::begin();
                self.arrays_mut().for_each(|array| *array = recording.input(array.ty.clone()));
                let update =
                    update.map(|(name, op, values)| (name, op, recording.input(values.ty)));
                let (graph, captures) = recording.finish(&[self.apply_directly(update)]);
                signature.compile(&graph, &captures)
            }
        };
        plan.run(operands.into_iter().map(Array::into_values), device).swap_remove(0)
    }

    /// The part, if it is read eagerly and the index is only positions that are in range. Its
    /// elements are then adjacent in memory.
    fn block_at_positions(&self) -> Option<Array> {
        let (outer, inner) = self.array.shape().split_at_checked(self.index.len())?;
        let mut block = 0;
        for (Index(item), &len) in self.index.iter().zip(outer) {
            let &Item::Position(position) = item else { return None };
            let from_start = if position < 0 { position + len as i64 } else { position };
            block = block * len + usize::try_from(from_start).ok().filter(|&at| at < len)?;
        }
        let device = device_for_a_plan(&[&self.array])?;
        let ty = Type::new(self.array.dtype(), inner);
        let size = ty.size() * ty.dtype.size();
        let values = match self.array.values("index") {
            all if all.bytes().len() == size => all.clone(),
            all => Buffer::from_bytes(ty.dtype, &all.bytes()[block * size..][..size]),
        };
        Some(Array::placed(ty, values, device))
    }

    /// The part, if it is read eagerly and the index is one mask. The result's length changes from
    /// call to call, so it is copied without a plan.
    fn rows_under_a_mask(&self) -> Option<Array> {
        let [Index(Item::Array(mask))] = &self.index[..] else { return None };
        let is_mask = mask.dtype() == DType::Bool && mask.ndim() > 0;
        let row_shape = self.array.shape().strip_prefix(mask.shape()).filter(|_| is_mask)?;
        let device = device_for_a_plan(&[&self.array, mask])?;
        let positions = marked(mask.as_slice());
        let ty = Type::new(self.array.dtype(), row_shape);
        let values = read_rows(self.array.values("index"), mask.size(), &positions);
        Some(Array::placed(ty.stacked(positions.len()), values, device))
    }

    /// Whether the index has arrays, and the result's shape does not depend on their values. If so,
    /// its positions become arrays too, so that a loop over positions needs only one plan.
    fn suits_a_plan(&mut self) -> bool {
        let mut arrays = self.arrays_mut().skip(1).peekable();
        let suits = arrays.peek().is_some() && arrays.all(|array| array.dtype() != DType::Bool);
        drop(arrays);
        if !suits || matches!(self.mode, Some(OutOfBounds::FillWith(_))) {
            return false;
        }
        for Index(item) in &mut self.index {
            if let Item::Position(position) = *item {
                *item = Item::Array(self.array.position(position));
            }
        }
        true
    }

    /// The array that is indexed, and then the index's arrays.
    fn arrays_mut(&mut self) -> impl Iterator<Item = &mut Array> {
        let arrays = self.index.iter_mut().filter_map(|Index(item)| match item {
            Item::Array(array) => Some(array),
            _ => None,
        });
        std::iter::once(&mut self.array).chain(arrays)
    }
}

impl Index {
    fn without_array(&self) -> Item<()> {
        match self.0 {
            Item::Position(position) => Item::Position(position),
            Item::Slice { start, end, step } => Item::Slice { start, end, step },
            Item::NewAxis => Item::NewAxis,
            Item::Ellipsis => Item::Ellipsis,
            Item::Array(_) => Item::Array(()),
        }
    }
}
