//! Training a run from wherever it has got to.

use std::collections::BTreeMap;
use std::fs::{self, File, TryLockError};
use std::time::Instant;

use keyfold_array::{default_device, with_default_device, without_jit};
use keyfold_rl::{Fault, Snapshot, Trainer};
use serde::{Deserialize, Serialize};

use super::log::{ELAPSED, Log};
use super::manifest::{Manifest, Outcome, sha256};
use super::{
    INITIAL, PolicyChoice, Progress, Run, RunError, Summary, Watcher, checkpoints, unread,
    unwritten,
};

/// About how many digests a run records along the way.
const TRAIL_POINTS: u64 = 200;
pub(super) const TRAIL_DIGITS: usize = 16;

/// What a checkpoint holds besides the trainer and the metrics.
#[derive(Default, Serialize, Deserialize)]
struct Ledger {
    config_sha256: String,
    seconds: f64,
    latest_return: Option<f64>,
    best_return: Option<f64>,
    trail: BTreeMap<u64, String>,
}

struct Training<'a> {
    run: &'a Run,
    trainer: Trainer,
    ledger: Ledger,
    log: Log,
    /// When the time up to which the ledger counts was.
    counted: Instant,
}

pub(super) fn progress_of(trainer: &Trainer) -> Progress {
    Progress {
        steps: trainer.steps(),
        planned_steps: trainer.planned_steps(),
        recent_return: trainer.recent_return(),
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
        if let Some(summary) = self.summary()? {
            return Ok(summary);
        }
        let _lock = self.lock()?;
        // Another process may have finished it in the meantime.
        self.manifest = Manifest::read(&self.path)?;
        if self.manifest.result.is_none() {
            let outcome = self.clone().as_it_began(|| self.go_on(threads, watcher))?;
            self.manifest.finish(outcome);
            self.manifest.write(&self.path)?;
        }
        Ok(self.summary()?.expect("it has finished"))
    }

    /// Runs `body` on the run's device, and compiled or not as the run was.
    pub(super) fn as_it_began<R>(
        &self,
        body: impl FnOnce() -> Result<R, RunError>,
    ) -> Result<R, RunError> {
        let device = self
            .device
            .map_or_else(|| self.manifest.device.parse(), Ok)
            .map_err(unread(&self.path))?;
        with_default_device(device, || if self.manifest.jit { body() } else { without_jit(body) })
    }

    /// The trainer before its first step.
    pub(super) fn first_trainer(&self, threads: usize) -> Result<Trainer, RunError> {
        let mut trainer = self.config.trainer(threads)?;
        if self.manifest.init_from.is_some() {
            let path = self.path.join(INITIAL);
            trainer
                .init_from(&Snapshot::load(&path).map_err(RunError::Read)?)
                .map_err(unread(path))?;
        }
        Ok(trainer)
    }

    /// The system releases the lock when the process ends, however that is.
    fn lock(&self) -> Result<File, RunError> {
        let path = self.path.join(".lock");
        let lock = File::create(&path).map_err(unwritten(&path))?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => RunError::Locked(self.path.clone()),
            TryLockError::Error(cause) => unwritten(&path)(cause),
        })?;
        // A kill can leave the draft of a file behind.
        for entry in fs::read_dir(&self.path).map_err(unread(&self.path))?.flatten() {
            if entry.file_name().as_encoded_bytes().starts_with(b".tmp") {
                _ = fs::remove_file(entry.path());
            }
        }
        Ok(lock)
    }

    fn go_on(&mut self, threads: usize, watcher: &mut dyn Watcher) -> Result<Outcome, RunError> {
        let (counted, mut trainer) = (Instant::now(), self.first_trainer(threads)?);
        let mut ledger =
            Ledger { config_sha256: self.manifest.config_sha256.clone(), ..Ledger::default() };
        let (mut metrics, mut is_exact) = (String::new(), true);
        if let Some((path, snapshot)) = checkpoints::latest(&self.path, watcher)? {
            let mut restore = || -> Result<(), Fault> {
                ledger = snapshot.data("run")?;
                if ledger.config_sha256 != self.manifest.config_sha256 {
                    return Err("it is the checkpoint of another run".into());
                }
                metrics = String::from_utf8(snapshot.bytes("metrics")?.to_vec())?;
                trainer
                    .restore(&snapshot)
                    .map(|exactly| is_exact = exactly || trainer.is_finished())
            };
            restore().map_err(unread(path))?;
        }
        self.record_resume(trainer.steps(), is_exact, watcher)?;
        let log = Log::open(&self.path, self.manifest.started, &metrics)?;
        Training { run: self, trainer, ledger, log, counted }.finish(watcher)
    }

    fn record_resume(
        &mut self,
        steps: u64,
        is_exact: bool,
        watcher: &mut dyn Watcher,
    ) -> Result<(), RunError> {
        let (other_build, device) =
            (self.manifest.program.difference(), default_device().to_string());
        if let Some(difference) = &other_build {
            watcher.note(difference);
            self.manifest.other_builds.push(steps);
        }
        let earlier = std::mem::replace(&mut self.manifest.device, device.clone());
        if earlier != device && steps > 0 {
            watcher.note(&format!(
                "it moves from {earlier} to {device} at step {steps}, so it will not reproduce to \
                 the bit"
            ));
            self.manifest.other_devices.push(steps);
        }
        if !is_exact {
            watcher.note(&format!(
                "the environments cannot save their state, so step {steps} starts new episodes \
                 and the run is not exact"
            ));
            self.manifest.inexact_resumes.push(steps);
        }
        if other_build.is_some() || !is_exact || earlier != device {
            self.manifest.write(&self.path)
        } else {
            Ok(())
        }
    }
}

