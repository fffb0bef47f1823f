//! Threads that share a large kernel call. Each computes outputs of its own, so no bit changes.
//!
//! A share takes microseconds, less than waking a thread does, so helpers spin between calls. That
//! is why this is no general pool.

use std::cell::{Cell, RefCell};
use std::hint::spin_loop;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU8};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use super::frame::{Arena, Context, Pointers};

/// How long an idle helper spins before it sleeps.
const PATIENCE: Duration = Duration::from_micros(500);
/// The least work, in rough cycles, that pays for handing over to a helper that is awake.
pub(super) const LEAST_SHARE: usize = 4_000;
/// The least work in one call for which a plan keeps helpers awake.
pub(super) const LARGE_CALL: usize = 200_000;

thread_local! {
    static THREADS: Cell<usize> = const { Cell::new(1) };
    static HELPERS: RefCell<Vec<Helper>> = const { RefCell::new(Vec::new()) };
}

/// Runs `body`, and lets the compiled functions that it calls on this thread use up to `threads`
/// threads in all. Those with large products share them, and any may run independent
/// branches side by side, while a second core is free. Results stay the same to the bit.
pub fn with_threads<R>(threads: usize, body: impl FnOnce() -> R) -> R {
    struct Restore(usize);

    impl Drop for Restore {
        fn drop(&mut self) {
            THREADS.set(self.0);
        }
    }

    let _restore = Restore(THREADS.replace(threads));
    body()
}

#[inline]
pub(super) fn threads() -> usize {
    THREADS.get()
}

impl Context<'_> {
    /// Calls `task` on ranges that cover `0..len` once and start at multiples of `unit`, each with
    /// scratch memory of its own. `work` is about how many cycles all of it takes.
    ///
    /// # Safety
    /// Calls on different ranges may run at once, so neither may write what the other touches.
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

/// Calls `task` with 0 here and with 1 on a helper, at the same time, so each may wait for the other.
/// If no helper has come within `patience` it calls neither, and returns false.
pub(super) fn in_pair(
    pointers: Pointers,
    scratch_bytes: usize,
    patience: Duration,
    task: impl Fn(Pointers, usize) + Sync,
) -> bool {
    let task = |pointers: Pointers, share: Range<usize>| task(pointers, share.start);
    let job = Job { task: &task, len: 2, unit: 1, count: 2, pointers, scratch_bytes };
    HELPERS.with_borrow_mut(|helpers| {
        helpers.extend((helpers.len() + 1..2).map(Helper::spawn));
        let helper = &helpers[0];
        let start = Instant::now();
        helper.offer(&job);
        wait_until(|| helper.desk.state.load(Relaxed) != OFFERED || start.elapsed() > patience);
        let has_come = !helper.withdraw();
        if has_come {
            with_threads(1, || job.run_share(0, &pointers));
        }
        helper.wait();
        has_come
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
    fn run(&self) {
        HELPERS.with_borrow_mut(|helpers| {
            helpers.extend((helpers.len() + 1..self.count).map(Helper::spawn));
            let helpers = &helpers[..self.count - 1];
            helpers.iter().for_each(|helper| helper.offer(self));
            self.run_share(0, &self.pointers);
            // A helper that is asleep or has no core delays nothing.
            for (share, _) in (1..).zip(helpers).filter(|(_, helper)| helper.withdraw()) {
                self.run_share(share, &self.pointers);
            }
            helpers.iter().for_each(Helper::wait);
        });
    }

    /// By its calling convention a panic aborts, and so cannot free memory under another thread.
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

/// Where a job is handed over, on cache lines of its own.
#[derive(Default)]
#[repr(align(128))]
struct Desk {
    state: AtomicU8,
    job: AtomicPtr<()>,
}

struct Helper {
    desk: Arc<Desk>,
    /// `None` if it could not be started, so that each offer is withdrawn.
    thread: Option<Thread>,
}

impl Helper {
    fn spawn(share: usize) -> Self {
        let desk = Arc::<Desk>::default();
        let own = desk.clone();
        let started = thread::Builder::new().spawn(move || own.serve(share));
        Self { desk, thread: started.ok().map(|handle| handle.thread().clone()) }
    }

    fn offer(&self, job: &Job) {
        self.desk.job.store(std::ptr::from_ref(job).cast_mut().cast(), Relaxed);
        self.signal(OFFERED);
    }

    fn signal(&self, state: u8) {
        self.desk.state.store(state, Release);
        self.thread.iter().for_each(Thread::unpark);
    }

    fn withdraw(&self) -> bool {
        self.desk.state.compare_exchange(OFFERED, IDLE, Relaxed, Relaxed).is_ok()
    }

    fn wait(&self) {
        wait_until(|| self.desk.state.load(Acquire) == IDLE);
    }
}

impl Drop for Helper {
    fn drop(&mut self) {
        self.signal(DISMISSED);
    }
}

impl Desk {
    fn serve(&self, share: usize) {
        let mut table = Vec::new();
        let mut scratch = Arena::new(0);
        let mut since = Instant::now();
        while self.state.load(Relaxed) != DISMISSED {
            if spin_until(|| self.state.load(Relaxed) == OFFERED)
                && self.state.compare_exchange(OFFERED, WORKING, Acquire, Relaxed).is_ok()
            {
                // SAFETY: whoever offered the job keeps it alive until this desk is idle again.
                let job = unsafe { &*self.job.load(Relaxed).cast::<Job>() };
                if scratch.len() < job.scratch_bytes {
                    scratch = Arena::new(job.scratch_bytes);
                }
                job.run_share(share, &job.pointers.with_scratch(scratch.start(), &mut table));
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
