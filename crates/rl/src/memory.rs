//! How much memory a run needs, and how much there is.

use std::cell::RefCell;
use std::collections::BTreeMap;

thread_local! {
    /// The bytes that each setting has asked for, while they are being counted.
    static NEEDS: RefCell<Option<BTreeMap<String, f64>>> = const { RefCell::new(None) };
}

/// Runs `build`, whose [checks](crate::SettingError::check_memory) count together, and gives their sum.
pub fn counting<R>(build: impl FnOnce() -> R) -> (R, u64) {
    let outer = NEEDS.replace(Some(BTreeMap::new()));
    let result = build();
    (result, NEEDS.replace(outer).iter().flat_map(BTreeMap::values).sum::<f64>() as u64)
}

/// Notes that `key` takes `bytes`, and returns what all keys take.
pub(crate) fn count(key: &str, bytes: f64) -> f64 {
    NEEDS.with_borrow_mut(|needs| {
        let Some(needs) = needs else { return bytes };
        needs.insert(key.to_owned(), bytes);
        needs.values().sum()
    })
}

/// The memory of the machine, of its container or of this process, in bytes.
pub fn total() -> u64 {
    let mut system = sysinfo::System::new();
    system.refresh_memory();
    let container = system.cgroup_limits().map(|limits| limits.total_memory);
    [Some(system.total_memory()), container, address_limit()]
        .into_iter()
        .flatten()
        .filter(|&bytes| bytes > 0)
        .min()
        .unwrap_or(u64::MAX)
}

/// What `ulimit -v` has set.
#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
fn address_limit() -> Option<u64> {
    let mut limit = libc::rlimit64 { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: it writes only to `limit`.
    (unsafe { libc::getrlimit64(libc::RLIMIT_AS, &mut limit) } == 0).then_some(limit.rlim_cur)
}

#[cfg(not(target_os = "linux"))]
fn address_limit() -> Option<u64> {
    None
}
