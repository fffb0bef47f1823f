//! How much memory a run needs, and how much there is.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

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

/// The memory that this process may use, in bytes: the least of the machine's memory, the limits of
/// the process's control group and the groups above it, and `ulimit -v`.
pub fn total() -> u64 {
    let mut system = sysinfo::System::new();
    system.refresh_memory();
    let groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    [
        Some(system.total_memory()),
        group_limit(Path::new("/sys/fs/cgroup"), &groups),
        address_limit(),
    ]
    .into_iter()
    .flatten()
    .filter(|&bytes| bytes > 0)
    .min()
    .unwrap_or(u64::MAX)
}

/// The least limit from the process's own control group up to the `root`. Docker sets one at the
/// root, and Slurm and systemd further down. `groups` is the text of `/proc/self/cgroup`.
fn group_limit(root: &Path, groups: &str) -> Option<u64> {
    let limit_of = |line: &str| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        let (top, file) = match controllers {
            "" => (root.to_owned(), "memory.max"),
            // Version 1 of control groups has a tree for each controller.
            _ if controllers.split(',').any(|it| it == "memory") => {
                (root.join("memory"), "memory.limit_in_bytes")
            }
            _ => return None,
        };
        let read = |group: &Path| fs::read_to_string(top.join(group).join(file)).ok();
        let limits = Path::new(group.trim_start_matches('/')).ancestors().filter_map(read);
        limits.filter_map(|text| text.trim().parse().ok()).min()
    };
    groups.lines().filter_map(limit_of).min()
}

/// About how much memory a thread or a process takes for itself, before any run's own.
pub fn overhead(is_a_process: bool) -> u64 {
    // The allocator reserves 64 MB of addresses for each thread, which only `ulimit -v` counts.
    if is_a_process || address_limit().is_some() { 100_000_000 } else { 2_000_000 }
}

/// What `ulimit -v` has set.
#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
fn address_limit() -> Option<u64> {
    let mut limit = libc::rlimit64 { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: it writes only to `limit`.
    let is_known = unsafe { libc::getrlimit64(libc::RLIMIT_AS, &mut limit) } == 0;
    (is_known && limit.rlim_cur != libc::RLIM64_INFINITY).then_some(limit.rlim_cur)
}

#[cfg(not(target_os = "linux"))]
fn address_limit() -> Option<u64> {
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    fn limit_in(files: &[(&str, &str)], groups: &str) -> Option<u64> {
        let root = tempfile::tempdir().unwrap();
        for (path, text) in files {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        group_limit(root.path(), groups)
    }

    #[test]
    fn the_least_limit_above_the_processs_own_group_holds() {
        let slurm = [
            ("slurm/memory.max", "max\n"),
            ("slurm/job_7/memory.max", "1000\n"),
            ("slurm/job_7/step_0/memory.max", "4000\n"),
            ("slurm/job_8/memory.max", "10\n"),
        ];
        assert_eq!(limit_in(&slurm, "0::/slurm/job_7/step_0/task_0\n"), Some(1000));
        assert_eq!(limit_in(&slurm, "0::/slurm\n"), None);
        assert_eq!(limit_in(&[("memory.max", "500\n")], "0::/\n"), Some(500));
    }

    #[test]
    fn version_1_of_control_groups_has_its_limits_in_a_tree_of_their_own() {
        let files = [("memory/job/memory.limit_in_bytes", "2000\n")];
        assert_eq!(limit_in(&files, "5:cpu,cpuacct:/other\n4:memory:/job/step\n"), Some(2000));
    }
}
