use keyfold_array::prelude::*;
use keyfold_array::tree::Running;

use super::batch_norm::{EPSILON, line};
use super::{Activation, Layer, Mlp, Network, Torso};

/// The limits on how far a batch's standard deviation and mean are corrected: `r` and `d` in the paper.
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
    /// `[width]`: the mean of the batches so far.
    pub mean: Running<Array>,
    /// `[width]`: their variance.
    pub variance: Running<Array>,
    /// Their number, as an `f32`, which stops at 2^24.
    pub batches: Running<Array>,
    #[tree(static)]
    momentum: f64,
    #[tree(static)]
    warmup: u32,
}

impl BatchRenorm {
    /// Each batch moves the statistics the share `momentum` of the way. The layer is plain batch
    /// normalisation until it has seen more than `warmup` batches.
    pub fn new(width: usize, momentum: f64, warmup: u32) -> Self {
        Self {
            scale: Array::ones([width]),
            bias: Array::zeros([width]),
            mean: Running(Array::zeros([width])),
            variance: Running(Array::ones([width])),
            batches: Running(Array::zeros([])),
            momentum,
            warmup,
        }
    }

    /// Normalises `[..., width]` by the running statistics.
    #[track_caller]
    pub fn forward(&self, x: &Array) -> Array {
        let (gain, offset) = self.line();
        x * gain + offset
    }

    /// Normalises `[rows, width]` by the rows' own statistics, corrected towards the running statistics.
    #[track_caller]
    pub fn train(&mut self, x: &Array) -> Array {
        let mean = x.mean_axis(0);
        let centred = x - &mean;
        let variance = centred.square().sum_axis(0) / (x.shape()[0] as f64 - 1.0);

        let usual = (&*self.variance + EPSILON).sqrt();
        let is_warm = self.batches.greater(f64::from(self.warmup));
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
    pub(super) fn line(&self) -> (Array, Array) {
        line([&self.scale, &self.bias], [&self.mean, &self.variance])
    }
}

impl Network {
    /// With a [`BatchRenorm`] before the head, and before each dense layer that follows the
    /// observation's parts, in residual blocks too. A custom body stays as it is, unless it is an
    /// [`Mlp`].
    ///
    /// ```
    /// # use keyfold_rl::{array::prelude::*, nn::*};
    /// let plain = Architecture::default().build(Key::new(0), BodySpec::new(Role::Critic, 3), 1);
    /// let mut critic = plain.with_batch_renorm(0.5, 0);
    /// let x = random::normal(Key::new(1), [8, 3]);
    /// _ = critic.train(&x);
    /// assert!((critic.folded().forward(&x) - critic.forward(&x)).abs().max().item::<f32>() < 1e-5);
    /// ```
    #[must_use]
    pub fn with_batch_renorm(&self, momentum: f64, warmup: u32) -> Self {
        let mut layers = self.torso.layers().to_vec();
        if !matches!(layers.last(), Some(Layer::Dense(_) | Layer::Custom(_))) {
            // An `Mlp` with no layers holds the head's normalisation.
            layers.push(Layer::Dense(Mlp::new(Vec::new(), Activation::Relu)));
        }
        let torso = Torso { layers: layers.into(), ..self.torso.clone() };
        Self { torso, head: self.head.clone() }.with_mlps(|mlp, next| {
            let widths = mlp.layers.iter().chain(next.as_deref()).map(|it| it.weight.shape()[0]);
            mlp.renorms = widths.map(|width| BatchRenorm::new(width, momentum, warmup)).collect();
        })
    }
}
