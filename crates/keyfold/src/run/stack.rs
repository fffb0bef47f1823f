//! One loop that advances many runs. It makes their iterations as one call, and does their
//! bookkeeping, such as logs, checkpoints and evaluations, on a few threads.

use std::ops::ControlFlow::{Break, Continue};
use std::sync::mpsc::channel;
use std::thread;

use keyfold_array::{Answer, Call, Stacker, with_threads};

use super::assignment::{Assignment, Supervisor};
use super::job::{Job, Work, WorkResult};
use super::{Run, RunError, Summary, Watcher};

/// The most threads that do a stack's bookkeeping, beside those that compute its call.
const MOST_BOOKKEEPERS: usize = 12;

/// Each call and each answer comes with its run's position in the stack.
type Calls = Vec<(usize, Call)>;
type Answers = Vec<(usize, Answer)>;

impl Run {
    /// Trains from the latest checkpoint, or from the start if there is none, to the end. A
    /// finished run only gives its result. Large networks and costly environments use up to
    /// `threads`.
    pub fn train(
        &mut self,
        threads: usize,
        watcher: &mut dyn Watcher,
    ) -> Result<Summary, RunError> {
        Ok(self.work(Work::Train, threads, watcher)?.expect("only a trial has no summary"))
    }

    /// Trains a run that has a result again, with its extensions and without writing anything. It
    /// stops with [`RunError::Mismatch`] at the first recorded step whose parameters differ.
    pub fn reproduce(
        &self,
        threads: usize,
        watcher: &mut dyn Watcher,
    ) -> Result<Summary, RunError> {
        Ok(self
            .clone()
            .work(Work::Reproduce, threads, watcher)?
            .expect("only a trial has no summary"))
    }

    /// Does `work` on this run alone, in this process.
    #[doc(hidden)]
    pub fn work(&mut self, work: Work, threads: usize, watcher: &mut dyn Watcher) -> WorkResult {
        let mut job = Job::new(work, threads, false);
        let mut stacker = Stacker::default();
        let mut answer = None;
        loop {
            match job.advance(self, answer, watcher) {
                Continue(call) => answer = stacker.run(vec![(0, call)]).pop().map(|(_, it)| it),
                Break(result) => return result,
            }
        }
    }
}

/// A thread with as much stack memory as a main thread, since Python's callbacks run on it.
pub(super) fn worker_thread() -> thread::Builder {
    thread::Builder::new().stack_size(8 << 20)
}

/// Does the work of all `assignments` as one stack, and concludes each as it ends.
pub(super) fn advance(assignments: &mut [&mut Assignment<impl Supervisor>], threads: usize) {
    let mut stacker = Stacker::default();
    if threads < 2 {
        return keep_books(assignments, 0, |calls| {
            let answers = with_threads(threads, || stacker.run(calls));
            stacker.run_ahead();
            answers
        });
    }
    // A trainer cannot move between threads, so each bookkeeper keeps its runs to the end.
    let share = assignments.len().div_ceil(threads.min(MOST_BOOKKEEPERS));
    thread::scope(|scope| {
        let mut bookkeepers = Vec::new();
        for (index, own) in assignments.chunks_mut(share).enumerate() {
            let (send_calls, calls) = channel::<Calls>();
            let (send_answers, answers) = channel::<Answers>();
            let exchange = move |calls| {
                _ = send_calls.send(calls);
                answers.recv().expect("every call is answered")
            };
            // The runs of a thread that cannot start get no result, so the scheduler tries again.
            _ = worker_thread()
                .spawn_scoped(scope, move || keep_books(own, index * share, exchange));
            bookkeepers.push((calls, send_answers));
        }
        loop {
            // A bookkeeper whose runs have all ended closes its channel.
            let mut all = Calls::new();
            let mut waiting = Vec::new();
            for (calls, send_answers) in &bookkeepers {
                if let Ok(calls) = calls.recv() {
                    waiting.push((calls.len(), send_answers));
                    all.extend(calls);
                }
            }
            if waiting.is_empty() {
                return;
            }
            let mut answers = with_threads(threads, || stacker.run(all)).into_iter();
            for (count, send_answers) in waiting {
                _ = send_answers.send(answers.by_ref().take(count).collect());
            }
            stacker.run_ahead();
        }
    });
}

/// Advances `assignments`, whose positions in the stack begin at `first`, until all have ended.
fn keep_books(
    assignments: &mut [&mut Assignment<impl Supervisor>],
    first: usize,
    mut exchange: impl FnMut(Calls) -> Answers,
) {
    let mut jobs = Vec::from_iter(assignments.iter().map(|it| Job::new(it.work, 1, true)));
    let mut answers = Vec::from_iter((first..first + jobs.len()).map(|at| (at, None)));
    loop {
        let mut calls = Calls::new();
        for (at, answer) in answers {
            let assignment = &mut assignments[at - first];
            match jobs[at - first].advance(assignment.run, answer, assignment.supervisor.watcher())
            {
                Continue(call) => calls.push((at, call)),
                Break(result) => assignment.end_with(result),
            }
        }
        if calls.is_empty() {
            return;
        }
        answers = exchange(calls).into_iter().map(|(at, answer)| (at, Some(answer))).collect();
    }
}
