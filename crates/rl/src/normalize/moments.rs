//! Running means and variances.

use keyfold_array::{Array, DType, Tree, where_};

/// Added to a variance before its root is taken.
const EPSILON: f64 = 1e-8;
/// Under `auto`, a value whose variance is lower is constant. What varies less is rounding error.
const LEAST_VARIANCE: f64 = 1e-28;
const BYTES_AT_ONCE: usize = 256;

/// The mean and variance of all the rows seen so far, merged batch by batch.
///
/// ```
/// # use keyfold_rl::{array::Array, normalize::RunningMoments};
/// let mut moments = RunningMoments::new(1, 0.0);
/// moments.update(&[8.0f32, 12.0]);
/// assert_eq!(moments.standardizer().apply(&Array::from([14.0])), Array::from([2.0]));
/// ```
#[derive(Clone, Debug, Tree)]
#[non_exhaustive]
pub struct RunningMoments {
    /// `f64[width]`.
    pub mean: Array,
    /// `f64[width]`: the population variance.
    pub variance: Array,
    /// `f64[]`: the number of rows.
    pub count: Array,
}

impl RunningMoments {
    /// Mean 0 and variance 1, as if from `count` rows of `width` values.
    pub fn new(width: usize, count: f64) -> Self {
        let [mean, variance] =
            [0.0, 1.0].map(|value: f64| Array::from_slice(&vec![value; width], [width]));
        Self { mean, variance, count: Array::from_slice(&[count], []) }
    }

    /// Before any row, with no guess.
    pub(super) fn of_nothing(width: usize) -> Self {
        let guess = Self::new(width, 0.0);
        Self { variance: guess.mean.clone(), ..guess }
    }

    /// Takes in `values`, row after row. Panics unless they are whole rows.
    #[track_caller]
    pub fn update<T: Copy + Into<f64>>(&mut self, values: &[T]) {
        let width = self.mean.size();
        assert!(
            values.len().is_multiple_of(width),
            "update: {} values are no rows of {width}",
            values.len()
        );
        if values.is_empty() {
            return;
        }
        let rows = (values.len() / width) as f64;
        self.merge(rows, |at| {
            let column = || values[at..].iter().step_by(width).map(|&value| value.into());
            let mean = column().sum::<f64>() / rows;
            (mean, column().map(|value: f64| (value - mean) * (value - mean)).sum())
        });
    }

    /// As [`Self::update`] for the bytes of images. Their sums are exact, so one pass will do.
    fn update_with_bytes(&mut self, bytes: &[u8]) {
        let width = self.mean.size();
        // Rows of a few channels are taken many at a time, so that the loop is over whole vectors.
        let block = width * (BYTES_AT_ONCE / width).max(1);
        let mut sums = vec![0u64; block];
        let mut squares = vec![0u64; block];
        for bytes in bytes.chunks(block) {
            for ((sum, square), &byte) in sums.iter_mut().zip(&mut squares).zip(bytes) {
                *sum += u64::from(byte);
                *square += u64::from(u16::from(byte) * u16::from(byte));
            }
        }
        let rows = (bytes.len() / width) as u128;
        self.merge(rows as f64, |at| {
            let [sum, square] = [&sums, &squares]
                .map(|all| u128::from(all[at..].iter().step_by(width).sum::<u64>()));
            (sum as f64 / rows as f64, (rows * square - sum * sum) as f64 / rows as f64)
        });
    }

    /// Takes in `new` rows, for each column of which `column` gives the mean and the sum of squared
    /// distances from that.
    fn merge(&mut self, new: f64, column: impl Fn(usize) -> (f64, f64)) {
        let mut means = self.mean.to_vec::<f64>();
        let mut variances = self.variance.to_vec::<f64>();
        let old = self.count.item::<f64>();
        for (at, (mean, variance)) in means.iter_mut().zip(&mut variances).enumerate() {
            let (own_mean, squares) = column(at);
            let gap = own_mean - *mean;
            *variance =
                (*variance * old + squares + gap * gap * old * new / (old + new)) / (old + new);
            *mean += gap * new / (old + new);
        }
        [self.mean, self.variance] =
            [means, variances].map(|values| Array::from_slice(&values, [values.len()]));
        self.count = Array::from_slice(&[old + new], []);
    }

    /// As [`Self::update`] for an array, and as array code if the statistics are `f32`.
    pub(super) fn observe(&mut self, values: &Array, is_auto: bool) {
        if self.mean.dtype() == DType::F64 {
            return match values.dtype() {
                DType::U8 => self.update_with_bytes(values.as_slice()),
                _ => self.update(values.as_slice::<f32>()),
            };
        }
        let rows =
            values.astype(DType::F32).reshape([values.size() / self.mean.size(), self.mean.size()]);
        // A sum of equal values is rounded, which would give a constant a variance.
        let own_mean = match is_auto {
            true => rows.get(0) + (&rows - rows.get(0)).mean_axis(0),
            false => rows.mean_axis(0),
        };
        let (own_variance, gap) =
            ((&rows - &own_mean).square().mean_axis(0), own_mean - &self.mean);
        self.count = &self.count + rows.shape()[0];
        let share = rows.shape()[0] as f64 / &self.count;
        self.mean = &self.mean + &gap * &share;
        self.variance =
            (1 - &share) * (&self.variance + &share * gap.square()) + share * own_variance;
    }

