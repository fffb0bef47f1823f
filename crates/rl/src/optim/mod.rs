//! Turning gradients into new parameters.

mod config;

use keyfold_array::tree::{Kind, OptimizerState};
use keyfold_array::{
    Array, DType, Tree, default_device, device_put, tree, value_and_grad_with_aux,
};

pub use self::config::{AdamConfig, MuonConfig, OptimizerConfig, RmsPropConfig, SgdConfig};
use crate::Coefficient;

/// Muon is meant for hidden layers, so it leaves thinner matrices, such as most heads, to Adam.
const LEAST_SIDE_FOR_MUON: usize = 16;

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

/// `targets`, moved the share `tau` of the way to `params`.
///
/// ```
/// # use keyfold_rl::{array::Array, optim::polyak};
/// assert_eq!(polyak(&Array::from(0.0), &Array::from(8.0), 0.25), Array::from(2.0));
/// ```
#[track_caller]
pub fn polyak<T: Tree>(targets: &T, params: &T, tau: impl Into<Coefficient>) -> T {
    let tau = tau.into();
    tree::zip_map(targets, params, |target, param| target * tau.complement() + param * tau.clone())
}

/// An optimiser with its state for parameters `P`.
///
/// ```
/// # use keyfold_rl::{array::Array, optim::*};
/// let x = Array::from(1.0);
/// let adam = Optimizer::new(OptimizerConfig::default(), &x);
/// let (x, _adam) = adam.update(&x, &Array::from(300.0), &Array::from(0.25));
/// assert!((x.item::<f32>() - 0.75).abs() < 1e-6);
/// ```
#[derive(Clone, Debug, Tree)]
pub struct Optimizer<P> {
    /// Running means of the gradients and of their squares, where the rule needs them.
    mean: OptimizerState<Option<P>>,
    mean_square: OptimizerState<Option<P>>,
    /// Adam's `1 - beta^t` for each. As running means of 1, they need no count that could
    /// overflow.
    #[tree(rename = "weights")]
    bias_corrections: [Array; 2],
    #[tree(static)]
    config: OptimizerConfig,
    #[tree(static)]
    max_grad_norm: Option<f64>,
}

/// What [`Optimizer::descend`] found before its step.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Descent<A> {
    /// The loss: a scalar.
    pub loss: Array,
    /// What else its function returned.
    pub aux: A,
    /// The length of its gradient, before any clipping.
    pub grad_norm: Array,
}

/// Half precision could not hold the means of squares.
fn widened(array: &Array) -> Array {
    array.astype(array.dtype().promote(DType::F32))
}

impl<P: Tree> Optimizer<P> {
    /// The optimiser before its first step on `params`.
    pub fn new(config: OptimizerConfig, params: &P) -> Self {
        let needs = match config {
            OptimizerConfig::Adam(_) | OptimizerConfig::Muon(_) => [true, true],
            OptimizerConfig::RmsProp(config) => [config.centered, true],
            OptimizerConfig::Sgd(config) => [config.momentum > 0.0, false],
        };
        let zeros = || tree::map(params, |param| widened(&param.zeros_like()));
        let [mean, mean_square] = needs.map(|is_needed| OptimizerState(is_needed.then(zeros)));
        let device = tree::leaves(params).first().map_or_else(default_device, Array::device);
        let bias_corrections = [(); 2].map(|()| device_put(&Array::zeros([]), device));
        Self { mean, mean_square, bias_corrections, config, max_grad_norm: None }
    }

    /// Has each gradient go through [`clip_by_global_norm`] first, if there is a limit.
    #[must_use]
    pub fn with_max_grad_norm(self, max_grad_norm: Option<f64>) -> Self {
        Self { max_grad_norm, ..self }
    }

