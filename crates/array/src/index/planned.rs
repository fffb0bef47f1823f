//! Runs an eager read or update as one cached plan, or as one copy.

use std::mem::discriminant;

use keyfold_backend::{Buffer, DType, Reduction, Span};
use keyfold_kernels::{read_rows, read_window};
use smallvec::SmallVec;

use super::selection::{marked, span};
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
            && let Some(rows) = self.rows_under_a_mask()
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

impl Array {
    /// The part at `index`, if it can be copied without a plan.
    #[inline]
    #[track_caller]
    pub(super) fn copy_directly(&self, index: &[Index]) -> Option<Self> {
        match self.block_at_positions(index) {
            Some(block) => Some(block),
            None => self.copy_of_window(index),
        }
    }

    /// The part at `index`, if it is read eagerly and the index is only positions that are in range.
    /// Its elements are then adjacent in memory.
    #[inline]
    fn block_at_positions(&self, index: &[Index]) -> Option<Self> {
        let (outer, inner) = self.shape().split_at_checked(index.len())?;
        let mut block = 0;
        for (Index(item), &len) in index.iter().zip(outer) {
            let &Item::Position(position) = item else { return None };
            block = block * len + within(position, len)?;
        }
        let device = device_for_a_plan(&[self])?;
        let ty = Type::new(self.dtype(), inner);
        let size = ty.size() * ty.dtype.size();
        let values = match self.values("index") {
            all if all.bytes().len() == size => all.clone(),
            all => Buffer::from_bytes(ty.dtype, &all.bytes()[block * size..][..size]),
        };
        Some(Self::placed(ty, values, device))
    }

    /// The part at `index`, if it is read eagerly and the index is only slices and positions that
    /// are in range.
    #[inline]
    #[track_caller]
    fn copy_of_window(&self, index: &[Index]) -> Option<Self> {
        let shape = self.shape();
        if index.len() > shape.len() || self.dtype().is_complex() {
            return None;
        }
        let mut spans = SmallVec::<[Span; 4]>::new();
        let mut ty = Type::new(self.dtype(), &[]);
        for (axis, &len) in shape.iter().enumerate() {
            let along = match index.get(axis).map(|Index(item)| item) {
                Some(&Item::Position(position)) => {
                    spans.push(Span::range(within(position, len)?, 1));
                    continue;
                }
                Some(&Item::Slice { start, end, step }) => span(start, end, step, len),
                Some(_) => return None,
                None => Span::range(0, len),
            };
            ty.shape.push(along.len);
            spans.push(along);
        }
        let device = device_for_a_plan(&[self])?;
        let values = self.values("index");
        let is_all = ty.size() == self.size() && spans.iter().all(|span| span.step > 0);
        let values = if is_all { values.clone() } else { read_window(values, shape, &spans) };
        Some(Self::placed(ty, values, device))
    }
}

/// `position` from the start of an axis of `len`, if it is in range.
#[inline]
fn within(position: i64, len: usize) -> Option<usize> {
    let from_start = if position < 0 { position + len as i64 } else { position };
    usize::try_from(from_start).ok().filter(|&at| at < len)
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
