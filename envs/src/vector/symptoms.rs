//! Signs that environments will teach an agent nothing.

use super::VecEnv;
use super::group::Results;
use crate::bounds::Outlier;
use crate::{Agents, Space};

/// Observations are compared with their bounds once in this many steps. It is a prime, so that it
/// does not keep falling on the same step of an episode.
const BOUNDS_EVERY: u64 = 251;
/// The observations of this many first steps are all compared with their bounds.
const BOUNDS_AT_FIRST: u64 = 32;

/// What the steps since the environments were made have shown.
#[derive(Default)]
pub(super) struct Symptoms {
    steps: u64,
    /// The first observation, with its mask.
    first: Option<(Vec<u8>, Vec<bool>)>,
    have_varied: bool,
    have_paid: bool,
    outlier: Option<Outlier>,
}

impl Symptoms {
    /// Records the results of step number `step`.
    #[inline]
    pub fn watch(
        &mut self,
        Results { next, current, rewards, .. }: &Results,
        agents: Option<&Agents>,
        space: &Space,
        step: u64,
    ) {
        let mut envs = 0..rewards.len();
        self.steps += envs.len() as u64;
        self.have_paid = self.have_paid || rewards.iter().any(|&reward| reward != 0.0);
        // The rewards of opponents cancel in their mean.
        if let Some(agents) = agents.filter(|_| !self.have_paid) {
            let is_paid = |row| (0..agents.count()).any(|agent| agents.reward(row, agent) != 0.0);
            self.have_paid = envs.clone().any(|env| is_paid(next.observation(env)));
        }
        if !self.have_varied {
            let first = || (next.observation(0).into(), next.mask(0).into());
            let (observation, mask) = self.first.get_or_insert_with(first);
            self.have_varied = [next, current].into_iter().any(|rows| {
                envs.clone()
                    .any(|env| rows.observation(env) != *observation || rows.mask(env) != *mask)
            });
        }
        if self.outlier.is_none() && (step < BOUNDS_AT_FIRST || step.is_multiple_of(BOUNDS_EVERY)) {
            self.outlier =
                envs.find_map(|env| Outlier::among(agents, space, next.observation(env), 1.0));
        }
    }

    /// Records the steps of array environments, of which the host sees only the episodes' returns.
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

    /// As [`Self::notes`], for a caller that checks the bounds itself.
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
        notes.extend(self.with_batch(|batch| Ok(batch.notes())).unwrap_or_default());
        notes
    }

    /// As [`BatchEnv::unrestored`](crate::BatchEnv::unrestored).
    pub fn unrestored(&self) -> Vec<String> {
        self.own.as_ref().map(|own| own.batch.inner.unrestored()).unwrap_or_default()
    }
}
