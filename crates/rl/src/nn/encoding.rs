use std::sync::Arc;

use keyfold_array::{Array, DType, Tree, s};
use keyfold_envs::{Observations, Space};
use serde::{Deserialize, Serialize};

use super::Inputs;
use crate::normalize::Standardizer;

/// How observations become the vectors that a network takes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Encoding {
    /// An array of this shape is laid out along one axis.
    Flatten(Vec<usize>),
    /// So are the bytes of an image of this shape, once divided by this greatest value.
    Image([usize; 3], u8),
    /// One of this many integers becomes a vector with a single 1.
    OneHot(usize),
    /// Each of several integers does, one after another.
    OneHots(Vec<usize>),
    /// A dictionary's parts follow one another.
    Dict(Vec<(String, Encoding)>),
}

/// Where one part of an observation is among the features.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Part {
    /// Its name in a dictionary, or else empty.
    pub name: String,
    /// Its first position.
    pub start: usize,
    /// Its own shape, or for integers, that of their one-hot vector.
    pub shape: Vec<usize>,
}

fn size(shape: &[usize]) -> usize {
    shape.iter().copied().fold(1, usize::saturating_mul)
}

impl Part {
    /// The position after its last.
    pub fn end(&self) -> usize {
        self.start.saturating_add(size(&self.shape))
    }

    /// Its share of `[..., width]` features, in its own shape.
    #[track_caller]
    pub fn of(&self, features: &Array) -> Array {
        let own = features.split_at([self.start, self.end()], -1).swap_remove(1);
        own.reshape([&own.shape()[..own.ndim() - 1], &self.shape].concat())
    }
}

impl Encoding {
    /// The encoding for observations of `space`.
    pub fn of(space: &Space) -> Self {
        match space {
            &Space::Discrete(count) => Self::OneHot(count),
            Space::MultiDiscrete(counts) => Self::OneHots(counts.clone()),
            &Space::Image { shape, high, .. } => Self::Image(shape, high),
            Space::Dict(parts) => Self::Dict(
                parts.iter().map(|(name, part)| (name.clone(), Self::of(part))).collect(),
            ),
            space => Self::Flatten(space.shape()),
        }
    }

    /// As [`Space::parts`].
    pub fn parts(&self) -> Vec<(&str, &Self)> {
        match self {
            Self::Dict(parts) => parts.iter().map(|(name, part)| (&name[..], part)).collect(),
            plain => vec![("", plain)],
        }
    }

    /// The length of the vectors.
    pub fn width(&self) -> usize {
        match self {
            Self::Flatten(shape) => size(shape),
            Self::Image(shape, _) => size(shape),
            Self::OneHot(count) => *count,
            Self::OneHots(counts) => counts.iter().copied().fold(0, usize::saturating_add),
            Self::Dict(parts) => {
                parts.iter().map(|part| part.1.width()).fold(0, usize::saturating_add)
            }
        }
    }

    /// The shape of one observation that is no dictionary.
    pub fn shape(&self) -> Vec<usize> {
        match self {
            Self::Flatten(shape) => shape.clone(),
            Self::Image(shape, _) => shape.to_vec(),
            Self::OneHots(counts) => vec![counts.len()],
            Self::OneHot(_) | Self::Dict(_) => Vec::new(),
        }
    }

    pub(super) fn layout(&self) -> Vec<Part> {
        let mut start = 0;
        let part = |(name, encoding): (&str, &Self)| {
            let is_array = matches!(encoding, Self::Flatten(_) | Self::Image(..));
            let shape = if is_array { encoding.shape() } else { vec![encoding.width()] };
            let part = Part { name: name.to_owned(), start, shape };
            start = part.end();
            part
        };
        self.parts().into_iter().map(part).collect()
    }

    /// The name and the width of each part that can be normalised.
    pub(crate) fn boxes(&self) -> impl Iterator<Item = (&str, usize)> {
        let boxes = self.parts().into_iter().filter(|(_, part)| matches!(part, Self::Flatten(_)));
        boxes.map(|(name, part)| (name, part.width()))
    }