    /// Takes `params` one step down the gradient of `loss`, which gets them in
    /// [training](crate::nn::Body::train). They keep the running statistics that it leaves.
    ///
    /// ```
    /// # use keyfold_rl::{array::Array, optim::*};
    /// let mut x = Array::from(3.0);
    /// let mut sgd = Optimizer::new(OptimizerConfig::Sgd(SgdConfig::default()), &x);
    /// let descent = sgd.descend(&mut x, &Array::from(0.25), |x| (x.square(), ()));
    /// assert_eq!([descent.loss, x], [Array::from(9.0), Array::from(1.5)]);
    /// ```
    #[track_caller]
    pub fn descend<A: Tree>(
        &mut self,
        params: &mut P,
        learning_rate: &Array,
        loss: impl Fn(&mut P) -> (Array, A),
    ) -> Descent<A> {
        let with_statistics = |mut params: P| {
            let (loss, aux) = loss(&mut params);
            (loss, (aux, tree::leaves_of(&params, Kind::Running)))
        };
        let ((loss, (aux, statistics)), gradients) =
            value_and_grad_with_aux(with_statistics)(tree::map(params, Array::clone));
        *params = with_running(&self.step(params, &gradients, learning_rate), statistics);
        Descent { loss, aux, grad_norm: global_norm(&gradients) }
    }

    /// The parameters and the optimiser after one step down `gradients`. Panics if the optimiser was
    /// made for other shapes.
    #[track_caller]
    pub fn update(mut self, params: &P, gradients: &P, learning_rate: &Array) -> (P, Self) {
        let stepped = self.step(params, gradients, learning_rate);
        (with_running(&stepped, tree::leaves_of(params, Kind::Running)), self)
    }

    #[track_caller]
    fn step(&mut self, params: &P, gradients: &P, learning_rate: &Array) -> P {
        let shapes = |tree: &P| {
            tree::leaves(tree).iter().map(|leaf| leaf.shape().to_vec()).collect::<Vec<_>>()
        };
        let own = self.mean.as_ref().or(self.mean_square.as_ref()).unwrap_or(params);
        let [own, given, of_gradients] = [own, params, gradients].map(shapes);
        assert!(
            own == given && own == of_gradients,
            "Optimizer: it was made for shapes {own:?}, but has parameters {given:?} and \
             gradients {of_gradients:?}"
        );
        let mut gradients = tree::map(gradients, widened);
        if let Some(limit) = self.max_grad_norm {
            gradients = clip_by_global_norm(&gradients, limit);
        }
        let changes = match self.config {
            OptimizerConfig::Adam(config) => self.adam(config, params, &gradients, learning_rate),
            OptimizerConfig::RmsProp(config) => self.rmsprop(config, &gradients, learning_rate),
            OptimizerConfig::Sgd(config) => self.sgd(config, gradients, learning_rate),
            OptimizerConfig::Muon(config) => self.muon(config, params, &gradients, learning_rate),
        };
        tree::zip_map(params, &changes, |param, change| (param - change).astype(param.dtype()))
    }

    fn adam(&mut self, config: AdamConfig, params: &P, gradients: &P, rate: &Array) -> P {
        let AdamConfig { beta1, beta2, epsilon, weight_decay } = config;
        let mean = update_mean(&mut self.mean, gradients, beta1, 1.0 - beta1);
        let mean_square = update_mean_square(&mut self.mean_square, gradients, beta2);
        let [first, second] = &self.bias_corrections;
        self.bias_corrections = [beta1 * first + (1.0 - beta1), beta2 * second + (1.0 - beta2)];

        // Both bias corrections move out of the quotient, to be computed once and not per element.
        let root = self.bias_corrections[1].sqrt();
        let step = rate * &root / &self.bias_corrections[0];
        let epsilon = epsilon * root;
        let changes = tree::zip_map(mean, mean_square, |mean, square| {
            mean / (square.sqrt() + &epsilon) * &step
        });
        if weight_decay == 0.0 {
            return changes;
        }
        tree::zip_map(&changes, params, |change, param| change + weight_decay * rate * param)
    }

