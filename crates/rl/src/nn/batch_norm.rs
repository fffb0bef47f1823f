//! Batch normalisation of dense layers, and weights of unit length.

use std::mem::take;
use std::sync::Arc;

use keyfold_array::prelude::*;
use keyfold_array::tree::Running;

use super::{Layer, Linear, Network};

/// This is added to a variance before its root is taken.
pub(super) const EPSILON: f64 = 1e-3;

/// Batch normalisation of the last axis (Ioffe and Szegedy 2015, arXiv:1502.03167). A batch's
/// variance has no Bessel correction, as in Flax.
///
/// ```
/// # use keyfold_rl::{array::Array, nn::BatchNorm};
/// let mut norm = BatchNorm::new(1, 0.5);
/// let standardized = norm.train(&Array::from([[0.0], [2000.0]]));
/// assert_eq!(standardized.round_to(3), Array::from([[-1.0], [1.0]]));
/// assert_eq!(*norm.mean, Array::from([500.0]));
/// ```
#[derive(Clone, Debug, Tree)]
#[non_exhaustive]
pub struct BatchNorm {
    /// `[width]`: what the standardised values are multiplied by.
    pub scale: Array,
    /// `[width]`: what is then added.
    pub bias: Array,
    /// `[width]`: the running mean of the batches.
    pub mean: Running<Array>,
    /// `[width]`: their running variance.
    pub variance: Running<Array>,
    #[tree(static)]
    momentum: f64,
}

/// The slope and the intercept of the map that standardises by these statistics, and then applies
/// `scale` and `bias`.
pub(super) fn line([scale, bias]: [&Array; 2], [mean, variance]: [&Array; 2]) -> (Array, Array) {
    let gain = scale / (variance + EPSILON).sqrt();
    let offset = bias - mean * &gain;
    (gain, offset)
}

impl BatchNorm {
    /// Each batch moves the running statistics the share `momentum` of the way.
    pub fn new(width: usize, momentum: f64) -> Self {
        Self {
            scale: Array::ones([width]),
            bias: Array::zeros([width]),
            mean: Running(Array::zeros([width])),
            variance: Running(Array::ones([width])),
            momentum,
        }
    }

    /// Normalises `[..., width]` by the running statistics.
    #[track_caller]
    pub fn forward(&self, x: &Array) -> Array {
        let (gain, offset) = self.running_line();
        x * gain + offset
    }

    /// Normalises `[rows, width]` by the rows' own statistics.
    #[track_caller]
    pub fn train(&mut self, x: &Array) -> Array {
        let (mean, variance) = self.observe(x);
        let (gain, offset) = line([&self.scale, &self.bias], [&mean, &variance]);
        x * gain + offset
    }

    /// The product of [`Self::train`] with `weight`. The scale goes into the weight, so that its
    /// gradient needs no product with the weight's transpose.
    pub(super) fn train_before(&mut self, x: &Array, weight: &Array) -> Array {
        let (mean, variance) = self.observe(x);
        let standardized = (x - mean) * (1 / (variance + EPSILON).sqrt());
        standardized.matmul(&(self.scale.expand_dims(1) * weight)) + self.bias.matmul(weight)
    }

    /// The mean and the variance of `[rows, width]`, which the running statistics move towards.
    #[track_caller]
    fn observe(&mut self, x: &Array) -> (Array, Array) {
        let mean = x.mean_axis(0);
        // The variance has no slope in the mean, so stopping that gradient saves a pass over `x`.
        let variance = (x - stop_gradient(&mean)).square().mean_axis(0);
        *self.mean = &*self.mean + self.momentum * (&mean - &*self.mean);
        *self.variance = &*self.variance + self.momentum * (&variance - &*self.variance);
        (mean, variance)
    }

    fn running_line(&self) -> (Array, Array) {
        line([&self.scale, &self.bias], [&self.mean, &self.variance])
    }

