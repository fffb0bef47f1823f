//! What a run tells its user about why it may not learn.

use std::collections::BTreeSet;

use keyfold_rl::Trainer;

use super::Watcher;

/// The environments are asked for notes a second time after this many steps. The gaps then double,
/// since asking Python's environments takes a while.
const FIRST_GAP: u64 = 10_000;

/// Gives each note once.
#[derive(Default)]
pub(super) struct Notebook {
    given: BTreeSet<String>,
    next_step: u64,
}

impl Notebook {
    pub fn note(&mut self, watcher: &mut dyn Watcher, text: &str) {
        if self.given.insert(text.to_owned()) {
            watcher.note(text);
        }
    }

    /// Passes on the trainer's notes after its first iteration, at its end, and now and then between.
    pub fn ask(&mut self, trainer: &mut Trainer, watcher: &mut dyn Watcher) {
        if trainer.steps() >= self.next_step || trainer.is_finished() {
            self.next_step = if self.next_step == 0 {
                trainer.steps() + FIRST_GAP
            } else {
                trainer.steps().saturating_mul(2)
            };
            trainer.notes().iter().for_each(|text| self.note(watcher, text));
        }
    }
}
