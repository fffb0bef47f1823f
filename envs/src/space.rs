use std::fmt;

use keyfold_array::random::rand_core::Rng;
use keyfold_array::{Array, DType, Key};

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
    /// The integers below this one.
    Discrete(usize),
    /// Arrays of `f32` with bounds on each element.
    Box(Bounds),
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

    /// The least value of each element, in row-major order.
    pub fn low(&self) -> &[f32] {
        &self.low
    }

    /// The greatest value of each element, in row-major order.
    pub fn high(&self) -> &[f32] {
        &self.high
    }
}

impl Space {
    /// Vectors between `low` and `high`. Panics unless those pair up and are in order.
    #[track_caller]
    pub fn bounded(low: impl Into<Vec<f32>>, high: impl Into<Vec<f32>>) -> Self {
        let (low, high) = (low.into(), high.into());
        assert!(
            low.len() == high.len() && low.iter().zip(&high).all(|(low, high)| low <= high),
            "Space::bounded: {low:?} is not a lower bound for each of {high:?}"
        );
        Self::Box(Bounds { shape: vec![low.len()], low, high })
    }

    /// Vectors between `-high` and `high`. Panics if an element of that is negative.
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

    /// The same elements in another shape. Panics unless it is a box with that many.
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

    /// The shape of one point as an array.
    pub fn shape(&self) -> &[usize] {
        match self {
            Self::Discrete(_) => &[],
            Self::Box(bounds) => &bounds.shape,
        }
    }

    /// The type of one point as an array: `i32` or `f32`.
    pub fn dtype(&self) -> DType {
        match self {
            Self::Discrete(_) => DType::I32,
            Self::Box(_) => DType::F32,
        }
    }

    /// `[count, ...]`: uniformly random points. A missing bound is taken to be 2 from the other,
    /// or 1 from 0.
    ///
    /// ```
    /// # use keyfold_envs::{Space, array::Key};
    /// assert_eq!(Space::symmetric([1.0, 2.0]).sample(Key::new(0), 5).shape(), [5, 2]);
    /// ```
    pub fn sample(&self, key: Key, count: usize) -> Array {
        let mut rng = key.into_rng();
        match self {
            Self::Discrete(classes) => {
                let draw = |_| ((u64::from(rng.next_u32()) * *classes as u64) >> 32) as i32;
                Array::from((0..count).map(draw).collect::<Vec<_>>())
            }
            Self::Box(Bounds { shape, low, high }) => {
                let draw = |(&low, &high): (&f32, &f32)| {
                    let (from, to) = match (low.is_finite(), high.is_finite()) {
                        (true, true) => (low, high),
                        (true, false) => (low, low + 2.0),
                        (false, true) => (high - 2.0, high),
                        (false, false) => (-1.0, 1.0),
                    };
                    // Unlike the distance between the bounds, neither term can overflow.
                    let share = rng.uniform(0.0, 1.0);
                    (from * (1.0 - share) + to * share).clamp(from, to)
                };
                let limits = low.iter().zip(high).cycle().take(count * low.len());
                Array::from_slice(
                    &limits.map(draw).collect::<Vec<_>>(),
                    [&[count], &shape[..]].concat(),
                )
            }
        }
    }

    /// The space of `depth` points along a new first axis, with integers as one-hot vectors.
    pub(crate) fn stacked(&self, depth: usize) -> Self {
        let one = match self {
            &Self::Discrete(n) => &Bounds { shape: vec![n], low: vec![0.0; n], high: vec![1.0; n] },
            Self::Box(bounds) => bounds,
        };
        let shape = [&[depth], &one.shape[..]].concat();
        Self::Box(Bounds { shape, low: one.low.repeat(depth), high: one.high.repeat(depth) })
    }
}

impl fmt::Display for Space {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Discrete(count) => write!(f, "Discrete({count})"),
            Self::Box(bounds) => write!(f, "Box({:?})", bounds.shape),
        }
    }
}
