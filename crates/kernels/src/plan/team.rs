//! Threads that share a large kernel call. Each thread computes outputs of its own, so no bit
//! changes.
//!
//! A share takes microseconds, which is less than waking a thread takes, so workers spin between
//! calls. A general thread pool would be too slow.

use std::cell::{Cell, RefCell};
use std::hint::spin_loop;
use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU8};
use std::sync::{Arc, LazyLock};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use super::frame::{Arena, Context, Pointers};

/// How long an idle worker spins before it sleeps.
const PATIENCE: Duration = Duration::from_micros(500);
/// The least work, in rough cycles, that is worth handing to a worker that is awake.
pub(super) const LEAST_SHARE: usize = 4_000;
/// A plan keeps workers awake only if one of its calls has at least this many cycles.
pub(super) const LARGE_CALL: usize = 200_000;

thread_local! {
    static THREADS: Cell<usize> = const { Cell::new(1) };
    static WORKERS: RefCell<Vec<Worker>> = const { RefCell::new(Vec::new()) };
}

/// Runs `body`, and lets the compiled functions that it calls on this thread use up to `threads`
/// threads in all, and no more than there are cores.
///
/// A function with large products shares them among the threads. Any function may run independent
/// branches side by side while a second core is free. Results stay the same to the bit.
pub fn with_threads<R>(threads: usize, body: impl FnOnce() -> R) -> R {
    struct Restore(usize);

    impl Drop for Restore {
        fn drop(&mut self) {
            THREADS.set(self.0);
        }
    }

    // A share whose thread has lost its core would make all the others wait.
    static CORES: LazyLock<usize> =
        LazyLock::new(|| thread::available_parallelism().map_or(1, usize::from));
    let _restore =
        Restore(THREADS.replace(if threads > 1 { threads.min(*CORES) } else { threads }));
    body()
}

#[inline]
pub(super) fn threads() -> usize {
    THREADS.get()
}

impl Context<'_> {
    /// Calls `task` on ranges that cover `0..len` once and start at multiples of `unit`. Each call
    /// has scratch memory of its own. `work` estimates the cycles of all calls together.
    ///
    /// # Safety
    /// Calls on different ranges may run at once, so no call may write what another touches.
    #[inline(always)]
    pub unsafe fn share(&self, work: usize, [len, unit]: [usize; 2], task: impl Task) {
        if !self.plan.is_large || work < 2 * LEAST_SHARE || THREADS.get() < 2 {
            return task(self.pointers, 0..len);
        }
        let count = THREADS.get().min(work / LEAST_SHARE).min(len / unit).max(1);
        let pointers = self.pointers;
        let scratch_bytes = self.plan.scratch_bytes;
        Job { task: &task, len, unit, count, pointers, scratch_bytes }.run();
    }
}

/// Calls `task` with each number below `count`, on as many threads.
pub(super) fn each(
    pointers: Pointers,
    scratch_bytes: usize,
    count: usize,
    task: impl Fn(Pointers, usize) + Sync,
) {
    if count < 2 {
        return (0..count).for_each(|share| task(pointers, share));
    }
    let task = |pointers: Pointers, share: Range<usize>| task(pointers, share.start);
    Job { task: &task, len: count, unit: 1, count, pointers, scratch_bytes }.run();
}

/// Calls `task` with 0 on this thread and with 1 on a worker, at the same time, so each call may
/// wait for the other. If no worker answers within `patience`, it calls nothing and returns false.
pub(super) fn in_pair(
    pointers: Pointers,
    scratch_bytes: usize,
    patience: Duration,
    task: impl Fn(Pointers, usize) + Sync,
) -> bool {
    let task = |pointers: Pointers, share: Range<usize>| task(pointers, share.start);
    let job = Job { task: &task, len: 2, unit: 1, count: 2, pointers, scratch_bytes };
    WORKERS.with_borrow_mut(|workers| {
        let worker = &job.prepare(workers)[0];
        let start = Instant::now();
        worker.offer(&job);
        wait_until(|| worker.mailbox.state.load(Relaxed) != OFFERED || start.elapsed() > patience);
        let has_answered = !worker.withdraw();
        if has_answered {
            with_threads(1, || job.run_share(0, &pointers));
        }
        worker.wait();
        has_answered
    })
}

pub(crate) trait Task: Fn(Pointers, Range<usize>) + Sync {}

impl<F: Fn(Pointers, Range<usize>) + Sync> Task for F {}

struct Job<'a> {
    task: &'a dyn Task,
    len: usize,
    unit: usize,
    count: usize,
    pointers: Pointers<'a>,
    scratch_bytes: usize,
}