    /// The name and the shape of each part that is an image.
    pub(crate) fn images(&self) -> impl Iterator<Item = (&str, [usize; 3])> {
        self.parts().into_iter().filter_map(|(name, part)| match part {
            Self::Image(shape, _) => Some((name, *shape)),
            _ => None,
        })
    }

    /// The leading axes of `observations`, or how they are not of this encoding.
    pub(crate) fn batch_of<'a>(
        &self,
        observations: &'a Observations,
    ) -> Result<&'a [usize], String> {
        let mut batch = None;
        for (name, part) in self.parts() {
            let Some(given) = observations.get(name).map(Array::shape) else {
                return Err(match name {
                    "" => "the observations are a dictionary, but must be one array".into(),
                    name => format!("the observations have no part `{name}`"),
                });
            };
            let named = if name.is_empty() { String::new() } else { format!("`{name}` ") };
            let Some(own) = given.strip_suffix(&part.shape()[..]) else {
                return Err(format!(
                    "{named}observations of shape {given:?} do not end in {:?}",
                    part.shape()
                ));
            };
            if *batch.get_or_insert(own) != own {
                return Err(format!(
                    "{named}observations of shape {given:?} differ in their leading axes"
                ));
            }
        }
        batch.ok_or_else(|| "the observations have no parts".into())
    }

    fn apply(&self, part: &Array, batch: &[usize]) -> Array {
        let flat = || part.reshape([batch, &[self.width()]].concat()).astype(DType::F32);
        match self {
            Self::OneHot(count) => part.one_hot(*count),
            Self::OneHots(counts) => {
                let integers = part.moveaxis(-1, 0);
                let vectors = counts
                    .iter()
                    .enumerate()
                    .map(|(at, &count)| integers.get(s![at]).one_hot(count));
                Array::concatenate(&vectors.collect::<Vec<_>>(), -1)
            }
            Self::Image(_, high) => flat() * f64::from(*high).recip(),
            _ => flat(),
        }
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
    /// What rescales each part that is a box, in order, or else none.
    pub standardizers: Vec<Standardizer>,
    /// What rescales each part that is an image, by channel or byte by byte, in place of its space's
    /// greatest value; or else none.
    pub image_standardizers: Vec<Standardizer>,
    /// Whether the observations come with action masks.
    #[tree(static)]
    pub takes_masks: bool,
}

impl Encoder {
    /// An encoder that normalises nothing, for observations without masks.
    pub fn new(encoding: impl Into<Arc<Encoding>>) -> Self {
        Self {
            encoding: encoding.into(),
            standardizers: Vec::new(),
            image_standardizers: Vec::new(),
            takes_masks: false,
        }
    }

    /// Whether it has statistics for every box and every image, as under `normalize: auto`.
    pub fn rescales_everything(&self) -> bool {
        self.standardizers.len() == self.encoding.boxes().count()
            && self.image_standardizers.len() == self.encoding.images().count()
    }

    /// Observations with any leading axes, `[...]`, as features of `f32[..., width]`, with their
    /// mask. Panics if they are not of its encoding.
    #[track_caller]
    pub fn apply(&self, observations: impl Into<Observations>) -> Inputs {
        let observations = observations.into();
        let batch = match self.encoding.batch_of(&observations) {
            Ok(batch) => batch,
            Err(problem) => panic!("Encoder: {problem}"),
        };
        let mut standardizers = self.standardizers.iter();
        let mut image_standardizers = self.image_standardizers.iter();
        let encode = |(name, part): (&str, &Encoding)| {
            if let Encoding::Image(..) = part
                && let Some(standardizer) = image_standardizers.next()
            {
                let width = standardizer.mean.size();
                let rows =
                    observations[name].reshape([batch, &[part.width() / width, width]].concat());
                let pixels = standardizer.apply(&rows.astype(DType::F32));
                return pixels.reshape([batch, &[part.width()]].concat());
            }
            let vectors = part.apply(&observations[name], batch);
            match matches!(part, Encoding::Flatten(_)).then(|| standardizers.next()).flatten() {
                Some(standardizer) => standardizer.apply(&vectors),
                None => vectors,
            }
        };
        let vectors: Vec<Array> = self.encoding.parts().into_iter().map(encode).collect();
        Inputs { features: Array::concatenate(&vectors, -1), mask: observations.mask, memory: None }
    }
}
