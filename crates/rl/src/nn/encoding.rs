use keyfold_array::{Array, DType, Tree};
use keyfold_envs::Space;
use serde::{Deserialize, Serialize};

use crate::normalize::Standardizer;

/// How observations become the vectors that a network takes.
///
/// ```
/// # use keyfold_rl::{array::Array, envs::Space, nn::Encoding};
/// let encoding = Encoding::of(&Space::Discrete(3));
/// assert_eq!(encoding.apply(&Array::from([2])), Array::from([[0.0, 0.0, 1.0]]));
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Encoding {
    /// An array of this shape is laid out along one axis.
    Flatten(Vec<usize>),
    /// One of this many integers becomes a vector with a single 1.
    OneHot(usize),
}

impl Encoding {
    /// The encoding for observations of `space`.
    pub fn of(space: &Space) -> Self {
        match space {
            Space::Discrete(count) => Self::OneHot(*count),
            space => Self::Flatten(space.shape().to_vec()),
        }
    }

    /// The length of the vectors.
    pub fn width(&self) -> usize {
        match self {
            Self::Flatten(shape) => shape.iter().fold(1, |size, &len| len.saturating_mul(size)),
            Self::OneHot(count) => *count,
        }
    }

    /// Observations with any leading axes, `[...]`, as `f32[..., width]`.
    #[track_caller]
    pub fn apply(&self, observations: &Array) -> Array {
        match self {
            Self::OneHot(count) => observations.one_hot(*count),
            Self::Flatten(shape) => match observations.shape().strip_suffix(&shape[..]) {
                Some(batch) => {
                    observations.reshape([batch, &[self.width()]].concat()).astype(DType::F32)
                }
                None => panic!(
                    "observations of shape {:?} do not end in {shape:?}",
                    observations.shape()
                ),
            },
        }
    }
}

/// An [`Encoding`], followed by frozen statistics if observations are normalised.
#[derive(Clone, Debug, Tree)]
#[non_exhaustive]
pub struct Encoder {
    /// From observations to vectors.
    #[tree(static)]
    pub encoding: Encoding,
    /// What those are rescaled by.
    pub standardizer: Option<Standardizer>,
}

impl Encoder {
    /// An encoder of these parts.
    pub fn new(encoding: Encoding, standardizer: Option<Standardizer>) -> Self {
        Self { encoding, standardizer }
    }

    /// Observations with any leading axes, `[...]`, as features of `f32[..., width]`.
    #[track_caller]
    pub fn apply(&self, observations: &Array) -> Array {
        let vectors = self.encoding.apply(observations);
        match &self.standardizer {
            Some(standardizer) => standardizer.apply(&vectors),
            None => vectors,
        }
    }
}
