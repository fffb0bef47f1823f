//! Keeps the memory of dropped buffers for the next buffers of the same size.
//!
//! Fresh memory must be cleared, and the operating system charges for each page at its first use.
//! For a simple operation on a large array, that costs more than the arithmetic.

use std::cell::RefCell;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::buffer::{Memory, Storage};

/// The allocator is fast enough for buffers below this size.
pub(crate) const LEAST_BYTES: usize = 4096;
/// The most bytes that all threads keep together.
const MOST_BYTES: usize = 256 << 20;
/// The most buffers that one thread keeps.
const MOST_BUFFERS: usize = 16;

static KEPT_BYTES: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    /// The newest memory comes last.
    static KEPT: RefCell<Vec<Kept>> = const { RefCell::new(Vec::new()) };
}

struct Kept {
    memory: Memory,
    /// The counter is settled by this field's drop, so that a thread's end settles it too.
    claim: Claim,
}

/// A part of [`MOST_BYTES`].
struct Claim(usize);

impl Claim {
    fn new(bytes: usize) -> Option<Self> {
        let raise = |kept: usize| Some(kept + bytes).filter(|&total| total <= MOST_BYTES);
        KEPT_BYTES.fetch_update(Relaxed, Relaxed, raise).ok().map(|_| Self(bytes))
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        KEPT_BYTES.fetch_sub(self.0, Relaxed);
    }
}

/// Keeps `memory`, which nothing shares. The thread's oldest memory makes room for it.
pub(crate) fn keep(memory: Memory, bytes: usize) {
    // A buffer may be dropped while its thread ends, and is then simply freed.
    _ = KEPT.try_with(|kept| {
        let mut kept = kept.borrow_mut();
        if kept.len() == MOST_BUFFERS {
            kept.remove(0);
        }
        loop {
            match Claim::new(bytes) {
                Some(claim) => return kept.push(Kept { memory, claim }),
                None if kept.is_empty() || bytes > MOST_BYTES => return,
                None => _ = kept.remove(0),
            }
        }
    });
}

/// The newest kept memory of this storage and size, since it is the likeliest to be in the cache.
pub(crate) fn take(storage: Storage, bytes: usize) -> Option<Memory> {
    let fits = |kept: &Kept| kept.claim.0 == bytes && kept.memory.storage() == storage;
    let take = |kept: &RefCell<Vec<Kept>>| {
        let mut kept = kept.borrow_mut();
        kept.iter().rposition(fits).map(|at| kept.remove(at).memory)
    };
    KEPT.try_with(take).ok().flatten()
}
