//! The work that the scheduler is given for one run, and who watches that work.

use super::job::{Work, WorkResult};
use super::{Run, RunError, Watcher};

/// One run's share of the machine.
#[derive(Clone, Copy, Debug)]
pub struct Share {
    /// The threads that it may use.
    pub threads: usize,
    /// Whether there are other runs to work on, beside it or after it.
    pub has_company: bool,
}

/// What attends to a run that is scheduled.
pub trait Supervisor: Send {
    /// The watcher of the run.
    fn watcher(&mut self) -> &mut dyn Watcher;

    /// Does the work on a run that is in no stack.
    ///
    /// A run in Python's environments gets a process of its own if it would share the interpreter's
    /// state with another run. So does a trial, whose crash must not end its sweep.
    fn work_alone(&mut self, run: &mut Run, work: Work, share: Share) -> WorkResult {
        let python = run.config.registry.python.clone();
        let needs_a_process = share.has_company || matches!(work, Work::Trial(_));
        let Some(python) = python.filter(|_| needs_a_process && run.config.is_pythons()) else {
            return run.work(work, share.threads, self.watcher());
        };
        run.notes.drain(..).for_each(|note| self.watcher().note(&note));
        let done = python.delegate(&run.path, work, (run.device, share.threads), self.watcher());
        run.refresh().and(done)
    }

    /// Hears the result as soon as the work has ended.
    fn conclude(&mut self, run: &Run, result: &WorkResult);
}

/// The work that is due on one run.
#[derive(Debug)]
pub struct Assignment<'a, S> {
    pub(super) run: &'a mut Run,
    pub(super) work: Work,
    pub(super) supervisor: S,
    pub(super) result: Option<WorkResult>,
}

impl<'a, S: Supervisor> Assignment<'a, S> {
    /// `work` on `run`, which `supervisor` watches.
    pub fn new(run: &'a mut Run, work: Work, supervisor: S) -> Self {
        Self { run, work, supervisor, result: None }
    }

    /// The failure of a stack says nothing of its runs, which the scheduler tries again.
    pub(super) fn end_with(&mut self, result: WorkResult) {
        if !matches!(result, Err(RunError::Stack { .. })) {
            self.supervisor.conclude(self.run, &result);
        }
        self.result = Some(result);
    }
}
