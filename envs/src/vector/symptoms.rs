//! Signs that environments will teach an agent nothing.

use super::VecEnv;
use super::group::{Batch, guarded};
use crate::Space;
use crate::bounds::Outlier;

/// Observations are compared with their bounds once in this many steps. It is a prime, so that it
/// does not keep falling on the same step of an episode.
const BOUNDS_EVERY: u64 = 251;
/// So are those of this many first steps.
const BOUNDS_AT_FIRST: u64 = 32;

/// What the steps since the environments were made have shown.
#[derive(Default)]
pub(super) struct Symptoms {
    steps: u64,
    /// The first observation, for as long as all others have been the same.
    first: Option<Vec<u8>>,
    have_varied: bool,
    have_paid: bool,
    outlier: Option<Outlier>,
}

impl Symptoms {
    /// Takes in the results of step number `turn`.
    #[inline]
    pub fn watch(&mut self, batch: &Batch, space: &Space, turn: u64) {
        let count = batch.rewards.len();
        self.steps += count as u64;
        self.have_paid = self.have_paid || batch.rewards.iter().any(|&reward| reward != 0.0);
        let size = batch.next_observations.len() / count;
        let rows = || {
            [&batch.next_observations, &batch.observations]
                .into_iter()
                .flat_map(|all| all.chunks(size))
        };
        if !self.have_varied {
            self.have_varied =
                rows().any(|row| row != self.first.get_or_insert_with(|| row.into()));
        }
        if self.outlier.is_none() && (turn < BOUNDS_AT_FIRST || turn.is_multiple_of(BOUNDS_EVERY)) {
            self.outlier = rows().take(count).find_map(|row| Outlier::find(space, row, 1.0));
        }
    }

    /// Takes in the steps of array environments, of which the host sees only the episodes' returns.
    pub fn watch_returns(&mut self, returns: &[f32], lengths: &[i32]) {
        self.have_varied = true;
        self.steps += lengths.iter().map(|&length| length as u64).sum::<u64>();
        self.have_paid = self.have_paid || returns.iter().any(|&total| total != 0.0);
    }
}

impl VecEnv {
    /// What the environments have shown that may keep an agent from learning, in sentences for the
    /// user. Observations and rewards that never change count only after `enough` steps.
    ///
    /// ```
    /// # use keyfold_envs::{*, array::*};
    /// let blind = EnvFactory::new(|| Ok(Hide::new(CartPole::v1(), &[0, 1, 2, 3])));
    /// let mut envs = VecEnv::new(&blind, 1, Key::new(0))?;
    /// envs.step(&Array::from([1]))?;
    /// assert!(envs.notes(1)[0].starts_with("every observation"));
    /// # Ok::<(), VecEnvError>(())
    /// ```
    pub fn notes(&mut self, enough: u64) -> Vec<String> {
        let outlier = self.symptoms.outlier.as_ref();
        let outlier = outlier.map(|it| format!("an observation is far outside its space: {it}"));
        outlier.into_iter().chain(self.notes_within_bounds(enough)).collect()
    }

    /// The same, for a caller that checks the bounds itself.
    pub(crate) fn notes_within_bounds(&mut self, enough: u64) -> Vec<String> {
        let Symptoms { steps, have_varied, have_paid, .. } = &self.symptoms;
        let mut notes = Vec::new();
        if *steps >= enough && !have_varied {
            notes.push(
                "every observation so far has been the same (constant), so the agent cannot tell \
                 states apart; check that `step` returns the new state"
                    .into(),
            );
        }
        if *steps >= enough && !have_paid {
            notes.push(
                "every reward so far has been 0, so the agent has nothing to learn from; if rewards \
                 are only rare, it may need more steps, easier starts or `hindsight`"
                    .into(),
            );
        }
        if let Some(mut shared) = self.own.shared() {
            notes.extend(guarded(|| Ok(shared.batch.notes())).unwrap_or_default());
        }
        notes
    }

    /// As [`BatchEnv::unrestored`](crate::BatchEnv::unrestored).
    pub fn unrestored(&self) -> Vec<String> {
        self.own.shared().map(|shared| shared.batch.unrestored()).unwrap_or_default()
    }
}
