//! Checking that a goal rule gives the rewards that an environment really pays.

use std::collections::BTreeMap;

use keyfold_array::Array;

use crate::SettingError;

/// The steps that are judged in one call.
const BATCH: usize = 256;
/// The most outcomes that are counted. Dense rewards would have one for each step.
const MOST_OUTCOMES: usize = 64;
/// Rounding may tip a step that is on the edge of a goal, but hardly this many, and most of a kind.
const LEAST_WRONG: u64 = 3;

/// Compares every step's reward with the rule's, and counts the two by their outcome. A sparse
/// reward is nearly always the same, so its rare values would be lost in a single count.
#[derive(Clone, Debug, Default)]
pub(super) struct Audit {
    /// The achieved goals, desired goals and rewards of the steps that have yet to be judged.
    waiting: [Vec<Array>; 3],
    waiting_steps: usize,
    tallies: BTreeMap<Outcome, Tally>,
    /// The greatest magnitude of any reward that was due.
    largest: f32,
}

/// A kind of step: any, or one whose reward has these bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Outcome {
    Any,
    Paid(u32),
    Due(u32),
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
        !self.tallies.is_empty()
    }

    /// Refuses the rule once most steps of some outcome have not `paid` what was `due`.
    pub fn compare(&mut self, paid: &[f32], due: &[f32]) -> Result<(), SettingError> {
        self.largest = due.iter().fold(self.largest, |largest, due| largest.max(due.abs()));
        for (&paid, &due) in paid.iter().zip(due) {
            let is_wrong = (paid - due).abs() > 1e-3 * self.largest;
            // Adding 0 turns -0 into 0.
            let outcomes = [
                Outcome::Any,
                Outcome::Paid((paid + 0.0).to_bits()),
                Outcome::Due((due + 0.0).to_bits()),
            ];
            for outcome in outcomes {
                if self.tallies.len() >= MOST_OUTCOMES && !self.tallies.contains_key(&outcome) {
                    continue;
                }
                let tally = self.tallies.entry(outcome).or_default();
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