    /// The statistics as they are now.
    pub fn standardizer(&self) -> Standardizer {
        if self.mean.dtype() == DType::F32 {
            return Standardizer::new(self.mean.clone(), 1 / (&self.variance + EPSILON).sqrt());
        }
        let scale = narrowed(&self.variance, |variance| (variance + EPSILON).sqrt().recip());
        Standardizer::new(narrowed(&self.mean, |mean| mean), scale)
    }

    /// As [`Self::standardizer`], with nothing in it that depends on the values' units. A value that
    /// has never varied becomes 0. But if none has, and they `are_all` that a network sees, each
    /// becomes its sign, since no gradient passes a ReLU whose inputs are all 0.
    pub(super) fn unitless_standardizer(&self, are_all: bool) -> Standardizer {
        if self.mean.dtype() == DType::F32 {
            let is_blank = self.variance.max().less_equal(LEAST_VARIANCE) & Array::from(are_all);
            let square = where_(&is_blank, self.mean.square(), &self.variance);
            let scale = where_(square.greater(LEAST_VARIANCE), 1 / square.sqrt(), 0);
            return Standardizer::new(where_(is_blank, 0, &self.mean), scale);
        }
        let scale = |square: f64| if square > LEAST_VARIANCE { square.sqrt().recip() } else { 0.0 };
        if are_all && self.variance.as_slice::<f64>().iter().all(|&it| it <= LEAST_VARIANCE) {
            return Standardizer::new(
                narrowed(&self.mean, |_| 0.0),
                narrowed(&self.mean, |mean| scale(mean * mean)),
            );
        }
        Standardizer::new(narrowed(&self.mean, |mean| mean), narrowed(&self.variance, scale))
    }

    /// For bytes: what keeps 0 at 0, and divides by the mean square over the mean. That is the value
    /// of a lit pixel if all are alike, however few they are. Standardising would make sparse
    /// channels large, and convolutions then learn much worse.
    pub(super) fn brightness_standardizer(&self) -> Standardizer {
        if self.mean.dtype() == DType::F32 {
            let scale = &self.mean / (&self.variance + self.mean.square());
            return Standardizer::new(scale.zeros_like(), where_(self.mean.greater(0), scale, 0));
        }
        // A GPU may have no arithmetic of `f64`.
        let scale = |(&mean, &variance): (&f64, &f64)| match mean > 0.0 {
            true => (mean / (variance + mean * mean)) as f32,
            false => 0.0,
        };
        let scales = self.mean.as_slice().iter().zip(self.variance.as_slice()).map(scale);
        Standardizer::new(narrowed(&self.mean, |_| 0.0), Array::from(Vec::from_iter(scales)))
    }
}

/// `f64` values as `f32`, after a function `of` each.
fn narrowed(values: &Array, of: impl Fn(f64) -> f64) -> Array {
    Array::from(Vec::from_iter(values.as_slice().iter().map(|&value| of(value) as f32)))
}

/// Frozen statistics.
#[derive(Clone, Debug, Tree)]
#[non_exhaustive]
pub struct Standardizer {
    /// `f32[width]`.
    pub mean: Array,
    /// `f32[width]`: 1 over the standard deviation.
    pub scale: Array,
}

impl Standardizer {
    /// The bound on a normalised value.
    pub const LIMIT: f64 = 10.0;

    /// With statistics from elsewhere.
    pub fn new(mean: Array, scale: Array) -> Self {
        Self { mean, scale }
    }

    /// `[..., width]` values as deviations from the mean, within the limit.
    #[track_caller]
    pub fn apply(&self, values: &Array) -> Array {
        ((values - &self.mean) * &self.scale).clip(-Self::LIMIT, Self::LIMIT)
    }

    /// Statistics of `count` rows whose [`RunningMoments::brightness_standardizer`] it is.
    pub(super) fn brightness_moments(&self, count: f64) -> RunningMoments {
        let mean = |&scale: &f32| if scale > 0.0 { f64::from(scale).recip() } else { 0.0 };
        let means: Vec<f64> = self.scale.as_slice().iter().map(mean).collect();
        let variance = RunningMoments::of_nothing(means.len()).variance;
        let [mean, count] =
            [Array::from_slice(&means, [means.len()]), Array::from_slice(&[count], [])];
        RunningMoments { mean, variance, count }
    }

    /// Statistics of `count` rows that give it.
    pub(super) fn moments(&self, count: f64, is_auto: bool) -> RunningMoments {
        let widened = |values: &Array, of: &dyn Fn(f64) -> f64| {
            let values: Vec<f64> =
                values.as_slice::<f32>().iter().map(|&it| of(it.into())).collect();
            Array::from_slice(&values, [values.len()])
        };
        let epsilon = if is_auto { 0.0 } else { EPSILON };
        let variance = |scale: f64| match scale > 0.0 {
            true => ((scale * scale).recip() - epsilon).max(0.0),
            false => 0.0,
        };
        RunningMoments {
            mean: widened(&self.mean, &|mean| mean),
            variance: widened(&self.scale, &variance),
            count: Array::from_slice(&[count], []),
        }
    }
}
