//! The work on one run, from opening its folder to recording its end.
//!
//! A job does not own a loop. It runs until it needs the result of a stacked call, so one thread can
//! advance many jobs in turn.

use std::ops::ControlFlow::{self, Break, Continue};

use keyfold_array::{Answer, Call};
use keyfold_rl::TrainError;
use serde::{Deserialize, Serialize};

use super::lock::Lock;
use super::manifest::Outcome;
use super::progress::{Muted, Until};
use super::reproduce::Reproduction;
use super::run_loop::{Failure, RunLoop};
use super::state::Restored;
use super::training::Training;
use super::{Ending, Run, RunError, Summary, Watcher, catch_panic};

/// What is to be done to a run.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Work {
    /// [`Run::train`].
    Train,
    /// Training as a sweep's trial, until the run has saved these steps or has finished. If it
    /// diverges or fails, that is a mark against the trial and no error.
    Trial(u64),
    /// [`Run::reproduce`].
    Reproduce,
}

/// What work on a run gives. A trial has no summary.
pub type WorkResult = Result<Option<Summary>, RunError>;

pub(super) struct Job {
    work: Work,
    threads: usize,
    /// Whether other jobs share its stacker.
    is_stacked: bool,
    lock: Option<Lock>,
    /// This is set while the job waits for an answer.
    run_loop: Option<Box<dyn RunLoop>>,
    /// The step that the run has reached.
    step: u64,
}

impl Job {
    pub fn new(work: Work, threads: usize, is_stacked: bool) -> Self {
        Self { work, threads, is_stacked, lock: None, run_loop: None, step: 0 }
    }

    /// Works until `run` needs a stacked call, or until the work is over. After a stacked call, it
    /// takes the `answer` to that call.
    pub fn advance(
        &mut self,
        run: &mut Run,
        answer: Option<Answer>,
        watcher: &mut dyn Watcher,
    ) -> ControlFlow<WorkResult, Call> {
        let result = match catch_panic(|| self.try_advance(run, answer, watcher)).flatten() {
            Ok(Continue(call)) => return Continue(call),
            Ok(Break(summary)) => Ok(summary),
            Err(error) => Err(error),
        };
        self.lock = None;
        Break(match self.work {
            Work::Trial(steps) => judge_trial(run, result, steps, watcher).map(|()| None),
            _ => result.map(Some),
        })
    }

    fn try_advance(
        &mut self,
        run: &mut Run,
        answer: Option<Answer>,
        watcher: &mut dyn Watcher,
    ) -> Result<ControlFlow<Summary, Call>, RunError> {
        if answer.is_some() || self.open(run, watcher)? {
            let placement = run.placement()?;
            let iterate = || {
                let iterated = match self.work {
                    Work::Trial(steps) => {
                        self.iterate(run, answer, &mut Until::new(steps, watcher))
                    }
                    _ => self.iterate(run, answer, watcher),
                };
                iterated.map_err(|failure| save_after_failure(run, failure, self.threads, watcher))
            };
            let ended = match catch_panic(|| placement.enter(iterate)).flatten() {
                Ok(Continue(call)) => return Ok(Continue(call)),
                Ok(Break(ended)) => Ok(ended),
                Err(error) => Err(error),
            };
            if self.work == Work::Reproduce {
                return Ok(Break(run.summarize(&ended?.1)));
            }
            run.record_end(ended, self.step, watcher)?;
        }
        run.repair(watcher)?;
        Ok(Break(run.summary()?.expect("the run has finished")))
    }

    /// Locks and checks the run. Returns false if it has finished already.
    fn open(&mut self, run: &mut Run, watcher: &mut dyn Watcher) -> Result<bool, RunError> {
        run.notes.drain(..).for_each(|note| watcher.note(&note));
        if self.work == Work::Reproduce {
            run.outcome_to_reproduce()?;
        } else {
            if run.summary()?.is_some() {
                return Ok(false);
            }
            let lock = self.lock.insert(run.lock()?);
            if self.is_stacked {
                lock.close_file();
            }
            // Another process may have finished the run in the meantime.
            run.refresh()?;
            if run.summary()?.is_some() {
                return Ok(false);
            }
            run.check_not_diverged()?;
            self.step = run.end().map_or(0, |end| end.step);
        }
        run.check_environment(watcher).map(|()| true)
    }