    /// The linear layer that equals `layer` followed by [`Self::forward`].
    fn after(&self, layer: &Linear) -> Linear {
        let (gain, offset) = self.running_line();
        Linear { weight: &layer.weight * &gain, bias: &layer.bias * gain + offset }
    }
}

/// The linear layer that equals the map of this slope and intercept, followed by `next`.
pub(super) fn before((gain, offset): (Array, Array), next: &Linear) -> Linear {
    Linear { weight: gain.expand_dims(1) * &next.weight, bias: next.forward(&offset) }
}

impl Network {
    /// With a [`BatchNorm`] in place of the bias of each dense layer that follows the observation's
    /// parts, in residual blocks too. If the first of those layers is dense, its inputs get one as
    /// well. A custom body stays as it is, unless it is an [`Mlp`](super::Mlp).
    ///
    /// ```
    /// # use keyfold_rl::{array::prelude::*, nn::*};
    /// let plain = Architecture::default().build(Key::new(0), BodySpec::new(Role::Critic, 3), 1);
    /// let mut critic = plain.with_batch_norm(0.5);
    /// let x = random::normal(Key::new(1), [8, 3]);
    /// _ = critic.train(&x);
    /// assert!((critic.folded().forward(&x) - critic.forward(&x)).abs().max().item::<f32>() < 1e-5);
    /// ```
    #[must_use]
    pub fn with_batch_norm(&self, momentum: f64) -> Self {
        let mut network = self.with_mlps(|mlp, _| {
            let new = |layer: &Linear| BatchNorm::new(layer.bias.size(), momentum);
            mlp.batch_norms = mlp.layers.iter().map(new).collect();
        });
        let mut layers = Arc::make_mut(&mut network.torso.layers).iter_mut();
        if let Some(Layer::Dense(mlp)) =
            layers.find(|it| matches!(it, Layer::Dense(_) | Layer::Residual(_)))
        {
            mlp.input_norm = mlp
                .layers
                .first()
                .map(|it| Box::new(BatchNorm::new(it.weight.shape()[0], momentum)));
        }
        network
    }

    /// With each unit's weights scaled to a length of 1, in the head and in each layer that has a
    /// [`BatchNorm`]. The normalisation makes that length irrelevant to the output, so keeping it
    /// at 1 keeps the effective learning rate from falling as the weights grow.
    ///
    /// ```
    /// # use keyfold_rl::{array::prelude::*, nn::*};
    /// let plain = Architecture::default().build(Key::new(0), BodySpec::new(Role::Actor, 3), 2);
    /// let head = plain.with_unit_weights().head;
    /// assert_eq!(head.weight.square().sum_axis(0).round_to(3), Array::ones([2]));
    /// ```
    #[must_use]
    pub fn with_unit_weights(&self) -> Self {
        let project = |layer: &mut Linear| {
            let length = layer.weight.square().sum_axis(0).sqrt();
            layer.weight = &layer.weight * (1 / length.maximum(1e-12));
        };
        let mut network = self.with_mlps(|mlp, _| {
            mlp.layers.iter_mut().take(mlp.batch_norms.len()).for_each(project);
        });
        project(&mut network.head);
        network
    }

    /// The plain network that infers the same, with each [`BatchNorm`] and
    /// [`BatchRenorm`](super::BatchRenorm) folded into a linear layer.
    #[must_use]
    pub fn folded(&self) -> Self {
        self.with_mlps(|mlp, next| {
            for (layer, norm) in mlp.layers.iter_mut().zip(take(&mut mlp.batch_norms)) {
                layer.bias = layer.bias.zeros_like();
                if let Some(input_norm) = mlp.input_norm.take() {
                    *layer = before(input_norm.running_line(), layer);
                }
                *layer = norm.after(layer);
            }
            for (layer, renorm) in mlp.layers.iter_mut().chain(next).zip(take(&mut mlp.renorms)) {
                *layer = before(renorm.line(), layer);
            }
        })
    }
}
