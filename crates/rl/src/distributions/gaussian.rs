use std::f64::consts::LN_2;

use keyfold_array::{Array, Key, Tree, device_put, random, vmap};

/// `ln(2 pi) / 2`.
const HALF_LN_TAU: f64 = 0.918_938_533_204_672_7;

/// A vector of independent normal values, `[..., width]`, for each of a batch `[...]`.
///
/// ```
/// # use keyfold_rl::{array::prelude::*, distributions::Gaussian};
/// let gaussian = Gaussian::new(&Array::from([[1.0, 2.0]]), &Array::zeros([2]));
/// assert_eq!(gaussian.shift(&Array::from([[0.5, -1.0]])), Array::from([[1.5, 1.0]]));
/// ```
#[derive(Clone, Debug, Tree)]
pub struct Gaussian {
    mean: Array,
    log_std: Array,
}

impl Gaussian {
    /// The Gaussian with these means. The logarithms of the standard deviations broadcast to them.
    #[track_caller]
    pub fn new(mean: &Array, log_std: &Array) -> Self {
        Self { mean: mean.clone(), log_std: log_std.broadcast_to(mean.shape()) }
    }

    /// One draw each.
    pub fn sample(&self, key: Key) -> Array {
        self.shift(&random::normal_like(key, &self.mean))
    }

    /// The draws that standard normal `noise` stands for. Gradients pass through.
    #[track_caller]
    pub fn shift(&self, noise: &Array) -> Array {
        &self.mean + self.std() * noise
    }

    /// The means.
    pub fn mode(&self) -> Array {
        self.mean.clone()
    }

    /// The standard deviations.
    pub fn std(&self) -> Array {
        self.log_std.exp()
    }

    /// `[...]`: the logarithm of the density at `values`.
    #[track_caller]
    pub fn log_prob(&self, values: &Array) -> Array {
        self.log_densities(&((values - &self.mean) / self.std())).sum_axis(-1)
    }

    /// `[...]`, in nats.
    pub fn entropy(&self) -> Array {
        (&self.log_std + (0.5 + HALF_LN_TAU)).sum_axis(-1)
    }

    /// `[...]`: the Kullback-Leibler divergence KL(`self` || `other`).
    #[track_caller]
    pub fn kl(&self, other: &Self) -> Array {
        let distance = (&self.mean - &other.mean) / other.std();
        let log_ratio = &self.log_std - &other.log_std;
        (0.5 * (distance.square() + (2 * &log_ratio).expm1()) - log_ratio).sum_axis(-1)
    }

    /// The distribution of the draws' `tanh`.
    pub fn squashed(self) -> Squashed {
        Squashed { inner: self }
    }

    fn log_densities(&self, noise: &Array) -> Array {
        -0.5 * noise.square() - &self.log_std - HALF_LN_TAU
    }
}

/// A [`Gaussian`] squashed into -1 to 1 by `tanh` (Haarnoja et al. 2018, arXiv:1801.01290,
/// appendix C).
///
/// ```
/// # use keyfold_rl::{array::prelude::*, distributions::Gaussian};
/// let squashed = Gaussian::new(&Array::from([50.0]), &Array::zeros([1])).squashed();
/// let (action, log_prob) = squashed.sample_with_log_prob(Key::new(0));
/// assert!(action == Array::ones([1]) && log_prob.item::<f32>().is_finite());
/// ```
#[derive(Clone, Debug, Tree)]
pub struct Squashed {
    inner: Gaussian,
}

/// `ln(1 - tanh(x)^2)`, in a form that stays exact where `tanh` rounds to 1.
fn log_slope(x: &Array) -> Array {
    2 * (LN_2 - x - (-2 * x).softplus())
}

impl Squashed {
    /// One draw each, and the logarithms of their densities, `[...]`. Gradients pass through.
    pub fn sample_with_log_prob(&self, key: Key) -> (Array, Array) {
        self.shift_with_log_prob(&random::normal_like(key, &self.inner.mean))
    }

    /// The reparameterised sample that standard normal `noise` gives, and its log-density.
    #[track_caller]
    pub fn shift_with_log_prob(&self, noise: &Array) -> (Array, Array) {
        let raw = self.inner.shift(noise);
        (raw.tanh(), (self.inner.log_densities(noise) - log_slope(&raw)).sum_axis(-1))
    }

    /// The squashed means.
    pub fn mode(&self) -> Array {
        self.inner.mean.tanh()
    }

    /// `[...]`: the logarithm of the density at `actions`, which are strictly between -1 and 1.
    #[track_caller]
    pub fn log_prob(&self, actions: &Array) -> Array {
        let above = actions.log1p();
        let below = (-actions).log1p();
        self.inner.log_prob(&(0.5 * (&above - &below))) - (above + below).sum_axis(-1)
    }

    /// `[...]`, in nats. It has no closed form, so this sums over 257 values of the noise.
    pub fn entropy(&self) -> Array {
        let grid = device_put(&Array::linspace(-8.0, 8.0, 257), self.inner.mean.device());
        let slopes = vmap(|noise: Array| log_slope(&self.inner.shift(&noise)).sum_axis(-1));
        let weights = (-0.5 * grid.square()).softmax(0);
        self.inner.entropy() + (slopes(grid).moveaxis(0, -1) * weights).sum_axis(-1)
    }

    /// `[...]`: KL(`self` || `other`), which squashing leaves as it was.
    #[track_caller]
    pub fn kl(&self, other: &Self) -> Array {
        self.inner.kl(&other.inner)
    }
}
