//! How an environment's own observations and actions differ from a network's.

use serde::{Deserialize, Serialize};

use crate::last_step::OWN_PART;
use crate::{LastStep, Space};

/// What a policy needs to take an environment's own observations, and to give its own actions.
///
/// ```
/// # use keyfold_envs::{*, array::Key};
/// let factory = EnvFactory::new(|| Ok(CartPole::v1())).frame_stack(3);
/// let envs = VecEnv::new(&factory, 1, Key::new(0))?;
/// let interface = envs.interface().unwrap();
/// assert_eq!((interface.frame_stack, &interface.observations[0].shape[..]), (3, &[4][..]));
/// # Ok::<(), VecEnvError>(())
/// ```
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Interface {
    /// Each part of one observation, before any stacking.
    pub observations: Vec<Notation>,
    /// The action, which is [flat](Space::flat) if it has parts.
    pub action: Notation,
    /// Each part of the action, if it has parts.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub action_parts: Vec<Notation>,
    /// How many of the latest observations a network sees.
    pub frame_stack: usize,
    /// Which of the last parts of `observations` come from the last step.
    #[serde(default, skip_serializing_if = "LastStep::is_empty")]
    pub last_step: LastStep,
    /// Whether the environment's own observation has no parts, although `last_step` gives it some.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    is_renamed: bool,
}

/// How another library writes the points of a space that is not a dictionary.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Notation {
    /// The keys and positions that lead to the part.
    pub path: Vec<serde_json::Value>,
    /// The kind of space in that library.
    pub kind: SpaceKind,
    /// The shape in that library.
    pub shape: Vec<usize>,
    /// The element type in that library, by NumPy's name.
    pub dtype: String,
    /// The order in which keyfold takes the axes.
    pub axes: Vec<usize>,
    /// The shape that keyfold then gives the part.
    pub layout: Vec<usize>,
    /// How many values each integer can have, if the space is discrete.
    pub classes: Vec<usize>,
    /// The first value of each integer.
    pub start: Vec<i64>,
    /// The finite lower and upper bounds of an action that is not `f32` in that library.
    pub bounds: Option<[Vec<Option<f64>>; 2]>,
}

/// The kinds of space that a [`Notation`] tells apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum SpaceKind {
    /// One integer.
    Discrete,
    /// An array of integers.
    MultiDiscrete,
    /// An array of zeros and ones, as an action.
    MultiBinary,
    /// An array that keyfold holds as floats.
    Box,
    /// An array that keyfold holds as bytes.
    Image,
}

impl Interface {
    /// The interface of a Rust environment with these spaces.
    pub fn of(observations: &Space, actions: &Space) -> Self {
        let action_parts = actions.parts().filter(|part| !part.0.is_empty());
        Self {
            observations: observations.parts().map(Notation::of).collect(),
            action: Notation::of(("", &actions.flat())),
            action_parts: action_parts.map(Notation::of).collect(),
            frame_stack: 1,
            last_step: LastStep::default(),
            is_renamed: false,
        }
    }

    /// As [`Self::of`], if the actions have parts, which a policy could not otherwise tell apart.
    pub(crate) fn if_needed(observations: &Space, actions: &Space) -> Option<Self> {
        matches!(actions, Space::Dict(_)).then(|| Self::of(observations, actions))
    }

    pub(crate) fn with_last_step(mut self, last_step: LastStep, actions: &Space) -> Self {
        if let [Notation { path, .. }] = &mut self.observations[..]
            && path.is_empty()
        {
            path.push(OWN_PART.into());
            self.is_renamed = true;
        }
        let added = last_step.parts(actions).map(|(name, part)| Notation::of((name, &part)));
        self.observations.extend(added);
        Self { last_step, ..self }
    }

    /// The interface of the environment's own observations, without the parts of [`LastStep`].
    #[must_use]
    pub fn without_last_step(&self) -> Self {
        let LastStep { action, reward } = self.last_step;
        let mut observations = self.observations.clone();
        observations
            .truncate(observations.len().saturating_sub(usize::from(action) + usize::from(reward)));
        observations.iter_mut().filter(|_| self.is_renamed).for_each(|own| own.path.clear());
        Self { observations, last_step: LastStep::default(), is_renamed: false, ..self.clone() }
    }

    /// The space of one observation before any stacking, without its bounds.
    pub(crate) fn observation_space(&self) -> Space {
        match &self.observations[..] {
            [only] if only.path.is_empty() => only.space(),
            parts => Space::dict(parts.iter().map(|part| (part.name(), part.space()))),
        }
    }
}

impl Notation {
    fn of((name, space): (&str, &Space)) -> Self {
        let (kind, dtype) = match space {
            Space::Discrete(_) => (SpaceKind::Discrete, "int32"),
            Space::MultiDiscrete(_) => (SpaceKind::MultiDiscrete, "int32"),
            Space::Image { .. } => (SpaceKind::Image, "uint8"),
            _ => (SpaceKind::Box, "float32"),
        };
        let shape = space.shape();
        let classes = space.classes().to_vec();
        Self {
            path: Vec::from_iter((!name.is_empty()).then(|| name.into())),
            kind,
            dtype: dtype.into(),
            axes: (0..shape.len()).collect(),
            layout: shape.clone(),
            shape,
            start: vec![0; classes.len()],
            classes,
            bounds: None,
        }
    }

    /// The name of the part that the notation describes.
    fn name(&self) -> String {
        let keys = self.path.iter().map(|key| key.as_str().map_or(key.to_string(), String::from));
        keys.collect::<Vec<_>>().join(".")
    }

    fn space(&self) -> Space {
        match (self.kind, &self.classes[..], &self.layout[..]) {
            (SpaceKind::Discrete, &[count], _) => Space::Discrete(count),
            (SpaceKind::Image, _, &[height, width, channels]) => {
                Space::image([height, width, channels], u8::MAX)
            }
            (_, [], layout) => Space::unbounded(layout),
            (_, counts, _) => Space::MultiDiscrete(counts.into()),
        }
    }

    /// Whether the notation is consistent, and describes points that keyfold holds in the shape `layout`.
    pub fn describes(&self, layout: &[usize]) -> bool {
        let size = |shape: &[usize]| shape.iter().copied().fold(1, usize::saturating_mul);
        let count = size(layout);
        let rank = self.shape.len();
        self.layout == layout
            && size(&self.shape) == count
            && self.axes.len() == rank
            && (0..rank).all(|axis| self.axes.contains(&axis))
            && self.start.len() == self.classes.len()
            && [0, count].contains(&self.start.len())
    }

    /// Whether the values are integers.
    pub fn is_whole(&self) -> bool {
        !self.dtype.starts_with("float")
    }
}
