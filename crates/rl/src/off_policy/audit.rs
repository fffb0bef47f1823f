//! Checking that a goal rule gives the rewards that an environment really pays.

use std::collections::BTreeMap;

use keyfold_array::Array;

use crate::SettingError;

/// The steps that are judged in one call.
const BATCH: usize = 256;
/// The most rewards that are counted each for itself. Dense rewards share one further count.
const MOST_OUTCOMES: usize = 32;
/// Rounding may tip a step that is on the edge of a goal, but hardly this many, and most of a kind.
const LEAST_WRONG: u64 = 3;

/// Compares every step's reward with the rule's, and counts the two by their outcome. A sparse
/// reward is nearly always the same, so its rare values would be lost in a single count.
#[derive(Clone, Debug, Default)]
pub(super) struct Audit {
    /// The achieved goals, desired goals and rewards of the steps that have yet to be judged.
    waiting: [Vec<Array>; 3],
    waiting_steps: usize,
    /// By the bits of the reward that was paid, and of the one that was due.
    tallies: [BTreeMap<Option<u32>, Tally>; 2],
    /// The greatest magnitude of any reward that was due.
    largest: f32,
}

#[derive(Clone, Copy, Debug, Default)]
struct Tally {
    steps: u64,
    wrong: u64,
}

impl Audit {
    /// Returns whether enough steps are waiting to be judged.
    pub fn add(&mut self, [achieved, desired]: [&Array; 2], rewards: &Array) -> bool {
        for (waiting, rows) in self.waiting.iter_mut().zip([achieved, desired, rewards]) {
            waiting.push(rows.clone());
        }
        self.waiting_steps += rewards.size();
        self.waiting_steps >= BATCH
    }

    pub fn take_waiting(&mut self) -> Option<[Array; 3]> {
        let steps = std::mem::take(&mut self.waiting_steps);
        let joined = |parts: Vec<Array>| {
            let bytes = Vec::from_iter(parts.iter().flat_map(Array::as_bytes).copied());
            Array::from_bytes(&bytes, [&[steps], &parts[0].shape()[1..]].concat(), parts[0].dtype())
        };
        (steps > 0).then(|| std::mem::take(&mut self.waiting).map(joined))
    }

    pub fn has_compared(&self) -> bool {
        !self.tallies[0].is_empty()
    }

    /// Refuses the rule once most steps of some outcome have not `paid` what was `due`.
    pub fn compare(&mut self, paid: &[f32], due: &[f32]) -> Result<(), SettingError> {
        self.largest = due.iter().fold(self.largest, |largest, due| largest.max(due.abs()));
        for (&paid, &due) in paid.iter().zip(due) {
            let is_wrong = (paid - due).abs() > 1e-3 * self.largest;
            for (tallies, reward) in self.tallies.iter_mut().zip([paid, due]) {
                // Adding 0 turns -0 into 0.
                let own = Some((reward + 0.0).to_bits());
                let has_room = tallies.len() < MOST_OUTCOMES || tallies.contains_key(&own);
                let tally = tallies.entry(own.filter(|_| has_room)).or_default();
                tally.steps += 1;
                tally.wrong += u64::from(is_wrong);
                if is_wrong && tally.wrong >= LEAST_WRONG && 2 * tally.wrong > tally.steps {
                    let problem = format!(
                        "cannot tell what other goals would earn: a step paid {paid}, but its own \
                         goals give {due}. A wrapper that changes rewards needs its own \
                         `compute_reward`"
                    );
                    return Err(SettingError::new("hindsight", problem));
                }
            }
        }
        Ok(())
    }
}
