//! Which runs train side by side, and which train as one stack. The command line and Python both
//! use this scheduler.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::thread;

use keyfold_rl::memory;

use super::assignment::{Assignment, Share, Supervisor};
use super::job::WorkResult;
use super::lock::Lock;
use super::stack::{self, worker_thread};
use super::{Run, RunError, catch_panic};

/// How many runs are stacked on a GPU unless the user says otherwise.
const STACKED_ON_A_GPU: usize = 2048;

/// Does the work of all `assignments` on `threads` threads, and gives each supervisor back with its
/// result. A failure does not stop the other runs. Up to `stack` runs train as one `vmap`. `note`
/// hears what the user should know of the plan.
pub fn schedule<S: Supervisor>(
    mut assignments: Vec<Assignment<S>>,
    threads: usize,
    stack: Option<usize>,
    note: impl Fn(String) + Sync,
) -> Vec<(S, WorkResult)> {
    assignments.iter_mut().for_each(|assignment| assignment.run.stack_limit = stack);
    let threads = threads.max(1);
    let has_company = assignments.len() > 1;
    let (groups, at_once) = plan(&mut assignments, threads, stack, &note);
    let share = Share { threads: threads / at_once, has_company };
    let queue = Mutex::new(groups.into_iter());
    let next = || queue.lock().ok()?.next();
    let serve = || std::iter::from_fn(next).for_each(|mut group| work_on(&mut group, share, &note));
    thread::scope(|scope| {
        // A thread that cannot start leaves more groups for the others.
        (1..at_once).for_each(|_| _ = worker_thread().spawn_scoped(scope, serve));
        serve();
    });
    let not_begun = || Err(RunError::Stopped(0));
    assignments.into_iter().map(|it| (it.supervisor, it.result.unwrap_or_else(not_begun))).collect()
}

/// Runs that train together, or a single run.
type Group<'s, 'a, S> = Vec<&'s mut Assignment<'a, S>>;

/// Works on `group`. If its stack fails, as when it does not fit in memory, the runs continue from
/// their checkpoints in stacks of half the size.
fn work_on<S: Supervisor>(group: &mut [&mut Assignment<S>], share: Share, note: &impl Fn(String)) {
    group.iter_mut().for_each(|assignment| assignment.result = None);
    if group[0].supervisor.watcher().is_interrupted() {
        return;
    }
    if let [only] = group {
        let result = catch_panic(|| only.supervisor.work_alone(only.run, only.work, share));
        only.end_with(result.flatten());
    } else {
        stack::advance(group, share.threads);
    }

    let group_size = group.len();
    let mut unfinished = BTreeMap::<usize, Group<S>>::new();
    for assignment in group {
        let limit = match &assignment.result {
            Some(Err(error @ RunError::Stack { size, .. })) => {
                let limit = size.div_ceil(2);
                if !unfinished.contains_key(&limit) {
                    note(format!("{error}; its runs continue in stacks of {limit}"));
                }
                assignment.run.stack_limit = Some(limit);
                limit
            }
            Some(_) => continue,
            None => group_size.div_ceil(2),
        };
        unfinished.entry(limit).or_default().push(assignment);
    }
    for (limit, mut runs) in unfinished {
        runs.chunks_mut(limit).for_each(|half| work_on(half, share, note));
    }
}

/// Divides `assignments` into groups, and gives how many groups train at once.
fn plan<'s, 'a, S>(
    assignments: &'s mut [Assignment<'a, S>],
    threads: usize,
    asked: Option<usize>,
    note: &impl Fn(String),
) -> (Vec<Group<'s, 'a, S>>, usize) {
    let is_on_a_gpu = |run: &Run| run.device().is_ok_and(|device| !device.is_cpu());
    let has_a_gpu = assignments.iter().any(|assignment| is_on_a_gpu(assignment.run));
    let wanted = asked.unwrap_or(if has_a_gpu { STACKED_ON_A_GPU } else { 1 });
    let mut refusal = None;
    let (stacked, single): (Group<S>, Group<S>) = assignments.iter_mut().partition(|assignment| {
        let run = &assignment.run;
        let is_wanted = wanted > 1 && (asked.is_some() || is_on_a_gpu(run));
        is_wanted && run.config.check_compiled("--stack").map_err(|it| refusal = Some(it)).is_ok()
    });
    if let Some(refusal) = refusal.filter(|_| asked.is_some()) {
        note(format!("{} runs train unstacked: {refusal}", single.len()));
    }

    let size = wanted.min(stacked.len()).max(1);
    // One stack keeps a GPU busy.
    let most_groups = if has_a_gpu && size > 1 { 1 } else { threads };
    let runs = Vec::from_iter(stacked.iter().chain(&single).map(|assignment| &*assignment.run));
    let count = runs.len();
    let (mut open, shortage) = runs_at_once(&runs, most_groups * size);
    shortage.into_iter().for_each(note);
    if size > 1 && !Lock::OUTLIVES_FILE {
        let spare = 8 * threads as u64 + 32;
        let files = rlimit::increase_nofile_limit(open as u64 + spare).unwrap_or(u64::MAX);
        open = open.min(files.saturating_sub(spare).max(1) as usize);
    }
    let size = size.min(open);
    let mut stacked = stacked.into_iter().peekable();
    let next_stack = || stacked.peek().is_some().then(|| stacked.by_ref().take(size).collect());
    let singles = single.into_iter().map(|assignment| vec![assignment]);
    let groups = Vec::from_iter(std::iter::from_fn(next_stack).chain(singles));
    let at_once = if open == count { groups.len() } else { open / size };
    (groups, at_once.clamp(1, most_groups))
}

/// How many of `runs` train side by side on `threads`, and a note if it is memory that keeps them
/// fewer.
pub fn runs_at_once(runs: &[&Run], threads: usize) -> (usize, Option<String>) {
    let wanted = threads.min(runs.len()).max(1);
    let need =
        |run: &&Run| run.manifest.memory.saturating_add(memory::overhead(run.manifest.is_pythons));
    let Some(each) = runs.iter().map(need).max() else { return (wanted, None) };
    let fitting = (memory::total().saturating_sub(memory::overhead(true)) / each).max(1) as usize;
    let note = format!(
        "a run needs about {:.1} GB of memory, so {fitting} of them can train at a time",
        each as f64 / 1e9
    );
    (wanted.min(fitting), (fitting < wanted).then_some(note))
}