impl Training<'_> {
    fn finish(mut self, watcher: &mut dyn Watcher) -> Result<Outcome, RunError> {
        while !self.trainer.is_finished() {
            let is_saved = self.iterate()?;
            if watcher.progress(progress_of(&self.trainer)).is_break()
                && !self.trainer.is_finished()
            {
                if !is_saved {
                    self.save()?;
                }
                return Err(RunError::Stopped(self.trainer.steps()));
            }
        }
        self.log.sync()?;
        Ok(Outcome {
            steps: self.trainer.steps(),
            seconds: self.seconds(),
            eval_return: self.ledger.latest_return.unwrap_or_default(),
            digest: self.trainer.digest(),
            metrics_sha256: sha256(self.log.text.as_bytes()),
            trail: self.ledger.trail,
        })
    }

    /// Takes an iteration and does what is then due. Returns whether that included a checkpoint.
    fn iterate(&mut self) -> Result<bool, RunError> {
        let (settings, before) = (&self.run.config.settings, self.trainer.steps());
        self.trainer.step()?;
        let (steps, is_last) = (self.trainer.steps(), self.trainer.is_finished());
        let is_due = |every: u64| is_last || steps.checked_div(every) > before.checked_div(every);

        if is_due(self.trainer.planned_steps().div_ceil(TRAIL_POINTS)) {
            self.ledger.trail.insert(steps, self.trainer.digest()[..TRAIL_DIGITS].to_owned());
        }
        if is_due(settings.log.every) || is_due(settings.eval.every) {
            let mut metrics = self.trainer.take_metrics();
            if is_due(settings.eval.every) {
                metrics.extend(self.evaluate()?);
            }
            let seconds = self.seconds();
            metrics.insert("time/fps".into(), (steps as f64 / seconds).round());
            metrics.insert(ELAPSED.into(), (seconds * 1e3).round() / 1e3);
            self.log.add(steps, metrics)?;
        }
        is_due(settings.checkpoint.every)
            .then(|| self.save())
            .transpose()
            .map(|saved| saved.is_some())
    }

    fn evaluate(&mut self) -> Result<[(String, f64); 2], RunError> {
        let evaluation = self.trainer.evaluate(self.run.config.settings.eval.episodes)?;
        let score = evaluation.mean_return();
        self.ledger.latest_return = Some(score);
        if self.ledger.best_return < Some(score) {
            self.ledger.best_return = Some(score);
            self.save_policy(PolicyChoice::Best)?;
        }
        Ok([
            ("eval/mean_reward".into(), score),
            ("eval/mean_ep_length".into(), evaluation.mean_length()),
        ])
    }

    fn seconds(&mut self) -> f64 {
        let now = Instant::now();
        self.ledger.seconds += (now - std::mem::replace(&mut self.counted, now)).as_secs_f64();
        self.ledger.seconds
    }

    fn save_policy(&self, which: PolicyChoice) -> Result<(), RunError> {
        self.trainer.policy().save(self.run.path.join(which.file())).map_err(RunError::Write)
    }

    /// The checkpoint comes last, since a resumed run does not redo what came before it.
    fn save(&mut self) -> Result<(), RunError> {
        self.save_policy(PolicyChoice::Latest)?;
        let mut snapshot = self.trainer.snapshot()?;
        self.seconds();
        snapshot.put_data("run", &self.ledger);
        snapshot.put_bytes("metrics", self.log.text.clone().into_bytes());
        checkpoints::save(
            &self.run.path,
            &snapshot,
            self.trainer.steps(),
            self.run.config.settings.checkpoint.keep,
        )
    }
}
