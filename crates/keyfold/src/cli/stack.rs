//! Which runs train as one `vmap`.

use std::num::NonZeroUsize;
use std::sync::Mutex;
use std::thread;

use keyfold_array::{Device, Lockstep};

use super::tell;
use crate::{Run, runs_at_once};

/// Each run of a stack has a thread.
const MOST_STACKED: u64 = 4096;
const ON_A_GPU: usize = 2048;
/// The files that a run may have open at once.
const FILES_EACH: u64 = 8;

pub(super) fn parse(text: &str) -> Result<NonZeroUsize, String> {
    let size = text.parse().ok().filter(|size: &NonZeroUsize| size.get() as u64 <= MOST_STACKED);
    size.ok_or(format!("it must be from 1 to {MOST_STACKED}"))
}

/// The positions of `runs` in groups that are each one stack, and how many groups train at once.
pub(super) fn plan(
    runs: &[Run],
    asked: Option<NonZeroUsize>,
    threads: usize,
) -> (Vec<Vec<usize>>, usize) {
    let is_on_a_gpu = |run: &Run| run.device().is_ok_and(|device: Device| !device.is_cpu());
    let has_a_gpu = runs.iter().any(is_on_a_gpu);
    let wanted = asked.map_or(if has_a_gpu { ON_A_GPU } else { 1 }, usize::from);
    let mut refusal = None;
    let (stacked, single): (Vec<usize>, Vec<usize>) = (0..runs.len()).partition(|&at| {
        let run = &runs[at];
        let is_wanted = wanted > 1 && (asked.is_some() || is_on_a_gpu(run));
        is_wanted && run.config().check_whole("--stack").map_err(|it| refusal = Some(it)).is_ok()
    });
    if let Some(refusal) = refusal.filter(|_| asked.is_some()) {
        tell(format!("note: {} runs train unstacked: {refusal}", single.len()));
    }

    let size = wanted.min(stacked.len()).max(1);
    // One stack keeps a GPU busy.
    let groups = if has_a_gpu && size > 1 { 1 } else { threads };
    let (mut open, note) = runs_at_once(&Vec::from_iter(runs.iter().map(Run::path)), groups * size);
    note.into_iter().for_each(|note| tell(format!("note: {note}")));
    if size > 1 {
        let files =
            rlimit::increase_nofile_limit(FILES_EACH * (open as u64 + 8)).unwrap_or(u64::MAX);
        open = open.min((files / FILES_EACH).max(1) as usize);
    }
    let size = size.min(open);
    let stacks =
        stacked.chunks(size).map(<[usize]>::to_vec).chain(single.into_iter().map(|at| vec![at]));
    let stacks = Vec::from_iter(stacks);
    let at_once = if open == runs.len() { stacks.len() } else { open / size };
    (stacks, at_once.clamp(1, groups))
}

/// Does `work` on all `jobs` in lockstep. Those for which no thread can start follow one by one.
pub(super) fn together<J: Send>(jobs: Vec<J>, work: impl Fn(J) + Sync) {
    let jobs = Vec::from_iter(jobs.into_iter().map(|job| Mutex::new(Some(job))));
    let finish = |job: &Mutex<Option<J>>| {
        job.lock().ok().and_then(|mut job| job.take()).into_iter().for_each(&work)
    };
    if jobs.len() > 1 {
        thread::scope(|scope| {
            for (member, job) in Lockstep::group(jobs.len()).into_iter().zip(&jobs) {
                _ = thread::Builder::new().spawn_scoped(scope, || member.run(|| finish(job)));
            }
        });
    }
    jobs.iter().for_each(finish);
}