    fn muon(&mut self, config: MuonConfig, params: &P, gradients: &P, rate: &Array) -> P {
        let MuonConfig { momentum, step_size } = config;
        let adam = AdamConfig { beta1: momentum, ..AdamConfig::default() };
        let of_adam = self.adam(adam, params, gradients, rate);
        let means = tree::leaves(self.mean.as_ref().expect(HAS_MEANS));
        let leaves = tree::leaves(&of_adam).into_iter().zip(means).zip(tree::leaves(gradients));
        let change = |((of_adam, mean), gradient): ((Array, Array), Array)| {
            let columns = gradient.shape().last().copied().unwrap_or(1);
            let rows = gradient.size() / columns.max(1);
            if rows.min(columns) < LEAST_SIDE_FOR_MUON {
                return of_adam;
            }
            let nesterov = momentum * mean + (1.0 - momentum) * &gradient;
            let direction = orthogonalized(&nesterov.reshape([rows, columns]));
            let scale = step_size * libm::sqrt(rows.max(columns) as f64);
            direction.reshape(gradient.shape()) * (scale * rate)
        };
        tree::with_leaves(params, leaves.map(change))
    }

    fn rmsprop(&mut self, config: RmsPropConfig, gradients: &P, rate: &Array) -> P {
        let RmsPropConfig { decay, epsilon, epsilon_in_root, centered } = config;
        let mean_square = update_mean_square(&mut self.mean_square, gradients, decay);
        let variance = centered.then(|| {
            let mean = update_mean(&mut self.mean, gradients, decay, 1.0 - decay);
            tree::zip_map(mean_square, mean, |square, mean| (square - mean.square()).maximum(0))
        });
        tree::zip_map(gradients, variance.as_ref().unwrap_or(mean_square), |g, square| {
            g / if epsilon_in_root { (square + epsilon).sqrt() } else { square.sqrt() + epsilon }
                * rate
        })
    }

    fn sgd(
        &mut self,
        SgdConfig { momentum, nesterov }: SgdConfig,
        gradients: P,
        rate: &Array,
    ) -> P {
        if self.mean.is_none() {
            return tree::map(&gradients, |g| g * rate);
        }
        let velocity = update_mean(&mut self.mean, &gradients, momentum, 1.0);
        tree::zip_map(&gradients, velocity, |g, velocity| {
            if nesterov { (g + momentum * velocity) * rate } else { velocity * rate }
        })
    }
}

/// `matrix` with its singular values brought near 1, by five steps of a Newton-Schulz iteration.
fn orthogonalized(matrix: &Array) -> Array {
    let is_wide = matrix.shape()[0] < matrix.shape()[1];
    let mut x: Array = matrix / (matrix.square().sum().sqrt() + 1e-12);
    for _ in 0..5 {
        let gram = if is_wide { x.matmul(&x.transpose()) } else { x.transpose().matmul(&x) };
        let factor: Array = -4.775 * &gram + 2.0315 * gram.matmul(&gram);
        x = 3.4445 * &x + if is_wide { factor.matmul(&x) } else { x.matmul(&factor) };
    }
    x
}

/// `params` with these running statistics, which no rule's step may change.
fn with_running<P: Tree>(params: &P, statistics: Vec<Array>) -> P {
    let mut statistics = statistics.into_iter();
    let leaves = tree::kinds(params).into_iter().zip(tree::leaves(params));
    let leaf =
        |(kind, leaf)| if kind == Some(Kind::Running) { statistics.next() } else { Some(leaf) };
    tree::with_leaves(params, leaves.filter_map(leaf))
}

const HAS_MEANS: &str = "`new` has made the means that the rule needs";

// Left alone, the running means would decay into subnormal numbers, which are slow on some
// processors. Adding and subtracting 1e-24 flushes a tiny mean to 0, and the mean square stays
// above 1e-36.
fn update_mean<'a, P: Tree>(
    mean: &'a mut Option<P>,
    gradients: &P,
    decay: f64,
    gain: f64,
) -> &'a P {
    let next = |mean: &Array, g: &Array| decay * mean + (gain * g + 1e-24) - 1e-24;
    mean.insert(tree::zip_map(mean.as_ref().expect(HAS_MEANS), gradients, next))
}

fn update_mean_square<'a, P: Tree>(mean: &'a mut Option<P>, gradients: &P, decay: f64) -> &'a P {
    let next = |mean: &Array, g: &Array| decay * mean + (g * g * (1.0 - decay) + 1e-36);
    mean.insert(tree::zip_map(mean.as_ref().expect(HAS_MEANS), gradients, next))
}
