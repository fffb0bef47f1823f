//! Timing each kernel call.

use std::cell::{Cell, RefCell};
use std::cmp::Reverse;
use std::collections::HashMap;
use std::fmt;
use std::time::{Duration, Instant};

thread_local! {
    static IS_ON: Cell<bool> = const { Cell::new(false) };
    /// The calls and the time so far, by label.
    static TOTALS: RefCell<HashMap<String, (u64, Duration)>> = RefCell::default();
}

/// Where the time of some code went. It prints as a table.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Profile {
    /// Each kind of call, the costliest first. Loops and branches count only as the calls in them.
    pub kernels: Vec<KernelTime>,
    /// The total time, including the code between calls and the timing itself.
    pub total: Duration,
}

/// The calls of one kernel on one shape.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct KernelTime {
    /// What the kernel computes, such as `matmul f32[128, 64] x [64, 64] + bias`.
    pub label: String,
    /// The number of calls.
    pub calls: u64,
    /// The time of all calls together.
    pub time: Duration,
}

/// Runs `body`, and times each kernel that it calls on this thread. That adds some 100 ns to a
/// call.
pub fn profile<R>(body: impl FnOnce() -> R) -> (R, Profile) {
    struct Stop(bool);

    impl Drop for Stop {
        fn drop(&mut self) {
            IS_ON.set(self.0);
        }
    }

    let _stop = Stop(IS_ON.replace(true));
    let outer = TOTALS.take();
    let start = Instant::now();
    let result = body();
    let total = start.elapsed();
    let kernel = |(label, (calls, time))| KernelTime { label, calls, time };
    let mut kernels: Vec<KernelTime> = TOTALS.replace(outer).into_iter().map(kernel).collect();
    kernels.sort_by_key(|kernel| Reverse(kernel.time));
    (result, Profile { kernels, total })
}

#[inline]
pub(super) fn is_on() -> bool {
    IS_ON.get()
}

#[cold]
pub(super) fn add(label: &str, time: Duration) {
    TOTALS.with_borrow_mut(|totals| match totals.get_mut(label) {
        Some(total) => *total = (total.0 + 1, total.1 + time),
        None => _ = totals.insert(label.to_owned(), (1, time)),
    });
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let share = |time: Duration| 100.0 * time.div_duration_f64(self.total);
        writeln!(f, " share      calls    µs each  kernel")?;
        for KernelTime { label, calls, time } in &self.kernels {
            let each = 1e6 * time.as_secs_f64() / *calls as f64;
            writeln!(f, "{:5.1}% {calls:10} {each:10.2}  {label}", share(*time))?;
        }
        let rest = self.total.saturating_sub(self.kernels.iter().map(|kernel| kernel.time).sum());
        write!(f, "{:5.1}% {:22} outside kernels, of {:.3?} in all", share(rest), "", self.total)
    }
}
