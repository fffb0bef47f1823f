//! Reading and writing the rows of a `[batch, rows, width]` table at `[batch, count]` indices.

use keyfold_backend::Reduction;

use crate::View;
use crate::code::LONGEST_LOOP;
use crate::elements::combine;
use crate::math::SIGN;

impl View {
    /// The table's rows at `indices`. An index out of range reads the nearest row.
    pub fn gather(&self, indices: &Self) -> Self {
        let result =
            self.program.empty(self.dtype, &[self.shape[0], indices.shape[1], self.shape[2]]);
        self.program.on_elements(result.len(), |kernel, elements| {
            let [table, indices] = [self, indices].map(|view| kernel.open(view));
            let last = kernel.count(self.shape[1] - 1);
            let words = Vec::from_iter(elements.iter().map(|element| {
                let at = kernel.coordinates(element.position, &result.shape);
                let index = indices.read(&at[..2]);
                table.read(&[at[0], index.less(SIGN).select(index.min(last), 0), at[2]])
            }));
            let target = kernel.open(&result.reshape(&[result.len()]));
            for (element, word) in elements.iter().zip(words) {
                kernel.guard(element.exists, || target.write(&[element.position], word));
            }
        });
        result
    }

    /// The table with `updates` written or combined. To keep their order, one thread takes all of a
    /// column. An index out of range is skipped.
    pub fn scatter(&self, op: Option<Reduction>, indices: &Self, updates: &Self) -> Self {
        let table = self.writable();
        let count = if self.len() == 0 { 0 } else { indices.shape[1] };
        for start in (0..count).step_by(LONGEST_LOOP) {
            self.program.on_threads(self.shape[0] * self.shape[2], |kernel, position| {
                let at = kernel.coordinates(position, &[self.shape[0], self.shape[2]]);
                kernel.repeat(kernel.count(LONGEST_LOOP.min(count - start)), |iteration| {
                    let iteration = iteration + kernel.count(start);
                    let target = [at[0], kernel.read(indices, &[at[0], iteration]), at[1]];
                    kernel.when(target[1].less(kernel.count(self.shape[1])), || {
                        let update = kernel.read(updates, &[at[0], iteration, at[1]]);
                        let word = op.map_or(update, |op| {
                            combine(op, self.dtype, kernel.read(&table, &target), update)
                        });
                        kernel.write(&table, &target, word);
                    });
                });
            });
        }
        table
    }
}