    fn start(
        &mut self,
        run: &mut Run,
        watcher: &mut dyn Watcher,
    ) -> Result<Box<dyn RunLoop>, RunError> {
        if self.work == Work::Reproduce {
            return Ok(Box::new(Reproduction::new(run, self.threads, watcher)?));
        }
        let restored = Restored::of(run, self.threads, watcher)?;
        self.step = restored.trainer.trainer.steps();
        run.record_policies(&restored.trainer.trainer)?;
        run.record_resume(self.step, restored.inexactness(), watcher)?;
        Ok(Box::new(Training::new(restored, self.is_stacked)?))
    }

    /// The loop of a run.
    fn iterate(
        &mut self,
        run: &mut Run,
        answer: Option<Answer>,
        watcher: &mut dyn Watcher,
    ) -> Result<ControlFlow<(Ending, Outcome), Call>, Failure> {
        let mut run_loop = match self.run_loop.take().zip(answer) {
            None => self.start(run, watcher)?,
            Some((mut run_loop, Answer { result, stack_size, .. })) => {
                let result = result.map_err(|message| match stack_size {
                    1 => RunError::Panicked(message),
                    size => RunError::Stack { size, message },
                })?;
                run.record_stack(stack_size, self.step, self.work != Work::Reproduce, watcher)?;
                let stepped = run_loop.trainer().finish_step(&result);
                self.after_step(&mut *run_loop, stepped, watcher)?;
                run_loop
            }
        };
        // On a GPU, even a run that trains alone may need the size of the stack that it began in.
        let uses_stacker = self.is_stacked || !run.device()?.is_cpu();
        loop {
            run_loop = match run_loop.before_step(watcher)? {
                Continue(run_loop) => run_loop,
                Break(ended) => return Ok(Break(ended)),
            };
            let trainer = run_loop.trainer();
            let begun =
                if uses_stacker { trainer.begin_step() } else { trainer.step().map(|()| None) };
            if let Ok(Some(call)) = begun {
                self.run_loop = Some(run_loop);
                return Ok(Continue(call.in_stack_of(run.required_stack())));
            }
            self.after_step(&mut *run_loop, begun.map(drop), watcher)?;
        }
    }

    fn after_step(
        &mut self,
        run_loop: &mut dyn RunLoop,
        stepped: Result<(), TrainError>,
        watcher: &mut dyn Watcher,
    ) -> Result<(), Failure> {
        run_loop.after_step(stepped, watcher)?;
        self.step = run_loop.trainer().steps();
        Ok(())
    }
}

/// Saves a run whose environment has failed, and returns the error to give for it.
///
/// The environments' states are lost by then. If they can be saved at all, the steps since the last
/// checkpoint are taken again, so that the run still resumes exactly.
fn save_after_failure(
    run: &Run,
    Failure { error, repeatable_steps, inexact_checkpoint }: Failure,
    threads: usize,
    watcher: &mut dyn Watcher,
) -> RunError {
    let repeat = |steps| -> Result<bool, Failure> {
        watcher.note(&format!(
            "an environment has failed; going back to step {steps}, to save it exactly"
        ));
        let mut muted = Muted(watcher);
        let watcher = &mut Until::new(steps, &mut muted);
        let mut run_loop: Box<dyn RunLoop> =
            Box::new(Training::new(Restored::of(run, threads, watcher)?, false)?);
        loop {
            run_loop = match run_loop.before_step(watcher) {
                Ok(Continue(run_loop)) => run_loop,
                ended => return Ok(matches!(ended, Err(RunError::Stopped(at)) if at == steps)),
            };
            let stepped = run_loop.trainer().step();
            run_loop.after_step(stepped, watcher)?;
        }
    };
    let is_saved = matches!(repeatable_steps.map(repeat), Some(Ok(true)));
    if let Some(checkpoint) = inexact_checkpoint.filter(|_| !is_saved)
        && let Err(unsaved) = checkpoint.write_if_complete(run)
    {
        watcher.note(&format!("it could not be saved: {unsaved}"));
    }
    error
}

/// A trial has done its work if it has reached `steps`, or if its result ranks it.
fn judge_trial(
    run: &Run,
    result: Result<Summary, RunError>,
    steps: u64,
    watcher: &mut dyn Watcher,
) -> Result<(), RunError> {
    match result {
        Err(RunError::Stopped(reached)) if reached >= steps && !watcher.is_interrupted() => Ok(()),
        // If the run is locked, another process has it in hand.
        Ok(_) | Err(RunError::Locked(_)) => Ok(()),
        Err(error) => match run.end().filter(|end| end.how.is_lost()) {
            Some(end) if end.cause == Some(error.to_string()) => {
                watcher.note(&format!("it counts as the worst result, since {error}"));
                Ok(())
            }
            _ => Err(error),
        },
    }
}
