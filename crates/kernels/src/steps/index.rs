//! Reading and writing rows by index.
//!
//! The table is `[batch, rows, width]` and the indices are `i32` of `[batch, count]`, so the rows
//! read or written are `[batch, count, width]`.

use std::marker::PhantomData;
use std::ops::Range;
use std::slice;

use keyfold_backend::{DType, Reduction, with_element};

use crate::number::{Number, with_word};
use crate::plan::{Context, Kernel, Pointers};
use crate::strided::{Axis, copy_line};
use crate::view::{Address, Dim};
use crate::{Program, SimdLevel, View};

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

    /// `0..len`, as `i32`.
    pub fn iota(&mut self, len: usize) -> View {
        let positions = self.allocate(DType::I32, &[len]);
        let kernel = Iota { target: positions.address(), len };
        self.record(format!("iota [{len}]"), [], [&positions], kernel);
        positions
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

    /// The lengths of the batch, of the indices and of a row.
    fn sizes(&self) -> [usize; 3] {
        self.picked.1.map(|dim| dim.len)
    }

    /// Whether each row is one element, and the table and many indices are contiguous.
    fn has_single_elements(&self) -> bool {
        let [_, count, width] = self.sizes();
        width == 1 && count >= 16 && self.table.1[1].stride == 1 && self.indices.1[1].stride == 1
    }

    fn cycles(&self) -> usize {
        let [batch, count, width] = self.sizes();
        batch * count * (3 + width / 4)
    }

    /// For these `batches` and these `rows` of each, calls `visit` with the index, the start of its
    /// table and the start of its picked row.
    #[inline(always)]
    unsafe fn for_each<T>(
        &self,
        pointers: Pointers,
        [batches, rows]: [Range<usize>; 2],
        mut visit: impl FnMut(i32, *mut T, *mut T),
    ) {
        let (table, table_dims) = self.table;
        let (indices, dims) = self.indices;
        let (picked, picked_dims) = self.picked;
        let table = pointers.at::<T>(table);
        let picked = pointers.at::<T>(picked);
        let indices = pointers.at::<i32>(indices);
        if picked_dims[2].len == 0 {
            return;
        }
        for batch in batches.start as isize..batches.end as isize {
            let table = table.wrapping_offset(batch * table_dims[0].stride);
            let indices = indices.wrapping_offset(batch * dims[0].stride);
            let picked = picked.wrapping_offset(batch * picked_dims[0].stride);
            for row in rows.start as isize..rows.end as isize {
                // SAFETY: the position is one of the recorded view's.
                let index = unsafe { *indices.offset(row * dims[1].stride) };
                visit(index, table, picked.wrapping_offset(row * picked_dims[1].stride));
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
        let level = context.level;
        let [batch, count, _] = self.rows.sizes();
        let task = |pointers: Pointers, range: Range<usize>| {
            let part = if batch > 1 { [range, 0..count] } else { [0..batch, range] };
            // SAFETY: the pointers are the plan's.
            unsafe {
                match (self.rows.has_single_elements(), self.size) {
                    (true, 4) => self.pick_elements::<u32>(level, pointers, part),
                    (true, 8) => self.pick_elements::<u64>(level, pointers, part),
                    _ => self.pick(pointers, part),
                }
            }
        };
        // SAFETY: each picked row is written by one task alone.
        unsafe {
            context.share(self.cycles(), if batch > 1 { [batch, 1] } else { [count, 16] }, task)
        };
    }

    fn cycles(&self) -> usize {
        self.rows.cycles()
    }
}

impl Gather {
    /// Clamps the indices with vectors first, which leaves only a load and a store for each element.
    unsafe fn pick_elements<T: Copy>(
        &self,
        level: SimdLevel,
        pointers: Pointers,
        [batches, rows]: [Range<usize>; 2],
    ) {
        const BLOCK: usize = 256;
        let Rows { table, indices, picked } = self.rows;
        let last = table.1[1].len as i32 - 1;
        level.vectorize(
            #[inline(always)]
            // SAFETY: each index is clamped to an element of the table, and the result is contiguous.
            || unsafe {
                let mut clamped = [0u32; BLOCK];
                for batch in batches.map(|batch| batch as isize) {
                    let elements = pointers.at::<T>(table.0).offset(batch * table.1[0].stride);
                    let given = pointers.at::<i32>(indices.0).offset(batch * indices.1[0].stride);
                    let results = pointers.at::<T>(picked.0).offset(batch * picked.1[0].stride);
                    for start in rows.clone().step_by(BLOCK) {
                        let len = BLOCK.min(rows.end - start);
                        for (safe, &index) in
                            clamped.iter_mut().zip(slice::from_raw_parts(given.add(start), len))
                        {
                            *safe = index.min(last).max(0) as u32;
                        }
                        for (at, &index) in (start..).zip(&clamped[..len]) {
                            *results.add(at) = *elements.add(index as usize);
                        }
                    }
                }
            },
        );
    }

    unsafe fn pick(&self, pointers: Pointers, part: [Range<usize>; 2]) {
        let [_, rows, width] = self.rows.table.1;
        let line = Axis { len: width.len, from: width.stride, to: 1 };
        let last = rows.len as isize - 1;
        let offset = move |index: i32| (index as isize).min(last).max(0) * rows.stride;
        let row_bytes = if width.stride == 1 || width.len == 1 { width.len * self.size } else { 0 };
        // SAFETY: the index is clamped to a row of the table, and the result is contiguous.
        with_word!(self.size, T => unsafe {
            // A short row is copied by one move, since a loop would cost more than the copy.
            macro_rules! by_size {
                ($($bytes:literal)*) => {
                    match row_bytes {
                        $($bytes => self.rows.for_each::<T>(pointers, part, |index, table, picked| {
                            *picked.cast::<[u8; $bytes]>() = *table.offset(offset(index)).cast();
                        }),)*
                        _ => self.rows.for_each::<T>(pointers, part, |index, table, picked| {
                            copy_line(table.offset(offset(index)), picked, line);
                        }),
                    }
                };
            }
            by_size!(1 2 4 8 12 16 24);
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
        let task = |pointers: Pointers, batches: Range<usize>| {
            let width = self.rows.table.1[2].len;
            let from = self.rows.picked.1[2].stride;
            let combine = |op, updates: *const T, row: *mut T, from: isize| {
                for column in 0..width {
                    // SAFETY: the table's row is contiguous, and both rows are this wide.
                    unsafe {
                        let update = *updates.offset(column as isize * from);
                        *row.add(column) = T::combine(op, *row.add(column), update);
                    }
                }
            };
            // With a constant operation and stride, the loop over a row vectorises.
            const SUM: Reduction = Reduction::Sum;
            let line = Axis { len: width, from, to: 1 };
            // SAFETY: the pointers are the plan's, and each function keeps to its two rows.
            unsafe {
                match (self.op, width, from) {
                    (None, 1, _) => self.write(pointers, batches, |new, old| *old = *new),
                    (None, ..) => {
                        self.write(pointers, batches, |new, old| copy_line(new, old, line))
                    }
                    (Some(SUM), 1, _) => {
                        self.write(pointers, batches, |new, old| {
                            *old = T::combine(SUM, *old, *new)
                        });
                    }
                    (Some(SUM), _, 1) => {
                        self.write(pointers, batches, |new, old| combine(SUM, new, old, 1))
                    }
                    (Some(op), ..) => {
                        self.write(pointers, batches, |new, old| combine(op, new, old, from))
                    }
                }
            }
        };
        // SAFETY: each member of the batch has a table of its own.
        unsafe { context.share(self.cycles(), [self.rows.sizes()[0], 1], task) };
    }

    fn cycles(&self) -> usize {
        if self.rows.sizes()[0] > 1 { self.rows.cycles() } else { 0 }
    }
}

impl<T> Scatter<T> {
    /// Calls `update` with each row of updates whose index is in range, and its row of the table.
    #[inline(always)]
    unsafe fn write(
        &self,
        pointers: Pointers,
        batches: Range<usize>,
        update: impl Fn(*const T, *mut T),
    ) {
        let rows = self.rows.table.1[1];
        let visit = |index: i32, table: *mut T, updates: *mut T| {
            if usize::try_from(index).is_ok_and(|index| index < rows.len) {
                update(updates, table.wrapping_offset(index as isize * rows.stride));
            }
        };
        // SAFETY: passed on from the caller.
        unsafe { self.rows.for_each(pointers, [batches, 0..self.rows.sizes()[1]], visit) };
    }
}

struct Iota {
    target: Address,
    len: usize,
}

impl Kernel for Iota {
    unsafe fn run(&self, context: &mut Context) {
        // SAFETY: the target is a slot of `len` elements that nothing else uses during this step.
        let target =
            unsafe { slice::from_raw_parts_mut(context.pointers.at(self.target), self.len) };
        target.iter_mut().enumerate().for_each(|(index, value)| *value = index as i32);
    }
}