impl Job<'_> {
    /// Starts the workers that the job needs, and gives them enough scratch memory.
    ///
    /// The caller allocates before it offers the job, so that a lack of memory is the caller's
    /// panic. If a worker panicked after accepting a job, the caller would wait forever.
    fn prepare<'w>(&self, workers: &'w mut Vec<Worker>) -> &'w [Worker] {
        workers.extend((workers.len() + 1..self.count).map(Worker::spawn));
        let workers = &mut workers[..self.count - 1];
        for worker in workers.iter_mut().filter(|worker| worker.scratch.len() < self.scratch_bytes)
        {
            worker.scratch = Arena::new(self.scratch_bytes);
            worker.mailbox.scratch.store(worker.scratch.start(), Relaxed);
        }
        workers
    }

    fn run(&self) {
        WORKERS.with_borrow_mut(|workers| {
            let workers = self.prepare(workers);
            workers.iter().for_each(|worker| worker.offer(self));
            self.run_share(0, &self.pointers);
            // The caller takes back each share that has not begun, so a sleeping worker delays
            // nothing.
            for (share, _) in (1..).zip(workers).filter(|(_, worker)| worker.withdraw()) {
                self.run_share(share, &self.pointers);
            }
            workers.iter().for_each(Worker::wait);
        });
    }

    /// `extern "C"` turns a panic into an abort, since unwinding would free memory that other
    /// threads are using.
    extern "C" fn run_share(&self, share: usize, pointers: &Pointers) {
        let units = self.len.div_ceil(self.unit);
        let start = |share: usize| (units * share / self.count * self.unit).min(self.len);
        (self.task)(*pointers, start(share)..start(share + 1));
    }
}

const IDLE: u8 = 0;
const OFFERED: u8 = 1;
const WORKING: u8 = 2;
const DISMISSED: u8 = 3;

/// Where a job is handed to a worker. The alignment gives it cache lines of its own.
#[derive(Default)]
#[repr(align(128))]
struct Mailbox {
    state: AtomicU8,
    job: AtomicPtr<()>,
    /// The start of [`Worker::scratch`]. It changes only while the mailbox is idle.
    scratch: AtomicPtr<u8>,
}

struct Worker {
    mailbox: Arc<Mailbox>,
    scratch: Arena,
    /// `None` if the thread could not be started. The caller then takes back every offer.
    thread: Option<Thread>,
}

impl Worker {
    fn spawn(share: usize) -> Self {
        let mut scratch = Arena::new(0);
        let mailbox = Arc::new(Mailbox { scratch: scratch.start().into(), ..Mailbox::default() });
        let own = mailbox.clone();
        let started = thread::Builder::new().spawn(move || own.serve(share));
        Self { mailbox, scratch, thread: started.ok().map(|handle| handle.thread().clone()) }
    }

    fn offer(&self, job: &Job) {
        self.mailbox.job.store(std::ptr::from_ref(job).cast_mut().cast(), Relaxed);
        self.signal(OFFERED);
    }

    fn signal(&self, state: u8) {
        self.mailbox.state.store(state, Release);
        self.thread.iter().for_each(Thread::unpark);
    }

    fn withdraw(&self) -> bool {
        self.mailbox.state.compare_exchange(OFFERED, IDLE, Relaxed, Relaxed).is_ok()
    }

    fn wait(&self) {
        wait_until(|| self.mailbox.state.load(Acquire) == IDLE);
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.signal(DISMISSED);
    }
}

impl Mailbox {
    fn serve(&self, share: usize) {
        let mut table = Vec::new();
        let mut since = Instant::now();
        while self.state.load(Relaxed) != DISMISSED {
            if spin_until(|| self.state.load(Relaxed) == OFFERED)
                && self.state.compare_exchange(OFFERED, WORKING, Acquire, Relaxed).is_ok()
            {
                // SAFETY: the thread that offered the job keeps it alive until this mailbox is idle
                // again.
                let job = unsafe { &*self.job.load(Relaxed).cast::<Job>() };
                let scratch = self.scratch.load(Relaxed);
                job.run_share(share, &job.pointers.with_scratch(scratch, &mut table));
                self.state.store(IDLE, Release);
                since = Instant::now();
            } else if since.elapsed() < PATIENCE {
                thread::yield_now();
            } else {
                thread::park();
                since = Instant::now();
            }
        }
    }
}

#[inline]
pub(super) fn wait_until(is_done: impl Fn() -> bool) {
    while !is_done() && !spin_until(&is_done) {
        thread::yield_now();
    }
}

/// Whether `is_done` came true within some tens of microseconds.
fn spin_until(is_done: impl Fn() -> bool) -> bool {
    (0..1000).any(|_| {
        spin_loop();
        is_done()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[should_panic = "which it cannot get"]
    fn a_lack_of_scratch_memory_for_a_worker_panics_in_the_caller() {
        in_pair(Pointers(&[std::ptr::null_mut()]), 1 << 60, Duration::MAX, |_, _| {});
    }
}
