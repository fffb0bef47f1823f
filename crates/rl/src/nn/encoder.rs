//! From raw observations to the vectors that networks take.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use keyfold_array::{Array, DType, Tree};
use keyfold_envs::{Interface, Observations, Space};
use serde::{Deserialize, Serialize};

use super::encoding::size;
use super::{Encoding, Inputs, LayerConfig, NetworkConfig, Part};
use crate::normalize::Standardizer;

/// What a network asks of the encoder, beyond the [`Encoding`] of each part.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Routing {
    /// The parts whose values reach the network as they are: codes for an embedding, and flags.
    codes: BTreeMap<String, Codes>,
    /// The parts that only critics see. Their features come last, so that an actor takes the same
    /// positions whether they are there or not.
    critic_only: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Codes {
    shape: Vec<usize>,
    values: Range<i32>,
}

impl Routing {
    /// What the networks of `config` ask for, in an environment of this `space` and `interface`.
    pub fn new(config: &NetworkConfig, space: &Space, interface: Option<&Interface>) -> Self {
        let mut codes = BTreeMap::new();
        for (at, (name, part)) in space.parts().enumerate() {
            // Gymnasium's grids of integers arrive flat, and the interface has their axes.
            let shape = match (part, interface.and_then(|it| it.observations.get(at))) {
                (Space::MultiDiscrete(_), Some(notation)) => notation.shape.clone(),
                _ => part.shape(),
            };
            let holds_flags = config.parts.values().flatten().any(|it| it.present() == Some(name));
            let values = match config.layers_of_part(name, &shape).first().map(|it| &it.layer) {
                Some(LayerConfig::Embed(_)) => integers_of(part),
                _ => holds_flags.then_some(0..2),
            };
            codes.extend(values.map(|values| (name.to_owned(), Codes { shape, values })));
        }
        let mut critic_only = config.critic_only.clone();
        critic_only.sort();
        Self { codes, critic_only }
    }

    /// Whether the routing suits `encoding`. A routing from a damaged file may not.
    pub fn fits(&self, encoding: &Encoding) -> bool {
        let parts = encoding.parts();
        let fits = |(name, part): &(&str, &Encoding)| {
            self.codes.get(*name).is_none_or(|codes| size(&codes.shape) == size(&part.shape()))
        };
        parts.iter().all(fits) && parts.iter().any(|(name, _)| !self.is_critic_only(name))
    }

    fn is_critic_only(&self, name: &str) -> bool {
        self.critic_only.iter().any(|hidden| hidden == name)
    }
}

/// The integers from the least value of `space` to the greatest, if its bounds are integers.
fn integers_of(space: &Space) -> Option<Range<i32>> {
    match space {
        Space::Image { high, .. } => Some(0..i32::from(*high) + 1),
        Space::Box(bounds) => {
            let ends = || bounds.low().iter().chain(bounds.high());
            // Past 2^24, an `f32` cannot hold every integer.
            if !ends().all(|end| end.fract() == 0.0 && end.abs() <= 16_777_216.0) {
                return None;
            }
            Some(ends().map(|&end| end as i32).min()?..ends().map(|&end| end as i32).max()? + 1)
        }
        discrete => Some(0..i32::try_from(*discrete.classes().iter().max()?).ok()?),
    }
}

/// An [`Encoding`], followed by frozen statistics if observations are normalised.
///
/// ```
/// # use keyfold_rl::{array::Array, envs::Space, nn::*};
/// let encoder = Encoder::new(Encoding::of(&Space::Discrete(3)));
/// assert_eq!(encoder.apply(Array::from([2])).features, Array::from([[0.0, 0.0, 1.0]]));
/// ```
#[derive(Clone, Debug, Tree)]
#[non_exhaustive]
pub struct Encoder {
    /// From observations to vectors.
    #[tree(static)]
    pub encoding: Arc<Encoding>,
    /// The statistics of each box, in the order of the features, or else none. Codes and flags have
    /// no statistics, and a set of entities has the same statistics for every entity.
    pub standardizers: Vec<Standardizer>,
    /// The statistics of each image, by channel or byte by byte, or else none. They replace the
    /// division by the space's greatest value.
    pub image_standardizers: Vec<Standardizer>,
    /// Whether the observations come with action masks.
    #[tree(static)]
    pub takes_masks: bool,
    #[tree(static)]
    pub(crate) routing: Arc<Routing>,
}

impl Encoder {
    /// An encoder that normalises nothing, for observations without masks.
    pub fn new(encoding: impl Into<Arc<Encoding>>) -> Self {
        Self {
            encoding: encoding.into(),
            standardizers: Vec::new(),
            image_standardizers: Vec::new(),
            takes_masks: false,
            routing: Arc::default(),
        }
    }

