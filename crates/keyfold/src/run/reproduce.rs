use std::time::Instant;

use keyfold_array::{device_get, tree};
use keyfold_rl::{Evaluation, Policy};

use super::course::Course;
use super::manifest::Outcome;
use super::play::evaluate;
use super::training::TRAIL_DIGITS;
use super::{PolicyChoice, Progress, Run, RunError, Summary, Watcher, unread, unwritten};

impl Run {
    /// Trains a run that has a result again, with its extensions and without writing anything. It
    /// stops with [`RunError::Mismatch`] at the first recorded step whose parameters differ.
    pub fn reproduce(
        &self,
        threads: usize,
        watcher: &mut dyn Watcher,
    ) -> Result<Summary, RunError> {
        let Some(outcome) = self.manifest.unchecked_outcome() else {
            let state = self.caveat().unwrap_or_default();
            return Err(unread(&self.path)(format!("{state}, so there is no result to compare")));
        };
        self.check_environment(watcher)?;
        self.doubts().iter().for_each(|doubt| watcher.note(doubt));
        let scratch = tempfile::tempdir().map_err(unwritten(std::env::temp_dir()))?;
        self.on_its_device(|| {
            let (start, mut course, mut same_until) =
                (Instant::now(), Course::start(self, threads)?, 0);
            let mut trail = outcome.trail.iter().peekable();
            while course.trainer.steps() < outcome.steps && !course.is_finished() {
                course = course.follow_extensions(scratch.path())?;
                let trainer = &mut course.trainer;
                trainer.step()?;
                if let Some((&step, recorded)) =
                    trail.next_if(|(step, _)| **step <= trainer.steps())
                {
                    if step != trainer.steps() || trainer.digest()[..TRAIL_DIGITS] != **recorded {
                        return Err(RunError::Mismatch { step, same_until });
                    }
                    same_until = step;
                }
                if watcher.progress(Progress::of(trainer)).is_break() {
                    return Err(RunError::Stopped(trainer.steps()));
                }
            }
            let trainer = &mut course.trainer;
            if trainer.digest() != outcome.digest {
                let mut earlier = outcome.trail.range(..same_until.min(outcome.steps));
                let same_until = earlier.next_back().map_or(0, |point| *point.0);
                return Err(RunError::Mismatch { step: outcome.steps, same_until });
            }
            self.check_policy(&trainer.policy())?;
            let played = outcome.eval_return.map(|_| evaluate(trainer, watcher)).transpose()?;
            Ok(self.summarize(&Outcome {
                seconds: start.elapsed().as_secs_f64(),
                eval_return: played.as_ref().map(Evaluation::mean_return),
                cut_episodes: played.map_or(0, |played| played.cut),
                ..outcome.clone()
            }))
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
        let damage = damage.iter().flatten().map(RunError::to_string);
        damage.chain(manifest.program.difference()).chain(inexact).chain(moved).collect()
    }

    /// Refuses a policy's file that is not `expected`.
    fn check_policy(&self, expected: &Policy) -> Result<(), RunError> {
        let path = self.path.join(PolicyChoice::Latest.file());
        let bytes = |policy: &Policy| -> Vec<Vec<u8>> {
            let acting = device_get(&(policy.encoder.clone(), policy.acting_networks()));
            tree::leaves(&acting).iter().map(|leaf| leaf.as_bytes().to_vec()).collect()
        };
        let load =
            || Policy::load_with(&path, &self.config.setup().network).map_err(RunError::Read);
        match !path.exists() || bytes(&load()?) == bytes(expected) {
            true => Ok(()),
            false => {
                Err(unread(&path)("the run gives the same bits, but this file is not its policy"))
            }
        }
    }
}
