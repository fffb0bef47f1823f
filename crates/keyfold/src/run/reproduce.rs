//! Training a run again, and comparing its parameters with the recorded ones.

use std::ops::ControlFlow::{Break, Continue};
use std::rc::Rc;
use std::time::Instant;

use keyfold_array::{device_get, tree};
use keyfold_rl::{Evaluation, Policy, TrainError, Trainer};
use tempfile::TempDir;

use super::manifest::Outcome;
use super::play::evaluate;
use super::policies::Policies;
use super::run_loop::{Failure, Next, RunLoop};
use super::trainer::RunTrainer;
use super::{Ending, PolicyChoice, Progress, Run, RunError, Watcher, read_error, write_error};

pub(super) struct Reproduction {
    current: RunTrainer,
    /// The recorded result. Each of its digests is removed once it has been compared.
    outcome: Outcome,
    /// The latest step at which the parameters were the same.
    same_until: u64,
    /// A replay buffer passes through this folder when the run is extended.
    scratch: TempDir,
    began: Instant,
}

impl Reproduction {
    pub fn new(run: &Run, threads: usize, watcher: &mut dyn Watcher) -> Result<Self, RunError> {
        run.doubts().iter().for_each(|doubt| watcher.note(doubt));
        Ok(Self {
            outcome: run.outcome_to_reproduce()?.clone(),
            same_until: 0,
            scratch: tempfile::tempdir().map_err(write_error(std::env::temp_dir()))?,
            began: Instant::now(),
            current: RunTrainer::start(Rc::new(run.clone()), threads)?,
        })
    }
}

impl RunLoop for Reproduction {
    fn trainer(&mut self) -> &mut Trainer {
        &mut self.current.trainer
    }

    fn before_step(mut self: Box<Self>, watcher: &mut dyn Watcher) -> Result<Next, RunError> {
        if self.current.trainer.steps() < self.outcome.steps && !self.current.is_finished() {
            self.current = self.current.follow_extensions(self.scratch.path())?;
            return Ok(Continue(self));
        }
        let Self { current: RunTrainer { run, mut trainer, .. }, outcome, .. } = *self;
        if trainer.digest() != outcome.digest {
            let recorded = &run.outcome_to_reproduce()?.digests;
            let mut earlier = recorded.range(..self.same_until.min(outcome.steps));
            let same_until = earlier.next_back().map_or(0, |(&step, _)| step);
            return Err(RunError::Mismatch { step: outcome.steps, same_until });
        }
        Policies::of(&trainer)
            .files(PolicyChoice::Latest)
            .try_for_each(|(file, policy)| run.check_policy(&file, policy))?;
        let played = outcome.eval_return.map(|_| evaluate(&mut trainer, watcher)).transpose()?;
        let outcome = Outcome {
            seconds: self.began.elapsed().as_secs_f64(),
            eval_return: played.as_ref().map(Evaluation::mean_return),
            cut_episodes: played.map_or(0, |played| played.cut),
            ..outcome
        };
        Ok(Break((Ending::Finished, outcome)))
    }

    fn after_step(
        &mut self,
        stepped: Result<(), TrainError>,
        watcher: &mut dyn Watcher,
    ) -> Result<(), Failure> {
        stepped?;
        let trainer = &self.current.trainer;
        let due = self.outcome.digests.first_entry().filter(|next| *next.key() <= trainer.steps());
        if let Some((step, digits)) = due.map(|next| next.remove_entry()) {
            if step != trainer.steps() || trainer.digest()[..Outcome::DIGEST_DIGITS] != digits {
                return Err(RunError::Mismatch { step, same_until: self.same_until }.into());
            }
            self.same_until = step;
        }
        match watcher.progress(Progress::of(trainer)) {
            Break(()) => Err(RunError::Stopped(trainer.steps()).into()),
            Continue(()) => Ok(()),
        }
    }
}

impl Run {
    pub(super) fn outcome_to_reproduce(&self) -> Result<&Outcome, RunError> {
        self.manifest.unchecked_outcome().ok_or_else(|| {
            let state = self.caveat().unwrap_or_default();
            read_error(&self.path)(format!("{state}, so there is no result to compare"))
        })
    }

    /// Reasons to expect other bits.
    fn doubts(&self) -> Vec<String> {
        let manifest = &self.manifest;
        let damage = [self.check_config().err(), manifest.outcome(&self.path).err()];
        // An extension starts new episodes here just as it did then.
        let is_repeated = |step: &&u64| manifest.extensions.iter().any(|it| it.at == **step);
        let inexact = manifest.inexact_resumes.iter().find(|step| !is_repeated(step)).map(|step| {
            format!(
                "it was resumed with new episodes, or without all of its environments' state, at step \
                 {step}, so expect it to differ from there"
            )
        });
        let moved = (manifest.other_devices.first())
            .map(|step| format!("it changed its device at step {step}, so expect it to differ"));
        let restacked = (manifest.other_stacks.first())
            .map(|step| format!("its stack changed size at step {step}, so expect it to differ"));
        let damage = damage.iter().flatten().map(RunError::to_string);
        damage
            .chain(manifest.program.difference())
            .chain(inexact)
            .chain(moved)
            .chain(restacked)
            .collect()
    }

    /// Refuses a policy's file that is not `expected`.
    fn check_policy(&self, file: &str, expected: &Policy) -> Result<(), RunError> {
        let path = self.path.join(file);
        let bytes = |policy: &Policy| -> Vec<Vec<u8>> {
            let acting = device_get(&(policy.encoder.clone(), policy.acting_networks()));
            tree::leaves(&acting).iter().map(|leaf| leaf.as_bytes().to_vec()).collect()
        };
        let load = || self.config.load_policy(&path).map_err(RunError::Read);
        match !path.exists() || bytes(&load()?) == bytes(expected) {
            true => Ok(()),
            false => Err(read_error(&path)(
                "the run gives the same bits, but this file is not its policy",
            )),
        }
    }
}
