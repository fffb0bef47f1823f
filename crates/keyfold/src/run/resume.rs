//! What a run's manifest records when the run starts, continues and ends.

use std::fs;

use keyfold_array::{Device, default_device, device_name, with_default_device, without_jit};
use keyfold_rl::TrainError;

use super::manifest::{MOST_STACKED, Outcome, Program};
use super::{End, Ending, METRICS, Run, RunError, Watcher, checkpoints, read_error};

/// Where a run computes, and whether it compiles.
#[derive(Clone, Copy)]
pub(super) struct Placement {
    device: Device,
    jit: bool,
}

impl Placement {
    pub fn enter<R>(self, body: impl FnOnce() -> R) -> R {
        with_default_device(self.device, || if self.jit { body() } else { without_jit(body) })
    }
}

impl Run {
    /// Refuses to repeat a divergence. Another build or device may fare better, so those may try.
    pub(super) fn check_not_diverged(&self) -> Result<(), RunError> {
        let latest = self.manifest.latest_program.as_ref().unwrap_or(&self.manifest.program);
        let is_the_same = *latest == Program::current()
            && self.device.is_none_or(|device| device.to_string() == self.manifest.device);
        match self.end() {
            Some(End { how: Ending::Diverged, cause, .. }) if is_the_same => {
                Err(RunError::HasDiverged(cause.clone().unwrap_or_default()))
            }
            _ => Ok(()),
        }
    }

    /// The device that the run is to train on.
    pub(crate) fn device(&self) -> Result<Device, RunError> {
        self.device.map_or_else(|| self.manifest.device.parse().map_err(read_error(&self.path)), Ok)
    }

    pub(super) fn placement(&self) -> Result<Placement, RunError> {
        Ok(Placement { device: self.device()?, jit: self.manifest.jit })
    }

    /// The size of the stack that the run needs for the same bits, if it needs one and may have it.
    pub(super) fn required_stack(&self) -> Option<usize> {
        let is_allowed = |size: &usize| *size <= self.stack_limit.unwrap_or(MOST_STACKED);
        self.manifest.stack.filter(|size| !default_device().is_cpu() && is_allowed(size))
    }

    /// Takes in that the iteration after `step` was made in a stack of `size` rows. The manifest is
    /// written only if the run `is_training`.
    pub(super) fn record_stack(
        &mut self,
        size: usize,
        step: u64,
        is_training: bool,
        watcher: &mut dyn Watcher,
    ) -> Result<(), RunError> {
        let before = self.manifest.stack.replace(size);
        if before == Some(size) {
            return Ok(());
        }
        let matters = !default_device().is_cpu() && (step > 0 || !is_training);
        if let Some(before) = before.filter(|_| matters) {
            watcher.note(&format!(
                "it moves from a stack of {before} to a stack of {size} at step {step}, so on a GPU \
                 it may not reproduce to the bit"
            ));
            self.manifest.other_stacks.push(step);
        }
        if is_training { self.manifest.write(&self.path) } else { Ok(()) }
    }

    pub(super) fn record_resume(
        &mut self,
        steps: u64,
        inexactness: Option<String>,
        watcher: &mut dyn Watcher,
    ) -> Result<(), RunError> {
        if steps == 0 && fs::metadata(self.path.join(METRICS)).is_ok_and(|log| log.len() > 0) {
            watcher.note("it has no checkpoint, so it starts over");
        }
        let manifest = &mut self.manifest;
        let before = manifest.clone();
        if let Some(difference) = manifest.program.difference() {
            watcher.note(&difference);
            manifest.other_builds.push(steps);
        }
        manifest.latest_program = Some(Program::current()).filter(|it| *it != manifest.program);
        let device = default_device();
        manifest.device = device.to_string();
        manifest.hardware = device_name(device).ok().filter(|_| !device.is_cpu());
        manifest.stack.take_if(|_| steps == 0 || before.device != manifest.device);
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

    /// Records how training `ended` at `step`, and gives an error unless the run has finished.
    pub(super) fn record_end(
        &mut self,
        ended: Result<(Ending, Outcome), RunError>,
        step: u64,
        watcher: &mut dyn Watcher,
    ) -> Result<(), RunError> {
        let (how, outcome, error) = match ended {
            Ok((how, outcome)) => (how, Some(outcome), None),
            Err(error @ RunError::Train(TrainError::Diverged { .. })) => {
                (Ending::Diverged, None, Some(error))
            }
            // The signal may have ended a simulator's process first.
            Err(
                RunError::Train(TrainError::Env(_))
                | RunError::Evaluation(..)
                | RunError::Panicked(_)
                | RunError::Stack { .. },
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
}
