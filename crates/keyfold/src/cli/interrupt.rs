//! Ctrl-C, SIGTERM and SIGHUP.

use std::sync::OnceLock;
use std::time::{Duration, Instant};

pub(super) const EXIT_CODE: u8 = 130;
/// Signals this close together count as one signal, since `timeout` signals both the process and
/// its group.
const ECHO: Duration = Duration::from_secs(1);

static FIRST: OnceLock<Instant> = OnceLock::new();

/// Makes a signal end the process. If the process `has_work_to_save`, the first signal only asks it
/// to stop.
pub(super) fn listen(has_work_to_save: bool) {
    keeping_nohup(|| {
        // A program that has a handler already keeps its own.
        _ = ctrlc::set_handler(move || {
            if FIRST.get_or_init(Instant::now).elapsed() > ECHO || !has_work_to_save {
                std::process::exit(EXIT_CODE.into());
            }
        });
    });
}

pub(super) fn has_come() -> bool {
    FIRST.get().is_some()
}

/// Runs `install`, and keeps SIGHUP ignored if it was ignored before. `ctrlc` does not do that.
#[cfg(unix)]
#[allow(unsafe_code)]
fn keeping_nohup(install: impl FnOnce()) {
    // SAFETY: zeros are a valid `sigaction`, and with no new action the call only fills that in.
    let before = unsafe {
        let mut before: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGHUP, std::ptr::null(), &mut before);
        before
    };
    install();
    if before.sa_sigaction == libc::SIG_IGN {
        // SAFETY: ignoring a signal installs no handler.
        unsafe { libc::signal(libc::SIGHUP, libc::SIG_IGN) };
    }
}

#[cfg(not(unix))]
fn keeping_nohup(install: impl FnOnce()) {
    install();
}
