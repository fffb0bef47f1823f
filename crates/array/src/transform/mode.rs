//! Whether anything is compiled.

use std::cell::Cell;

use crate::device::Restore;
use crate::trace::is_tracing;

thread_local! {
    static ENABLED: Cell<bool> = const { Cell::new(true) };
}

/// Runs `body` with nothing compiled on this thread: [`jit`](crate::jit()) has no effect, and loops and branches
/// are Rust's own. Arrays then have values that can be printed and read at every step.
///
/// ```
/// # use keyfold_array::{prelude::*, without_jit};
/// let peek = jit(|x: Array| Array::from(x.item::<i32>() + 1));
/// assert_eq!(without_jit(|| peek(Array::from(1))), Array::from(2));
/// ```
pub fn without_jit<R>(body: impl FnOnce() -> R) -> R {
    let _restore = Restore::set(&ENABLED, false);
    body()
}

/// Sets [`is_jit_enabled`] and returns its previous value, for a scope that is no closure.
pub fn replace_jit_enabled(is_enabled: bool) -> bool {
    ENABLED.replace(is_enabled)
}

/// Whether this thread is outside [`without_jit`].
#[inline]
pub fn is_jit_enabled() -> bool {
    ENABLED.get()
}

/// Whether control flow should call its functions directly.
#[inline]
pub(crate) fn runs_in_rust() -> bool {
    !is_jit_enabled() && !is_tracing()
}
