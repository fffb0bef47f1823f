//! How the parts of an observation are laid out as features.

use std::ops::Range;

use keyfold_array::{Array, DType, s};
use keyfold_envs::{Observations, Space};
use serde::{Deserialize, Serialize};

/// How observations become the vectors that a network takes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Encoding {
    /// An array of this shape is laid out along one axis.
    Flatten(Vec<usize>),
    /// The bytes of an image of this shape are flattened, and divided by this greatest value.
    Image([usize; 3], u8),
    /// One of this many integers becomes a vector with a single 1.
    OneHot(usize),
    /// Several integers become one-hot vectors, one after another.
    OneHots(Vec<usize>),
    /// A dictionary's parts follow one another.
    Dict(Vec<(String, Encoding)>),
}

/// Where one part of an observation is among the features.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Part {
    /// The part's name in a dictionary, or else empty.
    pub name: String,
    /// The part's first position.
    pub start: usize,
    /// The part's own shape. Integers have the shape of their one-hot vector, unless they are `codes`.
    pub shape: Vec<usize>,
    /// The integers that the part holds, if they are passed on unchanged for an embedding or as flags.
    pub codes: Option<Range<i32>>,
}

pub(super) fn size(shape: &[usize]) -> usize {
    shape.iter().copied().fold(1, usize::saturating_mul)
}

impl Part {
    /// The part's positions.
    pub fn range(&self) -> Range<usize> {
        self.start..self.end()
    }

    /// The position after the part's last.
    pub fn end(&self) -> usize {
        self.start.saturating_add(size(&self.shape))
    }

    /// The part's share of `[..., width]` features, in the part's own shape.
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

    /// The shape of one observation. It is empty for a dictionary.
    pub fn shape(&self) -> Vec<usize> {
        match self {
            Self::Flatten(shape) => shape.clone(),
            Self::Image(shape, _) => shape.to_vec(),
            Self::OneHots(counts) => vec![counts.len()],
            Self::OneHot(_) | Self::Dict(_) => Vec::new(),
        }
    }

    /// The leading axes of `observations`, or why they do not fit. The `ignored` parts may be missing.
    pub(crate) fn batch_of<'a>(
        &self,
        observations: &'a Observations,
        ignored: &[String],
    ) -> Result<&'a [usize], String> {
        let mut batch = None;
        for (name, part) in self.parts() {
            if ignored.iter().any(|ignored| ignored == name) {
                continue;
            }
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

    pub(super) fn apply(&self, part: &Array, batch: &[usize]) -> Array {
        let flat = || part.reshape([batch, &[self.width()]].concat()).astype(DType::F32);
        match self {
            Self::OneHot(count) => part.one_hot(*count),
            Self::OneHots(counts) => {
                let mut end = 0;
                let vectors = counts.chunk_by(|count, next| count == next).map(|run| {
                    end += run.len();
                    let vectors = part.get(s![..., end - run.len()..end]).one_hot(run[0]);
                    vectors.reshape([batch, &[run.len() * run[0]]].concat())
                });
                Array::concatenate(&vectors.collect::<Vec<_>>(), -1)
            }
            Self::Image(_, high) => flat() * f64::from(*high).recip(),
            _ => flat(),
        }
    }
}
