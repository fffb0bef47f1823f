use std::time::Instant;

use super::training::{TRAIL_DIGITS, progress_of};
use super::{Run, RunError, Summary, Watcher, unread};

impl Run {
    /// Trains a finished run again, without writing anything, and stops with
    /// [`RunError::Mismatch`] at the first recorded step whose parameters differ.
    pub fn reproduce(
        &self,
        threads: usize,
        watcher: &mut dyn Watcher,
    ) -> Result<Summary, RunError> {
        let Some(outcome) = &self.manifest.result else {
            return Err(unread(&self.path)(
                "it has not finished, so there is nothing to compare; `resume` it first",
            ));
        };
        let doubts = [self.check_config().err(), self.manifest.outcome(&self.path).err()];
        let doubts = doubts
            .iter()
            .flatten()
            .map(RunError::to_string)
            .chain(self.manifest.program.difference());
        doubts.for_each(|doubt| watcher.note(&doubt));
        if let Some(step) = self.manifest.inexact_resumes.first() {
            watcher.note(&format!(
                "it was resumed with new episodes at step {step}, so expect it to differ from \
                 there"
            ));
        }

        if let Some(step) = self.manifest.other_devices.first() {
            watcher.note(&format!("it changed its device at step {step}, so expect it to differ"));
        }

        self.as_it_began(|| {
            let (start, mut trainer, mut same_until) =
                (Instant::now(), self.first_trainer(threads)?, 0);
            let mut trail = outcome.trail.iter().peekable();
            while !trainer.is_finished() {
                trainer.step()?;
                if let Some((&step, recorded)) =
                    trail.next_if(|(step, _)| **step <= trainer.steps())
                {
                    if step != trainer.steps() || trainer.digest()[..TRAIL_DIGITS] != **recorded {
                        return Err(RunError::Mismatch { step, same_until });
                    }
                    same_until = step;
                }
                if watcher.progress(progress_of(&trainer)).is_break() {
                    return Err(RunError::Stopped(trainer.steps()));
                }
            }
            if trainer.digest() != outcome.digest {
                let same_until = outcome
                    .trail
                    .range(..same_until.min(outcome.steps))
                    .last()
                    .map_or(0, |point| *point.0);
                return Err(RunError::Mismatch { step: outcome.steps, same_until });
            }
            let score = trainer.evaluate(self.config.settings.eval.episodes)?.mean_return();
            Ok(self.summarize(
                trainer.steps(),
                start.elapsed().as_secs_f64(),
                score,
                &outcome.digest,
            ))
        })
    }
}
