//! Turning gradients into new parameters.

use keyfold_array::{Array, DType, Tree, default_device, device_put, tree};

/// The length of all of a tree's elements as one vector.
pub fn global_norm<T: Tree>(gradients: &T) -> Array {
    let squares = tree::leaves(gradients).into_iter().map(|leaf| leaf.square().sum());
    squares.reduce(|sum, term| sum + term).unwrap_or_else(|| Array::zeros([])).sqrt()
}

/// `gradients`, scaled down together so that their [`global_norm`] is at most `limit`.
///
/// ```
/// # use keyfold_rl::{array::Array, optim::clip_by_global_norm};
/// let clipped = clip_by_global_norm(&[Array::from(6.0), Array::from(8.0)], 5.0);
/// assert_eq!(clipped, [Array::from(3.0), Array::from(4.0)]);
/// ```
pub fn clip_by_global_norm<T: Tree>(gradients: &T, limit: f64) -> T {
    let scale = (limit / global_norm(gradients)).minimum(1);
    tree::map(gradients, |gradient| gradient * &scale)
}

/// Adam (Kingma and Ba 2015, arXiv:1412.6980, algorithm 1), with its memory for parameters `P`.
///
/// ```
/// # use keyfold_rl::{array::Array, optim::*};
/// let x = Array::from(1.0);
/// let adam = Adam::new(AdamConfig::default(), &x);
/// let (x, _adam) = adam.update(&x, &Array::from(300.0), &Array::from(0.25));
/// assert!((x.item::<f32>() - 0.75).abs() < 1e-6);
/// ```
#[derive(Clone, Debug, Tree)]
pub struct Adam<P> {
    /// Running means of the gradients and of their squares.
    mean: P,
    mean_square: P,
    /// `1 - beta^t` for each. As running means of 1, they need no step count that could overflow.
    mean_weight: Array,
    mean_square_weight: Array,
    #[tree(static)]
    config: AdamConfig,
}

/// The constants of [`Adam`].
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct AdamConfig {
    /// The decay of the gradients' mean: 0.9.
    pub beta1: f64,
    /// The decay of their mean square: 0.999.
    pub beta2: f64,
    /// Added to the root of the mean square: 1e-8.
    pub epsilon: f64,
}

impl Default for AdamConfig {
    fn default() -> Self {
        Self { beta1: 0.9, beta2: 0.999, epsilon: 1e-8 }
    }
}

impl AdamConfig {
    /// With another `epsilon`.
    #[must_use]
    pub fn with_epsilon(self, epsilon: f64) -> Self {
        Self { epsilon, ..self }
    }
}

impl<P: Tree> Adam<P> {
    /// The optimiser before its first step on `params`.
    pub fn new(config: AdamConfig, params: &P) -> Self {
        // Half precision could not hold the means of squares.
        let zeros = || {
            tree::map(params, |param| param.zeros_like().astype(param.dtype().promote(DType::F32)))
        };
        let device = tree::leaves(params).first().map_or_else(default_device, Array::device);
        let zero = device_put(&Array::zeros([]), device);
        Self {
            mean: zeros(),
            mean_square: zeros(),
            mean_weight: zero.clone(),
            mean_square_weight: zero,
            config,
        }
    }

    /// The parameters and the optimiser after one step down `gradients`.
    #[track_caller]
    pub fn update(self, params: &P, gradients: &P, learning_rate: &Array) -> (P, Self) {
        let AdamConfig { beta1, beta2, epsilon } = self.config;
        let shapes = |tree: &P| {
            tree::leaves(tree).iter().map(|leaf| leaf.shape().to_vec()).collect::<Vec<_>>()
        };
        let [own, given, of_gradients] = [&self.mean, params, gradients].map(shapes);
        assert!(
            own == given && own == of_gradients,
            "Adam: it was made for shapes {own:?}, but has parameters {given:?} and gradients {of_gradients:?}"
        );
        let gradients = &tree::zip_map(gradients, &self.mean, |g, mean| g.astype(mean.dtype()));
        // Left alone, the means would decay into subnormal numbers, which are slow on some
        // processors. One is rounded off on a small number, and the other kept above a smaller one.
        let mean = tree::zip_map(&self.mean, gradients, |mean, g| {
            beta1 * mean + ((1.0 - beta1) * g + 1e-24) - 1e-24
        });
        let mean_square = tree::zip_map(&self.mean_square, gradients, |mean, g| {
            beta2 * mean + (g * g * (1.0 - beta2) + 1e-36)
        });
        let mean_weight = beta1 * self.mean_weight + (1.0 - beta1);
        let mean_square_weight = beta2 * self.mean_square_weight + (1.0 - beta2);

        // Both bias corrections move out of the quotient, to be computed once and not per element.
        let root = mean_square_weight.sqrt();
        let (rate, epsilon) = (learning_rate * &root / &mean_weight, epsilon * root);
        let changes = tree::zip_map(&mean, &mean_square, |mean, square| {
            mean / (square.sqrt() + &epsilon) * &rate
        });
        let params =
            tree::zip_map(params, &changes, |param, change| (param - change).astype(param.dtype()));
        (params, Self { mean, mean_square, mean_weight, mean_square_weight, config: self.config })
    }
}
