//! Copies that run at once, without a plan, since their positions change from call to call.

use keyfold_backend::{Buffer, Span};
use smallvec::SmallVec;

use super::copy::StridedCopy;
use crate::number::with_word;
use crate::view::{Dim, Slot};
use crate::{SimdLevel, View};

/// Up to this many elements, plain loops end sooner than a vectorised copy is set up.
pub const FEW_ELEMENTS: usize = 128;

/// A copy of the window `spans` of `values`, which are an array of `shape`.
#[inline]
pub fn read_window(values: &Buffer, shape: &[usize], spans: &[Span]) -> Buffer {
    assert_eq!(spans.len(), shape.len());
    let mut dims = Dims::new();
    let mut offset = 0;
    for (axis, span) in spans.iter().enumerate() {
        let stride = stride(shape, axis);
        offset += span.start * stride;
        dims.push(Dim::new(span.len, (stride as isize).wrapping_mul(span.step)));
    }
    read_strided(values, offset, dims)
}

/// A copy of `values`, which are an array of `shape`, with the axes in the order `axes`.
#[inline]
pub fn read_transposed(values: &Buffer, shape: &[usize], axes: &[usize]) -> Buffer {
    let mut dims = Dims::new();
    for &axis in axes {
        dims.push(Dim::new(shape[axis], stride(shape, axis) as isize));
    }
    read_strided(values, 0, dims)
}

type Dims = SmallVec<[Dim; 4]>;

#[inline]
fn stride(shape: &[usize], axis: usize) -> usize {
    shape[axis + 1..].iter().product()
}

#[inline]
fn read_strided(values: &Buffer, offset: usize, dims: Dims) -> Buffer {
    let dtype = values.dtype();
    let mut copy = Buffer::to_overwrite(dtype, dims.iter().map(|dim| dim.len).product());
    match copy.len() {
        0 => {}
        1..=FEW_ELEMENTS => with_word!(dtype.size(), T => {
            let from: &[T] = bytemuck::cast_slice(values.bytes());
            read_in_loops(from, offset, &dims, bytemuck::cast_slice_mut(copy.bytes_mut()));
        }),
        _ => {
            let from = View { slot: Slot::SCRATCH, dtype, offset, dims };
            let to = View::row_major(Slot::SCRATCH, dtype, &from.shape());
            copy_between((values, &from), (&mut copy, &to));
        }
    }
    copy
}

fn read_in_loops<T: Copy>(from: &[T], start: usize, dims: &[Dim], to: &mut [T]) {
    let along =
        |start: usize, dim: &Dim, at: usize| start.wrapping_add_signed(at as isize * dim.stride);
    let read_line = |start: usize, dim: &Dim, to: &mut [T]| match dim.stride {
        1 => to.copy_from_slice(&from[start..][..to.len()]),
        _ => (0..).zip(to).for_each(|(at, element)| *element = from[along(start, dim, at)]),
    };
    match dims {
        [] => to[0] = from[start],
        [line] => read_line(start, line, to),
        [rows, line] => (0..rows.len).for_each(|row| {
            read_line(along(start, rows, row), line, &mut to[row * line.len..][..line.len]);
        }),
        [outer, inner @ ..] => {
            for (at, part) in to.chunks_exact_mut(to.len() / outer.len).enumerate() {
                read_in_loops(from, along(start, outer, at), inner, part);
            }
        }
    }
}

/// `target`, which is an array of `shape`, with `values` in the window `spans`. It is updated in
/// place if nothing shares it.
pub fn write_window(target: Buffer, shape: &[usize], spans: &[Span], values: &Buffer) -> Buffer {
    let mut target = match target.is_unique() {
        true => target,
        false => Buffer::from_bytes(target.dtype(), target.bytes()),
    };
    let to = View::row_major(Slot::SCRATCH, target.dtype(), shape).slice(spans);
    let from = View::row_major(Slot::SCRATCH, target.dtype(), &to.shape());
    copy_between((values, &from), (&mut target, &to));
    target
}

/// A copy of the rows at `positions` of `values`, which have `count` rows.
pub fn read_rows(values: &Buffer, count: usize, positions: &[i32]) -> Buffer {
    let width = values.len() / count.max(1);
    let mut picked = Buffer::to_overwrite(values.dtype(), positions.len() * width);
    with_word!(values.dtype().size(), T => {
        let from: &[T] = bytemuck::cast_slice(values.bytes());
        let to: &mut [T] = bytemuck::cast_slice_mut(picked.bytes_mut());
        let starts = positions.iter().map(|&position| position as usize * width);
        match width {
            0 => {}
            1 => to.iter_mut().zip(starts).for_each(|(element, start)| *element = from[start]),
            _ => to.chunks_exact_mut(width).zip(starts).for_each(|(row, start)| row.copy_from_slice(&from[start..][..width])),
        }
    });
    picked
}

fn copy_between((source, from): (&Buffer, &View), (target, to): (&mut Buffer, &View)) {
    assert!(source.dtype() == target.dtype() && from.fits(source.len()) && to.fits(target.len()));
    if from.len() == 0 {
        return;
    }
    let copy = StridedCopy::new(from, to);
    let source = source.bytes().as_ptr().cast_mut().wrapping_add(from.address().offset);
    let target = target.bytes_mut().as_mut_ptr().wrapping_add(to.address().offset);
    // SAFETY: both views fit their buffers, and the target's memory is not shared.
    unsafe {
        copy.copy(SimdLevel::current_or_scalar(), [source, target], copy.sizes().map(|len| 0..len))
    };
}
