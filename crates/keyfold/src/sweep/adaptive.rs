//! `search: tpe`, which chooses each batch of trials from the ranking of all earlier trials.
//!
//! The tree-structured Parzen estimator (Bergstra et al. 2011) proposes values that are common among
//! the best trials and rare among the rest. A batch has a fixed size, and waits for all earlier
//! trials, so the trials do not depend on the number of threads or on interruptions.

use keyfold_array::Key;
use serde::{Deserialize, Serialize};
use tpe::{TpeOptimizerBuilder, histogram_estimator, parzen_estimator};

use super::Sweep;
use super::space::{Point, Space, share_of_choice};
use crate::RunError;
use crate::run::read_error;

/// A proposal may repeat a trial, or be no valid config. It is then drawn again, this many times.
const MOST_ATTEMPTS: u64 = 64;
/// The estimator may propose nothing new in a small space, so later attempts are uniformly random.
const ATTEMPTS_BY_ESTIMATOR: u64 = 16;
/// The share of the trials that count as good.
const GOOD_SHARE: f64 = 0.2;
/// A proposal is the most promising of this many draws. With the crate's default of 24, a batch's
/// trials crowd around the best early trial, and a short search does little better than chance.
const CANDIDATES: usize = 4;

/// What a sweep needs to choose its later trials.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Adaptive {
    pub space: Space,
    pub seed: u64,
    /// The number of trials in all.
    pub trials: usize,
    /// The number of trials that are chosen together.
    pub batch: usize,
}

/// The estimator's proposal, from earlier trials whose best comes first.
fn propose(space: &Space, ranked: &[&Point], key: Key) -> Point {
    let mut rng = key.into_rng();
    let mut share_along = |at: usize, choices: Option<usize>| {
        let estimator = choices.map_or_else(parzen_estimator, |_| histogram_estimator());
        let length = choices.unwrap_or(1) as f64;
        let range = tpe::range(0.0, length).expect("an axis has a length");
        let mut builder = TpeOptimizerBuilder::new();
        builder.gamma(GOOD_SHARE).candidates(CANDIDATES);
        let mut optimizer = builder.build(estimator, range).expect("the constants are valid");
        for (rank, point) in ranked.iter().enumerate() {
            optimizer.tell(point[at] * length, rank as f64).expect("the point is in the space");
        }
        let Ok(proposal) = optimizer.ask(&mut rng);
        choices.map_or(proposal, |count| share_of_choice(proposal as usize, count))
    };
    space.0.iter().enumerate().map(|(at, (_, axis))| share_along(at, axis.choices())).collect()
}

impl Sweep {
    /// Whether the sweep has yet to choose some of its trials.
    pub(super) fn lacks_trials(&self) -> bool {
        self.plan.adaptive.as_ref().is_some_and(|search| self.trials.len() < search.trials)
    }

    /// Adds the next batch of trials. Returns false if earlier trials are still training elsewhere.
    pub(super) fn add_batch(&mut self) -> Result<bool, RunError> {
        let count = self.trials.len();
        let standings = self.rank(0, &Vec::from_iter(0..count))?;
        // Another process may have chosen the batch in the meantime.
        self.read_batches()?;
        if self.trials.len() > count {
            return Ok(true);
        }
        let (Some(standings), Some(search)) = (standings, self.plan.adaptive.clone()) else {
            return Ok(false);
        };
        let points = self.points.clone();
        let ranked = Vec::from_iter(standings.iter().map(|standing| &points[standing.trial]));
        for trial in count..search.trials.min(count + search.batch) {
            self.add_proposal(&search, &ranked, trial)?;
        }
        self.write_batch(count).map(|()| true)
    }

    fn add_proposal(
        &mut self,
        Adaptive { space, seed, .. }: &Adaptive,
        ranked: &[&Point],
        trial: usize,
    ) -> Result<(), RunError> {
        let keys = Key::new(*seed).into_stream().get(trial as u64).into_stream();
        let mut refusal = None;
        for attempt in 0..2 * MOST_ATTEMPTS {
            let point = match attempt < ATTEMPTS_BY_ESTIMATOR {
                true => propose(space, ranked, keys.get(attempt)),
                false => space.random_point(keys.get(attempt)),
            };
            // A space may have fewer points than the sweep has trials.
            if attempt < MOST_ATTEMPTS && self.trials.contains(&space.overrides(&point)) {
                continue;
            }
            match self.add_point(space, point) {
                Ok(()) => return Ok(()),
                Err(error) => refusal = Some(error),
            }
        }
        let example = refusal.map_or(String::new(), |error| error.to_string());
        Err(read_error(&self.folder)(format!(
            "the search finds no valid trial; for example, {example}"
        )))
    }
}

#[cfg(test)]
mod tests {
    use super::super::space::Axis;
    use super::*;

    type Function = fn(&[f64]) -> f64;

    fn squared_distance(point: &[f64]) -> f64 {
        let best = [0.1, 0.8, 0.3, 0.95, 0.6];
        point.iter().zip(best).map(|(share, best)| (share - best).powi(2)).sum()
    }

    /// Branin's function on its usual domain. It has three minima, in a curved valley.
    fn branin(point: &[f64]) -> f64 {
        use std::f64::consts::PI;
        let (x, y) = (15.0 * point[0] - 5.0, 15.0 * point[1]);
        let valley = y - 5.1 / (4.0 * PI * PI) * x * x + 5.0 / PI * x - 6.0;
        valley.powi(2) + 10.0 * (1.0 - 1.0 / (8.0 * PI)) * x.cos() + 10.0
    }

    /// The least value that 40 trials find.
    fn least(function: Function, axes: usize, seed: u64, random_trials: usize) -> f64 {
        let axis = Axis::Range { ends: [0.0, 1.0], is_log: false, is_integer: false };
        let space = Space(vec![(String::new(), axis); axes]);
        let mut points = Vec::from_iter((0..random_trials).map(|at| space.random_trial(seed, at)));
        let mut key = Key::new(seed);
        loop {
            points.sort_by(|a, b| function(a).total_cmp(&function(b)));
            if points.len() == 40 {
                return function(&points[0]);
            }
            let ranked = Vec::from_iter(&points);
            let batch = [(); 4].map(|()| propose(&space, &ranked, key.fresh()));
            points.extend(batch);
        }
    }

    #[test]
    fn the_estimator_comes_nearer_to_a_minimum_than_as_many_random_trials() {
        for (function, axes) in [(squared_distance as Function, 5), (branin, 2)] {
            let wins =
                |&seed: &u64| least(function, axes, seed, 12) < least(function, axes, seed, 40);
            let count = (0..200).filter(wins).count();
            println!("TPE won {count} of 200 searches in {axes} dimensions");
            // Two equal methods would win 130 of 200 less than once in 50,000 tries.
            assert!(count >= 130, "{count}");
        }
    }
}
