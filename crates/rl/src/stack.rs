use keyfold_array::{Array, Tree, tree};

/// Stacks trees of one structure as they come, on the host, with one copy of each leaf's bytes.
pub(crate) struct Stack<T> {
    capacity: usize,
    len: usize,
    columns: Vec<Vec<u8>>,
    last: Option<T>,
}

impl<T: Tree> Stack<T> {
    pub fn with_capacity(capacity: usize) -> Self {
        Self { capacity, len: 0, columns: Vec::new(), last: None }
    }

    #[inline]
    pub fn push(&mut self, row: T) {
        let mut column = 0;
        tree::for_each(self.last.insert(row), |leaf| {
            if column == self.columns.len() {
                self.columns.push(Vec::with_capacity(self.capacity * leaf.as_bytes().len()));
            }
            self.columns[column].extend_from_slice(leaf.as_bytes());
            column += 1;
        });
        self.len += 1;
    }

    /// The rows along a new first axis, unless there are none. Panics if their shapes differ.
    #[track_caller]
    pub fn finish(self) -> Option<T> {
        let mut columns = self.columns.iter();
        Some(tree::map(&self.last?, |leaf| {
            let bytes = columns.next().expect("each leaf has a column");
            Array::from_bytes(bytes, [&[self.len], leaf.shape()].concat(), leaf.dtype())
        }))
    }
}
