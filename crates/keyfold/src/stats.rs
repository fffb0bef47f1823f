//! Statistics for few runs (Agarwal et al. 2021, arXiv:2108.13264), as in rliable.

use keyfold_array::Key;
use keyfold_array::random::KeyRng;
use serde::Serialize;

/// The scores of several runs on each of one or more tasks.
///
/// ```
/// # use keyfold::{prelude::Key, stats::Scores};
/// let scores = Scores::new([vec![0.0, 4.0, 6.0, 100.0]]);
/// let iqm = scores.estimate(Key::new(0), 2000, Scores::iqm);
/// assert!(iqm.value == 5.0 && iqm.low < 5.0 && iqm.high > 5.0);
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct Scores {
    /// Each task's scores, in rising order.
    tasks: Vec<Vec<f64>>,
}

/// A statistic with its 95% interval.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Estimate {
    /// The statistic of the scores themselves.
    pub value: f64,
    /// The 2.5th percentile over resamples.
    pub low: f64,
    /// The 97.5th percentile over resamples.
    pub high: f64,
}

fn mean(values: impl ExactSizeIterator<Item = f64>) -> f64 {
    let count = values.len() as f64;
    values.sum::<f64>() / count
}

fn sorted(mut values: Vec<f64>) -> Vec<f64> {
    values.sort_by(f64::total_cmp);
    values
}

/// The quantile of `sorted`, interpolated between its two nearest values.
fn quantile(sorted: &[f64], share: f64) -> f64 {
    let position = share * (sorted.len() - 1) as f64;
    let below = sorted[position.floor() as usize];
    let above = sorted[position.ceil() as usize];
    below + (above - below) * position.fract()
}

impl Scores {
    /// Takes each task's scores. Panics if there is no task, or a task has no score.
    #[track_caller]
    pub fn new(tasks: impl IntoIterator<Item = Vec<f64>>) -> Self {
        let tasks: Vec<Vec<f64>> = tasks.into_iter().map(sorted).collect();
        assert!(
            !tasks.is_empty() && !tasks.iter().any(Vec::is_empty),
            "Scores::new: each task needs a score"
        );
        Self { tasks }
    }

    fn task_means(&self) -> impl ExactSizeIterator<Item = f64> {
        self.tasks.iter().map(|scores| mean(scores.iter().copied()))
    }

    /// The mean of the middle half of all the scores: a quarter, rounded down, goes at each end.
    pub fn iqm(&self) -> f64 {
        let all = sorted(self.tasks.concat());
        mean(all[all.len() / 4..all.len() - all.len() / 4].iter().copied())
    }

    /// The mean of the tasks' means.
    pub fn mean(&self) -> f64 {
        mean(self.task_means())
    }

    /// The median of the tasks' means.
    pub fn median(&self) -> f64 {
        quantile(&sorted(self.task_means().collect()), 0.5)
    }

    /// The median of all the scores, which says more than [`Self::median`] about a single task.
    pub fn median_run(&self) -> f64 {
        quantile(&sorted(self.tasks.concat()), 0.5)
    }

    /// How far the scores fall short of `threshold`, on average.
    pub fn optimality_gap(&self, threshold: f64) -> f64 {
        mean(self.tasks.concat().into_iter().map(|score| (threshold - score).max(0.0)))
    }

    /// The share of runs that score above `threshold`, as a mean over the tasks: one point of a
    /// performance profile.
    pub fn share_above(&self, threshold: f64) -> f64 {
        mean(self.tasks.iter().map(|scores| {
            1.0 - scores.partition_point(|&score| score <= threshold) as f64 / scores.len() as f64
        }))
    }

    /// The probability that a run scores above a run of `other` on a random task. A tie counts as a
    /// half. Panics unless both have as many tasks.
    #[track_caller]
    pub fn probability_of_improvement(&self, other: &Self) -> f64 {
        assert_eq!(
            self.tasks.len(),
            other.tasks.len(),
            "probability_of_improvement: the numbers of tasks differ"
        );
        mean(self.tasks.iter().zip(&other.tasks).map(|(ours, theirs)| {
            let halves = |&score: &f64| {
                theirs.partition_point(|&x| x < score) + theirs.partition_point(|&x| x <= score)
            };
            ours.iter().map(halves).sum::<usize>() as f64 / (2 * ours.len() * theirs.len()) as f64
        }))
    }

    /// `statistic`, with a percentile interval from `resamples` draws of each task's runs.
    pub fn estimate(
        &self,
        key: Key,
        resamples: usize,
        statistic: impl Fn(&Self) -> f64,
    ) -> Estimate {
        bootstrap(statistic(self), key, resamples, |rng| statistic(&self.resample(rng)))
    }

    /// [`Self::probability_of_improvement`], with an interval from resampling both sides.
    #[track_caller]
    pub fn estimate_improvement(&self, other: &Self, key: Key, resamples: usize) -> Estimate {
        let resampled =
            |rng: &mut KeyRng| self.resample(rng).probability_of_improvement(&other.resample(rng));
        bootstrap(self.probability_of_improvement(other), key, resamples, resampled)
    }

    /// Counting how often each score is drawn keeps them in order.
    fn resample(&self, rng: &mut KeyRng) -> Self {
        let redraw = |scores: &Vec<f64>| {
            let mut counts = vec![0; scores.len()];
            (0..scores.len()).for_each(|_| counts[rng.below(scores.len())] += 1);
            scores
                .iter()
                .zip(counts)
                .flat_map(|(&score, count)| std::iter::repeat_n(score, count))
                .collect()
        };
        Self { tasks: self.tasks.iter().map(redraw).collect() }
    }
}

fn bootstrap(
    value: f64,
    key: Key,
    resamples: usize,
    draw: impl Fn(&mut KeyRng) -> f64,
) -> Estimate {
    let mut rng = key.into_rng();
    let draws = sorted((0..resamples.max(1)).map(|_| draw(&mut rng)).collect());
    Estimate { value, low: quantile(&draws, 0.025), high: quantile(&draws, 0.975) }
}
