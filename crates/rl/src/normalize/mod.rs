//! Rescaling observations and rewards by running statistics.
//!
//! The statistics are kept in `f64` on the host, and compiled code sees a frozen [`Scaling`]. For
//! array environments they are [in `f32`](Normalizer::in_f32), and are compiled too.

mod moments;
mod returns;

use keyfold_array::tree::Running;
use keyfold_array::{Array, DType, Tree, device_get, tree};
use keyfold_envs::{GoalRule, Observations, VecStep};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::moments::{RunningMoments, Standardizer};
pub use self::returns::RunningReturns;
use crate::nn::{Encoder, Encoding};
use crate::{Critic, Networks, Policy, Task};

/// The weight of the first guess, of mean 0 and variance 1. Under `auto` there is no guess.
const PRIOR_COUNT: f64 = 1e-4;
/// A policy does not say how many observations its statistics are of. They count as this many.
const ASSUMED_COUNT: f64 = 1e5;

/// The `normalize` section of a config.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct NormalizeConfig {
    /// Whether each float of an observation is shifted and scaled to mean 0 and deviation 1.
    pub observations: bool,
    /// Whether rewards are divided by the deviation of the discounted return.
    pub rewards: bool,
    /// Whether continuous actions are explored in units of their range. Only the on-policy
    /// algorithms can do without.
    pub actions: bool,
    /// Whether it is [`Self::auto`].
    #[serde(skip)]
    is_auto: bool,
}

impl NormalizeConfig {
    /// Everything is rescaled, images too, in a way that makes learning independent of the units of
    /// observations and rewards. It is a config's `normalize: auto`.
    ///
    /// ```
    /// # use keyfold_rl::{Setup, normalize::NormalizeConfig};
    /// let mut setup = Setup::new(100_000, 4);
    /// setup.normalize = NormalizeConfig::auto();
    /// assert!(setup.normalize.is_auto());
    /// ```
    pub fn auto() -> Self {
        Self { observations: true, rewards: true, actions: true, is_auto: true }
    }

    /// Whether it is [`Self::auto`].
    pub fn is_auto(&self) -> bool {
        self.is_auto
    }
}

impl Default for NormalizeConfig {
    fn default() -> Self {
        Self { observations: false, rewards: false, actions: true, is_auto: false }
    }
}

/// The statistics that a [`NormalizeConfig`] asks for.
#[derive(Clone, Debug, Tree)]
#[non_exhaustive]
pub struct Normalizer {
    /// Of each part of the observations that is a box, or else none.
    pub moments: Running<Vec<RunningMoments>>,
    /// Under `auto`, of each part that is an image: of its channels if it may be convolved, and else
    /// of each of its bytes.
    images: Running<Vec<RunningMoments>>,
    /// Of the rewards.
    pub rewards: Option<RunningReturns>,
    /// Without the statistics.
    encoder: Encoder,
    #[tree(static)]
    is_auto: bool,
    /// Whether the network is known to have no convolutions.
    #[tree(static)]
    is_dense: bool,
}

impl Normalizer {
    /// Before any step of `task`, whose discount is `gamma`.
    pub fn new(task: &Task, gamma: f64) -> Self {
        let NormalizeConfig { observations, rewards, is_auto, .. } = task.setup.normalize;
        let first = |width| match is_auto {
            true => RunningMoments::of_nothing(width),
            false => RunningMoments::new(width, PRIOR_COUNT),
        };
        let rewards =
            rewards.then(|| RunningReturns::new(first(1), task.setup.num_envs, gamma, is_auto));
        let encoder = task.encoder();
        let boxes = encoder.encoding.boxes().filter(|_| observations);
        let moments = Running(boxes.map(|(_, width)| first(width)).collect());
        let images = encoder.encoding.images().filter(|_| observations && is_auto);
        let is_dense = task.setup.network.config().is_some_and(|config| config.conv.is_empty());
        let width_of = |shape: [usize; 3]| if is_dense { shape.iter().product() } else { shape[2] };
        let images = Running(images.map(|(_, shape)| first(width_of(shape))).collect());
        Self { moments, images, rewards, encoder, is_auto, is_dense }
    }

    /// With its statistics in `f32`, so that it works inside `jit` and on any device.
    #[must_use]
    pub fn in_f32(&self) -> Self {
        tree::map(self, |leaf| leaf.astype(DType::F32))
    }

    /// Takes in the observations that were acted on and what followed, as `[N, ...]` or `[T, N,
    /// ...]`.
    pub fn observe(&mut self, observations: &Observations, results: &VecStep) {
        self.observe_values(observations, &results.next_observations);
        if let Some(rewards) = &mut self.rewards {
            rewards.update(results);
        }
    }

    fn observe_values(&mut self, observations: &Observations, next: &Observations) {
        if self.moments.is_empty() && self.images.is_empty() {
            return;
        }
        for (moments, (name, _)) in self.moments.iter_mut().zip(self.encoder.encoding.boxes()) {
            for values in shown_as(name, observations, next, self.is_auto) {
                moments.observe(values, self.is_auto);
            }
        }
        self.observe_images(observations, next);
    }

