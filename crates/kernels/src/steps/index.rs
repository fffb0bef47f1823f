//! Reading and writing rows by index.
//!
//! The table is `[batch, rows, width]` and the indices are `i32` of `[batch, count]`, so the rows
//! read or written are `[batch, count, width]`.

use std::marker::PhantomData;

use keyfold_backend::{DType, Reduction, with_element};

use crate::number::{Number, with_word};
use crate::plan::{Context, Kernel, Pointers};
use crate::strided::{Axis, copy_line};
use crate::view::{Address, Dim};
use crate::{Program, View};

impl Program {
    /// The rows of `table` at `indices`. An index out of range reads the nearest row.
    pub fn gather(&mut self, table: &View, indices: &View) -> View {
        let shape = [table.dims[0].len, indices.dims[1].len, table.dims[2].len];
        let picked = self.allocate(table.dtype, &shape);
        assert!(table.dims[1].len > 0 || picked.len() == 0);
        let label = format!("gather {}{shape:?}", table.dtype);
        let kernel = Gather { rows: Rows::new(table, indices, &picked), size: table.dtype.size() };
        self.record(label, [table, indices], [&picked], kernel);
        picked
    }

    /// A copy of `table` in which `updates` replace the rows at `indices`, or are combined with
    /// them by `op`, in order. An index out of range is skipped.
    pub fn scatter(
        &mut self,
        op: Option<Reduction>,
        table: &View,
        indices: &View,
        updates: &View,
    ) -> View {
        let updated = self.copy(table);
        let rows = Rows::new(&updated, indices, updates);
        let label = format!("scatter {}{:?}", table.dtype, updates.shape());
        with_element!(table.dtype, T => {
            let kernel = Scatter::<T> { op, rows, element: PhantomData };
            self.record(label, [indices, updates], [&updated], kernel);
        });
        updated
    }
}

struct Rows {
    table: (Address, [Dim; 3]),
    indices: (Address, [Dim; 2]),
    picked: (Address, [Dim; 3]),
}

impl Rows {
    fn new(table: &View, indices: &View, picked: &View) -> Self {
        fn parts<const N: usize>(view: &View) -> (Address, [Dim; N]) {
            (view.address(), view.dims[..].try_into().expect("the rank is fixed"))
        }
        let rows = Self { table: parts(table), indices: parts(indices), picked: parts(picked) };
        let [batch, count, width] = rows.picked.1.map(|dim| dim.len);
        assert_eq!((indices.dtype, &indices.shape()[..]), (DType::I32, &[batch, count][..]));
        assert_eq!(
            (table.dtype, table.dims[0].len, table.dims[2].len),
            (picked.dtype, batch, width)
        );
        rows
    }

    /// Calls `visit` with each index, the start of its table and the start of its picked row.
    #[inline(always)]
    unsafe fn for_each<T>(&self, pointers: Pointers, mut visit: impl FnMut(i32, *mut T, *mut T)) {
        let (table, table_dims) = self.table;
        let (indices, dims) = self.indices;
        let (picked, picked_dims) = self.picked;
        let table = pointers.at::<T>(table);
        let picked = pointers.at::<T>(picked);
        let indices = pointers.at::<i32>(indices);
        if picked_dims[2].len == 0 {
            return;
        }
        for batch in 0..dims[0].len as isize {
            for row in 0..dims[1].len as isize {
                // SAFETY: the position is one of the recorded view's.
                let index =
                    unsafe { *indices.offset(batch * dims[0].stride + row * dims[1].stride) };
                let position = batch * picked_dims[0].stride + row * picked_dims[1].stride;
                let table = table.wrapping_offset(batch * table_dims[0].stride);
                visit(index, table, picked.wrapping_offset(position));
            }
        }
    }
}

struct Gather {
    rows: Rows,
    size: usize,
}

impl Kernel for Gather {
    unsafe fn run(&self, context: &mut Context) {
        let [_, rows, width] = self.rows.table.1;
        let line = Axis { len: width.len, from: width.stride, to: 1 };
        let last = rows.len as isize - 1;
        let offset = |index: i32| (index as isize).min(last).max(0) * rows.stride;
        let row_bytes = if width.stride == 1 || width.len == 1 { width.len * self.size } else { 0 };
        // SAFETY: the index is clamped to a row of the table, and the result is contiguous.
        with_word!(self.size, T => unsafe {
            // A short row is copied by one move, since a loop would cost more than the copy.
            macro_rules! by_size {
                ($($bytes:literal)*) => {
                    match row_bytes {
                        $($bytes => self.rows.for_each::<T>(context.pointers, |index, table, picked| {
                            *picked.cast::<[u8; $bytes]>() = *table.offset(offset(index)).cast();
                        }),)*
                        _ => self.rows.for_each::<T>(context.pointers, |index, table, picked| {
                            copy_line(table.offset(offset(index)), picked, line);
                        }),
                    }
                };
            }
            by_size!(1 4 8 12 16 24);
        });
    }
}

struct Scatter<T> {
    op: Option<Reduction>,
    rows: Rows,
    element: PhantomData<T>,
}

impl<T: Number> Kernel for Scatter<T> {
    unsafe fn run(&self, context: &mut Context) {
        let [_, rows, width] = self.rows.table.1;
        let line = Axis { len: width.len, from: self.rows.picked.1[2].stride, to: 1 };
        // SAFETY: only rows of the table are written, and the table is contiguous.
        unsafe {
            self.rows.for_each::<T>(context.pointers, |index, table, updates| {
                if !usize::try_from(index).is_ok_and(|index| index < rows.len) {
                    return;
                }
                let row = table.offset(index as isize * rows.stride);
                let Some(op) = self.op else { return copy_line(updates, row, line) };
                for column in 0..width.len as isize {
                    let old = row.offset(column);
                    let update = updates.offset(column * line.from);
                    *old = T::combine(op, *old, *update);
                }
            });
        }
    }
}
