//! Ctrl-C and SIGTERM.

use std::sync::atomic::{AtomicBool, Ordering};

pub(super) const EXIT_CODE: u8 = 130;

static HAS_COME: AtomicBool = AtomicBool::new(false);

/// Has a signal end the process. If it `has_work_to_save`, the first only asks it to stop.
pub(super) fn listen(has_work_to_save: bool) {
    // A program that has a handler already keeps its own.
    _ = ctrlc::set_handler(move || {
        if HAS_COME.swap(true, Ordering::Relaxed) || !has_work_to_save {
            std::process::exit(EXIT_CODE.into());
        }
    });
}

pub(super) fn has_come() -> bool {
    HAS_COME.load(Ordering::Relaxed)
}
