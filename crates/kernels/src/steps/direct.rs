//! Copies that run at once, without a plan, since their positions change from call to call.

use keyfold_backend::{Buffer, Span};

use super::copy::StridedCopy;
use crate::number::with_word;
use crate::view::Slot;
use crate::{SimdLevel, View};

/// A copy of the window `spans` of `values`, which are an array of `shape`.
pub fn read_window(values: &Buffer, shape: &[usize], spans: &[Span]) -> Buffer {
    let from = View::row_major(Slot::SCRATCH, values.dtype(), shape).slice(spans);
    let to = View::row_major(Slot::SCRATCH, values.dtype(), &from.shape());
    let mut window = Buffer::to_overwrite(values.dtype(), to.len());
    copy_between((values, &from), (&mut window, &to));
    window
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
