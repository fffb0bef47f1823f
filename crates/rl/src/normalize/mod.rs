//! Rescaling observations and rewards by running statistics.
//!
//! The statistics are kept in `f64` on the host, and compiled code sees a frozen [`Scaling`]. For
//! array environments they are [in `f32`](Normalizer::in_f32), and are compiled too.

mod moments;
mod returns;
mod scope;

use std::sync::Arc;

use keyfold_array::tree::Running;
use keyfold_array::{Array, DType, Tree, device_get, tree};
use keyfold_envs::{GoalRule, Observations, VecStep};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::moments::{RunningMoments, Standardizer};
pub use self::returns::RunningReturns;
use self::scope::{Scope, Scopes};
use crate::nn::{Encoder, Encoding};
use crate::{Critic, Networks, Policy, Rollout, Task};

/// The weight of the first guess, of mean 0 and variance 1. Under `auto` there is no guess.
const PRIOR_COUNT: f64 = 1e-4;
/// A policy does not say how many observations its statistics are of. They count as this many.
const ASSUMED_COUNT: f64 = 1e5;

/// The `normalize` section of a config.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct NormalizeConfig {
    /// Whether each float of an observation is shifted and scaled to mean 0 and variance 1.
    pub observations: bool,
    /// Whether rewards are divided by the standard deviation of the discounted return.
    pub rewards: bool,
    /// Whether continuous actions are explored in units of their range. Only the on-policy
    /// algorithms can turn this off.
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
    /// The statistics of each box in the observations, or else none.
    pub moments: Running<Vec<RunningMoments>>,
    /// The statistics of each image in the observations under `auto`, or else none.
    images: Running<Vec<RunningMoments>>,
    /// The statistics of the rewards.
    pub rewards: Option<RunningReturns>,
    /// The encoder without the statistics.
    encoder: Encoder,
    #[tree(static)]
    is_auto: bool,
    #[tree(static)]
    scopes: Arc<Scopes>,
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
            rewards.then(|| RunningReturns::new(first(1), task.columns(), gamma, is_auto));
        let encoder = task.encoder();
        let scopes = Scopes::new(&encoder, &task.setup.network);
        let first_of = |scopes: &[Scope], is_on: bool| {
            Running(scopes.iter().filter(|_| is_on).map(|scope| first(scope.width)).collect())
        };
        let moments = first_of(&scopes.boxes, observations);
        let images = first_of(&scopes.images, observations && is_auto);
        Self { moments, images, rewards, encoder, is_auto, scopes: scopes.into() }
    }

    /// Scales any normalised rewards so that the discounted returns just fit within `limit` of 0,
    /// as a categorical critic needs.
    #[must_use]
    pub fn with_value_limit(self, limit: f64) -> Self {
        Self { rewards: self.rewards.map(|rewards| rewards.within(limit)), ..self }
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
            rewards.update(results, None);
        }
    }

    /// As [`Self::observe`], for the rows of `rollout` that exist.
    pub(crate) fn observe_rollout<X>(&mut self, rollout: &Rollout<X>) {
        let Rollout { observations, results, exists, .. } = rollout;
        if exists.is_none() {
            return self.observe(observations, results);
        }
        let has_statistics = !self.moments.is_empty() || !self.images.is_empty();
        if let Some(rows) = has_statistics.then(|| rollout.existing_rows()).flatten() {
            let existing = tree::map(&rollout.as_rows(observations), |leaf| leaf.get(&rows));
            self.observe_values(&existing, &existing);
        }
        if let Some(rewards) = &mut self.rewards {
            rewards.update(results, exists.as_ref());
        }
    }

    fn observe_values(&mut self, observations: &Observations, next: &Observations) {
        for (moments, scope) in self.moments.iter_mut().zip(&self.scopes.boxes) {
            for values in shown_as(&scope.part, observations, next, self.is_auto) {
                scope.observe(moments, values, observations, self.is_auto);
            }
        }
        self.observe_images(observations, next);
    }

    /// Takes in only the images of `observations` and of `next`. A rollout stores frame indices in
    /// place of stacked images, so the collector calls this with each stack as it comes.
    pub(crate) fn observe_images(&mut self, observations: &Observations, next: &Observations) {
        for (moments, scope) in self.images.iter_mut().zip(&self.scopes.images) {
            shown_as(&scope.part, observations, next, true)
                .filter(|images| images.dtype() == DType::U8)
                .for_each(|images| scope.observe(moments, images, observations, true));
        }
    }

    /// Makes the scale allow for `rewards` that no environment has paid, such as hindsight's. What
    /// follows each reward counts for its entry in `discounts`.
    pub(crate) fn allow_for(&mut self, rewards: &Array, discounts: &Array) {
        if let Some(own) = &mut self.rewards {
            own.allow_for_unpaid(rewards.as_slice(), discounts.as_slice());
        }
    }

    /// Under `auto`, takes in a run's first observations, so that the first rollout has statistics.
    pub(crate) fn prime(&mut self, first: &Observations) {
        if self.is_auto {
            self.observe_values(first, first);
        }
    }

    /// As [`Self::observe`], for the `[T, ...]` steps of one complete episode from elsewhere.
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
        let of_image = |(moments, scope): (&RunningMoments, &Scope)| match scope.is_brightness {
            true => moments.brightness_standardizer(),
            false => standardizer(moments),
        };
        Encoder {
            standardizers: self.moments.iter().map(standardizer).collect(),
            image_standardizers: self
                .images
                .iter()
                .zip(&self.scopes.images)
                .map(of_image)
                .collect(),
            ..self.encoder.clone()
        }
    }

    /// The policy of `networks` that have learnt through it as it is now.
    pub fn policy(&self, networks: Networks) -> Policy {
        let Networks { shared, actor, critics, action_critics, support } = networks;
        let Scaling { encoder, reward_scale, .. } = self.scaling(self.encoder());
        let critic =
            Critic { networks: critics, action_networks: action_critics, support, reward_scale };
        Policy { encoder, shared, actor, critic, interface: None }
    }

    /// Takes over the statistics of observations in `encoder`.
    pub fn adopt(&mut self, encoder: &Encoder) {
        let is_f32 =
            self.moments.iter().chain(&*self.images).any(|own| own.mean.dtype() == DType::F32);
        let moments_of = |standardizers: &Vec<Standardizer>, scopes: &[Scope]| {
            let moments = |(given, scope): (&Standardizer, &Scope)| match scope.is_brightness {
                true => given.brightness_moments(ASSUMED_COUNT),
                false => given.moments(ASSUMED_COUNT, self.is_auto),
            };
            device_get(standardizers).iter().zip(scopes).map(moments).collect()
        };
        *self.moments = moments_of(&encoder.standardizers, &self.scopes.boxes);
        *self.images = moments_of(&encoder.image_standardizers, &self.scopes.images);
        if is_f32 {
            *self = self.in_f32();
        }
    }

    /// Takes over the `f32[1]` scale of rewards that adopted critics have learnt with.
    pub(crate) fn adopt_reward_scale(&mut self, scale: &Array) {
        if let Some(rewards) = &mut self.rewards {
            let given = device_get(&Standardizer::new(scale.zeros_like(), scale.clone()));
            let moments = given.moments(ASSUMED_COUNT, self.is_auto);
            *rewards.moments =
                tree::zip_map(&moments, &*rewards.moments, |it, own| it.astype(own.dtype()));
        }
    }

    /// `encoder`, with the rewards' scale as it is now.
    pub fn scaling(&self, encoder: Encoder) -> Scaling {
        let reward_scale = self.rewards.as_ref().map(RunningReturns::scale);
        Scaling { encoder, reward_scale, clips_rewards: !self.is_auto }
    }
}

/// The values that a network may be shown as the part `name`. Under `auto` that includes what was
/// achieved for the desired goal, since hindsight replaces the desired goal by an achieved goal.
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
    /// The map from observations to features.
    pub encoder: Encoder,
    reward_scale: Option<Array>,
    #[tree(static)]
    clips_rewards: bool,
}

impl Scaling {
    /// `rewards`, scaled if they are normalised, and then clipped except under `auto`.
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
