//! The runners of a compiled function that no call is using.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use keyfold_kernels::Runner;

const LISTS: usize = 16;

/// Each thread prefers a list of its own. With one list, threads that call the same small function
/// would spend most of their time waiting for its lock, and for memory that another core has used.
#[derive(Default)]
pub(super) struct IdleRunners([List; LISTS]);

/// A list has its own cache lines.
#[derive(Default)]
#[repr(align(128))]
#[expect(clippy::vec_box, reason = "each call moves a runner out and back")]
struct List(Mutex<Vec<Box<Runner>>>);

impl IdleRunners {
    /// A runner from this thread's list. Any other idle runner is better than a new one, whose
    /// memory may be large.
    #[inline]
    pub fn take(&self) -> Option<Box<Runner>> {
        let own = own_list();
        (own..own + LISTS).find_map(|list| self.lock(list).pop())
    }

    #[inline]
    pub fn put_back(&self, runner: Box<Runner>) {
        self.lock(own_list()).push(runner);
    }

    #[inline]
    #[expect(clippy::vec_box, reason = "each call moves a runner out and back")]
    fn lock(&self, list: usize) -> MutexGuard<'_, Vec<Box<Runner>>> {
        self.0[list % LISTS].0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[inline]
fn own_list() -> usize {
    static THREADS: AtomicUsize = AtomicUsize::new(0);
    thread_local! {
        static NUMBER: usize = THREADS.fetch_add(1, Ordering::Relaxed) % LISTS;
    }
    NUMBER.with(|&number| number)
}
