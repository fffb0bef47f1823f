//! Choosing the windows of a batch.

use std::collections::{BinaryHeap, HashSet};

use keyfold_array::random::KeyRng;

use super::storage::Place;
use super::sum_tree::SumTree;
use super::{Handle, ReplayBuffer, ReplayError};
use crate::SettingError;

/// What [`ReplayBuffer::sample_into`] says about a batch besides its records, and the memory that
/// it works in. If it is reused, every sample after the first allocates nothing.
#[derive(Clone, Debug, Default)]
pub struct Draws {
    batch_size: usize,
    pub(super) handles: Vec<Handle>,
    pub(super) weights: Vec<f32>,
    pub(super) discounts: Vec<f32>,
    /// Whether the latest batch came from a buffer that has no discounts.
    pub(super) lacks_gamma: bool,
    /// The first and last step of each window, and the sum of its rewards.
    pub(super) firsts: Vec<Place>,
    pub(super) lasts: Vec<Place>,
    pub(super) rewards: Vec<f32>,
    searches: Vec<(usize, f64)>,
    seen: HashSet<usize>,
    /// The bits of each waiting time, which sort as the times do, with the time's slot.
    earliest: BinaryHeap<(u64, usize)>,
}

impl Draws {
    /// Makes room for batches of this size.
    pub fn new(batch_size: usize) -> Self {
        Self { batch_size, ..Self::default() }
    }

    /// The number of windows in a batch.
    pub fn batch_size(&self) -> usize {
        self.batch_size
    }

    /// As [`Sample::handles`](super::Sample::handles).
    pub fn handles(&self) -> &[Handle] {
        &self.handles
    }

    /// As [`Sample::weights`](super::Sample::weights).
    pub fn weights(&self) -> &[f32] {
        &self.weights
    }

    /// As [`Sample::discounts`](super::Sample::discounts).
    ///
    /// # Panics
    /// If the buffer was given no `gamma`.
    #[track_caller]
    pub fn discounts(&self) -> &[f32] {
        assert!(
            !self.lacks_gamma,
            "discounts: the buffer was given no gamma; build it with `ReplayConfig::gamma` or \
             `ReplayConfig::n_step`"
        );
        &self.discounts
    }
}

impl<R> ReplayBuffer<R> {
    /// Whether there is enough to draw a batch of this size.
    pub fn can_sample(&self, batch_size: usize) -> bool {
        self.check_supply(batch_size).is_ok()
    }

    pub(super) fn check_supply(&self, batch_size: usize) -> Result<(), ReplayError> {
        SettingError::check("batch_size", batch_size, 0..=1 << 24)?;
        let available = self.tree.as_ref().map_or_else(|| self.len(), SumTree::positive);
        match if self.config.distinct { batch_size.max(1) } else { 1 } {
            needed if needed > available => {
                Err(ReplayError::TooFew { needed, available, stored: self.len() })
            }
            _ => Ok(()),
        }
    }

    /// Fills `draws.firsts`. The supply has been checked.
    pub(super) fn draw(&self, mut rng: KeyRng, draws: &mut Draws) {
        let Draws { batch_size, firsts, searches, seen, earliest, .. } = draws;
        let count = *batch_size;
        let distinct = self.config.distinct;
        firsts.clear();
        seen.clear();
        if distinct {
            seen.reserve(count);
            earliest.reserve(count + 1);
        }
        // Without replacement, a repeat is drawn again, which nearly always takes a few rounds.
        for _ in 0..32 {
            self.draw_slots(&mut rng, count - firsts.len(), searches);
            let slots = searches
                .iter()
                .map(|search| search.0)
                .filter(|&slot| !distinct || seen.insert(slot));
            firsts.reserve(count - firsts.len());
            firsts.extend(slots.map(|slot| self.storage.in_slot(slot)));
            if firsts.len() == count {
                return;
            }
        }
        // Little of the mass is left. Racing all other slots, each with an exponential waiting time
        // at the rate of its mass, gives the same probabilities (Efraimidis and Spirakis 2006).
        let masses = self.tree.as_ref().map(SumTree::masses);
        for slot in 0..masses.map_or(self.len(), <[f32]>::len) {
            let mass = masses.map_or(1.0, |masses| masses[slot]);
            if mass > 0.0 && !seen.contains(&slot) {
                earliest.push(((libm::log1p(-rng.unit()).abs() / f64::from(mass)).to_bits(), slot));
                if firsts.len() + earliest.len() > count {
                    earliest.pop();
                }
            }
        }
        let drawn = firsts.len();
        firsts.extend(
            std::iter::from_fn(|| earliest.pop()).map(|(_, slot)| self.storage.in_slot(slot)),
        );
        firsts[drawn..].reverse();
    }

    /// Makes `count` independent draws.
    fn draw_slots(&self, rng: &mut KeyRng, count: usize, searches: &mut Vec<(usize, f64)>) {
        searches.clear();
        let Some(tree) = &self.tree else {
            let len = self.len() as u128;
            return searches.extend(
                (0..count).map(|_| (((u128::from(rng.next_u64()) * len) >> 64) as usize, 0.0)),
            );
        };
        let total = tree.total();
        searches.extend((0..count).map(|_| (0, rng.unit() * total)));
        tree.locate(searches);
    }
}
