use std::fmt;

use keyfold_array::{Array, DType, Key};
use smallvec::{SmallVec, smallvec};

use crate::EnvError;
use crate::observations::MASK;

/// The most bytes in one part of a point, and the most choices in it.
const LARGEST: usize = 1 << 28;

/// A set of observations or actions.
///
/// ```
/// # use keyfold_envs::Space;
/// assert_eq!(Space::bounded([-1.0, 0.0], [1.0, f32::INFINITY]).shape(), [2]);
/// assert!(Space::Discrete(3).shape().is_empty());
/// ```
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Space {
    /// The integers from 0 to one less than this count.
    Discrete(usize),
    /// Vectors of integers, each below its own count.
    MultiDiscrete(Vec<usize>),
    /// Arrays of `f32` with bounds on each element.
    Box(Bounds),
    /// Images, which stay bytes until a network takes them. Only for observations.
    #[non_exhaustive]
    Image {
        /// The height, the width and the number of channels.
        shape: [usize; 3],
        /// The greatest value, which a network sees as 1.
        high: u8,
    },
    /// Named parts, which are not dictionaries themselves. As actions they are discrete or boxes,
    /// and an array holds them [flat](Self::flat).
    Dict(Vec<(String, Space)>),
}

/// The shape and limits of a [`Space::Box`].
#[derive(Clone, Debug, PartialEq)]
pub struct Bounds {
    shape: Vec<usize>,
    low: Vec<f32>,
    high: Vec<f32>,
}

impl Bounds {
    /// Whether every element has both limits.
    pub fn is_finite(&self) -> bool {
        self.low.iter().chain(&self.high).all(|limit| limit.is_finite())
    }

    /// Whether every element has both limits, and none is so large that it stands for no limit.
    pub fn is_limited(&self) -> bool {
        self.ranges() == [&self.low[..], &self.high]
    }

    /// The ends of each element's range. A limit that is missing, or is past 2^24 where `f32` loses
    /// integers, is taken to be 2 from the other limit, or 1 from 0.
    ///
    /// ```
    /// # use keyfold_envs::Space;
    /// let Space::Box(bounds) = Space::bounded([5.0, 3.0], [35.0, f32::MAX]) else { panic!() };
    /// assert_eq!(bounds.ranges(), [[5.0, 3.0], [35.0, 5.0]]);
    /// ```
    pub fn ranges(&self) -> [Vec<f32>; 2] {
        let ends =
            self.low.iter().zip(&self.high).map(|(&low, &high)| range(low, high, is_a_limit));
        <(Vec<f32>, Vec<f32>)>::from_iter(ends).into()
    }

    /// The least value of each element, in row-major order.
    pub fn low(&self) -> &[f32] {
        &self.low
    }

    /// The greatest value of each element, in row-major order.
    pub fn high(&self) -> &[f32] {
        &self.high
    }
}

fn is_a_limit(bound: f32) -> bool {
    bound.abs() <= 16_777_216.0
}

fn range(low: f32, high: f32, counts: fn(f32) -> bool) -> (f32, f32) {
    // A range that is large only because it lies far from 0 is a real range.
    let is_meant = (low > 0.0 && !counts(low)) || (high < 0.0 && !counts(high));
    match [low, high].map(|end| counts(end) || (is_meant && end.is_finite())) {
        [true, true] => (low, high),
        [true, false] => (low, low + 2.0),
        [false, true] => (high - 2.0, high),
        [false, false] => (-1.0, 1.0),
    }
}

impl Space {
    /// A [`Self::Image`] of `[height, width, channels]`, with values up to `high`.
    pub fn image(shape: [usize; 3], high: u8) -> Self {
        Self::Image { shape, high }
    }

    /// Vectors between `low` and `high`. Panics unless the bounds pair up and are in order.
    #[track_caller]
    pub fn bounded(low: impl Into<Vec<f32>>, high: impl Into<Vec<f32>>) -> Self {
        let low = low.into();
        let high = high.into();
        assert!(
            low.len() == high.len() && low.iter().zip(&high).all(|(low, high)| low <= high),
            "Space::bounded: {low:?} is not a lower bound for each of {high:?}"
        );
        Self::Box(Bounds { shape: vec![low.len()], low, high })
    }

