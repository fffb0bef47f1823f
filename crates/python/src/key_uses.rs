//! The record of which keys have been used, which stands in for Rust's moves.

use std::cell::RefCell;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};

use pyo3::PyResult;
use smallvec::SmallVec;

use crate::errors::KeyReuseError;

/// What has been done with a key.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Use {
    Unused,
    /// The key may be folded with more numbers. A split would repeat the keys that this gave.
    Folded,
    Spent,
}

/// The use of each key of a batch, at one moment.
pub type Snapshot = SmallVec<[Use; 8]>;

/// The uses of a batch of keys, in row-major order. A clone or a part shares the record.
#[derive(Clone)]
pub struct Uses {
    flags: Arc<[AtomicU8]>,
    rows: Range<usize>,
}

impl Uses {
    pub fn unused(count: usize) -> Self {
        Self { flags: (0..count).map(|_| AtomicU8::new(0)).collect(), rows: 0..count }
    }

    /// A new record for `count` keys that were made from keys with these uses.
    pub fn inherited(count: usize, snapshot: &[Use]) -> Self {
        let flags = spread(snapshot, count).map(|of_key| AtomicU8::new(of_key as u8));
        Self { flags: flags.collect(), rows: 0..count }
    }

    pub fn part(&self, start: usize, count: usize) -> Self {
        let start = self.rows.start + start;
        Self { flags: self.flags.clone(), rows: start..start + count }
    }

    fn get(&self, row: usize) -> Use {
        [Use::Unused, Use::Folded, Use::Spent][usize::from(self.flags[row].load(Ordering::Relaxed))]
    }

    fn set(&self, row: usize, to: Use) {
        self.flags[row].store(to as u8, Ordering::Relaxed);
    }

    pub fn snapshot(&self) -> Snapshot {
        self.rows.clone().map(|row| self.get(row)).collect()
    }

    pub fn is_spent(&self) -> bool {
        self.rows.clone().any(|row| self.get(row) == Use::Spent)
    }

    /// Refuses `wanted` uses that would repeat random numbers.
    pub fn check(&self, wanted: &[Use]) -> PyResult<()> {
        for (row, wanted) in self.rows.clone().zip(spread(wanted, self.rows.len())) {
            let problem = match (self.get(row), wanted) {
                (Use::Spent, Use::Folded | Use::Spent) => {
                    "this key has been used; `split` it first, or draw with `key.fresh()`"
                }
                (Use::Folded, Use::Spent) => {
                    "this key has been used by `fold_in`, which gives the same keys as `split`; \
                     `split` it first, and fold numbers into one of the new keys"
                }
                _ => continue,
            };
            return Err(KeyReuseError::new_err(problem));
        }
        Ok(())
    }

    /// Records the `wanted` uses, or refuses them.
    pub fn mark(&self, wanted: &[Use]) -> PyResult<()> {
        self.check(wanted)?;
        for (row, wanted) in self.rows.clone().zip(spread(wanted, self.rows.len())) {
            self.raise(row, wanted);
        }
        Ok(())
    }

    fn raise(&self, row: usize, after: Use) {
        let before = self.get(row);
        if after > before {
            self.set(row, after);
            JOURNAL.with_borrow_mut(|journal| {
                if let Some(marks) = journal {
                    marks.push(Mark { uses: self.clone(), row, before, after });
                }
            });
        }
    }
}

/// A use for each of `count` keys. `vmap` and `scan` add and remove axes, so the numbers may
/// differ. Every key then gets the greatest use.
fn spread(uses: &[Use], count: usize) -> impl ExactSizeIterator<Item = Use> {
    let common = (uses.len() != count).then(|| uses.iter().copied().max().unwrap_or(Use::Unused));
    (0..count).map(move |row| common.unwrap_or_else(|| uses[row]))
}

struct Mark {
    uses: Uses,
    row: usize,
    before: Use,
    after: Use,
}

thread_local! {
    /// The marks of the innermost call of `tentatively`.
    static JOURNAL: RefCell<Option<Vec<Mark>>> = const { RefCell::new(None) };
}

/// Uses that have been taken back.
#[derive(Default)]
pub struct Marks(Vec<Mark>);

impl Marks {
    pub fn apply(self) {
        self.0.into_iter().for_each(|mark| mark.uses.raise(mark.row, mark.after));
    }
}

/// Runs `work` and then takes back its uses of keys, also after a panic. Both branches of a `cond`
/// are traced, for example, and each may use the same key.
pub fn tentatively<R>(work: impl FnOnce() -> R) -> (R, Marks) {
    struct TakeBack<'a> {
        outer: Option<Vec<Mark>>,
        taken: &'a mut Marks,
    }
    impl Drop for TakeBack<'_> {
        fn drop(&mut self) {
            self.taken.0 = JOURNAL.replace(self.outer.take()).unwrap_or_default();
            self.taken.0.iter().rev().for_each(|mark| mark.uses.set(mark.row, mark.before));
        }
    }
    let mut marks = Marks::default();
    let guard = TakeBack { outer: JOURNAL.replace(Some(Vec::new())), taken: &mut marks };
    let result = work();
    drop(guard);
    (result, marks)
}
