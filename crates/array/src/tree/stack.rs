use keyfold_backend::Buffer;

use crate::{Array, Tree, tree};

/// Stacks trees on the host as they arrive, by writing each tree straight into its row.
///
/// ```
/// # use keyfold_array::{prelude::*, tree::Stack};
/// let mut stack = Stack::new(2);
/// (0..2).for_each(|row| stack.push(Array::from([row, 7])));
/// assert_eq!(stack.finish(), Array::from([[0, 7], [1, 7]]));
/// ```
#[derive(Debug)]
pub struct Stack<T> {
    rows: usize,
    len: usize,
    columns: Vec<Buffer>,
    first: Option<T>,
}

impl<T: Tree> Stack<T> {
    /// An empty stack for exactly this many `rows`, at least one.
    pub fn new(rows: usize) -> Self {
        Self { rows, len: 0, columns: Vec::new(), first: None }
    }

    /// Adds the next row. Panics if the stack is full, or if the leaves differ in size from the
    /// first row's.
    #[inline]
    #[track_caller]
    pub fn push(&mut self, row: T) {
        if self.first.is_none() {
            let column = |leaf: &Array| Buffer::zeros(leaf.dtype(), self.rows * leaf.size());
            self.columns = tree::leaves(&row).iter().map(column).collect();
        }
        let mut columns = self.columns.iter_mut();
        let mut fits = self.len < self.rows;
        tree::for_each(&row, |leaf| {
            let bytes = leaf.as_bytes();
            match columns.next().map(Buffer::bytes_mut) {
                Some(column) if fits && column.len() == self.rows * bytes.len() => {
                    column[self.len * bytes.len()..][..bytes.len()].copy_from_slice(bytes);
                }
                _ => fits = false,
            }
        });
        assert!(
            fits,
            "Stack: row {} of {} does not fit: {}",
            self.len,
            self.rows,
            tree::describe(&row)
        );
        self.first.get_or_insert(row);
        self.len += 1;
    }

    /// The rows along a new first axis. Panics if any row is missing.
    #[track_caller]
    pub fn finish(self) -> T {
        let first = self.first.filter(|_| self.len == self.rows);
        let mut columns = self.columns.into_iter();
        tree::map(&first.expect("Stack: some of its rows are missing"), |leaf| {
            let column = columns.next().expect("each leaf has a column");
            Array::typed(leaf.ty.stacked(self.rows), column)
        })
    }
}