    /// Vectors between `-high` and `high`. Panics if an element of `high` is negative.
    #[track_caller]
    pub fn symmetric(high: impl Into<Vec<f32>>) -> Self {
        let high = high.into();
        Self::bounded(high.iter().map(|limit| -limit).collect::<Vec<_>>(), high)
    }

    /// Arrays of `shape` with no bounds.
    pub fn unbounded(shape: impl Into<Vec<usize>>) -> Self {
        let shape = shape.into();
        let size = shape.iter().product();
        Self::Box(Bounds {
            shape,
            low: vec![f32::NEG_INFINITY; size],
            high: vec![f32::INFINITY; size],
        })
    }

    /// The same elements in another shape. Panics unless the space is a box of that size.
    ///
    /// ```
    /// # use keyfold_envs::Space;
    /// assert_eq!(Space::bounded([0.0; 6], [1.0; 6]).with_shape([2, 3]).shape(), [2, 3]);
    /// ```
    #[must_use]
    #[track_caller]
    pub fn with_shape(self, shape: impl Into<Vec<usize>>) -> Self {
        match (self, shape.into()) {
            (Self::Box(bounds), shape) if bounds.low.len() == shape.iter().product::<usize>() => {
                Self::Box(Bounds { shape, ..bounds })
            }
            (space, shape) => panic!("with_shape: {space} cannot have the shape {shape:?}"),
        }
    }

    /// A dictionary of these parts.
    ///
    /// ```
    /// # use keyfold_envs::Space;
    /// let screen = Space::image([8, 8, 3], 255);
    /// let space = Space::dict([("screen", screen), ("room", Space::Discrete(4))]);
    /// assert_eq!(space.to_string(), "Dict(screen: Image([8, 8, 3]), room: Discrete(4))");
    /// ```
    pub fn dict(parts: impl IntoIterator<Item = (impl Into<String>, Self)>) -> Self {
        Self::Dict(parts.into_iter().map(|(name, part)| (name.into(), part)).collect())
    }

    /// A dictionary's parts with their names, or else the space itself with an empty name.
    pub fn parts(&self) -> impl Iterator<Item = (&str, &Self)> {
        let (own, named) = match self {
            Self::Dict(parts) => (None, &parts[..]),
            plain => (Some(("", plain)), &[][..]),
        };
        own.into_iter().chain(named.iter().map(|(name, part)| (&name[..], part)))
    }

    /// The shape of one point as an array. Panics for a dictionary, whose parts each have their
    /// own.
    #[track_caller]
    pub fn shape(&self) -> Vec<usize> {
        self.axes().into_vec()
    }

    /// The shape, without an allocation at every step.
    #[track_caller]
    pub(crate) fn axes(&self) -> SmallVec<[usize; 4]> {
        match self {
            Self::Discrete(_) => SmallVec::new(),
            Self::MultiDiscrete(counts) => smallvec![counts.len()],
            Self::Box(bounds) => bounds.shape.iter().copied().collect(),
            Self::Image { shape, .. } => shape.iter().copied().collect(),
            Self::Dict(_) => panic!("shape: only the parts of {self} have one"),
        }
    }

    /// The type of one point as an array: `i32`, `f32` or `u8`. Panics for a dictionary.
    #[inline]
    #[track_caller]
    pub fn dtype(&self) -> DType {
        match self {
            Self::Discrete(_) | Self::MultiDiscrete(_) => DType::I32,
            Self::Box(_) => DType::F32,
            Self::Image { .. } => DType::U8,
            Self::Dict(_) => panic!("dtype: only the parts of {self} have one"),
        }
    }

    /// For each integer of a point, how many values it can have. It is empty unless the space is
    /// discrete or multi-discrete.
    #[inline]
    pub fn classes(&self) -> &[usize] {
        match self {
            Self::Discrete(count) => std::slice::from_ref(count),
            Self::MultiDiscrete(counts) => counts,
            _ => &[],
        }
    }

