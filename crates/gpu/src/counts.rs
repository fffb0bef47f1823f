//! What a thread has asked of the GPUs so far.

use std::cell::Cell;

/// How often a thread has moved arrays. Small arrays that move together count once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Transfers {
    /// Transfers from the host to a GPU.
    pub uploads: u64,
    /// Transfers from a GPU to the host, which waits for each.
    pub downloads: u64,
}

/// How often a thread has launched kernels on a GPU.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Launches {
    /// All launches. Operations that do not depend on each other share a launch.
    pub count: u64,
    /// The kernels that this thread was the first to need, each of which has to be compiled.
    pub kernels_built: u64,
}

thread_local! {
    pub(crate) static TRANSFERS: Cell<Transfers> = Cell::default();
    pub(crate) static LAUNCHES: Cell<Launches> = Cell::default();
}

/// This thread's transfers so far.
pub fn transfers() -> Transfers {
    TRANSFERS.get()
}

/// This thread's launches so far.
pub fn launches() -> Launches {
    LAUNCHES.get()
}
