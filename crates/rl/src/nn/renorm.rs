use keyfold_array::prelude::*;
use keyfold_array::tree::Running;

use super::{AnyBody, Cnn, Linear, Mlp, Network};

const EPSILON: f64 = 1e-3;
/// The limits on how far a batch's deviation and mean are corrected: `r` and `d` in the paper.
const MOST_RATIO: f64 = 3.0;
const MOST_SHIFT: f64 = 5.0;

/// Batch renormalisation of the last axis (Ioffe 2017, arXiv:1702.03275), with Stable-Baselines3's
/// constants.
///
/// ```
/// # use keyfold_rl::{array::Array, nn::BatchRenorm};
/// let mut renorm = BatchRenorm::new(1, 0.5, 1000);
/// let standardized = renorm.train(&Array::from([[0.0], [1000.0], [2000.0]]));
/// assert_eq!(standardized.round_to(3), Array::from([[-1.0], [0.0], [1.0]]));
/// assert_eq!(*renorm.mean, Array::from([500.0]));
/// ```
#[derive(Clone, Debug, Tree)]
#[non_exhaustive]
pub struct BatchRenorm {
    /// `[width]`: what the standardised values are multiplied by.
    pub scale: Array,
    /// `[width]`: what is then added.
    pub bias: Array,
    /// `[width]`: of the batches so far.
    pub mean: Running<Array>,
    /// `[width]`: likewise.
    pub variance: Running<Array>,
    /// Their number, as an `f32`, which stops at 2^24.
    pub batches: Running<Array>,
    #[tree(static)]
    momentum: f64,
    #[tree(static)]
    warmup: u32,
}

impl BatchRenorm {
    /// Each batch moves its statistics the share `momentum` of the way. Until it has seen more than
    /// `warmup` of them, it is plain batch normalisation.
    pub fn new(width: usize, momentum: f64, warmup: u32) -> Self {
        let (zeros, ones) = (Array::zeros([width]), Array::ones([width]));
        let [mean, variance, batches] =
            [zeros.clone(), ones.clone(), Array::zeros([])].map(Running);
        Self { scale: ones, bias: zeros, mean, variance, batches, momentum, warmup }
    }

    /// Of `[..., width]`, by its running statistics.
    #[track_caller]
    pub fn forward(&self, x: &Array) -> Array {
        let (gain, offset) = self.line();
        x * gain + offset
    }

    /// Of `[rows, width]`, by their own statistics, corrected towards the running ones.
    #[track_caller]
    pub fn train(&mut self, x: &Array) -> Array {
        let mean = x.mean_axis(0);
        let centred = x - &mean;
        let variance = centred.square().sum_axis(0) / (x.shape()[0] as f64 - 1.0);

        let (usual, is_warm) =
            ((&*self.variance + EPSILON).sqrt(), self.batches.greater(f64::from(self.warmup)));
        let ratio = ((&variance + EPSILON).sqrt() / &usual).clip(MOST_RATIO.recip(), MOST_RATIO);
        let shift = ((&mean - &*self.mean) / usual).clip(-MOST_SHIFT, MOST_SHIFT);
        let [ratio, shift] =
            [(ratio, 1), (shift, 0)].map(|(it, none)| stop_gradient(&where_(&is_warm, it, none)));
        let gain = &self.scale / (&variance / ratio.square() + EPSILON).sqrt();
        // The root has no slope at 0, where a dead unit's variance is.
        let offset = &self.bias + &gain * shift * (&variance + 1e-24).sqrt() / ratio;

        *self.mean = &*self.mean + self.momentum * (mean - &*self.mean);
        *self.variance = &*self.variance + self.momentum * (variance - &*self.variance);
        *self.batches = &*self.batches + 1;
        centred * gain + offset
    }

    /// The slope and the intercept of [`Self::forward`].
    fn line(&self) -> (Array, Array) {
        let gain = &self.scale / (&*self.variance + EPSILON).sqrt();
        let offset = &self.bias - &*self.mean * &gain;
        (gain, offset)
    }

    /// The layer that does what it and then `next` do.
    fn before(&self, next: &Linear) -> Linear {
        let (gain, offset) = self.line();
        Linear { weight: gain.expand_dims(1) * &next.weight, bias: next.forward(&offset) }
    }
}

impl Network {
    /// With a [`BatchRenorm`] before each dense layer and the head. A body that is no [`Mlp`] or
    /// [`Cnn`] stays as it is.
    ///
    /// ```
    /// # use keyfold_rl::{array::prelude::*, nn::*};
    /// let plain = Architecture::default().build(Key::new(0), BodySpec::new(Role::Critic, 3), 1);
    /// let (mut critic, x) = (plain.with_batch_renorm(0.5, 0), random::normal(Key::new(1), [8, 3]));
    /// _ = critic.train(&x);
    /// assert!((critic.folded().forward(&x) - critic.forward(&x)).abs().max().item::<f32>() < 1e-5);
    /// ```
    #[must_use]
    pub fn with_batch_renorm(&self, momentum: f64, warmup: u32) -> Self {
        self.with_dense(|mlp, head| {
            let widths = mlp.layers.iter().chain([&*head]).map(|layer| layer.weight.shape()[0]);
            mlp.renorms = widths.map(|width| BatchRenorm::new(width, momentum, warmup)).collect();
        })
    }

    /// The plain network that infers the same: each of those is part of the layer after it.
    #[must_use]
    pub fn folded(&self) -> Self {
        self.with_dense(|mlp, head| {
            let renorms = std::mem::take(&mut mlp.renorms);
            for (layer, renorm) in mlp.layers.iter_mut().chain([head]).zip(renorms) {
                *layer = renorm.before(layer);
            }
        })
    }

    fn with_dense(&self, change: impl FnOnce(&mut Mlp, &mut Linear)) -> Self {
        let Self { mut torso, mut head } = self.clone();
        let architecture = torso.body.architecture.clone();
        if let Some(mut cnn) = torso.body.downcast_ref::<Cnn>().cloned() {
            change(&mut cnn.mlp, &mut head);
            torso.body = AnyBody::new(cnn);
        } else if let Some(mut mlp) = torso.body.downcast_ref::<Mlp>().cloned() {
            change(&mut mlp, &mut head);
            torso.body = AnyBody::new(mlp);
        }
        torso.body.architecture = architecture;
        Self { torso, head }
    }
}