    /// The [`Self::classes`] of each part, in order.
    pub fn integers(&self) -> impl Iterator<Item = usize> {
        self.parts().flat_map(|(_, part)| part.classes()).copied()
    }

    /// The number of values of all the space's integers together, which is the length of a mask.
    pub fn choices(&self) -> usize {
        self.integers().fold(0, usize::saturating_add)
    }

    /// The size of one point, in bytes.
    #[inline]
    pub(crate) fn bytes(&self) -> usize {
        match self {
            Self::Box(bounds) => size_of_val(&bounds.low[..]),
            Self::Image { shape, .. } => shape.iter().copied().fold(1, usize::saturating_mul),
            Self::Dict(parts) => {
                parts.iter().map(|part| part.1.bytes()).fold(0, usize::saturating_add)
            }
            _ => size_of::<i32>() * self.classes().len(),
        }
    }

    /// Each part, with its name and its share of a point's `bytes`.
    pub(crate) fn split<'a>(
        &'a self,
        mut bytes: &'a [u8],
    ) -> impl Iterator<Item = (&'a str, &'a Self, &'a [u8])> {
        self.parts()
            .map_while(move |(name, part)| Some((name, part, bytes.split_off(..part.bytes())?)))
    }

    /// Appends the integers in `point` to `floats`, each as a one-hot vector.
    pub(crate) fn append_one_hot(&self, point: &[u8], floats: &mut Vec<u8>) {
        for (&word, &count) in point.as_chunks().0.iter().zip(self.classes()) {
            let is_shown = |class| f32::from(class == i32::from_ne_bytes(word) as usize);
            floats.extend((0..count).flat_map(|class| is_shown(class).to_ne_bytes()));
        }
    }

    /// Refuses spaces that no agent could use.
    pub(crate) fn check(observations: &Self, actions: &Self) -> Result<(), String> {
        for (space, what) in [(observations, "observations"), (actions, "actions")] {
            ensure!(space.parts().next().is_some(), "the {what} are a dictionary with no parts");
            for (at, (name, part)) in space.parts().enumerate() {
                let is_taken = [MASK, ""].contains(&name)
                    || space.parts().take(at).any(|earlier| earlier.0 == name);
                ensure!(
                    !is_taken || !matches!(space, Self::Dict(_)),
                    "a part of the {what} cannot be named {name:?} here"
                );
                let is_nested = matches!(part, Self::Dict(_));
                ensure!(!is_nested, "`{name}` is a dictionary in a dictionary; move its parts up");
            }
        }
        if let Some((_, image)) = actions.parts().find(|it| matches!(it.1, Self::Image { .. })) {
            return Err(format!("actions cannot be {image}; use Discrete, MultiDiscrete or Box"));
        }
        if matches!(actions, Self::Dict(_)) && actions.integers().any(|count| count > 1 << 24) {
            return Err(format!("a part of the actions {actions} has more than 2^24 choices"));
        }
        for (_, part) in observations.parts().chain(actions.parts()) {
            let is_blank = matches!(part, Self::Image { high: 0, .. });
            let is_empty = is_blank || part.bytes() == 0 || part.classes().contains(&0);
            ensure!(!is_empty, "the space {part} is empty");
            let size = part.bytes().max(part.choices());
            ensure!(size <= LARGEST, "the space {part} has more than {LARGEST} bytes or choices");
        }
        Ok(())
    }

    /// `[count, ...]`: uniformly random points. A missing bound is taken to be 2 from the other,
    /// or 1 from 0. A dictionary's are [flat](Self::flat) actions.
    ///
    /// ```
    /// # use keyfold_envs::{Space, array::Key};
    /// assert_eq!(Space::symmetric([1.0, 2.0]).sample(Key::new(0), 5).shape(), [5, 2]);
    /// ```
    #[track_caller]
    pub fn sample(&self, key: Key, count: usize) -> Array {
        if let Self::Dict(_) = self {
            return self.sample_mixed(key, count, |integers, key| integers.sample(key, count));
        }
        let mut rng = key.into_rng();
        let shape = [vec![count], self.shape()].concat();
        match self {
            Self::Box(Bounds { low, high, .. }) => {
                let draw = |(&low, &high): (&f32, &f32)| {
                    let (from, to) = range(low, high, f32::is_finite);
                    // Unlike the distance between the bounds, neither term can overflow.
                    let share = rng.uniform(0.0, 1.0);
                    (from * (1.0 - share) + to * share).clamp(from, to)
                };
                let limits = low.iter().zip(high).cycle().take(count * low.len());
                Array::from_slice(&limits.map(draw).collect::<Vec<_>>(), shape)
            }
            &Self::Image { high, .. } => {
                let draw = |_| rng.below(usize::from(high) + 1) as u8;
                Array::from_slice(&(0..count * self.bytes()).map(draw).collect::<Vec<_>>(), shape)
            }
            _ => {
                let classes = self.classes().repeat(count).into_iter();
                let drawn: Vec<i32> = classes.map(|classes| rng.below(classes) as i32).collect();
                Array::from_slice(&drawn, shape)
            }
        }
    }

    /// `[count, ...]`: uniformly random actions among those that `masks`, `bool[count, choices]`,
    /// allow. Panics on another shape, or if a mask allows no action.
    ///
    /// ```
    /// # use keyfold_envs::{Space, array::prelude::*};
    /// let masks = Array::from([[false, false, true]]);
    /// assert_eq!(Space::Discrete(3).sample_allowed(Key::new(0), &masks), Array::from([2]));
    /// ```
    #[track_caller]
    pub fn sample_allowed(&self, key: Key, masks: &Array) -> Array {
        let &[count, choices] = masks.shape() else {
            panic!("sample_allowed: masks have two axes, not {:?}", masks.shape())
        };
        if let Self::Dict(_) = self {
            return self
                .sample_mixed(key, count, |integers, key| integers.sample_allowed(key, masks));
        }
        let mut rng = key.into_rng();
        let mut drawn = Vec::new();
        for mut mask in masks.as_slice::<bool>().chunks(choices.max(1)) {
            if let Err(problem) = self.check_mask(mask) {
                panic!("sample_allowed: {problem}");
            }
            for flags in self.classes().iter().map_while(|&count| mask.split_off(..count)) {
                let allowed =
                    || (0..).zip(flags).filter(|(_, flag)| **flag).map(|(class, _)| class);
                drawn.extend(allowed().nth(rng.below(allowed().count())));
            }
        }
        Array::from_slice::<i32>(&drawn, [vec![count], self.shape()].concat())
    }

    /// Says why `mask` does not suit these actions, if it has another length than
    /// [`Self::choices`] or leaves some integer no value.
    ///
    /// ```
    /// # use keyfold_envs::Space;
    /// assert!(Space::MultiDiscrete(vec![2, 1]).check_mask(&[true, true, false]).is_err());
    /// ```
    pub fn check_mask(&self, mut mask: &[bool]) -> Result<(), EnvError> {
        let given = mask.len();
        let choices = self.choices();
        let fits = given == choices && given > 0;
        ensure!(fits, "the action mask has {given} flags, but {self} has {choices} choices");
        let mut groups = self.integers().map_while(|count| mask.split_off(..count));
        let Some(at) = groups.position(|flags| !flags.contains(&true)) else { return Ok(()) };
        let what = match self {
            Self::Discrete(_) => "no action".to_owned(),
            _ => format!("element {at} no value"),
        };
        Err(format!("the action mask allows {what}; allow at least one").into())
    }
}

impl fmt::Display for Space {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Discrete(count) => write!(f, "Discrete({count})"),
            Self::MultiDiscrete(counts) => write!(f, "MultiDiscrete({counts:?})"),
            Self::Box(bounds) => write!(f, "Box({:?})", bounds.shape),
            Self::Image { shape, .. } => write!(f, "Image({shape:?})"),
            Self::Dict(parts) => {
                let parts: Vec<_> =
                    parts.iter().map(|(name, part)| format!("{name}: {part}")).collect();
                write!(f, "Dict({})", parts.join(", "))
            }
        }
    }
}