    /// The names of the parts that only critics see.
    pub fn critic_only(&self) -> &[String] {
        &self.routing.critic_only
    }

    /// The encoder of the parts that an actor sees. Its features are the start of this encoder's.
    #[must_use]
    pub fn for_actor(&self) -> Self {
        let mut encoder = self.clone();
        if let (Encoding::Dict(parts), [_, ..]) = (&*self.encoding, self.critic_only()) {
            let seen = parts.iter().filter(|(name, _)| !self.routing.is_critic_only(name));
            encoder.encoding = Arc::new(match Vec::from_iter(seen.cloned()) {
                // A central critic's parts stand beside an observation that has no parts of its own.
                lone if lone.len() == 1 && lone[0].0.is_empty() => lone[0].1.clone(),
                parts => Encoding::Dict(parts),
            });
            Arc::make_mut(&mut encoder.routing).critic_only.clear();
            encoder.standardizers.truncate(encoder.boxes().count());
            encoder.image_standardizers.truncate(encoder.images().count());
        }
        encoder
    }

    /// The parts in the order of their features, each with its codes if it is passed on unchanged.
    fn parts(&self) -> impl Iterator<Item = (&str, &Encoding, Option<&Codes>)> {
        let mut parts = self.encoding.parts();
        parts.sort_by_key(|(name, _)| self.routing.is_critic_only(name));
        parts.into_iter().map(|(name, part)| (name, part, self.routing.codes.get(name)))
    }

    /// Where each part is among the features.
    pub(super) fn layout(&self) -> Vec<Part> {
        let mut start = 0;
        let place = |(name, encoding, codes): (&str, &Encoding, Option<&Codes>)| {
            let shape = match (encoding, codes) {
                (_, Some(codes)) => codes.shape.clone(),
                (Encoding::Flatten(_) | Encoding::Image(..), None) => encoding.shape(),
                (_, None) => vec![encoding.width()],
            };
            let codes = codes.map(|codes| codes.values.clone());
            let part = Part { name: name.to_owned(), start, shape, codes };
            start = part.end();
            part
        };
        self.parts().map(place).collect()
    }

    /// The name and the shape of each part that has one of [`Self::standardizers`] if normalised.
    pub(crate) fn boxes(&self) -> impl Iterator<Item = (&str, &[usize])> {
        self.parts().filter_map(|part| match part {
            (name, Encoding::Flatten(shape), None) => Some((name, &shape[..])),
            _ => None,
        })
    }

    /// The same for [`Self::image_standardizers`].
    pub(crate) fn images(&self) -> impl Iterator<Item = (&str, &[usize])> {
        self.parts().filter_map(|part| match part {
            (name, Encoding::Image(shape, _), None) => Some((name, &shape[..])),
            _ => None,
        })
    }

    /// Whether there are statistics for every box and every image, as under `normalize: auto`.
    pub fn rescales_everything(&self) -> bool {
        self.standardizers.len() == self.boxes().count()
            && self.image_standardizers.len() == self.images().count()
    }

    /// Observations with any leading axes, `[...]`, as features of `f32[..., width]`, with their
    /// mask. Panics if the observations do not fit the encoding.
    #[track_caller]
    pub fn apply(&self, observations: impl Into<Observations>) -> Inputs {
        let observations = observations.into();
        let batch = match self.encoding.batch_of(&observations, &[]) {
            Ok(batch) => batch,
            Err(problem) => panic!("Encoder: {problem}"),
        };
        let mut standardizers = self.standardizers.iter();
        let mut image_standardizers = self.image_standardizers.iter();
        let encode = |(name, part, codes): (&str, &Encoding, Option<&Codes>)| {
            let floats = |shape: &[usize]| {
                observations[name].reshape([batch, shape].concat()).astype(DType::F32)
            };
            let standardizer = match (part, codes) {
                (_, Some(codes)) => return floats(&[size(&codes.shape)]),
                (Encoding::Flatten(_), None) => standardizers.next(),
                (Encoding::Image(..), None) => image_standardizers.next(),
                (_, None) => None,
            };
            let Some(standardizer) = standardizer else {
                return part.apply(&observations[name], batch);
            };
            // Pixels and entities are rows that all have the same statistics.
            let columns = standardizer.mean.size();
            let rows = match part {
                Encoding::Flatten(_) if columns == part.width() => floats(&[columns]),
                _ => floats(&[part.width() / columns, columns]),
            };
            standardizer.apply(&rows).reshape([batch, &[part.width()]].concat())
        };
        let vectors: Vec<Array> = self.parts().map(encode).collect();
        Inputs { mask: observations.mask, ..Array::concatenate(&vectors, -1).into() }
    }
}
