//! Taking a run up where it was left, and recording how it ends.

use std::fs::{self, File, TryLockError};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Instant;

use keyfold_array::{Device, default_device, device_name, with_default_device, without_jit};
use keyfold_backend::{DRAFT, panic_message};
use keyfold_rl::{Fault, Snapshot, TrainError, Written};

use super::course::Course;
use super::manifest::Program;
use super::progress::{Muted, Until};
use super::training::{Ledger, Stop, Training};
use super::{
    End, Ending, METRICS, Run, RunError, Summary, Watcher, checkpoints, unread, unwritten,
};

/// A run as its latest checkpoint has it, or at its start.
pub(super) struct Restored<'a> {
    pub course: Course<'a>,
    pub ledger: Ledger,
    /// Their lines, and what of those its parts have.
    pub metrics: (String, Written),
    /// When restoring it began, which counts towards its time.
    pub began: Instant,
    is_exact: bool,
}

impl Restored<'_> {
    /// Why it does not go on exactly, if it does not.
    fn inexactness(&self) -> Option<String> {
        let trainer = &self.course.trainer;
        let step = trainer.steps();
        (!self.is_exact).then(|| match &trainer.unrestored()[..] {
            [] => format!(
                "the environments' state was not saved, or did not repeat, so step {step} starts \
                 new episodes and the run is not exact"
            ),
            names => format!(
                "{} could not be restored, so the run is not exact from step {step} on, unless that \
                 plays no part in its episodes",
                names[..names.len().min(5)].join(", ")
            ),
        })
    }
}

impl Run {
    /// Trains from the latest checkpoint, or from the start if there is none, to the end. A
    /// finished run only gives its result. Large networks and costly environments use up to
    /// `threads`.
    pub fn train(
        &mut self,
        threads: usize,
        watcher: &mut dyn Watcher,
    ) -> Result<Summary, RunError> {
        self.notes.drain(..).for_each(|note| watcher.note(&note));
        if self.summary()?.is_none() {
            let _lock = self.lock()?;
            // Another process may have finished it in the meantime.
            self.refresh()?;
            if self.summary()?.is_none() {
                self.check_not_diverged()?;
                self.check_environment(watcher)?;
                self.clone().on_its_device(|| self.train_and_record(threads, watcher))?;
            }
        }
        self.repair(watcher)?;
        Ok(self.summary()?.expect("it has finished"))
    }

    /// Another build or device may fare better.
    pub(super) fn check_not_diverged(&self) -> Result<(), RunError> {
        let is_the_same = self.manifest.program == Program::current()
            && self.device.is_none_or(|device| device.to_string() == self.manifest.device);
        match self.end() {
            Some(End { how: Ending::Diverged, cause, .. }) if is_the_same => {
                Err(RunError::HasDiverged(cause.clone().unwrap_or_default()))
            }
            _ => Ok(()),
        }
    }

    /// Where it is to train.
    pub(crate) fn device(&self) -> Result<Device, RunError> {
        self.device.map_or_else(|| self.manifest.device.parse(), Ok).map_err(unread(&self.path))
    }

    /// Runs `body` on the run's device, and compiled or not as the run was.
    pub(super) fn on_its_device<R>(
        &self,
        body: impl FnOnce() -> Result<R, RunError>,
    ) -> Result<R, RunError> {
        with_default_device(self.device()?, || {
            if self.manifest.jit { body() } else { without_jit(body) }
        })
    }

