//! Running means and variances.

use keyfold_array::{Array, DType, Tree, where_};

use crate::real::{Real, elementwise};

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

    /// Takes in `values`, row after row. Panics unless they are complete rows.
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
        // Rows of a few channels are taken many at a time, so that the loop fills its vectors.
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

    /// Takes in `new` rows. `column` gives the mean of each of their columns, and the sum of squared
    /// distances from that mean.
    fn merge(&mut self, new: f64, column: impl Fn(usize) -> (f64, f64)) {
        let mut means = self.mean.to_vec::<f64>();
        let mut variances = self.variance.to_vec::<f64>();
        let old = self.count.item::<f64>();
        for (at, (mean, variance)) in means.iter_mut().zip(&mut variances).enumerate() {
            let (own_mean, squares) = column(at);
            [*mean, *variance] = merged([*mean, *variance, old], [own_mean, squares, new]);
        }
        self.mean = Array::from_slice(&means, [means.len()]);
        self.variance = Array::from_slice(&variances, [variances.len()]);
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
        let own_variance = (&rows - &own_mean).square().mean_axis(0);
        self.count = &self.count + rows.shape()[0];
        self.blend(own_mean, own_variance, rows.shape()[0] as f64 / &self.count);
    }

    /// As [`Self::observe`], for only the rows whose value in `flags` is above 0.
    pub(super) fn observe_present(&mut self, values: &Array, flags: &Array) {
        let width = self.mean.size();
        if self.mean.dtype() == DType::F64 {
            let values = floats(values);
            let rows = values.chunks(width).zip(floats(flags));
            let present = rows.filter(|(_, flag)| *flag > 0.0).flat_map(|(row, _)| row);
            return self.update(&Vec::from_iter(present.copied()));
        }
        let rows = values.astype(DType::F32).reshape([flags.size(), width]);
        let present = flags.reshape([flags.size(), 1]).greater(0);
        let count = present.astype(DType::F32).sum();
        let mean_of = |rows: Array| where_(&present, rows, 0).sum_axis(0) / count.maximum(1);
        // The sum is of distances from one present value, so that a constant gets no variance.
        let origin = where_(count.greater(0), where_(&present, &rows, f32::MIN).max_axis(0), 0);
        let own_mean = mean_of(&rows - &origin) + origin;
        let own_variance = mean_of((&rows - &own_mean).square());
        self.count = &self.count + &count;
        self.blend(own_mean, own_variance, count / self.count.maximum(1));
    }

    /// Takes in new rows with this mean and variance, which are the `share` of all the rows so far.
    fn blend(&mut self, mean: Array, variance: Array, share: Array) {
        // Merging is linear, so distances from the current statistics give the changes alone. In
        // `f32`, adding those changes drifts far less than computing the statistics anew.
        let zeros = self.mean.zeros_like();
        let new = [mean - &self.mean, (variance - &self.variance) * &share, share.clone()];
        let [mean_change, variance_change] = merged([zeros.clone(), zeros, 1 - share], new);
        self.mean = &self.mean + mean_change;
        self.variance = (&self.variance + variance_change).maximum(0);
    }

    /// The statistics as they are now.
    pub fn standardizer(&self) -> Standardizer {
        let [mean, scale] = elementwise([&self.mean, &self.variance], standard, standard);
        Standardizer { mean, scale }
    }

    /// As [`Self::standardizer`], with nothing in it that depends on the values' units. A value that
    /// has never varied becomes 0. If no value has varied, and the values `are_all` that a network
    /// sees, each becomes its sign, since no gradient passes a ReLU whose inputs are all 0.
    pub(super) fn unitless_standardizer(&self, are_all: bool) -> Standardizer {
        let Self { mean, variance, .. } = self;
        let [mean, scale] = match are_all {
            true => elementwise(
                [mean, variance, &greatest(variance)],
                signs_or_unitless,
                signs_or_unitless,
            ),
            false => elementwise([mean, variance], unitless, unitless),
        };
        Standardizer { mean, scale }
    }

    /// A standardizer for bytes. It keeps 0 at 0, and divides by the mean square over the mean: the value
    /// of a lit pixel if all are alike, however few they are. Standardising would make sparse
    /// channels large, and convolutions then learn much worse.
    pub(super) fn brightness_standardizer(&self) -> Standardizer {
        let [mean, scale] = elementwise([&self.mean, &self.variance], brightness, brightness);
        Standardizer { mean, scale }
    }
}

/// The mean and the variance of `old` rows together with `new` rows (Chan et al. 1979). `squares` is
/// the sum of the new rows' squared distances from their own mean.
fn merged<R: Real>([mean, variance, old]: [R; 3], [new_mean, squares, new]: [R; 3]) -> [R; 2] {
    let gap = new_mean - mean.clone();
    let total = old.clone() + new.clone();
    let between = gap.squared() * old.clone() * new.clone() / total.clone();
    [mean + gap * new / total.clone(), (variance * old + squares + between) / total]
}

// Each of these formulas gives a standardizer's mean and scale.

fn standard<R: Real>([mean, variance]: [R; 2]) -> [R; 2] {
    [mean, (variance.constant(EPSILON) + variance).root().inverse()]
}

fn unitless<R: Real>([mean, variance]: [R; 2]) -> [R; 2] {
    let scale =
        variance.if_above(LEAST_VARIANCE, variance.clone().root().inverse(), mean.constant(0.0));
    [mean, scale]
}

fn signs_or_unitless<R: Real>([mean, variance, greatest_variance]: [R; 3]) -> [R; 2] {
    let if_varied = |then, otherwise| greatest_variance.if_above(LEAST_VARIANCE, then, otherwise);
    unitless([if_varied(mean.clone(), mean.constant(0.0)), if_varied(variance, mean.squared())])
}

fn brightness<R: Real>([mean, variance]: [R; 2]) -> [R; 2] {
    let zero = mean.constant(0.0);
    [zero.clone(), mean.if_above(0.0, mean.clone() / (variance + mean.squared()), zero)]
}

/// The greatest of `variances`, in each of their places.
fn greatest(variances: &Array) -> Array {
    if variances.dtype() != DType::F64 {
        return variances.max().broadcast_to(variances.shape());
    }
    let greatest = variances.as_slice().iter().copied().fold(0.0, f64::max);
    Array::from_slice(&vec![greatest; variances.size()], variances.shape())
}

/// The values of an observation's part, read on the host.
fn floats(part: &Array) -> Vec<f32> {
    match part.dtype() {
        DType::U8 => part.as_slice::<u8>().iter().map(|&byte| byte.into()).collect(),
        DType::I32 => part.as_slice::<i32>().iter().map(|&integer| integer as f32).collect(),
        _ => part.to_vec(),
    }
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

    /// `[..., width]` values in standard deviations from the mean, within the limit.
    #[track_caller]
    pub fn apply(&self, values: &Array) -> Array {
        ((values - &self.mean) * &self.scale).clip(-Self::LIMIT, Self::LIMIT)
    }

    /// Statistics of `count` rows whose [`RunningMoments::brightness_standardizer`] it is.
    pub(super) fn brightness_moments(&self, count: f64) -> RunningMoments {
        let mean = |&scale: &f32| if scale > 0.0 { f64::from(scale).recip() } else { 0.0 };
        let means: Vec<f64> = self.scale.as_slice().iter().map(mean).collect();
        let variance = RunningMoments::of_nothing(means.len()).variance;
        let mean = Array::from_slice(&means, [means.len()]);
        RunningMoments { mean, variance, count: Array::from_slice(&[count], []) }
    }

    /// Statistics of `count` rows that give this standardizer.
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
