//! Copies between strided windows.

use fearless_simd::{Fallback, Simd, SimdBase, f32x4};
use smallvec::SmallVec;

use crate::view::View;

pub(crate) type Axes = SmallVec<[Axis; 4]>;

/// One axis of a copy: its length, and the stride on each side in elements.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Axis {
    pub len: usize,
    pub from: isize,
    pub to: isize,
}

impl Axis {
    const SINGLE: Self = Self { len: 1, from: 0, to: 0 };
}

/// Merges the axes of two views of one shape as far as their strides allow, leaving at least two.
pub(crate) fn paired_axes(from: &View, to: &View) -> Axes {
    let mut axes = Axes::new();
    for (from, to) in from.dims.iter().zip(&to.dims).filter(|(dim, _)| dim.len != 1) {
        let axis = Axis { len: from.len, from: from.stride, to: to.stride };
        let span = axis.len as isize;
        match axes.last_mut() {
            Some(last) if last.from == axis.from * span && last.to == axis.to * span => {
                *last = Axis { len: last.len * axis.len, ..axis };
            }
            _ => axes.push(axis),
        }
    }
    while axes.len() < 2 {
        axes.insert(0, Axis::SINGLE);
    }
    axes
}

/// The source's and the target's offsets of element `index`, counted in row-major order.
#[inline(always)]
pub(crate) fn offsets(axes: &[Axis], mut index: usize) -> (isize, isize) {
    let mut from = 0;
    let mut to = 0;
    for (position, axis) in axes.iter().enumerate().rev() {
        let along = if position == 0 { index } else { index % axis.len };
        index = if position == 0 { 0 } else { index / axis.len };
        from += along as isize * axis.from;
        to += along as isize * axis.to;
    }
    (from, to)
}

/// Copies along one axis.
///
/// # Safety
/// Every position of `axis` must be valid on both sides, and the sides must not overlap.
#[inline(always)]
pub(crate) unsafe fn copy_line<T: Copy>(from: *const T, to: *mut T, axis: Axis) {
    const CHUNK: usize = 8;
    let Axis { len, .. } = axis;
    // SAFETY: each chunk and element lies within the `len` positions that the caller vouches for.
    unsafe {
        if axis.from == 1 && axis.to == 1 && len * size_of::<T>() >= 256 {
            to.copy_from_nonoverlapping(from, len);
        } else if len >= CHUNK && axis.to == 1 && (axis.from == 0 || axis.from == 1) {
            // The last chunk overlaps the chunk before it, which avoids a scalar tail.
            let starts = (0..len.div_ceil(CHUNK)).map(|chunk| (chunk * CHUNK).min(len - CHUNK));
            let write = |start, chunk| to.add(start).cast::<[T; CHUNK]>().write(chunk);
            if axis.from == 0 {
                let chunk = [*from; CHUNK];
                starts.for_each(|start| write(start, chunk));
            } else {
                starts.for_each(|start| write(start, from.add(start).cast::<[T; CHUNK]>().read()));
            }
        } else {
            for index in 0..len as isize {
                *to.offset(index * axis.to) = *from.offset(index * axis.from);
            }
        }
    }
}

/// Like [`copy_line`], and also vectorised for a source that is reversed or has a short stride.
#[inline(always)]
pub(crate) unsafe fn copy_long_line<T: Copy>(from: *const T, to: *mut T, axis: Axis) {
    let copy_by = |stride: isize| {
        // SAFETY: the positions are those that the caller vouches for.
        (0..axis.len).for_each(|at| unsafe { *to.add(at) = *from.offset(at as isize * stride) });
    };
    match (axis.from, axis.to) {
        (-1, 1) => copy_by(-1),
        (2, 1) => copy_by(2),
        (3, 1) => copy_by(3),
        (4, 1) => copy_by(4),
        // SAFETY: passed on from the caller.
        _ => unsafe { copy_line(from, to, axis) },
    }
}

/// Copies contiguous rows of `len` elements and at most 64 bytes. Each takes two moves that may
/// overlap, since a loop would cost more.
///
/// # Safety
/// As for [`copy_plane`].
#[inline(always)]
pub(crate) unsafe fn copy_short_rows<T>(from: *const T, to: *mut T, rows: Axis, len: usize) {
    let bytes = len * size_of::<T>();
    macro_rules! by_size {
        ($($half:literal)*) => {
            match bytes {
                $($half.. => for row in 0..rows.len as isize {
                    for start in [0, bytes - $half] {
                        // SAFETY: both moves lie inside the row.
                        unsafe {
                            let part = *from.offset(row * rows.from).byte_add(start).cast::<[u8; $half]>();
                            *to.offset(row * rows.to).byte_add(start).cast() = part;
                        }
                    }
                },)*
                0 => {}
            }
        };
    }
    by_size!(32 16 8 4 2 1);
}

/// Joins one to four contiguous columns of `len` elements into contiguous rows.
///
/// # Safety
/// The columns and the target must have that many elements, and must not overlap.
#[inline(always)]
pub(crate) unsafe fn interleave<T: Copy>(columns: &[*const T], to: *mut T, len: usize) {
    #[inline(always)]
    unsafe fn of<T: Copy, const N: usize>(columns: [*const T; N], to: *mut T, len: usize) {
        for row in 0..len {
            // SAFETY: passed on from the caller.
            unsafe {
                *to.cast::<[T; N]>().add(row) = std::array::from_fn(|at| *columns[at].add(row))
            };
        }
    }
    // SAFETY: passed on from the caller.
    unsafe {
        match *columns {
            [a] => of([a], to, len),
            [a, b] => of([a, b], to, len),
            [a, b, c] => of([a, b, c], to, len),
            [a, b, c, d] => of([a, b, c, d], to, len),
            _ => unreachable!("there are one to four columns"),
        }
    }
}