    /// The system releases the lock when the process ends, however that is.
    pub(super) fn lock(&self) -> Result<File, RunError> {
        let path = self.path.join(".lock");
        let lock = File::create(&path).map_err(unwritten(&path))?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => RunError::Locked(self.path.clone()),
            TryLockError::Error(cause) => unwritten(&path)(cause),
        })?;
        // A kill can leave the draft of a file behind.
        for entry in fs::read_dir(&self.path).map_err(unread(&self.path))?.flatten() {
            if entry.file_name().as_encoded_bytes().starts_with(DRAFT.as_bytes()) {
                _ = fs::remove_file(entry.path());
            }
        }
        Ok(lock)
    }

    pub(super) fn restored(
        &self,
        threads: usize,
        watcher: &mut dyn Watcher,
    ) -> Result<Restored<'_>, RunError> {
        let (config_sha256, began) = (&self.manifest.config_sha256, Instant::now());
        let Some((path, snapshot)) = checkpoints::latest(&self.path, watcher, Snapshot::verify)?
        else {
            let (course, ledger) = (Course::start(self, threads)?, Ledger::new(config_sha256));
            return Ok(Restored {
                course,
                ledger,
                metrics: Default::default(),
                began,
                is_exact: true,
            });
        };
        let mut course = Course::blank(self, threads, checkpoints::steps_of(&path).unwrap_or(0))?;
        let restore = || -> Result<Restored, Fault> {
            let ledger: Ledger = snapshot.data("run")?;
            if ledger.config_sha256 != *config_sha256 {
                return Err("it is the checkpoint of another run".into());
            }
            let metrics = checkpoints::log_of(&snapshot)?;
            Ok(Restored { is_exact: course.restore(&snapshot)?, course, ledger, metrics, began })
        };
        restore().map_err(unread(path))
    }

    fn train_and_record(
        &mut self,
        threads: usize,
        watcher: &mut dyn Watcher,
    ) -> Result<(), RunError> {
        let (run, mut step) = (self.clone(), self.end().map_or(0, |end| end.step));
        let train = || {
            let restored = run.restored(threads, watcher)?;
            step = restored.course.trainer.steps();
            self.record_resume(step, restored.inexactness(), watcher)?;
            let ended = Training::new(&run, restored)?.finish(watcher, &mut step);
            ended.map_err(|stop| run.keep_what_was_learnt(stop, threads, watcher))
        };
        let trained = catch_unwind(AssertUnwindSafe(train))
            .unwrap_or_else(|panic| Err(RunError::Panicked(panic_message(&*panic).to_owned())));
        let (how, outcome, error) = match trained {
            Ok((how, outcome)) => (how, Some(outcome), None),
            Err(error @ RunError::Train(TrainError::Diverged { .. })) => {
                (Ending::Diverged, None, Some(error))
            }
            // The signal may have ended a simulator's process first.
            Err(
                RunError::Train(TrainError::Env(_))
                | RunError::Evaluation(..)
                | RunError::Panicked(_),
            ) if watcher.is_interrupted() => {
                return Err(RunError::Stopped(step));
            }
            Err(error) if error.is_the_environments() => (Ending::Failed, None, Some(error)),
            // A failure of the machine says nothing of the run, which stays unfinished.
            Err(error) => return Err(error),
        };
        let cause = error.as_ref().map(RunError::to_string);
        self.manifest.set_end(Some(End { how, step, cause }), outcome);
        self.manifest.write(&self.path)?;
        match how {
            Ending::Stopped => Err(RunError::Stopped(step)),
            _ => error.map_or(Ok(()), Err),
        }
    }

    /// Records that an environment has brought down the process that was training the run.
    #[doc(hidden)]
    pub fn record_crash(&mut self, cause: &str) -> Result<(), RunError> {
        let _lock = self.lock()?;
        self.refresh()?;
        // A simulator may crash as it is closed, after the run's end.
        if self.manifest.has_ended(Ending::Finished) {
            return Ok(());
        }
        let step = checkpoints::latest_steps(&self.path)?;
        let end = End { how: Ending::Failed, step, cause: Some(cause.to_owned()) };
        self.manifest.set_end(Some(end), None);
        self.manifest.write(&self.path)
    }

    /// Saves a run whose environment has failed, and returns the error to give for it.
    ///
    /// The environments' states are lost by then. If they can be saved at all, the steps since the
    /// last checkpoint are taken again, so that the run still resumes exactly.
    fn keep_what_was_learnt(
        &self,
        stop: Stop,
        threads: usize,
        watcher: &mut dyn Watcher,
    ) -> RunError {
        let Stop { error, whole_steps, salvage } = stop;
        let again = |steps| {
            watcher.note(&format!(
                "an environment has failed; going back to step {steps}, to save it exactly"
            ));
            let mut muted = Muted(watcher);
            let training = Training::new(self, self.restored(threads, &mut muted).ok()?).ok()?;
            let stop = training.finish(&mut Until::new(steps, &mut muted), &mut 0).err()?;
            matches!(stop.error, RunError::Stopped(reached) if reached == steps).then_some(())
        };
        if whole_steps.and_then(again).is_none()
            && let Some(Err(unsaved)) = salvage.map(|salvage| salvage.write_if_whole(self))
        {
            watcher.note(&format!("it could not be saved: {unsaved}"));
        }
        error
    }

    fn record_resume(
        &mut self,
        steps: u64,
        inexactness: Option<String>,
        watcher: &mut dyn Watcher,
    ) -> Result<(), RunError> {
        if steps == 0 && self.path.join(METRICS).exists() {
            watcher.note("it has no checkpoint, so it starts over");
        }
        let manifest = &mut self.manifest;
        let before = manifest.clone();
        if let Some(difference) = manifest.program.difference() {
            watcher.note(&difference);
            manifest.other_builds.push(steps);
        }
        let device = default_device();
        manifest.device = device.to_string();
        manifest.hardware = device_name(device).ok().filter(|_| !device.is_cpu());
        let is_other_hardware = before.hardware.is_some() && before.hardware != manifest.hardware;
        if (before.device != manifest.device || is_other_hardware) && steps > 0 {
            let [from, to] = [&before, manifest].map(|it| match &it.hardware {
                Some(hardware) => format!("{} ({hardware})", it.device),
                None => it.device.clone(),
            });
            watcher.note(&format!(
                "it moves from {from} to {to} at step {steps}, so it will not reproduce to the bit"
            ));
            manifest.other_devices.push(steps);
        }
        if let Some(reason) = inexactness {
            watcher.note(&reason);
            manifest.inexact_resumes.push(steps);
        }
        manifest.set_end(None, None);
        if *manifest == before { Ok(()) } else { manifest.write(&self.path) }
    }
}