    /// Takes in only the images of `observations`, and of those that came `next`. A rollout has the
    /// numbers of frames in place of stacked images, so those are observed as they come.
    pub(crate) fn observe_images(&mut self, observations: &Observations, next: &Observations) {
        for (moments, (name, _)) in self.images.iter_mut().zip(self.encoder.encoding.images()) {
            shown_as(name, observations, next, true)
                .filter(|images| images.dtype() == DType::U8)
                .for_each(|images| moments.observe(images, true));
        }
    }

    /// Has the scale allow for `rewards` that no environment has paid, such as those of hindsight.
    pub(crate) fn allow_for(&mut self, rewards: &Array) {
        if let Some(own) = &mut self.rewards {
            own.allow_for(rewards.as_slice::<f32>().iter().map(|&reward| reward.into()));
        }
    }

    /// Under `auto`, takes in a run's first observations, so that the first rollout has statistics.
    pub(crate) fn prime(&mut self, first: &Observations) {
        if self.is_auto {
            self.observe_values(first, first);
        }
    }

    /// As [`Self::observe`], for the `[T, ...]` steps of one whole episode from elsewhere.
    pub fn observe_episode(&mut self, observations: &Observations, results: &VecStep) {
        let under_way = self.rewards.as_mut().map(|it| it.restart(1));
        self.observe(observations, results);
        if let Some((rewards, returns)) = self.rewards.as_mut().zip(under_way) {
            rewards.returns = returns;
        }
    }

    /// Starts every episode's return again.
    pub fn abandon_episodes(&mut self) {
        if let Some(rewards) = &mut self.rewards {
            _ = rewards.restart(rewards.returns.size());
        }
    }

    /// The map from observations to features, as it is now.
    pub fn encoder(&self) -> Encoder {
        let is_one_part = !matches!(*self.encoder.encoding, Encoding::Dict(_));
        let standardizer = |moments: &RunningMoments| match self.is_auto {
            true => moments.unitless_standardizer(is_one_part),
            false => moments.standardizer(),
        };
        let of_image = |moments: &RunningMoments| match self.is_dense {
            true => standardizer(moments),
            false => moments.brightness_standardizer(),
        };
        Encoder {
            standardizers: self.moments.iter().map(standardizer).collect(),
            image_standardizers: self.images.iter().map(of_image).collect(),
            ..self.encoder.clone()
        }
    }

    /// The policy of `networks` that have learnt through it as it is now.
    pub fn policy(&self, Networks { shared, actor, critics }: Networks) -> Policy {
        let Scaling { encoder, reward_scale, .. } = self.scaling(self.encoder());
        let critic = Critic { networks: critics, reward_scale };
        Policy { encoder, shared, actor, critic, interface: None }
    }

    /// Takes over the statistics of observations in `encoder`.
    pub fn adopt(&mut self, encoder: &Encoder) {
        let is_f32 =
            self.moments.iter().chain(&*self.images).any(|own| own.mean.dtype() == DType::F32);
        let moments_of = |standardizers: &Vec<Standardizer>| {
            device_get(standardizers)
                .iter()
                .map(|it| it.moments(ASSUMED_COUNT, self.is_auto))
                .collect()
        };
        *self.moments = moments_of(&encoder.standardizers);
        *self.images = match self.is_dense {
            true => moments_of(&encoder.image_standardizers),
            false => (device_get(&encoder.image_standardizers).iter())
                .map(|it| it.brightness_moments(ASSUMED_COUNT))
                .collect(),
        };
        if is_f32 {
            *self = self.in_f32();
        }
    }

    /// `encoder`, with the rewards' scale as it is now.
    pub fn scaling(&self, encoder: Encoder) -> Scaling {
        let reward_scale = self.rewards.as_ref().map(RunningReturns::scale);
        Scaling { encoder, reward_scale, clips_rewards: !self.is_auto }
    }
}

/// The values that a network may be shown as the part `name`. Under `auto` that includes what was
/// achieved for the desired goal, since hindsight puts one in the other's place.
fn shown_as<'a>(
    name: &str,
    observations: &'a Observations,
    next: &'a Observations,
    is_auto: bool,
) -> impl Iterator<Item = &'a Array> {
    let own = &observations[name];
    let achieved = next.get(GoalRule::ACHIEVED).filter(|achieved| {
        is_auto
            && name == GoalRule::DESIRED
            && (achieved.shape(), achieved.dtype()) == (own.shape(), own.dtype())
    });
    [own].into_iter().chain(achieved)
}

/// What a learner sees observations and rewards through.
#[derive(Clone, Debug, Tree)]
pub struct Scaling {
    /// For the observations.
    pub encoder: Encoder,
    reward_scale: Option<Array>,
    #[tree(static)]
    clips_rewards: bool,
}

impl Scaling {
    /// `rewards`, scaled if they are normalised, and then limited unless that is by `auto`.
    pub fn rewards(&self, rewards: &Array) -> Array {
        match &self.reward_scale {
            Some(scale) if self.clips_rewards => {
                (rewards * scale).clip(-Standardizer::LIMIT, Standardizer::LIMIT)
            }
            Some(scale) => rewards * scale,
            None => rewards.clone(),
        }
    }

    /// A `value` that was learnt from scaled rewards, in the environment's units.
    pub(crate) fn unscaled(&self, value: &Array) -> Array {
        self.reward_scale.as_ref().map_or_else(|| value.clone(), |scale| value / scale.get(0))
    }
}
