//! A global allocator that counts, for the tests that include it.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

thread_local! {
    static ALLOCATED: Cell<usize> = const { Cell::new(0) };
    static FREED: Cell<usize> = const { Cell::new(0) };
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: every call goes to the system's allocator as it is.
#[allow(unsafe_code)]
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATED.set(ALLOCATED.get() + layout.size());
        // SAFETY: passed on from the caller.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        FREED.set(FREED.get() + layout.size());
        // SAFETY: passed on from the caller.
        unsafe { System.dealloc(pointer, layout) }
    }
}

/// The bytes that this thread allocates during `body`, and its result.
pub fn bytes_allocated<R>(body: impl FnOnce() -> R) -> (usize, R) {
    let before = ALLOCATED.get();
    let result = body();
    (ALLOCATED.get() - before, result)
}

/// The bytes that this thread has allocated and not freed.
pub fn bytes_held() -> isize {
    ALLOCATED.get() as isize - FREED.get() as isize
}