/// The side of a tile of [`transpose_in_tiles`].
pub(crate) const TILE: usize = 16;

/// Copies a column-major matrix of at least [`TILE`] square to a row-major matrix.
///
/// Each tile passes through the stack, so that a cache line is read or written all at once. The
/// lines of a tile would otherwise evict each other if the strides are powers of two.
///
/// # Safety
/// As for [`copy_plane`].
#[inline(always)]
pub(crate) unsafe fn transpose_in_tiles<T: Copy>(
    from: *const T,
    to: *mut T,
    rows: Axis,
    columns: Axis,
) {
    let starts = |len: usize| (0..len.div_ceil(TILE)).map(move |at| (TILE * at).min(len - TILE));
    let mut tile = std::mem::MaybeUninit::<[[T; TILE]; TILE]>::uninit();
    let tile = tile.as_mut_ptr().cast::<[T; TILE]>();
    let tile_rows = Axis { len: TILE, from: 1, to: TILE as isize };
    let tile_columns = Axis { len: TILE, ..columns };
    for row in starts(rows.len) {
        for column in starts(columns.len) {
            // SAFETY: the tile lies inside both matrices, and is filled before it is read.
            unsafe {
                let from = from.offset(column as isize * columns.from).add(row);
                copy_plane(from, tile.cast(), tile_rows, tile_columns);
                for line in 0..TILE {
                    let to = to.offset((row + line) as isize * rows.to).add(column);
                    to.cast::<[T; TILE]>().write(tile.add(line).read());
                }
            }
        }
    }
}

/// Copies a matrix.
///
/// # Safety
/// As for [`copy_line`], over both axes.
#[inline(always)]
pub(crate) unsafe fn copy_plane<T: Copy>(from: *const T, to: *mut T, rows: Axis, columns: Axis) {
    let is_transpose = |a: Axis, b: Axis| a.from == 1 && b.to == 1 && a.len >= 4 && b.len >= 4;
    let (rows, columns) =
        match is_transpose(columns, rows) || (columns.len < 8 && rows.len > columns.len) {
            true => (columns, rows),
            false => (rows, columns),
        };
    // SAFETY: both paths visit only positions of the two axes.
    unsafe {
        if size_of::<T>() == 4 && is_transpose(rows, columns) {
            return transpose_plane(from.cast(), to.cast(), rows, columns);
        }
        for row in 0..rows.len as isize {
            copy_line(from.offset(row * rows.from), to.offset(row * rows.to), columns);
        }
    }
}

/// Copies a column-major matrix of at least 4 by 4 to a row-major matrix, in blocks of that size.
#[inline(always)]
unsafe fn transpose_plane(from: *const f32, to: *mut f32, rows: Axis, columns: Axis) {
    // Four lanes are in the baseline of both architectures, so no level is needed.
    #[cfg(target_arch = "x86_64")]
    let simd = fearless_simd::Level::baseline().as_sse2();
    #[cfg(target_arch = "aarch64")]
    let simd = fearless_simd::Level::baseline().as_neon();
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    let simd = None::<Fallback>;

    let starts = |len: usize| (0..len.div_ceil(4)).map(move |block| (4 * block).min(len - 4));
    for column in starts(columns.len) {
        for row in starts(rows.len) {
            // SAFETY: the block starts at least 4 positions before the end of each axis.
            unsafe {
                let from = from.offset(column as isize * columns.from).add(row);
                let to = to.offset(row as isize * rows.to).add(column);
                match simd {
                    Some(simd) => transpose_block(simd, from, columns.from, to, rows.to),
                    None => transpose_block(Fallback::new(), from, columns.from, to, rows.to),
                }
            }
        }
    }
}

#[inline(always)]
unsafe fn transpose_block<S: Simd>(
    simd: S,
    from: *const f32,
    from_stride: isize,
    to: *mut f32,
    to_stride: isize,
) {
    // SAFETY: the caller passes four readable lines and four writable ones, of four values each.
    unsafe {
        let line = |index| {
            f32x4::load_array(simd, from.offset(index * from_stride).cast::<[f32; 4]>().read())
        };
        let even = line(0).interleave(line(2));
        let odd = line(1).interleave(line(3));
        let low = even.0.interleave(odd.0);
        let high = even.1.interleave(odd.1);
        for (index, line) in (0..).zip([low.0, low.1, high.0, high.1]) {
            to.offset(index * to_stride).cast::<[f32; 4]>().write(line.to_array());
        }
    }
}

/// Copies the positions `start..start + len`, counted in row-major order, to a contiguous run.
///
/// # Safety
/// The source must be valid at these positions, and the target for `len` elements.
#[inline(always)]
pub(crate) unsafe fn copy_range<T: Copy>(
    from: *const T,
    to: *mut T,
    axes: &[Axis],
    start: usize,
    len: usize,
) {
    let (&inner, outer) = axes.split_last().expect("there are at least two axes");
    let (mut line, mut along) =
        if start == 0 { (0, 0) } else { (start / inner.len, start % inner.len) };
    let mut done = 0;
    while done < len {
        let count = (inner.len - along).min(len - done);
        let offset = offsets(outer, line).0 + along as isize * inner.from;
        // SAFETY: the line is a part of the range.
        unsafe {
            copy_long_line(from.offset(offset), to.add(done), Axis { len: count, to: 1, ..inner })
        };
        line += 1;
        along = 0;
        done += count;
    }
}
